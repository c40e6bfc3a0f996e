//! PeopleSoft to Clairvia, judged by what a model of Clairvia ends up holding.

mod content;
mod dating;
mod delivery;
mod enrolment;
mod full_sync;
mod reference_data;
mod refusals;
mod scaling;

use std::time::Duration;

use serde_json::json;
use tieline_sandbox::peoplesoft::Kind::{self, Person, Profile, Workforce};
use tieline_sandbox::peoplesoft::{Clairvia, Row};
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::platform::Clock;
use tieline_tests::harness::TestHarness;

const SYNC: &str = "clairvia-sync";
const RELEASE: &str = "clairvia-release";
const DAY: Duration = Duration::from_hours(24);
const OLD: &str = "2030-01-01";

/// A site at noon on 1 March 2031 in New York, where E1 and E2 are enrolled.
async fn create_site(lines: &str) -> TestHarness {
    let mut harness = TestHarness::with_clock(Clock::simulated("2031-03-01T17:00:00Z".parse().unwrap(), 1));
    harness.set("clairvia", &format!("content_types = [\"COMPETENCY\", \"DEG\"]\n{lines}"));
    enrol(&harness, "E1,0,Y\nE2,0,Y").await;
    harness
}

async fn run_successfully(harness: &TestHarness, function: &str) {
    assert_eq!(harness.run(function).await.error, None);
}

async fn enrol(harness: &TestHarness, lines: &str) {
    let key = format!("inbox/peoplesoft/enrolment-{}.csv", harness.now().as_nanosecond());
    harness.put(&key, format!("EMPLID,EMPL_RCD,ENROLLED\n{lines}\n")).await;
    run_successfully(harness, SYNC).await;
}

async fn post(harness: &TestHarness, xml: &str) {
    let reply = harness.post(SYNC, "", xml).await;
    assert!(reply.status == 200 && reply.body.contains("<IBResponse type=\"success\">"), "{reply:?}");
    run_successfully(harness, SYNC).await;
}

async fn rename(harness: &TestHarness, id: &str, names: &[(&str, &str, &str)]) {
    post(harness, &Person.change(Row::person(id, names).with_action("C"))).await;
}

async fn drop_full_sync(harness: &TestHarness, kind: Kind, rows: impl IntoIterator<Item = Row>) {
    for message in [kind.marker("H"), kind.full(rows).collect(), kind.marker("T")] {
        post(harness, &message).await;
    }
}

/// Returns the outcome of each parked record, such as `parked:refused`.
async fn list_parked_outcomes(harness: &TestHarness) -> Vec<String> {
    harness.list_parked(SYNC, ParkedStore::Parked).await.iter().map(|record| record.outcome.to_string()).collect()
}

/// Replays every parked record with approval, and runs `clairvia-sync`.
async fn replay_parked(harness: &TestHarness) {
    let ids: Vec<_> = harness.list_parked(SYNC, ParkedStore::Parked).await.into_iter().map(|it| it.id).collect();
    assert_eq!(harness.invoke(SYNC, json!({ "replay": ids, "approve": true })).await.error, None);
    run_successfully(harness, SYNC).await;
}

async fn release_after(harness: &TestHarness, time: Duration) {
    harness.platform().clock.advance(time);
    run_successfully(harness, RELEASE).await;
}

async fn read_files(harness: &TestHarness, prefix: &str) -> Vec<String> {
    let mut texts = Vec::new();
    for key in harness.files(prefix).await {
        texts.push(String::from_utf8_lossy(&harness.platform().files.read(&key).await.unwrap().unwrap()).into_owned());
    }
    texts
}

async fn read_outbox(harness: &TestHarness) -> Vec<String> {
    read_files(harness, "outbox/clairvia/").await
}

async fn clairvia(harness: &TestHarness) -> Clairvia {
    let mut clairvia = Clairvia::default();
    read_outbox(harness).await.iter().for_each(|message| clairvia.take(message).unwrap());
    clairvia
}

/// One field of each row that Clairvia holds of a record.
async fn get_field_values(harness: &TestHarness, record: &str, field: &str) -> Vec<String> {
    clairvia(harness).await.rows(record).map(|row| row.get(field).into()).collect()
}

async fn names(harness: &TestHarness) -> Vec<String> {
    get_field_values(harness, "NAMES", "LAST_NAME").await
}

/// Every name that Clairvia was ever told to keep, in order.
async fn names_sent(harness: &TestHarness) -> Vec<String> {
    let rows = clairvia(harness).await.received.into_iter().filter(|row| row.record == "NAMES" && row.action != "D");
    rows.map(|row| row.get("LAST_NAME").into()).collect()
}

/// Whether any file of the site, its database included, holds the text.
fn is_stored(directory: &std::path::Path, text: &str) -> bool {
    directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).any(|path| match std::fs::read(&path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).contains(text),
        Err(_) => is_stored(&path, text),
    })
}
