//! The inbox's files, one after the other. Each is read to its end before it has any effect.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};

use tieline_shared::formats::Malformed;
use tieline_shared::hr::peoplesoft::read::{Reader, Record};
use tieline_shared::hr::peoplesoft::{
    Clairvia, CurrentFile, FieldTypes, INBOX, Operation, Publisher, RecordBatch, Row, Transaction, is_enrolment,
    strip_leading_zeros, write,
};
use tieline_shared::io::handover;
use tieline_shared::io::inbox::{self, FileRejection, InboxError, Source};
use tieline_shared::ledger::{Outcome, id};
use tieline_shared::platform::{self, Overwrite};
use tieline_shared::runtime::alerts::Kind;
use tieline_shared::runtime::{Result, Run, RunError};

use crate::gap::Gap;
use crate::scrub::scrub;

/// A batch ends at this many people or this many fields, which bounds its memory. Each commit rewrites the whole
/// state of its people, so consecutive transactions of one person count once.
const BATCH_PEOPLE: usize = 1000;
const BATCH_FIELDS: usize = 50_000;

struct InboxWorker<'a> {
    run: &'a Run,
    clairvia: &'a Clairvia,
    publisher: Publisher<'a>,
}

/// Works until the inbox is empty, time is up, or the next file has more than `max_bytes`.
/// Returns the publisher if the inbox is empty.
pub async fn process_inbox<'a>(run: &'a Run, clairvia: &'a Clairvia, max_bytes: u64) -> Result<Option<Publisher<'a>>> {
    let Some(mut publisher) = Publisher::resume(run, clairvia).await? else { return Ok(None) };
    if !publisher.advance_full_syncs().await? {
        return Ok(None);
    }
    let (mut worker, mut seen) = (InboxWorker { run, clairvia, publisher }, BTreeSet::new());
    loop {
        let mut sources: Vec<Source> =
            inbox::list_files(run.platform(), INBOX).await?.into_iter().map(Source::of).collect();
        if let Some(file) = worker.publisher.get_current_file().clone() {
            sources.sort_by_cached_key(|source| source.id() != file.id);
            if sources.first().is_none_or(|source| source.id() != file.id) && !worker.release_file(&file).await? {
                return Ok(None);
            }
        }
        sources.retain(|source| seen.insert(source.id()));
        if sources.is_empty() {
            return Ok(worker.publisher.abandon_idle_syncs().await?.then_some(worker.publisher));
        }
        for source in &sources {
            if run.should_stop() || source.data.size > max_bytes || !worker.process_file(source).await? {
                return Ok(None);
            }
        }
    }
}

impl InboxWorker<'_> {
    /// Ends the work on a file that has left the inbox.
    async fn release_file(&mut self, file: &CurrentFile) -> Result<bool> {
        if !file.is_finished {
            let cause = "a file was removed or overwritten before it was finished; send it again";
            self.run.alert(Kind::Error, cause, &file.id);
            self.publisher.count(&Outcome::Skipped("overwritten".into()), file.total - file.done);
            self.publisher.is_repeat(file.id.clone());
            file.operation.into_iter().for_each(|operation| self.publisher.record_gap(Some(operation)));
            self.publisher.end_file().await?;
        }
        *self.publisher.get_current_file() = None;
        self.publisher.commit().await
    }

    /// Returns whether the next file may be processed.
    async fn process_file(&mut self, source: &Source) -> Result<bool> {
        handover::acknowledge(self.run.platform(), &source.data).await?;
        if let Some(Gap(operation)) = Gap::named(source.name()).filter(|_| source.data.size == 0) {
            self.publisher.record_gap(operation);
            let is_sent = self.publisher.commit().await?;
            self.run.platform().files.delete(&source.data.key, None).await?;
            return Ok(is_sent);
        }
        let opened = self.run.platform().files.open(&source.data.key).await?;
        let Some(opened) = opened.filter(|opened| opened.etag == source.data.etag) else { return Ok(false) };
        let content = &opened.content;
        let file = match self.publisher.get_current_file().clone() {
            Some(file) => Some(file),
            None => self.begin(source, content).await?,
        };
        let Some(mut file) = file else { return self.publisher.commit().await };
        if !file.is_finished && !self.apply(source, content, &mut file).await? {
            return Ok(false);
        }
        if file.operation.is_none() && self.clairvia.rules.complete_enrolment {
            let reader = self.open_reader(source, content)?;
            let listed = run_blocking(move || list_job_records(reader)).await?;
            let listed = listed.map_err(|cause| build_reread_error(source, cause))?;
            if !self.publisher.withdraw_unlisted(&file.id, &listed).await? {
                return Ok(false);
            }
        }
        self.archive(source, content).await?;
        self.release_file(&file).await
    }

    /// Parses a new file in full, and parks it if it is malformed.
    async fn begin(&mut self, source: &Source, content: &File) -> Result<Option<CurrentFile>> {
        let (name, input, rules) = (source.name().to_owned(), clone_and_rewind(content)?, self.clairvia.rules.clone());
        let (operation, read) = run_blocking(move || match Reader::open(&name, input, rules) {
            Ok(mut reader) => (reader.operation, reader.count().map(|total| (total, reader.types))),
            Err(malformed) => (None, Err(malformed)),
        })
        .await?;
        let (total, types) = match read {
            Ok(read) => read,
            Err(malformed) => {
                // A message that breaks off before its name may belong to any full sync.
                let is_message = source.name().to_ascii_lowercase().ends_with(".xml");
                if operation.is_some() || (is_message && !malformed.cause.starts_with("unknown operation")) {
                    self.publisher.record_gap(operation);
                }
                // Commit the gap before the file leaves the inbox.
                self.publisher.commit().await?;
                let is_rewritten = self.store_scrubbed(source, content, &source.data.key).await?;
                // Also when nothing was rewritten: a worker may have crashed between the rewrite and this call.
                if self.must_scrub(source) {
                    self.run.platform().files.delete_versions(&source.data.key, None).await?;
                }
                let rejection = FileRejection { cause: "unreadable-file", detail: malformed.to_string() };
                match is_rewritten {
                    true => self.park(&source.data.key, rejection).await?,
                    false => inbox::park_file(self.run, source, rejection).await?,
                }
                return Ok(None);
            }
        };
        if let Some(operation) = operation {
            self.publisher.declare(operation.subject, &types).await?;
        }
        let input = clone_and_rewind(content)?;
        let is_repeat =
            self.publisher.is_repeat(run_blocking(move || compute_digest(input)).await?.map_err(convert_io_error)?);
        if is_repeat {
            self.publisher.count(&Outcome::DUPLICATE, total);
        }
        Ok(Some(CurrentFile {
            id: source.id(),
            operation,
            total,
            done: if is_repeat { total } else { 0 },
            is_finished: false,
        }))
    }

    async fn apply(&mut self, source: &Source, content: &File, file: &mut CurrentFile) -> Result<bool> {
        let mut reader = self.open_reader(source, content)?;
        let mut to_skip = file.done;
        while !file.is_finished {
            let records;
            (reader, records) = run_blocking(move || {
                let records = read_batch(&mut reader, to_skip);
                (reader, records)
            })
            .await?;
            let records = records.map_err(|cause| build_reread_error(source, cause))?;
            (to_skip, file.done) = (0, file.done + records.len() as u64);
            file.is_finished = records.is_empty() || file.done >= file.total;
            let batch = RecordBatch { file, arrived: source.data.modified, types: &reader.types, records };
            let oversize = self.publisher.apply(batch).await?;
            let by_person: Vec<_> = oversize.chunk_by(|left, right| left.emplid == right.emplid).collect();
            for transactions in by_person {
                self.park_oversize(file, &reader.types, transactions).await?;
            }
            if file.is_finished {
                self.publisher.end_file().await?;
            }
            *self.publisher.get_current_file() = Some(file.clone());
            if !self.publisher.commit().await?
                || !self.publisher.advance_full_syncs().await?
                || (!file.is_finished && self.run.should_stop())
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn open_reader(&self, source: &Source, content: &File) -> Result<Reader> {
        Reader::open(source.name(), clone_and_rewind(content)?, self.clairvia.rules.clone())
            .map_err(|cause| build_reread_error(source, cause))
    }

    /// Parks one person's `transactions` as an incremental message.
    async fn park_oversize(&self, file: &CurrentFile, types: &FieldTypes, transactions: &[Transaction]) -> Result<()> {
        let Some(operation) = file.operation else { return Ok(()) };
        let body: String = transactions.iter().map(|it| write::transaction(&it.rows, &it.control, "")).collect();
        let key = format!("{INBOX}oversize-{}.xml", id::digest(16, [&file.id, &body]));
        let (message, _) =
            write::message(&Operation { is_full: false, ..operation }.name(), types, [&*body].into_iter());
        self.run.platform().files.write(&key, message.into(), Overwrite::Always).await?;
        let detail = "one person's rows would take more than 180 KiB compressed".into();
        self.park(&key, FileRejection { cause: "too-large", detail }).await
    }

    async fn park(&self, key: &str, rejection: FileRejection) -> Result<()> {
        let found = self.run.platform().files.list(key).await?.into_iter().find(|file| file.key == key);
        let Some(file) = found else { return Ok(()) };
        inbox::park_file(self.run, &Source::of(file), rejection).await
    }

    async fn archive(&self, source: &Source, content: &File) -> Result<()> {
        let (files, data) = (&self.run.platform().files, &source.data);
        let archive_key = inbox::build_archive_key(&source.get_archive_prefix(self.run).await?, source.name());
        if self.store_scrubbed(source, content, &archive_key).await? {
            files.delete_versions(&data.key, Some(&data.etag)).await?;
        } else if files.copy(&data.key, &data.etag, &archive_key).await? {
            files.delete(&data.key, Some(&data.etag)).await?;
        }
        Ok(())
    }

    fn must_scrub(&self, source: &Source) -> bool {
        !self.clairvia.rules.national_ids && !is_enrolment(source.name())
    }

    /// Stores a copy without national ids, if the file has any that may not be kept.
    async fn store_scrubbed(&self, source: &Source, content: &File, key: &str) -> Result<bool> {
        if !self.must_scrub(source) {
            return Ok(false);
        }
        let input = clone_and_rewind(content)?;
        let copy = run_blocking(move || {
            let copy = platform::create_temporary_file()?;
            let had_any = scrub(input, BufWriter::new(copy.as_file()))?;
            io::Result::Ok(had_any.then_some(copy))
        });
        let Some(copy) = copy.await?.map_err(convert_io_error)? else { return Ok(false) };
        Ok(self.run.platform().files.upload(key, copy.path(), Overwrite::Always).await?)
    }
}

/// Skips `to_skip` records, and reads a batch. A header or a trailer ends it.
fn read_batch(reader: &mut Reader, to_skip: u64) -> Result<Vec<Record>, Malformed> {
    fn count_fields(rows: &[Row]) -> usize {
        rows.iter().map(|row| row.fields.len() + count_fields(&row.children)).sum()
    }
    (0..to_skip).try_for_each(|_| reader.read().map(drop))?;
    let (mut records, mut person_count, mut field_count) = (Vec::new(), 0, 0);
    while person_count < BATCH_PEOPLE
        && field_count < BATCH_FIELDS
        && !matches!(records.last(), Some(Record::Header | Record::Trailer))
        && let Some(record) = reader.read()?
    {
        let mut is_same_person = false;
        if let Record::Transaction(transaction) = &record {
            field_count += 1 + count_fields(&transaction.rows);
            is_same_person =
                matches!(records.last(), Some(Record::Transaction(last)) if last.emplid == transaction.emplid);
        }
        person_count += usize::from(!is_same_person);
        records.push(record);
    }
    Ok(records)
}

/// Returns the job records of an enrolment file, with ids as a spreadsheet saves them.
fn list_job_records(mut reader: Reader) -> Result<HashSet<(String, u32)>, Malformed> {
    let mut job_records = HashSet::new();
    while let Some(Record::Enrolment(enrolment)) = reader.read()? {
        job_records.insert((strip_leading_zeros(&enrolment.emplid).to_owned(), enrolment.empl_rcd));
    }
    Ok(job_records)
}

fn build_reread_error(source: &Source, cause: Malformed) -> RunError {
    InboxError::ParseAfterValidation { name: source.name().into(), cause }.into()
}

fn compute_digest(mut file: File) -> io::Result<String> {
    let (mut digest, mut block) = (String::new(), Vec::new());
    while file.by_ref().take(1 << 16).read_to_end(&mut block)? > 0 {
        digest = id::digest(32, [digest.as_bytes(), &block]);
        block.clear();
    }
    Ok(digest)
}

fn clone_and_rewind(file: &File) -> Result<File> {
    file.try_clone().and_then(|mut file| file.rewind().map(|()| file)).map_err(convert_io_error)
}

fn convert_io_error(error: io::Error) -> RunError {
    platform::Error::failed("read or copy an inbox file", error).into()
}

/// Runs CPU-bound `work` on another thread, so that lease renewals and other requests are not delayed.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| convert_io_error(error.into()))
}
