//! The do-not-contact list. One item for each contact point holds its opt-outs and opt-ins, across accounts, and never
//! expires. What is suppressed is derived from their event times, so the order in which they are stored is irrelevant.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ledger::{Result, stored};
use crate::platform::{Key, State, WriteResult};

/// The items are spread over 256 partitions, so that they can be listed and a storm's reads have no hot key.
const PARTITION_PREFIX: &str = "consent/";
const MAX_CONCURRENT_READS: usize = 32;
/// How many events of one cause and type are kept for `trace`. Only the latest affects what is sent.
const MAX_EVENTS_PER_KIND: usize = 5;

/// What happened to a contact point's consent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The customer texted an opt-out keyword.
    Stop,
    /// The customer unsubscribed from a mail.
    OptOut,
    /// The customer reported a mail as spam.
    Complaint,
    /// An operator ran `suppress add`.
    Operator,
    /// The customer opted in.
    OptIn,
    /// An operator removed an operator's suppression.
    Removal,
    /// An operator removed the customer's own opt-outs.
    OptOutRemoval,
}

impl Cause {
    /// Whether it starts a suppression, as opposed to lifting one.
    pub fn suppresses(self) -> bool {
        matches!(self, Self::Stop | Self::OptOut | Self::Complaint | Self::Operator)
    }
}

/// One change of consent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConsentEvent {
    /// What happened.
    pub cause: Cause,
    /// When it happened.
    pub at: Timestamp,
    /// When it was stored.
    pub recorded_at: Timestamp,
    /// The notification type that it covers, in upper case, or `None` for all types.
    #[serde(rename = "type")]
    pub notification_type: Option<String>,
    /// An operator's explanation.
    pub reason: Option<String>,
}

impl ConsentEvent {
    fn lifts(&self, other: &Self) -> bool {
        match (self.cause, other.cause) {
            (Cause::Removal, Cause::Operator) => other.at <= self.at,
            (_, Cause::Operator) => false,
            (Cause::OptIn, _) => other.notification_type == self.notification_type && other.at < self.at,
            (Cause::OptOutRemoval, _) => other.at.min(other.recorded_at) <= self.at,
            _ => false,
        }
    }

    fn is_same_kind(&self, other: &Self) -> bool {
        self.cause == other.cause && self.notification_type == other.notification_type
    }
}

/// Why and since when a delivery's contact point is suppressed, for the outcome log.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Suppression {
    /// The cause.
    pub cause: Cause,
    /// The time of the event.
    pub at: Timestamp,
}

/// The consent events of one contact point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConsentRecord {
    /// The masked contact point.
    pub masked: String,
    /// The events, oldest first.
    pub events: Vec<ConsentEvent>,
}

impl ConsentRecord {
    /// Returns the state key for `point`, the keyed hash of a contact point.
    pub fn key(point: &str) -> Key {
        Key::new([PARTITION_PREFIX, point.get(..2).unwrap_or_default()].concat(), ["p/", point].concat())
    }

    /// Reads the record of `point`, which is empty if none is stored.
    pub async fn read(state: &dyn State, point: &str) -> Result<Self> {
        Ok(stored::get(state, &Self::key(point)).await?.map(|(record, _)| record).unwrap_or_default())
    }

    /// Reads every record.
    pub async fn read_all(state: &dyn State) -> Result<Vec<Self>> {
        let read_partition =
            async |index: u8| stored::list::<Self>(state, &format!("{PARTITION_PREFIX}{index:02x}")).await;
        let records = stream::iter(0..=u8::MAX).map(read_partition).buffered(MAX_CONCURRENT_READS).try_concat().await?;
        Ok(records.into_iter().map(|(_, record)| record).collect())
    }

    /// Returns the suppressions that are in force, oldest first.
    pub fn list_suppressions(&self) -> impl Iterator<Item = &ConsentEvent> {
        self.events
            .iter()
            .filter(|event| event.cause.suppresses() && !self.events.iter().any(|other| other.lifts(event)))
    }

    /// Returns the oldest suppression in force that covers `notification_type`.
    pub fn find_suppression(&self, notification_type: &str) -> Option<&ConsentEvent> {
        self.list_suppressions()
            .find(|event| event.notification_type.as_ref().is_none_or(|name| *name == notification_type.to_uppercase()))
    }

    /// Whether a later event of the opposite kind overrides the customer's `event`.
    pub fn is_superseded(&self, event: &ConsentEvent) -> bool {
        let is_opposite =
            |other: &ConsentEvent| other.cause != Cause::Operator && other.notification_type == event.notification_type;
        match event.cause.suppresses() {
            true => self.events.iter().any(|other| other.lifts(event)),
            false => self.list_suppressions().any(is_opposite),
        }
    }

    fn insert(&mut self, change: &ConsentChange) {
        let ConsentChange { masked, event, .. } = change;
        if self.events.iter().any(|other| other.is_same_kind(event) && other.at == event.at) {
            return;
        }
        if self.masked.is_empty() {
            self.masked.clone_from(masked);
        }
        self.events.insert(self.events.partition_point(|other| other.at <= event.at), event.clone());
        let same_kind: Vec<usize> =
            (0..self.events.len()).filter(|&index| self.events[index].is_same_kind(event)).collect();
        if same_kind.len() > MAX_EVENTS_PER_KIND {
            self.events.remove(same_kind[0]);
        }
    }
}

/// An event for one contact point.
pub struct ConsentChange {
    /// The keyed hash of the contact point.
    pub point: String,
    /// The masked contact point.
    pub masked: String,
    /// The event.
    pub event: ConsentEvent,
}

/// Stores `changes`, and returns the resulting record of each of their points. A repeat writes nothing.
pub async fn store_changes(state: &dyn State, changes: &[&ConsentChange]) -> Result<BTreeMap<String, ConsentRecord>> {
    let (mut open, mut records) = (BTreeMap::<&str, Vec<&ConsentChange>>::new(), BTreeMap::new());
    for &change in changes {
        open.entry(&change.point).or_default().push(change);
    }
    while !open.is_empty() {
        let keys: Vec<Key> = open.keys().map(|point| ConsentRecord::key(point)).collect();
        let (items, mut writes, mut written) = (state.get(&keys).await?, Vec::new(), Vec::new());
        for (((point, changes), key), item) in std::mem::take(&mut open).into_iter().zip(keys).zip(items) {
            let before: ConsentRecord = item.as_ref().map(stored::decode_item).transpose()?.unwrap_or_default();
            let mut record = before.clone();
            changes.iter().for_each(|change| record.insert(change));
            if record != before {
                writes.push(stored::put(key, &record, stored::require_version(item.map(|item| item.version)), None).0);
                written.push((point, changes));
            }
            records.insert(point.to_owned(), record);
        }
        let results = written.into_iter().zip(state.write(writes).await?);
        open = results.filter(|(_, result)| *result != WriteResult::Applied).map(|(entry, _)| entry).collect();
    }
    Ok(records)
}
