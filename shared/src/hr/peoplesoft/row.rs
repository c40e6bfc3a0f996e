//! The data types of a rowset message.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::ledger::stored;

/// What a message is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// Names, addresses and the like.
    Person,
    /// Jobs, which are sent for all effective dates.
    Workforce,
    /// Licences, degrees and other profile items.
    Profile,
    /// Departments.
    Department,
    /// Job codes.
    JobCode,
    /// Positions.
    Position,
    /// The catalog of profile content types and items.
    Catalog,
}

impl Subject {
    /// The subjects that describe people, in the order in which a receiver can use them.
    pub const PEOPLE: [Self; 3] = [Self::Person, Self::Workforce, Self::Profile];
    const REFERENCE_DATA: [Self; 4] = [Self::Department, Self::JobCode, Self::Position, Self::Catalog];

    /// Returns whether its messages describe no person, and so pass through.
    pub fn is_reference_data(self) -> bool {
        Self::REFERENCE_DATA.contains(&self)
    }

    /// Returns the field that names the subject of a level 0 row.
    pub(super) fn get_key_field(self) -> &'static str {
        match self {
            Self::Person | Self::Workforce | Self::Profile => "EMPLID",
            Self::Department => "DEPTID",
            Self::JobCode => "JOBCODE",
            Self::Position => "POSITION_NBR",
            Self::Catalog => "JPM_CAT_TYPE",
        }
    }

    /// Returns the prefix of the subject's message names.
    pub fn stem(self) -> &'static str {
        match self {
            Self::Person => "PERSON_BASIC",
            Self::Workforce => "WORKFORCE",
            Self::Profile => "JPM_JP",
            Self::Department => "DEPT",
            Self::JobCode => "JOBCODE",
            Self::Position => "POSITION",
            Self::Catalog => "JPM_CAT",
        }
    }
}

/// A service operation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Operation {
    /// What it is about.
    pub subject: Subject,
    /// Whether it carries all rows, and not only changed ones.
    pub is_full: bool,
}

impl Operation {
    /// The operation with this name, with or without a version.
    pub fn named(name: &str) -> Result<Self, String> {
        let subjects = Subject::PEOPLE.into_iter().chain(Subject::REFERENCE_DATA);
        let all = subjects.flat_map(|subject| [false, true].map(|is_full| Self { subject, is_full }));
        let bare = name.split('.').next().unwrap_or(name);
        all.clone().find(|operation| operation.name().eq_ignore_ascii_case(bare)).ok_or_else(|| {
            format!("unknown operation {name:.80}; expected {}", all.map(Self::name).collect::<Vec<_>>().join(", "))
        })
    }

    /// Its name in PeopleSoft.
    pub fn name(self) -> String {
        format!("{}_{}SYNC", self.subject.stem(), if self.is_full { "FULL" } else { "" })
    }

    /// Returns the name of the corresponding message to Clairvia.
    pub fn output(self) -> String {
        if self.subject.is_reference_data() {
            return self.name();
        }
        let (full, dated) = (if self.is_full { "FULL" } else { "" }, self.subject != Subject::Workforce);
        format!("{}_CV_{full}SYNC{}", self.subject.stem(), if dated { "_EFF" } else { "" })
    }
}

/// `AUDIT_ACTN`.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Unchanged; included only as the parent of a changed row.
    #[default]
    #[serde(rename = "")]
    Blank,
    /// Added.
    A,
    /// Changed, but not in its keys.
    C,
    /// Deleted.
    D,
    /// The old values of a row whose keys changed.
    K,
    /// The new values of such a row.
    N,
    /// The original values of a changed row.
    O,
}

impl Action {
    pub(super) const CODES: [(&str, Self); 7] = [
        ("", Self::Blank),
        ("A", Self::A),
        ("C", Self::C),
        ("D", Self::D),
        ("K", Self::K),
        ("N", Self::N),
        ("O", Self::O),
    ];

    pub(super) fn code(self) -> &'static str {
        Self::CODES.iter().find(|(_, action)| *action == self).map_or("", |(code, _)| code)
    }
}

/// A field's name, its value, and whether it is marked `IsChanged`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Field(pub String, pub String, pub bool);

/// One row of a record, with its child rows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The record's name.
    pub record: String,
    /// The audit action.
    pub action: Action,
    /// Its fields, in order.
    pub fields: Vec<Field>,
    /// The rows of its child records.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Row>,
}

impl Row {
    /// A field's value; empty when there is none.
    pub fn get(&self, name: &str) -> &str {
        self.fields.iter().find(|field| field.0 == name).map_or("", |field| &field.1)
    }

    pub(super) fn date(&self) -> Option<Date> {
        Some(self.get("EFFDT")).filter(|text| !text.is_empty())?.parse().ok()
    }

    pub(super) fn number(&self, name: &str) -> u32 {
        self.get(name).parse().unwrap_or(0)
    }

    pub(super) fn get_effective_key(&self) -> (Option<Date>, u32) {
        (self.date(), self.number("EFFSEQ"))
    }

    pub(super) fn has_same_values(&self, other: &Self) -> bool {
        let within = |a: &Self, b: &Self| a.fields.iter().all(|field| b.get(&field.0) == field.1);
        self.fields == other.fields || (within(self, other) && within(other, self))
    }

    pub(super) fn copy_without_children(&self, action: Action) -> Self {
        Self { record: self.record.clone(), action, fields: self.fields.clone(), children: Vec::new() }
    }
}

/// One `Transaction`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Transaction {
    /// The person's id; empty for headers, trailers and job profiles.
    pub emplid: String,
    /// Its level 0 rows.
    pub rows: Vec<Row>,
    /// Its own PSCAMA.
    pub control: Row,
}

/// Records, their fields and the fields' types, in order.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FieldTypes(pub(super) Vec<(String, Vec<(String, String)>)>);

impl FieldTypes {
    /// The size limit per subject. The declarations of all three subjects share one state item.
    pub(super) const MAX_KIB: usize = 100;

    pub(super) fn declare(&mut self, record: &str, field: &str, kind: &str) {
        let at = self.0.iter().position(|(name, _)| name == record).unwrap_or_else(|| {
            self.0.push((record.into(), Vec::new()));
            self.0.len() - 1
        });
        match self.0[at].1.iter_mut().find(|(name, _)| name == field) {
            Some(known) => known.1 = kind.into(),
            None => self.0[at].1.push((field.into(), kind.into())),
        }
    }

    /// Keeps the fields for which `is_kept(record, field)` returns `true`, and the records that still have any.
    pub(super) fn retain(&mut self, is_kept: impl Fn(&str, &str) -> bool) {
        self.0.retain_mut(|(record, fields)| {
            fields.retain(|(field, _)| is_kept(record, field));
            !fields.is_empty()
        });
    }

    pub(super) fn fits(&self) -> bool {
        stored::to_json(self).len() <= Self::MAX_KIB << 10
    }

    /// Merges the `newer` declarations. If the result exceeds `MAX_KIB`, only `newer` is kept.
    pub(super) fn add(&mut self, newer: &Self) {
        for (record, fields) in &newer.0 {
            fields.iter().for_each(|(field, kind)| self.declare(record, field, kind));
        }
        if !self.fits() {
            self.clone_from(newer);
        }
    }
}
