//! PeopleSoft's full sync of people, the release of their future rows, and many rows for one person.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use jiff::ToSpan;
use serde_json::json;
use tieline_sandbox::peoplesoft::{Clairvia, Kind, Row, enrolment};
use tieline_shared::ledger::lease::LEASE_DURATION;

use crate::Inputs;
use crate::harness::{BenchmarkHarness, Host, Job};
use crate::measure::{self, Usage};

const MESSAGE_SIZE: u64 = 500;
const SYNC: &[&str] = &["clairvia-sync"];
const OUTBOX: &str = "files/outbox/clairvia";
const FUTURE: &str = "2999-01-01";
/// How many people `one-person` repeats its input for, so that the smaller run lasts many clock ticks.
const REPETITIONS: u32 = 20;
/// The limit on the CPU ratio for ten times the rows.
const MAX_CPU_RATIO: f64 = 15.0;

/// Enrols people, and leaves their full sync in the inbox. Each has a past, a current and a future name.
fn prepare_sync(harness: &BenchmarkHarness, people: u64) -> Result<()> {
    let mut ids: Vec<String> = (0..people).map(|number| format!("E{number:07}")).collect();
    harness.create_rng().shuffle(&mut ids);
    harness.write("tieline.toml", format!("[clairvia]\ncontent_types = [\"LIC\"]\nmessage_size = {MESSAGE_SIZE}"))?;
    harness.write("files/inbox/peoplesoft/enrolment.csv", enrolment(&ids))?;
    harness.run(SYNC)?;
    let names = [("", "2001-01-01", "Past"), ("", "2020-01-01", "Current"), ("", FUTURE, "Future")];
    let mut file = BufWriter::new(File::create(harness.path("files/inbox/peoplesoft/people.xml"))?);
    Kind::Person.full(ids.iter().map(|id| Row::person(id, &names))).try_for_each(|part| write!(file, "{part}"))?;
    Ok(file.flush()?)
}

/// Checks that every person has this name in Clairvia, and that `arrivals` names arrived for each.
fn verify_names(harness: &BenchmarkHarness, people: u64, name: &str, arrivals: u64) -> Result<Clairvia> {
    let mut clairvia = Clairvia::default();
    harness.list_files(OUTBOX)?.iter().try_for_each(|file| clairvia.take(&fs::read_to_string(file)?))?;
    let match_count = clairvia.rows("NAMES").filter(|row| row.get("LAST_NAME") == name).count() as u64;
    let arrival_count = clairvia.arrivals("NAMES") as u64;
    ensure!(
        match_count == people && arrival_count == people * arrivals,
        "{arrival_count} names arrived, and {match_count} of {people} are {name}"
    );
    Ok(clairvia)
}

pub fn run_full_sync(harness: &BenchmarkHarness, people: u64) -> Result<Usage> {
    prepare_sync(harness, people)?;
    let usage = harness.run(SYNC)?;
    verify_names(harness, people, "Current", 1).map(|_| usage)
}

/// Each release also withdraws the name before, so three rows arrive for each person in all.
pub fn run_release(harness: &BenchmarkHarness, people: u64) -> Result<Usage> {
    run_full_sync(harness, people)?;
    let usage = harness.run_job(&Job { event: json!({ "as_of": FUTURE }), ..Job::new(&["clairvia-release"]) })?;
    verify_names(harness, people, "Future", 3).map(|_| usage)
}

/// The first run is killed when a third of the people have been sent.
pub fn measure_resumed_sync(inputs: Inputs) -> Result<()> {
    let (harness, people) = (BenchmarkHarness::new(Host::Cli, inputs.seed)?, inputs.scale_count(100_000));
    prepare_sync(&harness, people)?;
    let messages = || fs::read_dir(harness.path(OUTBOX)).map_or(0, Iterator::count) as u64;
    let should_kill = || messages() > people / MESSAGE_SIZE / 3;
    let killed = measure::signal_when(&mut harness.build_command(&["run", SYNC[0]]), "-KILL", should_kill)?;
    let before = messages();
    ensure!(before <= people / MESSAGE_SIZE, "the run ended before it could be killed");
    // The dead process still holds its lease.
    std::thread::sleep(LEASE_DURATION);
    let (resumed, clairvia) = (harness.run(SYNC)?, verify_names(&harness, people, "Current", 1)?);
    ensure!(clairvia.shape.replace('d', "") == "HT", "the messages were {}", clairvia.shape);
    ensure!(clairvia.arrivals("PERSON") as u64 == people, "a person was sent twice");
    println!("clairvia-resume: {people} people, killed after {before} messages: {killed}; resumed: {resumed}");
    Ok(())
}

/// Processes one file for each person, of `row_count` transactions that each add one `JOB` row.
fn run_job_history(inputs: Inputs, row_count: usize) -> Result<Usage> {
    let harness = BenchmarkHarness::new(Host::Cli, inputs.seed)?;
    let ids: Vec<String> = (0..inputs.scale_count(REPETITIONS).max(1)).map(|index| format!("E{index}")).collect();
    harness.write("tieline.toml", "[clairvia]")?;
    harness.write("files/inbox/peoplesoft/enrolment.csv", enrolment(&ids))?;
    harness.run(SYNC)?;
    let mut dates: Vec<_> = jiff::civil::date(2001, 1, 1).series(1.day()).take(row_count).collect();
    harness.create_rng().shuffle(&mut dates);
    for id in &ids {
        let rows = dates.iter().map(|date| Row::assignment(id, "0", &[("A", &date.to_string(), "0", "WARD")]));
        harness.write(&format!("files/inbox/peoplesoft/{id}.xml"), Kind::Workforce.changes(rows))?;
    }
    let (usage, mut clairvia) = (harness.run(SYNC)?, Clairvia::default());
    harness.list_files(OUTBOX)?.iter().try_for_each(|file| clairvia.take(&fs::read_to_string(file)?))?;
    let (counts, expected) = ((clairvia.rows("JOB").count(), clairvia.arrivals("JOB")), ids.len() * row_count);
    ensure!(counts == (expected, expected), "JOB rows held and received are {counts:?}, expected {expected} of each");
    println!("one-person: {row_count} transactions for each of {} people: {usage}", ids.len());
    Ok(usage)
}

/// Compares the CPU time of 500 and 5,000 transactions for one person. `--scale` changes only the repetitions.
pub fn measure_one_person(inputs: Inputs) -> Result<()> {
    let (small, large) = (run_job_history(inputs, 500)?, run_job_history(inputs, 5000)?);
    let ratio = large.cpu.div_duration_f64(small.cpu);
    println!("one-person: 10 times the rows cost {ratio:.1} times the CPU");
    ensure!(ratio < MAX_CPU_RATIO, "the CPU ratio is {ratio:.1}; the limit is {MAX_CPU_RATIO}");
    Ok(())
}
