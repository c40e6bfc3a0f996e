//! Records between flows: packed into queue messages, received as jobs, and deferred when they must wait.

mod consumer;
pub mod deferred;
mod envelope;
mod in_flight;
pub mod peek;
mod unreadable_messages;

pub use consumer::RetryReason;
pub use envelope::Published;
pub(super) use envelope::unpack_records;
pub(super) use in_flight::InFlightMessages;
pub use in_flight::{Job, JobHandle};

use super::Run;

/// One invocation's access to the queues.
#[derive(Clone, Copy)]
pub struct QueueClient<'a> {
    pub(super) run: &'a Run,
}
