//! Remembers who last had each DN and login, because other systems still grant access to a name that was given up.

use std::collections::{BTreeSet, HashMap};

use tieline_shared::hr::directory::attribute::fold_value;
use tieline_shared::hr::directory::dn;
use tieline_shared::ledger::id;
use tieline_shared::platform::{Condition, Key, Write};
use tieline_shared::runtime::{Result, Run};

use crate::attributes::LOGINS;
use crate::entry::{Entry, apply_changes};
use crate::plan::Plan;
use crate::sync_state::{build_sharded_key, build_write, read_all};

fn list_names(entry: Option<&Entry>) -> BTreeSet<String> {
    let Some(entry) = entry else { return BTreeSet::new() };
    let logins = LOGINS.iter().flat_map(|name| entry.values(name)).map(|value| format!("login {}", fold_value(value)));
    logins.chain([dn::normalize(&entry.dn)]).collect()
}

fn build_key(name: &str) -> Key {
    build_sharded_key("directory/reserved-names", name)
}

fn digest_person(person: &str) -> String {
    id::digest(32, [person])
}

/// The names that a plan takes and gives up.
#[derive(Default)]
pub struct NameChanges {
    pub acquired: Vec<String>,
    pub released: Vec<String>,
}

impl NameChanges {
    pub fn of(entry: Option<&Entry>, plan: &Plan) -> Self {
        if plan.is_termination {
            let earlier_dn = plan.sync_state.left.as_ref().and_then(|before| before.dn.as_deref()).map(dn::normalize);
            return Self { acquired: Vec::new(), released: list_names(entry).into_iter().chain(earlier_dn).collect() };
        }
        if plan.changes.is_empty() {
            return Self::default();
        }
        let (old, new) = (list_names(entry), list_names(apply_changes(entry, &plan.changes).as_ref()));
        Self { acquired: new.difference(&old).cloned().collect(), released: old.difference(&new).cloned().collect() }
    }
}

/// Reserves `name` for `person`. A `plan` without changes, such as a repeated termination, takes no name from others.
pub fn build_reservation(name: &str, person: &str, plan: &Plan) -> Write {
    let condition = if plan.changes.is_empty() { Condition::Absent } else { Condition::Always };
    Write { condition, ..build_write(build_key(name), &digest_person(person)) }
}

/// Returns those of the (name, person) `claims` whose name is reserved for another person.
pub async fn find_conflicts(run: &Run, claims: Vec<(String, String)>) -> Result<BTreeSet<(String, String)>> {
    let names: BTreeSet<String> = claims.iter().map(|(name, _)| name.clone()).collect();
    let owners = read_all::<String>(run, names.iter().map(|name| build_key(name)).collect()).await?;
    let owners: HashMap<String, String> =
        names.into_iter().zip(owners).filter_map(|(name, owner)| Some((name, owner?))).collect();
    let is_conflict =
        |(name, person): &(String, String)| owners.get(name).is_some_and(|owner| *owner != digest_person(person));
    Ok(claims.into_iter().filter(is_conflict).collect())
}
