//! Streams inbox files of any size row by row.
//!
//! A file is first parsed in full, so that a malformed file is parked before it has any effect. Its rows are then
//! applied in batches, under a lease and with checkpoints; a row that fails permanently is parked individually.
//! Finally, the file moves to `archive/`.

mod held_rows;
mod parking;
mod processor;
mod progress;
mod rows;

use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ledger::id;
use crate::ledger::lease::Lease;
use crate::platform::{FileInfo, Platform};
use crate::runtime::approval::ProposedChange;
use crate::runtime::{FlowError, Result, Run, RunError};

pub use held_rows::discard;
pub use parking::{FileRejection, ParkedInput, park_file, replay, restore};
pub use processor::{preview_file, process_file};
pub use progress::{FileDisposition, Progress, get_partition, read_progress};
pub use rows::{Reader, Sink};

/// File name suffixes that upload clients use until the final rename.
const TEMPORARY: [&str; 8] = [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".writing", "~"];

/// A data file and its companion files, such as its `.cnt`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// The file with the rows.
    pub data: FileInfo,
    /// Files that are archived or parked with it.
    pub companions: Vec<FileInfo>,
}

impl Source {
    /// Creates a source without companion files.
    pub fn of(data: FileInfo) -> Self {
        Self { data, companions: Vec::new() }
    }

    /// Returns the data file's name without its directory.
    pub fn name(&self) -> &str {
        get_file_name(&self.data.key)
    }

    /// Returns an id that differs for each upload of a name, even with identical content.
    pub fn id(&self) -> String {
        let FileInfo { key, etag, modified, .. } = &self.data;
        id::digest(16, [key, &etag.0, &modified.to_string()])
    }

    /// Returns whether a worker currently holds the file's lease.
    pub async fn is_leased(&self, platform: &Platform) -> Result<bool> {
        Ok(Lease::is_held(platform, &lease_name(&self.id())).await?)
    }

    /// Returns the archive directory. Uses a subdirectory if a file of the same name is already archived.
    pub async fn get_archive_prefix(&self, run: &Run) -> Result<String> {
        let folder = format!("archive/{}/", run.flow());
        let is_taken = !run.platform().files.list(&build_archive_key(&folder, self.name())).await?.is_empty();
        Ok(if is_taken { format!("{folder}{}/", self.id()) } else { folder })
    }

    /// Returns whether the data file is unchanged since listing. The ETag is not enough: S3 derives it from content.
    async fn is_in_place(&self, platform: &Platform) -> Result<bool> {
        Ok(platform.files.list(&self.data.key).await?.contains(&self.data))
    }
}

/// Returns the key of the archived file `name` under `prefix`.
pub fn build_archive_key(prefix: &str, name: &str) -> String {
    format!("{prefix}{}", shorten_file_name(format!("PROCESSED-{name}")))
}

/// Replaces the middle of a `name` that is too long for a file system with a digest.
fn shorten_file_name(name: String) -> String {
    const MAX_NAME_BYTES: usize = 255;
    if name.len() <= MAX_NAME_BYTES {
        return name;
    }
    let (start, end) = (name.floor_char_boundary(180), name.ceil_char_boundary(name.len() - 50));
    format!("{}-{}-{}", &name[..start], id::digest(16, [&name]), &name[end..])
}

fn lease_name(file: &str) -> String {
    format!("file/{file}")
}

/// Returns the last path segment of `key`.
pub fn get_file_name(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

/// Returns whether `name` marks a processed, hidden or partially uploaded file.
pub fn is_ignored(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.is_empty()
        || ["processed", ".", "~"].iter().any(|start| name.starts_with(start))
        || TEMPORARY.iter().any(|ending| name.ends_with(ending))
}

/// The files in an inbox that are not ignored, oldest first.
pub async fn list_files(platform: &Platform, inbox: &str) -> Result<Vec<FileInfo>> {
    let mut files = platform.files.list(inbox).await?;
    files.retain(|file| !is_ignored(get_file_name(&file.key)));
    files.sort_by_key(|file| file.modified);
    Ok(files)
}

/// Like [`list_files`], but omits the files that `sftp-bridge` will decrypt.
pub async fn list_plaintext_files(run: &Run, inbox: &str) -> Result<Vec<FileInfo>> {
    let mut files = list_files(run.platform(), inbox).await?;
    files.retain(|file| !run.global_settings().has_pgp_key || strip_encryption_suffix(&file.key).is_none());
    Ok(files)
}

/// Returns `name` without its `.gpg`, `.pgp` or `.asc` suffix, or `None` if it has none.
pub fn strip_encryption_suffix(name: &str) -> Option<&str> {
    let (stem, suffix) = name.rsplit_once('.')?;
    ["gpg", "pgp", "asc"].iter().any(|known| known.eq_ignore_ascii_case(suffix)).then_some(stem)
}

/// One record of a file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Row<T> {
    /// The id of its file.
    pub file: std::sync::Arc<str>,
    /// Its zero-based index among the file's records.
    pub number: u64,
    /// Its line number.
    pub line: u64,
    /// The parsed record.
    pub record: T,
}

/// The outcome of applying a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RowOutcome {
    /// The row was applied.
    Done,
    /// The row was skipped, with this reason.
    Skipped(&'static str),
    /// The row failed permanently: the cause, and a detail without contact details or HR values.
    Parked(&'static str, String),
    /// The row awaits approval. The flow's discard handler must call [`discard`].
    Held {
        /// Why, without contact details or HR values. The rows of a batch with equal summaries form one request.
        summary: String,
        /// What the row would change.
        change: ProposedChange,
    },
    /// The row is retried in a later run.
    Waits,
}

/// The result of applying a batch of rows.
pub struct Applied {
    /// One outcome per row, in input order.
    pub row_outcomes: Vec<RowOutcome>,
    /// The error that left rows waiting; `None` if none are waiting or the deadline was reached.
    pub error: Option<RunError>,
}

/// A flow's file-specific processing logic.
#[async_trait]
pub trait Handler: Send + Sync {
    /// The record type. A parked row stores the entire record.
    type Record: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// The maximum number of rows per [`Handler::apply`] call.
    const BATCH: usize = 500;
    /// The number of batches applied concurrently. With 1, rows are applied in file order.
    const BATCHES_IN_FLIGHT: usize = 1;
    /// Whether [`Handler::preview`] sees every row before any is applied.
    const PREVIEWS: bool = false;

    /// Returns the reader for the file `name`. The reader runs on a dedicated thread, more than once per file.
    fn reader(&self, name: &str) -> Reader<Self::Record>;

    /// Inspects `rows` after the file has parsed successfully and before any row is applied.
    async fn preview(&self, _run: &Run, _rows: &[Row<Self::Record>]) -> Result<()> {
        Ok(())
    }

    /// Validates the file before any row is applied. A rejection parks the entire file.
    async fn validate_file(&self, _run: &Run, _source: &Source, _rows: u64) -> Result<Option<FileRejection>> {
        Ok(None)
    }

    /// Applies `rows`, which can be repeated after a crash. `stalled` is the time since the file last progressed.
    async fn apply(&self, run: &Run, rows: &[Row<Self::Record>], stalled: Duration) -> Result<Applied>;

    /// Runs after every row has an outcome and before the file is archived. It can be repeated after a crash.
    async fn conclude(&self, _run: &Run, _source: &Source, _progress: &Progress) -> Result<()> {
        Ok(())
    }
}

/// An error of this module.
#[derive(Debug, thiserror::Error)]
pub enum InboxError {
    /// A replayed file cannot return to its inbox.
    #[error("{key} is taken by another file; replay this one when that is done")]
    KeyTaken {
        /// The inbox key.
        key: String,
    },
    /// A second read of a file failed.
    #[error("cannot parse {name} after it passed validation: {cause}; check whether the settings changed")]
    ParseAfterValidation {
        /// The file name.
        name: String,
        /// The parse error.
        cause: crate::formats::Malformed,
    },
}

impl FlowError for InboxError {}
