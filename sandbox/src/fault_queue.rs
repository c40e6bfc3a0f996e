//! The order in which scripted faults apply.

use std::collections::VecDeque;

/// One-shot faults, in order, and then the persistent one.
pub(crate) struct FaultQueue<F> {
    pub queued: VecDeque<F>,
    pub persistent: Option<F>,
}

impl<F> Default for FaultQueue<F> {
    fn default() -> Self {
        Self { queued: VecDeque::new(), persistent: None }
    }
}

impl<F: Clone> FaultQueue<F> {
    pub fn next_fault(&mut self) -> Option<F> {
        self.queued.pop_front().or_else(|| self.persistent.clone())
    }
}
