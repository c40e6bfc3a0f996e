//! Algorithms, keys and broken connections, against OpenSSH.

use std::net::{Ipv4Addr, TcpListener};

use tieline_tests::servers::{Relay, Sshd};

use super::{ROUTES, SftpHarness, list_names};

#[tokio::test]
async fn every_kind_of_client_key_signs_in() {
    let mut harness = SftpHarness::new();
    for (kind, format, passphrase) in [
        ("rsa", "RFC4716", ""),
        ("rsa", "PEM", ""),
        ("rsa", "PKCS8", ""),
        ("rsa", "PEM", "lantern"),
        ("ed25519", "RFC4716", "lantern"),
    ] {
        let key =
            harness.sshd.authorize(&["-t", kind, "-b", "2048", "-m", format, "-a", "1", "-N", passphrase]).unwrap();
        harness.harness.write("key", &key);
        if !passphrase.is_empty() {
            harness.configure(&harness.section("main", harness.sshd.port(), ROUTES));
            assert!(harness.probe().await.unwrap().contains("its passphrase is missing or wrong"));
            harness.harness.write("passphrase", passphrase);
            harness.harness.set("sftp.main", "passphrase = 'file:passphrase'");
        }
        assert_eq!(harness.probe().await, None, "{kind} as {format}");
    }
    harness.sshd.authorize(&["-t", "ed25519", "-N", ""]).unwrap();
    assert!(harness.probe().await.unwrap().contains("does not accept the key SHA256:"));
}

#[tokio::test]
async fn any_pinned_host_key_is_negotiated_and_another_is_named() {
    let (mut harness, other) = (SftpHarness::new(), Sshd::start().unwrap());
    let (line, fingerprint) = (harness.sshd.host_key("rsa").unwrap(), harness.sshd.fingerprint("rsa").unwrap());
    let (wrong_line, wrong_fingerprint) = (other.host_key("ed25519").unwrap(), other.fingerprint("rsa").unwrap());
    for pin in [format!("'{line}'"), format!("'{fingerprint}'"), format!("['{wrong_line}', '[127.0.0.1]:22 {line}']")] {
        harness.pin(&pin);
        assert_eq!(harness.probe().await, None, "{pin}");
    }
    harness.write_remote_file("people.dat", "A");
    for pin in [wrong_line, wrong_fingerprint] {
        harness.pin(&format!("'{pin}'"));
        let failure = harness.run_expecting_error().await;
        assert!(failure.contains(&harness.sshd.fingerprint("ed25519").unwrap()), "{failure}");
    }
    assert_eq!(list_names(&harness.out), ["people.dat"]);
}

#[tokio::test]
async fn a_connection_that_breaks_mid_file_is_reconnected() {
    let mut harness = SftpHarness::new();
    let content: String = (0..400_000).map(|number| format!("{number}\n")).collect();
    let relays = [1, 1, usize::MAX].map(|broken| Relay::cutting(&harness.sshd, broken, 1 << 20).unwrap());

    harness.configure(&harness.section("main", relays[0].port(), ROUTES));
    harness.write_remote_file("people.dat", &content);
    harness.run().await;
    assert!(harness.consume("hr").await == [content.as_str()]);

    harness.configure(&harness.section("main", relays[1].port(), ROUTES));
    harness.store("outbox/hcm/1.dat", &content).await;
    harness.run().await;
    assert!(list_names(&harness.drop) == ["1.dat"] && harness.collect() == [content.as_str()]);

    harness.configure(&harness.section("main", relays[2].port(), ROUTES));
    harness.store("outbox/hcm/2.dat", &content).await;
    assert!(harness.run_expecting_error().await.contains("the connection keeps breaking"));
    assert!(harness.collect().is_empty());
    assert_eq!(relays.each_ref().map(Relay::connections), [2, 2, 3]);
}

#[tokio::test]
async fn an_unresponsive_server_times_out_and_stops_no_other() {
    let (mut harness, silent) = (SftpHarness::new(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let routes = "timeout = '1s'\npull = [{ folder = 'out', inbox = 'hr' }]";
    let dead = harness.section("dead", silent.local_addr().unwrap().port(), routes);
    harness.configure(&(dead + &harness.section("main", harness.sshd.port(), ROUTES)));
    harness.write_remote_file("people.dat", "A");

    let failure = harness.run_expecting_error().await;

    assert!(failure.contains("SFTP server dead") && failure.contains("did not answer in time"), "{failure}");
    assert_eq!(harness.consume("hr").await, ["A"]);
}

#[tokio::test]
async fn a_server_with_only_one_common_algorithm_is_reached() {
    for options in [
        ["KexAlgorithms=ecdh-sha2-nistp256", "Ciphers=aes128-gcm@openssh.com"],
        ["KexAlgorithms=ecdh-sha2-nistp384", "Ciphers=aes128-ctr"],
        ["KexAlgorithms=ecdh-sha2-nistp521", "Ciphers=aes256-ctr"],
        ["KexAlgorithms=diffie-hellman-group16-sha512", "Ciphers=aes256-gcm@openssh.com"],
    ] {
        let harness = SftpHarness::with_server(Sshd::start_with_options(&options).unwrap());
        assert_eq!(harness.probe().await, None, "{options:?}");
    }
    let harness = SftpHarness::with_server(Sshd::start_with_options(&["Ciphers=3des-cbc"]).unwrap());
    assert!(harness.probe().await.unwrap().contains("3des-cbc"));
}

#[tokio::test]
async fn a_pem_key_encrypted_with_aes_signs_in_and_another_cipher_is_told_how_to_convert() {
    let mut harness = SftpHarness::new();
    let key = harness.sshd.authorize(&["-t", "rsa", "-b", "2048", "-m", "PEM", "-N", ""]).unwrap();
    harness.harness.write("plain-key", &key);
    harness.harness.write("passphrase", "lantern");
    harness.harness.set("sftp.main", "passphrase = 'file:passphrase'");
    for (cipher, is_supported) in [("-aes256", true), ("-aes192", true), ("-des3", false)] {
        let mut openssl = std::process::Command::new(tieline_tests::servers::tool("servers/bin/openssl").unwrap());
        openssl.args(["rsa", "-traditional", "-in", "plain-key", "-passout", "pass:lantern", cipher]);
        let encrypted_key = openssl.current_dir(harness.harness.folder()).output().unwrap().stdout;
        harness.harness.write("key", str::from_utf8(&encrypted_key).unwrap());
        match harness.probe().await {
            None => assert!(is_supported),
            Some(error) => assert!(!is_supported && error.contains("ssh-keygen -p"), "{cipher}: {error}"),
        }
    }
}

#[tokio::test]
async fn a_connection_that_breaks_during_the_handshake_or_the_login_is_retried() {
    let mut harness = SftpHarness::new();
    for byte_count in [0, 30, 1500, 2500, 2800, 3100] {
        let relay = Relay::cutting(&harness.sshd, 1, byte_count).unwrap();
        harness.configure(&harness.section("main", relay.port(), ROUTES));
        harness.write_remote_file("people.dat", "A");
        assert_eq!(harness.harness.run(super::BRIDGE).await.error, None, "cut after {byte_count} bytes");
        assert_eq!((harness.consume("hr").await, relay.connections()), (vec!["A".to_owned()], 2));
    }
}
