//! Draws the fault, if any, for each call.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tieline_sandbox::ldap::LdapFault;
use tieline_sandbox::{Ldap, Server, TransportFault};

use super::sql_faults::SqlFault;
use super::table::DatabaseFault;
use crate::chaos::{Chaos, PlatformFault};

/// The timeout of every HTTP client, in real time. [`TransportFault::HangAfterEffect`] exceeds it.
pub const TIMEOUT_SETTING: &str = "timeout = \"300ms\"";

pub struct FaultInjector(Mutex<FaultInjectorState>);

struct FaultInjectorState {
    rng: Rng,
    /// The mean number of platform calls per fault, or `None` after injection has stopped.
    calls_per_fault: Option<u32>,
    workers: Vec<Weak<Chaos>>,
    fault_counts: BTreeMap<String, u64>,
}

impl FaultInjectorState {
    /// Returns one of `faults` with probability `weight / calls_per_fault`, and counts it under `target`.
    fn draw_fault<T: Copy + Debug>(&mut self, weight: u32, target: &str, faults: &[T]) -> Option<T> {
        let fault = *self.rng.choice(faults)?;
        (self.rng.u32(..self.calls_per_fault?) < weight).then(|| {
            *self.fault_counts.entry(format!("{target}: {fault:?}")).or_default() += 1;
            fault
        })
    }

    /// Sometimes kills every worker, during a call to `target`.
    fn draw_worker_deaths(&mut self, target: &str) {
        if self.draw_fault(2, target, &["kill all workers"]).is_some() {
            self.workers.drain(..).filter_map(|worker| worker.upgrade()).for_each(|worker| worker.kill());
        }
    }
}

impl FaultInjector {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let calls_per_fault = rng.choice([20, 50, 150]);
        Self(Mutex::new(FaultInjectorState {
            rng,
            calls_per_fault,
            workers: Vec::new(),
            fault_counts: BTreeMap::new(),
        }))
    }

    pub fn stop(&self) {
        self.0.lock().calls_per_fault = None;
    }

    pub fn is_stopped(&self) -> bool {
        self.0.lock().calls_per_fault.is_none()
    }

    pub fn get_fault_counts(&self) -> BTreeMap<String, u64> {
        self.0.lock().fault_counts.clone()
    }

    /// Counts a fault that was not drawn here.
    pub fn count_fault(&self, name: String) {
        *self.0.lock().fault_counts.entry(name).or_default() += 1;
    }

    /// Registers `worker` to be killed during a call to a fake.
    pub fn register_worker(&self, worker: &Arc<Chaos>) {
        self.0.lock().workers.push(Arc::downgrade(worker));
    }

    pub fn draw_platform_fault(&self) -> PlatformFault {
        use PlatformFault::{DieAfter, DieHalfway, Fail, Half, LoseReply, Slow, Stall, Twice};
        let faults = [Fail, LoseReply, DieAfter, DieHalfway, Half, Twice, Slow, Stall];
        self.0.lock().draw_fault(1, "platform", &faults).unwrap_or(PlatformFault::Pass)
    }

    /// Called once per round.
    pub fn draw_database_fault(&self, faults: &[DatabaseFault]) -> Option<DatabaseFault> {
        self.0.lock().draw_fault(10, "database", faults)
    }

    pub fn draw_sql_fault(&self) -> Option<SqlFault> {
        use SqlFault::{DieAfter, DisconnectBefore, LoseReply, Refuse};
        self.0.lock().draw_fault(3, "sql", &[Refuse, DisconnectBefore, LoseReply, DieAfter])
    }

    /// Injects faults into `ldap`. The result codes are `busy`, `unavailable` and `timeLimitExceeded`.
    pub fn attach_to_ldap(self: &Arc<Self>, ldap: &Ldap) {
        use LdapFault::{CloseBeforeEffect, FailAfterEffect, LoseReply, Refuse};
        let fault_injector = self.clone();
        ldap.set_faults(move || {
            let mut state = fault_injector.0.lock();
            state.draw_worker_deaths("ldap");
            state.draw_fault(
                6,
                "ldap",
                &[Refuse(51), FailAfterEffect(52), FailAfterEffect(3), CloseBeforeEffect, LoseReply],
            )
        });
    }

    /// Injects transport faults into `server`. Their weight is higher, because HTTP calls are fewer than platform calls.
    pub fn attach_to_server(self: &Arc<Self>, server: &Server) {
        use TransportFault::{CloseBeforeEffect, Delay, HangAfterEffect, LoseReply, Refuse};
        let fault_injector = self.clone();
        let faults = [
            Refuse(429),
            Refuse(500),
            Refuse(503),
            CloseBeforeEffect,
            LoseReply,
            HangAfterEffect,
            Delay(Duration::from_millis(5)),
        ];
        server.set_transport_faults(move || {
            let mut state = fault_injector.0.lock();
            state.draw_worker_deaths("transport");
            state.draw_fault(5, "transport", &faults)
        });
    }
}
