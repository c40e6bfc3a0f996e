//! Trouble that shows only by what does not happen. Each gets one mail when it begins and one when it is over.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::customer::{ced, ced_pairs};
use tieline_shared::io::inbox;
use tieline_shared::ledger::stored;
use tieline_shared::platform::Key;
use tieline_shared::runtime::alerts::Kind;
use tieline_shared::runtime::queue::deferred::DeferredFile;
use tieline_shared::runtime::{Family, Result, Run, health};

/// After a gap this long the watchdog has itself been away, as when a laptop sleeps, and gives the others time.
const AWAY: Duration = Duration::from_mins(10);
/// A flow must have worked this long to be called well again.
const STEADY: Duration = Duration::from_mins(2);
const MAX_LONE_FILES: usize = 200;

/// What is wrong, by what it is about.
pub type IncidentMap = BTreeMap<String, String>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct IncidentState {
    open: IncidentMap,
    watching_since: Timestamp,
    last_watched: Timestamp,
}

/// Compares what is wrong now with what operators have been told.
pub async fn review(run: &Run, mut found: IncidentMap, deferred: &[DeferredFile], lone_after: Duration) -> Result<()> {
    let (platform, now, key) = (run.platform(), run.now(), Key::new("watchdog", "incidents"));
    let known: IncidentState = stored::get(&*platform.state, &key).await?.map(|(known, _)| known).unwrap_or_default();
    let watching_since = if known.last_watched + AWAY < now { now } else { known.watching_since };
    for (flow, health) in health::read_all(platform).await? {
        let last_run = health.last_run().map_or(watching_since, |last| last.max(watching_since));
        if health.is_scheduled && !run.is_paused(&flow) && last_run + run.global_settings().silent_after < now {
            found.insert(flow.clone(), "a scheduled flow has stopped running".into());
        }
        let has_backlog = deferred.iter().filter(|file| file.failing_since.is_some()).any(|file| {
            run.topology().queues.iter().any(|(queue, consumer)| *queue == file.queue && *consumer == flow)
        });
        let is_steady = health.failures == 0 && health.last_error.as_ref().is_some_and(|(at, _)| *at + STEADY < now);
        if health.reported.is_some() && is_steady && !has_backlog {
            health::close_incident(platform, &flow).await?;
            run.alert(Kind::Clear, "a flow that was failing works again", &flow);
        }
    }
    if run.serves(Family::Customer) {
        let lone = ced_pairs::group(inbox::list_files(platform, ced::INBOX).await.unwrap_or_default()).into_iter();
        let lone =
            lone.filter(|group| group.has_data != group.has_count && group.source.data.modified + lone_after <= now);
        for group in lone.take(MAX_LONE_FILES) {
            let what = if group.has_data { "an export has no .cnt" } else { "a .cnt has no export" };
            found.insert(group.source.name().to_owned(), what.into());
        }
    }
    for (these, not_in, kind, prefix) in
        [(&found, &known.open, Kind::Overdue, ""), (&known.open, &found, Kind::Clear, "no longer so: ")]
    {
        for (subject, what) in these.iter().filter(|(subject, _)| !not_in.contains_key(*subject)) {
            run.alert(kind, &format!("{prefix}{what}"), subject);
        }
    }
    // Rewritten once a minute at most, unless something has changed.
    let last_watched = if known.last_watched + Duration::from_mins(1) < now { now } else { known.last_watched };
    let next = IncidentState { open: found, watching_since, last_watched };
    Ok(stored::update(&*platform.state, &key, |known: &mut IncidentState| known.clone_from(&next)).await?)
}
