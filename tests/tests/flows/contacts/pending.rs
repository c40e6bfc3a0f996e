//! Pending files, ours and OIC's.

use tieline_sandbox::responsys::Fault as SendFault;
use tieline_tests::chaos::{Chaos, PlatformFault};

use super::*;
use crate::link_channels::{outage, town};

const LEFT_BY_OIC: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<ns0:Batch xmlns:ns0="urn:example:hub">
  <ns0:Item>
    <ns0:messageId>oic-00001</ns0:messageId><ns0:sourceMessageId>881</ns0:sourceMessageId><ns0:origin>CCB</ns0:origin>
    <ns0:accountId>0000000017</ns0:accountId><ns0:personId>0000000042</ns0:personId><ns0:CCId>0000000099</ns0:CCId>
    <ns0:notificationType>BILL</ns0:notificationType><ns0:notificationTemplate>Bill</ns0:notificationTemplate>
    <ns0:deliveryValue>ida@example.com</ns0:deliveryValue>
    <ns0:data><ns0:key>AMOUNT</ns0:key><ns0:value>12.50</ns0:value></ns0:data>
  </ns0:Item>
  <ns0:Item><ns0:messageId>oic-00002</ns0:messageId><ns0:deliveryValue>2025550143</ns0:deliveryValue></ns0:Item>
  <ns0:Item><ns0:messageId>oic-00003</ns0:messageId><ns0:custContactNeeded>false</ns0:custContactNeeded></ns0:Item>
  <ns0:Item><ns0:accountId>0000000018</ns0:accountId></ns0:Item>
</ns0:Batch>"#;

#[tokio::test]
async fn a_file_that_oic_left_makes_contacts_and_under_a_new_name_no_more() {
    let harness = TestHarness::default();
    harness.put("inbox/pending/PENDING2026-03-04T05_06_07.xml", LEFT_BY_OIC).await;
    harness.drain().await;
    assert_eq!(harness.format_counts(CHILD).await, "4 in: 2 done, 1 skipped:no-contact-needed, 1 parked:bad-id");
    let [mail, text] = &harness.ccb.contacts()[..] else { panic!("two contacts are expected") };
    assert_eq!(
        [&mail.status, &mail.account_id, &mail.cc_id, &mail.origin, &mail.delivery_value, &text.delivery_channel],
        ["C1PN", "0000000017", "0000000099", "C1CB", "ida@example.com", "SMS "]
    );
    assert_eq!(mail.identifier("C1OS"), Some("881"));
    harness.put("inbox/pending/PENDING-again.xml", LEFT_BY_OIC).await;
    harness.drain().await;
    assert_eq!((updates(&harness), harness.files("inbox/").await.len()), (2, 0));
}

#[tokio::test]
async fn a_pending_file_that_is_cut_short_is_parked_before_any_call() {
    let harness = TestHarness::default();
    harness.put("inbox/pending/PENDING1.xml", LEFT_BY_OIC.trim_end_matches("</ns0:Batch>")).await;
    harness.drain().await;
    assert_eq!((updates(&harness), harness.format_counts(CHILD).await.as_str()), (0, "1 in: 1 parked:unreadable-file"));
}

#[tokio::test]
async fn the_three_lookups_give_status_origin_and_subject() {
    let mut harness = TestHarness::default();
    harness.lookup("CustContactStatus", "Event,Status\nPENDING,C1PE\nSENT,C1SE\nSMS_SENT,C1TX\n");
    harness.lookup("OriginSystem", "Origin,OriginSystem\nNMS,OPW\n");
    harness.lookup("EmailSubject", "Template,Subject\nOUT,Your power is out\n");
    harness.ccb.set_contact_statuses(["C1PE", "C1SE", "C1TX"]);
    send(&harness, 0..1).await;
    harness.drain().await;
    let contact = harness.ccb.contacts().remove(0);
    assert_eq!([contact.status, contact.origin, contact.email_subject], ["C1PE", "OPW ", "Your power is out"]);
    Pair::new(EventType::Sent, 0, &harness.responsys.events(Channel::Email)).apply(&harness).await;
    Pair::new(EventType::SmsSent, 0, &events(0..1)).apply(&harness).await;
    assert_eq!(statuses(&harness), ["C1SE", "C1TX"]);
}

#[tokio::test]
async fn a_backlog_that_grew_while_the_writer_was_off_drains_through_two_writers_in_one_instant() {
    let harness = TestHarness::default();
    send(&harness, 0..4500).await;
    harness.platform().clock.advance(Duration::from_hours(48));
    let writer = || harness.invoke_on(harness.platform(), WRITER, json!({}));
    tokio::join!(writer(), writer());
    assert!(harness.files("inbox/pending/").await.len() > 1);
    harness.drain().await;
    assert_eq!((updates(&harness), harness.format_counts(WRITER).await.as_str()), (4500, "4500 in: 4500 done"));
}

#[tokio::test]
async fn a_contact_that_fails_never_causes_another_message() {
    let harness = TestHarness::default();
    send(&harness, 0..2).await;
    for status in [503, 400] {
        harness.ccb.set_persistent_fault(Fault::Status(status));
        harness.settle().await;
    }
    assert_eq!(harness.format_counts(CHILD).await, "2 in: 2 parked:ccb-refused");
    harness.ccb.clear_faults();
    harness.replay(CHILD).await;
    harness.settle().await;
    assert_eq!(
        (sent(&harness), updates(&harness), harness.format_counts(CHILD).await.as_str()),
        (2, 2, "2 in: 2 done")
    );
}

#[tokio::test]
async fn pending_and_result_in_either_order_leave_one_whole_contact_with_the_result() {
    for is_result_first in [false, true] {
        let harness = TestHarness::default();
        send(&harness, 0..1).await;
        if !is_result_first {
            harness.drain().await;
        }
        Pair::new(EventType::Fail, 0, &harness.responsys.events(Channel::Email)).put(&harness).await;
        harness.run(PARENT).await;
        harness.run(CHILD).await;
        harness.drain().await;
        assert_eq!(statuses(&harness), ["C1FL"]);
        assert_eq!((harness.counts(CHILD).await.received, &*harness.ccb.contacts()[0].account_id), (2, "0000000000"));
    }
}

#[tokio::test]
async fn a_notice_that_responsys_rejects_is_never_pending() {
    let harness = TestHarness::default();
    harness.responsys.make_undeliverable("customer0@example.com");
    send(&harness, 0..2).await;
    harness.settle().await;
    let addresses: Vec<_> = harness.ccb.contacts().into_iter().map(|contact| contact.delivery_value).collect();
    assert_eq!(addresses, ["customer1@example.com"]);
}

#[tokio::test]
async fn an_export_settles_an_unknown_send_even_while_ccb_is_down() {
    let harness = TestHarness::default();
    harness.responsys.queue_faults([SendFault::AcceptThenDrop]);
    feed(&harness, &outages(&harness, 0..2)).await;
    harness.settle().await;
    assert_eq!((harness.format_counts(SENDER).await.as_str(), updates(&harness)), ("2 in: 2 unknown", 0));
    harness.ccb.set_persistent_fault(Fault::Status(503));
    Pair::new(EventType::Sent, 0, &harness.responsys.events(Channel::Email)[..1]).apply(&harness).await;
    assert_eq!(harness.format_counts(SENDER).await, "2 in: 1 done, 1 unknown");
    assert_eq!(harness.list_parked(SENDER, ParkedStore::Unknown).await.len(), 1);
    harness.ccb.clear_faults();
    harness.settle().await;
    assert_eq!((sent(&harness), statuses(&harness)), (2, vec!["C1ST".into()]));
}

#[tokio::test]
async fn a_dry_run_of_each_flow_shows_its_work_and_changes_nothing() {
    let harness = TestHarness::default();
    send(&harness, 0..2).await;
    for flow in [WRITER, PARENT, CHILD] {
        let before = (harness.files("").await, harness.format_counts(flow).await);
        let report = harness.invoke(flow, json!({ "dry_run": true })).await;
        assert!(report.error.is_none() && !report.rehearsal.is_empty(), "{report:?}");
        assert_eq!((harness.files("").await, harness.format_counts(flow).await), before);
        assert_eq!(harness.ccb.contact_counts().calls, 0);
        harness.run(flow).await;
    }
    assert_eq!((updates(&harness), harness.format_counts(CHILD).await.as_str()), (2, "2 in: 2 done"));
}

#[tokio::test]
async fn a_delivery_costs_at_most_ten_write_units_up_to_its_final_status() {
    let harness = town();
    harness.nms.insert_all((1..=200).map(outage)).unwrap();
    let watched = Chaos::new(harness.platform(), |_| PlatformFault::Pass);
    for flow in ["nms-upload", "link-channels", SENDER, WRITER, PARENT, CHILD] {
        harness.invoke_on(&watched.platform(), flow, json!({})).await;
    }
    Pair::new(EventType::Sent, 0, &harness.responsys.events(Channel::Email)).put(&harness).await;
    for flow in [PARENT, CHILD, "watchdog"] {
        harness.invoke_on(&watched.platform(), flow, json!({})).await;
    }
    let units: usize = watched.written().iter().map(|(_, bytes)| bytes.div_ceil(1024)).sum();
    assert_eq!(updates(&harness), 400);
    assert!(units <= 10 * 200, "{units}");
}

#[test]
fn a_status_lookup_with_event_names_for_values_is_refused_and_names_the_codes() {
    let mut harness = TestHarness::default();
    harness.lookup("CustContactStatus", "Event,Status\nSENT,SENT\nFAIL,FAILED\nCLICK,CM01\n");
    let errors: Vec<String> = harness.site.mistakes.iter().map(ToString::to_string).collect();
    assert_eq!(errors.len(), 2, "{errors:?}");
    assert!(
        errors[0].contains("CustContactStatus.csv:2: `SENT` is `SENT`") && errors[0].contains("C1ST"),
        "{errors:?}"
    );
}
