//! AWS's limits, enforced by both platforms so that local behaviour matches a deployment. Errors report sizes, never
//! keys or content, which may contain personal data.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use super::{Change, Error, Key, MAX_ITEM_BYTES, MAX_MESSAGE_BYTES, Range, Result, Write};

const MAX_PARTITION_BYTES: usize = 2048;
const MAX_SORT_BYTES: usize = 1024;
const MAX_FILE_KEY_BYTES: usize = 1024;
/// The largest object that one S3 call can store or copy.
const MAX_FILE_BYTES: u64 = 5 << 30;
const MAX_QUEUE_NAME_BYTES: usize = 80;
const MAX_VISIBILITY_TIMEOUT: Duration = Duration::from_hours(12);
const MAX_RECIPIENTS: usize = 50;

fn require(holds: bool, refusal: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Refused(refusal())) }
}

fn check_length(subject: &str, text: &str, least: usize, most: usize) -> Result<()> {
    require((least..=most).contains(&text.len()), || {
        format!("{subject} must have {least} to {most} bytes, not {}", text.len())
    })
}

pub fn check_key(key: &Key) -> Result<()> {
    check_length("a partition key", &key.partition, 1, MAX_PARTITION_BYTES)?;
    check_length("a sort key", &key.sort, 1, MAX_SORT_BYTES)
}

pub fn check_writes(writes: &[Write]) -> Result<()> {
    let mut seen = HashSet::with_capacity(writes.len());
    for Write { key, change, .. } in writes {
        check_key(key)?;
        require(seen.insert(key), || "a key appears twice in one batch of writes".into())?;
        if let Change::Put { value, .. } = change {
            check_length("this item's value", value, 0, MAX_ITEM_BYTES - key.partition.len() - key.sort.len())?;
        }
    }
    Ok(())
}

pub fn check_range(range: &Range) -> Result<()> {
    check_length("a partition key", &range.partition, 1, MAX_PARTITION_BYTES)?;
    check_length("the start of a range", range.start(), 0, MAX_SORT_BYTES)
}

pub fn check_queue(name: &str) -> Result<()> {
    check_length("a queue's name", name, 1, MAX_QUEUE_NAME_BYTES)?;
    require(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_'), || {
        format!("the queue name {name:?} may contain only letters, digits, hyphens and underscores")
    })
}

pub fn check_visibility_timeout(hold: Duration) -> Result<()> {
    require(hold <= MAX_VISIBILITY_TIMEOUT, || {
        format!("the visibility timeout must be at most {} seconds", MAX_VISIBILITY_TIMEOUT.as_secs())
    })
}

/// Validates `bodies`. Returns a result for each, and the valid bodies with their indexes.
pub fn validate_messages(queue: &str, bodies: Vec<String>, delay: Duration) -> (Vec<Result<()>>, Vec<(usize, String)>) {
    let check_delay =
        || require(delay <= super::MAX_MESSAGE_DELAY, || "a message can be delayed by at most 15 minutes".into());
    let results: Vec<_> =
        bodies.iter().map(|body| check_queue(queue).and(check_delay()).and_then(|()| check_body(body))).collect();
    let acceptable = bodies.into_iter().enumerate().filter(|(index, _)| results[*index].is_ok()).collect();
    (results, acceptable)
}

/// Checks the size and characters of `body`. SQS allows the same characters as XML 1.0.
fn check_body(body: &str) -> Result<()> {
    check_length("a message", body, 1, MAX_MESSAGE_BYTES)?;
    // The minimum is vectorised, and shows for our own JSON that there is nothing to search for.
    let is_forbidden = |byte: u8| byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r');
    let control = body.bytes().fold(u8::MAX, u8::min) < b' ' && body.bytes().any(is_forbidden);

    let noncharacter = !body.is_ascii() && body.contains(['\u{FFFE}', '\u{FFFF}']);
    require(!control && !noncharacter, || "a message contains a control character that SQS forbids".into())
}

pub fn check_file_key(key: &str) -> Result<()> {
    check_length("a file's key", key, 1, MAX_FILE_KEY_BYTES)?;
    require(!key.contains('\0') && key.split('/').all(|part| !matches!(part, "" | "." | "..")), || {
        "a file key must not contain a NUL, or a segment that is empty, \".\" or \"..\"".into()
    })
}

pub async fn check_upload(source: &Path) -> Result<()> {
    let metadata = tokio::fs::metadata(source).await;
    let size = metadata.map_err(|error| Error::failed(format!("read {}", source.display()), error))?.len();
    require(size <= MAX_FILE_BYTES, || format!("a file may have at most {MAX_FILE_BYTES} bytes, not {size}"))
}

/// Validates only the complete directory segments, because `prefix` may end anywhere in a key.
pub fn check_file_prefix(prefix: &str) -> Result<()> {
    check_length("a prefix", prefix, 0, MAX_FILE_KEY_BYTES)?;
    prefix.rsplit_once('/').map_or(Ok(()), |(directories, _)| check_file_key(directories))
}

pub fn check_recipients(recipients: &[String]) -> Result<()> {
    require((1..=MAX_RECIPIENTS).contains(&recipients.len()), || {
        format!("a mail must have 1 to {MAX_RECIPIENTS} recipients, not {}", recipients.len())
    })
}
