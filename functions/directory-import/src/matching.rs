//! Finds the likely entry of a person whose exact number no entry has.

use std::collections::{BTreeSet, HashMap};

use ldap3::ldap_escape;
use tieline_shared::hr::directory::attribute::{canonicalize_name, fold_value};
use tieline_shared::runtime::Result;

use crate::entry::Entry;
use crate::plan::DesiredState;
use crate::server::{Server, convert_result_code, result_code};
use crate::settings::Directory;

/// The greatest width to which a number is padded with zeros.
const MAX_PADDED_WIDTH: usize = 11;

/// Returns the (attribute, folded value) pairs that suggest the entry of `desired`.
fn list_terms(directory: &Directory, desired: &DesiredState) -> BTreeSet<(String, String)> {
    let mut terms = BTreeSet::new();
    if desired.person.bytes().all(|byte| byte.is_ascii_digit()) {
        let digits = desired.person.trim_start_matches('0');
        let spellings = (1..=MAX_PADDED_WIDTH).map(|width| format!("{digits:0>width$}"));
        let spellings = spellings.filter(|number| *number != desired.person);
        terms.extend(spellings.map(|number| (directory.match_attribute.clone(), number)));
    }
    for (name, values) in desired.mapped.iter().flat_map(|mapped| &mapped.attributes) {
        let name = canonicalize_name(name);
        if directory.fallback_match_attributes.contains(&name) {
            terms.extend(values.iter().map(|value| (name.clone(), fold_value(value))));
        }
    }
    terms
}

impl Server {
    /// Returns, for each of `people`, the entries whose number differs only in leading zeros, and the entries without a
    /// number that match in one of `fallback_match_attributes`.
    pub async fn find_candidates(&self, directory: &Directory, people: &[&DesiredState]) -> Result<Vec<Vec<Entry>>> {
        let number_attribute = &directory.match_attribute;
        let terms: Vec<_> = people.iter().map(|desired| list_terms(directory, desired)).collect();
        let filters = terms.iter().flatten().map(|(name, value)| format!("({name}={})", ldap_escape(value)));
        let entries = self.find_any(directory, &filters.collect::<Vec<_>>()).await?;
        let mut indexes_by_term: HashMap<(String, String), Vec<usize>> = HashMap::new();
        for (index, entry) in entries.iter().enumerate() {
            let has_number = !entry.values(number_attribute).is_empty();
            let names =
                if has_number { std::slice::from_ref(number_attribute) } else { &directory.fallback_match_attributes };
            for name in names {
                for value in entry.values(name) {
                    indexes_by_term.entry((name.clone(), fold_value(value))).or_default().push(index);
                }
            }
        }
        let collect_entries = |terms: &BTreeSet<(String, String)>| {
            let indexes: BTreeSet<_> = terms.iter().filter_map(|term| indexes_by_term.get(term)).flatten().collect();
            indexes.into_iter().map(|&index| entries[index].clone()).collect()
        };
        Ok(terms.iter().map(collect_entries).collect())
    }

    /// Returns whether any person's entry lacks the match attribute.
    pub async fn has_unnumbered_entries(&self, directory: &Directory) -> Result<bool> {
        let filter = format!("(&(objectClass=person)(!({}=*)))", directory.match_attribute);
        for base in &directory.bases {
            let (entries, result) = self.search(base, &filter, vec!["1.1".into()], 1).await?;
            if !entries.is_empty() || result.rc == result_code::ADMIN_LIMIT {
                return Ok(true);
            }
            convert_result_code(result.rc)?;
        }
        Ok(false)
    }
}
