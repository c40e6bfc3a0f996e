//! The batch is the unit of commit.
//!
//! A worker opens a batch, claims each record with one conditional write of its item, and then commits all their
//! outcomes, counts and log lines with one conditional write of the batch. Until that commit the batch has no effect,
//! so whoever finds its claims in the way can abort it. Later changes of outcome are further commits to the same batch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::batch_state::{BatchId, BatchState, Phase, SlotId};
use super::commit::Commit;
use super::{Checkpoint, CounterSpec, Entry, Error, Ledger, Result, Transition, parked, stored};
use crate::platform::{Backoff, Key, WriteResult};

const MAX_BATCH_RECORDS: usize = 2000;
/// Another worker's claim gets this many delays to commit before it is aborted.
const CONTENTION_ATTEMPTS: u32 = 4;
const CONTENTION_BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1)).with_jitter();
/// A batch outlives its claims by this much.
const RETENTION_MARGIN: Duration = Duration::from_hours(30 * 24);

/// The result of a claim or a transition.
#[derive(Debug)]
pub enum TransitionResult<T> {
    /// It applied, and this is the entry now.
    Applied(Entry<T>),
    /// Another worker changed the entry first, to this.
    Conflict(Option<Entry<T>>),
}

/// A worker's handle on a batch.
pub struct Batch {
    ledger: Ledger,
    id: BatchId,
    /// `None` after a failed write, until it is read again.
    checkpoint: Option<Checkpoint<BatchState>>,
}

impl Batch {
    /// A handle on the stored batch `id`.
    pub fn at(ledger: &Ledger, id: BatchId) -> Self {
        Self { ledger: ledger.clone(), id, checkpoint: None }
    }

    /// Applies `transitions`, which must have distinct keys. Records that no batch holds get a new one.
    pub async fn record<T>(
        ledger: &Ledger,
        counter: &CounterSpec,
        transitions: Vec<Transition<T>>,
    ) -> Result<Vec<TransitionResult<T>>>
    where
        T: Serialize + DeserializeOwned,
    {
        let mut groups: BTreeMap<_, (Vec<usize>, Vec<Transition<T>>)> = BTreeMap::new();
        for (index, transition) in transitions.into_iter().enumerate() {
            let batch = transition.entry.slot().filter(|_| transition.entry.is_held_by_batch()).map(|slot| slot.batch);
            groups.entry(batch.ok_or(index / MAX_BATCH_RECORDS)).or_default().extend([(index, transition)]);
        }
        let commits: Vec<_> = groups
            .into_iter()
            .map(|(batch, (indexes, transitions))| async move {
                let results = match batch {
                    Ok(id) => Self::at(ledger, id).commit(transitions, |_| true).await?.unwrap_or_default(),
                    Err(_) => Self::record_in_new_batch(ledger, counter, transitions).await?,
                };
                Ok::<_, Error>(indexes.into_iter().zip(results))
            })
            .collect();
        let mut results: Vec<_> = try_join_all(commits).await?.into_iter().flatten().collect();
        results.sort_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    async fn record_in_new_batch<T>(
        ledger: &Ledger,
        counter: &CounterSpec,
        transitions: Vec<Transition<T>>,
    ) -> Result<Vec<TransitionResult<T>>>
    where
        T: Serialize + DeserializeOwned,
    {
        let mut results: Vec<_> = transitions.iter().map(|_| TransitionResult::Conflict(None)).collect();
        let mut open: Vec<_> = transitions.into_iter().enumerate().collect();
        while !open.is_empty() {
            let entries = open.iter_mut().map(|(_, it)| (&mut it.entry, it.payload.is_some())).collect();
            let (mut batch, conflicts) = Self::claim_entries(ledger, counter, entries).await?;
            for (position, current) in conflicts {
                results[open[position].0] = TransitionResult::Conflict(current);
            }
            open.retain(|(_, transition)| transition.entry.slot().is_some_and(|slot| slot.batch == batch.id));
            let (indexes, mut transitions): (Vec<_>, Vec<_>) = std::mem::take(&mut open).into_iter().unzip();
            match batch.try_commit(&mut transitions, advance(Phase::Claiming, Phase::Closed)).await? {
                Some(committed) => {
                    indexes.into_iter().zip(committed).for_each(|(index, result)| results[index] = result)
                }
                None => open = indexes.into_iter().zip(transitions).collect(),
            }
        }
        Ok(results)
    }

    /// Opens a batch and claims `entries`, which must have distinct keys and be held by no batch.
    pub async fn claim<T>(
        ledger: &Ledger,
        counter: &CounterSpec,
        mut entries: Vec<Entry<T>>,
    ) -> Result<(Self, Vec<TransitionResult<T>>)>
    where
        T: Serialize + DeserializeOwned,
    {
        let (batch, conflicts) =
            Self::claim_entries(ledger, counter, entries.iter_mut().map(|entry| (entry, false)).collect()).await?;
        let mut results: Vec<_> = entries.into_iter().map(TransitionResult::Applied).collect();
        conflicts.into_iter().for_each(|(index, current)| results[index] = TransitionResult::Conflict(current));
        Ok((batch, results))
    }

    /// Returns the batch, and the index and current entry of each conflict. An item paired with `true` never expires.
    async fn claim_entries<T>(
        ledger: &Ledger,
        counter: &CounterSpec,
        mut entries: Vec<(&mut Entry<T>, bool)>,
    ) -> Result<(Self, Vec<(usize, Option<Entry<T>>)>)>
    where
        T: Serialize + DeserializeOwned,
    {
        let (id, now, state) = (BatchId(fastrand::u64(..)), ledger.now(), &*ledger.platform.state);
        let opened = Arc::new(BatchState::new(counter, entries.len(), now));
        let mut checkpoint = Checkpoint::new(id.get_key(), BatchState::clone(&opened));
        checkpoint.expires = Some(now + ledger.retention + RETENTION_MARGIN);
        checkpoint.store(ledger, Default::default()).await?;
        // An entry that another batch has claimed must conflict, so that its batch is looked at again.
        for (entry, _) in &mut entries {
            entry.version = entry.version.filter(|_| entry.claim.take().is_none());
        }
        let (mut open, mut conflicts): (Vec<usize>, _) = ((0..entries.len()).collect(), Vec::new());
        while !open.is_empty() {
            let build_write = |&index: &usize| {
                let (entry, is_permanent) = &entries[index];
                let expires = (!is_permanent).then(|| now + ledger.retention);
                entry.build_claim_write(SlotId { batch: id, index }, !counter.announced, now, expires)
            };
            let (writes, versions): (Vec<_>, Vec<_>) = open.iter().map(build_write).unzip();
            let mut refused = Vec::new();
            for ((index, version), result) in
                std::mem::take(&mut open).into_iter().zip(versions).zip(state.write(writes).await?)
            {
                let entry = &mut *entries[index].0;
                match result {
                    WriteResult::Applied => {
                        (entry.claim, entry.version) =
                            (Some((SlotId { batch: id, index }, opened.clone())), Some(version))
                    }
                    WriteResult::Conflict(_) => refused.push(index),
                }
            }
            let keys: Vec<Key> = refused.iter().map(|&index| entries[index].0.key.clone()).collect();
            for (index, current) in refused.into_iter().zip(Self::read_uncontended::<T>(ledger, &keys).await?) {
                let entry = &mut *entries[index].0;
                match current {
                    // The item differs only by the claim of an aborted batch.
                    Some(current) if is_unchanged(entry, &current) => {
                        entry.version = current.version;
                        open.push(index);
                    }
                    current => conflicts.push((index, current)),
                }
            }
        }
        Ok((Self { ledger: ledger.clone(), id, checkpoint: Some(checkpoint) }, conflicts))
    }

    /// Reads the entries under `keys` once no batch is claiming them. A batch that does not commit soon is aborted.
    async fn read_uncontended<T: DeserializeOwned>(ledger: &Ledger, keys: &[Key]) -> Result<Vec<Option<Entry<T>>>> {
        let mut attempt = 0;
        loop {
            let entries = Entry::<T>::read(&*ledger.platform.state, keys).await?;
            let claiming = entries.iter().flatten().filter(|entry| !entry.is_held_by_batch());
            let ids: std::collections::BTreeSet<BatchId> =
                claiming.filter_map(|entry| Some(entry.slot()?.batch)).collect();
            attempt += 1;
            if ids.is_empty() {
                return Ok(entries);
            } else if attempt <= CONTENTION_ATTEMPTS {
                ledger.platform.clock.sleep(CONTENTION_BACKOFF.get_delay(attempt)).await;
                continue;
            }
            for id in ids {
                Self::at(ledger, id).abort().await?;
            }
        }
    }

    /// Aborts the batch, unless it has left the phase `Claiming`.
    pub async fn abort(&mut self) -> Result<()> {
        self.commit::<()>(Vec::new(), advance(Phase::Claiming, Phase::Aborted)).await.map(drop)
    }

    /// Commits `transitions` for a batch that makes no call. Returns `false` if it was aborted.
    pub async fn close<T: Serialize + DeserializeOwned>(&mut self, transitions: Vec<Transition<T>>) -> Result<bool> {
        Ok(self.commit(transitions, advance(Phase::Claiming, Phase::Closed)).await?.is_some())
    }

    /// Commits `transitions`, and records that a call for those that stay `Waiting` may run until `deadline`. Claims
    /// without a transition are released. Returns `None` if the batch was aborted: the call must then not be made.
    pub async fn start_call<T>(
        &mut self,
        transitions: Vec<Transition<T>>,
        call: Box<RawValue>,
        deadline: Timestamp,
    ) -> Result<Option<Vec<TransitionResult<T>>>>
    where
        T: Serialize + DeserializeOwned,
    {
        let start = |batch: &mut BatchState| {
            (batch.at, batch.call) = (deadline, Some(call.clone()));
            advance(Phase::Claiming, Phase::Sending)(batch)
        };
        self.commit(transitions, start).await
    }

    /// Commits the results of the call. If its reply was lost, the batch stays `Sending` until [`Batch::resolve_call`].
    pub async fn finish_call<T>(&mut self, transitions: &mut Vec<Transition<T>>, is_reply_lost: bool) -> Result<()>
    where
        T: Serialize + DeserializeOwned,
    {
        let now = self.ledger.now();
        let finish = |batch: &mut BatchState| {
            match is_reply_lost {
                true => batch.at = now,
                false => (batch.phase, batch.call) = (Phase::Closed, None),
            }
            true
        };
        self.try_commit(transitions, finish).await.map(drop)
    }

    /// Records what a lookup showed of a lost call, as [`Phase::Ran`] or [`Phase::Undecided`], unless one has before.
    pub async fn resolve_call(&mut self, phase: Phase) -> Result<()> {
        self.update(|batch, _| advance(Phase::Sending, phase)(batch) || advance(Phase::Closed, phase)(batch))
            .await
            .map(drop)
    }

    /// Counts the record in each of `slots` as received and done for `flow`, unless it has been counted before.
    pub async fn count_forwarded(ledger: &Ledger, flow: &str, slots: impl Iterator<Item = SlotId>) -> Result<()> {
        let mut by_batch: BTreeMap<BatchId, Vec<usize>> = BTreeMap::new();
        slots.for_each(|slot| by_batch.entry(slot.batch).or_default().push(slot.index));
        let commits: Vec<_> = by_batch
            .into_iter()
            .map(|(id, indexes)| async move {
                let count = |batch: &mut BatchState, commit: &mut Commit| {
                    indexes.iter().for_each(|&index| commit.count_forwarded(batch, index, flow));
                    true
                };
                Self::at(ledger, id).update(count).await
            })
            .collect();
        try_join_all(commits).await.map(drop)
    }

    async fn commit<T>(
        &mut self,
        mut transitions: Vec<Transition<T>>,
        edit: impl Fn(&mut BatchState) -> bool,
    ) -> Result<Option<Vec<TransitionResult<T>>>>
    where
        T: Serialize + DeserializeOwned,
    {
        self.try_commit(&mut transitions, edit).await
    }

    /// Applies `edit` and `transitions` in one write. If `edit` refuses, returns `None` and leaves `transitions` intact.
    async fn try_commit<T>(
        &mut self,
        transitions: &mut Vec<Transition<T>>,
        edit: impl Fn(&mut BatchState) -> bool,
    ) -> Result<Option<Vec<TransitionResult<T>>>>
    where
        T: Serialize + DeserializeOwned,
    {
        let (ledger, mut is_applied) = (self.ledger.clone(), Vec::new());
        let Some((_, first_batch)) = transitions.first().and_then(|transition| transition.entry.claim.clone()) else {
            return Ok(self.update(|batch, _| edit(batch)).await?.map(|_| Vec::new()));
        };
        // A payload is stored before its outcome, so it is never missing.
        parked::store_payloads(&ledger, &first_batch.counter, transitions).await?;
        let apply = |batch: &mut BatchState, commit: &mut Commit| {
            let (was_claiming, now) = (batch.phase == Phase::Claiming, ledger.now());
            edit(batch) && {
                is_applied =
                    transitions.iter().map(|transition| commit.apply(batch, transition, was_claiming, now)).collect();
                true
            }
        };
        let Some(batch) = self.update(apply).await? else { return Ok(None) };
        let (mut results, mut follow_up) = (Vec::with_capacity(transitions.len()), parked::FollowUp::default());
        for (transition, is_applied) in transitions.drain(..).zip(is_applied) {
            results.push(follow_up.note(&ledger, &batch, transition, is_applied));
        }
        follow_up.run(&ledger, &batch.counter.flow, &mut results).await?;
        Ok(Some(results))
    }

    /// Reads, edits and writes the batch until no other write intervenes. Returns `None` if it is missing or `edit` refuses.
    async fn update(
        &mut self,
        mut edit: impl FnMut(&mut BatchState, &mut Commit) -> bool,
    ) -> Result<Option<Arc<BatchState>>> {
        loop {
            let mut checkpoint = match self.checkpoint.take() {
                Some(checkpoint) => checkpoint,
                None => Checkpoint::read(&*self.ledger.platform.state, self.id.get_key()).await?,
            };
            let (batch, mut commit) = (&mut checkpoint.position, Commit::default());
            if batch.slots.is_empty() || !edit(batch, &mut commit) {
                return Ok(None);
            }
            batch.compact();
            checkpoint.expires =
                (!batch.has_parked_records()).then(|| self.ledger.now() + self.ledger.retention + RETENTION_MARGIN);
            match checkpoint.store_with_log(&self.ledger, commit.counts, &commit.log_lines).await {
                Err(Error::LeaseLost { .. }) => {}
                result => {
                    result?;
                    return Ok(Some(Arc::new(self.checkpoint.insert(checkpoint).position.clone())));
                }
            }
        }
    }
}

/// Returns an edit that moves a batch from the phase `from` to `to`, and refuses in any other phase.
fn advance(from: Phase, to: Phase) -> impl Fn(&mut BatchState) -> bool {
    move |batch| (batch.phase == from).then(|| batch.phase = to).is_some()
}

fn is_unchanged<T: Serialize>(expected: &Entry<T>, current: &Entry<T>) -> bool {
    current.claim.is_none()
        && current.format_1_claim == expected.format_1_claim
        && current.changes.last() == expected.changes.last()
        && stored::to_json(&current.record) == stored::to_json(&expected.record)
}
