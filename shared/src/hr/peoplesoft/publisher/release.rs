//! Releases future-dated rows on their effective date.

use jiff::civil::Date;

use super::{NAME, Publisher};
use crate::hr::peoplesoft::person_state::PublishScope;
use crate::hr::peoplesoft::{Operation, Row, Subject};
use crate::ledger::Outcome;
use crate::platform::Range;
use crate::runtime::Result;

const RELEASE_PAGE: usize = 1000;

/// Returns the partition that indexes people by the effective date of their next row.
pub(super) fn get_due_partition(subject: Subject) -> String {
    format!("{NAME}/due/{}", subject.stem())
}

impl Publisher<'_> {
    /// Sends the rows that are effective by `day`, earliest first. Returns whether all were sent.
    pub async fn release(&mut self, day: Date) -> Result<bool> {
        for subject in [Subject::Person, Subject::Profile] {
            let (operation, mut after) = (Operation { subject, is_full: false }, None);
            loop {
                let range = Range { after, limit: RELEASE_PAGE, ..Range::of(get_due_partition(subject)) };
                let page = self.run.platform().state.range(range).await?;
                let entries = page.iter().filter_map(|item| item.key.sort.split_once('/'));
                let due: Vec<_> = entries.filter(|(date, _)| **date <= *day.to_string()).map(|(_, it)| it).collect();
                self.load(due.iter().map(|emplid| (subject, emplid.to_string())).collect()).await?;
                for emplid in &due {
                    let is_sent = self.publish(operation, emplid, day, PublishScope::Changed, &Row::default());
                    let is_enrolled = self.get_person_state(subject, emplid).is_some_and(|it| !it.enrolled.is_empty());
                    let reason = if is_enrolled { "superseded" } else { "not-enrolled" };
                    self.count(&if is_sent { Outcome::Done } else { Outcome::Skipped(reason.into()) }, 1);
                }
                if !self.unsent.is_empty() && self.get_position().releasing.insert(subject) {
                    self.emit_sequence_flag(operation, "H");
                }
                self.flush_transactions(1);
                let is_last = due.len() < RELEASE_PAGE;
                let is_closing = is_last && self.get_position().releasing.remove(&subject);
                if is_closing {
                    self.emit_sequence_flag(operation, "T");
                }
                if (is_closing || !due.is_empty()) && !self.commit().await? {
                    return Ok(false);
                }
                if is_last {
                    break;
                }
                if self.run.should_stop() {
                    return Ok(false);
                }
                after = page.last().map(|item| item.key.sort.clone());
            }
        }
        Ok(true)
    }
}
