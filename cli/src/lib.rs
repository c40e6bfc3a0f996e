//! The `tieline` command. It links the same flows that run on Lambda.

mod arguments;
mod commands;
mod console;
mod demo;
mod listener;
mod output;
mod overview;
pub mod scheduler;
pub mod site;
pub mod stack;
mod thread;
pub mod trace;
mod value_parsers;

pub use arguments::Cli;
pub use commands::inspect;
use tieline_shared::runtime::Spec;

/// Every function, in the order in which records pass through them.
pub const FUNCTIONS: &[&Spec] = &[
    &nms_upload::SPEC,
    &ccb_upload::SPEC,
    &link_channels::SPEC,
    &responsys_send::SPEC,
    &pending_file::SPEC,
    &ced_dispatch::SPEC,
    &customer_contact::SPEC,
    &unsubscribe::SPEC,
    &hcm_object_changes::SPEC,
    &hcm_atom::SPEC,
    &hr_extract::SPEC,
    &directory_import::SPEC,
    &clairvia_sync::SPEC,
    &clairvia_release::SPEC,
    &sftp_bridge::SPEC,
    &watchdog::SPEC,
];
