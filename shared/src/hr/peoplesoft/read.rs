//! Streaming readers for rowset messages and enrolment files of any size.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use serde::Serialize;

use super::enrolment_file::EnrolmentReader;
use super::{
    Action, Enrolment, Field, FieldTypes, MAX_EMPLID_BYTES, Operation, Row, Rules, Subject, Transaction, is_enrolment,
};
use crate::formats::text::{self, Charset};
use crate::formats::xml::{self, Element};
use crate::formats::{Malformed, time};

/// The maximum number of a person's rows under one parent. Matching rows without keys takes quadratic time.
const MAX_SIBLINGS: usize = 5000;
const MAX_DECLARATIONS: usize = 4000;

type Input = Box<dyn BufRead + Send>;

/// One record of an inbox file.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Record {
    /// The start of a full sync.
    Header,
    /// The end of a full sync.
    Trailer,
    /// Rows of one person.
    Transaction(Transaction),
    /// A row of an enrolment file.
    Enrolment(Enrolment),
}

/// Reads a message or an enrolment file, and omits the rows that the rules exclude.
pub struct Reader {
    /// The message's operation; an enrolment file has none.
    pub operation: Option<Operation>,
    /// The declarations so far.
    pub types: FieldTypes,
    source: Source,
    ready: VecDeque<Record>,
    rules: Arc<Rules>,
}

enum Source {
    Message { xml: Box<xml::Reader<Input>>, is_in_data: bool, has_data: bool },
    Enrolments(Box<EnrolmentReader<Input>>),
    Ended,
}

impl Reader {
    /// Opens a file, choosing the format from `name`.
    pub fn open(name: &str, bytes: impl Read + Send + 'static, rules: Arc<Rules>) -> Result<Self, Malformed> {
        let input: Input = Box::new(BufReader::new(text::decoding(bytes, Charset::default())));
        let (operation, source) = if is_enrolment(name) {
            (None, EnrolmentReader::open(input)?.map_or(Source::Ended, |reader| Source::Enrolments(reader.into())))
        } else {
            let mut xml = Box::new(xml::Reader::new(input));
            let operation = Operation::named(&xml.root()?.name).map_err(Malformed::new)?;
            (Some(operation), Source::Message { xml, is_in_data: false, has_data: false })
        };
        Ok(Self { operation, types: FieldTypes::default(), source, ready: VecDeque::new(), rules })
    }

    /// The next record.
    pub fn read(&mut self) -> Result<Option<Record>, Malformed> {
        while self.ready.is_empty() {
            match &mut self.source {
                Source::Ended => break,
                Source::Enrolments(reader) => return Ok(reader.read()?.map(Record::Enrolment)),
                Source::Message { xml, is_in_data, has_data } => match xml.open_child()? {
                    None if *is_in_data => *is_in_data = false,
                    None if !*has_data => return Err(Malformed::new("the message has no MsgData")),
                    None => {
                        xml.finish()?;
                        self.source = Source::Ended;
                    }
                    Some(child) if *is_in_data && child.is("Transaction") => {
                        let line = xml.line();
                        let subject = self.operation.map_or(Subject::Person, |operation| operation.subject);
                        let records = parse_transaction(xml.complete(child)?, &self.rules, subject);
                        self.ready = records.map_err(|cause| Malformed::at(line, cause))?;
                    }
                    Some(child) if !*is_in_data && child.is("MsgData") => (*is_in_data, *has_data) = (true, true),
                    Some(child) if child.is("FieldTypes") && self.types.0.is_empty() => {
                        let line = xml.line();
                        let types = parse_field_types(&xml.complete(child)?, &self.rules);
                        self.types = types.map_err(|cause| Malformed::at(line, cause))?;
                    }
                    Some(_) => {
                        return Err(Malformed::at(xml.line(), "unexpected element"));
                    }
                },
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Reads to the end, and returns the number of records.
    pub fn count(&mut self) -> Result<u64, Malformed> {
        std::iter::from_fn(|| self.read().transpose()).try_fold(0, |count, record| record.map(|_| count + 1))
    }
}

/// Parses a message about people that was built for Clairvia. Returns `None` for any other `body`.
pub(super) fn parse_output(body: &str, rules: &Rules) -> Option<(Subject, Vec<Transaction>)> {
    let root = Element::parse(body).ok()?;
    let subject = Subject::PEOPLE.into_iter().find(|subject| root.name.starts_with(subject.stem()))?;
    let elements = root.children.into_iter().filter(|child| child.is("MsgData")).flat_map(|data| data.children);
    let records = elements.filter_map(|element| parse_transaction(element, rules, subject).ok()).flatten();
    Some((
        subject,
        records.filter_map(|record| if let Record::Transaction(it) = record { Some(it) } else { None }).collect(),
    ))
}

pub(super) fn parse_counter(text: &str) -> Option<u32> {
    text::parse_integer(text)?.try_into().ok()
}

fn parse_field_types(declarations: &Element, rules: &Rules) -> Result<FieldTypes, String> {
    let max_kib = FieldTypes::MAX_KIB;
    let too_many =
        || format!("FieldTypes declares more than {MAX_DECLARATIONS} fields, or takes more than {max_kib} KiB");
    if declarations.children.iter().map(|record| record.children.len()).sum::<usize>() > MAX_DECLARATIONS {
        return Err(too_many());
    }
    let mut types = FieldTypes::default();
    for record in &declarations.children {
        for field in &record.children {
            let names = [&record.name, &field.name].map(|name| name.to_uppercase());
            if !rules.is_omitted(&names[0], &names[1]) {
                types.declare(&names[0], &names[1], field.attribute("type").unwrap_or("CHAR"));
            }
        }
    }
    if types.fits() { Ok(types) } else { Err(too_many()) }
}

fn is_within_limit(rows: &[Row]) -> bool {
    rows.len() <= MAX_SIBLINGS && rows.iter().all(|row| is_within_limit(&row.children))
}

fn parse_transaction(element: Element, rules: &Rules, subject: Subject) -> Result<VecDeque<Record>, String> {
    let is_reference_data = subject.is_reference_data();
    let parse = |element| parse_row(element, rules, is_reference_data);
    let control = element.all("PSCAMA").last().cloned().map(parse).transpose()?.unwrap_or_default();
    let (mut rows, flag) = (parse(element)?.children, control.get("MSG_SEQ_FLG"));
    let mut people: Vec<Transaction> = Vec::new();
    if is_reference_data {
        rows.retain(|row| flag.is_empty() || !row.get(subject.get_key_field()).is_empty());
        let transaction =
            (!rows.is_empty()).then(|| Transaction { emplid: String::new(), rows, control: control.clone() });
        return Ok(add_markers(flag, transaction.into_iter().collect()));
    }
    for row in rows {
        let emplid = row.get("EMPLID").to_uppercase();
        match people.last_mut() {
            Some(last) if emplid.is_empty() || last.emplid == emplid => last.rows.push(row),
            _ if emplid.len() > MAX_EMPLID_BYTES => return Err("EMPLID is too long".into()),
            _ if emplid.is_empty() && row.get("JPM_PROFILE_ID").is_empty() && flag.is_empty() => {
                return Err(format!("{} has no EMPLID", row.record));
            }
            _ => people.push(Transaction { emplid, rows: vec![row], control: control.clone() }),
        }
    }
    if !people.iter().all(|person| is_within_limit(&person.rows)) {
        return Err(format!("more than {MAX_SIBLINGS} rows have the same parent"));
    }
    people.retain(|person| flag.is_empty() || !person.emplid.is_empty());
    Ok(add_markers(flag, people))
}

/// Returns `transactions` with the header or the trailer that their `MSG_SEQ_FLG` `flag` stands for.
fn add_markers(flag: &str, transactions: Vec<Transaction>) -> VecDeque<Record> {
    let (header, trailer) = ((flag == "H").then_some(Record::Header), (flag == "T").then_some(Record::Trailer));
    header.into_iter().chain(transactions.into_iter().map(Record::Transaction)).chain(trailer).collect()
}

fn parse_row(element: Element, rules: &Rules, is_reference_data: bool) -> Result<Row, String> {
    let mut row = Row { record: element.name.to_uppercase(), ..Row::default() };
    let mut described = 0;
    for child in element.children {
        if child.is("PSCAMA") {
            let code = child.text_of("AUDIT_ACTN");
            let known = Action::CODES.iter().find(|(known, _)| known.eq_ignore_ascii_case(code));
            let (_, action) = known.ok_or("AUDIT_ACTN is none of A, C, D, K, N, O and blank")?;
            // Different records can share one PSCAMA; two rows of one record cannot.
            let mut sharing = Vec::new();
            for sibling in row.children[described..].iter_mut().rev() {
                if sharing.contains(&&sibling.record) {
                    break;
                }
                sibling.action = *action;
                sharing.push(&sibling.record);
            }
            described = row.children.len();
        } else if child.attribute("class") == Some("R") || !child.children.is_empty() {
            row.children.push(parse_row(child, rules, is_reference_data)?);
        } else {
            let is_changed = child.attribute("IsChanged") == Some("Y");
            let (name, mut value) = (child.name.to_uppercase(), child.text);
            let build_error = |what| format!("{}.{name} is not a {what}", row.record);
            match name.as_str() {
                _ if rules.is_omitted(&row.record, &name) => continue,
                _ if value.is_empty() => {}
                "EFFDT" if value.len() == 10 && value.parse::<jiff::civil::Date>().is_ok() => {}
                "EFFDT" => value = time::date_time(&value).map_err(|_| build_error("date"))?.date().to_string(),
                "EFFSEQ" | "EMPL_RCD" => {
                    value = parse_counter(&value).ok_or_else(|| build_error("number"))?.to_string()
                }
                _ => {}
            }
            row.fields.push(Field(name, value, is_changed));
        }
    }
    // An empty rowset appears as one blank row.
    let is_blank = |row: &Row| row.children.is_empty() && row.fields.iter().all(|it| matches!(&*it.1, "" | "0"));
    let is_included =
        |row: &Row| if is_reference_data { !rules.is_omitted(&row.record, "") } else { rules.is_included(row) };
    row.children.retain(|child| is_included(child) && !is_blank(child));
    Ok(row)
}
