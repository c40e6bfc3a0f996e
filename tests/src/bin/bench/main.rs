//! The benchmarks. They run the release binaries beside this one against the fakes, on generated inputs, and
//! fail if the fakes' own counts show that any work was lost or repeated.

mod clairvia;
mod cloud;
mod directory;
mod flows;
mod harness;
mod hcm;
mod latency_proxy;
mod measure;
mod notices;
mod quota;
mod results;
mod sftp;
mod start_up;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};

use flows::{FLOWS, Flow};

#[derive(Parser)]
struct Arguments {
    /// Which benchmarks to run; all, if none is named
    benchmarks: Vec<Benchmark>,
    /// Only this flow, in the benchmarks of every flow
    #[arg(long, value_parser = PossibleValuesParser::new(FLOWS.map(|flow| flow.name)))]
    flow: Vec<String>,
    /// Multiplies the size of every input
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Repeats the inputs of an earlier run
    #[arg(long)]
    seed: Option<u64>,
    /// A directory with another build's binaries, to run on the same inputs in `storm`, `cli`, `lambda` and `cost`
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// Every flow through the command, at its base size and ten times that, beside Node and Python where it has peers
    Cli,
    /// Storms of 200,000 and a million through the command, beside Node
    Storm,
    /// Every flow as Lambda binaries, at both sizes
    Lambda,
    /// Every flow as Lambda binaries, with 50 ms on each call to an Oracle system and 5 ms on each to the state table
    Latency,
    /// Every function from the start of its process to the end of its first invocation, beside Python
    StartUp,
    /// A storm at Responsys's real quota, with urgent notices behind it
    Quota,
    /// The same, with 3 trigger calls in 10 failing
    QuotaFaults,
    /// What AWS bills for a storm's requests, through to the contacts in CCB
    Cost,
    /// A storm of a million, and then `trace` and `status`
    Answers,
    /// A CED zip of 5 million rows to CCB, interrupted near its end and resumed
    CedResume,
    /// A PeopleSoft full sync of 100,000 people, killed part way and resumed
    ClairviaResume,
    /// 500 and 5,000 one-row PeopleSoft transactions for one person; fails at 15 times the CPU
    OnePerson,
    /// 50,000 people into OpenLDAP, beside `ldapadd`, and again with no writes
    Ldapadd,
    /// `reconcile` of 100,000 people in OpenLDAP, beside a paged `ldapsearch` of them
    Reconcile,
}

/// The parameters of one run.
#[derive(Clone, Copy)]
struct Inputs<'a> {
    scale: f64,
    seed: u64,
    baseline: Option<&'a Path>,
}

impl Inputs<'_> {
    fn scale_count(self, base_count: u32) -> u64 {
        (f64::from(base_count) * self.scale) as u64
    }
}

fn main() -> Result<()> {
    let Arguments { benchmarks, flow: names, scale, seed, baseline } = Arguments::parse();
    let baseline = baseline.map(std::fs::canonicalize).transpose()?;
    let inputs =
        Inputs { scale, seed: seed.unwrap_or_else(|| fastrand::u64(..1_000_000)), baseline: baseline.as_deref() };
    println!("seed {}, {} cores", inputs.seed, std::thread::available_parallelism()?);
    let measure_flows = |measure: fn(&Flow, Inputs) -> Result<()>| {
        let mut selected = FLOWS.iter().filter(|flow| names.is_empty() || names.iter().any(|name| name == flow.name));
        selected.try_for_each(|flow| measure(flow, inputs))
    };
    for benchmark in if benchmarks.is_empty() { Benchmark::value_variants() } else { &benchmarks } {
        match benchmark {
            Benchmark::Cli => measure_flows(Flow::measure_cli)?,
            Benchmark::Storm => flows::measure_large_storms(inputs)?,
            Benchmark::Lambda => measure_flows(Flow::measure_lambda)?,
            Benchmark::Latency => measure_flows(Flow::measure_with_latency)?,
            Benchmark::StartUp => measure_flows(Flow::measure_start_up)?,
            Benchmark::Quota => quota::run_storm(inputs, 0.0)?,
            Benchmark::QuotaFaults => quota::run_storm(inputs, 0.3)?,
            Benchmark::Cost => results::measure_cost(inputs)?,
            Benchmark::Answers => notices::measure_queries(inputs)?,
            Benchmark::CedResume => results::measure_resumed_export(inputs)?,
            Benchmark::ClairviaResume => clairvia::measure_resumed_sync(inputs)?,
            Benchmark::Reconcile => directory::compare_reconcile_with_ldapsearch(inputs)?,
            Benchmark::OnePerson => clairvia::measure_one_person(inputs)?,
            Benchmark::Ldapadd => directory::compare_with_ldapadd(inputs)?,
        }
    }
    Ok(())
}
