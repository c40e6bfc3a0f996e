//! Pause, dry run, the lease and error counts.

use std::time::Duration;

use tieline_sandbox::OutageMode;
use tieline_shared::customer::SEND_URGENT;
use tieline_shared::ledger::lease::{LEASE_DURATION, Lease};
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::runtime::{RunStatus, health, pause};
use tieline_tests::harness::{http_event, queue_event};

use super::*;

#[tokio::test]
async fn a_paused_flow_passes_nothing_on_and_loses_nothing() {
    for flow in ["nms-upload", "ccb-upload", "link-channels", SENDER] {
        let harness = TestHarness::default();
        pause::pause(harness.platform(), flow).await.unwrap();
        insert_outage(&harness, 2);
        assert_eq!(harness.post("ccb-upload", "", &bill()).await.status, 200);
        harness.settle().await;
        let unaffected = match flow {
            SENDER => 0,
            "ccb-upload" => 2,
            _ => 1,
        };
        assert_eq!(sent(&harness), unaffected, "{flow}");
        pause::resume(harness.platform(), flow).await.unwrap();
        harness.settle().await;
        assert_eq!((sent(&harness), harness.format_counts(SENDER).await.as_str()), (3, "3 in: 3 done"), "{flow}");
    }
}

#[tokio::test]
async fn messages_that_lambda_gives_a_paused_flow_are_stored_and_not_failed() {
    let harness = TestHarness::default();
    pause::pause(harness.platform(), SENDER).await.unwrap();
    let body = json!({ "v": 1, "body": { "records": outages(&harness, 0..3) } }).to_string();
    let report = harness.invoke(SENDER, queue_event(SEND_URGENT, &[&body])).await;
    assert_eq!((report.ending, report.deferred, report.failed_messages.len()), (RunStatus::Paused, 3, 0));
    harness.advance_clock_and_drain(Duration::from_hours(1)).await;
    assert_eq!(sent(&harness), 0);
    pause::resume(harness.platform(), SENDER).await.unwrap();
    harness.settle().await;
    assert_eq!(sent(&harness), 3);
}

#[tokio::test]
async fn a_dry_run_says_what_would_happen_and_changes_nothing_anywhere() {
    let harness = TestHarness::default();
    let row = insert_outage(&harness, 2);
    let record_dry_run_effect = async |flow: &str, event: serde_json::Value| {
        let changes = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
        let noted = changes.clone();
        let watched = Chaos::new(harness.platform(), move |call| {
            let looks = ["get", "range", "list", "read", "open", "depth", "receive"];
            noted.lock().extend((!looks.iter().any(|verb| call.action.ends_with(verb))).then_some(call.action));
            PlatformFault::Pass
        });
        let site = tieline::site::Site::new(watched.platform(), &harness.site.config);
        let (mut event, before) = (event, harness.responsys.counts());
        event["dry_run"] = true.into();
        let report = site.invoke(tieline_tests::harness::spec(flow), event, &Default::default()).await.unwrap();
        assert!(report.error.is_none() && !report.rehearsal.is_empty(), "{report:?}");
        assert_eq!((changes.lock().clone(), harness.responsys.counts()), (vec![], before), "{flow}");
    };
    record_dry_run_effect("ccb-upload", http_event("", &bill())).await;
    record_dry_run_effect("nms-upload", json!({})).await;
    assert_eq!(harness.nms.flag(row).unwrap(), 'N');
    harness.run("nms-upload").await;
    record_dry_run_effect("link-channels", json!({})).await;
    harness.run("link-channels").await;
    record_dry_run_effect(SENDER, json!({})).await;
    harness.responsys.make_undeliverable("15550100000");
    harness.run(SENDER).await;
    record_dry_run_effect(SENDER, json!({ "replay": [harness.list_parked(SENDER, ParkedStore::Parked).await[0].id] }))
        .await;
    assert_eq!(harness.format_counts(SENDER).await, "2 in: 1 done, 1 parked:rejected");
}

#[tokio::test]
async fn a_scheduled_flow_waits_for_the_lease_of_a_dead_worker_to_run_out() {
    let harness = TestHarness::default();
    let row = insert_outage(&harness, 1);
    let mut dead = Lease::take(harness.platform(), "nms-upload").await.unwrap().unwrap();
    assert_eq!((harness.run("nms-upload").await.ending, harness.nms.flag(row).unwrap()), (RunStatus::Busy, 'N'));
    harness.platform().clock.advance(LEASE_DURATION);
    assert_eq!((harness.run("nms-upload").await.ending, harness.nms.flag(row).unwrap()), (RunStatus::Finished, 'Y'));
    assert!(dead.renew().await.is_err());
    assert_eq!(harness.run("nms-upload").await.ending, RunStatus::Finished);
}

#[tokio::test]
async fn errors_are_counted_and_a_success_ends_their_run() {
    let harness = TestHarness::default();
    harness.responsys.server().start_outage(OutageMode::ConnectionRefused).unwrap();
    for customer in 0..3 {
        feed(&harness, &outages(&harness, customer..customer + 1)).await;
        assert_eq!(harness.run(SENDER).await.ending, RunStatus::Failed);
    }
    let failing = health::read_all(harness.platform()).await.unwrap().remove(SENDER).unwrap();
    assert_eq!((failing.failures, failing.errors, failing.last_success), (3, 3, None));
    assert!(failing.last_error.unwrap().1.contains("Responsys RESP1 is unavailable"));
    harness.responsys.server().end_outage().unwrap();
    harness.settle().await;
    let mended = health::read_all(harness.platform()).await.unwrap().remove(SENDER).unwrap();
    assert_eq!((mended.failures, mended.errors, sent(&harness)), (0, 3, 3));
}
