//! One person from hire to rehire, with the starter's mapping and leaver rule for each kind of server.

use ldap3::{Ldap, LdapConnAsync, Mod, Scope, SearchEntry};
use serde_json::json;
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::{Samba, Slapd};

use super::{FLOW, MAPPING, Site, person};

const ACTIVE_DIRECTORY_MAPPING: &str = include_str!("../../../../cli/starter/hr-active-directory.map");
const STARTER_SETTINGS: &str = include_str!("../../../../cli/starter/tieline.toml");
const PASSWORD: &str = "First-Passw0rd";
const GROUP: &str = "cn=dispatch,dc=example,dc=com";

struct Scenario {
    harness: TestHarness,
    ldap: Ldap,
    url: String,
    file_count: u32,
}

/// Returns the starter's `[directory.leavers]`, with the `set` line for `lock_attribute`.
fn get_starter_rule(lock_attribute: &str) -> String {
    let lines = STARTER_SETTINGS.lines().skip_while(|line| !line.contains("[directory.leavers]"));
    let lines = lines.take_while(|line| !line.is_empty()).map(|line| line.trim_start_matches(['#', ' ']));
    lines.filter(|line| !line.starts_with("set") || line.contains(lock_attribute)).collect::<Vec<_>>().join("\n")
}

impl Scenario {
    fn new(ldap: Ldap, url: &str, settings: &str, mapping: &str) -> Self {
        let mut harness = TestHarness::default();
        harness.write("samba-password.txt", Samba::PASSWORD);
        // A transfer moves the entry to its office's container.
        let mapping = mapping.replace("=%,ou=people", "=%,ou=%,ou=people");
        harness.write("hr.map", &mapping.replace("AttributeRules\n", "AttributeRules\nOffice: : : :ou: :\n"));
        harness.edit_settings("[http]", &format!("{settings}\n[http]"));
        Self { harness, ldap, url: url.into(), file_count: 0 }
    }

    async fn import(&mut self, last_name: &str, office: &str, person_type: &str) {
        self.file_count += 1;
        let record = format!("Office: {office}\n{}", person(7, last_name, person_type));
        self.harness.put(&format!("inbox/hr/{}.dat", self.file_count), record).await;
        assert_eq!(self.harness.run(FLOW).await.error, None);
    }

    async fn search(&mut self, filter: &str) -> SearchEntry {
        let result = self.ldap.search("dc=example,dc=com", Scope::Subtree, filter, ["*"]).await.unwrap();
        let mut entries = result.success().unwrap().0;
        assert_eq!(entries.len(), 1, "{}", self.harness.format_counts(FLOW).await);
        SearchEntry::construct(entries.remove(0))
    }

    async fn replace(&mut self, attribute: &str, value: &[u8]) {
        let dn = self.search("(employeeNumber=7)").await.dn;
        let changes = vec![Mod::Replace(attribute.as_bytes(), [value].into())];
        self.ldap.modify(&dn, changes).await.unwrap().success().unwrap();
    }

    async fn hire(&mut self) {
        for office in ["north", "south"] {
            let attributes = vec![("objectClass", ["organizationalUnit"].into())];
            let dn = format!("ou={office},ou=people,dc=example,dc=com");
            self.ldap.add(&dn, attributes).await.unwrap().success().unwrap();
        }
        self.import("Ruiz", "north", "EMP").await;
        self.assert_access("ruiz,ou=north,ou=people", false, false).await;
    }

    /// Asserts the entry's DN, whether [`PASSWORD`] binds, and whether the entry is the group's only person.
    async fn assert_access(&mut self, expected_dn: &str, can_bind: bool, is_member: bool) {
        let dn = self.search("(employeeNumber=7)").await.dn.to_lowercase();
        let counts = self.harness.format_counts(FLOW).await;
        assert!(dn.ends_with(&format!("={expected_dn},dc=example,dc=com")), "{dn}; {counts}");
        let (connection, mut ldap) = LdapConnAsync::new(&self.url).await.unwrap();
        tokio::spawn(connection.drive());
        assert_eq!(ldap.simple_bind(&dn, PASSWORD).await.unwrap().rc, if can_bind { 0 } else { 49 }, "{dn}");
        let groups = self.ldap.search("dc=example,dc=com", Scope::Subtree, "(cn=dispatch)", ["member"]).await.unwrap();
        let members = groups.0.into_iter().filter_map(|group| SearchEntry::construct(group).attrs.remove("member"));
        let members: Vec<_> = members.flatten().map(|dn| dn.to_lowercase()).filter(|dn| dn != GROUP).collect();
        assert_eq!(members, Vec::from_iter(is_member.then_some(dn)));
    }

    /// Follows the hired person, who has a password, up to the rehire.
    async fn run_until_rehire(&mut self, group_class: &str) {
        let dn = self.search("(employeeNumber=7)").await.dn;
        let attributes = vec![("objectClass", [group_class].into()), ("member", [dn.as_str()].into())];
        self.ldap.add(GROUP, attributes).await.unwrap().success().unwrap();
        self.assert_access("ruiz,ou=north,ou=people", true, true).await;
        for (office, person_type, expected_dn, has_access) in [
            ("north", "EMP", "tan,ou=north,ou=people", true),
            ("south", "EMP", "tan,ou=south,ou=people", true),
            ("south", "EX_EMP", "tan,ou=former", false),
            ("south", "EX_EMP_APL", "tan,ou=former", false),
        ] {
            self.import("Tan", office, person_type).await;
            self.assert_access(expected_dn, has_access, has_access).await;
        }
        self.import("Tan", "north", "EMP").await;
        assert_eq!(self.harness.format_counts(FLOW).await, "6 in: 5 done, 1 skipped:unchanged");
    }
}

async fn probe_directory(harness: &TestHarness) -> Option<String> {
    harness.invoke(FLOW, json!({ "probe": true })).await.probes.remove(0).error
}

#[tokio::test]
async fn access_follows_employment_on_openldap() {
    let slapd = Slapd::start(false).unwrap();
    let settings = slapd.settings() + &get_starter_rule("userPassword");
    let mut scenario = Scenario::new(slapd.connect().await.unwrap(), &slapd.url, &settings, MAPPING);
    assert_eq!(probe_directory(&scenario.harness).await, None);
    scenario.hire().await;
    scenario.replace("userPassword", PASSWORD.as_bytes()).await;
    scenario.run_until_rehire("groupOfNames").await;
    scenario.assert_access("tan,ou=north,ou=people", false, false).await;
    scenario.replace("userPassword", PASSWORD.as_bytes()).await;
    scenario.assert_access("tan,ou=north,ou=people", true, false).await;
}

#[tokio::test]
async fn access_follows_employment_on_active_directory() {
    let samba = Samba::start().await.unwrap();
    let settings = samba.format_settings() + &get_starter_rule("userAccountControl");
    let mut scenario = Scenario::new(samba.connect().await.unwrap(), &samba.url, &settings, ACTIVE_DIRECTORY_MAPPING);
    assert_eq!(probe_directory(&scenario.harness).await, None);
    scenario.hire().await;
    let password: Vec<u8> = format!("\"{PASSWORD}\"").encode_utf16().flat_map(u16::to_le_bytes).collect();
    scenario.replace("unicodePwd", &password).await;
    // A normal account whose password never expires.
    scenario.replace("userAccountControl", b"66048").await;
    scenario.run_until_rehire("group").await;
    scenario.assert_access("tan,ou=north,ou=people", true, false).await;
    assert_eq!(scenario.search("(employeeNumber=7)").await.attrs["userAccountControl"], ["66048"]);
    scenario.import("Tan", "north", "EX_EMP").await;
    assert_eq!(scenario.search("(employeeNumber=7)").await.attrs["userAccountControl"], ["66050"]);

    scenario.import("Tan", "north", "EMP").await;
    scenario.harness.edit_settings("userAccountControl = \"514\"", "userPassword = \"\"");
    assert!(probe_directory(&scenario.harness).await.unwrap().contains("userAccountControl"));
    scenario.import("Tan", "north", "EX_EMP").await;
    assert!(scenario.harness.format_counts(FLOW).await.ends_with("1 parked:no-leaver-rule"));
}

#[tokio::test]
async fn the_connection_check_refuses_a_rule_that_leaves_openldap_accounts_enabled() {
    for rule in [
        "",
        "move_to = 'ou=former,dc=example,dc=com'",
        "set = { userAccountControl = '514' }",
        // The server has no `ppolicy` overlay.
        "set = { pwdAccountLockedTime = '000001010000Z' }",
    ] {
        assert!(probe_directory(&Site::new(rule).harness).await.unwrap().contains("userPassword"), "{rule}");
    }
}
