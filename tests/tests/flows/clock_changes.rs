//! The system clock is set back.

use std::num::NonZeroU32;
use std::time::Duration;

use tieline_shared::platform::{Clock, Platform};
use tieline_shared::runtime::rate_limiter::{Permit, Priority, RateLimiter};
use tieline_tests::harness::{TestHarness, http_event};

fn set_clock_back_an_hour(harness: &TestHarness) -> Platform {
    Platform { clock: Clock::simulated(harness.now() - Duration::from_hours(1), 1), ..harness.platform().clone() }
}

#[tokio::test]
async fn the_rate_limiter_grants_permits_at_the_same_rate() {
    let harness = TestHarness::default();
    let limiter = RateLimiter::new("test", NonZeroU32::MIN, Duration::from_mins(1));
    assert!(matches!(limiter.take(harness.platform(), Priority::Urgent).await.unwrap(), Permit::Granted(_)));
    for platform in [harness.platform(), &set_clock_back_an_hour(&harness)] {
        let Permit::NotBefore(retry_at) = limiter.take(platform, Priority::Urgent).await.unwrap() else {
            panic!("two permits were granted in one minute");
        };
        assert!((30..=62).contains(&platform.clock.until(retry_at).as_secs()), "{retry_at}");
    }
}

#[tokio::test]
async fn operator_mail_is_not_suppressed() {
    let harness = TestHarness::default();
    harness.post("ccb-upload", "", "{}").await;
    harness.invoke_on(&set_clock_back_an_hour(&harness), "ccb-upload", http_event("", "{}")).await;
    assert_eq!(harness.mail().await.len(), 2);
}
