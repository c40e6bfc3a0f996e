//! The schema of `state.db` and its connection settings.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

use super::disk;
use crate::platform::Cause;

/// The statements that lead from each format to the next. Format 0 is an empty file.
const MIGRATIONS: [&str; 2] = [FORMAT_1, FORMAT_2];

/// Items are in insertion order, and updates touch no index. For that reason `expires` is not indexed.
///
/// Bodies have their own table because SQLite rewrites a whole row to change one column.
const FORMAT_1: &str = "
    CREATE TABLE items (
        id INTEGER PRIMARY KEY,
        slot INTEGER,
        pk TEXT NOT NULL,
        sk TEXT NOT NULL,
        version INTEGER NOT NULL,
        expires INTEGER,
        value TEXT NOT NULL
    ) STRICT;
    CREATE UNIQUE INDEX items_by_key ON items (pk, sk) WHERE slot IS NULL;
    CREATE INDEX items_by_slot ON items (slot) WHERE slot IS NOT NULL;

    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        queue TEXT NOT NULL,
        held_until INTEGER NOT NULL DEFAULT 0,
        receives INTEGER NOT NULL DEFAULT 0,
        receipt INTEGER NOT NULL DEFAULT 0
    ) STRICT;
    CREATE INDEX messages_by_queue ON messages (queue, held_until);
    CREATE TABLE bodies (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;";

/// Adds the tables of [`slot_index`](super::slot_index). The items' table is renamed, so that a format 1 process that
/// is still running fails instead of adding items that no index names.
const FORMAT_2: &str = "
    CREATE TABLE slots (slot INTEGER, id INTEGER, PRIMARY KEY (slot, id)) STRICT, WITHOUT ROWID;
    CREATE TABLE new_slots (id INTEGER PRIMARY KEY, nonce INTEGER NOT NULL, entries BLOB NOT NULL) STRICT;
    INSERT INTO slots SELECT slot, id FROM items WHERE slot IS NOT NULL ORDER BY slot;
    DROP INDEX items_by_slot;
    ALTER TABLE items RENAME TO entries;
    CREATE TRIGGER delete_slot AFTER DELETE ON entries WHEN old.slot IS NOT NULL BEGIN
        DELETE FROM slots WHERE slot = old.slot AND id = old.id;
    END;";

/// A WAL checkpoint every 64 MiB copies each page once, however many commits changed it.
const WRITER: &str = "
    PRAGMA page_size = 4096;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA cache_size = -8192;
    PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 16384;
    PRAGMA journal_size_limit = 134217728;";

/// Every commit invalidates a reader's cache, so a large cache would be wasted.
const READER: &str = "PRAGMA query_only = ON; PRAGMA cache_size = -2048;";

/// Opens the writing connection, creating the file or migrating its tables if necessary.
pub fn open_writer(path: &Path) -> Result<Connection, Cause> {
    // Lock the directory: SQLite does not retry on contention when it switches a new file to WAL.
    let _alone = disk::lock(disk::get_parent_directory(path))?;
    // SQLite creates its `-wal` and `-shm` files with this file's mode and owner. Never open an existing file here:
    // closing it would release the POSIX locks of this process's other connections.
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Ok(file) => disk::inherit_owner(&file, path).and_then(|()| disk::sync_parent_directory(path))?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    configure_writer(connect(path)?)
}

pub fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    let connection = connect(path)?;
    connection.execute_batch(READER)?;
    Ok(connection)
}

pub fn open_in_memory() -> Result<Connection, Cause> {
    configure_writer(Connection::open_in_memory()?)
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_handler(Some(wait_for_lock))?;
    Ok(connection)
}

/// The busy handler: polls every 1 ms for about a minute. SQLite's backoff would miss a busy writer's short gaps.
fn wait_for_lock(attempts: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    attempts < 60_000
}

fn configure_writer(connection: Connection) -> Result<Connection, Cause> {
    let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let newest = MIGRATIONS.len();
    let Some(migrations) = MIGRATIONS.get(format as usize..) else {
        return Err(format!("a newer tieline wrote it (format {format}; this one reads {newest}), so upgrade").into());
    };
    connection.execute_batch(WRITER)?;
    connection.set_prepared_statement_cache_capacity(32);
    if !migrations.is_empty() {
        let migrations = migrations.concat();
        connection.execute_batch(&format!("BEGIN IMMEDIATE; {migrations} PRAGMA user_version = {newest}; COMMIT;"))?;
    }
    Ok(connection)
}
