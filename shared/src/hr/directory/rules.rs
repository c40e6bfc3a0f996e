use serde::Deserialize;

use super::{Mapping, TaggedRecord, deduplicate_names};
use crate::runtime::settings::SettingsReader;

/// The keys of `[directory]` that both flows need. `directory-import` checks the rest.
#[derive(Deserialize)]
struct Settings {
    mapping: String,
    match_tag: Option<String>,
    #[serde(default)]
    leavers: Leavers,
}

#[derive(Deserialize)]
#[serde(default)]
struct Leavers {
    tag: String,
    values: Vec<String>,
    active_values: Vec<String>,
}

/// E-Business Suite's system person types for people who do not work for the business.
const INACTIVE_TYPES: [&str; 6] = ["EX_EMP", "EX_EMP_APL", "EX_CWK", "APL", "EX_APL", "APL_EX_APL"];

/// The tags that tell apart two people with one employee number, as in different business groups.
pub const SOURCE_ID_TAGS: [&str; 2] = ["PersonId", "BusinessGroupId"];

/// What a record's person type says about access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EmploymentStatus {
    /// The type is in `leavers.active_values`.
    Active,
    /// The type is in `leavers.values`, or is another known inactive type.
    Leaver,
    /// The type is in neither list.
    Unknown,
}

impl Default for Leavers {
    fn default() -> Self {
        Self {
            tag: "PersonTypeName".into(),
            values: vec!["EX_EMP".into()],
            active_values: ["EMP", "EMP_APL", "CWK"].map(Into::into).into(),
        }
    }
}

/// A site's rules for interpreting a record's tags.
pub struct Rules {
    /// The mapping from tags to a directory entry.
    pub mapping: Mapping,
    /// The tag that identifies a person.
    pub match_tag: String,
    leavers: Leavers,
}

impl Rules {
    /// Returns `None` if `[directory]` is absent, or if it is invalid, in which case `setup` has the errors.
    pub fn read(settings_reader: &SettingsReader) -> Option<Self> {
        let Settings { mapping: path, match_tag, leavers } = settings_reader.section("directory")?;
        let mapping = Mapping::parse(&settings_reader.file("directory.mapping", &path)?)
            .map_err(|errors| {
                errors.into_iter().for_each(|error| settings_reader.report_error(&path, error.line, error.cause))
            })
            .ok()?;
        Some(Self { mapping, match_tag: match_tag.unwrap_or_else(|| "EmployeeNumber".into()), leavers })
    }

    /// Classifies the person type in `record`. Returns `None` if it has none, which leaves access unchanged.
    pub fn get_employment_status(&self, record: &TaggedRecord) -> Option<EmploymentStatus> {
        let person_type = record.get(self.leaver_tag()?).map(str::trim).filter(|value| !value.is_empty())?;
        let is_listed = |values: &[String]| values.iter().any(|value| value.eq_ignore_ascii_case(person_type));
        Some(if is_listed(&self.leavers.values) {
            EmploymentStatus::Leaver
        } else if is_listed(&self.leavers.active_values) {
            EmploymentStatus::Active
        } else if INACTIVE_TYPES.iter().any(|value| value.eq_ignore_ascii_case(person_type)) {
            EmploymentStatus::Leaver
        } else {
            EmploymentStatus::Unknown
        })
    }

    /// Returns the tag that identifies leavers, or `None` if no leaver values are configured.
    pub fn leaver_tag(&self) -> Option<&str> {
        (!self.leavers.values.is_empty()).then_some(&self.leavers.tag)
    }

    /// Every tag that matching, the mapping or the leaver rule reads.
    pub fn list_used_tags(&self) -> Vec<&str> {
        deduplicate_names(
            [self.match_tag.as_str()]
                .into_iter()
                .chain(self.mapping.tags())
                .chain(self.leaver_tag())
                .chain(SOURCE_ID_TAGS),
        )
    }
}
