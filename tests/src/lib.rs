//! Support for the whole-system tests.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

pub mod chaos;
pub mod harness;
pub mod servers;
pub mod simulation;
