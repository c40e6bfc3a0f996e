//! A function's one declaration. The runner, the CLI, the local grants and the SAM template are all derived from it.

use std::any::Any;
use std::marker::PhantomData;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::grants::FileGrant;
use super::settings::SettingsReader;
use super::{
    ConnectionProber, CursorHandler, DiscardHandler, Flow, HttpHandler, ReconcileHandler, ReplayHandler, Worker,
};

/// Whose data a flow handles. On AWS each family has its own table, and no role can access both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// The utility's customers.
    Customer,
    /// Employees.
    Hr,
}

impl Family {
    /// Its name in keys and variables.
    pub fn name(self) -> &'static str {
        if self == Self::Customer { "customer" } else { "hr" }
    }
}

/// A built flow, whose type only its spec knows.
pub type AnyFlow = dyn Any + Send + Sync;

/// Everything that is known about a function without its settings.
pub struct Spec {
    /// The function's name, which is also its crate's.
    pub name: &'static str,
    /// What it does, in one line.
    pub description: &'static str,
    /// One for each family that it is deployed for.
    pub deployments: &'static [Deployment],
    /// Its Lambda resources.
    pub size: Size,
    /// The schedule trigger. A scheduled function runs under a lease, one worker at a time.
    pub schedule: Option<Schedule>,
    /// The queue triggers, most urgent first.
    pub queues: &'static [QueueTrigger],
    /// The file prefixes whose new files trigger it.
    pub inboxes: &'static [&'static str],
    /// Whether it answers `POST /<name>`.
    pub has_http_trigger: bool,
    /// Whether `GET /<name>` gets 200, without credentials and without any effect.
    pub answers_pings: bool,
    /// Whether it has cursors for `tieline cursor`.
    pub has_cursors: bool,
    /// The queues of other functions that it publishes to.
    pub output_queues: &'static [&'static str],
    /// The kinds of pause, such as `type`, that can hold a part of its work.
    pub pause_kinds: &'static [&'static str],
    /// Whether it requeues deferred work and parks dead letters for the other functions of its family.
    pub is_supervisor: bool,
    /// Calls [`Flow::build`].
    pub build: fn(&SettingsReader) -> Option<Box<AnyFlow>>,
    pub(super) handlers: Handlers,
}

/// One deployed Lambda function of a spec.
pub struct Deployment {
    /// The family whose table and log group it uses.
    pub family: Family,
    /// The condition in `infra/base.yaml` under which it exists.
    pub condition: &'static str,
    /// What happens while it does not work, as a sentence for its alarms.
    pub impact: &'static str,
    /// The files that it accesses, besides those that its triggers imply.
    pub files: &'static [FileGrant],
    /// The Secrets Manager names that it reads.
    pub secrets: &'static [&'static str],
}

impl Deployment {
    /// A deployment without further files or secrets.
    pub const fn new(family: Family, condition: &'static str, impact: &'static str) -> Self {
        Self { family, condition, impact, files: &[], secrets: &[] }
    }
}

/// A function's Lambda resources.
#[derive(Clone, Copy, Serialize)]
pub struct Size {
    /// The invocation timeout.
    pub timeout_seconds: u32,
    /// The memory, which also sets the CPU share: 1,769 MB is one core.
    pub memory_megabytes: u32,
    /// Whether it needs the large `/tmp` for downloads.
    pub downloads_files: bool,
}

impl Size {
    /// Lambda's longest timeout, with 512 MB.
    pub const DEFAULT: Self = Self { timeout_seconds: 900, memory_megabytes: 512, downloads_files: false };
    /// [`Size::DEFAULT`] with the large `/tmp`.
    pub const FOR_FILES: Self = Self { downloads_files: true, ..Self::DEFAULT };
}

/// When a scheduled function starts.
#[derive(Clone, Copy, Serialize)]
pub struct Schedule {
    /// The default interval under `tieline up`.
    pub local_interval: Duration,
    /// The template parameter with its schedule expression. `None` means every minute.
    pub parameter: Option<&'static str>,
}

/// A queue that triggers a function. The function's spec owns the queue, its dead letters and their alarms.
#[derive(Serialize)]
pub struct QueueTrigger {
    /// The queue's name, without the stack's prefix.
    pub name: &'static str,
    /// The most messages in one Lambda event.
    pub batch_size: u32,
    /// How long Lambda gathers messages for an event.
    pub batching_window_seconds: u32,
    /// The most concurrent invocations.
    pub max_concurrency: u32,
    /// The message age that raises an alarm. `None` uses the parameter `WaitingAlarmSeconds`.
    pub max_age_seconds: Option<u32>,
}

impl QueueTrigger {
    /// Batches of 10 messages, for 2 concurrent invocations.
    pub const fn new(name: &'static str) -> Self {
        Self { name, batch_size: 10, batching_window_seconds: 0, max_concurrency: 2, max_age_seconds: None }
    }
}

/// Views of a built flow as each trait that its spec declares.
pub(super) struct Handlers {
    pub worker: fn(&AnyFlow) -> Option<&dyn Worker>,
    pub http: fn(&AnyFlow) -> Option<&dyn HttpHandler>,
    pub replay: fn(&AnyFlow) -> Option<&dyn ReplayHandler>,
    pub discard: fn(&AnyFlow) -> Option<&dyn DiscardHandler>,
    pub cursors: fn(&AnyFlow) -> Option<&dyn CursorHandler>,
    pub reconcile: fn(&AnyFlow) -> Option<&dyn ReconcileHandler>,
    pub prober: fn(&AnyFlow) -> Option<&dyn ConnectionProber>,
}

impl Spec {
    /// Starts the spec of the flow `F`, with no triggers.
    pub const fn builder<F: Flow>(name: &'static str, description: &'static str) -> SpecBuilder<F> {
        let handlers = Handlers {
            worker: |_| None,
            http: |_| None,
            replay: |_| None,
            discard: |_| None,
            cursors: |_| None,
            reconcile: |_| None,
            prober: |_| None,
        };
        let spec = Self {
            name,
            description,
            deployments: &[],
            size: Size::DEFAULT,
            schedule: None,
            queues: &[],
            inboxes: &[],
            has_http_trigger: false,
            answers_pings: false,
            has_cursors: false,
            output_queues: &[],
            pause_kinds: &[],
            is_supervisor: false,
            build: |settings_reader| Some(Box::new(F::build(settings_reader)?)),
            handlers,
        };
        SpecBuilder(spec, PhantomData)
    }

    /// The names of the queues that trigger it.
    pub fn queue_names(&self) -> impl DoubleEndedIterator<Item = &'static str> + use<> {
        self.queues.iter().map(|queue| queue.name)
    }

    /// The concurrent invocations that one deployment needs in order not to be throttled.
    pub fn get_required_concurrency(&self) -> u32 {
        // A scheduled event can arrive during a run. The allowance for HTTP is an estimate.
        let (for_schedule, for_http) = (2 * u32::from(self.schedule.is_some()), 10 * u32::from(self.has_http_trigger));
        for_schedule + for_http + self.queues.iter().map(|queue| queue.max_concurrency).sum::<u32>()
    }

    /// Its name in `family`, which has the suffix `-hr` for the second deployment of a spec.
    pub fn get_deployed_name(&self, family: Family) -> String {
        format!("{}{}", self.name, if family == self.deployments[0].family { "" } else { "-hr" })
    }
}

/// Builds a [`Spec`]. Declaring a trigger or a command requires `F` to implement its handler.
pub struct SpecBuilder<F>(Spec, PhantomData<F>);

impl<F: Flow> SpecBuilder<F> {
    /// Triggers it by [`Schedule`].
    pub const fn on_schedule(mut self, local_interval: Duration, parameter: Option<&'static str>) -> Self
    where
        F: Worker,
    {
        self.0.schedule = Some(Schedule { local_interval, parameter });
        self.0.handlers.worker = |flow| Some(flow.downcast_ref::<F>()?);
        self
    }

    /// Triggers it by `queues`.
    pub const fn on_queues(mut self, queues: &'static [QueueTrigger]) -> Self
    where
        F: Worker,
    {
        self.0.queues = queues;
        self.0.handlers.worker = |flow| Some(flow.downcast_ref::<F>()?);
        self
    }

    /// Triggers it by new files in `inboxes`.
    pub const fn on_files(mut self, inboxes: &'static [&'static str]) -> Self
    where
        F: Worker,
    {
        self.0.inboxes = inboxes;
        self.0.handlers.worker = |flow| Some(flow.downcast_ref::<F>()?);
        self
    }

    /// Triggers it by `POST /<name>`.
    pub const fn on_http(mut self) -> Self
    where
        F: HttpHandler,
    {
        self.0.has_http_trigger = true;
        self.0.handlers.http = |flow| Some(flow.downcast_ref::<F>()?);
        self
    }

    /// Sets [`Spec::answers_pings`].
    pub const fn answer_pings(mut self) -> Self
    where
        F: HttpHandler,
    {
        self.0.answers_pings = true;
        self
    }

    /// Passes replayed inputs to the flow.
    pub const fn with_replay(mut self) -> Self
    where
        F: ReplayHandler,
    {
        self.0.handlers.replay = |flow| Some(flow.downcast_ref::<F>()?);
        self
    }

    /// Passes discarded inputs to the flow.
    pub const fn with_discard(mut self) -> Self
    where
        F: DiscardHandler,
    {
        self.0.handlers.discard = |flow| Some(flow.downcast_ref::<F>()?);
        self
    }

    /// Enables `tieline cursor`.
    pub const fn with_cursors(mut self) -> Self
    where
        F: CursorHandler,
    {
        self.0.has_cursors = true;
        self.0.handlers.cursors = |flow| Some(flow.downcast_ref::<F>()?);
        self
    }

    /// Gives it a part in `tieline reconcile`.
    pub const fn with_reconcile(mut self) -> Self
    where
        F: ReconcileHandler,
    {
        self.0.handlers.reconcile = |flow| Some(flow.downcast_ref::<F>()?);
        self
    }

    /// Includes it in `tieline check --connect`.
    pub const fn with_probe(mut self) -> Self
    where
        F: ConnectionProber,
    {
        self.0.handlers.prober = |flow| Some(flow.downcast_ref::<F>()?);
        self
    }

    /// Sets [`Spec::size`].
    pub const fn with_size(mut self, size: Size) -> Self {
        self.0.size = size;
        self
    }

    /// Sets [`Spec::output_queues`].
    pub const fn publishes_to(mut self, queues: &'static [&'static str]) -> Self {
        self.0.output_queues = queues;
        self
    }

    /// Sets [`Spec::pause_kinds`].
    pub const fn with_pause_kinds(mut self, kinds: &'static [&'static str]) -> Self {
        self.0.pause_kinds = kinds;
        self
    }

    /// Sets [`Spec::is_supervisor`].
    pub const fn supervises(mut self) -> Self {
        self.0.is_supervisor = true;
        self
    }

    /// Finishes the spec with at least one deployment.
    pub const fn deploy(mut self, deployments: &'static [Deployment]) -> Spec {
        assert!(!deployments.is_empty(), "a spec needs a deployment");
        self.0.deployments = deployments;
        self.0
    }
}
