//! Which files move, and in which order, against OpenSSH.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tieline_shared::runtime::RunHandle;
use tieline_tests::chaos::{Call, PlatformFault};
use tieline_tests::harness::spec;

use super::{BRIDGE, COUNT, DATA, ROUTES, SftpHarness, list_names, read_files};

fn append(path: &Path) {
    fs::OpenOptions::new().append(true).open(path).unwrap().write_all(b"+").unwrap();
}

#[tokio::test]
async fn new_files_among_thousands_of_old_ones_reach_their_own_inboxes() {
    let harness = SftpHarness::new();
    (0..5000).for_each(|number| harness.write_remote_file(&format!("PROCESSED-Unsubscribe{number}.csv"), ""));
    let left = [".hidden.dat", "Unsubscribe.csv.part", "notes.txt", "processed-1.dat", "sales_2026.zip"];
    let taken = [
        ("ced", COUNT),
        ("ced", DATA),
        ("pending", "pending_1.XML"),
        ("unsubscribe", "UNSUBSCRIBE a+b 100%.csv"),
        ("hr", "people.dat"),
        ("peoplesoft", "person.xml"),
        ("peoplesoft", "Enrollment 2031.csv"),
    ];
    left.into_iter().chain(taken.map(|(_, name)| name)).for_each(|name| harness.write_remote_file(name, name));
    symlink(harness.out.join("notes.txt"), harness.out.join("link.dat")).unwrap();

    harness.run().await;
    harness.run().await;

    for (inbox, name) in taken {
        assert_eq!(read_files(&harness.get_local_path(&format!("inbox/{inbox}")))[name], name);
        assert!(!harness.out.join(name).exists() && harness.out.join(format!("PROCESSED-{name}")).exists());
    }
    assert!(left.iter().all(|name| harness.out.join(name).exists()));
    assert_eq!(harness.harness.platform().files.list("inbox/").await.unwrap().len(), 7);
    assert_eq!(harness.harness.format_counts(BRIDGE).await, "7 in: 7 done");
}

#[tokio::test]
async fn a_growing_file_waits_and_so_do_its_count_and_later_changes() {
    let harness = SftpHarness::new();
    [DATA, COUNT, "1.dat", "2.dat"].into_iter().for_each(|name| harness.write_remote_file(name, "A"));
    // The journal is read after each listing, and again just before a download.
    for moment in ["state.range", "files.list"] {
        let growing = [harness.out.join(DATA), harness.out.join("1.dat")];
        let report = harness.run_with_faults(move |call| {
            if call.action == moment {
                growing.iter().for_each(|path| append(path));
            }
            PlatformFault::Pass
        });
        assert_eq!(report.await.error, None);
        assert_eq!(harness.harness.platform().files.list("inbox/").await.unwrap(), []);
    }
    let (whole, inbox) = (fs::read_to_string(harness.out.join(DATA)).unwrap(), harness.get_local_path("inbox/ced"));
    let report = harness.run_with_faults(move |call| {
        assert!(!(call.action == "files.upload" && call.subject.ends_with(COUNT)) || inbox.join(DATA).exists());
        PlatformFault::Pass
    });
    assert_eq!(report.await.error, None);
    assert_eq!(harness.consume("ced").await, ["A", &whole]);
    assert_eq!(harness.consume("hr").await.len(), 2);
}

#[tokio::test]
async fn a_reused_name_waits_for_the_unread_file_and_is_delivered_even_if_it_lands_mid_run() {
    let harness = SftpHarness::new();
    harness.write_remote_file("people.dat", "A");
    let path = harness.out.join("people.dat");
    let replacing = move |call: Call| {
        if call.action == "files.upload" {
            fs::write(&path, "BB").unwrap();
        }
        PlatformFault::Pass
    };
    assert_eq!(harness.run_with_faults(replacing).await.error, None);
    harness.run().await;
    assert_eq!(list_names(&harness.out), ["people.dat"]);
    assert_eq!(harness.consume("hr").await, ["A"]);
    harness.run().await;
    assert_eq!(harness.consume("hr").await, ["BB"]);
    harness.write_remote_file("people.dat", "A");
    harness.run().await;
    assert_eq!(harness.consume("hr").await, ["A"]);
    let remote_files = read_files(&harness.out);
    assert!(
        remote_files.len() == 2
            && remote_files["PROCESSED-people.dat"] == "BB"
            && !remote_files.contains_key("people.dat")
    );
}

#[tokio::test]
async fn an_invalid_or_unreadable_file_is_reported_and_stops_no_other() {
    let mut harness = SftpHarness::new();
    let routes = "pull = [{ folder = 'out', inbox = 'unsubscribe', pattern = '*.CSV' }]";
    harness.configure(&harness.section("main", harness.sshd.port(), routes));
    let long = format!("{}.csv", "é".repeat(125));
    ["a\\..\\..\\x.csv", "b\n.csv", "closed.csv", "huge.csv", &long]
        .into_iter()
        .for_each(|name| harness.write_remote_file(name, "A"));
    fs::set_permissions(harness.out.join("closed.csv"), fs::Permissions::from_mode(0o000)).unwrap();
    fs::File::create(harness.out.join("huge.csv")).unwrap().set_len(6 << 30).unwrap();

    assert!(harness.run_expecting_error().await.contains("its name is not plain text"));

    assert_eq!(list_names(&harness.get_local_path("inbox/unsubscribe")), [long]);
    assert_eq!(list_names(&harness.out).iter().filter(|name| name.starts_with("PROCESSED-")).count(), 1);
    let mail = harness.harness.mail().await.concat();
    assert!(mail.contains("larger than 5 GiB") && mail.contains("Permission denied"), "{mail}");
}

#[tokio::test]
async fn a_push_replaces_nothing_and_keeps_its_order() {
    let harness = SftpHarness::new();
    for name in ["1", "2", "3", "4"] {
        harness.store(&format!("outbox/hcm/{name}.dat"), name).await;
    }
    fs::write(harness.drop.join("1.dat"), "1").unwrap();
    fs::write(harness.drop.join("3.dat"), "x").unwrap();

    assert!(harness.run_expecting_error().await.contains("\"in/3.dat\" exists with other content"));
    assert_eq!(harness.collect(), ["1", "2", "x"]);
    harness.store("outbox/hcm/2.dat", "new").await;
    harness.run().await;

    assert_eq!(harness.collect(), ["new", "3", "4"]);
    let archive = read_files(&harness.get_local_path("archive/sftp-bridge/hcm"));
    assert!(archive.len() == 5 && archive["PROCESSED-2.dat"] == "2");
    assert!(list_names(&harness.drop).is_empty() && list_names(&harness.get_local_path("outbox/hcm")).is_empty());
}

#[tokio::test]
async fn a_dry_run_and_a_probe_change_nothing() {
    let harness = SftpHarness::new();
    harness.write_remote_file("people.dat", "A");
    harness.store("outbox/hcm/1.dat", "BB").await;

    let report = harness.harness.invoke(BRIDGE, json!({ "dry_run": true })).await;

    let push = json!({ "server": "main", "push": "outbox/hcm/1.dat", "to": "in/1.dat", "bytes": 2 });
    let pull = json!({ "server": "main", "pull": "out/people.dat", "to": "inbox/hr/people.dat", "bytes": 1 });
    assert_eq!(report.rehearsal, [push, pull]);
    assert_eq!(harness.probe().await, None);
    assert_eq!(list_names(&harness.out), ["people.dat"]);
    assert_eq!(harness.harness.platform().files.list("").await.unwrap().len(), 1);
    fs::remove_dir(&harness.drop).unwrap();
    assert!(harness.probe().await.unwrap().contains("cannot find \"in\""));
}

#[tokio::test]
async fn a_stop_ends_the_wait_for_files_to_settle() {
    let mut harness = SftpHarness::new();
    harness.harness.edit_settings("'1ms'", "'5m'");
    harness.write_remote_file("people.dat", "A");
    let control = RunHandle::default();
    let stopping = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        control.stop();
    };
    let both = async { tokio::join!(harness.harness.site.invoke(spec(BRIDGE), json!({}), &control), stopping).0 };

    let report = tokio::time::timeout(Duration::from_mins(1), both).await.unwrap().unwrap();

    assert_eq!((report.error, list_names(&harness.out)), (None, vec!["people.dat".to_owned()]));
}

#[tokio::test]
async fn unsafe_settings_are_errors() {
    let mut harness = SftpHarness::new();
    let valid_settings = harness.section("main", harness.sshd.port(), ROUTES);
    for (settings, expected_error) in [
        (valid_settings.replace("host_key =", "# "), "missing key `host_key`"),
        (valid_settings.replace("ssh-ed25519 ", ""), "a host key is a line such as"),
        (valid_settings.replace("'1ms'", "'1h'"), "`settle` may be at most 5m"),
        (valid_settings.replace("\"hr\"", "\"../config\""), "unknown variant"),
        (valid_settings.clone() + &valid_settings.replace("sftp.main", "sftp.second"), "names the outbox hcm again"),
    ] {
        harness.configure(&settings);
        let found = harness.harness.site.validate_settings().unwrap_err().to_string();
        assert!(found.contains(expected_error), "{found}");
    }
}

#[tokio::test]
async fn pulls_follow_the_patterns_of_the_flows_and_a_loose_one_takes_nothing_from_the_others() {
    for pattern in ["OptOut*", "*"] {
        let mut harness = SftpHarness::new();
        let patterns = format!("[unsubscribe]\npattern = '{pattern}'\n[ced]\npending_pattern = 'Open*.xml'\n");
        harness.configure(&(harness.section("main", harness.sshd.port(), ROUTES) + &patterns));
        let files = [("unsubscribe", "OptOut_7.csv"), ("pending", "Open7.xml"), ("ced", DATA), ("hr", "staff.dat")];
        files.iter().for_each(|(_, name)| harness.write_remote_file(name, "content"));
        harness.run().await;
        for (inbox, name) in files {
            assert_eq!(list_names(&harness.get_local_path(&format!("inbox/{inbox}"))), [name], "{pattern}");
        }
    }
}
