//! Notices from NMS and CCB to Responsys.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tieline_sandbox::Storm;

use crate::Inputs;
use crate::harness::{BenchmarkHarness, Host, Job};
use crate::measure::{self, Usage};

/// Turns off customer contacts, which have their own benchmark.
pub const NO_CONTACTS: &str = "[notifications.types]\nOUT-START.customer_contact = false\n\
    OUT-UPDATE.customer_contact = false\nOUT-RESTORED.customer_contact = false\nBILL-READY.customer_contact = false\n";

fn build_storm(harness: &BenchmarkHarness, notices: u64) -> Storm {
    Storm::new(notices, Timestamp::now()).with_seed(harness.seed).with_templates(10)
}

pub fn run_storm(harness: &BenchmarkHarness, notices: u64) -> Result<Usage> {
    let storm = build_storm(harness, notices);
    harness.edit_settings(|settings| settings + NO_CONTACTS)?;
    storm.prepare(&harness.ccb, &harness.responsys);
    harness.nms.insert_all(storm.rows())?;
    let usage = harness.run(&["nms-upload", "link-channels", "responsys-send", "watchdog"])?;
    ensure!(harness.nms.count('N')? == 0, "rows are left unflagged");
    verify_sent_once(harness, notices).map(|()| usage)
}

pub fn run_bills(harness: &BenchmarkHarness, bills: u64) -> Result<Usage> {
    harness.edit_settings(|settings| settings + NO_CONTACTS)?;
    let posts = build_storm(harness, 0).with_bills(bills).bills().map(|bill| bill.json()).collect();
    let usage = harness.run_job(&Job { posts, ..Job::new(&["ccb-upload", "responsys-send", "watchdog"]) })?;
    verify_sent_once(harness, bills).map(|()| usage)
}

fn verify_sent_once(harness: &BenchmarkHarness, notices: u64) -> Result<()> {
    let counts = harness.responsys.counts();
    ensure!((counts.messages, counts.duplicates) == (notices, 0), "Responsys got {counts:?} for {notices} notices");
    Ok(())
}

/// Times `trace` and `status` after a storm, and prints the slowest of five runs for different customers.
pub fn measure_queries(inputs: Inputs) -> Result<()> {
    let (harness, notices) = (BenchmarkHarness::new(Host::Cli, inputs.seed)?, inputs.scale_count(1_000_000));
    let usage = run_storm(&harness, notices)?;
    println!("answers: {notices} notices, {:.0} a second; {usage}", usage.rate(notices));
    let (mut slowest, mut rng) = ([Duration::ZERO; 3], harness.create_rng());
    for _ in 0..5 {
        let account = build_storm(&harness, notices).account_id(rng.u64(..notices));
        let message = rng.u64(1..notices).to_string();
        for (slowest, arguments) in
            slowest.iter_mut().zip([&["trace", &account][..], &["trace", &message], &["status"]])
        {
            *slowest = measure::run(&mut harness.build_command(arguments))?.wall.max(*slowest);
        }
    }
    let [account, message, status] = slowest;
    println!("answers: trace by account {account:.0?}, by message {message:.0?}; status {status:.0?}");
    Ok(())
}
