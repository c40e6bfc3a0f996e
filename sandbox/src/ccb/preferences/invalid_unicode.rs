//! Invalid Unicode in a preference response. A `String` cannot hold it, so a marker is serialized and then replaced.

use crate::ccb::Contact;

// Unicode noncharacters, which real text does not contain and `serde_json` does not escape.
const SURROGATE_MARKER: char = '\u{FDD0}';
const BYTE_MARKER: char = '\u{FDD1}';

/// A way in which a JSON string can be invalid Unicode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InvalidUnicode {
    /// The escape `\uD83D` without a low surrogate, as when an emoji is truncated.
    LoneSurrogate,
    /// The raw byte `0xE9`, which is Latin-1 and not UTF-8.
    InvalidUtf8,
}

/// A text field of a preference's `personContact`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreferenceField {
    /// `firstName`.
    FirstName,
    /// `lastName`.
    LastName,
    /// `contactValue`.
    ContactValue,
    /// `template`.
    Template,
}

pub(super) fn append_marker(contact: &mut Contact, field: PreferenceField, kind: InvalidUnicode) {
    let value = match field {
        PreferenceField::FirstName => &mut contact.first_name,
        PreferenceField::LastName => &mut contact.last_name,
        PreferenceField::ContactValue => &mut contact.value,
        PreferenceField::Template => &mut contact.template,
    };
    value.push(match kind {
        InvalidUnicode::LoneSurrogate => SURROGATE_MARKER,
        InvalidUnicode::InvalidUtf8 => BYTE_MARKER,
    });
}

pub(super) fn replace_markers(json: &str) -> Vec<u8> {
    let json = json.replace(SURROGATE_MARKER, "\\uD83D");
    json.split(BYTE_MARKER).map(str::as_bytes).collect::<Vec<_>>().join(&0xE9)
}
