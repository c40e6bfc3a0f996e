//! A dedicated thread and executor for each function under `tieline up`, in place of Lambda's process.

use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// Runs tasks, and the connections that they leave open, until it is dropped.
pub struct Thread {
    pub handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl Thread {
    pub fn start(name: &str) -> std::io::Result<Self> {
        let (runtime, (stop, stopped)) = (tieline_shared::runtime::build_executor()?, oneshot::channel());
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { handle, _stop: stop })
    }
}
