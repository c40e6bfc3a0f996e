//! Records that wait for longer than a queue can delay them, in files whose names hold the due time.

use crate::platform::FileInfo;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::envelope::{Attempts, Envelope};
use crate::ledger::{id, stored};
use crate::platform::{Overwrite, Platform};
use crate::runtime::{Result, Run};

const PREFIX: &str = "deferred/";
const MAX_CONCURRENT_REQUEUES: usize = 4;

/// A file of deferred records.
#[derive(Clone, Debug)]
pub struct DeferredFile {
    /// The pause subject that keeps the file waiting even when it is due.
    pub holder: String,
    /// When it is requeued.
    pub due: Timestamp,
    /// The queue that it returns to.
    pub queue: String,
    /// How many records it holds.
    pub records: u64,
    /// The minute of its first failure. `None` if it waits for a pause or for quiet hours.
    pub failing_since: Option<Timestamp>,
    /// When it was written.
    pub deferred_at: Timestamp,
    pub(super) key: String,
}

impl DeferredFile {
    fn from_file(FileInfo { key, modified, .. }: FileInfo) -> Option<Self> {
        let (holder, name) = key.strip_prefix(PREFIX)?.split_once('/')?;
        let [due, queue, records, since, _] = name.split('_').collect::<Vec<_>>()[..] else { return None };
        let due = Timestamp::from_millisecond(due.parse().ok()?).ok()?;
        let failing_since = since
            .parse()
            .ok()
            .filter(|&minute: &i64| minute > 0)
            .and_then(|minute| Timestamp::from_second(minute * 60).ok());
        Some(Self {
            failing_since,
            deferred_at: modified,
            holder: holder.to_owned(),
            due,
            queue: queue.to_owned(),
            records: records.parse().ok()?,
            key,
        })
    }
}

pub(super) async fn store(
    run: &Run,
    holder: &str,
    queue: &str,
    due: Timestamp,
    attempts: Attempts,
    records: &[Box<RawValue>],
) -> Result<()> {
    let key = format!(
        "{PREFIX}{holder}/{:013}_{queue}_{}_{}_{}.json",
        due.as_millisecond(),
        records.len(),
        attempts.since,
        id::generate()
    );
    run.platform()
        .files
        .write(&key, stored::encode(&Envelope { attempts, hops: 0, records }).into(), Overwrite::Always)
        .await?;
    Ok(())
}

/// Lists every deferred file.
pub async fn list(platform: &Platform) -> Result<Vec<DeferredFile>> {
    list_under(platform, PREFIX).await
}

/// Lists the deferred files of `holder`.
pub async fn list_held_by(platform: &Platform, holder: &str) -> Result<Vec<DeferredFile>> {
    list_under(platform, &format!("{PREFIX}{holder}/")).await
}

async fn list_under(platform: &Platform, prefix: &str) -> Result<Vec<DeferredFile>> {
    Ok(platform.files.list(prefix).await?.into_iter().filter_map(DeferredFile::from_file).collect())
}

/// Requeues `files` in order until the deadline. An error is returned only after every file has been tried.
pub async fn requeue_files(run: &Run, files: Vec<DeferredFile>) -> Result<()> {
    let results: Vec<_> =
        stream::iter(files).map(|file| requeue(run, file)).buffered(MAX_CONCURRENT_REQUEUES).collect().await;
    results.into_iter().collect()
}

/// A crash before the delete repeats the records, which the ledger deduplicates.
async fn requeue(run: &Run, file: DeferredFile) -> Result<()> {
    let platform = run.platform();
    if run.should_stop() {
        return Ok(());
    }
    let Some(content) = platform.files.read(&file.key).await? else { return Ok(()) };
    let Envelope { attempts, records, .. } = stored::decode_file::<Envelope<Vec<Box<RawValue>>>>(&file.key, &content)?;
    run.record_dry_run_effect(|| serde_json::json!({ "would": "wake", "queue": file.queue, "records": file.records }));
    run.queues().send(&file.queue, attempts, &records, std::time::Duration::ZERO).await.require_all()?;
    platform.files.delete(&file.key, None).await?;
    Ok(())
}
