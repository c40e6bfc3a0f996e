//! Parking, replaying and discarding.

use tieline_shared::customer::SEND_URGENT;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::harness::queue_event;

use super::*;

async fn parked_ids(harness: &TestHarness) -> Vec<String> {
    harness.list_parked(SENDER, ParkedStore::Parked).await.into_iter().map(|record| record.id).collect()
}

async fn park(harness: &TestHarness, customers: std::ops::Range<usize>) -> Vec<String> {
    harness.responsys.set_campaigns(["Other"]);
    feed(harness, &outages(harness, customers)).await;
    harness.run(SENDER).await;
    harness.responsys.set_campaigns(["OUT"]);
    parked_ids(harness).await
}

#[tokio::test]
async fn a_replayed_record_goes_once_and_a_discarded_one_never() {
    let harness = TestHarness::default();
    let ids = park(&harness, 0..3).await;
    assert_eq!(harness.invoke(SENDER, json!({ "discard": [ids[0]] })).await.unparked, 1);
    for unparked in [2, 0] {
        assert_eq!(harness.invoke(SENDER, json!({ "replay": ids })).await.unparked, unparked);
        harness.settle().await;
    }
    assert_eq!(
        (sent(&harness), harness.format_counts(SENDER).await.as_str()),
        (2, "3 in: 2 done, 1 skipped:discarded")
    );
    assert!(parked_ids(&harness).await.is_empty());
}

#[tokio::test]
async fn a_replay_that_dies_after_any_call_can_be_repeated_without_a_second_send() {
    let harness = TestHarness::default();
    for round in 0.. {
        let replay = json!({ "replay": park(&harness, round..round + 1).await });
        let chaos = Chaos::dying_after(harness.platform(), round);
        harness.invoke_on(&chaos.platform(), SENDER, replay.clone()).await;
        harness.settle().await;
        harness.invoke(SENDER, replay).await;
        harness.settle().await;
        let all = round as u64 + 1;
        assert_eq!((sent(&harness), harness.format_counts(SENDER).await), (all, format!("{all} in: {all} done")));
        assert!(parked_ids(&harness).await.is_empty());
        if !chaos.is_dead() {
            break;
        }
    }
}

fn good_message(harness: &TestHarness) -> String {
    json!({ "v": 1, "body": { "records": outages(harness, 0..1) } }).to_string()
}

#[tokio::test]
async fn an_unreadable_message_is_parked_whole_and_alone() {
    let harness = TestHarness::default();
    let report = harness.invoke(SENDER, queue_event(SEND_URGENT, &["<not ours>", &good_message(&harness)])).await;
    assert_eq!((report.failed_messages.len(), sent(&harness)), (0, 1));
    let [parked] = &harness.list_parked(SENDER, ParkedStore::Parked).await[..] else {
        panic!("one record should be parked")
    };
    assert_eq!(parked.outcome.to_string(), "parked:unreadable-message");
    assert_eq!(parked.input(harness.platform()).await.unwrap().get(), "\"<not ours>\"");
}

#[tokio::test]
async fn an_unreadable_message_survives_a_replay_that_dies_after_any_call() {
    // Too large to be kept in the state store, so it has a file that must survive too.
    let (harness, body) = (TestHarness::default(), "x".repeat(70_000));
    harness.invoke(SENDER, queue_event(SEND_URGENT, &[&body])).await;
    for round in 0.. {
        let chaos = Chaos::dying_after(harness.platform(), round);
        let report =
            harness.invoke_on(&chaos.platform(), SENDER, json!({ "replay": parked_ids(&harness).await })).await;
        harness.settle().await;
        let parked = harness.list_parked(SENDER, ParkedStore::Parked).await;
        assert_eq!(parked.len(), 1, "round {round}");
        assert!(parked[0].input(harness.platform()).await.unwrap().get().contains(&body));
        if !chaos.is_dead() {
            assert_eq!((report.error, report.unparked), (None, 1));
            break;
        }
    }
    assert_eq!(harness.format_counts(SENDER).await, "1 in: 1 parked:unreadable-message");
}

#[tokio::test]
async fn a_message_of_a_newer_format_fails_alone() {
    let harness = TestHarness::default();
    let newer = r#"{"v":2,"body":"anything"}"#;
    let report = harness.invoke(SENDER, queue_event(SEND_URGENT, &[&good_message(&harness), newer])).await;
    assert_eq!((report.failed_messages, sent(&harness)), (vec!["1".to_owned()], 1));
    assert!(parked_ids(&harness).await.is_empty());
}
