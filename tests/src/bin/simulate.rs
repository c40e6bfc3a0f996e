//! Runs seeds of the simulation, and prints each that fails.

use std::process::ExitCode;

use clap::Parser;
use tieline_tests::simulation::{DisabledSafeguard, SimulationReport, run_seeds};

#[derive(Parser)]
struct Arguments {
    /// The number of seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first seed; random by default
    #[arg(long, default_value_t = fastrand::u64(..1_000_000_000), hide_default_value = true)]
    first: u64,
    /// The number of seeds to run concurrently. Each is idle for much of its time
    #[arg(long, default_value_t = 8)]
    threads: usize,
    /// Disable a safeguard
    #[arg(long)]
    without: Option<DisabledSafeguard>,
}

fn main() -> ExitCode {
    let Arguments { seeds, first, threads, without } = Arguments::parse();
    println!("{seeds} seeds from {first}");
    let SimulationReport { failures, fault_counts } = run_seeds(first..first + seeds, threads, without, usize::MAX);
    fault_counts.iter().for_each(|(fault, count)| println!("{count:>8} {fault}"));
    failures.iter().for_each(|(seed, cause)| println!("seed {seed}: {cause}"));
    println!("{} of {seeds} failed", failures.len());
    ExitCode::from(u8::from(!failures.is_empty()))
}
