use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

/// The wall clock: the system's, or a simulated one that can run faster and be advanced.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<Simulated>>);

struct Simulated {
    origin: Mutex<Timestamp>,
    started: Instant,
    speed: u32,
}

impl Clock {
    /// A clock that starts at `start` and runs `speed` times as fast as real time.
    pub fn simulated(start: Timestamp, speed: u32) -> Self {
        Self(Some(Arc::new(Simulated { origin: Mutex::new(start), started: Instant::now(), speed: speed.max(1) })))
    }

    /// The current instant.
    pub fn now(&self) -> Timestamp {
        match &self.0 {
            None => Timestamp::now(),
            Some(clock) => *clock.origin.lock() + clock.started.elapsed() * clock.speed,
        }
    }

    /// Returns the time remaining until `instant`, or zero if it has passed.
    pub fn until(&self, instant: Timestamp) -> Duration {
        self.now().duration_until(instant).try_into().unwrap_or_default()
    }

    /// Waits for `duration` of this clock's time.
    pub async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration / self.0.as_ref().map_or(1, |clock| clock.speed)).await;
    }

    /// Advances a simulated clock by `by`. Has no effect on the system clock.
    pub fn advance(&self, by: Duration) {
        if let Some(clock) = &self.0 {
            *clock.origin.lock() += by;
        }
    }
}
