//! The one retry policy. Clients only classify failures; this module tells a bad record from an outage.
//!
//! A failed call for several records is split. A record is blamed only if the system rejects it explicitly, or if it
//! fails alone [`MAX_RECORD_FAILURES`] times while the same service works for others. Anything else is an outage, and
//! the records wait.
//!
//! Only one of a record's attempts gets the full timeout. The others get a short one, so that a call that hangs does
//! not delay the other records for long.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Result, Run, RunError};
use crate::platform::Backoff;

/// Delays between attempts within one invocation.
pub const CALL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(400));
/// Delays of deferred jobs.
pub const DEFERRAL_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(2));
/// If 3 calls in 10 fail at random, fewer than one good record in a million fails this often in a row.
pub const MAX_RECORD_FAILURES: u32 = 12;
/// Consecutive attempts without a success after which a service is taken to be down.
const MAX_OUTAGE_ATTEMPTS: u32 = 3;
/// A success shows for this long that a service works.
const SUCCESS_VALIDITY: Duration = Duration::from_secs(60);
/// Records that have failed for this long are blamed even if no other record has succeeded.
const STALL_TIMEOUT: Duration = Duration::from_hours(6);
/// A call that timed out is split into this many, since each level of splitting costs another timeout.
const SPLIT_COUNT_AFTER_TIMEOUT: usize = 16;

/// How a client classifies a failed call. The details hold no contact details or HR values.
#[derive(Debug)]
pub enum CallFailure {
    /// The system's own answer says that the content is invalid.
    Rejected(String),
    /// Either a record or the system is at fault, as with a 500, a 504 or a timeout.
    Ambiguous(String),
    /// No record can cause it, as with a refused connection or wrong credentials.
    Outage(RunError),
}

impl From<RunError> for CallFailure {
    fn from(error: RunError) -> Self {
        Self::Outage(error)
    }
}

/// The policy's decision about one record.
#[derive(Debug, PartialEq)]
pub enum CallOutcome<T> {
    /// The system answered this.
    Succeeded(T),
    /// The record is at fault, with this detail. Park it.
    Rejected(String),
    /// It failed alone while the service worked. Defer it with `RetryReason::RecordFailure`.
    Failed,
    /// The service is down or the deadline is near. Try it again later.
    Waiting,
}

/// The result of one call: a failure of the whole call, or a result for each record.
pub type CallResult<T> = Result<Vec<Result<T, CallFailure>>, CallFailure>;

/// A service whose calls are safe to repeat, with the records to send to it.
pub trait RecordService: Sync {
    /// What the service answers for one record.
    type Output: Send;

    /// Whether the service only reads, and is the one that [`RecordService::probe`] calls. A query gets the full
    /// timeout on its last attempt. A write gets it on its first, since an abandoned write can still take effect.
    const IS_QUERY: bool = false;

    /// Makes one call for the records at `indexes`, which may last up to `timeout`.
    fn call(
        &self,
        run: &Run,
        indexes: &[usize],
        timeout: Duration,
    ) -> impl Future<Output = CallResult<Self::Output>> + Send;

    /// Succeeds if the system answers a request that involves no record.
    fn probe(&self, run: &Run) -> impl Future<Output = Result<()>> + Send;
}

/// What is known about the records' earlier attempts.
pub enum FailureHistory<'a> {
    /// Queued records, with how often each has failed. Each gets one attempt alone, and is then deferred.
    Counted(&'a [u32]),
    /// This many rows of a file that has made no progress for this long. All their attempts are made at once.
    Stalled(usize, Duration),
}

/// The fixed parameters of a [`RetryPolicy`].
#[derive(Clone, Copy)]
pub struct CallLimits {
    /// The maximum number of records in one call.
    pub records_per_call: usize,
    /// The maximum number of concurrent calls.
    pub concurrency: usize,
    /// How many records may be blamed although no call has succeeded since they began to fail.
    pub max_unproven: usize,
    /// The full timeout of a call.
    pub timeout: Duration,
}

/// The retry state of one service.
pub struct RetryPolicy {
    system: &'static str,
    limits: CallLimits,
    /// When the latest successful call started.
    last_success: Mutex<Timestamp>,
    /// A decaying maximum of the duration of successful calls.
    latency: Mutex<Duration>,
}

struct RecordState<T> {
    outcome: CallOutcome<T>,
    earlier_failure_count: u32,
    /// Its own failures in this invocation, not counting failed calls for several records.
    failure_count: u32,
    /// The start time and the detail of the first of those failures.
    first_failure: Option<(Timestamp, String)>,
}

impl<T> RecordState<T> {
    fn get_unresolved_failure(&self) -> Option<&(Timestamp, String)> {
        self.first_failure.as_ref().filter(|_| matches!(self.outcome, CallOutcome::Waiting))
    }
}

struct Attempt<T> {
    started: Timestamp,
    is_timed_out: bool,
    result: CallResult<T>,
}

impl RetryPolicy {
    /// Creates the policy for one service of `system`.
    pub fn new(system: &'static str, limits: CallLimits) -> Self {
        Self { system, limits, last_success: Mutex::default(), latency: Mutex::default() }
    }

    /// Sends every record to `service`. Returns an outcome for each, and the outage if any must wait for one.
    pub async fn call_records<S: RecordService>(
        &self,
        run: &Run,
        service: &S,
        history: FailureHistory<'_>,
    ) -> (Vec<CallOutcome<S::Output>>, Option<RunError>) {
        let (earlier_counts, attempt_limit, stalled) = match history {
            FailureHistory::Counted(counts) => (counts.to_vec(), 1, Duration::ZERO),
            FailureHistory::Stalled(row_count, stalled) => (vec![0; row_count], MAX_RECORD_FAILURES, stalled),
        };
        let build_state = |earlier_failure_count| RecordState {
            outcome: CallOutcome::Waiting,
            earlier_failure_count,
            failure_count: 0,
            first_failure: None,
        };
        let mut records: Vec<_> = earlier_counts.into_iter().map(build_state).collect();
        let outage = self.call_in_rounds(run, service, &mut records, attempt_limit, stalled).await.err();
        (records.into_iter().map(|record| record.outcome).collect(), outage)
    }

    /// Sets the outcome of each of `records`. Those that an outage or the deadline prevents stay `Waiting`.
    async fn call_in_rounds<S: RecordService>(
        &self,
        run: &Run,
        service: &S,
        records: &mut [RecordState<S::Output>],
        attempt_limit: u32,
        stalled: Duration,
    ) -> Result<()> {
        // Records that failed before get calls of their own, so that they cannot fail a call for new records.
        let (new, retried): (Vec<_>, Vec<_>) =
            (0..records.len()).partition(|&index| records[index].earlier_failure_count == 0);
        let mut groups: Vec<&[usize]> =
            new.chunks(self.limits.records_per_call).chain(retried.chunks(self.limits.records_per_call)).collect();
        let (mut failed_round_count, mut exceeded_timeout) = (0, Duration::ZERO);
        while !groups.is_empty() {
            if run.should_stop() {
                return Ok(());
            }
            let short_timeout = self.get_short_timeout();
            let (mut has_succeeded, mut has_split, mut outage) = (false, false, None);
            let attempts = self.call_groups(run, service, records, std::mem::take(&mut groups), short_timeout).await;
            for (group, attempt) in attempts {
                let Some(Attempt { started, is_timed_out, result }) = attempt else {
                    groups.push(group);
                    continue;
                };
                let results = match result {
                    Ok(results) => results,
                    Err(failure) if group.len() == 1 => vec![Err(failure)],
                    Err(CallFailure::Outage(error)) => {
                        outage = Some(error);
                        groups.push(group);
                        continue;
                    }
                    Err(_) => {
                        has_split = true;
                        exceeded_timeout = exceeded_timeout.max(short_timeout * u32::from(is_timed_out));
                        let split_count = if is_timed_out { SPLIT_COUNT_AFTER_TIMEOUT } else { 2 };
                        groups.extend(group.chunks(group.len().div_ceil(split_count)));
                        continue;
                    }
                };
                for (single, result) in group.chunks(1).zip(results) {
                    let record = &mut records[single[0]];
                    has_succeeded |= matches!(result, Ok(_) | Err(CallFailure::Rejected(_)));
                    match result {
                        Ok(output) => record.outcome = CallOutcome::Succeeded(output),
                        Err(CallFailure::Rejected(detail)) => record.outcome = CallOutcome::Rejected(detail),
                        Err(CallFailure::Outage(error)) => {
                            outage = Some(error);
                            groups.push(single);
                        }
                        Err(CallFailure::Ambiguous(detail)) => {
                            record.first_failure.get_or_insert((started, detail));
                            record.failure_count += 1;
                            groups.extend((record.failure_count < attempt_limit).then_some(single));
                        }
                    }
                }
            }
            if has_succeeded {
                failed_round_count = 0;
            } else if !groups.is_empty() {
                if outage.is_none() {
                    self.probe_service(run, service).await?;
                    outage = self.require_evidence::<S>(run, records, stalled).err();
                }
                failed_round_count += u32::from(outage.is_some() || !has_split);
                if let Some(error) = outage.filter(|_| failed_round_count >= MAX_OUTAGE_ATTEMPTS) {
                    return Err(error);
                }
                run.sleep_until(run.now() + CALL_BACKOFF.get_delay(failed_round_count) * u32::from(!has_split)).await;
            }
            // Untried records go first, in random order, so that adjacent bad records cannot hide the good ones.
            fastrand::shuffle(&mut groups);
            groups.sort_by_key(|group| (records[group[0]].failure_count, group.len()));
        }
        if records.iter().all(|record| record.get_unresolved_failure().is_none()) {
            // No record caused the timeouts, so full calls take longer than the short timeout.
            let mut latency = self.latency.lock();
            *latency = latency.mul_f64(0.9).max(exceeded_timeout);
            return Ok(());
        }
        self.probe_service(run, service).await?;
        self.require_evidence::<S>(run, records, stalled)?;
        for record in records {
            if let Some((_, detail)) = record.get_unresolved_failure() {
                let is_exhausted = record.earlier_failure_count + record.failure_count >= MAX_RECORD_FAILURES;
                record.outcome = if is_exhausted { CallOutcome::Rejected(detail.clone()) } else { CallOutcome::Failed };
            }
        }
        Ok(())
    }

    /// Calls `groups` concurrently. After too many consecutive failures the rest are not called, and get `None`.
    async fn call_groups<'a, S: RecordService>(
        &self,
        run: &Run,
        service: &S,
        records: &mut [RecordState<S::Output>],
        groups: Vec<&'a [usize]>,
        short_timeout: Duration,
    ) -> Vec<(&'a [usize], Option<Attempt<S::Output>>)> {
        let CallLimits { concurrency, max_unproven, timeout: full_timeout, .. } = self.limits;
        let consecutive_failures = &AtomicUsize::new(0);
        let call = |group: &'a [usize]| {
            let failure_count = records[group[0]].earlier_failure_count + records[group[0]].failure_count;
            let is_full = if S::IS_QUERY { failure_count + 1 >= MAX_RECORD_FAILURES } else { failure_count == 0 };
            let timeout = if is_full && group.len() == 1 { full_timeout } else { short_timeout };
            async move {
                if consecutive_failures.load(Relaxed) >= concurrency.max(max_unproven + 1) || run.should_stop() {
                    return (group, None);
                }
                let (started, timer) = (run.now(), Instant::now());
                let result = service.call(run, group, timeout).await;
                match &result {
                    Ok(results) if results.iter().any(Result::is_ok) => {
                        let mut last_success = self.last_success.lock();
                        // The upper bound discards a time from before the clock was set back.
                        *last_success = started.max(*last_success).min(run.now());
                        self.record_latency(timer);
                        consecutive_failures.store(0, Relaxed);
                    }
                    Err(CallFailure::Rejected(_)) => consecutive_failures.store(0, Relaxed),
                    _ => _ = consecutive_failures.fetch_add(1, Relaxed),
                }
                (group, Some(Attempt { started, is_timed_out: timer.elapsed() >= timeout, result }))
            }
        };
        let calls: Vec<_> = groups.into_iter().map(call).collect();
        stream::iter(calls).buffer_unordered(concurrency).collect().await
    }

    async fn probe_service(&self, run: &Run, service: &impl RecordService) -> Result<()> {
        let probe = || async {
            let timer = Instant::now();
            service.probe(run).await.map(|()| self.record_latency(timer))
        };
        retry_operation(run, probe).await
    }

    fn record_latency(&self, timer: Instant) {
        let mut latency = self.latency.lock();
        *latency = timer.elapsed().max(*latency);
    }

    /// Returns four times the recent latency, but at least a second and a tenth of the full timeout.
    fn get_short_timeout(&self) -> Duration {
        let full_timeout = self.limits.timeout;
        (*self.latency.lock() * 4).max(full_timeout / 10).max(Duration::from_secs(1)).min(full_timeout)
    }

    /// After a successful probe: fails unless the service works well enough to blame the failing `records`.
    fn require_evidence<S: RecordService>(
        &self,
        run: &Run,
        records: &[RecordState<S::Output>],
        stalled: Duration,
    ) -> Result<()> {
        let last_success = *self.last_success.lock();
        let new_records = records.iter().filter(|record| record.earlier_failure_count == 0);
        let failures = new_records.filter_map(RecordState::get_unresolved_failure);
        let unproven: Vec<_> = failures.filter(|(started, _)| last_success < *started).collect();
        let has_worked_recently = S::IS_QUERY || run.now() < last_success + SUCCESS_VALIDITY;
        let is_tolerated =
            (has_worked_recently && unproven.len() <= self.limits.max_unproven) || stalled >= STALL_TIMEOUT;
        match unproven.first() {
            Some((_, detail)) if !is_tolerated => Err(RunError::unavailable(self.system, detail.clone())),
            _ => Ok(()),
        }
    }
}

/// Runs an idempotent `operation` until it succeeds, the attempts run out, or the run must stop.
pub async fn retry_operation<T, E, F>(run: &Run, mut operation: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    for failure_count in 1..MAX_OUTAGE_ATTEMPTS {
        match operation().await {
            Err(_) if !run.should_stop() => {}
            result => return result,
        }
        run.sleep_until(run.now() + CALL_BACKOFF.get_delay(failure_count)).await;
    }
    operation().await
}

#[cfg(test)]
mod tests;
