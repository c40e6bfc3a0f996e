//! Which notices supersede each other, and which are independent.

use tieline_sandbox::ccb::OutboundMessage;

use super::*;

const PLANNED: &str = "PLANNED-OUT";
const CANCELLED: &str = "PLANNED-CANCEL";
const WARNING: &str = "DISCONNECT-WARN";
const RECEIPT: &str = "PAYMENT-RECEIVED";

fn build_planned_outage(notification_type: &str) -> Outage {
    build_outage(0, notification_type).root("MYC_SPECIFIC_CUST_PLANNED_OUTAGE")
}

/// Holds `older` by pausing `older_type` while `newer` is sent. Returns the types that customer 0 then received.
async fn send_in_reverse(harness: &TestHarness, older_type: &str, older: Row, newer: Row) -> Vec<String> {
    pause_type(harness, older_type).await;
    insert_and_drain(harness, Row { id: Some(1), ..older }).await;
    insert_and_drain(harness, Row { id: Some(2), ..newer }).await;
    resume_type_and_settle(harness, older_type).await;
    get_received_types(harness, 0)
}

fn build_json_row(notification_type: &str, data: &[(&str, &str)]) -> Row {
    build_source_json(0, notification_type, "NMS", 0, data).to_string().into()
}

#[tokio::test]
async fn violation_ids_are_compared_only_within_24_hours() {
    for (interval, expected) in
        [(23 * HOUR, &[RESTORED][..]), (25 * HOUR, &[RESTORED, START]), (7 * DAY, &[RESTORED, START])]
    {
        let harness = build_harness();
        insert_and_drain(&harness, Row::with_id(9000, build_outage(0, RESTORED))).await;
        harness.advance_clock_and_drain(interval).await;
        insert_and_drain(&harness, Row::with_id(5, build_outage(0, START))).await;
        assert_eq!(get_received_types(&harness, 0), expected, "after {interval:?}");
    }
}

#[tokio::test]
async fn a_notice_from_before_an_id_reset_does_not_follow_one_from_after_it() {
    let mut harness = build_harness();
    harness.set("notifications", "outages_expire_after = '72h'");
    pause_type(&harness, START).await;
    insert_and_drain(&harness, Row::with_id(9000, build_outage(0, START))).await;
    harness.advance_clock_and_drain(2 * DAY).await;
    insert_and_drain(&harness, Row::with_id(5, build_outage(0, RESTORED))).await;
    resume_type_and_settle(&harness, START).await;
    assert_eq!(get_received_types(&harness, 0), [RESTORED]);
}

#[tokio::test]
async fn ids_of_different_origins_are_not_compared() {
    let harness = build_harness();
    post_and_drain(&harness, "nms-upload", build_source_json(0, ESTIMATE, "OPS", 20_270_106_001, &[])).await;
    insert_and_drain(&harness, Row::with_id(102, build_outage(0, START))).await;
    insert_and_drain(&harness, Row::with_id(103, build_outage(0, RESTORED))).await;
    assert_eq!(get_received_types(&harness, 0), [ESTIMATE, START, RESTORED]);
}

#[tokio::test]
async fn a_replayed_notice_is_not_superseded_by_one_of_another_planned_outage() {
    let harness = build_harness();
    harness.responsys.set_campaigns([PLANNED]);
    insert_and_drain(&harness, build_planned_outage(CANCELLED).value("EVENT_IDX", 7001)).await;
    insert_and_drain(&harness, build_planned_outage(PLANNED).value("EVENT_IDX", 7002)).await;
    harness.responsys.set_campaigns([PLANNED, CANCELLED]);
    harness.replay(SENDER).await;
    harness.settle().await;
    assert_eq!(get_received_types(&harness, 0), [PLANNED, CANCELLED]);
}

#[tokio::test]
async fn planned_notices_without_an_event_are_independent() {
    let [older, newer] = [CANCELLED, PLANNED].map(|name| build_planned_outage(name).into());
    assert_eq!(send_in_reverse(&build_harness(), CANCELLED, older, newer).await, [PLANNED, CANCELLED]);
}

#[tokio::test]
async fn source_json_is_in_the_unplanned_stream_only_for_types_that_start_with_out() {
    for (newer_type, expected) in [(RESTORED, &[RESTORED][..]), (PLANNED, &[PLANNED, START])] {
        let [older, newer] = [START, newer_type].map(|name| build_json_row(name, &[]));
        assert_eq!(send_in_reverse(&build_harness(), START, older, newer).await, expected);
    }
}

#[tokio::test]
async fn unplanned_notices_supersede_each_other_across_events() {
    let older = build_outage(0, START).value("EVENT_IDX", 7001).into();
    let newer = build_json_row(RESTORED, &[("EVENT_IDX", "7002")]);
    assert_eq!(send_in_reverse(&build_harness(), START, older, newer).await, [RESTORED]);
}

/// Asserts that planned notices, as XML and as source JSON, supersede each other only if `event_field` is equal.
async fn assert_event_decides(event_field: &str, nms_settings: &str) {
    let build_xml: &dyn Fn(&str, &str) -> Row = &|name, id| build_planned_outage(name).value(event_field, id).into();
    for build_row in [build_xml, &|name, id| build_json_row(name, &[(event_field, id)])] {
        for (newer_event, expected) in [("7001", &[CANCELLED][..]), ("7002", &[CANCELLED, PLANNED])] {
            let mut harness = build_harness();
            harness.set("nms", nms_settings);
            let (older, newer) = (build_row(PLANNED, "7001"), build_row(CANCELLED, newer_event));
            assert_eq!(send_in_reverse(&harness, PLANNED, older, newer.clone()).await, expected, "{newer:?}");
        }
    }
}

#[tokio::test]
async fn planned_notices_supersede_each_other_within_one_event() {
    assert_event_decides("EVENT_IDX", "").await;
}

#[tokio::test]
async fn event_field_names_the_element_that_identifies_an_event() {
    assert_event_decides("WORK_ORDER", "event_field = 'WORK_ORDER'").await;
}

#[tokio::test]
async fn supersedes_applies_to_nms_notices_of_different_events() {
    let mut harness = build_harness();
    harness.set("notifications.types.PLANNED-CANCEL", "supersedes = ['PLANNED-OUT']");
    let older = build_planned_outage(PLANNED).value("EVENT_IDX", 7001).into();
    let newer = build_planned_outage(CANCELLED).value("EVENT_IDX", 7002).into();
    assert_eq!(send_in_reverse(&harness, PLANNED, older, newer).await, [CANCELLED]);
    assert_eq!(harness.format_counts(SENDER).await, "2 in: 1 done, 1 skipped:superseded");
}

/// Posts a warning to customers 0 and 1 during their quiet hours, and then a receipt to another address of customer 0.
async fn send_warning_then_receipt(receipt_settings: &str) -> TestHarness {
    // 22:00 in the site's time zone.
    let mut harness = build_harness_at("2031-01-11T03:00:00Z".parse().unwrap());
    harness.set("notifications.types.PAYMENT-RECEIVED", receipt_settings);
    for customer in [0, 1] {
        let do_not_disturb = Some(("21:00".into(), "07:00".into()));
        let contact = Contact { do_not_disturb, ..Contact::sms(&format!("+1202555010{customer}"), WARNING) };
        let warning = OutboundMessage::new("900", &format_account(customer), WARNING).contact(contact);
        post_and_drain(&harness, "ccb-upload", warning.json()).await;
    }
    harness.advance_clock_and_drain(HOUR).await;
    let contact = Contact::email(&format_email(0), RECEIPT);
    let receipt = OutboundMessage::new("41", &format_account(0), RECEIPT).contact(contact);
    post_and_drain(&harness, "ccb-upload", receipt.json()).await;
    harness.advance_clock_and_drain(9 * HOUR).await;
    harness.settle().await;
    harness
}

#[tokio::test]
async fn supersedes_drops_an_earlier_ccb_notice_of_the_same_account_only() {
    let harness = send_warning_then_receipt("supersedes = ['DISCONNECT-WARN']").await;
    assert_eq!([0, 1].map(|customer| get_received_types(&harness, customer)), [[RECEIPT], [WARNING]]);
    assert_eq!(harness.format_counts(SENDER).await, "3 in: 2 done, 1 skipped:superseded");

    let contact = Contact::email(&format_email(0), WARNING);
    let later_warning = OutboundMessage::new("7", &format_account(0), WARNING).contact(contact);
    post_and_drain(&harness, "ccb-upload", later_warning.json()).await;
    assert_eq!(get_received_types(&harness, 0), [RECEIPT, WARNING]);
}

#[tokio::test]
async fn ccb_notices_are_independent_without_supersedes() {
    assert_eq!(get_received_types(&send_warning_then_receipt("").await, 0), [RECEIPT, WARNING]);
}
