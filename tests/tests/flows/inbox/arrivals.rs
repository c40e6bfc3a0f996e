//! Files that come twice, late, half written, or under a name that is in use.

use tieline_shared::customer::CONTACT_JOBS;
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::runtime::RunHandle;
use tieline_tests::harness::spec;

use super::*;

/// Runs the child, and does `meanwhile` while CCB holds the call for one row.
async fn during_row(harness: &TestHarness, row: usize, meanwhile: impl AsyncFnOnce(&RunHandle)) -> Option<String> {
    let (gate, control) = (harness.ccb.block_contact_call(&id(row), "C1ST"), RunHandle::default());
    harness.run(PARENT).await;
    let (report, ()) = tokio::join!(harness.site.invoke(spec(CHILD), json!({}), &control), async {
        gate.wait_until_reached().await;
        meanwhile(&control).await;
        gate.release();
    });
    report.unwrap().error
}

#[tokio::test]
async fn one_new_file_is_found_among_five_thousand_processed_ones_and_archiving_starts_no_work() {
    let (harness, pair) = (TestHarness::default(), Pair::sent(0..2));
    pair.put(&harness).await;
    for number in 0..5000 {
        std::fs::write(harness.folder().join(format!("files/inbox/ced/PROCESSED-10000_SENT_{number}.cnt")), "1")
            .unwrap();
    }
    harness.drain().await;
    let archived = ["cnt", "zip"].map(|ending| format!("archive/{CHILD}/PROCESSED-{}.{ending}", pair.name));
    assert_eq!(harness.files("archive/").await, archived);
    harness.run(PARENT).await;
    assert_eq!(harness.platform().queues.depth(CONTACT_JOBS).await.unwrap().visible, 0);
    assert_eq!((updates(&harness), harness.files("inbox/").await.len()), (2, 5000));
}

#[tokio::test]
async fn a_truncated_file_is_not_done() {
    let length = Pair::sent(0..1).zip.len();
    for kept in [0, 3, length / 2, length - 10] {
        let (harness, mut pair) = (TestHarness::default(), Pair::sent(0..1));
        pair.zip.truncate(kept);
        pair.apply(&harness).await;
        let found = (updates(&harness), harness.counts(CHILD).await.parked(), harness.files("archive/").await.len());
        assert_eq!(found, (0, 1, 0), "{kept} bytes");
    }
}

#[tokio::test]
async fn a_file_that_grew_after_it_was_listed_is_read_as_it_ends_up() {
    let (harness, pair) = (TestHarness::default(), Pair::sent(0..3));
    Pair { zip: pair.zip[..100].into(), ..Pair::sent(0..3) }.put(&harness).await;
    harness.run(PARENT).await;
    harness.put(&pair.key("zip"), &*pair.zip).await;
    harness.drain().await;
    assert_eq!((updates(&harness), harness.format_counts(CHILD).await.as_str()), (3, "3 in: 3 done"));
}

#[tokio::test]
async fn three_events_and_a_sweep_process_a_file_once() {
    let (harness, pair) = (TestHarness::default(), Pair::sent(0..20));
    pair.put(&harness).await;
    let event = json!({ "source": "aws.s3", "detail-type": "Object Created", "detail": { "object": { "key": pair.key("cnt") } } });
    for event in [event.clone(), event.clone(), event, json!({})] {
        assert_eq!(harness.invoke(PARENT, event).await.error, None);
    }
    let worker = || harness.invoke_on(harness.platform(), CHILD, json!({}));
    tokio::join!(worker(), worker());
    assert_eq!((updates(&harness), harness.format_counts(CHILD).await.as_str()), (20, "20 in: 20 done"));
}

#[tokio::test]
async fn a_worker_whose_lease_lapsed_cannot_move_the_checkpoint() {
    let harness = TestHarness::default();
    Pair::sent(0..1).put(&harness).await;
    let error = during_row(&harness, 0, async |_| {
        while harness.files("archive/").await.is_empty() {
            harness.platform().clock.advance(LEASE_DURATION);
            harness.run(PARENT).await;
            harness.invoke_on(harness.platform(), CHILD, json!({})).await;
        }
    })
    .await;
    assert!(error.unwrap().contains("cursor"));
    harness.settle().await;
    assert_eq!(harness.format_counts(CHILD).await, "1 in: 1 done");
}

#[tokio::test]
async fn a_name_that_is_used_again_is_read_again_and_archived_apart() {
    let harness = TestHarness::default();
    for rows in [0..1, 1..2, 0..1] {
        Pair::sent(rows).apply(&harness).await;
    }
    assert_eq!(
        (updates(&harness), harness.format_counts(CHILD).await.as_str()),
        (2, "3 in: 2 done, 1 skipped:duplicate")
    );
    assert_eq!(harness.files("archive/").await.len(), 6);
}

#[tokio::test]
async fn new_content_that_lands_during_a_run_keeps_its_count_and_is_read_too() {
    let (harness, new) = (TestHarness::default(), Pair::sent(2..4));
    Pair::sent(0..2).put(&harness).await;
    during_row(&harness, 0, async |_| harness.put(&new.key("zip"), &*new.zip).await).await;
    harness.drain().await;
    assert_eq!((updates(&harness), harness.format_counts(CHILD).await.as_str()), (4, "4 in: 4 done"));
}

#[tokio::test]
async fn rows_that_were_overwritten_before_their_turn_are_counted_and_reported() {
    let mut harness = TestHarness::default();
    harness.set("ccb", "concurrency = 1");
    Pair::sent(0..5).put(&harness).await;
    during_row(&harness, 1, async |control| control.stop()).await;
    Pair::sent(5..6).apply(&harness).await;
    assert_eq!(harness.format_counts(CHILD).await, "6 in: 3 done, 3 skipped:overwritten");
    assert_eq!(mail_with(&harness, "overwritten with 3 of its 5 rows").await.len(), 1);
}

#[tokio::test]
async fn a_file_with_an_awkward_key_finishes_in_forty_invocations() {
    let mut harness = TestHarness::default();
    harness.set("ccb", "concurrency = 1");
    let pair = Pair { name: "10000_SENT_20270115_080000 a+b%20c".into(), ..Pair::sent(0..200) };
    pair.put(&harness).await;
    for finished in (5..=200).step_by(5) {
        assert_eq!(during_row(&harness, finished - 1, async |control| control.stop()).await, None);
        assert_eq!(updates(&harness), finished as u64);
    }
    assert_eq!(harness.format_counts(CHILD).await, "200 in: 200 done");
    assert_eq!(harness.files(&format!("archive/{CHILD}/PROCESSED-{}", pair.name)).await.len(), 2);
}
