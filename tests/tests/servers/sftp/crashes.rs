//! Each file is delivered once, whichever platform call fails.

use std::fs;
use std::time::Duration;

use serde_json::json;
use tieline_sandbox::peoplesoft::{Kind, Row, enrolment};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::stored;
use tieline_shared::platform::{Condition, Range};
use tieline_tests::chaos::{Call, Chaos, PlatformFault};
use tieline_tests::harness::settings;

use super::{BRIDGE, SftpHarness, list_names};

fn crash_after(action: &'static str, prefix: &'static str) -> impl Fn(Call) -> PlatformFault {
    move |call| match call.action == action && call.subject.starts_with(prefix) {
        true => PlatformFault::DieAfter,
        false => PlatformFault::Pass,
    }
}

/// Both sides consume their files before the bridge runs again, so a file's presence cannot prove its delivery.
async fn assert_delivered_once_with_fault(fault: PlatformFault) {
    let harness = SftpHarness::new();
    for number in 0.. {
        let (name, content) = (format!("{number}.dat"), number.to_string());
        harness.write_remote_file(&name, &content);
        harness.store(&format!("outbox/hcm/{name}"), &content).await;
        let chaos =
            Chaos::new(
                harness.harness.platform(),
                move |call| if call.number == number { fault } else { PlatformFault::Pass },
            );
        harness.harness.invoke_on(&chaos.platform(), BRIDGE, json!({})).await;
        let (mut pulled, mut pushed) = (harness.consume("hr").await, harness.collect());

        harness.harness.platform().clock.advance(LEASE_DURATION + Duration::from_secs(1));
        harness.run().await;
        harness.harness.run("watchdog").await;

        pulled.extend(harness.consume("hr").await);
        pushed.extend(harness.collect());
        assert_eq!((pulled, pushed), (vec![content.clone()], vec![content]), "at call {number}");
        let files = 2 * (number + 1);
        assert_eq!(
            harness.harness.format_counts(BRIDGE).await,
            format!("{files} in: {files} done"),
            "at call {number}"
        );
        assert!(!harness.out.join(&name).exists() && list_names(&harness.drop).is_empty(), "at call {number}");
        assert_eq!(list_names(&harness.get_local_path("archive/sftp-bridge/hcm")).len(), number + 1);
        if chaos.calls() <= number {
            return assert!(number > 25, "only {number} calls were tried");
        }
    }
}

#[tokio::test]
async fn a_crash_after_any_call_delivers_each_file_once() {
    assert_delivered_once_with_fault(PlatformFault::DieAfter).await;
}

#[tokio::test]
async fn a_failure_of_any_call_delivers_each_file_once() {
    assert_delivered_once_with_fault(PlatformFault::Fail).await;
}

#[tokio::test]
async fn a_file_that_its_flow_removed_after_a_crash_is_not_pulled_again() {
    let (header, enrolment) = ("account_id,contact_value,notif_type\n", enrolment(["E1"]));
    for (inbox, flow, name, content, is_registered) in [
        ("unsubscribe", "unsubscribe", "Unsubscribe.csv", header, true),
        ("unsubscribe", "unsubscribe", "parked.csv", header, true),
        ("peoplesoft", "clairvia-sync", "enrolment.csv", &enrolment, true),
        // Release 0.1.0 wrote the same journal, but registered no upload.
        ("unsubscribe", "unsubscribe", "Unsubscribe.csv", header, false),
    ] {
        let mut sftp = SftpHarness::new();
        let routes = format!("pull = [{{ folder = 'out', inbox = '{inbox}', pattern = '*' }}]\n[clairvia]");
        let section = sftp.section("main", sftp.sshd.port(), &routes);
        sftp.configure(&(settings(&sftp.harness.ccb, &sftp.harness.responsys) + "\n" + &section));
        sftp.write_remote_file(name, content);
        assert!(sftp.run_with_faults(crash_after("files.upload", "inbox/")).await.error.is_some());
        let platform = sftp.harness.platform();
        if !is_registered {
            let item = platform.state.range(Range::of(format!("upload/inbox/{inbox}/{name}"))).await.unwrap().remove(0);
            platform.state.write(vec![stored::delete(item.key, Condition::Always)]).await.unwrap();
        }
        assert_eq!(sftp.harness.run(flow).await.error, None);

        platform.clock.advance(LEASE_DURATION + Duration::from_secs(1));
        sftp.run().await;
        assert_eq!(sftp.harness.files("inbox/").await, [""; 0], "{name}");
        assert_eq!(list_names(&sftp.out), [format!("PROCESSED-{name}")]);
    }
}

#[tokio::test]
async fn another_file_of_the_same_name_does_not_acknowledge_a_failed_upload() {
    let sftp = SftpHarness::new();
    sftp.write_remote_file("people.dat", "A");
    let fail_upload =
        |call: Call| if call.action == "files.upload" { PlatformFault::Fail } else { PlatformFault::Pass };
    assert!(sftp.run_with_faults(fail_upload).await.error.is_some());
    sftp.store("inbox/hr/people.dat", "B").await;
    assert_eq!(sftp.consume("hr").await, ["B"]);
    sftp.run().await;
    assert_eq!(sftp.consume("hr").await, ["A"]);
}

#[tokio::test]
async fn an_outbox_file_that_a_retry_rewrites_is_pushed_once_unless_an_operator_copies_it_back() {
    let mut sftp = SftpHarness::new();
    sftp.configure(&sftp.section(
        "main",
        sftp.sshd.port(),
        "push = [{ outbox = 'clairvia', folder = 'in' }]\n[clairvia]",
    ));
    sftp.store("inbox/peoplesoft/enrolment.csv", &enrolment(["E1"])).await;
    assert_eq!(sftp.harness.run("clairvia-sync").await.error, None);
    let person = Row::person("E1", &[("A", "2001-01-01", "Ash")]).with_action("A");
    sftp.store("inbox/peoplesoft/name.xml", &Kind::Person.change(person)).await;
    let chaos = Chaos::new(sftp.harness.platform(), crash_after("files.write", "outbox/"));
    sftp.harness.invoke_on(&chaos.platform(), "clairvia-sync", json!({})).await;
    let keys = sftp.harness.files("outbox/").await;
    sftp.run().await;
    let pushed = sftp.collect();
    assert!(chaos.is_dead() && pushed.len() == 1);

    sftp.harness.platform().clock.advance(LEASE_DURATION + Duration::from_secs(1));
    assert_eq!(sftp.harness.run("clairvia-sync").await.error, None);
    sftp.run().await;
    assert_eq!((sftp.collect(), sftp.harness.files("outbox/").await), (vec![], vec![]));

    sftp.store(&keys[0], &pushed[0]).await;
    sftp.run().await;
    assert_eq!(sftp.collect(), pushed);
}

#[tokio::test]
async fn a_download_has_no_name_in_the_temporary_directory_that_a_crash_could_leave() {
    let (harness, content) = (SftpHarness::new(), tieline_shared::ledger::id::generate());
    harness.write_remote_file("people.dat", &content);
    let report = harness.run_with_faults(move |call| {
        for entry in fs::read_dir(std::env::temp_dir()).unwrap().flatten().filter(|_| call.action == "files.upload") {
            let has_same_size = entry.metadata().is_ok_and(|file| file.is_file() && file.len() == content.len() as u64);
            assert!(!has_same_size || fs::read_to_string(entry.path()).unwrap_or_default() != content, "{entry:?}");
        }
        PlatformFault::Pass
    });
    assert_eq!((report.await.error, harness.consume("hr").await.len()), (None, 1));
}
