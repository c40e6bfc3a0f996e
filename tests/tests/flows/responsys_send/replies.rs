//! What each answer from Responsys, or the lack of one, does to the deliveries of its call.

use tieline_sandbox::responsys::{Fault, MalformedAddress};
use tieline_shared::ledger::parked::ParkedStore;

use super::*;

/// Sends the deliveries, and then queues them all again.
async fn send_twice(harness: &TestHarness, deliveries: &[Delivery]) {
    feed(harness, deliveries).await;
    harness.settle().await;
    repeat(harness, deliveries).await;
    harness.settle().await;
}

#[tokio::test]
async fn three_failures_inside_a_200_leave_197_accepted_and_never_resent() {
    let harness = TestHarness::default();
    let deliveries = outages(&harness, 0..200);
    [0, 77, 199].into_iter().for_each(|index| harness.responsys.make_undeliverable(&deliveries[index].contact.value));
    send_twice(&harness, &deliveries).await;
    assert_eq!((sent(&harness), harness.responsys.counts().calls), (197, 1));
    assert_eq!(harness.format_counts(SENDER).await, "200 in: 197 done, 3 parked:rejected");
    let parked = harness.list_parked(SENDER, ParkedStore::Parked).await;
    assert!([0, 77, 199].iter().all(|&index| parked.iter().any(|record| record.subject == deliveries[index].id)));
}

#[tokio::test]
async fn a_lost_short_or_unexplained_reply_makes_all_unknown_and_nothing_is_resent() {
    let statuses = [500, 502, 503, 504].map(Fault::AcceptThenStatus);
    for fault in [Fault::AcceptThenDrop, Fault::AcceptThenShortReply].into_iter().chain(statuses) {
        let harness = TestHarness::default();
        harness.responsys.queue_faults([fault.clone()]);
        send_twice(&harness, &outages(&harness, 0..5)).await;
        assert_eq!((sent(&harness), harness.format_counts(SENDER).await.as_str()), (5, "5 in: 5 unknown"), "{fault:?}");
        assert_eq!(harness.list_parked(SENDER, ParkedStore::Unknown).await.len(), 5);
        assert!(
            harness.list_parked(SENDER, ParkedStore::Parked).await.is_empty() && contacts(&harness).await.is_empty()
        );
    }
}

#[tokio::test]
async fn without_lookups_a_type_that_asks_for_it_is_resent_once_and_only_once() {
    for (lost, tally) in [(1, "1 in: 1 done"), (9, "1 in: 1 unknown")] {
        let mut harness = TestHarness::default();
        harness.set("notifications.types.OUT", "resend_unknown = true");
        harness.set("responsys.RESP1", "resend_after_lookup = false");
        harness.responsys.queue_faults(vec![Fault::AcceptThenDrop; lost]);
        send_twice(&harness, &outages(&harness, 0..1)).await;
        assert_eq!((harness.responsys.counts().messages, harness.format_counts(SENDER).await.as_str()), (2, tally));
        assert_eq!(harness.list_parked(SENDER, ParkedStore::Unknown).await.len(), usize::from(lost > 1));
    }
}

#[tokio::test]
async fn an_instance_that_swallows_calls_makes_few_sends_unknown() {
    let harness = TestHarness::default();
    harness.responsys.set_persistent_fault(Fault::AcceptThenDrop);
    feed(&harness, &outages(&harness, 0..1200)).await;
    harness.settle_within(Duration::from_secs(30)).await;
    harness.responsys.clear_faults();
    harness.settle().await;
    let counts = harness.counts(SENDER).await;
    assert!((200..=410).contains(&counts.unknown()), "{counts:?}");
    assert_eq!((sent(&harness), counts.done() + counts.unknown()), (1200, 1200));
}

#[tokio::test]
async fn throttling_and_token_errors_reject_nobody_whatever_their_status() {
    let harness = TestHarness::default();
    let codes = [
        (400, "API_LIMIT_EXCEEDED"),
        (500, "INTERNAL_CAPACITY_LIMIT_EXCEEDED"),
        (429, ""),
        (400, "INVALID_TOKEN"),
        (500, "TOKEN_EXPIRED"),
    ];
    for (customer, (status, code)) in codes.into_iter().enumerate() {
        harness.responsys.queue_faults([Fault::refuse(status, code, "Record 0")]);
        feed(&harness, &outages(&harness, customer..customer + 1)).await;
        harness.settle().await;
    }
    assert_eq!((sent(&harness), harness.responsys.counts().calls), (5, 10));
    assert_eq!(harness.format_counts(SENDER).await, "5 in: 5 done");
}

#[tokio::test]
async fn a_throttled_call_is_repeated_only_after_retry_after() {
    let harness = TestHarness::default();
    feed(&harness, &outages(&harness, 0..1)).await;
    harness.run(SENDER).await;
    let (clock, call_times) =
        (harness.platform().clock.clone(), std::sync::Arc::new(std::sync::Mutex::new(Vec::new())));
    let recorded_times = call_times.clone();
    harness.responsys.server().set_transport_faults(move || {
        let mut times = recorded_times.lock().unwrap();
        times.push(clock.now());
        (times.len() == 1).then_some(tieline_sandbox::TransportFault::Throttle(3))
    });
    feed(&harness, &outages(&harness, 1..2)).await;
    harness.run(SENDER).await;
    harness.settle().await;
    let times = call_times.lock().unwrap();
    assert_eq!(sent(&harness), 2);
    assert!(times[0].duration_until(times[1]).as_millis() >= 2900, "{times:?}");
}

#[tokio::test]
async fn malformed_addresses_never_cost_the_others_their_message() {
    for (effect, cause) in [(MalformedAddress::FailsCall, "refused"), (MalformedAddress::FailsEntry, "rejected")] {
        let harness = TestHarness::default();
        harness.responsys.set_malformed_address(effect);
        let mut deliveries = outages(&harness, 0..201);
        deliveries[5].contact.value = "email@.com".into();
        // This one passes our own check, so it is one of the 200 in the call.
        deliveries[120].contact.value = "aná@example.com".into();
        send_twice(&harness, &deliveries).await;
        assert_eq!(sent(&harness), 199);
        assert_eq!(
            harness.format_counts(SENDER).await,
            format!("201 in: 199 done, 1 parked:bad-address, 1 parked:{cause}")
        );
        assert!(harness.responsys.counts().calls <= 2);
    }
}

#[tokio::test]
async fn a_refusal_that_names_no_record_is_narrowed_down_to_one() {
    let harness = TestHarness::default();
    harness.responsys.set_malformed_address(MalformedAddress::FailsCallUnnamed);
    let mut deliveries = outages(&harness, 0..200);
    deliveries[120].contact.value = "aná@example.com".into();
    send_twice(&harness, &deliveries).await;
    assert_eq!(
        (sent(&harness), harness.format_counts(SENDER).await.as_str()),
        (199, "200 in: 199 done, 1 parked:refused")
    );
    assert_eq!(harness.list_parked(SENDER, ParkedStore::Parked).await[0].subject, deliveries[120].id);
    assert!(harness.responsys.counts().calls <= 17);
}

#[tokio::test]
async fn a_campaign_that_refuses_everybody_does_not_use_up_the_quota() {
    let harness = TestHarness::default();
    harness.responsys.set_persistent_fault(Fault::refuse(400, "INVALID_PARAMETER", "The campaign is not active"));
    feed(&harness, &outages(&harness, 0..400)).await;
    harness.settle().await;
    assert_eq!(harness.format_counts(SENDER).await, "400 in: 400 parked:refused");
    assert!(harness.responsys.counts().calls < 200, "{:?}", harness.responsys.counts());
    harness.responsys.clear_faults();
    harness.replay(SENDER).await;
    harness.settle().await;
    assert_eq!((sent(&harness), harness.format_counts(SENDER).await.as_str()), (400, "400 in: 400 done"));
}
