use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::keys;
use crate::formats::Malformed;
use crate::ledger::{SlotId, id};
use crate::platform::Key;

/// The origin of billing notices.
pub const CCB: &str = "CCB";

/// The origin of outage notices.
pub const NMS: &str = "NMS";
/// The stream whose notices about one address supersede each other, whatever their event.
pub const UNPLANNED_OUTAGE: &str = "MYC_SPECIFIC_CUST_UNPLANNED_OUTAGE";

const ESTIMATE: &str = "ESTRESTTIME";
const ADDRESS: &str = "CUSTOMERADDRESS";
const MAX_ID_BYTES: usize = 64;
const MAX_DATA_BYTES: usize = 64 * 1024;

/// A notification for one account. The field names are those of the hub's source message.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    /// The utility account.
    pub account_id: String,
    /// The notification type.
    pub notification_type: String,
    /// The source system's id for the message.
    pub message_id: String,
    /// The source system.
    pub origin: String,
    /// A template that overrides the one in the customer's preference.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub notification_template: String,
    /// The template's variables, exactly as the source wrote them.
    pub data: Vec<(String, String)>,
    /// The creation time in the source system, or else the time of receipt.
    pub created: Timestamp,
    /// Its position in the sequence of notices for the same kind of event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    /// Distinguishes it from an earlier notice with the same ids and different content.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The outage or other event that it is about, if the source names one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub event: String,
    /// Its slot in its intake batch, while it is in the `link` queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<SlotId>,
}

/// When a notice was issued, for comparing it with another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The source system.
    pub origin: String,
    /// The violation id, if it has one.
    pub sequence: Option<u64>,
    /// The creation time.
    pub created: Timestamp,
}

impl Position {
    /// Ids order the notices of one origin within a day. Beyond that the ids may have started again, so time decides.
    pub fn is_after(&self, other: &Self) -> bool {
        let is_comparable =
            self.origin == other.origin && self.created.duration_since(other.created).abs().as_hours() < 24;
        match self.sequence.zip(other.sequence).filter(|_| is_comparable) {
            Some((sequence, other_sequence)) => sequence > other_sequence,
            None => self.created > other.created,
        }
    }
}

/// A notice's position in a stream. A later notice supersedes an earlier one in the same stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The kind of event, as the root of NMS's XML names it.
    pub stream: String,
    /// The violation id.
    pub sequence: u64,
}

/// The ledger record of a notice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NoticeRecord {
    /// The utility account.
    pub account: String,
    /// The source system.
    pub origin: String,
    /// The notice's id in the source system.
    pub source: String,
    /// The notification type.
    #[serde(rename = "type")]
    pub kind: String,
    /// A content hash, which distinguishes a duplicate from a different message with the same id.
    pub content: String,
    /// The event, if the source names one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub event: String,
    /// The ids of its deliveries. They are stored only if it is parked, so that a replay counts each once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deliveries: Vec<String>,
}

/// The ledger record of a source system's message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceRecord {
    /// The accounts that it names.
    pub accounts: Vec<String>,
    /// A hash of the message.
    pub content: String,
}

/// The data key of an account's address with this index, counted from zero.
pub fn format_address_key(index: usize) -> String {
    format!("{ADDRESS}{}", index + 1)
}

fn is_address(key: &str) -> bool {
    key.strip_prefix(ADDRESS).is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
}

impl Notice {
    /// Its position among other notices.
    pub fn get_position(&self) -> Position {
        Position {
            origin: self.origin.clone(),
            sequence: self.order.as_ref().map(|order| order.sequence),
            created: self.created,
        }
    }

    /// Names the notices that it supersedes or is superseded by at one address: one unplanned outage, or one event.
    pub fn get_ordering_scope(&self) -> Option<Cow<'_, str>> {
        match self.order.as_ref()?.stream.as_str() {
            UNPLANNED_OUTAGE if self.origin == NMS => Some(UNPLANNED_OUTAGE.into()),
            UNPLANNED_OUTAGE => Some(format!("{}/{UNPLANNED_OUTAGE}", self.origin).into()),
            stream => (!self.event.is_empty()).then(|| format!("{}/{stream}/{}", self.origin, self.event).into()),
        }
    }

    /// Replaces a restoration estimate before `now` with 0, which is how NMS writes "none", unless power is back.
    pub fn clear_past_estimate(&mut self, now: Timestamp) {
        if self.time(ESTIMATE).is_some_and(|estimate| estimate < now) && self.time("COMPLETIONTIME").is_none() {
            self.data
                .iter_mut()
                .filter(|(key, _)| key.eq_ignore_ascii_case(ESTIMATE))
                .for_each(|(_, value)| *value = "0".into());
        }
    }

    /// Validates the notice: all ids must be present, and ids and data must be within their size limits.
    pub fn checked(self) -> Result<Self, Malformed> {
        let ids = [&self.account_id, &self.notification_type, &self.message_id, &self.origin];
        for (name, value) in ["the account", "the notification type", "the message id", "the origin"].iter().zip(ids) {
            if value.is_empty() {
                return Err(Malformed::new(format!("{name} is missing")));
            }
            if value.len() > MAX_ID_BYTES || value.contains(char::is_control) {
                return Err(Malformed::new(format!("{name} is not one line of at most {MAX_ID_BYTES} bytes")));
            }
        }
        if self.event.len() > MAX_ID_BYTES || self.event.contains(char::is_control) {
            return Err(Malformed::new(format!("the event id is not one line of at most {MAX_ID_BYTES} bytes")));
        }
        if self.data_bytes() > MAX_DATA_BYTES {
            return Err(Malformed::new(format!("one account's data is larger than {} KiB", MAX_DATA_BYTES / 1024)));
        }
        Ok(self)
    }

    /// Returns the approximate size in bytes of the template and its variables.
    pub fn data_bytes(&self) -> usize {
        self.notification_template.len()
            + self.data.iter().map(|(key, value)| key.len() + value.len() + 8).sum::<usize>()
    }

    /// Returns the key of the notice's ledger entry.
    pub fn key(&self) -> Key {
        let identity = [&self.origin, &self.message_id, &self.revision, &self.account_id, &self.notification_type];
        Key::new(keys::account(&self.account_id), format!("{}{}", keys::NOTICE, id::digest(16, identity)))
    }

    /// Creates the notice's initial ledger record. `also` is extra content to hash, for detecting id collisions.
    pub fn record(&self, also: &str) -> NoticeRecord {
        let mut pairs: Vec<_> = self.data.iter().collect();
        pairs.sort();
        let data = pairs.into_iter().flat_map(|(key, value)| [key.as_str(), value]);
        NoticeRecord {
            account: self.account_id.clone(),
            origin: self.origin.clone(),
            source: self.message_id.clone(),
            kind: self.notification_type.clone(),
            content: id::digest(16, data.chain([&self.notification_template, also])),
            event: self.event.clone(),
            deliveries: Vec::new(),
        }
    }

    /// Parses the data value `key` as a timestamp. NMS writes epoch seconds, and 0 or -1 for "none".
    pub fn time(&self, key: &str) -> Option<Timestamp> {
        let (_, value) = self.data.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Timestamp::from_second(value.parse().ok().filter(|&seconds| seconds > 0)?).ok()
    }

    /// Returns the service addresses in the notice's data.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        self.data.iter().filter(|(key, _)| is_address(key)).map(|(_, address)| address.as_str())
    }

    /// Removes the addresses for which `keep` returns `false`, and renumbers the rest.
    pub fn retain_addresses(&mut self, keep: impl Fn(&str) -> bool) {
        self.data.retain(|(key, address)| !is_address(key) || keep(address));
        for (index, (key, _)) in self.data.iter_mut().filter(|(key, _)| is_address(key)).enumerate() {
            *key = format_address_key(index);
        }
    }
}
