//! Mutual exclusion between workers. Leases are short and renewed often, so a crashed worker is soon replaced.

use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Error, Result, stored};
use crate::platform::{Clock, Key, Platform, Version, WriteResult};

/// How long a worker keeps a lease, a batch or a queue message without renewing it.
pub const LEASE_DURATION: Duration = Duration::from_secs(20);

/// The interval at which a worker renews its leases, batches and messages.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct LeaseRecord {
    until: Timestamp,
}

/// An exclusive, expiring lock on a named unit of work.
pub struct Lease {
    platform: Platform,
    key: Key,
    version: Option<Version>,
    until: Arc<Mutex<Timestamp>>,
}

/// Detects lease expiry without a state read, for example after the process was suspended.
pub(crate) struct LeaseExpiry {
    pub(crate) name: String,
    until: Weak<Mutex<Timestamp>>,
}

impl LeaseExpiry {
    pub(crate) fn has_lapsed(&self, now: Timestamp) -> bool {
        self.until.upgrade().is_some_and(|until| *until.lock() <= now)
    }

    pub(crate) fn is_released(&self) -> bool {
        self.until.strong_count() == 0
    }
}

impl Lease {
    /// Acquires the lease `name`. Returns `None` if another worker holds it.
    pub async fn take(platform: &Platform, name: &str) -> Result<Option<Self>> {
        let key = Key::new("lease", name);
        let current = stored::get::<LeaseRecord>(&*platform.state, &key).await?;
        if current.as_ref().is_some_and(|(record, _)| record.until > platform.clock.now()) {
            return Ok(None);
        }
        let version = current.map(|(_, version)| version);
        let mut lease = Self { platform: platform.clone(), key, version, until: Arc::default() };
        match lease.renew().await {
            Err(Error::LeaseLost { .. }) => Ok(None),
            renewed => renewed.map(|()| Some(lease)),
        }
    }

    /// Returns whether the lease `name` is held and unexpired.
    pub async fn is_held(platform: &Platform, name: &str) -> Result<bool> {
        let current = stored::get::<LeaseRecord>(&*platform.state, &Key::new("lease", name)).await?;
        Ok(current.is_some_and(|(record, _)| record.until > platform.clock.now()))
    }

    /// Renews the lease during `work`, then releases it. Work that needs fencing must use a checkpoint.
    pub async fn during<T, E: From<Error>>(mut self, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let result = run_with_heartbeat(&self.platform.clock.clone(), &mut self, work).await;
        let released = self.release().await;
        result.and_then(|result| Ok(released.map(|()| result)?))
    }

    /// Extends the lease by `LEASE_DURATION`. Fails if another worker has acquired it.
    pub async fn renew(&mut self) -> Result<()> {
        let record = LeaseRecord { until: self.platform.clock.now() + LEASE_DURATION };
        let (write, version) = stored::put(self.key.clone(), &record, stored::require_version(self.version), None);
        if stored::write_one(&*self.platform.state, write).await? != WriteResult::Applied {
            return Err(Error::LeaseLost { name: self.key.sort.clone() });
        }
        (self.version, *self.until.lock()) = (Some(version), record.until);
        Ok(())
    }

    pub(crate) fn get_expiry(&self) -> LeaseExpiry {
        LeaseExpiry { name: self.key.sort.clone(), until: Arc::downgrade(&self.until) }
    }

    /// Releases the lease, so that another worker can acquire it immediately.
    pub async fn release(self) -> Result<()> {
        let condition = stored::require_version(self.version);
        stored::write_one(&*self.platform.state, stored::delete(self.key, condition)).await.map(drop)
    }
}

impl Heartbeat for Lease {
    async fn beat(&mut self) {
        let _ = self.renew().await;
    }
}

/// A resource that a worker must renew periodically.
pub(crate) trait Heartbeat {
    /// Renews the resource. Errors are ignored: operations that depend on the renewal detect its failure.
    fn beat(&mut self) -> impl Future<Output = ()> + Send;
}

/// Runs `work`, renewing every [`HEARTBEAT_INTERVAL`]. A renewal is never cancelled, so its write has a known result.
pub(crate) async fn run_with_heartbeat<T>(
    clock: &Clock,
    heart: &mut impl Heartbeat,
    work: impl Future<Output = T>,
) -> T {
    let finished = tokio::sync::Notify::new();
    let work = async {
        let result = work.await;
        finished.notify_one();
        result
    };
    let beats = async {
        loop {
            tokio::select! {
                biased;
                () = finished.notified() => break,
                () = clock.sleep(HEARTBEAT_INTERVAL) => heart.beat().await,
            }
        }
    };
    tokio::join!(work, beats).0
}
