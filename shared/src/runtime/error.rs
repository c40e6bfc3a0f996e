use std::error::Error;
use std::sync::Arc;

use super::settings::SettingsError;
use crate::{ledger, platform};

/// Why an invocation stopped. Its unfinished work is retried later; no record is parked for a `RunError`.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The state store, the file store, a queue or mail failed.
    #[error(transparent)]
    Platform(#[from] platform::Error),
    /// A ledger operation failed.
    #[error(transparent)]
    Ledger(#[from] ledger::Error),
    /// An external system is down, or rejects every request.
    #[error("{system} is unavailable")]
    Unavailable {
        /// The system's name for operators.
        system: String,
        /// How it failed.
        source: Box<dyn Error + Send + Sync>,
    },
    /// The settings are invalid.
    #[error("the settings are wrong; run `tieline check`")]
    Settings(#[source] SettingsError),
    /// The event that started the invocation is invalid.
    #[error("the event's `{field}` must be {expected}")]
    InvalidEvent {
        /// The path of the invalid value.
        field: String,
        /// What it must be.
        expected: &'static str,
    },
    /// The function's spec has no handler for the event.
    #[error("{function} does not support {operation}")]
    Unsupported {
        /// The function's name.
        function: &'static str,
        /// What was requested.
        operation: &'static str,
    },
    /// An error type of one flow or component.
    #[error(transparent)]
    Flow(Box<dyn Error + Send + Sync>),
    /// The error of a step that several callers waited for.
    #[error(transparent)]
    Shared(Arc<RunError>),
}

/// Marks a component's own error type, so that `?` converts it to [`RunError::Flow`].
pub trait FlowError: Error + Send + Sync + 'static {}

impl FlowError for crate::formats::Malformed {}

impl<E: FlowError> From<E> for RunError {
    fn from(error: E) -> Self {
        Self::Flow(Box::new(error))
    }
}

impl RunError {
    /// An outage of `system`.
    pub fn unavailable(system: impl Into<String>, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Unavailable { system: system.into(), source: source.into() }
    }

    /// A failure to write or read a temporary file.
    pub fn from_temporary_file(error: std::io::Error) -> Self {
        Self::unavailable("the temporary directory", error)
    }
}

/// The result of a step of a flow.
pub type Result<T, E = RunError> = std::result::Result<T, E>;

/// Formats `error` and its sources on one line.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<String> =
        std::iter::successors(Some(error), |&error| error.source()).map(|e| e.to_string()).collect();
    parts.dedup();
    parts.join(": ")
}

/// Logs the error of a `step` that must not fail the invocation.
pub fn log_step_error(step: &str, result: Result<(), impl Error + 'static>) {
    if let Err(error) = result {
        tracing::warn!(target: "tieline", step, error = describe(&error), "step failed");
    }
}
