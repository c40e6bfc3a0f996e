//! The `[clairvia]` settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::Row;
use crate::io::output::{Endpoint, EndpointSettings, OutputWriter};
use crate::runtime::approval::MaxPercent;
use crate::runtime::settings::SettingsReader;

/// The content type whose instances are ranked by default.
pub(super) const COMPETENCY: &str = "COMPETENCY";

const KEYS: [(&str, &str); 20] = [
    ("PERSON", "EMPLID"),
    ("NAME_TYPE_VW", "EMPLID NAME_TYPE"),
    ("NAMES", "EMPLID NAME_TYPE"),
    ("ADDRESS_TYPE_VW", "EMPLID ADDRESS_TYPE"),
    ("ADDRESSES", "EMPLID ADDRESS_TYPE"),
    ("PERS_DATA_EFFDT", "EMPLID"),
    ("PERS_DATA_USA", "EMPLID"),
    ("PERS_DATA_CAN", "EMPLID"),
    ("CITIZENSHIP", "EMPLID DEPENDENT_ID COUNTRY"),
    ("CITIZEN_PSSPRT", "EMPLID DEPENDENT_ID COUNTRY PASSPORT_NBR"),
    ("PERSONAL_PHONE", "EMPLID PHONE_TYPE"),
    ("EMAIL_ADDRESSES", "EMPLID E_ADDR_TYPE"),
    ("PERS_NID", "EMPLID COUNTRY NATIONAL_ID_TYPE"),
    ("PER_ORG_ASGN", "EMPLID EMPL_RCD"),
    ("JOB", "EMPLID EMPL_RCD"),
    ("JOB_JR", "EMPLID EMPL_RCD"),
    ("COMPENSATION", "EMPLID EMPL_RCD COMP_EFFSEQ COMP_RATECD"),
    ("JOB_EARNS_DIST", "EMPLID EMPL_RCD BUSINESS_UNIT DEPTID JOBCODE POSITION_NBR GL_PAY_TYPE ACCT_CD SHIFT ERNCD"),
    ("JPM_PROFILE", "JPM_PROFILE_ID EMPLID"),
    (
        "JPM_JP_ITEMS",
        "JPM_PROFILE_ID JPM_CAT_TYPE JPM_CAT_ITEM_ID JPM_CAT_ITEM_QUAL JPM_CAT_ITEM_QUAL2 JPM_PARENT_KEY_ID",
    ),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ranking {
    pub field: String,
    pub values: Vec<String>,
}

/// The rules that select which rows are sent and define row identity.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    content_types: Vec<String>,
    /// Whether national ids are stored and sent.
    pub national_ids: bool,
    /// Records, fields and `RECORD.FIELD` pairs that are neither stored nor sent.
    omit_fields: Vec<String>,
    /// Whether each enrolment file lists everybody, so that those it omits are withdrawn.
    pub complete_enrolment: bool,
    pub(super) max_percent: MaxPercent,
    pub(super) message_size: usize,
    pub(super) keys: BTreeMap<String, Vec<String>>,
    pub(super) ranking: BTreeMap<String, Ranking>,
    http: Option<EndpointSettings>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            content_types: vec!["LIC".into(), "DEG".into()],
            national_ids: false,
            omit_fields: Vec::new(),
            complete_enrolment: false,
            max_percent: MaxPercent::default(),
            message_size: 200,
            keys: BTreeMap::new(),
            ranking: BTreeMap::new(),
            http: None,
        }
    }
}

impl Rules {
    /// Whether a record or field with this name is a national id.
    pub fn is_national_id(name: &str) -> bool {
        ["PERS_NID", "NATIONAL_ID"].iter().any(|id| id.eq_ignore_ascii_case(name))
    }

    /// Returns whether `field` of `record` is withheld. With an empty `field`, returns whether the whole record is.
    pub(super) fn is_omitted(&self, record: &str, field: &str) -> bool {
        let is_match = |entry: &String| match entry.split_once('.') {
            Some((left, right)) => left.eq_ignore_ascii_case(record) && right.eq_ignore_ascii_case(field),
            None => entry.eq_ignore_ascii_case(record) || entry.eq_ignore_ascii_case(field),
        };
        [record, field].contains(&"PERS_ORG_REL_WK")
            || (!self.national_ids && (Self::is_national_id(record) || Self::is_national_id(field)))
            || self.omit_fields.iter().any(is_match)
    }

    /// Removes the omitted fields and records from `row`, which was stored under other settings.
    pub(super) fn remove_omitted(&self, row: &mut Row) {
        row.fields.retain(|field| !self.is_omitted(&row.record, &field.0));
        row.children.retain(|child| !self.is_omitted(&child.record, ""));
        row.children.iter_mut().for_each(|child| self.remove_omitted(child));
    }

    /// Returns whether a person's `row` is stored and sent.
    pub(super) fn is_included(&self, row: &Row) -> bool {
        let kind = row.get("JPM_CAT_TYPE");
        !self.is_omitted(&row.record, "")
            && (kind.is_empty() || self.content_types.iter().any(|chosen| chosen.eq_ignore_ascii_case(kind)))
    }

    /// Returns why `entry` of `omit_fields` is invalid, if it is.
    fn find_omit_error(&self, entry: &str) -> Option<&'static str> {
        let entry = entry.to_uppercase();
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || it == '_');
        let is_key = match entry.split_once('.') {
            Some((record, field)) => self.is_key(record, field),
            None => self.keys.keys().any(|record| self.is_key(record, &entry)),
        };
        if !entry.splitn(2, '.').all(is_name) {
            return Some("is not of the form RECORD, FIELD or RECORD.FIELD");
        }
        let is_control = entry.split('.').any(|name| ["PSCAMA", "AUDIT_ACTN", "MSG_SEQ_FLG"].contains(&name));
        (is_key || is_control).then_some("identifies rows, so it cannot be omitted; omit its whole record instead")
    }
}

/// The rules and the output writer, shared by both functions.
pub struct Clairvia {
    /// The rules.
    pub rules: Arc<Rules>,
    pub(super) output_writer: OutputWriter,
}

impl Clairvia {
    /// Reads `[clairvia]`. Returns `None` if the section is absent or invalid.
    pub fn read(settings_reader: &SettingsReader) -> Option<Self> {
        let mut rules: Rules = settings_reader.section("clairvia")?;
        if !(1..=5000).contains(&rules.message_size) {
            settings_reader.report_error_at("clairvia.message_size", "`message_size` must be 1 to 5000 transactions");
        }
        // `EFFDT` and `EFFSEQ` identify a row within its timeline, so they are never part of the timeline's key.
        let key = |fields: Vec<String>| {
            fields.iter().map(|it| it.to_uppercase()).filter(|it| it != "EFFDT" && it != "EFFSEQ").collect()
        };
        let defaults = KEYS.map(|(record, fields)| (record.to_owned(), fields.split(' ').map(Into::into).collect()));
        let keys = defaults.into_iter().chain(rules.keys);
        rules.keys = keys.map(|(record, fields)| (record.to_uppercase(), key(fields))).collect();
        let ranking = rules.ranking.into_iter();
        rules.ranking =
            ranking.map(|(kind, it)| (kind.to_uppercase(), Ranking { field: it.field.to_uppercase(), ..it })).collect();
        // The official rating ranks above the manager's, and that above the employee's own.
        let default_ranking =
            Ranking { field: "JPM_CAT_ITEM_QUAL".into(), values: ["R", "M", "E"].map(String::from).into() };
        rules.ranking.entry(COMPETENCY.into()).or_insert(default_ranking);
        for entry in &rules.omit_fields {
            if let Some(error) = rules.find_omit_error(entry) {
                settings_reader.report_error_at("clairvia.omit_fields", format!("`{entry}` {error}"));
            }
        }
        let mut endpoint = rules.http.take().map(|settings| Endpoint::new(settings_reader, "clairvia.http", settings));
        if let Some(endpoint) = &mut endpoint {
            endpoint.parse_rejection = parse_rejection;
        }
        Some(Self {
            rules: Arc::new(rules),
            output_writer: OutputWriter { outbox: "clairvia", endpoint, is_strict: true },
        })
    }
}

/// Integration Broker returns 200 even for a rejection. Its message is omitted, as it may quote HR values.
fn parse_rejection(body: &[u8]) -> Option<String> {
    let reply = crate::formats::xml::Element::parse(&String::from_utf8_lossy(body)).ok()?;
    (reply.is("IBResponse") && reply.attribute("type")?.eq_ignore_ascii_case("error"))
        .then(|| "it answered with an IBResponse error".into())
}
