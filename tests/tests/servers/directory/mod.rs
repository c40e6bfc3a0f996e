//! `directory-import` against OpenLDAP and Samba.

mod access;
mod approval;
mod lifecycle;
mod refusals;

use std::time::Duration;

use ldap3::SearchEntry;
use serde_json::json;
use tieline_shared::hr::change::EmployeeTraceEvent;
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::runtime::RunStatus;
use tieline_tests::chaos::{Chaos, PlatformFault};
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::{HrServer, Postgres, Slapd};

const FLOW: &str = "directory-import";
const MAPPING: &str = include_str!("../../../../cli/starter/hr.map");
const LOCK_AND_MOVE: &str = "set = { description = \"left\", mail = \"\" }\nmove_to = \"ou=former,dc=example,dc=com\"";

struct Site {
    harness: TestHarness,
    slapd: Slapd,
    files: u32,
}

fn person(number: u32, last_name: &str, status: &str) -> String {
    let mail = last_name.to_lowercase();
    format!(
        "EmployeeNumber: {number}\nFirstName: Ana\nLastName: {last_name}\nEMail: {mail}@harbor.test\nPersonTypeName: {status}\n\n"
    )
}

fn people(numbers: std::ops::Range<u32>, status: &str) -> String {
    numbers.map(|number| person(number, &format!("Name{number}"), status)).collect()
}

impl Site {
    fn new(leavers: &str) -> Self {
        Self::with_server(Slapd::start(false).unwrap(), leavers)
    }

    fn with_server(slapd: Slapd, leavers: &str) -> Self {
        let mut harness = TestHarness::default();
        harness.write("hr.map", MAPPING);
        harness.edit_settings("[http]", &format!("{}[directory.leavers]\n{leavers}\n[http]", slapd.settings()));
        Self { harness, slapd, files: 0 }
    }

    async fn drop(&mut self, records: &str) {
        self.files += 1;
        self.harness.put(&format!("inbox/hr/{:03}.dat", self.files), records).await;
    }

    async fn work(&self) {
        let report = self.harness.run(FLOW).await;
        assert_eq!((report.ending, report.error), (RunStatus::Finished, None));
    }

    async fn import(&mut self, records: &str) {
        self.drop(records).await;
        self.work().await;
    }

    async fn entry(&self, number: u32) -> SearchEntry {
        let mut found = self.slapd.search(&format!("(employeeNumber={number})")).await.unwrap();
        assert_eq!(found.len(), 1, "{}", self.harness.format_counts(FLOW).await);
        found.remove(0)
    }

    /// Returns the input of each request for approval, as JSON text.
    async fn list_requests(&self) -> Vec<String> {
        let mut requests = Vec::new();
        for record in self.harness.list_parked(FLOW, ParkedStore::Parked).await {
            if record.outcome.to_string() == "parked:needs-approval" {
                requests.push(record.input(self.harness.platform()).await.unwrap().get().to_owned());
            }
        }
        requests
    }

    /// Replays every parked record with approval.
    async fn approve(&self) {
        let records = self.harness.list_parked(FLOW, ParkedStore::Parked).await;
        let ids: Vec<_> = records.into_iter().map(|record| record.id).collect();
        assert_eq!(self.harness.invoke(FLOW, json!({ "replay": ids, "approve": true })).await.error, None);
    }

    async fn count(&self, filter: &str) -> usize {
        self.slapd.search(filter).await.unwrap().len()
    }
}

#[tokio::test]
async fn the_example_mapping_loads_a_record_with_the_documented_tags_and_a_second_run_writes_nothing() {
    let mut site = Site::new("");
    let record = "FirstName: Ivo\nLastName: Tan\nEmployeeNumber: 7\nTitle: Mr.\nSex: M\nMaritalStatus: Single\n\
        TelephoneNumber: 555-010-0007\nMail: Itan@my_firm.test\nAddress: Pier 4: Gate 2; rear\nCity: Harbor";
    site.import(record).await;
    let (entry, versions) = (site.entry(7).await, site.slapd.versions().await.unwrap());
    assert_eq!(entry.dn, "uid=itan,ou=people,dc=example,dc=com");
    assert_eq!(entry.attrs["street"], ["Pier 4: Gate 2; rear"]);
    site.import(record).await;
    assert_eq!(site.slapd.versions().await.unwrap(), versions);
    assert_eq!(site.harness.format_counts(FLOW).await, "2 in: 1 done, 1 skipped:unchanged");
    assert_eq!(EmployeeTraceEvent::all(site.harness.platform(), "7").await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_absent_tag_leaves_an_attribute_alone_and_an_empty_one_clears_it() {
    let mut site = Site::new("");
    site.import(&(person(1, "Ruiz", "EMP") + "EmployeeNumber: 1\nCity: Harbor\n")).await;
    let entry = site.entry(1).await;
    assert_eq!(
        [&entry.attrs["uid"], &entry.attrs["mail"], &entry.attrs["l"]],
        [&["ruiz"], &["ruiz@harbor.test"], &["Harbor"]]
    );
    site.import("EmployeeNumber: 1\nEMail:\n\nEmployeeNumber: 2\nLastName: Tan\nEMail:\n").await;
    assert_eq!((site.count("(sn=*)").await, site.count("(mail=*)").await), (2, 0));
}

#[tokio::test]
async fn a_row_with_part_of_a_name_keeps_the_rest_of_it() {
    let mut site = Site::new("");
    site.harness.write("hr.map", &MAPPING.replace("uid=%", "cn=%"));
    site.import(&person(1, "Ruiz", "EMP")).await;
    for (row, name) in [("LastName: Tan", "Ana Tan"), ("FirstName: Eva", "Eva Tan"), ("FirstName:", "Tan")] {
        site.import(&format!("EmployeeNumber: 1\n{row}\n")).await;
        let entry = site.entry(1).await;
        assert_eq!(entry.attrs["cn"], [name]);
        assert_eq!(entry.dn, format!("cn={name},ou=people,dc=example,dc=com"));
    }
}

#[tokio::test]
async fn special_characters_are_escaped_in_dns_and_filters_and_a_dn_collision_overwrites_nothing() {
    let mut site = Site::new("");
    site.harness.write("hr.map", &MAPPING.replace("uid=%", "cn=%"));
    let special_record = "EmployeeNumber: *)(\nLastName: Peña, Jr.; *+\n\n";
    let records = person(1, "Ruiz", "EMP") + special_record + &person(2, "Ruiz", "EMP");
    site.import(&records).await;
    site.import(special_record).await;
    assert_eq!(site.harness.format_counts(FLOW).await, "4 in: 2 done, 1 skipped:unchanged, 1 parked:name-taken");
    assert_eq!(site.count("(cn=Peña, Jr.; \\2a+)").await, 1);
    assert_eq!(site.entry(1).await.dn, "cn=Ana Ruiz,ou=people,dc=example,dc=com");

    site.harness.write("hr.map", MAPPING);
    site.import(&person(2, "Ruiz", "EMP").replace("ruiz@", "ruiz2@")).await;
    site.import(&person(1, "Ruiz", "EMP")).await;
    assert_eq!(site.count("(&(cn=Ana Ruiz)(uid=*))").await, 2);
    assert_eq!(site.entry(1).await.dn, "uid=ruiz,ou=people,dc=example,dc=com");
}

#[tokio::test]
async fn bad_records_are_parked_alone_and_hold_up_no_termination() {
    let mut site = Site::new(LOCK_AND_MOVE);
    let build_duplicate = |name| {
        format!("dn: cn={name},ou=people,dc=example,dc=com\nobjectClass: inetOrgPerson\nsn: x\nemployeeNumber: 9\n\n")
    };
    site.slapd.apply(&(build_duplicate("a") + &build_duplicate("b"))).unwrap();
    site.import(&person(1, "Ruiz", "EMP")).await;
    site.import(&(person(2, "Peña", "EMP") + &person(9, "Twin", "EX_EMP") + &person(1, "Ruíz", "EX_EMP"))).await;
    assert_eq!(site.harness.format_counts(FLOW).await, "4 in: 2 done, 1 parked:ambiguous, 1 parked:directory-refused");
    assert_eq!(site.entry(1).await.dn, "uid=ruiz,ou=former,dc=example,dc=com");
    assert_eq!(site.count("(description=left)").await, 1);
    let trace = site.harness.files("parked/directory-import/trace/").await.remove(0);
    let trace = site.harness.platform().files.read(&trace).await.unwrap().unwrap();
    assert!(String::from_utf8_lossy(&trace).contains("mail: value #0 invalid per syntax"));
    let mail = site.harness.mail().await.concat();
    assert!(mail.contains("invalid attribute syntax") && !mail.contains("per syntax"), "{mail}");
}

#[tokio::test]
async fn a_replayed_older_row_undoes_nothing_newer() {
    let mut site = Site::new("");
    site.import(&person(1, "Ruiz", "EMP")).await;
    site.import(&person(1, "Peña", "EMP").replace("\n\n", "\nCity: Harbor\n")).await;
    site.import(&person(1, "Tan", "EMP")).await;
    assert_eq!(site.harness.replay(FLOW).await.error, None);
    let entry = site.entry(1).await;
    assert_eq!([&entry.attrs["uid"], &entry.attrs["sn"], &entry.attrs["l"]], [&["tan"], &["Tan"], &["Harbor"]]);
}

#[tokio::test]
async fn a_mass_leaving_waits_for_approval_and_then_spares_whoever_came_back_since() {
    let mut site = Site::new("delete = true");
    site.import(&people(0..30, "EMP")).await;
    site.import(&people(27..30, "EX_EMP")).await;
    let versions = site.slapd.versions().await.unwrap();
    assert_eq!(versions.len(), 27);
    site.import(&people(0..3, "EX_EMP")).await;
    assert_eq!(site.harness.replay(FLOW).await.error, None);
    site.work().await;
    assert_eq!(site.slapd.versions().await.unwrap(), versions);

    site.import(&people(0..1, "EMP")).await;
    let held = site.harness.list_parked(FLOW, ParkedStore::Parked).await.remove(0);
    assert!(held.detail.contains("6 of 30"), "{}", held.detail);
    site.harness.invoke(FLOW, json!({ "replay": [held.id], "approve": true })).await;
    site.work().await;
    assert_eq!(site.count("(|(employeeNumber=1)(employeeNumber=2))").await, 0);
    assert_eq!(site.count("(employeeNumber=0)").await, 1);
}

#[tokio::test]
async fn ldaps_and_start_tls_need_a_trusted_certificate_and_plain_ldap_stays_on_this_machine() {
    let mut site = Site::new("");
    site.harness.write("ca.pem", &site.slapd.ca_pem);
    let plain = format!("url = \"{}\"", site.slapd.url);
    for (number, secure) in
        (0..).zip([format!("url = \"{}\"", site.slapd.tls_url), format!("{plain}\nstart_tls = true")])
    {
        site.harness.edit_settings(&plain, &secure);
        site.drop(&people(number..number + 1, "EMP")).await;
        assert!(site.harness.run(FLOW).await.error.unwrap().contains("certificate"));
        let trusting = format!("{secure}\nca_file = \"ca.pem\"");
        site.harness.edit_settings(&secure, &trusting);
        site.work().await;
        site.entry(number).await;
        site.harness.edit_settings(&trusting, &plain);
    }
    // Only the settings are checked; nothing runs.
    site.harness.edit_settings(&plain, "url = \"ldap://directory.invalid\"");
    assert!(site.harness.site.validate_settings().is_err());
}

#[tokio::test]
async fn a_dry_run_and_the_outbox_give_ldif_that_the_server_accepts() {
    let mut site = Site::new(LOCK_AND_MOVE);
    let trace =
        person(1, "Ruiz", "EMP").replace("Ana", "Inés") + &person(1, "Tan", "EMP") + &person(1, "Tan", "EX_EMP");
    site.drop(&trace).await;
    let effects = site.harness.invoke(FLOW, json!({ "dry_run": true })).await.rehearsal;
    let printed: String = effects.iter().filter_map(|effect| Some(format!("{}\n", effect.as_str()?))).collect();
    assert_eq!(site.count("(sn=*)").await, 0);

    site.harness.edit_settings(&site.slapd.url, "ldif:");
    site.work().await;
    site.import(&person(1, "Tan", "EX_EMP")).await;
    let mut written = String::new();
    for key in site.harness.files("outbox/ldif/").await {
        let ldif = std::fs::read_to_string(site.harness.folder().join("files").join(key)).unwrap();
        site.slapd.apply(&ldif).unwrap();
        written += ldif.trim_start_matches("version: 1\n\n");
    }
    assert_eq!(written, printed);
    assert_eq!(site.entry(1).await.dn, "uid=tan,ou=former,dc=example,dc=com");
}

#[tokio::test]
async fn a_rehire_gets_back_what_the_leaver_rule_changed() {
    let mut site = Site::new(LOCK_AND_MOVE);
    site.import(&person(1, "Ruiz", "EMP")).await;
    let dn = site.entry(1).await.dn;
    site.slapd.apply(&format!("dn: {dn}\nchangetype: modify\nadd: description\ndescription: warden\n")).unwrap();
    for _ in 0..2 {
        site.harness.platform().clock.advance(Duration::from_hours(24 * 400));
        site.import(&person(1, "Ruiz", "EX_EMP")).await;
    }
    site.import(&person(1, "Ruiz", "")).await;
    assert_eq!(site.count("(&(description=left)(!(mail=*))(ou:dn:=former))").await, 1);
    site.import("EmployeeNumber: 1\nPersonTypeName: EMP\n").await;
    let entry = site.entry(1).await;
    assert_eq!(
        (entry.dn, &entry.attrs["description"][0], &entry.attrs["mail"][0]),
        (dn, &"warden".into(), &"ruiz@harbor.test".into())
    );
}

#[tokio::test]
async fn rows_in_postgresql_become_entries_through_hire_change_rename_leave_and_rehire() {
    let (mut site, hr) = (Site::new(LOCK_AND_MOVE), HrServer::start().await.unwrap());
    site.harness.write("hr.cfg", include_str!("../../../../cli/starter/hr.cfg"));
    site.harness.write("hr-ca.pem", &hr.ca_pem());
    site.harness.write("hr-password.txt", Postgres::PASSWORD);
    site.harness.edit_settings("[http]", &(hr.settings("'file:hr-password.txt'") + "[http]"));
    let synchronized = async || {
        site.harness.platform().clock.advance(Duration::from_mins(5));
        assert_eq!(site.harness.run("hr-extract").await.error, None);
        site.work().await;
        site.entry(7).await
    };

    hr.apply(|hr| hr.hire(7, "Ivo", "Tan", "itan@harbor.test")).await.unwrap();
    assert_eq!(synchronized().await.dn, "uid=itan,ou=people,dc=example,dc=com");
    hr.apply(|hr| hr.change_address(7, &[("town_or_city", "Cove")])).await.unwrap();
    assert_eq!(synchronized().await.attrs["l"], ["Cove"]);
    hr.apply(|hr| hr.rename(7, "Okafor, Jr.", "iokafor@harbor.test")).await.unwrap();
    let renamed = synchronized().await;
    assert_eq!((&*renamed.dn, &*renamed.attrs["sn"][0]), ("uid=iokafor,ou=people,dc=example,dc=com", "Okafor, Jr."));
    hr.apply(|hr| hr.terminate(7)).await.unwrap();
    let left = synchronized().await;
    assert_eq!((&*left.dn, &*left.attrs["description"][0]), ("uid=iokafor,ou=former,dc=example,dc=com", "left"));
    hr.apply(|hr| hr.rehire(7)).await.unwrap();
    let back = synchronized().await;
    assert_eq!((back.dn, &back.attrs["entryUUID"]), (renamed.dn, &renamed.attrs["entryUUID"]));
    assert_eq!((back.attrs.get("description"), &back.attrs["mail"]), (None, &renamed.attrs["mail"]));
}

#[tokio::test]
async fn files_with_one_name_are_all_archived_and_a_late_older_extract_undoes_nothing() {
    let site = Site::new("");
    for last_name in ["Ruiz", "Tan"] {
        site.harness.put("inbox/hr/OracleHRAgent.dat", person(1, last_name, "EMP")).await;
        site.work().await;
    }
    assert_eq!(site.harness.files("archive/directory-import/").await.len(), 2);
    site.harness.put("inbox/hr/hr-extract-20010101T000000Z-1.dat", person(1, "Ruiz", "EX_EMP")).await;
    site.work().await;
    assert_eq!(site.harness.format_counts(FLOW).await, "3 in: 2 done, 1 skipped:superseded");
    assert_eq!(site.entry(1).await.attrs["sn"], ["Tan"]);
}

#[tokio::test]
async fn an_entry_in_an_excluded_container_is_left_alone() {
    let mut site = Site::new(LOCK_AND_MOVE);
    let held = "ou=held,ou=people,dc=example,dc=com";
    site.harness
        .write("hr.map", &MAPPING.replace("AttributeRules", &format!("DomainExclusionList\n{held}\nAttributeRules")));
    let entry = format!("dn: cn=a,{held}\nobjectClass: inetOrgPerson\nsn: x\nemployeeNumber: 1\n");
    site.slapd.apply(&format!("dn: {held}\nobjectClass: organizationalUnit\n\n{entry}")).unwrap();
    site.import(&(person(1, "Ruiz", "EMP") + &person(1, "Ruiz", "EX_EMP"))).await;
    assert_eq!(site.harness.format_counts(FLOW).await, "2 in: 2 skipped:excluded");
    assert_eq!(site.entry(1).await.dn, format!("cn=a,{held}"));
}

#[tokio::test]
async fn a_worker_suspended_past_its_lease_undoes_nothing_when_it_resumes() {
    let mut site = Site::new("");
    for call in 0.. {
        let number = call as u32;
        site.import(&person(number, &format!("First{number}"), "EMP")).await;
        site.drop(&person(number, &format!("Second{number}"), "EMP")).await;
        let chaos = Chaos::new(site.harness.platform(), move |it| {
            if it.number == call { PlatformFault::Stall } else { PlatformFault::Pass }
        });
        let (platform, harness) = (chaos.platform(), &site.harness);
        let successor = async {
            harness.platform().clock.advance(LEASE_DURATION * 2);
            harness
                .put(&format!("inbox/hr/{:03}z.dat", site.files), person(number, &format!("Third{number}"), "EMP"))
                .await;
            site.work().await;
        };
        if !chaos.interrupt(harness.invoke_on(&platform, FLOW, json!({})), successor).await {
            return assert!(call > 20);
        }
        site.work().await;
        assert_eq!(site.entry(number).await.attrs["sn"], [format!("Third{number}")], "call {call}");
    }
}
