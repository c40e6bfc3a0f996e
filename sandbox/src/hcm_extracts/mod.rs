//! HCM's extract services: the token, the job scheduler and the file service, over a replica that can lag.

mod job;
mod rows;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use axum::body::{Body, Bytes};
use axum::extract::{Form, Path, Query, State};
use axum::http::header::{AUTHORIZATION, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use parking_lot::{Mutex, MutexGuard};
pub use rows::{PHONE, component, phone_change};
use serde_json::{Value, json};

use crate::server::get_header;
use crate::tokens::Tokens;
use crate::{Options, Server};

const TOKEN_PATH: &str = "/identity/oauth2/v1/token";
const SCOPE: &str = "urn:opc:resource:fusion:sandbox:saas-batch/";
const JOBS: &str = "/api/saas-batch/jobscheduler/v1/jobRequests";
const FILES: &str = "/api/saas-batch/jobfilemanager/v1/jobRequests/{job}/outputFiles";
const FILES_PER_PAGE: usize = 5;
const CHUNK_INTERVAL: Duration = Duration::from_millis(100);

/// A fault for one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobFault {
    /// It ends in this state.
    EndsAs(&'static str),
    /// Its last file is not the one whose checksum is listed.
    CorruptDownload,
    /// Its downloads never end.
    EndlessDownload {
        /// The number of bytes that are sent every `CHUNK_INTERVAL`.
        chunk_bytes: usize,
    },
}

/// The services' data and job log. Clones share them.
#[derive(Clone)]
pub struct Extracts(Arc<Mutex<ExtractState>>);

struct ExtractState {
    options: Options,
    tokens: Tokens,
    /// Each with when it was recorded, and when it reaches the replica.
    rows: Vec<(Timestamp, Timestamp, Value)>,
    generated: (u64, Timestamp),
    rows_per_file: usize,
    job_time: SignedDuration,
    job_faults: VecDeque<JobFault>,
    jobs: Vec<Job>,
    purged_count: usize,
    download_count: usize,
}

struct Job {
    ends: Timestamp,
    fault: Option<JobFault>,
    files: Arc<OnceLock<io::Result<Vec<Bytes>>>>,
}

type HandlerResult<T> = Result<T, StatusCode>;

impl Extracts {
    /// Services that hold no change yet.
    pub fn new(options: Options) -> Self {
        Self(Arc::new(Mutex::new(ExtractState {
            options,
            tokens: Tokens::default(),
            rows: Vec::new(),
            generated: Default::default(),
            rows_per_file: 50_000,
            job_time: SignedDuration::ZERO,
            job_faults: VecDeque::new(),
            jobs: Vec::new(),
            purged_count: 0,
            download_count: 0,
        })))
    }

    /// Serves them on a port of their own.
    pub fn serve(&self) -> io::Result<Server> {
        let options = self.0.lock().options.clone();
        Server::start(&options, |_| self.build_routes())
    }

    pub(crate) fn build_routes(&self) -> Router {
        Router::new()
            .route(TOKEN_PATH, post(issue_token))
            .route(JOBS, post(submit_job).get(list_jobs))
            .route(&format!("{JOBS}/{{job}}"), get(get_job_status))
            .route(FILES, get(list_files))
            .route(&format!("{FILES}/{{name}}/content"), get(download_file))
            .with_state(self.clone())
    }

    /// The `oauth` table for services at `url`, with the secret in `password.txt`.
    pub fn oauth_settings(&self, url: &str) -> String {
        let user = &self.0.lock().options.user;
        format!(
            "[hcm.object_changes.oauth]\ntoken_url = \"{url}{TOKEN_PATH}\"\nclient_id = \"{user}\"\n\
             client_secret = \"file:password.txt\"\nscope = \"{SCOPE}\"\n"
        )
    }

    /// Records a change, which reaches the replica `lag` after its `timeCreated`.
    pub fn add(&self, row: Value, lag: SignedDuration) {
        let mut extracts = self.0.lock();
        let at = row["timeCreated"].as_str().and_then(|at| at.parse().ok()).unwrap_or_else(|| (extracts.options.now)());
        extracts.rows.push((at, at + lag, row));
    }

    /// Records phone changes 0 to `count`, ten a millisecond from `start`. They are made only as a job zips them.
    pub fn generate(&self, count: u64, start: Timestamp) {
        self.0.lock().generated = (count, start);
    }

    /// Splits later jobs' output.
    pub fn set_rows_per_file(&self, rows: usize) {
        self.0.lock().rows_per_file = rows.max(1);
    }

    /// How long later jobs run.
    pub fn set_job_time(&self, time: SignedDuration) {
        self.0.lock().job_time = time;
    }

    /// Applies `fault` to the next job that has none yet.
    pub fn inject_job_fault(&self, fault: JobFault) {
        self.0.lock().job_faults.push_back(fault);
    }

    /// Purges every job so far, with its files.
    pub fn purge_jobs(&self) {
        let mut extracts = self.0.lock();
        extracts.purged_count = extracts.jobs.len();
    }

    /// How many jobs have been submitted.
    pub fn job_count(&self) -> usize {
        self.0.lock().jobs.len()
    }

    /// How many downloads have started.
    pub fn download_count(&self) -> usize {
        self.0.lock().download_count
    }

    fn authorize(&self, headers: &HeaderMap) -> HandlerResult<MutexGuard<'_, ExtractState>> {
        let (extracts, token) = (self.0.lock(), get_header(headers, AUTHORIZATION).strip_prefix("Bearer "));
        extracts
            .tokens
            .check(token.unwrap_or_default(), (extracts.options.now)())
            .map_err(|_| StatusCode::UNAUTHORIZED)?;
        Ok(extracts)
    }
}

impl ExtractState {
    fn get_job(&self, id: usize) -> HandlerResult<(&Job, &'static str)> {
        let job = id.checked_sub(1).filter(|index| *index >= self.purged_count).and_then(|index| self.jobs.get(index));
        let job = job.ok_or(StatusCode::NOT_FOUND)?;
        let state = match (job.files.get().filter(|_| (self.options.now)() >= job.ends), job.fault) {
            (None, _) => "RUNNING",
            (_, Some(JobFault::EndsAs(state))) => state,
            (Some(Err(_)), _) => "FAILED",
            (Some(Ok(_)), _) => "SUCCEEDED",
        };
        Ok((job, state))
    }

    fn get_files(&self, id: usize) -> HandlerResult<&[Bytes]> {
        let (job, state) = self.get_job(id)?;
        match job.files.get() {
            Some(Ok(files)) if state == "SUCCEEDED" => Ok(files),
            _ => Err(StatusCode::CONFLICT),
        }
    }
}

async fn issue_token(
    State(services): State<Extracts>,
    headers: HeaderMap,
    Form(form): Form<HashMap<String, String>>,
) -> HandlerResult<Json<Value>> {
    let mut extracts = services.0.lock();
    let pair = BASE64_STANDARD.encode(format!("{}:{}", extracts.options.user, extracts.options.password));
    let has_field = |name: &str, value: &str| form.get(name).is_some_and(|actual| actual == value);
    if get_header(&headers, AUTHORIZATION) != format!("Basic {pair}") {
        return Err(StatusCode::UNAUTHORIZED);
    } else if !has_field("grant_type", "client_credentials") || !has_field("scope", SCOPE) {
        return Err(StatusCode::BAD_REQUEST);
    }
    let now = (extracts.options.now)();
    let token = extracts.tokens.issue(now, SignedDuration::from_hours(1));
    Ok(Json(json!({ "access_token": token, "token_type": "Bearer", "expires_in": 3600 })))
}

async fn submit_job(
    State(services): State<Extracts>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> HandlerResult<impl IntoResponse> {
    let mut extracts = services.authorize(&headers)?;
    let (query, now) = (job::Query::parse(&body).ok_or(StatusCode::BAD_REQUEST)?, (extracts.options.now)());
    let is_found = |(at, replicated, row): &&(_, Timestamp, Value)| {
        *replicated <= now && query.covers(*at, row["sourceObjectName"].as_str().unwrap_or_default())
    };
    // Newest first, because no order is promised.
    let rows: Vec<Value> = extracts.rows.iter().rev().filter(is_found).map(|(.., row)| row.clone()).collect();
    let job = Job { ends: now + extracts.job_time, fault: extracts.job_faults.pop_front(), files: Arc::default() };
    let (files, (count, start), rows_per_file) = (job.files.clone(), extracts.generated, extracts.rows_per_file);
    let write = move || {
        let times = (0..count).rev().map(|number| (number, start + SignedDuration::from_millis(number as i64 / 10)));
        let generated = times.filter(|(_, at)| query.covers(*at, PHONE)).map(|(number, at)| phone_change(number, at));
        files.get_or_init(|| query.build_files(rows.into_iter().chain(generated), rows_per_file));
    };
    if count == 0 {
        write()
    } else {
        drop(std::thread::spawn(write))
    }
    extracts.jobs.push(job);
    Ok((StatusCode::ACCEPTED, [(LOCATION, format!("{JOBS}/{}", extracts.jobs.len()))]))
}

async fn list_jobs(State(services): State<Extracts>, headers: HeaderMap) -> HandlerResult<Json<Value>> {
    let extracts = services.authorize(&headers)?;
    let items: Value =
        (extracts.purged_count..extracts.jobs.len()).map(|index| json!({ "jobRequestId": index + 1 })).collect();
    Ok(Json(json!({ "items": items })))
}

async fn get_job_status(
    State(services): State<Extracts>,
    headers: HeaderMap,
    Path(id): Path<usize>,
) -> HandlerResult<Json<Value>> {
    let state = services.authorize(&headers)?.get_job(id)?.1;
    Ok(Json(json!({ "jobDetails": { "jobRequestId": id, "jobStatus": state } })))
}

fn format_file_name(job: usize, index: usize) -> String {
    format!("result_{job}_{}.zip", index + 1)
}

async fn list_files(
    State(services): State<Extracts>,
    headers: HeaderMap,
    Path(id): Path<usize>,
    Query(page): Query<HashMap<String, usize>>,
) -> HandlerResult<Json<Value>> {
    let extracts = services.authorize(&headers)?;
    let (files, offset) = (extracts.get_files(id)?, page.get("offset").copied().unwrap_or(0));
    let item = |(index, file): (usize, &Bytes)| {
        let checksum = format!("sha-256={}", hex::encode(digest(&SHA256, file)));
        json!({ "fileName": format_file_name(id, index), "fileSize": file.len(), "checksum": checksum })
    };
    let items: Value = files.iter().enumerate().skip(offset).take(FILES_PER_PAGE).map(item).collect();
    Ok(Json(json!({ "items": items, "totalItems": files.len() })))
}

async fn download_file(
    State(services): State<Extracts>,
    headers: HeaderMap,
    Path((id, name)): Path<(usize, String)>,
) -> HandlerResult<Body> {
    let mut extracts = services.authorize(&headers)?;
    extracts.download_count += 1;
    if let Some(JobFault::EndlessDownload { chunk_bytes }) = extracts.get_job(id)?.0.fault {
        return Ok(Body::from_stream(futures::stream::unfold((), move |()| async move {
            tokio::time::sleep(CHUNK_INTERVAL).await;
            Some((io::Result::Ok(vec![0; chunk_bytes]), ()))
        })));
    }
    let files = extracts.get_files(id)?;
    let index = (0..files.len()).find(|index| format_file_name(id, *index) == name).ok_or(StatusCode::NOT_FOUND)?;
    let mut content = files[index].to_vec();
    if index + 1 == files.len() && extracts.get_job(id)?.0.fault == Some(JobFault::CorruptDownload) {
        // A byte of the member's date, which the zip's own checksum does not cover.
        content[10] ^= 1;
    }
    Ok(content.into())
}
