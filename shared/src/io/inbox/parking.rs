//! Parking and replay of rows and entire files.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::held_rows::{HeldRows, hold_rows};
use super::{Applied, Handler, Row, RowOutcome, Source, get_file_name, get_partition};
use crate::io::handover;
use crate::io::inbox::InboxError;
use crate::ledger::parked::{ParkedPayload, UNREADABLE_PREFIX};
use crate::ledger::{Batch, CounterSpec, Entry, Outcome, stored};
use crate::platform::{Key, Range};
use crate::runtime::approval::{self, ApprovalRequest};
use crate::runtime::{Result, Run, log_step_error};

/// The reason why an entire file is rejected.
pub struct FileRejection {
    /// A short, stable name for the cause.
    pub cause: &'static str,
    /// A description of the error, without contact details or HR values.
    pub detail: String,
}

/// The input stored with a parked row or file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ParkedInput<R> {
    /// The file name and one row.
    Row(String, R),
    /// A file and its companions, as pairs of parked key and original key.
    Files(Vec<(String, String)>),
}

fn get_rows_partition(file: &str) -> String {
    format!("file/{file}/rows")
}

pub(super) fn build_row_key<T>(row: &Row<T>) -> Key {
    Key::new(get_rows_partition(&row.file), row.number.to_string())
}

fn build_row_payload<T: Serialize>(name: &str, row: &Row<T>, detail: &str) -> ParkedPayload {
    ParkedPayload::new(format!("{name}:{}", row.line), detail, &ParkedInput::Row(name.to_owned(), row))
}

/// Returns the numbers of all rows of `file` that have ever been parked.
pub(super) async fn parked_rows(run: &Run, file: &str) -> Result<Vec<u64>> {
    const PAGE: usize = 5000;
    let (mut numbers, mut after) = (Vec::new(), None);
    loop {
        let page =
            run.platform().state.range(Range { after, limit: PAGE, ..Range::of(get_rows_partition(file)) }).await?;
        let page = Entry::<()>::from_items(&*run.platform().state, page).await?;
        let parked = page.iter().filter(|entry| entry.is_committed());
        numbers.extend(parked.filter_map(|entry| entry.key.sort.parse::<u64>().ok()));
        match page.into_iter().nth(PAGE - 1) {
            Some(last) => after = Some(last.key.sort),
            None => return Ok(numbers),
        }
    }
}

pub(super) async fn park_rows<T: Serialize + Sync>(
    run: &Run,
    name: &str,
    rows: &[Row<T>],
    row_outcomes: &[RowOutcome],
) -> Result<()> {
    let parked = rows.iter().zip(row_outcomes).filter_map(|(row, row_outcome)| match row_outcome {
        RowOutcome::Parked(cause, detail) => {
            Some(Entry::new(build_row_key(row), ()).park(*cause, build_row_payload(name, row, detail)))
        }
        _ => None,
    });
    Batch::record(run.ledger(), &CounterSpec::announced(run.flow()), parked.collect()).await?;
    let held = rows.iter().zip(row_outcomes).filter(|(_, row_outcome)| matches!(row_outcome, RowOutcome::Held { .. }));
    let held = held.map(|(row, row_outcome)| (row, Entry::new(build_row_key(row), ()), row_outcome)).collect();
    hold_rows(run, name, held).await?;
    log_step_error("mailing the operators", run.post_alerts(false).await);
    Ok(())
}

fn build_inaccessible_key(source: &Source) -> Key {
    Key::new(format!("{UNREADABLE_PREFIX}inaccessible"), source.id())
}

/// Parks a record for `source`, once. The file stays in its inbox, since it cannot be copied either.
pub(super) async fn report_inaccessible(run: &Run, source: &Source) -> Result<()> {
    let key = build_inaccessible_key(source);
    if Entry::<()>::read_committed(&*run.platform().state, std::slice::from_ref(&key)).await?[0].is_none() {
        let detail = format!("{}: permission denied; it is processed once it is readable", source.data.key);
        let payload = ParkedPayload::new(source.name(), detail, &ParkedInput::<()>::Files(Vec::new()));
        let transition = Entry::new(key, ()).park("unreadable-file", payload);
        Batch::record(run.ledger(), &CounterSpec::of(run.flow()), vec![transition]).await?;
    }
    Ok(())
}

/// Ends the record of [`report_inaccessible`], if there is one.
pub(super) async fn clear_inaccessible(run: &Run, source: &Source) -> Result<()> {
    let entries = Entry::<()>::read_committed(&*run.platform().state, &[build_inaccessible_key(source)]).await?;
    if let Some(entry) = entries.into_iter().flatten().find(|entry| !entry.outcome().is_final()) {
        Batch::record(run.ledger(), &CounterSpec::of(run.flow()), vec![entry.skip("became-readable")]).await?;
    }
    Ok(())
}

/// Parks `source` without passing it to a handler.
pub async fn park_file(run: &Run, source: &Source, rejection: FileRejection) -> Result<()> {
    park_whole_file(run, source, rejection.cause, &rejection.detail).await
}

pub(super) async fn park_whole_file(run: &Run, source: &Source, cause: &str, detail: &str) -> Result<()> {
    if !source.is_in_place(run.platform()).await? {
        return Ok(());
    }
    let place = |key: &str| format!("parked/{}/{}/{}", run.flow(), source.id(), get_file_name(key));
    let files = source.companions.iter().chain([&source.data]);
    // Replay ends this entry: the restored file counts as a new file.
    let key = Key::new(format!("{UNREADABLE_PREFIX}{}", get_partition(source.name())), source.id());
    if Entry::<()>::read_committed(&*run.platform().state, std::slice::from_ref(&key)).await?[0].is_none() {
        for file in files.clone().rev() {
            let is_copied = run.platform().files.copy(&file.key, &file.etag, &place(&file.key)).await?;
            if !is_copied && *file == source.data {
                return Ok(());
            }
        }
        let places = ParkedInput::<()>::Files(files.clone().map(|file| (place(&file.key), file.key.clone())).collect());
        let kept = ParkedPayload::new(source.name(), format!("{}: {detail}", source.name()), &places);
        Batch::record(
            run.ledger(),
            &CounterSpec::of(run.flow()),
            vec![Entry::new(key, ()).park(cause.to_owned(), kept)],
        )
        .await?;
    }
    for file in files {
        handover::acknowledge(run.platform(), file).await?;
        run.platform().files.delete(&file.key, Some(&file.etag)).await?;
    }
    Ok(())
}

/// Moves the data file last, because another worker needs its checkpoint to finish an interrupted move.
pub(super) async fn move_files(run: &Run, source: &Source, place: impl Fn(&str) -> String) -> Result<()> {
    // If the data file was overwritten, the companions belong to the new file.
    if !source.is_in_place(run.platform()).await? {
        return Ok(());
    }
    for file in source.companions.iter().chain([&source.data]) {
        if run.platform().files.copy(&file.key, &file.etag, &place(&file.key)).await? {
            handover::acknowledge(run.platform(), file).await?;
            run.platform().files.delete(&file.key, Some(&file.etag)).await?;
        }
    }
    Ok(())
}

/// Reapplies parked rows in file order, and restores parked files to their inbox.
pub async fn replay<H: Handler>(run: &Run, handler: &H, inputs: Vec<Box<RawValue>>) -> Result<()> {
    let mut by_file: BTreeMap<String, Vec<Row<H::Record>>> = BTreeMap::new();
    for input in inputs {
        if let Some(request) = ApprovalRequest::parse(&input) {
            replay_request(run, handler, request).await?;
            continue;
        }
        match stored::from_raw(&input)? {
            ParkedInput::Row(name, row) => by_file.entry(name).or_default().push(row),
            ParkedInput::Files(files) => restore(run, files).await?,
        }
    }
    for (name, mut rows) in by_file {
        rows.sort_by_key(|row| row.number);
        let Applied { row_outcomes, error } = reapply_rows(run, handler, &rows).await?;
        record_replay(run, &name, &rows, &row_outcomes).await?;
        error.map_or(Ok(()), Err)?;
    }
    Ok(())
}

async fn reapply_rows<H: Handler>(run: &Run, handler: &H, rows: &[Row<H::Record>]) -> Result<Applied> {
    if H::PREVIEWS {
        handler.preview(run, rows).await?;
    }
    // Pass `Duration::MAX` as `stalled`, so that a replayed row does not wait for `STALL_TIMEOUT` again.
    handler.apply(run, rows, Duration::MAX).await
}

/// Applies the rows of `request` if the operator approves. Those that are not applied stay held.
async fn replay_request<H: Handler>(run: &Run, handler: &H, request: ApprovalRequest<HeldRows>) -> Result<()> {
    let ApprovalRequest { summary, changes, payload } = request;
    let mut rows: Vec<Row<H::Record>> = Vec::new();
    for Row { file, number, line, record } in payload.rows {
        rows.push(Row { file, number, line, record: stored::from_raw(&record)? });
    }
    let Applied { mut row_outcomes, error } = match approval::is_granted(run) {
        true => reapply_rows(run, handler, &rows).await?,
        false => Applied { row_outcomes: vec![RowOutcome::Waits; rows.len()], error: None },
    };
    for (row_outcome, change) in row_outcomes.iter_mut().zip(changes) {
        if *row_outcome == RowOutcome::Waits {
            *row_outcome = RowOutcome::Held { summary: summary.clone(), change };
        }
    }
    record_replay(run, &payload.file_name, &rows, &row_outcomes).await?;
    error.map_or(Ok(()), Err)
}

async fn record_replay<T: Serialize + Sync>(
    run: &Run,
    name: &str,
    rows: &[Row<T>],
    row_outcomes: &[RowOutcome],
) -> Result<()> {
    let keys: Vec<Key> = rows.iter().map(build_row_key).collect();
    let entries = Entry::<()>::read_committed(&*run.platform().state, &keys).await?;
    let (mut transitions, mut held) = (Vec::new(), Vec::new());
    for ((row, entry), row_outcome) in rows.iter().zip(entries).zip(row_outcomes) {
        let Some(entry) = entry.filter(|entry| !entry.outcome().is_final()) else { continue };
        match row_outcome {
            RowOutcome::Done => transitions.push(entry.transition_to(Outcome::Done)),
            RowOutcome::Skipped(reason) => transitions.push(entry.skip(reason)),
            RowOutcome::Parked(cause, detail) => {
                transitions.push(entry.park(*cause, build_row_payload(name, row, detail)))
            }
            RowOutcome::Held { .. } => held.push((row, entry, row_outcome)),
            RowOutcome::Waits => {
                let payload = build_row_payload(name, row, "the replay was interrupted; replay the record again");
                transitions.push(entry.park("replay-unfinished", payload));
            }
        }
    }
    hold_rows(run, name, held).await?;
    // The first row's record may be a request, which must stay replayable until its other rows have their outcomes.
    let others = transitions.split_off(transitions.len().min(1));
    for transitions in [others, transitions] {
        Batch::record(run.ledger(), &CounterSpec::announced(run.flow()), transitions).await?;
    }
    Ok(())
}

/// Moves parked files back to their original keys.
pub async fn restore(run: &Run, files: Vec<(String, String)>) -> Result<()> {
    let store = &run.platform().files;
    for (place, origin) in files {
        let Some(file) = store.list(&place).await?.into_iter().find(|file| file.key == place) else { continue };
        if store.list(&origin).await?.iter().any(|unread| unread.key == origin) {
            return Err(InboxError::KeyTaken { key: origin }.into());
        }
        store.copy(&place, &file.etag, &origin).await?;
        store.delete(&place, None).await?;
    }
    Ok(())
}
