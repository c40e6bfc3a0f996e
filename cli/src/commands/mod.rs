//! One module for each command. A command returns `Ok(false)` for a failure that it has already printed.

pub mod audit;
pub mod check;
pub mod config;
pub mod cursor;
pub mod drop;
pub mod import;
pub mod init;
pub mod inspect;
pub mod parked;
pub mod pause;
pub mod reconcile;
mod replay_tracker;
pub mod resend;
pub mod reset;
pub mod run;
pub mod status;
pub mod suppress;
pub mod trace;
pub mod up;
