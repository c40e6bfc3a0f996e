//! Outage notices from NMS, polled from its table or pushed over HTTP, to the `link` queue.

mod error_rows;
mod ingest;
pub mod message;
mod table;

use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tieline_shared::customer::LINK;
use tieline_shared::formats::text;
use tieline_shared::io::database::Source;
use tieline_shared::io::sql::DatabaseUrl;
use tieline_shared::ledger::{Counts, Outcome, stored};
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::http_entry::{Reply, Request};
use tieline_shared::runtime::settings::{Secret, SettingsReader};
use tieline_shared::runtime::spec::{Deployment, Size};
use tieline_shared::runtime::{
    ConnectionProber, Family, Flow, FlowError, HttpHandler, Probe, ReplayHandler, Result, Run, RunError, Spec, Worker,
};

use ingest::{IngestResult, Upload};
use message::MessageParser;
use table::{Flag, Row, Table, TableName};

/// The function.
pub const SPEC: Spec = Spec::builder::<NmsUpload>(NAME, "NMS rows and posts to the link queue")
    .on_schedule(Duration::from_secs(2), Some("NmsSchedule"))
    .on_http()
    .publishes_to(&[LINK])
    .with_size(Size { memory_megabytes: 1769, ..Size::DEFAULT })
    .with_replay()
    .with_probe()
    .deploy(&[Deployment {
        files: &[FileGrant::write("parked/link-channels/")],
        secrets: &["nms"],
        ..Deployment::new(Family::Customer, "HasNotices", "Customers are not told of outages.")
    }]);

const NAME: &str = "nms-upload";

/// Rows are admitted in groups of about this many notices, however many accounts each names.
const NOTICES_AT_ONCE: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    database: Option<DatabaseUrl>,
    user: Option<String>,
    password: Option<Secret>,
    ca_file: Option<String>,
    /// `ClientCertificate` reads it.
    #[serde(rename = "client_certificate")]
    _client_certificate: Option<serde::de::IgnoredAny>,
    table: TableName,
    trouble_code_fields: Option<Vec<String>>,
    /// `MessageParser` reads it.
    #[serde(rename = "event_field")]
    _event_field: Option<String>,
}

struct NmsUpload {
    parser: MessageParser,
    source: Option<Source>,
    table: TableName,
}

impl NmsUpload {
    async fn open(&self, run: &Run) -> Result<Option<Table<'_>>> {
        match &self.source {
            Some(source) => Table::open(run, source, &self.table).await.map(Some),
            None => Ok(None),
        }
    }

    /// A row is flagged only after its notices are queued. A crash in between repeats it, and the ledger absorbs that.
    async fn upload(&self, run: &Run, table: &Table<'_>, rows: Vec<Row>) -> Result<usize> {
        let (mut rows, mut flagged) = (rows.into_iter().peekable(), 0);
        while rows.peek().is_some() {
            let (mut ids, mut uploads, mut notices) = (Vec::new(), Vec::new(), 0);
            while let Some(row) = rows.next_if(|row| notices < NOTICES_AT_ONCE || ids.last() == Some(&row.id)) {
                ids.push(row.id);
                let upload = Upload::of_row(&self.parser, row);
                notices += upload.notices.len().max(1);
                uploads.push(upload);
            }
            let (ingest_results, error) = ingest::ingest(run, uploads).await?;
            let flags = ingest_results.into_iter().map(|ingest_result| match ingest_result {
                IngestResult::Stored | IngestResult::Repeat | IngestResult::Conflict => Flag::Done,
                IngestResult::Malformed => Flag::Error,
                IngestResult::NotStored => Flag::New,
            });
            flagged += table.flag(run, ids.into_iter().zip(flags).collect()).await?;
            error.map_or(Ok(()), Err)?;
        }
        Ok(flagged)
    }
}

impl Flow for NmsUpload {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let settings: Option<Settings> = settings_reader.section("nms");
        let parser = MessageParser::read(
            settings_reader,
            settings.as_ref().and_then(|settings| settings.trouble_code_fields.clone()),
        );
        let Settings { database, user, password, ca_file, table, .. } = settings?;
        let source = database.map(|url| {
            Source::new(settings_reader, ("the NMS database", "nms"), url, (user, password), ca_file.as_deref())
        });
        Some(Self { parser, source, table })
    }
}

#[async_trait]
impl Worker for NmsUpload {
    /// Each pass starts from the lowest id again, so a row that was committed late is not skipped.
    async fn work(&self, run: &Run) -> Result<()> {
        let Some(table) = self.open(run).await? else { return Ok(()) };
        loop {
            let (mut page, mut flagged) = (table.page(run, None).await?, 0);
            if page.is_empty() {
                return error_rows::errors(run, &table).await;
            }
            while let Some(last) = page.last().map(|row| row.id) {
                let (uploaded, next) = tokio::join!(self.upload(run, &table, page), table.page(run, Some(last)));
                flagged += uploaded?;
                if run.should_stop() || run.is_dry_run() {
                    return Ok(());
                }
                page = next?;
            }
            if flagged == 0 {
                return Err(RunError::unavailable("the NMS database", "updating CSS_NOTIFIED changed no row"));
            }
        }
    }
}

#[async_trait]
impl HttpHandler for NmsUpload {
    async fn answer(&self, run: &Run, request: &Request) -> Result<Reply> {
        let violation_id = request.parameter("violationId").or(request.header("x-violation-id").map(Into::into));
        let uploads =
            text::decode(&request.body).and_then(|text| Upload::of_push(&self.parser, &text, violation_id, run.now()));
        let uploads = match uploads {
            Ok(uploads) => uploads,
            Err(malformed) => return Ok(Reply::error(StatusCode::BAD_REQUEST, malformed)),
        };
        let notices: usize = uploads.iter().map(|upload| upload.notices.len()).sum();
        let (ingest_results, error) = ingest::ingest(run, uploads).await?;
        error.map_or(Ok(()), Err)?;
        let repeats = ingest_results.iter().filter(|&&ingest_result| ingest_result == IngestResult::Repeat).count();
        if repeats > 0 {
            let mut counts = Counts::default();
            counts.add_settled(NAME, &Outcome::DUPLICATE, repeats as i64);
            run.ledger().add_counts(counts).await?;
        }
        if ingest_results.contains(&IngestResult::Conflict) {
            let cause = "this message id came before with other content; the new content is parked for an operator";
            return Ok(Reply::error(StatusCode::CONFLICT, cause));
        }
        Ok(Reply::json(StatusCode::OK, &json!({ "notices": notices, "duplicate": repeats == ingest_results.len() })))
    }
}

#[async_trait]
impl ReplayHandler for NmsUpload {
    /// The rows are read afresh, so a correction made in NMS takes effect.
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        let rows = inputs.iter().map(|input| stored::from_raw(input)).collect::<Result<Vec<Row>, _>>()?;
        let table = self.open(run).await?.ok_or(UploadError::NoDatabase)?;
        let identities: Vec<_> = rows.iter().map(|row| (row.id.to_string(), ingest::hash_text(row))).collect();
        ingest::finish_replayed(run, &identities).await?;
        let purged = table.requeue(run, rows).await?;
        let (_, error) =
            ingest::ingest(run, purged.into_iter().map(|row| Upload::of_row(&self.parser, row)).collect()).await?;
        error.map_or(Ok(()), Err)
    }
}

#[async_trait]
impl ConnectionProber for NmsUpload {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        self.open(run).await.transpose().map(|opened| Probe::of("NMS", opened)).into_iter().collect()
    }
}

/// An error of this flow.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UploadError {
    #[error("[nms] has no database to requeue rows in")]
    NoDatabase,
    #[error("{table} has a PARAM_VIO_ID that is no whole number")]
    InvalidViolationId { table: String },
}

impl FlowError for UploadError {}
