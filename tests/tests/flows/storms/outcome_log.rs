//! The outcome log of batches whose lines wait in files.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use tieline_shared::ledger::outcome_log;
use tieline_tests::chaos::{Chaos, PlatformFault};

use super::*;

const CUSTOMER_COUNT: usize = 100;

#[tokio::test]
async fn a_large_batch_is_logged_whole_wherever_the_watchdog_dies_in_moving_its_lines() {
    for fatal_call in 0.. {
        let harness = build_harness();
        insert_outages(&harness, 0..CUSTOMER_COUNT, START);
        for flow in ["nms-upload", "link-channels", SENDER] {
            harness.run(flow).await;
        }
        assert!(!harness.files("staged/outcomes/").await.is_empty(), "no batch is large enough");
        let call_count = AtomicUsize::new(0);
        let chaos = Chaos::new(harness.platform(), move |call| {
            let is_log_call = call.subject.contains("outcomes/") || call.subject.starts_with("log/");
            let is_fatal = is_log_call && call_count.fetch_add(1, Ordering::Relaxed) == fatal_call;
            if is_fatal { PlatformFault::DieAfter } else { PlatformFault::Pass }
        });
        harness.invoke_on(&chaos.platform(), "watchdog", json!({})).await;
        harness.advance_clock_and_drain(MINUTE).await;
        let mut keys = BTreeSet::new();
        for file in harness.files("outcomes/").await {
            let lines = outcome_log::read_lines::<Value>(harness.platform(), &file, SENDER).await.unwrap();
            keys.extend(lines.into_iter().map(|line| line.key));
        }
        let pending_files = harness.files("staged/outcomes/").await;
        assert_eq!((keys.len(), pending_files), (CUSTOMER_COUNT, vec![]), "call {fatal_call}");
        if !chaos.is_dead() {
            return assert!(fatal_call > 3, "the watchdog moved no lines");
        }
    }
}
