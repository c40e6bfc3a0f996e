//! Servers that behave unlike OpenSSH, against a fake.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tieline_sandbox::{PASSWORD, USER};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::runtime::settings::SETTINGS_FILE;
use tieline_tests::chaos::{Call, Chaos, PlatformFault};
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::{SftpFake, SftpQuirk, Sshd};

use super::{BRIDGE, read_files};

const PULL: &str = "pull = [{ folder = 'out', inbox = 'hr' }]";
const PUSH: &str = "push = [{ outbox = 'hcm', folder = 'in' }]";
const KEY: &str = "key = 'file:key'";
const PASSWORD_SETTING: &str = "password = 'file:password.txt'";

/// Starts a server with `quirks` and the file `out/people.dat`, and a site with `lines` in that server's section.
async fn start(quirks: &[SftpQuirk], lines: &[&str]) -> (TestHarness, SftpFake) {
    let (mut harness, server) = (TestHarness::default(), SftpFake::start(quirks).await.unwrap());
    let (port, host_key, lines) = (server.port, &server.host_key, lines.join("\n"));
    harness.write("key", &Sshd::generate_key(&["-t", "ed25519", "-N", ""]).unwrap());
    harness.write(
        SETTINGS_FILE,
        &format!("[sftp.main]\nhost = '127.0.0.1'\nport = {port}\nuser = '{USER}'\nhost_key = '{host_key}'\nsettle = '1ms'\n{lines}\n"),
    );
    server.write_file("out/people.dat", "AB");
    (harness, server)
}

fn read_inbox(harness: &TestHarness) -> Vec<String> {
    read_files(&harness.folder().join("files/inbox/hr")).into_values().collect()
}

#[tokio::test]
async fn a_file_that_the_server_deletes_on_download_reaches_the_inbox_even_if_a_write_fails() {
    for quirk in [SftpQuirk::DeletesOnClose, SftpQuirk::DeletesOnOpen] {
        for is_failure_due in [false, true] {
            let (harness, server) =
                start(&[quirk, SftpQuirk::FailsForMissingPath][..1 + usize::from(is_failure_due)], &[KEY, PULL]).await;
            let is_failure_due = AtomicBool::new(is_failure_due);
            let chaos = Chaos::new(harness.platform(), move |call: Call| {
                let is_failure = call.action == "files.upload" && is_failure_due.swap(false, Ordering::SeqCst);
                if is_failure { PlatformFault::Fail } else { PlatformFault::Pass }
            });
            assert_eq!(harness.invoke_on(&chaos.platform(), BRIDGE, json!({})).await.error, None);
            assert_eq!(harness.run(BRIDGE).await.error, None);
            assert_eq!((read_inbox(&harness), server.list_files()), (vec!["AB".to_owned()], vec![]), "{quirk:?}");
            assert_eq!(harness.format_counts(BRIDGE).await, "1 in: 1 done");
        }
    }
}

#[tokio::test]
async fn a_crash_that_loses_the_only_copy_is_reported() {
    let (harness, server) = start(&[SftpQuirk::DeletesOnClose], &[KEY, PULL]).await;
    let server = Arc::new(server);
    let (observed_server, clock) = (server.clone(), harness.platform().clock.clone());
    let chaos = Chaos::new(harness.platform(), move |_| {
        if !observed_server.list_files().is_empty() {
            return PlatformFault::Pass;
        }
        // The expired lease ends the dead worker's retries.
        clock.advance(LEASE_DURATION * 2);
        PlatformFault::DieAfter
    });
    harness.invoke_on(&chaos.platform(), BRIDGE, json!({})).await;
    harness.platform().clock.advance(LEASE_DURATION * 2);
    for _ in 0..2 {
        assert_eq!(harness.run(BRIDGE).await.error, None);
    }
    assert_eq!(harness.format_counts(BRIDGE).await, "1 in: 1 parked:interrupted-download");
    assert_eq!(harness.list_parked(BRIDGE, ParkedStore::Parked).await[0].subject, "people.dat");
}

#[tokio::test]
async fn a_short_download_of_a_deleted_file_is_parked_and_can_be_replayed() {
    let (harness, _server) = start(&[SftpQuirk::DeletesOnClose, SftpQuirk::TruncatesDownloads], &[KEY, PULL]).await;
    assert_eq!(harness.run(BRIDGE).await.error, None);
    assert_eq!(harness.format_counts(BRIDGE).await, "1 in: 1 parked:size-mismatch");
    assert!(read_inbox(&harness).is_empty());
    assert_eq!(harness.replay(BRIDGE).await.error, None);
    assert_eq!(read_inbox(&harness), ["A"]);
}

#[tokio::test]
async fn files_move_despite_missing_attributes_and_vague_errors() {
    use SftpQuirk::{FailsForMissingPath, OmitsFileType, OmitsListingFields, OmitsStatFields};
    let all_quirks = [OmitsFileType, OmitsStatFields, OmitsListingFields, FailsForMissingPath];
    for quirks in all_quirks.chunks(1).chain([&all_quirks[..]]) {
        let (harness, server) = start(quirks, &[KEY, PULL, PUSH]).await;
        harness.put("outbox/hcm/1.dat", "C").await;
        assert_eq!(harness.run(BRIDGE).await.error, None, "{quirks:?}");
        assert_eq!(read_inbox(&harness), ["AB"], "{quirks:?}");
        assert_eq!(server.list_files(), ["in/1.dat=C", "out/PROCESSED-people.dat=AB"], "{quirks:?}");

        harness.put("outbox/hcm/1.dat", "D").await;
        assert!(harness.run(BRIDGE).await.error.unwrap().contains("exists with other content"), "{quirks:?}");
    }
}

#[tokio::test]
async fn a_push_works_without_a_listing_on_a_server_with_vague_errors() {
    let (harness, server) = start(&[SftpQuirk::FailsForMissingPath, SftpQuirk::RefusesListing], &[KEY, PUSH]).await;
    harness.put("outbox/hcm/1.dat", "C").await;
    assert_eq!(harness.run(BRIDGE).await.error, None);
    assert_eq!(server.list_files()[0], "in/1.dat=C");
}

#[tokio::test]
async fn a_growing_file_waits_although_the_listing_or_stat_has_no_size() {
    for quirk in [SftpQuirk::OmitsStatFields, SftpQuirk::OmitsListingFields] {
        let (harness, server) = start(&[quirk], &[KEY, PULL]).await;
        let server = Arc::new(server);
        let written_server = server.clone();
        let chaos = Chaos::new(harness.platform(), move |call: Call| {
            written_server.write_file("out/people.dat", &"A".repeat(call.number + 1));
            PlatformFault::Pass
        });
        assert_eq!(harness.invoke_on(&chaos.platform(), BRIDGE, json!({})).await.error, None);
        assert!(read_inbox(&harness).is_empty(), "{quirk:?}");
        assert_eq!(harness.run(BRIDGE).await.error, None);
        assert_eq!(server.list_files(), [format!("out/PROCESSED-people.dat={}", read_inbox(&harness).concat())]);
    }
}

#[tokio::test]
async fn a_password_signs_in_and_a_wrong_one_is_sent_only_once() {
    for (quirks, key) in [(&[][..], ""), (&[SftpQuirk::PromptsForPassword], ""), (&[SftpQuirk::RequiresKeyFirst], KEY)]
    {
        let (mut harness, server) = start(quirks, &[key, PASSWORD_SETTING, PULL]).await;
        harness.write("password.txt", "marigold");
        for _ in 0..3 {
            let error = harness.run(BRIDGE).await.error.unwrap();
            assert!(error.contains("it refused the login") && !error.contains("marigold"), "{error}");
        }
        assert_eq!(server.count_refused_passwords(), 1, "{quirks:?}");
        harness.write("password.txt", PASSWORD);
        assert_eq!(harness.run(BRIDGE).await.error, None, "{quirks:?}");
        assert_eq!(read_inbox(&harness), ["AB"]);
    }
}
