//! Retries what DynamoDB throttles. A throttled request had no effect, so repeating it is always safe.

use std::time::Duration;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use tokio::time::Instant;

use super::config::back_off;

/// How long a request is retried without progress. It is shorter than the runner's shutdown margin and API Gateway's
/// timeout, so that an invocation can still defer its jobs or reply after a failure.
const THROTTLE_TIMEOUT: Duration = Duration::from_secs(25);
const THROTTLING_CODES: [&str; 3] =
    ["ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded"];

/// The backoff of one request or batch.
pub struct ThrottleBackoff {
    deadline: Instant,
    failure_count: u32,
}

impl ThrottleBackoff {
    pub fn new() -> Self {
        Self { deadline: Instant::now() + THROTTLE_TIMEOUT, failure_count: 0 }
    }

    /// Sleeps before the next attempt. Returns `false` after `THROTTLE_TIMEOUT` without progress.
    pub async fn wait_for_retry(&mut self, has_progressed: bool) -> bool {
        if has_progressed {
            *self = Self::new();
        }
        self.failure_count += 1;
        back_off(self.failure_count).await;
        Instant::now() < self.deadline
    }
}

/// Calls `send` until its result is not a throttling error, or until `THROTTLE_TIMEOUT`.
pub async fn retry_throttled<T, E: ProvideErrorMetadata, F>(send: impl Fn() -> F) -> Result<T, SdkError<E>>
where
    F: Future<Output = Result<T, SdkError<E>>>,
{
    let mut backoff = ThrottleBackoff::new();
    loop {
        let result = send().await;
        let code = result.as_ref().err().and_then(ProvideErrorMetadata::code);
        if !code.is_some_and(|code| THROTTLING_CODES.contains(&code)) || !backoff.wait_for_retry(false).await {
            return result;
        }
    }
}
