//! Entries, and the changes that LDAP can make to them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tieline_shared::hr::directory::attribute::fold_value;
use tieline_shared::hr::directory::dn;

/// Values by canonical attribute name. In a change, no values means "clear".
pub type Attributes = BTreeMap<String, Vec<Vec<u8>>>;

pub const OBJECT_CLASS: &str = "objectclass";

pub fn contains_value(values: &[Vec<u8>], value: &[u8]) -> bool {
    values.iter().any(|existing| existing == value || fold_value(existing) == fold_value(value))
}

/// Adds a value unless a server would take it for a repeat.
pub fn insert_value(values: &mut Vec<Vec<u8>>, value: Vec<u8>) {
    if !contains_value(values, &value) {
        values.push(value);
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub dn: String,
    pub attributes: Attributes,
}

impl Entry {
    pub fn values(&self, name: &str) -> &[Vec<u8>] {
        self.attributes.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether an attribute has just these values, in any order.
    pub fn has(&self, name: &str, expected: &[Vec<u8>]) -> bool {
        let is_dn = matches!(name, "manager" | "secretary" | "seealso" | "owner");
        let is_same = |one: &[u8], other: &[u8]| {
            one == other || is_dn && dn::is_same(&String::from_utf8_lossy(one), &String::from_utf8_lossy(other))
        };
        let existing = self.values(name);
        existing.len() == expected.len()
            && expected.iter().all(|value| existing.iter().any(|existing| is_same(existing, value)))
    }
}

/// Returns `entry` as it is after `changes`.
pub fn apply_changes(entry: Option<&Entry>, changes: &[Change]) -> Option<Entry> {
    changes.iter().fold(entry.cloned(), |entry, change| change.apply_to(entry))
}

#[derive(Clone)]
pub enum Change {
    Add(Entry),
    Modify { dn: String, replace: Attributes },
    Rename { dn: String, to: String, drops_old_name: bool },
    Delete { dn: String },
}

impl Change {
    /// Returns this change without the attribute `name`.
    pub fn omit_attribute(&self, name: &str) -> Self {
        let mut change = self.clone();
        if let Self::Add(Entry { attributes, .. }) | Self::Modify { replace: attributes, .. } = &mut change {
            attributes.remove(name);
        }
        change
    }

    /// What a server would make of `entry`.
    pub fn apply_to(&self, entry: Option<Entry>) -> Option<Entry> {
        match self {
            Self::Add(entry) => Some(entry.clone()),
            Self::Delete { .. } => None,
            Self::Modify { replace, .. } => entry.map(|mut entry| {
                entry.attributes.extend(replace.clone());
                entry
            }),
            Self::Rename { dn, to, drops_old_name } => entry.map(|Entry { mut attributes, .. }| {
                for (name, value) in dn::parse_first_rdn(dn).into_iter().filter(|_| *drops_old_name) {
                    attributes.entry(name).or_default().retain(|existing| fold_value(existing) != fold_value(&value));
                }
                for (name, value) in dn::parse_first_rdn(to) {
                    insert_value(attributes.entry(name).or_default(), value);
                }
                Entry { dn: to.clone(), attributes }
            }),
        }
    }
}
