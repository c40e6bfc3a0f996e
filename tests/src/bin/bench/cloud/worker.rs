//! One process under Lambda's Runtime API.

use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::extract::Path;
use axum::routing::{get, post};
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::process::Child;
use tokio::sync::{Mutex, mpsc};
use tokio::task::AbortHandle;

use super::{Cloud, serve};
use crate::measure::{self, Usage};

pub struct Worker {
    process: Child,
    events: mpsc::Sender<String>,
    /// The last part of the response's path, which is `response` or `error`, and its body.
    responses: mpsc::Receiver<(String, Bytes)>,
    server: AbortHandle,
}

impl Worker {
    pub async fn start(cloud: &Cloud, mut command: Command) -> Result<Self> {
        let ((events, event_receiver), (response, responses)) = (mpsc::channel::<String>(1), mpsc::channel(1));
        let event_receiver = Arc::new(Mutex::new(event_receiver));
        let next = async move || {
            let event = event_receiver.lock().await.recv().await.unwrap_or_default();
            let deadline = (Timestamp::now() + SignedDuration::from_mins(15)).as_millisecond().to_string();
            let headers = [
                ("lambda-runtime-aws-request-id", "1".into()),
                ("lambda-runtime-deadline-ms", deadline),
                ("lambda-runtime-invoked-function-arn", "arn:aws:lambda:us-east-1:000000000000:function:bench".into()),
                ("content-type", "application/json".to_owned()),
            ];
            (headers, event)
        };
        let handle_response = async move |Path(ending), body| drop(response.send((ending, body)).await);
        let routes = axum::Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(next))
            .route("/2018-06-01/runtime/invocation/1/{ending}", post(handle_response));
        let (address, server) = serve(routes).await?;
        cloud.set_environment(&mut command, &address)?;
        let process = tokio::process::Command::from(command).kill_on_drop(true).spawn()?;
        Ok(Self { process, events, responses, server })
    }

    pub async fn invoke(&mut self, event: &Value) -> Result<Value> {
        self.events.send(event.to_string()).await?;
        let (ending, body) = tokio::select! {
            response = self.responses.recv() => response.context("the Runtime API has stopped")?,
            status = self.process.wait() => bail!("the function ended with {}", status?),
        };
        let response: Value = serde_json::from_slice(&body)?;
        let has_failed = response["ending"] == "failed" || response["statusCode"].as_u64() > Some(200);
        ensure!(ending == "response" && !has_failed, "the invocation failed: {response}");
        Ok(response)
    }

    /// Ends the process, and returns its usage.
    pub async fn stop(mut self) -> Result<Usage> {
        let usage = measure::read_usage(self.process.id().context("the function has ended")?)?;
        self.process.kill().await?;
        Ok(usage)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.server.abort();
    }
}
