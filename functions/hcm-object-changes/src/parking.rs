//! Parks and replays the rows that cannot be understood.

use serde_json::value::RawValue;
use tieline_shared::io::output::OutputCheckpoint;
use tieline_shared::ledger::parked::ParkedPayload;
use tieline_shared::ledger::{Batch, Checkpoint, CounterSpec, Counts, Entry, Outcome, Transition};
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Result, Run};

use crate::position::ExtractCheckpoint;
use crate::row::{Row, RowOutcome, SOURCE};
use crate::{ExtractError, ObjectChanges, record_trace_events};

fn build_key(run: &Run, id: &str) -> Key {
    Key::new(format!("object-change/{id}"), run.flow())
}

async fn read_entries(run: &Run, ids: Vec<&String>) -> Result<Vec<Option<Entry<()>>>> {
    Ok(Entry::read_committed(&*run.platform().state, &ids.into_iter().map(|id| build_key(run, id)).collect::<Vec<_>>())
        .await?)
}

fn park_entry(entry: Entry<()>, id: &str, detail: &str, input: &str) -> Result<Transition<()>> {
    let input = RawValue::from_string(input.into()).map_err(|_| ExtractError::CorruptSortFile)?;
    Ok(entry.park("unreadable", ParkedPayload::new(id, detail, &input)))
}

async fn record_transitions(run: &Run, transitions: Vec<Transition<()>>) -> Result<()> {
    Ok(Batch::record(run.ledger(), &CounterSpec::of(run.flow()), transitions).await.map(drop)?)
}

/// Parks those that have not been parked before.
pub async fn park(run: &Run, rows: &[Row]) -> Result<()> {
    let mut transitions = Vec::new();
    for (Row { id, row_outcome, .. }, entry) in
        rows.iter().zip(read_entries(run, rows.iter().map(|row| &row.id).collect()).await?)
    {
        if let (RowOutcome::Park { detail, input }, None) = (row_outcome, entry) {
            transitions.push(park_entry(Entry::new(build_key(run, id), ()), id, detail, input)?);
        }
    }
    record_transitions(run, transitions).await
}

/// Reads parked rows again, and sends the changes of those that can now be understood.
pub async fn replay(
    flow: &ObjectChanges,
    run: &Run,
    checkpoint: &mut ExtractCheckpoint,
    inputs: &[Box<RawValue>],
) -> Result<()> {
    let mut rows: Vec<_> = inputs.iter().map(|input| Row::read(input, &flow.selection, run.today())).collect();
    rows.sort_by(|(left, _), (right, _)| left.cmp(right));
    let entries = read_entries(run, rows.iter().map(|(_, row)| &row.id).collect()).await?;
    let (mut transitions, mut changes) = (Vec::new(), Vec::new());
    for ((_, row), entry) in rows.into_iter().zip(entries) {
        let Some(entry) = entry.filter(|entry| !entry.outcome().is_final()) else { continue };
        transitions.push(match row.row_outcome {
            RowOutcome::Change(change, person) => {
                changes.push((*change, person));
                entry.transition_to(Outcome::Done)
            }
            RowOutcome::Skip(reason) => entry.transition_to(Outcome::Skipped(reason.into())),
            RowOutcome::Park { detail, input } => park_entry(entry, &row.id, &detail, &input)?,
        });
    }
    flow.destination.send_replayed(run, checkpoint, SOURCE, record_trace_events(run, changes).await?).await?;
    record_transitions(run, transitions).await
}

/// Delivers a batch that release 0.1.0 left staged under its separate checkpoint for replays.
pub async fn flush_format_1_replay(flow: &ObjectChanges, run: &Run) -> Result<()> {
    let key = Key::new("cursor/hcm-object-changes", "replay");
    let mut checkpoint = Checkpoint::<OutputCheckpoint<Vec<String>>>::read(&*run.platform().state, key).await?;
    if flow.destination.output_writer.flush(run, &mut checkpoint).await? && !checkpoint.position.source.is_empty() {
        let entries = read_entries(run, checkpoint.position.source.iter().collect()).await?.into_iter().flatten();
        let unfinished = entries.filter(|entry| !entry.outcome().is_final());
        record_transitions(run, unfinished.map(|entry| entry.transition_to(Outcome::Done)).collect()).await?;
        checkpoint.position.source.clear();
        checkpoint.store(run.ledger(), Counts::default()).await?;
    }
    Ok(())
}
