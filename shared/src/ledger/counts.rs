use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Outcome, OutcomeChange};
use std::borrow::Cow;

/// Counts, or changes to them, by flow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts(pub BTreeMap<String, FlowCounts>);

/// The number of records that a flow has received, and the number with each outcome.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FlowCounts {
    /// Records received.
    pub received: i64,
    /// Records by outcome; the rest are waiting.
    pub outcomes: BTreeMap<Outcome, i64>,
}

impl Counts {
    /// One flow's counts.
    pub fn of(&self, flow: &str) -> FlowCounts {
        self.0.get(flow).cloned().unwrap_or_default()
    }

    /// Counts `records` as both received and ended with `outcome`, for records without a ledger entry.
    pub fn add_settled(&mut self, flow: &str, outcome: &Outcome, records: i64) {
        self.flow(flow).received += records;
        self.flow(flow).shift(outcome, records);
    }

    /// Counts `outcome` for `records` that were already counted as received.
    pub fn add_outcomes(&mut self, flow: &str, outcome: &Outcome, records: i64) {
        self.flow(flow).shift(outcome, records);
    }

    /// Adds other counts to these.
    pub fn merge(&mut self, other: &Self) {
        for (name, counts) in &other.0 {
            let flow = self.flow(name);
            flow.received += counts.received;
            counts.outcomes.iter().for_each(|(outcome, &records)| flow.shift(outcome, records));
        }
    }

    /// Counts one record's change from `previous`, which is `None` for a new record, to `change`.
    pub(super) fn add_change(
        &mut self,
        counter: &CounterSpec,
        previous: Option<&OutcomeChange>,
        change: &OutcomeChange,
    ) {
        let flow = self.flow(&counter.flow);
        match previous {
            Some(previous) => flow.shift(&previous.outcome, -1),
            None => flow.received += i64::from(!counter.announced),
        }
        flow.shift(&change.outcome, 1);
        if let Some(next) = &counter.passes_to {
            self.flow(next).received +=
                i64::from(change.passed) - previous.map_or(0, |previous| i64::from(previous.passed));
        }
    }

    fn flow(&mut self, name: &str) -> &mut FlowCounts {
        if !self.0.contains_key(name) {
            self.0.insert(name.to_owned(), FlowCounts::default());
        }
        self.0.get_mut(name).expect("it was just inserted")
    }
}

impl FlowCounts {
    /// Records that are done.
    pub fn done(&self) -> i64 {
        self.sum(|outcome| *outcome == Outcome::Done)
    }

    /// Records that were skipped, for any reason.
    pub fn skipped(&self) -> i64 {
        self.sum(|outcome| matches!(outcome, Outcome::Skipped(_)))
    }

    /// Records that are parked, for any cause.
    pub fn parked(&self) -> i64 {
        self.sum(|outcome| matches!(outcome, Outcome::Parked(_)))
    }

    /// Records whose outcome is unknown.
    pub fn unknown(&self) -> i64 {
        self.sum(|outcome| *outcome == Outcome::Unknown)
    }

    /// Records received without an outcome yet. Clamped to 0: a flow can be counted before its upstream flow.
    pub fn waiting(&self) -> i64 {
        (self.received - self.sum(|_| true)).max(0)
    }

    fn sum(&self, is_wanted: impl Fn(&Outcome) -> bool) -> i64 {
        self.outcomes.iter().filter(|(outcome, _)| is_wanted(outcome)).map(|(_, records)| records).sum()
    }

    fn shift(&mut self, outcome: &Outcome, records: i64) {
        if *outcome != Outcome::Waiting {
            let count = self.outcomes.entry(outcome.clone()).or_default();
            *count += records;
            if *count == 0 {
                self.outcomes.remove(outcome);
            }
        }
    }
}

/// How one kind of record is counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterSpec {
    /// The flow that the records belong to.
    pub flow: Cow<'static, str>,
    /// The flow that receives the records that these produce.
    pub passes_to: Option<Cow<'static, str>>,
    /// Whether the previous flow has already counted them as received.
    pub announced: bool,
}

impl CounterSpec {
    /// Records that count as received with their first outcome.
    pub const fn of(flow: &'static str) -> Self {
        Self { flow: Cow::Borrowed(flow), passes_to: None, announced: false }
    }

    /// Like [`CounterSpec::of`], for records that produce those of the flow `next`.
    pub const fn passing(flow: &'static str, next: &'static str) -> Self {
        Self { flow: Cow::Borrowed(flow), passes_to: Some(Cow::Borrowed(next)), announced: false }
    }

    /// Records that the previous flow has counted as received.
    pub const fn announced(flow: &'static str) -> Self {
        Self { flow: Cow::Borrowed(flow), passes_to: None, announced: true }
    }
}
