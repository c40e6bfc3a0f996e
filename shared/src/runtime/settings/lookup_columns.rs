//! Identifies a lookup's key and value columns by their names. Oracle documents few of the names that OIC exports.

use crate::formats::table::is_same_name;

/// Returns the indexes in `header` of the key and value columns, whose usual names are `expected`.
///
/// A column matches by its whole name, or else by being the only one to have a word that is in only one of the expected
/// names. Of two columns, one match identifies both.
pub fn match_columns(header: &[String], expected: [&str; 2]) -> Option<[usize; 2]> {
    let named: Vec<usize> = (0..header.len()).filter(|&column| !header[column].is_empty()).collect();
    let find_only = |is_match: &dyn Fn(&str) -> bool| {
        let mut columns = named.iter().copied().filter(|&column| is_match(&header[column]));
        columns.next().filter(|_| columns.next().is_none())
    };
    let exact = expected.map(|name| find_only(&|column| is_same_name(column, name)));
    let words = expected.map(split_words);
    let similar = [0, 1].map(|index: usize| {
        let is_distinctive = |word: &String| words[index].contains(word) && !words[1 - index].contains(word);
        exact[index].or_else(|| find_only(&|column| split_words(column).iter().any(is_distinctive)))
    });
    [exact, similar].into_iter().find_map(|columns| match (columns, &named[..]) {
        ([Some(key), Some(value)], _) => (key != value).then_some([key, value]),
        ([Some(key), None], &[first, second]) => Some([key, first + second - key]),
        ([None, Some(value)], &[first, second]) => Some([first + second - value, value]),
        _ => None,
    })
}

/// Splits `camelCase` or `SNAKE_CASE` into lowercase words.
fn split_words(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.chars().collect();
    let is_same_word =
        |a: &char, b: &char| a.is_alphanumeric() && b.is_alphanumeric() && !(a.is_lowercase() && b.is_uppercase());
    let words = characters.chunk_by(is_same_word).filter(|word| word[0].is_alphanumeric());
    words.map(|word| String::from_iter(word).to_lowercase()).collect()
}
