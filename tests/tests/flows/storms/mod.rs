//! Black-box tests of the send path. Input is NMS rows or HTTP posts, and assertions read only the fakes' logs and
//! the flow counts.

mod controls;
mod lost_replies;
mod ordering;
mod outcome_log;
mod partial_failures;
mod retention;
mod scaling;
mod upgrade;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tieline_sandbox::ccb::{Account, Contact};
use tieline_sandbox::nms::{Outage, Row};
use tieline_sandbox::responsys::{CedExport, Channel, Endpoint, Event, EventType};
use tieline_sandbox::{FaultResponse, FaultRule};
use tieline_shared::customer::send_controls;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::platform::Clock;
use tieline_shared::runtime::pause;
use tieline_tests::harness::TestHarness;

const SENDER: &str = "responsys-send";
const START: &str = "OUT-START";
const ESTIMATE: &str = "OUT-ERT";
const RESTORED: &str = "OUT-RESTORED";
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

fn format_account(customer: usize) -> String {
    format!("{customer:010}")
}

fn format_email(customer: usize) -> String {
    format!("customer{customer}@example.com")
}

/// Returns a site where each customer has one email address, and each notification type has one campaign of its name.
fn build_harness() -> TestHarness {
    build_harness_at(jiff::Timestamp::now())
}

fn build_harness_at(start: jiff::Timestamp) -> TestHarness {
    let harness = TestHarness::with_clock(Clock::simulated(start, 1));
    set_contacts(&harness, |customer, notification_type| Contact::email(&format_email(customer), notification_type));
    harness
}

/// Gives every customer the one contact that `build_contact` returns for the customer and the notification type.
fn set_contacts(harness: &TestHarness, build_contact: fn(usize, &str) -> Contact) {
    harness.ccb.set_generator(Arc::new(move |account, notification_type| {
        Some(Account::new([build_contact(account.parse().ok()?, notification_type)]))
    }));
}

/// Gives every customer a separate campaign, so that each delivery takes one trigger call.
fn use_one_call_per_customer(harness: &TestHarness) {
    set_contacts(harness, |customer, _| Contact::email(&format_email(customer), &format!("Outage_{customer}")));
}

fn build_outage(customer: usize, notification_type: &str) -> Outage {
    Outage::new(notification_type).customer(&format_account(customer), "1 Fen Lane")
}

fn insert_outages(harness: &TestHarness, customers: Range<usize>, notification_type: &str) {
    harness.nms.insert_all(customers.map(|customer| build_outage(customer, notification_type))).unwrap();
}

async fn insert_and_drain(harness: &TestHarness, row: impl Into<Row>) {
    harness.nms.insert(row).unwrap();
    harness.drain().await;
}

/// Builds source JSON for the service address of [`build_outage`].
fn build_source_json(customer: usize, notification_type: &str, origin: &str, id: u64, data: &[(&str, &str)]) -> Value {
    let pairs = [("CUSTOMERADDRESS1", "1 Fen Lane")].iter().chain(data);
    json!({
        "accountId": format_account(customer),
        "notificationType": notification_type,
        "messageId": id.to_string(),
        "origin": origin,
        "data": pairs.map(|(key, value)| json!({ "key": key, "value": value })).collect::<Value>(),
    })
}

async fn post_and_drain(harness: &TestHarness, function: &str, body: impl ToString) {
    let reply = harness.post(function, "", &body.to_string()).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    harness.drain().await;
}

async fn pause_type(harness: &TestHarness, notification_type: &str) {
    pause::pause(harness.platform(), &send_controls::of_type(notification_type)).await.unwrap();
}

async fn resume_type_and_settle(harness: &TestHarness, notification_type: &str) {
    pause::resume(harness.platform(), &send_controls::of_type(notification_type)).await.unwrap();
    harness.settle().await;
}

fn fail_triggers(response: FaultResponse) -> FaultRule<Endpoint> {
    FaultRule::new(Endpoint::TRIGGERS, response)
}

/// Sends `START` to `customers` while `rule` is active, and then removes the rule. The clock does not advance.
async fn send_with_fault(harness: &TestHarness, customers: Range<usize>, rule: FaultRule<Endpoint>) {
    let rule_id = harness.responsys.fault_rules().add(rule);
    insert_outages(harness, customers, START);
    harness.drain().await;
    harness.responsys.fault_rules().remove(rule_id);
    assert!(harness.responsys.fault_rules().match_count(rule_id) > 0, "the fault rule matched no call");
}

async fn advance_in_steps(harness: &TestHarness, step_count: u32, step: Duration) {
    for _ in 0..step_count {
        harness.advance_clock_and_drain(step).await;
    }
}

/// Polls `condition` for up to 90 s of real time, and returns whether it became true.
async fn wait_until(condition: impl Fn() -> bool) -> bool {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(90 * SECOND, poll).await.is_ok()
}

/// Puts a CED export of `events`, and its count file, in the inbox.
async fn put_export(harness: &TestHarness, event_type: EventType, events: Vec<Event>) {
    let (export, directory) = (CedExport::new(event_type, "10000", harness.now()), tempfile::tempdir().unwrap());
    let files = export.write_pair(directory.path(), events).unwrap();
    harness.put(&format!("inbox/ced/{}.zip", export.name()), std::fs::read(files.zip).unwrap()).await;
    harness.put(&format!("inbox/ced/{}.cnt", export.name()), files.rows.to_string()).await;
}

/// Returns the value of `data_key` in each message that `customer` received, in order.
fn get_received_values(harness: &TestHarness, customer: usize, data_key: &str) -> Vec<String> {
    let (messages, account) = (harness.responsys.messages(), format_account(customer));
    let received = messages.iter().filter(|message| message.data["INT_ACCOUNT_ID"] == account);
    received.map(|message| message.data[data_key].clone()).collect()
}

fn get_received_types(harness: &TestHarness, customer: usize) -> Vec<String> {
    get_received_values(harness, customer, "INT_NOTIFTYPE")
}

/// Returns the customer of each message that Responsys sent, sorted, with repeats.
fn get_recipients(harness: &TestHarness) -> Vec<usize> {
    let messages = harness.responsys.messages();
    let mut customers: Vec<_> =
        messages.iter().map(|message| message.data["INT_ACCOUNT_ID"].parse().unwrap()).collect();
    customers.sort_unstable();
    customers
}

/// Asserts that each of `0..customer_count` received exactly one message, and that all are counted as `done`.
async fn assert_all_sent_once(harness: &TestHarness, customer_count: usize) {
    assert_eq!(harness.format_counts(SENDER).await, format!("{customer_count} in: {customer_count} done"));
    assert_eq!(get_recipients(harness), Vec::from_iter(0..customer_count));
}
