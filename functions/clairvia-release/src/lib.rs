//! The Effective Date Publish utility: future-dated rows go to Clairvia on their day.

use std::time::Duration;

use async_trait::async_trait;
use jiff::civil::Date;
use serde_json::value::RawValue;
use tieline_shared::hr::peoplesoft::{Clairvia, Publisher};
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::Deployment;
use tieline_shared::runtime::{
    DiscardHandler, Family, Flow, FlowError, ReplayHandler, Result, Run, RunError, Spec, Worker,
};

/// The function.
pub const SPEC: Spec = Spec::builder::<Release>("clairvia-release", "Future-dated rows to Clairvia on their day")
    .on_schedule(Duration::from_mins(15), Some("InboxSchedule"))
    .with_replay()
    .with_discard()
    .deploy(&[Deployment {
        files: &[FileGrant::read_write("outbox/clairvia/"), FileGrant::manage("staged/clairvia-sync/")],
        secrets: &["clairvia"],
        ..Deployment::new(Family::Hr, "HasClairvia", "Future-dated changes do not reach Clairvia on their day.")
    }]);

struct Release(Clairvia);

impl Flow for Release {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        Some(Release(Clairvia::read(settings_reader)?))
    }
}

#[async_trait]
impl Worker for Release {
    async fn work(&self, run: &Run) -> Result<()> {
        let build_error =
            || RunError::InvalidEvent { field: "as_of".into(), expected: "a date such as \"2031-04-01\"" };
        let as_of =
            run.parameter("as_of").map(|day| day.as_str().and_then(|day| day.parse().ok()).ok_or_else(build_error));
        let as_of: Option<Date> = as_of.transpose()?;
        let is_done = match Publisher::lease(run, Duration::from_secs(5)).await? {
            Some(lease) => lease.during(Box::pin(self.release(run, as_of))).await?,
            None => false,
        };
        // The schedule retries a release for today, but not one with `as_of`.
        match as_of {
            Some(day) if !is_done => Err(ReleaseError::Unfinished { day }.into()),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl ReplayHandler for Release {
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        self.0.replay(run, &inputs).await
    }
}

#[async_trait]
impl DiscardHandler for Release {
    async fn discard(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        self.0.discard(run, &inputs).await
    }
}

impl Release {
    async fn release(&self, run: &Run, as_of: Option<Date>) -> Result<bool> {
        let Some(mut publisher) = Publisher::resume(run, &self.0).await? else { return Ok(false) };
        // The rest of the current file or full sync may cancel a row that is due.
        if !publisher.is_idle() || !publisher.release(as_of.unwrap_or(run.today())).await? {
            return Ok(false);
        }
        publisher.close().await.map(|()| true)
    }
}

/// An error of this flow.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReleaseError {
    #[error("the release for {day} is unfinished, since clairvia-sync is at work or time ran out; run it again")]
    Unfinished { day: Date },
}

impl FlowError for ReleaseError {}
