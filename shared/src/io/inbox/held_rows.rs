//! Rows that await approval. Each counts as parked, and those with one summary share one request, which is stored as
//! the parked payload of the first of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::parking::build_row_key;
use super::{Row, RowOutcome};
use crate::ledger::parked::DISCARDED;
use crate::ledger::{Batch, CounterSpec, Entry, Outcome, TransitionResult, stored};
use crate::runtime::approval::{ApprovalRequest, NEEDS_APPROVAL};
use crate::runtime::{Result, Run};

/// The payload of a request. `rows` is parallel to the request's `changes`.
#[derive(Serialize, Deserialize)]
pub(super) struct HeldRows {
    pub file_name: String,
    pub rows: Vec<Row<Box<RawValue>>>,
}

/// Parks the rows whose outcome is [`RowOutcome::Held`].
pub(super) async fn hold_rows<T: Serialize + Sync>(
    run: &Run,
    file_name: &str,
    rows: Vec<(&Row<T>, Entry<()>, &RowOutcome)>,
) -> Result<()> {
    let mut requests = BTreeMap::<&str, (ApprovalRequest<HeldRows>, Vec<Entry<()>>)>::new();
    for (row, entry, row_outcome) in rows {
        let RowOutcome::Held { summary, change } = row_outcome else { continue };
        let (request, entries) = requests.entry(summary).or_insert_with(|| {
            let payload = HeldRows { file_name: file_name.into(), rows: Vec::new() };
            (ApprovalRequest { summary: summary.clone(), changes: Vec::new(), payload }, Vec::new())
        });
        let record = stored::to_raw(&row.record);
        request.payload.rows.push(Row { file: row.file.clone(), number: row.number, line: row.line, record });
        request.changes.push(change.clone());
        entries.push(entry);
    }
    let (counter, held) = (CounterSpec::announced(run.flow()), Outcome::Parked(NEEDS_APPROVAL.into()));
    for (request, mut entries) in requests.into_values() {
        // The request is stored first, so that a crash leaves no parked row without one.
        let first = entries.remove(0).park(NEEDS_APPROVAL, request.to_parked_payload(file_name));
        Batch::record(run.ledger(), &counter, vec![first]).await?;
        let others = entries.into_iter().filter(|entry| *entry.outcome() != held);
        let transitions = others.map(|entry| entry.transition_to(held.clone())).collect();
        let results = Batch::record(run.ledger(), &counter, transitions).await?;
        // The ledger removes the expiry time only from an entry that has a payload.
        let writes = results.iter().filter_map(|result| match result {
            TransitionResult::Applied(entry) => Some(entry.build_record_write(None)),
            TransitionResult::Conflict(_) => None,
        });
        run.platform().state.write(writes.collect()).await?;
    }
    Ok(())
}

/// Skips every row of the requests for approval among the discarded `inputs`.
pub async fn discard(run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
    for request in inputs.iter().filter_map(|input| ApprovalRequest::<HeldRows>::parse(input)) {
        let keys: Vec<_> = request.payload.rows.iter().map(build_row_key).collect();
        let entries = Entry::<()>::read_committed(&*run.platform().state, &keys).await?.into_iter().flatten();
        let transitions = entries.filter(|entry| !entry.outcome().is_final()).map(|entry| entry.skip(DISCARDED));
        Batch::record(run.ledger(), &CounterSpec::announced(run.flow()), transitions.collect()).await?;
    }
    Ok(())
}
