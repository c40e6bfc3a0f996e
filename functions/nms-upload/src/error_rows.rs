//! Rows that somebody else flagged `E`, such as OIC before the move, join the parked records.

use crate::ingest::{get_malformed_key, hash_text};
use std::collections::BTreeMap;

use tieline_shared::customer::{SourceRecord, keys};
use tieline_shared::ledger::parked::ParkedPayload;
use tieline_shared::ledger::{Batch, Checkpoint, CounterSpec, Counts, Entry};
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Result, Run};

use crate::NAME;
use crate::table::{Row, Table};

/// Takes one page a run, so that old errors never hold up new notices. Our own have their entries already.
pub async fn errors(run: &Run, table: &Table<'_>) -> Result<()> {
    let state = &*run.platform().state;
    let mut cursor = Checkpoint::<Option<i64>>::read(state, Key::new("cursor", "nms-upload/errors")).await?;
    let rows = table.page_flagged(run, 'E', cursor.position).await?;
    let Some(last) = rows.last().map(|row| row.id) else { return Ok(()) };
    let rows: BTreeMap<Key, Row> =
        rows.into_iter().map(|row| (Key::new(keys::source(&row.id.to_string()), "NMS"), row)).collect();
    let malformed_keys = rows.values().map(|row| get_malformed_key(&row.id.to_string(), &hash_text(row)));
    let keys: Vec<Key> = rows.keys().cloned().chain(malformed_keys).collect();
    let mut known = Entry::<SourceRecord>::read_committed(state, &keys).await?;
    let known_as_malformed = known.split_off(rows.len());
    let known = known.into_iter().zip(known_as_malformed).map(|(by_id, by_content)| by_id.or(by_content));
    let turns = rows.into_iter().zip(known).filter(|(_, known)| known.is_none()).map(|((key, row), _)| {
        let entry = Entry::new(key, SourceRecord { accounts: Vec::new(), content: String::new() });
        entry.park("flagged-e", ParkedPayload::new(row.id.to_string(), "something else flagged the row E", &row))
    });
    Batch::record(run.ledger(), &CounterSpec::of(NAME), turns.collect()).await?;
    cursor.position = Some(last);
    Ok(cursor.store(run.ledger(), Counts::default()).await?)
}
