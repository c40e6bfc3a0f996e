//! `hcm-atom`, judged by what reaches the outbox and the receiver.

mod content;
mod destinations;
mod order;
mod paging;
mod positions;
mod sign_in;

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tieline_sandbox::hcm::{Entry, Quirks};
use tieline_sandbox::{Hcm, Receiver};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::runtime::{Report, RunStatus};
use tieline_tests::chaos::Chaos;
use tieline_tests::harness::{TestHarness, login};

const FLOW: &str = "hcm-atom";
const PATH: &str = "employee/empupdate";
const FEED: &str = "hcm.feeds.updates";
const MINUTE: Duration = Duration::from_mins(1);
const DAY: Duration = Duration::from_hours(24);

/// A site with one feed, which starts a day ago and has these further settings.
fn create_site(lines: &str) -> (TestHarness, Hcm) {
    let mut harness = TestHarness::default();
    let hcm = Hcm::start(harness.options()).unwrap();
    hcm.publish(PATH, []);
    harness.set("hcm", &format!("url = \"{}\"\n{}", hcm.url(), login()));
    harness.set(FEED, &format!("path = \"{PATH}\"\nstart = \"{}\"\n{lines}", harness.now() - DAY));
    (harness, hcm)
}

fn build_tied_entries(numbers: Range<u64>, at: Timestamp) -> impl Iterator<Item = Entry> {
    numbers.map(move |number| Entry::new(number, at))
}

async fn poll(harness: &TestHarness) -> Report {
    let report = harness.run(FLOW).await;
    assert_eq!((report.ending, &report.error), (RunStatus::Finished, &None));
    report
}

async fn poll_expecting_error(harness: &TestHarness) -> String {
    harness.run(FLOW).await.error.unwrap()
}

async fn set_cursor(harness: &TestHarness, value: &str) -> Report {
    harness.invoke(FLOW, json!({ "set_cursor": ["updates", value] })).await
}

async fn changes(harness: &TestHarness) -> Vec<Value> {
    let mut changes = Vec::new();
    for key in harness.files("outbox/hcm/").await {
        let content = harness.platform().files.read(&key).await.unwrap().unwrap();
        changes.extend(str::from_utf8(&content).unwrap().lines().map(|line| line.parse::<Value>().unwrap()));
    }
    changes
}

/// The numbers of the entries in the outbox, sorted, with any repeats.
async fn list_delivered(harness: &TestHarness) -> Vec<u64> {
    let number = |change: &Value| change["keys"]["PersonNumber"].as_str().unwrap().parse().unwrap();
    let mut numbers: Vec<u64> = changes(harness).await.iter().map(number).collect();
    numbers.sort();
    numbers
}

/// A run that dies after its call with this number, and whose lease then runs out. Says whether it got that far.
async fn crash_after_call(harness: &TestHarness, call: usize) -> bool {
    let chaos = Chaos::dying_after(harness.platform(), call);
    harness.invoke_on(&chaos.platform(), FLOW, json!({})).await;
    harness.platform().clock.advance(LEASE_DURATION * 2);
    chaos.is_dead()
}
