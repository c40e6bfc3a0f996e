//! Closes the batches that a format 1 worker left open: counts the changes that it made, and makes its claims unknown.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::journal::{self, JournalEntry};
use super::{Batch, Checkpoint, CounterSpec, Counts, Entry, Ledger, Outcome, Result, stored};
use crate::platform::{Condition, Key, Version, WriteResult};

const PARTITION: &str = "receipt-abandoned";
const RETENTION: Duration = Duration::from_hours(7 * 24);

/// Keeps a recovery that is repeated after a crash from counting a change twice.
#[derive(Default, Serialize, Deserialize)]
struct RecoveryState {
    book: CounterSpec,
    keys: Vec<(String, String)>,
    /// For each key, the millisecond of the last change that is counted.
    counted: Vec<i64>,
    since: Timestamp,
    due: Timestamp,
}

pub(super) async fn close_batch(
    ledger: &Ledger,
    id: &str,
    version: Version,
    counter: CounterSpec,
    keys: Vec<(String, String)>,
) -> Result<()> {
    let (state, now) = (&*ledger.platform.state, ledger.now());
    // A new version keeps a worker that is only suspended from closing it too.
    let open = JournalEntry::Format1Batch { until: now, book: counter.clone(), keys: keys.clone() };
    let (fence, version) = stored::put(journal::get_key(id), &open, Condition::Is(version), None);
    if stored::write_one(state, fence).await? != WriteResult::Applied {
        return Ok(());
    }
    let item_keys: Vec<Key> = keys.iter().map(|(partition, sort)| Key::new(partition, sort)).collect();
    let read_entries = || Entry::<Box<RawValue>>::read(state, &item_keys);
    let claimed =
        read_entries().await?.into_iter().flatten().filter(|entry| entry.format_1_claim.as_deref() == Some(id));
    Batch::record(ledger, &counter, claimed.map(|entry| entry.transition_to(Outcome::Unknown)).collect()).await?;

    let mut recovery = Checkpoint::<RecoveryState>::read(state, Key::new(PARTITION, id)).await?;
    if recovery.position.keys.is_empty() {
        recovery.position = RecoveryState {
            book: counter.clone(),
            counted: vec![i64::MIN; keys.len()],
            keys,
            since: now,
            due: Timestamp::MAX,
        };
    }
    let mut counts = Counts::default();
    for (entry, counted) in read_entries().await?.into_iter().zip(&mut recovery.position.counted) {
        let (changes, counted_before) = (entry.map_or_else(Vec::new, |entry| entry.changes), *counted);
        for (index, change) in changes.iter().enumerate() {
            if change.by == id && change.at.as_millisecond() > counted_before {
                counts.add_change(&counter, changes[..index].last(), change);
                *counted = change.at.as_millisecond().max(*counted);
            }
        }
    }
    recovery.expires = Some(now + RETENTION);
    recovery.store(ledger, counts).await?;
    journal::commit_counts(state, id, version, Counts::default()).await
}
