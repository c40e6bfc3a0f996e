//! What CCB is told, and in what order.

use tieline_tests::chaos::{Chaos, PlatformFault};

use super::*;
use crate::link_channels::{outage, town};

#[tokio::test]
async fn each_of_the_six_events_is_read_once_with_its_channel_and_status() {
    let harness = TestHarness::default();
    let kinds = [
        (EventType::Sent, "EMAI", "C1ST", ""),
        (EventType::Fail, "EMAI", "C1FL", "No route"),
        (EventType::Skipped, "EMAI", "C1SK", "Suppressed"),
        (EventType::SmsSent, "SMS ", "C1ST", ""),
        (EventType::SmsFail, "SMS ", "C1FL", "Landline"),
        (EventType::SmsSkipped, "SMS ", "C1SK", "Stopped"),
    ];
    for (number, (kind, channel, status, reason)) in kinds.into_iter().enumerate() {
        Pair::new(kind, 0, &[events(number..number + 1).remove(0).with_reason(reason)]).apply(&harness).await;
        let contact = harness.ccb.contact(&id(number)).unwrap();
        assert_eq!([&contact.delivery_channel, &contact.status, &contact.reason], [channel, status, reason]);
        assert_eq!(
            [&contact.person_id, &contact.notification_type, &contact.event_captured_date_time],
            ["0000000042", "OUT", "2026-03-04T05:06:07Z"]
        );
        assert_eq!(contact.identifier("C1NS"), Some(&*(7000 + number).to_string()));
        assert_eq!(contact.identifier("C1EX"), Some(&*id(number)));
    }
    assert_eq!((updates(&harness), harness.format_counts(CHILD).await.as_str()), (6, "6 in: 6 done"));
}

#[tokio::test]
async fn a_bounce_finds_its_delivery_without_a_customer_id_and_a_click_with_one() {
    let mut harness = town();
    harness.set("ced", "email_patterns = \"BOUNCE, CLICKED\"");
    harness.nms.insert_all((1..=3).map(outage)).unwrap();
    harness.settle().await;
    let ours = later(&harness.responsys.events(Channel::Email));
    Pair::new(EventType::Bounce, 0, &[ours[0].clone(), events(0..1).remove(0)]).put(&harness).await;
    Pair::new(EventType::Click, 0, &ours[1..2]).apply(&harness).await;
    let found: Vec<_> =
        ours.iter().map(|event| harness.ccb.contact(&event.customer_id[..32]).unwrap().status).collect();
    assert_eq!(found, ["C1BN", "C1CK", "C1PN"]);
    assert_eq!(harness.format_counts(CHILD).await, "6 in: 5 done, 1 parked:bad-id");
}

#[tokio::test]
async fn a_repeated_event_makes_one_update_and_an_older_one_never_replaces_a_newer() {
    let (harness, rows) = (TestHarness::default(), events(0..2));
    Pair::new(EventType::Fail, 0, &later(&[rows.clone(), rows.clone()].concat())).put(&harness).await;
    Pair::new(EventType::Fail, 1, &later(&rows)).apply(&harness).await;
    assert_eq!(
        (updates(&harness), harness.format_counts(CHILD).await.as_str()),
        (2, "6 in: 2 done, 4 skipped:duplicate")
    );
    Pair::sent(0..2).apply(&harness).await;
    assert!(harness.ccb.contact_puts().iter().all(|put| put.status == "C1FL"));
    assert_eq!(harness.format_counts(CHILD).await, "8 in: 2 done, 4 skipped:duplicate, 2 skipped:superseded");
}

#[tokio::test]
async fn two_workers_that_race_on_one_delivery_leave_the_newer_status() {
    for held in ["C1ST", "C1FL"] {
        let harness = TestHarness::default();
        let mut pairs = [Pair::sent(0..1), Pair::new(EventType::Fail, 0, &later(&events(0..1)))];
        pairs.rotate_left(usize::from(held == "C1FL"));
        let gate = harness.ccb.block_contact_call(&id(0), held);
        pairs[0].put(&harness).await;
        harness.run(PARENT).await;
        tokio::join!(harness.invoke_on(harness.platform(), CHILD, json!({})), async {
            gate.wait_until_reached().await;
            pairs[1].apply(&harness).await;
            assert_eq!(updates(&harness), 1);
            gate.release();
        });
        assert_eq!(statuses(&harness), ["C1FL"], "{held} was held");
        assert!(harness.files("inbox/").await.is_empty());
    }
}

#[tokio::test]
async fn a_worker_that_dies_after_overwriting_a_newer_status_is_repaired_by_the_next() {
    let harness = TestHarness::default();
    let gate = harness.ccb.block_contact_call(&id(0), "C1ST");
    Pair::sent(0..1).put(&harness).await;
    harness.run(PARENT).await;
    let chaos = Chaos::new(harness.platform(), |call| match call.action {
        "state.write" if call.subject.starts_with("a/") => PlatformFault::DieAfter,
        _ => PlatformFault::Pass,
    });
    let platform = chaos.platform();
    tokio::join!(harness.invoke_on(&platform, CHILD, json!({})), async {
        gate.wait_until_reached().await;
        Pair::new(EventType::Sent, 1, &events(0..1)).apply(&harness).await;
        Pair::new(EventType::Fail, 0, &later(&events(0..1))).apply(&harness).await;
        gate.release();
    });
    assert_eq!((chaos.is_dead(), statuses(&harness)), (true, vec!["C1ST".to_owned()]));
    harness.advance_clock_and_drain(Duration::from_hours(1)).await;
    harness.settle().await;
    assert_eq!(statuses(&harness), ["C1FL"]);
}

#[tokio::test]
async fn a_worker_that_stalls_past_its_lease_while_signing_in_makes_no_call() {
    let harness = TestHarness::default();
    Pair::sent(0..1).put(&harness).await;
    harness.run(PARENT).await;
    let chaos = Chaos::new(harness.platform(), |call| match call.subject {
        "login" => PlatformFault::Stall,
        _ => PlatformFault::Pass,
    });
    let take_over = async {
        harness.advance_clock_and_drain(Duration::from_mins(30)).await;
        Pair::new(EventType::Fail, 0, &later(&events(0..1))).apply(&harness).await;
        assert_eq!(updates(&harness), 2);
    };
    assert!(chaos.interrupt(harness.invoke_on(&chaos.platform(), CHILD, json!({})), take_over).await);
    harness.settle().await;
    assert_eq!(statuses(&harness), ["C1FL"]);
}

#[tokio::test]
async fn bad_ids_are_parked_whole_and_attached_to_nobody() {
    let (harness, mut rows) = (TestHarness::default(), events(0..6));
    let too_long = format!("{}||OUT|1", "a".repeat(121));
    for (row, bad) in rows.iter_mut().zip(["", "||OUT|0000000042", "lone", "../x||OUT|1", &too_long]) {
        row.customer_id = bad.into();
    }
    Pair::new(EventType::Sent, 0, &rows).apply(&harness).await;
    assert_eq!(
        (harness.ccb.contact_counts().calls, harness.format_counts(CHILD).await.as_str()),
        (1, "6 in: 1 done, 5 parked:bad-id")
    );
    for record in harness.list_parked(CHILD, ParkedStore::Parked).await {
        assert!(record.input(harness.platform()).await.unwrap().get().contains("@example.com"));
    }
}

#[tokio::test]
async fn a_lost_answer_is_retried_under_the_same_id() {
    let harness = TestHarness::default();
    harness.ccb.queue_faults_for(Endpoint::Contacts, [Fault::ApplyThenDrop]);
    Pair::sent(0..1).apply(&harness).await;
    let ids: Vec<_> = harness.ccb.contact_puts().into_iter().map(|put| put.external_id).collect();
    assert_eq!((ids, harness.format_counts(CHILD).await.as_str()), (vec![id(0); 2], "1 in: 1 done"));
}

#[tokio::test]
async fn contacts_keep_to_the_call_limit_and_let_a_preference_look_up_pass() {
    let mut harness = town();
    harness.set("ccb", "calls_per_second = 20");
    harness.nms.insert(outage(1)).unwrap();
    harness.run("nms-upload").await;
    Pair::sent(0..80).put(&harness).await;
    harness.run(PARENT).await;
    let (start, gate) = (harness.now(), harness.ccb.block_contact_call(&id(0), "C1ST"));
    tokio::join!(harness.run(CHILD), async {
        gate.wait_until_reached().await;
        gate.release();
        harness.run("link-channels").await;
    });
    let (look_up, mut calls) = (
        harness.ccb.preference_calls()[0].at,
        harness.ccb.contact_calls().into_iter().map(|call| call.at).collect::<Vec<_>>(),
    );
    assert!(calls.len() == 80 && look_up < calls[79], "the look-up waited for every contact");
    calls.push(look_up);
    calls.sort();
    // A busy machine can delay a call, but never bring one forward.
    for (call, earlier) in calls.into_iter().zip(0..) {
        assert!(call >= start + Duration::from_millis(50) * earlier, "call {earlier} came too soon");
    }
}
