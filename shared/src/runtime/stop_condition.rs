//! When an invocation must start no more work.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Invocation, RunHandle};
use crate::ledger::lease::{Lease, LeaseExpiry};
use crate::ledger::{Error, Result};
use crate::platform::Clock;

/// The time reserved before the deadline for calls in flight and for deferring unfinished jobs.
const SHUTDOWN_MARGIN: Duration = Duration::from_secs(45);

pub(super) struct StopCondition {
    /// The deadline less the shutdown margin.
    pub soft_deadline: Timestamp,
    handle: RunHandle,
    is_halted: AtomicBool,
    leases: Mutex<Vec<LeaseExpiry>>,
}

impl StopCondition {
    pub fn new(clock: &Clock, invocation: &Invocation) -> Self {
        Self {
            soft_deadline: invocation.deadline - SHUTDOWN_MARGIN.min(clock.until(invocation.deadline) / 3),
            handle: invocation.control.clone(),
            is_halted: AtomicBool::new(false),
            leases: Mutex::default(),
        }
    }

    pub fn is_met(&self, now: Timestamp) -> bool {
        now >= self.soft_deadline
            || self.is_halted.load(Ordering::Relaxed)
            || self.handle.is_stopped()
            || self.confirm_leases(now).is_err()
    }

    pub fn halt(&self) {
        self.is_halted.store(true, Ordering::Relaxed);
    }

    /// Makes the condition hold if `lease` expires before it is released.
    pub fn track_lease(&self, lease: &Lease) {
        let mut leases = self.leases.lock();
        leases.retain(|expiry| !expiry.is_released());
        leases.push(lease.get_expiry());
    }

    pub fn confirm_leases(&self, now: Timestamp) -> Result<()> {
        let leases = self.leases.lock();
        let expired = leases.iter().find(|expiry| expiry.has_lapsed(now));
        expired.map_or(Ok(()), |expiry| Err(Error::LeaseLost { name: expiry.name.clone() }))
    }
}
