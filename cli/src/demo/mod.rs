//! `tieline demo` and `tieline sandbox`.

mod clairvia;
mod directory;
mod environment;
mod hcm;
mod object_changes;
mod results;
mod storm;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use tieline_sandbox::Storm;
use tieline_shared::ledger::totals;
use tieline_shared::runtime::RunHandle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::output::{self, Output, count, table};
use crate::overview::FlowCountsView;
use crate::scheduler::{self, Until};
use crate::site::{Access, Site};
use environment::DemoEnvironment;

#[derive(clap::Args)]
pub struct Arguments {
    /// The directory to leave behind; an earlier demo's is replaced
    #[arg(default_value = "tieline-demo")]
    dir: PathBuf,
    /// How many outage notices the storm brings
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(200..=1_000_000))]
    notices: u32,
}

#[derive(clap::Args)]
pub struct SandboxArguments {
    /// The directory for the settings; an earlier sandbox's or demo's is reused
    #[arg(default_value = "tieline-sandbox")]
    dir: PathBuf,
    /// How many outage notices to add to the NMS table
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=5_000_000))]
    notices: u32,
}

/// A count from tieline's ledger, and the same count from a fake system.
#[derive(Serialize)]
struct Comparison {
    what: &'static str,
    tieline: i64,
    #[serde(rename = "stand_in")]
    fake_count: i64,
}

impl Comparison {
    fn new(what: &'static str, tieline: i64, fake_count: impl TryInto<i64>) -> Self {
        Self { what, tieline, fake_count: fake_count.try_into().unwrap_or(i64::MAX) }
    }
}

fn print_progress(line: &str) {
    eprintln!("{line}");
}

/// Runs the flows until nothing is due.
async fn run_until_idle(site: &Site, what: &str, records: u64) -> Result<()> {
    let run_handle = RunHandle::default();
    let scheduled = scheduler::run(watch::channel(site.clone()).1, Until::Idle, &run_handle);
    let errors =
        output::run_with_progress(output::progress(what, Some(records)), || run_handle.progress(), scheduled).await?;
    ensure!(errors.is_empty(), "flows failed: {errors:?}");
    Ok(())
}

pub async fn demo(base: &Path, arguments: Arguments, out: Output) -> Result<bool> {
    let directory = base.join(&arguments.dir);
    let environment = DemoEnvironment::recreate(&directory)?;
    let site = Site::open(&directory, Access::Work)?;
    site.validate_settings()?;
    let (mut comparisons, account) = storm::run_scenario(&site, &environment, arguments.notices).await?;
    comparisons.extend(results::run_scenario(&site, &environment).await?);
    comparisons.extend(hcm::run_scenario(&site, &environment).await?);
    comparisons.extend(object_changes::run_scenario(&site, &environment).await?);
    comparisons.extend(clairvia::run_scenario(&site).await?);
    comparisons.extend(directory::run_scenario(&site, &environment).await?);

    // The watchdog stores the count snapshots that the console plots.
    site.invoke(&watchdog::SPEC, json!({}), &RunHandle::default()).await?;
    let counts = totals::read(&site.platform).await?;
    let flows: Vec<_> =
        crate::FUNCTIONS.iter().filter_map(|spec| Some((spec.name, counts.0.get(spec.name)?))).collect();
    let totals_match = comparisons.iter().all(|comparison| comparison.tieline == comparison.fake_count)
        && flows.iter().all(|(_, counts)| counts.waiting() == 0);
    let flow_counts: serde_json::Map<_, _> =
        flows.iter().map(|(name, counts)| (name.to_string(), json!(FlowCountsView::of(counts)))).collect();
    let dir = output::format_directory(&directory);
    print_progress(&format!(
        "\nTo explore:\n  tieline -C {dir} trace {account}\n  tieline -C {dir} parked list\n  tieline -C {dir} console\n  ls {dir}/files/mail\n"
    ));
    out.print(&json!({ "flows": flow_counts, "comparisons": comparisons, "adds_up": totals_match }), || {
        let flows = flows
            .iter()
            .map(|(name, counts)| [name.to_string()].into_iter().chain(FlowCountsView::of(counts).cells()).collect());
        let comparison_rows = comparisons
            .iter()
            .map(|comparison| vec![comparison.what.into(), count(comparison.tieline), count(comparison.fake_count)]);
        let summary = if totals_match {
            "Every record is accounted for, and nobody was told twice."
        } else {
            "THE TOTALS DO NOT AGREE."
        };
        let flows = table(&[&["FUNCTION"][..], &FlowCountsView::HEADER].concat(), flows);
        format!("{flows}\n{}\n{summary}", table(&["", "TIELINE", "STAND-IN"], comparison_rows))
    })?;
    Ok(totals_match)
}

pub async fn sandbox(base: &Path, arguments: SandboxArguments, out: Output) -> Result<bool> {
    let directory = base.join(&arguments.dir);
    let environment = DemoEnvironment::resume(&directory)?;
    let storm = Storm::new(arguments.notices.into(), jiff::Timestamp::now());
    storm.prepare(&environment.ccb, &environment.responsys);
    environment.nms.insert_all(storm.rows())?;
    // Install the handler before printing the addresses, so that an early Ctrl-C still prints the summary.
    let mut interrupts = signal(SignalKind::interrupt())?;
    let addresses = environment.addresses();
    out.print(&json!({ "folder": directory, "systems": addresses }), || {
        let rows = addresses.iter().map(|(system, address)| vec![system.to_string(), address.clone()]);
        format!(
            "{}\nRun `tieline -C {} up` beside this. Ctrl-C stops the stand-ins.",
            table(&["SYSTEM", "ADDRESS"], rows),
            output::format_directory(&directory)
        )
    })?;
    interrupts.recv().await;
    let counts = environment.responsys.counts();
    print_progress(&format!(
        "Responsys accepted {} messages in {} calls; {} were duplicates.",
        counts.messages, counts.calls, counts.duplicates
    ));
    Ok(true)
}
