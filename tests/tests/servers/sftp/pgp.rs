//! Decryption of exports and encryption of pushed files, against GnuPG.

use std::fs;

use proptest::prelude::{any, prop};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;
use tieline_sandbox::ccb::Contact;
use tieline_sandbox::responsys::{CedExport, Event, EventType, UnsubscribeExport, UnsubscribeRow};
use tieline_shared::io::handover;
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::chaos::Chaos;
use tieline_tests::harness::{TestHarness, settings};
use tieline_tests::servers::Gnupg;

use super::{BRIDGE, SftpHarness, list_names};

const CURVE_KEY: &str =
    "%no-protection\nKey-Type: eddsa\nKey-Curve: ed25519\nKey-Usage: sign\nSubkey-Type: ecdh\nSubkey-Curve: cv25519";
const RSA_KEY: &str = "Key-Type: rsa\nKey-Length: 2048\nKey-Usage: sign,encrypt\nPassphrase: lantern";
const PGP_SECTION: &str = "[pgp]\nkey = 'file:pgp.asc'\n";
const INBOX: &str = "inbox/unsubscribe/";
const ENCRYPTED_KEY: &str = "inbox/unsubscribe/Unsubscribe.csv.gpg";

/// Returns GnuPG with the key `hub`, which it also stores as the secret `pgp.asc` of `harness`.
fn install_key(harness: &mut TestHarness) -> Gnupg {
    let gnupg = Gnupg::start().unwrap();
    gnupg.generate_key("hub", CURVE_KEY).unwrap();
    harness.write("pgp.asc", &gnupg.export("--export-secret-keys hub").unwrap());
    gnupg
}

/// Returns a site that has `[pgp]` and no SFTP server.
fn start() -> (TestHarness, Gnupg) {
    let mut harness = TestHarness::default();
    let gnupg = install_key(&mut harness);
    harness.edit_settings("[http]", &format!("{PGP_SECTION}[http]"));
    (harness, gnupg)
}

fn generate_text(line_count: usize) -> Vec<u8> {
    (0..line_count).flat_map(|index| format!("{index},{}\r\n", index * 7919 % 10007).into_bytes()).collect()
}

/// Removes the files of `INBOX` as a flow does, and returns their contents.
async fn consume_inbox(harness: &TestHarness) -> Vec<Vec<u8>> {
    let (platform, mut contents) = (harness.platform(), Vec::new());
    for file in platform.files.list(INBOX).await.unwrap().iter().filter(|file| file.key.ends_with(".csv")) {
        contents.push(platform.files.read(&file.key).await.unwrap().unwrap().to_vec());
        handover::acknowledge(platform, file).await.unwrap();
        platform.files.delete(&file.key, None).await.unwrap();
    }
    contents
}

#[tokio::test]
async fn encrypted_exports_take_effect_whether_pulled_or_uploaded() {
    let mut sftp = SftpHarness::new();
    let gnupg = install_key(&mut sftp.harness);
    let routes = "pull = [{ folder = 'out', inbox = 'ced' }, { folder = 'out', inbox = 'unsubscribe' }]";
    let flows = settings(&sftp.harness.ccb, &sftp.harness.responsys);
    sftp.configure(&(flows + PGP_SECTION + &sftp.section("main", sftp.sshd.port(), routes)));
    sftp.harness.set("unsubscribe", "pattern = 'OptOut*.csv'");
    let (harness, contact) = (&sftp.harness, Contact::email("lee@example.com", "Outage"));
    harness.customer("0000000042", [contact.clone()]);
    let encrypt = |content: &[u8]| gnupg.run("--encrypt -r hub", content).unwrap();

    let export = CedExport::new(EventType::Sent, "10000", harness.now());
    let event = Event::new("oic-1||OUT|0000000042", 7001, "lee@example.com", harness.now());
    let zip = fs::read(export.write_pair(&gnupg.get_path("export"), [event]).unwrap().zip).unwrap();
    harness.put(&format!("inbox/ced/{}.zip.gpg", export.name()), encrypt(&zip)).await;
    harness.put(&format!("inbox/ced/{}.cnt", export.name()), "1").await;
    let row = UnsubscribeRow::new(1, "0000000042", &contact, "OUT-START", harness.now());
    let text = UnsubscribeExport::encoded().text([row]).unwrap();
    fs::write(sftp.out.join("OptOut_1.csv.gpg"), encrypt(text.as_bytes())).unwrap();

    harness.drain().await;
    harness.drain().await;

    assert_eq!(harness.format_counts("unsubscribe").await, "1 in: 1 done");
    assert_eq!(harness.counts("customer-contact").await.received, 1);
    assert_eq!(harness.files("archive/").await.len(), 3);
    assert_eq!((harness.files("inbox/").await, harness.files("parked/").await), (vec![], vec![]));
}

#[tokio::test]
async fn every_form_that_gnupg_writes_is_decrypted() {
    let (mut harness, gnupg) = start();
    gnupg.generate_key("former", RSA_KEY).unwrap();
    gnupg.generate_key("stranger", CURVE_KEY).unwrap();
    let keys = ["hub", "former"].map(|name| gnupg.export(&format!("--passphrase lantern --export-secret-keys {name}")));
    harness.write("pgp.asc", &keys.map(Result::unwrap).concat());
    harness.write("passphrase", "lantern");
    harness.set("pgp", "passphrase = 'file:passphrase'");
    for (arguments, line_count) in [
        ("-r hub", 0),
        ("-r hub --compress-algo none", 30_000),
        ("-r hub --force-ocb", 30_000),
        ("-r hub --rfc4880 --cipher-algo AES256 --compress-algo zip", 30_000),
        ("-r hub --compress-algo bzip2", 100),
        ("-r hub --armor --textmode", 100),
        ("-r hub --sign -u stranger", 100),
        ("-r stranger -R hub", 100),
        ("-r former --rfc4880 --cipher-algo CAST5 --allow-old-cipher-algos", 100),
    ] {
        let text = generate_text(line_count);
        harness.put(ENCRYPTED_KEY, gnupg.run(&format!("--encrypt {arguments}"), &text).unwrap()).await;
        assert_eq!(harness.run(BRIDGE).await.error, None, "{arguments}");
        assert!(consume_inbox(&harness).await == [text], "{arguments}: {}", harness.format_counts(BRIDGE).await);
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_decrypted_is_parked_whole_with_its_cause() {
    let (harness, gnupg) = start();
    gnupg.generate_key("stranger", CURVE_KEY).unwrap();
    let text = generate_text(30_000);
    let write = |arguments: &str| gnupg.run(arguments, &text).unwrap();
    let valid = write("--encrypt -r hub --rfc4880 --compress-algo none");
    let mut modified = valid.clone();
    modified[valid.len() / 2] ^= 1;
    for (content, cause, detail) in [
        (write("--encrypt -r stranger"), "wrong-key", "is encrypted for the key"),
        (write("--symmetric --passphrase lantern"), "wrong-key", "with a passphrase"),
        (valid[..valid.len() / 2].to_vec(), "unreadable-file", "truncated or corrupt"),
        (valid[..valid.len() - 1].to_vec(), "unreadable-file", "truncated or corrupt"),
        (modified, "unreadable-file", "truncated or corrupt"),
        (valid.repeat(2), "unreadable-file", "truncated or corrupt"),
        (write("--encrypt -r hub --armor").repeat(2), "unreadable-file", "2 PGP messages"),
        (
            write("--encrypt -r hub --rfc2440 --cipher-algo CAST5 --allow-old-cipher-algos"),
            "unreadable-file",
            "no integrity protection",
        ),
        (write("--store"), "unreadable-file", "is not encrypted"),
        (text.clone(), "unreadable-file", "not a PGP message"),
        (Vec::new(), "unreadable-file", "not a PGP message"),
        (
            gnupg.run("--encrypt -r hub --compress-algo bzip2", &vec![0; 17 << 20]).unwrap(),
            "unreadable-file",
            "expands",
        ),
    ] {
        harness.put(ENCRYPTED_KEY, content.clone()).await;
        assert_eq!(harness.run(BRIDGE).await.error, None, "{detail}");
        assert_eq!(harness.files(INBOX).await, [""; 0], "{detail}");
        let record = harness.list_parked(BRIDGE, ParkedStore::Parked).await.remove(0);
        assert!(record.outcome.to_string().ends_with(cause) && record.detail.contains(detail), "{detail}: {record:?}");
        let (files, parked_key) = (&harness.platform().files, harness.files("parked/").await.remove(0));
        assert!(files.read(&parked_key).await.unwrap().unwrap() == content);
        harness.invoke(BRIDGE, json!({ "discard": [record.id] })).await;
        files.delete(&parked_key, None).await.unwrap();
    }
}

#[tokio::test]
async fn a_file_waits_for_a_locked_key_and_is_replayed_after_a_missing_key_is_added() {
    let (mut harness, gnupg) = start();
    gnupg.generate_key("next", RSA_KEY).unwrap();
    harness.put(ENCRYPTED_KEY, gnupg.run("--encrypt -r next", b"A").unwrap()).await;
    harness.run(BRIDGE).await;
    assert_eq!(harness.format_counts(BRIDGE).await, "1 in: 1 parked:wrong-key");

    harness.write("pgp.asc", &gnupg.export("--passphrase lantern --export-secret-keys next").unwrap());
    assert_eq!(harness.replay(BRIDGE).await.error, None);
    assert!(harness.run(BRIDGE).await.error.unwrap().contains("`passphrase` is missing or wrong"));
    assert!(harness.invoke(BRIDGE, json!({ "probe": true })).await.probes[0].error.is_some());
    assert_eq!(harness.files(INBOX).await, [ENCRYPTED_KEY]);

    harness.write("passphrase", "lantern");
    harness.set("pgp", "passphrase = 'file:passphrase'");
    assert_eq!(harness.run(BRIDGE).await.error, None);
    assert_eq!(consume_inbox(&harness).await, [b"A"]);
}

#[tokio::test]
async fn a_crash_after_any_call_decrypts_a_file_once() {
    let (harness, gnupg) = start();
    let encrypted = gnupg.run("--encrypt -r hub", b"A").unwrap();
    for call_index in 0.. {
        harness.put(ENCRYPTED_KEY, encrypted.clone()).await;
        let chaos = Chaos::dying_after(harness.platform(), call_index);
        harness.invoke_on(&chaos.platform(), BRIDGE, json!({})).await;
        let mut contents = consume_inbox(&harness).await;
        harness.platform().clock.advance(LEASE_DURATION * 2);
        assert_eq!(harness.run(BRIDGE).await.error, None);
        contents.extend(consume_inbox(&harness).await);
        assert_eq!((contents, harness.files(INBOX).await), (vec![b"A".to_vec()], vec![]), "at call {call_index}");
        if !chaos.is_dead() {
            return assert!(call_index > 10, "only {call_index} calls were tried");
        }
    }
}

/// `PROPTEST_CASES` sets the number of mutations of each message. The seed fixes the mutations, but not the keys.
#[tokio::test]
async fn a_mutated_message_gives_its_exact_plaintext_or_is_parked() {
    let (harness, gnupg) = start();
    let case_count = std::env::var("PROPTEST_CASES").map_or(40, |count| count.parse().unwrap());
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(4880), ..Config::default() });
    let mutations = prop::collection::vec((0..5, any::<prop::sample::Index>(), 1..=u8::MAX), 1..3);
    let (text, mut decrypted_count) = (generate_text(200), 0);
    let forms = ["--rfc4880 --compress-algo none", "--rfc4880 --sign", "--force-ocb", "--armor --compress-algo bzip2"];
    for arguments in forms {
        let valid = gnupg.run(&format!("--encrypt -r hub {arguments}"), &text).unwrap();
        for case_index in 0..case_count {
            let (mut message, mutations) = (valid.clone(), mutations.new_tree(&mut runner).unwrap().current());
            for (kind, index, byte) in mutations.iter().filter(|_| case_index > 0) {
                let (offset, header_offset) = (index.index(message.len()), index.index(message.len().min(130)));
                match kind {
                    0 => message[offset] ^= byte,
                    1 => message[header_offset] ^= byte,
                    2 => message.truncate(offset + 1),
                    3 => message.insert(offset, *byte),
                    _ => message.extend_from_within(offset..),
                }
            }
            harness.put(ENCRYPTED_KEY, message).await;
            assert_eq!(harness.run(BRIDGE).await.error, None, "{arguments}: {mutations:?}");
            let contents = consume_inbox(&harness).await;
            assert!(contents.iter().all(|content| *content == text), "{arguments}: {mutations:?}");
            decrypted_count += contents.len();
        }
    }
    assert!(decrypted_count >= forms.len());
    assert_eq!(decrypted_count + harness.files("parked/").await.len(), forms.len() * case_count);
}

#[tokio::test]
async fn a_pushed_file_is_decrypted_by_each_recipient() {
    for parameters in [CURVE_KEY, RSA_KEY] {
        let (mut sftp, recipients) = (SftpHarness::new(), [Gnupg::start().unwrap(), Gnupg::start().unwrap()]);
        recipients[0].generate_key("payroll", parameters).unwrap();
        recipients[1].generate_key("payroll", CURVE_KEY).unwrap();
        let keys = recipients.each_ref().map(|gnupg| gnupg.export("--export payroll").unwrap());
        sftp.harness.write("payroll.asc", &keys.concat());
        sftp.harness.edit_settings("folder = \"in\"", "folder = 'in', encrypt_for = 'payroll.asc'");
        let text = generate_text(30_000);
        sftp.harness.put("outbox/hcm/1.dat", text.clone()).await;

        sftp.run().await;

        assert_eq!(list_names(&sftp.drop), ["1.dat.gpg"]);
        let pushed = fs::read(sftp.drop.join("1.dat.gpg")).unwrap();
        assert!(recipients.iter().all(|gnupg| gnupg.run("--passphrase lantern --decrypt", &pushed).unwrap() == text));
        assert_eq!(sftp.harness.files("archive/").await, ["archive/sftp-bridge/hcm/PROCESSED-1.dat"]);
    }
}

#[tokio::test]
async fn nothing_is_pushed_for_a_key_that_is_expired_revoked_or_unable_to_encrypt() {
    let (mut sftp, gnupg) = (SftpHarness::new(), Gnupg::start().unwrap());
    gnupg.generate_key("revoked", CURVE_KEY).unwrap();
    let certificate = fs::read_dir(gnupg.get_path("openpgp-revocs.d")).unwrap().next().unwrap().unwrap().path();
    gnupg.run("--import", fs::read_to_string(certificate).unwrap().replace(":-----", "-----").as_bytes()).unwrap();
    gnupg.generate_key("expired", &format!("{CURVE_KEY}\nExpire-Date: 1d")).unwrap();
    gnupg.generate_key("signer", CURVE_KEY.split("\nSubkey").next().unwrap()).unwrap();
    sftp.harness.platform().clock.advance(std::time::Duration::from_hours(48));
    sftp.harness.edit_settings("folder = \"in\"", "folder = 'in', encrypt_for = 'payroll.asc'");
    sftp.store("outbox/hcm/1.dat", "A").await;
    for (name, cause) in [("revoked", "is revoked"), ("expired", "has expired"), ("signer", "no valid encryption")] {
        sftp.harness.write("payroll.asc", &gnupg.export(&format!("--export {name}")).unwrap());
        for error in [sftp.run_expecting_error().await, sftp.probe().await.unwrap()] {
            assert!(error.contains(cause), "{error}");
        }
        assert_eq!(list_names(&sftp.drop), [""; 0]);
    }
    sftp.harness.write("payroll.asc", &gnupg.export("--export-secret-keys expired").unwrap());
    assert!(sftp.harness.site.validate_settings().unwrap_err().to_string().contains("PGP public keys"));
}
