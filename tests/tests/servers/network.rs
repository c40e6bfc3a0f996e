//! Client certificates and the proxy, for each kind of client.

use std::time::Duration;

use serde_json::json;
use tieline_sandbox::PASSWORD;
use tieline_tests::harness::{TestHarness, login};
use tieline_tests::servers::{Certificates, HttpProxy, MutualTlsGateway, Postgres, Slapd, Sshd};

/// A site whose CCB, directory and HR database require a client certificate, and which has an SFTP server.
struct Network {
    harness: TestHarness,
    certificates: Certificates,
    /// Each client's function and settings section, and its server's port.
    clients: [(&'static str, &'static str, u16); 4],
    _servers: ([MutualTlsGateway; 2], Slapd, Postgres, Sshd),
}

fn parse_port(url: &str) -> u16 {
    reqwest::Url::parse(url).unwrap().port().unwrap()
}

impl Network {
    async fn start() -> Self {
        let (mut harness, certificates) = (TestHarness::default(), Certificates::generate().unwrap());
        let (slapd, sshd) = (Slapd::start(false).unwrap(), Sshd::start().unwrap());
        let postgres = Postgres::start_with_client_ca(Some(&certificates.ca_pem)).unwrap();
        let ccb = MutualTlsGateway::start(&certificates, parse_port(&harness.ccb.url())).await.unwrap();
        let ldap = MutualTlsGateway::start(&certificates, parse_port(&slapd.url)).await.unwrap();
        for (path, text) in [
            ("ca.pem", &*certificates.ca_pem),
            ("client.pem", &certificates.identity_pem),
            ("hr.pem", &postgres.login().extra_ca_pem.unwrap()),
            ("hr.txt", Postgres::PASSWORD),
            ("hr.map", include_str!("../../../cli/starter/hr.map")),
            ("hr.cfg", include_str!("../../../cli/starter/hr.cfg")),
            ("key", &sshd.authorize(&["-t", "ed25519", "-N", ""]).unwrap()),
        ] {
            harness.write(path, text);
        }
        let ccb_url = harness.ccb.url().replace("http:", "https:");
        let ccb_url = ccb_url.replace(&format!(":{}", parse_port(&ccb_url)), &format!(":{}", ccb.port));
        harness.edit_settings(&harness.ccb.url(), &ccb_url);
        let directory = slapd.settings().replace(&slapd.url, &format!("ldaps://127.0.0.1:{}", ldap.port));
        harness.edit_settings("[http]", &format!("{directory}[directory.leavers]\ndelete = true\n[http]"));
        for section in ["ccb", "directory"] {
            harness.set(section, "ca_file = 'ca.pem'");
        }
        let database = format!("database = '{}?sslmode=require'\nuser = '{}'", postgres.url(), Postgres::USER);
        harness.set("hr", &format!("{database}\npassword = 'file:hr.txt'\nca_file = 'hr.pem'\nconfig = 'hr.cfg'"));
        let (port, user, host_key) = (sshd.port(), Sshd::USER, sshd.host_key("ed25519").unwrap());
        let server = format!("host = '127.0.0.1'\nport = {port}\nuser = '{user}'\nhost_key = '{host_key}'");
        harness.set("sftp.main", &format!("{server}\nkey = 'file:key'\npull = [{{ folder = '.', inbox = 'hr' }}]"));
        let clients = [
            ("link-channels", "ccb", ccb.port),
            ("directory-import", "directory", ldap.port),
            ("hr-extract", "hr", parse_port(&postgres.url())),
            ("sftp-bridge", "sftp", port),
        ];
        Self { harness, certificates, clients, _servers: ([ccb, ldap], slapd, postgres, sshd) }
    }

    fn enable_certificates(&mut self) {
        for (_, section, _) in &self.clients[..3] {
            self.harness.set(section, "client_certificate = 'file:client.pem'");
        }
    }

    /// Returns the error of `function`'s connection. The HR database has no tables, so that error counts as success.
    async fn probe(&self, function: &str) -> Option<String> {
        let report = self.harness.invoke(function, json!({ "probe": true })).await;
        assert_eq!(report.error, None);
        report.probes[0].error.clone().filter(|error| !error.contains("SQLSTATE 42P01"))
    }
}

#[tokio::test]
async fn a_client_certificate_is_presented_and_a_rotated_one_replaces_it() {
    let mut network = Network::start().await;
    let tls_clients = network.clients[..3].to_vec();
    for (function, ..) in &tls_clients {
        assert!(network.probe(function).await.is_some(), "{function}");
    }
    network.enable_certificates();
    let (foreign_pem, own_pem) = (Certificates::generate().unwrap().identity_pem, &network.certificates.identity_pem);
    for (pem, expected_error) in
        [(&foreign_pem, Some("")), (&network.certificates.ca_pem, Some("`client_certificate`")), (own_pem, None)]
    {
        // The flows are not rebuilt, as in a warm Lambda.
        std::fs::write(network.harness.folder().join("client.pem"), pem).unwrap();
        network.harness.platform().clock.advance(Duration::from_mins(20));
        for (function, ..) in &tls_clients {
            match (network.probe(function).await, expected_error) {
                (Some(error), Some(expected)) => assert!(error.contains(expected), "{function}: {error}"),
                (error, expected) => assert_eq!(error.as_deref(), expected, "{function}"),
            }
        }
    }
}

#[tokio::test]
async fn the_proxy_carries_the_listed_protocols_except_to_the_listed_hosts() {
    let (mut network, proxy) = (Network::start().await, HttpProxy::start().await.unwrap());
    network.enable_certificates();
    network.harness.write("proxy.txt", PASSWORD);
    let credentials = login().replace("password.txt", "proxy.txt");
    network.harness.set("proxy", &format!("url = '{}'\n{credentials}\n# options", proxy.url));
    let all_protocols = "protocols = ['https', 'sftp', 'ldap', 'postgres']";
    let mut options = "# options".to_owned();
    for (new_options, expected_sections) in [
        ("# defaults".to_owned(), &[][..]),
        ("except = []".to_owned(), &["ccb", "sftp"]),
        (format!("except = ['127.0.*']\n{all_protocols}"), &[]),
        (format!("except = ['*.example.com']\n{all_protocols}"), &["ccb", "directory", "hr", "sftp"]),
    ] {
        network.harness.edit_settings(&std::mem::replace(&mut options, new_options.clone()), &new_options);
        for (function, section, port) in network.clients {
            assert_eq!(network.probe(function).await, None, "{function} with {options}");
            let is_tunneled = proxy.take_tunneled_ports().contains(&port);
            assert_eq!(is_tunneled, expected_sections.contains(&section), "{function} with {options}");
        }
    }
    network.harness.write("proxy.txt", "marigold");
    for (function, ..) in network.clients {
        let error = network.probe(function).await.unwrap();
        assert!(error.contains("proxy") && !error.contains("marigold"), "{function}: {error}");
    }
}
