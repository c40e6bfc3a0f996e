//! The outcome log: a line for each outcome, in immutable gzipped JSON Lines under `outcomes/FAMILY/YYYY/MM/DD/`.
//!
//! A commit stores its lines as one gzip member beside its pending counts. The watchdog concatenates the members of
//! committed counts into a file before it folds them. A crash in between repeats lines, so readers drop repeats.

use std::collections::BTreeMap;
use std::io::{Read, Write as _};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::stored::Unreadable;
use super::{Error, Ledger, Outcome, Result, Transition, id, stored};
use crate::platform::{self, Condition, Key, Overwrite, Platform, Write};

/// DynamoDB bills each kilobyte of a put and of a delete, so a larger gzip member costs less as a file.
const MAX_INLINE_BYTES: usize = 4096;
const MAX_CONCURRENT_FILES: usize = 16;

/// One line of the log.
#[derive(Serialize, Deserialize)]
pub struct LogLine<S, T> {
    /// When the outcome was committed, in milliseconds since 1970.
    pub at: i64,
    /// The flow that the record belongs to.
    pub flow: S,
    /// The partition and the sort key of the record's ledger item.
    pub key: [S; 2],
    /// The outcome, with its reason or cause.
    pub outcome: Outcome,
    /// How many records it passed to the next flow.
    pub passed: u32,
    /// What the ledger remembers of the record.
    pub record: T,
}

/// Lines that wait for the watchdog.
#[derive(Serialize, Deserialize)]
struct PendingLines {
    family: String,
    /// A gzip member, in base64. `None` if it is in a file.
    gzip: Option<String>,
}

pub(super) fn write_line<T: Serialize>(lines: &mut Vec<u8>, now: Timestamp, flow: &str, transition: &Transition<T>) {
    let Transition { entry, outcome, passed, .. } = transition;
    let key = [entry.key.partition.as_str(), &entry.key.sort];
    let line = LogLine {
        at: now.as_millisecond(),
        flow,
        key,
        outcome: outcome.clone(),
        passed: *passed,
        record: &entry.record,
    };
    stored::write_json(lines, &line);
    lines.push(b'\n');
}

fn get_key(commit_id: &str) -> Key {
    Key::new(format!("log/{commit_id}"), "lines")
}

/// The prefix of the files of `family` that hold pending lines.
pub fn get_pending_prefix(family: &str) -> String {
    format!("staged/outcomes/{family}/")
}

fn get_file_key(family: &str, commit_id: &str) -> String {
    format!("{}{commit_id}.gz", get_pending_prefix(family))
}

/// Stores `lines` for the commit `commit_id`, together with `counts_write`, which leads the watchdog to them.
pub(super) async fn store_pending(ledger: &Ledger, commit_id: &str, lines: &[u8], counts_write: Write) -> Result<()> {
    let (mut writes, mut file_content) = (vec![counts_write], None);
    if !lines.is_empty() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let gzip = encoder
            .write_all(lines)
            .and_then(|()| encoder.finish())
            .map_err(|error| platform::Error::failed("compress log lines", error))?;
        let inline = (gzip.len() <= MAX_INLINE_BYTES).then(|| BASE64_STANDARD.encode(&gzip));
        file_content = inline.is_none().then_some(gzip);
        let (pending, expires) =
            (PendingLines { family: ledger.family.into(), gzip: inline }, ledger.now() + ledger.retention);
        writes.push(stored::put(get_key(commit_id), &pending, Condition::Absent, Some(expires)).0);
    }
    ledger.platform.state.write(writes).await?;
    if let Some(content) = file_content {
        ledger.platform.files.write(&get_file_key(ledger.family, commit_id), content.into(), Overwrite::Always).await?;
    }
    Ok(())
}

/// Writes the lines of those `commits` that took effect to the log, and deletes the pending lines of all.
pub(super) async fn flush(ledger: &Ledger, commits: &[(&str, bool)]) -> Result<()> {
    let items = ledger.platform.state.get(&commits.iter().map(|(id, _)| get_key(id)).collect::<Vec<_>>()).await?;
    let (mut files, mut deletes) = (BTreeMap::<String, Vec<u8>>::new(), Vec::new());
    let (mut pending_files, mut reads) = (Vec::new(), Vec::new());
    for (item, &(commit_id, is_committed)) in items.into_iter().zip(commits) {
        let Some(item) = item else { continue };
        let PendingLines { family, gzip } = stored::decode_item(&item)?;
        let file_key = get_file_key(&family, commit_id);
        pending_files.extend(gzip.is_none().then(|| file_key.clone()));
        match gzip {
            _ if !is_committed => {}
            Some(gzip) => BASE64_STANDARD
                .decode_vec(gzip, files.entry(family).or_default())
                .map_err(|_| build_unreadable(&item.key.partition))?,
            None => {
                reads.push(async move { ledger.platform.files.read(&file_key).await.map(|content| (family, content)) })
            }
        }
        deletes.push(stored::delete(item.key, Condition::Always));
    }
    let mut reads = stream::iter(reads).buffered(MAX_CONCURRENT_FILES);
    while let Some((family, content)) = reads.try_next().await? {
        // A pending file is missing only if an earlier flush logged it, and ended before it deleted the item.
        if let Some(content) = content {
            files.entry(family).or_default().extend_from_slice(&content);
        }
    }
    for (family, content) in files {
        let key = format!(
            "{}{}-{}.jsonl.gz",
            get_day_prefix(&family, ledger.now()),
            ledger.now().strftime("%H%M%S"),
            id::generate()
        );
        ledger.platform.files.write(&key, content.into(), Overwrite::Always).await?;
    }
    let file_deletes: Vec<_> = pending_files.iter().map(|key| ledger.platform.files.delete(key, None)).collect();
    stream::iter(file_deletes).buffer_unordered(MAX_CONCURRENT_FILES).try_collect::<Vec<_>>().await?;
    Ok(ledger.platform.state.write(deletes).await.map(drop)?)
}

/// The prefix of the files of `family` that were written on the UTC day of `instant`. Their names start with `HHMMSS`.
pub fn get_day_prefix(family: &str, instant: Timestamp) -> String {
    format!("outcomes/{family}/{}/", instant.strftime("%Y/%m/%d"))
}

/// Reads the lines of `flow` in the log file `key`.
pub async fn read_lines<T: DeserializeOwned>(
    platform: &Platform,
    key: &str,
    flow: &str,
) -> Result<Vec<LogLine<String, T>>> {
    let (content, mut text) = (platform.files.read(key).await?.unwrap_or_default(), String::new());
    MultiGzDecoder::new(&*content).read_to_string(&mut text).map_err(|_| build_unreadable(key))?;
    // A quote inside a value is escaped, and no record has a field of this name.
    let field = format!("\"flow\":\"{flow}\"");
    text.lines()
        .filter(|line| line.contains(&field))
        .map(|line| serde_json::from_str(line).map_err(|_| build_unreadable(key)))
        .collect()
}

fn build_unreadable(location: &str) -> Error {
    Error::Unreadable { location: location.into(), source: Unreadable::Foreign(0) }
}
