//! What every file flow gets, tried on CED exports.

mod arrivals;
mod failures;

use std::time::Duration;

use serde_json::json;
use tieline_sandbox::ccb::{Endpoint, Fault};
use tieline_sandbox::responsys::EventType;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::harness::TestHarness;

use crate::contacts::{CHILD, PARENT, Pair, events, id, mail_with, statuses, updates};
