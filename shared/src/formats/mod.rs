//! Parsers for external data formats. They are independent of flows and the platform.

pub mod archive;
pub mod document;
mod records;
pub mod table;
pub mod text;
pub mod time;
pub mod xml;
mod xml_encoding;

/// An input parse error. `cause` names positions and fields, never customer or employee values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Malformed {
    /// The 1-based line number, if known.
    pub line: Option<u64>,
    /// The error message.
    pub cause: String,
}

impl Malformed {
    /// Creates an error without a line number.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { line: None, cause: cause.into() }
    }

    /// Creates an error at `line`.
    pub fn at(line: u64, cause: impl Into<String>) -> Self {
        Self { line: Some(line), cause: cause.into() }
    }
}
