//! Limits the calls to one failing service.
//!
//! The circuit opens on the failure rate, so a service that fails a minority of its calls keeps getting all its work.
//! While it is open, one probe call at a time is allowed, at growing intervals, until one succeeds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::RunError;
use crate::platform::Backoff;

const WINDOW_CALLS: usize = 12;
/// With 3 random failures in 10, one window in 5,000 has this many.
const MAX_WINDOW_FAILURES: usize = 10;
/// The failures that open the circuit when the window holds no success.
const MAX_INITIAL_FAILURES: usize = 5;
const INITIAL_CONCURRENCY: usize = 2;

/// One process's view of one service.
pub struct CircuitBreaker {
    /// Whether each of the latest calls failed.
    window: VecDeque<bool>,
    /// Grows by one with each success and halves with each failure, because a sudden outage hits every call in flight.
    concurrency: usize,
    max_concurrency: usize,
    probe_backoff: Backoff,
    open: Option<OpenCircuit>,
}

struct OpenCircuit {
    error: Arc<RunError>,
    failure_count: u32,
    failed_at: Timestamp,
}

/// What a caller may do now.
pub enum CircuitDecision {
    /// Make a call.
    Call,
    /// Make a call, which tests whether the service works again.
    Probe,
    /// Wait for a call in flight to end.
    Wait,
    /// Make no call before this time, because of this error.
    Open(Timestamp, RunError),
}

impl CircuitBreaker {
    /// A closed circuit.
    pub fn new(max_concurrency: usize, max_probe_interval: Duration) -> Self {
        let probe_backoff = Backoff::new(Duration::from_secs(1), max_probe_interval);
        Self { window: VecDeque::new(), concurrency: INITIAL_CONCURRENCY, max_concurrency, probe_backoff, open: None }
    }

    /// Decides on another call while `in_flight_count` calls are running.
    pub fn decide(&self, in_flight_count: usize, now: Timestamp) -> CircuitDecision {
        let Some(OpenCircuit { error, failure_count, failed_at }) = &self.open else {
            let has_room = in_flight_count < self.concurrency.min(self.max_concurrency);
            return if has_room { CircuitDecision::Call } else { CircuitDecision::Wait };
        };
        let next_probe = *failed_at + self.probe_backoff.get_delay(*failure_count);
        match in_flight_count {
            // A clock that is set back ends the wait.
            _ if (*failed_at..next_probe).contains(&now) => {
                CircuitDecision::Open(next_probe, RunError::Shared(error.clone()))
            }
            0 => CircuitDecision::Probe,
            _ => CircuitDecision::Wait,
        }
    }

    /// Whether any of the latest calls failed.
    pub fn has_recent_failure(&self) -> bool {
        self.window.contains(&true)
    }

    /// Whether any of the latest calls succeeded.
    pub fn has_recent_success(&self) -> bool {
        self.window.contains(&false)
    }

    /// Records a call that the service answered, which closes the circuit.
    pub fn record_success(&mut self) {
        if self.open.take().is_some() {
            self.window.clear();
        }
        self.push(false);
        self.concurrency = (self.concurrency + 1).min(self.max_concurrency);
    }

    /// Records a failed call, which opens the circuit if the failure rate is too high.
    pub fn record_failure(&mut self, error: RunError, now: Timestamp) {
        self.push(true);
        self.concurrency = (self.concurrency / 2).max(1);
        let failure_count = self.window.iter().filter(|has_failed| **has_failed).count();
        let limit = if self.has_recent_success() { MAX_WINDOW_FAILURES } else { MAX_INITIAL_FAILURES };
        if self.open.is_some() || failure_count >= limit {
            self.open(error, now);
        }
    }

    /// Opens the circuit at once, for an `error` that no call can avoid.
    pub fn open(&mut self, error: RunError, now: Timestamp) {
        // Calls that were in flight together count as one failure.
        let failure_count = match self.decide(0, now) {
            CircuitDecision::Open(..) => return,
            _ => self.open.as_ref().map_or(1, |open| open.failure_count + 1),
        };
        self.concurrency = INITIAL_CONCURRENCY;
        self.open = Some(OpenCircuit { error: Arc::new(error), failure_count, failed_at: now });
    }

    /// Allows a probe at once if the circuit opened no later than `resumed_at`.
    pub fn resume(&mut self, resumed_at: Timestamp) {
        if let Some(open) = self.open.as_mut().filter(|open| open.failed_at <= resumed_at) {
            open.failed_at = Timestamp::UNIX_EPOCH;
        }
    }

    fn push(&mut self, has_failed: bool) {
        self.window.push_front(has_failed);
        self.window.truncate(WINDOW_CALLS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

    /// Returns how many calls are made before the circuit opens.
    fn count_calls_until_open(results: impl Iterator<Item = bool>) -> Option<usize> {
        let mut breaker = CircuitBreaker::new(16, Duration::from_secs(10));
        results.enumerate().find_map(|(index, has_failed)| {
            match has_failed {
                true => breaker.record_failure(RunError::unavailable("the service", "503"), NOW),
                false => breaker.record_success(),
            }
            matches!(breaker.decide(0, NOW), CircuitDecision::Open(..)).then_some(index + 1)
        })
    }

    #[test]
    fn the_circuit_opens_on_the_failure_rate_even_if_some_calls_succeed() {
        assert_eq!(count_calls_until_open((0..1000).map(|index| index % 10 < 3)), None);
        assert_eq!(count_calls_until_open((0..100).map(|_| true)), Some(5));
        assert_eq!(count_calls_until_open((0..100).map(|index| index % 8 != 0)), Some(12));
    }

    #[test]
    fn an_open_circuit_allows_one_probe_at_a_time_at_bounded_intervals() {
        let (mut breaker, mut now) = (CircuitBreaker::new(16, Duration::from_secs(10)), NOW);
        let intervals = [(); 6].map(|()| {
            breaker.open(RunError::unavailable("the service", "503"), now);
            let CircuitDecision::Open(next_probe, _) = breaker.decide(0, now) else { panic!("it is closed") };
            assert!(matches!(
                [0, 1].map(|count| breaker.decide(count, next_probe)),
                [CircuitDecision::Probe, CircuitDecision::Wait]
            ));
            std::mem::replace(&mut now, next_probe).duration_until(next_probe).as_secs()
        });
        assert_eq!(intervals, [1, 2, 4, 8, 10, 10]);
    }
}
