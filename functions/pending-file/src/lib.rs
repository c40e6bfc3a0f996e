//! Deliveries that Responsys has accepted, to `PENDING*.xml` files from which CCB gets its customer contacts.

use async_trait::async_trait;
use tieline_shared::customer::pending::{self, PendingRow};
use tieline_shared::customer::{CONTACT, Delivery};
use tieline_shared::ledger::{Batch, Counts, Outcome, id};
use tieline_shared::platform::Overwrite;
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::{Deployment, QueueTrigger, Size};
use tieline_shared::runtime::{Family, Flow, Result, Run, Spec, Worker};

/// The function.
pub const SPEC: Spec = Spec::builder::<PendingFile>("pending-file", "Accepted deliveries to pending files")
    .on_queues(&[QueueTrigger { batch_size: 20, batching_window_seconds: 20, ..QueueTrigger::new(CONTACT) }])
    .with_size(Size { timeout_seconds: 120, memory_megabytes: 512, ..Size::DEFAULT })
    .deploy(&[Deployment {
        files: &[FileGrant::write(pending::INBOX)],
        ..Deployment::new(Family::Customer, "HasNotices", "CCB does not learn what customers were sent.")
    }]);

const ROWS_PER_FILE: usize = 4000;

struct PendingFile;

impl Flow for PendingFile {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        settings_reader.has("responsys").then_some(PendingFile)
    }
}

#[async_trait]
impl Worker for PendingFile {
    /// A crash after the write puts the rows in a second file, and `customer-contact` knows them for repeats.
    async fn work(&self, run: &Run) -> Result<()> {
        while !run.should_stop() {
            let (now, mut rows, mut job_handles, mut slots) = (run.now(), Vec::new(), Vec::new(), Vec::new());
            while rows.len() < ROWS_PER_FILE && !run.should_stop() {
                let jobs = run.queues().take::<Delivery>(CONTACT, ROWS_PER_FILE / 4).await?;
                if jobs.is_empty() {
                    break;
                }
                job_handles.extend(jobs.iter().map(|job| job.handle));
                slots.extend(jobs.iter().filter_map(|job| job.record.slot));
                rows.extend(jobs.into_iter().map(|job| PendingRow::of(job.record, now)));
            }
            if rows.is_empty() {
                break;
            }

            // The random part keeps apart two writers in the same second.
            let key = format!("{}PENDING{}-{}.xml", pending::INBOX, now.strftime("%Y%m%d%H%M%S"), id::generate());

            run.platform().files.write(&key, pending::write(rows.into_iter()).into(), Overwrite::Always).await?;
            // Deliveries that 0.1.0 sent have no slot, so a repeat of one is counted again.
            if slots.len() < job_handles.len() {
                let mut counts = Counts::default();
                counts.add_settled(SPEC.name, &Outcome::Done, (job_handles.len() - slots.len()) as i64);
                run.ledger().add_counts(counts).await?;
            }
            Batch::count_forwarded(run.ledger(), SPEC.name, slots.into_iter()).await?;
            run.queues().finish(job_handles).await?;
        }
        Ok(())
    }
}
