//! The entries, and the rules by which OpenLDAP refuses a change. Names and values match without case.

use std::collections::{BTreeMap, BTreeSet};

use super::ber::Element;

/// An LDAP result code other than success.
pub type ResultCode = u8;

const NO_SUCH_ATTRIBUTE: ResultCode = 16;
const VALUE_EXISTS: ResultCode = 20;
const INVALID_SYNTAX: ResultCode = 21;
const NO_SUCH_OBJECT: ResultCode = 32;
const INVALID_DN: ResultCode = 34;
const NAMING_VIOLATION: ResultCode = 64;
const OBJECT_CLASS_VIOLATION: ResultCode = 65;
const NOT_A_LEAF: ResultCode = 66;
const ENTRY_EXISTS: ResultCode = 68;

/// The attributes that each object class requires.
const REQUIRED_ATTRIBUTES: [(&str, &[&str]); 3] =
    [("person", &["cn", "sn"]), ("inetOrgPerson", &["cn", "sn"]), ("groupOfNames", &["cn", "member"])];

/// One entry of the directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The DN, as it was given.
    pub dn: String,
    /// The values, by lowercase attribute name.
    pub attributes: BTreeMap<String, Vec<String>>,
}

/// One operation of a modify request.
#[derive(Clone, Copy)]
pub enum Operation {
    Add,
    Delete,
    Replace,
}

/// Splits `dn` at its first comma. Escaped commas are not supported.
pub fn split_dn(dn: &str) -> (&str, &str) {
    dn.split_once(',').unwrap_or((dn, ""))
}

fn parse_rdn(dn: &str) -> Result<(String, String), ResultCode> {
    let (name, value) = split_dn(dn).0.split_once('=').ok_or(INVALID_DN)?;
    Ok((name.to_lowercase(), value.into()))
}

impl Entry {
    /// Returns the values of the attribute `name`.
    pub fn get_values(&self, name: &str) -> &[String] {
        self.attributes.get(&name.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    fn has_value(&self, name: &str, value: &str) -> bool {
        self.get_values(name).iter().any(|existing| existing.eq_ignore_ascii_case(value))
    }

    pub(super) fn modify(&mut self, operation: Operation, name: &str, values: Vec<String>) -> Result<(), ResultCode> {
        let existing = self.attributes.entry(name.to_lowercase()).or_default();
        match operation {
            Operation::Add => existing.extend(values),
            Operation::Replace => *existing = values,
            Operation::Delete if existing.is_empty() => return Err(NO_SUCH_ATTRIBUTE),
            Operation::Delete if values.is_empty() => existing.clear(),
            Operation::Delete => {
                for value in values {
                    let index = existing.iter().position(|other| other.eq_ignore_ascii_case(&value));
                    existing.remove(index.ok_or(NO_SUCH_ATTRIBUTE)?);
                }
            }
        }
        if existing.iter().any(String::is_empty) && !name.eq_ignore_ascii_case("member") {
            return Err(INVALID_SYNTAX);
        }
        if existing.iter().map(|value| value.to_lowercase()).collect::<BTreeSet<_>>().len() < existing.len() {
            return Err(VALUE_EXISTS);
        }
        self.attributes.retain(|_, values| !values.is_empty());
        Ok(())
    }

    fn validate(&self) -> Result<(), ResultCode> {
        let (name, value) = parse_rdn(&self.dn)?;
        if !self.has_value(&name, &value) {
            return Err(NAMING_VIOLATION);
        }
        let classes = REQUIRED_ATTRIBUTES.iter().filter(|(class, _)| self.has_value("objectClass", class));
        let mut required = classes.flat_map(|(_, names)| *names).chain(&["objectClass"]);
        if required.any(|name| self.get_values(name).is_empty()) { Err(OBJECT_CLASS_VIOLATION) } else { Ok(()) }
    }

    /// Evaluates a search filter. Returns `None` for a filter type that is not supported.
    pub(super) fn matches_filter(&self, filter: &Element) -> Option<bool> {
        let evaluate_terms =
            || filter.parse_children()?.iter().map(|term| self.matches_filter(term)).collect::<Option<Vec<_>>>();
        match filter.tag {
            0xa0 => Some(!evaluate_terms()?.contains(&false)),
            0xa1 => Some(evaluate_terms()?.contains(&true)),
            0xa2 => Some(!*evaluate_terms()?.first()?),
            0xa3 => filter.parse_fields().map(|[name, value]| self.has_value(&name.to_text(), &value.to_text())),
            0xa4 => {
                let [name, substrings] = filter.parse_fields()?;
                let [initial] = substrings.parse_fields()?;
                let (values, prefix) = (self.get_values(&name.to_text()), initial.to_text().to_lowercase());
                (initial.tag == 0x80).then(|| values.iter().any(|value| value.to_lowercase().starts_with(&prefix)))
            }
            0x87 => Some(!self.get_values(&filter.to_text()).is_empty()),
            _ => None,
        }
    }
}

#[derive(Clone, Default)]
pub struct Tree {
    /// By lowercase DN.
    pub entries: BTreeMap<String, Entry>,
    /// The most entries that a search returns, over all its pages.
    pub size_limit: Option<usize>,
}

impl Tree {
    pub fn get(&self, dn: &str) -> Result<&Entry, ResultCode> {
        self.entries.get(&dn.to_lowercase()).ok_or(NO_SUCH_OBJECT)
    }

    /// Validates `entry`, and stores it under its DN.
    pub fn store(&mut self, entry: Entry) -> Result<(), ResultCode> {
        entry.validate()?;
        self.entries.insert(entry.dn.to_lowercase(), entry);
        Ok(())
    }

    pub fn add(&mut self, entry: Entry) -> Result<(), ResultCode> {
        self.get(split_dn(&entry.dn).1)?;
        if self.get(&entry.dn).is_ok() { Err(ENTRY_EXISTS) } else { self.store(entry) }
    }

    pub fn delete(&mut self, dn: &str) -> Result<(), ResultCode> {
        self.get(dn)?;
        if self.entries.keys().any(|other| split_dn(other).1.eq_ignore_ascii_case(dn)) {
            return Err(NOT_A_LEAF);
        }
        self.entries.remove(&dn.to_lowercase());
        Ok(())
    }

    /// Renames a leaf. As without the `refint` overlay, values that name the entry do not change.
    pub fn rename(&mut self, dn: &str, new_dn: String, deletes_old_rdn: bool) -> Result<(), ResultCode> {
        let original = self.get(dn)?.clone();
        let mut entry = Entry { dn: new_dn, ..original.clone() };
        let ((old_name, old_value), (name, value)) = (parse_rdn(dn)?, parse_rdn(&entry.dn)?);
        if deletes_old_rdn {
            entry.modify(Operation::Delete, &old_name, vec![old_value])?;
        }
        if !entry.has_value(&name, &value) {
            entry.modify(Operation::Add, &name, vec![value])?;
        }
        self.delete(dn)?;
        self.add(entry).or_else(|code| self.store(original).and(Err(code)))
    }
}
