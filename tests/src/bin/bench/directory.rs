//! From HR's tables to a directory.

use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tieline_sandbox::Hr;
use tieline_tests::servers::Slapd;

use crate::Inputs;
use crate::harness::{BenchmarkHarness, Host};
use crate::measure::{self, Usage};

const MAPPING: &str = include_str!("../../../../cli/starter/hr.map");
const HR_SETTINGS: &str = "[hr]\ndatabase = 'sqlite:hr.db'\nconfig = 'hr.cfg'\n";
const RECONCILE_RUN_COUNT: usize = 5;

fn build_name_generator(harness: &BenchmarkHarness) -> impl FnMut() -> String {
    let mut rng = harness.create_rng();
    move || (0..8).map(|_| rng.lowercase()).collect()
}

/// Fills `hr.db` with `people`, and writes the mapping and the agent's configuration.
fn create_hr(harness: &BenchmarkHarness, people: u64) -> Result<Hr> {
    let (hr, mut name) = (Hr::open(harness.path("hr.db"))?, build_name_generator(harness));
    for number in 1..=people as u32 {
        hr.hire(number, &name(), &name(), &format!("{}{number}@harbor.test", name()))?;
    }
    harness.write("hr.map", MAPPING)?;
    harness.write("hr.cfg", include_str!("../../../../cli/starter/hr.cfg"))?;
    Ok(hr)
}

pub fn run_extract(harness: &BenchmarkHarness, people: u64) -> Result<Usage> {
    let _hr = create_hr(harness, people)?;
    harness.write("tieline.toml", format!("{HR_SETTINGS}[directory]\nurl = 'ldif:'\nmapping = 'hr.map'"))?;
    let usage = harness.run(&["hr-extract"])?;
    let extract = fs::read_to_string(harness.list_files("files/inbox/hr")?.first().context("there is no extract")?)?;
    let found = extract.matches("@harbor.test").count() as u64;
    ensure!(found == people, "the extract holds {found} of {people} people");
    Ok(usage)
}

/// A first load of an OpenLDAP that syncs each write.
pub fn run_import(harness: &BenchmarkHarness, people: u64) -> Result<Usage> {
    load_people(harness, &Slapd::start(true)?, people)
}

fn load_people(harness: &BenchmarkHarness, slapd: &Slapd, people: u64) -> Result<Usage> {
    let mut name = build_name_generator(harness);
    let person = |number| {
        let (first, last, city) = (name(), name(), name());
        format!(
            "EmployeeNumber: {number}\nFirstName: {first}\nLastName: {last}\nEMail: {last}{number}@harbor.test\nCity: {city}\n\n"
        )
    };
    let port: u16 = slapd.url.rsplit(':').next().unwrap_or_default().parse()?;
    harness.write(
        "tieline.toml",
        slapd.settings().replace(&format!(":{port}"), &format!(":{}", harness.get_client_port(port)?)),
    )?;
    harness.write("hr.map", MAPPING)?;
    harness.write("files/inbox/hr/people.dat", (0..people).map(person).collect::<String>())?;
    let usage = harness.run(&["directory-import"])?;
    let loaded = harness.runtime.block_on(slapd.versions())?.len() as u64;
    ensure!(
        loaded == people && harness.list_files("files/inbox/hr")?.is_empty(),
        "{loaded} of {people} people were loaded"
    );
    Ok(usage)
}

/// Loads people, has `ldapadd` load the same entries into another server, and imports the file again.
pub fn compare_with_ldapadd(inputs: Inputs) -> Result<()> {
    let (harness, slapd, people) =
        (BenchmarkHarness::new(Host::Cli, inputs.seed)?, Slapd::start(true)?, inputs.scale_count(50_000));
    let import = || anyhow::Ok((load_people(&harness, &slapd, people)?, harness.runtime.block_on(slapd.versions())?));
    let ((first, loaded), (second, reloaded)) = (import()?, import()?);
    ensure!(loaded == reloaded, "the second import wrote to the directory");

    let mut ldif = String::new();
    for entry in harness.runtime.block_on(slapd.search("(objectClass=person)"))? {
        ldif += &format!("\ndn: {}\n", entry.dn);
        for (name, values) in entry.attrs.iter().filter(|(name, _)| !name.starts_with("entry")) {
            ldif.extend(values.iter().map(|value| format!("{name}: {value}\n")));
        }
    }
    let other = Slapd::start(true)?;
    let reference = measure::run(&mut other.ldapadd(&ldif)?)?;
    println!("ldapadd: we load {people} people at {:.0} a second; {first}", first.rate(people));
    println!("ldapadd: it loads the same entries at {:.0} a second; {reference}", reference.rate(people));
    println!("ldapadd: we import them again, with no writes, at {:.0} a second; {second}", second.rate(people));
    Ok(())
}

/// Loads people from HR, and times `reconcile` and `ldapsearch` in turn. Then checks that `reconcile` finds a change.
pub fn compare_reconcile_with_ldapsearch(inputs: Inputs) -> Result<()> {
    let (harness, slapd, people) =
        (BenchmarkHarness::new(Host::Cli, inputs.seed)?, Slapd::start(false)?, inputs.scale_count(100_000));
    let hr = create_hr(&harness, people)?;
    harness.write("tieline.toml", format!("time_zone = 'UTC'\n{HR_SETTINGS}{}", slapd.settings()))?;
    harness.run(&["hr-extract"])?;
    harness.run(&["directory-import"])?;
    let listing = String::from_utf8(slapd.build_ldapsearch().stdout(Stdio::piped()).output()?.stdout)?;
    let entry_count = listing.lines().filter(|line| line.starts_with("dn:")).count() as u64;
    ensure!(entry_count == people, "ldapsearch lists {entry_count} of {people} people");

    let (mut searches, mut reconciles) = (Vec::new(), Vec::new());
    for _ in 0..RECONCILE_RUN_COUNT {
        searches.push(measure::run(&mut slapd.build_ldapsearch())?);
        reconciles.push(measure::run(&mut harness.build_command(&["reconcile"]))?);
    }
    let [search, reconcile] = [searches, reconciles].map(|mut runs| {
        runs.sort_by_key(|usage| usage.wall);
        runs.swap_remove(RECONCILE_RUN_COUNT / 2)
    });

    hr.change_address(1, &[("town_or_city", "Cove")])?;
    let report: Value = serde_json::from_slice(&harness.build_command(&["--json", "reconcile"]).output()?.stdout)?;
    let is_found = report["findings"].as_array().is_some_and(|findings| findings.len() == 1);
    ensure!(is_found && report["people"] == people, "expected 1 finding among {people} people: {report}");
    println!("reconcile: ldapsearch of {people} people, median of {RECONCILE_RUN_COUNT}: {search}");
    println!("reconcile: {:.2} times as long: {reconcile}", reconcile.wall.div_duration_f64(search.wall));
    Ok(())
}
