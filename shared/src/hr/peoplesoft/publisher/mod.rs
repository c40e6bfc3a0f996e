//! Publishes all messages to Clairvia in a single ordered stream.

mod commands;
mod enrolment;
mod full_sync;
mod journal;
mod messages;
mod parking;
mod people;
mod reference_data;
mod release;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::person_state::PersonState;
use super::read::Record;
use super::{Clairvia, FieldTypes, Operation, Subject, Transaction};
use crate::io::output::{OutputBatch, OutputCheckpoint};
use crate::ledger::lease::Lease;
use crate::ledger::{Checkpoint, Counts, Outcome, stored};
use crate::platform::{Key, Version};
use crate::runtime::{Result, Run};
use full_sync::FullSync;
use messages::SerializedTransaction;

const NAME: &str = "clairvia";

/// The inbox file that is being processed.
#[derive(Clone, Serialize, Deserialize)]
pub struct CurrentFile {
    /// Its id as an intake source.
    pub id: String,
    /// Its operation; an enrolment file has none.
    pub operation: Option<Operation>,
    /// How many records it has.
    pub total: u64,
    /// The number of records already applied.
    pub done: u64,
    /// Whether only archiving is left.
    pub is_finished: bool,
}

/// Consecutive records of one file. A header or a trailer can only be the last.
pub struct RecordBatch<'a> {
    /// The file.
    pub file: &'a CurrentFile,
    /// When the file arrived.
    pub arrived: Timestamp,
    /// The file's field declarations.
    pub types: &'a FieldTypes,
    /// The records.
    pub records: Vec<Record>,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    sequence: u64,
    journal: Option<String>,
    file: Option<CurrentFile>,
    last_content: Option<(String, Timestamp)>,
    syncs: BTreeMap<Subject, FullSync>,
    /// The subjects whose release has sent its header but not yet its trailer.
    releasing: BTreeSet<Subject>,
    /// The id of the complete enrolment file whose withdrawals await approval.
    #[serde(default)]
    held_enrolment_file: Option<String>,
}

struct CachedPersonState {
    version: Option<Version>,
    before: PersonState,
    now: PersonState,
}

/// Converts records to messages. Only the holder of [`Publisher::lease`] may create one.
pub struct Publisher<'a> {
    run: &'a Run,
    clairvia: &'a Clairvia,
    checkpoint: Checkpoint<OutputCheckpoint<Position>>,
    types: BTreeMap<Subject, FieldTypes>,
    people: BTreeMap<(Subject, String), CachedPersonState>,
    unsent: BTreeMap<Operation, Vec<SerializedTransaction>>,
    batch: OutputBatch,
    counts: Counts,
    trace_events: Vec<(String, String, String)>,
}

impl<'a> Publisher<'a> {
    /// Acquires the lease that both functions share. Returns `None` if it is still held when the timeout elapses.
    pub async fn lease(run: &Run, timeout: Duration) -> Result<Option<Lease>> {
        let until = run.now() + timeout;
        loop {
            let lease = run.lease(NAME).await?;
            if lease.is_some() || run.now() >= until || run.should_stop() {
                return Ok(lease);
            }
            run.sleep_until(run.now() + Duration::from_millis(200)).await;
        }
    }

    /// Completes the previous worker's unfinished commit. Returns `None` if the deadline is reached first.
    pub async fn resume(run: &'a Run, clairvia: &'a Clairvia) -> Result<Option<Self>> {
        let state = &*run.platform().state;
        let checkpoint = Checkpoint::read(state, Key::new(NAME, "position")).await?;
        let types = stored::get(state, &Key::new(NAME, "types")).await?.map(|(types, _)| types).unwrap_or_default();
        let (people, unsent, batch, counts, trace_events) = Default::default();
        let mut this = Self { run, clairvia, checkpoint, types, people, unsent, batch, counts, trace_events };
        if let Some(file) = &this.checkpoint.position.source.journal {
            let content = run.platform().files.read(file).await?;
            let journal = stored::decode_file(
                file,
                &content.ok_or_else(|| crate::ledger::Error::Missing { location: file.clone() })?,
            )?;
            this.apply_journal(journal).await?;
        }
        Ok(clairvia.output_writer.flush(run, &mut this.checkpoint).await?.then_some(this))
    }

    /// Returns the current file's progress, which is stored with the next commit.
    pub fn get_current_file(&mut self) -> &mut Option<CurrentFile> {
        &mut self.get_position().file
    }

    /// Returns whether neither a file nor the publication of a full sync is in progress.
    pub fn is_idle(&self) -> bool {
        self.checkpoint.position.source.file.is_none() && !self.has_active_sync()
    }

    fn has_active_sync(&self) -> bool {
        self.checkpoint.position.source.syncs.values().any(FullSync::is_active)
    }

    /// Records a new file's `digest`. Returns whether the previous file had the same one within the last hour.
    pub fn is_repeat(&mut self, digest: String) -> bool {
        let now = self.run.now();
        let last = self.get_position().last_content.replace((digest.clone(), now));
        last.is_some_and(|(last, at)| last == digest && now < at + Duration::from_hours(1))
    }

    /// Counts `record_count` records with `outcome` in the next commit.
    pub fn count(&mut self, outcome: &Outcome, record_count: u64) {
        self.counts.add_settled(self.run.flow(), outcome, record_count as i64);
    }

    /// Stores the field declarations in `types`, since a later message may contain any row seen so far.
    pub async fn declare(&mut self, subject: Subject, types: &FieldTypes) -> Result<()> {
        if !subject.is_reference_data() {
            let add = |all: &mut BTreeMap<Subject, FieldTypes>| {
                all.entry(subject).or_default().add(types);
                all.clone()
            };
            self.types = stored::update(&*self.run.platform().state, &Key::new(NAME, "types"), add).await?;
        }
        Ok(())
    }

    /// Applies `batch`, and returns the transactions that would exceed the size limit of a person's state.
    /// Follow the commit with [`Publisher::advance_full_syncs`].
    pub async fn apply(&mut self, batch: RecordBatch<'_>) -> Result<Vec<Transaction>> {
        let RecordBatch { file, arrived, types, records } = batch;
        let (mut enrolments, mut transactions, mut marker) = (Vec::new(), Vec::new(), None);
        for record in records {
            match record {
                Record::Enrolment(enrolment) => enrolments.push(enrolment),
                Record::Transaction(transaction) => transactions.push(transaction),
                Record::Header | Record::Trailer => marker = Some(record),
            }
        }
        let Some(operation @ Operation { subject, is_full }) = file.operation else {
            return self.apply_enrolments(&file.id, enrolments).await.map(|()| Vec::new());
        };
        let mut oversize = Vec::new();
        if subject.is_reference_data() {
            self.apply_reference_data(operation, types, transactions).await?;
        } else if let Some(first) = transactions.first() {
            if is_full && !self.get_full_sync(subject).is_open {
                self.begin_sync(subject, arrived, true).await?;
            }
            if is_full {
                self.get_full_sync(subject).set_control(&first.control);
            }
            oversize = self.apply_transactions(operation, transactions).await?;
        }
        if is_full {
            self.get_full_sync(subject).moved = self.run.now();
            match marker {
                Some(Record::Header) => self.begin_sync(subject, arrived, false).await?,
                Some(_) => self.end_sync(subject).await?,
                None => {}
            }
        }
        Ok(oversize)
    }

    fn get_position(&mut self) -> &mut Position {
        &mut self.checkpoint.position.source
    }

    fn add_trace_event(&mut self, emplid: &str, event_id: &str, description: String) {
        let sequence = self.get_position().sequence;
        self.trace_events.push((emplid.into(), format!("{event_id}/{sequence}"), description));
    }
}
