use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::grants::Topology;
use super::http_entry::Reply;
use super::{Family, Probe};
use crate::ledger::Counts;

/// The parameters of one invocation.
#[derive(Clone)]
pub struct Invocation {
    /// The time at which the invocation is killed.
    pub deadline: Timestamp,
    /// Lets the caller monitor progress and request a stop.
    pub control: RunHandle,
    /// Forces a dry run, regardless of the event.
    pub dry_run: bool,
    /// The only family that it may access; `None`, on a single machine, allows all.
    pub family: Option<Family>,
    /// What it supervises, if its spec says so.
    pub topology: Arc<Topology>,
}

impl Invocation {
    /// Creates an invocation with `deadline` and default options.
    pub fn until(deadline: Timestamp) -> Self {
        Self { deadline, control: RunHandle::default(), dry_run: false, family: None, topology: Arc::default() }
    }
}

/// A handle to running invocations. Clones share the stop flag and the progress counter.
#[derive(Clone)]
pub struct RunHandle {
    /// The flags of its ancestors, and last its own.
    stop_flags: Vec<Arc<AtomicBool>>,
    progress: Arc<AtomicU64>,
}

impl Default for RunHandle {
    fn default() -> Self {
        Self { stop_flags: vec![Arc::default()], progress: Arc::default() }
    }
}

impl RunHandle {
    /// Creates a handle that stops with this one, and can also be stopped alone.
    pub fn create_child(&self) -> Self {
        let mut child = self.clone();
        child.stop_flags.push(Arc::default());
        child
    }

    /// Requests a graceful stop: in-flight work finishes first.
    pub fn stop(&self) {
        self.stop_flags[self.stop_flags.len() - 1].store(true, Ordering::Relaxed);
    }

    /// Returns whether a stop was requested.
    pub fn is_stopped(&self) -> bool {
        self.stop_flags.iter().any(|flag| flag.load(Ordering::Relaxed))
    }

    /// Returns the number of records that have reached an outcome.
    pub fn progress(&self) -> u64 {
        self.progress.load(Ordering::Relaxed)
    }

    pub(super) fn add_progress(&self, records: u64) {
        self.progress.fetch_add(records, Ordering::Relaxed);
    }
}

/// The final status of an invocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunStatus {
    /// It completed the pending work, or as much as the deadline allowed.
    #[default]
    Finished,
    /// An operator has paused the flow.
    Paused,
    /// Another worker holds the lease.
    Busy,
    /// The flow is disabled in the settings.
    Off,
    /// It stopped on an error; its work remains pending.
    Failed,
}

/// The result of an invocation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The function's name.
    pub function: String,
    /// The invocation's id.
    pub run: String,
    /// The final status.
    pub ending: RunStatus,
    /// The error message, if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The count changes that it made.
    pub counts: Counts,
    /// The number of records deferred.
    pub deferred: u64,
    /// The number of parked records replayed or discarded.
    pub unparked: usize,
    /// The checkpoint positions, if requested.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cursors: BTreeMap<String, String>,
    /// Gauge values, for alarms.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gauges: BTreeMap<String, i64>,
    /// The side effects that a dry run recorded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rehearsal: Vec<serde_json::Value>,
    /// The results of the connection probes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<Probe>,
    /// The result of an operator's request, such as a resend.
    #[serde(skip_serializing_if = "serde_json::Value::is_null")]
    pub result: serde_json::Value,
    /// The response to an HTTP request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<Reply>,
    /// The ids of the event's queue messages that must be redelivered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_messages: Vec<String>,
    /// Whether `ending` shows the health of the function's main trigger.
    #[serde(skip)]
    pub is_health_signal: bool,
}
