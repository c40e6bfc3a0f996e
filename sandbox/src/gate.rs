//! Blocks a call at a known point, so that tests need not sleep.

use tokio::sync::watch;

/// Blocks calls until it is released. Clones are the same gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<GateState>);

#[derive(Debug, Default)]
struct GateState {
    reached: bool,
    released: bool,
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits until a call has arrived at the gate.
    pub async fn wait_until_reached(&self) {
        self.wait_until(|state| state.reached).await;
    }

    /// Unblocks waiting and later calls. It returns before they have finished.
    pub fn release(&self) {
        self.0.send_modify(|state| state.released = true);
    }

    pub(crate) async fn wait_for_release(&self) {
        self.0.send_modify(|state| state.reached = true);
        self.wait_until(|state| state.released).await;
    }

    async fn wait_until(&self, condition: fn(&GateState) -> bool) {
        // The wait fails only once every sender is gone, and `self` is one.
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}
