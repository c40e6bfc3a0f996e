//! Time and memory of one process.

use std::fmt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::cloud::Timeline;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(2);

/// Linux counts processor time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Default)]
pub struct Usage {
    pub wall: Duration,
    pub cpu: Duration,
    /// Of the largest process.
    pub peak_kib: u64,
    /// The state key with the most writes: how many, and its partition. Only a stack's are counted.
    pub busiest_key: Option<(u64, String)>,
    /// Only a stack has one.
    pub timeline: Timeline,
}

impl Usage {
    pub fn rate(&self, records: u64) -> f64 {
        records as f64 / self.wall.as_secs_f64()
    }

    /// Adds the usage of a concurrent process.
    pub fn combine(self, other: Self) -> Self {
        Self { cpu: self.cpu + other.cpu, peak_kib: self.peak_kib.max(other.peak_kib), ..self }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.2?} wall, {:.2?} CPU, peak {} MiB", self.wall, self.cpu, self.peak_kib.div_ceil(1024))
    }
}

/// Runs a command to its end.
pub fn run(command: &mut Command) -> Result<Usage> {
    run_until(command, || false)
}

/// Runs a command, and interrupts it, as Ctrl-C would, once `should_stop`.
pub fn run_until(command: &mut Command, should_stop: impl Fn() -> bool) -> Result<Usage> {
    signal_when(command, "-INT", should_stop)
}

/// Runs a command, and sends it a signal once `should_stop`.
pub fn signal_when(command: &mut Command, signal: &str, should_stop: impl Fn() -> bool) -> Result<Usage> {
    let (started, cpu_before) = (Instant::now(), read_children_cpu()?);
    let mut child = command.stdout(Stdio::null()).spawn().with_context(|| format!("cannot start {command:?}"))?;
    let (mut peak_kib, mut is_interrupted) = (0, false);
    let status = loop {
        peak_kib = peak_kib.max(read_peak_kib(child.id()).unwrap_or(0));
        if !is_interrupted && should_stop() {
            is_interrupted = Command::new("kill").args([signal, &child.id().to_string()]).status()?.success();
        }
        match child.try_wait()? {
            Some(status) => break status,
            None => std::thread::sleep(SAMPLE_INTERVAL),
        }
    };
    ensure!(status.success() || is_interrupted, "{command:?} ended with {status}");
    Ok(Usage { wall: started.elapsed(), cpu: read_children_cpu()? - cpu_before, peak_kib, ..Usage::default() })
}

/// Returns the usage of a running process.
pub fn read_usage(process: u32) -> Result<Usage> {
    let cpu = read_cpu_time(&format!("/proc/{process}/stat"), 11)?;
    Ok(Usage { cpu, peak_kib: read_peak_kib(process).context("the process has ended")?, ..Usage::default() })
}

/// The kernel's own high-water mark of a running process's resident memory.
fn read_peak_kib(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?.parse().ok()
}

fn read_children_cpu() -> Result<Duration> {
    read_cpu_time("/proc/self/stat", 13)
}

/// The user and system time that follow `skipped` fields after the process's name.
fn read_cpu_time(path: &str, skipped: usize) -> Result<Duration> {
    let stat = std::fs::read_to_string(path)?;
    let fields = stat.rsplit_once(") ").with_context(|| format!("{path} has no fields"))?.1.split(' ');
    let ticks: Result<u32, _> = fields.skip(skipped).take(2).map(str::parse::<u32>).sum();
    Ok(TICK * ticks?)
}
