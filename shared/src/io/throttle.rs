//! Honours `Retry-After`. The time is stored for each server, so that later invocations wait for it too.

use std::sync::OnceLock;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::RequestBuilder;

use crate::ledger::stored;
use crate::platform::{Condition, Key};
use crate::runtime::{Result, Run, RunError};

/// A shorter wait is made within the invocation. A longer one is reported as an outage.
const MAX_SLEEP: Duration = Duration::from_secs(5);
/// The stored time is read again after this long.
const CACHE_TTL: Duration = Duration::from_secs(30);

/// Delays the requests to one server.
#[derive(Default)]
pub(super) struct Throttle {
    key: OnceLock<Key>,
    read_at: Mutex<Option<Timestamp>>,
    not_before: Mutex<Timestamp>,
}

impl Throttle {
    /// Returns once a request may be sent to the server that `build_request` addresses, or fails if that is not soon.
    pub async fn wait(&self, run: &Run, system: &str, build_request: impl Fn() -> RequestBuilder) -> Result<()> {
        let key = self.key.get_or_init(|| {
            let origin = build_request().build().map(|request| request.url().origin().ascii_serialization());
            Key::new("retry-after", format!("{system} {}", origin.unwrap_or_default()))
        });
        let now = run.now();
        if self.read_at.lock().is_none_or(|at| !(at..at + CACHE_TTL).contains(&now)) {
            if let Some((stored_time, _)) = stored::get(&*run.platform().state, key).await? {
                self.extend(stored_time);
            }
            *self.read_at.lock() = Some(now);
        }
        let not_before = *self.not_before.lock();
        if not_before > now + MAX_SLEEP {
            return Err(RunError::unavailable(
                system,
                format!("its Retry-After allows no request until {not_before:.0}"),
            ));
        }
        run.sleep_until(not_before).await;
        Ok(())
    }

    /// Records the `retry_after` of a response to a request that [`Throttle::wait`] allowed.
    pub async fn record(&self, run: &Run, retry_after: Option<Timestamp>) -> Result<()> {
        let (Some(time), Some(key)) = (retry_after, self.key.get()) else { return Ok(()) };
        let time = self.extend(time);
        let (write, _) = stored::put(key.clone(), &time, Condition::Always, Some(time));
        Ok(stored::write_one(&*run.platform().state, write).await.map(drop)?)
    }

    fn extend(&self, time: Timestamp) -> Timestamp {
        let mut not_before = self.not_before.lock();
        *not_before = time.max(*not_before);
        *not_before
    }
}
