//! One person's way from PeopleSoft to Clairvia's outbox.

use serde_json::json;
use tieline_tests::harness::TestHarness;

fn person(operation: &str, names: &[(&str, &str, &str)]) -> String {
    let name = |(date, name, action): &(&str, &str, &str)| {
        format!(
            "<NAMES class='R'><NAME_TYPE>PRI</NAME_TYPE><EFFDT>{date}</EFFDT><LAST_NAME>{name}</LAST_NAME></NAMES>\
             <PSCAMA class='R'><AUDIT_ACTN>{action}</AUDIT_ACTN></PSCAMA>"
        )
    };
    format!(
        "<{operation}><MsgData><Transaction><PERSON class='R'><EMPLID>N1</EMPLID>{}\
         <PERS_NID class='R'><NATIONAL_ID>900-11-2222</NATIONAL_ID></PERS_NID>\
         <PSCAMA class='R'><AUDIT_ACTN>D</AUDIT_ACTN></PSCAMA></PERSON></Transaction></MsgData></{operation}>",
        names.iter().map(name).collect::<String>()
    )
}

async fn texts(harness: &TestHarness, prefix: &str) -> Vec<String> {
    let read = |key: &String| std::fs::read_to_string(harness.folder().join("files").join(key)).unwrap();
    harness.files(prefix).await.iter().map(read).collect()
}

#[tokio::test]
async fn a_name_leaves_on_its_day_and_no_national_id_is_kept() {
    let mut harness = TestHarness::default();
    harness.set("clairvia", "");
    harness.put("inbox/peoplesoft/enrolment.csv", "EMPLID,EMPL_RCD\nN1,0\n").await;
    harness.run("clairvia-sync").await;
    let full = person("PERSON_BASIC_FULLSYNC", &[("2001-01-01", "Ash", ""), ("2002-01-01", "Birch", "")]);
    harness.put("inbox/peoplesoft/full.xml", full.clone()).await;
    harness.put("inbox/peoplesoft/torn.xml", &full[..full.find("</NATIONAL_ID>").unwrap()]).await;
    assert_eq!(harness.run("clairvia-sync").await.error, None);
    let future = person("PERSON_BASIC_SYNC", &[("2091-04-01", "Cedar", "A")]);
    for _ in 0..2 {
        assert!(harness.post("clairvia-sync", "", &future).await.body.contains("\"success\""));
    }
    assert!(
        harness.post("clairvia-sync", "", "<LOCATION_SYNC/>").await.body.contains("unknown operation LOCATION_SYNC")
    );
    for day in ["2091-03-31", "2091-04-01", "2091-04-02"] {
        assert_eq!(harness.invoke("clairvia-release", json!({ "as_of": day })).await.error, None);
    }
    harness.post("clairvia-sync", "", &person("PERSON_BASIC_SYNC", &[("2091-04-01", "Cedar", "D")])).await;

    let summarize = |text: &String| {
        [">H<", ">T<", "Ash", "Birch", "Cedar"].map(|it| if text.contains(it) { it } else { "" }).concat()
    };
    let sent: Vec<String> = texts(&harness, "outbox/clairvia/").await.iter().map(summarize).collect();
    assert_eq!(sent, [">H<", "Birch", ">T<", ">H<", "Cedar", ">T<", "Birch"]);
    assert!(texts(&harness, "").await.iter().all(|text| !text.contains("900-11")));
    assert_eq!(
        harness.format_counts("clairvia-sync").await,
        "6 in: 3 done, 1 skipped:duplicate, 1 skipped:unknown-person, 1 parked:unreadable-file"
    );
    assert_eq!([harness.files("inbox/").await, harness.files("staged/").await].concat(), [""; 0]);
}
