//! As much of AWS as the Lambda binaries use, on loopback. It counts what AWS would bill, and costs far less CPU than
//! a general emulator, which would be all that a benchmark measured. It checks nothing: the tests use MiniStack.

mod bill;
mod bucket;
mod queues;
mod table;
mod timeline;
mod triggers;
mod worker;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use axum::serve::ListenerExt;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use tieline::site::{Site, read_config};
use tieline_shared::platform::{Clock, Platform, local};
use tieline_tests::servers::aws_environment;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;

pub use bill::Bill;
pub use timeline::Timeline;

/// One stack. Its bucket is the site's `files/` directory, so inputs and outputs lie where they do for the command.
pub struct Cloud {
    services: Arc<Services>,
    url: String,
    directory: PathBuf,
    server: AbortHandle,
}

struct Services {
    /// Holds the files and the queues.
    platform: Platform,
    table: Mutex<table::Table>,
    state_latency: Duration,
    bill: Mutex<Bill>,
    timeline: Mutex<Timeline>,
}

impl Cloud {
    pub async fn start(directory: &Path, state_latency: Duration) -> Result<Self> {
        let platform = local::open(directory, Clock::default())?;
        let (table, bill, timeline) = Default::default();
        let services = Arc::new(Services { platform, table, state_latency, bill, timeline });
        let routes = axum::Router::new().route("/", post(call)).route("/{*path}", any(bucket::call));
        let routes = routes.layer(axum::middleware::from_fn_with_state(services.clone(), timeline::record));
        let (url, server) = serve(routes.with_state(services.clone())).await?;
        Ok(Self { services, url: format!("http://{url}"), directory: directory.to_owned(), server })
    }

    /// Does what `tieline config push` does.
    pub async fn push_settings(&self) -> Result<()> {
        let site = Site::new(self.services.platform.clone(), &read_config(&self.directory)?);
        site.validate_settings()?;
        Ok(site.config.push(&*site.platform.files).await?)
    }

    /// The billable usage so far.
    pub fn bill(&self) -> Bill {
        let log_bytes = self.log().metadata().map_or(0, |log| log.len());
        Bill { log_bytes, ..*self.services.bill.lock() }
    }

    /// The most writes that one key took, since this was last asked, and that key's partition.
    pub fn busiest_key(&self) -> Option<(u64, String)> {
        self.services.table.lock().take_busiest()
    }

    /// The calls since this was last asked.
    pub fn take_timeline(&self) -> Timeline {
        std::mem::take(&mut self.services.timeline.lock())
    }

    fn log(&self) -> PathBuf {
        self.directory.join("functions.log")
    }

    /// Gives a command Lambda's environment, in which nothing leads to a real account.
    fn set_environment(&self, command: &mut Command, runtime_api: &str) -> Result<()> {
        let variables = [
            ("AWS_LAMBDA_RUNTIME_API", runtime_api),
            ("AWS_LAMBDA_FUNCTION_NAME", "bench"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1024"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "1"),
            ("TIELINE_TABLE", "table"),
            ("TIELINE_BUCKET", "bucket"),
            ("TIELINE_QUEUE_URL_PREFIX", &format!("{}/queues/", self.url)),
        ];
        let log = std::fs::File::options().create(true).append(true).open(self.log())?;
        command.current_dir(&self.directory).env_clear().env("HOME", &self.directory).stdout(log);
        command.envs(aws_environment(&self.url)).envs(variables);
        Ok(())
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(routes: axum::Router) -> Result<(String, AbortHandle)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let server = axum::serve(listener, routes.layer(DefaultBodyLimit::disable()));
    Ok((address, tokio::spawn(server.into_future()).abort_handle()))
}

/// DynamoDB and SQS, which both take JSON and name the operation in a header.
async fn call(State(services): State<Arc<Services>>, headers: HeaderMap, body: Bytes) -> Response {
    let result = async {
        let request: Value = serde_json::from_slice(&body)?;
        match header(&headers, "x-amz-target").split_once('.') {
            Some(("AmazonSQS", operation)) => Ok((StatusCode::OK, queues::call(&services, operation, &request).await?)),
            Some((_, operation)) => {
                if !services.state_latency.is_zero() {
                    tokio::time::sleep(services.state_latency).await;
                }
                services.table.lock().call(operation, request, &mut services.bill.lock())
            }
            None => bail!("the request names no operation"),
        }
    };
    result.await.map_or_else(build_error_response, |(status, body)| (status, body.to_string()).into_response())
}

fn build_error_response(error: anyhow::Error) -> Response {
    eprintln!("the fake for AWS failed: {error:#}");
    StatusCode::NOT_IMPLEMENTED.into_response()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
