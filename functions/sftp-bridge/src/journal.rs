//! How far each unfinished transfer has come, so that the next run neither repeats nor drops it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::io::inbox::{self, FileRejection, ParkedInput};
use tieline_shared::ledger::parked::{ParkedPayload, UNREADABLE_PREFIX};
use tieline_shared::ledger::{Batch, CounterSpec, Entry, Outcome, id, stored};
use tieline_shared::platform::{Condition, Item, Key, Range, Version, WriteResult};
use tieline_shared::runtime::{Result, Run};

use crate::NAME;

/// The unfinished transfers out of one directory, by file name.
pub struct Journal<'a> {
    run: &'a Run,
    partition: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Nothing has reached the other side.
    Begun,
    /// The one call that hands the file over may have been made.
    Handing,
    /// The other side has the file; the original is not yet renamed or removed.
    Delivered,
}

#[derive(Serialize, Deserialize)]
pub struct Transfer {
    pub id: String,
    pub began: Timestamp,
    pub stage: Stage,
    /// Which version of the file it carries.
    source: String,
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    version: Option<Version>,
}

impl<'a> Journal<'a> {
    /// `directory` is an inbox, an outbox, or a server and a path on it.
    pub fn of(run: &'a Run, directory: &str) -> Self {
        Self { run, partition: format!("sftp/{directory}") }
    }

    pub async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.read(name).await?.is_some())
    }

    /// The unfinished transfer of this version of the file, or else a new one that is not stored yet.
    pub async fn transfer(&self, name: &str, source: String) -> Result<Transfer> {
        let (name, found) = (name.to_owned(), self.read(name).await?);
        Ok(match found {
            Some((transfer, version)) if transfer.source == source => {
                Transfer { name, version: Some(version), ..transfer }
            }
            other => {
                let version = other.map(|(_, version)| version);
                Transfer { id: id::generate(), began: self.run.now(), stage: Stage::Begun, source, name, version }
            }
        })
    }

    /// Fails if another worker has touched the transfer.
    pub async fn advance(&self, transfer: &mut Transfer, stage: Stage) -> Result<()> {
        transfer.stage = stage;
        let (write, version) =
            stored::put(self.key(&transfer.name), transfer, stored::require_version(transfer.version), None);
        if stored::write_one(&*self.run.platform().state, write).await? != WriteResult::Applied {
            return Err(tieline_shared::ledger::Error::LeaseLost { name: NAME.into() }.into());
        }
        transfer.version = Some(version);
        Ok(())
    }

    /// Records the delivery, and counts it once however often this is called.
    pub async fn record_delivery(&self, transfer: &mut Transfer) -> Result<()> {
        self.advance(transfer, Stage::Delivered).await?;
        let entry = Entry::new(Key::new(id::get_shard(NAME, &transfer.id), &transfer.id), transfer.name.clone());
        Ok(Batch::record(self.run.ledger(), &CounterSpec::of(NAME), vec![entry.transition_to(Outcome::Done)])
            .await
            .map(drop)?)
    }

    /// Returns every unfinished transfer.
    pub async fn list(&self) -> Result<Vec<Transfer>> {
        let items = self.run.platform().state.range(Range::of(&self.partition)).await?;
        let decode = |item: Item| {
            Ok(Transfer { version: Some(item.version), name: item.key.sort.clone(), ..stored::decode_item(&item)? })
        };
        items.into_iter().map(decode).collect()
    }

    /// Ends `transfer` with a parked record. A replay moves `files`, which are pairs of parked key and inbox key.
    pub async fn park(&self, transfer: Transfer, rejection: FileRejection, files: Vec<(String, String)>) -> Result<()> {
        let Transfer { id, name, .. } = &transfer;
        let key = Key::new(format!("{UNREADABLE_PREFIX}{}", inbox::get_partition(name)), id);
        let payload =
            ParkedPayload::new(name, format!("{name}: {}", rejection.detail), &ParkedInput::<()>::Files(files));
        let transitions = vec![Entry::new(key, ()).park(rejection.cause, payload)];
        Batch::record(self.run.ledger(), &CounterSpec::of(NAME), transitions).await?;
        self.close(transfer).await
    }

    pub async fn close(&self, transfer: Transfer) -> Result<()> {
        let write = stored::delete(self.key(&transfer.name), stored::require_version(transfer.version));
        Ok(stored::write_one(&*self.run.platform().state, write).await.map(drop)?)
    }

    /// Deletes the transfers whose original is gone, so that a later file of the same name starts a new one.
    pub async fn delete_orphans(&self, is_present: impl Fn(&str) -> bool) -> Result<()> {
        let state = &self.run.platform().state;
        let items = state.range(Range::of(&self.partition)).await?;
        let gone = items.into_iter().filter(|item| !is_present(&item.key.sort));
        let writes = gone.map(|item| stored::delete(item.key, Condition::Is(item.version))).collect();
        state.write(writes).await?;
        Ok(())
    }

    async fn read(&self, name: &str) -> Result<Option<(Transfer, Version)>> {
        Ok(stored::get(&*self.run.platform().state, &self.key(name)).await?)
    }

    fn key(&self, name: &str) -> Key {
        Key::new(&self.partition, name)
    }
}
