//! Workers that die, stall, or lose a reply from the platform.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tieline_sandbox::Gate;
use tieline_sandbox::responsys::Fault;
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::chaos::{Chaos, PlatformFault};
use tieline_tests::harness::spec;

use super::*;

/// Two that go, one that Responsys rejects, and one that is never offered to it.
async fn feed_a_mixed_batch(harness: &TestHarness, round: usize) {
    let mut deliveries = outages(harness, round * 4..round * 4 + 4);
    harness.responsys.make_undeliverable(&deliveries[2].contact.value);
    deliveries[3].contact.value = "nobody".into();
    feed(harness, &deliveries).await;
}

async fn assert_all_is_accounted_for(harness: &TestHarness, round: usize) {
    let counts = harness.counts(SENDER).await;
    assert_eq!(counts.done() + counts.parked() + counts.unknown(), counts.received, "round {round}: {counts:?}");
    let (parked, unknown) = (
        harness.list_parked(SENDER, ParkedStore::Parked).await,
        harness.list_parked(SENDER, ParkedStore::Unknown).await,
    );
    let unknown: BTreeSet<_> = unknown.into_iter().map(|record| record.subject).collect();
    let parked = parked.iter().filter(|record| !unknown.contains(&record.subject)).count();
    assert_eq!((parked as i64, unknown.len() as i64), (counts.parked(), counts.unknown()), "round {round}");
    let reached: BTreeSet<_> = harness.responsys.messages().iter().map(|m| m.customer_id[..32].to_owned()).collect();
    assert_eq!(reached.len() as u64, sent(harness));
    let done = &reached - &unknown;
    assert_eq!(done.len() as i64, counts.done(), "round {round}");
    assert_eq!(contacts(harness).await.into_iter().collect::<BTreeSet<_>>(), done, "round {round}");
}

/// Gives the sender's first call to the platform this fate, in the next round its second, and so on to the last.
async fn at_every_call(fate: PlatformFault) -> FlowCounts {
    let harness = TestHarness::default();
    for round in 0.. {
        // The token runs out, so every round includes a login.
        harness.platform().clock.advance(Duration::from_hours(2));
        feed_a_mixed_batch(&harness, round).await;
        let chaos = match fate {
            PlatformFault::DieAfter => Chaos::dying_after(harness.platform(), round),
            _ => Chaos::new(
                harness.platform(),
                move |call| if call.number == round { fate } else { PlatformFault::Pass },
            ),
        };
        harness.invoke_on(&chaos.platform(), SENDER, json!({})).await;
        harness.settle().await;
        assert_all_is_accounted_for(&harness, round).await;
        if chaos.calls() <= round {
            assert!(round > 20);
            break;
        }
    }
    harness.counts(SENDER).await
}

#[tokio::test]
async fn a_crash_after_any_call_repeats_nothing_and_the_counts_add_up() {
    assert!(at_every_call(PlatformFault::DieAfter).await.unknown() > 0);
}

#[tokio::test]
async fn a_lost_reply_from_the_platform_makes_nothing_unknown() {
    assert_eq!(at_every_call(PlatformFault::LoseReply).await.unknown(), 0);
}

#[tokio::test]
async fn a_write_that_lands_after_its_worker_was_replaced_is_accounted_for() {
    let harness = TestHarness::default();
    for round in 0.. {
        feed_a_mixed_batch(&harness, round).await;
        // A call stalls before or after its effect by the parity of its number, so each call gets both numbers.
        let (spare, stalled) = (round % 2, round.div_ceil(2));
        let chaos = Chaos::new(harness.platform(), move |call| match call.number.cmp(&(stalled + 1)) {
            Ordering::Less => PlatformFault::Pass,
            Ordering::Equal => PlatformFault::Stall,
            Ordering::Greater => PlatformFault::Fail,
        });
        let platform = chaos.platform();
        for _ in 0..spare {
            platform.files.list("inbox/").await.unwrap();
        }
        let meanwhile = async {
            harness.platform().clock.advance(LEASE_DURATION * 2);
            harness.run("watchdog").await;
        };
        chaos.interrupt(harness.invoke_on(&platform, SENDER, json!({})), meanwhile).await;
        harness.advance_clock_and_drain(Duration::from_mins(5)).await;
        harness.settle().await;
        assert_all_is_accounted_for(&harness, round).await;
        if chaos.calls() <= stalled + 1 {
            return assert!(round > 30, "{round}");
        }
    }
}

#[tokio::test]
async fn a_worker_that_is_late_and_then_fails_lets_go_of_its_claims() {
    let harness = TestHarness::default();
    feed(&harness, &outages(&harness, 0..2)).await;
    let (clock, is_claimed) = (harness.platform().clock.clone(), AtomicBool::new(false));
    let chaos = Chaos::new(harness.platform(), move |call| {
        let is_ledger = call.subject.starts_with("a/");
        if is_ledger && is_claimed.swap(call.action == "state.write", SeqCst) {
            clock.advance(LEASE_DURATION);
            return PlatformFault::Fail;
        }
        PlatformFault::Pass
    });
    assert!(harness.invoke_on(&chaos.platform(), SENDER, json!({})).await.error.is_some());
    harness.settle().await;
    assert_eq!((sent(&harness), harness.format_counts(SENDER).await), (2, "2 in: 2 done".into()));
}

#[tokio::test]
async fn the_claims_of_a_stalled_worker_are_aborted_and_sent_once() {
    let harness = TestHarness::default();
    feed(&harness, &outages(&harness, 0..2)).await;
    let is_claimed = AtomicBool::new(false);
    // It stands still once it has claimed, and can keep no message afterwards.
    let chaos = Chaos::new(harness.platform(), move |call| match call.action {
        "state.write" if call.subject.starts_with("a/") && !is_claimed.swap(true, SeqCst) => PlatformFault::Pass,
        "state.get" if call.subject.starts_with("a/") && is_claimed.load(SeqCst) => PlatformFault::Stall,
        "files.write" | "queues.send" if is_claimed.load(SeqCst) => PlatformFault::Fail,
        _ => PlatformFault::Pass,
    });
    let meanwhile = async {
        harness.platform().clock.advance(LEASE_DURATION * 2);
        harness.run("watchdog").await;
        harness.run(SENDER).await;
    };
    assert!(chaos.interrupt(harness.invoke_on(&chaos.platform(), SENDER, json!({})), meanwhile).await);
    harness.settle().await;
    assert_eq!((sent(&harness), harness.format_counts(SENDER).await), (2, "2 in: 2 done".into()));
}

#[tokio::test]
async fn a_watchdog_that_dies_after_any_call_counts_nothing_twice() {
    let harness = TestHarness::default();
    for round in 0.. {
        feed_a_mixed_batch(&harness, round).await;
        let writes = AtomicUsize::new(0);
        let dies_once_claimed = Chaos::new(harness.platform(), move |call| {
            let is_ledger = call.action == "state.write" && call.subject.starts_with("a/");
            let is_claim = is_ledger && writes.fetch_add(1, SeqCst) == 1;
            if is_claim { PlatformFault::DieAfter } else { PlatformFault::Pass }
        });
        harness.invoke_on(&dies_once_claimed.platform(), SENDER, json!({})).await;
        harness.platform().clock.advance(LEASE_DURATION);
        let chaos = Chaos::dying_after(harness.platform(), round);
        harness.invoke_on(&chaos.platform(), "watchdog", json!({})).await;
        harness.settle().await;
        assert_all_is_accounted_for(&harness, round).await;
        if !chaos.is_dead() {
            assert_eq!(harness.counts(SENDER).await.done(), 2 * (round as i64 + 1));
            break;
        }
    }
}

#[tokio::test]
async fn a_slow_worker_that_was_taken_for_dead_still_records_its_results() {
    let (harness, gate) = (TestHarness::default(), Gate::new());
    harness.responsys.queue_faults([Fault::AcceptThenHold(gate.clone())]);
    feed_a_mixed_batch(&harness, 0).await;
    tokio::join!(workers(&harness, 1), async {
        gate.wait_until_reached().await;
        while harness.counts(SENDER).await.unknown() < 3 {
            harness.advance_clock_and_drain(LEASE_DURATION).await;
        }
        gate.release();
    });
    harness.settle().await;
    assert_eq!(harness.format_counts(SENDER).await, "4 in: 2 done, 1 parked:bad-address, 1 parked:rejected");
    assert_all_is_accounted_for(&harness, 0).await;
}

#[tokio::test]
async fn a_slow_worker_does_not_undo_what_a_later_attempt_left_unknown() {
    let (mut harness, gate) = (TestHarness::default(), Gate::new());
    harness.set("responsys.RESP1", "resend_after_lookup = false");
    let delivery = outages(&harness, 0..1);
    harness.responsys.queue_faults([Fault::Hold(gate.clone()), Fault::AcceptThenDrop]);
    feed(&harness, &delivery).await;
    let control = RunHandle::default();
    let (report, ()) = tokio::join!(harness.site.invoke(spec(SENDER), json!({}), &control), async {
        gate.wait_until_reached().await;
        // The slow worker must not be the one that takes the replay.
        control.stop();
        let id = loop {
            harness.advance_clock_and_drain(LEASE_DURATION).await;
            if let Some(record) = harness.list_parked(SENDER, ParkedStore::Unknown).await.pop() {
                break record.id;
            }
        };
        harness.invoke(SENDER, json!({ "replay": [id] })).await;
        while sent(&harness) == 0 || harness.counts(SENDER).await.unknown() == 0 {
            harness.drain().await;
        }
        // Were the first call's refusal recorded, replaying what is parked would reach the customer again.
        harness.responsys.set_campaigns(["Other"]);
        gate.release();
    });
    assert_eq!(report.unwrap().error, None);
    assert_eq!((sent(&harness), harness.format_counts(SENDER).await.as_str()), (1, "1 in: 1 unknown"));
}
