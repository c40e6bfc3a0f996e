//! The tagged `.dat` file: lines of `Tag: value`, with a blank line between records.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::TaggedRecord;
use crate::formats::Malformed;
use crate::formats::text::{self, Charset};
use crate::io::inbox::{Reader, Sink, get_file_name};
use crate::ledger::id;

const MAX_RECORD_BYTES: usize = 1 << 20;
const MAX_RECORD_LINES: usize = 1000;
const EXTRACT: &str = "hr-extract-";
const TIMESTAMP_FORMAT: &str = "%Y%m%dT%H%M%SZ";

/// Reads the file with this name.
pub fn reader(name: &str, charset: Charset) -> Reader<TaggedRecord> {
    // Files from `hr-extract` are always UTF-8, regardless of `charset`.
    let charset = if parse_watermark(name).is_some() { Charset::default() } else { charset };
    Arc::new(move |file, sink| read(BufReader::new(text::decoding(file, charset)), sink))
}

/// Whether a name can be a tag.
pub fn is_tag(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "_-.$#".contains(c))
}

fn read(mut input: impl BufRead, sink: &mut dyn Sink<TaggedRecord>) -> Result<(), Malformed> {
    let (mut record, mut first_line, mut size, mut bytes) = (TaggedRecord::default(), 0, 0, Vec::new());
    for number in 1.. {
        let build_error = |cause: &str| Malformed::at(number, cause);
        bytes.clear();
        let read = input.by_ref().take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
        let length = read.map_err(|error| build_error(&error.to_string()))?;
        if size + length > MAX_RECORD_BYTES || record.0.len() > MAX_RECORD_LINES {
            return Err(build_error("the record is larger than 1 MiB or 1,000 lines"));
        }
        let line = str::from_utf8(&bytes).map_err(|_| build_error("the text is not UTF-8; set `charset`"))?.trim();
        if line.is_empty() {
            let should_continue = record.0.is_empty() || sink.push(first_line, &mut || std::mem::take(&mut record));
            if !should_continue || length == 0 {
                break;
            }
            (record, size) = (TaggedRecord::default(), 0);
        } else if line.contains('\r') {
            return Err(build_error("lines must end with LF or CRLF, not with CR alone"));
        } else if !line.starts_with('#') {
            let (tag, value) = parse_tag_line(line).map_err(build_error)?;
            match record.0.last() {
                None => first_line = number,
                // Without this check, a missing blank line would merge two people into one entry.
                Some((last, _)) if !last.eq_ignore_ascii_case(tag) && record.get(tag).is_some() => {
                    return Err(build_error(&format!(
                        "{tag} is repeated; put a blank line between records, and a tag's values on adjacent lines"
                    )));
                }
                Some(_) => {}
            }
            size += length;
            record.0.push((tag.to_owned(), value));
        }
    }
    Ok(())
}

fn parse_tag_line(line: &str) -> Result<(&str, String), &'static str> {
    let parts = line.split_once(':').map(|(tag, value)| (tag.trim_end(), value));
    let (tag, value) = parts.filter(|(tag, _)| is_tag(tag)).ok_or("expected `Tag: value` or a blank line")?;
    let Some(encoded) = value.strip_prefix(": ") else { return Ok((tag, value.trim_start().to_owned())) };
    let decoded = BASE64_STANDARD.decode(encoded.trim_start()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    Ok((tag, decoded.ok_or("`Tag:: value` needs UTF-8 text in base64")?))
}

/// Writes `record` and a blank line. A value with control characters or outer whitespace uses `Tag:: base64`.
pub fn write(output: &mut impl Write, record: &TaggedRecord) -> io::Result<()> {
    for (tag, value) in &record.0 {
        if value.contains(char::is_control) || value.trim() != value {
            writeln!(output, "{tag}:: {}", BASE64_STANDARD.encode(value))?;
        } else {
            writeln!(output, "{tag}: {value}")?;
        }
    }
    writeln!(output)
}

/// Generates a unique extract file name. It contains `watermark` to the second, so names sort by watermark.
pub fn generate_extract_name(watermark: Timestamp) -> String {
    format!("{EXTRACT}{}-{}.dat", watermark.strftime(TIMESTAMP_FORMAT), id::generate())
}

/// The watermark in the name of one of `hr-extract`'s files.
pub fn parse_watermark(name: &str) -> Option<Timestamp> {
    let (timestamp, _) = get_file_name(name).strip_prefix(EXTRACT)?.strip_suffix(".dat")?.split_once('-')?;
    Offset::UTC.to_timestamp(DateTime::strptime(TIMESTAMP_FORMAT, timestamp).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Sink<TaggedRecord> for Vec<(u64, TaggedRecord)> {
        fn push(&mut self, line: u64, record: &mut dyn FnMut() -> TaggedRecord) -> bool {
            Vec::push(self, (line, record()));
            true
        }
    }

    fn records(text: &[u8]) -> Result<Vec<(u64, TaggedRecord)>, Malformed> {
        let mut records = Vec::new();
        read(text, &mut records).map(|()| records)
    }

    #[test]
    fn colons_empty_values_and_a_last_record_without_a_blank_line_are_read() {
        let found = records(b"# note\r\n  Desk: B:12\r\nMail:\r\n \r\n\r\nDesk: 7").unwrap();
        let seen: Vec<_> = found.iter().map(|(line, record)| (*line, record.get("DESK"), record.get("mail"))).collect();
        assert_eq!(seen, [(2, Some("B:12"), Some("")), (6, Some("7"), None)]);
    }

    #[test]
    fn no_value_can_pose_as_another_tag_or_record() {
        let record = TaggedRecord::from_iter([("A", "x\n\nB: 1"), ("B", ": y"), ("C", ""), ("D", " é ")]);
        let mut file = Vec::new();
        write(&mut file, &record).unwrap();
        assert!(records(&file).unwrap() == [(1, record)]);
    }

    #[test]
    fn a_parse_error_is_reported_by_line() {
        let long = [b"A: 1\nB: ".as_slice(), &[b'x'; MAX_RECORD_BYTES]].concat();
        for (text, line) in [(b"A: 1\nB: 2\nA: 3".as_slice(), 3), (b"A: 1\nwords", 2), (b"A: \xe9", 1), (&long, 2)] {
            assert_eq!(records(text).err().unwrap().line, Some(line));
        }
    }

    #[test]
    fn only_an_extracts_name_carries_a_watermark() {
        let instant = "2031-03-25T14:00:07Z".parse().unwrap();
        assert_eq!(parse_watermark(&generate_extract_name(instant)), Some(instant));
        assert_ne!(generate_extract_name(instant), generate_extract_name(instant));
        assert_eq!(parse_watermark("OracleHRAgent.dat"), None);
    }
}
