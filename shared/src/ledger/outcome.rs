use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A record's state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Outcome {
    /// It has no result yet.
    Waiting,
    /// The next flow or system has accepted it.
    Done,
    /// It was deliberately not processed, for this reason.
    Skipped(Cow<'static, str>),
    /// It cannot succeed as it is, for this cause, and is kept whole.
    Parked(Cow<'static, str>),
    /// The request was sent, and no reply shows whether it took effect.
    Unknown,
}

impl Outcome {
    /// A repeat of a record that came before.
    pub const DUPLICATE: Self = Self::Skipped(Cow::Borrowed("duplicate"));

    /// A parked message or file that was returned to its source, where it is counted again.
    pub const REPLAYED: Self = Self::Skipped(Cow::Borrowed("replayed"));

    /// Whether nothing can change it any more.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Done | Self::Skipped(_))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Waiting => formatter.write_str("waiting"),
            Self::Done => formatter.write_str("done"),
            Self::Skipped(reason) => write!(formatter, "skipped:{reason}"),
            Self::Parked(cause) => write!(formatter, "parked:{cause}"),
            Self::Unknown => formatter.write_str("unknown"),
        }
    }
}

impl From<Outcome> for String {
    fn from(outcome: Outcome) -> Self {
        outcome.to_string()
    }
}

impl TryFrom<String> for Outcome {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once(':').unwrap_or((&text, "")) {
            ("waiting", _) => Ok(Self::Waiting),
            ("done", _) => Ok(Self::Done),
            ("skipped", reason) => Ok(Self::Skipped(reason.to_owned().into())),
            ("parked", cause) => Ok(Self::Parked(cause.to_owned().into())),
            ("unknown", _) => Ok(Self::Unknown),
            _ => Err("not an outcome"),
        }
    }
}

/// One change of a record's outcome.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutcomeChange {
    /// When it was made.
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")]
    pub at: Timestamp,
    /// The format 1 batch that made it. Empty otherwise.
    pub(super) by: String,
    /// The new outcome.
    #[serde(rename = "to")]
    pub outcome: Outcome,
    /// How many records it has passed to the next flow so far.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub passed: u32,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}
