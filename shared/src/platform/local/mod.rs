//! The platform in one directory: durable, and safe to share between processes on one machine.
//!
//! | Path | Holds |
//! |---|---|
//! | `state.db` | state and queues |
//! | `files/` | files, with operator mail under `files/mail/` |
//! | `.staging/` | files that are still being written |

mod database;
mod disk;
mod files;
mod mail;
mod queues;
mod schema;
mod slot_index;
mod state;
mod sweep;

use std::path::Path;
use std::sync::Arc;

use super::{Clock, Error, Platform, Result};
use database::Database;

const DATABASE_FILE: &str = "state.db";
/// The directories under `files/` that only flows create.
const WRITTEN_DIRECTORIES: [&str; 7] = ["archive", "deferred", "keys", "mail", "outbox", "parked", "staged"];

/// Opens the site in `dir`, creating any missing files with owner-only permissions.
/// Fails if [`is_database_lost`].
pub fn open(dir: &Path, clock: Clock) -> Result<Platform> {
    refuse_lost_database(dir)?;
    open_or_reset(dir, clock)
}

/// Whether `state.db` is missing or empty although flows have written to `files/`. Continuing would repeat sends.
pub fn is_database_lost(dir: &Path) -> bool {
    // The database is created before any file is written, so checking it last cannot race with a first start.
    let mut entries = std::fs::read_dir(dir.join("files")).into_iter().flatten().flatten();
    entries.any(|entry| WRITTEN_DIRECTORIES.iter().any(|name| entry.file_name() == *name))
        && match dir.join(DATABASE_FILE).metadata() {
            Ok(metadata) => metadata.len() == 0,
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        }
}

fn refuse_lost_database(dir: &Path) -> Result<()> {
    let cause = "it is missing or empty, but files/ has been used; restore it from a backup, or run `tieline reset state` \
        to continue without the record of what was sent";
    match is_database_lost(dir) {
        true => Err(Error::failed(format!("open {}", dir.join(DATABASE_FILE).display()), cause)),
        false => Ok(()),
    }
}

/// Like [`open`], but replaces a lost database with an empty one.
pub fn open_or_reset(dir: &Path, clock: Clock) -> Result<Platform> {
    let files = files::LocalFileStore::new(dir, clock.clone());
    files.prepare().map_err(|error| Error::failed(format!("prepare the directory {}", dir.display()), error))?;
    assemble(dir, Database::on_disk(&dir.join(DATABASE_FILE), clock.clone()), clock)
}

/// Like [`open`], but creates nothing: without a `state.db`, state and queues are empty and in memory.
pub fn open_existing(dir: &Path, clock: Clock) -> Result<Platform> {
    refuse_lost_database(dir)?;
    let path = dir.join(DATABASE_FILE);
    let database = match path.try_exists() {
        Ok(true) => Database::on_disk(&path, clock.clone()),
        Ok(false) => Database::in_memory(clock.clone()),
        Err(error) => Err(error.into()),
    };
    assemble(dir, database, clock)
}

fn assemble(dir: &Path, database: std::result::Result<Database, super::Cause>, clock: Clock) -> Result<Platform> {
    let database =
        database.map_err(|cause| Error::failed(format!("open {}", dir.join(DATABASE_FILE).display()), cause))?;
    let database = Arc::new(database);
    let files = Arc::new(files::LocalFileStore::new(dir, clock.clone()));
    Ok(Platform {
        state: Arc::new(state::Items::new(database.clone())),
        queues: Arc::new(queues::Messages { database, clock: clock.clone() }),
        mail: Arc::new(mail::MailDirectory { files: files.clone(), clock: clock.clone() }),
        files,
        clock,
    })
}
