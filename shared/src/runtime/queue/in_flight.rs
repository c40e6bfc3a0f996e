//! The messages that one invocation has received and not yet deleted.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;

use super::envelope::{Attempts, Envelope};
use crate::ledger::stored::{self, Unreadable};
use crate::platform::{Handle, Message};
use crate::runtime::Spec;

/// A record from a queue. Its message stays in the queue until every job in it is finished or deferred.
#[derive(Debug)]
pub struct Job<T> {
    /// The record.
    pub record: T,
    /// Identifies the job to the [`QueueClient`](super::QueueClient).
    pub handle: JobHandle,
}

/// A job's position among the messages in flight.
#[derive(Clone, Copy, Debug)]
pub struct JobHandle {
    /// The queue that it came from.
    pub queue: &'static str,
    /// How often it has been deferred with [`RetryReason::RecordFailure`](super::RetryReason).
    pub failure_count: u32,
    /// Whether it has never been deferred or replayed. A repeated or redelivered message also says so.
    pub is_first_attempt: bool,
    /// The size of its JSON.
    pub bytes: usize,
    message_number: u64,
    index: usize,
}

struct OpenMessage {
    queue: &'static str,
    handle: Handle,
    /// Set if Lambda delivered it. Lambda deletes it unless this id is reported as failed.
    event_id: Option<String>,
    attempts: Attempts,
    records: Vec<Option<Box<RawValue>>>,
}

pub(super) type HandlesByQueue = BTreeMap<&'static str, Vec<Handle>>;

#[derive(Default)]
pub(in crate::runtime) struct InFlightMessages {
    /// How many invocations precede this one in its chain of queue events, including itself.
    pub(super) hop_count: u32,
    /// Records per message in each queue's last receive, which sizes the next receive.
    pub(super) records_per_message: HashMap<&'static str, usize>,
    unopened: Vec<(&'static str, Message)>,
    open: HashMap<u64, OpenMessage>,
    refused_ids: Vec<String>,
    message_count: u64,
}

impl InFlightMessages {
    /// Takes the messages of a Lambda event, each with its queue's ARN.
    pub(in crate::runtime) fn from_event(spec: &Spec, messages: Vec<(String, Message)>) -> Self {
        let get_name =
            |arn: &str| spec.queue_names().find(|queue| arn.ends_with(queue)).or(spec.queue_names().next_back());
        let unopened: Vec<_> =
            messages.into_iter().map(|(arn, message)| (get_name(&arn).unwrap_or("unknown"), message)).collect();
        let get_hops = |(_, message): &(_, Message)| {
            stored::decode::<Envelope<serde::de::IgnoredAny>>(&message.body).map_or(0, |it| it.hops)
        };
        Self { hop_count: unopened.iter().map(get_hops).max().map_or(0, |hops| hops + 1), unopened, ..Self::default() }
    }

    /// The ids of the event's messages that Lambda must deliver again.
    pub(in crate::runtime) fn list_failed_ids(&self) -> Vec<String> {
        let open = self.open.values().filter_map(|message| message.event_id.as_ref());
        open.chain(self.unopened.iter().map(|(_, message)| &message.id)).chain(&self.refused_ids).cloned().collect()
    }

    /// Unpacks `message`. A body that is no envelope becomes one record that no flow can parse, and so is parked.
    pub(super) fn open(&mut self, queue: &'static str, message: Message, is_from_event: bool) -> Vec<JobHandle> {
        let event_id = is_from_event.then_some(message.id);
        let (attempts, records) = match stored::decode::<Envelope<Vec<Box<RawValue>>>>(&message.body) {
            Ok(envelope) if !envelope.records.is_empty() => (envelope.attempts, envelope.records),
            Err(Unreadable::Newer(format)) => {
                // It is delivered again later, when the upgrade may have reached this function.
                tracing::warn!(target: "tieline", queue, format, "message of a later release left in its queue");
                self.refused_ids.extend(event_id);
                return Vec::new();
            }
            _ => (Attempts::default(), vec![stored::to_raw(&message.body)]),
        };
        self.message_count += 1;
        let open = OpenMessage {
            queue,
            handle: message.handle,
            event_id,
            attempts,
            records: records.into_iter().map(Some).collect(),
        };
        let job_handles = open.list_jobs(self.message_count).collect();
        self.open.insert(self.message_count, open);
        job_handles
    }

    /// Unpacks the event's messages from `queue`, or from every queue.
    pub(super) fn open_event_messages(&mut self, queue: Option<&str>) -> Vec<JobHandle> {
        let messages: Vec<_> =
            self.unopened.extract_if(.., |(name, _)| queue.is_none_or(|queue| queue == *name)).collect();
        messages.into_iter().flat_map(|(queue, message)| self.open(queue, message, true)).collect()
    }

    pub(super) fn get_record(&self, job: &JobHandle) -> Option<(&RawValue, Attempts)> {
        let message = self.open.get(&job.message_number)?;
        Some((message.records[job.index].as_ref()?, message.attempts))
    }

    pub(super) fn list_unfinished_jobs(&self) -> Vec<JobHandle> {
        self.open.iter().flat_map(|(&number, message)| message.list_jobs(number)).collect()
    }

    pub(super) fn list_handles(&self) -> HandlesByQueue {
        group_handles(self.open.values())
    }

    /// Forgets `jobs`, and returns the handles of the messages that have no job left.
    pub(super) fn remove_jobs(&mut self, jobs: Vec<JobHandle>) -> HandlesByQueue {
        let mut emptied = Vec::new();
        for job in jobs {
            let Some(message) = self.open.get_mut(&job.message_number) else { continue };
            message.records[job.index] = None;
            if message.records.iter().rev().all(Option::is_none) {
                emptied.extend(self.open.remove(&job.message_number));
            }
        }
        group_handles(&emptied)
    }
}

impl OpenMessage {
    fn list_jobs(&self, message_number: u64) -> impl Iterator<Item = JobHandle> {
        self.records.iter().enumerate().filter_map(move |(index, record)| {
            let bytes = record.as_ref()?.get().len();
            let (failure_count, is_first_attempt) = (self.attempts.strikes, self.attempts.is_first);
            Some(JobHandle { queue: self.queue, failure_count, is_first_attempt, bytes, message_number, index })
        })
    }
}

/// An event that an operator typed has no handles.
fn group_handles<'a>(messages: impl IntoIterator<Item = &'a OpenMessage>) -> HandlesByQueue {
    let mut by_queue = HandlesByQueue::new();
    for message in messages.into_iter().filter(|message| !message.handle.0.is_empty()) {
        by_queue.entry(message.queue).or_default().push(message.handle.clone());
    }
    by_queue
}
