//! One window, from its job to its last change.

use std::fs::File;
use std::time::Duration;

use tieline_shared::ledger::{Counts, Outcome, stored};
use tieline_shared::platform::Backoff;
use tieline_shared::runtime::alerts::Kind;
use tieline_shared::runtime::{Result, Run, RunError};

use crate::position::{self, ExtractCheckpoint, Position, Window};
use crate::row::{self, Row, RowOutcome, SOURCE};
use crate::service::JobError;
use crate::sort::{Sorted, Sorter};
use crate::{BATCH_ROWS, ExtractError, ObjectChanges, extract, parking, record_trace_events};

const BATCH_BYTES: usize = 512 << 10;
const POLL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(100);
const JOB_TIMEOUT: Duration = Duration::from_hours(12);

impl ObjectChanges {
    /// Takes the window as far as it will go, and says whether it is finished.
    pub(crate) async fn process_window(
        &self,
        run: &Run,
        checkpoint: &mut ExtractCheckpoint,
        window: &mut Window,
    ) -> Result<bool, JobError> {
        let (job, submitted) = match window.job.clone() {
            Some(job) => job,
            None => {
                let query = row::query(&self.selection, window.get_lower_bound(), window.to.through);
                let Some(job) = self.service.submit(run, &query).await? else { return Ok(false) };
                let job = window.job.insert((job, run.now())).clone();
                checkpoint.position.source.window = Some(window.clone());
                checkpoint.store(run.ledger(), Counts::default()).await?;
                job
            }
        };
        let (deadline, mut poll_count) = (run.now() + self.timing.wait, 0);
        while !self.service.is_ready(run, &job).await? {
            poll_count += 1;
            let delay = POLL_BACKOFF.get_delay(poll_count);
            if run.now() > submitted + JOB_TIMEOUT {
                return Err(JobError::Permanent("it has not ended in 12 hours".into()));
            } else if run.now() + delay > deadline || run.should_stop() {
                return Ok(false);
            }
            run.sleep_until(run.now() + delay).await;
        }
        let Some(mut sorted) = self.download_and_sort(run, &job, window).await? else { return Ok(false) };
        loop {
            let rows = next_batch(&mut sorted, &mut window.passed)?;
            if rows.is_empty() {
                checkpoint.position.source = Position { mark: Some(window.to), ..Position::default() };
                checkpoint.store(run.ledger(), Counts::default()).await?;
                return Ok(true);
            } else if !self.send_batch(run, checkpoint, window, rows).await? || run.should_stop() {
                return Ok(false);
            }
        }
    }

    /// Returns the rows that are not processed yet, or `None` if the run must stop first.
    async fn download_and_sort(&self, run: &Run, job: &str, window: &mut Window) -> Result<Option<Sorted>, JobError> {
        let started = run.now();
        match self.sort_job(run, job, window).await? {
            Some(sorter) => Ok(Some(sorter.finish().map_err(RunError::from_temporary_file)?)),
            None if self.halve_window(run, window, started) => {
                Err(JobError::Permanent("it is too large for one invocation, so its window is halved".into()))
            }
            None => Ok(None),
        }
    }

    async fn sort_job(&self, run: &Run, job: &str, window: &Window) -> Result<Option<Sorter>, JobError> {
        let mut sorter = Sorter::new().map_err(RunError::from_temporary_file)?;
        let Some(outputs) = run_until_stopped(run, self.service.files(run, job)).await else { return Ok(None) };
        for output in outputs? {
            let Some(file) = run_until_stopped(run, self.service.download(run, job, &output)).await else {
                return Ok(None);
            };
            let Some(updated_sorter) = self.sort_file(run, file?, window, sorter).await? else { return Ok(None) };
            sorter = updated_sorter;
        }
        Ok(Some(sorter))
    }

    /// Halves a window whose reading alone used up the invocation, since it would do so every time.
    fn halve_window(&self, run: &Run, window: &mut Window, started: jiff::Timestamp) -> bool {
        let is_too_large = run.stops_within(Duration::ZERO)
            && started.duration_until(run.now()).unsigned_abs() > run.time_left() * 2
            && window.passed.is_empty();
        if is_too_large && window.halve_reread(&self.timing) {
            let cause =
                "the period to reread is too large for one invocation, so late changes before this time are missed";
            run.alert(Kind::Overdue, cause, &window.get_lower_bound().to_string());
            return true;
        }
        is_too_large && window.halve_new_time()
    }

    /// On a thread of its own, so that the lease is kept meanwhile.
    async fn sort_file(
        &self,
        run: &Run,
        file: File,
        window: &Window,
        mut sorter: Sorter,
    ) -> Result<Option<Sorter>, JobError> {
        let (run, selection, window) = (run.clone(), self.selection.clone(), window.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let (today, mut written, mut is_stopped) = (run.today(), Ok(()), false);
            let read = extract::read(file, &mut |raw| {
                let (key, row) = Row::read(raw, &selection, today);
                let is_inside = row.at.is_none_or(|at| window.get_lower_bound() < at && at <= window.to.through);
                if is_inside && key > window.passed {
                    written = sorter.push(&format!("{key} {}", stored::to_json(&row)));
                }
                is_stopped = run.should_stop();
                written.is_ok() && !is_stopped
            });
            read.map_err(|cause| JobError::Permanent(format!("a file cannot be read: {cause}")))?;
            written.map_err(RunError::from_temporary_file)?;
            Ok((!is_stopped).then_some(sorter))
        });
        reading.await.map_err(|_| RunError::from(ExtractError::ReaderStopped))?
    }

    /// Says whether the batch has all gone.
    async fn send_batch(
        &self,
        run: &Run,
        checkpoint: &mut ExtractCheckpoint,
        window: &mut Window,
        rows: Vec<Row>,
    ) -> Result<bool> {
        let read_before = rows.iter().filter(|row| row.at.is_some_and(|at| at <= window.from.through));
        let read_before: Vec<&String> = read_before.map(|row| &row.id).collect();
        let seen = position::filter_seen(run, read_before).await?;
        let (mut counts, mut changes, mut unreadable) = (Counts::default(), Vec::new(), Vec::new());
        let mut to_remember = Vec::new();
        window.to.newest = window.to.newest.max(rows.iter().filter_map(|row| row.at).max());
        for row in rows.into_iter().filter(|row| !seen.contains(&row.id)) {
            to_remember.push(row.id.clone());
            match row.row_outcome {
                RowOutcome::Change(change, person) => changes.push((*change, person)),
                RowOutcome::Skip(reason) => counts.add_settled(run.flow(), &Outcome::Skipped(reason.into()), 1),
                RowOutcome::Park { .. } => unreadable.push(row),
            }
        }
        parking::park(run, &unreadable).await?;
        let changes = record_trace_events(run, changes).await?;
        let batch = self.destination.build_batch(run, SOURCE, checkpoint.position.batches, changes).await?;
        checkpoint.position.source = Position { mark: Some(window.from), window: Some(window.clone()), to_remember };
        let is_delivered = self.destination.output_writer.send(run, checkpoint, batch, counts).await?;
        position::mark_seen(run, &checkpoint.position.source.to_remember, &self.timing).await?;
        Ok(is_delivered)
    }
}

/// Runs `work`, or cancels it and returns `None` as soon as the run must stop.
async fn run_until_stopped<T>(run: &Run, work: impl Future<Output = T>) -> Option<T> {
    let stopped = async {
        while !run.should_stop() {
            tokio::time::sleep(STOP_POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        result = work => Some(result),
        () = stopped => None,
    }
}

/// The next rows, each once even if the files repeat it. `passed` moves to the last of them.
fn next_batch(sorted: &mut Sorted, passed: &mut String) -> Result<Vec<Row>> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while rows.len() < BATCH_ROWS && bytes < BATCH_BYTES {
        let Some(line) = sorted.next_line().map_err(RunError::from_temporary_file)? else { break };
        let (key, row) = line.split_once(' ').unwrap_or_default();
        if key != passed {
            rows.push(serde_json::from_str(row).map_err(|_| ExtractError::CorruptSortFile)?);
            key.clone_into(passed);
            bytes += row.len();
        }
    }
    Ok(rows)
}
