//! Runs the real flows, with several workers each, under faults drawn from a seed.
//!
//! A seed selects a scenario and runs it in rounds. In each round new records arrive and workers race, while any call
//! to the platform or to a fake can fail. The clock advances between rounds. Fault injection then stops, the remaining
//! work finishes, and the end state is verified against the fakes' logs. The seed fixes the inputs and the sequence of
//! faults. Which call gets which fault also depends on thread timing.

mod changes;
mod fault_injector;
mod lost_claims;
mod notices;
mod partial_faults;
mod people;
mod privacy;
mod sql_faults;
mod table;
mod worker_pool;
mod workforce;

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use tieline_sandbox::Server;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::ledger::totals;
use tieline_shared::platform::Clock;
use tieline_shared::runtime::queue::deferred;

use crate::harness::{TestHarness, spec};
use fault_injector::FaultInjector;
use privacy::LogBuffer;
use table::SourceTable;
use worker_pool::WorkerPool;

/// The ratio of simulated time to real time.
const CLOCK_SPEED: u32 = 100;
const ROUND_COUNT: usize = 8;
/// The clock step after fault injection stops. It exceeds every backoff and lease.
const SETTLE_STEP: Duration = Duration::from_secs(310);
const MAX_SETTLE_STEPS: usize = 30;
/// The real time allowed for one seed, which normally takes a few seconds.
const SEED_TIMEOUT: Duration = Duration::from_mins(3);

/// A safeguard to disable, to show that the simulation detects its absence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DisabledSafeguard {
    /// The sender's writes to delivery items are reported as applied, but not stored.
    Claim,
    /// `resend_after_lookup = false`.
    Lookup,
    /// A lagging lookup returns the merge of every successful call at once, so a control id proves nothing.
    ControlId,
    /// A feed is not read again behind its checkpoint.
    Overlap,
    /// The directory acknowledges some writes without applying them.
    DirectoryWrite,
}

/// A set of flows, their input generator, and the checks on their output.
#[async_trait(?Send)]
trait Scenario {
    /// The functions to invoke in each round. A name is repeated for each of its workers.
    fn functions(&self) -> &'static [&'static str];

    /// The fake servers that get transport faults.
    fn servers<'a>(&'a self, harness: &'a TestHarness) -> Vec<&'a Server>;

    /// The source table that gets database faults.
    fn source_table(&self) -> Option<SourceTable> {
        None
    }

    /// Generates one round's records. Returns the bodies to post to `ccb-upload` until it accepts them.
    async fn generate_input(&mut self, harness: &TestHarness, rng: &mut Rng) -> Result<Vec<String>>;

    /// Adds and removes faults that last for whole rounds. Called before each round, and once after injection stops.
    fn update_partial_faults(&mut self, _: &TestHarness, _: &FaultInjector, _: &mut Rng) {}

    /// Generates the input that must follow all other work.
    async fn generate_final_input(&mut self, _: &TestHarness) -> Result<()> {
        Ok(())
    }

    /// Fails if any record was lost, repeated, reordered or miscounted.
    async fn verify_end_state(&self, harness: &TestHarness) -> Result<()>;
}

/// The result of a range of seeds.
#[derive(Default)]
pub struct SimulationReport {
    /// The error of each seed that failed.
    pub failures: BTreeMap<u64, String>,
    /// The number of times that each fault was injected.
    pub fault_counts: BTreeMap<String, u64>,
}

/// Runs `seeds` on `thread_count` threads. Starts no further seed once `max_failures` have failed.
pub fn run_seeds(
    seeds: Range<u64>,
    thread_count: usize,
    disabled_safeguard: Option<DisabledSafeguard>,
    max_failures: usize,
) -> SimulationReport {
    let (seeds, report) = (Mutex::new(seeds), Mutex::new(SimulationReport::default()));
    let take_seed = || seeds.lock().next().filter(|_| report.lock().failures.len() < max_failures);
    std::thread::scope(|scope| {
        for _ in 0..thread_count {
            scope.spawn(|| {
                while let Some(seed) = take_seed() {
                    let (fault_injector, _timeout_guard) = (Arc::new(FaultInjector::new(seed)), start_timeout(seed));
                    let (result, mut report) = (run_seed(seed, &fault_injector, disabled_safeguard), report.lock());
                    report.failures.extend(result.err().map(|error| (seed, format!("{error:#}"))));
                    for (fault, count) in fault_injector.get_fault_counts() {
                        *report.fault_counts.entry(fault).or_default() += count;
                    }
                }
            });
        }
    });
    report.into_inner()
}

/// Exits the process unless the returned guard is dropped within `SEED_TIMEOUT`. A spinning thread cannot be cancelled.
fn start_timeout(seed: u64) -> mpsc::Sender<()> {
    let (guard, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        if receiver.recv_timeout(SEED_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
            // A test harness would capture `eprintln!`, and lose it on exit.
            _ = writeln!(std::io::stderr(), "seed {seed}: still running after {SEED_TIMEOUT:?}");
            std::process::exit(1);
        }
    });
    guard
}

fn run_seed(seed: u64, fault_injector: &Arc<FaultInjector>, disabled: Option<DisabledSafeguard>) -> Result<()> {
    let (logs, _subscriber_guard) = LogBuffer::capture();
    tieline_shared::runtime::build_executor()?.block_on(async {
        let mut harness = TestHarness::with_clock(Clock::simulated(jiff::Timestamp::now(), CLOCK_SPEED));
        let mut scenario: Box<dyn Scenario> = match (disabled, seed % 6) {
            (Some(DisabledSafeguard::Overlap), _) | (None, 1) => {
                Box::new(changes::Changes::with_feed(&mut harness, disabled.is_none())?)
            }
            (Some(DisabledSafeguard::DirectoryWrite), _) => {
                Box::new(workforce::Workforce::new(&mut harness, fault_injector, true)?)
            }
            (Some(_), _) | (None, 0 | 3) => Box::new(notices::Notices::new(&mut harness, disabled)),
            (None, 2) => Box::new(changes::Changes::with_extracts(&mut harness)?),
            (None, 4) if seed % 24 == 22 => Box::new(people::Ldif::new(&mut harness)?),
            (None, 4) => Box::new(workforce::Workforce::new(&mut harness, fault_injector, false)?),
            (None, _) => Box::new(people::PeopleSoft::new(&mut harness)?),
        };
        harness.site.validate_settings()?;
        let mut worker_pool = WorkerPool::new(&harness, fault_injector, disabled == Some(DisabledSafeguard::Claim));
        let mut rng = Rng::with_seed(!seed);
        let result = run_scenario(&harness, &mut *scenario, &mut worker_pool, fault_injector, &mut rng).await;
        let result = result.and(privacy::verify_no_leak(&harness, &logs, &worker_pool.errors).await);
        if result.is_err() && disabled.is_none() {
            let saved_directory = std::env::temp_dir().join(format!("tieline-seed-{seed}-{}", std::process::id()));
            let (calls, lookups) = (harness.responsys.calls(), harness.responsys.lookups());
            let responsys_log = format!("{calls:#?}\n{lookups:#?}\n{:#?}\n", harness.responsys.messages());
            std::fs::write(harness.folder().join("responsys.txt"), responsys_log)?;
            std::fs::write(harness.folder().join("log.txt"), format!("{}{result:?}\n", logs.to_text()))?;
            std::fs::rename(harness.folder(), &saved_directory)?;
            return result.context(format!("site saved in {}", saved_directory.display()));
        }
        result
    })
}

async fn run_scenario(
    harness: &TestHarness,
    scenario: &mut dyn Scenario,
    worker_pool: &mut WorkerPool<'_>,
    fault_injector: &Arc<FaultInjector>,
    rng: &mut Rng,
) -> Result<()> {
    scenario.servers(harness).into_iter().for_each(|server| fault_injector.attach_to_server(server));
    for _ in 0..ROUND_COUNT {
        worker_pool.pending_posts.extend(scenario.generate_input(harness, rng).await?);
        scenario.update_partial_faults(harness, fault_injector, rng);
        let table = scenario.source_table();
        let fault = table.and_then(|table| Some((fault_injector.draw_database_fault(table.faults)?, table)));
        let remove_fault = fault.map(|(fault, table)| table.inject_fault(harness.folder(), fault)).transpose()?;
        worker_pool.run_workers(scenario.functions(), &scenario.servers(harness), rng).await?;
        remove_fault.map_or(Ok(()), |remove_fault| remove_fault())?;
        // Some steps exceed `lookup_delay`, so that lookups and resends also run under faults.
        let max_step_seconds = if rng.bool() { 60 } else { 300 };
        harness.platform().clock.advance(Duration::from_secs(rng.u64(..max_step_seconds)));
    }
    fault_injector.stop();
    scenario.update_partial_faults(harness, fault_injector, rng);
    run_until_settled(harness, scenario, worker_pool, rng).await?;
    scenario.generate_final_input(harness).await?;
    run_until_settled(harness, scenario, worker_pool, rng).await?;
    scenario.verify_end_state(harness).await
}

/// Runs workers, and replays dead letters and CCB errors, until no work remains and every record has an outcome.
async fn run_until_settled(
    harness: &TestHarness,
    scenario: &dyn Scenario,
    worker_pool: &mut WorkerPool<'_>,
    rng: &mut Rng,
) -> Result<()> {
    let mut functions = scenario.functions().to_vec();
    functions.dedup();
    let mut unfinished = None;
    for step in 0..MAX_SETTLE_STEPS {
        harness.platform().clock.advance(SETTLE_STEP);
        let error_count = worker_pool.errors.len();
        for function in &functions {
            worker_pool.run_workers(&[function], &[], rng).await?;
            let mut parked = harness.list_parked(function, ParkedStore::Parked).await;
            parked.retain(|record| {
                ["dead-letter", "ccb-"].iter().any(|cause| record.outcome.to_string().contains(cause))
            });
            if !parked.is_empty() {
                let ids: Vec<String> = parked.into_iter().map(|record| record.id).collect();
                worker_pool.errors.extend(harness.invoke(function, serde_json::json!({ "replay": ids })).await.error);
            }
        }
        // Checked here, because a duplicate also unbalances the counts, so the work would never settle.
        ensure!(harness.responsys.counts().duplicates == 0, "a message was sent twice");
        unfinished = find_unfinished_work(harness, &functions).await?.or(worker_pool.errors.get(error_count).cloned());
        // A source may hold records that only a second run reads.
        if unfinished.is_none() && worker_pool.pending_posts.is_empty() && step > 0 {
            return Ok(());
        }
    }
    bail!("not settled after {MAX_SETTLE_STEPS} steps: {}", unfinished.context("ccb-upload never accepts a post")?)
}

async fn find_unfinished_work(harness: &TestHarness, functions: &[&str]) -> Result<Option<String>> {
    let platform = harness.platform();
    for spec in functions.iter().map(|name| spec(name)) {
        for queue in spec.queue_names().flat_map(|queue| [queue.to_string(), format!("{queue}-dead")]) {
            if platform.queues.depth(&queue).await? != Default::default() {
                return Ok(Some(format!("queue {queue} is not empty")));
            }
        }
    }
    if let Some(key) = harness.files("inbox/").await.pop() {
        return Ok(Some(format!("{key} is unprocessed")));
    }
    if let Some(file) = deferred::list(platform).await?.pop() {
        return Ok(Some(format!("{file:?} is still deferred at {}", harness.now())));
    }
    if totals::count_pending_commits(platform).await? > 0 {
        return Ok(Some("a batch is open".into()));
    }
    let mut counts = totals::read(platform).await?.0.into_iter();
    let unbalanced = counts.find(|(_, counts)| counts.received != counts.outcomes.values().sum::<i64>());
    Ok(unbalanced.map(|(flow, counts)| format!("the outcomes of {flow} do not sum to its received count: {counts:?}")))
}

/// Returns the text of each file under `prefix`, ordered by key.
async fn read_text_files(harness: &TestHarness, prefix: &str) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for key in harness.files(prefix).await {
        texts.push(String::from_utf8(harness.platform().files.read(&key).await?.unwrap_or_default().into())?);
    }
    Ok(texts)
}
