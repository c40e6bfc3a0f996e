//! What is remembered of a person: which row last set each attribute, and what the leaver rule changed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tieline_shared::ledger::{id, stored};
use tieline_shared::platform::{Condition, Key, Write};
use tieline_shared::runtime::{Result, Run};

use crate::entry::Attributes;
use crate::groups::Reference;

const PEOPLE_PREFIX: &str = "directory/people";

/// The age of a row, by which rows are ordered.
#[derive(Clone, Serialize, Deserialize)]
pub struct RowVersion {
    pub as_of: Timestamp,
    pub name: String,
    pub file: String,
    pub row: u64,
}

impl RowVersion {
    fn is_after(&self, other: &Self) -> bool {
        match self.file == other.file {
            true => self.row > other.row,
            false => (self.as_of, &self.name) > (other.as_of, &other.name),
        }
    }
}

/// An entry as it was before the leaver rule changed it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PreviousEntry {
    pub dn: Option<String>,
    pub attributes: Attributes,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PersonSyncState {
    /// Rows may be partial, so age is kept by subject and not by person.
    #[serde(rename = "spoken")]
    subjects_by_row: Vec<(RowVersion, Vec<String>)>,
    /// Set while the person is a leaver.
    pub left: Option<PreviousEntry>,
    /// Whether a dropped file made the person a leaver, and no extract has agreed yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_locked_by_file: bool,
    /// The parent DN that the mapping last gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// Digests of HR's own identifiers of the person, by tag.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub source_ids: BTreeMap<String, String>,
    /// References that groups may still have, and must lose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale_references: Vec<Reference>,
}

impl PersonSyncState {
    pub fn key(person: &str) -> Key {
        build_sharded_key(PEOPLE_PREFIX, person)
    }

    /// Counts the imported people who are not leavers. The count may stop at `count_limit`.
    pub async fn count_active(run: &Run, count_limit: usize) -> Result<usize> {
        let mut count = 0;
        for shard in id::list_shards(PEOPLE_PREFIX).collect::<Vec<_>>() {
            let states = stored::list::<Self>(&*run.platform().state, &shard).await?;
            count += states.iter().filter(|(_, state)| state.left.is_none()).count();
            if count >= count_limit {
                break;
            }
        }
        Ok(count)
    }

    /// Returns whether any row of the person was imported.
    pub fn has_rows(&self) -> bool {
        !self.subjects_by_row.is_empty()
    }

    pub fn has_newer(&self, subject: &str, row_version: &RowVersion) -> bool {
        self.subjects_by_row
            .iter()
            .any(|(other, subjects)| other.is_after(row_version) && subjects.iter().any(|it| it == subject))
    }

    pub fn note(&mut self, row_version: RowVersion, subjects: Vec<String>) {
        self.subjects_by_row.iter_mut().for_each(|(_, earlier)| earlier.retain(|subject| !subjects.contains(subject)));
        self.subjects_by_row.push((row_version, subjects));
        let last_index = self.subjects_by_row.len() - 1;
        let rows = std::mem::take(&mut self.subjects_by_row).into_iter().enumerate();
        self.subjects_by_row =
            rows.filter(|(index, row)| *index == last_index || !row.1.is_empty()).map(|(_, row)| row).collect();
    }
}

/// A key that does not show `name`, in one of the shards of `prefix`.
pub fn build_sharded_key(prefix: &str, name: &str) -> Key {
    let id = id::digest(32, [name]);
    Key::new(id::get_shard(prefix, &id), id)
}

pub async fn read_all<T: DeserializeOwned>(run: &Run, keys: Vec<Key>) -> Result<Vec<Option<T>>> {
    let items = run.platform().state.get(&keys).await?;
    items.iter().map(|item| Ok(item.as_ref().map(stored::decode_item).transpose()?)).collect()
}

pub fn build_write(key: Key, value: &impl Serialize) -> Write {
    stored::put(key, value, Condition::Always, None).0
}

/// Needs no condition: the flow's lease admits one writer.
pub async fn store_writes(run: &Run, writes: Vec<Write>) -> Result<()> {
    run.confirm_leases()?;
    Ok(run.platform().state.write(writes).await.map(drop)?)
}
