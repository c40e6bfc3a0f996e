//! Parked records, which need operator action. Each stores its flow, cause and original input.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Batch, CounterSpec, Entry, Error, Ledger, Outcome, Result, Transition, TransitionResult, id, stored};
use crate::ledger::BatchState;
use crate::platform::{Condition, Item, Key, Overwrite, Platform, Range, Version, WriteResult};

/// A larger input is stored in a file under `parked/`.
const MAX_INLINE_BYTES: usize = 64 * 1024;

/// The partition prefix for unreadable messages and entire files. Replay ends the entry; the input counts as new.
pub const UNREADABLE_PREFIX: &str = "stray/";

/// The reason for which an operator's discard skips a record.
pub const DISCARDED: &str = "discarded";

/// The payload stored with a parked record.
#[derive(Clone, Debug)]
pub struct ParkedPayload {
    /// The record's business id, as `tieline trace` takes it.
    pub subject: String,
    /// A description of the error. Used in alerts, so it has no contact details or HR values.
    pub detail: String,
    /// The record as the flow received it.
    pub input: Box<RawValue>,
    /// The queue that a replay returns it to; otherwise the flow gets it.
    pub queue: Option<String>,
}

impl ParkedPayload {
    /// Creates a payload for an input that did not come from a queue.
    pub fn new(subject: impl Into<String>, detail: impl Into<String>, input: &impl Serialize) -> Self {
        Self { subject: subject.into(), detail: detail.into(), input: stored::to_raw(input), queue: None }
    }
}

/// Unknown sends are stored separately, so that replaying all parked records cannot send a duplicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParkedStore {
    /// Records that were not delivered.
    Parked,
    /// Records that may have been delivered.
    Unknown,
}

impl ParkedStore {
    /// Returns the store for records with `outcome`, if there is one.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        match outcome {
            Outcome::Parked(_) => Some(Self::Parked),
            Outcome::Unknown => Some(Self::Unknown),
            _ => None,
        }
    }

    fn prefix(self, flow: &str) -> String {
        format!("{}/{flow}", if self == Self::Parked { "parked" } else { "unknown" })
    }

    fn key(self, flow: &str, id: &str) -> Key {
        Key::new(id::get_shard(&self.prefix(flow), id), id)
    }
}

/// A stored record whose outcome is parked or unknown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParkedRecord {
    /// Its id in `tieline parked`.
    pub id: String,
    /// Its outcome, with the cause.
    pub outcome: Outcome,
    /// Its business id.
    pub subject: String,
    /// A description of the error.
    pub detail: String,
    /// When it was parked.
    pub at: Timestamp,
    book: CounterSpec,
    entry: (String, String),
    /// The queue that a replay returns it to.
    pub queue: Option<String>,
    input: Option<Box<RawValue>>,
    #[serde(skip)]
    location: Option<(Key, Version)>,
}

impl ParkedRecord {
    /// Whether it is a whole queue message or a whole file, and not one record.
    pub fn is_container(&self) -> bool {
        self.entry.0.starts_with(UNREADABLE_PREFIX)
    }

    /// The flow that it belongs to.
    pub fn flow(&self) -> &str {
        &self.book.flow
    }

    /// The record as the flow received it.
    pub async fn input(&self, platform: &Platform) -> Result<Box<RawValue>> {
        if let Some(input) = &self.input {
            return Ok(input.clone());
        }
        let key = self.file();
        let content = platform.files.read(&key).await?.ok_or_else(|| Error::Missing { location: key.clone() })?;
        stored::decode_file(&key, &content)
    }

    fn file(&self) -> String {
        format!("parked/{}/{}-{}.json", self.flow(), self.id, self.at.as_millisecond())
    }

    fn from_item(item: Item) -> Result<Self> {
        let record = stored::decode_item(&item)?;
        Ok(Self { location: Some((item.key, item.version)), ..record })
    }
}

/// Returns the parked record id for the ledger key `entry`.
pub fn get_id(entry: &Key) -> String {
    id::digest(16, [&entry.partition, &entry.sort])
}

/// Calls `visit` with every record of `flow` in the given store, reading one page at a time.
pub async fn scan(
    platform: &Platform,
    flow: &str,
    store: ParkedStore,
    mut visit: impl FnMut(ParkedRecord),
) -> Result<()> {
    const PAGE: usize = 1000;
    let mut pages: Vec<Range> =
        id::list_shards(&store.prefix(flow)).map(|shard| Range { limit: PAGE, ..Range::of(shard) }).collect();
    while !pages.is_empty() {
        let read = try_join_all(pages.iter().map(|page| platform.state.range(page.clone()))).await?;
        let next = pages.into_iter().zip(&read).filter(|(_, items)| items.len() == PAGE);
        pages = next.map(|(page, items)| Range { after: Some(items[PAGE - 1].key.sort.clone()), ..page }).collect();
        for item in read.into_iter().flatten() {
            visit(ParkedRecord::from_item(item)?);
        }
    }
    Ok(())
}

/// Returns up to 64 records of `flow` from the given store: 4 per shard.
pub async fn sample(platform: &Platform, flow: &str, store: ParkedStore) -> Result<Vec<ParkedRecord>> {
    let pages: Vec<_> = id::list_shards(&store.prefix(flow))
        .map(|shard| platform.state.range(Range { limit: 4, ..Range::of(shard) }))
        .collect();
    try_join_all(pages).await?.into_iter().flatten().map(ParkedRecord::from_item).collect()
}

/// Returns the parked or unknown records of `flow` with these `ids`.
pub async fn find(platform: &Platform, flow: &str, ids: &[String]) -> Result<Vec<ParkedRecord>> {
    let keys: Vec<Key> = ids
        .iter()
        .flat_map(|id| [ParkedStore::Unknown, ParkedStore::Parked].map(|store| store.key(flow, id)))
        .collect();
    let by_id: BTreeMap<_, _> =
        read(platform, &keys).await?.into_iter().map(|record| (record.id.clone(), record)).collect();
    Ok(by_id.into_values().collect())
}

async fn read(platform: &Platform, keys: &[Key]) -> Result<Vec<ParkedRecord>> {
    platform.state.get(keys).await?.into_iter().flatten().map(ParkedRecord::from_item).collect()
}

/// Stores the payloads of `transitions`.
pub(super) async fn store_payloads<T>(
    ledger: &Ledger,
    counter: &CounterSpec,
    transitions: &[Transition<T>],
) -> Result<()> {
    let mut writes = Vec::new();
    for Transition { entry, outcome, payload, .. } in transitions {
        let (Some(payload), Some(store)) = (payload, ParkedStore::of(outcome)) else { continue };
        let record = ParkedRecord {
            id: get_id(&entry.key),
            outcome: outcome.clone(),
            subject: payload.subject.clone(),
            detail: payload.detail.clone(),
            at: ledger.now(),
            book: counter.clone(),
            entry: (entry.key.partition.clone(), entry.key.sort.clone()),
            queue: payload.queue.clone(),
            input: (payload.input.get().len() <= MAX_INLINE_BYTES).then(|| payload.input.clone()),
            location: None,
        };
        if record.input.is_none() {
            ledger
                .platform
                .files
                .write(&record.file(), stored::encode(&payload.input).into(), Overwrite::Always)
                .await?;
        }
        writes.push(stored::put(store.key(&counter.flow, &record.id), &record, Condition::Always, None).0);
    }
    Ok(ledger.platform.state.write(writes).await.map(drop)?)
}

/// What a commit leaves to do for the records that it parked or unparked.
#[derive(Default)]
pub(super) struct FollowUp {
    result_count: usize,
    /// The indexes of the results whose entries must be read again.
    conflicts: Vec<(usize, Key, Option<ParkedStore>)>,
    /// The indexes of the results whose items must stop or start expiring.
    expiry_changes: Vec<usize>,
    obsolete_payloads: Vec<(ParkedStore, Key)>,
}

impl FollowUp {
    /// Returns the result of `transition`, which `batch` has committed or refused.
    pub fn note<T>(
        &mut self,
        ledger: &Ledger,
        batch: &Arc<BatchState>,
        transition: Transition<T>,
        is_applied: bool,
    ) -> TransitionResult<T> {
        let Transition { mut entry, outcome, payload, .. } = transition;
        let (index, old_store, new_store) =
            (self.result_count, ParkedStore::of(entry.outcome()), ParkedStore::of(&outcome));
        self.result_count += 1;
        let Some((slot, old_batch)) = entry.claim.take().filter(|_| is_applied) else {
            self.conflicts.push((index, entry.key, new_store.filter(|_| payload.is_some())));
            return TransitionResult::Conflict(None);
        };
        if let Some(payload) = &payload {
            ledger.observer.on_parked(&outcome, &payload.subject, &payload.detail);
        }
        if payload.is_some() || (old_store.is_some() && outcome.is_final()) {
            self.expiry_changes.push(index);
        }
        // A replay removes the payload itself, once the record is back in its queue.
        let is_replay = [Outcome::Waiting, Outcome::REPLAYED].contains(&outcome);
        self.obsolete_payloads
            .extend(old_store.filter(|_| new_store != old_store && !is_replay).map(|store| (store, entry.key.clone())));
        entry.changes.truncate(entry.changes.len() - old_batch.get_slot(slot.index).changes.len());
        entry.attach(slot, batch);
        TransitionResult::Applied(entry)
    }

    pub async fn run<T: Serialize + DeserializeOwned>(
        mut self,
        ledger: &Ledger,
        flow: &str,
        results: &mut [TransitionResult<T>],
    ) -> Result<()> {
        let state = &*ledger.platform.state;
        let keys: Vec<Key> = self.conflicts.iter().map(|(_, key, _)| key.clone()).collect();
        for ((index, key, store), current) in self.conflicts.into_iter().zip(Entry::<T>::read(state, &keys).await?) {
            let is_final = current.as_ref().is_some_and(|current| current.outcome().is_final());
            self.obsolete_payloads.extend(store.filter(|_| is_final).map(|store| (store, key)));
            results[index] = TransitionResult::Conflict(current);
        }
        let changed = self.expiry_changes.iter().filter_map(|&index| match &results[index] {
            TransitionResult::Applied(entry) => Some((entry.key.clone(), stored::to_raw(&entry.record))),
            TransitionResult::Conflict(_) => None,
        });
        let (keys, records): (Vec<Key>, Vec<_>) = changed.unzip();
        let build_write = |(entry, record): (Option<AnyEntry>, _)| {
            let entry = entry?;
            // A parked record is stored with what the flow has learnt since its claim.
            let entry = if matches!(entry.outcome(), Outcome::Parked(_)) { Entry { record, ..entry } } else { entry };
            Some(entry.build_record_write(entry.outcome().is_final().then(|| ledger.now() + ledger.retention)))
        };
        state
            .write(AnyEntry::read(state, &keys).await?.into_iter().zip(records).filter_map(build_write).collect())
            .await?;
        let keys: Vec<Key> = self.obsolete_payloads.iter().map(|(store, key)| store.key(flow, &get_id(key))).collect();
        remove(&ledger.platform, &read(&ledger.platform, &keys).await?).await
    }
}

/// Deletes `records`, except those that were parked again since they were read.
pub async fn remove(platform: &Platform, records: &[ParkedRecord]) -> Result<()> {
    let locations = records.iter().filter_map(|record| record.location.clone());
    let deletes = locations.map(|(key, version)| stored::delete(key, Condition::Is(version))).collect();
    for (record, written) in records.iter().zip(platform.state.write(deletes).await?) {
        if record.input.is_none() && written == WriteResult::Applied {
            platform.files.delete(&record.file(), None).await?;
        }
    }
    Ok(())
}

type AnyEntry = Entry<Box<RawValue>>;

/// Applies the transition to the entries of `records` that are still unfinished, and returns those records.
async fn transition_unfinished(
    ledger: &Ledger,
    mut records: Vec<ParkedRecord>,
    build_transition: impl Fn(AnyEntry) -> Transition<Box<RawValue>>,
) -> Result<Vec<ParkedRecord>> {
    let mut transitioned = Vec::new();
    while let Some(counter) = records.first().map(|record| record.book.clone()) {
        let group: Vec<ParkedRecord> = records.extract_if(.., |record| record.book == counter).collect();
        let keys: Vec<Key> = group.iter().map(|record| Key::new(&record.entry.0, &record.entry.1)).collect();
        let (mut unfinished, mut transitions) = (Vec::new(), Vec::new());
        for (record, entry) in group.into_iter().zip(AnyEntry::read(&*ledger.platform.state, &keys).await?) {
            // Exclude a send that became unknown after it was parked: the operator did not select it for replay.
            let entry = entry.filter(|entry| match entry.outcome() {
                Outcome::Waiting => !entry.is_claimed(),
                outcome if *outcome == Outcome::REPLAYED => true,
                outcome => ParkedStore::of(outcome) == ParkedStore::of(&record.outcome),
            });
            if let Some(entry) = entry {
                unfinished.push(record);
                transitions.push(build_transition(entry));
            }
        }
        let results = unfinished.into_iter().zip(Batch::record(ledger, &counter, transitions).await?);
        transitioned.extend(
            results.filter(|(_, result)| matches!(result, TransitionResult::Applied(_))).map(|(record, _)| record),
        );
    }
    Ok(transitioned)
}

/// Makes `records` wait again, and returns those that had not ended meanwhile. They stay stored until [`remove`].
pub async fn reopen(ledger: &Ledger, records: Vec<ParkedRecord>) -> Result<Vec<ParkedRecord>> {
    let reopen = |entry: AnyEntry| match entry.key.partition.starts_with(UNREADABLE_PREFIX) {
        true => entry.transition_to(Outcome::REPLAYED),
        false => entry.transition_to(Outcome::Waiting),
    };
    transition_unfinished(ledger, records, reopen).await
}

/// Skips `records` for `reason`, and returns how many had not ended meanwhile. They stay stored until [`remove`].
pub async fn skip(ledger: &Ledger, records: Vec<ParkedRecord>, reason: &'static str) -> Result<usize> {
    Ok(transition_unfinished(ledger, records, |entry| entry.skip(reason)).await?.len())
}

/// Skips the waiting records of a discarded message. `fresh` supplies the entries for records that have none stored.
pub async fn discard_waiting<T>(
    ledger: &Ledger,
    counter: &CounterSpec,
    new_entries: impl Iterator<Item = Entry<T>>,
) -> Result<()>
where
    T: Serialize + DeserializeOwned,
{
    let new_entries: BTreeMap<Key, Entry<T>> = new_entries.map(|entry| (entry.key.clone(), entry)).collect();
    let entries = Entry::read_or(&*ledger.platform.state, new_entries.into_values().collect()).await?.into_iter();
    let waiting = entries.filter(|entry| *entry.outcome() == Outcome::Waiting && !entry.is_claimed());
    Batch::record(ledger, counter, waiting.map(|entry| entry.skip(DISCARDED)).collect()).await.map(drop)
}
