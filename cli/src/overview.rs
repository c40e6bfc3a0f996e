//! The status of each flow, for `tieline status` and the console. It reads at most `WINDOW` of history.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use tieline_shared::io::inbox;
use tieline_shared::ledger::count_snapshots::{self, CountSnapshot, Minute};
use tieline_shared::ledger::{Counts, FlowCounts, Outcome, totals};
use tieline_shared::platform::get_dead_letter_queue;
use tieline_shared::runtime::Family;
use tieline_shared::runtime::health::{self, Health};
use tieline_shared::runtime::pause::{self, Pause};
use tieline_shared::runtime::queue::deferred::{self, DeferredFile};

use crate::output::{count, counted, format_duration};
use crate::site::{DeployedFunction, Site};

pub const WINDOW: Duration = Duration::from_hours(24);
/// The period whose throughput is used to estimate `seconds_to_drain`.
const THROUGHPUT_WINDOW: Duration = Duration::from_mins(5);
/// Work that has waited longer is a problem.
const OVERDUE_SECONDS: i64 = 30 * 60;

/// The status of every flow of a site.
pub struct Overview {
    pub at: Timestamp,
    pub flows: Vec<FlowStatus>,
    /// Every table's changes within the window.
    pub minutes: Vec<Minute>,
}

#[derive(Serialize)]
pub struct FlowStatus {
    pub function: String,
    pub state: &'static str,
    pub last_success: Option<Timestamp>,
    failures: u64,
    errors: u64,
    last_error: Option<(Timestamp, String)>,
    #[serde(flatten)]
    pub counts: FlowCountsView,
    pub waiting_files: usize,
    dead_letters: u64,
    pub cursor_lag_seconds: Option<i64>,
    pub oldest_waiting_seconds: Option<i64>,
    pub seconds_to_drain: Option<i64>,
    /// What needs an operator; empty if the flow is healthy.
    pub problems: Vec<String>,
}

/// A flow's counts as they are shown.
#[derive(Serialize)]
pub struct FlowCountsView {
    pub received: i64,
    pub done: i64,
    pub skipped: i64,
    pub parked: i64,
    pub unknown: i64,
    pub waiting: i64,
    pub outcomes: BTreeMap<Outcome, i64>,
}

impl FlowCountsView {
    pub const HEADER: [&str; 6] = ["IN", "DONE", "SKIPPED", "PARKED", "UNKNOWN", "WAITING"];

    pub fn of(counts: &FlowCounts) -> Self {
        let CountSnapshot { received, outcomes: [done, skipped, parked, unknown] } = CountSnapshot::of(counts);
        Self { received, done, skipped, parked, unknown, waiting: counts.waiting(), outcomes: counts.outcomes.clone() }
    }

    pub fn cells(&self) -> [String; 6] {
        [self.received, self.done, self.skipped, self.parked, self.unknown, self.waiting].map(count)
    }
}

impl FlowStatus {
    /// The cursor's lag, the oldest waiting item's age and the time to drain.
    pub fn format_durations(&self) -> [String; 3] {
        [self.cursor_lag_seconds, self.oldest_waiting_seconds, self.seconds_to_drain]
            .map(|seconds| seconds.map_or("-".into(), format_duration))
    }
}

struct Table {
    counts: Counts,
    pauses: BTreeMap<String, Pause>,
    healths: BTreeMap<String, Health>,
    minutes: Vec<Minute>,
}

impl Overview {
    pub async fn of(site: &Site) -> Result<Self> {
        let (at, mut tables) = (site.platform.clock.now(), BTreeMap::<Family, Table>::new());
        for (family, platform) in site.tables() {
            let (counts, pauses, healths, minutes) = tokio::try_join!(
                totals::read(platform),
                pause::read_all(platform),
                health::read_all(platform),
                count_snapshots::read_since(platform, at - WINDOW)
            )?;
            tables.insert(family, Table { counts, pauses, healths, minutes });
        }
        let batches = deferred::list(&site.platform).await?;
        let flows = site.deployed_functions.iter().map(|deployed_function| {
            read_flow_status(site, deployed_function, &tables[&deployed_function.table], &batches)
        });
        let flows = futures::future::try_join_all(flows.collect::<Vec<_>>()).await?;
        Ok(Self { at, flows, minutes: tables.into_values().flat_map(|table| table.minutes).collect() })
    }

    pub fn is_healthy(&self) -> bool {
        self.flows.iter().all(|flow| flow.problems.is_empty())
    }
}

async fn read_flow_status(
    site: &Site,
    deployed_function: &DeployedFunction,
    table: &Table,
    batches: &[DeferredFile],
) -> Result<FlowStatus> {
    let (spec, platform, now) = (deployed_function.spec(), &deployed_function.platform, site.platform.clock.now());
    let (health, counts) = (table.healths.get(spec.name).cloned().unwrap_or_default(), table.counts.of(spec.name));
    let (mut dead_letters, mut files) = (0, Vec::new());
    for queue in spec.queue_names() {
        dead_letters += platform.queues.depth(&get_dead_letter_queue(queue)).await?.visible;
    }
    for inbox in spec.inboxes {
        // An inbox that cannot be listed shows as its flow's error.
        files.extend(inbox::list_files(platform, inbox).await.unwrap_or_default());
    }
    let age = |instant: Timestamp| instant.duration_until(now).as_secs().max(0);
    let own_batches = || batches.iter().filter(|batch| spec.queue_names().any(|queue| queue == batch.queue));
    // Records deferred by quiet hours or a pause are not overdue.
    let postponed_count: u64 =
        own_batches().filter(|batch| batch.failing_since.is_none()).map(|batch| batch.records).sum();
    let (snapshot, active_count) = (CountSnapshot::of(&counts), counts.waiting() - postponed_count as i64);
    let get_snapshot =
        |snapshots: &count_snapshots::CountSnapshots| snapshots.get(spec.name).copied().unwrap_or_default();
    // Assume FIFO order: the oldest waiting record arrived when `received` first exceeded the current settled count.
    let arrival = table
        .minutes
        .iter()
        .find(|minute| counts.waiting() > 0 && get_snapshot(&minute.after).received > snapshot.settled());
    let oldest_time =
        own_batches().filter_map(|batch| batch.failing_since).chain(files.iter().map(|file| file.modified));
    let oldest_time = oldest_time.chain(arrival.filter(|_| active_count > 0).map(|minute| minute.at)).min();
    let drain_seconds = table.minutes.iter().find(|minute| minute.at + THROUGHPUT_WINDOW >= now).and_then(|minute| {
        let settled = snapshot.settled() - get_snapshot(&minute.before).settled();
        (settled > 0 && active_count > 0)
            .then(|| active_count * (age(minute.at) + minute.at.as_second() % 60).max(1) / settled)
    });

    let is_silent =
        spec.schedule.is_some() && health.last_run().is_some_and(|last| last + site.global_settings.silent_after < now);
    let state = match () {
        () if deployed_function.function.is_misconfigured() => "misconfigured",
        () if !deployed_function.function.is_on() => "off",
        () if table.pauses.contains_key(spec.name) => "paused",
        () if health.failures > 0 => "failing",
        () if is_silent => "silent",
        () if health.last_success.is_none() => "not run",
        () => "ok",
    };
    let mut problems = Vec::new();
    problems.extend(match state {
        "misconfigured" => Some("its settings have mistakes; run `tieline check`".into()),
        "paused" => Some("it is paused".into()),
        "failing" => health.last_error.as_ref().map(|(_, error)| error.clone()),
        "silent" => health.last_run().map(|last| format!("it has not run for {}", format_duration(age(last)))),
        _ => None,
    });
    let partial_pauses =
        table.pauses.keys().filter(|subject| spec.name == responsys_send::SPEC.name && subject.contains('='));
    problems.extend(partial_pauses.map(|subject| format!("{} is paused", subject.replace('=', " "))));
    problems.extend(
        oldest_time
            .map(age)
            .filter(|&seconds| seconds > OVERDUE_SECONDS)
            .map(|seconds| format!("work has waited {}", format_duration(seconds))),
    );
    for (number, noun) in
        [(counts.parked(), "parked record"), (counts.unknown(), "unknown send"), (dead_letters as i64, "dead letter")]
    {
        problems.extend((number > 0).then(|| counted(number, noun)));
    }
    Ok(FlowStatus {
        function: deployed_function.name.clone(),
        state,
        cursor_lag_seconds: health.gauges.get("CursorLagSeconds").map(|lag| lag + health.last_run().map_or(0, age)),
        last_success: health.last_success,
        failures: health.failures,
        errors: health.errors,
        last_error: health.last_error,
        counts: FlowCountsView::of(&counts),
        waiting_files: files.len(),
        dead_letters,
        oldest_waiting_seconds: oldest_time.into_iter().chain(arrival.map(|minute| minute.at)).min().map(age),
        seconds_to_drain: drain_seconds.filter(|_| state == "ok"),
        problems,
    })
}
