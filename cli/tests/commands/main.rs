//! The `tieline` executable, used as an operator uses it.
#![cfg(test)]

mod demo;
mod directory;
mod docs;
mod feeds;
mod files;
mod limits;
mod listener;
mod lookups;
mod lost_state;
mod on_call;
mod operating;
mod reconcile;
mod settings;
mod suppress;
mod test_directory;
mod up;
