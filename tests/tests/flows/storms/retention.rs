//! Expiry of unknown sends and of local archives.

use super::*;

#[tokio::test]
async fn unknown_sends_are_counted_as_expired_after_history() {
    // One step models a site that did not run for the whole period.
    for step_count in [10, 1] {
        let harness = build_harness();
        send_with_fault(&harness, 0..20, fail_triggers(FaultResponse::Reset).after_effect()).await;
        harness.settle().await;
        assert_eq!(harness.format_counts(SENDER).await, "20 in: 20 unknown");
        advance_in_steps(&harness, step_count, 100 * DAY / step_count).await;
        harness.settle().await;
        assert_eq!(harness.format_counts(SENDER).await, "20 in: 20 skipped:expired-unknown", "{step_count} steps");
        assert!(harness.list_parked(SENDER, ParkedStore::Unknown).await.is_empty());
        assert_eq!(get_recipients(&harness), Vec::from_iter(0..20));
    }
}

#[tokio::test]
async fn local_archives_are_deleted_after_90_days() {
    let harness = build_harness();
    insert_and_drain(&harness, build_outage(0, START)).await;
    put_export(&harness, EventType::Sent, harness.responsys.events(Channel::Email)).await;
    harness.settle().await;
    let archived = harness.files("archive/").await;
    assert!(!archived.is_empty());
    harness.advance_clock_and_drain(89 * DAY).await;
    assert_eq!(harness.files("archive/").await, archived);
    advance_in_steps(&harness, 2, DAY).await;
    assert_eq!(harness.files("archive/").await, [""; 0]);
}
