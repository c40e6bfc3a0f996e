//! Parks what needs an operator, and applies their decisions.

use serde::{Deserialize, Serialize};

use super::full_sync::Phase;
use super::{NAME, Publisher};
use crate::hr::peoplesoft::{Operation, Subject};
use crate::ledger::parked::{DISCARDED, ParkedPayload};
use crate::ledger::{Batch, CounterSpec, Entry, Outcome, Transition};
use crate::platform::Key;
use crate::runtime::Result;
use crate::runtime::approval::{ApprovalRequest, NEEDS_APPROVAL};

/// A parked record that only new input can resolve.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InputError {
    /// The full sync `number` of `subject` lacked a message.
    IncompleteSync { subject: Subject, number: u64, detail: String },
    /// An enrolment row's `emplid` matches several people.
    AmbiguousId { file_id: String, emplid: String, empl_rcd: u32, detail: String },
}

/// A mass change that awaits approval.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum HeldChange {
    /// The full sync `number` of `subject`.
    Sync { subject: Subject, number: u64 },
    /// The `job_records` that the complete enrolment file `file_id` omits.
    Withdrawals { file_id: String, job_records: Vec<(String, u32)> },
}

impl InputError {
    pub fn get_key(&self) -> Key {
        build_key(match self {
            Self::IncompleteSync { subject, number, .. } => format!("incomplete/{}/{number}", subject.stem()),
            Self::AmbiguousId { file_id, emplid, empl_rcd, .. } => format!("ambiguous/{file_id}/{emplid}/{empl_rcd}"),
        })
    }
}

impl HeldChange {
    pub fn get_key(&self) -> Key {
        build_key(match self {
            Self::Sync { subject, number } => format!("held/{}/{number}", subject.stem()),
            Self::Withdrawals { file_id, .. } => format!("held/{file_id}"),
        })
    }
}

fn build_key(sort: String) -> Key {
    Key::new(format!("{NAME}/parked"), sort)
}

fn get_sync_name(subject: Subject) -> String {
    Operation { subject, is_full: true }.name()
}

impl Publisher<'_> {
    pub(super) async fn park(&self, error: &InputError) -> Result<()> {
        let (cause, subject, detail) = match error {
            InputError::IncompleteSync { subject, detail, .. } => ("incomplete-sync", get_sync_name(*subject), detail),
            InputError::AmbiguousId { emplid, detail, .. } => ("ambiguous-id", emplid.clone(), detail),
        };
        self.park_payload(error.get_key(), cause, ParkedPayload::new(subject, detail, error)).await
    }

    pub(super) async fn request_approval(&self, request: &ApprovalRequest<HeldChange>) -> Result<()> {
        let subject = match request.payload {
            HeldChange::Sync { subject, .. } => get_sync_name(subject),
            HeldChange::Withdrawals { .. } => "enrolment".into(),
        };
        self.park_payload(request.payload.get_key(), NEEDS_APPROVAL, request.to_parked_payload(subject)).await
    }

    /// Ends the record that is parked under `key`, because newer input replaces it.
    pub(super) async fn supersede(&self, key: Key) -> Result<()> {
        self.transition(key, |entry| entry.is_committed().then(|| entry.skip("superseded"))).await
    }

    /// Applies or drops `change`, unless a newer one has replaced it. Returns whether that is done.
    pub(super) async fn decide(&mut self, change: &HeldChange, is_approved: bool) -> Result<bool> {
        match *change {
            HeldChange::Sync { subject, number } => {
                let sync = self.get_full_sync(subject);
                match (sync.number == number && sync.phase == Phase::AwaitingApproval, is_approved) {
                    (false, _) => {}
                    (true, true) => self.commit_sync(subject),
                    (true, false) => self.close_sync(subject, Outcome::Skipped(DISCARDED.into())).await?,
                }
            }
            HeldChange::Withdrawals { ref file_id, ref job_records } => {
                if self.get_position().held_enrolment_file.as_ref() == Some(file_id) {
                    if is_approved && !self.withdraw(job_records).await? {
                        return Ok(false);
                    }
                    self.get_position().held_enrolment_file = None;
                }
            }
        }
        let is_delivered = self.commit().await?;
        self.transition(change.get_key(), |entry| Some(entry.transition_to(Outcome::Done))).await?;
        Ok(is_delivered)
    }

    /// Parks `payload` under `key`, unless that record is parked already.
    async fn park_payload(&self, key: Key, cause: &'static str, payload: ParkedPayload) -> Result<()> {
        self.transition(key, |entry| (*entry.outcome() == Outcome::Waiting).then(|| entry.park(cause, payload))).await
    }

    /// Applies the result of `build_transition` to the entry under `key`, unless its outcome is final.
    async fn transition(
        &self,
        key: Key,
        build_transition: impl FnOnce(Entry<()>) -> Option<Transition<()>>,
    ) -> Result<()> {
        let entry = Entry::read_or(&*self.run.platform().state, vec![Entry::new(key, ())]).await?.pop();
        let transition = entry.filter(|entry| !entry.outcome().is_final()).and_then(build_transition);
        Batch::record(self.run.ledger(), &CounterSpec::of(self.run.flow()), Vec::from_iter(transition)).await?;
        Ok(())
    }
}
