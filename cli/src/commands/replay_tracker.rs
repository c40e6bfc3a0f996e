//! Makes a replay use the current settings, and reports how its records ended.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use tieline_shared::ledger::{parked, totals};

use super::parked::get_cause;
use crate::site::{DeployedFunction, Site};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const OUTCOME_TIMEOUT: Duration = Duration::from_secs(30);
/// If no local worker holds a message for this long, none is running.
const LOCAL_IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// Any worker may consume requeued records, so this waits until every worker's cached settings have expired.
pub async fn wait_for_settings(site: &Site) -> Result<()> {
    let propagation_delay = Duration::from_secs(if site.stack.is_some() { 60 } else { 5 });
    let Some(modified) = site.config.get_modified_time(&*site.platform.files).await? else { return Ok(()) };
    let remaining = site.platform.clock.until(modified + propagation_delay).min(propagation_delay);
    if !remaining.is_zero() {
        eprintln!("Waiting {:.0} s for the changed settings to reach every worker.", remaining.as_secs_f64().ceil());
        site.platform.clock.sleep(remaining).await;
    }
    Ok(())
}

/// How the replayed records ended in their flows.
#[derive(Default, serde::Serialize)]
pub struct ReplayReport {
    replayed: usize,
    finished: usize,
    /// The records that are parked or unknown again, by cause.
    parked: BTreeMap<String, usize>,
    waiting: usize,
}

impl fmt::Display for ReplayReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} finished", self.finished)?;
        self.parked.iter().try_for_each(|(cause, count)| write!(formatter, ", {count} parked again ({cause})"))?;
        write!(formatter, ", {} waiting", self.waiting)
    }
}

/// The state of the affected flows before a replay.
pub struct ReplayTracker<'a> {
    is_local: bool,
    /// Each flow, with the ids of its records and its number of waiting records.
    flows: Vec<(&'a DeployedFunction, &'a [String], i64)>,
}

async fn count_waiting(function: &DeployedFunction) -> Result<i64> {
    Ok(totals::read(&function.platform).await?.of(function.spec().name).waiting())
}

impl<'a> ReplayTracker<'a> {
    pub async fn start(site: &'a Site, ids_by_flow: &'a BTreeMap<String, Vec<String>>) -> Result<Self> {
        let mut flows = Vec::new();
        for function in &site.deployed_functions {
            if let Some(ids) = ids_by_flow.get(function.spec().name) {
                flows.push((function, &ids[..], count_waiting(function).await?));
            }
        }
        Ok(Self { is_local: site.stack.is_none(), flows })
    }

    /// Waits for the outcomes of `replayed` records. `file_count` of them are files, which wait in their inbox.
    pub async fn finish(self, replayed: usize, file_count: usize) -> Result<ReplayReport> {
        let (started, mut last_activity) = (Instant::now(), Instant::now());
        let waiting_count = loop {
            let (mut waiting_count, mut has_queue_work) = (0, false);
            for &(function, ids, earlier_count) in &self.flows {
                let mut message_count = 0;
                for queue in function.spec().queue_names() {
                    let depth = function.platform.queues.depth(queue).await?;
                    message_count += depth.visible + depth.held;
                    last_activity = if depth.held > 0 { Instant::now() } else { last_activity };
                }
                // While the queue has messages, any of the records may be in them.
                let added_count = usize::try_from(count_waiting(function).await? - earlier_count).unwrap_or(0);
                let count = if message_count > 0 { ids.len() } else { added_count };
                waiting_count += count;
                has_queue_work |= count > 0 && function.spec().queue_names().next().is_some();
            }
            let is_idle = self.is_local && last_activity.elapsed() > LOCAL_IDLE_TIMEOUT;
            if !has_queue_work || is_idle || started.elapsed() > OUTCOME_TIMEOUT {
                break waiting_count;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let mut report = ReplayReport { replayed, ..ReplayReport::default() };
        for (function, ids, _) in self.flows {
            for record in parked::find(&function.platform, function.spec().name, ids).await? {
                *report.parked.entry(get_cause(&record)).or_default() += 1;
            }
        }
        let unparked_count = replayed.saturating_sub(report.parked.values().sum());
        report.waiting = (waiting_count + file_count).min(unparked_count);
        report.finished = unparked_count - report.waiting;
        Ok(report)
    }
}
