//! The flow's checkpoint, and the ids of the changes that it has processed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::formats::time::truncate_to_second;
use tieline_shared::hr::hcm::{REREAD_PERIOD, choose_lower_bound};
use tieline_shared::io::output::OutputCheckpoint;
use tieline_shared::ledger::{Checkpoint, id, stored};
use tieline_shared::platform::{Condition, Key};
use tieline_shared::runtime::{Result, Run};

use crate::settings::Timing;

pub type ExtractCheckpoint = Checkpoint<OutputCheckpoint<Position>>;

#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    /// The last window that was finished.
    pub mark: Option<ExtractWatermark>,
    /// The current window.
    pub window: Option<Window>,
    /// The last batch's ids, which go with the cursor because a crash may come before they are remembered.
    pub to_remember: Vec<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ExtractWatermark {
    pub through: Timestamp,
    /// Every change after this time is remembered by id. No window starts before it.
    #[serde(rename = "overlap_from")]
    pub floor: Timestamp,
    /// The newest `timeCreated` seen, from which the overlap counts back.
    #[serde(default)]
    pub newest: Option<Timestamp>,
    /// When the last daily pass started.
    #[serde(default)]
    reread_at: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Window {
    pub from: ExtractWatermark,
    pub to: ExtractWatermark,
    /// The exclusive lower bound, if it is not `from.floor`.
    #[serde(default)]
    after: Option<Timestamp>,
    /// Its id, and when it was submitted.
    pub job: Option<(String, Timestamp)>,
    /// The sort key of the last row that was processed. It holds for any job over the same window.
    pub passed: String,
}

impl ExtractWatermark {
    pub fn at(instant: Timestamp) -> Self {
        // HCM's filters may not take fractions.
        let instant = truncate_to_second(instant);
        Self { through: instant, floor: instant, newest: None, reread_at: None }
    }
}

impl Window {
    pub fn new(from: ExtractWatermark, through: Timestamp, timing: &Timing, now: Timestamp) -> Self {
        let mut to = ExtractWatermark { through: truncate_to_second(through), ..from };
        let after = choose_lower_bound(from.through, from.newest, timing.overlap, &mut to.reread_at, now);
        Self { from, to, after: Some(truncate_to_second(after).max(from.floor)), job: None, passed: String::new() }
    }

    pub fn get_lower_bound(&self) -> Timestamp {
        self.after.unwrap_or(self.from.floor)
    }

    /// Halves the time that is read again, if it exceeds both `overlap` and the new time. Returns whether it did.
    pub fn halve_reread(&mut self, timing: &Timing) -> bool {
        let reread = self.get_lower_bound().duration_until(self.from.through).unsigned_abs();
        let is_longest = reread > timing.overlap.max(self.from.through.duration_until(self.to.through).unsigned_abs());
        if is_longest {
            self.after = Some(truncate_to_second(self.from.through - timing.overlap.max(reread / 2)));
        }
        is_longest
    }

    /// Halves the new time, unless it is under two seconds. Returns whether it did.
    pub fn halve_new_time(&mut self) -> bool {
        let half = self.from.through.duration_until(self.to.through) / 2;
        if half.as_secs() > 0 {
            self.to.through = truncate_to_second(self.from.through + half);
        }
        half.as_secs() > 0
    }
}

pub async fn read(run: &Run) -> Result<ExtractCheckpoint> {
    Ok(Checkpoint::read(&*run.platform().state, Key::new("cursor/hcm-object-changes", "extract")).await?)
}

fn build_seen_key(id: &str) -> Key {
    Key::new(id::get_shard("object-changes/seen", id), id)
}

pub async fn mark_seen(run: &Run, ids: &[String], timing: &Timing) -> Result<()> {
    if !ids.is_empty() {
        let expires = Some(run.now() + timing.retention + REREAD_PERIOD);
        let writes = ids.iter().map(|id| stored::put(build_seen_key(id), &(), Condition::Always, expires).0);
        run.platform().state.write(writes.collect()).await?;
    }
    Ok(())
}

/// Those of `ids` that are remembered.
pub async fn filter_seen(run: &Run, ids: Vec<&String>) -> Result<std::collections::BTreeSet<String>> {
    let keys: Vec<Key> = ids.into_iter().map(|id| build_seen_key(id)).collect();
    Ok(run.platform().state.get(&keys).await?.into_iter().flatten().map(|item| item.key.sort).collect())
}
