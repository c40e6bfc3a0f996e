use std::time::Duration;

use async_trait::async_trait;

use super::Result;

/// SQS's limit on one message.
pub const MAX_MESSAGE_BYTES: usize = 1024 * 1024;

/// SQS's limit on the delay of a message.
pub const MAX_MESSAGE_DELAY: Duration = Duration::from_mins(15);

/// The number of receives after which an undeleted message moves to the dead-letter queue.
pub const MAX_RECEIVES: u32 = 10;

/// Returns the name of the dead-letter queue for `queue`.
pub fn get_dead_letter_queue(queue: &str) -> String {
    format!("{queue}-dead")
}

/// Named queues with at-least-once, unordered delivery.
#[async_trait]
pub trait Queues: Send + Sync {
    /// Queues any number of messages and says, in order, what became of each. An empty or oversize body, or one with
    /// a character that SQS forbids, is refused alone. They become visible after `delay`.
    async fn send(&self, queue: &str, bodies: Vec<String>, delay: Duration) -> Vec<Result<()>>;

    /// Receives up to `max` messages, with `hold` as their visibility timeout. Does not wait for new messages: an empty
    /// result means that the queue is empty. A zero `hold` only peeks, and locally does not count as a receive. On AWS,
    /// confirming that a queue is empty takes a second.
    async fn receive(&self, queue: &str, max: usize, hold: Duration) -> Result<Vec<Message>>;

    /// Sets the visibility timeout of `handles` to `hold` from now; zero releases them. Ignores expired handles.
    async fn hold(&self, queue: &str, handles: &[Handle], hold: Duration) -> Result<()>;

    /// Deletes received messages. Ignores expired handles.
    async fn delete(&self, queue: &str, handles: &[Handle]) -> Result<()>;

    /// Returns the number of messages in `queue`; approximate on AWS.
    async fn depth(&self, queue: &str) -> Result<Depth>;
}

/// A received message.
#[derive(Clone, Debug)]
pub struct Message {
    /// The message id, which is the same on every receive.
    pub id: String,
    /// The receipt handle, valid for this receive only.
    pub handle: Handle,
    /// The text that was sent.
    pub body: String,
}

/// A receipt handle, needed to delete a message or change its visibility timeout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handle(pub String);

/// The size of a queue, in messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    /// Ready to be received.
    pub visible: u64,
    /// In flight: received, and not yet deleted or visible again.
    pub held: u64,
    /// Sent with a delay that has not passed.
    pub delayed: u64,
    /// When the first delayed message becomes visible. SQS does not report it.
    pub next_due: Option<jiff::Timestamp>,
}
