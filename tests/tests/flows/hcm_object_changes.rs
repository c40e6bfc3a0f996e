//! Object Change extracts, from the job to the outbox.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::{Value, json};
use tieline_sandbox::hcm_extracts::{Extracts, JobFault, component, phone_change};
use tieline_sandbox::{Receiver, Server};
use tieline_shared::hr::change::EmployeeTraceEvent;
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::runtime::RunHandle;
use tieline_tests::chaos::{Chaos, PlatformFault};
use tieline_tests::harness::{TestHarness, spec};

const FLOW: &str = "hcm-object-changes";
const JOB: &str = "oracle.apps.hcm.workStructures.jobs.model.entity.JobDEO";
const SALARY: &str = "oracle.apps.hcm.compensation.salary.core.protectedModel.entity.SalaryEO";
const EVERYTHING: &str = "objects = [\"Phone\", \"JobDEO\"]\nattributes = { Phone = \"*\", Job = \"*\" }";

struct Pod {
    harness: TestHarness,
    extracts: Extracts,
    _server: Server,
}

impl Pod {
    fn new(settings: &str) -> Self {
        let mut harness = TestHarness::default();
        let extracts = Extracts::new(harness.options());
        let server = extracts.serve().unwrap();
        let (start, oauth) = (harness.now() - Duration::from_hours(3), extracts.oauth_settings(&server.url()));
        let url = server.url();
        harness.set("hcm", &format!("url = \"{url}\"\n[hcm.object_changes]\nstart = \"{start}\"\n{settings}\n{oauth}"));
        Self { harness, extracts, _server: server }
    }

    /// Records a change of ten minutes ago, with these members in place of the usual ones.
    fn add(&self, number: u64, members: Value) {
        let mut row = phone_change(number, self.harness.now() - Duration::from_mins(10));
        row.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
        self.extracts.add(row, SignedDuration::ZERO);
    }

    fn add_dated(&self, number: u64, mode: &str, components: Value) {
        let members = json!({ "sourceObjectName": JOB, "operationType": null, "dateEffectiveMode": mode,
            "effectiveDate": "2999-01-01", "changeComponents": components });
        self.add(number, members);
    }

    async fn run(&self) {
        assert_eq!(self.harness.run(FLOW).await.error, None);
    }

    async fn run_after(&self, minutes: u64) {
        self.harness.platform().clock.advance(Duration::from_mins(minutes));
        self.run().await;
    }

    async fn changes(&self) -> Vec<Value> {
        let mut changes = Vec::new();
        for key in self.harness.files("outbox/hcm/").await {
            let content = self.harness.platform().files.read(&key).await.unwrap().unwrap();
            changes.extend(serde_json::Deserializer::from_slice(&content).into_iter::<Value>().map(Result::unwrap));
        }
        changes
    }

    async fn numbers(&self) -> Vec<u64> {
        self.changes().await.iter().map(|change| change["keys"]["PhoneId"].as_str().unwrap().parse().unwrap()).collect()
    }

    async fn cursor(&self) -> String {
        self.harness.invoke(FLOW, json!({ "cursors": true })).await.cursors["extract"].clone()
    }
}

#[tokio::test]
async fn overlapping_extracts_yield_each_change_once_in_transaction_order() {
    let pod = Pod::new(EVERYTHING);
    pod.extracts.set_rows_per_file(1);
    let at = pod.harness.now() - Duration::from_mins(10);
    for (number, sequence) in [(1, 10), (2, 9), (3, 1), (4, 2), (5, 3), (6, 4), (6, 4)] {
        pod.add(number, json!({ "timeCreated": at, "groupSequence": sequence }));
    }
    pod.extracts.add(phone_change(7, at), SignedDuration::from_mins(30));
    pod.run().await;
    assert_eq!(pod.numbers().await, [3, 4, 5, 6, 2, 1]);
    for _ in 0..5 {
        pod.run_after(25).await;
    }
    assert_eq!(pod.numbers().await, [3, 4, 5, 6, 2, 1, 7]);
    assert_eq!(pod.harness.format_counts(FLOW).await, "7 in: 7 done");
}

#[tokio::test]
async fn a_cursor_older_than_retention_stops_until_it_is_set() {
    let pod = Pod::new(EVERYTHING);
    pod.run().await;
    pod.harness.platform().clock.advance(Duration::from_hours(91 * 24));
    let report = pod.harness.run(FLOW).await;
    assert!(report.error.unwrap().contains("full resync"));
    assert!(report.gauges["CursorLagSeconds"] > 91 * 86_400);
    assert_eq!(pod.extracts.job_count(), 1);
    pod.add(1, json!({}));
    pod.harness.invoke(FLOW, json!({ "set_cursor": ["extract", pod.harness.now() - Duration::from_hours(50)] })).await;
    pod.run().await;
    pod.harness.invoke(FLOW, json!({ "set_cursor": ["extract", pod.cursor().await] })).await;
    pod.run_after(15).await;
    assert_eq!(pod.numbers().await, [1]);
}

#[tokio::test]
async fn every_mode_has_its_operation_and_an_unknown_one_is_parked_alone() {
    let mut pod = Pod::new(EVERYTHING);
    let modes = "INSERT,ZAP,SPLIT,CORRECTION,DELETE THIS CHANGE,END DATE,END DATE FUTURE CHANGES REMOVED,\
        LOGICAL EED CHANGE,LOGICAL ESD CHANGE,PHYSICAL ESD CHANGE,UPDATE,UPDATE CHANGE INSERT";
    (0..).zip(modes.split(',')).for_each(|(number, mode)| pod.add_dated(number, mode, Value::Null));
    pod.run().await;
    pod.run_after(15).await;
    let operations: Vec<Value> = pod.changes().await.iter().map(|change| change["operation"].clone()).collect();
    assert_eq!(operations, [&["create", "delete"][..], &["update"; 9]].concat());
    pod.harness.replay(FLOW).await;
    assert_eq!(pod.harness.list_parked(FLOW, ParkedStore::Parked).await.len(), 1);
    assert_eq!(pod.harness.format_counts(FLOW).await, "12 in: 11 done, 1 parked:unreadable");
    pod.harness.set("hcm.object_changes", "modes = { SPLIT = \"update\" }");
    pod.harness.replay(FLOW).await;
    pod.run_after(15).await;
    assert_eq!(pod.numbers().await.iter().filter(|number| **number == 2).count(), 1);
    assert_eq!(pod.harness.format_counts(FLOW).await, "12 in: 12 done");
}

#[tokio::test]
async fn a_filter_on_deletions_finds_both_kinds() {
    let pod = Pod::new(&format!("{EVERYTHING}\noperations = [\"delete\"]"));
    pod.add(1, json!({}));
    pod.add(2, json!({ "operationType": "DELETE" }));
    pod.add_dated(3, "ZAP", Value::Null);
    pod.run().await;
    assert_eq!(pod.numbers().await, [2, 3]);
}

#[tokio::test]
async fn the_components_of_one_update_give_one_change() {
    let pod = Pod::new(EVERYTHING);
    let part = |kind: &str, old_start: Option<&str>, name: (&str, &str), code: (&str, &str)| {
        let mut part = component(&[("Name", "V", name.0, name.1), ("JobCode", "V", code.0, code.1)]);
        (part[kind], part["oldEffectiveStartDate"]) = (json!("Y"), json!(old_start));
        part["newEffectiveStartDate"] = json!(old_start.unwrap_or("2999-01-01"));
        part
    };
    let ended = part("physicalType", Some("2020-01-01"), ("Lineman", "Lineman"), ("L1", "L1"));
    let added = part("physicalType", None, ("", "Line worker"), ("", "L1"));
    let logical = part("logicalType", Some("2020-01-01"), ("Lineman", "Line worker"), ("L1", "L1"));
    pod.add_dated(1, "UPDATE", json!({ "items": [ended, added, logical] }));
    pod.add_dated(2, "UPDATE", json!([added, ended]));
    pod.run().await;
    assert_eq!(pod.numbers().await, [1, 2]);
    for change in pod.changes().await {
        assert_eq!(change["attributes"], json!([{ "name": "Name", "old": "Lineman", "new": "Line worker" }]));
        assert_eq!(
            json!([change["operation"], change["effectiveDate"], change["future"]]),
            json!(["update", "2999-01-01", true])
        );
    }
}

#[tokio::test]
async fn values_and_keys_survive_exactly_and_equal_ones_say_nothing() {
    let pod = Pod::new(EVERYTHING);
    pod.add(1, json!({ "changeComponents": component(&[("Type", "V", "W1", "W1"), ("Rank", "N", "1.0", "1")]) }));
    let attributes = [
        ("Extension", "V", "007", ""),
        ("From", "D", "", "2030-01-01"),
        ("Rank", "N", ".5", "40.50"),
        ("Serial", "N", "10", "900000000000000001"),
        ("PersonNumber", "V", "00042", "00042"),
    ];
    let members = json!({ "changeComponents": component(&attributes), "keyAttribute1NumberValue": 900000000000000003_u64,
        "keyAttribute2Name": "Code", "keyAttribute2DataType": "VARCHAR2", "keyAttribute2StringValue": "007",
        "keyAttribute3Name": "Day", "keyAttribute3DataType": "DATE", "keyAttribute3DateValue": "2030-01-01" });
    pod.add(2, members);
    pod.run().await;
    assert_eq!(pod.harness.format_counts(FLOW).await, "2 in: 1 done, 1 skipped:unchanged");
    let change = &pod.changes().await[0];
    assert_eq!(change["keys"], json!({ "PhoneId": "900000000000000003", "Code": "007", "Day": "2030-01-01" }));
    let expected = json!([
        { "name": "Extension", "old": "007", "new": null },
        { "name": "From", "old": null, "new": "2030-01-01" },
        { "name": "Rank", "old": 0.5, "new": 40.5 },
        { "name": "Serial", "old": 10, "new": "900000000000000001" },
    ]);
    assert_eq!(change["attributes"], expected);
    assert_eq!(EmployeeTraceEvent::all(pod.harness.platform(), "00042").await.unwrap().len(), 1);
}

#[tokio::test]
async fn only_what_the_settings_name_leaves() {
    let named = "objects = [\"Phone\"]\nattributes = { Phone = [\"Type\"] }";
    for (settings, numbers) in [("", vec![4]), ("objects = [\"Phone\"]", vec![2, 3]), (named, vec![2])] {
        let (pod, secret) = (Pod::new(settings), ("Secret", "V", "hush-old", "hush-new"));
        pod.add(1, json!({ "sourceObjectName": SALARY, "changeComponents": component(&[secret]) }));
        pod.add(2, json!({ "changeComponents": component(&[secret, ("Type", "V", "H1", "W1")]) }));
        pod.add(3, json!({ "changeComponents": component(&[secret]) }));
        pod.add_dated(4, "CORRECTION", component(&[secret]));
        pod.add(5, json!({ "changeComponents": { "changedAttributes": { "changedAttributesXml": "<a></hush>" } } }));
        pod.run().await;
        assert_eq!(pod.numbers().await, numbers);
        assert_eq!(pod.harness.mail().await.len(), usize::from(!settings.is_empty()));
        for key in pod.harness.files("").await {
            let content = pod.harness.platform().files.read(&key).await.unwrap().unwrap();
            assert!(!String::from_utf8_lossy(&content).contains("hush"), "{key}");
        }
    }
}

#[tokio::test]
async fn a_misspelled_object_is_a_settings_error() {
    let error = Pod::new("objects = [\"Fone\"]").harness.site.validate_settings().unwrap_err();
    assert!(format!("{error:#}").contains("`Fone`"), "{error:#}");
}

#[tokio::test]
async fn a_slow_job_is_kept_across_invocations_and_tokens() {
    let pod = Pod::new(&format!("{EVERYTHING}\nwait = \"1s\""));
    pod.add(1, json!({}));
    pod.extracts.set_job_time(SignedDuration::from_mins(90));
    pod.run().await;
    pod.run_after(70).await;
    assert_eq!((pod.extracts.job_count(), pod.numbers().await), (1, vec![]));
    pod.run_after(30).await;
    assert_eq!(pod.numbers().await, [1]);
}

#[tokio::test]
async fn a_failed_job_or_a_corrupt_download_moves_nothing_and_is_tried_again() {
    for (job_fault, cause) in [(JobFault::EndsAs("WARNING"), "WARNING"), (JobFault::CorruptDownload, "checksum")] {
        let pod = Pod::new(EVERYTHING);
        (1..=3).for_each(|number| pod.add(number, json!({})));
        pod.extracts.set_rows_per_file(2);
        pod.extracts.inject_job_fault(job_fault);
        let before = pod.cursor().await;
        assert!(pod.harness.run(FLOW).await.error.unwrap().contains(cause));
        assert_eq!((pod.cursor().await, pod.numbers().await), (before, vec![]));
        pod.run().await;
        assert_eq!(pod.numbers().await, [1, 2, 3]);
    }
}

#[tokio::test]
async fn a_large_extract_resumes_in_the_middle_even_if_its_job_is_gone() {
    let pod = Pod::new(EVERYTHING);
    pod.extracts.generate(10_000, pod.harness.now() - Duration::from_hours(2));
    let chaos = Chaos::new(pod.harness.platform(), |call| match call.subject.contains("object-changes-0000000003") {
        true => PlatformFault::DieAfter,
        false => PlatformFault::Pass,
    });
    while !chaos.is_dead() {
        assert!(pod.harness.invoke_on(&chaos.platform(), FLOW, json!({})).await.error.is_none() || chaos.is_dead());
        assert_eq!(pod.extracts.job_count(), 1);
    }
    assert!((1..10_000).contains(&pod.numbers().await.len()));
    pod.extracts.purge_jobs();
    pod.harness.platform().clock.advance(LEASE_DURATION);
    assert!(pod.harness.run(FLOW).await.error.unwrap().contains("no longer"));
    pod.run().await;
    assert!(pod.numbers().await.into_iter().eq(0..10_000));
}

#[tokio::test]
async fn a_crash_after_any_call_loses_and_repeats_nothing() {
    for call in 0.. {
        let pod = Pod::new(EVERYTHING);
        (1..=2).for_each(|number| pod.add(number, json!({})));
        pod.add_dated(3, "SPLIT", Value::Null);
        let chaos = Chaos::dying_after(pod.harness.platform(), call);
        pod.harness.invoke_on(&chaos.platform(), FLOW, json!({})).await;
        pod.harness.settle().await;
        pod.run_after(15).await;
        assert_eq!(pod.numbers().await, [1, 2], "call {call}");
        assert_eq!(pod.harness.format_counts(FLOW).await, "3 in: 2 done, 1 parked:unreadable", "call {call}");
        if !chaos.is_dead() {
            return assert!(call > 10);
        }
    }
}

#[tokio::test]
async fn the_overlap_counts_back_from_the_newest_change_seen() {
    let pod = Pod::new(EVERYTHING);
    pod.add(1, json!({}));
    pod.extracts.add(phone_change(2, pod.harness.now()), SignedDuration::from_mins(100));
    for _ in 0..8 {
        pod.run_after(15).await;
    }
    assert_eq!(pod.numbers().await, [1, 2]);
}

#[tokio::test]
async fn a_daily_pass_rereads_a_week_without_repeats_and_marks_a_late_change_stale() {
    let pod = Pod::new(EVERYTHING);
    let late = json!({ "id": "5", "timeCreated": pod.harness.now() - Duration::from_hours(2) });
    for number in 1..=5 {
        pod.add(number, json!({}));
        pod.run_after(24 * 60).await;
    }
    pod.add(1, late);
    pod.add(6, json!({}));
    pod.run_after(15).await;
    assert_eq!(pod.numbers().await, [1, 2, 3, 4, 5, 6], "an ordinary run reads only the overlap");
    pod.run_after(24 * 60).await;
    assert_eq!(pod.numbers().await, [1, 2, 3, 4, 5, 6, 1]);
    let stale_count = pod.changes().await.iter().take_while(|change| change["stale"] != true).count();
    assert_eq!((stale_count, pod.harness.format_counts(FLOW).await), (6, "7 in: 7 done".into()));
}

#[tokio::test]
async fn a_replayed_row_is_marked_stale_if_a_newer_change_of_its_person_has_left() {
    let mut pod = Pod::new(EVERYTHING);
    pod.add(
        1,
        json!({ "id": "5", "operationType": "MERGE", "timeCreated": pod.harness.now() - Duration::from_hours(2) }),
    );
    pod.add(1, json!({}));
    pod.run().await;
    pod.harness.set("hcm.object_changes", "modes = { MERGE = \"update\" }");
    assert_eq!(pod.harness.replay(FLOW).await.error, None);
    let marks: Vec<Value> = pod.changes().await.iter().map(|change| json!([change["mode"], change["stale"]])).collect();
    assert_eq!(marks, [json!(["UPDATE", null]), json!(["MERGE", true])]);
}

#[tokio::test]
async fn a_named_attribute_that_identifies_the_row_is_kept_although_unchanged() {
    let kept = json!({ "EmailType": "H1" });
    for (names, expected) in
        [("'*'", &kept), ("['EmailType', 'EmailAddress']", &kept), ("'EmailAddress'", &Value::Null)]
    {
        let pod = Pod::new(&format!("objects = 'EmailAddress'\nattributes.EmailAddress = {names}"));
        let attributes = [
            ("EmailType", "V", "H1", "H1"),
            ("DateFrom", "D", "2019-06-01", "2019-06-01"),
            ("EmailAddress", "V", "ash@example.com", "elm@example.com"),
        ];
        let object = "oracle.apps.hcm.people.core.protectedModel.entity.EmailAddressEO";
        pod.add(1, json!({ "sourceObjectName": object, "changeComponents": component(&attributes) }));
        pod.run().await;
        let change = &pod.changes().await[0];
        assert_eq!((&change["context"]["identifiers"], change["attributes"].as_array().unwrap().len()), (expected, 1));
    }
}

#[tokio::test]
async fn an_edit_of_only_the_white_space_inside_cdata_is_a_change() {
    let pod = Pod::new(EVERYTHING);
    pod.add(1, json!({ "changeComponents": component(&[("Extension", "V", " 12 ", "12")]) }));
    pod.run().await;
    assert_eq!(pod.harness.format_counts(FLOW).await, "1 in: 1 done");
    assert_eq!(pod.changes().await[0]["attributes"], json!([{ "name": "Extension", "old": " 12 ", "new": "12" }]));
}

#[tokio::test]
async fn the_person_id_can_be_the_path_key() {
    let mut pod = Pod::new(EVERYTHING);
    let receiver = Receiver::start(pod.harness.options()).unwrap();
    pod.harness.set("hcm.output", &format!("path_key = 'PersonId'\nhttp.url = '{}/people'", receiver.server().url()));
    pod.add(1, json!({}));
    pod.run().await;
    assert_eq!(
        Vec::from_iter(receiver.accepted().into_iter().map(|request| request.path)),
        ["/people/300000000000001"]
    );
}

#[tokio::test]
async fn a_download_stops_at_its_listed_size() {
    let pod = Pod::new(EVERYTHING);
    pod.add(1, json!({}));
    pod.extracts.inject_job_fault(JobFault::EndlessDownload { chunk_bytes: 1 << 16 });
    let report = tokio::time::timeout(Duration::from_secs(10), pod.harness.run(FLOW)).await.unwrap();
    assert!(report.error.unwrap().contains("listed size"));
    pod.run().await;
    assert_eq!(pod.numbers().await, [1]);
}

#[tokio::test]
async fn a_slow_download_ends_when_the_run_is_stopped() {
    let (pod, handle) = (Pod::new(EVERYTHING), RunHandle::default());
    pod.add(1, json!({}));
    pod.extracts.inject_job_fault(JobFault::EndlessDownload { chunk_bytes: 1 });
    let stop = async {
        while pod.extracts.download_count() == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        handle.stop();
    };
    let run = tokio::time::timeout(Duration::from_secs(10), pod.harness.site.invoke(spec(FLOW), json!({}), &handle));
    assert_eq!(tokio::join!(run, stop).0.unwrap().unwrap().error, None);
}
