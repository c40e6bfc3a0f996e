//! Sends a backlog under the retry policy. A request that fails blocks only the later ones with its ordering key.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::backlog::{Backlog, PendingRequest};
use super::endpoint::SYSTEM;
use super::{Endpoint, OutboundRequest};
use crate::runtime::retry::{
    CallFailure, CallLimits, CallOutcome, CallResult, FailureHistory, RecordService, RetryPolicy, retry_operation,
};
use crate::runtime::{Result, Run, RunError};

/// More records than this that fail together are taken for an outage.
const MAX_SUSPECT_COUNT: usize = 32;
/// How often a record is tried alone while nothing shows that the receiver works.
const UNPROVEN_ATTEMPTS: u32 = 3;

/// One pass over a backlog.
pub(super) struct Dispatcher<'a> {
    run: &'a Run,
    endpoint: &'a Endpoint,
    is_strict: bool,
    policy: RetryPolicy,
    started: Timestamp,
    /// When the receiver last accepted a request in this pass.
    last_accepted: Mutex<Option<Timestamp>>,
    /// Whether the current round has had a request accepted or refused, which can unblock others.
    has_progress: bool,
    pub accepted: Vec<PendingRequest>,
    /// A failure that no record can have caused. It ends the pass.
    pub outage: Option<RunError>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(run: &'a Run, endpoint: &'a Endpoint, is_strict: bool) -> Self {
        let (records_per_call, concurrency) = if is_strict { (usize::MAX, 1) } else { (1, endpoint.concurrency) };
        let limits =
            CallLimits { records_per_call, concurrency, max_unproven: MAX_SUSPECT_COUNT, timeout: endpoint.timeout };
        let (policy, started) = (RetryPolicy::new(SYSTEM, limits), run.now());
        let (last_accepted, has_progress, accepted, outage) = Default::default();
        Self { run, endpoint, is_strict, policy, started, last_accepted, has_progress, accepted, outage }
    }

    /// Sends every request of `backlog` that can go, and leaves the others there.
    pub async fn send_backlog(&mut self, backlog: &mut Backlog) {
        let count_failures = |backlog: &Backlog| backlog.requests.iter().filter(|it| it.failure.is_some()).count();
        let failure_count = count_failures(backlog);
        while !self.should_stop() {
            let requests = std::mem::take(&mut backlog.requests);
            backlog.requests = if self.is_strict {
                self.send_in_sequence(requests).await
            } else {
                self.send_lane_heads(requests).await
            };
            if !std::mem::take(&mut self.has_progress) {
                break;
            }
            backlog.is_modified = true;
        }
        backlog.is_modified |= count_failures(backlog) != failure_count;
    }

    fn should_stop(&self) -> bool {
        self.outage.is_some() || self.run.should_stop()
    }

    /// Sends the first request of each ordering key, concurrently. Returns the requests that remain.
    async fn send_lane_heads(&mut self, requests: Vec<PendingRequest>) -> Vec<PendingRequest> {
        let mut lanes = HashSet::new();
        let (mut heads, others): (Vec<_>, Vec<_>) = requests
            .into_iter()
            .partition(|pending| lanes.insert(pending.request.lane.clone()) && !pending.is_parked());
        // Those that failed before go last, so that they cannot keep the others from being tried.
        heads.sort_by_key(|pending| pending.failure.is_some());
        let mut remaining = self.send_records(heads).await;
        remaining.extend(others);
        remaining
    }

    /// Sends the requests one at a time, without the parts of blocked ordering keys. Returns those that remain.
    async fn send_in_sequence(&mut self, requests: Vec<PendingRequest>) -> Vec<PendingRequest> {
        let (mut remaining, mut blocked_lanes) = (Vec::<PendingRequest>::new(), HashSet::<String>::new());
        let (mut requests, mut consecutive_failures, mut has_new_failure) = (requests.into_iter(), 0, false);
        while consecutive_failures < MAX_SUSPECT_COUNT
            && !self.should_stop()
            && let Some(pending) = requests.next()
        {
            let (lanes, blocked_count) = (pending.request.get_lanes(), remaining.len());
            if lanes.is_empty() {
                // A control message overtakes only what is parked, or has failed in an earlier pass too.
                if has_new_failure || !self.send_control_message(&pending.request).await {
                    remaining.push(pending);
                    break;
                }
                remaining.iter_mut().for_each(|overtaken| overtaken.request.apply_late_alias());
                continue;
            }
            let (held, ready): (BTreeSet<&str>, BTreeSet<&str>) =
                lanes.iter().copied().partition(|lane| pending.is_parked() || blocked_lanes.contains(*lane));
            let select = |lanes| PendingRequest { request: pending.request.select_lanes(lanes), ..pending.clone() };
            remaining.extend((!held.is_empty()).then(|| select(&held)));
            if consecutive_failures >= 2 && ready.len() > MAX_SUSPECT_COUNT {
                // Splitting one more large request would cost many calls to a receiver that seems to be down.
                remaining.push(select(&ready));
                has_new_failure = true;
            } else if !ready.is_empty() {
                let unsent = self.send_records(vec![select(&ready)]).await;
                let failed = unsent.iter().find(|pending| !pending.is_parked());
                consecutive_failures = if failed.is_some() { consecutive_failures + 1 } else { 0 };
                has_new_failure |=
                    failed.is_some_and(|it| it.failure.as_ref().is_none_or(|(at, _)| *at >= self.started));
                remaining.extend(unsent);
            }
            blocked_lanes
                .extend(remaining[blocked_count..].iter().flat_map(|it| it.request.get_lanes()).map(str::to_owned));
        }
        remaining.extend(requests);
        remaining
    }

    /// Returns whether `request` was accepted. It holds no record, so any failure is an outage.
    async fn send_control_message(&mut self, request: &OutboundRequest) -> bool {
        let Self { run, endpoint, .. } = *self;
        self.outage =
            retry_operation(run, || endpoint.post(run, request, endpoint.timeout)).await.err().map(|failure| {
                match failure {
                    CallFailure::Outage(error) => error,
                    CallFailure::Rejected(detail) | CallFailure::Ambiguous(detail) => {
                        RunError::unavailable(SYSTEM, format!("{detail} to {}", request.id))
                    }
                }
            });
        if self.outage.is_none() {
            (self.has_progress, *self.last_accepted.lock()) = (true, Some(run.now()));
        }
        self.outage.is_none()
    }

    /// Sends `requests`, which share no ordering key. Returns what was refused or must wait.
    async fn send_records(&mut self, requests: Vec<PendingRequest>) -> Vec<PendingRequest> {
        let (mut records, mut attempts) = (Vec::new(), Vec::new());
        for pending in &requests {
            for lane in pending.request.get_lanes() {
                records.push((&pending.request, lane));
                attempts.push(RecordAttempts { failure: pending.failure.clone(), ..RecordAttempts::default() });
            }
        }
        let history = FailureHistory::Stalled(records.len(), Duration::ZERO);
        let calls = EndpointCalls { dispatcher: self, records, attempts: Mutex::new(attempts) };
        let (outcomes, error) = self.policy.call_records(self.run, &calls, history).await;
        let attempts = calls.attempts.into_inner();
        self.outage = error.filter(|_| attempts.iter().any(|record| record.is_outage));

        let (mut results, mut remaining) = (outcomes.into_iter().zip(attempts), Vec::new());
        for pending in requests {
            let (mut waiting, mut failure, mut is_accepted) = (BTreeSet::new(), None, false);
            let select = |lanes: &BTreeSet<&str>| PendingRequest {
                request: pending.request.select_lanes(lanes),
                ..pending.clone()
            };
            for (lane, (outcome, attempts)) in pending.request.get_lanes().into_iter().zip(results.by_ref()) {
                match outcome {
                    CallOutcome::Succeeded(()) => is_accepted = true,
                    CallOutcome::Rejected(detail) => {
                        let mut refused = select(&[lane].into());
                        refused.refuse(self.run, detail);
                        remaining.push(refused);
                        self.has_progress = true;
                    }
                    CallOutcome::Failed | CallOutcome::Waiting => {
                        waiting.insert(lane);
                        failure = failure.max(attempts.failure);
                    }
                }
            }
            remaining.extend((!waiting.is_empty()).then(|| PendingRequest { failure, ..select(&waiting) }));
            self.has_progress |= is_accepted;
            self.accepted.extend(is_accepted.then_some(pending));
        }
        remaining
    }
}

#[derive(Default)]
struct RecordAttempts {
    /// The start and the detail of its first ambiguous failure, in any invocation.
    failure: Option<(Timestamp, String)>,
    /// How often it has failed alone in this call of the policy.
    failure_count: u32,
    is_resolved: bool,
    is_outage: bool,
}

/// The records of some requests, as the retry policy sees them: one for each request and ordering key.
struct EndpointCalls<'a> {
    dispatcher: &'a Dispatcher<'a>,
    records: Vec<(&'a OutboundRequest, &'a str)>,
    attempts: Mutex<Vec<RecordAttempts>>,
}

impl RecordService for EndpointCalls<'_> {
    type Output = ();

    async fn call(&self, run: &Run, indexes: &[usize], timeout: Duration) -> CallResult<()> {
        let (endpoint, started) = (self.dispatcher.endpoint, run.now());
        let request =
            self.records[indexes[0]].0.select_lanes(&indexes.iter().map(|&index| self.records[index].1).collect());
        // The parts of a split request have new idempotency keys, so it must not be abandoned early.
        let result = endpoint.post(run, &request, if indexes.len() > 1 { endpoint.timeout } else { timeout }).await;
        let mut attempts = self.attempts.lock();
        for &index in indexes {
            let record = &mut attempts[index];
            record.is_outage = matches!(result, Err(CallFailure::Outage(_)));
            match &result {
                Ok(()) => record.is_resolved = true,
                Err(CallFailure::Rejected(_)) => record.is_resolved = indexes.len() == 1,
                Err(CallFailure::Ambiguous(detail)) => {
                    record.failure.get_or_insert_with(|| (started, detail.clone()));
                    record.failure_count += u32::from(indexes.len() == 1);
                }
                Err(CallFailure::Outage(_)) => {}
            }
        }
        result?;
        *self.dispatcher.last_accepted.lock() = Some(run.now());
        Ok(indexes.iter().map(|_| Ok(())).collect())
    }

    /// A receiver takes no request without a record. So the evidence that it works is a request that it has accepted
    /// since the failures began.
    async fn probe(&self, _: &Run) -> Result<()> {
        let (attempts, last_accepted) = (self.attempts.lock(), *self.dispatcher.last_accepted.lock());
        let unresolved = attempts.iter().filter(|record| !record.is_resolved);
        let has_attempts_left = unresolved.clone().any(|record| record.failure_count < UNPROVEN_ATTEMPTS);
        match unresolved.filter_map(|record| record.failure.as_ref()).max() {
            Some((at, detail)) if !has_attempts_left && last_accepted <= Some(*at) => {
                Err(RunError::unavailable(SYSTEM, detail.clone()))
            }
            _ => Ok(()),
        }
    }
}
