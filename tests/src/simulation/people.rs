//! People whose names keep changing: from HR's tables to LDIF files, and from PeopleSoft to Clairvia.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use fastrand::Rng;
use tieline_sandbox::peoplesoft::{Clairvia, Kind, Row, enrolment};
use tieline_sandbox::{Hr, Receiver, Server};
use tieline_shared::runtime::settings::SETTINGS_FILE;

use super::fault_injector::TIMEOUT_SETTING;
use super::privacy::MARKER;
use super::table::{DatabaseFault, SourceTable};
use super::{Scenario, read_text_files};
use crate::harness::TestHarness;

const PERSON_COUNT: u32 = 4;

/// The number of names generated for each person.
#[derive(Default)]
struct NameVersions(BTreeMap<u32, u32>);

impl NameVersions {
    /// Picks a person, and returns their next name and whether it is their first.
    fn generate_name(&mut self, rng: &mut Rng) -> (u32, String, bool) {
        let person = rng.u32(1..=PERSON_COUNT);
        let version = self.0.entry(person).or_default();
        *version += 1;
        (person, format!("{MARKER}x{person}x{version}"), *version == 1)
    }

    /// Fails unless each person's names were sent in order, including the last.
    fn verify_order<'a>(&self, sent: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let mut latest_versions = BTreeMap::new();
        for name in sent {
            let (person, version) = name
                .strip_prefix(MARKER)
                .and_then(|rest| rest[1..].split_once('x'))
                .context("a name lacks the marker")?;
            let (person, version): (u32, u32) = (person.parse()?, version.parse()?);
            let previous_version = latest_versions.insert(person, version).unwrap_or(0);
            ensure!(previous_version <= version, "person {person} got name {version} after name {previous_version}");
        }
        ensure!(latest_versions == self.0, "the last names sent are {latest_versions:?}, expected {:?}", self.0);
        Ok(())
    }
}

pub struct Ldif {
    hr: Hr,
    names: NameVersions,
}

impl Ldif {
    pub fn new(harness: &mut TestHarness) -> Result<Self> {
        harness.write("hr.map", include_str!("../../../cli/starter/hr.map"));
        harness.write("hr.cfg", include_str!("../../../cli/starter/hr.cfg"));
        let settings = "[hr]\ndatabase = 'sqlite:hr.db'\nconfig = 'hr.cfg'\n[directory]\nurl = 'ldif:'\nmapping = 'hr.map'\nleavers = { max_percent = 100 }";
        harness.write(SETTINGS_FILE, settings);
        let hr = Hr::open(harness.folder().join("hr.db"))?.with_clock(harness.options().now);
        // Two people would get the same DN, so one is parked.
        for number in [PERSON_COUNT + 1, PERSON_COUNT + 2] {
            hr.hire(number, MARKER, &format!("{MARKER}x0x1"), &format!("{MARKER}@harbor.test"))?;
        }
        Ok(Self { hr, names: NameVersions([(0, 1)].into()) })
    }
}

#[async_trait(?Send)]
impl Scenario for Ldif {
    fn functions(&self) -> &'static [&'static str] {
        &["hr-extract", "hr-extract", "directory-import", "directory-import", "watchdog"]
    }

    fn servers<'a>(&'a self, _: &'a TestHarness) -> Vec<&'a Server> {
        Vec::new()
    }

    fn source_table(&self) -> Option<SourceTable> {
        Some(SourceTable { file: "hr.db", name: "per_people_f", faults: &[DatabaseFault::MissingTable] })
    }

    async fn generate_input(&mut self, harness: &TestHarness, rng: &mut Rng) -> Result<Vec<String>> {
        harness.platform().clock.advance(Duration::from_mins(rng.u64(..20)));
        for _ in 0..rng.u8(1..4) {
            let (person, name, is_first) = self.names.generate_name(rng);
            let mail = format!("{MARKER}{person}@harbor.test");
            if is_first { self.hr.hire(person, MARKER, &name, &mail) } else { self.hr.rename(person, &name, &mail) }?;
        }
        Ok(Vec::new())
    }

    async fn verify_end_state(&self, harness: &TestHarness) -> Result<()> {
        self.names.verify_order(
            read_text_files(harness, "outbox/ldif/")
                .await?
                .concat()
                .lines()
                .filter_map(|line| line.strip_prefix("sn: ")),
        )
    }
}

pub struct PeopleSoft {
    receiver: Receiver,
    names: NameVersions,
    /// Each person's job status: `A` for active, or `T` for terminated.
    statuses: BTreeMap<String, &'static str>,
    message_count: u32,
}

impl PeopleSoft {
    pub fn new(harness: &mut TestHarness) -> Result<Self> {
        let receiver = Receiver::start(harness.options())?;
        let http = format!("[clairvia.http]\nurl = '{}'\n{TIMEOUT_SETTING}", receiver.server().url());
        harness.write(SETTINGS_FILE, &format!("[clairvia]\ncontent_types = ['LIC']\nmessage_size = 2\n{http}"));
        Ok(Self { receiver, names: NameVersions::default(), statuses: BTreeMap::new(), message_count: 0 })
    }

    async fn put_message(&mut self, harness: &TestHarness, name: &str, content: String) {
        self.message_count += 1;
        harness
            .put(&format!("inbox/peoplesoft/{}", name.replace('.', &format!("-{:03}.", self.message_count))), content)
            .await;
    }
}

#[async_trait(?Send)]
impl Scenario for PeopleSoft {
    fn functions(&self) -> &'static [&'static str] {
        &["clairvia-sync", "clairvia-sync", "clairvia-release", "watchdog"]
    }

    fn servers<'a>(&'a self, _: &'a TestHarness) -> Vec<&'a Server> {
        vec![self.receiver.server()]
    }

    /// Each name is dated a day after the person's last, starting today. So most must wait for their day.
    async fn generate_input(&mut self, harness: &TestHarness, rng: &mut Rng) -> Result<Vec<String>> {
        if self.message_count == 0 {
            self.put_message(
                harness,
                "enrolment.csv",
                enrolment((1..=PERSON_COUNT).map(|person| format!("E{person}"))),
            )
            .await;
            let unreadable = Kind::Person.change(Row::person("E1", &[("A", MARKER, MARKER)]));
            self.put_message(harness, "unreadable.xml", unreadable).await;
        }
        if rng.u8(..3) == 0 {
            harness.platform().clock.advance(Duration::from_hours(24));
        }
        for _ in 0..rng.u8(1..4) {
            let (person, name, _) = self.names.generate_name(rng);
            let day =
                (harness.now() + Duration::from_hours(24) * (self.names.0[&person] - 1)).strftime("%F").to_string();
            let change =
                Kind::Person.change(Row::person(&format!("E{person}"), &[("A", &day, &name)]).with_action("C"));
            self.put_message(harness, "name.xml", change).await;
        }
        let (id, status) = (format!("E{}", rng.u32(1..=PERSON_COUNT)), if rng.bool() { "A" } else { "T" });
        let (day, sequence) = (harness.now().strftime("%F").to_string(), self.message_count.to_string());
        let key = [("EMPLID", id.as_str()), ("EMPL_RCD", "0")];
        let job = Row::new("JOB", &[key[0], key[1], ("EFFDT", &day), ("EFFSEQ", &sequence), ("EMPL_STATUS", status)]);
        let change = Kind::Workforce.change(Row::new("PER_ORG_ASGN", &key).with_children([job.with_action("A")]));
        self.put_message(harness, "job.xml", change).await;
        self.statuses.insert(id, status);
        Ok(Vec::new())
    }

    async fn generate_final_input(&mut self, harness: &TestHarness) -> Result<()> {
        harness.platform().clock.advance(Duration::from_hours(24 * 30));
        Ok(())
    }

    async fn verify_end_state(&self, harness: &TestHarness) -> Result<()> {
        let (files, mut keys, mut clairvia) =
            (read_text_files(harness, "outbox/clairvia/").await?, HashSet::new(), Clairvia::default());
        // A request may be repeated, with the same idempotency key.
        let posted = self.receiver.accepted().into_iter().filter(|request| keys.insert(request.key.clone()));
        ensure!(posted.map(|request| request.body).eq(files.iter().cloned()), "the receiver and the outbox differ");
        files.iter().try_for_each(|message| clairvia.take(message))?;
        let upserts = clairvia.received.iter().filter(|row| row.record == "NAMES" && row.action != "D");
        let names: Vec<&str> = upserts.map(|row| row.get("LAST_NAME")).collect();
        ensure!(names.iter().collect::<HashSet<_>>().len() == names.len(), "a name was sent twice");
        let held_names: Vec<&str> = clairvia.rows("NAMES").map(|row| row.get("LAST_NAME")).collect();
        let expected: Vec<_> =
            self.names.0.iter().map(|(person, version)| format!("{MARKER}x{person}x{version}")).collect();
        ensure!(held_names == expected, "Clairvia holds the names {held_names:?}, expected {expected:?}");
        let mut jobs: Vec<&Row> = clairvia.rows("JOB").collect();
        jobs.sort_by_key(|job| job.get("EFFSEQ").parse::<u32>().ok());
        let statuses: BTreeMap<_, _> =
            jobs.iter().map(|job| (job.get("EMPLID").to_owned(), job.get("EMPL_STATUS"))).collect();
        ensure!(
            statuses == self.statuses,
            "Clairvia holds the job statuses {statuses:?}, expected {:?}",
            self.statuses
        );
        self.names.verify_order(names)?;
        let counts = harness.counts("clairvia-sync").await;
        let expected = i64::from(PERSON_COUNT + self.message_count - 1);
        ensure!(
            (counts.received, counts.parked()) == (expected, 1),
            "the counts are {counts:?}, expected {expected} received and 1 parked"
        );
        Ok(())
    }
}
