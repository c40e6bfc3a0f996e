//! Plans the rows of one group of people against the directory, and holds those that need approval.

use std::collections::BTreeSet;

use tieline_shared::hr::directory::attribute::fold_value;
use tieline_shared::hr::directory::dn;
use tieline_shared::io::inbox::RowOutcome;
use tieline_shared::runtime::approval::ProposedChange;
use tieline_shared::runtime::{Result, Run};

use crate::entry::Entry;
use crate::import::{Import, Task};
use crate::names::{self, NameChanges};
use crate::plan::{Plan, plan};
use crate::review::{self, Holds};
use crate::sync_state::{PersonSyncState, read_all};

/// What the directory and the state store hold for one person.
pub struct Lookup {
    pub entries: Vec<Entry>,
    pub sync_state: PersonSyncState,
    /// Whether the person was imported before.
    pub is_known: bool,
    /// Why the match itself needs approval, with a description for the operator.
    doubt: Option<(&'static str, String)>,
}

/// A row that is ready to be applied.
pub struct PreparedRow<'a> {
    pub task: &'a Task<'a>,
    pub entry: Option<Entry>,
    pub earlier_state: PersonSyncState,
    pub is_known: bool,
    pub plan: Plan,
    /// The names to reserve for the person before the changes are made.
    pub reserved_names: Vec<String>,
}

impl Import<'_> {
    /// Reads the entries and states of `people`, who must be distinct.
    pub async fn look_up(&self, run: &Run, people: &[&str]) -> Result<Vec<Lookup>> {
        let keys = people.iter().map(|person| PersonSyncState::key(person)).collect();
        let (found, sync_states) =
            tokio::try_join!(self.target.find(run, people), read_all::<PersonSyncState>(run, keys))?;
        let build_lookup = |(entries, sync_state): (Vec<Entry>, Option<PersonSyncState>)| {
            let sync_state = sync_state.unwrap_or_default();
            // Without a server, every entry is one that tieline wrote.
            let is_known = sync_state.has_rows() || self.directory.server.is_none();
            Lookup { entries, sync_state, is_known, doubt: None }
        };
        Ok(found.into_iter().zip(sync_states).map(build_lookup).collect())
    }

    /// Looks for the likely entries of the people whom their number did not find.
    async fn match_candidates(&self, run: &Run, tasks: &[&Task<'_>], lookups: &mut [Lookup]) -> Result<()> {
        let Some(server) = self.target.server(run).await? else { return Ok(()) };
        let indexes: Vec<usize> = (0..tasks.len()).filter(|&index| lookups[index].entries.is_empty()).collect();
        let people: Vec<_> = indexes.iter().map(|&index| &tasks[index].desired).collect();
        let candidates = server.find_candidates(self.directory, &people).await?;
        for (index, candidates) in indexes.into_iter().zip(candidates) {
            let (desired, lookup) = (&tasks[index].desired, &mut lookups[index]);
            let is_leaver = desired.has_left == Some(true);
            for candidate in candidates {
                let number = candidate.values(&self.directory.match_attribute).first().map(|number| fold_value(number));
                let keys = number.iter().map(|number| PersonSyncState::key(number)).collect();
                let is_owned = read_all::<PersonSyncState>(run, keys).await?.iter().any(Option::is_some)
                    || !self.claim_candidate(dn::normalize(&candidate.dn), &desired.person);
                if !is_owned {
                    lookup.doubt = Some((review::EXISTING_ENTRIES, format!("link to {}", candidate.dn)));
                    lookup.entries.push(candidate);
                } else if !lookup.is_known && !is_leaver {
                    let description = format!("may duplicate {}, which is another person's", candidate.dn);
                    lookup.doubt.get_or_insert((review::LIKELY_DUPLICATES, description));
                }
            }
            if is_leaver
                && !lookup.is_known
                && lookup.entries.is_empty()
                && self.target.has_unnumbered_entries(run).await?
            {
                let description =
                    "no entry found: if the leaver has one, give it the employee number before you approve";
                lookup.doubt = Some((review::UNMATCHED_LEAVERS, description.into()));
            }
        }
        Ok(())
    }

    /// Returns, for each of `tasks`, the row to apply or else its outcome. `holds` is `None` if the rows are approved.
    pub async fn prepare_rows<'a>(
        &self,
        run: &Run,
        tasks: &[&'a Task<'a>],
        holds: Option<&Holds>,
    ) -> Result<Vec<Result<PreparedRow<'a>, RowOutcome>>> {
        let people: Vec<&str> = tasks.iter().map(|task| task.desired.person.as_str()).collect();
        let mut lookups = self.look_up(run, &people).await?;
        self.match_candidates(run, tasks, &mut lookups).await?;
        let (mut planned, mut claims) = (Vec::new(), Vec::new());
        for (task, lookup) in tasks.iter().zip(&lookups) {
            let mut sync_state = lookup.sync_state.clone();
            if self.accepts_new_source_ids {
                sync_state.source_ids.clear();
            }
            let Task { row, desired, row_version, .. } = task;
            let result = plan(self.directory, &row.record, desired, row_version.clone(), &lookup.entries, sync_state);
            let result = result.map(|plan| (NameChanges::of(lookup.entries.first(), &plan), plan));
            if let Ok((name_changes, _)) = &result {
                claims.extend(name_changes.acquired.iter().map(|name| (name.clone(), desired.person.clone())));
            }
            planned.push(result);
        }
        let conflicts = names::find_conflicts(run, claims).await?;
        let rows = tasks.iter().zip(lookups).zip(planned);
        Ok(rows.map(|((task, lookup), result)| self.hold_or_accept(task, lookup, result?, &conflicts, holds)).collect())
    }

    fn hold_or_accept<'a>(
        &self,
        task: &'a Task<'a>,
        Lookup { mut entries, sync_state, is_known, doubt }: Lookup,
        (NameChanges { mut acquired, released }, plan): (NameChanges, Plan),
        conflicts: &BTreeSet<(String, String)>,
        holds: Option<&Holds>,
    ) -> Result<PreparedRow<'a>, RowOutcome> {
        let entry = entries.pop();
        acquired.retain(|name| conflicts.contains(&(name.clone(), task.desired.person.clone())));
        let summary = holds.and_then(|holds| {
            let doubt_reason = doubt.as_ref().map(|(reason, _)| *reason);
            let name_reason = (!acquired.is_empty()).then_some(review::REUSED_NAMES);
            doubt_reason.or(holds.get_reason(is_known, entry.as_ref(), &plan)).or(name_reason)
        });
        let Some(summary) = summary else {
            let reserved_names = [released, acquired].concat();
            return Ok(PreparedRow { task, entry, earlier_state: sync_state, is_known, plan, reserved_names });
        };
        let mut lines = Vec::from_iter(doubt.map(|(_, description)| description));
        lines.extend(review::describe_changes(entry.as_ref(), &plan.changes));
        lines.extend(acquired.iter().map(|name| format!("somebody else had {name}")));
        lines.extend(
            (plan.is_termination && self.directory.leavers.remove_groups).then(|| "remove from all groups".to_owned()),
        );
        let change = ProposedChange { person: task.desired.number.clone(), change: lines.join("\n") };
        Err(RowOutcome::Held { summary: summary.into(), change })
    }
}
