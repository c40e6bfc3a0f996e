//! The sender, fed with ready-made deliveries.

mod crashes;
mod order;
mod quota;
mod replies;
mod requests;

use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use serde_json::{Value, json};
use tieline_shared::customer::{
    CONTACT, Channel, Contact, Delivery, Notice, Order, SEND_BULK, SEND_URGENT, UNPLANNED_OUTAGE, format_address_key,
    keys,
};
use tieline_shared::formats::xml::Element;
use tieline_shared::ledger::{Counts, FlowCounts, id};
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::Deployment;
use tieline_shared::runtime::{Family, Flow, Function, Result, Run, RunHandle, Spec, Trigger, Worker};
use tieline_tests::harness::TestHarness;

pub const SENDER: &str = "responsys-send";

/// Queues deliveries and counts them in, as the flows before the sender do.
struct Feeder;

impl Flow for Feeder {
    fn build(_: &SettingsReader) -> Option<Self> {
        Some(Self)
    }
}

#[async_trait]
impl Worker for Feeder {
    async fn work(&self, run: &Run) -> Result<()> {
        let deliveries = run.parameter("deliveries").unwrap().as_array().unwrap();
        run.queues().publish(run.parameter("queue").unwrap().as_str().unwrap(), deliveries).await.require_all()?;
        let counts = FlowCounts { received: run.parameter("new").unwrap().as_i64().unwrap(), ..FlowCounts::default() };
        Ok(run.ledger().add_counts(Counts([(SENDER.to_owned(), counts)].into())).await?)
    }
}

async fn enqueue(harness: &TestHarness, queue: &str, deliveries: &[Delivery], new: usize) {
    const FEEDER: Spec = Spec::builder::<Feeder>("feeder", "")
        .on_files(&[])
        .publishes_to(&[SEND_URGENT, SEND_BULK])
        .deploy(&[Deployment::new(Family::Customer, "", "")]);
    let parameters = [("queue", json!(queue)), ("deliveries", json!(deliveries)), ("new", json!(new))];
    let parameters = parameters.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    let wake = Trigger::Task(tieline_shared::runtime::Task { parameters, ..Default::default() });
    let invocation = harness.site.invocation(&RunHandle::default());
    assert_eq!(
        Function::new(&FEEDER, &harness.site.config).invoke(harness.platform(), wake, invocation).await.error,
        None
    );
}

/// Queues new deliveries as urgent.
pub async fn feed(harness: &TestHarness, deliveries: &[Delivery]) {
    enqueue(harness, SEND_URGENT, deliveries, deliveries.len()).await;
}

/// Queues deliveries once more, as a queue that delivers twice does.
async fn repeat(harness: &TestHarness, deliveries: &[Delivery]) {
    enqueue(harness, SEND_URGENT, deliveries, 0).await;
}

/// An outage notice to one customer, whose campaign is named like its type.
fn notice(harness: &TestHarness, customer: usize, kind: &str, sequence: u64, premises: &[&str]) -> Delivery {
    let (account, address) = (format!("{customer:010}"), format!("customer{customer}@example.com"));
    Delivery {
        slot: None,
        consent_read: harness.now(),
        id: keys::delivery_id(&account, ["NMS", &sequence.to_string(), "", kind, "email", &address]),
        instance: "RESP1".into(),
        channel: Channel::Email,
        point: id::digest(20, [&address]),
        event_instance_id: String::new(),
        notice: Notice {
            account_id: account,
            notification_type: kind.into(),
            message_id: sequence.to_string(),
            origin: "NMS".into(),
            data: premises
                .iter()
                .enumerate()
                .map(|(index, &premise)| (format_address_key(index), premise.into()))
                .collect(),
            created: harness.now(),
            order: Some(Order { stream: UNPLANNED_OUTAGE.into(), sequence }),
            ..Notice::default()
        },
        contact: Contact { value: address, template: kind.into(), ..Contact::default() },
    }
}

/// "Power is out" to each of these customers.
pub fn outages(harness: &TestHarness, customers: std::ops::Range<usize>) -> Vec<Delivery> {
    customers.map(|customer| notice(harness, customer, "OUT", 1, &["1 Fen Lane"])).collect()
}

/// Runs several senders at once, each as a process of its own.
async fn workers(harness: &TestHarness, count: usize) {
    join_all((0..count).map(|_| harness.invoke_on(harness.platform(), SENDER, json!({})))).await;
}

/// The ids of the deliveries for which a contact was asked, whether or not they are in a pending file yet, sorted.
async fn contacts(harness: &TestHarness) -> Vec<String> {
    let mut ids = Vec::new();
    for message in harness.platform().queues.receive(CONTACT, 10_000, Duration::ZERO).await.unwrap() {
        let body: Value = serde_json::from_str(&message.body).unwrap();
        let records = body["body"]["records"].as_array().unwrap();
        ids.extend(records.iter().map(|record| record["id"].as_str().unwrap().to_owned()));
    }
    for folder in ["inbox/pending/", "archive/customer-contact/"] {
        for file in harness.platform().files.list(folder).await.unwrap() {
            let content = harness.platform().files.read(&file.key).await.unwrap().unwrap();
            let root = Element::parse(str::from_utf8(&content).unwrap()).unwrap();
            ids.extend(root.children.iter().map(|record| record.text_of("messageId").to_owned()));
        }
    }
    ids.sort();
    ids
}

/// How many messages reached customers, none of them twice.
pub fn sent(harness: &TestHarness) -> u64 {
    let counts = harness.responsys.counts();
    assert_eq!(counts.duplicates, 0, "a customer got a message twice");
    counts.messages
}

fn campaigns(harness: &TestHarness) -> Vec<String> {
    harness.responsys.messages().into_iter().map(|message| message.campaign).collect()
}

/// Adds the instance `RESP2`.
fn second_instance(harness: &mut TestHarness) -> tieline_sandbox::Responsys {
    let second = tieline_sandbox::Responsys::start(harness.options()).unwrap();
    harness.lookup("DeliveryRouting", "cisDivision,DeliveryInstance\n*,RESP1\n");
    harness.set("responsys.RESP2", &format!("login_url = \"{}\"\n{}", second.url(), tieline_tests::harness::login()));
    second
}
