//! What may no longer be said: notices that were overtaken or have gone stale.

use std::collections::BTreeSet;
use tieline_sandbox::Gate;
use tieline_sandbox::responsys::Fault;

use super::*;

fn out_and_restored(harness: &TestHarness) -> [Delivery; 2] {
    [notice(harness, 1, "OUT", 1, &["1 Fen Lane"]), notice(harness, 1, "RESTORED", 2, &["1 FEN  LANE"])]
}

#[tokio::test]
async fn out_never_follows_restored_under_shuffles_repeats_retries_and_parallel_workers() {
    let harness = TestHarness::default();
    for round in 0..4 {
        let customers = round * 30..(round + 1) * 30;
        let trace = |customer| [("OUT", 1), ("UPDATE", 2), ("RESTORED", 3)].map(|(kind, n)| (customer, kind, n));
        let mut all: Vec<_> =
            customers.flat_map(trace).map(|(c, kind, n)| notice(&harness, c, kind, n, &["A"])).collect();
        fastrand::Rng::with_seed(round as u64).shuffle(&mut all);
        harness.responsys.queue_faults([Fault::Pass, Fault::refuse(401, "TOKEN_EXPIRED", "")]);
        let worker = async |part: &[Delivery]| {
            feed(&harness, part).await;
            workers(&harness, 1).await;
            repeat(&harness, part).await;
        };
        join_all(all.chunks(23).map(worker)).await;
        harness.settle().await;
    }
    let messages = harness.responsys.messages();
    for customer in 0..120 {
        let theirs = messages.iter().filter(|message| message.address == format!("customer{customer}@example.com"));
        let told: Vec<_> = theirs.map(|message| message.campaign.as_str()).collect();
        assert!(told.last() == Some(&"RESTORED") && !told.starts_with(&["UPDATE", "OUT"]), "{told:?}");
    }
    let counts = harness.counts(SENDER).await;
    assert_eq!((counts.done(), counts.done() + counts.skipped()), (sent(&harness) as i64, 360));
}

#[tokio::test]
async fn notices_that_arrive_together_go_oldest_first() {
    let harness = TestHarness::default();
    let [out, restored] = out_and_restored(&harness);
    feed(&harness, &[restored, out]).await;
    harness.settle().await;
    assert_eq!(campaigns(&harness), ["OUT", "RESTORED"]);
}

#[tokio::test]
async fn restored_waits_while_another_worker_is_sending_out() {
    let (harness, gate) = (TestHarness::default(), Gate::new());
    let [out, restored] = out_and_restored(&harness);
    harness.responsys.queue_faults([Fault::Hold(gate.clone())]);
    feed(&harness, &[out]).await;
    tokio::join!(workers(&harness, 1), async {
        gate.wait_until_reached().await;
        feed(&harness, &[restored]).await;
        workers(&harness, 1).await;
        gate.release();
    });
    harness.settle().await;
    assert_eq!(campaigns(&harness), ["OUT", "RESTORED"]);
}

#[tokio::test]
async fn a_late_out_is_superseded_and_a_later_outage_still_goes() {
    let harness = TestHarness::default();
    let [out, restored] = out_and_restored(&harness);
    for delivery in [restored, out, notice(&harness, 1, "OUT", 3, &["1 Fen Lane"])] {
        feed(&harness, &[delivery]).await;
        harness.settle().await;
    }
    assert_eq!(campaigns(&harness), ["RESTORED", "OUT"]);
    assert_eq!(harness.format_counts(SENDER).await, "3 in: 2 done, 1 skipped:superseded");
}

#[tokio::test]
async fn one_premise_does_not_supersede_another() {
    let harness = TestHarness::default();
    for (kind, sequence, premises) in
        [("RESTORED", 9, &["Barn"][..]), ("OUT", 1, &["Mill"]), ("OUT", 2, &["Barn", "Shop"])]
    {
        feed(&harness, &[notice(&harness, 1, kind, sequence, premises)]).await;
        harness.settle().await;
    }
    let messages = harness.responsys.messages();
    let premises: Vec<_> = messages.iter().map(|message| message.data["CUSTOMERADDRESS1"].as_str()).collect();
    assert_eq!(premises, ["Barn", "Mill", "Shop"]);
    assert!(!messages[2].data.contains_key("CUSTOMERADDRESS2"));
}

fn estimating(harness: &TestHarness, customer: usize, minutes: i64) -> Delivery {
    let mut delivery = notice(harness, customer, "ESTIMATE", 1, &["A"]);
    delivery.notice.data.push(("ESTRESTTIME".into(), (harness.now().as_second() + minutes * 60).to_string()));
    delivery
}

#[tokio::test]
async fn an_estimate_that_passed_in_the_queue_is_left_out() {
    let harness = TestHarness::default();
    feed(&harness, &[estimating(&harness, 1, 30), estimating(&harness, 2, 300)]).await;
    harness.advance_clock_and_drain(Duration::from_hours(1)).await;
    let messages = harness.responsys.messages();
    let has_estimate: BTreeSet<_> = messages.iter().map(|it| (&*it.address, it.data["ESTRESTTIME"] != "0")).collect();
    assert_eq!(has_estimate, [("customer1@example.com", false), ("customer2@example.com", true)].into());
}

#[tokio::test]
async fn an_estimate_that_passed_while_it_waited_for_its_call_is_left_out() {
    let (mut harness, gate) = (TestHarness::default(), Gate::new());
    harness.set("responsys.RESP1", "concurrency = 1");
    harness.responsys.queue_faults([Fault::Hold(gate.clone())]);
    feed(&harness, &[notice(&harness, 1, "ALERT", 1, &["A"]), estimating(&harness, 2, 2)]).await;
    tokio::join!(workers(&harness, 1), async {
        gate.wait_until_reached().await;
        harness.platform().clock.advance(Duration::from_mins(3));
        gate.release();
    });
    harness.settle().await;
    assert_eq!(campaigns(&harness), ["ALERT", "ESTIMATE"]);
    assert_eq!(harness.responsys.messages()[1].data["ESTRESTTIME"], "0");
}

#[tokio::test]
async fn a_notice_older_than_the_ledger_remembers_is_not_sent() {
    let mut harness = TestHarness::default();
    harness.edit_settings("[http]", "history = \"1h\"\n[http]");
    feed(&harness, &outages(&harness, 0..1)).await;
    harness.advance_clock_and_drain(Duration::from_hours(2)).await;
    assert_eq!((sent(&harness), harness.format_counts(SENDER).await.as_str()), (0, "1 in: 1 skipped:expired"));
}
