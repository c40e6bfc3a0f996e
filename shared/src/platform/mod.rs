//! The primitives that differ between AWS and a local machine. All other code is platform-independent.

pub mod aws;
mod backoff;
mod clock;
mod files;
mod limits;
pub mod local;
mod mail;
mod queues;
mod secrets;
mod state;
mod temporary_file;

use std::sync::Arc;

pub use backoff::Backoff;
pub use clock::Clock;
pub use files::{Etag, FileInfo, Files, OpenFile, Overwrite};
pub use mail::{EmailMessage, Mail};
pub use queues::{
    Depth, Handle, MAX_MESSAGE_BYTES, MAX_MESSAGE_DELAY, MAX_RECEIVES, Message, Queues, get_dead_letter_queue,
};
pub use secrets::{NotASecretRef, SecretRef, Secrets};
pub use state::{Change, Condition, Item, Key, MAX_ITEM_BYTES, Range, State, Version, Write, WriteResult};
pub use temporary_file::create_temporary_file;

/// One site's state store, file store, queues, mailer and clock.
#[derive(Clone)]
pub struct Platform {
    /// A key-value store with conditional writes.
    pub state: Arc<dyn State>,
    /// The file store.
    pub files: Arc<dyn Files>,
    /// At-least-once, unordered queues.
    pub queues: Arc<dyn Queues>,
    /// Email to operators.
    pub mail: Arc<dyn Mail>,
    /// The only source of the current time.
    pub clock: Clock,
}

/// A platform call failed. Unless it is [`Error::Refused`], the call may still have taken effect.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request exceeds an AWS limit, which the local platform also enforces. It had no effect.
    #[error("{0}")]
    Refused(String),
    /// The function's spec does not grant the access. Nothing was done.
    #[error("the spec of {function} does not grant {access}")]
    Denied {
        /// The function's name.
        function: &'static str,
        /// The operation and its resource.
        access: String,
    },
    /// The service failed or did not respond.
    #[error("cannot {action}")]
    Failed {
        /// What was attempted, such as "write to the state table".
        action: String,
        /// The underlying driver error.
        source: Cause,
    },
}

impl Error {
    /// Wraps the driver error `source` with the attempted `action`.
    pub fn failed(action: impl Into<String>, source: impl Into<Cause>) -> Self {
        Self::Failed { action: action.into(), source: source.into() }
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The result of a platform call.
pub type Result<T> = std::result::Result<T, Error>;

/// Runs the blocking `work` on Tokio's blocking pool.
pub(crate) async fn blocking<T, E>(
    action: String,
    work: impl FnOnce() -> std::result::Result<T, E> + Send + 'static,
) -> Result<T>
where
    T: Send + 'static,
    E: std::error::Error + Send + Sync + 'static,
{
    thread_local! {
        /// Each thread that allocates keeps memory of its own, and short disk jobs gain nothing from more than two.
        static DISK_THREADS: Arc<tokio::sync::Semaphore> = Arc::new(tokio::sync::Semaphore::new(2));
    }
    let permit = DISK_THREADS.with(Arc::clone).acquire_owned().await;
    let work = move || {
        let _permit = permit;
        work()
    };
    match tokio::task::spawn_blocking(work).await {
        Ok(outcome) => outcome.map_err(|error| Error::failed(action, error)),
        Err(stopped) => Err(Error::failed(action, stopped)),
    }
}
