//! Hires, renames, terminations and rehires, from HR's tables to an LDAP server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use fastrand::Rng;
use jiff::ToSpan;
use tieline_sandbox::ldap::{ADMIN_DN, Entry, LdapFault};
use tieline_sandbox::{Hr, Ldap, Server};
use tieline_shared::runtime::settings::SETTINGS_FILE;

use super::Scenario;
use super::fault_injector::FaultInjector;
use super::privacy::MARKER;
use super::table::{DatabaseFault, SourceTable};
use crate::harness::TestHarness;

const PERSON_COUNT: u32 = 4;
const PEOPLE: &str = "ou=people,dc=example,dc=com";
const FORMER: &str = "ou=former,dc=example,dc=com";
const GROUP: &str = "cn=dispatch,ou=groups,dc=example,dc=com";
const LOCK_ATTRIBUTE: &str = "pwdAccountLockedTime";
const LOCK_VALUE: &str = "000001010000Z";

/// What HR says of a person once every dated change has taken effect.
#[derive(Default)]
struct Person {
    name_version: u32,
    login_version: u32,
    has_left: bool,
    /// Set by a termination that takes effect on a later day, after which the person gets no further change.
    is_final: bool,
    /// Whether the person was ever terminated, which may have removed them from `GROUP`.
    was_terminated: bool,
    was_added_to_group: bool,
}

impl Person {
    fn format_last_name(&self, number: u32) -> String {
        format!("{MARKER}x{number}x{}", self.name_version)
    }

    fn format_login(&self, number: u32) -> String {
        format!("{MARKER}{number}v{}", self.login_version)
    }

    fn format_mail(&self, number: u32) -> String {
        self.format_login(number) + "@harbor.test"
    }
}

pub struct Workforce {
    hr: Hr,
    ldap: Ldap,
    people: BTreeMap<u32, Person>,
}

impl Workforce {
    /// With `loses_writes`, the server acknowledges some writes without applying them, and has no other fault.
    pub fn new(harness: &mut TestHarness, fault_injector: &Arc<FaultInjector>, loses_writes: bool) -> Result<Self> {
        let (hr, ldap) = (Hr::open(harness.folder().join("hr.db"))?.with_clock(harness.options().now), Ldap::start()?);
        harness.write("hr.map", include_str!("../../../cli/starter/hr.map"));
        harness.write("hr.cfg", include_str!("../../../cli/starter/hr.cfg"));
        let settings = format!(
            "[hr]\ndatabase = 'sqlite:hr.db'\nconfig = 'hr.cfg'\n\
             [directory]\nurl = '{}'\nbind_dn = '{ADMIN_DN}'\npassword = 'file:password.txt'\nmapping = 'hr.map'\n\
             [directory.leavers]\nset = {{ {LOCK_ATTRIBUTE} = '{LOCK_VALUE}' }}\nmove_to = '{FORMER}'\nremove_groups = true\nmax_percent = 100",
            ldap.url()
        );
        harness.write(SETTINGS_FILE, &settings);
        ldap.put_entry(GROUP, &[("objectClass", "groupOfNames"), ("cn", "dispatch"), ("member", ADMIN_DN)]);
        if loses_writes {
            let mut rng = Rng::with_seed(1);
            ldap.set_faults(move || (rng.u8(..4) == 0).then_some(LdapFault::IgnoreWrite));
        } else {
            fault_injector.attach_to_ldap(&ldap);
        }
        Ok(Self { hr, ldap, people: BTreeMap::new() })
    }

    /// Adds each new entry to `GROUP`, as an administrator would.
    fn add_new_members(&mut self) {
        let entries = self.ldap.list_entries();
        for (number, person) in self.people.iter_mut().filter(|(_, it)| !it.was_added_to_group && !it.was_terminated) {
            let dn = format!("uid={},{PEOPLE}", person.format_login(*number));
            if entries.iter().any(|entry| entry.dn == dn) {
                person.was_added_to_group = true;
                self.ldap.edit_entry(GROUP, |group| group.attributes.entry("member".into()).or_default().push(dn));
            }
        }
    }

    fn change_person(&mut self, harness: &TestHarness, number: u32, rng: &mut Rng) -> Result<()> {
        let (hr, is_new) = (&self.hr, !self.people.contains_key(&number));
        let person = self.people.entry(number).or_default();
        match rng.u8(..12) {
            _ if person.is_final => return Ok(()),
            _ if is_new => hr.hire(number, MARKER, &person.format_last_name(number), &person.format_mail(number))?,
            0 if !person.has_left => {
                (person.has_left, person.is_final) = (true, true);
                hr.terminate_on(hr.today() + 1.day(), number)?;
            }
            0..6 => {
                person.has_left = !person.has_left;
                if person.has_left { hr.terminate(number) } else { hr.rehire(number) }?;
            }
            _ => {
                person.name_version += 1;
                person.login_version += u32::from(rng.bool());
                hr.rename(number, &person.format_last_name(number), &person.format_mail(number))?;
            }
        }
        person.was_terminated |= person.has_left;
        // The transaction was open for up to three days, so its update time is behind rows that were already read.
        if rng.u8(..5) == 0 {
            let updated = (harness.now() - Duration::from_mins(rng.u64(..3 * 24 * 60))).strftime("%F %T");
            hr.execute(&format!("UPDATE per_people_f SET last_update_date = '{updated}' WHERE person_id = {number}"))?;
        }
        Ok(())
    }
}

fn verify_entry(number: u32, person: &Person, entry: &Entry) -> Result<()> {
    let is_locked = entry.get_values(LOCK_ATTRIBUTE) == [LOCK_VALUE];
    if person.has_left {
        ensure!(is_locked, "leaver {number} is enabled: {entry:?}");
        ensure!(entry.dn.ends_with(FORMER), "leaver {number} was not moved: {entry:?}");
        return Ok(());
    }
    let (login, last_name) = (person.format_login(number), person.format_last_name(number));
    let expected = [
        ("cn", format!("{MARKER} {last_name}")),
        ("sn", last_name),
        ("mail", person.format_mail(number)),
        ("uid", login.clone()),
    ];
    let has_values = expected.iter().all(|(name, value)| entry.get_values(name) == [value.as_str()]);
    ensure!(
        has_values && !is_locked && entry.dn == format!("uid={login},{PEOPLE}"),
        "the entry of employee {number} differs from HR: {entry:?}, expected {expected:?}"
    );
    Ok(())
}

#[async_trait(?Send)]
impl Scenario for Workforce {
    fn functions(&self) -> &'static [&'static str] {
        &["hr-extract", "hr-extract", "directory-import", "directory-import", "watchdog"]
    }

    fn servers<'a>(&'a self, _: &'a TestHarness) -> Vec<&'a Server> {
        Vec::new()
    }

    fn source_table(&self) -> Option<SourceTable> {
        Some(SourceTable { file: "hr.db", name: "per_people_f", faults: &[DatabaseFault::MissingTable] })
    }

    async fn generate_input(&mut self, harness: &TestHarness, rng: &mut Rng) -> Result<Vec<String>> {
        harness.platform().clock.advance(Duration::from_mins(if rng.u8(..8) == 0 { 8 * 60 } else { rng.u64(..20) }));
        self.add_new_members();
        for _ in 0..rng.u8(2..5) {
            self.change_person(harness, rng.u32(1..=PERSON_COUNT), rng)?;
        }
        Ok(Vec::new())
    }

    /// Lets dated terminations take effect, and the daily pass run.
    async fn generate_final_input(&mut self, harness: &TestHarness) -> Result<()> {
        harness.platform().clock.advance(Duration::from_hours(25));
        Ok(())
    }

    async fn verify_end_state(&self, _: &TestHarness) -> Result<()> {
        let mut entries = self.ldap.list_entries();
        let mut members: Vec<String> = entries.iter().flat_map(|entry| entry.get_values("member")).cloned().collect();
        entries.retain(|entry| entry.dn.starts_with("uid="));
        for (&number, person) in &self.people {
            let has_number = |entry: &mut Entry| entry.get_values("employeeNumber") == [number.to_string()];
            match &entries.extract_if(.., has_number).collect::<Vec<_>>()[..] {
                // They left before any extract saw them active.
                [] if person.has_left => {}
                [entry] => verify_entry(number, person, entry)?,
                found => bail!("employee {number} has {} entries: {found:?}", found.len()),
            }
        }
        ensure!(entries.is_empty(), "entries belong to nobody in HR: {entries:?}");

        for (&number, person) in self.people.iter().filter(|(_, person)| !person.has_left) {
            let dn = format!("uid={},{PEOPLE}", person.format_login(number));
            let is_member = members.extract_if(.., |member| *member == dn).count() > 0;
            ensure!(is_member || !person.was_added_to_group || person.was_terminated, "{dn} lost its group");
        }
        ensure!(members == [ADMIN_DN], "the group has a leaver or a dangling member: {members:?}");
        Ok(())
    }
}
