//! The mapping files of Oracle's Directory Integration Platform.

mod expression;
mod parse;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{TaggedRecord, attribute, deduplicate_names, dn};
use crate::formats::Malformed;
use expression::Expression;

/// The rules of one mapping file.
#[derive(Default)]
pub struct Mapping {
    container: String,
    template: Vec<NamePart>,
    domains: Vec<Domain>,
    excluded: Vec<String>,
    rules: Vec<Rule>,
}

enum NamePart {
    Fixed(String),
    /// The first value of this destination attribute.
    Value(String),
}

/// A domain rule between two directories, which only `dnconvert` uses.
struct Domain {
    source: String,
    destination: String,
}

struct Rule {
    line: u64,
    tags: Vec<String>,
    is_required: bool,
    target: String,
    class: Option<String>,
    expression: Expression,
}

/// The directory entry data mapped from one record.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Mapped {
    /// The DN, escaped per RFC 4514; `None` if a naming attribute has no value in this record.
    pub dn: Option<String>,
    /// The object classes of the rules that produced a value.
    pub object_classes: Vec<String>,
    /// An attribute whose source tags are absent is omitted; one with no values must be cleared.
    pub attributes: Vec<(String, Vec<Vec<u8>>)>,
    /// The destination attributes that are flagged as required and have no value.
    pub missing_required: Vec<String>,
    /// Whether the entry lies in a container of the `DomainExclusionList`.
    pub is_excluded: bool,
}

impl Mapped {
    fn first(&self, attribute: &str) -> Option<&Vec<u8>> {
        self.attributes.iter().find(|(name, _)| name.eq_ignore_ascii_case(attribute))?.1.first()
    }

    fn add(&mut self, attribute: &str, values: Vec<Vec<u8>>) {
        let known = self.attributes.iter().position(|(name, _)| name.eq_ignore_ascii_case(attribute));
        let index = known.unwrap_or_else(|| {
            self.attributes.push((attribute.to_owned(), Vec::new()));
            self.attributes.len() - 1
        });
        let existing = &mut self.attributes[index].1;
        for value in values {
            if !existing.iter().any(|other| is_same_value(other, &value)) {
                existing.push(value);
            }
        }
    }
}

/// Compares case-insensitively, because a directory rejects two values that differ only in case.
fn is_same_value(one: &[u8], other: &[u8]) -> bool {
    match (str::from_utf8(one), str::from_utf8(other)) {
        (Ok(one), Ok(other)) => one.to_lowercase() == other.to_lowercase(),
        _ => one == other,
    }
}

impl Mapping {
    /// Parses a mapping file. Returns an error per invalid rule, with its line, and its column in the message.
    pub fn parse(text: &str) -> Result<Self, Vec<Malformed>> {
        parse::parse(text)
    }

    /// Maps one record. An error names the rule, never a value.
    pub fn apply(&self, record: &TaggedRecord) -> Result<Mapped, String> {
        self.map(record, record)
    }

    /// Remaps `record` for an existing entry, filling absent tags from attributes that are direct copies of them, so
    /// that a new last name alone still produces a complete `cn`. Returns `None` if no tag can be filled.
    pub fn apply_over(
        &self,
        record: &TaggedRecord,
        existing: impl Fn(&str) -> Option<String>,
    ) -> Option<Result<Mapped, String>> {
        let is_only_rule =
            |rule: &Rule| self.rules.iter().filter(|it| it.target.eq_ignore_ascii_case(&rule.target)).count() == 1;
        let read_existing = |rule: &Rule| match &rule.expression {
            Expression::Tag(tag) if record.get(tag).is_none() && is_only_rule(rule) => {
                Some((tag.clone(), existing(&rule.target)?))
            }
            _ => None,
        };
        let existing_values: BTreeMap<String, String> = self.rules.iter().filter_map(read_existing).collect();
        (!existing_values.is_empty())
            .then(|| self.map(record, &record.0.iter().cloned().chain(existing_values).collect()))
    }

    /// Applies the rules that have no tags or a tag in `record`, and evaluates them against `known`.
    fn map(&self, record: &TaggedRecord, known: &TaggedRecord) -> Result<Mapped, String> {
        let (mut mapped, mut classes) = (Mapped::default(), Vec::new());
        for rule in &self.rules {
            if !rule.tags.is_empty() && rule.tags.iter().all(|tag| record.get(tag).is_none()) {
                continue;
            }
            let values = rule.expression.evaluate(known, &self.domains);
            let values = values.map_err(|cause| format!("the rule for {} on line {}: {cause}", rule.target, rule.line));
            let Some(values) = values? else { continue };
            classes.extend(rule.class.as_deref().filter(|_| !values.is_empty()));
            mapped.add(&rule.target, values);
        }
        mapped.object_classes = deduplicate_names(classes).into_iter().map(Into::into).collect();
        let missing = self.rules.iter().filter(|rule| rule.is_required && mapped.first(&rule.target).is_none());
        mapped.missing_required =
            deduplicate_names(missing.map(|rule| &*rule.target)).into_iter().map(Into::into).collect();
        mapped.dn = self.name(&mapped)?;
        mapped.is_excluded = self.excludes(mapped.dn.as_deref().unwrap_or(&self.container));
        Ok(mapped)
    }

    /// Whether a DN lies in a container of the exclusion list.
    pub fn excludes(&self, name: &str) -> bool {
        self.excluded.iter().any(|container| dn::is_within(name, container))
    }

    fn name(&self, mapped: &Mapped) -> Result<Option<String>, String> {
        let mut parts = Vec::new();
        for part in &self.template {
            parts.push(match part {
                NamePart::Fixed(text) => text.clone(),
                NamePart::Value(name) => {
                    let Some(value) = mapped.first(name) else { return Ok(None) };
                    let text = str::from_utf8(value)
                        .map_err(|_| format!("{name} is a naming attribute, so its value must be UTF-8 text"))?;
                    format!("{name}={}", ldap3::dn_escape(text))
                }
            });
        }
        Ok(Some(parts.join(",")))
    }

    /// The container under which every entry is named.
    pub fn container(&self) -> &str {
        &self.container
    }

    /// Returns the attributes whose rules can only fall back to `key`, because `record` lacks their other tags.
    pub fn fallbacks(&self, record: &TaggedRecord, key: &str) -> Vec<&str> {
        let is_absent = |tag: &String| tag.eq_ignore_ascii_case(key) || record.get(tag).is_none();
        let falls_back = |rule: &&Rule| {
            rule.tags.len() > 1
                && rule.tags.iter().any(|tag| tag.eq_ignore_ascii_case(key))
                && rule.tags.iter().all(is_absent)
        };
        self.rules.iter().filter(falls_back).map(|rule| rule.target.as_str()).collect()
    }

    /// Every tag that a rule reads.
    pub fn tags(&self) -> Vec<&str> {
        deduplicate_names(self.rules.iter().flat_map(|rule| &rule.tags).map(String::as_str))
    }

    /// Every destination attribute.
    pub fn targets(&self) -> Vec<&str> {
        deduplicate_names(self.rules.iter().map(|rule| rule.target.as_str()))
    }

    /// Describes the naming rule and each active attribute rule, for display to an operator.
    pub fn describe(&self) -> Vec<Value> {
        let template = self.template.iter().map(|part| match part {
            NamePart::Fixed(text) => text.clone(),
            NamePart::Value(name) => format!("{name}=%"),
        });
        let template = template.collect::<Vec<_>>().join(",");
        let rules = self.rules.iter().map(|Rule { tags, is_required, target, class, .. }| {
            json!({ "tags": tags, "required": is_required, "attribute": target, "objectClass": class })
        });
        [json!({ "container": self.container, "dn": template, "excluded": self.excluded })]
            .into_iter()
            .chain(rules)
            .collect()
    }
}
