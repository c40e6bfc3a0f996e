//! The marker file for a refused post that may have been part of a full sync.

use tieline_shared::formats::text::{self, Charset};
use tieline_shared::formats::xml;
use tieline_shared::hr::peoplesoft::Operation;
use tieline_shared::runtime::http_entry::Request;

use crate::posted;

const ANY: &str = "ANY";
const EXTENSION: &str = ".refused";
/// Enough for the root element.
const HEAD_BYTES: usize = 4096;

/// The full sync that lacks a message; `None` when it could be any.
pub struct Gap(pub Option<Operation>);

impl Gap {
    /// `None` when the request is known to be something else.
    pub fn from_request(request: &Request) -> Option<Self> {
        let root = || {
            let head = text::decoding(&request.body[..request.body.len().min(HEAD_BYTES)], Charset::default());
            xml::Reader::new(std::io::BufReader::new(head)).root().ok().map(|root| root.name)
        };
        match posted::operation_name(request).or_else(root) {
            Some(name) => Operation::named(&name).ok().filter(|it| it.is_full).map(|it| Self(Some(it))),
            None => Some(Self(None)),
        }
    }

    /// How the name of its file ends.
    pub fn get_file_suffix(&self) -> String {
        format!("-{}{EXTENSION}", self.0.map_or(ANY.into(), Operation::name))
    }

    /// The gap that a file stands for.
    pub fn named(name: &str) -> Option<Self> {
        let (_, operation) = name.strip_suffix(EXTENSION)?.rsplit_once('-')?;
        Some(Self(Operation::named(operation).ok()))
    }
}
