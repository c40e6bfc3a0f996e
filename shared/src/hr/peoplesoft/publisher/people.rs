//! Applies transactions to people's state, and publishes the difference.

use std::collections::HashMap;

use jiff::civil::Date;

use super::Publisher;
use crate::hr::peoplesoft::person_state::{PersonState, PublishContext, PublishScope};
use crate::hr::peoplesoft::{Operation, Row, Subject, Transaction, read, write};
use crate::ledger::Outcome;
use crate::runtime::Result;

/// How often one person's transactions in a batch may exceed the size limit before they are no longer bisected.
const MAX_SIZE_FAILURES: usize = 24;

impl Publisher<'_> {
    /// Applies or stages `transactions`, each person's together. Returns those that exceed the size limit.
    pub(super) async fn apply_transactions(
        &mut self,
        operation: Operation,
        transactions: Vec<Transaction>,
    ) -> Result<Vec<Transaction>> {
        let (mut groups, mut group_indexes) = (Vec::<Vec<Transaction>>::new(), HashMap::new());
        for transaction in transactions {
            if transaction.emplid.is_empty() {
                self.count(&Outcome::Skipped("no-person".into()), 1);
                continue;
            }
            let index = *group_indexes.entry(transaction.emplid.clone()).or_insert(groups.len());
            groups.resize_with(groups.len().max(index + 1), Vec::new);
            groups[index].push(transaction);
        }
        let subject = operation.subject;
        self.load(group_indexes.keys().map(|emplid| (subject, emplid.clone())).collect()).await?;
        let mut candidates: Vec<&str> = groups.iter().map(|group| &*group[0].emplid).collect();
        candidates.retain(|emplid| {
            self.get_person_state(subject, emplid).is_some_and(|it| it.enrolled.is_empty() || !it.is_known())
        });
        self.move_unpadded_enrolments(candidates, |unpadded| group_indexes.contains_key(unpadded)).await?;

        let mut oversize = Vec::new();
        for group in &groups {
            let (mut slices, mut failure_count) = (vec![&group[..]], 0);
            while let Some(slice) = slices.pop() {
                if self.try_apply(operation, slice)? {
                    continue;
                }
                failure_count += 1;
                let (first, second) = slice.split_at(slice.len() / 2);
                if first.is_empty() || failure_count > MAX_SIZE_FAILURES {
                    self.record_gap(Some(operation));
                    oversize.extend_from_slice(slice);
                } else {
                    slices.extend([second, first]);
                }
            }
            if let Some(Transaction { emplid, control, .. }) = group.last().filter(|_| !operation.is_full) {
                self.publish(operation, emplid, self.run.today(), PublishScope::Changed, control);
            }
        }
        Ok(oversize)
    }

    /// Applies and counts one person's `transactions`, unless the state would exceed its size limit.
    fn try_apply(&mut self, Operation { subject, is_full }: Operation, transactions: &[Transaction]) -> Result<bool> {
        let (rules, now, sync_number) = (&*self.clairvia.rules, self.run.now(), self.get_full_sync(subject).number);
        let Some(cached_state) = self.get_person_state(subject, &transactions[0].emplid) else { return Ok(true) };
        let mut state = cached_state.clone();
        match is_full {
            true => state.stage(rules, transactions, sync_number),
            false => state.apply_changes(rules, transactions, now),
        }
        if !state.is_within_size_limit()? {
            return Ok(false);
        }
        let is_enrolled = |it: &&Transaction| it.rows.iter().any(|row| state.is_publishable(subject, row));
        let enrolled_count = transactions.iter().filter(is_enrolled).count() as u64;
        *cached_state = state;
        self.count(&Outcome::Skipped("not-enrolled".into()), transactions.len() as u64 - enrolled_count);
        match is_full {
            true => self.count_staged(subject, enrolled_count),
            false => self.count(&Outcome::Done, enrolled_count),
        }
        Ok(true)
    }

    /// Sends the whole present state of `emplid` with the next commit.
    pub async fn resend(&mut self, emplid: &str) -> Result<()> {
        let emplid = emplid.trim().to_uppercase();
        self.load_all_subjects(vec![emplid.as_str()]).await?;
        let mut is_sent = false;
        for subject in Subject::PEOPLE {
            let operation = Operation { subject, is_full: false };
            is_sent |= self.publish(operation, &emplid, self.run.today(), PublishScope::Whole, &Row::default());
        }
        let reason = if self.is_known(&emplid) { "not-enrolled" } else { "unknown-person" };
        self.run.set_result(if is_sent { "done" } else { reason }.into());
        self.count(&if is_sent { Outcome::Done } else { Outcome::Skipped(reason.into()) }, 1);
        self.flush_transactions(1);
        Ok(())
    }

    /// Records that Clairvia will never apply the message `body`, so that its people's next messages are whole.
    /// A person whose refused rows have changed since is sent with the next commit.
    pub(super) async fn record_refusal(&mut self, body: &str) -> Result<()> {
        let rules = &*self.clairvia.rules;
        let Some((subject, transactions)) = read::parse_output(body, rules) else { return Ok(()) };
        self.load(transactions.iter().map(|it| (subject, it.emplid.clone())).collect()).await?;
        let reload_number = self.get_full_sync(subject).get_reload_number();
        for Transaction { emplid, rows, control } in transactions {
            if self.get_person_state(subject, &emplid).is_some_and(|it| it.record_refusal(rules, rows, reload_number)) {
                let operation = Operation { subject, is_full: false };
                self.publish(operation, &emplid, self.run.today(), PublishScope::Changed, &control);
            }
        }
        self.flush_transactions(1);
        Ok(())
    }

    /// Returns the state of a person that is loaded.
    pub(super) fn get_person_state(&mut self, subject: Subject, emplid: &str) -> Option<&mut PersonState> {
        self.people.get_mut(&(subject, emplid.to_owned())).map(|cached| &mut cached.now)
    }

    /// Returns whether PeopleSoft has sent anything about the loaded person `emplid`.
    pub(super) fn is_known(&mut self, emplid: &str) -> bool {
        Subject::PEOPLE
            .into_iter()
            .any(|subject| self.get_person_state(subject, emplid).is_some_and(|it| it.is_known()))
    }

    /// Queues the rows in `scope` that are current on `as_of`. Returns whether there were any.
    pub(super) fn publish(
        &mut self,
        operation: Operation,
        emplid: &str,
        as_of: Date,
        scope: PublishScope,
        control: &Row,
    ) -> bool {
        let (rules, subject, today) = (&*self.clairvia.rules, operation.subject, self.run.today());
        let reload_number = self.get_full_sync(subject).get_reload_number();
        let context = PublishContext { today, as_of: as_of.max(today), reload_number };
        let rows = self.get_person_state(subject, emplid).map(|it| it.publish(rules, subject, context, scope));
        let rows = rows.unwrap_or_default();
        let Some(first) = rows.first() else { return false };
        let transactions = rows.chunk_by(|_, next| next.record != first.record);
        let transactions = transactions.map(|rows| (emplid.to_owned(), write::transaction(rows, control, "")));
        self.unsent.entry(operation).or_default().extend(transactions);
        let name = operation.output();
        self.add_trace_event(emplid, &name, format!("sent to Clairvia in {name}"));
        true
    }
}
