//! The workers. Each has its own instance of a function, and its own fault-injecting platform.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;
use tieline_sandbox::Server;
use tieline_shared::io::sql;
use tieline_shared::runtime::{Function, Invocation, Report, RunHandle, Trigger};
use tokio::task::JoinHandle;

use super::fault_injector::FaultInjector;
use super::lost_claims::LostClaims;
use super::sql_faults;
use crate::chaos::Chaos;
use crate::harness::{TestHarness, http_event, spec};

const INVOCATION_TIMEOUT: Duration = Duration::from_mins(5);

struct Worker {
    chaos: Arc<Chaos>,
    post: Option<String>,
    /// Returns the function, with a report unless the worker died.
    task: JoinHandle<(Function, Option<Report>)>,
}

pub struct WorkerPool<'a> {
    /// Bodies that `ccb-upload` has yet to accept.
    pub pending_posts: Vec<String>,
    /// The error of every invocation that failed.
    pub errors: Vec<String>,
    harness: &'a TestHarness,
    fault_injector: &'a Arc<FaultInjector>,
    loses_claims: bool,
    busy: Vec<Worker>,
    /// Warm function instances, which keep their tokens and connections.
    idle: HashMap<&'static str, Vec<Function>>,
}

impl<'a> WorkerPool<'a> {
    pub fn new(harness: &'a TestHarness, fault_injector: &'a Arc<FaultInjector>, loses_claims: bool) -> Self {
        let (pending_posts, errors, busy, idle) = Default::default();
        Self { pending_posts, errors, harness, fault_injector, loses_claims, busy, idle }
    }

    /// Starts a worker for each of `functions`, up to 2 ms apart, and waits until all have ended or stalled.
    /// Workers that stalled in an earlier round may resume meanwhile.
    pub async fn run_workers(&mut self, functions: &[&str], servers: &[&Server], rng: &mut Rng) -> Result<()> {
        for &name in functions {
            let posts =
                if name == "ccb-upload" { self.pending_posts.iter().cloned().map(Some).collect() } else { vec![None] };
            for post in posts {
                self.start_worker(name, post)?;
            }
            for worker in self
                .busy
                .iter()
                .filter(|_| self.fault_injector.is_stopped() || rng.u8(..2 * functions.len() as u8) == 0)
            {
                worker.chaos.resume();
            }
            if !self.fault_injector.is_stopped() && rng.bool() {
                tokio::time::sleep(Duration::from_millis(rng.u64(..3))).await;
            }
        }
        // The caller advances the clock next, which would make a call in flight appear to take minutes.
        while self.busy.iter().any(|worker| !worker.task.is_finished() && !worker.chaos.is_stalled())
            || servers.iter().any(|server| server.in_flight() > 0)
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        for worker in self.busy.extract_if(.., |worker| worker.task.is_finished()).collect::<Vec<_>>() {
            let (function, report) = worker.task.await?;
            let Some(report) = report else { continue };
            self.idle.entry(function.spec().name).or_default().push(function);
            self.errors.extend(report.error);
            if report.reply.is_some_and(|reply| reply.status == 200) {
                self.pending_posts.retain(|post| Some(post) != worker.post.as_ref());
            }
        }
        Ok(())
    }

    fn start_worker(&mut self, name: &str, post: Option<String>) -> Result<()> {
        let warm_function = self.idle.get_mut(name).and_then(Vec::pop);
        let function = warm_function.unwrap_or_else(|| Function::new(spec(name), &self.harness.site.config));
        let fault_injector = self.fault_injector.clone();
        let chaos = Chaos::new(self.harness.platform(), move |_| fault_injector.draw_platform_fault());
        self.fault_injector.register_worker(&chaos);
        let mut platform = chaos.platform();
        if self.loses_claims && name == "responsys-send" {
            platform.state = Arc::new(LostClaims(platform.state));
        }
        let trigger = Trigger::from_event(post.as_ref().map_or(json!({}), |body| http_event("", body)))?;
        let (worker_chaos, deadline) = (chaos.clone(), self.harness.now() + INVOCATION_TIMEOUT);
        let invocation = Invocation { deadline, ..self.harness.site.invocation(&RunHandle::default()) };
        let interceptor = sql_faults::build_interceptor(self.fault_injector.clone(), chaos.clone());
        let task = tokio::spawn(async move {
            let report = tokio::select! {
                biased;
                () = worker_chaos.death() => None,
                report = sql::intercept_connections(interceptor, function.invoke(&platform, trigger, invocation)) => {
                    Some(report)
                }
            };
            (function, report)
        });
        self.busy.push(Worker { chaos, post, task });
        Ok(())
    }
}
