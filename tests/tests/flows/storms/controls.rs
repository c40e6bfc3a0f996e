//! Settings and operator commands that hold, change or drop a notice before its call.

use tieline::scheduler::{self, Until};
use tieline_sandbox::Gate;
use tieline_sandbox::responsys::Fault;
use tieline_shared::customer::send_controls::Cancellation;
use tieline_shared::runtime::RunHandle;
use tieline_tests::harness::login;

use super::*;

#[tokio::test]
async fn a_restoration_estimate_that_has_passed_is_sent_as_zero() {
    let harness = build_harness();
    let estimates = [-600, 1800, 7200].map(|seconds| harness.now().as_second() + seconds);
    pause_type(&harness, ESTIMATE).await;
    for (customer, estimate) in estimates.into_iter().enumerate() {
        insert_and_drain(&harness, build_outage(customer, ESTIMATE).value("ESTRESTTIME", estimate)).await;
    }
    harness.advance_clock_and_drain(HOUR).await;
    resume_type_and_settle(&harness, ESTIMATE).await;
    let received = [0, 1, 2].map(|customer| get_received_values(&harness, customer, "ESTRESTTIME"));
    assert_eq!(received, [["0"], ["0"], [&estimates[2].to_string()]]);
}

/// Runs the scheduler on 30 one-recipient calls. While the first call is in flight, applies `change` and lets 5 s pass.
async fn change_in_mid_storm(change: impl AsyncFnOnce(&mut TestHarness)) -> TestHarness {
    let (mut harness, gate) = (build_harness(), Gate::new());
    use_one_call_per_customer(&harness);
    harness.set("responsys.RESP1", "concurrency = 1");
    harness.responsys.queue_faults([Fault::AcceptThenHold(gate.clone())]);
    insert_outages(&harness, 0..30, START);
    let ((site_sender, sites), run_handle) = (tokio::sync::watch::channel(harness.site.clone()), RunHandle::default());
    let (result, ()) = tokio::join!(scheduler::run(sites, Until::Stopped, &run_handle), async {
        gate.wait_until_reached().await;
        change(&mut harness).await;
        site_sender.send_replace(harness.site.clone());
        // The last second is real time, in which the scheduler polls.
        harness.platform().clock.advance(4 * SECOND);
        harness.platform().clock.sleep(SECOND).await;
        gate.release();
        while harness.counts(SENDER).await.waiting() > 0 {
            harness.platform().clock.sleep(SECOND / 10).await;
        }
        run_handle.stop();
    });
    result.unwrap();
    harness
}

#[tokio::test]
async fn a_cancellation_applies_to_buffered_deliveries_within_5_seconds() {
    let harness = change_in_mid_storm(async |harness| {
        let filter = json!({ "notification_type": START, "from": harness.now() - HOUR, "until": harness.now() });
        let cancellation: Cancellation = serde_json::from_value(filter).unwrap();
        cancellation.store(harness.platform(), harness.now() + DAY).await.unwrap();
    })
    .await;
    assert_eq!(harness.format_counts(SENDER).await, "30 in: 1 done, 29 skipped:cancelled");
    assert_eq!(harness.responsys.counts().messages, 1);
}

#[tokio::test]
async fn allow_only_applies_to_buffered_deliveries_within_5_seconds() {
    let harness = change_in_mid_storm(async |harness| harness.set("notifications", "allow_only = ['@example.org']"));
    let harness = harness.await;
    assert_eq!((harness.responsys.counts().messages, harness.counts(SENDER).await.skipped()), (1, 29));
}

#[tokio::test]
async fn a_route_to_an_undefined_instance_is_a_settings_error() {
    let mut harness = build_harness();
    harness.lookup("DeliveryRouting", "cisDivision,DeliveryInstance\nMAIN,RESP1\n");
    harness.site.validate_settings().unwrap();
    harness.lookup("DeliveryRouting", "cisDivision,DeliveryInstance\nMAIN,RESP1\nNORTH,RESP2\n");
    assert!(harness.site.validate_settings().unwrap_err().to_string().contains("DeliveryRouting"));
}

#[tokio::test]
async fn two_instances_without_routes_are_a_settings_error() {
    let mut harness = build_harness();
    harness.set("responsys.RESP2", &format!("login_url = '{}'\n{}", harness.responsys.url(), login()));
    assert!(harness.site.validate_settings().unwrap_err().to_string().contains("DeliveryRouting"));
    harness.lookup("DeliveryRouting", "cisDivision,DeliveryInstance\n*,RESP2\n");
    harness.site.validate_settings().unwrap();
}

/// Returns a site with a `min_interval` of 15 minutes, which got three estimates for customer 0 a minute apart.
async fn send_three_estimates() -> TestHarness {
    let mut harness = build_harness();
    harness.set("notifications.types.OUT-ERT", "min_interval = '15m'");
    for cause in ["first", "second", "third"] {
        insert_and_drain(&harness, build_outage(0, ESTIMATE).value("CAUSE", cause)).await;
        harness.advance_clock_and_drain(MINUTE).await;
    }
    harness
}

#[tokio::test]
async fn min_interval_delays_the_newest_notice_and_supersedes_the_older_ones() {
    let harness = send_three_estimates().await;
    harness.settle_within(11 * MINUTE).await;
    assert_eq!(get_received_values(&harness, 0, "CAUSE"), ["first"]);
    harness.settle_within(2 * MINUTE).await;
    assert_eq!(get_received_values(&harness, 0, "CAUSE"), ["first", "third"]);
    assert_eq!(harness.format_counts(SENDER).await, "3 in: 2 done, 1 skipped:superseded");
}

#[tokio::test]
async fn min_interval_delays_no_other_type_contact_or_service_address() {
    let harness = send_three_estimates().await;
    insert_and_drain(&harness, build_outage(1, ESTIMATE)).await;
    insert_and_drain(&harness, Outage::new(ESTIMATE).customer(&format_account(0), "2 Mill Yard")).await;
    insert_and_drain(&harness, build_outage(0, RESTORED)).await;
    assert_eq!(get_recipients(&harness), [0, 0, 0, 1]);
    harness.settle().await;
    assert_eq!(get_received_types(&harness, 0), [ESTIMATE, ESTIMATE, RESTORED]);
}

#[tokio::test]
async fn quiet_hours_delay_only_their_type_until_they_end() {
    // 22:30 in the site's time zone.
    let mut harness = build_harness_at("2031-01-11T03:30:00Z".parse().unwrap());
    harness.set("notifications.types.OUT-ERT", "quiet_hours = '22:00-07:00'");
    insert_outages(&harness, 0..2, ESTIMATE);
    harness.drain().await;
    insert_and_drain(&harness, build_outage(1, RESTORED)).await;
    harness.advance_clock_and_drain(8 * HOUR + 28 * MINUTE).await;
    assert_eq!(get_recipients(&harness), [1]);
    harness.settle_within(3 * MINUTE).await;
    assert_eq!([0, 1].map(|customer| get_received_types(&harness, customer)), [[ESTIMATE], [RESTORED]]);
    insert_and_drain(&harness, build_outage(2, ESTIMATE)).await;
    assert_eq!(get_recipients(&harness), [0, 1, 2]);
}
