//! `init`, `check`, `inspect`, and wrong usage.

use serde_json::{Value, json};
use tieline_sandbox::OutageMode;

use crate::test_directory::{Site, TestDirectory, assert_says, storm};

#[test]
fn init_writes_settings_that_pass_the_check_and_never_overwrites_them() {
    let directory = TestDirectory::empty();
    assert_says(&directory.text("init site"), "`tieline -C site check`");
    let written = directory.contents();
    assert_eq!(
        directory.json("-C site check")["off"],
        json!([
            "hcm-object-changes",
            "hcm-atom",
            "hr-extract",
            "directory-import",
            "clairvia-sync",
            "clairvia-release",
            "sftp-bridge"
        ])
    );
    assert_says(&directory.text("-C site status"), "not run");
    assert_says(&directory.exits(1, "init site").1, "site has a tieline.toml already");
    assert_eq!(directory.contents(), written);
}

#[test]
fn check_lists_every_error_with_its_file_and_line() {
    let Site { folder: directory, .. } = Site::before(storm(0));
    directory.write("lookups/Priority.csv", "NotificationType,Priority\nOUT-START,H\nBILL-READY,soon\n");
    let zone = directory.edit("tieline.toml", "New_York", "New_Yrok");
    let key = directory.edit("tieline.toml", "database", "databse");
    let secret = directory.edit("tieline.toml", "file:password.txt", "tulip");

    let (listed, _) = directory.exits(1, "check");
    let locations: Vec<&str> = listed.lines().map(|line| line.split_once(": ").unwrap().0).collect();
    let [zone, key, secret] = [zone, key, secret].map(|line| format!("tieline.toml:{line}"));
    assert_eq!(locations, ["lookups/Priority.csv:3", &zone, &secret, &key], "{listed}");
    assert!(!listed.contains("tulip"), "{listed}");
    assert_says(&directory.exits(1, "up --until-idle").1, &listed);
    assert_says(&directory.exits(1, "status").0, "The settings have 4 mistakes");
    assert_eq!(directory.status("nms-upload")["state"], "misconfigured");
}

#[test]
fn check_connect_tries_each_system_and_sends_nothing() {
    let site = Site::before(storm(3));
    let failing = |status| -> Vec<String> {
        let findings: Value = serde_json::from_str(&site.folder.exits(status, "check --connect --json").0).unwrap();
        let probes = findings["connections"].as_array().unwrap();
        assert_eq!(probes.len(), 3, "{findings}");
        probes.iter().filter(|probe| probe["error"].is_string()).map(|probe| probe["system"].to_string()).collect()
    };
    assert!(failing(0).is_empty());
    site.ccb.server().start_outage(OutageMode::Unavailable).unwrap();
    assert_eq!(failing(1), [r#""CCB""#]);
    assert_eq!(site.responsys.counts().calls, 0);
}

#[test]
fn inspect_prints_json_lines_without_any_settings() {
    let (directory, storm) = (TestDirectory::empty(), storm(1).with_bills(1));
    let row = storm.rows().next().unwrap().text;
    directory.write("row.xml", &row);
    directory.write("bill.xml", &storm.bills().next().unwrap().xml());
    directory.write("codes.csv", "Code,Text\n7,\"Ice, heavy\"\n8,Wind\n");
    for (arguments, index) in [("nms row.xml", 0), ("ccb bill.xml", 1)] {
        let record: Value = serde_json::from_str(&directory.text(&format!("inspect {arguments}"))).unwrap();
        assert_eq!(record["accountId"], storm.account_id(index), "{record}");
    }
    let rows = "{\"Code\":\"7\",\"Text\":\"Ice, heavy\"}\n{\"Code\":\"8\",\"Text\":\"Wind\"}\n";
    assert_eq!(directory.text("inspect lookup codes.csv"), rows);
    directory.write("cut.xml", &row[..row.len() / 2]);
    assert_says(&directory.exits(1, "inspect nms cut.xml").1, "cut.xml: line 1");
}

#[test]
fn wrong_usage_exits_with_2_and_a_failure_with_1_and_neither_leaves_anything() {
    let directory = TestDirectory::empty();
    let before = directory.contents();
    let wrong = ["", "fly", "run nms", "run watchdog --event []", "parked discard", "parked discard 1f --all"];
    for arguments in wrong {
        assert_eq!(directory.exits(2, arguments).0, "");
    }
    for arguments in ["status", "check", "up", "pause watchdog"] {
        assert_says(&directory.exits(1, arguments).1, "tieline init DIR");
    }
    assert_eq!(directory.contents(), before);
}
