//! SQS batch calls, which return 200 even when some entries fail.

use std::sync::Arc;

use aws_sdk_sqs::types::BatchResultErrorEntry;
use futures::{StreamExt, stream};

use super::config::back_off;
use crate::platform::{Cause, MAX_MESSAGE_BYTES};

pub const ENTRIES_PER_CALL: usize = 10;
/// The total size of a batch is subject to the same limit as one message.
const BYTES_PER_CALL: usize = MAX_MESSAGE_BYTES;
const PARALLEL_CALLS: usize = 16;
const MAX_ATTEMPTS: u32 = 3;

/// The result of a batch call: the ids of successful entries, and the failed entries.
pub struct Reply {
    pub done: Vec<String>,
    pub failed: Vec<BatchResultErrorEntry>,
}

/// The reason why one entry failed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Call(Arc<Cause>),
    #[error("{}: {}", .0.code(), .0.message().unwrap_or("no detail"))]
    Entry(BatchResultErrorEntry),
    #[error("the SQS response has no result for this entry")]
    MissingResult,
}

/// Passes `texts` to `call` in batches within SQS's limits. Returns the failures, each with its index in `texts`.
pub async fn submit<'a, Call, Response>(texts: Vec<&'a str>, call: Call) -> Vec<(usize, Failure)>
where
    Call: Fn(Vec<(String, &'a str)>) -> Response,
    Response: Future<Output = Result<Reply, Cause>>,
{
    let calls: Vec<_> = pack_batches(&texts).into_iter().map(|batch| send_with_retries(batch, &texts, &call)).collect();
    stream::iter(calls).buffer_unordered(PARALLEL_CALLS).concat().await
}

fn pack_batches(texts: &[&str]) -> Vec<Vec<usize>> {
    let mut batches: Vec<Vec<usize>> = Vec::new();
    let mut bytes = 0;
    for (index, text) in texts.iter().enumerate() {
        bytes += text.len();
        match batches.last_mut() {
            Some(batch) if batch.len() < ENTRIES_PER_CALL && bytes <= BYTES_PER_CALL => batch.push(index),
            _ => {
                batches.push(vec![index]);
                bytes = text.len();
            }
        }
    }
    batches
}

/// Sends one batch, and retries entries that failed with a server-side error, up to `MAX_ATTEMPTS` in total.
async fn send_with_retries<'a, Call, Response>(
    mut pending: Vec<usize>,
    texts: &[&'a str],
    call: &Call,
) -> Vec<(usize, Failure)>
where
    Call: Fn(Vec<(String, &'a str)>) -> Response,
    Response: Future<Output = Result<Reply, Cause>>,
{
    let mut failures = Vec::new();
    for attempt in 1..=MAX_ATTEMPTS {
        let reply = match call(pending.iter().map(|&index| (index.to_string(), texts[index])).collect()).await {
            Ok(reply) => reply,
            Err(cause) => {
                let cause = Arc::new(cause);
                failures.extend(pending.iter().map(|&index| (index, Failure::Call(cause.clone()))));
                break;
            }
        };
        for index in std::mem::take(&mut pending) {
            let id = index.to_string();
            match reply.failed.iter().find(|entry| entry.id == id) {
                Some(entry) if !entry.sender_fault && attempt < MAX_ATTEMPTS => pending.push(index),
                Some(entry) => failures.push((index, Failure::Entry(entry.clone()))),
                None if reply.done.contains(&id) => {}
                None => failures.push((index, Failure::MissingResult)),
            }
        }
        if pending.is_empty() {
            break;
        }
        back_off(attempt).await;
    }
    failures
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn batches_are_bounded_by_count_and_by_size() {
        let half = "x".repeat(BYTES_PER_CALL / 2);
        assert_eq!(pack_batches(&[&half, &half, "x", &half, &half]), [vec![0, 1], vec![2, 3], vec![4]]);
        assert_eq!(pack_batches(&["x"; 21]).iter().map(Vec::len).collect::<Vec<_>>(), [10, 10, 1]);
    }

    #[tokio::test]
    async fn each_entry_of_a_reply_has_its_own_outcome() {
        let seen = Mutex::new(Vec::new());
        let call = |entries: Vec<(String, &'static str)>| {
            let mut reply = Reply { done: Vec::new(), failed: Vec::new() };
            for (id, text) in entries {
                let failure = BatchResultErrorEntry::builder().id(&id).code("Code").sender_fault(text == "invalid");
                match text {
                    "omitted" => {}
                    "good" => reply.done.push(id),
                    "flaky" if seen.lock().contains(&text) => reply.done.push(id),
                    _ => reply.failed.push(failure.build().unwrap()),
                }
                seen.lock().push(text);
            }
            async { Ok(reply) }
        };
        let failures = submit(vec!["good", "flaky", "invalid", "omitted", "broken"], call).await;
        assert!(matches!(failures[..], [(2, Failure::Entry(_)), (3, Failure::MissingResult), (4, Failure::Entry(_))]));
        assert_eq!(seen.lock()[5..], ["flaky", "broken", "broken"]);
    }
}
