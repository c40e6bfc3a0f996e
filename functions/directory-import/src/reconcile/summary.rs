//! Entries and HR records reduced to digests, so that all of both fit in memory.
//!
//! Equal digests show that the import would change nothing. Unequal ones show only that the planner must decide.

use std::hash::{BuildHasher, RandomState};

use tieline_shared::hr::directory::attribute::{canonicalize_name, fold_value};

use crate::attributes::CREDENTIALS;
use crate::entry::{Entry, OBJECT_CLASS};
use crate::groups::{Reference, list_references};
use crate::plan::DesiredState;
use crate::settings::Directory;

/// The attributes by which an entry without a known number is recognized as somebody's.
const IDENTITY_ATTRIBUTES: [&str; 2] = ["mail", "cn"];
/// What each of the `IdentityDigests` covers.
pub const IDENTITY_NAMES: [&str; 3] = ["number without leading zeros", "mail", "cn"];

pub type IdentityDigests = [Option<u64>; 3];

pub struct EntrySummary {
    pub dn: String,
    /// The folded values of the matching attribute.
    pub people: Vec<String>,
    pub is_disabled: bool,
    /// How groups would refer to the entry, if it is disabled and the leaver rule removes groups.
    pub references: Vec<Reference>,
    pub identity_digests: IdentityDigests,
    value_digests: Vec<u64>,
}

#[derive(Default)]
pub struct PersonSummary {
    pub number: String,
    /// The folded value of the matching attribute.
    pub person: String,
    pub has_left: bool,
    pub identity_digests: IdentityDigests,
    /// Whether the import skips or parks the record before it plans.
    is_rejected: bool,
    dn_digest: Option<u64>,
    /// `None` for an attribute that the record does not set. Empty if the record cannot be mapped.
    value_digests: Vec<Option<u64>>,
}

impl PersonSummary {
    /// Summarizes a record that cannot be planned, so that its entry is not taken for an orphan.
    pub fn from_rejected_record(number: &str) -> Self {
        Self { number: number.into(), person: fold_value(number.as_bytes()), is_rejected: true, ..Self::default() }
    }
}

pub struct Summarizer<'a> {
    directory: &'a Directory,
    /// The attributes to read from the directory, in the order of `value_digests`.
    pub attribute_names: Vec<String>,
    hasher: RandomState,
}

impl<'a> Summarizer<'a> {
    pub fn new(directory: &'a Directory) -> Self {
        let mut attribute_names = directory.attributes();
        attribute_names.extend(IDENTITY_ATTRIBUTES.map(String::from));
        attribute_names.retain(|name| name != OBJECT_CLASS);
        attribute_names.sort();
        attribute_names.dedup();
        Self { directory, attribute_names, hasher: RandomState::new() }
    }

    /// The digest does not depend on the order of `values`.
    fn digest_values(&self, values: &[Vec<u8>]) -> u64 {
        values.iter().fold(0, |sum, value| sum.wrapping_add(self.hasher.hash_one(value)))
    }

    fn digest_identity<'b>(&self, person: Option<&str>, get: impl Fn(&str) -> Option<&'b Vec<u8>>) -> IdentityDigests {
        let [mail, name] = IDENTITY_ATTRIBUTES.map(|name| Some(self.hasher.hash_one(get(name)?.to_ascii_lowercase())));
        [person.map(|person| self.hasher.hash_one(person.trim_start_matches('0'))), mail, name]
    }

    pub fn summarize_entry(&self, entry: Entry) -> EntrySummary {
        let numbers = entry.values(&self.directory.match_attribute);
        let people: Vec<String> = numbers.iter().map(|number| fold_value(number)).collect();
        let is_disabled = self.directory.leavers.is_disabled(&entry);
        EntrySummary {
            is_disabled,
            references: list_references(Some(&entry).filter(|_| is_disabled && self.directory.leavers.remove_groups)),
            identity_digests: self
                .digest_identity(people.first().map(String::as_str), |name| entry.values(name).first()),
            value_digests: self.attribute_names.iter().map(|name| self.digest_values(entry.values(name))).collect(),
            people,
            dn: entry.dn,
        }
    }

    pub fn summarize_person(&self, desired: DesiredState) -> PersonSummary {
        let attributes = desired.mapped.as_ref().map_or(&[][..], |mapped| &mapped.attributes);
        let mut value_digests = vec![None::<u64>; if desired.mapped.is_ok() { self.attribute_names.len() } else { 0 }];
        for (name, values) in attributes {
            let name = canonicalize_name(name);
            // The mapping sets passwords and locks only in a new entry.
            if !CREDENTIALS.contains(&name.as_str())
                && let Ok(index) = self.attribute_names.binary_search(&name)
            {
                let sum = value_digests[index].get_or_insert(0);
                *sum = sum.wrapping_add(self.digest_values(values));
            }
        }
        let get_value = |name: &str| attributes.iter().find(|(other, _)| other.eq_ignore_ascii_case(name))?.1.first();
        PersonSummary {
            identity_digests: self.digest_identity(Some(&desired.person), get_value),
            dn_digest: desired.dn().map(|dn| self.hasher.hash_one(dn)),
            has_left: desired.has_left == Some(true),
            is_rejected: false,
            value_digests,
            number: desired.number,
            person: desired.person,
        }
    }

    /// Whether `entry`, the only one with the person's number, certainly needs no change.
    pub fn is_in_sync(&self, person: &PersonSummary, entry: Option<&EntrySummary>) -> bool {
        if person.is_rejected || person.has_left {
            return person.is_rejected || entry.is_none_or(|entry| entry.is_disabled);
        }
        entry.is_some_and(|entry| {
            let mut digests = person.value_digests.iter().zip(&entry.value_digests);
            !entry.is_disabled
                && !person.value_digests.is_empty()
                && person.dn_digest.is_none_or(|digest| digest == self.hasher.hash_one(&entry.dn))
                && digests.all(|(expected, actual)| expected.is_none_or(|expected| expected == *actual))
        })
    }
}
