//! The traits that an integration implements. Its [`Spec`](super::Spec) says which of them the runner calls.

use std::any::Any;
use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::http_entry::{Reply, Request};
use super::settings::SettingsReader;
use super::{Result, Run, describe};

/// An integration's rules. The runner adds the lease, deadline, pause, counts, mail and dry run.
pub trait Flow: Any + Send + Sync + Sized {
    /// Reads the flow's settings. Returns `None` if the flow is off, or if it reported errors to `settings_reader`.
    fn build(settings_reader: &SettingsReader) -> Option<Self>;
}

/// Handles schedule, queue and inbox triggers.
#[async_trait]
pub trait Worker: Send + Sync {
    /// Works until nothing is due or [`Run::should_stop`]. The runner defers the jobs that it leaves unfinished.
    async fn work(&self, run: &Run) -> Result<()>;
}

/// Handles `POST /<name>`.
#[async_trait]
pub trait HttpHandler: Send + Sync {
    /// Answers a request whose credentials and size have been checked.
    async fn answer(&self, run: &Run, request: &Request) -> Result<Reply>;

    /// Called before a malformed or oversized request is refused.
    async fn note_refusal(&self, _run: &Run, _request: &Request) -> Result<()> {
        Ok(())
    }
}

/// Handles `tieline parked replay` for inputs that did not come from a queue.
#[async_trait]
pub trait ReplayHandler: Send + Sync {
    /// Processes parked `inputs` again.
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()>;
}

/// Handles `tieline parked discard` for flows that keep other state about a parked input.
#[async_trait]
pub trait DiscardHandler: Send + Sync {
    /// Ends what still depends on `inputs`. A dead letter is passed as the records that it contains.
    async fn discard(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()>;
}

/// Handles `tieline cursor`.
#[async_trait]
pub trait CursorHandler: Send + Sync {
    /// Returns each cursor by name, in the form that [`CursorHandler::set_cursor`] accepts.
    async fn get_cursors(&self, run: &Run) -> Result<BTreeMap<String, String>>;

    /// Moves the cursor `name` to `value`. The runner holds the flow's lease.
    async fn set_cursor(&self, run: &Run, name: &str, value: &str) -> Result<()>;
}

/// Handles `tieline reconcile`. It runs without the flow's lease, and also while the flow is paused.
#[async_trait]
pub trait ReconcileHandler: Send + Sync {
    /// Does the flow's part of the reconciliation `id`, without changing the external system.
    async fn reconcile(&self, run: &Run, id: &str) -> Result<()>;
}

/// Handles `tieline check --connect`.
#[async_trait]
pub trait ConnectionProber: Send + Sync {
    /// Tests each connection without changing the external system.
    async fn probe(&self, run: &Run) -> Vec<Probe>;
}

/// The result of testing one connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    /// The system that was tested.
    pub system: String,
    /// Why it cannot be used, if so.
    pub error: Option<String>,
}

impl Probe {
    /// Records `result` for `system`.
    pub fn of<T>(system: impl Into<String>, result: Result<T>) -> Self {
        Self { system: system.into(), error: result.err().map(|error| describe(&error)) }
    }
}
