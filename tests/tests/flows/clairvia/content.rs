//! What is passed on, left out and refused.

use super::*;

#[tokio::test]
async fn full_and_incremental_profiles_end_with_the_same_chosen_and_top_ranked_items() {
    let items = [
        ("A", OLD, "COMPETENCY", "TRIAGE", "SELF"),
        ("A", OLD, "COMPETENCY", "TRIAGE", "BOSS"),
        ("A", OLD, "DEG", "BSC", "ART"),
        ("A", OLD, "DEG", "BSC", "BIO"),
        ("A", OLD, "HON", "Excluded", ""),
    ];
    for is_full in [true, false] {
        let harness =
            create_site("ranking = { COMPETENCY = { field = \"JPM_CAT_ITEM_QUAL\", values = [\"BOSS\", \"SELF\"] } }")
                .await;
        if is_full {
            drop_full_sync(&harness, Profile, [Row::profile("E1", &items)]).await;
        } else {
            for item in items {
                post(&harness, &Profile.change(Row::profile("E1", &[item]))).await;
            }
        }
        assert_eq!(
            get_field_values(&harness, "JPM_JP_ITEMS", "JPM_CAT_ITEM_QUAL").await,
            ["BOSS", "ART", "BIO"],
            "{is_full}"
        );
        post(&harness, &Profile.change(Row::profile("E1", &[("D", OLD, "COMPETENCY", "TRIAGE", "BOSS")]))).await;
        assert_eq!(
            get_field_values(&harness, "JPM_JP_ITEMS", "JPM_CAT_ITEM_QUAL").await,
            ["SELF", "ART", "BIO"],
            "{is_full}"
        );
        assert!(!read_outbox(&harness).await.concat().contains("Excluded"));
    }
}

#[tokio::test]
async fn unknown_records_pass_through_and_the_work_record_does_not() {
    let harness = create_site("").await;
    let extras = ["BADGE", "PERS_ORG_REL_WK"].map(|record| Row::new(record, &[("EMPLID", "E1"), ("NOTE", "<a> & é")]));
    let message = Person.change(Row::person("E1", &[("A", OLD, "Ito")]).with_children(extras));
    post(&harness, &message.replace("<LAST_NAME>", "<LAST_NAME IsChanged=\"Y\">")).await;
    assert_eq!(get_field_values(&harness, "BADGE", "NOTE").await, ["<a> & é"]);
    let sent = read_outbox(&harness).await.concat();
    assert!(sent.contains("<LAST_NAME IsChanged=\"Y\">Ito") && sent.contains("<EFFDT type=\"DATE\""), "{sent}");
    assert!(!sent.contains("PERS_ORG_REL_WK"), "{sent}");
}

#[tokio::test]
async fn national_ids_are_neither_stored_nor_sent_unless_asked_for() {
    const ID: &str = "000-12-3456";
    for is_asked in [false, true] {
        let harness = create_site(if is_asked { "national_ids = true" } else { "" }).await;
        let fields = [("EMPLID", "E1"), ("COUNTRY", "USA"), ("NATIONAL_ID_TYPE", "PR"), ("NATIONAL_ID", ID)];
        let person =
            Row::person("E1", &[("A", OLD, "Ito")]).with_children([Row::new("PERS_NID", &fields).with_action("A")]);
        post(&harness, &Person.change(person.clone())).await;
        drop_full_sync(&harness, Person, [person.clone()]).await;
        assert_eq!(is_stored(harness.folder(), ID), is_asked);
        harness.put("inbox/peoplesoft/people.xml", Person.full([person]).collect::<String>()).await;
        run_successfully(&harness, SYNC).await;
        assert_eq!(
            (names(&harness).await, read_outbox(&harness).await.concat().contains(ID)),
            (vec!["Ito".into()], is_asked)
        );
        assert_eq!(read_files(&harness, "").await.concat().contains(ID), is_asked, "in the archive");
    }
}

#[tokio::test]
async fn a_bad_message_gets_an_error_that_names_the_cause_and_stores_nothing() {
    let harness = create_site("").await;
    let good = Person.change(Row::person("E1", &[("A", OLD, "Unstored")]));
    for (bad, cause) in [
        (good.replace("</MsgData></PERSON_BASIC_SYNC>", ""), "XML"),
        (good.replace("</MsgData>", "</Other>"), "XML"),
        (good.replace("PERSON_BASIC_SYNC", "LOCATION_SYNC"), "LOCATION_SYNC"),
        (good.replace(OLD, "soon"), "EFFDT"),
    ] {
        let reply = harness.post(SYNC, "", &bad).await;
        assert!(reply.body.contains("<IBResponse type=\"error\">") && reply.body.contains(cause), "{reply:?}");
        run_successfully(&harness, SYNC).await;
        assert!(!is_stored(harness.folder(), "Unstored"), "{cause}");
    }
    post(&harness, &good).await;
    assert!(is_stored(harness.folder(), "Unstored"));
}

#[tokio::test]
async fn a_message_sent_twice_has_one_effect_but_a_change_can_be_undone() {
    let harness = create_site("").await;
    for name in ["Ito", "Ito", "Abe", "Ito"] {
        rename(&harness, "E1", &[("C", OLD, name)]).await;
        post(&harness, &Workforce.change(Row::assignment("E1", "0", &[("A", OLD, "0", "Ward")]))).await;
    }
    assert_eq!(names_sent(&harness).await, ["Ito", "Abe", "Ito"]);
    assert_eq!(clairvia(&harness).await.arrivals("JOB"), 1);
}

#[tokio::test]
async fn too_many_declarations_or_rows_are_refused_and_hold_nothing_up() {
    let harness = create_site("").await;
    let good = Person.change(Row::person("E1", &[("A", OLD, "Ito")]));
    let declaring = |stem: &str, count| {
        let fields: String = (0..count).map(|number| format!("<{stem}{number} type=\"CHAR\"/>")).collect();
        good.replace("<FieldTypes>", &format!("<FieldTypes><BADGE class=\"R\">{fields}</BADGE>"))
    };
    let badges = (0..5001).map(|number| Row::new("BADGE", &[("NOTE", &format!("n{number}"))]));
    for (bad, cause) in [
        (declaring("F", 4001), "FieldTypes"),
        (declaring(&"F".repeat(150), 3000), "FieldTypes"),
        (Person.change(Row::person("E1", &[("A", OLD, "Ito")]).with_children(badges)), "5000 rows"),
    ] {
        let reply = harness.post(SYNC, "", &bad).await;
        assert!(reply.status == 400 && reply.body.contains(cause), "{reply:?}");
    }
    // Together these would not fit into a state item.
    for stem in ["A", "B", "C", "D", "E", "F"] {
        post(&harness, &declaring(&stem.repeat(150), 500)).await;
    }
    assert_eq!((names(&harness).await, harness.files("inbox/").await), (vec!["Ito".into()], Vec::new()));
}

#[tokio::test]
async fn one_instance_of_a_competency_leaves_by_default_and_every_degree_does() {
    for (qualifiers, expected) in [(["E", "R", "M"], "R"), (["PEER", "AUDIT", "OTHER"], "AUDIT")] {
        let harness = create_site("").await;
        let mut items = qualifiers.map(|qualifier| ("A", OLD, "COMPETENCY", "TRIAGE", qualifier)).to_vec();
        items.extend([("A", OLD, "DEG", "BSC", "ART"), ("A", OLD, "DEG", "BSC", "BIO")]);
        post(&harness, &Profile.change(Row::profile("E1", &items))).await;
        assert_eq!(get_field_values(&harness, "JPM_JP_ITEMS", "JPM_CAT_ITEM_QUAL").await, [expected, "ART", "BIO"]);
    }
}

#[tokio::test]
async fn a_corrected_citizenship_or_us_row_replaces_the_old_one() {
    let harness = create_site("").await;
    let build_person = |action: &str, values: [(&str, &str); 2]| {
        let citizenships = values.map(|(country, status)| {
            Row::new("CITIZENSHIP", &[("EMPLID", "E3"), ("COUNTRY", country), ("CITIZENSHIP_STATUS", status)])
        });
        let us_rows =
            values.map(|(_, status)| Row::new("PERS_DATA_USA", &[("EMPLID", "E3"), ("EFFDT", OLD), ("NOTE", status)]));
        let rows = citizenships.into_iter().chain(us_rows.into_iter().take(1));
        Person.change(Row::person("E3", &[]).with_children(rows.map(|row| row.with_action(action))))
    };
    post(&harness, &build_person("A", [("USA", "Old"), ("CAN", "Old")])).await;
    post(&harness, &build_person("", [("USA", "New"), ("CAN", "Old")])).await;
    post(&harness, &build_person("C", [("USA", "Newest"), ("CAN", "New")])).await;
    enrol(&harness, "E3,0,Y").await;
    let clairvia = clairvia(&harness).await;
    assert_eq!((clairvia.arrivals("CITIZENSHIP"), clairvia.arrivals("PERS_DATA_USA")), (2, 1));
    assert_eq!(get_field_values(&harness, "CITIZENSHIP", "CITIZENSHIP_STATUS").await, ["New", "Newest"]);
    assert_eq!(get_field_values(&harness, "PERS_DATA_USA", "NOTE").await, ["Newest"]);
}

#[tokio::test]
async fn omitted_fields_and_records_never_leave_even_if_they_were_stored_before() {
    let build_assignment = |id: &str, rate: &str| {
        let key = [("EMPLID", id), ("EMPL_RCD", "0"), ("EFFDT", OLD)];
        let fields = [("DEPTID", "Ward"), ("COMPRATE", rate), ("ANNUAL_RT", rate)];
        let compensation = Row::new("COMPENSATION", &[key[0], key[1], key[2], ("CHANGE_AMT", rate)]);
        let job = Row::new("JOB", &[key, fields].concat()).with_action("C").with_children([compensation]);
        Workforce.change(Row::assignment(id, "0", &[]).with_children([job]))
    };
    let mut harness = create_site("").await;
    post(&harness, &build_assignment("E3", "91234.50")).await;
    harness.set("clairvia", "omit_fields = ['job.comprate', 'ANNUAL_RT', 'COMPENSATION']");
    assert!(harness.site.validate_settings().is_ok());
    enrol(&harness, "E3,0,Y").await;
    for rate in ["91234.51", "91234.52"] {
        post(&harness, &build_assignment("E1", rate)).await;
    }
    let sent = read_outbox(&harness).await;
    assert_eq!((sent.len(), get_field_values(&harness, "JOB", "DEPTID").await), (2, vec!["Ward".into(); 2]));
    assert!(["91234", "COMPRATE", "ANNUAL_RT", "COMPENSATION"].iter().all(|text| !sent.concat().contains(text)));

    harness.edit_settings("'ANNUAL_RT'", "'JOB.EMPL_RCD'");
    assert!(format!("{:#}", harness.site.validate_settings().unwrap_err()).contains("JOB.EMPL_RCD"));
}
