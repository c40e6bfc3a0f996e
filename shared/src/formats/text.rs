//! Text decoding, and lenient parsing of numbers and booleans.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8};

use super::{Malformed, xml_encoding};

/// The character set of a file that has no byte-order mark.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Charset(&'static Encoding);

impl Default for Charset {
    fn default() -> Self {
        Self(UTF_8)
    }
}

impl TryFrom<String> for Charset {
    type Error = String;

    fn try_from(label: String) -> Result<Self, String> {
        let known = Encoding::for_label_no_replacement(label.as_bytes());
        known.map(Self).ok_or_else(|| format!("`{label}` is not a character set such as \"utf-8\" or \"windows-1252\""))
    }
}

/// Decodes `bytes` as UTF-8, or as the encoding that their byte-order mark or XML declaration indicates.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Malformed> {
    if let Some(text) = xml_encoding::decode_declared(bytes) {
        return Ok(text.into());
    }
    match UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, ..) => {
            let line = text.chars().take_while(|&c| c != char::REPLACEMENT_CHARACTER).filter(|&c| c == '\n').count();
            Err(Malformed::at(line as u64 + 1, "the text is not UTF-8"))
        }
    }
}

/// Transcodes a stream to UTF-8. UTF-8 input passes through unchanged, so that its parser can report invalid bytes.
pub fn decoding(bytes: impl Read, Charset(encoding): Charset) -> impl Read {
    let (bytes, declared) = xml_encoding::detect_encoding(bytes);
    let encoding = if encoding == UTF_8 { declared } else { encoding };
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding((encoding != UTF_8).then_some(encoding))
        .utf8_passthru(true)
        .bom_override(true)
        .strip_bom(true)
        .build(bytes)
}

/// Parses a boolean such as `true`, `Y`, `no`, `0` or CCB's `C1YS`.
pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" | "c1ys" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" | "c1no" => Some(false),
        _ => None,
    }
}

/// Parses an integer as databases and spreadsheets format it: `7001`, `7001.0`, `7,001` or `7,001.00`.
pub fn parse_integer(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_whole = fraction.bytes().all(|digit| digit == b'0');
    let is_grouped = || whole.split(',').skip(1).all(|group| group.len() == 3);
    whole.parse().ok().or_else(|| whole.replace(',', "").parse().ok().filter(|_| is_grouped())).filter(|_| is_whole)
}

/// Whether `c` is a zero-width or direction mark, which copying from a web page or a mail leaves in text.
pub fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Removes whitespace and invisible characters from both ends of `text`.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || is_invisible(c))
}

/// Trims an id or an address, and removes the invisible characters inside it.
pub fn remove_invisible(text: &str) -> Cow<'_, str> {
    let text = trim(text);
    if text.is_ascii() { text.into() } else { text.replace(is_invisible, "").into() }
}

/// Restores an id that a spreadsheet took for a number (`417`, `417.0`, `4,170`) or marked as text (`'0417`,
/// `="0417"`). An id of digits is padded with zeros to `digit_count`.
///
/// Returns `None` for scientific notation, which has lost digits, and for `4.000`, which may be 4 or 4000.
pub fn restore_id(text: &str, digit_count: usize) -> Option<String> {
    let text = remove_invisible(text);
    let formula = text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    let text = formula.or(text.strip_prefix('\'')).unwrap_or(&text);
    if ["E+", "e+"].iter().any(|exponent| text.contains(exponent)) && text.replace(',', ".").parse::<f64>().is_ok() {
        return None;
    }
    let is_number = text.starts_with(|c: char| c.is_ascii_digit()) && parse_integer(text).is_some();
    if is_number && text.ends_with(".000") {
        return None;
    }
    let digits = text.split('.').next().filter(|_| is_number).map(|whole| whole.replace(',', ""));
    Some(digits.map_or_else(|| text.to_owned(), |digits| format!("{digits:0>digit_count$}")))
}

/// The lines of a text, whether they end in LF, CRLF or CR.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ambiguous_id_is_refused_and_other_text_is_kept() {
        assert_eq!(["4.000", "4,17E+05"].map(|text| restore_id(text, 6)), [None, None]);
        assert_eq!(["K417", "202.555.0000"].map(|text| restore_id(text, 6).unwrap()), ["K417", "202.555.0000"]);
    }

    #[test]
    fn a_whole_number_may_be_grouped_and_end_in_zeros_but_not_be_rounded() {
        assert_eq!(["7001", "7001.0", "7,001", "7,001.00"].map(parse_integer), [Some(7001); 4]);
        assert_eq!(["", "7001.5", "70,01", "7.001E+3", "seven"].map(parse_integer), [None; 5]);
    }
}
