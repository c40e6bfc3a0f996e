//! Output for flows that produce files or HTTP requests: each output is delivered once, in order.
//!
//! A batch is staged in a file, and one checkpoint write both advances the source position and references that file.
//! After a crash, the batch is either rebuilt from the source or resumed from the staged file, never both.
//! Requests that the endpoint has not accepted move to its backlog, which the checkpoint also references.

mod backlog;
mod dispatch;
mod endpoint;
mod request;
mod stage;

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::io::handover::RetryMarker;
use crate::ledger::lease::Lease;
use crate::ledger::{Checkpoint, Counts, Outcome, stored};
use crate::platform::{Change, Key, Overwrite, Version, Write};
use crate::runtime::{FlowError, Result, Run, RunError};
use backlog::{Backlog, PendingRequest};
use dispatch::Dispatcher;

pub use endpoint::{Endpoint, EndpointSettings};
pub use request::OutboundRequest;
pub use stage::{StaleStagedFiles, stage};

const MAX_CONCURRENT_WRITES: usize = 16;
const REPLAY_LEASE_TIMEOUT: Duration = Duration::from_secs(60);
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The checkpoint of a source whose records go to an output writer.
#[derive(Default, Serialize, Deserialize)]
pub struct OutputCheckpoint<T> {
    /// The flow's own position in its source.
    pub source: T,
    /// The number of batches staged so far. Output names include it, so that they sort in send order.
    pub batches: u64,
    staged: Option<Staged>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backlog_file: Option<String>,
    /// The content of `backlog_file`, once this invocation has tried to send it.
    #[serde(skip)]
    backlog: Option<Backlog>,
}

impl<T> OutputCheckpoint<T> {
    /// Fails if a request has failed, and waits without being parked. Call it last, so that the run reports it.
    pub fn take_failure(&mut self) -> Result<()> {
        let failure = self.backlog.take().and_then(|backlog| backlog.describe_failure());
        failure.map_or(Ok(()), |cause| Err(RunError::unavailable(endpoint::SYSTEM, cause)))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Staged {
    file: String,
    /// The indexes of the requests that release 0.1.0 finished, and how many of those it parked.
    finished: Vec<usize>,
    refused: i64,
}

/// Outputs that are staged and delivered together.
#[derive(Default, Serialize, Deserialize)]
pub struct OutputBatch {
    /// Names and contents for the outbox.
    pub files: Vec<(String, String)>,
    /// Requests for the endpoint.
    #[serde(rename = "parcels")]
    pub requests: Vec<OutboundRequest>,
    /// The number of source records that the batch represents. Unless it is 0, each request stands for one of them.
    pub records: i64,
    /// State items that are written if and only if the batch is committed, before the next batch is built.
    #[serde(default)]
    pub state_writes: Vec<StateWrite>,
}

/// A write of a state item. It is conditional, so that repeating it cannot undo a later one.
#[derive(Serialize, Deserialize)]
pub struct StateWrite {
    key: (String, String),
    expected_version: Option<i64>,
    value: String,
    expires: Timestamp,
}

impl StateWrite {
    /// Creates a write of `value` under `key`, whose item has `expected_version` or is absent.
    pub fn new(key: Key, expected_version: Option<Version>, value: &impl Serialize, expires: Timestamp) -> Self {
        let expected_version = expected_version.map(|version| version.0);
        Self { key: (key.partition, key.sort), expected_version, value: stored::encode(value), expires }
    }

    fn into_write(self) -> Write {
        let change = Change::Put { value: self.value, version: Version::fresh(), expires: Some(self.expires) };
        let condition = stored::require_version(self.expected_version.map(Version));
        Write { key: Key::new(self.key.0, self.key.1), condition, change }
    }
}

/// Writes files to an outbox, and requests to an optional HTTP endpoint.
pub struct OutputWriter {
    /// The directory under `outbox/`.
    pub outbox: &'static str,
    /// The destination of HTTP requests.
    pub endpoint: Option<Endpoint>,
    /// Writes files and sends requests one at a time, in order. Only then may requests have `parts`.
    pub is_strict: bool,
}

impl OutputWriter {
    /// Stores the new checkpoint position with `counts`, and delivers `batch`. Returns whether the source may go on.
    /// [`OutputWriter::flush`] must have returned `true` for the previous batch.
    pub async fn send<T>(
        &self,
        run: &Run,
        checkpoint: &mut Checkpoint<OutputCheckpoint<T>>,
        batch: OutputBatch,
        mut counts: Counts,
    ) -> Result<bool>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        if checkpoint.position.staged.is_some() {
            return Err(OutputError::BatchStaged.into());
        }
        if batch.files.is_empty() && batch.requests.is_empty() {
            counts.add_settled(run.flow(), &Outcome::Done, batch.records);
            return Ok(checkpoint.store(run.ledger(), counts).await.map(|()| true)?);
        }
        let (file, stale_files) = stage(run, &checkpoint.id(), &batch).await?;
        checkpoint.position.batches += 1;
        checkpoint.position.staged = Some(Staged { file, ..Staged::default() });
        counts.add_settled(run.flow(), &Outcome::Waiting, batch.records);
        checkpoint.store(run.ledger(), counts).await?;
        stale_files.delete(run).await?;
        self.deliver(run, checkpoint, batch, false).await
    }

    /// Delivers what earlier runs left staged or in the backlog. Returns whether the source may go on.
    pub async fn flush<T>(&self, run: &Run, checkpoint: &mut Checkpoint<OutputCheckpoint<T>>) -> Result<bool>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        let batch = match (&checkpoint.position.staged, &checkpoint.position.backlog) {
            (Some(Staged { file, .. }), _) => read_staged_file(run, file).await?,
            (None, Some(backlog)) if !backlog.is_modified && !backlog.is_full() => return Ok(true),
            (None, _) => OutputBatch::default(),
        };
        self.deliver(run, checkpoint, batch, true).await
    }

    /// Like [`OutputWriter::flush`], but fails unless the source may go on.
    pub async fn require_flushed<T>(&self, run: &Run, checkpoint: &mut Checkpoint<OutputCheckpoint<T>>) -> Result<()>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        if self.flush(run, checkpoint).await? { Ok(()) } else { Err(OutputError::ReplayInterrupted.into()) }
    }

    /// Resends the parked `requests`, which the runner has reopened, and then the requests that waited for them.
    pub async fn replay<T>(
        &self,
        run: &Run,
        checkpoint: &mut Checkpoint<OutputCheckpoint<T>>,
        requests: Vec<OutboundRequest>,
    ) -> Result<()>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        let mut backlog = read_backlog(run, checkpoint.position.backlog_file.clone()).await?;
        backlog.add_format_1_requests(run, requests).await?;
        checkpoint.position.backlog = Some(Backlog { is_modified: true, ..backlog });
        self.require_flushed(run, checkpoint).await
    }

    async fn deliver<T>(
        &self,
        run: &Run,
        checkpoint: &mut Checkpoint<OutputCheckpoint<T>>,
        batch: OutputBatch,
        is_retry: bool,
    ) -> Result<bool>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        if !batch.state_writes.is_empty() {
            run.platform().state.write(batch.state_writes.into_iter().map(StateWrite::into_write).collect()).await?;
        }
        let files = stream::iter(batch.files).map(|(name, content)| self.write_file(run, name, content, is_retry));
        files.buffered(if self.is_strict { 1 } else { MAX_CONCURRENT_WRITES }).try_collect::<()>().await?;

        let mut backlog = match checkpoint.position.backlog.take() {
            Some(backlog) => backlog,
            None => read_backlog(run, checkpoint.position.backlog_file.clone()).await?,
        };
        let Staged { finished, refused, .. } = checkpoint.position.staged.clone().unwrap_or_default();
        let (mut done_count, is_counted) = (batch.records - refused, batch.records > 0);
        for (_, request) in batch.requests.into_iter().enumerate().filter(|(index, _)| !finished.contains(index)) {
            backlog.requests.push(PendingRequest::new(request, is_counted));
            (backlog.is_modified, done_count) = (true, done_count - i64::from(is_counted));
        }
        let mut outage = None;
        if !backlog.requests.iter().all(PendingRequest::is_parked) {
            let mut dispatcher =
                Dispatcher::new(run, self.endpoint.as_ref().ok_or(OutputError::NoEndpoint)?, self.is_strict);
            dispatcher.send_backlog(&mut backlog).await;
            done_count += backlog::record_accepted(run, &dispatcher.accepted).await?;
            outage = dispatcher.outage;
        }
        commit_delivery(run, checkpoint, &mut backlog, done_count).await?;
        backlog.record_refusals(run).await?;
        if let Some(error) = outage {
            return Err(error);
        } else if backlog.is_full() && !run.should_stop() {
            let cause = backlog.describe_failure().unwrap_or("replay or discard the parked records".into());
            return Err(OutputError::BacklogFull { request_count: backlog.requests.len(), cause }.into());
        }
        let is_finished = backlog.requests.is_empty() || !run.should_stop();
        checkpoint.position.backlog = Some(backlog);
        Ok(is_finished)
    }

    /// Writes one outbox file. A retry skips a file that exists, and marks one that may already have been collected.
    async fn write_file(&self, run: &Run, name: String, content: String, is_retry: bool) -> Result<()> {
        let (files, key) = (&run.platform().files, format!("outbox/{}/{name}", self.outbox));
        let content = Bytes::from(content);
        if is_retry {
            match files.read(&key).await? {
                Some(existing) if existing == content => return Ok(()),
                Some(_) => return Err(OutputError::FileExists { key }.into()),
                None => RetryMarker::store(run, &key).await?,
            }
        }
        if files.write(&key, content.clone(), Overwrite::Never).await? || files.read(&key).await? == Some(content) {
            return Ok(());
        }
        Err(OutputError::FileExists { key }.into())
    }
}

/// Replaces the staged batch and the old backlog with `backlog`, and counts `done_count` records, in one write.
async fn commit_delivery<T>(
    run: &Run,
    checkpoint: &mut Checkpoint<OutputCheckpoint<T>>,
    backlog: &mut Backlog,
    done_count: i64,
) -> Result<()>
where
    T: Serialize + DeserializeOwned + Default,
{
    let (mut new_file, mut stale_files) = (None, None);
    if backlog.is_modified && !backlog.requests.is_empty() {
        (new_file, stale_files) =
            Some(stage(run, &format!("backlog-{}", checkpoint.id()), &backlog.requests).await?).unzip();
    }
    let mut old_files = Vec::from_iter(checkpoint.position.staged.take().map(|staged| staged.file));
    if std::mem::take(&mut backlog.is_modified) {
        old_files.extend(std::mem::replace(&mut checkpoint.position.backlog_file, new_file));
    }
    if !old_files.is_empty() || stale_files.is_some() {
        let mut counts = Counts::default();
        if done_count > 0 {
            counts.add_outcomes(run.flow(), &Outcome::Done, done_count);
        }
        checkpoint.store(run.ledger(), counts).await?;
    }
    for file in old_files {
        run.platform().files.delete(&file, None).await?;
    }
    match stale_files {
        Some(stale_files) => stale_files.delete(run).await,
        None => Ok(()),
    }
}

async fn read_backlog(run: &Run, file: Option<String>) -> Result<Backlog> {
    let Some(file) = file else { return Ok(Backlog::default()) };
    Backlog::resume(run, read_staged_file(run, &file).await?).await
}

async fn read_staged_file<T: DeserializeOwned>(run: &Run, file: &str) -> Result<T> {
    let content = run.platform().files.read(file).await?;
    Ok(stored::decode_file(file, &content.ok_or_else(|| crate::ledger::Error::Missing { location: file.into() })?)?)
}

/// Waits for the flow's own lease. A replay needs it to write to the flow's output.
pub async fn acquire_replay_lease(run: &Run) -> Result<Lease> {
    let deadline = run.now() + REPLAY_LEASE_TIMEOUT;
    loop {
        match run.lease(run.flow()).await? {
            Some(lease) => return Ok(lease),
            None if run.now() >= deadline || run.should_stop() => return Err(OutputError::ReplayInterrupted.into()),
            None => run.sleep_until(run.now() + LEASE_POLL_INTERVAL).await,
        }
    }
}

/// Parses a parked `input` as an outbound request. Returns `None` for a flow-specific record.
pub fn parse_parked_request(input: &RawValue) -> Option<OutboundRequest> {
    serde_json::from_str(input.get()).ok()
}

/// An error of this module.
#[derive(Debug, thiserror::Error)]
enum OutputError {
    #[error("an earlier batch is still staged")]
    BatchStaged,
    #[error("{key} already exists with other content; the output waits until that file is collected")]
    FileExists { key: String },
    #[error("requests are pending, but the settings no longer define an HTTP endpoint")]
    NoEndpoint,
    #[error("the output has stopped, because {request_count} requests wait for the receiver: {cause}")]
    BacklogFull { request_count: usize, cause: String },
    #[error("the replay did not finish, because the function is busy or stopping; replay again")]
    ReplayInterrupted,
}

impl FlowError for OutputError {}
