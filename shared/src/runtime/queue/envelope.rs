//! The format of a queue message, and publishing.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{QueueClient, deferred};
use crate::ledger::stored;
use crate::runtime::{Result, RunError};

/// Ten messages of this size fill one SQS batch.
const MAX_ENVELOPE_BYTES: usize = 100 * 1000;
const MAX_ENVELOPE_RECORDS: usize = 200;

/// The body of a queue message or of a deferred file. It packs many records, so a storm takes few requests.
#[derive(Serialize, Deserialize)]
pub(super) struct Envelope<R> {
    #[serde(default)]
    pub attempts: Attempts,
    /// The `hop_count` of the invocation that sent it.
    #[serde(default)]
    pub hops: u32,
    pub records: R,
}

/// How often records have been deferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::runtime) struct Attempts {
    /// Deferrals for an outage.
    pub outages: u32,
    /// Deferrals for a record failure.
    pub strikes: u32,
    /// The minute since 1970 of the first such deferral, or zero.
    #[serde(default)]
    pub since: i64,
    /// Whether the records are as their flow first published them, neither deferred nor replayed.
    #[serde(default)]
    pub is_first: bool,
}

/// Returns the records in a parked message body, or none if it is no envelope.
pub(in crate::runtime) fn unpack_records(parked: &RawValue) -> Vec<Box<RawValue>> {
    let body: String = stored::from_raw(parked).unwrap_or_default();
    stored::decode(&body).map(|envelope: Envelope<_>| envelope.records).unwrap_or_default()
}

/// Which records were stored for the next flow.
#[must_use]
pub struct Published {
    /// Whether each record was stored, in order.
    pub accepted: Vec<bool>,
    /// Why some were not.
    pub error: Option<RunError>,
}

impl Published {
    /// Fails unless every record was stored.
    pub fn require_all(self) -> Result<()> {
        self.error.map_or(Ok(()), Err)
    }
}

impl QueueClient<'_> {
    /// Sends new `records` to `queue`. While this flow is paused, defers them instead.
    pub async fn publish<T: Serialize>(self, queue: &str, records: &[T]) -> Published {
        self.publish_with(queue, Attempts { is_first: true, ..Attempts::default() }, records).await
    }

    pub(in crate::runtime) async fn publish_with<T: Serialize>(
        self,
        queue: &str,
        attempts: Attempts,
        records: &[T],
    ) -> Published {
        let run = self.run;
        for record in records {
            run.record_dry_run_effect(|| serde_json::json!({ "would": "queue", "queue": queue, "record": record }));
        }
        if run.is_paused(run.flow()) && !records.is_empty() {
            let records: Vec<_> = records.iter().map(stored::to_raw).collect();
            let stored = deferred::store(run, run.flow(), queue, run.now(), attempts, &records).await;
            let error = stored.map(|()| self.report_deferral(records.len(), run.now())).err();
            return Published { accepted: vec![error.is_none(); records.len()], error };
        }
        self.send(queue, attempts, records, Duration::ZERO).await
    }

    pub(super) async fn send<T: Serialize>(
        self,
        queue: &str,
        attempts: Attempts,
        records: &[T],
        delay: Duration,
    ) -> Published {
        let hops = self.run.0.messages.lock().hop_count;
        let (bodies, record_counts) = pack_records(attempts, hops, records);
        let mut published = Published { accepted: Vec::with_capacity(records.len()), error: None };
        let results = self.run.platform().queues.send(queue, bodies, delay).await;
        for (record_count, result) in record_counts.into_iter().zip(results) {
            published.accepted.extend(std::iter::repeat_n(result.is_ok(), record_count));
            published.error = published.error.or(result.err().map(RunError::from));
        }
        published
    }
}

/// Serializes `records` straight into as few envelopes as the limits allow. Returns them, and their record counts.
fn pack_records<T: Serialize>(attempts: Attempts, hops: u32, mut records: &[T]) -> (Vec<String>, Vec<usize>) {
    let empty = stored::encode(&Envelope { attempts, hops, records: [(); 0] });
    let (head, tail) = empty.split_at(empty.rfind(']').unwrap_or_default());
    let (mut bodies, mut record_counts, mut buffer) = (Vec::new(), Vec::new(), Vec::from(head));
    while !records.is_empty() {
        let mut record_count = 0;
        for record in records.iter().take(MAX_ENVELOPE_RECORDS) {
            let start = buffer.len();
            buffer.extend((record_count > 0).then_some(b','));
            stored::write_json(&mut buffer, record);
            if record_count > 0 && buffer.len() > MAX_ENVELOPE_BYTES {
                buffer.truncate(start);
                break;
            }
            record_count += 1;
        }
        let body = [str::from_utf8(&buffer).expect("JSON is UTF-8"), tail].concat();
        // SQS rejects these two characters, which JSON leaves unescaped.
        let has_noncharacter = body.contains("\u{fffe}") || body.contains("\u{ffff}");
        bodies.push(match has_noncharacter {
            true => body.replace('\u{fffe}', "\\ufffe").replace('\u{ffff}', "\\uffff"),
            false => body,
        });
        record_counts.push(record_count);
        records = &records[record_count..];
        buffer.truncate(head.len());
    }
    (bodies, record_counts)
}
