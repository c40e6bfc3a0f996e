//! From accepted deliveries and Responsys's exports to customer contacts in CCB.

mod crashes;
mod pairs;
mod pending;
mod statuses;

use std::ops::Range;
use std::time::Duration;

use serde_json::json;
use tieline_sandbox::ccb::{Endpoint, Fault};
use tieline_sandbox::responsys::{CedExport, Channel, Event, EventType};
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::harness::TestHarness;

use crate::responsys_send::{SENDER, feed, outages, sent};

pub const WRITER: &str = "pending-file";
pub const PARENT: &str = "ced-dispatch";
pub const CHILD: &str = "customer-contact";

/// The id of a message that OIC sent.
pub fn id(number: usize) -> String {
    format!("oic-{number:05}")
}

/// A row about each of these messages of OIC's.
pub fn events(numbers: Range<usize>) -> Vec<Event> {
    let at = "2026-03-04T05:06:07Z".parse().unwrap();
    let event = |n| Event::new(format!("{}||OUT|0000000042", id(n)), 7000 + n as i64, format!("c{n}@example.com"), at);
    numbers.map(event).collect()
}

pub fn later(events: &[Event]) -> Vec<Event> {
    events.iter().map(|event| event.clone().at(event.captured + Duration::from_mins(1))).collect()
}

/// A zip and its count, not yet in the inbox.
pub struct Pair {
    pub name: String,
    pub zip: Vec<u8>,
    pub count: String,
}

impl Pair {
    /// `run` tells apart the names of exports of one kind.
    pub fn new(kind: EventType, run: i64, events: &[Event]) -> Self {
        let export = CedExport::new(kind, "10000", jiff::Timestamp::from_second(1_800_000_000 + run).unwrap());
        let folder = tempfile::tempdir().unwrap();
        let files = export.write_pair(folder.path(), events.to_vec()).unwrap();
        Self { name: export.name(), zip: std::fs::read(files.zip).unwrap(), count: files.rows.to_string() }
    }

    pub fn sent(numbers: Range<usize>) -> Self {
        Self::new(EventType::Sent, 0, &events(numbers))
    }

    pub fn key(&self, ending: &str) -> String {
        format!("inbox/ced/{}.{ending}", self.name)
    }

    pub async fn put(&self, harness: &TestHarness) {
        harness.put(&self.key("zip"), &*self.zip).await;
        harness.put(&self.key("cnt"), &*self.count).await;
    }

    pub async fn apply(&self, harness: &TestHarness) {
        self.put(harness).await;
        harness.drain().await;
    }
}

/// The status of every contact in CCB, in the order of their ids.
pub fn statuses(harness: &TestHarness) -> Vec<String> {
    harness.ccb.contacts().into_iter().map(|contact| contact.status).collect()
}

/// How many calls took effect in CCB, none of them twice.
pub fn updates(harness: &TestHarness) -> u64 {
    let counts = harness.ccb.contact_counts();
    assert_eq!(counts.repeats, 0, "CCB was told the same thing twice");
    counts.puts
}

pub async fn mail_with(harness: &TestHarness, text: &str) -> Vec<String> {
    harness.mail().await.into_iter().filter(|letter| letter.contains(text)).collect()
}

/// Sends "power is out" to these customers, and goes no further.
async fn send(harness: &TestHarness, customers: Range<usize>) {
    feed(harness, &outages(harness, customers)).await;
    assert_eq!(harness.run(SENDER).await.error, None);
}
