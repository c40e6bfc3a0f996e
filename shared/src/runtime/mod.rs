//! What runs a flow, so that a flow holds only its own rules.

pub mod alerts;
pub mod approval;
pub mod circuit_breaker;
mod context;
mod dry_run;
mod error;
mod executor;
mod flow;
pub mod grants;
pub mod health;
pub mod http_entry;
mod invocation;
pub mod lambda;
pub mod login_limiter;
pub mod metrics;
pub mod pause;
pub mod queue;
pub mod rate_limiter;
mod replay;
mod reporter;
mod restricted_platform;
pub mod retry;
mod runner;
pub mod settings;
pub mod spec;
mod stop_condition;
pub mod telemetry;
mod trigger;

pub use context::Run;
pub use error::{FlowError, Result, RunError, describe, log_step_error};
pub use executor::build_executor;
pub use flow::{
    ConnectionProber, CursorHandler, DiscardHandler, Flow, HttpHandler, Probe, ReconcileHandler, ReplayHandler, Worker,
};
pub use invocation::{Invocation, Report, RunHandle, RunStatus};
pub use runner::Function;
pub use spec::{Family, Spec};
pub use trigger::{Task, Trigger};
