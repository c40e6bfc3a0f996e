//! Takes national ids out of a message's text. It goes by tags alone, so that it also works on XML that is broken.

use std::io::{self, BufRead, BufReader, Read, Write};

use tieline_shared::formats::text::{self, Charset};
use tieline_shared::formats::xml::MAX_RECORD_BYTES;
use tieline_shared::hr::peoplesoft::Rules;

/// Copies a message without its national ids, each line keeping its number. Says whether it had any.
pub fn scrub(input: impl Read, mut output: impl Write) -> io::Result<bool> {
    let (mut input, mut token) = (BufReader::new(text::decoding(input, Charset::default())), Vec::new());
    let mut dropping: Option<String> = None;
    let (mut is_in_data, mut follows_row, mut had_any) = (false, false, false);
    while let Some(tag) = read_next_token(&mut input, &mut token)? {
        let markup = String::from_utf8_lossy(&token[tag..]);
        let (is_end, is_empty) = (markup.starts_with("</"), markup.ends_with("/>"));
        let name = markup.trim_start_matches(['<', '/']).split([' ', '\t', '\r', '\n', '/', '>']).next();
        let name = name.and_then(|name| name.rsplit(':').next()).unwrap_or_default();
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        is_in_data |= is("MsgData");
        let was_dropping = dropping.is_some();
        // A row's PSCAMA goes with it.
        let begins = !was_dropping && !is_end && (Rules::is_national_id(name) || (follows_row && is("PSCAMA")));
        let ends = is_end && dropping.as_deref().is_some_and(is);
        let retained_length = match (begins, was_dropping && !is("Transaction")) {
            (true, _) => tag,
            (_, true) => 0,
            _ if was_dropping => {
                token[..tag].fill(b' ');
                output.write_all(&token)?;
                dropping = None;
                continue;
            }
            _ => token.len(),
        };
        if !name.starts_with('!') {
            follows_row = is_in_data && is("PERS_NID") && (ends || is_empty);
        }
        if begins || ends {
            (dropping, had_any) = ((begins && !is_empty).then(|| name.to_owned()), true);
        }
        output.write_all(&token[..retained_length])?;
        token[retained_length..].iter().filter(|byte| **byte == b'\n').try_for_each(|_| output.write_all(b"\n"))?;
    }
    output.flush().map(|()| had_any)
}

/// Reads up to the end of the next tag, comment or CDATA section, and says where that begins.
fn read_next_token(input: &mut impl BufRead, token: &mut Vec<u8>) -> io::Result<Option<usize>> {
    token.clear();
    let mut input = input.take(MAX_RECORD_BYTES as u64);
    input.read_until(b'<', token)?;
    let tag = token.len() - usize::from(token.ends_with(b"<"));
    let sections: [(&[u8], &[u8]); 2] = [(b"<![CDATA[", b"]]>"), (b"<!--", b"-->")];
    while input.read_until(b'>', token)? > 0
        && sections.iter().any(|(start, end)| token[tag..].starts_with(start) && !token.ends_with(end))
    {}
    Ok((!token.is_empty()).then_some(tag))
}
