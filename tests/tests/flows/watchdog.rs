//! What the watchdog notices, and what else an operator relies on at night.

use std::time::Duration;

use serde_json::json;
use tieline_sandbox::OutageMode;
use tieline_sandbox::ccb::Contact;
use tieline_sandbox::nms::Outage;
use tieline_sandbox::responsys::{CedExport, Channel, EventType};
use tieline_shared::customer::{LINK, SEND_URGENT};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::platform::MAX_RECEIVES;
use tieline_tests::harness::TestHarness;

use crate::contacts::mail_with;

const MINUTE: Duration = Duration::from_mins(1);

fn outage(harness: &TestHarness, account: &str, contact: Contact) -> i64 {
    harness.customer(account, [contact]);
    harness.nms.insert(Outage::new("OUT-START").customer(account, "1 Fen Lane")).unwrap()
}

fn text(number: u32) -> Contact {
    Contact::sms(&format!("202555{number:04}"), "Outage")
}

#[tokio::test]
async fn an_outage_of_hours_is_one_mail_and_one_all_clear() {
    let harness = TestHarness::default();
    harness.ccb.server().start_outage(OutageMode::Unavailable).unwrap();
    outage(&harness, "1", text(1));
    for _ in 0..12 {
        harness.advance_clock_and_drain(9 * MINUTE).await;
    }
    assert_eq!((harness.mail().await.len(), mail_with(&harness, "link-channels is failing").await.len()), (1, 1));
    harness.ccb.server().end_outage().unwrap();
    for _ in 0..6 {
        harness.advance_clock_and_drain(9 * MINUTE).await;
    }
    assert_eq!((mail_with(&harness, "all-clear").await.len(), harness.responsys.messages().len()), (1, 1));
}

#[tokio::test]
async fn a_flow_that_stops_running_is_reported_once() {
    let harness = TestHarness::default();
    harness.drain().await;
    for _ in 0..10 {
        harness.platform().clock.advance(9 * MINUTE);
        harness.run("watchdog").await;
    }
    let reports = mail_with(&harness, "has stopped running").await;
    assert!(matches!(&reports[..], [report] if report.contains("nms-upload")), "{reports:?}");
    harness.advance_clock_and_drain(MINUTE).await;
    assert_eq!(mail_with(&harness, "all-clear").await.len(), 1);
}

#[tokio::test]
async fn a_watchdog_that_was_away_itself_blames_nobody() {
    let harness = TestHarness::default();
    harness.drain().await;
    harness.platform().clock.advance(300 * MINUTE);
    harness.run("watchdog").await;
    assert_eq!(harness.mail().await, [""; 0]);
}

#[tokio::test]
async fn sends_without_a_ced_row_are_named_and_the_day_is_reconciled() {
    let harness = TestHarness::default();
    harness.drain().await;
    outage(&harness, "1", text(1));
    outage(&harness, "2", text(2));
    harness.settle().await;
    let (export, mut events) =
        (CedExport::new(EventType::SmsSent, "10000", harness.now()), harness.responsys.events(Channel::Sms));
    events.pop();
    harness.put(&format!("inbox/ced/{}.txt", export.name()), export.text(events).unwrap()).await;
    harness.put(&format!("inbox/ced/{}.cnt", export.name()), "1").await;
    harness.settle().await;
    harness.advance_clock_and_drain(Duration::from_hours(51)).await;

    let (reports, messages) = (mail_with(&harness, "no CED row").await, harness.responsys.messages());
    let named = |index: usize| reports[0].contains(&messages[index].customer_id[..32]);
    assert_eq!((reports.len(), named(0), named(1)), (1, false, true), "{reports:?}");
    let days = mail_with(&harness, "reconciliation").await;
    assert!(matches!(&days[..], [day] if day.contains("responsys-send: 0 waiting before, 2 in")), "{days:?}");
}

async fn make_dead_letters(harness: &TestHarness, queue: &str) {
    for _ in 0..=MAX_RECEIVES {
        harness.platform().queues.receive(queue, 10, LEASE_DURATION).await.unwrap();
        harness.platform().clock.advance(LEASE_DURATION * 2);
    }
    harness.drain().await;
}

#[tokio::test]
async fn discarding_a_dead_letter_ends_the_records_in_it() {
    for (before, queue, flow) in [
        (&["nms-upload"][..], LINK, "link-channels"),
        (&["nms-upload", "link-channels"], SEND_URGENT, "responsys-send"),
    ] {
        let harness = TestHarness::default();
        outage(&harness, "1", text(1));
        outage(&harness, "2", text(2));
        for function in before {
            harness.run(function).await;
        }
        make_dead_letters(&harness, queue).await;
        let ids: Vec<String> =
            harness.list_parked(flow, ParkedStore::Parked).await.into_iter().map(|record| record.id).collect();
        assert_eq!(harness.invoke(flow, json!({ "discard": ids })).await.error, None);
        harness.settle().await;
        assert_eq!(
            (harness.format_counts(flow).await.as_str(), harness.responsys.messages().len()),
            ("3 in: 3 skipped:discarded", 0)
        );
    }
}

#[tokio::test]
async fn a_dead_letter_is_parked_and_its_replay_sends_it_once() {
    let harness = TestHarness::default();
    outage(&harness, "1", text(1));
    harness.run("nms-upload").await;
    make_dead_letters(&harness, LINK).await;
    assert_eq!(harness.format_counts("link-channels").await, "2 in: 1 parked:dead-letter, 1 waiting");
    harness.replay("link-channels").await;
    harness.settle().await;
    assert_eq!(
        (harness.format_counts("link-channels").await.as_str(), harness.responsys.messages().len()),
        ("2 in: 1 done, 1 skipped:replayed", 1)
    );
}

#[tokio::test]
async fn a_row_that_oic_flagged_e_is_parked_and_can_be_replayed() {
    let harness = TestHarness::default();
    let row = outage(&harness, "1", text(1));
    harness.nms.set_flag(row, 'E').unwrap();
    harness.settle().await;
    assert_eq!(harness.format_counts("nms-upload").await, "1 in: 1 parked:flagged-e");
    harness.replay("nms-upload").await;
    harness.settle().await;
    assert_eq!((harness.nms.flag(row).unwrap(), harness.responsys.messages().len()), ('Y', 1));
    assert_eq!(harness.counts("nms-upload").await.waiting(), 0);
}

#[tokio::test]
async fn with_an_allow_list_nobody_else_is_written_to() {
    let mut harness = TestHarness::default();
    harness.set("notifications", "allow_only = ['+1 (202) 555-0001', '@test.example']");
    let contacts =
        [text(1), text(2), Contact::email("QA@Test.example", "Mail"), Contact::email("a@protest.example", "Mail")];
    for (account, contact) in contacts.into_iter().enumerate() {
        outage(&harness, &account.to_string(), contact);
    }
    harness.settle().await;
    let mut addresses: Vec<String> = harness.responsys.messages().into_iter().map(|message| message.address).collect();
    addresses.sort();
    assert_eq!(addresses, ["12025550001", "QA@Test.example"]);
    assert_eq!(harness.format_counts("responsys-send").await, "4 in: 2 done, 2 skipped:not-allowed");
}
