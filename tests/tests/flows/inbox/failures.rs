//! Outages, bad rows, and what the operators hear of them.

use super::*;

/// An export in which all but the first `good` rows have no id.
fn with_bad_rows(good: usize, bad: usize) -> Pair {
    let mut rows = events(0..good + bad);
    rows[good..].iter_mut().for_each(|row| row.customer_id.clear());
    Pair::new(EventType::Sent, 0, &rows)
}

#[tokio::test]
async fn an_hour_of_status_500_rejects_nothing() {
    let harness = TestHarness::default();
    harness.ccb.set_persistent_fault_for(Endpoint::Contacts, Fault::Status(500));
    Pair::sent(0..100).put(&harness).await;
    Pair::new(EventType::Fail, 0, &events(100..101)).put(&harness).await;
    for _ in 0..4 {
        harness.advance_clock_and_drain(Duration::from_mins(20)).await;
    }
    assert_eq!(harness.format_counts(CHILD).await, "101 in: 101 waiting");
    harness.ccb.clear_faults();
    harness.drain().await;
    assert_eq!((updates(&harness), harness.format_counts(CHILD).await.as_str()), (101, "101 in: 101 done"));
}

#[tokio::test]
async fn a_row_that_alone_keeps_failing_is_parked_even_without_mail_and_can_be_replayed() {
    let mut harness = TestHarness::default();
    harness.lookup("ConfigProps", "PropertyName,Value\nemail.flag,false\n");
    harness.ccb.fail_calls_with_id(Endpoint::Contacts, &id(3), 500);
    let pair = Pair::sent(0..10);
    pair.apply(&harness).await;
    let record = harness.list_parked(CHILD, ParkedStore::Parked).await.remove(0);
    assert!(record.subject == format!("{}.zip:5", pair.name) && record.detail.contains("500"), "{record:?}");
    harness.replay(CHILD).await;
    assert_eq!(harness.format_counts(CHILD).await, "10 in: 9 done, 1 parked:ccb-refused");
    harness.ccb.clear_faults();
    harness.replay(CHILD).await;
    assert_eq!((updates(&harness), harness.format_counts(CHILD).await.as_str()), (10, "10 in: 10 done"));
    assert!(harness.list_parked(CHILD, ParkedStore::Parked).await.is_empty() && harness.mail().await.is_empty());
}

#[tokio::test]
async fn after_a_stop_in_mid_file_no_row_is_repeated_or_missed() {
    for (status, stop) in [(503, 5000), (401, 600), (404, 600)] {
        let (harness, rows) = (TestHarness::default(), stop + 700);
        harness.ccb.queue_faults_for(Endpoint::Contacts, vec![Fault::Pass; stop]);
        harness.ccb.set_persistent_fault(Fault::Status(status));
        Pair::sent(0..rows).apply(&harness).await;
        assert_eq!(harness.format_counts(CHILD).await, format!("{rows} in: {stop} done, 700 waiting"), "{status}");
        harness.ccb.clear_faults();
        harness.advance_clock_and_drain(Duration::from_hours(1)).await;
        assert_eq!(
            (updates(&harness), harness.format_counts(CHILD).await),
            (rows as u64, format!("{rows} in: {rows} done"))
        );
    }
}

#[tokio::test]
async fn the_summary_counts_each_error_once_however_many_runs_it_took() {
    let (harness, pair) = (TestHarness::default(), with_bad_rows(3, 2));
    harness.ccb.set_persistent_fault(Fault::Status(503));
    pair.apply(&harness).await;
    harness.drain().await;
    harness.ccb.clear_faults();
    harness.drain().await;
    assert_eq!(harness.format_counts(CHILD).await, "5 in: 3 done, 2 parked:bad-id");
    assert_eq!(mail_with(&harness, &format!("{}.zip: 3 processed, 2 in error, 5 in total", pair.name)).await.len(), 1);
    assert!(mail_with(&harness, "c3@example.com").await.is_empty());
}

#[tokio::test]
async fn errors_are_mailed_once_there_are_enough_and_the_rest_join_one_digest() {
    for (limit, first_has_all) in [(100, false), (5000, true)] {
        let mut harness = TestHarness::default();
        harness.lookup("ConfigProps", &format!("PropertyName,Value\nmax.error.count,{limit}\n"));
        with_bad_rows(0, 2500).apply(&harness).await;
        let letters = mail_with(&harness, "parked records").await;
        assert_eq!((letters.len(), letters[0].contains("2500 x")), (1, first_has_all));
        harness.advance_clock_and_drain(Duration::from_mins(16)).await;
        assert_eq!(mail_with(&harness, "parked records").await.len(), if first_has_all { 1 } else { 2 });
        assert_eq!(harness.list_parked(CHILD, ParkedStore::Parked).await.len(), 2500);
    }
}

#[tokio::test]
async fn a_parked_file_that_has_been_mended_can_be_replayed() {
    let harness = TestHarness::default();
    Pair { count: "9".into(), ..Pair::sent(0..2) }.apply(&harness).await;
    harness.put(&harness.files("parked/").await[0], "2").await;
    harness.replay(CHILD).await;
    harness.drain().await;
    assert_eq!(statuses(&harness), ["C1ST"; 2]);
    assert_eq!(harness.format_counts(CHILD).await, "3 in: 2 done, 1 skipped:replayed");
    assert!(
        harness.files("parked/").await.is_empty() && harness.list_parked(CHILD, ParkedStore::Parked).await.is_empty()
    );
}
