//! A message that the receiver refuses stops only the person that it was refused for.

use tieline_sandbox::Receiver;
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_tests::chaos::Chaos;

use super::*;

async fn create_posting_site() -> (TestHarness, Receiver) {
    let mut harness = create_site("").await;
    enrol(&harness, "E3,0,Y\nE4,0,Y\nE5,0,Y").await;
    let receiver = Receiver::start(harness.options()).unwrap();
    harness.set("clairvia.http", &format!("url = '{}'", receiver.server().url()));
    (harness, receiver)
}

/// Returns the values of `field` that the receiver holds. It drops a request whose idempotency key it has seen.
fn get_received_values(receiver: &Receiver, record: &str, field: &str) -> Vec<String> {
    let (mut clairvia, mut keys) = (Clairvia::default(), std::collections::HashSet::new());
    for request in receiver.accepted().iter().filter(|request| keys.insert(request.key.clone())) {
        clairvia.take(&request.body).unwrap();
    }
    clairvia.rows(record).map(|row| row.get(field).into()).collect()
}

async fn put_full_sync(harness: &TestHarness) {
    let people = ["E1", "E2", "E3", "E4", "E5"].map(|id| Row::person(id, &[("", OLD, id)]));
    harness.put("inbox/peoplesoft/people.xml", Person.full(people).collect::<String>()).await;
}

#[tokio::test]
async fn the_other_people_of_a_refused_message_go_and_a_replay_brings_that_person_up_to_date() {
    let (harness, receiver) = create_posting_site().await;
    receiver.refuse(">E2<", 400);
    put_full_sync(&harness).await;
    run_successfully(&harness, SYNC).await;
    rename(&harness, "E2", &[("C", OLD, "Present")]).await;
    rename(&harness, "E5", &[("C", OLD, "Later")]).await;
    assert_eq!(get_received_values(&receiver, "NAMES", "LAST_NAME"), ["E1", "E3", "E4", "Later"]);
    assert_eq!(names(&harness).await, ["E1", "Present", "E3", "E4", "Later"], "in the outbox");
    let parked = harness.list_parked(SYNC, ParkedStore::Parked).await;
    assert!(parked.iter().map(|it| (&*it.subject, it.outcome.to_string())).eq([("E2", "parked:refused".into())]));

    receiver.accept_all();
    replay_parked(&harness).await;
    assert_eq!(get_received_values(&receiver, "NAMES", "LAST_NAME"), names(&harness).await);
    assert_eq!(list_parked_outcomes(&harness).await, [""; 0]);
}

#[tokio::test]
async fn discarding_a_corrected_refusal_delivers_its_other_rows_and_deletions() {
    let (harness, receiver) = create_posting_site().await;
    receiver.refuse("Bad", 400);
    for jobs in [
        &[("A", OLD, "0", "Deleted")][..],
        &[("D", OLD, "0", "Deleted"), ("A", OLD, "1", "Added"), ("A", OLD, "2", "Bad")],
        &[("C", OLD, "2", "Corrected")],
    ] {
        post(&harness, &Workforce.change(Row::assignment("E1", "0", jobs))).await;
    }
    let ids: Vec<_> = harness.list_parked(SYNC, ParkedStore::Parked).await.into_iter().map(|it| it.id).collect();
    assert_eq!(harness.invoke(SYNC, json!({ "discard": ids })).await.error, None);
    run_successfully(&harness, SYNC).await;
    assert_eq!(get_received_values(&receiver, "JOB", "DEPTID"), ["Added", "Corrected"]);
    assert_eq!(list_parked_outcomes(&harness).await, [""; 0]);
}

#[tokio::test]
async fn a_refused_department_is_parked_alone_and_can_be_replayed() {
    let (harness, receiver) = create_posting_site().await;
    receiver.refuse(">D2<", 400);
    drop_full_sync(&harness, Kind::Department, ["D1", "D2", "D3"].map(|id| Row::new("DEPT_TBL", &[("DEPTID", id)])))
        .await;
    assert_eq!(get_received_values(&receiver, "DEPT_TBL", "DEPTID"), ["D1", "D3"]);
    receiver.accept_all();
    replay_parked(&harness).await;
    assert_eq!(get_received_values(&receiver, "DEPT_TBL", "DEPTID"), ["D1", "D2", "D3"]);
}

#[tokio::test]
async fn no_data_follows_a_refused_header_and_nobody_is_parked_for_it() {
    let (harness, receiver) = create_posting_site().await;
    receiver.refuse("", 400);
    put_full_sync(&harness).await;
    assert!(harness.run(SYNC).await.error.is_some());
    assert_eq!(list_parked_outcomes(&harness).await, [""; 0]);
    receiver.accept_all();
    run_successfully(&harness, SYNC).await;
    assert_eq!(get_received_values(&receiver, "NAMES", "LAST_NAME").len(), 5);
}

#[tokio::test]
async fn a_refusal_is_parked_once_after_a_crash_at_any_call() {
    for call in (0..).step_by(5) {
        let (harness, receiver) = create_posting_site().await;
        receiver.refuse(">E2<", 400);
        put_full_sync(&harness).await;
        let chaos = Chaos::dying_after(harness.platform(), call);
        harness.invoke_on(&chaos.platform(), SYNC, json!({})).await;
        harness.platform().clock.advance(2 * LEASE_DURATION);
        run_successfully(&harness, SYNC).await;
        assert_eq!(get_received_values(&receiver, "NAMES", "LAST_NAME"), ["E1", "E3", "E4", "E5"], "call {call}");
        assert_eq!(list_parked_outcomes(&harness).await, ["parked:refused"], "call {call}");
        if !chaos.is_dead() {
            return;
        }
    }
}
