//! Collects what an invocation did, for its report and for operator mail.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::alerts::{Incidents, Kind};
use super::{Invocation, Report, RunHandle};
use crate::ledger::{Counts, Observer, Outcome, id};

pub(super) struct Reporter {
    pub report: Mutex<Report>,
    /// Whether parked records are mailed in groups of `max.error.count`, as in Oracle's file flows.
    pub groups_parked_mail: AtomicBool,
    incidents: Mutex<BTreeMap<Kind, Incidents>>,
    handle: RunHandle,
    is_dry_run: bool,
}

impl Reporter {
    pub fn new(function: &str, invocation: &Invocation) -> Self {
        Self {
            report: Mutex::new(Report { function: function.to_owned(), run: id::generate(), ..Report::default() }),
            groups_parked_mail: AtomicBool::new(false),
            incidents: Mutex::default(),
            handle: invocation.control.clone(),
            is_dry_run: invocation.dry_run,
        }
    }

    /// Adds `describe_effect()` to the report of a dry run.
    pub fn record_dry_run_effect(&self, describe_effect: impl FnOnce() -> Value) {
        if self.is_dry_run {
            match describe_effect() {
                Value::Array(effects) => self.report.lock().rehearsal.extend(effects),
                effect => self.report.lock().rehearsal.push(effect),
            }
        }
    }

    pub fn add_incident(&self, kind: Kind, cause: &str, id: &str) {
        tracing::debug!(target: "tieline", ?kind, cause, id, "incident");
        self.incidents.lock().entry(kind).or_default().note(cause, id);
    }

    /// Removes the incidents to mail now. Grouped parked records stay while there are fewer than `min_parked_count`.
    pub fn take_incidents(&self, min_parked_count: u64) -> Vec<(Kind, Incidents)> {
        let is_grouping = self.groups_parked_mail.load(Ordering::Relaxed);
        let is_due = |kind: &Kind, incidents: &mut Incidents| {
            !is_grouping || *kind != Kind::Parked || incidents.len() >= min_parked_count
        };
        self.incidents.lock().extract_if(.., is_due).collect()
    }
}

impl Observer for Reporter {
    fn on_counts(&self, counts: &Counts) {
        let mut report = self.report.lock();
        let finished_count: i64 = counts.of(&report.function).outcomes.values().sum();
        self.handle.add_progress(finished_count.max(0).unsigned_abs());
        report.counts.merge(counts);
    }

    fn on_parked(&self, outcome: &Outcome, subject: &str, detail: &str) {
        self.record_dry_run_effect(|| json!({ "would": outcome, "record": subject, "detail": detail }));
        let kind = if *outcome == Outcome::Unknown { Kind::Unknown } else { Kind::Parked };
        self.add_incident(kind, &format!("{outcome}: {detail}"), subject);
    }
}
