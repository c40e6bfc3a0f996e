//! Which exports are read, and when.

use super::*;

#[tokio::test]
async fn either_half_may_come_first_under_each_spelling() {
    let harness = TestHarness::default();
    let spellings = [
        ("zip", "cnt"),
        ("zip", "zip.cnt"),
        ("zip", "txt.cnt"),
        ("txt.zip", "cnt"),
        ("txt.zip", "txt.cnt"),
        ("txt.zip", "txt.zip.cnt"),
        ("ZIP", "CNT"),
    ];
    for (round, (data, count)) in spellings.into_iter().flat_map(|endings| [endings; 2]).enumerate() {
        let pair = Pair::new(EventType::Sent, round as i64, &events(round..round + 1));
        let mut halves = [(pair.key(data), pair.zip.clone()), (pair.key(count), b"1\r\n".to_vec())];
        halves.rotate_left(round % 2);
        for (arrived, (key, content)) in halves.into_iter().enumerate() {
            harness.put(&key, content).await;
            harness.drain().await;
            assert_eq!(updates(&harness), (round + arrived) as u64, "{key}");
        }
    }
    assert_eq!((harness.files("inbox/").await.len(), harness.files("archive/").await.len()), (0, 28));
}

#[tokio::test]
async fn a_lone_half_waits_and_is_reported_after_an_hour() {
    let (harness, data, count) = (TestHarness::default(), Pair::sent(0..1), Pair::new(EventType::Fail, 0, &[]));
    harness.put(&data.key("zip"), &*data.zip).await;
    harness.put(&count.key("cnt"), "0").await;
    harness.advance_clock_and_drain(Duration::from_mins(50)).await;
    assert!(mail_with(&harness, "overdue").await.is_empty());
    harness.advance_clock_and_drain(Duration::from_mins(11)).await;
    let letter = mail_with(&harness, "overdue").await.remove(0);
    assert!(letter.contains(&data.name) && letter.contains(&count.name), "{letter}");
    assert_eq!((updates(&harness), harness.files("inbox/").await.len()), (0, 2));
}

#[tokio::test]
async fn the_count_is_compared_before_any_call() {
    for (rows, count, tally) in [
        (3, "4", "3 in: 3 done"),
        (3, "2", "1 in: 1 parked:count-mismatch"),
        (3, "5", "1 in: 1 parked:count-mismatch"),
        (3, "", "1 in: 1 parked:bad-count"),
        (0, "", "1 in: 1 parked:bad-count"),
    ] {
        let harness = TestHarness::default();
        Pair { count: count.into(), ..Pair::sent(0..rows) }.apply(&harness).await;
        assert_eq!(harness.format_counts(CHILD).await, tally, "{rows} rows, counted as {count:?}");
        assert_eq!(updates(&harness) as i64, harness.counts(CHILD).await.done());
        assert!(harness.files("inbox/").await.is_empty());
    }
}

#[tokio::test]
async fn the_parent_archives_a_pair_that_counts_zero_unless_it_has_rows() {
    let harness = TestHarness::default();
    Pair::sent(0..0).put(&harness).await;
    Pair { count: "0".into(), ..Pair::new(EventType::Fail, 0, &events(0..2)) }.put(&harness).await;
    harness.run(PARENT).await;
    assert_eq!(
        (harness.files("inbox/").await.len(), harness.files("archive/ced-dispatch/PROCESSED-").await.len()),
        (0, 2)
    );
    assert_eq!(harness.format_counts(PARENT).await, "1 in: 1 parked:count-mismatch");
}

#[tokio::test]
async fn patterns_are_trimmed_and_matched_whole_and_the_rest_is_reported_and_can_be_replayed() {
    let mut harness = TestHarness::default();
    harness.set("ced", "sms_patterns = \"SMS_SKIPPED, SMS_FAILED\"");
    Pair::new(EventType::SmsFail, 0, &events(0..1)).put(&harness).await;
    Pair::new(EventType::SmsSent, 0, &events(1..2)).put(&harness).await;
    Pair { name: "20000_SENT_20270115_080000".into(), ..Pair::sent(2..3) }.put(&harness).await;
    harness.put("inbox/ced/notes.txt", "to do").await;
    harness.drain().await;
    assert_eq!(statuses(&harness), ["C1FL"]);
    let tally = "3 in: 1 parked:foreign-account, 1 parked:unknown-event, 1 parked:unknown-file";
    assert_eq!(harness.format_counts(PARENT).await, tally);
    let letter = mail_with(&harness, "parked records").await.remove(0);
    assert!(letter.contains("SMS_SENT") && letter.contains("20000"), "{letter}");

    harness.edit_settings("SMS_SKIPPED", "SMS_SENT");
    assert_eq!(harness.replay(PARENT).await.error, None);
    harness.drain().await;
    assert_eq!(statuses(&harness), ["C1FL", "C1ST"]);
    assert_eq!(
        (harness.list_parked(PARENT, ParkedStore::Parked).await.len(), harness.files("parked/").await.len()),
        (2, 3)
    );
}
