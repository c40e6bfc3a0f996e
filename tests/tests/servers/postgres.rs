//! The PostgreSQL driver, and the flows that read a PostgreSQL database.

use std::path::Path;

use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};
use tieline_sandbox::Hr;
use tieline_sandbox::nms::Outage;
use tieline_shared::customer::{LINK, Notice};
use tieline_shared::io::sql::{self, Database, Error, Login, Param};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::stored;
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::Postgres;

use crate::database;

async fn connect(url: &str, login: Login) -> Result<Box<dyn Database>, Error> {
    sql::connect(&url.parse()?, login, Path::new(".")).await
}

async fn value_of(database: &dyn Database, sql: &str) -> String {
    database.query(sql, &[]).await.unwrap().rows.remove(0).remove(0).unwrap()
}

#[tokio::test]
async fn numerics_read_exactly_as_the_server_prints_them() {
    let (database, _keep) = database().await;
    let sql = "SELECT n, n::text FROM (
        SELECT unnest('{0,0.00,10000,1e40,1e-40,-0.00001,NaN,123456789012345678901234567890.1200}'::numeric[])
        UNION ALL SELECT round((7::numeric ^ (i % 40)) / (-3) ^ (i % 31)::numeric, i % 23) FROM generate_series(1, 500) i
    ) AS numbers (n)";
    let rows = database.query(sql, &[]).await.unwrap().rows;
    assert_eq!(rows.len(), 508);
    for row in rows {
        assert_eq!(row[0], row[1]);
    }
}

#[tokio::test]
async fn common_types_have_text_and_others_ask_for_a_cast() {
    let (database, _keep) = database().await;
    for (literal, text) in [
        ("true", "1"),
        ("1.5::float8", "1.5"),
        ("'1999-12-31'::date", "1999-12-31 00:00:00"),
        ("'1999-12-31 23:59:59.9'::timestamp", "1999-12-31 23:59:59"),
        ("'2031-06-01 20:30:00-05'::timestamptz", "2031-06-02 01:30:00"),
        ("'infinity'::timestamp", "infinity"),
        ("'07:08:09'::time", "07:08:09"),
        ("'00112233-4455-6677-8899-aabbccddeeff'::uuid", "00112233-4455-6677-8899-aabbccddeeff"),
        ("'[1]'::jsonb", "[1]"),
        ("'<a/>'::xml", "<a/>"),
        ("'a'::char(2)", "a "),
        (r"'\x61ff'::bytea", "a\u{FFFD}"),
    ] {
        assert_eq!(value_of(&*database, &format!("SELECT {literal}")).await, text);
    }
    let error = database.query("SELECT ARRAY[1] AS list", &[]).await.unwrap_err();
    assert!(format!("{error:?}").contains("column list: select it as ::text"), "{error:?}");
}

#[tokio::test]
async fn text_that_is_not_utf8_does_not_fail_the_query() {
    let (database, server) = database().await;
    database.execute("CREATE DATABASE legacy ENCODING 'SQL_ASCII' TEMPLATE template0", &[]).await.unwrap();
    let legacy =
        connect(&format!("{}/legacy", server.url().trim_end_matches("/postgres")), server.login()).await.unwrap();
    assert_eq!(value_of(&*legacy, "SELECT 'a' || chr(255)").await, "a\u{FFFD}");
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate_for_the_host_and_a_login_needs_its_password() {
    let server = Postgres::start().unwrap();
    let url = format!("{}?sslmode=require", server.url());
    let database = connect(&url, server.login()).await.unwrap();
    assert_eq!(value_of(&*database, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await, "1");
    for (url, login, cause) in [
        (url.clone(), Login { extra_ca_pem: None, ..server.login() }, "UnknownIssuer"),
        (url.replace("127.0.0.1", "localhost"), server.login(), "NotValidForName"),
        (url.clone(), Login { extra_ca_pem: Some("no certificate".into()), ..server.login() }, "extra CA file"),
        (url.clone(), Login { password: Some("wrong".into()), ..server.login() }, "password authentication failed"),
    ] {
        let error = format!("{:?}", connect(&url, login).await.err().unwrap());
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_lost_connection_is_told_from_a_refusal_which_quotes_no_row() {
    let (database, _keep) = database().await;
    database.execute("CREATE TABLE people (name TEXT PRIMARY KEY)", &[]).await.unwrap();
    for sql in [
        "INSERT INTO people VALUES ('private'), ('private')",
        "SELECT 'private'::int",
        "DO $$ BEGIN RAISE 'private'; END $$",
    ] {
        let refusal = database.execute(sql, &[]).await.unwrap_err();
        assert!(matches!(refusal, Error::Statement(_)) && !format!("{refusal:?}").contains("private"), "{refusal:?}");
    }
    for sql in ["SELECT pg_terminate_backend(pg_backend_pid())", "SELECT 1"] {
        assert!(matches!(database.query(sql, &[]).await, Err(Error::Unavailable(_))));
    }
}

/// A site whose database is in a zone where it is 22:00 on the day before UTC's date.
struct ZonedSite {
    harness: TestHarness,
    hr: Hr,
    database: Box<dyn Database>,
    server: Postgres,
}

impl ZonedSite {
    async fn start() -> Self {
        let (database, server) = database().await;
        let offset_hours = -(Offset::UTC.to_datetime(Timestamp::now()).hour() + 2);
        for scope in ["ALTER DATABASE postgres", ""] {
            database.execute(&format!("{scope} SET timezone = {offset_hours}"), &[]).await.unwrap();
        }
        let hr = Hr::open(":memory:").unwrap().in_zone(TimeZone::fixed(Offset::constant(offset_hours)));
        let mut harness = TestHarness::default();
        harness.write("database-password.txt", Postgres::PASSWORD);
        harness.write("hr.map", include_str!("../../../cli/starter/hr.map"));
        harness.write("hr.cfg", include_str!("../../../cli/starter/hr.cfg"));
        harness.set("directory", "url = 'ldif:'\nmapping = 'hr.map'\nleavers = { set = { description = 'left' } }");
        let mut site = Self { harness, hr, database, server };
        site.harness.set("hr", &format!("{}\nconfig = 'hr.cfg'", site.format_login()));
        site
    }

    fn format_login(&self) -> String {
        let (url, user) = (self.server.url(), Postgres::USER);
        format!("database = '{url}'\nuser = '{user}'\npassword = 'file:database-password.txt'")
    }

    async fn commit_changes(&self) {
        for statement in self.hr.take_statements() {
            self.database.execute(&statement, &[]).await.unwrap();
        }
    }

    /// Commits the changes made to `hr`, runs both flows, and returns all the LDIF written so far.
    async fn synchronize(&self) -> String {
        self.commit_changes().await;
        for flow in ["hr-extract", "directory-import"] {
            assert_eq!(self.harness.run(flow).await.error, None);
        }
        let mut ldif = String::new();
        for key in self.harness.files("outbox/ldif/").await {
            ldif += str::from_utf8(&self.harness.platform().files.read(&key).await.unwrap().unwrap()).unwrap();
        }
        ldif
    }
}

#[tokio::test]
async fn hr_changes_and_effective_dates_follow_the_databases_time_zone() {
    for column_type in ["timestamp", "timestamptz"] {
        let site = ZonedSite::start().await;
        for number in [1, 2] {
            site.hr.hire(number, "Ana", "Ruiz", &format!("r{number}@harbor.test")).unwrap();
        }
        site.commit_changes().await;
        let alter = format!("ALTER TABLE per_people_f ALTER last_update_date TYPE {column_type}");
        site.database.execute(&alter, &[]).await.unwrap();
        site.synchronize().await;

        site.hr.rename(1, "Okafor", "r1@harbor.test").unwrap();
        site.hr.terminate_on(site.hr.today() + 1.day(), 2).unwrap();
        let ldif = site.synchronize().await;
        assert!(ldif.contains("sn: Okafor") && !ldif.contains("description: left"), "{column_type}: {ldif}");
    }
}

#[tokio::test]
async fn hr_tables_are_read_from_the_configured_schema() {
    let mut site = ZonedSite::start().await;
    for statement in ["CREATE SCHEMA apps", "SET search_path = apps"] {
        site.database.execute(statement, &[]).await.unwrap();
    }
    site.harness.set("hr", "schema = 'APPS'");
    site.harness.write(
        "hr.map",
        "DomainRules\nNONLDAP:dc=test:uid=%,dc=test\n###\nAttributeRules\n\
        EmployeeNumber:1: : :uid: :account\nAddress1: : : :l: :account\nHired: : : :description: :account\n",
    );
    site.harness.write("hr.cfg", concat!(include_str!("../../../cli/starter/hr.cfg"), "Hired:date_start:PPS:DATE:Y\n"));
    site.hr.hire(1, "Ana", "Ruiz", "").unwrap();
    let ldif = site.synchronize().await;
    assert!(ldif.contains("l: 1 Quay Street") && ldif.contains(&format!("description: {}", site.hr.today())), "{ldif}");
}

#[tokio::test]
async fn the_age_of_an_nms_row_follows_the_databases_time_zone() {
    let mut site = ZonedSite::start().await;
    site.harness.edit_settings("database = \"sqlite:nms.db\"", &site.format_login());
    let create = "CREATE TABLE MYC_CSS_PARAM_VIO_TEXT
        (PARAM_VIO_ID bigint, VIO_TEXT text, CSS_NOTIFIED text, INSERT_TIME timestamp)";
    site.database.execute(create, &[]).await.unwrap();
    let text = Outage::new("OUT-START").customer("0000000001", "1 Fen Lane").xml();
    let insert = "INSERT INTO MYC_CSS_PARAM_VIO_TEXT VALUES (1, :1, 'N', LOCALTIMESTAMP - interval '10 minutes')";
    site.database.execute(insert, &[Param::Text(text)]).await.unwrap();

    assert_eq!(site.harness.run("nms-upload").await.error, None);
    let message = site.harness.platform().queues.receive(LINK, 1, LEASE_DURATION).await.unwrap().remove(0);
    let envelope: serde_json::Value = stored::decode(&message.body).unwrap();
    let notice: Notice = serde_json::from_value(envelope["records"][0].clone()).unwrap();
    assert_eq!(site.harness.now().duration_since(notice.created).as_secs().saturating_add(30) / 60, 10);
}
