//! The outcome of every record, and counts that survive a crash.
//!
//! | Concept | Is |
//! |---|---|
//! | [`lease`] | The right of one worker to do one piece of work, for a short time |
//! | [`Batch`] | The unit of commit: the outcomes of up to 2,000 records, whose [`Entry`] items name it |
//! | [`Checkpoint`] | A position in a source, which moves together with its counts |
//! | [`parked`] | Records that wait for an operator, with their input |
//! | [`outcome_log`] | A line for each outcome |

mod batch;
mod batch_state;
mod checkpoint;
mod commit;
pub mod count_snapshots;
mod counts;
mod entry;
mod error;
pub mod id;
mod journal;
pub mod lease;
mod outcome;
pub mod outcome_log;
pub mod parked;
mod recovery;
pub mod stored;
pub mod totals;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::platform::Platform;

pub use batch::{Batch, TransitionResult};
pub use batch_state::{BatchId, BatchState, Phase, SlotId};
pub use checkpoint::Checkpoint;
pub use counts::{CounterSpec, Counts, FlowCounts};
pub use entry::{Entry, Transition};
pub use error::{Error, Result};
pub use outcome::{Outcome, OutcomeChange};

/// Write access to the ledger. Clones share the observer.
#[derive(Clone)]
pub struct Ledger {
    /// The platform that stores it.
    pub platform: Platform,
    /// The directory under `outcomes/` for its log lines.
    pub family: &'static str,
    /// How long a finished record is remembered.
    pub retention: Duration,
    /// Is notified of what has been stored.
    pub observer: Arc<dyn Observer>,
}

/// Receives the ledger's changes, for reports and alerts.
pub trait Observer: Send + Sync {
    /// Called when `counts` have been committed.
    fn on_counts(&self, counts: &Counts);

    /// Called when the record `subject` has become parked or unknown.
    fn on_parked(&self, outcome: &Outcome, subject: &str, detail: &str);
}

impl Ledger {
    /// The platform's current time.
    pub fn now(&self) -> Timestamp {
        self.platform.clock.now()
    }
}
