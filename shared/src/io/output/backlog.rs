//! The requests that an endpoint has not accepted yet, in order. They are kept apart from the staged batch, so that
//! the source can go on.
//!
//! A refused request stays in the backlog while it is parked, and blocks its ordering key. Its ledger entry tells
//! whether an operator has since replayed or discarded it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::OutboundRequest;
use crate::ledger::parked::ParkedPayload;
use crate::ledger::{Batch, CounterSpec, Entry, Outcome, id};
use crate::platform::Key;
use crate::runtime::{Result, Run};

const MAX_BACKLOG_BYTES: usize = 16 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PendingRequest {
    pub request: OutboundRequest,
    /// Whether it stands for one source record that is counted as waiting.
    pub is_counted: bool,
    /// When it first failed in a way that may be its own fault or the receiver's, and how.
    pub failure: Option<(Timestamp, String)>,
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Refusal {
    /// The flow that parked it, and the id of its ledger entry. A change that is sent twice has two entries.
    flow: String,
    entry_id: String,
    detail: String,
    #[serde(skip)]
    state: RefusalState,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum RefusalState {
    #[default]
    Parked,
    /// The ledger does not show it as parked yet.
    Unrecorded,
    Replayed,
}

impl Refusal {
    fn build_key(&self) -> Key {
        Key::new(format!("parcel/{}", self.entry_id), &self.flow)
    }
}

impl PendingRequest {
    pub fn new(request: OutboundRequest, is_counted: bool) -> Self {
        Self { request, is_counted, failure: None, refusal: None }
    }

    pub fn is_parked(&self) -> bool {
        self.refusal.as_ref().is_some_and(|refusal| refusal.state != RefusalState::Replayed)
    }

    /// Marks it as refused. [`Backlog::record_refusals`] then parks it.
    pub fn refuse(&mut self, run: &Run, detail: String) {
        let entry_id = self.refusal.take().map_or_else(|| id::generate() + &id::generate(), |refusal| refusal.entry_id);
        self.refusal = Some(Refusal { flow: run.flow().into(), entry_id, detail, state: RefusalState::Unrecorded });
        self.failure = None;
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    pub requests: Vec<PendingRequest>,
    /// Whether `requests` differs from the stored file.
    pub is_modified: bool,
}

impl Backlog {
    /// Builds the backlog from its stored `requests`, without those that have ended since.
    pub async fn resume(run: &Run, mut requests: Vec<PendingRequest>) -> Result<Self> {
        let keys: Vec<Key> =
            requests.iter().filter_map(|pending| Some(pending.refusal.as_ref()?.build_key())).collect();
        let (mut entries, stored_count) = (read_entries(run, &keys).await?.into_iter(), requests.len());
        requests.retain_mut(|pending| {
            let Some(refusal) = &mut pending.refusal else { return true };
            refusal.state = match entries.next().flatten().as_ref().map(Entry::outcome) {
                Some(outcome) if outcome.is_final() => return false,
                // Only the flow that parked it may write its payload.
                _ if refusal.flow != run.flow() => RefusalState::Parked,
                None => RefusalState::Unrecorded,
                Some(Outcome::Waiting) => RefusalState::Replayed,
                Some(_) => RefusalState::Parked,
            };
            true
        });
        Ok(Self { is_modified: requests.len() < stored_count, requests })
    }

    /// Adds those of the replayed `requests` that release 0.1.0 parked, since it kept no backlog.
    pub async fn add_format_1_requests(&mut self, run: &Run, requests: Vec<OutboundRequest>) -> Result<()> {
        let build_refusal = |request: &OutboundRequest| Refusal {
            flow: run.flow().into(),
            entry_id: id::digest(32, [&request.id]),
            detail: String::new(),
            state: RefusalState::Replayed,
        };
        let keys: Vec<Key> = requests.iter().map(|request| build_refusal(request).build_key()).collect();
        let entries = read_entries(run, &keys).await?;
        for ((request, key), entry) in requests.into_iter().zip(keys).zip(entries) {
            let is_listed = |pending: &PendingRequest| pending.refusal.as_ref().is_some_and(|it| it.build_key() == key);
            if entry.is_some_and(|entry| *entry.outcome() == Outcome::Waiting) && !self.requests.iter().any(is_listed) {
                let refusal = Some(build_refusal(&request));
                self.requests.insert(0, PendingRequest { refusal, ..PendingRequest::new(request, true) });
                self.is_modified = true;
            }
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.requests.iter().map(|pending| pending.request.body.len()).sum::<usize>() > MAX_BACKLOG_BYTES
    }

    /// Describes the first request that failed and is not parked.
    pub fn describe_failure(&self) -> Option<String> {
        let describe =
            |pending: &PendingRequest| Some(format!("{} to {}", pending.failure.as_ref()?.1, pending.request.id));
        self.requests.iter().find_map(describe)
    }

    /// Parks the newly refused requests. Call it after the backlog is stored, so that no parked request is missing there.
    pub async fn record_refusals(&mut self, run: &Run) -> Result<()> {
        for is_counted in [true, false] {
            let (mut entries, mut payloads) = (Vec::new(), Vec::new());
            for PendingRequest { request, refusal, .. } in
                self.requests.iter_mut().filter(|it| it.is_counted == is_counted)
            {
                let Some(refusal) = refusal.as_mut().filter(|it| it.state == RefusalState::Unrecorded) else {
                    continue;
                };
                refusal.state = RefusalState::Parked;
                let subject = if request.parts.is_empty() { &request.id } else { &request.lane };
                entries.push(Entry::new(refusal.build_key(), ()));
                payloads.push(ParkedPayload::new(subject, &refusal.detail, &*request));
            }
            if !entries.is_empty() {
                let entries = Entry::read_or(&*run.platform().state, entries).await?.into_iter().zip(payloads);
                let unfinished = entries.filter(|(entry, _)| !entry.outcome().is_final());
                let transitions = unfinished.map(|(entry, payload)| entry.park("refused", payload)).collect();
                let counter = CounterSpec { announced: is_counted, ..CounterSpec::of(run.flow()) };
                Batch::record(run.ledger(), &counter, transitions).await?;
            }
        }
        Ok(())
    }
}

/// Ends the ledger entries of the `accepted` requests that had been parked. Returns how many counted ones had none.
pub(super) async fn record_accepted(run: &Run, accepted: &[PendingRequest]) -> Result<i64> {
    let keys: Vec<Key> = accepted.iter().filter_map(|pending| Some(pending.refusal.as_ref()?.build_key())).collect();
    let unfinished = read_entries(run, &keys).await?.into_iter().flatten().filter(|entry| !entry.outcome().is_final());
    let transitions = unfinished.map(|entry| entry.transition_to(Outcome::Done)).collect();
    Batch::record(run.ledger(), &CounterSpec::announced(run.flow()), transitions).await?;
    Ok(accepted.iter().filter(|pending| pending.is_counted && pending.refusal.is_none()).count() as i64)
}

async fn read_entries(run: &Run, keys: &[Key]) -> Result<Vec<Option<Entry<()>>>> {
    if keys.is_empty() { Ok(Vec::new()) } else { Ok(Entry::read_committed(&*run.platform().state, keys).await?) }
}
