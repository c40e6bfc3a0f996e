use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, SdkConfig};

use crate::platform::Backoff;

/// Loads the SDK configuration from the profile and environment, with timeouts shorter than an invocation.
pub async fn sdk_config() -> SdkConfig {
    sdk_config_loader().load().await
}

/// Returns the loader behind [`sdk_config`], so that a caller can override region, endpoint or credentials.
pub fn sdk_config_loader() -> ConfigLoader {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(3))
        .operation_attempt_timeout(Duration::from_secs(10))
        .operation_timeout(Duration::from_secs(30))
        .build();
    aws_config::defaults(BehaviorVersion::v2026_12_14())
        .timeout_config(timeouts)
        .retry_config(RetryConfig::standard().with_max_attempts(5).with_initial_backoff(Duration::from_millis(100)))
}

/// Sleeps with jittered exponential backoff before retrying unprocessed items, which the SDK does not retry.
pub async fn back_off(attempt: u32) {
    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_millis(800)).with_jitter();
    tokio::time::sleep(BACKOFF.get_delay(attempt)).await;
}
