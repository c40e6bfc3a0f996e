//! Reads the snapshot of HR that `hr-extract` writes during the directory search.

use std::fs::File;
use std::io::Seek;
use std::time::Duration;

use tieline_shared::formats::Malformed;
use tieline_shared::hr::directory::reconciliation::build_snapshot_key;
use tieline_shared::hr::directory::{TaggedRecord, dat};
use tieline_shared::io::inbox::Sink;
use tieline_shared::runtime::{Result, Run, RunError};
use tokio::sync::mpsc;

use super::ReconcileError;

/// Few enough that mapping a batch does not stall the search.
const BATCH_RECORDS: usize = 200;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

type Batch = Result<Vec<TaggedRecord>, Malformed>;

pub struct Snapshot(File);

impl Snapshot {
    /// Waits until the snapshot `id` exists, opens it, and deletes it from the file store.
    pub async fn take(run: &Run, id: &str) -> Result<Self> {
        let (files, key, started) = (&run.platform().files, build_snapshot_key(id), run.now());
        while files.list(&key).await?.is_empty() && !run.should_stop() {
            let interval = run.now().duration_since(started).unsigned_abs() / 20;
            run.sleep_until(run.now() + interval.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
        }
        let opened = files.open(&key).await?.ok_or(ReconcileError::MissingSnapshot { key: key.clone() })?;
        files.delete(&key, None).await?;
        Ok(Self(opened.content))
    }

    /// Starts parsing from the first record, on a thread.
    pub fn read_batches(&self) -> Result<Batches> {
        let mut file = self.0.try_clone().map_err(RunError::from_temporary_file)?;
        file.rewind().map_err(RunError::from_temporary_file)?;
        let (sender, receiver) = mpsc::channel(4);
        std::thread::spawn(move || {
            let mut sink = BatchSink { records: Vec::new(), sender };
            let result = dat::reader("", Default::default())(file, &mut sink);
            let _ = sink.sender.blocking_send(result.map(|()| sink.records));
        });
        Ok(Batches(receiver))
    }
}

pub struct Batches(mpsc::Receiver<Batch>);

impl Batches {
    pub async fn read_next(&mut self) -> Result<Option<Vec<TaggedRecord>>> {
        Ok(self.0.recv().await.transpose().map_err(|cause| ReconcileError::MalformedSnapshot { cause })?)
    }
}

struct BatchSink {
    records: Vec<TaggedRecord>,
    sender: mpsc::Sender<Batch>,
}

impl Sink<TaggedRecord> for BatchSink {
    fn push(&mut self, _: u64, record: &mut dyn FnMut() -> TaggedRecord) -> bool {
        self.records.push(record());
        self.records.len() < BATCH_RECORDS || self.sender.blocking_send(Ok(std::mem::take(&mut self.records))).is_ok()
    }
}
