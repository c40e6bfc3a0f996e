use std::time::Duration;

use serde_json::json;
use tieline_sandbox::ccb::{Contact, OutboundMessage};
use tieline_shared::customer::{SEND_BULK, SEND_URGENT};
use tieline_shared::platform::Clock;
use tieline_shared::runtime::http_entry::MAX_BODY_BYTES;
use tieline_tests::chaos::{Chaos, PlatformFault};
use tieline_tests::harness::{TestHarness, http_event, login};

use crate::link_channels::{account, address, crash_after_every_call, outage, told};

const FLOW: &str = "ccb-upload";

fn bill(id: &str) -> OutboundMessage {
    let to = |number| Contact::email(&address(number), "Bill");
    OutboundMessage::new(id, &account(1), "BILL-READY").contact(to(1)).contact(to(2)).parameter("AMOUNT", "12.50")
}

fn in_envelope(xml: &str) -> String {
    format!(
        "<s:Envelope xmlns:s=\"urn:soap\"><s:Header/><s:Body><C1-TMPLNTFRQ>{xml}</C1-TMPLNTFRQ></s:Body></s:Envelope>"
    )
}

#[tokio::test]
async fn json_xml_and_soap_each_give_one_message_per_contact() {
    for body in [bill("41").json(), bill("41").xml(), in_envelope(&bill("41").xml())] {
        let harness = TestHarness::default();
        let reply = harness.post(FLOW, "", &body).await;
        assert!(reply.status == 200 && reply.body.contains("externalId"), "{reply:?}");
        harness.settle().await;
        assert_eq!(told(&harness), [1, 2].map(address));
        for sent in harness.responsys.messages() {
            assert_eq!(
                [&sent.campaign, &sent.data["AMOUNT"], &sent.data["INT_ACCOUNT_ID"]],
                ["Bill", "12.50", &account(1)]
            );
        }
    }
}

#[tokio::test]
async fn the_same_request_a_day_later_sends_nothing_new() {
    let harness = TestHarness::default();
    for body in [bill("41").json(), bill("41").json(), bill("41").xml()] {
        assert_eq!(harness.post(FLOW, "", &body).await.status, 200);
        harness.drain().await;
        harness.advance_clock_and_drain(Duration::from_hours(24)).await;
    }
    assert_eq!(told(&harness), [1, 2].map(address));
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 1 done, 2 skipped:duplicate");
}

#[tokio::test]
async fn other_content_under_a_used_id_is_parked_until_an_operator_sends_it() {
    let harness = TestHarness::default();
    harness.post(FLOW, "", &bill("41").json()).await;
    for _ in 0..2 {
        assert_eq!(harness.post(FLOW, "", &bill("41").parameter("DUE", "May").json()).await.status, 409);
    }
    harness.settle().await;
    assert_eq!(told(&harness), [1, 2].map(address));
    assert_eq!(harness.format_counts(FLOW).await, "2 in: 1 done, 1 parked:conflict");
    harness.replay(FLOW).await;
    harness.settle().await;
    assert_eq!(harness.responsys.messages().iter().filter(|sent| sent.data.contains_key("DUE")).count(), 2);
    assert_eq!(harness.format_counts(FLOW).await, "2 in: 2 done");
}

#[tokio::test]
async fn a_half_stored_request_is_refused_and_only_its_own_retry_completes_it() {
    let harness = TestHarness::default();
    // Each delivery is large enough to need a queue message of its own.
    let message = bill("41").parameter("TERMS", "x".repeat(60_000));
    let is_first = std::sync::atomic::AtomicBool::new(true);
    let chaos = Chaos::new(harness.platform(), move |call| {
        let fails = call.action == "queues.send" && is_first.swap(false, std::sync::atomic::Ordering::SeqCst);
        if fails { PlatformFault::Fail } else { PlatformFault::Pass }
    });
    let report = harness.invoke_on(&chaos.platform(), FLOW, http_event("", &message.json())).await;
    assert_eq!(report.reply.unwrap().status, 503);
    harness.settle().await;
    assert_eq!(told(&harness), [address(2)]);
    assert_eq!(harness.post(FLOW, "", &bill("41").json()).await.status, 409);
    assert_eq!(harness.post(FLOW, "", &message.json()).await.status, 200);
    harness.settle().await;
    assert_eq!(told(&harness), [1, 2].map(address));
    assert_eq!(harness.format_counts("responsys-send").await, "2 in: 2 done");
}

#[tokio::test]
async fn a_crash_at_any_point_and_a_retry_send_each_message_once() {
    let prepare = async || (TestHarness::default(), http_event("", &bill("41").json()));
    crash_after_every_call(FLOW, prepare, async |harness, call| {
        harness.settle().await;
        assert_eq!(harness.post(FLOW, "", &bill("41").json()).await.status, 200);
        harness.settle().await;
        assert_eq!(told(&harness), [1, 2].map(address), "call {call}");
        let counts = harness.counts(FLOW).await;
        assert_eq!((counts.done(), counts.received - counts.skipped()), (1, 1), "call {call}");
        assert_eq!(harness.format_counts("responsys-send").await, "2 in: 2 done", "call {call}");
    })
    .await;
}

#[tokio::test]
async fn do_not_disturb_hours_hold_a_message_until_they_end_unless_overridden() {
    // 22:00 in New York.
    let harness = TestHarness::with_clock(Clock::simulated("2031-01-11T03:00:00Z".parse().unwrap(), 1));
    let quiet = |number, start: &str, end: &str| Contact {
        do_not_disturb: Some((start.into(), end.into())),
        ..Contact::email(&address(number), "Bill")
    };
    let contacts = vec![
        quiet(1, "21:00:00", "07:00:00"),
        quiet(2, "2000-01-01-21.00.00", "7:00 AM"),
        Contact { override_do_not_disturb: true, ..quiet(3, "21:00", "07:00") },
        quiet(4, "09:00", "17:00"),
    ];
    assert_eq!(harness.post(FLOW, "", &OutboundMessage { contacts, ..bill("41") }.json()).await.status, 200);
    harness.settle_within(Duration::from_mins(8 * 60 + 50)).await;
    assert_eq!(told(&harness), [3, 4].map(address));
    harness.settle().await;
    assert_eq!(told(&harness), [1, 2, 3, 4].map(address));
}

#[tokio::test]
async fn the_priority_lookup_chooses_the_queue() {
    let mut harness = TestHarness::default();
    harness.lookup("Priority", "NotificationType,Priority\nCUT-OFF,H\n");
    for (kind, expected) in [("BILL-READY", [0, 1]), ("CUT-OFF", [1, 1])] {
        harness.post(FLOW, "", &OutboundMessage { notification_type: kind.into(), ..bill("41") }.json()).await;
        let depth = async |queue| harness.platform().queues.depth(queue).await.unwrap().visible;
        assert_eq!([depth(SEND_URGENT).await, depth(SEND_BULK).await], expected, "{kind}");
    }
}

#[tokio::test]
async fn a_malformed_request_is_refused_whole_with_its_cause() {
    let harness = TestHarness::default();
    let (one, two) = (bill("41").xml(), bill("42").xml());
    let sleepless = Contact { do_not_disturb: Some(("dusk".into(), "dawn".into())), ..Contact::sms("5550100", "Bill") };
    for (body, cause) in [
        ("hello".into(), "neither XML nor JSON"),
        (one[..40].into(), "XML"),
        (bill("").json(), "notificationInstanceId"),
        (OutboundMessage::new("41", "1", "BILL-READY").json(), "no deliveryInfo"),
        (OutboundMessage { account_id: String::new(), ..bill("41") }.json(), "account is missing"),
        (bill("41").contact(sleepless).json(), "deliveryInfo 3: dndStartTime"),
        (format!("[{},{}]", bill("41").json(), bill("42").json()), "only one sendDetail"),
        (format!("<all><one>{one}</one><one>{two}</one></all>"), "only one sendDetail"),
    ] {
        let reply = harness.post(FLOW, "", &body).await;
        assert!(reply.status == 400 && reply.body.contains(cause), "{body}: {reply:?}");
    }
    harness.settle().await;
    assert!(told(&harness).is_empty());
}

#[tokio::test]
async fn both_entries_refuse_strangers_oversize_bodies_and_everyone_until_credentials_are_set() {
    for (flow, body) in [(FLOW, bill("41").json()), ("nms-upload", outage(1).xml())] {
        let mut harness = TestHarness::default();
        for headers in [json!({}), json!({ "authorization": "Basic c2FuZGJveDo=" })] {
            let mut event = http_event("violationId=1", &body);
            event["headers"] = headers;
            assert_eq!(harness.invoke(flow, event).await.reply.unwrap().status, 401);
        }
        let reply = harness.post(flow, "violationId=1", &(body.clone() + &" ".repeat(MAX_BODY_BYTES))).await;
        assert!(reply.status == 413 && reply.body.contains("4 MiB"), "{reply:?}");
        harness.edit_settings(&format!("[http]\n{}", login()), "");
        let reply = harness.post(flow, "violationId=1", &body).await;
        assert!(reply.status == 401 && reply.body.contains("[http]"), "{reply:?}");
        assert_eq!(harness.counts(flow).await.received, 0);
    }
}
