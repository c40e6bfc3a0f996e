//! The order of one person's changes, across feeds, refusals and replays.

use tieline_shared::ledger::parked::ParkedStore;

use super::destinations::start_receiver;
use super::*;

const TERMINATIONS: &str = "employee/termination";

fn add_termination_feed(harness: &mut TestHarness, lines: &str) {
    let start = harness.now() - DAY;
    harness.set("hcm.feeds.z-terminations", &format!("path = \"{TERMINATIONS}\"\nstart = \"{start}\"\n{lines}"));
}

/// Returns the entry number of each change in `changes`, negated if it is marked as stale.
fn list_numbers(changes: &[Value]) -> Vec<i64> {
    let get_number = |change: &Value| {
        let number: i64 = change["context"]["EntryNumber"].as_str().unwrap().parse().unwrap();
        if change["stale"] == true { -number } else { number }
    };
    changes.iter().map(get_number).collect()
}

fn list_accepted(receiver: &Receiver) -> Vec<i64> {
    list_numbers(&receiver.accepted().iter().map(|request| request.body.parse().unwrap()).collect::<Vec<_>>())
}

#[tokio::test]
async fn a_persons_changes_in_two_feeds_arrive_in_order() {
    for lines in ["", "page_size = 2", "max_entries = 2"] {
        let (mut harness, hcm) = create_site("");
        add_termination_feed(&mut harness, lines);
        harness.set("hcm.output", "files = \"json-lines\"");
        let (receiver, start) = (start_receiver(&mut harness, ""), harness.now() - MINUTE * 120);
        for number in 1..=9_u32 {
            let path = if number % 3 == 0 { PATH } else { TERMINATIONS };
            hcm.publish(path, [Entry::of_person(7, number.into(), start + MINUTE * number)]);
        }
        for _ in 0..4 {
            poll(&harness).await;
        }
        assert_eq!(list_accepted(&receiver), Vec::from_iter(1..=9), "{lines}");
        assert_eq!(list_numbers(&changes(&harness).await), Vec::from_iter(1..=9), "{lines}");
    }
}

#[tokio::test]
async fn a_change_that_a_failing_feed_delays_is_marked_stale_whenever_the_run_dies() {
    for call in 0.. {
        let (mut harness, hcm) = create_site("");
        add_termination_feed(&mut harness, "");
        let now = harness.now();
        hcm.publish(PATH, [Entry::of_person(7, 1, now - MINUTE * 180), Entry::of_person(7, 3, now - MINUTE * 60)]);
        let has_died = crash_after_call(&harness, call).await;
        poll_expecting_error(&harness).await;
        hcm.publish(
            TERMINATIONS,
            [Entry::of_person(7, 2, now - MINUTE * 120), Entry::of_person(8, 4, now - MINUTE * 90)],
        );
        poll(&harness).await;
        assert_eq!(list_numbers(&changes(&harness).await), [1, 3, -2, 4], "call {call}");
        if !has_died {
            return;
        }
    }
}

#[tokio::test]
async fn a_feed_that_is_added_with_a_backlog_does_not_delay_the_others() {
    let (mut harness, hcm) = create_site("");
    let now = harness.now();
    hcm.publish(PATH, [Entry::of_person(7, 8, now - MINUTE * 2)]);
    poll(&harness).await;
    add_termination_feed(&mut harness, "max_entries = 1");
    hcm.publish(
        TERMINATIONS,
        (1..=3_u32).map(|number| Entry::of_person(8, number.into(), now - DAY / 2 + MINUTE * number)),
    );
    hcm.publish(PATH, [Entry::of_person(7, 9, now - MINUTE)]);
    poll(&harness).await;
    assert_eq!(list_numbers(&changes(&harness).await), [8, 1, 9]);
}

/// Returns a site whose receiver answers entry 1 with `status`. Entries 1 and 3 are of the same person.
fn create_refusing_site(status: u16) -> (TestHarness, Hcm, Receiver) {
    let (mut harness, hcm) = create_site("");
    harness.set("hcm.output", "files = \"json-lines\"");
    let (receiver, now) = (start_receiver(&mut harness, ""), harness.now());
    receiver.refuse("\"EntryNumber\":\"1\"", status);
    hcm.publish(PATH, [Entry::of_person(7, 1, now - MINUTE * 3)]);
    (harness, hcm, receiver)
}

fn publish_later_entries(harness: &TestHarness, hcm: &Hcm) {
    hcm.publish(
        PATH,
        [Entry::of_person(8, 2, harness.now() - MINUTE * 2), Entry::of_person(7, 3, harness.now() - MINUTE)],
    );
}

#[tokio::test]
async fn a_refused_change_stops_only_its_person_until_it_is_replayed() {
    for status in [422, 500] {
        let (harness, hcm, receiver) = create_refusing_site(status);
        assert_eq!(harness.run(FLOW).await.error.is_some(), status == 500);
        publish_later_entries(&harness, &hcm);
        poll(&harness).await;
        assert_eq!((list_accepted(&receiver), list_numbers(&changes(&harness).await)), (vec![2], vec![1, 2, 3]));
        assert_eq!(harness.format_counts(FLOW).await, "3 in: 1 done, 1 parked:refused, 1 waiting");
        receiver.accept_all();
        assert_eq!(harness.replay(FLOW).await.error, None);
        assert_eq!(list_accepted(&receiver), [2, 1, 3]);
        assert_eq!(
            (harness.format_counts(FLOW).await, harness.files("staged/").await),
            ("3 in: 3 done".into(), vec![])
        );
    }
}

#[tokio::test]
async fn discarding_a_refused_change_releases_the_later_ones() {
    let (harness, hcm, receiver) = create_refusing_site(400);
    publish_later_entries(&harness, &hcm);
    poll(&harness).await;
    assert_eq!(list_accepted(&receiver), [2]);
    let id = harness.list_parked(FLOW, ParkedStore::Parked).await.remove(0).id;
    harness.invoke(FLOW, json!({ "discard": [id] })).await;
    poll(&harness).await;
    assert_eq!(list_accepted(&receiver), [2, 3]);
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 2 done, 1 skipped:discarded");
}

#[tokio::test]
async fn a_refusal_and_its_replay_survive_a_crash_after_any_call() {
    for call in 0.. {
        let (harness, hcm, receiver) = create_refusing_site(400);
        publish_later_entries(&harness, &hcm);
        let has_died = crash_after_call(&harness, call).await;
        poll(&harness).await;
        receiver.accept_all();
        let id = harness.list_parked(FLOW, ParkedStore::Parked).await.remove(0).id;
        let chaos = Chaos::dying_after(harness.platform(), call);
        harness.invoke_on(&chaos.platform(), FLOW, json!({ "replay": [id] })).await;
        harness.platform().clock.advance(LEASE_DURATION * 2);
        harness.invoke(FLOW, json!({ "replay": [id] })).await;
        poll(&harness).await;
        harness.run("watchdog").await;
        let mut seen = std::collections::HashSet::new();
        let first_arrivals: Vec<i64> =
            list_accepted(&receiver).into_iter().filter(|number| seen.insert(*number)).collect();
        assert_eq!(first_arrivals, [2, 1, 3], "call {call}");
        assert_eq!(harness.format_counts(FLOW).await, "3 in: 3 done", "call {call}");
        if !has_died && !chaos.is_dead() {
            return;
        }
    }
}

#[tokio::test]
async fn a_receiver_that_starts_to_answer_500_to_everything_parks_nothing() {
    let (harness, hcm, receiver) = create_refusing_site(500);
    receiver.accept_all();
    poll(&harness).await;
    receiver.refuse("", 500);
    publish_later_entries(&harness, &hcm);
    for _ in 0..2 {
        assert!(poll_expecting_error(&harness).await.contains("500"));
        harness.platform().clock.advance(DAY / 2);
    }
    receiver.accept_all();
    poll(&harness).await;
    assert_eq!((receiver.accepted().len(), harness.format_counts(FLOW).await), (3, "3 in: 3 done".into()));
}
