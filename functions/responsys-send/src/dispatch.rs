//! One worker's loop: it receives deliveries, and starts a call whenever the rate limit and the circuit allow one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tieline_shared::runtime::pause;

use jiff::Timestamp;
use tieline_shared::customer::send_controls::Cancellation;
use tieline_shared::customer::{SEND_BULK, SEND_URGENT};
use tieline_shared::runtime::circuit_breaker::CircuitDecision;
use tieline_shared::runtime::queue::{RetryReason, deferred};
use tieline_shared::runtime::rate_limiter::{Permit, Priority};
use tieline_shared::runtime::retry::DEFERRAL_BACKOFF;
use tieline_shared::runtime::{Result, Run, RunError};
use tokio::task::JoinSet;

use crate::buffer::{Buffer, Locks, Route};
use crate::call::{self, CallPlan, CallReport, CallStatus};
use crate::eligibility::{Eligible, Pending};
use crate::responsys::{Circuit, MAX_RECIPIENTS};
use crate::{Sender, lookup};

/// Buffered deliveries per priority: enough for full calls over some twenty templates.
const CAPACITY: usize = 4000;
const JOBS_PER_RECEIVE: usize = 500;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// In a storm, a queue that has been empty for less than this is only waiting for the flow before it.
const QUEUE_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// Nothing more is received this long before the deadline, so that the buffer is sent and not deferred.
const DRAIN_MARGIN: Duration = Duration::from_secs(15);
/// A circuit on which no call has ended for this long is not allowed to fill the buffer.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
const CANCELLATION_REFRESH_INTERVAL: Duration = Duration::from_secs(2);
/// The delay of deliveries that find too many others waiting for the same addresses.
const BLOCKED_DELAY: Duration = Duration::from_secs(5);
/// After this many throttled calls or refused tokens in a row, the circuit opens.
const MAX_REJECTIONS: u32 = 4;
/// A campaign that refuses this many lone recipients in a row is itself at fault. Bisecting would waste the quota.
const MAX_LONE_REFUSALS: u32 = 16;

/// The deliveries that return for a probe. More than one, because some may have expired by then.
const MAX_PROBE_CANDIDATES: usize = 10;

enum Event {
    /// `None` if the queue was empty.
    Received(Priority, Result<Option<Eligible>>),
    /// The lookup of this many deliveries has ended.
    LookedUp(usize, Result<Eligible>),
    Called(Route, Locks, Result<CallReport>),
    /// Whether any deferred file was requeued.
    Requeued(Result<bool>),
}

#[derive(Default)]
struct QueueState {
    is_receiving: bool,
    received_count: usize,
    last_arrival: Timestamp,
    empty_since: Option<Timestamp>,
}

/// This invocation's state for one instance and channel.
#[derive(Default)]
struct CircuitState {
    in_flight_count: usize,
    last_activity: Timestamp,
    rejection_count: u32,
    lone_refusal_counts: HashMap<String, u32>,
    /// Whether no file is known to be deferred for it.
    is_requeued: bool,
    /// The error of its last call, if that failed.
    error: Option<RunError>,
}

struct Dispatcher<'a> {
    run: &'a Run,
    sender: &'a Arc<Sender>,
    buffer: Buffer,
    tasks: JoinSet<Event>,
    queues: [QueueState; 2],
    circuits: Vec<CircuitState>,
    not_before: HashMap<(usize, Priority), Timestamp>,
    /// The deliveries whose lookups are running.
    lookup_count: usize,
    cancellations_read_at: Timestamp,
}

/// Works until the queues are empty or the run must stop. Calls in flight are always awaited.
pub async fn run(run: &Run, sender: &Arc<Sender>) -> Result<()> {
    let mut dispatcher = Dispatcher {
        run,
        sender,
        buffer: Buffer::new(sender.merge_rule.matches_on_address),
        tasks: JoinSet::new(),
        queues: Default::default(),
        circuits: (0..sender.instances.len() * 2).map(|_| CircuitState::default()).collect(),
        not_before: HashMap::new(),
        lookup_count: 0,
        cancellations_read_at: Timestamp::UNIX_EPOCH,
    };
    let mut result = Ok(());
    loop {
        if result.is_ok() && !run.should_stop() {
            result = dispatcher.start_calls().await;
        }
        let is_ending = result.is_err() || run.should_stop();
        if dispatcher.tasks.is_empty() && (is_ending || dispatcher.is_idle()) {
            return result.and(dispatcher.circuits.into_iter().find_map(|circuit| circuit.error).map_or(Ok(()), Err));
        }
        if !is_ending {
            dispatcher.start_receiving();
        }
        let permits = dispatcher.not_before.values().copied().filter(|&instant| instant > run.now());
        let wake_at = permits.fold(run.now() + POLL_INTERVAL, Timestamp::min);
        tokio::select! {
            Some(event) = dispatcher.tasks.join_next() => {
                let event = event.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
                result = result.and(dispatcher.handle_event(event).await);
            }
            () = run.sleep_until(wake_at) => {}
        }
    }
}

impl QueueState {
    fn expects_more(&self) -> bool {
        self.empty_since
            .is_none_or(|since| self.received_count >= MAX_RECIPIENTS && since < self.last_arrival + QUEUE_IDLE_TIMEOUT)
    }
}

impl<'a> Dispatcher<'a> {
    fn get_circuit(&self, index: usize) -> &'a Circuit {
        &self.sender.instances[index / 2].circuits[index % 2]
    }

    fn spawn<F: Future<Output = Event> + Send + 'static>(&mut self, task: impl FnOnce(Run, Arc<Sender>) -> F) {
        self.tasks.spawn(task(self.run.clone(), self.sender.clone()));
    }

    fn is_idle(&self) -> bool {
        self.buffer.is_empty() && self.queues.iter().all(|queue| queue.empty_since.is_some())
    }

    fn is_stalled(&self, circuit: usize) -> bool {
        let CircuitState { in_flight_count, last_activity, .. } = &self.circuits[circuit];
        *in_flight_count > 0 && *last_activity + STALL_TIMEOUT < self.run.now()
    }

    fn is_full(&self, priority: Priority) -> bool {
        self.buffer.count(priority, |circuit| !self.is_stalled(circuit)) >= CAPACITY
    }

    fn start_receiving(&mut self) {
        for (priority, name) in [(Priority::Urgent, SEND_URGENT), (Priority::Bulk, SEND_BULK)] {
            if self.queues.iter().any(|queue| queue.received_count > 0) && self.run.stops_within(DRAIN_MARGIN) {
                self.queues[priority as usize].empty_since = Some(self.run.now());
                continue;
            }
            let queue = &self.queues[priority as usize];
            // With nothing else to do, polling again would only keep the worker from ending.
            let has_work = !self.is_idle()
                || self.circuits.iter().any(|circuit| circuit.in_flight_count > 0)
                || self.lookup_count > 0;
            let is_due = queue.empty_since.is_none_or(|since| since + POLL_INTERVAL <= self.run.now() && has_work);
            if queue.is_receiving || !is_due || self.is_full(priority) || self.lookup_count >= CAPACITY * 4 {
                continue;
            }
            self.queues[priority as usize].is_receiving = true;
            self.spawn(|run, sender| async move {
                let received = match run.queues().take(name, JOBS_PER_RECEIVE).await {
                    Ok(jobs) if jobs.is_empty() => Ok(None),
                    Ok(jobs) => sender.select_eligible(&run, jobs).await.map(Some),
                    Err(error) => Err(error),
                };
                Event::Received(priority, received)
            });
        }
    }

    async fn start_calls(&mut self) -> Result<()> {
        let now = self.run.now();
        if !(self.cancellations_read_at..self.cancellations_read_at + CANCELLATION_REFRESH_INTERVAL).contains(&now) {
            let cancellations = Cancellation::all(self.run.platform()).await?;
            (*self.sender.cancellations.write(), self.cancellations_read_at) = (cancellations, now);
            self.apply_resume().await?;
        }
        loop {
            let mut ready =
                self.buffer.list_ready(self.run.now(), |priority| self.queues[priority as usize].expects_more());
            for priority in [Priority::Urgent, Priority::Bulk] {
                // With more templates than the buffer has room for, waiting fills no call.
                if self.is_full(priority) && ready.iter().all(|route| route.priority != priority) {
                    ready.extend(self.buffer.find_fullest(priority));
                }
            }
            let mut has_started = false;
            for route in ready {
                has_started |= self.buffer.contains(&route) && self.start_call(route).await?;
            }
            if !has_started {
                return Ok(());
            }
        }
    }

    async fn apply_resume(&self) -> Result<()> {
        let circuits = || self.sender.instances.iter().flat_map(|instance| &instance.circuits);
        let is_open =
            |circuit: &Circuit| matches!(circuit.breaker.lock().decide(0, self.run.now()), CircuitDecision::Open(..));
        if circuits().any(is_open)
            && let Some(&resumed_at) = pause::read_resume_times(self.run.platform()).await?.get(self.run.flow())
        {
            circuits().for_each(|circuit| circuit.breaker.lock().resume(resumed_at));
        }
        Ok(())
    }

    async fn start_call(&mut self, route: Route) -> Result<bool> {
        let (index, now) = (route.circuit(), self.run.now());
        let (circuit, permit_key) = (self.get_circuit(index), (index, route.priority));
        let (decision, has_failures, is_channel_working) = {
            let breaker = circuit.breaker.lock();
            (
                breaker.decide(self.circuits[index].in_flight_count, now),
                breaker.has_recent_failure(),
                breaker.has_recent_success(),
            )
        };
        let max_count = match decision {
            CircuitDecision::Open(next_probe, error) => {
                self.circuits[index].error = Some(error);
                return self.defer_circuit_deliveries(index, Some(next_probe)).await.map(|()| false);
            }
            CircuitDecision::Wait => return Ok(false),
            _ if self.not_before.get(&permit_key).is_some_and(|&instant| now < instant) => return Ok(false),
            CircuitDecision::Probe if has_failures => 1,
            _ if has_failures && !is_channel_working => 1,
            // One lookup then has room for the whole call and its control id.
            _ => MAX_RECIPIENTS - usize::from(has_failures),
        };
        let start = match circuit.rate_limiter.take(self.run.platform(), route.priority).await? {
            Permit::Granted(instant) => instant,
            Permit::NotBefore(instant) => {
                self.not_before.insert(permit_key, instant);
                return Ok(false);
            }
        };
        let ((pending, locks), state) = (self.buffer.take(&route, max_count), &mut self.circuits[index]);
        if state.in_flight_count == 0 {
            state.last_activity = start;
        }
        state.in_flight_count += 1;
        let is_campaign_refusing =
            state.lone_refusal_counts.get(&route.campaign).is_some_and(|&count| count >= MAX_LONE_REFUSALS);
        let plan = CallPlan { route: route.clone(), pending, start, is_campaign_refusing, is_channel_working };
        self.spawn(|run, sender| async move { Event::Called(route, locks, call::make(&run, &sender, plan).await) });
        Ok(true)
    }

    async fn handle_event(&mut self, event: Event) -> Result<()> {
        let now = self.run.now();
        match event {
            Event::Received(priority, received) => {
                let queue = &mut self.queues[priority as usize];
                (queue.is_receiving, queue.empty_since) = (false, Some(now));
                if let Some(eligible) = received? {
                    (queue.received_count, queue.last_arrival, queue.empty_since) =
                        (queue.received_count + eligible.pending.len(), now, None);
                    self.add_eligible(eligible, 0, now);
                    for circuit in 0..self.circuits.len() {
                        if self.is_stalled(circuit) && self.buffer.count(priority, |other| other == circuit) > CAPACITY
                        {
                            self.defer_circuit_deliveries(circuit, None).await?;
                        }
                    }
                }
            }
            Event::LookedUp(delivery_count, eligible) => {
                self.lookup_count -= delivery_count;
                self.add_eligible(eligible?, 0, now);
            }
            Event::Called(route, locks, report) => {
                let state = &mut self.circuits[route.circuit()];
                (state.in_flight_count, state.last_activity) = (state.in_flight_count - 1, now);
                let CallReport { status, retries, halves } = report?;
                self.handle_call_status(&route, status).await?;
                // `since` is `UNIX_EPOCH`, so that retried deliveries skip the `LINGER` delay.
                for (jobs, suspect) in [retries].into_iter().chain(halves).zip(
                    [route.suspect].into_iter().chain([0, 1].map(|half| route.suspect.max(1).wrapping_mul(2) + half)),
                ) {
                    let eligible = self.sender.select_eligible(self.run, jobs).await?;
                    self.add_eligible(eligible, suspect, Timestamp::UNIX_EPOCH);
                }
                self.buffer.unlock(locks);
            }
            Event::Requeued(has_files) => {
                if has_files? {
                    self.queues.iter_mut().for_each(|queue| queue.empty_since = None);
                }
            }
        }
        let blocked = self.buffer.advance(CAPACITY / 4);
        self.run.queues().defer(list_handles(blocked), RetryReason::Until(now + BLOCKED_DELAY)).await
    }

    fn add_eligible(&mut self, eligible: Eligible, suspect: u64, since: Timestamp) {
        self.buffer.add(eligible.pending, suspect, since);
        for call in eligible.lost_calls {
            let delivery_count = call.deliveries.len();
            self.lookup_count += delivery_count;
            self.spawn(|run, sender| async move {
                let resolve = async { sender.select_eligible(&run, lookup::resolve(&run, &sender, call).await?).await };
                Event::LookedUp(delivery_count, resolve.await)
            });
        }
    }

    async fn handle_call_status(&mut self, route: &Route, status: CallStatus) -> Result<()> {
        let (index, now, instance) = (route.circuit(), self.run.now(), &self.sender.instances[route.instance]);
        let (circuit, state) = (self.get_circuit(index), &mut self.circuits[index]);
        let rejection = match status {
            CallStatus::None => return Ok(()),
            CallStatus::Answered | CallStatus::Refused(_) => {
                let lone_refusal_count = state.lone_refusal_counts.entry(route.campaign.clone()).or_default();
                *lone_refusal_count = match status {
                    CallStatus::Refused(recipient_count) => *lone_refusal_count + u32::from(recipient_count == 1),
                    _ => 0,
                };
                (state.rejection_count, state.error) = (0, None);
                circuit.breaker.lock().record_success();
                if !std::mem::replace(&mut state.is_requeued, true) {
                    self.spawn(|run, _| requeue_deferred(run, circuit.holder.clone()));
                }
                return Ok(());
            }
            CallStatus::Failed(error) => {
                let error = Arc::new(error);
                state.error = Some(RunError::Shared(error.clone()));
                circuit.breaker.lock().record_failure(RunError::Shared(error), now);
                return Ok(());
            }
            CallStatus::Down(error) => {
                circuit.breaker.lock().open(error, now);
                return Ok(());
            }
            CallStatus::BadToken => "it refuses every token",
            CallStatus::Throttled => {
                let until = now + DEFERRAL_BACKOFF.get_delay(state.rejection_count.min(MAX_REJECTIONS) + 1) / 2;
                let until = until.max(instance.get_retry_after());
                tracing::info!(target: "tieline", instance = instance.name, channel = %route.channel, "call throttled");
                circuit.rate_limiter.hold_until(self.run.platform(), until).await?;
                self.not_before.extend([Priority::Urgent, Priority::Bulk].map(|priority| ((index, priority), until)));
                "it throttles every call; check calls_per_minute"
            }
        };
        // Calls that were in flight together count as one rejection.
        state.rejection_count += u32::from(state.in_flight_count == 0);
        if state.rejection_count > MAX_REJECTIONS {
            circuit.breaker.lock().open(instance.error(rejection), now);
        }
        Ok(())
    }

    /// Defers the deliveries of `circuit` until one of its calls succeeds. A few return at `next_probe`.
    async fn defer_circuit_deliveries(&mut self, index: usize, next_probe: Option<Timestamp>) -> Result<()> {
        let (circuit, mut handles) = (self.get_circuit(index), list_handles(self.buffer.evict(index)));
        if let Some(due) =
            next_probe.filter(|due| std::mem::replace(&mut *circuit.scheduled_probe.lock(), *due) != *due)
        {
            let probes = handles.drain(..handles.len().div_ceil(2).min(MAX_PROBE_CANDIDATES)).collect();
            self.run.queues().defer(probes, RetryReason::OutageUntil(due)).await?;
        }
        self.circuits[index].is_requeued = false;
        self.run.queues().defer_for(&circuit.holder, handles, RetryReason::Outage).await
    }
}

fn list_handles(deliveries: Vec<Pending>) -> Vec<tieline_shared::runtime::queue::JobHandle> {
    deliveries.into_iter().map(|pending| pending.0.job_handle).collect()
}

async fn requeue_deferred(run: Run, holder: String) -> Event {
    let requeue = async {
        let files = deferred::list_held_by(run.platform(), &holder).await?;
        let has_files = !files.is_empty();
        deferred::requeue_files(&run, files).await.map(|()| has_files)
    };
    Event::Requeued(requeue.await)
}
