use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::BuildError;
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry, QueueAttributeName,
    SendMessageBatchRequestEntry,
};
use futures::future::join_all;

use super::Lazy;
use super::batches::{self, ENTRIES_PER_CALL, Failure, Reply};
use super::failure::{failed, get_cause};
use crate::platform::{Cause, Depth, Error, Handle, Message, Queues, Result, limits};

const MAX_PARALLEL_RECEIVES: usize = 16;
/// The visibility timeout during a peek. Without it, SQS would return the same few messages repeatedly.
const PEEK_VISIBILITY_TIMEOUT: Duration = Duration::from_secs(30);
/// The SQS error codes for an expired receipt handle, which vary by call and cause.
const EXPIRED_HANDLE_CODES: [&str; 4] = [
    "ReceiptHandleIsInvalid",
    "MessageNotInflight",
    "AWS.SimpleQueueService.MessageNotInflight",
    "InvalidParameterValue",
];

pub struct Sqs {
    pub client: Lazy<Client>,
    pub url_prefix: String,
}

#[async_trait]
impl Queues for Sqs {
    async fn send(&self, queue: &str, bodies: Vec<String>, delay: Duration) -> Vec<Result<()>> {
        let (mut results, acceptable) = limits::validate_messages(queue, bodies, delay);
        let (indexes, bodies): (Vec<_>, Vec<_>) = acceptable.into_iter().unzip();
        let bodies = bodies.iter().map(String::as_str).collect();
        for (index, failure) in batches::submit(bodies, |entries| self.send_batch(queue, entries, delay)).await {
            results[indexes[index]] = Err(Error::failed(format!("send to the queue {queue}"), failure));
        }
        results
    }

    async fn receive(&self, queue: &str, max: usize, hold: Duration) -> Result<Vec<Message>> {
        limits::check_queue(queue)?;
        limits::check_visibility_timeout(hold)?;
        if !hold.is_zero() {
            return self.receive_messages(queue, max, hold).await;
        }
        let messages = self.receive_messages(queue, max, PEEK_VISIBILITY_TIMEOUT).await?;
        let handles: Vec<_> = messages.iter().map(|message| message.handle.clone()).collect();
        self.hold(queue, &handles, Duration::ZERO).await?;
        Ok(messages)
    }

    async fn hold(&self, queue: &str, handles: &[Handle], hold: Duration) -> Result<()> {
        limits::check_queue(queue)?;
        limits::check_visibility_timeout(hold)?;
        let failures =
            batches::submit(get_handle_strings(handles), |entries| self.change_visibility_batch(queue, entries, hold))
                .await;
        ignore_expired_handles(format!("change message visibility in the queue {queue}"), failures)
    }

    async fn delete(&self, queue: &str, handles: &[Handle]) -> Result<()> {
        limits::check_queue(queue)?;
        let failures = batches::submit(get_handle_strings(handles), |entries| self.delete_batch(queue, entries)).await;
        ignore_expired_handles(format!("delete from the queue {queue}"), failures)
    }

    async fn depth(&self, queue: &str) -> Result<Depth> {
        use QueueAttributeName::{
            ApproximateNumberOfMessages, ApproximateNumberOfMessagesDelayed, ApproximateNumberOfMessagesNotVisible,
        };
        limits::check_queue(queue)?;
        let action = format!("read the depth of the queue {queue}");
        let call = self.client.get_queue_attributes().queue_url(self.get_url(queue));
        let call = call
            .attribute_names(ApproximateNumberOfMessages)
            .attribute_names(ApproximateNumberOfMessagesDelayed)
            .attribute_names(ApproximateNumberOfMessagesNotVisible);
        let attributes = call.send().await.map_err(|error| failed(&action, &error))?.attributes.unwrap_or_default();
        let count = |name| {
            let count = attributes.get(&name).and_then(|count| count.parse().ok());
            count.ok_or_else(|| Error::failed(&action, format!("the SQS response has no {name} attribute")))
        };
        Ok(Depth {
            visible: count(ApproximateNumberOfMessages)?,
            held: count(ApproximateNumberOfMessagesNotVisible)?,
            delayed: count(ApproximateNumberOfMessagesDelayed)?,
            next_due: None,
        })
    }
}

impl Sqs {
    fn get_url(&self, queue: &str) -> String {
        format!("{}{queue}", self.url_prefix)
    }

    /// Receives up to `max` messages in rounds of parallel calls, raising the concurrency while messages arrive.
    async fn receive_messages(&self, queue: &str, max: usize, hold: Duration) -> Result<Vec<Message>> {
        let mut messages = HashMap::new();
        let mut concurrency = 1;
        while messages.len() < max {
            let before = messages.len();
            let requested_count = (max - before).min(concurrency * ENTRIES_PER_CALL);
            // A short poll samples only some SQS servers, so only a long poll can show that a queue is empty.
            let wait_seconds = i32::from(before == 0);
            let batch_sizes = (0..requested_count)
                .step_by(ENTRIES_PER_CALL)
                .map(|taken| (requested_count - taken).min(ENTRIES_PER_CALL));
            for reply in
                join_all(batch_sizes.map(|batch_size| self.receive_once(queue, batch_size, hold, wait_seconds))).await
            {
                match reply {
                    // If a message is received twice, only the later handle is valid.
                    Ok(batch) => messages.extend(batch.into_iter().map(|message| (message.id.clone(), message))),
                    Err(error) if before == 0 => return Err(error),
                    // Returning an error would leave the messages already received invisible and unprocessed.
                    Err(error) => tracing::warn!(queue, ?error, "one of several receives failed"),
                }
            }
            if messages.len() == before {
                break;
            }
            concurrency = (concurrency * 4).min(MAX_PARALLEL_RECEIVES);
        }
        Ok(messages.into_values().collect())
    }

    async fn receive_once(&self, queue: &str, max: usize, hold: Duration, wait_seconds: i32) -> Result<Vec<Message>> {
        let action = || format!("receive from the queue {queue}");
        let call = self.client.receive_message().queue_url(self.get_url(queue)).max_number_of_messages(max as i32);
        let reply = call.visibility_timeout(round_up_to_seconds(hold)).wait_time_seconds(wait_seconds).send().await;
        let received = reply.map_err(|error| failed(action(), &error))?.messages.unwrap_or_default();
        let parse_message = |message: aws_sdk_sqs::types::Message| {
            Some(Message { id: message.message_id?, handle: Handle(message.receipt_handle?), body: message.body? })
        };
        let messages: Option<_> = received.into_iter().map(parse_message).collect();
        messages.ok_or_else(|| Error::failed(action(), "a received message has no id, receipt handle or body"))
    }

    async fn send_batch(
        &self,
        queue: &str,
        entries: Vec<(String, &str)>,
        delay: Duration,
    ) -> std::result::Result<Reply, Cause> {
        let entries = build_entries(entries, |id, body| {
            SendMessageBatchRequestEntry::builder()
                .id(id)
                .message_body(body)
                .delay_seconds(round_up_to_seconds(delay))
                .build()
        })?;
        let reply = self.client.send_message_batch().queue_url(self.get_url(queue)).set_entries(entries).send().await;
        let reply = reply.map_err(|error| get_cause(&error))?;
        Ok(Reply { done: reply.successful.into_iter().map(|entry| entry.id).collect(), failed: reply.failed })
    }

    async fn change_visibility_batch(
        &self,
        queue: &str,
        entries: Vec<(String, &str)>,
        hold: Duration,
    ) -> std::result::Result<Reply, Cause> {
        let entries = build_entries(entries, |id, handle| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(id).receipt_handle(handle);
            entry.visibility_timeout(round_up_to_seconds(hold)).build()
        })?;
        let call = self.client.change_message_visibility_batch().queue_url(self.get_url(queue)).set_entries(entries);
        let reply = call.send().await.map_err(|error| get_cause(&error))?;
        Ok(Reply { done: reply.successful.into_iter().map(|entry| entry.id).collect(), failed: reply.failed })
    }

    async fn delete_batch(&self, queue: &str, entries: Vec<(String, &str)>) -> std::result::Result<Reply, Cause> {
        let entries = build_entries(entries, |id, handle| {
            DeleteMessageBatchRequestEntry::builder().id(id).receipt_handle(handle).build()
        })?;
        let reply = self.client.delete_message_batch().queue_url(self.get_url(queue)).set_entries(entries).send().await;
        let reply = reply.map_err(|error| get_cause(&error))?;
        Ok(Reply { done: reply.successful.into_iter().map(|entry| entry.id).collect(), failed: reply.failed })
    }
}

fn build_entries<Entry>(
    entries: Vec<(String, &str)>,
    entry: impl Fn(String, &str) -> std::result::Result<Entry, BuildError>,
) -> std::result::Result<Option<Vec<Entry>>, BuildError> {
    entries.into_iter().map(|(id, text)| entry(id, text)).collect::<std::result::Result<_, _>>().map(Some)
}

fn get_handle_strings(handles: &[Handle]) -> Vec<&str> {
    handles.iter().map(|Handle(text)| text.as_str()).collect()
}

/// Converts to seconds, rounding up so that any nonzero timeout hides the message.
fn round_up_to_seconds(hold: Duration) -> i32 {
    hold.as_secs_f64().ceil() as i32
}

fn ignore_expired_handles(action: String, failures: Vec<(usize, Failure)>) -> Result<()> {
    let is_expired =
        |failure: &Failure| matches!(failure, Failure::Entry(entry) if EXPIRED_HANDLE_CODES.contains(&entry.code()));
    failures
        .into_iter()
        .find(|(_, failure)| !is_expired(failure))
        .map_or(Ok(()), |(_, failure)| Err(Error::failed(action, failure)))
}
