//! Delivery results and unsubscribes, from Responsys to CCB.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tieline_sandbox::responsys::{CedExport, Channel, Event, EventType, UnsubscribeExport, UnsubscribeRow};
use tieline_sandbox::{Options, Responsys, Storm};

use crate::Inputs;
use crate::harness::{BenchmarkHarness, Host};
use crate::measure::{self, Usage};

const CONTACTS: &[&str] = &["ced-dispatch", "customer-contact"];

/// A SENT export for messages that the ledger has never seen, so that every row also adds an entry.
fn write_export(harness: &BenchmarkHarness, rows: u64) -> Result<()> {
    let (now, mut rng) = (Timestamp::now(), harness.create_rng());
    let events = (0..rows).map(|row| {
        let customer_id = format!("{:032x}||OUT-START|{:010}", rng.u128(..), rng.u32(..));
        Event::new(customer_id, 5_000_000_000 + row as i64, format!("person{}@example.com", rng.u32(..)), now)
    });
    CedExport::new(EventType::Sent, "10000", now).write_pair(&harness.create_directory("files/inbox/ced")?, events)?;
    Ok(())
}

fn verify_contact_calls(harness: &BenchmarkHarness, calls: u64) -> Result<()> {
    let counts = harness.ccb.contact_counts();
    ensure!((counts.puts, counts.repeats) == (calls, 0), "CCB counts {counts:?}, expected {calls} calls");
    Ok(())
}

pub fn run_ced(harness: &BenchmarkHarness, rows: u64) -> Result<Usage> {
    write_export(harness, rows)?;
    let usage = harness.run(CONTACTS)?;
    verify_contact_calls(harness, rows).map(|()| usage)
}

/// The first run is interrupted near the file's end, and a second finishes it.
pub fn measure_resumed_export(inputs: Inputs) -> Result<()> {
    let (harness, rows) = (BenchmarkHarness::new(Host::Cli, inputs.seed)?, inputs.scale_count(5_000_000));
    write_export(&harness, rows)?;
    let puts = || harness.ccb.contact_counts().puts;
    let first = measure::run_until(&mut harness.build_command(&["up", "--until-idle"]), || puts() >= rows * 97 / 100)?;
    let before = puts();
    let second = harness.run(CONTACTS)?;
    ensure!(before < rows, "the file was finished before the interruption; use a larger one");
    verify_contact_calls(&harness, rows)?;
    println!("ced-resume: {before} of {rows} rows, {:.0} a second; {first}", first.rate(before));
    println!("ced-resume: the other {}, with no call repeated; {second}", rows - before);
    Ok(())
}

pub fn run_unsubscribes(harness: &BenchmarkHarness, rows: u64) -> Result<Usage> {
    let now = Timestamp::now();
    let storm = Storm::new(rows, now).with_seed(harness.seed);
    storm.prepare(&harness.ccb, &harness.responsys);
    let preferences = storm.preferences();
    let unsubscribe_rows = (0..rows).filter_map(|index| {
        let account = storm.account_id(index);
        let contact = preferences(&account, "OUT-START")?.contacts.pop()?;
        Some(UnsubscribeRow::new(index, &account, &contact, "OUT-START", now))
    });
    UnsubscribeExport::encoded()
        .write_zip(&harness.create_directory("files/inbox/unsubscribe")?.join("Unsubscribe.zip"), unsubscribe_rows)?;
    let (usage, counts) = (harness.run(&["unsubscribe"])?, harness.ccb.unsubscribe_counts());
    ensure!((counts.calls, counts.done) == (rows, rows), "CCB got {counts:?} for {rows} rows");
    Ok(usage)
}

/// A storm's round trip as Lambda binaries: to Responsys, to pending contacts in CCB, and back as CED exports.
pub fn run_round_trip(harness: &BenchmarkHarness, notices: u64) -> Result<Usage> {
    // This one keeps its messages, to export them.
    let (responsys, now) = (Responsys::start(Options { count_only: false, ..harness.options() })?, Timestamp::now());
    responsys.set_calls_per_minute(1_000_000);
    harness.edit_settings(|settings| settings.replace(&harness.responsys.url(), &responsys.url()))?;
    let storm = Storm::new(notices, now).with_seed(harness.seed).with_templates(10);
    storm.prepare(&harness.ccb, &responsys);
    harness.nms.insert_all(storm.rows())?;
    let all = [&["nms-upload", "link-channels", "responsys-send", "pending-file", "watchdog"], CONTACTS].concat();
    harness.run(&all)?;
    for (kind, channel) in [(EventType::Sent, Channel::Email), (EventType::SmsSent, Channel::Sms)] {
        CedExport::new(kind, "10000", now)
            .write_pair(&harness.create_directory("files/inbox/ced")?, responsys.events(channel))?;
    }
    let usage = harness.run(&all)?;
    verify_contact_calls(harness, 2 * notices).map(|()| usage)
}

/// Prints what AWS would bill for a [`run_round_trip`], for this build and any baseline.
pub fn measure_cost(inputs: Inputs) -> Result<()> {
    let notices = inputs.scale_count(40_000);
    for baseline in [None].into_iter().chain(inputs.baseline.map(Some)) {
        let harness = BenchmarkHarness::new(Host::Lambda, inputs.seed)?.with_baseline(baseline);
        run_round_trip(&harness, notices)?;
        // The watchdog logs and folds the last batches.
        harness.run(&["watchdog"])?;
        let (lines, scale) =
            (harness.cloud.as_ref().context("there is no stack")?.bill().lines(), 1e6 / notices as f64);
        let label = if baseline.is_some() { "baseline cost" } else { "cost" };
        for (name, used, dollars) in lines {
            println!("{label}: {:>10.0} {name:<26} ${:.2}", used as f64 * scale, dollars * scale);
        }
        let total = lines.iter().map(|(.., dollars)| dollars * scale).sum::<f64>();
        println!("{label}: ${total:.2} for a million deliveries, from {notices} counted");
    }
    Ok(())
}
