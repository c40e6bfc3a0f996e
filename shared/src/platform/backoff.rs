use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// The one backoff formula: the delay starts at `min_delay` and doubles up to `max_delay`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff(ExponentialBuilder);

impl Backoff {
    /// A backoff without jitter.
    pub const fn new(min_delay: Duration, max_delay: Duration) -> Self {
        Self(ExponentialBuilder::new().with_min_delay(min_delay).with_max_delay(max_delay).without_max_times())
    }

    /// Adds a random part of each delay to it, for callers that fail together.
    pub const fn with_jitter(self) -> Self {
        Self(self.0.with_jitter())
    }

    /// Returns the delay after failure number `failure_count`, counted from 1.
    pub fn get_delay(self, failure_count: u32) -> Duration {
        self.0.build().nth(failure_count.clamp(1, 32) as usize - 1).unwrap_or_default()
    }
}
