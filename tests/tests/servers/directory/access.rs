//! Passwords, locks, groups and containers that HR's rows must not disturb.

use std::time::Duration;

use tieline_shared::hr::change::EmployeeTraceEvent;
use tieline_shared::hr::directory::dat;

use super::{FLOW, LOCK_AND_MOVE, MAPPING, Site, person};

const DN: &str = "uid=ruiz,ou=people,dc=example,dc=com";

impl Site {
    async fn import_extract(&self, records: &str) {
        self.harness.platform().clock.advance(Duration::from_mins(1));
        self.harness.put(&format!("inbox/hr/{}", dat::generate_extract_name(self.harness.now())), records).await;
        self.work().await;
    }

    /// Puts `ruiz` in a group of each class.
    fn add_groups(&self) {
        let groups = [
            format!("cn=a,dc=example,dc=com\nobjectClass: groupOfNames\nmember: {DN}"),
            format!("cn=b,dc=example,dc=com\nobjectClass: groupOfUniqueNames\nuniqueMember: {DN}"),
            "cn=c,dc=example,dc=com\nobjectClass: posixGroup\ngidNumber: 5\nmemberUid: ruiz".into(),
        ];
        self.slapd.apply(&groups.map(|group| format!("dn: {group}\n\n")).concat()).unwrap();
    }

    async fn count_groups(&self, uid: &str, container: &str) -> usize {
        let dn = format!("uid={uid},ou={container},dc=example,dc=com");
        self.count(&format!("(|(member={dn})(uniqueMember={dn})(memberUid={uid}))")).await
    }
}

#[tokio::test]
async fn a_mapped_password_is_set_only_at_creation() {
    let mut site = Site::new("");
    let rule = "AttributeRules\nEmployeeNumber: : : :userPassword: :person:'initial'\n";
    site.harness.write("hr.map", &MAPPING.replace("AttributeRules\n", rule));
    site.import(&person(1, "Ruiz", "EMP")).await;
    assert_eq!(site.entry(1).await.attrs["userPassword"], ["initial"]);
    site.slapd.apply(&format!("dn: {DN}\nchangetype: modify\nreplace: userPassword\nuserPassword: chosen\n")).unwrap();
    site.import("EmployeeNumber: 1\nCity: Cove\n").await;
    let entry = site.entry(1).await;
    assert_eq!([&entry.attrs["userPassword"], &entry.attrs["l"]], [&["chosen"], &["Cove"]]);
}

#[tokio::test]
async fn a_lock_from_a_dropped_file_holds_until_the_type_in_hr_turns_active() {
    let mut site = Site::new(LOCK_AND_MOVE);
    site.import_extract(&person(1, "Ruiz", "EMP")).await;
    site.harness.platform().clock.advance(Duration::from_mins(1));
    site.import("EmployeeNumber: 1\nPersonTypeName: EX_EMP\n").await;
    for (person_type, locked_count) in [("EMP", 1), ("EX_EMP", 1), ("EMP", 0)] {
        site.import_extract(&person(1, "Ruiz", person_type)).await;
        assert_eq!(site.count("(description=left)").await, locked_count, "{person_type}");
    }
}

#[tokio::test]
async fn groups_follow_a_rename_and_a_move_without_referential_integrity() {
    let mut site = Site::new(LOCK_AND_MOVE);
    site.import(&person(1, "Ruiz", "EMP")).await;
    site.add_groups();
    site.import(&person(1, "Tan", "EMP")).await;
    assert_eq!((site.count_groups("ruiz", "people").await, site.count_groups("tan", "people").await), (0, 3));
    site.import(&person(1, "Tan", "EX_EMP")).await;
    assert_eq!(site.count_groups("tan", "former").await, 3);
}

#[tokio::test]
async fn a_leaver_loses_every_group_and_the_trace_lists_them() {
    for rule in ["delete = true", "set = { userPassword = '' }\nremove_groups = true"] {
        let mut site = Site::new(rule);
        site.import(&person(1, "Ruiz", "EMP")).await;
        site.add_groups();
        site.import(&person(1, "Ruiz", "EX_EMP")).await;
        site.import(&person(1, "Ruiz", "EMP")).await;
        assert_eq!(site.count_groups("ruiz", "people").await, 0, "{rule}");
        let trace = format!("{:?}", EmployeeTraceEvent::all(site.harness.platform(), "1").await.unwrap());
        assert!(["cn=a,", "cn=b,", "cn=c,"].iter().all(|group| trace.contains(group)), "{trace}");
    }
}

#[tokio::test]
async fn an_entry_stays_where_an_administrator_moved_it() {
    let mut site = Site::new(LOCK_AND_MOVE);
    site.import(&person(1, "Ruiz", "EMP")).await;
    let container = "ou=night,ou=people,dc=example,dc=com";
    site.slapd.apply(&format!("dn: {container}\nobjectClass: organizationalUnit\n")).unwrap();
    let ldif = format!("dn: {DN}\nchangetype: modrdn\nnewrdn: uid=ruiz\ndeleteoldrdn: 1\nnewsuperior: {container}\n");
    site.slapd.apply(&ldif).unwrap();
    site.import(&person(1, "Ruiz", "EMP").replace("Ana", "Eva")).await;
    assert_eq!(site.entry(1).await.dn, format!("uid=ruiz,{container}"));
    site.import(&person(1, "Ruiz", "EX_EMP")).await;
    site.import(&person(1, "Tan", "EMP")).await;
    assert_eq!(site.entry(1).await.dn, format!("uid=tan,{container}"));
}

#[tokio::test]
async fn a_second_person_with_the_same_number_is_parked() {
    let mut site = Site::new(LOCK_AND_MOVE);
    for (person_id, last_name, person_type) in [(1, "Ruiz", "EMP"), (2, "Tan", "EMP"), (2, "Tan", "EX_EMP")] {
        site.import(&format!("PersonId: {person_id}\n{}", person(77, last_name, person_type))).await;
    }
    assert_eq!(site.entry(77).await.dn, DN);
    assert_eq!(site.harness.format_counts(FLOW).await, "3 in: 1 done, 2 parked:duplicate-number");
}
