//! Oracle HCM's Atom feeds, to change records. Each entry is delivered once, whatever shares its timestamp.

pub mod entry;
mod feed_reader;
mod merge;
pub mod page;
mod pod;
mod position;
mod replay;
mod settings;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::value::RawValue;
use tieline_shared::hr::change::Destination;
use tieline_shared::io::output::acquire_replay_lease;
use tieline_shared::ledger::{Counts, stored};
use tieline_shared::platform::Key;
use tieline_shared::runtime::alerts::Kind;
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::Deployment;
use tieline_shared::runtime::{
    ConnectionProber, CursorHandler, Family, Flow, FlowError, Probe, ReplayHandler, Result, Run, RunError, Spec,
    Worker, describe,
};

use pod::HcmClient;
use position::{Position, StreamCheckpoint, Window, read_position};
use settings::Feed;

/// The function.
pub const SPEC: Spec = Spec::builder::<HcmAtom>("hcm-atom", "HCM's Atom feeds to change records")
    .on_schedule(Duration::from_mins(1), Some("HcmSchedule"))
    .with_replay()
    .with_cursors()
    .with_probe()
    .deploy(&[Deployment {
        files: &[FileGrant::read_write("outbox/hcm/")],
        secrets: &["hcm"],
        ..Deployment::new(Family::Hr, "HasHcm", "HR changes do not reach other systems, and HCM purges old ones.")
    }]);

struct HcmAtom {
    pod: HcmClient,
    feeds: Vec<Feed>,
    destination: Destination,
}

impl Flow for HcmAtom {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let (pod, feeds) = (settings_reader.section("hcm"), Feed::read_all(settings_reader));
        let (destination, feeds) = (Destination::read(settings_reader), feeds?);
        Some(HcmAtom { pod: HcmClient::new(settings_reader, pod?)?, feeds, destination })
    }
}

#[async_trait]
impl Worker for HcmAtom {
    async fn work(&self, run: &Run) -> Result<()> {
        let (mut checkpoint, mut errors) = (position::read_checkpoint(run).await?, Vec::new());
        let result = match self.flush_format_1_batches(run).await {
            Ok(()) => merge::merge_feeds(self, run, &mut checkpoint, &mut errors).await,
            Err(error) => Err(error),
        };
        self.report_lag(run, &checkpoint).await?;
        let mut failures = Vec::new();
        for feed in &self.feeds {
            let error = errors.iter().find(|(failed, _)| failed.name == feed.name).map(|(_, error)| error);
            failures.extend(count_failure(run, feed, error).await?);
        }
        result?;
        match failures.is_empty() {
            true => checkpoint.position.take_failure(),
            false => Err(RunError::unavailable("a feed", failures.join("; "))),
        }
    }
}

#[async_trait]
impl ReplayHandler for HcmAtom {
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        acquire_replay_lease(run).await?.during(replay::replay(self, run, inputs)).await
    }
}

#[async_trait]
impl CursorHandler for HcmAtom {
    async fn get_cursors(&self, run: &Run) -> Result<BTreeMap<String, String>> {
        let (checkpoint, mut cursors) = (position::read_checkpoint(run).await?, BTreeMap::new());
        for feed in &self.feeds {
            let position = read_position(run, &checkpoint, feed).await?;
            cursors.insert(feed.name.clone(), position.map_or("unset".into(), |position| position.to_string()));
        }
        Ok(cursors)
    }

    async fn set_cursor(&self, run: &Run, name: &str, value: &str) -> Result<()> {
        let (feed, mut checkpoint) = (self.feed(name)?, position::read_checkpoint(run).await?);
        let requested =
            Position::parse(feed, value, run.now()).map_err(|reason| FeedError::InvalidCursor { reason })?;
        // Setting a cursor to its current value must not forget what was delivered there.
        let current = read_position(run, &checkpoint, feed).await?;
        let current = current.filter(|current| current.matches_feed(feed) && current.reached == requested.reached);
        checkpoint.position.source.feeds.insert(feed.name.clone(), current.unwrap_or(requested));
        Ok(checkpoint.store(run.ledger(), Counts::default()).await?)
    }
}

#[async_trait]
impl ConnectionProber for HcmAtom {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        let mut probes = Vec::new();
        for feed in &self.feeds {
            let page = self.pod.get_page(run, feed, &Window::above(run.now()), feed.page_size(), false).await;
            probes.push(Probe::of(format!("HCM feed {}", feed.name), page));
        }
        probes
    }
}

impl HcmAtom {
    fn feed(&self, name: &str) -> Result<&Feed> {
        let feed = self.feeds.iter().find(|feed| feed.name == name);
        feed.ok_or_else(|| FeedError::UnknownFeed { name: name.into() }.into())
    }

    /// Delivers the batches that release 0.1.0 left staged under its own checkpoints.
    async fn flush_format_1_batches(&self, run: &Run) -> Result<()> {
        for name in self.feeds.iter().map(|feed| feed.name.as_str()).chain(["atom.replayed"]) {
            let mut checkpoint = position::read_format_1_checkpoint(run, name).await?;
            self.destination.output_writer.flush(run, &mut checkpoint).await?;
        }
        Ok(())
    }

    async fn report_lag(&self, run: &Run, checkpoint: &StreamCheckpoint) -> Result<()> {
        let mut longest = 0;
        for feed in &self.feeds {
            if let Some(position) = read_position(run, checkpoint, feed).await? {
                longest = longest.max(run.now().duration_since(position.reached).as_secs());
            }
        }
        run.set_gauge("CursorLagSeconds", longest);
        Ok(())
    }
}

/// Updates the feed's count of consecutive failures, and describes `error`.
async fn count_failure(run: &Run, feed: &Feed, error: Option<&RunError>) -> Result<Option<String>> {
    let count = |failures: &mut u64| {
        *failures = if error.is_none() { 0 } else { *failures + 1 };
        *failures
    };
    let failures = stored::update(&*run.platform().state, &Key::new("atom-failures", &feed.name), count).await?;
    Ok(error.map(|error| format!("{} (failure {failures} in a row): {}", feed.name, describe(error))))
}

/// Tells the operators while HCM still has the entries that a lagging feed has yet to read.
fn warn_of_purge(run: &Run, feed: &Feed, position: &Position) {
    let warning = if position.reached + feed.purge_after.0 < run.now() {
        "the cursor is older than HCM's purge window, so entries may be gone; compare the receiver with HCM in full"
    } else if position.reached + feed.archive_after.0.min(feed.purge_after.0.mul_f64(0.75)) < run.now() {
        "the cursor is nearing HCM's purge window; the feed must catch up before unread entries are purged"
    } else {
        return;
    };
    run.alert(Kind::Overdue, warning, &feed.name);
}

/// An error of this flow.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FeedError {
    #[error("the settings have no [hcm.feeds.{name}]")]
    UnknownFeed { name: String },
    #[error("{reason}")]
    InvalidCursor { reason: String },
    #[error("it needs a `start`, or `tieline cursor set hcm-atom {name} TIME`")]
    MissingStart { name: String },
    #[error("its path or future_dated has changed, which needs `tieline cursor set hcm-atom {name} TIME`")]
    FeedChanged { name: String },
}

impl FlowError for FeedError {}
