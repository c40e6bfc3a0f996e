//! HCM's changes, which become visible late and share timestamps, to files and to a receiver.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tieline_sandbox::hcm::Entry;
use tieline_sandbox::hcm_extracts::phone_change;
use tieline_sandbox::{Hcm, Receiver, Server};
use tieline_shared::hr::change::Change;
use tieline_shared::runtime::settings::SETTINGS_FILE;

use super::fault_injector::TIMEOUT_SETTING;
use super::privacy::MARKER;
use super::{Scenario, read_text_files};
use crate::harness::{TestHarness, login};

const FEEDS: [&str; 2] = ["employee/empupdate", "employee/termination"];
const PERSON_COUNT: u64 = 4;

pub struct Changes {
    hcm: Hcm,
    receiver: Receiver,
    is_feed: bool,
    /// The number of valid changes in HCM. It also has one malformed change.
    change_count: u64,
    /// The time of the latest change in HCM, by `PersonId`.
    latest_times: BTreeMap<String, Timestamp>,
}

impl Changes {
    pub fn with_feed(harness: &mut TestHarness, has_overlap: bool) -> Result<Self> {
        let (start, overlap) =
            (harness.now() - Duration::from_hours(1), if has_overlap { "" } else { "overlap = '1ms'" });
        let scenario = Self::new(harness, true, |_| {
            let format_feed = |(index, path)| {
                format!("\n[hcm.feeds.feed{index}]\npath = '{path}'\nstart = '{start}'\npage_size = 3\n{overlap}")
            };
            login() + &FEEDS.iter().enumerate().map(format_feed).collect::<String>()
        })?;
        let content = format!("{{\"Changed Attributes\": \"{MARKER}");
        scenario.hcm.publish(FEEDS[0], [Entry { content, ..Entry::new(1000, harness.now()) }]);
        scenario.hcm.publish(FEEDS[1], []);
        Ok(scenario)
    }

    pub fn with_extracts(harness: &mut TestHarness) -> Result<Self> {
        let start = harness.now() - Duration::from_hours(2);
        let scenario = Self::new(harness, false, |hcm| {
            let oauth = hcm.extracts.oauth_settings(&hcm.url());
            format!("[hcm.object_changes]\nstart = '{start}'\nobjects = 'Phone'\nattributes.Phone = '*'\n{oauth}")
        })?;
        let mut unreadable = phone_change(1000, harness.now());
        unreadable["changeComponents"] = MARKER.into();
        scenario.hcm.extracts.add(unreadable, SignedDuration::ZERO);
        scenario.hcm.extracts.set_rows_per_file(3);
        Ok(scenario)
    }

    fn new(harness: &mut TestHarness, is_feed: bool, source: impl Fn(&Hcm) -> String) -> Result<Self> {
        let (hcm, receiver) = (Hcm::start(harness.options())?, Receiver::start(harness.options())?);
        let output =
            format!("files = 'json-lines'\n[hcm.output.http]\nurl = '{}'\n{TIMEOUT_SETTING}", receiver.server().url());
        let settings =
            format!("[hcm]\nurl = '{}'\n{TIMEOUT_SETTING}\n{}\n[hcm.output]\n{output}", hcm.url(), source(&hcm));
        harness.write(SETTINGS_FILE, &settings);
        Ok(Self { hcm, receiver, is_feed, change_count: 0, latest_times: BTreeMap::new() })
    }

    /// Applies `changes` like a receiver that ignores stale ones. Each person must end at their latest change.
    fn verify_order(&self, output: &str, changes: &[Change]) -> Result<()> {
        let mut applied = BTreeMap::<String, Timestamp>::new();
        for change in changes {
            let person = change
                .keys
                .get("PersonId")
                .map(String::as_str)
                .or(change.context.get("personId").and_then(Value::as_str));
            let person = person.context("a change names no person")?;
            let is_overtaken = applied.get(person).is_some_and(|latest| change.recorded_at < *latest);
            ensure!(change.stale == is_overtaken, "{output} got {} with stale = {}", change.id, change.stale);
            if !change.stale {
                applied.insert(person.into(), change.recorded_at);
            }
        }
        ensure!(applied == self.latest_times, "{output} does not end at each person's latest change");
        Ok(())
    }
}

#[async_trait(?Send)]
impl Scenario for Changes {
    fn functions(&self) -> &'static [&'static str] {
        if self.is_feed {
            &["hcm-atom", "hcm-atom", "watchdog"]
        } else {
            &["hcm-object-changes", "hcm-object-changes", "watchdog"]
        }
    }

    fn servers<'a>(&'a self, _: &'a TestHarness) -> Vec<&'a Server> {
        vec![self.hcm.server(), self.receiver.server()]
    }

    async fn generate_input(&mut self, harness: &TestHarness, rng: &mut Rng) -> Result<Vec<String>> {
        if !self.is_feed {
            harness.platform().clock.advance(Duration::from_mins(rng.u64(..30)));
        }
        for _ in 0..rng.u8(..6) {
            // On whole minutes, so that many tie.
            let at = Timestamp::from_second((harness.now().as_second() / 60 - rng.i64(0..10)) * 60)?;
            let person = rng.u64(..PERSON_COUNT);
            let person_id = if self.is_feed {
                self.hcm.publish(FEEDS[rng.usize(..FEEDS.len())], [Entry::of_person(person, self.change_count, at)]);
                Entry::person_id(person)
            } else {
                let mut row = phone_change(person, at);
                row["id"] = self.change_count.into();
                self.hcm.extracts.add(row, SignedDuration::from_mins(rng.i64(0..60)));
                (300_000_000_000_000 + person).to_string()
            };
            let latest = self.latest_times.entry(person_id).or_insert(at);
            *latest = at.max(*latest);
            self.change_count += 1;
        }
        Ok(Vec::new())
    }

    async fn generate_final_input(&mut self, harness: &TestHarness) -> Result<()> {
        harness.platform().clock.advance(Duration::from_hours(2));
        Ok(())
    }

    async fn verify_end_state(&self, harness: &TestHarness) -> Result<()> {
        let (mut written_ids, mut written) = (BTreeSet::new(), Vec::new());
        for line in read_text_files(harness, "outbox/hcm/").await?.concat().lines() {
            let change: Change = serde_json::from_str(line)?;
            ensure!(written_ids.insert(change.id.clone()), "a change was written twice");
            written.push(change);
        }
        let missing = self.change_count - written_ids.len() as u64;
        ensure!(
            missing == 0,
            "the checkpoint passed {missing} of {} changes that were never delivered",
            self.change_count
        );
        // A request may be repeated, with the same idempotency key.
        let (mut posted_ids, mut posted) = (BTreeSet::new(), Vec::new());
        for request in self.receiver.accepted().into_iter().filter(|request| posted_ids.insert(request.key.clone())) {
            posted.push(serde_json::from_str(&request.body)?);
        }
        ensure!(posted_ids == written_ids, "the receiver got {} of {} changes", posted_ids.len(), written_ids.len());
        self.verify_order("the outbox", &written)?;
        self.verify_order("the receiver", &posted)?;
        let counts = harness.counts(self.functions()[0]).await;
        let expected = (self.change_count as i64 + 1, self.change_count as i64, 1);
        ensure!(
            (counts.received, counts.done(), counts.parked()) == expected,
            "the counts are {counts:?}, expected (received, done, parked) = {expected:?}"
        );
        Ok(())
    }
}
