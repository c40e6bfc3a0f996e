//! Parses delimited text from exports and spreadsheets. Accepts any common separator and quote character, title rows
//! above the header, blank and total rows, concatenated files, and column names in any letter case.

use std::io::{self, BufReader, Read};

use csv::StringRecord;

use super::Malformed;
use super::records::{Dialect, RecordReader};
use super::text::trim;

/// The maximum size of a row.
pub const MAX_ROW_BYTES: usize = 1 << 20;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const QUOTES: [u8; 2] = [b'"', b'\''];
const SAMPLE_BYTES: u64 = 64 * 1024;
const SAMPLE_ROWS: usize = 30;
/// The words of a total row, apart from its numbers.
const TOTAL_LABELS: [&str; 8] =
    ["total", "totals", "subtotal", "grand total", "total rows", "total records", "row selected", "rows selected"];

/// Returns whether two column names are equal, ignoring case, spaces and punctuation.
pub fn is_same_name(a: &str, b: &str) -> bool {
    let letters = |name| str::chars(name).filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase());
    letters(a).eq(letters(b))
}

/// A reader of the rows that follow a header.
pub struct Table<R> {
    records: RecordReader<BufReader<io::Chain<io::Cursor<Vec<u8>>, R>>>,
    header: Vec<String>,
    /// After a repeated header in another order, the index in the input of each column of `header`.
    column_order: Option<Vec<usize>>,
}

/// One row that is not blank.
#[derive(Clone, Debug, Default)]
pub struct Row {
    cells: StringRecord,
    /// The line on which the row starts.
    pub line: u64,
}

impl Row {
    /// Returns the cell in `column` without surrounding spaces and invisible characters, or an empty string if the row
    /// or the table lacks it.
    pub fn get(&self, column: impl Into<Option<usize>>) -> &str {
        column.into().and_then(|column| self.cells.get(column)).map_or("", trim)
    }

    /// How many cells the row has, empty ones included.
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Every cell, trimmed.
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(trim)
    }

    /// Whether the row has no letter or digit, like a rule under the header or the end-of-file mark of DOS tools.
    fn is_blank(&self) -> bool {
        !self.cells.as_slice().contains(char::is_alphanumeric)
    }

    /// Whether the row has only numbers and one of `TOTAL_LABELS`.
    fn is_total(&self) -> bool {
        let words = self.cells().flat_map(|cell| cell.split([' ', ':', '.', ',', '(', ')']));
        let mut label = words.filter(|word| !word.bytes().all(|byte| byte.is_ascii_digit()));
        let Some(first) = label.next() else { return false };
        let starts_label =
            |known: &&str| known.get(..first.len()).is_some_and(|start| start.eq_ignore_ascii_case(first));
        TOTAL_LABELS.iter().any(starts_label)
            && TOTAL_LABELS
                .contains(&label.fold(first.to_owned(), |text, word| text + " " + word).to_lowercase().as_str())
    }
}

impl<R: Read> Table<R> {
    /// Detects the dialect and finds the first row that `is_header` accepts. Returns `None` for blank input.
    /// `expected_columns` describes the expected header in the error message if none is found.
    pub fn open(
        mut input: R,
        expected_columns: &str,
        is_header: impl Fn(&[&str]) -> bool,
    ) -> Result<Option<Self>, Malformed> {
        let mut sample = Vec::new();
        input
            .by_ref()
            .take(SAMPLE_BYTES)
            .read_to_end(&mut sample)
            .map_err(|error| Malformed::new(error.to_string()))?;
        let is_whole = (sample.len() as u64) < SAMPLE_BYTES;
        if is_whole && sample.iter().all(|byte| byte.is_ascii_whitespace() || SEPARATORS.contains(byte)) {
            return Ok(None);
        }
        if let [0, 1..=255, 0, 1..=255, ..] | [1..=255, 0, 1..=255, 0, ..] = sample[..] {
            let charset = if sample[0] == 0 { "utf-16be" } else { "utf-16le" };
            return Err(Malformed::new(format!(
                "the text looks like UTF-16 without a byte-order mark; save it as UTF-8, or set `charset` to \"{charset}\""
            )));
        }
        let text = String::from_utf8_lossy(&sample);
        let dialects = QUOTES.iter().flat_map(|&quote| SEPARATORS.map(|separator| Dialect { separator, quote }));
        let candidates = dialects.filter_map(|dialect| Some((dialect, compute_score(dialect, &text, &is_header)?)));
        let Some((dialect, best)) = candidates.rev().max_by_key(|(_, best)| best.score) else {
            return Err(Malformed::new(format!("there is no header row with {expected_columns}")));
        };
        let input = BufReader::with_capacity(SAMPLE_BYTES as usize, io::Cursor::new(sample).chain(input));
        let mut records = RecordReader::new(input, dialect);
        (0..best.header_end_line).try_for_each(|_| records.skip_line())?;
        Ok(Some(Self { records, header: best.header, column_order: None }))
    }

    /// The column names as written.
    pub fn header(&self) -> &[String] {
        &self.header
    }

    /// Returns the column index of the first of `names` that is in the header.
    ///
    /// Fails if several columns have that name, unless they differ only by a trailing `_`: Responsys adds one to a
    /// profile column that it exports beside the event's own.
    pub fn find_column(&self, names: &[&str]) -> Result<Option<usize>, Malformed> {
        for name in names {
            let mut columns: Vec<usize> =
                (0..self.header.len()).filter(|&column| is_same_name(&self.header[column], name)).collect();
            if columns.iter().any(|&column| !self.header[column].ends_with('_')) {
                columns.retain(|&column| !self.header[column].ends_with('_'));
            }
            match columns[..] {
                [] => {}
                [column] => return Ok(Some(column)),
                [first, second, ..] => {
                    let (first, second) = (first + 1, second + 1);
                    return Err(Malformed::new(format!(
                        "the column {name} appears twice, as columns {first} and {second}; remove or rename one"
                    )));
                }
            }
        }
        Ok(None)
    }

    /// Calls [`Table::find_column`] for each of `names`.
    pub fn find_columns<const N: usize>(&self, names: [&str; N]) -> Result<[Option<usize>; N], Malformed> {
        let mut columns = [None; N];
        for (column, name) in columns.iter_mut().zip(names) {
            *column = self.find_column(&[name])?;
        }
        Ok(columns)
    }

    /// Reads the next row into `row`, reusing its memory. Returns `false` at the end.
    pub fn read(&mut self, row: &mut Row) -> Result<bool, Malformed> {
        while let Some(line) = self.records.read(&mut row.cells)? {
            row.line = line;
            if self.records.line_count > line && self.records.has_whole_rows_inside(self.header.len()) {
                let last_line = self.records.line_count;
                let cause = format!("a quote encloses whole rows, up to line {last_line}; double or remove it");
                return Err(Malformed::at(line, cause));
            } else if row.is_blank() || row.is_total() {
                continue;
            } else if self.is_repeated_header(row) {
                self.column_order = self.match_repeated_header(row)?;
                continue;
            }
            if let Some(order) = &self.column_order {
                // The cells beyond the known columns are kept for `misfit`.
                let others = (0..row.width()).filter(|index| !order.contains(index));
                row.cells =
                    order.iter().copied().chain(others).map(|index| row.cells.get(index).unwrap_or("")).collect();
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Whether `row` has at least two of the header's names. The first test rejects a data row quickly.
    fn is_repeated_header(&self, row: &Row) -> bool {
        let names = || self.header.iter().filter(|name| name.contains(char::is_alphanumeric));
        let is_in_row = |name: &&String| row.cells.iter().any(|cell| is_same_name(cell, name));
        names().take(2).any(|name| is_in_row(&name)) && names().filter(is_in_row).count() >= names().count().min(2)
    }

    /// Returns the `column_order` for the rows under the repeated header `row`.
    fn match_repeated_header(&self, row: &Row) -> Result<Option<Vec<usize>>, Malformed> {
        let (mut order, mut is_complete) = (Vec::new(), true);
        for name in &self.header {
            let index = (0..row.width()).find(|index| !order.contains(index) && is_same_name(row.get(*index), name));
            is_complete &= index.is_some() || name.is_empty();
            order.push(index.unwrap_or(usize::MAX));
        }
        if !is_complete || (0..row.width()).any(|index| !order.contains(&index) && !row.get(index).is_empty()) {
            return Err(Malformed::at(
                row.line,
                "a second header has other columns than the first; split the file there",
            ));
        }
        Ok((!order.iter().copied().eq(0..order.len())).then_some(order))
    }

    /// Rejoins the value in `column` if it was unquoted and the table's `separator` split it into `parts` cells.
    pub fn rejoin(&self, row: &mut Row, column: Option<usize>, separator: u8, parts: usize) {
        let is_split = self.records.dialect.separator == separator
            && self.column_order.is_none()
            && row.width() == self.header.len() + parts - 1;
        if let Some(column) = column.filter(|_| is_split) {
            let cells: Vec<&str> = row.cells.iter().collect();
            let joined = cells[column..column + parts].join(&char::from(separator).to_string());
            row.cells = [&cells[..column], &[&joined], &cells[column + parts..]].concat().into();
        }
    }

    /// Returns an error if `row` has non-empty cells beyond the header's columns.
    pub fn misfit(&self, row: &Row) -> Option<Malformed> {
        row.cells.iter().skip(self.header.len()).any(|cell| !trim(cell).is_empty()).then(|| {
            let (cells, columns) = (row.width(), self.header.len());
            Malformed::at(
                row.line,
                format!("{cells} values under {columns} columns; quote values that contain the separator"),
            )
        })
    }
}

struct DialectScore {
    header: Vec<String>,
    header_end_line: u64,
    score: (bool, usize, usize),
}

/// Rates how well `dialect` fits `sample`. Returns `None` if it gives no header.
fn compute_score(dialect: Dialect, sample: &str, is_header: impl Fn(&[&str]) -> bool) -> Option<DialectScore> {
    if dialect.quote == b'\'' && !sample.lines().any(|line| line.starts_with('\'')) {
        return None;
    }
    let (mut records, mut row, mut rows) = (RecordReader::new(sample.as_bytes(), dialect), Row::default(), Vec::new());
    while rows.len() < SAMPLE_ROWS {
        match records.read(&mut row.cells) {
            Ok(None) => break,
            Ok(Some(_)) if !row.is_blank() => rows.push((row.clone(), records.line_count)),
            // An error below the header is reported when the table is read.
            Ok(Some(_)) | Err(_) => {}
        }
    }
    let index = rows.iter().position(|(row, _)| is_header(&row.cells().collect::<Vec<_>>()))?;
    let header: Vec<String> = rows[index].0.cells().map(Into::into).collect();
    let is_unquoted = header.iter().all(|name| !name.starts_with(['"', '\'']));
    let fitting_row_count = rows[index..].iter().filter(|(row, _)| row.width() == header.len()).count();
    Some(DialectScore { header_end_line: rows[index].1, score: (is_unquoted, fitting_row_count, header.len()), header })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<(String, String)>, Malformed> {
        let is_header = |names: &[&str]| names.iter().any(|name| is_same_name(name, "ACCOUNT_ID"));
        let Some(mut table) = Table::open(text.as_bytes(), "ACCOUNT_ID", is_header)? else { return Ok(vec![]) };
        let [account, name] = table.find_columns(["ACCOUNT_ID", "NAME"])?;
        let (mut row, mut rows) = (Row::default(), vec![]);
        while table.read(&mut row)? {
            rows.push((row.get(account).to_owned(), row.get(name).to_owned()));
        }
        Ok(rows)
    }

    #[test]
    fn every_usual_way_of_saving_gives_the_same_rows() {
        let clean = read("ACCOUNT_ID,NAME\n007,\"Oak, Ash\"\n008,Elm\n").unwrap();
        assert_eq!(clean, [("007".into(), "Oak, Ash".into()), ("008".into(), "Elm".into())]);
        for variant in [
            "Account Id;Name\r\n007;Oak, Ash\r\n;\r\n\r\n008;Elm",
            "Export, of today\n\nname\textra\taccount_id\nOak, Ash\t\t007\nElm\tx\t 008 \n",
            "'ACCOUNT_ID','NAME'\n'007','Oak, Ash'\n'008','Elm'\n",
            "sep=|\n\"ACCOUNT_ID\"|\"NAME\"\n\"007\"|\"Oak, Ash\"\nACCOUNT_ID|NAME\n\"008\"|\"Elm\"\n",
        ] {
            assert_eq!(read(variant).unwrap(), clean, "{variant}");
        }
    }

    #[test]
    fn an_undoubled_quote_is_kept_only_where_the_row_has_one_reading() {
        let read_name = |line: &str| read(&format!("NAME,ACCOUNT_ID\n{line}\nElm,8\n")).map(|rows| rows[0].1.clone());
        assert_eq!(read_name(r#""6" main, "old" side","7""#).unwrap_err().line, Some(2));
        assert_eq!(read_name(r#""the "old" main","7""#).unwrap(), r#"the "old" main"#);
        assert_eq!(read_name(r#"6" main,7"#).unwrap(), r#"6" main"#);
        for line in [r#""Old" main,"7""#, r#""Old" main,7"#] {
            assert_eq!(read_name(line).unwrap_err().line, Some(2), "{line}");
        }
    }

    #[test]
    fn only_rules_and_total_rows_are_skipped() {
        let rows =
            read("NAME,ACCOUNT_ID\n----,----\nTotal outage,7\nTOTAL1,8\nGrand Total:,2\n2 rows selected.\n").unwrap();
        assert_eq!(rows, [("7".into(), "Total outage".into()), ("8".into(), "TOTAL1".into())]);
    }

    #[test]
    fn a_duplicate_column_is_an_error_only_if_it_is_read() {
        assert_eq!(read("NOTE,ACCOUNT_ID_,ACCOUNT_ID,NOTE\na,1,2,b\n").unwrap(), [("2".into(), String::new())]);
        assert!(read("NAME,ACCOUNT_ID,Name\n").unwrap_err().cause.contains("NAME appears twice, as columns 1 and 3"));
    }

    #[test]
    fn a_missing_header_and_an_endless_row_are_named() {
        assert_eq!(read(" \n,,\n").unwrap(), []);
        assert!(read("007,Oak\n").unwrap_err().cause.contains("no header row with ACCOUNT_ID"));
        let endless = format!("ACCOUNT_ID,NAME\n1,\"{}", "x\n".repeat(MAX_ROW_BYTES));
        assert!(read(&endless).unwrap_err().cause.contains("quote left open"));
    }
}
