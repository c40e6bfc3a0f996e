//! Only enrolled people leave.

use super::*;

fn build_all_rows(id: &str) -> [(Kind, Row); 3] {
    [
        (Person, Row::person(id, &[("A", OLD, "Now"), ("A", "2031-03-02", "Next")])),
        (Workforce, Row::assignment(id, "0", &[("A", OLD, "0", "Ward")])),
        (Profile, Row::profile(id, &[("A", OLD, "DEG", "BSN", ""), ("A", "2031-03-02", "DEG", "MSN", "")])),
    ]
}

#[tokio::test]
async fn nobody_leaves_on_any_path_until_enrolling_sends_their_current_state() {
    let harness = create_site("").await;
    for (kind, row) in build_all_rows("Outsider") {
        post(&harness, &kind.change(row.clone())).await;
        drop_full_sync(&harness, kind, [row]).await;
    }
    post(&harness, &Workforce.change(Row::assignment("Outsider", "1", &[("A", OLD, "0", "Second")]))).await;
    release_after(&harness, DAY).await;
    assert!(!read_outbox(&harness).await.concat().contains("Outsider"));
    enrol(&harness, "Outsider,0,Y").await;
    assert_eq!(names_sent(&harness).await, ["Next"]);
    assert_eq!(get_field_values(&harness, "JOB", "DEPTID").await, ["Ward"]);
    assert_eq!(get_field_values(&harness, "JPM_JP_ITEMS", "JPM_CAT_ITEM_ID").await, ["BSN", "MSN"]);
}

#[tokio::test]
async fn enrolment_is_checked_again_at_release() {
    let harness = create_site("").await;
    for (kind, row) in build_all_rows("E1").into_iter().chain(build_all_rows("E2")) {
        post(&harness, &kind.change(row)).await;
    }
    enrol(&harness, "E1,0,N").await;
    let before = read_outbox(&harness).await.len();
    release_after(&harness, DAY).await;
    let released = read_outbox(&harness).await[before..].concat();
    assert!(released.contains("Next") && released.contains("MSN") && !released.contains("E1<"), "{released}");
}

#[tokio::test]
async fn a_spreadsheets_number_is_read_and_an_empty_answer_enrols_nobody() {
    let harness = create_site("").await;
    for (kind, row) in build_all_rows("Outsider") {
        post(&harness, &kind.change(row)).await;
    }
    enrol(&harness, "Outsider,0,").await;
    assert!(!read_outbox(&harness).await.concat().contains("Outsider"));
    assert!(harness.mail().await.concat().contains("parked"));
    enrol(&harness, "Outsider,0.0,Y").await;
    assert_eq!(names_sent(&harness).await, ["Now"]);
}

async fn drop_enrolment_file(harness: &TestHarness, content: &str) {
    harness.put("inbox/peoplesoft/enrolment.csv", content).await;
    run_successfully(harness, SYNC).await;
}

#[tokio::test]
async fn an_id_that_lost_its_zeros_enrols_its_person_whichever_arrives_first() {
    for is_person_first in [true, false] {
        let harness = create_site("").await;
        for is_person in [is_person_first, !is_person_first] {
            match is_person {
                true => {
                    for (id, name) in [("000417", "Ash"), ("000418", "Elm"), ("000419", "Oak"), ("004170", "Other")] {
                        rename(&harness, id, &[("A", OLD, name)]).await;
                    }
                }
                false => enrol(&harness, "417,0,Y\n418.0,0,Y\n000419\u{200b},0,Y").await,
            }
        }
        post(&harness, &Workforce.change(Row::assignment("000417", "0", &[("A", OLD, "0", "Ward")]))).await;
        assert_eq!(names(&harness).await, ["Ash", "Elm", "Oak"], "{is_person_first}");
        assert_eq!(get_field_values(&harness, "JOB", "DEPTID").await, ["Ward"], "{is_person_first}");
        enrol(&harness, "417,0,N").await;
        rename(&harness, "000417", &[("C", OLD, "Withdrawn")]).await;
        assert_eq!(names(&harness).await, ["Ash", "Elm", "Oak"], "{is_person_first}");
    }
}

#[tokio::test]
async fn a_row_that_matches_nobody_or_two_people_is_reported_and_is_not_done() {
    let harness = create_site("").await;
    for id in ["0417", "000417"] {
        rename(&harness, id, &[("A", OLD, "Ash")]).await;
    }
    enrol(&harness, "417,0,Y\nTYPO9,0,Y").await;
    assert_eq!((names(&harness).await, harness.counts(SYNC).await.done()), (vec![], 0));
    assert_eq!(list_parked_outcomes(&harness).await, ["parked:ambiguous-id"]);
    assert!(harness.format_counts(SYNC).await.contains("3 skipped:unknown-person"));
    harness.platform().clock.advance(DAY);
    run_successfully(&harness, "watchdog").await;
    assert!(harness.mail().await.concat().contains("TYPO9"));
}

#[tokio::test]
async fn concatenated_files_and_total_rows_are_read() {
    for content in [
        "\u{feff}EMPLID,EMPL_RCD\nA1,0\n\u{feff}EMPLID,EMPL_RCD\nA2,0\n",
        "EMPLID,EMPL_RCD\nA1,0\nA2,0\nTotal,2\n",
        "EMPLID,EMPL_RCD,ENROLLED\nA1,0,Y\nA2,0,Y\n\nGrand total: 2,,\n",
        "EMPLID,EMPL_RCD,ENROLLED\nA1,0,Y\nA2,0,Y\n2 rows selected.\n",
    ] {
        let harness = create_site("").await;
        for id in ["A1", "A2"] {
            rename(&harness, id, &[("A", OLD, id)]).await;
        }
        drop_enrolment_file(&harness, content).await;
        assert_eq!(names(&harness).await, ["A1", "A2"], "{content}");
        assert_eq!(harness.counts(SYNC).await.received, 6, "{content}");
    }
}

#[tokio::test]
async fn a_complete_file_withdraws_those_it_omits_and_a_mass_withdrawal_waits_for_approval() {
    let mut harness = create_site("").await;
    harness.set("clairvia", "complete_enrolment = true");
    assert!(harness.site.validate_settings().is_ok());
    let build_file = |numbers: std::ops::RangeInclusive<u32>| {
        tieline_sandbox::peoplesoft::enrolment(numbers.map(|number| format!("E{number}")))
    };
    let is_enrolled = async |id: &str| {
        let name = format!("N{}", fastrand::u64(..));
        rename(&harness, id, &[("A", OLD, &name)]).await;
        names(&harness).await.contains(&name)
    };
    drop_enrolment_file(&harness, &build_file(1..=20)).await;
    drop_enrolment_file(&harness, &build_file(1..=19)).await;
    assert_eq!((is_enrolled("E19").await, is_enrolled("E20").await), (true, false));

    drop_enrolment_file(&harness, &(build_file(1..=5) + "NEW,0\n")).await;
    assert_eq!((is_enrolled("NEW").await, is_enrolled("E19").await), (true, true));
    drop_enrolment_file(&harness, &(build_file(1..=10) + "NEW,0\n")).await;
    assert_eq!(list_parked_outcomes(&harness).await.len(), 1, "the newer file replaces the older one's request");
    replay_parked(&harness).await;
    assert_eq!((is_enrolled("E10").await, is_enrolled("E11").await), (true, false));
}
