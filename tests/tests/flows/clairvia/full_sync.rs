//! A full sync leaves whole, or not at all.

use tieline_shared::runtime::http_entry::MAX_BODY_BYTES;
use tieline_shared::runtime::pause;

use super::*;

fn build_people(count: usize, name: &str) -> Vec<Row> {
    (1..=count).map(|number| Row::person(&format!("E{number}"), &[("", OLD, name)])).collect()
}

/// Creates a site where Clairvia has held `count` people named `Old` for two days.
async fn create_synced_site(count: usize) -> TestHarness {
    let harness = create_site("").await;
    enrol(&harness, &(1..=count).map(|number| format!("E{number},0,Y\n")).collect::<String>()).await;
    drop_full_sync(&harness, Person, build_people(count, "Old")).await;
    harness.platform().clock.advance(2 * DAY);
    harness
}

#[tokio::test]
async fn nothing_leaves_before_the_trailer_but_changes_do() {
    let harness = create_synced_site(2).await;
    post(&harness, &Person.marker("H")).await;
    post(&harness, &Person.full(build_people(2, "New")).collect::<String>()).await;
    rename(&harness, "E1", &[("C", OLD, "Changed")]).await;
    assert_eq!(names(&harness).await, ["Changed", "Old"]);
    assert!(harness.format_counts(SYNC).await.ends_with("2 waiting"));
    post(&harness, &Person.marker("T")).await;
    assert_eq!(names(&harness).await, ["Changed", "New"]);
    assert_eq!((&*clairvia(&harness).await.shape, harness.counts(SYNC).await.waiting()), ("HdTdHdT", 0));
}

#[tokio::test]
async fn a_sync_that_may_lack_a_message_changes_nothing_and_is_parked_until_a_whole_one_arrives() {
    let [first, second] = [0, 1].map(|index| Person.full([build_people(2, "New").remove(index)]).collect::<String>());
    for (case, refused, is_gap) in [
        ("a bad date", second.replace(OLD, "soon"), true),
        ("too large", second.clone() + &" ".repeat(MAX_BODY_BYTES), true),
        ("nameless", "compressed".into(), true),
        ("a change", second.replace("FULLSYNC", "SYNC").replace(OLD, "soon"), false),
        ("another operation", second.replace("PERSON_BASIC", "LOCATION"), false),
    ] {
        let harness = create_synced_site(1).await;
        // Every message waits in the inbox, where the refusal must keep its position.
        pause::pause(harness.platform(), SYNC).await.unwrap();
        for message in [Person.marker("H"), first.clone(), refused.clone(), Person.marker("T")] {
            assert_eq!(harness.post(SYNC, "", &message).await.status != 200, message == refused, "{case}");
        }
        pause::resume(harness.platform(), SYNC).await.unwrap();
        run_successfully(&harness, SYNC).await;
        assert_eq!(clairvia(&harness).await.shape, if is_gap { "HdT" } else { "HdTHdT" }, "{case}");
        assert_eq!(names(&harness).await, [if is_gap { "Old" } else { "New" }], "{case}");
        assert_eq!(list_parked_outcomes(&harness).await, ["parked:incomplete-sync"][..usize::from(is_gap)], "{case}");

        drop_full_sync(&harness, Person, build_people(2, "Whole")).await;
        assert_eq!(names(&harness).await, ["Whole", "Whole"], "{case}");
        assert_eq!((list_parked_outcomes(&harness).await, harness.files("inbox/").await), (vec![], vec![]), "{case}");
        assert_eq!(harness.counts(SYNC).await.waiting(), 0, "{case}");
    }
}

#[tokio::test]
async fn a_truncated_file_a_lost_trailer_and_a_second_header_send_nothing() {
    let data: String = Person.full(build_people(2, "New")).collect();
    for last_file in [Some(data[..data.len() - 60].to_owned()), Some(Person.marker("H")), None] {
        let harness = create_synced_site(2).await;
        post(&harness, &Person.marker("H")).await;
        post(&harness, &data).await;
        match last_file {
            Some(content) => harness.put("inbox/peoplesoft/last.xml", content).await,
            None => harness.platform().clock.advance(2 * DAY),
        }
        run_successfully(&harness, SYNC).await;
        post(&harness, &Person.marker("T")).await;
        rename(&harness, "E2", &[("", OLD, "")]).await;
        assert_eq!(names(&harness).await, ["Old", "Old"]);
        assert!(!list_parked_outcomes(&harness).await.is_empty());
    }
}

#[tokio::test]
async fn a_sync_can_be_published_again_straight_after_its_first_message_is_refused() {
    let harness = create_synced_site(2).await;
    post(&harness, &Person.marker("H")).await;
    let refused = Person.full(build_people(2, "New")).collect::<String>().replace(OLD, "soon");
    assert_eq!(harness.post(SYNC, "", &refused).await.status, 400);
    drop_full_sync(&harness, Person, build_people(2, "New")).await;
    assert_eq!((names(&harness).await, list_parked_outcomes(&harness).await), (vec!["New".into(); 2], vec![]));
}

#[tokio::test]
async fn a_sync_with_nobody_enrolled_sends_no_header_and_is_stored_for_later() {
    let harness = create_site("").await;
    drop_full_sync(&harness, Person, [Row::person("E3", &[("", OLD, "Ash")])]).await;
    assert_eq!(read_outbox(&harness).await, [""; 0]);
    enrol(&harness, "E3,0,Y").await;
    assert_eq!(names(&harness).await, ["Ash"]);
}

#[tokio::test]
async fn a_sync_that_loses_over_a_tenth_of_the_people_waits_for_approval_while_changes_go() {
    let harness = create_synced_site(10).await;
    drop_full_sync(&harness, Person, build_people(9, "Old")).await;
    assert_eq!(names(&harness).await, ["Old"; 9]);

    drop_full_sync(&harness, Person, build_people(3, "New")).await;
    assert_eq!(names(&harness).await, ["Old"; 9]);
    let held = harness.list_parked(SYNC, ParkedStore::Parked).await.remove(0);
    let shown = held.detail.clone() + held.input(harness.platform()).await.unwrap().get();
    assert!(shown.contains("6 of 9") && shown.contains("E7") && !shown.contains("E2"), "{shown}");

    rename(&harness, "E1", &[("C", OLD, "Changed")]).await;
    harness.replay(SYNC).await;
    assert_eq!(names(&harness).await[..2], ["Changed", "Old"], "a replay without approval publishes nothing");
    harness.platform().clock.advance(3 * DAY);
    rename(&harness, "E1", &[("A", "2031-06-01", "Future")]).await;
    replay_parked(&harness).await;
    assert_eq!(names(&harness).await, ["Changed", "New", "New"]);
    assert_eq!((harness.counts(SYNC).await.waiting(), list_parked_outcomes(&harness).await), (0, vec![]));
}

#[tokio::test]
async fn a_held_sync_ends_when_it_is_discarded_or_a_newer_one_arrives() {
    for is_discarded in [true, false] {
        let harness = create_synced_site(4).await;
        drop_full_sync(&harness, Person, build_people(1, "Partial")).await;
        let ids: Vec<_> = harness.list_parked(SYNC, ParkedStore::Parked).await.into_iter().map(|it| it.id).collect();
        assert_eq!(ids.len(), 1);
        match is_discarded {
            true => assert_eq!(harness.invoke(SYNC, json!({ "discard": ids })).await.error, None),
            false => drop_full_sync(&harness, Person, build_people(4, "Old")).await,
        }
        harness.invoke(SYNC, json!({ "replay": ids, "approve": true })).await;
        run_successfully(&harness, SYNC).await;
        assert_eq!(names(&harness).await, ["Old"; 4]);
        assert_eq!((harness.counts(SYNC).await.waiting(), list_parked_outcomes(&harness).await), (0, vec![]));
    }
}

#[tokio::test]
async fn changes_of_the_day_before_a_sync_win_over_it() {
    let harness = create_site("").await;
    enrol(&harness, "E3,0,Y").await;
    let snapshot = ["E1", "E2"].map(|id| Row::assignment(id, "0", &[("", OLD, "0", "Ward"), ("", OLD, "1", "Lab")]));
    drop_full_sync(&harness, Workforce, snapshot.clone()).await;
    harness.platform().clock.advance(2 * DAY);
    for (id, job) in [
        ("E1", ("A", "2031-03-03", "0", "Terminated")),
        ("E2", ("D", OLD, "1", "Lab")),
        ("E3", ("A", "2031-03-03", "0", "Hired")),
    ] {
        post(&harness, &Workforce.change(Row::assignment(id, "0", &[job]))).await;
    }
    harness.platform().clock.advance(Duration::from_hours(23));
    drop_full_sync(&harness, Workforce, snapshot).await;
    assert_eq!(get_field_values(&harness, "JOB", "DEPTID").await, ["Ward", "Lab", "Terminated", "Ward", "Hired"]);
}

#[tokio::test]
async fn older_people_and_rows_that_a_sync_omits_are_gone_future_rows_included() {
    let harness = create_synced_site(10).await;
    for id in ["E1", "E10", "Unenrolled"] {
        rename(&harness, id, &[("A", "2031-03-09", "Future")]).await;
    }
    harness.platform().clock.advance(Duration::from_hours(25));
    drop_full_sync(&harness, Person, build_people(9, "Old")).await;
    release_after(&harness, 7 * DAY).await;
    enrol(&harness, "Unenrolled,0,Y").await;
    assert_eq!(names(&harness).await, ["Old"; 9]);
}
