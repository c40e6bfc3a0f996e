//! Makes the changes of one group of people, and records their results.

use std::collections::BTreeMap;

use futures::future::join_all;
use tieline_shared::hr::change::EmployeeTraceEvent;
use tieline_shared::io::inbox::RowOutcome;
use tieline_shared::ledger::id;
use tieline_shared::runtime::{Result, Run, RunError};

use crate::entry::apply_changes;
use crate::groups::{GroupUpdate, list_references};
use crate::import::{Import, NAME_IS_TAKEN, build_trace_prefix};
use crate::overlay::Job;
use crate::prepare::PreparedRow;
use crate::server::{ChangeRejection, describe_result_code, result_code};
use crate::sync_state::{PersonSyncState, build_write, store_writes};
use crate::{ldif, names};

/// The outcome of one applied row.
pub struct AppliedRow {
    /// The row's index in its batch.
    pub index: usize,
    pub row_outcome: RowOutcome,
    /// The server's message and the refused LDIF, which may hold HR values.
    pub server_message: Option<String>,
}

impl Import<'_> {
    /// Applies `rows`. A row that met an outage has no outcome, and the error is returned beside the others.
    pub async fn apply_rows(
        &self,
        run: &Run,
        mut rows: Vec<PreparedRow<'_>>,
    ) -> Result<(Vec<AppliedRow>, Option<RunError>)> {
        self.store_intent(run, &mut rows).await?;
        let changing = rows.iter().filter(|row| !row.plan.changes.is_empty());
        let jobs: Vec<Job> = changing
            .map(|row| Job { person: &row.task.desired.person, entry: row.entry.as_ref(), changes: &row.plan.changes })
            .collect();
        let mut results = self.target.change(run, &jobs).await?.into_iter();
        let mut group_updates = Vec::new();
        for row in &rows {
            let result = if row.plan.changes.is_empty() { None } else { results.next() };
            group_updates.push(self.update_groups(run, row, result.unwrap_or(Ok(None))));
        }
        let results = join_all(group_updates).await;

        let (mut applied_rows, mut writes, mut trace_events, mut outage) = (Vec::new(), Vec::new(), Vec::new(), None);
        for (PreparedRow { task, earlier_state, mut plan, .. }, result) in rows.into_iter().zip(results) {
            let (rejection, group_update) = match result {
                Ok(result) => result,
                Err(error) => {
                    outage = Some(error);
                    continue;
                }
            };
            let is_applied = self.is_applied(rejection.as_ref());
            let mut actions = Vec::from_iter((is_applied && !plan.changes.is_empty()).then(|| plan.what.to_owned()));
            if !group_update.groups.is_empty() {
                let verb = if self.removes_groups(&plan.sync_state) { "removed from" } else { "renamed in" };
                actions.push(format!("{verb} {}", group_update.groups.join("; ")));
                plan.row_outcome = RowOutcome::Done;
            }
            if !actions.is_empty() {
                let description = format!("{}, from {}:{}", actions.join(", "), task.row_version.name, task.row.line);
                let id = format!("{}/{}/{}", task.row.file, task.row.number, id::digest(8, [&description]));
                trace_events.push((task.desired.number.clone(), id, description));
            }
            if !is_applied {
                plan.sync_state.left = plan.sync_state.left.or(earlier_state.left);
                plan.sync_state.container = earlier_state.container;
            } else if group_update.rejection.is_none() {
                plan.sync_state.stale_references.clear();
            }
            // A refused row with several changes can have had some effect, which no older row may undo.
            if is_applied || plan.changes.len() > 1 {
                writes.push(build_write(PersonSyncState::key(&task.desired.person), &plan.sync_state));
            }
            let mut applied_row = AppliedRow { index: task.index, row_outcome: plan.row_outcome, server_message: None };
            if let Some(rejection) = rejection.or(group_update.rejection) {
                let ldif: String = plan.changes.iter().map(ldif::record).collect();
                applied_row.server_message = Some(format!("{}\n{ldif}", rejection.message));
                applied_row.row_outcome = build_parked_outcome(&rejection, &build_trace_prefix(run, &task.row.file));
            }
            applied_rows.push(applied_row);
        }
        store_writes(run, writes).await?;
        EmployeeTraceEvent::note(run, trace_events).await?;
        Ok((applied_rows, outage))
    }

    /// Stores what the changes will overwrite: the values for a rehire, the names, and the references in groups.
    async fn store_intent(&self, run: &Run, rows: &mut [PreparedRow<'_>]) -> Result<()> {
        let mut writes = BTreeMap::new();
        for PreparedRow { task, entry, earlier_state, is_known, plan, reserved_names } in rows {
            let (person, has_changes) = (&task.desired.person, !plan.changes.is_empty());
            let leaves_groups =
                plan.is_termination && self.removes_groups(&plan.sync_state) && (has_changes || *is_known);
            if entry.is_some() && (has_changes || leaves_groups) && self.target.writes_to_server(run) {
                let mut stale = list_references(entry.as_ref());
                let current = list_references(apply_changes(entry.as_ref(), &plan.changes).as_ref());
                match leaves_groups {
                    true => stale.extend(current),
                    false => stale.retain(|reference| !current.contains(reference)),
                }
                for reference in stale {
                    if !plan.sync_state.stale_references.contains(&reference) {
                        plan.sync_state.stale_references.push(reference);
                    }
                }
            }
            let mut row_writes: Vec<_> =
                reserved_names.iter().map(|name| names::build_reservation(name, person, plan)).collect();
            if has_changes && plan.sync_state.left.is_some() {
                row_writes.push(build_write(PersonSyncState::key(person), &plan.sync_state));
            } else if has_changes && !plan.sync_state.stale_references.is_empty() {
                earlier_state.stale_references.clone_from(&plan.sync_state.stale_references);
                row_writes.push(build_write(PersonSyncState::key(person), &*earlier_state));
            }
            writes.extend(row_writes.into_iter().map(|write| (write.key.clone(), write)));
        }
        store_writes(run, writes.into_values().collect()).await
    }

    fn removes_groups(&self, sync_state: &PersonSyncState) -> bool {
        sync_state.left.is_some() && self.directory.leavers.remove_groups
    }

    /// Returns whether every change was made, except for attributes that have no bearing on access.
    fn is_applied(&self, rejection: Option<&ChangeRejection>) -> bool {
        rejection.is_none_or(|ChangeRejection { skipped_attributes, .. }| {
            !skipped_attributes.is_empty()
                && skipped_attributes.iter().all(|name| !self.directory.leavers.set.contains_key(name))
        })
    }

    /// Updates the groups of `row`, whose changes ended with `result`.
    async fn update_groups(
        &self,
        run: &Run,
        row: &PreparedRow<'_>,
        result: Result<Option<ChangeRejection>>,
    ) -> Result<(Option<ChangeRejection>, GroupUpdate)> {
        let (rejection, sync_state) = (result?, &row.plan.sync_state);
        // A leaver loses the groups even if the server refused the rule.
        let removes_groups = self.removes_groups(sync_state);
        let is_due = !sync_state.stale_references.is_empty() && (removes_groups || self.is_applied(rejection.as_ref()));
        let Some(server) = self.target.server(run).await?.filter(|_| is_due && self.target.writes_to_server(run))
        else {
            return Ok((rejection, GroupUpdate::default()));
        };
        let entry = apply_changes(row.entry.as_ref(), &row.plan.changes).filter(|_| !removes_groups);
        let current = list_references(entry.as_ref());
        Ok((rejection, server.update_groups(run, self.directory, &sync_state.stale_references, &current).await?))
    }
}

fn build_parked_outcome(rejection: &ChangeRejection, trace_prefix: &str) -> RowOutcome {
    let cause = match rejection.code {
        result_code::NAME_TAKEN => NAME_IS_TAKEN,
        result_code::TOO_LARGE => {
            return RowOutcome::Parked("too-large", "with `url = \"ldif:\"`, an entry may have about 100 KB".into());
        }
        _ => "directory-refused",
    };
    let scope = match &rejection.skipped_attributes[..] {
        _ if rejection.is_about_group => " for a group".into(),
        [] => String::new(),
        names => format!(" for {}, and the rest of the row was applied", names.join(", ")),
    };
    RowOutcome::Parked(cause, format!("{}{scope}; see {trace_prefix}", describe_result_code(rejection.code)))
}
