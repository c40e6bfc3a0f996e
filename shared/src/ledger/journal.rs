//! Changes to the counts that the watchdog has not yet folded into the totals. Each is its own item, so none is hot.

use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CounterSpec, Counts, Ledger, Result, id, stored};
use crate::platform::{Condition, Key, Range, State, Version};

const PARTITION: &str = "receipt";

#[derive(Serialize, Deserialize)]
pub(super) enum JournalEntry {
    /// A format 1 batch whose worker has not closed it.
    #[serde(rename = "open")]
    Format1Batch { until: Timestamp, book: CounterSpec, keys: Vec<(String, String)> },
    #[serde(rename = "pledged")]
    Pending(PendingCounts),
    #[serde(rename = "closed")]
    Committed(Counts),
}

/// Counts that take effect if a checkpoint moves.
#[derive(Serialize, Deserialize)]
pub(super) struct PendingCounts {
    /// After this, their worker is taken to be dead.
    pub until: Timestamp,
    #[serde(rename = "cursor")]
    pub checkpoint: (String, String),
    /// The version that the checkpoint is to move from.
    pub from: i64,
    pub counts: Counts,
}

pub(super) fn get_key(id: &str) -> Key {
    Key::new(id::get_shard(PARTITION, id), id)
}

/// Lists every entry with its id and version.
pub(super) async fn list(state: &dyn State) -> Result<Vec<(String, Version, JournalEntry)>> {
    let shards = try_join_all(id::list_shards(PARTITION).map(|shard| state.range(Range::of(shard)))).await?;
    shards
        .into_iter()
        .flatten()
        .map(|item| stored::decode_item(&item).map(|entry| (item.key.sort, item.version, entry)))
        .collect()
}

/// Replaces the entry `id` with `counts`, unless it is no longer at `version`.
pub(super) async fn commit_counts(state: &dyn State, id: &str, version: Version, counts: Counts) -> Result<()> {
    let (write, _) = stored::put(get_key(id), &JournalEntry::Committed(counts), Condition::Is(version), None);
    stored::write_one(state, write).await.map(drop)
}

impl Ledger {
    /// Stores the counts of records that have no entry, such as duplicate posts.
    pub async fn add_counts(&self, counts: Counts) -> Result<()> {
        let (write, _) =
            stored::put(get_key(&id::generate()), &JournalEntry::Committed(counts.clone()), Condition::Absent, None);
        stored::write_one(&*self.platform.state, write).await?;
        self.observer.on_counts(&counts);
        Ok(())
    }
}
