use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::alerts::{self, Kind};
use super::grants::{Grants, Topology};
use super::pause::{self, Pause};
use super::queue::{InFlightMessages, QueueClient};
use super::reporter::Reporter;
use super::settings::GlobalSettings;
use super::stop_condition::StopCondition;
use super::{Family, Invocation, Result, Spec, dry_run, restricted_platform};
use crate::ledger::Ledger;
use crate::ledger::lease::Lease;
use crate::platform::Platform;

/// A flow's handle on one invocation. Clones share everything.
#[derive(Clone)]
pub struct Run(pub(super) Arc<RunComponents>);

pub(super) struct RunComponents {
    pub spec: &'static Spec,
    pub reporter: Arc<Reporter>,
    pub stop_condition: StopCondition,
    pub messages: Mutex<InFlightMessages>,
    ledger: Ledger,
    global_settings: Arc<GlobalSettings>,
    parameters: Map<String, Value>,
    invocation: Invocation,
    pauses: Mutex<BTreeMap<String, Pause>>,
}

impl Run {
    pub(super) fn new(
        spec: &'static Spec,
        platform: &Platform,
        global_settings: Arc<GlobalSettings>,
        parameters: Map<String, Value>,
        messages: InFlightMessages,
        invocation: Invocation,
    ) -> Self {
        let reporter = Arc::new(Reporter::new(spec.name, &invocation));
        let platform = if invocation.dry_run { dry_run::wrap(platform, reporter.clone()) } else { platform.clone() };
        let grants = Grants::derive(spec, invocation.family, &invocation.topology);
        let platform = restricted_platform::restrict(platform, spec.name, grants);
        Self(Arc::new(RunComponents {
            spec,
            stop_condition: StopCondition::new(&platform.clock, &invocation),
            messages: Mutex::new(messages),
            ledger: Ledger {
                platform,
                family: invocation.family.unwrap_or(spec.deployments[0].family).name(),
                retention: global_settings.history,
                observer: reporter.clone(),
            },
            reporter,
            global_settings,
            parameters,
            invocation,
            pauses: Mutex::default(),
        }))
    }

    /// The flow's name.
    pub fn flow(&self) -> &'static str {
        self.0.spec.name
    }

    /// Identifies this invocation in logs, mail and replies.
    pub fn id(&self) -> String {
        self.0.reporter.report.lock().run.clone()
    }

    /// The platform, restricted to the spec's grants. In a dry run it keeps its writes in memory.
    pub fn platform(&self) -> &Platform {
        &self.0.ledger.platform
    }

    /// The ledger on [`Run::platform`].
    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Receives, defers and publishes queued records.
    pub fn queues(&self) -> QueueClient<'_> {
        QueueClient { run: self }
    }

    /// The settings that apply to every flow.
    pub fn global_settings(&self) -> &GlobalSettings {
        &self.0.global_settings
    }

    /// The directory that relative paths in the settings start from.
    pub fn site_directory(&self) -> &Path {
        &self.0.global_settings.site_directory
    }

    /// The queues and inboxes that a supervisor is responsible for.
    pub fn topology(&self) -> &Topology {
        &self.0.invocation.topology
    }

    /// The value of `name` in the event that started the invocation.
    pub fn parameter(&self, name: &str) -> Option<&Value> {
        self.0.parameters.get(name)
    }

    /// Whether the invocation may access the data of `family`.
    pub fn serves(&self, family: Family) -> bool {
        self.0.invocation.family.is_none_or(|only| only == family)
    }

    /// Whether it runs on one machine, and not in a stack.
    pub fn is_local(&self) -> bool {
        self.0.invocation.family.is_none()
    }

    /// The platform's current time.
    pub fn now(&self) -> Timestamp {
        self.0.ledger.now()
    }

    /// The current date in the site's time zone.
    pub fn today(&self) -> Date {
        self.global_settings().day_at(self.now())
    }

    /// Sleeps until `instant` on the platform's clock.
    pub async fn sleep_until(&self, instant: Timestamp) {
        let remaining = self.platform().clock.until(instant);
        if !remaining.is_zero() {
            self.platform().clock.sleep(remaining).await;
        }
    }

    /// The time until the invocation is killed.
    pub fn time_left(&self) -> Duration {
        self.platform().clock.until(self.0.invocation.deadline)
    }

    /// Whether to start no more work: the deadline is near, the flow is paused or stopped, or a lease has expired.
    pub fn should_stop(&self) -> bool {
        self.0.stop_condition.is_met(self.now()) || self.is_paused(self.flow())
    }

    /// Whether the deadline will make [`Run::should_stop`] true within `duration`.
    pub fn stops_within(&self, duration: Duration) -> bool {
        self.now() + duration >= self.0.stop_condition.soft_deadline
    }

    /// Takes the lease `name` unless another worker holds it. If it expires, the run stops.
    pub async fn lease(&self, name: &str) -> Result<Option<Lease>> {
        Ok(Lease::take(self.platform(), name).await?.inspect(|lease| self.0.stop_condition.track_lease(lease)))
    }

    /// Fails if a lease has expired. Call it just before a write that no checkpoint protects.
    pub fn confirm_leases(&self) -> Result<()> {
        Ok(self.0.stop_condition.confirm_leases(self.now())?)
    }

    /// Whether `subject` was paused at the last heartbeat.
    pub fn is_paused(&self, subject: &str) -> bool {
        self.0.pauses.lock().contains_key(subject)
    }

    /// Whether anything was paused at the last heartbeat.
    pub fn has_pauses(&self) -> bool {
        !self.0.pauses.lock().is_empty()
    }

    /// Whether the invocation must change nothing.
    pub fn is_dry_run(&self) -> bool {
        self.0.invocation.dry_run
    }

    /// The guard on external side effects. Runs `effect`, or in a dry run reports `describe_effect()` and returns `None`.
    /// An array is reported as several effects.
    pub async fn perform_effect<T>(
        &self,
        describe_effect: impl FnOnce() -> Value,
        effect: impl Future<Output = T>,
    ) -> Option<T> {
        self.record_dry_run_effect(describe_effect);
        if self.is_dry_run() { None } else { Some(effect.await) }
    }

    /// Adds `describe_effect()` to the report of a dry run.
    pub(crate) fn record_dry_run_effect(&self, describe_effect: impl FnOnce() -> Value) {
        self.0.reporter.record_dry_run_effect(describe_effect);
    }

    /// Reports a measurement, which on AWS becomes a metric.
    pub fn set_gauge(&self, name: &str, value: i64) {
        self.0.reporter.report.lock().gauges.insert(name.to_owned(), value);
    }

    /// Sets [`Report::result`](super::Report::result).
    pub fn set_result(&self, result: Value) {
        self.0.reporter.report.lock().result = result;
    }

    /// Adds an incident to the next operator mail. `cause` and `id` must hold no contact details or HR values.
    pub fn alert(&self, kind: Kind, cause: &str, id: &str) {
        self.0.reporter.add_incident(kind, cause, id);
    }

    /// From now on, mails parked records in groups of `max.error.count`, and the rest at the end.
    pub(crate) fn group_parked_mail(&self) {
        self.0.reporter.groups_parked_mail.store(true, Ordering::Relaxed);
    }

    /// Mails the incidents that are due, which at the end of the invocation is all of them.
    pub(crate) async fn post_alerts(&self, is_end: bool) -> Result<()> {
        let mut result = Ok(());
        for (kind, incidents) in
            self.0.reporter.take_incidents(if is_end { 0 } else { self.global_settings().errors_per_mail })
        {
            result = result.and(alerts::post(self, self.flow(), kind, &incidents).await);
        }
        result
    }

    pub(super) async fn read_pauses(&self) -> Result<()> {
        let pauses = pause::read_all(self.platform()).await?;
        *self.0.pauses.lock() = pauses;
        Ok(())
    }
}
