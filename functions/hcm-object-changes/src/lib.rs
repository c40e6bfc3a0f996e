//! Oracle HCM's Object Change extracts to change records, each once and in transaction order.
//!
//! One window of time is processed at once. Its files promise no order, so all are verified and sorted on disk before any
//! change leaves. The cursor names the last row that left; a later invocation sorts again and goes on from there.

mod attributes;
pub mod extract;
mod objects;
mod parking;
mod position;
pub mod row;
mod service;
mod settings;
mod sort;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;
use tieline_shared::formats::time;
use tieline_shared::hr::change::{Change, Destination, EmployeeTraceEvent};
use tieline_shared::hr::hcm::HcmSettings;
use tieline_shared::io::output::{acquire_replay_lease, parse_parked_request};
use tieline_shared::ledger::Counts;
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::{Deployment, Size};
use tieline_shared::runtime::{
    ConnectionProber, CursorHandler, Family, Flow, FlowError, Probe, ReplayHandler, Result, Run, Spec, Worker,
};

use position::{ExtractCheckpoint, ExtractWatermark, Position, Window};
use service::{JobError, Service};
use settings::{SECTION, Settings, Timing};

pub use settings::Selection;

/// The function.
pub const SPEC: Spec =
    Spec::builder::<ObjectChanges>("hcm-object-changes", "HCM's Object Change extracts to change records")
        .on_schedule(Duration::from_mins(15), Some("HcmSchedule"))
        .with_size(Size::FOR_FILES)
        .with_replay()
        .with_cursors()
        .with_probe()
        .deploy(&[Deployment {
            files: &[FileGrant::read_write("outbox/hcm/")],
            secrets: &["hcm"],
            ..Deployment::new(Family::Hr, "HasHcm", "HR changes do not reach other systems, and HCM purges old ones.")
        }]);

const BATCH_ROWS: usize = 1000;

struct ObjectChanges {
    service: Service,
    selection: Arc<Selection>,
    timing: Timing,
    destination: Destination,
}

impl Flow for ObjectChanges {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let settings: Settings = settings_reader.section(SECTION)?;
        let (selection, timing) = (Arc::new(settings.selection(settings_reader)), settings.timing(settings_reader));
        let hcm: HcmSettings = settings_reader.section("hcm")?;
        let http_client = hcm.http_client(settings_reader).streaming();
        let service = Service::new(hcm.url, http_client, settings.oauth);
        Some(ObjectChanges { service, selection, timing, destination: Destination::read(settings_reader) })
    }
}

#[async_trait]
impl Worker for ObjectChanges {
    async fn work(&self, run: &Run) -> Result<()> {
        let mut checkpoint = position::read(run).await?;
        let result = self.process_due_windows(run, &mut checkpoint).await;
        run.set_gauge(
            "CursorLagSeconds",
            self.get_watermark(run, &checkpoint).through.duration_until(run.now()).as_secs().max(0),
        );
        result.and(checkpoint.position.take_failure())
    }
}

#[async_trait]
impl ReplayHandler for ObjectChanges {
    async fn replay(&self, run: &Run, mut inputs: Vec<Box<RawValue>>) -> Result<()> {
        let requests: Vec<_> = inputs.iter().filter_map(|input| parse_parked_request(input)).collect();
        inputs.retain(|input| parse_parked_request(input).is_none());
        let replay = async {
            let mut checkpoint = position::read(run).await?;
            self.destination.output_writer.replay(run, &mut checkpoint, requests).await?;
            parking::replay(self, run, &mut checkpoint, &inputs).await?;
            checkpoint.position.take_failure()
        };
        acquire_replay_lease(run).await?.during(replay).await
    }
}

#[async_trait]
impl CursorHandler for ObjectChanges {
    async fn get_cursors(&self, run: &Run) -> Result<BTreeMap<String, String>> {
        Ok([("extract".into(), self.get_watermark(run, &position::read(run).await?).through.to_string())].into())
    }

    async fn set_cursor(&self, run: &Run, _name: &str, value: &str) -> Result<()> {
        let instant = time::instant(value, &TimeZone::UTC).ok().filter(|instant| *instant <= run.now());

        let (mark, mut checkpoint) =
            (ExtractWatermark::at(instant.ok_or(ExtractError::InvalidCursor)?), position::read(run).await?);
        // Setting it to where it is must not forget the overlap, or how much of the next window has left.
        if checkpoint.position.source.mark.is_some_and(|now| now.through == mark.through) {
            return Ok(());
        }
        checkpoint.position.source = Position { mark: Some(mark), ..Position::default() };
        Ok(checkpoint.store(run.ledger(), Counts::default()).await?)
    }
}

#[async_trait]
impl ConnectionProber for ObjectChanges {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        vec![Probe::of(service::SYSTEM, self.service.probe(run).await)]
    }
}

impl ObjectChanges {
    fn get_watermark(&self, run: &Run, checkpoint: &ExtractCheckpoint) -> ExtractWatermark {
        let first = || ExtractWatermark::at(self.timing.start.unwrap_or(run.now() - self.timing.lag));
        checkpoint.position.source.mark.unwrap_or_else(first)
    }

    async fn process_due_windows(&self, run: &Run, checkpoint: &mut ExtractCheckpoint) -> Result<()> {
        if checkpoint.position.source.mark.is_none() {
            checkpoint.position.source.mark = Some(self.get_watermark(run, checkpoint));
            checkpoint.store(run.ledger(), Counts::default()).await?;
        }
        position::mark_seen(run, &checkpoint.position.source.to_remember, &self.timing).await?;
        parking::flush_format_1_replay(self, run).await?;
        let horizon = time::truncate_to_second(run.now() - self.timing.lag);
        while !run.should_stop() && self.destination.output_writer.flush(run, checkpoint).await? {
            let mark = self.get_watermark(run, checkpoint);
            if mark.through < run.now() - self.timing.retention {
                return Err(ExtractError::CursorExpired { cursor: mark.through }.into());
            }
            let mut window = match checkpoint.position.source.window.clone() {
                Some(window) => window,
                None if mark.through >= horizon => break,
                None => Window::new(mark, horizon.min(mark.through + self.timing.window), &self.timing, run.now()),
            };
            match self.process_window(run, checkpoint, &mut window).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(JobError::RunError(error)) => return Err(error),
                Err(JobError::Permanent(cause)) => {
                    let job = window.job.take().unwrap_or_default().0;
                    checkpoint.position.source.window = Some(window);
                    checkpoint.store(run.ledger(), Counts::default()).await?;
                    return Err(service::build_outage_error(format!(
                        "job {job} is of no use, and the next run starts another: {cause}"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// Notes the changes whose person is known, for `tieline trace`.
async fn record_trace_events(run: &Run, changes: Vec<(Change, Option<String>)>) -> Result<Vec<Change>> {
    let build_trace_event = |(change, person): &(Change, Option<String>)| {
        let person = person.clone()?;
        Some((person, change.id.clone(), format!("read change {} to {}", change.id, change.object)))
    };
    EmployeeTraceEvent::note(run, changes.iter().filter_map(build_trace_event).collect::<Vec<_>>()).await?;
    Ok(changes.into_iter().map(|(change, _)| change).collect())
}

/// An error of this flow.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExtractError {
    #[error("a row in the temporary sort file is corrupt")]
    CorruptSortFile,
    #[error("the thread that reads the extract ended early")]
    ReaderStopped,
    #[error("the cursor must be a past time, such as 2031-03-25T14:00:00Z")]
    InvalidCursor,
    #[error(
        "the cursor, {cursor}, is older than `retention`, so HCM may have purged changes; do a full resync of the \
        receiving systems, then `tieline cursor set hcm-object-changes TIME`"
    )]
    CursorExpired { cursor: jiff::Timestamp },
}

impl FlowError for ExtractError {}
