//! Oracle's lookups, as the CSV files that OIC exports.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::SettingsReader;
use super::lookup_columns::match_columns;
use crate::formats::Malformed;
use crate::formats::table::{Row, Table, is_same_name};

/// A key-value table. Keys match case-insensitively and trimmed, because CCB pads them with spaces.
#[derive(Clone, Debug)]
pub struct Lookup<T>(HashMap<String, T>);

impl<T> Lookup<T> {
    /// The value for a key.
    pub fn get(&self, key: &str) -> Option<&T> {
        if self.0.is_empty() { None } else { self.0.get(&key.trim().to_uppercase()) }
    }

    /// Returns the values, in no particular order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds `defaults` for keys that the file lacks. Their keys must be upper case.
    pub fn over(mut self, defaults: impl IntoIterator<Item = (&'static str, T)>) -> Self {
        for (key, value) in defaults {
            self.0.entry(key.to_owned()).or_insert(value);
        }
        self
    }
}

/// Opens a lookup's text at its header: the first row of two or more names that is not OIC's `DVM` line.
pub fn lookup_table(text: &str) -> Result<Option<Table<&[u8]>>, Malformed> {
    Table::open(text.as_bytes(), "two or more column names", |names| {
        names.iter().filter(|name| !name.is_empty()).count() >= 2 && !names[0].eq_ignore_ascii_case("DVM")
    })
}

/// The lookups and properties that the flows read from `lookups/`.
#[derive(Clone, Default)]
pub struct ExpectedLookups {
    /// The key and value column names, by lookup name.
    pub lookups: BTreeMap<String, [String; 2]>,
    /// The rows of `ConfigProps`.
    pub properties: BTreeSet<String>,
}

impl SettingsReader<'_> {
    /// Returns the lookups and properties requested so far.
    pub fn get_expected_lookups(&self) -> ExpectedLookups {
        self.expected_lookups.borrow().clone()
    }

    /// Reads `lookups/<name>.csv`, with or without OIC's prefix. Returns an empty lookup if the file is absent.
    ///
    /// `columns` names the key and value columns; a two-column file may use other names, in that order. `parse` converts a value, and
    /// `expected` describes valid values in error messages.
    pub fn lookup<T: PartialEq>(
        &self,
        name: &str,
        columns: [&str; 2],
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Lookup<T> {
        self.read_lookup(name, columns, |_, value| parse(value).map(Some).ok_or(expected))
    }

    /// Reads the property `name` from the `ConfigProps` lookup.
    pub fn property<T: PartialEq>(&self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        self.expected_lookups.borrow_mut().properties.insert(name.to_owned());
        let only_this = |key: &str, value: &str| match key.eq_ignore_ascii_case(name) {
            true => parse(value).map(Some).ok_or(expected),
            false => Ok(None),
        };
        self.read_lookup("ConfigProps", ["PropertyName", "Value"], only_this).0.into_values().next()
    }

    fn read_lookup<'e, T: PartialEq>(
        &self,
        name: &str,
        columns: [&str; 2],
        parse: impl Fn(&str, &str) -> Result<Option<T>, &'e str>,
    ) -> Lookup<T> {
        self.expected_lookups.borrow_mut().lookups.insert(name.to_owned(), columns.map(Into::into));
        let mut entries = HashMap::new();
        for (path, text) in self
            .config
            .files
            .iter()
            .filter(|(path, _)| path.strip_prefix("lookups/").is_some_and(|file| is_lookup_named(name, file)))
        {
            self.files_read.borrow_mut().entry(path.clone()).or_insert_with(|| text.clone());
            let note = |error: Malformed| self.report_error(path, error.line, error.cause);
            let rows = pairs(text, columns).map_err(note).unwrap_or_default();
            for (line, key, value) in rows.into_iter().filter_map(|row| row.map_err(note).ok()) {
                match parse(&key, &value) {
                    Ok(None) => {}
                    Ok(Some(value)) if entries.get(&key.to_uppercase()).is_none_or(|earlier| *earlier == value) => {
                        entries.insert(key.to_uppercase(), value);
                    }
                    Ok(Some(_)) => note(Malformed::at(line, format!("`{key}` is listed twice, with different values"))),
                    Err(expected) => note(Malformed::at(line, format!("`{key}` is `{value}`; expected {expected}"))),
                }
            }
        }
        Lookup(entries)
    }
}

/// Returns whether a file or export name matches the lookup `name`, with or without OIC's prefix.
pub fn is_lookup_named(name: &str, written: &str) -> bool {
    let written = written.to_ascii_lowercase();
    is_same_name(written.trim_end_matches(".csv").trim_start_matches("outl-brt-").trim_start_matches("notifhub_"), name)
}

/// Returns a lookup's raw keys and values.
pub fn lookup_pairs(text: &str, columns: [&str; 2]) -> Result<Vec<(String, String)>, Malformed> {
    pairs(text, columns)?.into_iter().map(|pair| pair.map(|(_, key, value)| (key, value))).collect()
}

type Pair = Result<(u64, String, String), Malformed>;

fn pairs(text: &str, [key, value]: [&str; 2]) -> Result<Vec<Pair>, Malformed> {
    let names_both = |names: &[&str]| {
        [key, value].iter().all(|expected_lookups| names.iter().any(|name| is_same_name(name, expected_lookups)))
    };
    let Some(mut table) = Table::open(text.as_bytes(), "", names_both).or_else(|_| lookup_table(text))? else {
        return Ok(Vec::new());
    };
    let named: Vec<usize> = (0..table.header().len()).filter(|&column| !table.header()[column].is_empty()).collect();
    let is_reversed = |first, second| match_columns(table.header(), [key, value]) == Some([second, first]);
    let (key_column, value_column) = match (table.find_columns([key, value])?, &named[..]) {
        ([Some(key), Some(value)], _) => (key, value),
        ([Some(key), None], &[first, second]) if key == second => (second, first),
        ([None, Some(value)], &[first, second]) if value == first => (second, first),
        (_, &[first, second]) if !is_reversed(first, second) => (first, second),
        _ => {
            return Err(Malformed::new(format!(
                "cannot identify the key and value columns; name them `{key}` and `{value}`"
            )));
        }
    };
    let (mut row, mut pairs) = (Row::default(), Vec::new());
    while table.read(&mut row)? {
        let pair = (row.line, row.get(key_column).to_owned(), row.get(value_column).to_owned());
        pairs.push(table.misfit(&row).map_or(Ok(pair), Err));
    }
    Ok(pairs)
}
