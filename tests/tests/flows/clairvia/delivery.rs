//! Messages leave in order and once, whatever fails.

use tieline_sandbox::{OutageMode, Receiver};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_tests::chaos::Chaos;
use tieline_tests::harness::http_event;

use super::*;

/// A site with a full sync in its inbox: two people, whose names change tomorrow.
async fn create_loaded_site() -> TestHarness {
    let harness = create_site("message_size = 1").await;
    let people = ["E1", "E2"].map(|id| Row::person(id, &[("", OLD, "Old"), ("", "2031-03-02", "New")]));
    harness.put("inbox/peoplesoft/people.xml", Person.full(people).collect::<String>()).await;
    harness
}

async fn assert_complete(harness: &TestHarness, case: &str) {
    assert_eq!(clairvia(harness).await.shape, "HddTHddT", "{case}");
    assert_eq!(names_sent(harness).await, ["Old", "Old", "New", "New"], "{case}");
}

async fn crash_at_every_call_of(crashing_function: &str) {
    for call in 0.. {
        let (harness, mut has_died) = (create_loaded_site().await, false);
        for function in [SYNC, RELEASE] {
            if function == crashing_function {
                let chaos = Chaos::dying_after(harness.platform(), call);
                harness.invoke_on(&chaos.platform(), function, json!({})).await;
                has_died = chaos.is_dead();
                assert!("HddTHddT".starts_with(&clairvia(&harness).await.shape), "call {call}");
                harness.platform().clock.advance(LEASE_DURATION);
            }
            run_successfully(&harness, function).await;
            harness.platform().clock.advance(DAY);
        }
        assert_complete(&harness, &format!("call {call}")).await;
        if !has_died {
            return assert!(call > 5);
        }
    }
}

#[tokio::test]
async fn a_full_sync_is_complete_after_a_crash_at_any_call() {
    crash_at_every_call_of(SYNC).await;
}

#[tokio::test]
async fn a_release_is_complete_after_a_crash_at_any_call() {
    crash_at_every_call_of(RELEASE).await;
}

#[tokio::test]
async fn a_post_that_is_sent_again_after_a_crash_at_any_call_has_one_effect() {
    let message = Person.change(Row::person("E1", &[("A", OLD, "Old"), ("A", "2031-03-02", "New")]));
    for call in 0.. {
        let harness = create_site("").await;
        let chaos = Chaos::dying_after(harness.platform(), call);
        harness.invoke_on(&chaos.platform(), SYNC, http_event("", &message)).await;
        harness.platform().clock.advance(LEASE_DURATION);
        post(&harness, &message).await;
        release_after(&harness, DAY).await;
        assert_eq!(names_sent(&harness).await, ["Old", "New"], "call {call}");
        if !chaos.is_dead() {
            return;
        }
    }
}

#[tokio::test]
async fn posts_keep_their_order_through_an_outage() {
    let mut harness = create_loaded_site().await;
    let receiver = Receiver::start(harness.options()).unwrap();
    harness.set("clairvia.http", &format!("url = \"{}/in\"", receiver.server().url()));
    receiver.refuse(">E1<", 503);
    harness.run(SYNC).await;
    assert_eq!(receiver.accepted().len(), 1, "only the header goes ahead of the refused message");
    receiver.accept_all();
    receiver.server().start_outage(OutageMode::Unavailable).unwrap();
    harness.advance_clock_and_drain(Duration::from_hours(1)).await;
    receiver.server().end_outage().unwrap();
    harness.advance_clock_and_drain(Duration::from_hours(1)).await;
    harness.advance_clock_and_drain(DAY).await;
    assert_complete(&harness, "the files").await;
    assert_eq!(
        receiver.accepted().into_iter().map(|request| request.body).collect::<Vec<_>>(),
        read_outbox(&harness).await
    );
}

#[tokio::test]
async fn a_ping_without_credentials_gets_200_and_stores_nothing() {
    let harness = create_site("").await;
    let mut ping = http_event("", &Person.change(Row::person("E1", &[("A", OLD, "Unstored")])));
    ping["headers"] = json!({ "from": "PSFT_HR", "transactionid": "PING_NODE" });
    for (function, method, expected) in [(SYNC, "GET", 200), (SYNC, "POST", 401), ("ccb-upload", "GET", 401)] {
        ping["requestContext"]["http"]["method"] = method.into();
        assert_eq!(harness.invoke(function, ping.clone()).await.reply.unwrap().status, expected, "{method} {function}");
    }
    assert!(!is_stored(harness.folder(), "Unstored"));
}

#[tokio::test]
async fn a_resend_carries_one_persons_whole_present_state() {
    let harness = create_site("").await;
    for id in ["E1", "E2", "Outsider"] {
        rename(&harness, id, &[("A", OLD, id), ("A", "2031-04-01", "Future")]).await;
        post(&harness, &Workforce.change(Row::assignment(id, "0", &[("A", OLD, "0", "Ward")]))).await;
    }
    let (earlier_count, mut restored) = (read_outbox(&harness).await.len(), Clairvia::default());
    for (id, expected) in [("e1", "done"), ("Outsider", "skipped:not-enrolled"), ("Nobody", "skipped:unknown-person")] {
        let outcomes = harness.invoke(SYNC, json!({ "resend": id })).await.counts.of(SYNC).outcomes;
        assert_eq!(outcomes.keys().map(ToString::to_string).collect::<Vec<_>>(), [expected]);
    }
    read_outbox(&harness).await[earlier_count..].iter().for_each(|message| restored.take(message).unwrap());
    assert!(restored.rows("NAMES").map(|row| row.get("LAST_NAME")).eq(["E1"]));
    assert!(restored.rows("JOB").map(|row| row.get("EMPLID")).eq(["E1"]));
}
