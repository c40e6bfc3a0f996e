//! Limits refused logins, so that a wrong password does not lock an account. All workers share the count.
//!
//! After a refusal, the next attempt waits for `RETRY_DELAYS`. A changed secret or `tieline resume` grants one attempt
//! immediately. A refused secret is identified by an HMAC whose key is in the file store, not in the state table.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_lc_rs::{hmac, rand};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::settings::Secret;
use super::{Result, Run, RunError};
use crate::ledger::{id, stored};
use crate::platform::{Key, Overwrite, Platform};

/// The file with the HMAC key. Losing it only grants one more attempt.
pub(super) const KEY_FILE: &str = "keys/logins";
const PARTITION: &str = "login";
/// The delay after each refusal; the last one repeats. This allows three attempts in an hour, and four in a day.
const RETRY_DELAYS: [Duration; 4] =
    [Duration::from_mins(2), Duration::from_mins(15), Duration::from_hours(1), Duration::from_hours(24)];
/// How long one worker's attempt excludes those of the others.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

/// How a client classifies a failed login.
pub enum LoginFailure {
    /// The system refused the credentials, with this status or code. The attempt counts.
    Refused(String),
    /// The system did not check the credentials, as in an outage. The attempt does not count.
    Other(RunError),
}

impl From<RunError> for LoginFailure {
    fn from(error: RunError) -> Self {
        Self::Other(error)
    }
}

/// The limit for one account on one system.
pub struct LoginLimiter {
    key: Key,
}

/// The refusals since the last successful login.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct RefusalRecord {
    refusal_count: usize,
    refused_at: Timestamp,
    cause: String,
    /// The HMACs of the refused secrets.
    fingerprints: BTreeSet<String>,
    /// The functions that wait for this login.
    functions: BTreeSet<String>,
    /// Whether `tieline resume` has granted an attempt.
    is_granted: bool,
    /// When the attempt in progress started.
    attempt_started: Option<Timestamp>,
}

impl RefusalRecord {
    fn get_retry_delay(&self) -> Duration {
        RETRY_DELAYS[self.refusal_count.clamp(1, RETRY_DELAYS.len()) - 1]
    }

    /// Compares absolute differences, so that a clock that was set back cannot prolong a delay indefinitely.
    fn allows_attempt(&self, fingerprint: &str, now: Timestamp) -> bool {
        let is_within = |start: Timestamp, duration| now.duration_since(start).unsigned_abs() < duration;
        let is_delayed = self.fingerprints.contains(fingerprint) && is_within(self.refused_at, self.get_retry_delay());
        (self.is_granted || !is_delayed) && !self.attempt_started.is_some_and(|start| is_within(start, ATTEMPT_TIMEOUT))
    }

    fn build_error(&self, system: &str, function: &str) -> RunError {
        let (cause, retry_at) = (&self.cause, self.refused_at + self.get_retry_delay());
        let advice = format!("correct the secret, run `tieline resume {function}`, or wait until {retry_at:.0}");
        RunError::unavailable(system, format!("it refused the login ({cause}); {advice}"))
    }
}

impl LoginLimiter {
    /// Creates the limiter for `user` at `address`.
    pub fn new(address: &str, user: &str) -> Self {
        Self { key: Key::new(PARTITION, id::digest(16, [address, user])) }
    }

    /// Calls `attempt` with the value of `secret`, unless earlier refusals by `system` forbid an attempt now.
    pub async fn log_in<T, F: Future<Output = Result<T, LoginFailure>>>(
        &self,
        run: &Run,
        system: &str,
        secret: &Secret,
        attempt: impl FnOnce(SecretString) -> F,
    ) -> Result<T> {
        let state = &*run.platform().state;
        let is_limited = stored::get::<Option<RefusalRecord>>(state, &self.key).await?.is_some_and(|it| it.0.is_some());
        if is_limited {
            secret.clear_cache().await;
        }
        let password = secret.reveal(run).await?;
        if is_limited {
            let fingerprint = compute_fingerprint(run, &password).await?;
            let claim = |record: &mut Option<RefusalRecord>| {
                let Some(record) = record else { return Ok(()) };
                record.functions.insert(run.flow().into());
                if !record.allows_attempt(&fingerprint, run.now()) {
                    return Err(record.build_error(system, run.flow()));
                }
                record.attempt_started = Some(run.now());
                Ok(())
            };
            stored::update(state, &self.key, claim).await??;
        }
        let result = match attempt(password.clone()).await {
            Ok(output) => Ok(output),
            Err(LoginFailure::Other(error)) => Err(error),
            Err(LoginFailure::Refused(cause)) => {
                return Err(self.record_refusal(run, system, &password, &cause).await?);
            }
        };
        if is_limited {
            let is_accepted = result.is_ok();
            let release = |record: &mut Option<RefusalRecord>| {
                *record =
                    record.take().filter(|_| !is_accepted).map(|it| RefusalRecord { attempt_started: None, ..it });
            };
            stored::update(state, &self.key, release).await?;
        }
        result
    }

    /// Records that `system` refused `password`, and returns the error to report. Concurrent refusals count once.
    pub async fn record_refusal(
        &self,
        run: &Run,
        system: &str,
        password: &SecretString,
        cause: &str,
    ) -> Result<RunError> {
        let fingerprint = compute_fingerprint(run, password).await?;
        let count_refusal = |record: &mut Option<RefusalRecord>| {
            let record = record.get_or_insert_default();
            record.functions.insert(run.flow().into());
            if record.fingerprints.insert(fingerprint.clone()) | record.attempt_started.take().is_some() {
                record.refusal_count += 1;
                (record.refused_at, record.cause, record.is_granted) = (run.now(), cause.into(), false);
            }
            record.build_error(system, run.flow())
        };
        Ok(stored::update(&*run.platform().state, &self.key, count_refusal).await?)
    }
}

/// Grants one attempt for each refused login that `function` waits for. Returns whether there was any.
pub async fn grant_attempt(platform: &Platform, function: &str) -> Result<bool> {
    let mut is_granted = false;
    for (sort_key, record) in stored::list::<Option<RefusalRecord>>(&*platform.state, PARTITION).await? {
        if record.is_some_and(|record| record.functions.contains(function)) {
            let grant = |record: &mut Option<RefusalRecord>| record.iter_mut().for_each(|it| it.is_granted = true);
            stored::update(&*platform.state, &Key::new(PARTITION, sort_key), grant).await?;
            is_granted = true;
        }
    }
    Ok(is_granted)
}

async fn compute_fingerprint(run: &Run, password: &SecretString) -> Result<String> {
    let files = &run.platform().files;
    let key = match files.read(KEY_FILE).await? {
        Some(key) => key,
        None => {
            let mut key = vec![0; 32];
            rand::fill(&mut key).map_err(|error| RunError::unavailable("the random number generator", error))?;
            files.write(KEY_FILE, key.clone().into(), Overwrite::Never).await?;
            // Another worker may have written its key first. A dry run writes none.
            files.read(KEY_FILE).await?.unwrap_or(key.into())
        }
    };
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), password.expose_secret().as_bytes());
    Ok(hex::encode(&tag.as_ref()[..8]))
}
