//! The sum of all committed counts. Only the watchdog writes it, by folding the journal in, so it is no hot key.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::journal::{self, JournalEntry};
use super::{Counts, Error, Ledger, Result, checkpoint, count_snapshots, outcome_log, recovery, stored};
use crate::platform::{Condition, Key, Platform, Version, WriteResult};

/// Bounds the log lines in memory to about 5 MB, compressed.
const MAX_COMMITS_PER_FOLD: usize = 50;

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    counts: Counts,
    /// The journal entries that are in `counts` but may not have been deleted yet.
    folded: HashSet<String>,
}

fn get_key() -> Key {
    Key::new("totals", "all")
}

async fn read_stored(platform: &Platform) -> Result<(Totals, Option<Version>)> {
    let (totals, version) = stored::get(&*platform.state, &get_key()).await?.unzip();
    Ok((totals.unwrap_or_default(), version))
}

/// Reads every flow's counts, including those that are committed but not yet folded.
pub async fn read(platform: &Platform) -> Result<Counts> {
    let (mut totals, mut version) = read_stored(platform).await?;
    loop {
        for (id, _, entry) in journal::list(&*platform.state).await? {
            if let (JournalEntry::Committed(counts), false) = (entry, totals.folded.contains(&id)) {
                totals.counts.merge(&counts);
            }
        }
        let after = read_stored(platform).await?;
        if after.1 == version {
            return Ok(totals.counts);
        }
        (totals, version) = after;
    }
}

/// Counts the commits that have begun and not ended, whether or not their workers are alive.
pub async fn count_pending_commits(platform: &Platform) -> Result<usize> {
    Ok(journal::list(&*platform.state)
        .await?
        .iter()
        .filter(|(.., entry)| !matches!(entry, JournalEntry::Committed(_)))
        .count())
}

/// Whether [`settle`] has anything to do, now or later.
pub async fn has_unfolded_counts(platform: &Platform) -> Result<bool> {
    Ok(!journal::list(&*platform.state).await?.is_empty())
}

/// Resolves the commits of dead workers, writes the outcome log, and folds the journal into the totals, which it returns.
pub async fn settle(ledger: &Ledger, should_stop: &(dyn Fn() -> bool + Sync)) -> Result<Counts> {
    let (platform, state) = (&ledger.platform, &*ledger.platform.state);
    let (mut totals, mut totals_version) = read_stored(platform).await?;
    let (mut committed, mut already_folded, mut has_recovered) = (Vec::new(), Vec::new(), false);
    for (id, version, entry) in journal::list(state).await? {
        match entry {
            JournalEntry::Committed(_) if totals.folded.contains(&id) => already_folded.push(id),
            JournalEntry::Committed(counts) => committed.push((id, counts)),
            JournalEntry::Format1Batch { until, book, keys } if until <= ledger.now() && !should_stop() => {
                has_recovered = true;
                recovery::close_batch(ledger, &id, version, book, keys).await?;
            }
            JournalEntry::Pending(pending) if pending.until <= ledger.now() && !should_stop() => {
                has_recovered = true;
                checkpoint::resolve_pending(state, &id, version, pending).await?;
            }
            JournalEntry::Format1Batch { .. } | JournalEntry::Pending(_) => {}
        }
    }
    delete_entries(platform, already_folded.iter()).await?;
    let mut has_stopped = false;
    for commits in committed.chunks(MAX_COMMITS_PER_FOLD) {
        outcome_log::flush(
            ledger,
            &commits.iter().map(|(id, counts)| (id.as_str(), *counts != Counts::default())).collect::<Vec<_>>(),
        )
        .await?;
        let before = count_snapshots::take_snapshots(&totals.counts);
        commits.iter().for_each(|(_, counts)| totals.counts.merge(counts));
        totals.folded = commits.iter().map(|(id, _)| id.clone()).collect();
        let (write, version) = stored::put(get_key(), &totals, stored::require_version(totals_version), None);
        if stored::write_one(state, write).await? != WriteResult::Applied {
            return Err(Error::LeaseLost { name: "the totals".into() });
        }
        totals_version = Some(version);
        count_snapshots::record_minute(ledger, before, count_snapshots::take_snapshots(&totals.counts)).await?;
        delete_entries(platform, totals.folded.iter()).await?;
        has_stopped = should_stop();
        if has_stopped {
            break;
        }
    }
    if has_recovered || has_stopped { read(platform).await } else { Ok(totals.counts) }
}

async fn delete_entries(platform: &Platform, ids: impl Iterator<Item = &String>) -> Result<()> {
    let deletes = ids.map(|id| stored::delete(journal::get_key(id), Condition::Always)).collect();
    Ok(platform.state.write(deletes).await.map(drop)?)
}
