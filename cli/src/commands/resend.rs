//! Sends a person's current state again, to the directory and to Clairvia.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use tieline_shared::hr::directory::reconciliation::ResendResult;
use tieline_shared::io::inbox::{self, FileDisposition, Progress};
use tieline_shared::ledger::Checkpoint;
use tieline_shared::platform::Range;
use tieline_shared::runtime::{Report, RunHandle, RunStatus, Spec};

use crate::output::{Output, counted};
use crate::site::Site;

/// How long to wait for a function's lease. It exceeds the lease of a worker that died.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The result of a resend for one destination.
#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "kebab-case")]
pub enum ResendOutcome {
    /// The destination has the current state.
    Done,
    /// The site has no such destination.
    Off,
    /// The source does not have the person.
    UnknownPerson,
    /// The person is not enrolled in Clairvia.
    NotEnrolled,
    /// Records were parked, or await approval.
    Parked { detail: String },
    /// The extract is in the inbox, and a later import applies it.
    Waiting { detail: String },
    /// Nothing was sent.
    Failed { detail: String },
}

impl ResendOutcome {
    fn from_parked(subject: &str) -> Self {
        Self::Parked { detail: format!("{subject}; see `tieline parked list`") }
    }
}

impl fmt::Display for ResendOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => write!(formatter, "done"),
            Self::Off => write!(formatter, "off"),
            Self::UnknownPerson => write!(formatter, "not sent: the source has no such employee"),
            Self::NotEnrolled => write!(formatter, "not sent: the employee is not enrolled"),
            Self::Parked { detail } => write!(formatter, "parked: {detail}"),
            Self::Waiting { detail } => write!(formatter, "waiting: {detail}"),
            Self::Failed { detail } => write!(formatter, "failed: {detail}"),
        }
    }
}

/// Succeeds if a destination got the person, and none failed. One that fails does not stop the other.
pub async fn resend(site: &Site, employee: &str, out: Output) -> Result<bool> {
    site.validate_settings()?;
    let is_on = |spec| site.get_deployed_functions(spec).is_ok_and(|deployed| deployed[0].function.is_on());
    let (has_directory, has_clairvia) = (is_on(&hr_extract::SPEC), is_on(&clairvia_sync::SPEC));
    ensure!(
        has_directory || has_clairvia,
        "the settings have neither [hr] nor [clairvia], so there is no source to read"
    );
    let results = [
        if has_directory { resend_to_directory(site, &[employee]).await } else { Ok(ResendOutcome::Off) },
        if has_clairvia { resend_to_clairvia(site, employee).await } else { Ok(ResendOutcome::Off) },
    ];
    let deliveries =
        results.map(|result| result.unwrap_or_else(|error| ResendOutcome::Failed { detail: format!("{error:#}") }));
    let [directory, clairvia] = &deliveries;
    let result = json!({ "employee": employee, "directory": directory, "clairvia": clairvia });
    out.print(&result, || format!("directory: {directory}\nClairvia: {clairvia}"))?;
    let is_incomplete = |delivery: &ResendOutcome| {
        matches!(delivery, ResendOutcome::Parked { .. } | ResendOutcome::Waiting { .. } | ResendOutcome::Failed { .. })
    };
    Ok(deliveries.iter().any(|delivery| matches!(delivery, ResendOutcome::Done))
        && !deliveries.iter().any(is_incomplete))
}

/// Invokes `spec`, again while another worker holds its lease. Fails unless the run finishes.
pub async fn invoke_to_completion(site: &Site, spec: &Spec, event: Value) -> Result<Report> {
    let (name, deadline) = (spec.name, Instant::now() + BUSY_TIMEOUT);
    loop {
        let report = site.invoke(spec, event.clone(), &RunHandle::default()).await?;
        match report.ending {
            RunStatus::Finished => return Ok(report),
            RunStatus::Busy if Instant::now() < deadline => tokio::time::sleep(BUSY_RETRY_INTERVAL).await,
            RunStatus::Busy => bail!("{name} is still running after {} seconds", BUSY_TIMEOUT.as_secs()),
            RunStatus::Paused => bail!("{name} is paused"),
            RunStatus::Off => bail!("{name} is off: a system that it needs has no section in the settings"),
            RunStatus::Failed => bail!("{name} failed: {}", report.error.unwrap_or_default()),
        }
    }
}

/// Extracts `numbers` whether or not they changed, and runs the import.
pub async fn resend_to_directory(site: &Site, numbers: &[&str]) -> Result<ResendOutcome> {
    let report = invoke_to_completion(site, &hr_extract::SPEC, json!({ "resend": numbers })).await?;
    let ResendResult { file, not_found } =
        serde_json::from_value(report.result).context("hr-extract returned no result; deploy this release")?;
    let Some(file) = file.filter(|_| not_found.len() < numbers.len()) else { return Ok(ResendOutcome::UnknownPerson) };

    let import_error = invoke_to_completion(site, &directory_import::SPEC, json!({})).await.err();
    let state = &site.get_deployed_functions(&directory_import::SPEC)?[0].platform.state;
    let item = state.range(Range::of(inbox::get_partition(&file))).await?.pop();
    let progress = item.map(Checkpoint::<Progress>::from_item).transpose()?.map(|checkpoint| checkpoint.position);
    Ok(match progress.unwrap_or_default() {
        Progress { ending: Some(FileDisposition::Archived(_)), errors: 0, .. } => ResendOutcome::Done,
        Progress { ending: Some(FileDisposition::Parked(cause, _)), .. } => {
            ResendOutcome::from_parked(&format!("{file} ({cause})"))
        }
        Progress { ending: Some(_), errors, .. } => {
            ResendOutcome::from_parked(&format!("{} of {file}", counted(errors, "record")))
        }
        Progress { ending: None, .. } => {
            let cause = import_error.map_or(String::new(), |error| format!("; {error:#}"));
            ResendOutcome::Waiting { detail: format!("{file} is in the inbox{cause}") }
        }
    })
}

async fn resend_to_clairvia(site: &Site, employee: &str) -> Result<ResendOutcome> {
    let report = invoke_to_completion(site, &clairvia_sync::SPEC, json!({ "resend": employee })).await?;
    let parked_count = report.counts.of(clairvia_sync::SPEC.name).parked();
    match report.result.as_str() {
        Some("not-enrolled") => Ok(ResendOutcome::NotEnrolled),
        Some("unknown-person") => Ok(ResendOutcome::UnknownPerson),
        Some(_) if parked_count > 0 => Ok(ResendOutcome::from_parked(&counted(parked_count, "record"))),
        Some(_) => Ok(ResendOutcome::Done),
        None => bail!("clairvia-sync ended before it sent the employee"),
    }
}
