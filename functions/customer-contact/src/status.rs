//! Leaves CCB with each delivery's newest status, whatever order the rows come in and however many workers race.
//!
//! A status is written to the ledger only after CCB has it, on condition that the entry is as it was before the call.
//! A worker that loses that write may have overwritten a newer status in CCB, so it calls again with the newest. It can
//! die before that call, so every row with an older event, even a repeated one, is answered with the newest status.

use std::time::Duration;

use futures::FutureExt;
use tieline_shared::customer::ced::Event;
use tieline_shared::customer::{Channel, ContactStatus, DELIVERIES, DeliveryRecord};
use tieline_shared::io::inbox::{Applied, RowOutcome};
use tieline_shared::ledger::{Batch, Entry, Outcome};
use tieline_shared::platform::{Key, WriteResult};
use tieline_shared::runtime::retry::CallOutcome;
use tieline_shared::runtime::{Result, Run};

use crate::identify::Update;
use crate::{CustomerContact, Record};

/// A row that has no verdict yet.
struct Open<'a> {
    index: usize,
    update: Update<'a>,
}

/// Keys that one batch holds within its worker.
struct KeyLocks<'a>(&'a CustomerContact, Vec<Key>);

impl Drop for KeyLocks<'_> {
    fn drop(&mut self) {
        let mut busy = self.0.busy.lock();
        for key in &self.1 {
            busy.remove(key);
        }
        self.0.freed.notify_waiters();
    }
}

impl CustomerContact {
    pub(crate) async fn update_all(
        &self,
        run: &Run,
        rows: Vec<Result<Update<'_>, RowOutcome>>,
        stalled: Duration,
    ) -> Result<Applied> {
        let (mut applied, mut open) =
            (Applied { row_outcomes: Vec::with_capacity(rows.len()), error: None }, Vec::new());
        for (index, row) in rows.into_iter().enumerate() {
            let row = row.map(|update| open.push(Open { index, update }));
            applied.row_outcomes.push(row.err().unwrap_or(RowOutcome::Waits));
        }
        while !open.is_empty() && applied.error.is_none() && !run.should_stop() {
            let freed = self.freed.notified();
            let round: Vec<Open> = {
                let mut busy = self.busy.lock();
                open.extract_if(.., |open| busy.insert(open.update.key.clone())).collect()
            };
            if round.is_empty() {
                freed.await;
                continue;
            }
            let held = KeyLocks(self, round.iter().map(|open| open.update.key.clone()).collect());
            open.extend(self.update(run, round, &held.1, stalled, &mut applied).await?);
        }
        Ok(applied)
    }

    /// Gives rows of distinct deliveries their verdicts, and returns those that must go round again.
    async fn update<'a>(
        &self,
        run: &Run,
        rows: Vec<Open<'a>>,
        keys: &[Key],
        stalled: Duration,
        applied: &mut Applied,
    ) -> Result<Vec<Open<'a>>> {
        let state = &*run.platform().state;
        let entries = settle(run, &rows, Entry::read(state, keys).await?).await?;
        let (mut calls, mut requests, mut again) = (Vec::new(), Vec::new(), Vec::new());
        for (open, entry) in rows.into_iter().zip(entries) {
            let Some(mut entry) = entry else {
                again.push(open);
                continue;
            };
            match get_next_status(entry.record.contact.take(), &open.update) {
                _ if entry.record.unrecorded => {
                    applied.row_outcomes[open.index] = RowOutcome::Skipped("no-contact-needed")
                }
                None => applied.row_outcomes[open.index] = RowOutcome::Skipped("duplicate"),
                Some((status, row_outcome)) => {
                    requests.push(self.request_builder.request(&open.update, &entry.record, &status));
                    entry.record.contact = Some(status);
                    calls.push((open, entry, row_outcome));
                }
            }
        }

        let (call_outcomes, error) = self.ccb.call_each(run, &requests, stalled).boxed().await;
        applied.error = error;
        let (mut writes, mut written_for) = (Vec::new(), Vec::new());
        for ((open, entry, row_outcome), call_outcome) in calls.into_iter().zip(call_outcomes) {
            match call_outcome {
                CallOutcome::Succeeded(_) => {
                    writes.push(entry.build_record_write(Some(run.now() + run.global_settings().history)));
                    written_for.push((open, row_outcome));
                }
                CallOutcome::Rejected(detail) => {
                    applied.row_outcomes[open.index] = RowOutcome::Parked("ccb-refused", detail)
                }
                CallOutcome::Waiting | CallOutcome::Failed => {}
            }
        }
        for ((open, row_outcome), written) in written_for.into_iter().zip(state.write(writes).await?) {
            match written {
                WriteResult::Applied => applied.row_outcomes[open.index] = row_outcome,
                WriteResult::Conflict(_) => again.push(open),
            }
        }
        Ok(again)
    }
}

/// The status to give CCB and the row's verdict once it has it; `None` when the row brings nothing.
fn get_next_status(current: Option<ContactStatus>, update: &Update) -> Option<(ContactStatus, RowOutcome)> {
    let fresh = ContactStatus { event: update.event, at: update.at, earlier: Vec::new() };
    let Some(mut current) = current else { return Some((fresh, RowOutcome::Done)) };
    // Our clock says when a delivery was pending, and Responsys's says the rest, so those times are not compared.
    let age = |status: &ContactStatus| (status.event != Event::Pending).then_some((status.at, status.event));

    let row_outcome = match age(&fresh).cmp(&age(&current)) {
        std::cmp::Ordering::Equal => return None,
        std::cmp::Ordering::Less if current.event == update.event || current.earlier.contains(&update.event) => {
            RowOutcome::Skipped("duplicate")
        }

        std::cmp::Ordering::Less => {
            current.earlier.push(update.event);
            RowOutcome::Skipped("superseded")
        }
        std::cmp::Ordering::Greater => {
            current.earlier.push(current.event);
            current = ContactStatus { earlier: current.earlier, ..fresh };
            RowOutcome::Done
        }
    };
    current.earlier.sort();
    current.earlier.dedup();
    Some((current, row_outcome))
}

/// An export's row proves that Responsys had the message, so it ends any doubt about the send, whether or not CCB is
/// up. `None` stands for an entry that has changed, and must be read again.
async fn settle(
    run: &Run,
    rows: &[Open<'_>],
    entries: Vec<Option<Entry<DeliveryRecord>>>,
) -> Result<Vec<Option<Entry<DeliveryRecord>>>> {
    let (mut settled, mut transitions) = (Vec::with_capacity(rows.len()), Vec::new());
    for (Open { update, .. }, entry) in rows.iter().zip(entries) {
        let mut entry = entry.unwrap_or_else(|| Entry::new(update.key.clone(), sent_by_oic(update)));
        entry.record.recipient = entry.record.recipient.or(entry.external_id);
        match update.record {
            Record::Ced(_, _, row)
                if !entry.changes.is_empty() && matches!(entry.outcome(), Outcome::Unknown | Outcome::Waiting) =>
            {
                transitions.push(entry.transition_to(Outcome::Done).with_external_id(row.recipient()));
                settled.push(None);
            }
            _ => settled.push(Some(entry)),
        }
    }
    Batch::record(run.ledger(), &DELIVERIES, transitions).await?;
    Ok(settled)
}

fn sent_by_oic(update: &Update) -> DeliveryRecord {
    let channel = match update.record {
        Record::Ced(channel, ..) => *channel,
        Record::Pending(row) if row.address.contains('@') => Channel::Email,
        Record::Pending(_) => Channel::Sms,
    };
    let (account, origin, source, kind, instance, point, masked, campaign, event) = Default::default();
    DeliveryRecord {
        account,
        origin,
        source,
        kind,
        channel,
        instance,
        point,
        masked,
        campaign,
        event,
        lost_calls: 0,
        recipient: None,
        resent: false,
        unrecorded: false,
        contact: None,
        suppression: None,
    }
}
