//! Oracle HR's changed people, to a tagged file for `directory-import`.

pub mod agent;
mod execution;
mod extract;
mod query;
mod spool;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use tieline_shared::formats::time;
use tieline_shared::hr::directory::{INBOX, Rules, Watermark, reconciliation};
use tieline_shared::io::database::Source;
use tieline_shared::io::sql::DatabaseUrl;
use tieline_shared::ledger::Counts;
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::settings::{Period, Secret, SettingsReader};
use tieline_shared::runtime::spec::Deployment;
use tieline_shared::runtime::{
    ConnectionProber, CursorHandler, Family, Flow, FlowError, Probe, ReconcileHandler, Result, Run, RunError, Spec,
    Worker,
};

use crate::agent::Agent;
use crate::execution::Execution;
use crate::extract::has_pending_extract;
use crate::query::{Hr, SchemaPrefix};

/// The function.
pub const SPEC: Spec = Spec::builder::<HrExtract>("hr-extract", "HR's changed people to tagged files")
    .on_schedule(Duration::from_mins(5), Some("HrSchedule"))
    .with_cursors()
    .with_probe()
    .with_reconcile()
    .deploy(&[Deployment {
        files: &[FileGrant::read_write(INBOX), FileGrant::write(reconciliation::STAGED_PREFIX)],
        secrets: &["hr-database"],
        ..Deployment::new(Family::Hr, "HasDirectory", "Leavers' accounts stay open.")
    }]);

const SYSTEM: &str = "the HR database";
const LAST_EXECUTION: &str = "last-execution";
const LAST_SUCCESSFUL: &str = "last-successful";
const BEGINNING: &str = "beginning";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    database: DatabaseUrl,
    user: Option<String>,
    password: Option<Secret>,
    ca_file: Option<String>,
    /// `ClientCertificate` reads it.
    #[serde(rename = "client_certificate")]
    _client_certificate: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    schema: SchemaPrefix,
    config: String,
    overlap: Option<Period>,
}

struct HrExtract {
    source: Source,
    schema: SchemaPrefix,
    agent: Agent,
    rules: Rules,
    /// How long a change may take from its update time to its commit.
    overlap: Duration,
}

impl Flow for HrExtract {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let Settings { database, user, password, ca_file, schema, config, overlap, .. } =
            settings_reader.section("hr")?;
        if !settings_reader.has("directory") {
            settings_reader
                .report_error_at("hr", "[directory] is needed too, since its mapping says which attributes to extract");
        }
        let agent = Agent::parse(&settings_reader.file("hr.config", &config)?);
        let flow = HrExtract {
            source: Source::new(settings_reader, (SYSTEM, "hr"), database, (user, password), ca_file.as_deref()),
            schema,
            agent: agent.map_err(|error| settings_reader.report_error(&config, error.line, error.cause)).ok()?,
            rules: Rules::read(settings_reader)?,
            overlap: overlap.map_or(Duration::from_mins(10), |overlap| overlap.0),
        };
        if let Agent::Attributes(listed) = &flow.agent
            && let Some(reason) = flow.describe_missing_tag(listed.iter().map(|attribute| attribute.tag.as_str()))
        {
            settings_reader.report_error(&config, None, reason);
            return None;
        }
        Some(flow)
    }
}

#[async_trait]
impl Worker for HrExtract {
    async fn work(&self, run: &Run) -> Result<()> {
        let resend_numbers = run.parameter("resend").map(Vec::<String>::deserialize).transpose();
        let resend_numbers = resend_numbers.map_err(|_| RunError::InvalidEvent {
            field: "resend".into(),
            expected: "a list of employee numbers as strings",
        })?;
        self.extract(run, &resend_numbers.unwrap_or_default()).await
    }
}

#[async_trait]
impl ReconcileHandler for HrExtract {
    async fn reconcile(&self, run: &Run, id: &str) -> Result<()> {
        self.write_snapshot(run, id).await
    }
}

#[async_trait]
impl CursorHandler for HrExtract {
    async fn get_cursors(&self, run: &Run) -> Result<BTreeMap<String, String>> {
        let format_time = |time: Option<Timestamp>, unset: &str| time.map_or(unset.into(), |time| time.to_string());
        Ok(BTreeMap::from([
            (LAST_EXECUTION.into(), format_time(Execution::read(run).await?.position.at, "never")),
            (LAST_SUCCESSFUL.into(), format_time(Watermark::read(run.platform()).await?, BEGINNING)),
        ]))
    }

    async fn set_cursor(&self, run: &Run, name: &str, value: &str) -> Result<()> {
        let reject = |cause: &str| Err(ExtractError::InvalidCursor { reason: cause.into() }.into());
        let time =
            (!value.eq_ignore_ascii_case(BEGINNING)).then(|| time::instant(value, &run.global_settings().time_zone));
        match time.transpose() {
            _ if name != LAST_SUCCESSFUL => reject("only last-successful can be set"),
            Err(cause) => reject(&format!("`{value}` {cause}; `{BEGINNING}` extracts everybody")),
            Ok(time) if time > Some(run.now()) => reject("a cursor in the future would skip every change until then"),
            Ok(_) if has_pending_extract(run).await? => {
                reject("an extract is waiting in the inbox, and its import would move the cursor again")
            }
            Ok(time) => {
                let mut checkpoint = Execution::read(run).await?;
                checkpoint.position.restart_from(time);
                checkpoint.store(run.ledger(), Counts::default()).await?;
                Watermark::set(run, time).await
            }
        }
    }
}

#[async_trait]
impl ConnectionProber for HrExtract {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        let attempt = async {
            let hr = Hr::open(self, run).await?;
            let now = hr.read_clock(run).await?;
            hr.read_changes((now, now), |_| Ok(())).await
        };
        vec![Probe::of(SYSTEM, attempt.await)]
    }
}

impl HrExtract {
    /// The rules' spelling of a tag, unless they have no use for it.
    fn find_used_tag(&self, name: &str) -> Option<&str> {
        self.rules.list_used_tags().into_iter().find(|tag| tag.eq_ignore_ascii_case(name))
    }

    /// Why an extract with these tags would be of no use, or would leave leavers' accounts open.
    fn describe_missing_tag<'a>(&self, tags: impl Iterator<Item = &'a str> + Clone) -> Option<String> {
        let is_missing = |required: &&str| !tags.clone().any(|tag| tag.eq_ignore_ascii_case(required));
        if is_missing(&self.rules.match_tag.as_str()) {
            return Some(format!("the extract lacks {}, by which people are matched", self.rules.match_tag));
        }
        let tag = self.rules.leaver_tag().filter(is_missing)?;
        Some(format!("the extract lacks {tag}, which tells leavers; add it, or set directory.leavers.values = []"))
    }
}

/// An error of this flow.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExtractError {
    #[error("{reason}")]
    InvalidCursor { reason: String },
    #[error("{reason}")]
    MissingTag { reason: String },
    #[error("per_people_f has a person_id that is not an integer")]
    InvalidPersonId,
}

impl FlowError for ExtractError {}
