//! Turns `:1`, `:2` into each driver's own placeholders.

use super::{Dialect, Error, Param};

/// A statement whose placeholders each appear once and in order, because Oracle binds by position, not by number.
pub struct Bound {
    pub sql: String,
    pub params: Vec<Param>,
}

pub fn bind(dialect: Dialect, sql: &str, params: &[Param]) -> Result<Bound, Error> {
    let sigil = match dialect {
        Dialect::Oracle => ':',
        Dialect::Postgres => '$',
        Dialect::Sqlite => '?',
    };
    let mut bound = Bound { sql: String::with_capacity(sql.len()), params: Vec::new() };
    let mut rest = sql;
    while !rest.is_empty() {
        let token;
        (token, rest) = rest.split_at(measure_token(dialect, rest).unwrap_or(rest.len()));
        match token.strip_prefix(':').filter(|number| number.starts_with(|first: char| first.is_ascii_digit())) {
            None => bound.sql.push_str(token),
            Some(number) => {
                let param = number.parse().ok().and_then(|number: usize| params.get(number.checked_sub(1)?));
                let param = param.ok_or_else(|| Error::Invalid(format!("the placeholder {token} has no value")))?;
                bound.params.push(param.clone());
                bound.sql.push_str(&format!("{sigil}{}", bound.params.len()));
            }
        }
    }
    Ok(bound)
}

/// Returns the length of the first token of `sql`: a quoted string, comment, word, cast, placeholder or other
/// character. Returns `None` if the token extends to the end.
fn measure_token(dialect: Dialect, sql: &str) -> Option<usize> {
    let find_end = |start: usize, terminator: &str| Some(start + sql[start..].find(terminator)? + terminator.len());
    let run = |start: usize, predicate: fn(char) -> bool| Some(start + sql[start..].find(|next| !predicate(next))?);
    let in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    match (dialect, sql.as_bytes()) {
        // A doubled quote is tokenized as two adjacent strings.
        (_, [b'\'' | b'"', ..]) | (Dialect::Sqlite, [b'`', ..]) => find_end(1, &sql[..1]),
        (Dialect::Sqlite, [b'[', ..]) => find_end(1, "]"),
        (_, [b'-', b'-', ..]) => find_end(2, "\n"),
        (Dialect::Postgres, [b'/', b'*', ..]) => measure_nested_comment(sql),
        (_, [b'/', b'*', ..]) => find_end(2, "*/"),
        (_, [b':', b':', ..]) => Some(2),
        (_, [b':', ..]) => run(1, |digit| digit.is_ascii_digit()),
        (Dialect::Postgres, [b'e' | b'E', b'\'', ..]) => measure_escaped_string(sql),
        (Dialect::Postgres, [b'$', ..]) => {
            let end = run(1, in_name)?;
            if sql[end..].starts_with('$') { find_end(end + 1, &sql[..=end]) } else { Some(end) }
        }
        (Dialect::Oracle, [b'n' | b'N', b'q' | b'Q', b'\'', ..]) => Some(1),
        (Dialect::Oracle, [b'q' | b'Q', b'\'', ..]) => {
            let delimiter = sql[2..].chars().next()?;
            let terminator = "[{(<".find(delimiter).map_or(delimiter, |pair| char::from(b"]})>"[pair]));
            find_end(2 + delimiter.len_utf8(), &format!("{terminator}'"))
        }
        _ if sql.starts_with(in_name) => run(0, |letter| letter.is_alphanumeric() || "_$".contains(letter)),
        _ => sql.chars().next().map(char::len_utf8),
    }
}

fn measure_nested_comment(sql: &str) -> Option<usize> {
    let (mut depth, mut end) = (1, 2);
    while depth > 0 {
        (depth, end) = match sql.as_bytes().get(end..end + 2)? {
            b"/*" => (depth + 1, end + 2),
            b"*/" => (depth - 1, end + 2),
            _ => (depth, end + 1),
        };
    }
    Some(end)
}

fn measure_escaped_string(sql: &str) -> Option<usize> {
    let mut end = 2;
    loop {
        end += match sql.as_bytes().get(end..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return Some(end + 1),
            _ => 1,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARAMS: [Param; 2] = [Param::Int(10), Param::Int(20)];

    #[test]
    fn repeated_and_reordered_placeholders_are_bound_by_position() {
        let bound = bind(Dialect::Oracle, "a = :2 OR b = :1 OR c = :2", &PARAMS).unwrap();
        assert_eq!(bound.sql, "a = :1 OR b = :2 OR c = :3");
        assert_eq!(bound.params, [Param::Int(20), Param::Int(10), Param::Int(20)]);
    }

    #[test]
    fn quotations_comments_and_casts_are_left_alone() {
        for (dialect, text, placeholder) in [
            (Dialect::Sqlite, "'it''s :9' \"é:9\" `:9` [:9] -- :9\n /* :9 */", "?1"),
            (Dialect::Postgres, r"E'\':9''\':9' $$:9$$ $t$ $$ :9 $t$ /* /* :9 */ :9 */ a$b$ x::int date'\'", "$1"),
            (Dialect::Oracle, "q'[it's :9]' Nq'!it's :9!' 'HH24:9' seq'a'", ":1"),
        ] {
            let bound = bind(dialect, &format!("{text} :2"), &PARAMS).unwrap();
            assert_eq!((bound.sql, bound.params), (format!("{text} {placeholder}"), vec![Param::Int(20)]));
        }
    }

    #[test]
    fn unfinished_text_passes_through_for_the_database_to_refuse() {
        for dialect in [Dialect::Oracle, Dialect::Postgres, Dialect::Sqlite] {
            for text in ["'open :1", "/* open :1", "E'\\", "q'", "$", ":", "é"] {
                assert_eq!(bind(dialect, text, &[]).unwrap().sql, text);
            }
        }
    }

    #[test]
    fn a_placeholder_without_a_value_is_refused() {
        for text in [":0", ":3", ":99999999999999999999"] {
            assert!(matches!(bind(Dialect::Sqlite, text, &PARAMS), Err(Error::Invalid(_))), "{text}");
        }
    }
}
