//! Runs one invocation: the lease, pauses, heartbeats, health and mail around a flow's handler.

use std::sync::Arc;

use futures::FutureExt;
use http::StatusCode;
use tracing::Instrument;

use super::alerts::Kind;
use super::http_entry::{MAX_BODY_BYTES, Reply, Request};
use super::queue::{InFlightMessages, RetryReason};
use super::settings::{Config, GlobalSettings, SettingsError, SettingsReader};
use super::spec::AnyFlow;
use super::{
    Invocation, Report, Result, Run, RunError, RunStatus, Spec, Task, Trigger, describe, health, log_step_error, replay,
};
use crate::ledger::lease::{self, Heartbeat, Lease};
use crate::platform::Platform;

/// A flow with its settings, which can be invoked any number of times at once.
pub struct Function {
    spec: &'static Spec,
    flow: Option<Box<AnyFlow>>,
    global_settings: Arc<GlobalSettings>,
    settings_errors: Vec<SettingsError>,
}

impl Function {
    /// Builds the flow. A function that is off or misconfigured still exists, because it must defer its messages.
    pub fn new(spec: &'static Spec, config: &Config) -> Self {
        let reader = SettingsReader::new(config);
        let (global_settings, flow) = (Arc::new(GlobalSettings::read(&reader)), (spec.build)(&reader));
        Self { spec, flow, global_settings, settings_errors: reader.get_errors() }
    }

    /// Its spec.
    pub fn spec(&self) -> &'static Spec {
        self.spec
    }

    /// Whether the settings turn the flow on.
    pub fn is_on(&self) -> bool {
        self.flow.is_some()
    }

    /// Whether the settings that this function reads have errors.
    pub fn is_misconfigured(&self) -> bool {
        !self.settings_errors.is_empty()
    }

    /// Runs one invocation to its end.
    pub async fn invoke(&self, platform: &Platform, trigger: Trigger, mut invocation: Invocation) -> Report {
        let (task, messages, request) = match trigger {
            Trigger::Task(task) => (task, Vec::new(), None),
            Trigger::Queue(messages) => (Task::default(), messages, None),
            Trigger::Http(request) => (Task::default(), Vec::new(), Some(request)),
        };
        invocation.dry_run |= task.dry_run;
        let messages = InFlightMessages::from_event(self.spec, messages);
        let run =
            Run::new(self.spec, platform, self.global_settings.clone(), task.parameters.clone(), messages, invocation);
        let span = tracing::error_span!(target: "tieline", "run", flow = self.spec.name, id = run.id());
        async {
            let status = match &request {
                Some(request) => self.answer(&run, request).boxed().await,
                None => self.perform(&run, &task).boxed().await.map(Some),
            };
            if request.is_some() && status.is_err() {
                let reply = Reply::not_stored(&run);
                run.0.reporter.report.lock().reply = Some(reply);
            }
            if let Some(status) = status.transpose() {
                // A successful post says nothing about the same function's scheduled work.
                let is_health_signal =
                    task.is_work() && (request.is_none() || status.is_err() || self.spec.schedule.is_none());
                finish_run(&run, status, is_health_signal).boxed().await;
            }
            let failed_messages = run.0.messages.lock().list_failed_ids();
            Report { failed_messages, ..std::mem::take(&mut *run.0.reporter.report.lock()) }
        }
        .instrument(span)
        .await
    }

    /// Runs the HTTP entry checks on a `request` whose body is not yet read. Returns the reply if it is rejected.
    pub async fn check_request_head(
        &self,
        platform: &Platform,
        request: &Request,
        invocation: Invocation,
    ) -> Option<Reply> {
        let messages = InFlightMessages::from_event(self.spec, Vec::new());
        let run = Run::new(self.spec, platform, self.global_settings.clone(), Default::default(), messages, invocation);
        match request.check_access(&run).await {
            Ok(refusal) => refusal.inspect(
                |it| tracing::warn!(target: "tieline", flow = self.spec.name, status = it.status, "request refused"),
            ),
            Err(error) => {
                finish_run(&run, Err(error), true).boxed().await;
                Some(Reply::not_stored(&run))
            }
        }
    }

    fn get_flow(&self) -> Result<Option<&AnyFlow>> {
        self.settings_errors.first().map_or(Ok(self.flow.as_deref()), |error| Err(RunError::Settings(error.clone())))
    }

    fn require<T>(&self, handler: Option<T>, operation: &'static str) -> Result<T> {
        handler.ok_or(RunError::Unsupported { function: self.spec.name, operation })
    }

    /// Returns `None` if `request` fails the HTTP entry checks. The caller then records no health and sends no alert.
    async fn answer(&self, run: &Run, request: &Request) -> Result<Option<RunStatus>> {
        let (flow, set_reply) = (self.get_flow()?, |reply| run.0.reporter.report.lock().reply = Some(reply));
        if let Some(refusal) = request.check_access(run).await? {
            if refusal.status != StatusCode::OK {
                tracing::warn!(target: "tieline", status = refusal.status, "request refused");
            }
            set_reply(refusal);
            return Ok(None);
        }
        let Some(flow) = flow else {
            let cause = format!("{} is off: its section is missing from the settings", self.spec.name);
            set_reply(Reply::error(StatusCode::SERVICE_UNAVAILABLE, cause));
            return Ok(Some(RunStatus::Off));
        };
        let handler = self.require((self.spec.handlers.http)(flow), "HTTP requests")?;
        run.read_pauses().await?;
        let is_too_large = request.body.len() > MAX_BODY_BYTES;
        let reply = if is_too_large { Reply::too_large() } else { handler.answer(run, request).await? };
        if is_too_large || reply.status == StatusCode::BAD_REQUEST {
            handler.note_refusal(run, request).await?;
            run.alert(Kind::Refused, &reply.body, &run.id());
        }
        set_reply(reply);
        Ok(Some(RunStatus::Finished))
    }

    async fn perform(&self, run: &Run, task: &Task) -> Result<RunStatus> {
        let Some(flow) = self.get_flow()? else { return Ok(RunStatus::Off) };
        let (handlers, report) = (&self.spec.handlers, &run.0.reporter.report);
        if task.probe {
            if let Some(prober) = (handlers.prober)(flow) {
                let probes = prober.probe(run).await;
                report.lock().probes = probes;
            }
            return Ok(RunStatus::Finished);
        }
        if let Some(id) = &task.reconcile {
            self.require((handlers.reconcile)(flow), "reconcile")?.reconcile(run, id).await?;
            return Ok(RunStatus::Finished);
        }
        if task.cursors || task.set_cursor.is_some() {
            let handler = self.require((handlers.cursors)(flow), "cursors")?;
            if let Some((name, value)) = &task.set_cursor {
                let Some(lease) = run.lease(run.flow()).await? else { return Ok(RunStatus::Busy) };
                lease.during(handler.set_cursor(run, name, value)).await?;
            }
            let cursors = handler.get_cursors(run).await?;
            report.lock().cursors = cursors;
            return Ok(RunStatus::Finished);
        }
        run.read_pauses().await?;
        if !task.replay.is_empty() || !task.discard.is_empty() {
            let record_count = replay::replay(run, (handlers.replay)(flow), &task.replay).await?
                + replay::discard(run, (handlers.discard)(flow), &task.discard).await?;
            report.lock().unparked = record_count;
            return Ok(RunStatus::Finished);
        }
        if run.is_paused(run.flow()) {
            return Ok(RunStatus::Paused);
        }
        let Some(worker) = (handlers.worker)(flow) else { return Ok(RunStatus::Finished) };
        let mut renewal = RenewalHeartbeat { run, lease: None };
        if self.spec.schedule.is_some() && !run.is_dry_run() {
            renewal.lease = run.lease(run.flow()).await?;
            if renewal.lease.is_none() {
                return Ok(RunStatus::Busy);
            }
        }
        let (clock, mut mail) = (&run.platform().clock, MailHeartbeat(run));
        let result = lease::run_with_heartbeat(
            clock,
            &mut renewal,
            lease::run_with_heartbeat(clock, &mut mail, worker.work(run)),
        )
        .await;
        let released = match renewal.lease {
            Some(lease) => lease.release().await,
            None => Ok(()),
        };
        result?;
        released?;
        Ok(if run.is_paused(run.flow()) { RunStatus::Paused } else { RunStatus::Finished })
    }
}

/// Defers unfinished jobs, records health, mails incidents and completes the report.
async fn finish_run(run: &Run, status: Result<RunStatus>, is_health_signal: bool) {
    let reason = match status {
        Ok(RunStatus::Finished | RunStatus::Paused) => RetryReason::Until(run.now()),
        _ => RetryReason::Outage,
    };
    let deferred = run.queues().defer_unfinished(reason).await;
    let (status, error) = match status.and_then(|status| deferred.map(|()| status)) {
        Ok(status) => (status, None),
        Err(error) => (RunStatus::Failed, Some(describe(&error))),
    };
    if is_health_signal && matches!(status, RunStatus::Finished | RunStatus::Failed) {
        let is_new_error = health::record(run, run.0.spec.schedule.is_some(), error.as_deref()).await;
        if let Some(error) = &error {
            tracing::error!(target: "tieline", error, "invocation failed");
            if !matches!(is_new_error, Ok(false)) {
                run.alert(Kind::Error, error, &run.id());
            }
        }
        log_step_error("recording health", is_new_error.map(drop));
    }
    log_step_error("mailing the operators", run.post_alerts(true).await);
    let mut report = run.0.reporter.report.lock();
    (report.ending, report.error, report.is_health_signal) = (status, error, is_health_signal);
    if !report.counts.0.is_empty() || report.deferred > 0 {
        let counts = report.counts.of(run.flow());
        let (done, skipped, parked, unknown) = (counts.done(), counts.skipped(), counts.parked(), counts.unknown());
        tracing::info!(target: "tieline", done, skipped, parked, unknown, deferred = report.deferred, "invocation ended");
    }
}

/// Renews the flow's lease and its messages' visibility timeouts, and rereads the pauses.
struct RenewalHeartbeat<'a> {
    run: &'a Run,
    lease: Option<Lease>,
}

impl Heartbeat for RenewalHeartbeat<'_> {
    async fn beat(&mut self) {
        if let Some(lease) = &mut self.lease {
            log_step_error("renewing the lease", lease.renew().await.inspect_err(|_| self.run.0.stop_condition.halt()));
        }
        log_step_error("extending message visibility", self.run.queues().extend_visibility().await);
        log_step_error("reading pauses", self.run.read_pauses().await);
    }
}

/// Sends mail separately, so that slow mail cannot delay a renewal.
struct MailHeartbeat<'a>(&'a Run);

impl Heartbeat for MailHeartbeat<'_> {
    async fn beat(&mut self) {
        log_step_error("mailing the operators", self.0.post_alerts(false).await);
    }
}
