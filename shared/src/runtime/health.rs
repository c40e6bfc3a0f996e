//! Per-flow health state: recent successes and failures.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Result, Run};
use crate::ledger::stored;
use crate::platform::{Key, Platform};

const PARTITION: &str = "health";

/// The minimum interval between writes of `last_success`. A busy flow succeeds hundreds of times per second.
const RESOLUTION: Duration = Duration::from_secs(10);

/// The maximum number of distinct errors alerted per incident, since an outage's error message can vary.
const ERRORS_PER_INCIDENT: usize = 5;

/// The health state of one flow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// The time of the last successful invocation.
    pub last_success: Option<Timestamp>,
    /// The number of failures since `last_success`.
    pub failures: u64,
    /// The total number of failures.
    pub errors: u64,
    /// The time and message of the last failure.
    pub last_error: Option<(Timestamp, String)>,
    /// Whether the flow runs on a schedule, so that inactivity indicates a failure.
    #[serde(default)]
    pub is_scheduled: bool,
    /// The errors already alerted in the open incident; `None` if no incident is open.
    #[serde(default)]
    pub reported: Option<Vec<String>>,
    /// The latest gauge values, such as `CursorLagSeconds`.
    #[serde(default)]
    pub gauges: BTreeMap<String, i64>,
}

/// Returns the health state of every flow that has run.
pub async fn read_all(platform: &Platform) -> crate::ledger::Result<BTreeMap<String, Health>> {
    Ok(stored::list(&*platform.state, PARTITION).await?.into_iter().collect())
}

impl Health {
    /// Returns the time of the last invocation, successful or not.
    pub fn last_run(&self) -> Option<Timestamp> {
        self.last_success.max(self.last_error.as_ref().map(|(at, _)| *at))
    }
}

/// Closes the open incident of `flow`, so that its next failure sends an alert.
pub async fn close_incident(platform: &Platform, flow: &str) -> Result<()> {
    Ok(stored::update(&*platform.state, &Key::new(PARTITION, flow), |health: &mut Health| health.reported = None)
        .await?)
}

/// Records an invocation's result. Returns whether `error` is new in this incident and needs an alert.
pub(super) async fn record(run: &Run, is_scheduled: bool, error: Option<&str>) -> Result<bool> {
    let (now, gauges) = (run.now(), run.0.reporter.report.lock().gauges.clone());
    Ok(stored::update(&*run.platform().state, &Key::new(PARTITION, run.flow()), |health: &mut Health| {
        health.is_scheduled = is_scheduled;
        let Some(error) = error else {
            if health.failures > 0 || health.last_success.is_none_or(|last| last + RESOLUTION <= now) {
                (health.failures, health.last_success, health.gauges) = (0, Some(now), gauges.clone());
            }
            return false;
        };
        (health.failures, health.errors, health.last_error) =
            (health.failures + 1, health.errors + 1, Some((now, error.to_owned())));
        health.gauges.extend(gauges.clone());
        let reported = health.reported.get_or_insert_default();
        let is_news = reported.len() < ERRORS_PER_INCIDENT && reported.iter().all(|known| known != error);
        reported.extend(is_news.then(|| error.to_owned()));
        is_news
    })
    .await?)
}
