//! What an entry becomes.

use tieline_shared::hr::change::EmployeeTraceEvent;

use super::*;

async fn change_from(path: &str, content: Value) -> Value {
    let (mut harness, hcm) = create_site("");
    harness.edit_settings(PATH, path);
    hcm.publish(path, [Entry { content: content.to_string(), ..Entry::new(0, harness.now() - MINUTE) }]);
    poll(&harness).await;
    changes(&harness).await.remove(0)
}

#[tokio::test]
async fn every_shape_of_attribute_is_read() {
    let content = json!({
        "Context": [{ "PersonId": 900000000000000001_u64, "PersonNumber": "0042", "Assignment Id": "7" }],
        "Changed Attributes": [{ "A": { "old": null, "new": "x & <y>" } }, { "B": { "Old": "", "New": "007" }, "C": "c" }],
        "FlexFields": [{ "FlexFieldCode": "DFF", "ContextCode": "US", "Changed Attributes": [{ "D": { "old": "d" } }] }],
    });
    let change = change_from(PATH, content).await;
    assert_eq!(
        change["keys"],
        json!({ "PersonId": "900000000000000001", "PersonNumber": "0042", "AssignmentId": "7" })
    );
    let expected = json!([
        { "name": "A", "old": null, "new": "x & <y>" },
        { "name": "B", "old": null, "new": "007" },
        { "name": "C", "old": null, "new": "c" },
        { "name": "DFF.US.D", "old": "d", "new": null },
    ]);
    assert_eq!(change["attributes"], expected);

    let cancelled = change_from("employee/cancelworkrelship", json!({ "Changed Attributes": [{ "C": "c" }] })).await;
    assert_eq!(cancelled["attributes"], json!([{ "name": "C", "old": "c", "new": null }]));
    let hire = change_from("employee/newhire", json!({ "Context": [{ "PersonId": "1" }] })).await;
    assert_eq!((&hire["operation"], &hire["attributes"]), (&json!("create"), &json!([])));
}

#[tokio::test]
async fn an_unreadable_entry_is_parked_once_and_the_feed_goes_on() {
    let (harness, hcm) = create_site("");
    let at = harness.now() - MINUTE;
    hcm.publish(
        PATH,
        build_tied_entries(0..2, at).chain([Entry { content: "{\"Salary\": 91000".into(), ..Entry::new(2, at) }]),
    );
    poll(&harness).await;
    poll(&harness).await;
    assert_eq!(harness.replay(FLOW).await.error, None);
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 2 done, 1 parked:unreadable");
    let mail = harness.mail().await.concat();
    assert!(mail.contains("is not a JSON object") && !mail.contains("Salary"), "{mail}");
    assert_eq!(EmployeeTraceEvent::all(harness.platform(), "0000001").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_snapshot_never_replaces_the_changes_values_and_a_vanished_worker_stalls_nothing() {
    for resource in ["workers", "emps"] {
        let (harness, hcm) = create_site(&format!("business_object = \"{resource}\""));
        hcm.publish(PATH, [Entry::new(0, harness.now() - MINUTE * 2), Entry::new(1, harness.now() - MINUTE)]);
        let worker = json!({ "PersonId": 900000000000000002_u64, "TownOrCity": "Later" });
        hcm.set_worker(&Entry::person_id(1), worker.clone());
        poll(&harness).await;
        let changes = changes(&harness).await;
        assert_eq!((&changes[0]["snapshot"], &changes[1]["snapshot"]), (&Value::Null, &worker));
        assert_eq!(changes[1]["attributes"][0]["new"], "Elm & Oak");
        // The entries' links name another host.
        assert_eq!(hcm.requests().iter().filter(|request| request.contains(&format!("/{resource}?"))).count(), 2);
    }
}

fn edit_xml(entry: Entry, old: &str, new: &str) -> Entry {
    Entry { xml_edit: Some((old.into(), new.into())), ..entry }
}

#[tokio::test]
async fn surrogate_references_are_joined_and_an_entry_with_bad_xml_is_parked_alone() {
    let (harness, hcm) = create_site("");
    let entry = |number: u32| Entry::new(number.into(), harness.now() - MINUTE * (9 - number));
    let edits = ["Ashby", "Ash &#55357;&#xDE00;", "Ash & Birch", "Ash <b>", "Ashby"];
    hcm.publish(PATH, (0..).zip(edits).map(|(number, text)| edit_xml(entry(number), "Ashby", text)));
    poll(&harness).await;
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, [0, 1, 4]);
    assert_eq!(changes(&harness).await[1]["attributes"][0]["old"], "Ash \u{1f600}");
    assert_eq!(harness.format_counts(FLOW).await, "5 in: 3 done, 2 parked:unreadable");
}

#[tokio::test]
async fn elements_of_another_namespace_are_not_taken_for_atoms() {
    let (harness, hcm) = create_site("");
    let extension = "<x:entry xmlns:x='urn:example:audit'/><entry xmlns:x='urn:example:audit'><x:id>1</x:id>\
        <updated xmlns='urn:example:audit'>2001-01-01T00:00:00Z</updated>";
    hcm.publish(
        PATH,
        build_tied_entries(0..3, harness.now() - MINUTE).map(|entry| edit_xml(entry, "<entry>", extension)),
    );
    poll(&harness).await;
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 3 done");
}

#[tokio::test]
async fn a_business_object_on_a_work_structure_feed_is_a_settings_error() {
    let (mut harness, _hcm) = create_site("business_object = \"workers\"");
    harness.edit_settings(PATH, "workstructures/positions");
    let error = harness.site.validate_settings().unwrap_err();
    assert!(format!("{error:#}").contains("business_object"), "{error:#}");
}
