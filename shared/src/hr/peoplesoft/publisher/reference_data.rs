//! Passes departments, job codes, positions and the content catalog through. A full sync is staged in files.

use super::Publisher;
use super::full_sync::Phase;
use super::messages::Message;
use crate::hr::peoplesoft::{FieldTypes, Operation, Subject, Transaction, write};
use crate::ledger::{self, Outcome, stored};
use crate::platform::Overwrite;
use crate::runtime::Result;

impl Publisher<'_> {
    /// Stages the `transactions` of an open full sync, and sends any others. A change that arrives during a full sync
    /// is also staged, to be sent again after it.
    pub(super) async fn apply_reference_data(
        &mut self,
        operation: Operation,
        types: &FieldTypes,
        transactions: Vec<Transaction>,
    ) -> Result<()> {
        let (Operation { subject, is_full }, rules) = (operation, &*self.clairvia.rules);
        let serialize = |Transaction { rows, control, .. }: Transaction| {
            let get = |field| rows.first().map_or("", |row| row.get(field));
            let key = format!("{}/{:.32}/{:.32}", subject.stem(), get("SETID"), get(subject.get_key_field()));
            (key, write::transaction(&rows, &control, ""))
        };
        let transactions: Vec<_> = transactions.into_iter().map(serialize).collect();
        let messages: Vec<_> =
            transactions.chunks(rules.message_size).map(|chunk| Message::new(rules, operation, types, chunk)).collect();
        let is_open = self.get_full_sync(subject).is_open;
        if is_open && !messages.is_empty() {
            let list_index = usize::from(!is_full);
            let file_index = self.get_full_sync(subject).file_counts[list_index];
            let key = self.get_staged_file_key(subject, list_index, file_index);
            self.run.confirm_leases()?;
            self.run.platform().files.write(&key, stored::encode(&messages).into(), Overwrite::Always).await?;
            self.get_full_sync(subject).file_counts[list_index] += 1;
        }
        if is_open && is_full {
            self.count_staged(subject, transactions.len() as u64);
        } else {
            self.count(&Outcome::Done, transactions.len() as u64);
            messages.into_iter().for_each(|message| self.emit(message));
        }
        Ok(())
    }

    /// Publishes the staged file `index`: those of the sync, between a header and a trailer, and then the changes.
    pub(super) async fn publish_staged_file(&mut self, subject: Subject, index: u64) -> Result<()> {
        let [sync_count, change_count] = self.get_full_sync(subject).file_counts;
        // The header of an empty sync would only make Clairvia discard its data.
        if sync_count == 0 || index == sync_count + change_count {
            return self.close_sync(subject, Outcome::Done).await;
        }
        let key = match index.checked_sub(sync_count) {
            None => self.get_staged_file_key(subject, 0, index),
            Some(change_index) => self.get_staged_file_key(subject, 1, change_index),
        };
        let messages: Vec<Message> = match self.run.platform().files.read(&key).await? {
            Some(content) => stored::decode_file(&key, &content)?,
            None if self.run.is_dry_run() => Vec::new(),
            None => return Err(ledger::Error::Missing { location: key }.into()),
        };
        let operation = Operation { subject, is_full: true };
        if index == 0 {
            self.emit_sequence_flag(operation, "H");
        }
        messages.into_iter().for_each(|message| self.emit(message));
        if index + 1 == sync_count {
            self.emit_sequence_flag(operation, "T");
        }
        self.get_full_sync(subject).phase = Phase::PublishingFiles(index + 1);
        Ok(())
    }

    pub(super) async fn delete_staged_files(&self, subject: Subject) -> Result<()> {
        let files = &self.run.platform().files;
        for file in files.list(&self.get_staged_prefix(subject)).await? {
            self.run.confirm_leases()?;
            files.delete(&file.key, None).await?;
        }
        Ok(())
    }

    fn get_staged_prefix(&self, subject: Subject) -> String {
        format!("staged/{}/reference-{}-", self.run.flow(), subject.stem())
    }

    fn get_staged_file_key(&mut self, subject: Subject, list_index: usize, file_index: u64) -> String {
        let number = self.get_full_sync(subject).number;
        format!("{}{number}-{list_index}-{file_index}.json", self.get_staged_prefix(subject))
    }
}
