//! Receives jobs, and finishes or defers them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Job, JobHandle, QueueClient, deferred};
use crate::ledger::lease::LEASE_DURATION;
use crate::ledger::parked::ParkedPayload;
use crate::platform::MAX_MESSAGE_DELAY;
use crate::runtime::Result;
use crate::runtime::retry::DEFERRAL_BACKOFF;

const MAX_MESSAGES_PER_RECEIVE: usize = 200;
/// Lambda ends a chain of 16 invocations as a recursive loop. The remaining hops are for the functions downstream.
const MAX_HOPS: u32 = 10;
/// A longer retry goes to `deferred/`, where `status` and the alarms see how long the work has been failing.
const MAX_QUEUED_RETRY_DELAY: Duration = Duration::from_secs(60);

/// Why jobs are deferred, which sets their delay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RetryReason {
    /// They are due at this time.
    Until(Timestamp),
    /// An external system is down. The delay doubles each time.
    Outage,
    /// Like `Outage`, but due at this time.
    OutageUntil(Timestamp),
    /// The job failed while the system worked. The delay doubles, and [`JobHandle::failure_count`] grows.
    RecordFailure,
}

impl QueueClient<'_> {
    /// Returns about `job_count` jobs: first those of the Lambda event, then more from `queue`. Empty means none is left.
    pub async fn take<T: DeserializeOwned>(self, queue: &'static str, job_count: usize) -> Result<Vec<Job<T>>> {
        let in_flight = &self.run.0.messages;
        loop {
            let mut handles = in_flight.lock().open_event_messages(Some(queue));
            if handles.is_empty() {
                let records_per_message = in_flight.lock().records_per_message.get(queue).copied().unwrap_or(100);
                let max = job_count.div_ceil(records_per_message).clamp(1, MAX_MESSAGES_PER_RECEIVE);
                let messages = self.run.platform().queues.receive(queue, max, LEASE_DURATION).await?;
                if messages.is_empty() {
                    return Ok(Vec::new());
                }
                let (mut in_flight, message_count) = (in_flight.lock(), messages.len());
                handles.extend(messages.into_iter().flat_map(|message| in_flight.open(queue, message, false)));
                // The estimate at most halves, so that full messages after small ones cannot exhaust the memory.
                in_flight
                    .records_per_message
                    .insert(queue, (handles.len() / message_count).max(records_per_message / 2).max(1));
            }
            let jobs = self.parse_or_park(handles).await?;
            if !jobs.is_empty() {
                return Ok(jobs);
            }
        }
    }

    async fn parse_or_park<T: DeserializeOwned>(self, handles: Vec<JobHandle>) -> Result<Vec<Job<T>>> {
        let (mut jobs, mut unreadable) = (Vec::with_capacity(handles.len()), Vec::new());
        for handle in handles {
            match self.run.0.messages.lock().get_record(&handle).map(|(raw, _)| serde_json::from_str(raw.get())) {
                Some(Ok(record)) => jobs.push(Job { record, handle }),
                _ => unreadable.push(handle),
            }
        }
        if !unreadable.is_empty() {
            let payloads =
                unreadable.iter().map(|job| self.get_payload(job, job.queue, "it is not a record of this queue"));
            self.park_messages(self.run.flow(), "unreadable-message", payloads.collect()).await?;
            self.finish(unreadable).await?;
        }
        Ok(jobs)
    }

    /// Returns what to store when `job` is parked.
    pub fn get_payload(self, job: &JobHandle, subject: impl Into<String>, detail: impl Into<String>) -> ParkedPayload {
        let input = self.run.0.messages.lock().get_record(job).map_or(RawValue::NULL, |(raw, _)| raw).to_owned();
        ParkedPayload { subject: subject.into(), detail: detail.into(), input, queue: Some(job.queue.into()) }
    }

    /// Acknowledges `jobs`, whose outcomes must be stored.
    pub async fn finish(self, jobs: Vec<JobHandle>) -> Result<()> {
        let emptied = self.run.0.messages.lock().remove_jobs(jobs);
        for (queue, handles) in emptied {
            self.run.platform().queues.delete(queue, &handles).await?;
        }
        Ok(())
    }

    /// Stores `jobs` until they are due, and acknowledges them. A deferral never counts as a failed receive.
    pub async fn defer(self, jobs: Vec<JobHandle>, reason: RetryReason) -> Result<()> {
        self.defer_for(self.run.flow(), jobs, reason).await
    }

    /// Like [`QueueClient::defer`], but `jobs` also wait for as long as `holder` is paused.
    pub async fn defer_for(self, holder: &str, jobs: Vec<JobHandle>, reason: RetryReason) -> Result<()> {
        let (run, now) = (self.run, self.run.now());
        let mut groups: BTreeMap<_, (Vec<JobHandle>, Vec<Box<RawValue>>)> = BTreeMap::new();
        for job in jobs {
            if let Some((raw, attempts)) = run.0.messages.lock().get_record(&job) {
                groups.entry((job.queue, attempts)).or_default().extend([(job, raw.to_owned())]);
            }
        }
        for ((queue, mut attempts), (jobs, records)) in groups {
            attempts.is_first = false;
            let back_off = |count: &mut u32| {
                *count += 1;
                (now + DEFERRAL_BACKOFF.get_delay(*count), MAX_QUEUED_RETRY_DELAY)
            };
            let (due, max_queued_delay) = match reason {
                RetryReason::Until(due) | RetryReason::OutageUntil(due) => (due, MAX_MESSAGE_DELAY),
                RetryReason::Outage => back_off(&mut attempts.outages),
                RetryReason::RecordFailure => back_off(&mut attempts.strikes),
            };
            match reason {
                RetryReason::Until(_) => attempts.since = 0,
                _ if attempts.since == 0 => attempts.since = now.as_second() / 60,
                _ => {}
            }
            let delay = run.platform().clock.until(due);
            if holder == run.flow()
                && !run.is_paused(holder)
                && delay <= max_queued_delay
                && run.0.messages.lock().hop_count < MAX_HOPS
            {
                self.send(queue, attempts, &records, delay).await.require_all()?;
            } else {
                deferred::store(run, holder, queue, due, attempts, &records).await?;
            }
            self.report_deferral(records.len(), due);
            self.finish(jobs).await?;
        }
        Ok(())
    }

    pub(super) fn report_deferral(self, record_count: usize, due: Timestamp) {
        self.run
            .record_dry_run_effect(|| serde_json::json!({ "would": "defer", "records": record_count, "until": due }));
        self.run.0.reporter.report.lock().deferred += record_count as u64;
    }

    /// Hides the open messages for one more lease duration. That replaces the queue's own long visibility timeout, so a
    /// dead worker's messages return soon.
    pub(in crate::runtime) async fn extend_visibility(self) -> Result<()> {
        let by_queue = self.run.0.messages.lock().list_handles();
        for (queue, handles) in by_queue {
            self.run.platform().queues.hold(queue, &handles, LEASE_DURATION).await?;
        }
        Ok(())
    }

    pub(in crate::runtime) async fn defer_unfinished(self, reason: RetryReason) -> Result<()> {
        self.run.0.messages.lock().open_event_messages(None);
        let jobs = self.run.0.messages.lock().list_unfinished_jobs();
        self.defer(jobs, reason).await
    }
}
