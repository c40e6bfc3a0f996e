//! HCM's Atom feeds and Object Change extracts.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tieline_sandbox::Hcm;
use tieline_sandbox::hcm::Entry;
use tieline_sandbox::hcm_extracts::Extracts;
use tieline_shared::hr::change::Change;
use tieline_tests::harness::login;

use crate::harness::BenchmarkHarness;
use crate::measure::Usage;

/// One run reads a day's backlog, of which half shares one timestamp.
pub fn run_feed(harness: &BenchmarkHarness, entries: u64) -> Result<Usage> {
    let (hcm, mut rng, start) =
        (Hcm::start(harness.options())?, harness.create_rng(), Timestamp::now() - Duration::from_hours(24));
    let mut time = || start + Duration::from_secs(if rng.bool() { 40_000 } else { rng.u64(1..80_000) });
    hcm.publish("employee/empupdate", (0..entries).map(|number| Entry::new(number, time())));
    let feed = format!("[hcm.feeds.updates]\npath = \"employee/empupdate\"\nstart = \"{start}\"");
    harness.write("tieline.toml", format!("[hcm]\nurl = \"{}\"\n{}\n{feed}", hcm.url(), login()))?;
    let (usage, mut ids) = (harness.run(&["hcm-atom"])?, HashSet::new());
    check_outbox(harness, entries, |_, change| ids.insert(change.id)).map(|()| usage)
}

/// The files hold the newest change first, so all must be sorted.
pub fn run_extract(harness: &BenchmarkHarness, changes: u64) -> Result<Usage> {
    let (extracts, start) = (Extracts::new(harness.options()), Timestamp::now() - Duration::from_hours(5));
    let server = extracts.serve()?;
    extracts.generate(changes, start + Duration::from_hours(1));
    let settings = format!(
        "[hcm]\nurl = \"{}\"\n[hcm.object_changes]\nstart = \"{start}\"\nwait = \"5m\"\nobjects = \"Phone\"\n\
         attributes = {{ Phone = \"*\" }}\n{}",
        server.url(),
        extracts.oauth_settings(&server.url())
    );
    harness.write("tieline.toml", settings)?;
    let usage = harness.run(&["hcm-object-changes"])?;
    check_outbox(harness, changes, |index, change| change.keys.get("PhoneId") == Some(&index.to_string()))
        .map(|()| usage)
}

fn check_outbox(
    harness: &BenchmarkHarness,
    expected: u64,
    mut is_expected: impl FnMut(u64, Change) -> bool,
) -> Result<()> {
    let mut found = 0;
    for file in harness.list_files("files/outbox/hcm")? {
        for line in BufReader::new(File::open(file)?).lines() {
            ensure!(is_expected(found, serde_json::from_str(&line?)?), "change {found} is repeated or out of order");
            found += 1;
        }
    }
    ensure!(found == expected, "the outbox holds {found} of {expected} changes");
    Ok(())
}
