//! Reads waiting records without consuming them.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::deferred;
use super::envelope::Envelope;
use crate::ledger::stored;
use crate::platform::Platform;
use crate::runtime::Result;

/// Calls `visit` for each deferred record of `queue`, and for the records of its first `max_messages` visible messages.
/// Returns the number of messages that were not read. On SQS, reading a message raises its receive count.
pub async fn visit_records<T: DeserializeOwned>(
    platform: &Platform,
    queue: &str,
    max_messages: usize,
    mut visit: impl FnMut(T),
) -> Result<u64> {
    let mut visit_body = |body: &str| {
        stored::decode::<Envelope<Vec<T>>>(body)
            .map(|envelope| envelope.records.into_iter().for_each(&mut visit))
            .is_ok()
    };
    let depth = platform.queues.depth(queue).await?;
    let mut unread_count = depth.visible + depth.held + depth.delayed;
    if max_messages > 0 {
        for message in platform.queues.receive(queue, max_messages, Duration::ZERO).await? {
            unread_count = unread_count.saturating_sub(visit_body(&message.body).into());
        }
    }
    for file in deferred::list(platform).await?.iter().filter(|file| file.queue == queue) {
        let content = platform.files.read(&file.key).await?.unwrap_or_default();
        unread_count += u64::from(!visit_body(&String::from_utf8_lossy(&content)));
    }
    Ok(unread_count)
}
