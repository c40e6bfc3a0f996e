//! One file's rows: many people at once, and each person's rows in order.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, StreamExt};
use parking_lot::Mutex;
use tieline_shared::hr::directory::{TaggedRecord, Watermark, dat, dn};
use tieline_shared::io::inbox::{Applied, FileRejection, Handler, Progress, Reader, Row, RowOutcome, Source};
use tieline_shared::platform::Overwrite;
use tieline_shared::runtime::{Result, Run, RunError};

use crate::apply::AppliedRow;
use crate::file_metadata::FileMetadata;
use crate::names::{self, NameChanges};
use crate::plan::{DesiredState, plan};
use crate::review::{Holds, Impact};
use crate::settings::Directory;
use crate::sync_state::{RowVersion, store_writes};
use crate::target::Target;

/// People in one search: well under the usual size limit of 500.
const GROUP: usize = 200;
/// While one group is looked up or recorded, another keeps the server busy.
const GROUPS_IN_FLIGHT: usize = 3;
pub const NAME_IS_TAKEN: &str = "name-taken";

/// Where the rows come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    File,
    Replay,
    /// A file or a replay that the operator has approved.
    Approved,
}

pub struct Import<'a> {
    pub directory: &'a Directory,
    pub target: &'a Target<'a>,
    origin: Origin,
    /// Whether a row may take over a number that another person in HR had.
    pub accepts_new_source_ids: bool,
    impact: Mutex<Impact>,
    /// The person to whom each entry without an exact match is being linked, by normalized DN.
    candidate_owners: Mutex<HashMap<String, String>>,
}

pub struct Task<'a> {
    /// The row's index in its batch.
    pub index: usize,
    pub row: &'a Row<TaggedRecord>,
    pub row_version: RowVersion,
    pub desired: DesiredState,
}

/// The results of a batch so far.
struct BatchResults {
    row_outcomes: Vec<RowOutcome>,
    error: Option<RunError>,
    /// What the server said, by row.
    server_messages: HashMap<usize, String>,
}

/// Sorts tasks into waves in which no person and no DN occurs twice.
fn group_into_waves(tasks: &[Task]) -> Vec<Vec<usize>> {
    let (mut waves, mut next_free) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (task_index, Task { desired, .. }) in tasks.iter().enumerate() {
        let claims: Vec<String> = desired.dn().map(dn::normalize).into_iter().chain([desired.person.clone()]).collect();
        let wave = claims.iter().filter_map(|claim| next_free.get(claim).copied()).max().unwrap_or(0);
        next_free.extend(claims.into_iter().map(|claim| (claim, wave + 1)));
        waves.resize_with(waves.len().max(wave + 1), Vec::new);
        waves[wave].push(task_index);
    }
    waves
}

impl<'a> Import<'a> {
    pub fn new(directory: &'a Directory, target: &'a Target<'a>, origin: Origin) -> Self {
        let (impact, candidate_owners) = Default::default();
        Self { directory, target, origin, accepts_new_source_ids: false, impact, candidate_owners }
    }

    /// Claims the entry `dn` for `person`. Returns `false` if another person has claimed it.
    pub fn claim_candidate(&self, dn: String, person: &str) -> bool {
        self.candidate_owners.lock().entry(dn).or_insert_with(|| person.into()) == person
    }

    /// Returns a task for each of `rows`, which are of one file, or else the row's outcome.
    fn build_tasks<'r>(
        &self,
        metadata: &FileMetadata,
        rows: &'r [Row<TaggedRecord>],
    ) -> Vec<Result<Task<'r>, RowOutcome>> {
        let build_task = |(index, row): (usize, &'r Row<TaggedRecord>)| {
            let (as_of, name) = (metadata.as_of, metadata.name.clone());
            let row_version = RowVersion { as_of, name, file: row.file.to_string(), row: row.number };
            Ok(Task { index, row, row_version, desired: DesiredState::of(self.directory, &row.record)? })
        };
        rows.iter().enumerate().map(build_task).collect()
    }

    /// Plans `tasks` against the directory as it is now, and adds them to the impact.
    async fn preview_group(&self, run: &Run, tasks: &[Task<'_>]) -> Result<()> {
        let mut people: Vec<&str> = tasks.iter().map(|task| task.desired.person.as_str()).collect();
        people.sort_unstable();
        people.dedup();
        let lookups = self.look_up(run, &people).await?;
        let lookups: HashMap<_, _> = people.into_iter().zip(lookups).collect();
        let mut reservations = BTreeMap::new();
        for Task { row, row_version, desired, .. } in tasks {
            let lookup = &lookups[desired.person.as_str()];
            let (entries, sync_state) = (&lookup.entries, lookup.sync_state.clone());
            if let Ok(plan) = plan(self.directory, &row.record, desired, row_version.clone(), entries, sync_state) {
                self.impact.lock().add(&desired.person, lookup.is_known, entries.first(), &plan);
                // Rows are applied concurrently, so a name is reserved before any of them can take it.
                for name in NameChanges::of(entries.first(), &plan).released {
                    reservations.insert(name.clone(), names::build_reservation(&name, &desired.person, &plan));
                }
            }
        }
        store_writes(run, reservations.into_values().collect()).await
    }

    async fn review_impact(&self, run: &Run, file: Option<&str>) -> Result<Holds> {
        let impact = std::mem::take(&mut *self.impact.lock());
        impact.review(run, self.directory, self.target, file).await
    }

    async fn apply_wave(
        &self,
        run: &Run,
        mut wave: Vec<&Task<'_>>,
        holds: Option<&Holds>,
        batch_results: &Mutex<BatchResults>,
    ) {
        let concurrency = if self.target.writes_to_server(run) { GROUPS_IN_FLIGHT } else { 1 };
        loop {
            let groups: Vec<_> =
                wave.chunks(GROUP).map(|group| self.try_group(run, group, holds, batch_results)).collect();
            stream::iter(groups).buffer_unordered(concurrency).count().await;
            // A name that was taken may have been given up by somebody else in this wave.
            let batch_results = batch_results.lock();
            let has_moved = wave.iter().any(|task| batch_results.row_outcomes[task.index] == RowOutcome::Done);
            wave.retain(|task| matches!(batch_results.row_outcomes[task.index], RowOutcome::Parked(NAME_IS_TAKEN, _)));
            if !has_moved || wave.is_empty() {
                return;
            }
        }
    }

    async fn try_group(
        &self,
        run: &Run,
        tasks: &[&Task<'_>],
        holds: Option<&Holds>,
        batch_results: &Mutex<BatchResults>,
    ) {
        let may_start = batch_results.lock().error.is_none() && !run.should_stop();
        if may_start && let Err(error) = self.apply_group(run, tasks, holds, batch_results).await {
            batch_results.lock().error = Some(error);
        }
    }

    async fn apply_group(
        &self,
        run: &Run,
        tasks: &[&Task<'_>],
        holds: Option<&Holds>,
        batch_results: &Mutex<BatchResults>,
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (task, result) in tasks.iter().zip(self.prepare_rows(run, tasks, holds).await?) {
            match result {
                Ok(row) => rows.push(row),
                Err(row_outcome) => batch_results.lock().row_outcomes[task.index] = row_outcome,
            }
        }
        let (applied_rows, outage) = self.apply_rows(run, rows).await?;
        let mut batch_results = batch_results.lock();
        for AppliedRow { index, row_outcome, server_message } in applied_rows {
            batch_results.row_outcomes[index] = row_outcome;
            batch_results.server_messages.extend(server_message.map(|message| (index, message)));
        }
        outage.map_or(Ok(()), Err)
    }
}

pub fn build_trace_prefix(run: &Run, file: &str) -> String {
    format!("parked/{}/trace/{file}/", run.flow())
}

/// Unlike logs and mail, the trace may hold HR values.
async fn write_trace(run: &Run, name: &str, rows: &[Row<TaggedRecord>], batch_results: &BatchResults) -> Result<()> {
    let (mut text, mut first) = (String::new(), None);
    for (index, (row, row_outcome)) in rows.iter().zip(&batch_results.row_outcomes).enumerate() {
        if let RowOutcome::Parked(cause, detail) = row_outcome {
            let server_message = batch_results.server_messages.get(&index).map_or("", String::as_str);
            text += &format!("{:.0} {name}:{} {cause}: {detail}\n{server_message}\n", run.now(), row.line);
            first.get_or_insert(row);
        }
    }
    if let Some(row) = first {
        let key = format!("{}line-{}-{}.trc", build_trace_prefix(run, &row.file), row.line, run.id());
        run.platform().files.write(&key, text.into(), Overwrite::Always).await?;
    }
    Ok(())
}

#[async_trait]
impl Handler for Import<'_> {
    type Record = TaggedRecord;

    const BATCH: usize = 25 * GROUP;
    const PREVIEWS: bool = true;

    fn reader(&self, name: &str) -> Reader<TaggedRecord> {
        dat::reader(name, self.directory.charset)
    }

    async fn preview(&self, run: &Run, rows: &[Row<TaggedRecord>]) -> Result<()> {
        if self.origin == Origin::Approved {
            return Ok(());
        }
        for rows in rows.chunk_by(|one, other| one.file == other.file).collect::<Vec<_>>() {
            let metadata = FileMetadata::read(run, &rows[0].file).await?;
            let tasks: Vec<Task> = self.build_tasks(&metadata, rows).into_iter().flatten().collect();
            let groups: Vec<_> = tasks.chunks(GROUP).map(|group| self.preview_group(run, group)).collect();
            let results: Vec<_> = stream::iter(groups).buffer_unordered(GROUPS_IN_FLIGHT).collect().await;
            results.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn validate_file(&self, run: &Run, source: &Source, _: u64) -> Result<Option<FileRejection>> {
        let file = source.id();
        self.review_impact(run, Some(&file)).await?.store(run, &file).await.map(|()| None)
    }

    async fn apply(&self, run: &Run, rows: &[Row<TaggedRecord>], _: Duration) -> Result<Applied> {
        let mut applied = Applied { row_outcomes: Vec::new(), error: None };
        let holds = match (self.origin, rows.first()) {
            (Origin::File, Some(row)) => Some(Holds::read(run, &row.file).await?),
            (Origin::Replay, _) => Some(self.review_impact(run, None).await?),
            _ => None,
        };
        // A replay brings together the rows of all files with one name.
        for rows in rows.chunk_by(|one, other| one.file == other.file).collect::<Vec<_>>() {
            let metadata = FileMetadata::read(run, &rows[0].file).await?;
            let mut batch_results = BatchResults {
                row_outcomes: vec![RowOutcome::Waits; rows.len()],
                error: applied.error,
                server_messages: HashMap::new(),
            };
            let mut tasks = Vec::new();
            for (index, result) in self.build_tasks(&metadata, rows).into_iter().enumerate() {
                match result {
                    Ok(task) => tasks.push(task),
                    Err(row_outcome) => batch_results.row_outcomes[index] = row_outcome,
                }
            }
            let batch_results = Mutex::new(batch_results);
            for wave in group_into_waves(&tasks) {
                self.apply_wave(
                    run,
                    wave.iter().map(|&task_index| &tasks[task_index]).collect(),
                    holds.as_ref(),
                    &batch_results,
                )
                .await;
            }
            let batch_results = batch_results.into_inner();
            write_trace(run, &metadata.name, rows, &batch_results).await?;
            applied.row_outcomes.extend(batch_results.row_outcomes);
            applied.error = batch_results.error;
        }
        Ok(applied)
    }

    async fn conclude(&self, run: &Run, source: &Source, _: &Progress) -> Result<()> {
        match dat::parse_watermark(source.name()) {
            Some(instant) => Watermark::advance(run, instant).await,
            None => Ok(()),
        }
    }
}
