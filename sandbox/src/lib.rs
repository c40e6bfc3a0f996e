//! Fakes for NMS, CCB, Responsys, HCM, PeopleSoft and Clairvia, for the demo, tests and benchmarks.
//!
//! Each one rejects what the real system rejects, injects faults on request, and keeps its own call log.
//! None shares a wire type with the clients it checks, so a mistake in a client cannot cancel itself out.

pub mod ccb;
pub mod hcm;
pub mod hcm_extracts;
pub mod hr;
pub mod ldap;
pub mod nms;
pub mod peoplesoft;
pub mod receiver;
pub mod responsys;
pub mod storm;

mod fault_queue;
mod fault_rules;
mod fingerprint;
mod gate;
mod options;
mod server;
mod tokens;
mod xml;

pub use ccb::Ccb;
pub use fault_rules::{FaultResponse, FaultRule, FaultRuleId, FaultRules};
pub use gate::Gate;
pub use hcm::Hcm;
pub use hr::Hr;
pub use ldap::Ldap;
pub use nms::Nms;
pub use options::{ClockFn, Options, PASSWORD, USER, system_clock};
pub use receiver::Receiver;
pub use responsys::Responsys;
pub use server::{OutageMode, Server, TransportFault};
pub use storm::Storm;
