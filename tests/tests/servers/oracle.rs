//! NMS polling and the HR extract through Oracle's driver, against a server that speaks Oracle's wire protocol.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};

use serde_json::json;
use tieline_sandbox::Hr;
use tieline_sandbox::ccb::Contact;
use tieline_sandbox::nms::Outage;
use tieline_shared::io::sql::Database;
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::{OracleOptions, OracleServer, free_port};

const NMS: &str = "nms-upload";
const ACCOUNT: &str = "0000000042";
const PLAIN_12: OracleOptions = OracleOptions { version: "12.1", uses_tls: false };
const TLS_23: OracleOptions = OracleOptions { version: "23ai", uses_tls: true };

/// Returns the settings that name `database`, with the account of [`OracleServer`].
fn format_login(database: &str) -> String {
    format!("database = '{database}'\nuser = '{}'\npassword = 'file:oracle.txt'", OracleServer::USER)
}

/// Starts a server with an empty NMS table, and a site that polls it.
async fn start(options: OracleOptions) -> (TestHarness, OracleServer, Box<dyn Database>) {
    let (mut harness, server) = (TestHarness::default(), OracleServer::start(options).unwrap());
    harness.write("oracle.txt", OracleServer::PASSWORD);
    harness.edit_settings("database = \"sqlite:nms.db\"", &format_login(&server.get_url()));
    if let Some(ca_pem) = &server.ca_pem {
        harness.write("oracle.pem", ca_pem);
        harness.set("nms", "ca_file = 'oracle.pem'");
    }
    harness.customer(ACCOUNT, [Contact::email("lee@example.com", "Outage")]);
    let database = server.connect().await.unwrap();
    let table = "CREATE TABLE MYC_CSS_PARAM_VIO_TEXT \
                 (PARAM_VIO_ID NUMBER(19), VIO_TEXT CLOB, CSS_NOTIFIED VARCHAR2(1), INSERT_TIME DATE)";
    database.execute(table, &[]).await.unwrap();
    (harness, server, database)
}

/// Inserts a row for each id from 1 to `row_count`, whose text is the SQL expression `text`.
async fn insert_rows(database: &dyn Database, row_count: usize, text: &str) {
    let sql = format!(
        "INSERT INTO MYC_CSS_PARAM_VIO_TEXT SELECT n, {text}, 'N', SYSDATE FROM generate_series(1, {row_count}) n"
    );
    database.execute(&sql, &[]).await.unwrap();
}

fn quote_outage() -> String {
    format!("'{}'", Outage::new("OUT-START").customer(ACCOUNT, "1 Côte Lane").xml().replace('\'', "''"))
}

async fn read_flags(database: &dyn Database) -> String {
    let sql = "SELECT CSS_NOTIFIED FROM MYC_CSS_PARAM_VIO_TEXT ORDER BY PARAM_VIO_ID";
    database.query(sql, &[]).await.unwrap().rows.into_iter().flatten().flatten().collect()
}

async fn probe_nms(harness: &TestHarness) -> Option<String> {
    harness.invoke(NMS, json!({ "probe": true })).await.probes.remove(0).error
}

#[tokio::test]
async fn polled_rows_reach_the_customer_and_are_flagged_over_tcp_and_tls() {
    for options in [PLAIN_12, TLS_23] {
        let (mut harness, _server, database) = start(options).await;
        assert_eq!(harness.run(NMS).await.error, None, "{options:?}");
        insert_rows(&*database, 2, &format!("CASE n WHEN 1 THEN {} ELSE '<cut' END", quote_outage())).await;

        assert_eq!(harness.run(NMS).await.error, None, "{options:?}");
        harness.drain().await;

        assert_eq!(read_flags(&*database).await, "YE");
        assert_eq!(Vec::from_iter(harness.responsys.messages().into_iter().map(|it| it.address)), ["lee@example.com"]);
        if options.uses_tls {
            harness.edit_settings("ca_file = 'oracle.pem'", "");
            assert!(probe_nms(&harness).await.unwrap().contains("UnknownIssuer"));
        }
    }
}

#[tokio::test]
async fn hr_changes_are_extracted_over_tcp_and_tls() {
    for options in [PLAIN_12, TLS_23] {
        let (mut harness, server, database) = start(options).await;
        harness.write("hr.map", include_str!("../../../cli/starter/hr.map"));
        harness.write("hr.cfg", include_str!("../../../cli/starter/hr.cfg"));
        harness.set("directory", "url = 'ldif:'\nmapping = 'hr.map'");
        let ca_file = if options.uses_tls { "ca_file = 'oracle.pem'" } else { "" };
        harness.set("hr", &format!("{}\nconfig = 'hr.cfg'\n{ca_file}", format_login(&server.get_url())));
        let hr = Hr::open(":memory:").unwrap();
        let extract = async || {
            for statement in hr.take_statements() {
                let types = [(" TEXT", " VARCHAR2(240)"), (" TIMESTAMP", " DATE"), (" BIGINT", " NUMBER(15)")];
                let statement = types.iter().fold(statement, |sql, (from, to)| sql.replace(from, to));
                database.execute(&statement, &[]).await.unwrap();
            }
            assert_eq!(harness.run("hr-extract").await.error, None, "{options:?}");
            let key = harness.files("inbox/hr/").await.pop().unwrap();
            let content = harness.platform().files.read(&key).await.unwrap().unwrap();
            assert_eq!(harness.run("directory-import").await.error, None);
            String::from_utf8(content.into()).unwrap()
        };
        hr.hire(7, "Inés", "O'Hara", "ines@harbor.test").unwrap();
        let text = extract().await;
        assert!(["Inés", "O'Hara", "ines@harbor.test"].iter().all(|value| text.contains(value)), "{text}");
        hr.change(7, &[("last_name", "Tan")]).unwrap();
        assert!(extract().await.contains(": Tan"));
    }
}

#[tokio::test]
async fn large_clob_rows_are_read_in_pages_of_bounded_size() {
    let (harness, _server, database) = start(PLAIN_12).await;
    insert_rows(&*database, 250, &format!("concat({}, repeat(' ', 80000))", quote_outage())).await;

    // A dry run reads one page.
    let effects = harness.invoke(NMS, json!({ "dry_run": true })).await.rehearsal;
    let page_row_count: u64 =
        effects.iter().filter(|it| it["would"] == "flag").filter_map(|it| it["rows"].as_u64()).sum();
    assert!((1..=110).contains(&page_row_count), "{page_row_count} rows");

    assert_eq!(harness.run(NMS).await.error, None);
    assert_eq!(read_flags(&*database).await, "Y".repeat(250));
}

#[tokio::test]
async fn a_sid_or_a_descriptor_connects_and_a_refusal_names_the_verifier() {
    let (mut harness, server, _) = start(PLAIN_12).await;
    let [closed, open] = [free_port().unwrap(), server.port]
        .map(|port| format!("(ADDRESS=(PROTOCOL=TCP)(HOST=127.0.0.1)(PORT={port}))"));
    let mut current = server.get_url();
    for database in [
        format!("oracle://127.0.0.1:{}?sid=GRID", server.port),
        format!("(DESCRIPTION = (ADDRESS_LIST = {closed} {open}) (CONNECT_DATA = (SERVICE_NAME = GRID)))"),
    ] {
        harness.edit_settings(&std::mem::replace(&mut current, database.clone()), &database);
        assert_eq!(probe_nms(&harness).await, None, "{database}");
    }
    harness.write("oracle.txt", "marigold");
    let error = probe_nms(&harness).await.unwrap();
    assert!(error.contains("ORA-01017") && error.contains("12C"), "{error}");
}

#[tokio::test]
async fn required_native_encryption_fails_only_its_flow_and_recommends_tls() {
    let (mut harness, listener) = (TestHarness::default(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    harness.write("oracle.txt", OracleServer::PASSWORD);
    let url = format!("oracle://{}/GRID", listener.local_addr().unwrap());
    harness.edit_settings("database = \"sqlite:nms.db\"", &format_login(&url));
    std::thread::spawn(move || {
        // An ACCEPT packet for protocol version 318, with the flag that requires native encryption.
        let mut packet = [0; 48];
        (packet[1], packet[4], packet[8], packet[9], packet[22]) = (48, 2, 1, 62, 0x10);
        let (mut socket, _) = listener.accept().unwrap();
        socket.read_exact(&mut [0; 8]).unwrap();
        socket.write_all(&packet).unwrap();
        let _ = std::io::copy(&mut socket, &mut std::io::sink());
    });

    let error = harness.run(NMS).await.error.unwrap();

    assert!(error.contains("native encryption") && error.contains("oracles://"), "{error}");
    assert_eq!(harness.run("watchdog").await.error, None);
    // Tests always unwind, so only the manifest can show that a release build does.
    assert!(!include_str!("../../../Cargo.toml").lines().any(|line| line.starts_with("panic = \"abort\"")));
}
