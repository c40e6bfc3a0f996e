//! Applies transitions to a batch's slots, and collects the counts and log lines that must be stored with them.

use jiff::Timestamp;
use serde::Serialize;

use super::batch_state::BatchState;
use super::{Counts, Outcome, OutcomeChange, Transition, outcome_log};

#[derive(Default)]
pub(super) struct Commit {
    pub counts: Counts,
    pub log_lines: Vec<u8>,
}

impl Commit {
    /// Applies `transition` unless the record's outcome has changed since it was read. Returns whether it applied.
    pub fn apply<T: Serialize>(
        &mut self,
        batch: &mut BatchState,
        transition: &Transition<T>,
        is_first_commit: bool,
        now: Timestamp,
    ) -> bool {
        let Transition { entry, outcome, passed, payload, completed_flow } = transition;
        let Some(index) = entry.slot().map(|slot| slot.index) else { return false };
        let is_allowed = is_first_commit
            || batch.holds(index)
                && match batch.get_slot(index).changes.last().map(|change| &change.outcome) {
                    current if current == Some(entry.outcome()) => true,
                    // A slow worker's reply replaces the `Unknown` that was recorded when its deadline passed.
                    Some(Outcome::Unknown) => {
                        entry.is_claimed() && matches!(outcome, Outcome::Done | Outcome::Parked(_))
                    }
                    _ => false,
                };
        if !is_allowed {
            return false;
        }
        if self.change_slot(batch, index, entry.changes.last(), outcome, *passed, now) || payload.is_some() {
            // Log lines are kept only with counts.
            self.counts.add_outcomes(&batch.counter.flow, outcome, 0);
            outcome_log::write_line(&mut self.log_lines, now, &batch.counter.flow, transition);
        }
        if entry.external_id.is_some() {
            batch.external_ids.resize(batch.slot_indexes.len(), None);
            batch.external_ids[index] = entry.external_id;
        }
        if let Some(flow) = completed_flow {
            self.counts.add_settled(flow, &Outcome::Done, 1);
        }
        true
    }

    /// Sets the outcome at `index`. `earlier` is the record's last change outside this batch. Returns whether it counts.
    fn change_slot(
        &mut self,
        batch: &mut BatchState,
        index: usize,
        earlier: Option<&OutcomeChange>,
        outcome: &Outcome,
        passed: u32,
        now: Timestamp,
    ) -> bool {
        let mut slot = batch.get_slot(index).clone();
        let previous = slot.changes.last().or(earlier);
        let passed = passed.max(previous.map_or(0, |previous| previous.passed));
        let change = OutcomeChange { at: now, by: String::new(), outcome: outcome.clone(), passed };
        let is_counted = match previous {
            Some(previous) => (&previous.outcome, previous.passed) != (outcome, passed),
            None => *outcome != Outcome::Waiting || !batch.counter.announced,
        };
        if is_counted {
            self.counts.add_change(&batch.counter, previous, &change);
        }
        slot.is_released =
            *outcome == Outcome::Waiting && (!slot.changes.is_empty() || (is_counted && earlier.is_some()));
        if is_counted || slot.changes.is_empty() {
            slot.changes.push(change);
        }
        batch.set_slot(index, slot);
        is_counted
    }

    pub fn count_forwarded(&mut self, batch: &mut BatchState, index: usize, flow: &str) {
        let mut slot = batch.get_slot(index).clone();
        if !std::mem::replace(&mut slot.is_forwarded, true) {
            self.counts.add_settled(flow, &Outcome::Done, 1);
            batch.set_slot(index, slot);
        }
    }
}
