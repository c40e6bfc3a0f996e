//! Snapshots of the totals, one for each minute in which they changed.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Counts, FlowCounts, Ledger, Result, stored};
use crate::platform::{Condition, Key, Platform, Range};

const PARTITION: &str = "history";
const KEPT: Duration = Duration::from_hours(24 * 8);

/// One flow's totals, without reasons and causes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[i64; 5]", into = "[i64; 5]")]
pub struct CountSnapshot {
    /// Records received.
    pub received: i64,
    /// Done, skipped, parked and unknown.
    pub outcomes: [i64; 4],
}

/// Every flow's totals at one time.
pub type CountSnapshots = BTreeMap<String, CountSnapshot>;

impl CountSnapshot {
    /// Creates a snapshot of `counts`.
    pub fn of(counts: &FlowCounts) -> Self {
        Self {
            received: counts.received,
            outcomes: [counts.done(), counts.skipped(), counts.parked(), counts.unknown()],
        }
    }

    /// Records that have any outcome.
    pub fn settled(self) -> i64 {
        self.outcomes.iter().sum()
    }
}

impl From<[i64; 5]> for CountSnapshot {
    fn from([received, outcomes @ ..]: [i64; 5]) -> Self {
        Self { received, outcomes }
    }
}

impl From<CountSnapshot> for [i64; 5] {
    fn from(CountSnapshot { received, outcomes: [done, skipped, parked, unknown] }: CountSnapshot) -> Self {
        [received, done, skipped, parked, unknown]
    }
}

/// Returns a snapshot of each flow in `counts`.
pub fn take_snapshots(counts: &Counts) -> CountSnapshots {
    counts.0.iter().map(|(flow, counts)| (flow.clone(), CountSnapshot::of(counts))).collect()
}

/// One minute's change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Minute {
    /// When it was last written.
    pub at: Timestamp,
    /// The totals before its first change.
    pub before: CountSnapshots,
    /// The totals after its last change.
    pub after: CountSnapshots,
}

fn sort_key(instant: Timestamp) -> String {
    instant.strftime("%FT%R").to_string()
}

pub(super) async fn record_minute(ledger: &Ledger, before: CountSnapshots, after: CountSnapshots) -> Result<()> {
    let (state, at) = (&*ledger.platform.state, ledger.now());
    let key = Key::new(PARTITION, sort_key(at));
    let before = stored::get::<Minute>(state, &key).await?.map_or(before, |(minute, _)| minute.before);
    stored::write_one(state, stored::put(key, &Minute { at, before, after }, Condition::Always, Some(at + KEPT)).0)
        .await
        .map(drop)
}

/// Returns the snapshots of the minutes after `start`, oldest first.
pub async fn read_since(platform: &Platform, start: Timestamp) -> Result<Vec<Minute>> {
    let items = platform.state.range(Range { after: Some(sort_key(start)), ..Range::of(PARTITION) }).await?;
    items.iter().map(stored::decode_item).collect()
}
