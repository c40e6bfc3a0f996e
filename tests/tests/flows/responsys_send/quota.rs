//! Full calls, the shared budget, and urgent work ahead of bulk.

use tieline_sandbox::Gate;
use tieline_sandbox::responsys::Fault;
use tieline_shared::customer::SEND_BULK;
use tieline_shared::platform::Clock;
use tieline_tests::harness::spec;

use super::*;

fn hub_with_quota(calls: usize, speed: u32) -> TestHarness {
    let mut harness = TestHarness::with_clock(Clock::simulated(jiff::Timestamp::now(), speed));
    harness.edit_settings("calls_per_minute = 1000000", &format!("calls_per_minute = {calls}"));
    harness.responsys.set_calls_per_minute(calls);
    harness
}

async fn until(harness: &TestHarness, is_met: impl Fn() -> bool) {
    let give_up = harness.now() + Duration::from_mins(3);
    while !is_met() {
        assert!(harness.now() < give_up, "{:?}", harness.responsys.counts());
        harness.platform().clock.sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn two_hundred_and_one_recipients_make_two_calls() {
    let harness = TestHarness::default();
    feed(&harness, &outages(&harness, 0..201)).await;
    harness.settle().await;
    let mut sizes: Vec<_> = harness.responsys.calls().iter().map(|call| call.size).collect();
    sizes.sort();
    assert_eq!(sizes, [1, 200]);
}

#[tokio::test]
async fn all_workers_together_stay_within_the_budget() {
    let harness = hub_with_quota(4, 1);
    let (control, start) = (RunHandle::default(), harness.now());
    let worker = async |first: usize| {
        let own_templates = (first..first + 4).map(|n| notice(&harness, n, &format!("KIND-{n}"), 1, &["A"]));
        feed(&harness, &own_templates.collect::<Vec<_>>()).await;
        let function = Function::new(spec(SENDER), &harness.site.config);
        function.invoke(harness.platform(), Trigger::default(), harness.site.invocation(&control)).await
    };
    // The clock jumps only when the workers have finished a call, so a slow machine cannot bunch calls up.
    tokio::join!(join_all([0, 4, 8].map(worker)), async {
        for calls in 1..=6 {
            until(&harness, || control.progress() >= calls).await;
            harness.platform().clock.advance(Duration::from_secs(if calls < 6 { 16 } else { 0 }));
        }
        control.stop();
    });
    let calls = harness.responsys.calls();
    assert!(harness.now() > start + Duration::from_mins(1) && calls.len() < 12);
    assert!(calls.windows(5).all(|five| five[0].at + Duration::from_mins(1) < five[4].at), "{calls:?}");
    assert_eq!(harness.responsys.counts().throttled_calls, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_notice_passes_a_backlog_of_bills_and_the_bills_still_advance() {
    // Forty-five seconds' worth at the usual quota.
    const BILLS: usize = 30_000;
    let (harness, control) = (hub_with_quota(200, 2), RunHandle::default());
    let bill = |customer| {
        let mut bill = notice(&harness, customer, "BILL", 1, &[]);
        (bill.notice.order, bill.notice.origin) = (None, "CCB".into());
        bill
    };
    enqueue(&harness, SEND_BULK, &(0..BILLS).map(bill).collect::<Vec<_>>(), BILLS).await;
    let outage = notice(&harness, BILLS, "OUT", 1, &["A"]);
    let (report, queued) = tokio::join!(harness.site.invoke(spec(SENDER), json!({}), &control), async {
        until(&harness, || sent(&harness) >= 2000).await;
        feed(&harness, &[outage]).await;
        let queued = harness.now();
        until(&harness, || harness.responsys.calls().iter().any(|call| call.campaign == "OUT")).await;
        let so_far = sent(&harness);
        until(&harness, || sent(&harness) >= so_far + 600).await;
        control.stop();
        queued
    });
    assert_eq!(report.unwrap().error, None);
    let calls = harness.responsys.calls();
    let outage = calls.iter().find(|call| call.campaign == "OUT").unwrap();
    assert!(outage.at < queued + Duration::from_secs(30));
    assert!(outage.number < 75, "half of the bills went first");
    assert_eq!(harness.counts(SENDER).await.done(), sent(&harness) as i64);
}

#[tokio::test]
async fn a_worker_that_is_stopped_midway_repeats_no_contact() {
    let (mut harness, gate, control) = (TestHarness::default(), Gate::new(), RunHandle::default());
    harness.set("responsys.RESP1", "concurrency = 1");
    harness.responsys.queue_faults([Fault::Hold(gate.clone())]);
    feed(&harness, &[notice(&harness, 1, "OUT", 1, &["A"]), notice(&harness, 2, "RESTORED", 1, &["A"])]).await;
    let (report, ()) = tokio::join!(harness.site.invoke(spec(SENDER), json!({}), &control), async {
        gate.wait_until_reached().await;
        control.stop();
        gate.release();
    });
    assert_eq!(report.unwrap().counts.of(SENDER).done(), 1);
    harness.settle().await;
    assert_eq!((sent(&harness), contacts(&harness).await.len()), (2, 2));
}
