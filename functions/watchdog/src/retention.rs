//! Ends what has outlived its retention period and has no TTL of its own.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::ledger::parked::{self, ParkedStore};
use tieline_shared::ledger::{Counts, outcome_log, stored};
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Family, Result, Run};

const INTERVAL: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
/// The default of a stack's `ArchiveDays`.
const ARCHIVE_RETENTION: Duration = Duration::from_hours(90 * 24);
const MAX_EXPIRED_PER_RUN: usize = 10_000;

#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
struct RetentionState {
    last_run: Timestamp,
    /// An instant on the oldest day that the outcome log may still have.
    oldest_log_day: Timestamp,
}

/// Runs once an hour.
pub async fn expire_if_due(run: &Run, counts: &Counts) -> Result<()> {
    let (platform, now, key) = (run.platform(), run.now(), Key::new("watchdog", "retention"));
    let initial = RetentionState { last_run: Timestamp::UNIX_EPOCH, oldest_log_day: now - DAY };
    let mut state = stored::get(&*platform.state, &key).await?.map_or(initial, |(state, _)| state);
    if (state.last_run..state.last_run + INTERVAL).contains(&now) {
        return Ok(());
    }
    for (flow, _) in counts.0.iter().filter(|(_, counts)| counts.unknown() > 0) {
        expire_unknown(run, flow).await?;
    }
    let families = || [Family::Customer, Family::Hr].into_iter().filter(|&family| run.serves(family));
    while state.oldest_log_day + DAY + run.global_settings().outcome_log_retention <= now && !run.should_stop() {
        for family in families() {
            delete_files(run, &outcome_log::get_day_prefix(family.name(), state.oldest_log_day), now).await?;
        }
        state.oldest_log_day += if run.should_stop() { Duration::ZERO } else { DAY };
    }
    for family in families() {
        // A worker that was suspended can write its pending lines after they were given up.
        delete_files(run, &outcome_log::get_pending_prefix(family.name()), now - run.global_settings().history).await?;
    }
    // A stack's bucket has a lifecycle rule for this.
    if run.is_local() {
        delete_files(run, "archive/", now - ARCHIVE_RETENTION).await?;
    }
    state.last_run = if run.should_stop() { state.last_run } else { now };
    Ok(stored::update(&*platform.state, &key, |stored: &mut RetentionState| stored.clone_from(&state)).await?)
}

/// Skips unknown records shortly before their ledger items expire, so that the counts follow.
async fn expire_unknown(run: &Run, flow: &str) -> Result<()> {
    let history = run.global_settings().history;
    let (cutoff, mut expired) = (run.now() - (history - DAY.min(history / 10)), Vec::new());
    parked::scan(run.platform(), flow, ParkedStore::Unknown, |record| {
        if record.at <= cutoff && expired.len() < MAX_EXPIRED_PER_RUN {
            expired.push(record);
        }
    })
    .await?;
    for records in expired.chunks(200).take_while(|_| !run.should_stop()) {
        parked::skip(run.ledger(), records.to_vec(), "expired-unknown").await?;
        parked::remove(run.platform(), records).await?;
    }
    Ok(())
}

async fn delete_files(run: &Run, prefix: &str, modified_before: Timestamp) -> Result<()> {
    let files = run.platform().files.list(prefix).await?;
    for file in files.iter().filter(|file| file.modified < modified_before).take_while(|_| !run.should_stop()) {
        run.platform().files.delete(&file.key, None).await?;
    }
    Ok(())
}
