//! A record's item in the ledger. It names the batch that has claimed the record, and that batch holds the outcome.
//!
//! Format 1 items hold their outcome in `steps`, and name a batch without an index while they are claimed. Release
//! 0.1.0 therefore reads any newer item as claimed, and does not send it.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::batch_state::{BatchState, Phase, SlotId};
use super::parked::ParkedPayload;
use super::{Outcome, OutcomeChange, Result, stored};
use crate::platform::{Item, Key, State, Version, Write};

/// An item keeps its first change and its latest ones, so that it stays under 1 KB however often it is replayed.
const MAX_STORED_CHANGES: usize = 5;
/// Marks a stored change that exists only so that 0.1.0 does not count the record as received again.
const PLACEHOLDER: &str = "-";

#[derive(Serialize, Deserialize)]
struct StoredEntry<S, C, T> {
    /// The changes before the claim.
    steps: S,
    #[serde(skip_serializing_if = "Option::is_none")]
    claim: Option<C>,
    /// The format 1 claim that `claim` replaced. It applies again if that batch is aborted.
    #[serde(skip_serializing_if = "Option::is_none")]
    replaced_claim: Option<C>,
    record: T,
}

/// A record with its outcome, as read from its item and its batch.
#[derive(Clone, Debug)]
pub struct Entry<T> {
    /// The item's key.
    pub key: Key,
    /// What the flow remembers of the record. It never holds contact details or HR values.
    pub record: T,
    /// Its changes, oldest first. Empty until a batch commits its first outcome.
    pub changes: Vec<OutcomeChange>,
    /// The external system's id for it, as stored by [`Transition::with_external_id`].
    pub external_id: Option<i64>,
    /// The phase of the batch that its item names, even if the record has left that batch.
    pub last_phase: Option<Phase>,
    /// The batch that holds it or is claiming it.
    pub(super) claim: Option<(SlotId, Arc<BatchState>)>,
    pub(super) format_1_claim: Option<String>,
    /// The item's version, which a new claim must find.
    pub(super) version: Option<Version>,
}

/// A change of outcome. It applies only if the outcome is still the one that was read.
#[derive(Debug)]
pub struct Transition<T> {
    pub(super) entry: Entry<T>,
    pub(super) outcome: Outcome,
    pub(super) passed: u32,
    pub(super) payload: Option<ParkedPayload>,
    pub(super) completed_flow: Option<&'static str>,
}

impl<T: DeserializeOwned> Entry<T> {
    /// Reads the entry under each of `keys`.
    pub async fn read(state: &dyn State, keys: &[Key]) -> Result<Vec<Option<Self>>> {
        let items = state.get(keys).await?;
        let is_found: Vec<bool> = items.iter().map(Option::is_some).collect();
        let mut entries = Self::from_items(state, items.into_iter().flatten().collect()).await?.into_iter();
        Ok(is_found.into_iter().map(|is_found| if is_found { entries.next() } else { None }).collect())
    }

    /// Like [`Entry::read`], but without entries that have no committed outcome. An item exists from its claim on, so
    /// its existence does not show that anything was recorded.
    pub async fn read_committed(state: &dyn State, keys: &[Key]) -> Result<Vec<Option<Self>>> {
        Ok(Self::read(state, keys).await?.into_iter().map(|entry| entry.filter(Self::is_committed)).collect())
    }

    /// Returns each of `new_entries`, or the entry that is already stored under its key.
    pub async fn read_or(state: &dyn State, new_entries: Vec<Self>) -> Result<Vec<Self>> {
        let keys: Vec<Key> = new_entries.iter().map(|entry| entry.key.clone()).collect();
        Ok(Self::read(state, &keys)
            .await?
            .into_iter()
            .zip(new_entries)
            .map(|(stored, new)| stored.unwrap_or(new))
            .collect())
    }

    /// Like [`Entry::read_or`] for records that carry their slot. It reads only the batches, unless a record has left.
    pub async fn read_by_slot(
        state: &dyn State,
        mut entries: Vec<Self>,
        slots: &[Option<SlotId>],
    ) -> Result<Vec<Self>> {
        let batches = BatchState::read_all(state, slots.iter().flatten().map(|slot| slot.batch).collect()).await?;
        let mut unresolved = Vec::new();
        for (entry, slot) in entries.iter_mut().zip(slots) {
            match slot.and_then(|slot| Some((slot, batches.get(&slot.batch)?))) {
                Some((slot, batch)) if batch.holds(slot.index) => entry.attach(slot, batch),
                _ => unresolved.push(entry),
            }
        }
        let keys: Vec<Key> = unresolved.iter().map(|entry| entry.key.clone()).collect();
        for (entry, stored) in unresolved.into_iter().zip(Self::read(state, &keys).await?) {
            if let Some(stored) = stored {
                *entry = stored;
            }
        }
        Ok(entries)
    }

    /// Decodes `items`, and reads their batches.
    pub async fn from_items(state: &dyn State, items: Vec<Item>) -> Result<Vec<Self>> {
        let (mut entries, mut slots) = (Vec::with_capacity(items.len()), Vec::with_capacity(items.len()));
        for item in items {
            let StoredEntry::<Vec<OutcomeChange>, String, T> { mut steps, claim, replaced_claim, record } =
                stored::decode_item(&item)?;
            let slot = claim.as_deref().and_then(SlotId::parse);
            steps.retain(|change| slot.is_none() || change.by != PLACEHOLDER);
            let format_1_claim = if slot.is_some() { replaced_claim } else { claim };
            entries.push(Self {
                changes: steps,
                format_1_claim,
                version: Some(item.version),
                ..Self::new(item.key, record)
            });
            slots.push(slot);
        }
        let batches = BatchState::read_all(state, slots.iter().flatten().map(|slot| slot.batch).collect()).await?;
        for (entry, slot) in entries.iter_mut().zip(slots) {
            match slot.map(|slot| (slot, batches.get(&slot.batch))) {
                Some((slot, Some(batch))) => entry.attach(slot, batch),
                // Batches outlive their claims. If one is missing all the same, a repeat is the worse error.
                Some((_, None)) => entry.changes.push(OutcomeChange {
                    at: Timestamp::UNIX_EPOCH,
                    by: String::new(),
                    outcome: Outcome::Done,
                    passed: 0,
                }),
                None => {}
            }
        }
        Ok(entries)
    }
}

impl<T> Entry<T> {
    /// An entry that is not stored yet.
    pub fn new(key: Key, record: T) -> Self {
        Self {
            key,
            record,
            changes: Vec::new(),
            external_id: None,
            last_phase: None,
            claim: None,
            format_1_claim: None,
            version: None,
        }
    }

    pub(super) fn attach(&mut self, slot: SlotId, batch: &Arc<BatchState>) {
        let changes = &batch.get_slot(slot.index).changes;
        self.changes.extend_from_slice(changes);
        self.external_id = batch.external_ids.get(slot.index).copied().flatten();
        self.last_phase = Some(batch.phase);
        self.format_1_claim.take_if(|_| !changes.is_empty());
        self.claim = (batch.phase == Phase::Claiming || batch.holds(slot.index)).then(|| (slot, batch.clone()));
    }

    /// Whether a batch has committed an outcome for it.
    pub fn is_committed(&self) -> bool {
        !self.changes.is_empty()
    }

    /// The current outcome.
    pub fn outcome(&self) -> &Outcome {
        self.changes.last().map_or(&Outcome::Waiting, |change| &change.outcome)
    }

    /// Its slot in the batch that holds it or is claiming it.
    pub fn slot(&self) -> Option<SlotId> {
        self.claim.as_ref().map(|(slot, _)| *slot)
    }

    /// That batch, as it was read.
    pub fn batch(&self) -> Option<&BatchState> {
        self.claim.as_ref().map(|(_, batch)| &**batch)
    }

    /// Whether a worker may be sending it now.
    pub fn is_claimed(&self) -> bool {
        self.format_1_claim.is_some()
            || self.batch().is_some_and(|batch| match batch.phase {
                Phase::Claiming => true,
                phase => phase == Phase::Sending && *self.outcome() == Outcome::Waiting,
            })
    }

    /// Whether a format 1 worker has claimed it.
    pub fn has_format_1_claim(&self) -> bool {
        self.format_1_claim.is_some()
    }

    pub(super) fn is_held_by_batch(&self) -> bool {
        self.batch().is_some_and(|batch| batch.phase != Phase::Claiming)
    }

    /// Changes the outcome. A record that returns to `Waiting` leaves its batch, and can be claimed again.
    pub fn transition_to(self, outcome: Outcome) -> Transition<T> {
        Transition { entry: self, outcome, passed: 0, payload: None, completed_flow: None }
    }

    /// Skips the record for `reason`.
    pub fn skip(self, reason: &'static str) -> Transition<T> {
        self.transition_to(Outcome::Skipped(reason.into()))
    }

    /// Parks the record for `cause`, with `payload` for the replay.
    pub fn park(self, cause: impl Into<Cow<'static, str>>, payload: ParkedPayload) -> Transition<T> {
        Transition { payload: Some(payload), ..self.transition_to(Outcome::Parked(cause.into())) }
    }

    /// Stores the record as unknown, with `payload` in case an operator resends it.
    pub fn park_as_unknown(self, payload: ParkedPayload) -> Transition<T> {
        Transition { payload: Some(payload), ..self.transition_to(Outcome::Unknown) }
    }
}

impl<T: Serialize> Entry<T> {
    /// Builds a write that stores a changed `record` with the same outcome, unless the item has changed.
    pub fn build_record_write(&self, expires: Option<Timestamp>) -> Write {
        let expires = expires.filter(|_| !matches!(self.outcome(), Outcome::Parked(_)));
        // A final outcome moves into the item, so that later reads need no batch.
        match self.claim.as_ref().filter(|_| !self.outcome().is_final()) {
            Some((slot, batch)) => {
                let earlier_count = self.changes.len() - batch.get_slot(slot.index).changes.len();
                self.build_write(&self.changes[..earlier_count], Some(*slot), expires).0
            }
            None => self.build_write(&self.changes, None, expires).0,
        }
    }

    /// Builds the write that claims the record for `slot`. A first claim that `is_counted` gets the placeholder.
    pub(super) fn build_claim_write(
        &self,
        slot: SlotId,
        is_counted: bool,
        now: Timestamp,
        expires: Option<Timestamp>,
    ) -> (Write, Version) {
        if is_counted && self.changes.is_empty() {
            let placeholder = OutcomeChange { at: now, by: PLACEHOLDER.into(), outcome: Outcome::Waiting, passed: 0 };
            return self.build_write(&[placeholder], Some(slot), expires);
        }
        self.build_write(&self.changes, Some(slot), expires)
    }

    fn build_write(
        &self,
        changes: &[OutcomeChange],
        slot: Option<SlotId>,
        expires: Option<Timestamp>,
    ) -> (Write, Version) {
        let latest = changes.iter().skip(1).skip(changes.len().saturating_sub(MAX_STORED_CHANGES));
        let steps: Vec<&OutcomeChange> = changes.first().into_iter().chain(latest).collect();
        let (claim, replaced_claim) = match slot {
            Some(slot) => (Some(String::from(slot)), self.format_1_claim.clone()),
            None => (self.format_1_claim.clone(), None),
        };
        let item = StoredEntry { steps, claim, replaced_claim, record: &self.record };
        stored::put(self.key.clone(), &item, stored::require_version(self.version), expires)
    }
}

impl<T> Transition<T> {
    /// Sets how many records this one has passed to the next flow in total.
    pub fn passing(self, record_count: usize) -> Self {
        Self { passed: record_count.try_into().unwrap_or(u32::MAX), ..self }
    }

    /// Stores the external system's id for the record.
    pub fn with_external_id(mut self, id: Option<i64>) -> Self {
        self.entry.external_id = id;
        self
    }

    /// Also counts one record of `flow` as received and done, in the same commit.
    pub fn completing(self, flow: Option<&'static str>) -> Self {
        Self { completed_flow: flow, ..self }
    }
}
