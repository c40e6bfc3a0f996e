//! Outage notices and bills to a few customers, their delivery results, and unsubscribes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use fastrand::Rng;
use serde_json::Value;
use tieline::trace::collect_trace_events;
use tieline_sandbox::Server;
use tieline_sandbox::ccb::{Contact, OutboundMessage};
use tieline_sandbox::nms::Outage;
use tieline_sandbox::responsys::{CedExport, Channel, Event, EventType, Message, UnsubscribeExport, UnsubscribeRow};
use tieline_shared::ledger::parked::{ParkedRecord, ParkedStore};
use tieline_shared::ledger::{Outcome, outcome_log};

use super::fault_injector::{FaultInjector, TIMEOUT_SETTING};
use super::partial_faults::PartialFault;
use super::privacy::{MARKER, PHONE_MARKER, contains_private_value};
use super::table::{DatabaseFault, SourceTable};
use super::{DisabledSafeguard, Scenario};
use crate::harness::TestHarness;

const SENDER: &str = "responsys-send";
const UNREACHABLE_CUSTOMER: usize = 1;
const CUSTOMERS: Range<usize> = 2..5;
const BILLED_CUSTOMER: usize = 2;
const TYPES: [&str; 3] = ["OUT-START", "OUT-UPDATE", "OUT-RESTORED"];
/// The data key that carries an outage notice's violation id to Responsys.
const VIOLATION_ID_KEY: &str = "CUSTOMERSOUT";
const BILL_KEY: &str = "BILL";
/// The rows that `Notices::new` inserts.
const INITIAL_ROW_COUNT: u64 = 2;
/// The sender gives a lookup up after 30 minutes. Faults and lag that together last this long can cause that.
const MAX_DECIDABLE_FAULT_DURATION: Duration = Duration::from_mins(25);

#[derive(Default)]
pub struct Notices {
    /// The rows for reachable customers.
    row_count: u64,
    bill_count: u64,
    unsubscribe_count: u64,
    export_count: i64,
    /// The highest violation id of each customer.
    newest_ids: BTreeMap<usize, u64>,
    /// The addresses for which Responsys failed every call, for a while. Only their deliveries may be parked.
    poisoned_addresses: BTreeSet<String>,
    started_at: jiff::Timestamp,
    lookup_lag: Duration,
    /// The fault that the disabled safeguard exists for. It is injected in every round.
    targeted_fault: Option<PartialFault>,
    /// Whether a fault may have kept a lookup from ever deciding. Only then may an unsent delivery be `unknown`.
    may_lookup_be_undecided: bool,
}

/// A delivery's final state, as `tieline trace` reports it.
#[derive(Debug)]
struct TracedDelivery {
    id: String,
    /// `None` for a bill.
    violation_id: Option<u64>,
    outcome: Outcome,
}

fn format_account(customer: usize) -> String {
    format!("{customer:010}")
}

/// The templates differ, so that one customer's notices are sent in different calls.
fn build_contacts(customer: usize) -> [Contact; 2] {
    let email = Contact::email(&format!("{MARKER}{customer}@example.com"), &format!("Email{}", customer % 2));
    [Contact { last_name: MARKER.into(), ..email }, Contact::sms(&format!("+1{customer}{PHONE_MARKER}"), "Sms")]
}

fn get_delivery_id(message: &Message) -> &str {
    message.customer_id.split('|').next().unwrap_or_default()
}

async fn trace_deliveries(harness: &TestHarness, address: &str) -> Result<Vec<TracedDelivery>> {
    let mut deliveries = BTreeMap::new();
    for event in collect_trace_events(&harness.site, address).await? {
        if event.function == SENDER {
            let violation_id = event.message.strip_prefix("NMS ").and_then(|rest| rest.split(' ').next()?.parse().ok());
            let delivery = TracedDelivery { id: event.delivery.clone(), violation_id, outcome: event.outcome };
            deliveries.insert(event.delivery, delivery);
        }
    }
    Ok(deliveries.into_values().collect())
}

/// Fails if any contact received a message twice, or an outage notice after a newer one.
fn verify_order(messages: &[Message]) -> Result<()> {
    let (mut received, mut newest_ids) = (BTreeSet::new(), BTreeMap::new());
    for message in messages {
        let content = [VIOLATION_ID_KEY, BILL_KEY].map(|key| message.data.get(key));
        ensure!(received.insert((&message.address, content)), "delivery {} was sent twice", get_delivery_id(message));
        if let Some(id) = content[0].map(|id| id.parse::<u64>()).transpose()? {
            let previous_id = newest_ids.insert(&message.address, id).unwrap_or(0);
            ensure!(previous_id < id, "a contact received notice {id} after notice {previous_id}");
        }
    }
    Ok(())
}

/// Fails unless the outcome log has every final outcome in `traced_counts`, no other, and no contact details.
async fn verify_outcome_log(harness: &TestHarness, traced_counts: &BTreeMap<Outcome, i64>) -> Result<()> {
    let mut logged_keys = BTreeMap::<Outcome, BTreeSet<_>>::new();
    for file in harness.files("outcomes/").await {
        for line in outcome_log::read_lines::<Value>(harness.platform(), &file, SENDER).await? {
            ensure!(!contains_private_value(&line.record.to_string()), "a private value appears in {file}");
            logged_keys.entry(line.outcome).or_default().insert(line.key);
        }
    }
    for outcome in [Outcome::Done, Outcome::Skipped("superseded".into())] {
        let actual = logged_keys.get(&outcome).map_or(0, BTreeSet::len) as i64;
        let expected = traced_counts.get(&outcome).copied().unwrap_or(0);
        ensure!(actual == expected, "the outcome log has {actual} deliveries as {outcome}, expected {expected}");
    }
    Ok(())
}

impl Notices {
    pub fn new(harness: &mut TestHarness, disabled_safeguard: Option<DisabledSafeguard>) -> Self {
        harness.set("ccb", TIMEOUT_SETTING);
        harness.set("responsys.RESP1", TIMEOUT_SETTING);
        match disabled_safeguard {
            Some(DisabledSafeguard::Lookup) => harness.set("responsys.RESP1", "resend_after_lookup = false"),
            Some(DisabledSafeguard::ControlId) => harness.responsys.limit_lookup_lag_to_failed_calls(),
            _ => {}
        }
        harness.lookup("Priority", "NotificationType,Priority\nOUT-UPDATE,L\n");
        CUSTOMERS.for_each(|customer| harness.customer(&format_account(customer), build_contacts(customer)));
        let (account, [email, _]) = (format_account(UNREACHABLE_CUSTOMER), build_contacts(UNREACHABLE_CUSTOMER));
        harness.responsys.make_undeliverable(&email.value);
        harness.customer(&account, [email]);
        let row = Outage::new(TYPES[0]).customer(&account, MARKER).xml();
        let truncated_row = row[..row.len() - 50].to_owned();
        harness.nms.insert_all([truncated_row, row]).unwrap();
        let targeted_fault = match disabled_safeguard {
            Some(DisabledSafeguard::Lookup) => Some(PartialFault::OneChannel),
            Some(DisabledSafeguard::ControlId) => Some(PartialFault::ErrorAfterEffect),
            _ => None,
        };
        Self { started_at: harness.now(), targeted_fault, ..Self::default() }
    }

    /// Exports every message that Responsys has sent so far, so exports overlap.
    async fn put_exports(&mut self, harness: &TestHarness) {
        self.export_count += 1;
        let exported_at = harness.now() + jiff::SignedDuration::from_secs(self.export_count);
        for (event_type, channel) in [(EventType::Sent, Channel::Email), (EventType::SmsSent, Channel::Sms)] {
            let export = CedExport::new(event_type, "10000", exported_at);
            let mut events = harness.responsys.events(channel);
            events.push(Event::new(MARKER, 1, MARKER, harness.now()));
            harness.put(&format!("inbox/ced/{}.cnt", export.name()), events.len().to_string()).await;
            harness.put(&format!("inbox/ced/{}.txt", export.name()), export.text(events).unwrap()).await;
        }
    }

    /// Checks every delivery against the fakes, and returns the number of deliveries with each outcome.
    ///
    /// The newest notice of each contact, and every bill, must have been sent, unless `parked list` names it and an
    /// injected fault explains it. A delivery that was sent must be `done`, because the final export confirms it.
    async fn verify_deliveries(&self, harness: &TestHarness) -> Result<BTreeMap<Outcome, i64>> {
        let (messages, parked) = (harness.responsys.messages(), harness.list_parked(SENDER, ParkedStore::Parked).await);
        let (unknown, mut outcome_counts) = (harness.list_parked(SENDER, ParkedStore::Unknown).await, BTreeMap::new());
        for customer in UNREACHABLE_CUSTOMER..CUSTOMERS.end {
            for Contact { value: address, .. } in build_contacts(customer) {
                let may_be_parked = customer == UNREACHABLE_CUSTOMER || self.poisoned_addresses.contains(&address);
                // If a call ran and its reply was lost, a recipient that it rejected has a profile but no message.
                let may_be_unknown = customer == UNREACHABLE_CUSTOMER || self.may_lookup_be_undecided;
                for delivery in trace_deliveries(harness, &address).await? {
                    let was_sent = messages.iter().any(|message| get_delivery_id(message) == delivery.id);
                    let is_obsolete =
                        delivery.violation_id.is_some_and(|id| Some(&id) < self.newest_ids.get(&customer));
                    let is_in = |list: &[ParkedRecord]| list.iter().any(|record| record.subject == delivery.id);
                    match (&delivery.outcome, was_sent) {
                        (Outcome::Done, true) => {}
                        (Outcome::Skipped(reason), false) if reason == "superseded" && is_obsolete => {}
                        (Outcome::Parked(_), false) if may_be_parked && is_in(&parked) => {}
                        (Outcome::Unknown, false) if may_be_unknown && is_in(&unknown) => {}
                        (_, false) => bail!("{delivery:?} of customer {customer} was never sent"),
                        (_, true) => bail!("{delivery:?} of customer {customer} was sent"),
                    }
                    let status = harness.ccb.contact(&delivery.id).map(|contact| contact.status);
                    ensure!(status.as_deref() == was_sent.then_some("C1ST"), "{delivery:?} is {status:?} in CCB");
                    *outcome_counts.entry(delivery.outcome).or_default() += 1;
                }
            }
        }
        Ok(outcome_counts)
    }
}

#[async_trait(?Send)]
impl Scenario for Notices {
    fn functions(&self) -> &'static [&'static str] {
        &[
            "nms-upload",
            "nms-upload",
            "ccb-upload",
            "link-channels",
            "link-channels",
            SENDER,
            SENDER,
            "watchdog",
            SENDER,
            "pending-file",
            "ced-dispatch",
            "customer-contact",
            "customer-contact",
            "unsubscribe",
        ]
    }

    fn servers<'a>(&'a self, harness: &'a TestHarness) -> Vec<&'a Server> {
        vec![harness.ccb.server(), harness.responsys.server()]
    }

    fn source_table(&self) -> Option<SourceTable> {
        let faults = &[DatabaseFault::MissingTable, DatabaseFault::FailedUpdate, DatabaseFault::PartialUpdate];
        Some(SourceTable { file: "nms.db", name: "MYC_CSS_PARAM_VIO_TEXT", faults })
    }

    async fn generate_input(&mut self, harness: &TestHarness, rng: &mut Rng) -> Result<Vec<String>> {
        for _ in 0..rng.u8(..4) {
            self.row_count += 1;
            let (customer, violation_id) = (rng.usize(CUSTOMERS), INITIAL_ROW_COUNT + self.row_count);
            let outage = Outage::new(TYPES[rng.usize(..TYPES.len())]).value(VIOLATION_ID_KEY, violation_id);
            harness.nms.insert(outage.customer(&format_account(customer), MARKER))?;
            self.newest_ids.insert(customer, violation_id);
        }
        if rng.u8(..4) == 0 {
            self.put_exports(harness).await;
        }
        if rng.u8(..4) == 0 {
            // Each export repeats the rows of the earlier ones.
            self.unsubscribe_count += 1;
            harness.customer(&format_account(100 + self.unsubscribe_count as usize), build_contacts(9));
            let (at, [email, _]) = (jiff::Timestamp::constant(1_900_000_000, 0), build_contacts(9));
            let build_row = |key| UnsubscribeRow::new(key, &format_account(100 + key as usize), &email, TYPES[0], at);
            let export = UnsubscribeExport::encoded().text((1..=self.unsubscribe_count).map(build_row))?;
            harness.put(&format!("inbox/unsubscribe/Unsubscribe_{}.csv", self.unsubscribe_count), export).await;
        }
        // Half of the posts repeat a bill that may have been accepted already.
        self.bill_count += u64::from(self.bill_count == 0 || rng.bool());
        let (id, [email, _]) = (format!("700{}", self.bill_count), build_contacts(BILLED_CUSTOMER));
        let message = OutboundMessage::new(&id, &format_account(BILLED_CUSTOMER), "BILL-READY").contact(email);
        Ok(vec![message.parameter(BILL_KEY, self.bill_count).json()])
    }

    fn update_partial_faults(&mut self, harness: &TestHarness, fault_injector: &FaultInjector, rng: &mut Rng) {
        if fault_injector.is_stopped() || rng.bool() {
            harness.responsys.fault_rules().clear();
            harness.ccb.fault_rules().clear();
        }
        if fault_injector.is_stopped() {
            // A lag continues, so that it also affects the last lookups.
            self.may_lookup_be_undecided |=
                harness.now() + self.lookup_lag > self.started_at + MAX_DECIDABLE_FAULT_DURATION;
            return;
        }
        if rng.u8(..12) == 0 || self.targeted_fault == Some(PartialFault::ErrorAfterEffect) {
            self.lookup_lag = self.lookup_lag.max(Duration::from_secs(rng.u64(30..600)));
            harness.responsys.set_lookup_lag(self.lookup_lag);
            fault_injector.count_fault("partial: LookupLag".into());
        }
        // A moved endpoint relaxes the check of `unknown` deliveries, so few seeds get one.
        let get_probability = |fault| if fault == PartialFault::MovedEndpoint { 0.2 } else { 0.75 };
        let drawn_fault = rng.choice(PartialFault::ALL).filter(|&fault| rng.f64() < get_probability(fault));
        if let Some(fault) = self.targeted_fault.or(drawn_fault) {
            let customer = rng.usize(CUSTOMERS);
            let address = &build_contacts(customer)[rng.usize(..2)].value;
            fault.inject(harness, &format_account(customer), address, rng);
            self.poisoned_addresses.extend((fault == PartialFault::PoisonRecipient).then(|| address.clone()));
            // A lookup goes to the endpoint of the lost call.
            self.may_lookup_be_undecided |= fault == PartialFault::MovedEndpoint;
            fault_injector.count_fault(format!("partial: {fault:?}"));
        }
    }

    async fn generate_final_input(&mut self, harness: &TestHarness) -> Result<()> {
        self.put_exports(harness).await;
        Ok(())
    }

    async fn verify_end_state(&self, harness: &TestHarness) -> Result<()> {
        verify_order(&harness.responsys.messages())?;
        let traced_counts = self.verify_deliveries(harness).await?;
        let (actual, expected) = (traced_counts.values().sum::<i64>() as u64, 1 + 2 * self.row_count + self.bill_count);
        ensure!(actual == expected, "trace finds {actual} deliveries, expected {expected}");
        let mut counts = harness.counts(SENDER).await.outcomes;
        // A dead letter is counted in addition to the deliveries in it.
        counts.remove(&Outcome::Skipped("replayed".into()));
        ensure!(counts == traced_counts, "the counts are {counts:?}, but trace finds {traced_counts:?}");
        // The watchdog writes the outcome log.
        harness.platform().clock.advance(Duration::from_mins(5));
        harness.run("watchdog").await;
        verify_outcome_log(harness, &traced_counts).await?;

        let (upload_counts, flagged_count) = (harness.format_counts("nms-upload").await, harness.nms.count('Y')?);
        let total_row_count = INITIAL_ROW_COUNT + self.row_count;
        ensure!(flagged_count == total_row_count - 1, "{flagged_count} of {total_row_count} NMS rows are flagged Y");
        let expected = format!("{total_row_count} in: {flagged_count} done, 1 parked:malformed");
        ensure!(upload_counts == expected, "nms-upload counts `{upload_counts}`, expected `{expected}`");
        let (actual, expected) = (harness.ccb.unsubscribe_counts().done, self.unsubscribe_count);
        ensure!(actual == expected, "CCB applied {actual} unsubscribes, expected {expected}");
        Ok(())
    }
}
