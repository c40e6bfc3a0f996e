use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Row};

use super::database::Database;
use super::slot_index::{NewSlots, SlotEntry, compute_slot, compute_slot_range};
use crate::platform::{Change, Condition, Item, Key, Range, Result, State, Version, Write, WriteResult, limits};

/// State in the `entries` table.
pub struct Items {
    database: Arc<Database>,
    /// The two connections see different snapshots, so each has its own copy.
    reader_slots: Arc<Mutex<NewSlots>>,
    writer_slots: Arc<Mutex<NewSlots>>,
}

impl Items {
    pub fn new(database: Arc<Database>) -> Self {
        Self { database, reader_slots: Arc::default(), writer_slots: Arc::default() }
    }
}

#[async_trait]
impl State for Items {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Option<Item>>> {
        keys.iter().try_for_each(limits::check_key)?;
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut keys: Vec<_> =
            keys.iter().zip(0..).map(|(key, index)| (compute_slot(key), index, key.clone())).collect();
        let new_slots = self.reader_slots.clone();
        let get = move |connection: &Connection| {
            let (mut new_slots, mut items) = (new_slots.lock(), vec![None; keys.len()]);
            let mut finder = Finder::prepare(connection, &mut new_slots)?;
            // Sorted lookups read each index page only once.
            keys.sort_unstable_by_key(|(slot, ..)| *slot);
            for (slot, index, key) in keys {
                items[index] = finder.find_item(key, slot)?;
            }
            Ok(items)
        };
        self.database.read("read the state database", get).await
    }

    async fn write(&self, writes: Vec<Write>) -> Result<Vec<WriteResult>> {
        limits::check_writes(&writes)?;
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        let new_slots = self.writer_slots.clone();
        let write = move |connection: &Connection| {
            let mut new_slots = new_slots.lock();
            let mut writer = Writer::prepare(connection, &mut new_slots)?;
            let results = writes.into_iter().map(|write| writer.apply(write)).collect::<rusqlite::Result<_>>()?;
            writer.finder.new_slots.append(connection, &writer.inserted).map(|()| results)
        };
        self.database.write("write to the state database", write).await
    }

    async fn range(&self, range: Range) -> Result<Vec<Item>> {
        limits::check_range(&range)?;
        let new_slots = self.reader_slots.clone();
        let list = move |connection: &Connection| list_items(connection, &mut new_slots.lock(), &range);
        self.database.read("list the state database", list).await
    }
}

fn list_items(connection: &Connection, new_slots: &mut NewSlots, range: &Range) -> rusqlite::Result<Vec<Item>> {
    let (mut among, mut hints) = ("slot IS NULL AND coalesce(?4, ?5, ?6) IS NULL", (None, None, None));
    if let Some(slots) = compute_slot_range(&range.partition) {
        new_slots.refresh(connection)?;
        let new_ids = serde_json::Value::from_iter(new_slots.list_ids(slots.clone())).to_string();
        among = "id IN (SELECT id FROM slots WHERE slot BETWEEN ?4 AND ?5 UNION SELECT value FROM json_each(?6))";
        hints = (Some(*slots.start()), Some(*slots.end()), Some(new_ids));
    }
    let mut select = connection.prepare_cached(&format!(
        "SELECT sk, value, version FROM entries WHERE {among} AND pk = ?1 AND sk >= ?2 AND sk IS NOT ?3 ORDER BY sk"
    ))?;
    let mut rows = select.query((&range.partition, range.start(), &range.after, hints.0, hints.1, hints.2))?;
    let mut items = Vec::new();
    while items.len() < range.limit
        && let Some(row) = rows.next()?
    {
        let sort: String = row.get(0)?;
        if !sort.starts_with(&range.prefix) {
            break;
        }
        items.push(Item { key: Key::new(&range.partition, sort), value: row.get(1)?, version: Version(row.get(2)?) });
    }
    Ok(items)
}

struct Finder<'a> {
    new_slots: &'a NewSlots,
    by_id: CachedStatement<'a>,
    by_key: CachedStatement<'a>,
    ids_by_slot: CachedStatement<'a>,
}

impl<'a> Finder<'a> {
    fn prepare(connection: &'a Connection, new_slots: &'a mut NewSlots) -> rusqlite::Result<Self> {
        new_slots.refresh(connection)?;
        Ok(Self {
            new_slots,
            by_id: connection
                .prepare_cached("SELECT id, version, value FROM entries WHERE pk = ?1 AND sk = ?2 AND id = ?3")?,
            by_key: connection
                .prepare_cached("SELECT id, version, value FROM entries WHERE pk = ?1 AND sk = ?2 AND slot IS NULL")?,
            ids_by_slot: connection.prepare_cached("SELECT id FROM slots WHERE slot = ?1")?,
        })
    }

    fn find<T>(
        &mut self,
        key: &Key,
        slot: Option<i64>,
        read: fn(&Row) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Option<T>> {
        let Some(slot) = slot else { return self.by_key.query_row((&key.partition, &key.sort), read).optional() };
        let merged_ids = self.ids_by_slot.query_map([slot], |row| row.get(0))?;
        for id in self.new_slots.list_ids(slot..=slot).map(Ok).chain(merged_ids) {
            if let Some(found) = self.by_id.query_row((&key.partition, &key.sort, id?), read).optional()? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn find_item(&mut self, key: Key, slot: Option<i64>) -> rusqlite::Result<Option<Item>> {
        let found = self.find(&key, slot, |row| Ok((row.get(1)?, row.get(2)?)))?;
        Ok(found.map(|(version, value)| Item { key, value, version: Version(version) }))
    }
}

struct Writer<'a> {
    finder: Finder<'a>,
    insert: CachedStatement<'a>,
    update: CachedStatement<'a>,
    delete: CachedStatement<'a>,
    /// The keys of one batch are distinct, so its inserts need not be found until it ends.
    inserted: Vec<SlotEntry>,
}

impl<'a> Writer<'a> {
    fn prepare(connection: &'a Connection, new_slots: &'a mut NewSlots) -> rusqlite::Result<Self> {
        Ok(Self {
            finder: Finder::prepare(connection, new_slots)?,
            insert: connection.prepare_cached(
                "INSERT INTO entries (value, version, expires, pk, sk, slot) VALUES (?, ?, ?, ?, ?, ?)",
            )?,
            update: connection.prepare_cached("UPDATE entries SET value = ?, version = ?, expires = ? WHERE id = ?")?,
            delete: connection.prepare_cached("DELETE FROM entries WHERE id = ?")?,
            inserted: Vec::new(),
        })
    }

    fn apply(&mut self, Write { key, condition, change }: Write) -> rusqlite::Result<WriteResult> {
        let slot = compute_slot(&key);
        let found: Option<(i64, Version)> =
            self.finder.find(&key, slot, |row| Ok((row.get(0)?, Version(row.get(1)?))))?;
        let (id, version) = found.unzip();
        if condition != Condition::Always && condition != version.map_or(Condition::Absent, Condition::Is) {
            return Ok(WriteResult::after_failed_condition(&change, self.finder.find_item(key, slot)?));
        }
        match (change, id) {
            (Change::Put { value, version, expires }, Some(id)) => {
                self.update.execute((value, version.0, expires.map(|instant| instant.as_second()), id))?;
            }
            (Change::Put { value, version, expires }, None) => {
                let expires = expires.map(|instant| instant.as_second());
                let id = self.insert.insert((value, version.0, expires, &key.partition, &key.sort, slot))?;
                self.inserted.extend(slot.map(|slot| [slot, id]));
            }
            (Change::Delete, id) => _ = self.delete.execute([id])?,
        }
        Ok(WriteResult::Applied)
    }
}
