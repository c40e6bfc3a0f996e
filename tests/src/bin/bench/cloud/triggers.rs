//! The functions' triggers: schedules, bucket events, queue pollers and the HTTP API.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::{Value, json};
use tieline_shared::platform::{FileInfo, Handle};
use tieline_shared::runtime::Spec;
use tieline_shared::runtime::queue::deferred;
use tieline_tests::harness::{http_event, spec};

use super::worker::Worker;
use super::{Cloud, list, text};
use crate::harness::{CALLERS, Job};
use crate::measure::Usage;

const POLL: Duration = Duration::from_millis(20);

enum EventSource {
    /// These events, and then a new file in an inbox or, for the watchdog, deferred work.
    Events(Vec<Value>, Vec<FileInfo>),
    Queue(&'static str, usize),
}

struct Trigger {
    spec: &'static Spec,
    source: EventSource,
    /// How many more invocations may run at once.
    free_slots: usize,
    idle: Vec<Worker>,
}

impl Trigger {
    fn list_for_spec(spec: &'static Spec, job: &Job) -> Vec<Self> {
        let trigger = |source, free_slots| Self { spec, source, free_slots, idle: Vec::new() };
        let mut triggers: Vec<_> = spec
            .queues
            .iter()
            .map(|queue| {
                trigger(EventSource::Queue(queue.name, queue.batch_size as usize), queue.max_concurrency as usize)
            })
            .collect();
        if spec.schedule.is_some() {
            triggers.push(trigger(EventSource::Events(vec![job.event.clone()], Vec::new()), 1));
        } else if spec.has_http_trigger {
            let events = job.posts.iter().map(|body| http_event("", body)).collect();
            triggers.push(trigger(EventSource::Events(events, Vec::new()), CALLERS));
        }
        triggers
    }
}

impl Cloud {
    /// Runs the job's functions, in as many processes as the template allows, until nothing is due.
    pub async fn run(&self, job: &Job<'_>, binary_directory: &Path) -> Result<Usage> {
        let specs = job.functions.iter().map(|name| spec(name));
        let mut triggers: Vec<Trigger> = specs.flat_map(|spec| Trigger::list_for_spec(spec, job)).collect();
        let (started, mut running) = (Instant::now(), FuturesUnordered::new());
        loop {
            for (index, trigger) in triggers.iter_mut().enumerate() {
                while trigger.free_slots > 0
                    && let Some(event) = self.next_event(trigger).await?
                {
                    let worker = match trigger.idle.pop() {
                        Some(worker) => worker,
                        None => Worker::start(self, Command::new(binary_directory.join(trigger.spec.name))).await?,
                    };
                    trigger.free_slots -= 1;
                    running.push(async move { (index, self.invoke(worker, event).await) });
                }
            }
            if running.is_empty() {
                if !self.has_delayed_messages(&triggers).await? {
                    break;
                }
                tokio::time::sleep(POLL).await;
            }
            if let Ok(Some((index, worker))) = tokio::time::timeout(POLL, running.next()).await {
                triggers[index].idle.push(worker?);
                triggers[index].free_slots += 1;
            }
        }
        let mut total = Usage { wall: started.elapsed(), ..Usage::default() };
        for worker in triggers.into_iter().flat_map(|trigger| trigger.idle) {
            total = total.combine(worker.stop().await?);
        }
        Ok(total)
    }

    async fn has_delayed_messages(&self, triggers: &[Trigger]) -> Result<bool> {
        let mut message_count = 0;
        for queue in triggers.iter().flat_map(|trigger| trigger.spec.queue_names()) {
            // A message that became visible since the last poll was a delayed one.
            let depth = self.services.platform.queues.depth(queue).await?;
            message_count += depth.delayed + depth.visible;
        }
        Ok(message_count > 0)
    }

    /// The time from starting `command` to its response to `event`.
    pub async fn cold_start(&self, command: Command, event: &Value) -> Result<Duration> {
        let started = Instant::now();
        let mut worker = Worker::start(self, command).await?;
        worker.invoke(event).await?;
        let elapsed = started.elapsed();
        worker.stop().await.map(|_| elapsed)
    }

    async fn next_event(&self, trigger: &mut Trigger) -> Result<Option<Value>> {
        let platform = &self.services.platform;
        match &mut trigger.source {
            EventSource::Events(events, seen) => {
                let mut files = Vec::new();
                for inbox in trigger.spec.inboxes {
                    files.extend(platform.files.list(inbox).await?);
                }
                let is_triggered = files.iter().any(|file| !seen.contains(file))
                    || (trigger.spec.name == "watchdog" && !deferred::list(platform).await?.is_empty());
                *seen = files;
                Ok(events.pop().or(is_triggered.then(|| json!({}))))
            }
            EventSource::Queue(queue, size) => {
                let messages = platform.queues.receive(queue, *size, Duration::from_mins(15)).await?;
                // The poller's own requests are billed too: a receive and a delete for every batch.
                for batch in messages.chunks(10) {
                    let mut bill = self.services.bill.lock();
                    bill.add_queue_request(batch.iter().map(|message| message.body.len()).sum());
                    bill.add_queue_request(0);
                }
                let records = messages.into_iter().map(|message| {
                    json!({
                        "eventSource": "aws:sqs", "eventSourceARN": queue,
                        "messageId": message.id, "receiptHandle": message.handle.0, "body": message.body,
                    })
                });
                Ok((records.len() > 0).then(|| json!({ "Records": records.collect::<Value>() })))
            }
        }
    }

    async fn invoke(&self, mut worker: Worker, event: Value) -> Result<Worker> {
        self.services.bill.lock().invocations += 1;
        let response = worker.invoke(&event).await?;
        ensure!(list(&response["batchItemFailures"]).is_empty(), "messages failed: {response}");
        if let records @ [first, ..] = list(&event["Records"]) {
            let handles: Vec<_> = records.iter().map(|record| Handle(text(&record["receiptHandle"]).into())).collect();
            self.services.platform.queues.delete(text(&first["eventSourceARN"]), &handles).await?;
        }
        Ok(worker)
    }
}
