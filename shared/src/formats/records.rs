//! Splits delimited text into records.
//!
//! The `csv` crate's reader accepts any sequence of quotes, so one stray quote silently joins rows. This reader returns
//! an error wherever a quote makes the end of a row ambiguous.

use std::io::BufRead;

use csv::StringRecord;

use super::Malformed;
use super::table::MAX_ROW_BYTES;
use super::text::{is_invisible, trim};

/// The separator and the quote character. Both are ASCII.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: u8,
    pub quote: u8,
}

pub struct RecordReader<R> {
    input: R,
    pub dialect: Dialect,
    /// The number of lines read so far.
    pub line_count: u64,
    is_after_cr: bool,
    /// The lines of the current record, joined by LF.
    text: String,
    line: Vec<u8>,
}

impl<R: BufRead> RecordReader<R> {
    pub fn new(input: R, dialect: Dialect) -> Self {
        Self { input, dialect, line_count: 0, is_after_cr: false, text: String::new(), line: Vec::new() }
    }

    /// Skips one line without decoding it.
    pub fn skip_line(&mut self) -> Result<(), Malformed> {
        self.read_line(self.line_count + 1).map(drop)
    }

    /// Reads the next record into `cells`, and returns the line on which it starts, or `None` at the end.
    pub fn read(&mut self, cells: &mut StringRecord) -> Result<Option<u64>, Malformed> {
        let (first_line, mut offset) = (self.line_count + 1, 0);
        cells.clear();
        self.text.clear();
        if !self.append_line(first_line)? {
            return Ok(None);
        }
        loop {
            let start = self.skip_padding(offset);
            offset = if self.text.as_bytes().get(start) == Some(&self.dialect.quote) {
                self.read_quoted_cell(start + 1, first_line, cells)?
            } else {
                let end = self.find_byte(start, self.dialect.separator).unwrap_or(self.text.len());
                cells.push_field(&self.text[start..end]);
                end
            } + 1;
            if offset > self.text.len() {
                return Ok(Some(first_line));
            }
        }
    }

    /// Whether the last record has several lines, each of which has `column_count` cells if quotes are ignored.
    pub fn has_whole_rows_inside(&self, column_count: usize) -> bool {
        let is_whole_row = |line: &str| line.split(char::from(self.dialect.separator)).count() == column_count;
        let mut lines = self.text.lines().filter(|line| !trim(line).is_empty());
        column_count > 1 && self.text.contains('\n') && lines.all(is_whole_row)
    }

    /// Reads the cell whose content begins at `start`, and returns the offset of the separator or line end after it.
    ///
    /// Exports do not always double a quote inside a value. Such a quote is kept if the cell still has only one reading.
    fn read_quoted_cell(
        &mut self,
        start: usize,
        first_line: u64,
        cells: &mut StringRecord,
    ) -> Result<usize, Malformed> {
        let Dialect { separator, quote } = self.dialect;
        let build_stray_quote_error = |line_count| {
            let cause = format!(
                "a quote opens a value, and the quotes on line {line_count} do not close it; double or remove it"
            );
            Malformed::at(first_line, cause)
        };
        let (mut offset, mut has_doubled_quote, mut has_lone_quote) = (start, false, false);
        loop {
            let Some(index) = self.find_byte(offset, quote) else {
                if has_lone_quote {
                    return Err(build_stray_quote_error(self.line_count));
                }
                self.text.push('\n');
                offset = self.text.len();
                if !self.append_line(first_line)? {
                    return Err(Malformed::at(first_line, "a quote is left open; the file may be truncated"));
                }
                continue;
            };
            let (bytes, end) = (self.text.as_bytes(), self.skip_padding(index + 1));
            let content = &self.text[start..index];
            if bytes.get(index + 1) == Some(&quote) {
                (offset, has_doubled_quote) = (index + 2, true);
            } else if bytes.get(end).is_none_or(|&byte| byte == separator) {
                if has_doubled_quote {
                    let quote = char::from(quote).to_string();
                    cells.push_field(&content.replace(&quote.repeat(2), &quote));
                } else {
                    cells.push_field(content);
                }
                return Ok(end);
            } else if self.line_count > first_line
                || content.trim_end_matches(' ').as_bytes().last() == Some(&separator)
            {
                return Err(build_stray_quote_error(self.line_count));
            } else {
                (offset, has_lone_quote) = (index + 1, true);
            }
        }
    }

    fn find_byte(&self, offset: usize, byte: u8) -> Option<usize> {
        memchr::memchr(byte, &self.text.as_bytes()[offset..]).map(|index| offset + index)
    }

    /// Returns the offset after any spaces and invisible characters, such as the BOM of a concatenated file.
    fn skip_padding(&self, offset: usize) -> usize {
        let is_padding = |c: char| c != char::from(self.dialect.separator) && (c.is_whitespace() || is_invisible(c));
        self.text.len() - self.text[offset..].trim_start_matches(is_padding).len()
    }

    fn append_line(&mut self, first_line: u64) -> Result<bool, Malformed> {
        let has_line = self.read_line(first_line)?;
        let line = str::from_utf8(&self.line)
            .map_err(|_| Malformed::at(self.line_count, "the text is not UTF-8; save it as UTF-8, or set `charset`"))?;
        self.text.push_str(line);
        Ok(has_line)
    }

    /// Reads up to the next LF, CRLF or CR into `self.line`. Returns `false` at the end of the input.
    fn read_line(&mut self, first_line: u64) -> Result<bool, Malformed> {
        self.line.clear();
        loop {
            let buffer =
                self.input.fill_buf().map_err(|error| Malformed::at(self.line_count + 1, error.to_string()))?;
            if buffer.is_empty() {
                self.line_count += u64::from(!self.line.is_empty());
                return Ok(!self.line.is_empty());
            } else if std::mem::take(&mut self.is_after_cr) && buffer[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            self.line.extend_from_slice(&buffer[..length]);
            self.is_after_cr = buffer.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if self.text.len() + self.line.len() > MAX_ROW_BYTES {
                return Err(Malformed::at(first_line, "a row is longer than 1 MiB; check for a quote left open"));
            } else if end.is_some() {
                self.line_count += 1;
                return Ok(true);
            }
        }
    }
}
