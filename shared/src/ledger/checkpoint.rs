//! A stored position that only moves from where it was read, together with its counts and log lines.
//!
//! The counts are stored as *pending* first. The checkpoint then names them as it moves, and they are marked committed
//! last. So whoever finds pending counts can tell from the checkpoint whether they took effect.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::journal::{self, JournalEntry, PendingCounts};
use super::lease::LEASE_DURATION;
use super::{Counts, Error, Ledger, Result, id, outcome_log, stored};
use crate::platform::{Condition, Item, Key, State, Version, WriteResult};

#[derive(Serialize, Deserialize)]
struct StoredCheckpoint<T> {
    position: T,
    /// The id of the counts of its last move.
    #[serde(rename = "pledge")]
    counts_id: Option<String>,
}

/// A stored position.
pub struct Checkpoint<T> {
    /// The position as last read or stored, or the default if there is none.
    pub position: T,
    /// When the stored item may be deleted. `None` means never.
    pub expires: Option<Timestamp>,
    key: Key,
    version: Option<Version>,
    /// The counts of the last move, which may still be pending.
    counts_id: Option<String>,
}

impl<T: Serialize + DeserializeOwned + Default> Checkpoint<T> {
    pub(super) fn new(key: Key, position: T) -> Self {
        Self { position, expires: None, key, version: None, counts_id: None }
    }

    /// Reads the checkpoint under `key`.
    pub async fn read(state: &dyn State, key: Key) -> Result<Self> {
        let item = state.get(std::slice::from_ref(&key)).await?.remove(0);
        item.map_or_else(|| Ok(Self::new(key, T::default())), Self::from_item)
    }

    /// Decodes `item`.
    pub fn from_item(item: Item) -> Result<Self> {
        let StoredCheckpoint { position, counts_id } = stored::decode_item(&item)?;
        Ok(Self { position, expires: None, key: item.key, version: Some(item.version), counts_id })
    }

    /// A digest of its key.
    pub fn id(&self) -> String {
        id::digest(16, [&self.key.partition, &self.key.sort])
    }

    /// Stores [`Checkpoint::position`] with `counts`. Fails if another worker has stored it since it was read. After
    /// one failure it always fails, so that the position cannot move on without the counts that were lost.
    pub async fn store(&mut self, ledger: &Ledger, counts: Counts) -> Result<()> {
        self.store_with_log(ledger, counts, &[]).await
    }

    pub(super) async fn store_with_log(&mut self, ledger: &Ledger, counts: Counts, log_lines: &[u8]) -> Result<()> {
        self.try_store(ledger, counts, log_lines).await.inspect_err(|_| self.version = Some(Version::fresh()))
    }

    async fn try_store(&mut self, ledger: &Ledger, counts: Counts, log_lines: &[u8]) -> Result<()> {
        let state = &*ledger.platform.state;
        if let Some(id) = self.counts_id.take()
            && let Some((JournalEntry::Pending(pending), version)) = stored::get(state, &journal::get_key(&id)).await?
        {
            journal::commit_counts(state, &id, version, pending.counts).await?;
        }
        if counts == Counts::default() {
            self.version = Some(self.put(state, &self.position, None).await?);
            return Ok(());
        }
        let from = match self.version {
            Some(version) => version,
            None => self.put(state, &T::default(), None).await?,
        };
        self.version = Some(from);
        let (id, checkpoint) = (id::generate(), (self.key.partition.clone(), self.key.sort.clone()));
        let pending =
            PendingCounts { until: ledger.now() + LEASE_DURATION, checkpoint, from: from.0, counts: counts.clone() };
        let (write, version) =
            stored::put(journal::get_key(&id), &JournalEntry::Pending(pending), Condition::Absent, None);
        outcome_log::store_pending(ledger, &id, log_lines, write).await?;

        let moved = self.put(state, &self.position, Some(id.clone())).await;
        if matches!(moved, Err(Error::LeaseLost { .. })) {
            // Had the write applied before it was overtaken, the other worker would have committed these counts.
            journal::commit_counts(state, &id, version, Counts::default()).await?;
        }
        self.version = Some(moved?);
        ledger.observer.on_counts(&counts);
        journal::commit_counts(state, &id, version, counts).await
    }

    fn put<'a>(
        &self,
        state: &'a dyn State,
        position: &T,
        counts_id: Option<String>,
    ) -> impl Future<Output = Result<Version>> + use<'a, T> {
        let condition = stored::require_version(self.version);
        let (write, version) =
            stored::put(self.key.clone(), &StoredCheckpoint { position, counts_id }, condition, self.expires);
        let lost = Error::LeaseLost { name: format!("the cursor {}", self.key.partition) };
        async move { if stored::write_one(state, write).await? == WriteResult::Applied { Ok(version) } else { Err(lost) } }
    }
}

/// Commits the pending counts `id` if their checkpoint moved, and otherwise commits empty counts.
pub(super) async fn resolve_pending(
    state: &dyn State,
    id: &str,
    version: Version,
    pending: PendingCounts,
) -> Result<()> {
    let (key, from) = (Key::new(pending.checkpoint.0, pending.checkpoint.1), Version(pending.from));
    let checkpoint = stored::get::<StoredCheckpoint<Box<RawValue>>>(state, &key).await?;
    // The worker may only be suspended. A new version keeps it from moving the checkpoint afterwards.
    if let Some((checkpoint, _)) = checkpoint.as_ref().filter(|(_, version)| *version == from) {
        let (fence, _) = stored::put(key, checkpoint, Condition::Is(from), None);
        if stored::write_one(state, fence).await? != WriteResult::Applied {
            return Ok(());
        }
    }
    let has_moved = checkpoint.is_some_and(|(checkpoint, _)| checkpoint.counts_id.as_deref() == Some(id));
    journal::commit_counts(state, id, version, if has_moved { pending.counts } else { Counts::default() }).await
}
