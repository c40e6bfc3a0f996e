//! Writes the extracts, and the snapshot that `tieline reconcile` compares.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufWriter, Write};
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use serde_json::json;
use tieline_shared::formats::time;
use tieline_shared::hr::directory::attribute::fold_value;
use tieline_shared::hr::directory::reconciliation::{ResendResult, build_snapshot_key};
use tieline_shared::hr::directory::{INBOX, TaggedRecord, Watermark, dat};
use tieline_shared::io::output::stage;
use tieline_shared::ledger::{Counts, Outcome};
use tieline_shared::platform::{Overwrite, create_temporary_file};
use tieline_shared::runtime::{Result, Run, RunError};

use crate::HrExtract;
use crate::execution::{BEGINNING, Execution};
use crate::query::{Hr, HrRow};
use crate::spool::{RecordDigests, Spool};

const SECOND: Duration = Duration::from_secs(1);

/// Whether an extract is still in the inbox. A parked one does not count, since it can wait indefinitely.
pub async fn has_pending_extract(run: &Run) -> Result<bool> {
    Ok(run.platform().files.list(INBOX).await?.iter().any(|file| dat::parse_watermark(&file.key).is_some()))
}

/// Returns the current second, which is always after `previous`: the import orders extracts by their watermarks.
async fn take_watermark(run: &Run, previous: Option<Timestamp>) -> Timestamp {
    let earliest = previous.map_or(Timestamp::MIN, |previous| time::truncate_to_second(previous) + SECOND);
    run.sleep_until(earliest.min(run.now() + SECOND)).await;
    time::truncate_to_second(run.now()).max(earliest)
}

impl HrExtract {
    /// Extracts everybody who changed, and the people in `resend_numbers` whether or not they did.
    pub async fn extract(&self, run: &Run, resend_numbers: &[String]) -> Result<()> {
        let is_pending = has_pending_extract(run).await?;
        let successful = Watermark::read(run.platform()).await?;
        let mut checkpoint = Execution::read(run).await?;
        let execution = &mut checkpoint.position;
        if let Some(reached) = successful.or(execution.at) {
            run.set_gauge("CursorLagSeconds", run.now().duration_since(reached).as_secs());
        }
        if is_pending && resend_numbers.is_empty() {
            return Ok(());
        }

        let hr = Hr::open(self, run).await?;
        // Taken before the queries, so that what changes during them is in the next extract.
        let watermark = take_watermark(run, execution.at.max(successful)).await;
        let now = hr.read_clock(run).await?;
        let since = execution.start(watermark, now, successful).saturating_sub(self.overlap);
        let file = create_temporary_file().map_err(RunError::from_temporary_file)?;
        let mut output = BufWriter::new(file.as_file());
        let (resent_count, not_found) = self.write_people(&hr, now, resend_numbers, &mut output).await?;

        let (mut spool, mut newest_update) = (Spool::create().map_err(RunError::from_temporary_file)?, None);
        hr.read_changes((since, now), |HrRow { record, update_time }| {
            let pushed = spool.push(self.get_number(&record), &record, update_time.as_deref().unwrap_or_default());
            newest_update = newest_update.take().max(update_time);
            pushed.map_err(RunError::from_temporary_file)
        })
        .await?;
        let mut digests = RecordDigests::read(run, execution.digests_key.as_deref()).await?;
        let changed_count = spool.copy_new_records(&mut digests, &mut output).map_err(RunError::from_temporary_file)?;
        output.flush().map_err(RunError::from_temporary_file)?;
        // Without an update time, the newest record counts as updated when it was first read.
        let newest_update = newest_update.and_then(|text| time::date_time(&text).ok());
        execution.record_update(newest_update.or((changed_count > 0).then_some(now)), now);

        let mut stale_files = None;
        if changed_count > 0 {
            let (key, stale) = stage(run, "digests", &digests).await?;
            (execution.digests_key, stale_files) = (Some(key), Some(stale));
        }
        let (record_count, mut counts, mut name) = (resent_count + changed_count, Counts::default(), None);
        if record_count == 0 {
            Watermark::advance(run, watermark).await?;
        } else {
            let key = format!("{INBOX}{}", name.insert(dat::generate_extract_name(watermark)));
            let upload = run.platform().files.upload(&key, file.path(), Overwrite::Never);
            run.perform_effect(|| json!({ "extract": { "people": record_count, "since": since } }), upload)
                .await
                .transpose()?;
            counts.add_settled(run.flow(), &Outcome::Done, record_count);
        }
        checkpoint.store(run.ledger(), counts).await?;
        if !resend_numbers.is_empty() {
            run.set_result(json!(ResendResult { file: name, not_found }));
        }
        match stale_files {
            Some(stale_files) => stale_files.delete(run).await,
            None => Ok(()),
        }
    }

    fn get_number<'a>(&self, record: &'a TaggedRecord) -> &'a str {
        record.get(&self.rules.match_tag).unwrap_or_default()
    }

    /// Writes the current records of `numbers`. Returns the record count, and the numbers that HR does not have.
    async fn write_people(
        &self,
        hr: &Hr<'_>,
        now: DateTime,
        numbers: &[String],
        output: &mut impl Write,
    ) -> Result<(i64, BTreeSet<String>)> {
        let requested: BTreeMap<_, _> = numbers.iter().map(|number| (fold_value(number.as_bytes()), number)).collect();
        let (mut record_count, mut not_found) = (0, requested.values().copied().cloned().collect::<BTreeSet<_>>());
        if !requested.is_empty() {
            // A hand-written query cannot be restricted to a person, so the filter is applied here.
            hr.read_changes((BEGINNING, now), |HrRow { record, .. }| {
                let Some(number) = requested.get(&fold_value(self.get_number(&record).as_bytes())) else {
                    return Ok(());
                };
                not_found.remove(*number);
                record_count += 1;
                dat::write(output, &record).map_err(RunError::from_temporary_file)
            })
            .await?;
        }
        Ok((record_count, not_found))
    }

    /// Writes everybody's current record to the snapshot `id`.
    pub async fn write_snapshot(&self, run: &Run, id: &str) -> Result<()> {
        let hr = Hr::open(self, run).await?;
        let file = create_temporary_file().map_err(RunError::from_temporary_file)?;
        let mut output = BufWriter::with_capacity(1 << 16, file.as_file());
        hr.read_changes((BEGINNING, hr.read_clock(run).await?), |row| {
            dat::write(&mut output, &row.record).map_err(RunError::from_temporary_file)
        })
        .await?;
        output.flush().map_err(RunError::from_temporary_file)?;
        run.platform().files.upload(&build_snapshot_key(id), file.path(), Overwrite::Always).await?;
        Ok(())
    }
}
