//! PeopleSoft's messages to Clairvia's. A posted message joins the files in the inbox, so all take one ordered path.

mod gap;
mod posted;
mod scrub;
mod worker;

use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use serde_json::value::RawValue;
use tieline_shared::hr::peoplesoft::{Clairvia, INBOX, Publisher};
use tieline_shared::io::inbox::{self, ParkedInput};
use tieline_shared::ledger::stored;
use tieline_shared::platform::{Key, Overwrite};
use tieline_shared::runtime::grants::{FileGrant, FileOperation};
use tieline_shared::runtime::http_entry::{MAX_BODY_BYTES, Reply, Request};
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::{Deployment, Size};
use tieline_shared::runtime::{
    DiscardHandler, Family, Flow, HttpHandler, ReplayHandler, Result, Run, RunError, Spec, Worker, describe,
};

use crate::gap::Gap;

/// The function.
pub const SPEC: Spec =
    Spec::builder::<ClairviaSync>("clairvia-sync", "PeopleSoft's people, jobs and profiles to Clairvia")
        .on_schedule(Duration::from_mins(1), Some("InboxSchedule"))
        .on_files(&[INBOX])
        .on_http()
        .answer_pings()
        .with_size(Size::FOR_FILES)
        .with_replay()
        .with_discard()
        .deploy(&[Deployment {
            files: &[
                FileGrant::read_write("outbox/clairvia/"),
                FileGrant::manage("staged/clairvia-release/"),
                FileGrant::new(INBOX, &[FileOperation::DeleteVersions]),
            ],
            secrets: &["clairvia"],
            ..Deployment::new(Family::Hr, "HasClairvia", "Clairvia schedules staff from old data.")
        }]);

/// The time limit for processing the inbox during a post. The schedule does the rest.
const INLINE_WORK_TIMEOUT: Duration = Duration::from_secs(10);

struct ClairviaSync(Clairvia);

async fn generate_message_id(run: &Run) -> Result<String> {
    let number = stored::increment(&*run.platform().state, &Key::new("clairvia", "arrivals")).await?;
    Ok(format!("posted-{number:012}"))
}

impl Flow for ClairviaSync {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        Some(ClairviaSync(Clairvia::read(settings_reader)?))
    }
}

#[async_trait]
impl Worker for ClairviaSync {
    async fn work(&self, run: &Run) -> Result<()> {
        let Some(emplid) = run.parameter("resend") else {
            let Some(lease) = Publisher::lease(run, Duration::from_secs(5)).await? else { return Ok(()) };
            return lease.during(Box::pin(self.process_inbox(run, u64::MAX))).await;
        };
        let build_error = || RunError::InvalidEvent { field: "resend".into(), expected: "an EMPLID as a string" };
        let emplid = emplid.as_str().ok_or_else(build_error)?;
        let resend = async {
            let Some(mut publisher) = worker::process_inbox(run, &self.0, u64::MAX).await? else { return Ok(false) };
            publisher.resend(emplid).await?;
            Ok(publisher.commit().await? && publisher.close().await.map(|()| true)?)
        };
        Publisher::run_command(run, Box::pin(resend)).await
    }
}

#[async_trait]
impl HttpHandler for ClairviaSync {
    async fn answer(&self, run: &Run, request: &Request) -> Result<Reply> {
        if posted::parameter(request, "OperationType").is_some_and(|kind| kind.eq_ignore_ascii_case("ping")) {
            return Ok(posted::success(&run.id()));
        }
        let (name, body, rules) = (posted::operation_name(request), request.body.clone(), self.0.rules.clone());
        let (operation, message) = match worker::run_blocking(move || posted::validate(name, &body, &rules)).await? {
            Ok(accepted) => accepted,
            Err(malformed) => return Ok(posted::failure(StatusCode::BAD_REQUEST, &malformed.to_string())),
        };
        let id = format!("{}-{}", generate_message_id(run).await?, operation.name());
        run.platform().files.write(&format!("{INBOX}{id}.xml"), message.into(), Overwrite::Always).await?;
        if let Err(error) = self.work_inline(run).await {
            tracing::warn!(target: "tieline", error = describe(&error), "the message waits for the schedule");
        }
        Ok(posted::success(&id))
    }

    /// Writes an empty marker file in the message's position, so that an open full sync records the gap.
    async fn note_refusal(&self, run: &Run, request: &Request) -> Result<()> {
        let Some(gap) = Gap::from_request(request) else { return Ok(()) };
        let key = format!("{INBOX}{}{}", generate_message_id(run).await?, gap.get_file_suffix());
        run.platform().files.write(&key, Default::default(), Overwrite::Always).await?;
        Ok(())
    }
}

#[async_trait]
impl ReplayHandler for ClairviaSync {
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        let mut other_inputs = Vec::new();
        for input in inputs {
            match stored::from_raw(&input) {
                Ok(ParkedInput::<()>::Files(files)) => inbox::restore(run, files).await?,
                _ => other_inputs.push(input),
            }
        }
        if other_inputs.is_empty() { Ok(()) } else { self.0.replay(run, &other_inputs).await }
    }
}

#[async_trait]
impl DiscardHandler for ClairviaSync {
    async fn discard(&self, run: &Run, mut inputs: Vec<Box<RawValue>>) -> Result<()> {
        inputs.retain(|input| stored::from_raw::<ParkedInput<()>>(input).is_err());
        if inputs.is_empty() { Ok(()) } else { self.0.discard(run, &inputs).await }
    }
}

impl ClairviaSync {
    async fn process_inbox(&self, run: &Run, max_bytes: u64) -> Result<()> {
        match worker::process_inbox(run, &self.0, max_bytes).await? {
            Some(publisher) => publisher.close().await,
            None => Ok(()),
        }
    }

    /// Cancellation at the timeout is equivalent to a crash, which loses nothing.
    async fn work_inline(&self, run: &Run) -> Result<()> {
        let Some(lease) = Publisher::lease(run, Duration::ZERO).await? else { return Ok(()) };
        let work = tokio::time::timeout(INLINE_WORK_TIMEOUT, Box::pin(self.process_inbox(run, MAX_BODY_BYTES as u64)));
        lease.during(async { work.await.unwrap_or(Ok(())) }).await
    }
}
