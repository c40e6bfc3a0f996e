//! Which invocations report `Succeeded`, the metric of the silence alarms.

use tieline_shared::ledger::lease::Lease;
use tieline_shared::runtime::{Report, RunStatus, metrics, pause};
use tieline_tests::harness::http_event;

use super::*;

fn get_succeeded(report: &Report) -> Option<i64> {
    metrics::build_log_line("prod", &report.function, jiff::Timestamp::UNIX_EPOCH, report)["Succeeded"].as_i64()
}

#[tokio::test]
async fn only_a_scheduled_run_keeps_a_scheduled_function_from_being_silent() {
    let harness = TestHarness::default();
    let post = http_event("violationId=7", &Outage::new("OUT-START").customer("0000000001", "1 Fen Lane").xml());
    let mut unauthorized_post = post.clone();
    unauthorized_post["headers"] = json!({});
    for (event, status) in [(post, Some(200)), (unauthorized_post, Some(401)), (json!({ "probe": true }), None)] {
        let report = harness.invoke("nms-upload", event).await;
        assert_eq!((get_succeeded(&report), report.reply.map(|reply| reply.status)), (None, status));
    }

    let lease = Lease::take(harness.platform(), "nms-upload").await.unwrap().unwrap();
    let report = harness.run("nms-upload").await;
    assert_eq!((report.ending, get_succeeded(&report)), (RunStatus::Busy, None));
    lease.release().await.unwrap();
    assert_eq!(get_succeeded(&harness.run("nms-upload").await), Some(1));
}

#[tokio::test]
async fn a_function_that_is_paused_or_off_is_not_silent() {
    let harness = TestHarness::default();
    pause::pause(harness.platform(), "nms-upload").await.unwrap();
    for (function, status) in [("nms-upload", RunStatus::Paused), ("hr-extract", RunStatus::Off)] {
        let report = harness.run(function).await;
        assert_eq!((report.ending, get_succeeded(&report)), (status, Some(1)));
    }
}

#[tokio::test]
async fn a_function_without_a_schedule_succeeds_by_its_own_trigger() {
    let harness = TestHarness::default();
    assert_eq!(get_succeeded(&harness.invoke("ccb-upload", http_event("", &bill())).await), Some(1));
    assert_eq!(get_succeeded(&harness.run(SENDER).await), Some(1));
}
