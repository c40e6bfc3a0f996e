//! The rows of pending files and CED exports, to one customer contact in CCB for each delivery.

mod bounces;
mod contact;
mod identify;
mod status;

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tieline_shared::customer::ccb::Ccb;
use tieline_shared::customer::ced::{self, CedRow, CedSettings, Event};
use tieline_shared::customer::pending::{self, PendingRow};
use tieline_shared::customer::{CONTACT_JOBS, Channel, ContactKey, Policy};
use tieline_shared::io::inbox::{self, Applied, FileRejection, Handler, Reader, Row, Sink, Source};
use tieline_shared::platform::Key;
use tieline_shared::runtime::grants::{FileGrant, FileOperation};
use tieline_shared::runtime::queue::Job;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::{Deployment, QueueTrigger, Size};
use tieline_shared::runtime::{ConnectionProber, Family, Flow, Probe, ReplayHandler, Result, Run, Spec, Worker};

use contact::ContactRequestBuilder;

/// The function.
pub const SPEC: Spec = Spec::builder::<CustomerContact>("customer-contact", "A file's rows to CCB's customer contacts")
    .on_queues(&[QueueTrigger { batch_size: 1, ..QueueTrigger::new(CONTACT_JOBS) }])
    .with_size(Size { memory_megabytes: 1024, ..Size::FOR_FILES })
    .with_replay()
    .with_probe()
    .deploy(&[Deployment {
        files: &[
            FileGrant::manage(ced::INBOX),
            FileGrant::manage(pending::INBOX),
            FileGrant::write("archive/customer-contact/"),
            FileGrant::read(ContactKey::FILE),
            // An export settles unknown sends, which removes their payloads.
            FileGrant::new("parked/responsys-send/", &[FileOperation::Delete]),
        ],
        secrets: &["ccb"],
        ..Deployment::new(Family::Customer, "HasCustomer", "CCB's customer contacts are behind.")
    }]);

/// Small files spend most of their time on bookkeeping, so a few are worked on at once.
const MAX_CONCURRENT_FILES: usize = 3;

struct CustomerContact {
    ccb: Ccb,
    request_builder: ContactRequestBuilder,
    policy: Policy,
    bounce_index: bounces::BounceIndex,
    settings: CedSettings,
    /// Deliveries that some batch in this worker is updating. A repeat waits for that batch, and so makes no call.
    busy: parking_lot::Mutex<HashSet<Key>>,
    freed: tokio::sync::Notify,
}

/// A row of either kind of file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Record {
    Ced(Channel, Event, CedRow),
    Pending(Box<PendingRow>),
}

impl From<PendingRow> for Record {
    fn from(row: PendingRow) -> Self {
        Self::Pending(Box::new(row))
    }
}

impl CustomerContact {
    /// An unfinished file gets a new job from `ced-dispatch`, so this one is never kept.
    async fn process_job(&self, run: &Run, job: Job<Source>) -> Result<()> {
        let processed = if run.should_stop() { Ok(false) } else { inbox::process_file(run, self, &job.record).await };
        run.queues().finish(vec![job.handle]).await.and(processed.map(drop))
    }
}

impl Flow for CustomerContact {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let (settings, ccb, policy) =
            (CedSettings::read(settings_reader), Ccb::read(settings_reader), Policy::read(settings_reader));
        let request_builder =
            ContactRequestBuilder::read(settings_reader, settings.originating_identifier_type.clone());
        let (busy, freed) = Default::default();
        Some(Self {
            ccb: ccb.filter(|_| settings_reader.has("responsys"))?,
            request_builder,
            policy,
            bounce_index: Default::default(),
            settings,
            busy,
            freed,
        })
    }
}

#[async_trait]
impl Worker for CustomerContact {
    async fn work(&self, run: &Run) -> Result<()> {
        let mut result = Ok(());
        while !run.should_stop() {
            let jobs = run.queues().take::<Source>(CONTACT_JOBS, MAX_CONCURRENT_FILES).await?;
            if jobs.is_empty() {
                break;
            }
            let jobs: Vec<_> = jobs.into_iter().map(|job| self.process_job(run, job)).collect();
            let done: Vec<Result<()>> = stream::iter(jobs).buffer_unordered(MAX_CONCURRENT_FILES).collect().await;
            result = done.into_iter().fold(result, Result::and);
        }
        result
    }
}

#[async_trait]
impl ReplayHandler for CustomerContact {
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        inbox::replay(run, self, inputs).await
    }
}

#[async_trait]
impl ConnectionProber for CustomerContact {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        vec![Probe::of("CCB", self.ccb.check(run).await)]
    }
}

/// Gives each row of an export the channel and the event that the file's name holds.
struct ExportKindSink<'a>(Channel, Event, &'a mut dyn Sink<Record>);

impl Sink<CedRow> for ExportKindSink<'_> {
    fn push(&mut self, line: u64, row: &mut dyn FnMut() -> CedRow) -> bool {
        self.2.push(line, &mut || {
            let row = row();
            let is_failure_receipt = self.1 == Event::Delivered && row.is_delivered == Some(false);
            Record::Ced(self.0, if is_failure_receipt { Event::Fail } else { self.1 }, row)
        })
    }
}

#[async_trait]
impl Handler for CustomerContact {
    type Record = Record;

    const BATCHES_IN_FLIGHT: usize = 3;

    fn reader(&self, name: &str) -> Reader<Record> {
        let Some((channel, event)) = ced::parse_name(name).and_then(|(_, kind)| ced::parse_export_kind(&kind)) else {
            return pending::reader();
        };
        let read = ced::reader(name, &self.settings);
        std::sync::Arc::new(move |file, sink| read(file, &mut ExportKindSink(channel, event, sink)))
    }

    async fn validate_file(&self, run: &Run, source: &Source, rows: u64) -> Result<Option<FileRejection>> {
        ced::check_count(run, source, rows, self.settings.count_includes_header).await
    }

    async fn apply(&self, run: &Run, rows: &[Row<Record>], stalled: Duration) -> Result<Applied> {
        let identified = identify::identify(run, &self.policy, &self.bounce_index, rows).await?;
        self.update_all(run, identified, stalled).await
    }
}
