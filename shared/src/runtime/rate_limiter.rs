//! A rate limiter that all workers share through the state store.
//!
//! After a small burst, permits are evenly spaced, so no sliding window exceeds the limit. Urgent work may reserve
//! further ahead than bulk work and so runs first, but bulk work always gets a tenth of the permits. At high limits a
//! busy worker reserves up to 500 ms of permits per write, so that the state item is not a hot key.

use std::num::NonZeroU32;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::Result;
use crate::ledger::stored;
use crate::platform::{Key, Platform};

const URGENT_LEAD: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_BLOCK: Duration = Duration::from_millis(500);
/// A stored time that is further ahead than this means that the clock was set back.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(2);
const BULK_SHARE_ONE_IN: i32 = 10;

/// The priority of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    /// Served first.
    Urgent,
    /// Gets the remaining capacity, and at least a tenth.
    Bulk,
}

/// One worker's handle to a shared rate limit.
pub struct RateLimiter {
    key: Key,
    interval: SignedDuration,
    burst: SignedDuration,
    /// A permit unused for longer than this expires, because late calls could exceed the limit.
    grace: Duration,
    largest_block: i32,
    blocks: [Mutex<ReservedPermits>; 2],
}

/// The permits that a worker last reserved for one priority.
#[derive(Default)]
struct ReservedPermits {
    permit_times: std::vec::IntoIter<Timestamp>,
    used_count: i32,
    reserved_at: Timestamp,
    /// The earliest time at which another reservation can succeed.
    retry_at: Timestamp,
    last_request: Timestamp,
}

/// The result of requesting a permit.
#[derive(Debug, PartialEq, Eq)]
pub enum Permit {
    /// The call may start at this time.
    Granted(Timestamp),
    /// No permit is available; retry at this time.
    NotBefore(Timestamp),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct RateLimiterState {
    booked_until: Timestamp,
    last_bulk: Timestamp,
    #[serde(default)]
    updated_at: Timestamp,
}

impl RateLimiterState {
    /// If the clock was set back, moves the stored times back by as much.
    fn adjust_to_clock(&mut self, now: Timestamp) {
        let jump = self.updated_at.duration_since(now);
        if jump > MAX_CLOCK_SKEW {
            *self = Self { booked_until: self.booked_until - jump, last_bulk: self.last_bulk - jump, updated_at: now };
        }
    }
}

impl RateLimiter {
    /// Creates a limiter that allows at most `calls` in any `window`.
    pub fn new(name: &str, calls: NonZeroU32, window: Duration) -> Self {
        let burst_size = (calls.get() / 100).max(1);
        // Leave 2% headroom, because a request reaches the server slightly after its permit's time.
        let interval = window.mul_f64(1.02) / (calls.get() - burst_size + 1);
        let signed = |duration: Duration| SignedDuration::from_secs_f64(duration.as_secs_f64());
        Self {
            key: Key::new("budget", name),
            interval: signed(interval),
            burst: signed(interval * (burst_size - 1)),
            grace: (window / 200).max(Duration::from_millis(20)),
            largest_block: (LONGEST_BLOCK.div_duration_f64(interval) as i32).clamp(1, 5000),
            blocks: Default::default(),
        }
    }

    /// Requests a permit for one call.
    pub async fn take(&self, platform: &Platform, priority: Priority) -> Result<Permit> {
        let mut block = self.blocks[priority as usize].lock().await;
        let now = platform.clock.now();
        if block.last_request.duration_since(now) > MAX_CLOCK_SKEW {
            *block = ReservedPermits::default();
        }
        block.last_request = now;
        if let Some(permit_time) = block.permit_times.find(|&permit_time| now <= permit_time + self.grace) {
            block.used_count += 1;
            return Ok(Permit::Granted(permit_time));
        }
        if now < block.retry_at {
            return Ok(Permit::NotBefore(block.retry_at));
        }
        // Unused permits expire. Reserve `2 * block.used_count` if the last reservation is under 1 s old, otherwise 1.
        let calls = if now < block.reserved_at + LONGEST_BLOCK * 2 { block.used_count * 2 } else { 1 };
        let reserve = |limiter_state: &mut RateLimiterState| {
            self.reserve(limiter_state, platform.clock.now(), priority, calls.clamp(1, self.largest_block))
        };
        Ok(match stored::update(&*platform.state, &self.key, reserve).await? {
            Ok(permit_times) => {
                *block = ReservedPermits {
                    permit_times: permit_times.into_iter(),
                    used_count: 1,
                    reserved_at: now,
                    last_request: now,
                    ..ReservedPermits::default()
                };
                Permit::Granted(block.permit_times.next().unwrap_or(now))
            }
            Err(retry_at) => {
                block.retry_at = retry_at;
                Permit::NotBefore(retry_at)
            }
        })
    }

    /// Suspends all workers' permits until `instant`. Used when the server throttles requests.
    pub async fn hold_until(&self, platform: &Platform, instant: Timestamp) -> Result<()> {
        for block in &self.blocks {
            *block.lock().await = ReservedPermits::default();
        }
        let hold = |limiter_state: &mut RateLimiterState| {
            limiter_state.adjust_to_clock(platform.clock.now());
            limiter_state.booked_until = limiter_state.booked_until.max(instant + self.burst);
            limiter_state.updated_at = platform.clock.now();
        };
        Ok(stored::update(&*platform.state, &self.key, hold).await?)
    }

    /// Reserves `calls` consecutive permits and returns their times, or `Err` with the time at which to retry.
    fn reserve(
        &self,
        limiter_state: &mut RateLimiterState,
        now: Timestamp,
        priority: Priority,
        calls: i32,
    ) -> Result<Vec<Timestamp>, Timestamp> {
        limiter_state.adjust_to_clock(now);
        let start = limiter_state.booked_until.max(now);
        let first_call = start - self.burst;
        let block = self.interval * calls;
        let retry_at = match priority {
            Priority::Urgent => first_call - URGENT_LEAD,
            Priority::Bulk => {
                let as_spare = first_call + self.burst / 2 - (block - self.interval);
                let as_share = limiter_state.last_bulk + block * BULK_SHARE_ONE_IN;
                as_spare.min(as_share.max(first_call - URGENT_LEAD - self.interval))
            }
        };
        if retry_at > now {
            return Err(retry_at);
        }
        (limiter_state.booked_until, limiter_state.updated_at) = (start + block, now);
        if priority == Priority::Bulk {
            limiter_state.last_bulk = now;
        }
        Ok((0..calls).map(|call| now.max(first_call + self.interval * call)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates one saturating worker per given priority for ten minutes, and returns the permit times.
    fn simulate_workers(limit: u32, priorities: &[Priority]) -> Vec<(Timestamp, Priority)> {
        let limiter = RateLimiter::new("test", limit.try_into().unwrap(), Duration::from_secs(60));
        let start: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        let (mut limiter_state, mut calls) = (RateLimiterState::default(), vec![]);
        for tick in 0..60_000 {
            for &priority in priorities {
                let now = start + Duration::from_millis(tick * 10);
                if let Ok(times) = limiter.reserve(&mut limiter_state, now, priority, 1) {
                    calls.push((times[0], priority));
                }
            }
        }
        calls
    }

    #[test]
    fn no_minute_holds_more_than_the_limit_and_little_goes_unused() {
        for limit in [1, 7, 200, 1000] {
            for priorities in [&[Priority::Bulk][..], &[Priority::Urgent, Priority::Bulk, Priority::Urgent]] {
                let calls = simulate_workers(limit, priorities);
                let spans = calls.windows(limit as usize + 1).map(|run| run[0].0.duration_until(run[limit as usize].0));
                assert!(spans.min().unwrap() > SignedDuration::from_secs(60), "{limit} {priorities:?}");
                assert!(
                    calls.len() as f64 >= f64::from(limit) * 10.0 / 1.08,
                    "{limit} {priorities:?}: {}",
                    calls.len()
                );
            }
        }
    }

    #[test]
    fn urgent_work_goes_first_and_bulk_keeps_a_share() {
        let calls = simulate_workers(200, &[Priority::Bulk, Priority::Urgent]);
        let bulk = calls.iter().filter(|(_, priority)| *priority == Priority::Bulk).count() * 100 / calls.len();
        assert!((8..=12).contains(&bulk), "{bulk}%");
    }
}
