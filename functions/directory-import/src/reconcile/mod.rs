//! Compares every entry with HR's current records, and changes nothing.
//!
//! Both sides are read at the same time and reduced to digests. Only the people whose digests differ are then read in
//! full, with their sync state, and given to the import's planner.

mod search;
mod snapshot;
mod summary;

use std::collections::{BTreeSet, HashMap, HashSet};

use async_trait::async_trait;
use tieline_shared::formats::Malformed;
use tieline_shared::hr::directory::reconciliation::{Finding, FindingKind, Reconciliation, build_report_key};
use tieline_shared::hr::directory::{TaggedRecord, dat};
use tieline_shared::io::inbox::RowOutcome;
use tieline_shared::ledger::stored;
use tieline_shared::platform::Overwrite;
use tieline_shared::runtime::{FlowError, ReconcileHandler, Result, Run};

use crate::entry::{Change, Entry};
use crate::plan::{DesiredState, plan};
use crate::server::Server;
use crate::settings::Directory;
use crate::sync_state::{PersonSyncState, RowVersion, read_all};
use crate::target::Target;
use snapshot::Snapshot;
use summary::{EntrySummary, IDENTITY_NAMES, PersonSummary, Summarizer};

const LEAVERS_PER_SEARCH: usize = 64;

#[async_trait]
impl ReconcileHandler for Directory {
    async fn reconcile(&self, run: &Run, id: &str) -> Result<()> {
        let server = Server::connect(run, self.server.as_ref().ok_or(ReconcileError::NoServer)?).await?;
        let (summarizer, mut report) = (Summarizer::new(self), Reconciliation::default());
        let read_hr = async {
            let snapshot = Snapshot::take(run, id).await?;
            let people = read_people(self, &summarizer, &snapshot, &mut report).await?;
            Result::Ok((snapshot, people))
        };
        let (entries, (snapshot, people)) =
            tokio::try_join!(search::read_entries(&server, self, &summarizer), read_hr)?;
        report.entries = entries.len() as u64;

        let suspect_indexes = match_people(&summarizer, &people, &entries, &mut report.findings);
        if !suspect_indexes.is_empty() {
            let (target, mut batches, mut indexes) = (Target::new(self), snapshot.read_batches()?, 0..);
            while let Some(mut records) = batches.read_next().await? {
                records.retain(|_| indexes.next().is_some_and(|index| suspect_indexes.contains(&index)));
                report.findings.extend(plan_records(self, run, &target, &records).await?);
            }
        }
        report.findings.extend(find_leavers_in_groups(self, &server, &people, &entries).await?);
        report.findings.sort();
        report.findings.dedup();
        run.platform().files.write(&build_report_key(id), stored::encode(&report).into(), Overwrite::Always).await?;
        Ok(())
    }
}

/// Returns a summary for each record of `snapshot`, in order, or `None` if the record has no number.
async fn read_people(
    directory: &Directory,
    summarizer: &Summarizer<'_>,
    snapshot: &Snapshot,
    report: &mut Reconciliation,
) -> Result<Vec<Option<PersonSummary>>> {
    let (mut batches, mut people) = (snapshot.read_batches()?, Vec::new());
    while let Some(records) = batches.read_next().await? {
        for record in records {
            people.push(match DesiredState::of(directory, &record) {
                Ok(desired) => Some(summarizer.summarize_person(desired)),
                Err(outcome) => {
                    let number = record.get(&directory.rules.match_tag).map(str::trim).filter(|it| !it.is_empty());
                    report.findings.extend(describe_outcome(number, None, outcome));
                    number.map(PersonSummary::from_rejected_record)
                }
            });
        }
        tokio::task::yield_now().await;
    }
    report.people = people.len() as u64;
    Ok(people)
}

/// Adds the duplicates and orphans to `findings`. Returns the indexes of the people who may need a change.
fn match_people(
    summarizer: &Summarizer,
    people: &[Option<PersonSummary>],
    entries: &[EntrySummary],
    findings: &mut Vec<Finding>,
) -> HashSet<usize> {
    let mut entries_by_person: HashMap<&str, Vec<usize>> = HashMap::with_capacity(entries.len());
    for (index, entry) in entries.iter().enumerate() {
        entry.people.iter().for_each(|person| entries_by_person.entry(person).or_default().push(index));
    }
    let mut add_finding = |kind, employee: Option<&String>, entry: &EntrySummary, detail: String| {
        findings.push(Finding { kind, employee: employee.cloned(), dn: Some(entry.dn.clone()), detail });
    };
    let (mut suspect_indexes, mut is_matched) = (HashSet::new(), vec![false; entries.len()]);
    for (person_index, person) in people.iter().enumerate() {
        let Some(person) = person else { continue };
        let indexes = entries_by_person.get(person.person.as_str()).map_or(&[][..], Vec::as_slice);
        indexes.iter().for_each(|&index| is_matched[index] = true);
        if indexes.len() > 1 {
            for entry in indexes.iter().map(|&index| &entries[index]) {
                let is_enabled_leaver = person.has_left && !entry.is_disabled;
                let detail = if is_enabled_leaver { "same number, and an enabled leaver" } else { "same number" };
                add_finding(FindingKind::Duplicate, Some(&person.number), entry, detail.into());
            }
        } else if !summarizer.is_in_sync(person, indexes.first().map(|&index| &entries[index])) {
            suspect_indexes.insert(person_index);
        }
    }

    let unmatched = entries.iter().zip(is_matched).filter(|(entry, is_matched)| !is_matched && !entry.is_disabled);
    let unmatched: Vec<&EntrySummary> = unmatched.map(|(entry, _)| entry).collect();
    let mut people_by_identity: HashMap<_, &PersonSummary> = HashMap::new();
    for person in people.iter().flatten().filter(|_| !unmatched.is_empty()) {
        people_by_identity.extend(person.identity_digests.into_iter().enumerate().map(|key| (key, person)));
    }
    for entry in unmatched {
        let mut keys = entry.identity_digests.into_iter().enumerate().filter(|(_, digest)| digest.is_some());
        match (keys.find_map(|key| Some((IDENTITY_NAMES[key.0], people_by_identity.get(&key)?))), entry.people.first())
        {
            (Some((name, person)), _) => {
                add_finding(FindingKind::Duplicate, Some(&person.number), entry, format!("same {name}"));
            }
            (None, Some(number)) => add_finding(FindingKind::Orphan, Some(number), entry, "not in HR".into()),
            // Such as a service account.
            (None, None) => {}
        }
    }
    suspect_indexes
}

/// Finds the disabled leavers whom a group still lists. A search that finds a group is split in two.
async fn find_leavers_in_groups(
    directory: &Directory,
    server: &Server,
    people: &[Option<PersonSummary>],
    entries: &[EntrySummary],
) -> Result<Vec<Finding>> {
    let leavers: HashMap<&String, &String> =
        people.iter().flatten().filter(|it| it.has_left).map(|it| (&it.person, &it.number)).collect();
    let candidates: Vec<(&String, &EntrySummary)> = (entries.iter().filter(|entry| !entry.references.is_empty()))
        .filter_map(|entry| Some((*leavers.get(entry.people.first()?)?, entry)))
        .collect();
    let (mut pending, mut findings) = (Vec::from_iter(candidates.chunks(LEAVERS_PER_SEARCH)), Vec::new());
    while let Some(chunk) = pending.pop() {
        let references: Vec<_> = chunk.iter().flat_map(|(_, entry)| &entry.references).collect();
        let groups = server.find_groups(directory, &references).await?;
        match chunk {
            _ if groups.is_empty() => {}
            [(number, entry)] => findings.push(Finding {
                kind: FindingKind::EnabledLeaver,
                employee: Some(String::clone(number)),
                dn: Some(entry.dn.clone()),
                detail: format!("member of {}", groups.join("; ")),
            }),
            _ => pending.extend(chunk.chunks(chunk.len().div_ceil(2))),
        }
    }
    Ok(findings)
}

/// Plans `records` as an import would now, and describes the result.
async fn plan_records(
    directory: &Directory,
    run: &Run,
    target: &Target<'_>,
    records: &[TaggedRecord],
) -> Result<Vec<Finding>> {
    let tasks: Vec<_> =
        records.iter().filter_map(|record| Some((record, DesiredState::of(directory, record).ok()?))).collect();
    if tasks.is_empty() {
        return Ok(Vec::new());
    }
    let people: Vec<&str> = tasks.iter().map(|(_, desired)| desired.person.as_str()).collect();
    let keys = people.iter().map(|person| PersonSyncState::key(person)).collect();
    let (found, sync_states) = tokio::try_join!(target.find(run, &people), read_all::<PersonSyncState>(run, keys))?;
    let row_version =
        RowVersion { as_of: run.now(), name: dat::generate_extract_name(run.now()), file: String::new(), row: 0 };
    let findings = tasks.iter().zip(found).zip(sync_states).filter_map(|(((record, desired), found), sync_state)| {
        match plan(directory, record, desired, row_version.clone(), &found, sync_state.unwrap_or_default()) {
            Ok(plan) => describe_changes(directory, desired, found.first(), &plan.changes),
            Err(outcome) => describe_outcome(Some(&desired.number), found.first(), outcome),
        }
    });
    Ok(findings.collect())
}

fn describe_outcome(number: Option<&str>, entry: Option<&Entry>, outcome: RowOutcome) -> Option<Finding> {
    let RowOutcome::Parked(cause, detail) = outcome else { return None };
    let (employee, dn) = (number.map(Into::into), entry.map(|entry| entry.dn.clone()));
    Some(Finding { kind: FindingKind::Blocked, employee, dn, detail: format!("{cause}: {detail}") })
}

fn describe_changes(
    directory: &Directory,
    desired: &DesiredState,
    entry: Option<&Entry>,
    changes: &[Change],
) -> Option<Finding> {
    let has_left = desired.has_left == Some(true);
    let mut names: BTreeSet<&str> = BTreeSet::new();
    for change in changes {
        match change {
            Change::Modify { replace, .. } => names.extend(replace.keys().map(String::as_str)),
            Change::Rename { .. } | Change::Delete { .. } => names.extend(["dn"]),
            Change::Add(_) => {}
        }
    }
    let differences = format!("differs in {}", Vec::from_iter(names).join(", "));
    let (kind, detail) = match entry {
        Some(entry) if changes.is_empty() && !has_left && directory.leavers.is_disabled(entry) => {
            (FindingKind::Disabled, "active in HR".into())
        }
        _ if changes.is_empty() => return None,
        None => (FindingKind::Missing, "active in HR".into()),
        Some(_) if has_left => (FindingKind::EnabledLeaver, differences),
        Some(_) => (FindingKind::Drift, differences),
    };
    Some(Finding { kind, employee: Some(desired.number.clone()), dn: entry.map(|entry| entry.dn.clone()), detail })
}

#[derive(Debug, thiserror::Error)]
enum ReconcileError {
    #[error("directory.url is `ldif:`, so there is no directory to compare")]
    NoServer,
    #[error("the directory returned an entry that is not valid LDAP")]
    MalformedEntry,
    #[error("the directory's size limit truncates the search for people; raise it for directory.bind_dn")]
    SizeLimit,
    #[error("hr-extract did not write {key} before the deadline")]
    MissingSnapshot { key: String },
    #[error("cannot parse the snapshot of HR: {cause}")]
    MalformedSnapshot { cause: Malformed },
}

impl FlowError for ReconcileError {}
