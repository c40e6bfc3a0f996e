//! One server during one run: connects on demand, reconnects after a broken connection, and collects the errors.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tieline_shared::runtime::{Run, RunError};

use crate::error::{TransferError, TransferResult};
use crate::remote::Remote;
use crate::settings::Server;

/// For one step, each on a connection of its own.
const MAX_ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct ServerConnection<'a> {
    pub run: &'a Run,
    pub name: &'a str,
    pub server: &'a Server,
    remote: Option<Arc<Remote>>,
    has_failed: bool,
    errors: Vec<RunError>,
}

impl<'a> ServerConnection<'a> {
    pub fn new(run: &'a Run, name: &'a str, server: &'a Server) -> Self {
        Self { run, name, server, remote: None, has_failed: false, errors: Vec::new() }
    }

    pub fn system(&self) -> String {
        format!("SFTP server {}", self.name)
    }

    /// Does a step that is safe to repeat. `None` means that it failed and other steps may still succeed; an error
    /// means that none should be tried.
    pub async fn attempt<T, F>(&mut self, step: impl Fn(Arc<Remote>) -> F) -> TransferResult<Option<T>>
    where
        F: Future<Output = TransferResult<T>>,
    {
        let mut attempt_count = 0;
        loop {
            attempt_count += 1;
            let remote = self.get_remote().await?;
            match step(remote.clone()).await {
                Err(TransferError::Remote(cause)) if !remote.is_alive().await => {
                    self.remote = None;
                    if attempt_count == MAX_ATTEMPTS {
                        return Err(
                            self.mark_failed(TransferError::Remote(format!("the connection keeps breaking: {cause}")))
                        );
                    }
                    tracing::warn!(target: "tieline", server = self.name, cause, "connection broke");
                    self.wait_until(self.run.now() + RETRY_DELAY * attempt_count).await?;
                }
                outcome => return self.record_result(outcome),
            }
        }
    }

    /// Keeps the failure of a step, with the same meaning as [`ServerConnection::attempt`].
    pub fn record_result<T>(&mut self, outcome: TransferResult<T>) -> TransferResult<Option<T>> {
        let error = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(TransferError::Stopped) => return Err(TransferError::Stopped),
            Err(TransferError::Remote(cause)) => RunError::unavailable(self.system(), cause),
            Err(TransferError::Local(error)) => error,
        };
        self.errors.push(error);
        Ok(None)
    }

    /// Waits, unless the run should stop first.
    pub async fn wait_until(&self, instant: Timestamp) -> TransferResult<()> {
        while self.run.now() < instant {
            if self.run.should_stop() {
                return Err(TransferError::Stopped);
            }
            self.run.sleep_until(instant.min(self.run.now() + RETRY_DELAY)).await;
        }
        Ok(())
    }

    /// Disconnects, and returns the recorded errors.
    pub async fn close(self) -> Vec<RunError> {
        if let Some(remote) = self.remote {
            remote.close().await;
        }
        self.errors
    }

    async fn get_remote(&mut self) -> TransferResult<Arc<Remote>> {
        if self.has_failed || self.run.should_stop() {
            return Err(TransferError::Stopped);
        }
        if let Some(remote) = &self.remote {
            return Ok(remote.clone());
        }
        let remote =
            Remote::connect(self.run, self.name, self.server).await.map_err(|error| self.mark_failed(error.into()))?;
        Ok(self.remote.insert(Arc::new(remote)).clone())
    }

    fn mark_failed(&mut self, transfer_error: TransferError) -> TransferError {
        self.has_failed = true;
        self.record_result::<()>(Err(transfer_error)).err().unwrap_or(TransferError::Stopped)
    }
}
