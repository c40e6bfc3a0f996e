//! What the runner gives every flow.

mod control;
mod grants;
mod mail;
mod metrics;
mod parking;

use serde_json::json;
use tieline_sandbox::ccb::{Contact, OutboundMessage};
use tieline_sandbox::nms::Outage;
use tieline_shared::runtime::settings::SETTINGS_FILE;
use tieline_tests::chaos::{Chaos, PlatformFault};
use tieline_tests::harness::TestHarness;

use crate::responsys_send::{SENDER, feed, outages, sent};

/// One NMS row for this many customers.
fn insert_outage(harness: &TestHarness, customers: usize) -> i64 {
    let mut outage = Outage::new("OUT-START");
    for customer in 0..customers {
        let account = format!("{customer:010}");
        harness.customer(&account, [Contact::sms(&format!("+1 555 010 {customer:04}"), "Outage_SMS")]);
        outage = outage.customer(&account, "1 Fen Lane");
    }
    harness.nms.insert(outage).unwrap()
}

fn bill() -> String {
    OutboundMessage::new("700001", "0012345678", "BILL-READY").contact(Contact::email("ana@example.com", "Bill")).json()
}

#[tokio::test]
async fn one_row_becomes_one_text_and_is_counted_at_each_step() {
    let harness = TestHarness::default();
    let row = insert_outage(&harness, 1);
    harness.settle().await;
    assert_eq!(harness.responsys.messages().len(), 1);
    assert_eq!(harness.nms.flag(row).unwrap(), 'Y');
    for flow in ["nms-upload", "link-channels", SENDER] {
        assert_eq!(harness.format_counts(flow).await, "1 in: 1 done");
    }
}

#[tokio::test]
async fn a_delivery_costs_at_most_ten_write_units_and_its_items_stay_under_1_kb() {
    let harness = TestHarness::default();
    insert_outage(&harness, 200);
    let watched = Chaos::new(harness.platform(), |_| PlatformFault::Pass);
    for flow in ["nms-upload", "link-channels", SENDER, "watchdog"] {
        harness.invoke_on(&watched.platform(), flow, json!({})).await;
    }
    assert_eq!(sent(&harness), 200);
    let written = watched.written();
    let units: usize = written.iter().map(|(_, bytes)| bytes.div_ceil(1024)).sum();
    assert!(units <= 10 * 200, "{units}");
    let ledger = written.iter().filter(|(key, _)| key.partition.starts_with("a/"));
    assert!(ledger.map(|(_, bytes)| *bytes).max().unwrap() < 1000);
}

#[tokio::test]
async fn an_entry_with_the_longest_ids_stays_under_1_kb_however_often_it_is_replayed() {
    let harness = TestHarness::default();
    let mut delivery = outages(&harness, 0..1).remove(0);
    let notice = &mut delivery.notice;
    for id in [&mut notice.account_id, &mut notice.message_id, &mut notice.notification_type, &mut notice.origin] {
        *id = "9".repeat(64);
    }
    harness.responsys.set_campaigns(["Other"]);
    feed(&harness, std::slice::from_ref(&delivery)).await;
    let watched = Chaos::new(harness.platform(), |_| PlatformFault::Pass);
    for _ in 0..6 {
        harness.invoke_on(&watched.platform(), SENDER, json!({})).await;
        harness.replay(SENDER).await;
    }
    let sizes = watched.written().into_iter().filter(|(key, _)| *key == delivery.key()).map(|(_, bytes)| bytes);
    assert!(sizes.max().unwrap() < 1000);
    assert_eq!(harness.format_counts(SENDER).await, "1 in: 1 waiting");
}

#[tokio::test]
async fn every_mistake_in_the_settings_is_reported_at_once_with_its_file_and_line() {
    let mut harness = TestHarness::default();
    harness.lookup("Priority", "NotificationType,Priority\nOUT-START,H\nBILL-READY,soon\n");
    harness.lookup("Email_ID", "Recipient,Email_ID\nto,nobody\n");
    let settings = [
        "time_zone = \"Mars/Olympus\"",
        "[responsys.RESP1]",
        "login_url = \"http://responsys.example.com\"",
        "user = \"hub\"",
        "password = \"env:RESPONSYS_PASSWORD\"",
        "calls_per_minute = 0",
        "timeuot = \"5s\"",
        "[notifications]",
        "bills_expire_after = \"a while\"",
        "[respnosys]",
    ];
    harness.write(SETTINGS_FILE, &settings.join("\n"));
    let places: Vec<_> = harness.site.mistakes.iter().map(|mistake| (&*mistake.file, mistake.line.unwrap())).collect();
    let in_lookups = [("lookups/Email_ID.csv", 2), ("lookups/Priority.csv", 3)];
    assert_eq!(places, [&in_lookups[..], &[1, 3, 6, 7, 9, 10].map(|line| (SETTINGS_FILE, line))].concat());
}
