//! The index of items whose partition ends in a hash.
//!
//! Such keys are random, so inserting each into a B-tree would rewrite one index page per item and commit. Instead a
//! write appends its entries to `new_slots`, each connection mirrors that table in memory, and the entries move to
//! `slots` in bulk. An entry is only a hint: a reader compares the key of the item that it names.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rusqlite::Connection;

use crate::platform::Key;

/// A partition's items share the upper bits of their slots.
const SORT_BITS: u32 = 15;
/// Bounds the time that a new process needs to read `new_slots`, and its memory, to about 10 ms and 3 MB.
const MAX_NEW_ENTRIES: usize = 128 * 1024;
const MAX_NEW_ROWS: i64 = 4096;

/// An item's slot and its row id.
pub type SlotEntry = [i64; 2];

/// Returns the slot range of a `partition` whose name ends in a hash. Stored items depend on this function and on
/// [`compute_slot`], so neither may change.
pub fn compute_slot_range(partition: &str) -> Option<RangeInclusive<i64>> {
    let hash: &[u8; 12] = partition.as_bytes().last_chunk()?;
    // Branchless, because random digits would cause mispredictions.
    let is_hex = hash.iter().fold(true, |is_hex, byte| is_hex & byte.is_ascii_hexdigit());
    let hash = hash.iter().fold(0u32, |hash, byte| hash << 4 | u32::from((byte & 0xf) + 9 * (byte >> 6)));
    let first = i64::from(hash) << SORT_BITS;
    is_hex.then(|| first..=first + (1 << SORT_BITS) - 1)
}

/// Returns the slot of `key`. Slots are not unique.
pub fn compute_slot(key: &Key) -> Option<i64> {
    let first = *compute_slot_range(&key.partition)?.start();
    let hash = key.sort.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    Some(first + i64::from(hash % (1 << SORT_BITS)))
}

/// One connection's copy of `new_slots`.
#[derive(Default)]
pub struct NewSlots {
    entries: BTreeSet<SlotEntry>,
    /// The id and the random nonce of the last row that was copied.
    last_row: Option<(i64, i64)>,
}

impl NewSlots {
    /// Updates the copy to the current transaction of `connection`. If its last row is gone, after a merge or a
    /// rollback in any process, it is read again whole.
    pub fn refresh(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        let mut has_row = connection.prepare_cached("SELECT 1 FROM new_slots WHERE id = ?1 AND nonce = ?2")?;
        if !self.last_row.map_or(Ok(true), |row| has_row.exists(row))? {
            *self = Self::default();
        }
        let mut select = connection.prepare_cached("SELECT id, nonce, entries FROM new_slots WHERE id > ?1")?;
        let (mut rows, mut last_row) = (select.query([self.last_row.map_or(0, |(id, _)| id)])?, self.last_row);
        let mut numbers = Vec::new();
        while let Some(row) = rows.next()? {
            last_row = Some((row.get(0)?, row.get(1)?));
            numbers.extend(row.get_ref(2)?.as_blob()?.as_chunks().0.iter().copied().map(i64::from_le_bytes));
        }
        let entries = numbers.as_chunks().0.iter().copied();
        match self.last_row {
            Some(_) => self.entries.extend(entries),
            None => self.entries = entries.collect(),
        }
        self.last_row = last_row;
        Ok(())
    }

    /// Lists the row ids of the new items in `slots`.
    pub fn list_ids(&self, slots: RangeInclusive<i64>) -> impl Iterator<Item = i64> {
        let entries = self.entries.range([*slots.start(), i64::MIN]..);
        entries.take_while(move |[slot, _]| slots.contains(slot)).map(|[_, id]| *id)
    }

    /// Indexes `entries`. The copy must have been refreshed in this transaction.
    pub fn append(&self, connection: &Connection, entries: &[SlotEntry]) -> rusqlite::Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        if self.entries.len() + entries.len() > MAX_NEW_ENTRIES || self.last_row >= Some((MAX_NEW_ROWS, i64::MIN)) {
            let first_id = self.entries.iter().chain(entries).map(|[_, id]| id).min();
            let merge = "INSERT OR IGNORE INTO slots SELECT slot, id FROM entries WHERE id >= ?1 AND slot IS NOT NULL \
                ORDER BY slot";
            connection.execute(merge, [first_id])?;
            return connection.execute_batch("DELETE FROM new_slots");
        }
        let bytes: Vec<u8> = entries.as_flattened().iter().flat_map(|number| number.to_le_bytes()).collect();
        let mut insert = connection.prepare_cached("INSERT INTO new_slots (nonce, entries) VALUES (?1, ?2)")?;
        insert.execute((fastrand::i64(..), bytes)).map(drop)
    }
}
