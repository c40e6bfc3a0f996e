//! Responsys's opt-out, opt-in, complaint and receipt exports, and the notices that they stop.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tieline_sandbox::OutageMode;
use tieline_sandbox::ccb::Contact;
use tieline_sandbox::nms::Outage;
use tieline_sandbox::responsys::{CedExport, Channel, Event, EventType};
use tieline_shared::ledger::outcome_log;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::harness::TestHarness;

use crate::link_channels::{account, crash_after_every_call, told};
use crate::responsys_send::SENDER;

const FLOW: &str = "ced-dispatch";
const NUMBER: &str = "12025550147";
const ADDRESS: &str = "noor@example.com";
const MINUTE: Duration = Duration::from_mins(1);

/// Returns a site where accounts 1 and 2 share `NUMBER`, and accounts 3 and 4 share `ADDRESS`.
fn build_harness() -> TestHarness {
    let harness = TestHarness::default();
    harness.customer(&account(1), [Contact::sms("(202) 555-0147", "Text")]);
    harness.customer(&account(2), [Contact::sms("+1 202 555 0147 x12", "Text")]);
    harness.customer(&account(3), [Contact::email(ADDRESS, "Mail")]);
    harness.customer(&account(4), [Contact::email("Noor@Example.com", "Mail")]);
    harness
}

/// Takes a notice as far as the sender's queue.
async fn queue_notice(harness: &TestHarness, customer: usize, notification_type: &str) {
    harness.platform().clock.advance(MINUTE);
    harness.nms.insert(Outage::new(notification_type).customer(&account(customer), "1 Fen Lane")).unwrap();
    harness.run("nms-upload").await;
    harness.run("link-channels").await;
}

/// Sends a notice, and returns whether Responsys received it.
async fn is_reached(harness: &TestHarness, customer: usize, notification_type: &str) -> bool {
    let message_count = harness.responsys.counts().messages;
    queue_notice(harness, customer, notification_type).await;
    harness.run(SENDER).await;
    harness.responsys.counts().messages > message_count
}

/// Puts an export in the inbox, with `row_count` in its `.cnt` if there is one. Returns the key of the `.cnt`.
async fn put_export(
    harness: &TestHarness,
    event_type: EventType,
    events: Vec<Event>,
    row_count: Option<usize>,
) -> String {
    harness.platform().clock.advance(MINUTE);
    let export = CedExport::new(event_type, "10000", harness.now());
    harness.put(&format!("inbox/ced/{}.txt", export.name()), export.text(events).unwrap()).await;
    let count_key = format!("inbox/ced/{}.cnt", export.name());
    if let Some(row_count) = row_count {
        harness.put(&count_key, row_count.to_string()).await;
    }
    count_key
}

async fn import_event(harness: &TestHarness, event_type: EventType, event: Event) {
    put_export(harness, event_type, vec![event], Some(1)).await;
    assert_eq!(harness.run(FLOW).await.error, None);
}

fn build_sms_event(at: Timestamp) -> Event {
    Event::new("", 7, NUMBER, at)
}

fn build_mail_event(notification_type: &str, at: Timestamp) -> Event {
    Event::new(format!("oic-1||{notification_type}|0000000042"), 7, ADDRESS, at)
}

#[tokio::test]
async fn a_stop_suppresses_queued_texts_of_every_account_and_type_while_ccb_is_down() {
    let harness = build_harness();
    for (customer, notification_type) in [(1, "OUT-START"), (2, "OUT-RESTORED"), (3, "OUT-START")] {
        queue_notice(&harness, customer, notification_type).await;
    }
    harness.ccb.server().start_outage(OutageMode::Unavailable).unwrap();
    let stopped_at = harness.now();
    import_event(&harness, EventType::SmsOptOut, build_sms_event(stopped_at)).await;
    harness.run(SENDER).await;
    assert_eq!(told(&harness), [ADDRESS]);
    assert_eq!(harness.format_counts(SENDER).await, "3 in: 1 done, 2 skipped:suppressed");

    harness.run("watchdog").await;
    let mut causes = Vec::new();
    for file in harness.files("outcomes/").await {
        let lines = outcome_log::read_lines::<Value>(harness.platform(), &file, SENDER).await.unwrap();
        causes.extend(lines.iter().filter_map(|line| line.record.get("suppression").cloned()));
    }
    let expected = json!({ "cause": "stop", "at": stopped_at.strftime("%FT%TZ").to_string() });
    assert_eq!(causes, [expected.clone(), expected]);
}

#[tokio::test]
async fn a_stop_never_expires_and_only_a_later_opt_in_lifts_it() {
    let harness = build_harness();
    let stopped_at = harness.now();
    import_event(&harness, EventType::SmsOptOut, build_sms_event(stopped_at)).await;
    for at in [stopped_at - MINUTE, stopped_at, stopped_at + Duration::from_hours(24 * 30)] {
        import_event(&harness, EventType::SmsOptIn, build_sms_event(at)).await;
    }
    assert_eq!(harness.format_counts(FLOW).await, "4 in: 1 done, 2 skipped:superseded, 1 parked:bad-row");
    harness.advance_clock_and_drain(Duration::from_hours(24 * 800)).await;
    let source = json!({ "accountId": account(1), "notificationType": "OUT-START", "messageId": "1", "origin": "NMS", "data": [] });
    assert_eq!(harness.post("nms-upload", "", &source.to_string()).await.status, 200);
    harness.drain().await;
    assert_eq!(harness.format_counts(SENDER).await, "1 in: 1 skipped:suppressed");
}

#[tokio::test]
async fn the_latest_event_decides_in_whatever_order_the_exports_arrive() {
    let harness = build_harness();
    let start = harness.now() - 10 * MINUTE;
    import_event(&harness, EventType::SmsOptIn, build_sms_event(start + MINUTE)).await;
    import_event(&harness, EventType::SmsOptOut, build_sms_event(start)).await;
    assert!(is_reached(&harness, 1, "OUT-START").await);
    import_event(&harness, EventType::SmsOptOut, build_sms_event(start + 2 * MINUTE)).await;
    assert!(!is_reached(&harness, 1, "OUT-ERT").await);
    import_event(&harness, EventType::SmsOptIn, build_sms_event(start + 3 * MINUTE)).await;
    assert!(is_reached(&harness, 1, "OUT-RESTORED").await);
}

#[tokio::test]
async fn a_stop_applies_without_its_count_file_or_with_a_wrong_one_whatever_the_patterns() {
    for row_count in [None, Some(5)] {
        let mut harness = build_harness();
        harness.set("ced", "sms_patterns = 'SMS_SENT'");
        let count_key =
            put_export(&harness, EventType::SmsOptOut, vec![build_sms_event(harness.now())], row_count).await;
        harness.run(FLOW).await;
        assert!(!is_reached(&harness, 1, "OUT-START").await, "{row_count:?}");
        if row_count.is_none() {
            harness.put(&count_key, "1").await;
            harness.run(FLOW).await;
        }
        let expected = if row_count.is_none() { "1 in: 1 done" } else { "1 in: 1 parked:count-mismatch" };
        assert_eq!(
            (harness.format_counts(FLOW).await.as_str(), harness.files("inbox/ced/").await.len()),
            (expected, 0)
        );
    }
}

#[tokio::test]
async fn a_stop_needs_only_a_number_in_any_spelling_and_its_column_can_be_named() {
    for (setting, text) in [
        ("", "MOBILE_NUMBER,EVENT_CAPTURED_DT\n2025550147.0,03/04/2020 10:00\n"),
        ("", "EMAIL,MOBILE_NUMBER,EVENT_CAPTURED_DT\na@example.com,+1 202 555 0147,25-Mar-2020 14:03:09\n"),
        ("phone_column = 'MSISDN'", "MSISDN,EVENT_CAPTURED_DT\n12025550147,25-Mar-2020 14:03:09\n"),
    ] {
        let mut harness = build_harness();
        harness.set("ced", setting);
        harness.put("inbox/ced/10000_SMS_OPT_OUT_20200325_140309.txt", text).await;
        harness.run(FLOW).await;
        assert!(!is_reached(&harness, 1, "OUT-START").await, "{text}");
    }
}

#[tokio::test]
async fn a_foreign_stop_of_ten_digits_suppresses_only_the_foreign_number() {
    let harness = build_harness();
    harness.customer(&account(1), [Contact::sms("+65 8123 4567", "Text")]);
    harness.customer(&account(2), [Contact::sms("658-123-4567", "Text")]);
    let text = "MOBILE_NUMBER,COUNTRY_CODE,EVENT_CAPTURED_DT\n6581234567,SG,25-Mar-2020 14:03:09\n";
    harness.put("inbox/ced/10000_SMS_OPT_OUT_20200325_140309.txt", text).await;
    harness.run(FLOW).await;
    assert_eq!([is_reached(&harness, 1, "OUT-START").await, is_reached(&harness, 2, "OUT-START").await], [false, true]);
}

#[tokio::test]
async fn a_mail_opt_out_or_complaint_covers_only_its_type_until_an_opt_in_for_that_type() {
    for event_type in [EventType::OptOut, EventType::Complaint] {
        let harness = build_harness();
        import_event(&harness, event_type, build_mail_event("out-ert", harness.now())).await;
        assert!(is_reached(&harness, 3, "OUT-START").await);
        import_event(&harness, EventType::OptIn, build_mail_event("OUT-START", harness.now())).await;
        assert!(!is_reached(&harness, 3, "OUT-ERT").await && !is_reached(&harness, 4, "OUT-ERT").await);
        import_event(&harness, EventType::OptIn, build_mail_event("OUT-ERT", harness.now())).await;
        assert!(is_reached(&harness, 3, "OUT-ERT").await);
    }
}

#[tokio::test]
async fn a_mail_opt_out_without_an_address_is_matched_by_its_delivery() {
    let harness = build_harness();
    assert!(is_reached(&harness, 3, "OUT-ERT").await);
    let event = Event { address: String::new(), ..harness.responsys.events(Channel::Email).remove(0) };
    import_event(&harness, EventType::OptOut, event).await;
    assert!(!is_reached(&harness, 4, "OUT-ERT").await);
}

#[tokio::test]
async fn an_opt_out_without_a_type_or_a_contact_is_reported_and_blocks_nothing() {
    let harness = build_harness();
    import_event(&harness, EventType::OptOut, Event::new("NEWS-17", 7, ADDRESS, harness.now())).await;
    import_event(&harness, EventType::SmsOptOut, Event::new("", 7, "1.20256E+10", harness.now())).await;
    assert_eq!(harness.format_counts(FLOW).await, "2 in: 1 parked:bad-row, 1 parked:no-type");
    assert!(is_reached(&harness, 3, "OUT-START").await);
    harness.replay(FLOW).await;
    assert_eq!(harness.list_parked(FLOW, ParkedStore::Parked).await.len(), 2);
    harness.advance_clock_and_drain(20 * MINUTE).await;
    let mail = harness.mail().await.concat();
    assert!(mail.contains("no-type") && !mail.contains(ADDRESS), "{mail}");
}

#[tokio::test]
async fn a_crash_after_any_call_loses_no_stop() {
    let prepare = async || {
        let harness = build_harness();
        put_export(&harness, EventType::SmsOptOut, vec![build_sms_event(harness.now())], Some(1)).await;
        (harness, json!({}))
    };
    let verify = async |harness: TestHarness, call| {
        harness.settle().await;
        assert!(!is_reached(&harness, 1, "OUT-START").await, "call {call}");
        let (counts, inbox) = (harness.format_counts(FLOW).await, harness.files("inbox/ced/").await);
        assert_eq!((counts.as_str(), inbox.len()), ("1 in: 1 done", 0), "call {call}");
    };
    crash_after_every_call(FLOW, prepare, verify).await;
}

#[tokio::test]
async fn a_receipt_sets_the_contact_in_ccb_to_delivered_or_failed() {
    let harness = build_harness();
    harness.customer(&account(2), [Contact::sms("202-555-0148", "Text")]);
    assert!(is_reached(&harness, 1, "OUT-START").await && is_reached(&harness, 2, "OUT-START").await);
    let sent = harness.responsys.events(Channel::Sms);
    let receipts = vec![Event { customer_id: String::new(), ..sent[0].clone() }, sent[1].clone().with_reason("Barred")];
    put_export(&harness, EventType::SmsDelivered, receipts, Some(2)).await;
    harness.drain().await;
    put_export(&harness, EventType::SmsSent, sent.clone(), Some(2)).await;
    harness.drain().await;
    let statuses: Vec<_> =
        sent.iter().map(|event| harness.ccb.contact(&event.customer_id[..32]).unwrap().status).collect();
    assert_eq!(statuses, ["C1DV", "C1FL"]);
}

#[tokio::test]
async fn the_probe_names_each_campaign_that_reaches_nobody_or_ignores_opt_outs() {
    let mut harness = build_harness();
    assert!(is_reached(&harness, 1, "OUT-START").await && is_reached(&harness, 3, "OUT-START").await);
    harness.lookup("Campaign", "Template,Campaign\nBILL,Unused\n");
    ["Text", "Unused"].into_iter().for_each(|campaign| harness.responsys.set_promotional(campaign));
    let list_failures = async |harness: &TestHarness, cause: &str| -> Vec<String> {
        let probes = harness.invoke(SENDER, json!({ "probe": true })).await.probes;
        let failed = probes.into_iter().filter(|probe| probe.error.as_ref().is_some_and(|error| error.contains(cause)));
        failed.map(|probe| probe.system.split('`').nth(1).unwrap().to_owned()).collect()
    };
    assert_eq!(list_failures(&harness, "").await, ["Text", "Unused"]);
    assert_eq!(list_failures(&harness, "reaches nobody").await, ["Text", "Unused"]);
    harness.lookup("ConfigProps", "PropertyName,Value\nresp.email.permission,OPTIN\n");
    assert_eq!(list_failures(&harness, "ignores opt-outs").await, ["Mail", "Text", "Unused"]);
}
