//! The messages that PeopleSoft publishes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::iter::once;

use super::Row;
use crate::xml::{element, text_element};

/// What a message is about.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// `PERSON_BASIC_*`.
    Person,
    /// `WORKFORCE_*`.
    Workforce,
    /// `JPM_JP_*`.
    Profile,
    /// `DEPT_*`.
    Department,
    /// `JOBCODE_*`.
    JobCode,
    /// `POSITION_*`.
    Position,
    /// `JPM_CAT_*`.
    Catalog,
}

impl Kind {
    /// The incremental message for one save.
    pub fn change(self, row: Row) -> String {
        self.changes([row])
    }

    /// An incremental message with one transaction for each of `rows`.
    pub fn changes(self, rows: impl IntoIterator<Item = Row>) -> String {
        self.build_message("SYNC", "", rows).collect()
    }

    /// One data message of a full sync, in pieces, so that it may be of any size. The first row gives the field types.
    pub fn full(self, rows: impl IntoIterator<Item = Row>) -> impl Iterator<Item = String> {
        self.build_message("FULLSYNC", "", rows)
    }

    /// A full sync's header (`H`) or trailer (`T`).
    pub fn marker(self, flag: &'static str) -> String {
        self.build_message("FULLSYNC", flag, [Row::new(self.get_names().1, &[("EMPLID", "")])]).collect()
    }

    fn get_names(self) -> (&'static str, &'static str) {
        match self {
            Self::Person => ("PERSON_BASIC", "PERSON"),
            Self::Workforce => ("WORKFORCE", "PER_ORG_ASGN"),
            Self::Profile => ("JPM_JP", "JPM_PROFILE"),
            Self::Department => ("DEPT", "DEPT_TBL"),
            Self::JobCode => ("JOBCODE", "JOBCODE_TBL"),
            Self::Position => ("POSITION", "POSITION_DATA"),
            Self::Catalog => ("JPM_CAT", "JPM_CAT_TYPES"),
        }
    }

    fn build_message(
        self,
        ending: &str,
        flag: &'static str,
        rows: impl IntoIterator<Item = Row>,
    ) -> impl Iterator<Item = String> {
        let (name, mut rows) = (format!("{}_{ending}", self.get_names().0), rows.into_iter().peekable());
        let process = if ending == "SYNC" { "0" } else { "4711" };
        let control = move |action: &str| {
            let fields =
                [("LANGUAGE_CD", "ENG"), ("AUDIT_ACTN", action), ("MSG_SEQ_FLG", flag), ("PROCESS_INSTANCE", process)];
            Row::new("PSCAMA", &fields)
        };
        let mut types = BTreeMap::new();
        rows.peek().into_iter().chain([&control("")]).for_each(|row| declare_field_types(row, &mut types));
        let types = element("FieldTypes", &types.into_values().collect::<String>());
        once(format!("<?xml version=\"1.0\"?>\n<{name}>{types}<MsgData>\n"))
            .chain(rows.map(move |row| element("Transaction", &(to_xml(&row) + &to_xml(&control(&row.action)))) + "\n"))
            .chain(once(format!("</MsgData></{name}>\n")))
    }
}

/// An enrolment file for these people's first assignments.
pub fn enrolment(people: impl IntoIterator<Item = impl Display>) -> String {
    once("EMPLID,EMPL_RCD\n".into()).chain(people.into_iter().map(|id| format!("{id},0\n"))).collect()
}

fn declare_field_types(row: &Row, types: &mut BTreeMap<String, String>) {
    let kind = |name: &str| match name {
        "EFFDT" => "DATE",
        "EMPL_RCD" | "EFFSEQ" | "PROCESS_INSTANCE" | "JPM_ITEM_KEY_ID" => "NUMBER",
        _ => "CHAR",
    };
    let fields = row.fields.iter().map(|(name, _)| format!("<{name} type=\"{}\"/>", kind(name)));
    types.insert(row.record.clone(), build_record_element(&row.record, fields));
    row.children.iter().for_each(|child| declare_field_types(child, types));
}

fn to_xml(row: &Row) -> String {
    let fields = row.fields.iter().map(|(name, value)| text_element(name, value));
    let audited = |child: &Row| to_xml(child) + &to_xml(&Row::new("PSCAMA", &[("AUDIT_ACTN", &child.action)]));
    build_record_element(&row.record, fields.chain(row.children.iter().map(audited)))
}

fn build_record_element(name: &str, content: impl Iterator<Item = String>) -> String {
    format!("<{name} class=\"R\">{}</{name}>", content.collect::<String>())
}
