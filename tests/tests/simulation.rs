//! A few seeds of the simulation, and checks that it fails when a safeguard is disabled.
#![cfg(test)]

use tieline_tests::simulation::{DisabledSafeguard, run_seeds};

const THREAD_COUNT: usize = 3;

#[test]
fn under_any_faults_nothing_is_lost_repeated_reordered_or_leaked() {
    let report = run_seeds(0..48, THREAD_COUNT, None, usize::MAX);
    assert!(report.failures.is_empty(), "rerun with `tests/simulate --first SEED`: {:#?}", report.failures);
    assert!(report.fault_counts.len() >= 39, "too few kinds of fault were injected: {:#?}", report.fault_counts);
}

/// Asserts that some seed fails with `expected_error` when `safeguard` is disabled.
fn assert_failure_is_detected(safeguard: DisabledSafeguard, expected_error: &str) {
    let is_detected = |first_seed| {
        let report = run_seeds(first_seed..first_seed + THREAD_COUNT as u64, THREAD_COUNT, Some(safeguard), usize::MAX);
        report.failures.values().any(|error| error.contains(expected_error))
    };
    assert!((0..150).step_by(THREAD_COUNT).any(is_detected), "no seed failed with `{expected_error}`");
}

#[test]
fn without_the_claim_a_message_is_sent_twice() {
    assert_failure_is_detected(DisabledSafeguard::Claim, "sent twice");
}

#[test]
fn without_the_lookup_a_message_is_never_sent() {
    assert_failure_is_detected(DisabledSafeguard::Lookup, "never sent");
}

#[test]
fn without_the_control_id_a_message_is_sent_twice() {
    assert_failure_is_detected(DisabledSafeguard::ControlId, "sent twice");
}

#[test]
fn without_the_overlap_the_checkpoint_passes_changes() {
    assert_failure_is_detected(DisabledSafeguard::Overlap, "never delivered");
}

#[test]
fn without_directory_writes_a_leaver_is_enabled_and_an_entry_differs() {
    assert_failure_is_detected(DisabledSafeguard::DirectoryWrite, "is enabled");
    assert_failure_is_detected(DisabledSafeguard::DirectoryWrite, "differs from HR");
}
