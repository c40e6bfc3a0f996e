//! HCM's job scheduler and file service.

use std::fs::File;
use std::io::{Seek, Write};

use aws_lc_rs::digest::{Context, SHA256};
use reqwest::header::LOCATION;
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use tieline_shared::io::authenticator::{Authenticator, OAuth};
use tieline_shared::io::http_client::{self, HttpClient};
use tieline_shared::runtime::settings::WebUrl;
use tieline_shared::runtime::{Result, Run, RunError};

pub const SYSTEM: &str = "HCM's extract service";

/// The maximum size of a file whose listing has no `fileSize`.
const MAX_UNLISTED_BYTES: u64 = 512 << 20;

pub struct Service {
    url: WebUrl,
    http_client: HttpClient,
    authenticator: Authenticator,
}

/// Why a job gives no result now.
pub enum JobError {
    /// It never will, so another must be submitted.
    Permanent(String),
    /// It may yet.
    RunError(RunError),
}

impl<E: Into<RunError>> From<E> for JobError {
    fn from(error: E) -> Self {
        Self::RunError(error.into())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OutputFile {
    file_name: String,
    file_size: Option<u64>,
    checksum: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    items: Vec<OutputFile>,
    total_items: Option<usize>,
    #[serde(default)]
    has_more: bool,
}

pub fn build_outage_error(cause: impl Into<String>) -> RunError {
    RunError::unavailable(SYSTEM, cause.into())
}

fn transport_error(error: reqwest::Error) -> RunError {
    RunError::unavailable(SYSTEM, error.without_url())
}

impl Service {
    pub fn new(url: WebUrl, http_client: HttpClient, oauth: OAuth) -> Self {
        Self { url, http_client, authenticator: Authenticator::oauth(SYSTEM, oauth) }
    }

    /// Starts a job and returns its id, or `None` in a dry run. A job only reads, so losing its id is harmless.
    pub async fn submit(&self, run: &Run, query: &Value) -> Result<Option<String>> {
        let describe_effect = || json!({ "would": "submit an extract", "query": query });
        run.perform_effect(describe_effect, self.post_job(run, query)).await.transpose()
    }

    async fn post_job(&self, run: &Run, query: &Value) -> Result<String> {
        let job = json!({
            "jobDefinitionName": "AsyncDataExtraction",
            "serviceName": "boss",
            "requestParameters": {
                "boss.module": "oraHcmHrCoreEvents",
                "boss.resource.name": "objectChangeExtracts",
                "boss.resource.version": "v1",
                "boss.outputFormat": "json",
                "boss.advancedQuery": query.to_string(),
            },
        });
        let response = self.send(run, |client| client.post(self.build_url("jobscheduler", &[])).json(&job)).await?;
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let id = location.and_then(|path| path.trim_end_matches('/').rsplit('/').next());
        id.filter(|id| response.status().is_success() && !id.is_empty())
            .map(Into::into)
            .ok_or_else(|| build_outage_error(format!("it answered {} and started no job", response.status())))
    }

    /// Whether the job has succeeded. A state that is not known here counts as still going.
    pub async fn is_ready(&self, run: &Run, job: &str) -> Result<bool, JobError> {
        let response = self.send(run, |client| client.get(self.build_url("jobscheduler", &[job]))).await?;
        let reply: Value = serde_json::from_slice(&read_body(require_found(response)?).await?).unwrap_or_default();
        match reply["jobDetails"]["jobStatus"]
            .as_str()
            .ok_or_else(|| build_outage_error("its answer is not a job's status"))?
        {
            "SUCCEEDED" | "COMPLETED" => Ok(true),
            state @ ("FAILED" | "WARNING" | "CANCELED" | "CANCELLED" | "ERROR") => {
                Err(JobError::Permanent(format!("it ended as {state}")))
            }
            _ => Ok(false),
        }
    }

    pub async fn files(&self, run: &Run, job: &str) -> Result<Vec<OutputFile>, JobError> {
        let mut files = Vec::<OutputFile>::new();
        loop {
            let (mut url, before) = (self.build_url("jobfilemanager", &[job, "outputFiles"]), files.len());
            url.set_query((before > 0).then(|| format!("offset={before}")).as_deref());
            let response = require_found(self.send(run, |client| client.get(url.clone())).await?)?;
            let page: Listing = serde_json::from_slice(&read_body(response).await?)
                .map_err(|_| build_outage_error("its answer is not a list of files"))?;
            for file in page.items {
                if files.iter().all(|known| known.file_name != file.file_name) {
                    files.push(file);
                }
            }
            if !page.has_more && files.len() >= page.total_items.unwrap_or(1) {
                return Ok(files);
            } else if files.len() == before {
                return Err(JobError::Permanent(format!("its list of files breaks off after {before}")));
            }
        }
    }

    /// Returns a verified copy in an unnamed temporary file. Links are not followed, so the token goes only to `url`.
    pub async fn download(&self, run: &Run, job: &str, output: &OutputFile) -> Result<File, JobError> {
        let url = self.build_url("jobfilemanager", &[job, "outputFiles", &output.file_name, "content"]);
        let mut response =
            require_found(self.send(run, |client| client.get(url.clone()).timeout(run.time_left())).await?)?;
        let (mut file, mut hash, mut size) =
            (tempfile::tempfile().map_err(RunError::from_temporary_file)?, Context::new(&SHA256), 0);
        while let Some(chunk) = response.chunk().await.map_err(transport_error)? {
            hash.update(&chunk);
            size += chunk.len() as u64;
            if size > output.file_size.unwrap_or(MAX_UNLISTED_BYTES) {
                return Err(JobError::Permanent(match output.file_size {
                    Some(listed) => format!("a download is longer than its listed size of {listed} bytes"),
                    None => format!("a download with no listed size is longer than {MAX_UNLISTED_BYTES} bytes"),
                }));
            }
            file.write_all(&chunk).map_err(RunError::from_temporary_file)?;
        }
        let expected = output.checksum.as_deref().and_then(|checksum| checksum.strip_prefix("sha-256="));
        if output.file_size.is_some_and(|expected| expected != size)
            || expected.is_some_and(|expected| !expected.eq_ignore_ascii_case(&hex::encode(hash.finish())))
        {
            return Err(JobError::Permanent("a download does not match its size or checksum".into()));
        }
        file.rewind().map_err(RunError::from_temporary_file)?;
        Ok(file)
    }

    pub async fn probe(&self, run: &Run) -> Result<()> {
        let status = self.send(run, |client| client.get(self.build_url("jobscheduler", &[]))).await?.status();
        if status.is_success() { Ok(()) } else { Err(build_outage_error(format!("it answered {status}"))) }
    }

    fn build_url(&self, service: &str, rest: &[&str]) -> Url {
        self.url.join(["api", "saas-batch", service, "v1", "jobRequests"].iter().chain(rest).copied())
    }

    async fn send(&self, run: &Run, request: impl Fn(&Client) -> RequestBuilder + Sync) -> Result<Response> {
        let client = &self.http_client.get_client(run).await?;
        self.authenticator.send(run, client, || request(client)).await
    }
}

async fn read_body(response: Response) -> Result<Vec<u8>> {
    Ok(http_client::read(response)
        .await
        .map_err(|transport_error| RunError::unavailable(SYSTEM, transport_error))?
        .body
        .into())
}

fn require_found(response: Response) -> Result<Response, JobError> {
    match response.status() {
        StatusCode::OK => Ok(response),
        StatusCode::NOT_FOUND | StatusCode::GONE => Err(JobError::Permanent("HCM no longer has it".into())),
        status => Err(build_outage_error(format!("it answered {status}")).into()),
    }
}
