//! Each flow dies after each of its calls to the platform.

use super::*;
use crate::link_channels::crash_after_every_call;

/// Goes on past the time at which half of a pair would be reported.
async fn recover(harness: &TestHarness, call: usize) {
    harness.settle().await;
    harness.advance_clock_and_drain(Duration::from_hours(2)).await;
    assert_eq!(harness.files("inbox/").await, [""; 0], "call {call}");
    assert_eq!(mail_with(harness, "overdue").await, [""; 0], "call {call}");
}

#[tokio::test]
async fn the_writer_loses_no_contact_and_counts_each_once() {
    let prepare = async || {
        let harness = TestHarness::default();
        send(&harness, 0..3).await;
        (harness, json!({}))
    };
    crash_after_every_call(WRITER, prepare, async |harness, call| {
        recover(&harness, call).await;
        assert_eq!(
            (updates(&harness), harness.format_counts(WRITER).await.as_str()),
            (3, "3 in: 3 done"),
            "call {call}"
        );
    })
    .await;
}

#[tokio::test]
async fn the_parent_leaves_no_half_of_a_pair_behind() {
    let prepare = async || {
        let harness = TestHarness::default();
        Pair::sent(0..2).put(&harness).await;
        Pair::new(EventType::Skipped, 0, &[]).put(&harness).await;
        Pair { count: "0".into(), ..Pair::new(EventType::Fail, 0, &events(2..4)) }.put(&harness).await;
        Pair::new(EventType::Click, 0, &events(4..5)).put(&harness).await;
        (harness, json!({}))
    };
    crash_after_every_call(PARENT, prepare, async |harness, call| {
        recover(&harness, call).await;
        assert_eq!(
            harness.format_counts(PARENT).await,
            "2 in: 1 parked:count-mismatch, 1 parked:unknown-event",
            "call {call}"
        );
        assert_eq!(
            (updates(&harness), harness.format_counts(CHILD).await.as_str()),
            (2, "2 in: 2 done"),
            "call {call}"
        );
        assert_eq!(
            (harness.files("archive/").await.len(), harness.files("parked/").await.len()),
            (4, 4),
            "call {call}"
        );
    })
    .await;
}

#[tokio::test]
async fn the_child_gives_every_row_one_outcome() {
    let prepare = async || {
        let (harness, mut rows) = (TestHarness::default(), events(0..3));
        rows[1].customer_id.clear();
        Pair::new(EventType::Sent, 0, &rows).put(&harness).await;
        harness.run(PARENT).await;
        (harness, json!({}))
    };
    crash_after_every_call(CHILD, prepare, async |harness, call| {
        recover(&harness, call).await;
        assert_eq!(statuses(&harness), ["C1ST"; 2], "call {call}");
        // Rows that were applied after the last checkpoint come again, and are then known for repeats.
        let tallies = ["3 in: 2 done, 1 parked:bad-id", "3 in: 2 skipped:duplicate, 1 parked:bad-id"];
        let tally = harness.format_counts(CHILD).await;
        assert!(tallies.contains(&&*tally), "call {call}: {tally}");
        assert_eq!(
            (harness.files("archive/").await.len(), harness.list_parked(CHILD, ParkedStore::Parked).await.len()),
            (2, 1)
        );
    })
    .await;
}
