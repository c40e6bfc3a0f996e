//! A full sync is staged until its trailer, checked, and then published whole or not at all.
//!
//! Each person's staged rows are stored beside their live ones. One checkpoint write commits the sync for everybody,
//! and a person's rows are replaced when they are next loaded.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Publisher;
use super::enrolment::INDEX_PAGE_SIZE;
use super::parking::{HeldChange, InputError};
use crate::hr::peoplesoft::person_state::{PersonState, PublishScope, Snapshot};
use crate::hr::peoplesoft::{Operation, Row, Rules, Subject};
use crate::ledger::Outcome;
use crate::runtime::Result;
use crate::runtime::alerts::Kind;
use crate::runtime::approval::{ApprovalRequest, ProposedChange};

/// The inactivity timeout after which an open full sync is abandoned.
const IDLE_TIMEOUT: Duration = Duration::from_hours(24);
/// How long before its first message a full sync may have been read. Changes since then win over it.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_hours(24);
/// How long changes are kept for that. It is longer, since a sync can wait in the inbox during a pause or an outage.
const CHANGE_RETENTION: Duration = Duration::from_hours(72);
const MAX_CONTROL_VALUE_BYTES: usize = 32;

/// The state of one subject's latest full sync.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FullSync {
    pub number: u64,
    pub moved: Timestamp,
    /// Whether it is between its header and its trailer.
    pub is_open: bool,
    /// Whether it had no header, and so ends with its file.
    is_bare: bool,
    has_gap: bool,
    /// When its first message arrived. `None` if release 0.1.0 began it, which staged nothing.
    started: Option<Timestamp>,
    pub phase: Phase,
    /// The `PSCAMA` of its transactions.
    control: Row,
    /// The number of staged transactions, which count as waiting.
    pub waiting_count: u64,
    /// For reference data, the number of staged files of the sync, and of the changes that arrived during it.
    pub file_counts: [u64; 2],
    /// The latest sync that was committed.
    committed: Option<Snapshot>,
    reload_number: Option<u64>,
    /// The number of the sync that is parked as incomplete.
    incomplete_number: Option<u64>,
}

/// What follows a sync's trailer.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    /// Nothing: the sync is open, or has ended.
    #[default]
    Idle,
    Checking,
    AwaitingApproval,
    /// The people up to and including this `EMPLID` are sent.
    PublishingPeople(Option<String>),
    /// This many staged files are sent.
    PublishingFiles(u64),
}

impl FullSync {
    /// Returns whether the sync must proceed before any other message does.
    pub fn is_active(&self) -> bool {
        !matches!(self.phase, Phase::Idle | Phase::AwaitingApproval)
    }

    /// Returns the number of the last sync whose header was sent, which made Clairvia discard its data.
    pub fn get_reload_number(&self) -> u64 {
        self.reload_number.unwrap_or(self.number)
    }

    pub fn set_control(&mut self, control: &Row) {
        let fields = control.fields.iter().filter(|field| field.0.len().max(field.1.len()) <= MAX_CONTROL_VALUE_BYTES);
        self.control.fields = fields.take(16).cloned().collect();
    }

    /// Returns the sync that is staged and not yet committed.
    fn get_pending(&self) -> Option<Snapshot> {
        let is_pending = self.is_open || matches!(self.phase, Phase::Checking | Phase::AwaitingApproval);
        Some(Snapshot { number: self.number, cutoff: self.started.filter(|_| is_pending)? - MAX_SNAPSHOT_AGE })
    }

    /// Brings the stored `state` up to date with the committed sync.
    pub fn update_person(&self, rules: &Rules, state: &mut PersonState, now: Timestamp) {
        self.committed.into_iter().for_each(|snapshot| state.apply_snapshot(rules, snapshot));
        let pending = self.get_pending();
        let cutoff = pending.map_or(now, |snapshot| snapshot.cutoff).min(now - CHANGE_RETENTION);
        state.prune(rules, cutoff, pending.map(|snapshot| snapshot.number), self.get_reload_number());
    }
}

impl Publisher<'_> {
    /// Records lost rows, so that an open full sync of `operation` is never published. `None` matches all operations.
    pub fn record_gap(&mut self, operation: Option<Operation>) {
        // The lost message lies between the previous file and the next, so a repeated header is no duplicate.
        self.get_position().last_content = None;
        for (&subject, sync) in &mut self.get_position().syncs {
            sync.has_gap |= operation.is_none_or(|it| it == Operation { subject, is_full: true });
        }
    }

    /// Emits a file's remaining transactions, and ends any full sync that had no header.
    pub async fn end_file(&mut self) -> Result<()> {
        self.flush_transactions(1);
        for subject in self.list_syncs(|sync| sync.is_bare) {
            self.end_sync(subject).await?;
        }
        Ok(())
    }

    /// Abandons the open syncs that have timed out. Call it only when the inbox is empty.
    pub async fn abandon_idle_syncs(&mut self) -> Result<bool> {
        let now = self.run.now();
        let subjects = self.list_syncs(|sync| sync.is_open && sync.moved + IDLE_TIMEOUT < now);
        for &subject in &subjects {
            self.abandon_sync(subject, "its trailer did not arrive within 24 hours of its last message").await?;
        }
        Ok(subjects.is_empty() || self.commit().await?)
    }

    /// Checks and publishes the syncs that have ended. Returns whether that is done; if not, the caller must stop.
    pub async fn advance_full_syncs(&mut self) -> Result<bool> {
        for subject in self.list_syncs(FullSync::is_active) {
            while self.get_full_sync(subject).is_active() {
                if self.run.should_stop() {
                    return Ok(false);
                }
                match self.get_full_sync(subject).phase.clone() {
                    Phase::PublishingPeople(after) => self.publish_people(subject, after).await?,
                    Phase::PublishingFiles(index) => self.publish_staged_file(subject, index).await?,
                    _ => self.check_sync(subject).await?,
                }
                if !self.commit().await? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    pub(super) fn get_full_sync(&mut self, subject: Subject) -> &mut FullSync {
        self.get_position().syncs.entry(subject).or_default()
    }

    fn list_syncs(&mut self, is_selected: impl Fn(&FullSync) -> bool) -> Vec<Subject> {
        self.get_position().syncs.iter().filter(|(_, sync)| is_selected(sync)).map(|(subject, _)| *subject).collect()
    }

    pub(super) fn count_staged(&mut self, subject: Subject, transaction_count: u64) {
        self.count(&Outcome::Waiting, transaction_count);
        self.get_full_sync(subject).waiting_count += transaction_count;
    }

    pub(super) async fn begin_sync(&mut self, subject: Subject, arrived: Timestamp, is_bare: bool) -> Result<()> {
        let previous = self.get_full_sync(subject).clone();
        if previous.phase == Phase::AwaitingApproval {
            self.supersede(HeldChange::Sync { subject, number: previous.number }.get_key()).await?;
            self.close_sync(subject, Outcome::Skipped("superseded".into())).await?;
        } else if previous.is_open && (previous.has_gap || previous.waiting_count > 0) {
            self.abandon_sync(subject, "the next header arrived before its trailer").await?;
        }
        let now = self.run.now();
        let sync = self.get_full_sync(subject);
        *sync = FullSync {
            number: sync.number + 1,
            moved: now,
            is_open: true,
            is_bare,
            started: Some(arrived.min(now)),
            committed: sync.committed,
            reload_number: Some(sync.get_reload_number()),
            incomplete_number: sync.incomplete_number,
            ..FullSync::default()
        };
        Ok(())
    }

    pub(super) async fn end_sync(&mut self, subject: Subject) -> Result<()> {
        let sync = self.get_full_sync(subject);
        match (sync.is_open, sync.has_gap, sync.started) {
            (false, ..) => {}
            (_, true, _) => self.abandon_sync(subject, "one of its messages was refused, parked or removed").await?,
            (_, _, None) => self.abandon_sync(subject, "it began before the upgrade").await?,
            _ => (sync.is_open, sync.phase) = (false, Phase::Checking),
        }
        Ok(())
    }

    async fn abandon_sync(&mut self, subject: Subject, cause: &str) -> Result<()> {
        self.unpark_incomplete_sync(subject).await?;
        let number = self.get_full_sync(subject).number;
        let name = Operation { subject, is_full: true }.name();
        let detail = format!("{name} is incomplete and is not published: {cause}; publish it again from PeopleSoft");
        self.park(&InputError::IncompleteSync { subject, number, detail }).await?;
        self.get_full_sync(subject).incomplete_number = Some(number);
        self.close_sync(subject, Outcome::Skipped("incomplete-sync".into())).await
    }

    async fn unpark_incomplete_sync(&mut self, subject: Subject) -> Result<()> {
        let Some(number) = self.get_full_sync(subject).incomplete_number.take() else { return Ok(()) };
        self.supersede(InputError::IncompleteSync { subject, number, detail: String::new() }.get_key()).await
    }

    /// Ends the sync, and gives its staged transactions `outcome`.
    pub(super) async fn close_sync(&mut self, subject: Subject, outcome: Outcome) -> Result<()> {
        if outcome == Outcome::Done {
            self.unpark_incomplete_sync(subject).await?;
        }
        if subject.is_reference_data() {
            self.delete_staged_files(subject).await?;
        }
        let sync = self.get_full_sync(subject);
        (sync.is_open, sync.phase) = (false, Phase::Idle);
        let waiting_count = std::mem::take(&mut sync.waiting_count);
        self.counts.add_outcomes(self.run.flow(), &outcome, waiting_count as i64);
        Ok(())
    }

    /// Decides whether the sync is published, held for approval, or only stored. Changes nothing if time runs out.
    async fn check_sync(&mut self, subject: Subject) -> Result<()> {
        let (rules, sync) = (&*self.clairvia.rules, self.get_full_sync(subject).clone());
        let Some(snapshot) = sync.get_pending().filter(|_| !subject.is_reference_data()) else {
            self.get_full_sync(subject).phase = Phase::PublishingFiles(0);
            return Ok(());
        };
        let (mut present_count, mut remaining_count, mut lost, mut absent) = (0, 0, Vec::new(), Vec::new());
        let mut after = None;
        loop {
            let page = self.list_enrolled(after).await?;
            let people: Vec<_> = page.iter().map(|(emplid, _)| (subject, emplid.clone())).collect();
            for (mut state, (_, emplid)) in self.peek(&people).await?.into_iter().zip(people) {
                let is_present = state.is_in_clairvia(subject);
                state.apply_snapshot(rules, snapshot);
                present_count += usize::from(is_present);
                match (state.has_publishable_rows(subject), is_present) {
                    (true, _) => remaining_count += 1,
                    (false, true) => lost.push(emplid),
                    (false, false) => absent.push(emplid),
                }
            }
            if page.len() < INDEX_PAGE_SIZE {
                break;
            }
            if self.run.should_stop() {
                return Ok(());
            }
            after = page.last().map(|(emplid, _)| emplid.clone());
        }
        let name = Operation { subject, is_full: true }.name();
        for emplid in absent.iter().filter(|_| subject != Subject::Profile) {
            self.run.alert(Kind::Summary, &format!("an enrolled EMPLID is not in {name}"), emplid);
        }
        if rules.max_percent.is_exceeded(lost.len(), present_count) {
            let summary = format!("{name} would remove {} of {present_count} people from Clairvia", lost.len());
            let describe = |person| ProposedChange { person, change: format!("removed by {name}") };
            let (changes, payload) =
                (lost.into_iter().map(describe).collect(), HeldChange::Sync { subject, number: sync.number });
            self.request_approval(&ApprovalRequest { summary, changes, payload }).await?;
            self.get_full_sync(subject).phase = Phase::AwaitingApproval;
        } else if present_count + remaining_count == 0 {
            // A header would make Clairvia discard its data, and nothing would follow. Enrolment sends these rows.
            self.get_full_sync(subject).committed = Some(snapshot);
            self.close_sync(subject, Outcome::Skipped("not-enrolled".into())).await?;
        } else {
            self.commit_sync(subject);
        }
        Ok(())
    }

    /// Makes the pending sync take effect.
    pub(super) fn commit_sync(&mut self, subject: Subject) {
        let sync = self.get_full_sync(subject);
        (sync.committed, sync.reload_number) = (sync.get_pending(), Some(sync.number));
        sync.phase = Phase::PublishingPeople(None);
    }

    /// Publishes the page of enrolled people that follows `after`. The first has the header, and the last the trailer.
    async fn publish_people(&mut self, subject: Subject, after: Option<String>) -> Result<()> {
        let operation = Operation { subject, is_full: true };
        if after.is_none() {
            self.flush_transactions(1);
            self.emit_sequence_flag(operation, "H");
        }
        let page = self.list_enrolled(after).await?;
        self.load(page.iter().map(|(emplid, _)| (subject, emplid.clone())).collect()).await?;
        let control = self.get_full_sync(subject).control.clone();
        for (emplid, _) in &page {
            self.publish(operation, emplid, self.run.today(), PublishScope::Whole, &control);
        }
        if let Some((emplid, _)) = page.into_iter().nth(INDEX_PAGE_SIZE - 1) {
            self.get_full_sync(subject).phase = Phase::PublishingPeople(Some(emplid));
            return Ok(());
        }
        self.flush_transactions(1);
        self.emit_sequence_flag(operation, "T");
        self.close_sync(subject, Outcome::Done).await
    }
}
