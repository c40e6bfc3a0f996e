//! A receiver that keeps one row for each key, as a scheduling system would.

use std::collections::BTreeMap;
use std::io;

use quick_xml::escape::unescape;
use quick_xml::events::Event;

use super::Row;

/// The fields that tell one record's rows apart. Workforce rows add their date and sequence.
const KEYS: [&str; 11] = [
    "JPM_PROFILE_ID",
    "EMPLID",
    "EMPL_RCD",
    "NAME_TYPE",
    "ADDRESS_TYPE",
    "PHONE_TYPE",
    "NATIONAL_ID_TYPE",
    "JPM_CAT_TYPE",
    "JPM_CAT_ITEM_ID",
    "JPM_CAT_ITEM_QUAL",
    "JPM_CAT_ITEM_QUAL2",
];

const MESSAGES: [&str; 6] = [
    "PERSON_BASIC_CV_FULLSYNC_EFF",
    "PERSON_BASIC_CV_SYNC_EFF",
    "WORKFORCE_CV_FULLSYNC",
    "WORKFORCE_CV_SYNC",
    "JPM_JP_CV_FULLSYNC_EFF",
    "JPM_JP_CV_SYNC_EFF",
];

/// The prefixes of the reference data messages, which keep PeopleSoft's names, and the key field of each.
const REFERENCE_KEYS: [(&str, &str); 4] =
    [("DEPT", "DEPTID"), ("JOBCODE", "JOBCODE"), ("POSITION", "POSITION_NBR"), ("JPM_CAT", "JPM_CAT_TYPE")];

/// The model. A full sync's header empties what it holds of that kind.
#[derive(Default)]
pub struct Clairvia {
    rows: BTreeMap<String, Row>,
    open: Vec<String>,
    /// A letter for each message so far: `H`, `T`, or `d` for data.
    pub shape: String,
    /// Every row that came, in order, without the rows below it.
    pub received: Vec<Row>,
}

impl Clairvia {
    /// Applies the next message, or says why it is refused.
    pub fn take(&mut self, xml: &str) -> io::Result<()> {
        let Row { record: name, children, .. } = parse(xml)?;
        let require = |condition: bool, message: &str| {
            condition.then_some(()).ok_or(io::Error::other(format!("{name} {message}")))
        };
        let kind = name.split_once("_CV_").or(name.rsplit_once('_')).map_or("", |(kind, _)| kind);
        let is_reference = REFERENCE_KEYS.iter().any(|(prefix, _)| *prefix == kind) && name.ends_with("SYNC");
        require(MESSAGES.contains(&&*name) || is_reference, "is unknown")?;
        require(children.iter().map(|part| &part.record).eq(["FieldTypes", "MsgData"]), "is no rowset message")?;
        let transactions = &children[1].children;
        let control = transactions.first().and_then(|first| first.children.last()).filter(|it| it.record == "PSCAMA");
        require(control.is_some(), "has no transaction that ends in a PSCAMA")?;
        let (is_open, is_full) = (self.open.contains(&name), name.contains("FULLSYNC"));
        let flag = control.map_or("", |control| control.get("MSG_SEQ_FLG"));
        match flag {
            "H" => {
                require(!is_open, "has a second header")?;
                self.open.push(name.clone());
                if is_full {
                    self.delete_rows(kind);
                }
            }
            "T" => {
                require(is_open, "has a trailer without a header")?;
                self.open.retain(|open| *open != name);
            }
            _ => {
                require(is_open || !is_full || is_reference, "has data outside a header and trailer")?;
                transactions.iter().for_each(|transaction| self.apply(kind, &transaction.children));
            }
        }
        self.shape += if flag.is_empty() { "d" } else { flag };
        Ok(())
    }

    /// The rows that it holds of a record, in the order of their keys.
    pub fn rows(&self, record: &str) -> impl Iterator<Item = &Row> {
        self.rows.values().filter(move |row| row.record == record)
    }

    /// How often a row of this record has come.
    pub fn arrivals(&self, record: &str) -> usize {
        self.received.iter().filter(|row| row.record == record).count()
    }

    fn apply(&mut self, parent: &str, rows: &[Row]) {
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.record != "PSCAMA") {
            let control = rows[index..].iter().find(|row| row.record == "PSCAMA");
            let action = control.map_or("", |control| control.get("AUDIT_ACTN"));
            let further_keys = match REFERENCE_KEYS.iter().find(|(prefix, _)| parent.starts_with(prefix)) {
                Some((_, key)) => vec![*key, "EFFDT"],
                None if parent.starts_with("WORKFORCE") => vec!["EFFDT", "EFFSEQ"],
                None if row.record == "CITIZENSHIP" => vec!["COUNTRY"],
                None => Vec::new(),
            };
            let key: Vec<&str> = KEYS.iter().chain(&further_keys).map(|field| row.get(field)).collect();
            let path = format!("{parent}/{} {};", row.record, key.join(","));
            let flat =
                Row { record: row.record.clone(), fields: row.fields.clone(), action: action.into(), children: vec![] };
            self.received.push(flat.clone());
            match action {
                "O" => {}
                "D" | "K" => self.delete_rows(&path),
                _ => {
                    self.rows.insert(path.clone(), flat);
                    self.apply(&path, &row.children);
                }
            }
        }
    }

    fn delete_rows(&mut self, path: &str) {
        self.rows.extract_if(path.to_owned()..format!("{path}~"), |_, _| true).for_each(drop);
    }
}

/// The document as a tree, in which an element without children is a field unless it has `class`.
fn parse(xml: &str) -> io::Result<Row> {
    let mut reader = quick_xml::Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut open = Vec::new();
    loop {
        let before = reader.buffer_position() as usize;
        match reader.read_event().map_err(io::Error::other)? {
            Event::Start(start) => {
                let is_record = start.try_get_attribute("class").map_err(io::Error::other)?.is_some();
                let row = Row::new(start.local_name().into_inner(), &[]);
                open.push((row, is_record, reader.buffer_position() as usize));
            }
            Event::End(_) => {
                let Some((row, is_record, start)) = open.pop() else { break };
                let Some((parent, ..)) = open.last_mut() else { return Ok(row) };
                if is_record || !row.children.is_empty() || !row.fields.is_empty() {
                    parent.children.push(row);
                } else {
                    parent.fields.push((row.record, unescape(&xml[start..before]).map_err(io::Error::other)?.into()));
                }
            }
            Event::Eof => break,
            _ => {}
        }
    }
    Err(io::Error::other("the message is truncated"))
}
