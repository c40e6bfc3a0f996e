//! Rowset XML.

use std::ops::Range;

use quick_xml::escape::escape;

use super::{Field, FieldTypes, Row};
use crate::formats::xml::sanitize_text;

/// PSCAMA's fields, their types, and their default values.
const CONTROL: [(&str, &str, &str); 5] = [
    ("LANGUAGE_CD", "CHAR", "ENG"),
    ("AUDIT_ACTN", "CHAR", ""),
    ("BASE_LANGUAGE_CD", "CHAR", "ENG"),
    ("MSG_SEQ_FLG", "CHAR", ""),
    ("PROCESS_INSTANCE", "NUMBER", "0"),
];

/// Builds a complete message from already serialized `transactions`. Returns it with the byte range of each.
pub fn message<'a>(
    name: &str,
    types: &FieldTypes,
    transactions: impl Iterator<Item = &'a str>,
) -> (String, Vec<Range<usize>>) {
    let mut types = types.clone();
    CONTROL.iter().for_each(|(field, kind, _)| types.declare("PSCAMA", field, kind));
    let mut out = format!("<?xml version=\"1.0\"?>\n<{name}>\n<FieldTypes>");
    for (record, fields) in &types.0 {
        out.extend(["<", record, " class=\"R\">"]);
        fields.iter().for_each(|(field, kind)| out.extend(["<", field, " type=\"", &escape(kind), "\"/>"]));
        out.extend(["</", record, ">"]);
    }
    out.push_str("</FieldTypes>\n<MsgData>\n");
    let append = |transaction: &str| {
        out.push_str(transaction);
        out.len() - transaction.len()..out.len()
    };
    let ranges = transactions.map(append).collect();
    (out + "</MsgData>\n</" + name + ">\n", ranges)
}

/// One transaction. `flag` is its `MSG_SEQ_FLG`.
pub fn transaction(rows: &[Row], control: &Row, flag: &str) -> String {
    let mut out = String::from("<Transaction>");
    let before_last = &rows[..rows.len().saturating_sub(1)];
    before_last.iter().for_each(|row| write_record_with_action(&mut out, row));
    rows.last().into_iter().for_each(|row| write_record(&mut out, row));
    let fields = CONTROL.map(|(name, _, default)| {
        let value = match name {
            "AUDIT_ACTN" => rows.last().map_or("", |row| row.action.code()),
            "MSG_SEQ_FLG" => flag,
            _ => Some(control.get(name)).filter(|given| !given.is_empty()).unwrap_or(default),
        };
        Field(name.into(), value.into(), false)
    });
    write_record(&mut out, &Row { record: "PSCAMA".into(), fields: fields.into(), ..Row::default() });
    out + "</Transaction>\n"
}

fn write_record(out: &mut String, row: &Row) {
    out.extend(["<", &row.record, " class=\"R\">"]);
    for Field(name, value, is_changed) in &row.fields {
        let changed_attribute = if *is_changed { " IsChanged=\"Y\"" } else { "" };
        out.extend(["<", name, changed_attribute, ">", &escape(sanitize_text(value)), "</", name, ">"]);
    }
    row.children.iter().for_each(|child| write_record_with_action(out, child));
    out.extend(["</", &row.record, ">"]);
}

fn write_record_with_action(out: &mut String, row: &Row) {
    write_record(out, row);
    out.extend(["<PSCAMA class=\"R\"><AUDIT_ACTN>", row.action.code(), "</AUDIT_ACTN></PSCAMA>"]);
}
