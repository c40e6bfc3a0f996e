//! Processes one file under its lease.

use std::fs::File;
use std::io;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::json;

use super::parking::{self, FileRejection};
use super::progress::{FileDisposition, Progress, read_progress};
use super::rows::BatchReader;
use super::{Applied, Handler, Row, RowOutcome, Source, build_archive_key, get_file_name, get_partition, lease_name};
use crate::io::inbox::InboxError;
use crate::ledger::lease::Lease;
use crate::ledger::{Checkpoint, Counts, Outcome};
use crate::platform::{self, Range};
use crate::runtime::alerts::Kind;
use crate::runtime::{Result, Run};

/// The checkpoint interval. It bounds both the work repeated after a crash and the checkpoint's write rate.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

struct FileProcessor<'a, H> {
    run: &'a Run,
    handler: &'a H,
    source: &'a Source,
    cursor: Checkpoint<Progress>,
    /// Count changes since the last checkpoint.
    counts: Counts,
}

/// Processes `source` until it is finished or the deadline nears. Returns whether a later file may start.
pub async fn process_file<H: Handler>(run: &Run, handler: &H, source: &Source) -> Result<bool> {
    let Some(lease) = run.lease(&lease_name(&source.id())).await? else { return Ok(false) };
    run.group_parked_mail();
    let work = async {
        let mut cursor = read_progress(run.platform(), source).await?;
        cursor.expires = Some(run.now() + run.global_settings().history);
        FileProcessor { run, handler, source, cursor, counts: Counts::default() }.go().await
    };
    lease.during(Box::pin(work)).await
}

/// Passes the rows of `source` to [`Handler::preview`], and leaves the file in its inbox. A parse error only ends the
/// preview; [`process_file`] reports it.
pub async fn preview_file<H: Handler>(run: &Run, handler: &H, source: &Source) -> Result<()> {
    let Some(opened) = run.platform().files.open(&source.data.key).await? else { return Ok(()) };
    let reader = handler.reader(source.name());
    let mut reading = BatchReader::start(&opened.content, &source.id(), reader, H::BATCH, Some(Default::default()))?;
    while let Some(rows) = reading.next().await {
        handler.preview(run, &rows).await?;
    }
    Ok(())
}

impl<H: Handler> FileProcessor<'_, H> {
    async fn go(mut self) -> Result<bool> {
        let (run, source) = (self.run, self.source);
        if self.cursor.position.ending.is_none() {
            let opened = match run.platform().files.open(&source.data.key).await {
                Err(error) if is_permission_denied(&error) => {
                    return parking::report_inaccessible(run, source).await.map(|()| true);
                }
                result => result?,
            };
            // A changed ETag means a different file, which the next listing finds.
            let Some(opened) = opened.filter(|opened| opened.etag == source.data.etag) else { return Ok(true) };
            if self.cursor.position.flow.is_empty() {
                parking::clear_inaccessible(run, source).await?;
                self.cursor.position = Progress {
                    flow: run.flow().into(),
                    key: source.data.key.clone(),
                    started: run.now(),
                    moved: run.now(),
                    ..Progress::default()
                };
            }
            // Fencing write: a previous worker whose lease expired can no longer update the checkpoint.
            self.checkpoint().await?;
            match self.read_through(&opened.content).await? {
                Some(rejection) => {
                    self.cursor.position.ending =
                        Some(FileDisposition::Parked(rejection.cause.into(), rejection.detail))
                }
                None if self.apply_rows(&opened.content).await? => self.conclude().await?,
                None => return Ok(false),
            }
            close_overwritten(run, source).await?;
            self.cursor.position.moved = run.now();
            self.checkpoint().await?;
        }
        match &self.cursor.position.ending {
            Some(FileDisposition::Archived(folder)) => archive(run, source, folder).await?,
            Some(FileDisposition::Parked(cause, detail)) => {
                parking::park_whole_file(run, source, cause, detail).await?
            }
            Some(FileDisposition::Overwritten) | None => {}
        }
        Ok(true)
    }

    fn read(&self, file: &File, builds_rows: bool) -> Result<BatchReader<H::Record>> {
        let unwanted = builds_rows.then(|| self.cursor.position.finished.clone());
        BatchReader::start(file, &self.source.id(), self.handler.reader(self.source.name()), H::BATCH, unwanted)
    }

    async fn read_through(&mut self, file: &File) -> Result<Option<FileRejection>> {
        if self.cursor.position.total.is_some() {
            return Ok(None);
        }
        let mut reading = self.read(file, false)?;
        reading.next().await;
        let total = match reading.end().await {
            Ok(total) => total,
            Err(malformed) => {
                return Ok(Some(FileRejection { cause: "unreadable-file", detail: malformed.to_string() }));
            }
        };
        if H::PREVIEWS {
            let mut reading = self.read(file, true)?;
            while let Some(rows) = reading.next().await {
                self.handler.preview(self.run, &rows).await?;
            }
            self.read_again(reading).await?;
        }
        let rejection = self.handler.validate_file(self.run, self.source, total).await?;
        if rejection.is_none() {
            self.cursor.position.total = Some(total);
            self.counts.add_settled(self.run.flow(), &Outcome::Waiting, total as i64);
            self.checkpoint().await?;
        }
        Ok(rejection)
    }

    /// Applies the unfinished rows. Returns whether every row has an outcome.
    async fn apply_rows(&mut self, file: &File) -> Result<bool> {
        let (run, handler) = (self.run, self.handler);
        self.cursor.position.note_parked(parking::parked_rows(run, &self.source.id()).await?);
        let stalled = self.cursor.position.moved.duration_until(run.now()).unsigned_abs();
        let (mut reading, mut applying) = (self.read(file, true)?, FuturesUnordered::new());
        let (mut result, mut has_more, mut last_checkpoint) = (Ok(()), true, run.now());
        loop {
            let has_room = has_more && result.is_ok() && applying.len() < H::BATCHES_IN_FLIGHT && !run.should_stop();
            tokio::select! {
                rows = reading.next(), if has_room => match rows {
                    Some(rows) => applying.push(apply(run, handler, self.source, rows, stalled)),
                    None => has_more = false,
                },
                Some(applied) = applying.next() => {
                    result = result.and(applied.and_then(|(rows, applied)| self.note(&rows, applied)));
                    if result.is_ok() && last_checkpoint + CHECKPOINT_EVERY <= run.now() {
                        (result, last_checkpoint) = (self.checkpoint().await, run.now());
                    }
                }
                else => break,
            }
        }
        let read = self.read_again(reading).await;
        result
            .and(self.checkpoint().await)
            .and(read)
            .map(|_| Some(self.cursor.position.rows_finished()) >= self.cursor.position.total)
    }

    async fn read_again(&self, reading: BatchReader<H::Record>) -> Result<u64> {
        let name = self.source.name();
        reading.end().await.map_err(|cause| InboxError::ParseAfterValidation { name: name.into(), cause }.into())
    }

    fn note(&mut self, rows: &[Row<H::Record>], Applied { row_outcomes, error }: Applied) -> Result<()> {
        let (flow, progress) = (self.run.flow(), &mut self.cursor.position);
        for (row, row_outcome) in rows.iter().zip(row_outcomes) {
            match row_outcome {
                RowOutcome::Waits => continue,
                RowOutcome::Done => self.counts.add_outcomes(flow, &Outcome::Done, 1),
                RowOutcome::Skipped(reason) => self.counts.add_outcomes(flow, &Outcome::Skipped(reason.into()), 1),
                RowOutcome::Parked(..) | RowOutcome::Held { .. } => progress.errors += 1,
            }
            progress.finished.insert(row.number);
        }
        if rows.iter().any(|row| progress.finished.contains(row.number)) {
            progress.moved = self.run.now();
        }
        error.map_or(Ok(()), Err)
    }

    async fn checkpoint(&mut self) -> Result<()> {
        Ok(self.cursor.store(self.run.ledger(), std::mem::take(&mut self.counts)).await?)
    }

    async fn conclude(&mut self) -> Result<()> {
        let (run, name, progress) = (self.run, self.source.name(), &self.cursor.position);
        self.handler.conclude(run, self.source, progress).await?;
        let (errors, total) = (progress.errors, progress.rows_finished());
        run.alert(
            Kind::Summary,
            &format!("{name}: {} processed, {errors} in error, {total} in total", total - errors),
            &self.source.id(),
        );
        self.cursor.position.ending = Some(FileDisposition::Archived(self.source.get_archive_prefix(run).await?));
        Ok(())
    }
}

fn is_permission_denied(error: &platform::Error) -> bool {
    let platform::Error::Failed { source, .. } = error else { return false };
    source.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

async fn apply<H: Handler>(
    run: &Run,
    handler: &H,
    source: &Source,
    rows: Vec<Row<H::Record>>,
    stalled: Duration,
) -> Result<(Vec<Row<H::Record>>, Applied)> {
    let applied = handler.apply(run, &rows, stalled).await?;
    parking::park_rows(run, source.name(), &rows, &applied.row_outcomes).await?;
    Ok((rows, applied))
}

/// Counts the remaining rows of unfinished files that `source` overwrote as skipped, so that they stop waiting.
async fn close_overwritten(run: &Run, source: &Source) -> Result<()> {
    let platform = run.platform();
    for item in platform.state.range(Range::of(get_partition(source.name()))).await? {
        let (id, mut cursor) = (item.key.sort.clone(), Checkpoint::<Progress>::from_item(item)?);
        let progress = &mut cursor.position;
        if id == source.id()
            || progress.key != source.data.key
            || progress.ending.is_some()
            || Lease::is_held(platform, &lease_name(&id)).await?
            || !source.is_in_place(platform).await?
        {
            continue;
        }
        progress.note_parked(parking::parked_rows(run, &id).await?);
        progress.ending = Some(FileDisposition::Overwritten);
        let (total, mut counts) = (progress.total.unwrap_or(0), Counts::default());
        let lost = total.saturating_sub(progress.rows_finished());
        counts.add_outcomes(&progress.flow, &Outcome::Skipped("overwritten".into()), lost as i64);
        if lost > 0 {
            let cause =
                format!("{} was overwritten with {lost} of its {total} rows unprocessed; send it again", source.name());
            run.alert(Kind::Error, &cause, &id);
        }
        cursor.expires = Some(run.now() + run.global_settings().history);
        cursor.store(run.ledger(), counts).await?;
    }
    Ok(())
}

async fn archive(run: &Run, source: &Source, folder: &str) -> Result<()> {
    run.record_dry_run_effect(|| json!({ "would": "archive", "file": source.data.key }));
    parking::move_files(run, source, |key| build_archive_key(folder, get_file_name(key))).await
}
