//! `hr-extract`, from the fake HR database through to LDIF.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hr_extract::agent::Agent;
use jiff::ToSpan;
use jiff::tz::TimeZone;
use serde_json::json;
use tieline_sandbox::Hr;
use tieline_shared::io::sql::{self, Database, Dialect, Param, Rows};
use tieline_shared::platform::Clock;
use tieline_shared::runtime::RunStatus;
use tieline_tests::harness::TestHarness;

const EXTRACT: &str = "hr-extract";
const IMPORT: &str = "directory-import";
const CONFIG: &str = include_str!("../../../cli/starter/hr.cfg");
const SELECT_CONFIG: &str = "[SELECT]\n\
    SELECT employee_number EMPLOYEENUMBER, last_name lastname, 'EMP' PersonTypeName, date_of_birth Born\n\
    FROM per_people_f WHERE strftime('%Y%m%d%H%M%S', last_update_date) >= :BindVar;\n[END SELECT]\n";
const HOUR: Duration = Duration::from_hours(1);

struct Site {
    harness: TestHarness,
    hr: Hr,
}

impl Site {
    async fn new(people: u32) -> Self {
        Self::at("2031-06-02T15:00:00Z", people).await
    }

    async fn at(time: &str, people: u32) -> Self {
        let mut harness = TestHarness::with_clock(Clock::simulated(time.parse().unwrap(), 1));
        let zone = TimeZone::get("America/New_York").unwrap();
        let hr = Hr::open(harness.folder().join("hr.db")).unwrap().with_clock(harness.options().now).in_zone(zone);
        harness.write("hr.map", include_str!("../../../cli/starter/hr.map"));
        harness.write("hr.cfg", &format!("{CONFIG}socialsecurity:national_identifier:PER:ASCII:Y\n"));
        harness.edit_settings(
            "[http]",
            "[hr]\ndatabase = 'sqlite:hr.db'\nconfig = 'hr.cfg'\n[directory]\nurl = 'ldif:'\nmapping = 'hr.map'\n\
             [directory.leavers]\nset = { description = 'left' }\n[http]",
        );
        (1..=people).for_each(|number| hr.hire(number, "Ana", "Ruiz", &format!("r{number}@harbor.test")).unwrap());
        harness.platform().clock.advance(HOUR);
        Self { harness, hr }
    }

    /// Commits a new last name whose update time is `delay` in the past.
    fn rename_with_delay(&self, number: u32, last_name: &str, delay: Duration) {
        let updated = self.harness.site.global_settings.time_zone.to_datetime(self.harness.now() - delay);
        let assignments = format!("last_name = '{last_name}', last_update_date = '{}'", updated.strftime("%F %T"));
        self.hr.execute(&format!("UPDATE per_people_f SET {assignments} WHERE person_id = {number}")).unwrap();
    }

    async fn run(&self, flow: &str) {
        let report = self.harness.run(flow).await;
        assert_eq!((report.ending, report.error), (RunStatus::Finished, None));
    }

    /// What waits in the inbox after an extract.
    async fn extract(&self) -> String {
        self.run(EXTRACT).await;
        let mut text = String::new();
        for file in self.harness.platform().files.list("inbox/hr/").await.unwrap() {
            text += str::from_utf8(&self.harness.platform().files.read(&file.key).await.unwrap().unwrap()).unwrap();
        }
        text
    }

    async fn synchronize(&self) -> String {
        let extract = self.extract().await;
        self.run(IMPORT).await;
        extract
    }

    async fn cursors(&self) -> Vec<String> {
        self.harness.invoke(EXTRACT, json!({ "cursors": true })).await.cursors.into_values().collect()
    }
}

#[tokio::test]
async fn only_attributes_that_the_rules_use_are_extracted() {
    let extract = Site::new(1).await.extract().await;
    assert!(extract.contains("EMail: r1@harbor.test\n") && extract.contains("PersonTypeName: EMP\n"), "{extract}");
    assert!(!extract.contains("000-00") && !extract.contains("StartDate"), "{extract}");
}

#[tokio::test]
async fn a_change_between_the_extract_and_its_import_arrives_next_run() {
    let site = Site::new(2).await;
    let first = site.extract().await;
    site.hr.rename(2, "Okafor", "okafor@harbor.test").unwrap();
    site.harness.platform().clock.advance(HOUR);
    assert_eq!(site.extract().await, first, "no extract starts while one is outstanding");
    let before = site.cursors().await;
    assert_eq!(before[1], "beginning");

    site.run(IMPORT).await;
    assert_eq!(site.cursors().await, [&*before[0], &*before[0]]);
    let second = site.synchronize().await;
    assert!(second.contains("Okafor") && !second.contains("r1@"), "{second}");
    site.harness.platform().clock.advance(HOUR);
    assert_eq!(site.synchronize().await, "");
}

#[tokio::test]
async fn a_row_entered_earlier_is_caught_on_the_day_that_it_takes_effect() {
    let site = Site::new(2).await;
    site.hr.terminate_on(site.hr.today() + 2.days(), 1).unwrap();
    site.harness.platform().clock.advance(HOUR);
    assert!(!site.synchronize().await.contains("EX_EMP"));
    site.harness.platform().clock.advance(48 * HOUR);
    let extract = site.synchronize().await;
    assert!(extract.contains("EX_EMP") && !extract.contains("r2@"), "{extract}");
}

#[tokio::test]
async fn a_pending_approval_delays_neither_a_termination_nor_a_hire() {
    let site = Site::new(100).await;
    site.synchronize().await;
    site.harness.platform().clock.advance(HOUR);
    (1..=20).for_each(|number| site.hr.terminate(number).unwrap());
    site.synchronize().await;
    assert!(site.harness.format_counts(IMPORT).await.contains("parked:needs-approval"));

    site.harness.platform().clock.advance(HOUR);
    site.hr.terminate(50).unwrap();
    site.hr.hire(101, "Ivo", "Tan", "itan@harbor.test").unwrap();
    let extract = site.synchronize().await;
    assert!(extract.contains("r50@") && extract.contains("itan@"), "{extract}");
}

#[tokio::test]
async fn the_changes_of_an_extract_that_was_never_imported_are_extracted_again() {
    let site = Site::new(2).await;
    site.synchronize().await;
    site.harness.platform().clock.advance(HOUR);
    site.hr.terminate(1).unwrap();
    assert!(site.extract().await.contains("EX_EMP"));
    let key = site.harness.files("inbox/hr/").await.remove(0);
    site.harness.platform().files.delete(&key, None).await.unwrap();
    site.harness.platform().clock.advance(HOUR);
    assert!(site.extract().await.contains("EX_EMP"));
}

#[tokio::test]
async fn a_row_committed_late_is_in_the_next_extract() {
    let site = Site::new(2).await;
    site.synchronize().await;
    site.rename_with_delay(2, "Okafor", Duration::from_mins(15));
    site.harness.platform().clock.advance(Duration::from_mins(5));
    let extract = site.synchronize().await;
    assert!(extract.contains("Okafor") && !extract.contains("r1@"), "{extract}");
}

#[tokio::test]
async fn a_row_committed_days_behind_newer_rows_is_extracted_once_by_the_daily_pass() {
    let site = Site::new(2).await;
    site.harness.platform().clock.advance(5 * 24 * HOUR);
    site.hr.rename(1, "Tan", "r1@harbor.test").unwrap();
    site.synchronize().await;
    site.rename_with_delay(2, "Okafor", 4 * 24 * HOUR);
    let mut extracts = String::new();
    for _ in 0..6 {
        site.harness.platform().clock.advance(12 * HOUR);
        extracts += &site.synchronize().await;
    }
    assert!(extracts.contains("Okafor") && extracts.matches("EmployeeNumber").count() == 1, "{extracts}");
}

#[tokio::test]
async fn a_value_that_changes_back_is_extracted_although_the_query_has_no_update_time() {
    let mut site = Site::new(1).await;
    site.harness.write("hr.cfg", SELECT_CONFIG);
    for name in ["Tan", "Okafor", "Tan"] {
        site.hr.rename(1, name, "").unwrap();
        site.harness.platform().clock.advance(Duration::from_mins(1));
        assert!(site.synchronize().await.contains(name), "{name}");
    }
}

#[tokio::test]
async fn the_daily_pass_does_not_read_behind_a_cursor_that_an_operator_set() {
    let site = Site::new(1).await;
    site.harness.invoke(EXTRACT, json!({ "set_cursor": ["last-successful", site.harness.now()] })).await;
    for _ in 0..2 {
        site.harness.platform().clock.advance(25 * HOUR);
        assert_eq!(site.synchronize().await, "");
    }
}

/// Fails a query whose result has two columns of one name, as Oracle does under `FETCH FIRST`.
struct UniqueColumns(Box<dyn Database>);

#[async_trait]
impl Database for UniqueColumns {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    async fn query_page(&self, statement: &str, params: &[Param], max_bytes: usize) -> Result<Rows, sql::Error> {
        let rows = self.0.query_page(statement, params, max_bytes).await?;
        let is_unique = rows.columns.iter().collect::<HashSet<_>>().len() == rows.columns.len();
        if is_unique { Ok(rows) } else { Err(sql::Error::Statement("ORA-00918".into())) }
    }

    async fn execute(&self, statement: &str, params: &[Param]) -> Result<u64, sql::Error> {
        self.0.execute(statement, params).await
    }
}

#[tokio::test]
async fn one_column_can_be_read_under_two_tags() {
    let mut site = Site::new(1).await;
    site.harness.write("hr.cfg", &format!("{CONFIG}Address:address_line1:PA:ASCII:Y\n"));
    let interceptor: sql::Interceptor = Arc::new(|database| Box::new(UniqueColumns(database)));
    let extract = sql::intercept_connections(interceptor, site.extract()).await;
    assert_eq!(extract.matches("1 Quay Street").count(), 2, "{extract}");
}

#[tokio::test]
async fn a_schema_that_is_not_an_identifier_is_refused() {
    let mut site = Site::new(0).await;
    site.harness.set("hr", "schema = 'apps; DROP TABLE x'");
    let error = site.harness.site.validate_settings().unwrap_err().to_string();
    assert!(error.contains("only letters, digits"), "{error}");
}

#[tokio::test]
async fn a_cursor_set_to_the_beginning_extracts_everybody_across_pages() {
    let site = Site::new(5001).await;
    site.harness.invoke(EXTRACT, json!({ "set_cursor": ["last-successful", site.harness.now()] })).await;
    assert_eq!(site.extract().await, "");
    site.harness.invoke(EXTRACT, json!({ "set_cursor": ["last-successful", "beginning"] })).await;
    assert_eq!(site.extract().await.matches("EmployeeNumber").count(), 5001);
}

#[tokio::test]
async fn a_hand_written_query_gets_the_last_successful_time() {
    let mut site = Site::new(2).await;
    site.harness.write("hr.cfg", SELECT_CONFIG);
    assert_eq!(site.synchronize().await.matches("LastName: Ruiz").count(), 2);
    site.harness.platform().clock.advance(HOUR);
    site.hr.rename(2, "Okafor", "").unwrap();
    assert_eq!(site.extract().await, "EmployeeNumber: 2\nLastName: Okafor\nPersonTypeName: EMP\n\n");
}

#[tokio::test]
async fn no_change_is_lost_when_the_databases_clock_goes_forward_or_back() {
    // The first extract is at 01:45, a quarter of an hour before the clock jumps.
    for (start, wait) in [("2031-03-09T05:45:00Z", 1), ("2031-11-02T04:45:00Z", 20)] {
        let site = Site::at(start, 1).await;
        site.synchronize().await;
        site.harness.platform().clock.advance(Duration::from_mins(wait));
        site.hr.rename(1, "Okafor", "").unwrap();
        site.harness.platform().clock.advance(Duration::from_mins(25));
        assert!(site.extract().await.contains("Okafor"), "{start}");
    }
}

#[tokio::test]
async fn a_parked_row_holds_back_no_extract() {
    let site = Site::new(1).await;
    site.hr.hire(2, "Ana", "Ruiz", "r1@harbor.test").unwrap();
    site.synchronize().await;
    assert_eq!(site.harness.format_counts(IMPORT).await, "2 in: 1 done, 1 parked:name-taken");
    site.harness.platform().clock.advance(HOUR);
    site.hr.terminate(1).unwrap();
    assert!(site.extract().await.contains("EX_EMP"));
}

#[test]
fn an_error_in_the_agents_file_is_reported_by_line() {
    for line in ["A:b:PER:ASCII", "A:b;--:PER:ASCII:Y", "A:b:PAY:ASCII:Y", "Z:other:PER:ASCII:Y", "[SELECT]\nSELECT 1"]
    {
        assert_eq!(Agent::parse(&format!("Z:z:per:ASCII:y\n\n{line}")).unwrap_err().line, Some(3), "{line}");
    }
}
