//! The stored form of a batch: its phase, and a slot with the outcome of each of its records.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Checkpoint, CounterSpec, Outcome, OutcomeChange, Result};
use crate::platform::{Key, State};

/// A record's position in a batch. It is stored as `BATCH.INDEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SlotId {
    /// The batch.
    pub batch: BatchId,
    pub(super) index: usize,
}

/// Identifies a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BatchId(pub(super) u64);

impl BatchId {
    pub(super) fn get_key(self) -> Key {
        Key::new(format!("batch/{self}"), "batch")
    }
}

impl std::fmt::Display for BatchId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl SlotId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (batch, index) = text.split_once('.')?;
        Some(Self { batch: BatchId(u64::from_str_radix(batch, 16).ok()?), index: index.parse().ok()? })
    }
}

impl From<SlotId> for String {
    fn from(slot: SlotId) -> Self {
        format!("{}.{}", slot.batch, slot.index)
    }
}

impl TryFrom<String> for SlotId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("expected BATCH.INDEX")
    }
}

/// How far a batch has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Its worker is claiming records. Nothing has been sent, so anybody may abort it.
    #[default]
    Claiming,
    /// It never took effect. Its records can be claimed again.
    Aborted,
    /// Its call is in flight, or the reply was lost and no lookup has decided yet.
    Sending,
    /// The reply was lost, and the lookup showed that the call ran.
    Ran,
    /// The reply was lost, and the lookup could not tell whether the call ran.
    Undecided,
    /// Every slot has its outcome.
    Closed,
}

/// One record's state in a batch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Slot {
    /// The changes made in this batch, oldest first.
    pub changes: Vec<OutcomeChange>,
    /// The record has left this batch, and can be claimed by another. A released slot never changes again.
    pub is_released: bool,
    /// The flow after this one has counted the record.
    pub is_forwarded: bool,
}

/// A batch as it is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BatchState {
    /// How far it has come.
    pub phase: Phase,
    /// While claiming, when it was opened. While sending, when the call failed, or else the latest time that it can end.
    pub at: Timestamp,
    /// While sending, what the flow needs to look the call up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Box<RawValue>>,
    pub(super) counter: CounterSpec,
    /// The distinct slots. Most records of a batch share one.
    pub(super) slots: Vec<Slot>,
    /// For each record, an index into `slots`.
    pub(super) slot_indexes: Vec<u32>,
    /// For each record, the external system's id for it. Empty if none has one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) external_ids: Vec<Option<i64>>,
}

impl BatchState {
    pub(super) fn new(counter: &CounterSpec, record_count: usize, at: Timestamp) -> Self {
        Self {
            at,
            counter: counter.clone(),
            slots: vec![Slot::default()],
            slot_indexes: vec![0; record_count],
            ..Self::default()
        }
    }

    /// Reads those of the batches `ids` that exist.
    pub(super) async fn read_all(state: &dyn State, ids: HashSet<BatchId>) -> Result<HashMap<BatchId, Arc<Self>>> {
        let items = state.get(&ids.iter().map(|id| id.get_key()).collect::<Vec<_>>()).await?;
        let found = ids.into_iter().zip(items).filter_map(|(id, item)| Some((id, item?)));
        found.map(|(id, item)| Ok((id, Arc::new(Checkpoint::<Self>::from_item(item)?.position)))).collect()
    }

    pub(super) fn get_slot(&self, index: usize) -> &Slot {
        &self.slots[self.slot_indexes[index] as usize]
    }

    pub(super) fn set_slot(&mut self, index: usize, slot: Slot) {
        let position = self.slots.iter().rposition(|known| *known == slot).unwrap_or_else(|| {
            self.slots.push(slot);
            self.slots.len() - 1
        });
        self.slot_indexes[index] = position as u32;
    }

    /// Whether the record at `index` is in this batch, so that only a write to this batch can change its outcome.
    pub(super) fn holds(&self, index: usize) -> bool {
        let slot = self.get_slot(index);
        !slot.is_released && !slot.changes.is_empty()
    }

    /// Drops the slots that no record uses any more.
    pub(super) fn compact(&mut self) {
        let (old_slots, mut new_indexes) = (std::mem::take(&mut self.slots), HashMap::new());
        for index in &mut self.slot_indexes {
            *index = *new_indexes.entry(*index).or_insert_with(|| {
                self.slots.push(old_slots[*index as usize].clone());
                self.slots.len() as u32 - 1
            });
        }
    }

    /// Whether an operator may still act on one of its records.
    pub(super) fn has_parked_records(&self) -> bool {
        let mut outcomes = self.slots.iter().filter_map(|slot| slot.changes.last()).map(|change| &change.outcome);
        outcomes.any(|outcome| matches!(outcome, Outcome::Parked(_) | Outcome::Unknown))
    }
}
