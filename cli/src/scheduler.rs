//! Does on one machine what EventBridge and Lambda's queue pollers do on AWS.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tieline_shared::ledger::totals;
use tieline_shared::platform::{Depth, FileInfo};
use tieline_shared::runtime::pause::{self, Pause};
use tieline_shared::runtime::queue::deferred;
use tieline_shared::runtime::{Invocation, Report, RunHandle, RunStatus, Spec, Trigger, describe};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::site::Site;
use crate::thread::Thread;

const TICK: Duration = Duration::from_millis(100);
/// A function that failed, or found its lease taken, is left alone for this long.
const REST: Duration = Duration::from_millis(500);
/// Running until idle rides out a short outage: work that is due this soon counts as due.
const SOON: Duration = Duration::from_secs(5);
/// Running until idle gives up on a function whose invocations fail this often in a row.
const MAX_FAILURES: u32 = 20;

/// When the scheduler ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// When it is told to stop.
    Stopped,
    /// When each schedule has fired once and nothing is due.
    Idle,
}

/// What the scheduler remembers of one function.
#[derive(Default)]
struct Slot {
    thread: Option<Thread>,
    is_running: bool,
    last_start: Option<Timestamp>,
    /// The inbox as it was at the last start, by key.
    seen_files: BTreeMap<String, FileInfo>,
    rests_since: Option<Timestamp>,
    failures_in_a_row: u32,
    error: Option<String>,
}

impl Slot {
    fn note_end(&mut self, report: Report, now: Timestamp) {
        self.is_running = false;
        match report.ending {
            RunStatus::Finished | RunStatus::Off => (self.failures_in_a_row, self.error) = (0, None),
            RunStatus::Failed => {
                self.failures_in_a_row += 1;
                (self.error, self.rests_since) = (report.error, Some(now));
            }
            // The work was not done, so whatever woke the function must wake it again.
            RunStatus::Busy | RunStatus::Paused => {
                self.make_due();
                self.rests_since = Some(now);
            }
        }
    }

    fn make_due(&mut self) {
        self.seen_files.clear();
        self.last_start = None;
    }

    fn is_scheduled(&self, every: Option<Duration>, repeats: bool, now: Timestamp) -> bool {
        every.is_some_and(|every| self.last_start.is_none_or(|last| repeats && !is_within(every, last, now)))
    }

    fn is_resting(&self, now: Timestamp) -> bool {
        self.rests_since.is_some_and(|since| is_within(REST, since, now))
    }

    fn has_seen(&self, files: &[FileInfo]) -> bool {
        files.iter().all(|file| self.seen_files.get(&file.key) == Some(file))
    }
}

/// A clock that is set back ends the period, rather than stretching it.
fn is_within(period: Duration, start: Timestamp, now: Timestamp) -> bool {
    (start..start + period).contains(&now)
}

struct Scheduler<'a> {
    until: Until,
    control: &'a RunHandle,
    /// Stops the invocations that started with the current settings.
    settings_control: RunHandle,
    slots: BTreeMap<&'static str, Slot>,
    running: JoinSet<(&'static str, Report)>,
}

/// Wakes functions, one invocation of each at a time, and returns the last fault of each that is still failing.
/// `sites` gives the site anew whenever its settings change.
///
/// Nothing is remembered of a queue or a timer: each round looks afresh, so no wake-up can be missed.
pub async fn run(sites: watch::Receiver<Site>, until: Until, control: &RunHandle) -> Result<BTreeMap<String, String>> {
    let mut scheduler = Scheduler {
        until,
        control,
        settings_control: control.create_child(),
        slots: BTreeMap::new(),
        running: JoinSet::new(),
    };
    let result = scheduler.make_rounds(sites).await;
    if result.is_err() {
        control.stop();
    }
    // An invocation that is dropped would leave its calls in flight unknown.
    while scheduler.running.join_next().await.is_some() {}
    result?;
    Ok(scheduler.slots.into_iter().filter_map(|(name, slot)| Some((name.to_owned(), slot.error?))).collect())
}

impl Scheduler<'_> {
    async fn make_rounds(&mut self, mut sites: watch::Receiver<Site>) -> Result<()> {
        loop {
            let (has_changed, site) = (sites.has_changed().unwrap_or(false), sites.borrow_and_update().clone());
            if has_changed {
                self.restart_invocations();
            }
            let clock = &site.platform.clock;
            let expects_work = !self.control.is_stopped()
                && match (self.start_what_is_due(&site).await, self.until) {
                    (expects_work, Until::Idle) => expects_work?,
                    (Ok(_), Until::Stopped) => true,
                    (Err(error), Until::Stopped) => {
                        tracing::error!(target: "tieline", error = describe(&*error), "cannot look for work");
                        clock.sleep(SOON).await;
                        true
                    }
                };
            // An invocation stays in `running` until it is joined below. So if that is empty now, none ran during the
            // round, and none can have made work behind its back.
            if self.running.is_empty() && !expects_work {
                return Ok(());
            }
            tokio::select! {
                Some(ended) = self.running.join_next() => {
                    let (name, report) = ended?;
                    self.slots.entry(name).or_default().note_end(report, clock.now());
                }
                () = clock.sleep(TICK) => {}
            }
        }
    }

    /// Stops the running invocations, and makes their functions due, so that the work continues with new settings.
    fn restart_invocations(&mut self) {
        std::mem::replace(&mut self.settings_control, self.control.create_child()).stop();
        self.slots.values_mut().filter(|slot| slot.is_running).for_each(Slot::make_due);
    }

    /// One round. Says whether any work is due or about to be.
    async fn start_what_is_due(&mut self, site: &Site) -> Result<bool> {
        let (now, pauses) = (site.platform.clock.now(), pause::read_all(&site.platform).await?);
        // Looked at before the queues, so that work on its way from here to there is seen in one place or the other.
        let needs_watchdog = self.until == Until::Idle && needs_watchdog(site, &pauses).await?;
        let mut expects_work = false;
        for function in site.functions.iter().filter(|function| function.is_on()) {
            let spec = function.spec();
            let slot = self.slots.entry(spec.name).or_default();
            let has_given_up = self.until == Until::Idle && slot.failures_in_a_row >= MAX_FAILURES;
            if slot.is_running || has_given_up || pauses.contains_key(spec.name) {
                continue;
            }
            let repeats = self.until == Until::Stopped || (needs_watchdog && spec.name == watchdog::SPEC.name);
            let (messages, files) = (messages(site, spec).await?, files(site, spec).await);
            let every = site
                .schedules
                .get(spec.name)
                .map(|period| period.0)
                .or(spec.schedule.map(|schedule| schedule.local_interval));
            let is_due = slot.is_scheduled(every, repeats, now) || messages.visible > 0 || !slot.has_seen(&files);
            // Held messages come back if their worker is dead.
            expects_work |=
                is_due || repeats || messages.held > 0 || messages.next_due.is_some_and(|due| due <= now + SOON);
            if is_due && !slot.is_resting(now) {
                (slot.is_running, slot.last_start) = (true, Some(now));
                slot.seen_files = files.into_iter().map(|file| (file.key.clone(), file)).collect();
                self.start(site, spec)?;
            }
        }
        Ok(expects_work)
    }

    fn start(&mut self, site: &Site, spec: &'static Spec) -> Result<()> {
        let thread = match &mut self.slots.entry(spec.name).or_default().thread {
            Some(thread) => thread,
            none => none.insert(Thread::start(spec.name)?),
        };
        let (function, platform) = (site.function(spec), site.platform.clone());
        // Until idle, a schedule fires once, so nothing would take up a job that ran out of time.
        let allowed = Duration::from_hours(if self.until == Until::Idle { 24 * 7 } else { 1 });
        let invocation =
            Invocation { deadline: platform.clock.now() + allowed, ..site.invocation(&self.settings_control) };
        let invoked = async move { (spec.name, function.invoke(&platform, Trigger::default(), invocation).await) };
        self.running.spawn_on(invoked, &thread.handle);
        Ok(())
    }
}

/// Whether counts are unfolded, or deferred work is due soon.
async fn needs_watchdog(site: &Site, pauses: &BTreeMap<String, Pause>) -> Result<bool> {
    let soon = site.platform.clock.now() + SOON;
    let is_due = |batch: &deferred::DeferredFile| batch.due <= soon && !pauses.contains_key(&batch.holder);
    Ok(totals::has_unfolded_counts(&site.platform).await? || deferred::list(&site.platform).await?.iter().any(is_due))
}

async fn messages(site: &Site, spec: &Spec) -> Result<Depth> {
    let mut sum = Depth::default();
    for queue in spec.queue_names() {
        let depth = site.platform.queues.depth(queue).await?;
        sum = Depth {
            visible: sum.visible + depth.visible,
            held: sum.held + depth.held,
            delayed: sum.delayed + depth.delayed,
            next_due: sum.next_due.into_iter().chain(depth.next_due).min(),
        };
    }
    Ok(sum)
}

/// An inbox that cannot be listed counts as empty here. Its function's scheduled run reports the error.
async fn files(site: &Site, spec: &Spec) -> Vec<FileInfo> {
    let mut files = Vec::new();
    for prefix in spec.inboxes {
        files.extend(site.platform.files.list(prefix).await.unwrap_or_default());
    }
    files
}
