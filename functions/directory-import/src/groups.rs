//! Keeps groups in step with renames and terminations, whether or not the server has referential integrity.

use ldap3::{Mod, ldap_escape};
use serde::{Deserialize, Serialize};
use tieline_shared::hr::directory::dn;
use tieline_shared::runtime::{Result, Run};

use crate::entry::Entry;
use crate::server::{ChangeRejection, Server, convert_result_code, result_code};
use crate::settings::Directory;

/// Servers index `objectClass`, but often not the membership attributes.
const GROUP_FILTER: &str = "(|(objectClass=groupOfNames)(objectClass=groupOfUniqueNames)(objectClass=posixGroup)\
    (objectClass=group)(objectClass=groupOfMembers)(objectClass=groupOfEntries))";
const MEMBER_UID: &str = "memberUid";

/// A value by which a group can refer to a person.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reference {
    attribute: String,
    value: String,
}

impl PartialEq for Reference {
    fn eq(&self, other: &Self) -> bool {
        self.attribute == other.attribute
            && (self.value == other.value || self.attribute != MEMBER_UID && dn::is_same(&self.value, &other.value))
    }
}

pub fn list_references(entry: Option<&Entry>) -> Vec<Reference> {
    let Some(entry) = entry else { return Vec::new() };
    let uids = entry.values("uid").iter().map(|uid| (MEMBER_UID, String::from_utf8_lossy(uid).into_owned()));
    let references = [("member", entry.dn.clone()), ("uniqueMember", entry.dn.clone())].into_iter().chain(uids);
    references.map(|(attribute, value)| Reference { attribute: attribute.into(), value }).collect()
}

/// The result of updating one person's groups.
#[derive(Default)]
pub struct GroupUpdate {
    /// The DNs of the groups that changed.
    pub groups: Vec<String>,
    pub rejection: Option<ChangeRejection>,
}

impl Server {
    /// Returns the naming context that holds the people.
    async fn find_group_base<'a>(&'a self, directory: &'a Directory) -> Result<&'a str> {
        let container = directory.rules.mapping.container();
        let contexts = self.read_root_dse().await?.values("namingcontexts").iter();
        let mut contexts = contexts.filter_map(|context| str::from_utf8(context).ok());
        Ok(contexts.find(|context| dn::is_within(container, context)).unwrap_or(container))
    }

    /// Returns the DNs of the groups that have any of `references`, up to the server's size limit.
    pub async fn find_groups(&self, directory: &Directory, references: &[&Reference]) -> Result<Vec<String>> {
        let terms: String =
            references.iter().map(|it| format!("({}={})", it.attribute, ldap_escape(&it.value))).collect();
        let (base, filter) = (self.find_group_base(directory).await?, format!("(&{GROUP_FILTER}(|{terms}))"));
        let (groups, result) = self.search(base, &filter, vec!["1.1".into()], 0).await?;
        if result.rc != result_code::SIZE_LIMIT {
            convert_result_code(result.rc)?;
        }
        Ok(groups.into_iter().map(|group| group.dn).collect())
    }

    /// Replaces each `stale` reference with the `current` one of its attribute, or removes it if there is none.
    pub async fn update_groups(
        &self,
        run: &Run,
        directory: &Directory,
        stale: &[Reference],
        current: &[Reference],
    ) -> Result<GroupUpdate> {
        let _permit = self.acquire_permit().await?;
        let base = self.find_group_base(directory).await?;
        let mut update = GroupUpdate::default();
        for reference in stale.iter().filter(|reference| !current.contains(reference)) {
            let replacement = current.iter().find(|other| other.attribute == reference.attribute);
            let filter = format!("(&{GROUP_FILTER}({}={}))", reference.attribute, ldap_escape(&reference.value));
            loop {
                let (groups, result) = self.search(base, &filter, vec!["1.1".into()], 0).await?;
                let earlier_count = update.groups.len();
                for group in groups {
                    let result = self.replace_member(run, directory, &group.dn, reference, replacement).await?;
                    match result.rc {
                        result_code::SUCCESS => update.groups.push(group.dn),
                        result_code::NO_SUCH_ATTRIBUTE => {}
                        _ => update.rejection = Some(ChangeRejection::of_group(&group.dn, result)),
                    }
                }
                match result.rc {
                    result_code::SUCCESS => break,
                    // The updated groups no longer match, so the next search returns others.
                    result_code::SIZE_LIMIT if update.groups.len() > earlier_count => {}
                    // An account that cannot see any group can still rename people.
                    result_code::NO_SUCH_OBJECT if replacement.is_some() => break,
                    _ => {
                        update.rejection = Some(ChangeRejection::of_group(base, result));
                        break;
                    }
                }
            }
        }
        Ok(update)
    }

    async fn replace_member(
        &self,
        run: &Run,
        directory: &Directory,
        group: &str,
        old: &Reference,
        new: Option<&Reference>,
    ) -> Result<ldap3::LdapResult> {
        let (attribute, old) = (old.attribute.as_str(), old.value.as_str());
        let send = |added: Option<String>| {
            self.write(run, directory, move |mut ldap| {
                let added = added.clone();
                async move {
                    let additions = added.iter().map(|value| Mod::Add(attribute, [value.as_str()].into()));
                    let changes: Vec<_> = additions.chain([Mod::Delete(attribute, [old].into())]).collect();
                    ldap.modify(group, changes).await
                }
            })
        };
        let result = send(new.map(|new| new.value.clone())).await?;
        match result.rc {
            result_code::VALUE_EXISTS | result_code::NAME_TAKEN => send(None).await,
            // The group's class requires a member, so its own DN replaces the last one.
            result_code::OBJECT_CLASS_VIOLATION if new.is_none() => send(Some(group.into())).await,
            _ => Ok(result),
        }
    }
}
