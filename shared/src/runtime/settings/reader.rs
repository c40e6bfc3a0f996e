use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::config::read_text;
use super::{Config, ExpectedLookups, SETTINGS_FILE};

/// An error in a settings file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
pub struct SettingsError {
    /// The file's path, relative to the site directory.
    pub file: String,
    /// The line number, if known.
    pub line: Option<u64>,
    /// The error message.
    pub message: String,
}

impl fmt::Display for SettingsError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(formatter, "{}{line}: {}", self.file, self.message)
    }
}

/// Provides settings to flow constructors, and collects errors so that all are reported together.
pub struct SettingsReader<'a> {
    pub(super) config: &'a Config,
    text: &'a str,
    table: DeTable<'a>,
    requested_sections: RefCell<BTreeSet<String>>,
    pub(super) files_read: RefCell<BTreeMap<String, String>>,
    pub(super) expected_lookups: RefCell<ExpectedLookups>,
    errors: RefCell<BTreeSet<SettingsError>>,
}

impl<'a> SettingsReader<'a> {
    /// Parses the settings file.
    pub fn new(config: &'a Config) -> Self {
        let text = config.files.get(SETTINGS_FILE).map_or("", String::as_str);
        let (table, parse_errors) = DeTable::parse_recoverable(text);
        let (requested_sections, files_read, expected_lookups, errors) = Default::default();
        let settings_reader =
            Self { config, text, table: table.into_inner(), requested_sections, files_read, expected_lookups, errors };
        parse_errors.iter().for_each(|error| settings_reader.report_error_in_span(error.span(), error.message()));
        settings_reader
    }

    /// Whether the settings have this section or top-level key.
    pub fn has(&self, name: &str) -> bool {
        self.table.contains_key(name)
    }

    /// Deserializes a top-level key or a section such as `hcm.output`. Returns `None` if it is absent or invalid.
    pub fn section<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let mut names = name.split('.');
        let top = names.next()?;
        self.requested_sections.borrow_mut().insert(top.to_owned());
        let mut value = names.try_fold(self.table.get(top)?, |table, name| table.get_ref().get(name))?.clone();
        let mut removed: Vec<String> = Vec::new();
        // Serde stops at the first error, so remove each invalid key and deserialize the rest again.
        loop {
            let error = match T::deserialize(ValueDeserializer::from(value.clone())) {
                Ok(section) => return removed.is_empty().then_some(section),
                Err(error) => error,
            };
            if !removed.iter().any(|key| error.message() == format!("missing field `{key}`")) {
                self.report_error_in_span(error.span(), error.message().replace(" field ", " key "));
            }
            removed.push(remove_key_at(&mut value, &error.span()?)?);
        }
    }

    /// Reads the file at `path`, which the setting `section` references.
    pub fn file(&self, section: &str, path: &str) -> Option<String> {
        let text = match (self.config.files.get(path), &self.config.directory) {
            (Some(text), _) => Ok(text.clone()),
            (None, Some(directory)) => read_text(directory, path).map_err(|error| error.to_string()),
            (None, None) => Err(format!("{path} was not pushed with the settings")),
        };
        let text = text.map_err(|message| self.report_error_at(section, message)).ok()?;
        self.files_read.borrow_mut().insert(path.to_owned(), text.clone());
        Some(text)
    }

    /// Records an error at `line` of `file`.
    pub fn report_error(&self, file: &str, line: Option<u64>, message: impl Into<String>) {
        self.errors.borrow_mut().insert(SettingsError { file: file.to_owned(), line, message: message.into() });
    }

    /// Records an error at the setting `path`, such as `ccb.url`, or at its longest existing prefix.
    pub fn report_error_at(&self, path: &str, message: impl Into<String>) {
        let (mut table, mut span) = (Some(&self.table), None);
        for name in path.split('.') {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(name)) else { break };
            (table, span) = (value.get_ref().as_table(), Some(key.span()));
        }
        self.report_error_in_span(span, message);
    }

    /// Records an error for each unread section and lookup file. Call only after every flow has been built.
    pub fn refuse_unread(&self) {
        let requested_sections = self.requested_sections.borrow();
        for key in self.table.keys().filter(|key| !requested_sections.contains(key.get_ref().as_ref())) {
            let known = requested_sections.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
            self.report_error_in_span(
                Some(key.span()),
                format!("unknown key `{}`, expected one of {known}", key.get_ref()),
            );
        }
        let read = self.files_read.borrow();
        for path in self.config.files.keys().filter(|path| path.starts_with("lookups/") && !read.contains_key(*path)) {
            self.report_error(path, None, "no flow reads a lookup of this name; check its spelling or remove the file");
        }
    }

    /// Returns the errors recorded so far, sorted by file and line.
    pub fn get_errors(&self) -> Vec<SettingsError> {
        self.errors.borrow().iter().cloned().collect()
    }

    /// Returns the settings, including every referenced file.
    pub fn whole_config(&self) -> Config {
        let mut config = self.config.clone();
        config.files.extend(self.files_read.borrow().clone());
        config
    }

    fn report_error_in_span(&self, span: Option<Range<usize>>, message: impl Into<String>) {
        let line = span.map(|span| self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() as u64 + 1);
        self.report_error(SETTINGS_FILE, line, message);
    }
}

/// Removes the innermost key whose name or value covers `span`, and returns its name.
fn remove_key_at(value: &mut Spanned<DeValue>, span: &Range<usize>) -> Option<String> {
    let DeValue::Table(table) = value.get_mut() else { return None };
    if let Some(name) = table.iter_mut().find_map(|(_, inner)| remove_key_at(inner, span)) {
        return Some(name);
    }
    let covers = |outer: Range<usize>| outer.start <= span.start && span.end <= outer.end;
    let (key, _) = table.iter().find(|(key, inner)| covers(key.span()) || covers(inner.span()))?;
    let name = key.get_ref().to_string();
    table.remove(name.as_str());
    Some(name)
}
