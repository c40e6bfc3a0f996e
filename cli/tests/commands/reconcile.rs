//! `reconcile` and `resend`.

use serde_json::{Value, json};
use tieline_sandbox::ldap::{ADMIN_DN, LdapFault};
use tieline_sandbox::peoplesoft::{Kind, Row, enrolment};
use tieline_sandbox::{Hr, Ldap, PASSWORD};

use crate::test_directory::{TestDirectory, assert_says};

struct Site {
    directory: TestDirectory,
    hr: Hr,
    ldap: Ldap,
}

fn format_dn(login: &str) -> String {
    format!("uid={login},ou=people,dc=example,dc=com")
}

impl Site {
    /// A site whose directory has been loaded with `person_count` people, named `r1`, `r2` and so on.
    fn load(person_count: u32) -> Self {
        let (directory, ldap) = (TestDirectory::empty(), Ldap::start().unwrap());
        directory.write("hr.map", include_str!("../../starter/hr.map"));
        directory.write("hr.cfg", include_str!("../../starter/hr.cfg"));
        directory.write("password.txt", PASSWORD);
        let settings = format!(
            "time_zone = 'UTC'\n[hr]\ndatabase = 'sqlite:hr.db'\nconfig = 'hr.cfg'\n\
             [directory]\nurl = '{}'\nbind_dn = '{ADMIN_DN}'\npassword = 'file:password.txt'\nmapping = 'hr.map'\n\
             [directory.leavers]\nset = {{ pwdAccountLockedTime = '000001010000Z' }}\n",
            ldap.url()
        );
        directory.write("tieline.toml", &settings);
        let hr = Hr::open(directory.path("hr.db")).unwrap();
        for number in 1..=person_count {
            hr.hire(number, "Ana", &format!("Ruiz{number}"), &format!("r{number}@harbor.test")).unwrap();
        }
        let site = Self { directory, hr, ldap };
        site.synchronize();
        site
    }

    fn synchronize(&self) {
        self.directory.text("run hr-extract");
        self.directory.text("run directory-import");
    }

    fn set_value(&self, login: &str, name: &str, value: Option<&str>) {
        self.ldap.edit_entry(&format_dn(login), |entry| {
            entry.attributes.remove(name);
            entry.attributes.extend(value.map(|value| (name.into(), vec![value.into()])));
        });
    }

    fn get_values(&self, login: &str, name: &str) -> Vec<String> {
        let entries = self.ldap.list_entries();
        entries.iter().find(|entry| entry.dn == format_dn(login)).unwrap().get_values(name).to_vec()
    }

    fn add_entry(&self, login: &str, name: &str, value: &str) {
        let values = [("objectClass", "person"), ("uid", login), ("cn", login), ("sn", login), (name, value)];
        self.ldap.put_entry(&format_dn(login), &values);
    }

    /// Runs a command with `--json`, and expects `status`.
    #[track_caller]
    fn run_json(&self, status: i32, arguments: &str) -> Value {
        serde_json::from_str(&self.directory.exits(status, &format!("--json {arguments}")).0).unwrap()
    }

    /// Returns the kind and the employee of each finding.
    fn list_findings(&self) -> Vec<String> {
        let format_finding = |finding: &Value| format!("{} {}", finding["kind"], finding["employee"]).replace('"', "");
        self.run_json(1, "reconcile")["findings"].as_array().unwrap().iter().map(format_finding).collect()
    }
}

#[test]
fn a_directory_that_equals_hr_has_no_findings_across_pages() {
    let site = Site::load(1100);
    site.hr.terminate(1).unwrap();
    site.synchronize();
    site.add_entry("backup", "description", "a service account");
    let expected = json!({ "people": 1100, "entries": 1101, "findings": [], "repair": null });
    assert_eq!(site.run_json(0, "reconcile"), expected);
    assert!(!site.directory.contents().keys().any(|path| path.to_string_lossy().contains("staged/reconcile/")));
}

#[test]
fn every_kind_of_difference_is_found_and_a_repair_touches_only_what_hr_decides() {
    let site = Site::load(40);
    site.hr.terminate(1).unwrap();
    site.synchronize();
    site.set_value("r1", "pwdaccountlockedtime", None);
    site.set_value("r2", "sn", Some("Tan"));
    site.ldap.edit_entry(&format_dn("r3"), |entry| entry.attributes.clear());
    site.set_value("r4", "employeenumber", Some("00004"));
    site.add_entry("second5", "mail", "R5@harbor.test");
    site.add_entry("second6", "employeeNumber", "6");
    site.set_value("r7", "pwdaccountlockedtime", Some("000001010000Z"));
    site.add_entry("stranger", "employeeNumber", "900");
    let entries = site.ldap.list_entries();

    let unrepairable = ["orphan 900", "duplicate 4", "duplicate 5", "duplicate 6", "duplicate 6"];
    let expected = [&["enabled-leaver 1"][..], &unrepairable, &["missing 3", "missing 4", "drift 2", "disabled 7"]];
    assert_eq!(site.list_findings(), expected.concat());
    assert_says(&site.directory.exits(1, "reconcile").0, "differs in sn");
    assert_eq!(site.ldap.list_entries(), entries);

    assert_eq!(site.run_json(0, "reconcile --repair")["repair"]["outcome"], "done");
    assert_eq!(site.list_findings(), [&unrepairable[..], &["missing 4", "disabled 7"]].concat());
    assert_eq!(site.get_values("r1", "pwdAccountLockedTime"), ["000001010000Z"]);
    assert_eq!([site.get_values("r2", "sn"), site.get_values("r3", "sn")], [["Ruiz2"], ["Ruiz3"]]);
    assert_says(&site.directory.text("audit"), "reconcile --repair");
}

#[test]
fn a_size_limit_hides_no_entry() {
    let site = Site::load(30);
    site.set_value("r9", "sn", Some("Tan"));
    site.ldap.set_size_limit(10);
    assert_eq!(site.list_findings(), ["drift 9"]);
}

#[test]
fn a_leaver_who_was_added_to_a_group_again_is_found_and_removed() {
    let site = Site::load(5);
    site.directory.edit(
        "tieline.toml",
        "[directory.leavers]",
        "[directory.leavers]\nremove_groups = true\nmax_percent = 100",
    );
    (1..=3).for_each(|number| site.hr.terminate(number).unwrap());
    site.synchronize();
    let (group, [leaver, colleague]) = ("cn=dispatch,ou=groups,dc=example,dc=com", ["r2", "r4"].map(format_dn));
    let values = [("objectClass", "groupOfNames"), ("cn", "dispatch"), ("member", &leaver), ("member", &colleague)];
    site.ldap.put_entry(group, &values);
    assert_eq!(site.list_findings(), ["enabled-leaver 2"]);
    site.directory.text("reconcile --repair");
    assert_eq!(
        site.ldap.list_entries().iter().find(|entry| entry.dn == group).unwrap().get_values("member"),
        [colleague]
    );
}

#[test]
fn a_repair_that_disables_many_people_waits_for_approval() {
    let site = Site::load(20);
    (1..=10).for_each(|number| site.hr.terminate(number).unwrap());
    assert_eq!(site.run_json(1, "reconcile --repair")["repair"]["outcome"], "parked");
    assert_says(&site.directory.text("parked list"), "needs-approval");
    assert_eq!(site.list_findings().len(), 10);
}

#[test]
fn a_truncated_search_or_an_unreadable_hr_table_is_an_error_and_not_a_finding() {
    let site = Site::load(4);
    let mut is_bind = true;
    site.ldap.set_faults(move || (!std::mem::take(&mut is_bind)).then_some(LdapFault::FailAfterEffect(3)));
    assert_says(&site.directory.exits(1, "reconcile").1, "LDAP result 3");
    site.ldap.set_faults(|| None);
    site.hr.execute("DROP TABLE per_addresses").unwrap();
    assert_says(&site.directory.exits(1, "reconcile").1, "hr-extract failed");
}

#[test]
fn resend_restores_one_entry_and_no_other() {
    let site = Site::load(2);
    ["r1", "r2"].into_iter().for_each(|login| site.set_value(login, "sn", Some("Tan")));
    let expected = json!({ "employee": "1", "directory": { "outcome": "done" }, "clairvia": { "outcome": "off" } });
    assert_eq!(site.run_json(0, "resend 1"), expected);
    assert_eq!([site.get_values("r1", "sn"), site.get_values("r2", "sn")], [["Ruiz1"], ["Tan"]]);
    assert_eq!(site.run_json(1, "resend 3")["directory"]["outcome"], "unknown-person");
    assert_says(&site.directory.text("audit"), "resend 1");
}

#[test]
fn resend_reaches_clairvia_during_a_directory_outage_and_the_directory_after_it() {
    let site = Site::load(1);
    site.directory.edit("tieline.toml", "[hr]", "[clairvia]\n[hr]");
    site.directory.write("enrolment.csv", &enrolment(["1"]));
    site.directory.write("person.xml", &Kind::Person.change(Row::person("1", &[("A", "2001-01-01", "Ruiz1")])));
    for command in ["drop enrolment.csv person.xml", "run clairvia-sync"] {
        site.directory.text(command);
    }
    let count_messages = || {
        let files = site.directory.contents().into_iter();
        let outbox = files.filter(|(path, _)| path.to_string_lossy().contains("outbox/clairvia/"));
        outbox.filter(|(_, content)| String::from_utf8_lossy(content).contains("Ruiz1")).count()
    };
    let message_count = count_messages();
    site.set_value("r1", "sn", Some("Tan"));
    site.ldap.set_faults(|| Some(LdapFault::Refuse(52)));

    let result = site.run_json(1, "resend 1");
    assert_eq!([&result["directory"]["outcome"], &result["clairvia"]["outcome"]], ["waiting", "done"]);
    assert_eq!(count_messages(), message_count + 1);
    site.ldap.set_faults(|| None);
    site.directory.text("run directory-import");
    assert_eq!(site.get_values("r1", "sn"), ["Ruiz1"]);
}
