//! Which rows wait for approval, and which go on beside them.

use std::time::Duration;

use serde_json::json;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::servers::Slapd;

use super::{FLOW, LOCK_AND_MOVE, Site, people, person};

const LEFT: &str = "(description=left)";

fn format_entry(uid: &str, attributes: &str) -> String {
    format!("dn: uid={uid},ou=people,dc=example,dc=com\nobjectClass: inetOrgPerson\ncn: x\nsn: x\n{attributes}\n\n")
}

#[tokio::test]
async fn only_the_suspect_rows_wait_and_a_lone_termination_or_a_hire_goes() {
    let mut site = Site::new(LOCK_AND_MOVE);
    site.import(&people(0..100, "EMP")).await;
    site.import(&(people(0..20, "EX_EMP") + &people(100..101, "EMP"))).await;
    site.import(&(people(50..51, "EX_EMP") + &people(101..102, "EMP"))).await;
    assert_eq!((site.count(LEFT).await, site.count("(sn=*)").await), (1, 102));
    assert_eq!(site.harness.format_counts(FLOW).await, "123 in: 103 done, 20 parked:needs-approval");
    let requests = site.list_requests().await;
    assert!(requests.len() == 1 && requests[0].contains("uid=name19,ou=former"), "{requests:?}");
    assert!(!site.harness.mail().await.concat().contains("name19"));

    site.harness.platform().clock.advance(Duration::from_hours(24 * 400));
    assert_eq!(site.harness.replay(FLOW).await.error, None);
    assert_eq!(site.count(LEFT).await, 1);
    site.approve().await;
    assert_eq!(site.count(LEFT).await, 21);
    assert_eq!(site.harness.format_counts(FLOW).await, "123 in: 123 done");
    assert_eq!(site.list_requests().await.len(), 0);
}

#[tokio::test]
async fn mass_renames_and_clears_wait_and_a_discard_rejects_every_row() {
    for value in ["new", ""] {
        let mut site = Site::new(LOCK_AND_MOVE);
        site.import(&people(0..20, "EMP")).await;
        let build_row = |number| match value {
            "" => format!("EmployeeNumber: {number}\nFirstName:\n\n"),
            _ => format!("EmployeeNumber: {number}\nEMail: {value}{number}@harbor.test\n\n"),
        };
        site.import(&((0..19).map(build_row).collect::<String>() + &people(19..20, "EX_EMP"))).await;
        assert_eq!((site.count("(&(uid=name*)(givenName=Ana))").await, site.count(LEFT).await), (20, 1));
        let request = site.harness.list_parked(FLOW, ParkedStore::Parked).await.remove(0);
        assert_eq!(site.harness.invoke(FLOW, json!({ "discard": [request.id] })).await.error, None);
        assert_eq!(site.harness.format_counts(FLOW).await, "40 in: 21 done, 19 skipped:discarded");
    }
}

#[tokio::test]
async fn small_files_add_up_over_24_hours() {
    let mut site = Site::new(LOCK_AND_MOVE);
    site.import(&people(0..100, "EMP")).await;
    for start in [0, 6, 12, 18, 24] {
        site.import(&people(start..start + 6, "EX_EMP")).await;
        site.harness.platform().clock.advance(Duration::from_hours(5));
    }
    assert_eq!(site.count(LEFT).await, 6);
    site.import(&people(30..36, "EX_EMP")).await;
    assert_eq!(site.count(LEFT).await, 12);
}

#[tokio::test]
async fn a_name_that_somebody_gave_up_goes_to_a_newcomer_only_with_approval() {
    let (leaver, renamed) = (person(1, "Smith", "EX_EMP"), person(1, "Tan", "EMP"));
    for (rule, row) in [(LOCK_AND_MOVE, &leaver), ("delete = true", &leaver), ("", &renamed)] {
        let mut site = Site::new(rule);
        site.import(&person(1, "Smith", "EMP")).await;
        site.import(&person(2, "Smith", "EMP")).await;
        site.import(row).await;
        assert_eq!(site.harness.replay(FLOW).await.error, None);
        assert_eq!((site.count("(employeeNumber=2)").await, site.list_requests().await.len()), (0, 1), "{rule}");
        site.approve().await;
        site.import(&person(1, "Smith", "EMP")).await;
        assert_eq!(site.count("(&(uid=smith)(!(description=left)))").await, 1);
        assert_eq!(site.entry(2).await.dn, "uid=smith,ou=people,dc=example,dc=com");
    }
}

#[tokio::test]
async fn a_first_load_changes_no_existing_entry_until_its_diff_is_approved() {
    let mut site = Site::new(LOCK_AND_MOVE);
    site.harness.edit_settings("mapping =", "fallback_match_attributes = ['mail']\nmapping =");
    let entries = [
        format_entry("old1", "employeeNumber: 1\nmail: alias@harbor.test"),
        format_entry("old2", "mail: name2@harbor.test"),
        format_entry("old3", "employeeNumber: 00003"),
        format_entry("old4", "employeeNumber: 4"),
        format_entry("old5", "mail: name5@harbor.test"),
        format_entry("old6", "mail: other@harbor.test"),
    ];
    site.slapd.apply(&entries.concat()).unwrap();
    let versions = site.slapd.versions().await.unwrap();
    site.import(&(people(0..4, "EMP") + &people(4..7, "EX_EMP"))).await;
    let new_versions = site.slapd.versions().await.unwrap();
    assert!(new_versions.len() == 7 && versions.iter().all(|version| new_versions.contains(version)));
    assert_eq!(site.harness.format_counts(FLOW).await, "7 in: 1 done, 6 parked:needs-approval");
    let requests = site.list_requests().await.concat();
    for expected in ["alias@harbor.test", "old2", "00003", "old4", "old5", "no entry"] {
        assert!(requests.contains(expected), "{expected}: {requests}");
    }

    site.approve().await;
    assert_eq!(site.harness.format_counts(FLOW).await, "7 in: 6 done, 1 skipped:leaver-without-entry");
    assert_eq!((site.count("(sn=*)").await, site.count("(uid=name*)").await, site.count(LEFT).await), (7, 4, 2));
    assert_eq!(site.entry(5).await.dn, "uid=old5,ou=former,dc=example,dc=com");
    site.import("EmployeeNumber: 3\nCity: Cove\n").await;
    assert_eq!(site.entry(3).await.attrs["l"], ["Cove"]);
}

#[tokio::test]
async fn a_size_limit_neither_shrinks_the_population_nor_stops_a_lookup() {
    let slapd = Slapd::start_with("dbnosync\nsizelimit 50\naccess to * by users write by * auth\n").unwrap();
    let account = format_entry("hr", &format!("userPassword: {}", tieline_sandbox::PASSWORD));
    let entries = (0..600).map(|number| format_entry(&format!("name{number}"), &format!("employeeNumber: {number}")));
    slapd.apply(&(account + &entries.collect::<String>())).unwrap();
    let mut site = Site::with_server(slapd, LOCK_AND_MOVE);
    site.harness.edit_settings("cn=admin", "uid=hr,ou=people");
    site.import(&people(0..55, "EX_EMP")).await;
    assert_eq!(site.count(LEFT).await, 55);
}
