//! Operator pauses. They are kept in the state store, so they survive a deployment.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Result;
use crate::ledger::stored;
use crate::platform::{Condition, Key, Platform};

const PARTITION: &str = "pause";
const RESUME_PARTITION: &str = "resume";
/// Longer than any wait between retries.
const RESUME_TTL: Duration = Duration::from_hours(1);

/// An active pause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    /// When it began.
    pub since: Timestamp,
}

/// Returns all active pauses, by subject.
pub async fn read_all(platform: &Platform) -> crate::ledger::Result<BTreeMap<String, Pause>> {
    Ok(stored::list(&*platform.state, PARTITION).await?.into_iter().collect())
}

/// Pauses `subject` until [`resume`].
pub async fn pause(platform: &Platform, subject: &str) -> Result<()> {
    let pause = Pause { since: platform.clock.now() };
    let (write, _) = stored::put(Key::new(PARTITION, subject), &pause, Condition::Absent, None);
    Ok(stored::write_one(&*platform.state, write).await.map(drop)?)
}

/// Removes the pause on `subject`, so that the watchdog requeues the deferred work. Returns whether `subject` was
/// waiting after a refused login, in which case it gets one more attempt.
pub async fn resume(platform: &Platform, subject: &str) -> Result<bool> {
    stored::write_one(&*platform.state, stored::delete(Key::new(PARTITION, subject), Condition::Always)).await?;
    let now = platform.clock.now();
    let (write, _) = stored::put(Key::new(RESUME_PARTITION, subject), &now, Condition::Always, Some(now + RESUME_TTL));
    stored::write_one(&*platform.state, write).await?;
    super::login_limiter::grant_attempt(platform, subject).await
}

/// Returns when each subject was last resumed. Whatever failed before that time is retried at once.
pub async fn read_resume_times(platform: &Platform) -> Result<BTreeMap<String, Timestamp>> {
    Ok(stored::list(&*platform.state, RESUME_PARTITION).await?.into_iter().collect())
}
