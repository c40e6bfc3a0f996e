//! Starts, modes, cursors and the archive.

use super::*;

#[tokio::test]
async fn a_feed_without_a_position_refuses_to_start() {
    let (mut harness, hcm) = create_site("");
    harness.edit_settings("start =", "# start =");
    assert!(poll_expecting_error(&harness).await.contains("needs a `start`"));
    assert_eq!(hcm.requests(), [""; 0]);
}

#[tokio::test]
async fn a_future_entry_waits_for_its_day_and_does_not_move_the_cursor() {
    let (harness, hcm) = create_site("");
    hcm.publish(PATH, [Entry::dated(1, harness.now() - MINUTE, harness.now() + DAY * 5)]);
    poll(&harness).await;
    harness.platform().clock.advance(DAY);
    hcm.publish(PATH, build_tied_entries(0..1, harness.now()));
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, [0]);
    harness.platform().clock.advance(DAY * 6);
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, [0, 1]);
    assert_eq!(changes(&harness).await[1]["future"], false);
}

#[tokio::test]
async fn an_entry_taken_early_says_that_it_lies_in_the_future() {
    let (harness, hcm) = create_site("future_dated = \"immediately\"");
    let effective = harness.now() + DAY * 5;
    hcm.publish(PATH, [Entry::dated(0, harness.now() - MINUTE, effective)]);
    poll(&harness).await;
    let change = &changes(&harness).await[0];
    assert_eq!((&change["future"], &change["effectiveDate"]), (&json!(true), &json!(effective.to_string()[..10])));
}

#[tokio::test]
async fn another_mode_needs_a_reset() {
    let (mut harness, _hcm) = create_site("");
    poll(&harness).await;
    harness.set(FEED, "future_dated = \"immediately\"");
    assert!(poll_expecting_error(&harness).await.contains("tieline cursor set hcm-atom updates"));
    let old = harness.invoke(FLOW, json!({ "cursors": true })).await.cursors["updates"].clone();
    assert!(set_cursor(&harness, &old).await.error.unwrap().contains("go by `published`"));
    set_cursor(&harness, old.strip_prefix("updated:").unwrap()).await;
    poll(&harness).await;
}

#[tokio::test]
async fn both_of_oics_spellings_import_and_requests_use_the_dot() {
    let (harness, hcm) = create_site("");
    let second = (harness.now() - DAY).strftime("%Y-%m-%dT%H:%M:%S").to_string();
    for (given, expected_suffix) in [(":123Z", ".123Z"), (".456Z", ".456Z"), ("Z", ".000Z")] {
        let report = set_cursor(&harness, &format!("{second}{given}")).await;
        assert_eq!(report.cursors["updates"], format!("updated:{second}{expected_suffix}"));
        poll(&harness).await;
        assert!(hcm.requests().last().unwrap().contains(&format!("updated-min={second}{expected_suffix}&")));
    }
    assert!(set_cursor(&harness, &(harness.now() + DAY).to_string()).await.error.unwrap().contains("in the future"));
    assert!(set_cursor(&harness, "yesterday").await.error.unwrap().contains("not a time"));
}

#[tokio::test]
async fn setting_what_get_printed_changes_nothing_and_an_earlier_time_delivers_again() {
    let (harness, hcm) = create_site("max_entries = 2");
    hcm.publish(PATH, build_tied_entries(0..3, harness.now() - MINUTE));
    poll(&harness).await;
    let printed = harness.invoke(FLOW, json!({ "cursors": true })).await.cursors["updates"].clone();
    assert_eq!(set_cursor(&harness, &printed).await.cursors["updates"], printed);
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, [0, 1, 2]);
    set_cursor(&harness, &(harness.now() - DAY).to_string()).await;
    poll(&harness).await;
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, [0, 0, 1, 1, 2, 2]);
}

#[tokio::test]
async fn an_old_cursor_reads_the_archive_and_warns_before_the_purge() {
    let (harness, hcm) = create_site("");
    hcm.publish(
        PATH,
        build_tied_entries(0..2, harness.now()).chain(build_tied_entries(2..4, harness.now() + DAY * 30)),
    );
    harness.platform().clock.advance(DAY * 70);
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, [0, 1, 2, 3]);
    assert!(harness.mail().await.concat().contains("nearing HCM's purge window"));
}
