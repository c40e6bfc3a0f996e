//! Every flow, at its base size and ten times that, on each host and beside its peers.

use std::path::Path;

use anyhow::Result;

use crate::harness::{BenchmarkHarness, CALLERS, Host, ORACLE_LATENCY, STATE_LATENCY};
use crate::measure::Usage;
use crate::{Inputs, clairvia, directory, hcm, notices, results, sftp};

pub struct Flow {
    pub name: &'static str,
    /// The number of records in a typical run.
    base_count: u32,
    /// Generates the given number of records, processes them on the harness's host, and fails unless each arrived once.
    run: fn(&BenchmarkHarness, u64) -> Result<Usage>,
    has_peers: bool,
    /// The seconds that a record must wait for remote systems, given the limit on calls in flight.
    wait_seconds: f64,
}

/// A record's share of a call to an Oracle system, of which `in_flight` are made at once for `records` each.
const fn get_oracle_wait(in_flight: u32, records: u32) -> f64 {
    ORACLE_LATENCY.as_secs_f64() / (in_flight * records) as f64
}

/// A record's share of the latency of `count` writes to the state table, of which 128 are in flight.
const fn get_write_wait(count: u32) -> f64 {
    STATE_LATENCY.as_secs_f64() * count as f64 / 128.0
}

const fn define_flow(
    name: &'static str,
    base_count: u32,
    run: fn(&BenchmarkHarness, u64) -> Result<Usage>,
    wait_seconds: f64,
) -> Flow {
    Flow { name, base_count, run, has_peers: false, wait_seconds }
}

const STORM: Flow = Flow { has_peers: true, ..define_flow("storm", 20_000, notices::run_storm, get_write_wait(2)) };

pub const FLOWS: [Flow; 11] = [
    STORM,
    // A request is stored in seven steps, each of which wait_seconds for the one before.
    define_flow("bills", 2_000, notices::run_bills, 7.0 * STATE_LATENCY.as_secs_f64() / CALLERS as f64),
    Flow { has_peers: true, ..define_flow("ced", 30_000, results::run_ced, get_oracle_wait(32, 1)) },
    define_flow("unsubscribe", 5_000, results::run_unsubscribes, get_oracle_wait(32, 1)),
    // A file at a time, to keep their order: it is opened, read, checked and renamed in ten round trips.
    define_flow("sftp-bridge", 20, sftp::run_pull, 10.0 * get_oracle_wait(1, 1)),
    define_flow("hcm-atom", 5_000, hcm::run_feed, get_oracle_wait(1, 500) + get_write_wait(2)),
    define_flow("hcm-object-changes", 20_000, hcm::run_extract, get_write_wait(1)),
    define_flow("hr-extract", 3_000, directory::run_extract, 0.0),
    define_flow("directory-import", 3_000, directory::run_import, get_oracle_wait(64, 1)),
    define_flow("clairvia-sync", 5_000, clairvia::run_full_sync, get_write_wait(3)),
    define_flow("clairvia-release", 5_000, clairvia::run_release, get_write_wait(3)),
];

/// Compares the command with Node at the two sizes of the storm targets.
pub fn measure_large_storms(inputs: Inputs) -> Result<()> {
    let measure = |count| STORM.compare(Host::Cli, &[Host::Node(STORM.name)], inputs.scale_count(count), inputs);
    [200_000, 1_000_000].into_iter().try_for_each(measure)
}

impl Flow {
    /// Runs the flow once, on the binaries in `baseline` if that is given, and prints a row of results.
    fn measure(&self, host: Host, records: u64, seed: u64, baseline: Option<&Path>) -> Result<Usage> {
        let usage = (self.run)(&BenchmarkHarness::new(host, seed)?.with_baseline(baseline), records)?;
        let (label, rate) = (if baseline.is_some() { "baseline" } else { host.label() }, usage.rate(records));
        let cpu = usage.cpu.as_secs_f64() * 1e6 / records as f64;
        let busiest = usage.busiest_key.as_ref().map_or(String::new(), |(writes, partition)| {
            format!("  busiest key: {writes} writes in {:.1?} ({partition})", usage.wall)
        });
        let (name, peak) = (self.name, usage.peak_kib.div_ceil(1024));
        println!("{name:<18} {records:>7} {label:<8} {rate:>7.0}/s {cpu:>7.1} µs CPU each {peak:>4} MiB{busiest}");
        Ok(usage)
    }

    /// Measures this build on `host`, then each of `peers` and any baseline, and prints the ratios.
    fn compare(&self, host: Host, peers: &[Host], records: u64, inputs: Inputs) -> Result<()> {
        let ours = self.measure(host, records, inputs.seed, None)?;
        let baseline = inputs.baseline.map(|directory| (host, Some(directory)));
        for (other_host, directory) in peers.iter().map(|&peer| (peer, None)).chain(baseline) {
            let other = self.measure(other_host, records, inputs.seed, directory)?;
            let (rate, cpu) = (other.wall.div_duration_f64(ours.wall), ours.cpu.div_duration_f64(other.cpu));
            println!("{:<26} this build has {rate:.2} times that rate, with {cpu:.2} times that CPU", "");
        }
        Ok(())
    }

    fn compare_at_both_sizes(&self, host: Host, peers: &[Host], inputs: Inputs) -> Result<()> {
        let measure = |factor| self.compare(host, peers, inputs.scale_count(factor * self.base_count), inputs);
        [1, 10].into_iter().try_for_each(measure)
    }

    pub fn measure_cli(&self, inputs: Inputs) -> Result<()> {
        let peers = [Host::Node(self.name), Host::Python(self.name)];
        self.compare_at_both_sizes(Host::Cli, if self.has_peers { &peers } else { &[] }, inputs)
    }

    pub fn measure_lambda(&self, inputs: Inputs) -> Result<()> {
        self.compare_at_both_sizes(Host::Lambda, &[], inputs)
    }

    /// The allowed rate is the one that the calls in flight permit, or else the rate without latency if that is lower.
    pub fn measure_with_latency(&self, inputs: Inputs) -> Result<()> {
        let records = inputs.scale_count(self.base_count).min((20.0 / self.wait_seconds) as u64);
        let local = self.measure(Host::Lambda, records, inputs.seed, None)?;
        let delayed = self.measure(Host::LambdaWithLatency, records, inputs.seed, None)?;
        let (allowed, bound) = match self.wait_seconds.recip() {
            calls if calls < local.rate(records) => (calls, "its calls in flight allow"),
            _ => (local.rate(records), "it reaches without latency"),
        };
        println!("{:<26} {:.0}% of the {allowed:.0}/s that {bound}", "", 100.0 * delayed.rate(records) / allowed);
        let busy = 100.0 * delayed.cpu.div_duration_f64(delayed.wall);
        println!("{:<26} {}; CPU: {busy:.0}% of a core", "", delayed.timeline.describe(delayed.wall));
        Ok(())
    }

    pub fn measure_start_up(&self, inputs: Inputs) -> Result<()> {
        let run = if self.name == "storm" { results::run_round_trip } else { self.run };
        run(&BenchmarkHarness::new(Host::ColdStart, inputs.seed)?, 10).map(drop)
    }
}
