//! Loads and stores person state, with a write-ahead journal.
//!
//! A batch changes person state only in memory. Its writes go to a journal, and are applied after the checkpoint write
//! that references both the journal and the staged messages. State and output therefore stay consistent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::enrolment::get_index_partition;
use super::full_sync::FullSync;
use super::messages::SerializedTransaction;
use super::release::get_due_partition;
use super::{CachedPersonState, NAME, Publisher};
use crate::hr::change::EmployeeTraceEvent;
use crate::hr::peoplesoft::person_state::{PersonState, pack};
use crate::hr::peoplesoft::{Operation, Subject};
use crate::io::output;
use crate::ledger::{id, stored};
use crate::platform::{Change, Condition, Item, Key, Version, Write};
use crate::runtime::Result;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Journal {
    /// Each item's key, expected version and new value. The versions make reapplying the journal idempotent.
    #[serde(rename = "dossiers")]
    person_states: Vec<(Subject, String, Option<i64>, String)>,
    /// Entries to add to or remove from the due-date index.
    reminders: Vec<(Subject, String, bool)>,
    /// Changes to the enrolment index. An empty set removes the person.
    #[serde(default)]
    enrolments: BTreeMap<String, BTreeSet<u32>>,
    /// Transactions that do not fill a message yet.
    #[serde(default, rename = "unsent_by_key")]
    unsent: Vec<(Operation, Vec<SerializedTransaction>)>,
    /// The same, as release 0.1.0 stored them.
    #[serde(default, rename = "unsent", skip_serializing)]
    unsent_without_keys: Vec<(Operation, Vec<String>)>,
}

fn build_person_key(subject: Subject, emplid: &str) -> Key {
    Key::new(format!("{NAME}/person/{}", id::digest(32, [emplid])), subject.stem())
}

impl Publisher<'_> {
    /// Commits all pending changes. Returns whether all messages were delivered; if not, the caller must stop.
    pub async fn commit(&mut self) -> Result<bool> {
        self.flush_transactions(self.clairvia.rules.message_size);
        let (run, files) = (self.run, &self.run.platform().files);
        let mut journal =
            Journal { unsent: std::mem::take(&mut self.unsent).into_iter().collect(), ..Journal::default() };
        for ((subject, emplid), CachedPersonState { version, before, now }) in std::mem::take(&mut self.people) {
            for (due, is_added) in [(before.due, false), (now.due, true)] {
                let moved = due.filter(|_| before.due != now.due);
                journal.reminders.extend(moved.map(|date| (subject, format!("{date}/{emplid}"), is_added)));
            }
            if before.enrolled != now.enrolled || !(before.is_indexed || now.enrolled.is_empty()) {
                journal.enrolments.insert(emplid.clone(), now.enrolled.clone());
            }
            if before != now {
                journal.person_states.push((subject, emplid, version.map(|it| it.0), pack(&now)?));
            }
        }
        let (file, stale_files) = match journal.person_states.is_empty() && journal.unsent.is_empty() {
            true => (None, None),
            false => Some(output::stage(run, "journal", &journal).await?).unzip(),
        };
        EmployeeTraceEvent::note(run, std::mem::take(&mut self.trace_events)).await?;
        let previous_journal = std::mem::replace(&mut self.get_position().journal, file);
        let (batch, counts) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.counts));
        let is_sent = self.clairvia.output_writer.send(run, &mut self.checkpoint, batch, counts).await?;
        self.apply_journal(journal).await?;
        if let Some(previous_journal) = previous_journal {
            files.delete(&previous_journal, None).await?;
        }
        if let Some(stale_files) = stale_files {
            stale_files.delete(run).await?;
        }
        Ok(is_sent)
    }

    /// Deletes the last journal, and fails if a request waits after an error.
    /// Call only after a commit that delivered all messages.
    pub async fn close(mut self) -> Result<()> {
        if self.get_position().journal.is_some() {
            self.commit().await?;
        }
        self.checkpoint.position.take_failure()
    }

    pub(super) async fn apply_journal(
        &mut self,
        Journal { person_states, reminders: entries, enrolments, unsent, unsent_without_keys }: Journal,
    ) -> Result<()> {
        let person_states = person_states.into_iter().map(|(subject, emplid, version, value)| Write {
            key: build_person_key(subject, &emplid),
            condition: stored::require_version(version.map(Version)),
            change: Change::Put { value, version: Version::fresh(), expires: None },
        });
        let entries =
            entries.into_iter().map(|(subject, sort, is_added)| match Key::new(get_due_partition(subject), sort) {
                key if is_added => stored::put(key, &(), Condition::Always, None).0,
                key => stored::delete(key, Condition::Always),
            });
        let enrolments = enrolments.into_iter().map(|(emplid, jobs)| match Key::new(get_index_partition(), emplid) {
            key if jobs.is_empty() => stored::delete(key, Condition::Always),
            key => stored::put(key, &jobs, Condition::Always, None).0,
        });
        self.run.platform().state.write(person_states.chain(entries).chain(enrolments).collect()).await?;
        self.unsent = unsent.into_iter().collect();
        for (operation, transactions) in unsent_without_keys {
            self.unsent.insert(operation, transactions.into_iter().map(|xml| (String::new(), xml)).collect());
        }
        Ok(())
    }

    /// Caches the state of `people` until the next commit, which stores what has changed.
    pub(super) async fn load(&mut self, mut people: BTreeSet<(Subject, String)>) -> Result<()> {
        people.retain(|person| !person.1.is_empty() && !self.people.contains_key(person));
        let people = Vec::from_iter(people);
        for (item, person) in self.read_items(&people).await?.into_iter().zip(people) {
            let stored_state = item.as_ref().map(PersonState::unpack).transpose()?;
            let now = self.update_person(person.0, stored_state.clone().unwrap_or_default());
            let before = stored_state.unwrap_or_else(|| now.clone());
            self.people.insert(person, CachedPersonState { version: item.map(|item| item.version), before, now });
        }
        Ok(())
    }

    pub(super) async fn load_all_subjects(&mut self, emplids: Vec<&str>) -> Result<()> {
        let people = emplids.into_iter().flat_map(|emplid| Subject::PEOPLE.map(|subject| (subject, emplid.into())));
        let people = people.collect();
        self.load(people).await
    }

    /// Returns the committed state of `people`, without caching it.
    pub(super) async fn peek(&self, people: &[(Subject, String)]) -> Result<Vec<PersonState>> {
        let decode = |(item, (subject, _)): (Option<Item>, &(Subject, String))| {
            let state = item.as_ref().map(PersonState::unpack).transpose()?;
            Ok(state.map(|state| self.update_person(*subject, state)).unwrap_or_default())
        };
        self.read_items(people).await?.into_iter().zip(people).map(decode).collect()
    }

    async fn read_items(&self, people: &[(Subject, String)]) -> Result<Vec<Option<Item>>> {
        let keys: Vec<Key> = people.iter().map(|(subject, emplid)| build_person_key(*subject, emplid)).collect();
        Ok(if keys.is_empty() { Vec::new() } else { self.run.platform().state.get(&keys).await? })
    }

    fn update_person(&self, subject: Subject, mut state: PersonState) -> PersonState {
        let no_sync = FullSync::default();
        let sync = self.checkpoint.position.source.syncs.get(&subject).unwrap_or(&no_sync);
        sync.update_person(&self.clairvia.rules, &mut state, self.run.now());
        state.is_indexed = true;
        state
    }
}
