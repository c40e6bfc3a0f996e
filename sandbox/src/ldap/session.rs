//! Decodes one connection's requests (RFC 4511), applies them, and encodes the responses.

use super::ber::{self, BOOLEAN, ENUMERATED, Element, INTEGER, OCTET_STRING, SEQUENCE, SET};
use super::tree::{Entry, Operation, ResultCode, Tree, split_dn};
use super::{ADMIN_DN, SUFFIX};
use crate::PASSWORD;

const BIND: u8 = 0x60;
const UNBIND: u8 = 0x42;
const SEARCH: u8 = 0x63;
const SEARCH_ENTRY: u8 = 0x64;
const MODIFY: u8 = 0x66;
const ADD: u8 = 0x68;
const DELETE: u8 = 0x4a;
const MODIFY_DN: u8 = 0x6c;
const ABANDON: u8 = 0x50;
const CONTROLS: u8 = 0xa0;

const PAGED_RESULTS: &str = "1.2.840.113556.1.4.319";

const SIZE_LIMIT_EXCEEDED: ResultCode = 4;
const UNAVAILABLE_CRITICAL_EXTENSION: ResultCode = 12;
const INVALID_CREDENTIALS: ResultCode = 49;
const INSUFFICIENT_ACCESS: ResultCode = 50;

pub struct Request {
    id: Element,
    operation: Element,
    controls: Vec<Vec<Element>>,
}

/// The response to one request.
#[derive(Default)]
pub struct Response {
    /// The encoded entries that a search found.
    pub entries: Vec<Vec<u8>>,
    pub code: u8,
    controls: Vec<u8>,
}

impl Request {
    /// Returns `None` for a malformed message or an unbind request, both of which end the connection.
    pub fn parse(message: &Element) -> Option<Self> {
        let mut fields = message.parse_children()?.into_iter();
        let (id, operation) = (fields.next()?, fields.next().filter(|operation| operation.tag != UNBIND)?);
        let controls = fields.next().map_or(Some(Vec::new()), |controls| controls.parse_children())?;
        Some(Self { id, operation, controls: controls.iter().map(Element::parse_children).collect::<Option<_>>()? })
    }

    pub fn expects_response(&self) -> bool {
        self.operation.tag != ABANDON
    }

    pub fn encode_response(&self, Response { entries, code, controls }: Response) -> Vec<u8> {
        let id = ber::encode(INTEGER, &self.id.content);
        let tag = match self.operation.tag {
            SEARCH => 0x65,
            DELETE => 0x6b,
            tag => tag + 1,
        };
        let empty = ber::encode(OCTET_STRING, "");
        let result = ber::encode(tag, [ber::encode(ENUMERATED, [code]), empty.clone(), empty].concat());
        let operations = entries.into_iter().chain([[result, controls].concat()]);
        operations.flat_map(|operation| ber::encode(SEQUENCE, [&id[..], &operation].concat())).collect()
    }
}

#[derive(Default)]
pub struct Session {
    is_bound: bool,
}

impl Session {
    /// Returns `None` if `request` is malformed or not supported.
    pub fn apply(&mut self, tree: &mut Tree, request: &Request) -> Option<Response> {
        let is_paging = |control: &&Vec<Element>| control.first().is_some_and(|oid| oid.to_text() == PAGED_RESULTS);
        let is_critical = |control: &Vec<Element>| control.iter().any(|it| it.tag == BOOLEAN && it.to_number() != 0);
        let operation = &request.operation;
        let result = match operation.tag {
            _ if request.controls.iter().any(|control| !is_paging(&control) && is_critical(control)) => {
                Err(UNAVAILABLE_CRITICAL_EXTENSION)
            }
            BIND => {
                let [_version, dn, password] = operation.parse_fields()?;
                self.is_bound = dn.to_text() == ADMIN_DN && password.to_text() == PASSWORD;
                if self.is_bound { Ok(()) } else { Err(INVALID_CREDENTIALS) }
            }
            _ if !self.is_bound => Err(INSUFFICIENT_ACCESS),
            SEARCH => return search(tree, operation, request.controls.iter().find(is_paging).and_then(|it| it.last())),
            ADD => {
                let [dn, attributes] = operation.parse_fields()?;
                let attributes = attributes.parse_children()?;
                let changes = attributes.iter().map(|attribute| Some((Operation::Add, parse_attribute(attribute)?)));
                let entry = Entry { dn: dn.to_text(), attributes: Default::default() };
                apply_changes(entry, changes.collect::<Option<_>>()?).and_then(|entry| tree.add(entry))
            }
            MODIFY => {
                let [dn, changes] = operation.parse_fields()?;
                let changes = changes.parse_children()?.iter().map(parse_change).collect::<Option<_>>()?;
                let entry = tree.get(&dn.to_text()).cloned();
                entry.and_then(|entry| apply_changes(entry, changes)).and_then(|entry| tree.store(entry))
            }
            MODIFY_DN => {
                let fields = operation.parse_children()?;
                let [dn, rdn, deletes_old_rdn, new_parent @ ..] = &fields[..] else { return None };
                let dn = dn.to_text();
                let parent = new_parent.first().map_or_else(|| split_dn(&dn).1.to_owned(), Element::to_text);
                tree.rename(&dn, format!("{},{parent}", rdn.to_text()), deletes_old_rdn.to_number() != 0)
            }
            DELETE => tree.delete(&operation.to_text()),
            _ => return None,
        };
        Some(Response::from_code(result.err().unwrap_or(0)))
    }
}

impl Response {
    pub fn from_code(code: u8) -> Self {
        Self { code, ..Self::default() }
    }
}

type Attribute = (String, Vec<String>);

fn parse_attribute(attribute: &Element) -> Option<Attribute> {
    let [name, values] = attribute.parse_fields()?;
    Some((name.to_text(), values.parse_children()?.iter().map(Element::to_text).collect()))
}

fn parse_change(change: &Element) -> Option<(Operation, Attribute)> {
    let [operation, attribute] = change.parse_fields()?;
    let operation = *[Operation::Add, Operation::Delete, Operation::Replace].get(operation.to_number())?;
    Some((operation, parse_attribute(&attribute)?))
}

fn apply_changes(mut entry: Entry, changes: Vec<(Operation, Attribute)>) -> Result<Entry, ResultCode> {
    changes.into_iter().try_for_each(|(operation, (name, values))| entry.modify(operation, &name, values))?;
    Ok(entry)
}

fn build_root_dse() -> Entry {
    let attributes =
        [("objectclass", "OpenLDAProotDSE"), ("namingcontexts", SUFFIX), ("supportedcontrol", PAGED_RESULTS)];
    Entry { dn: String::new(), attributes: attributes.map(|(name, value)| (name.into(), vec![value.into()])).into() }
}

/// `paging` is the value of the paged results control. Its cookie is the index of the page's first entry.
fn search(tree: &Tree, operation: &Element, paging: Option<&Element>) -> Option<Response> {
    let [base, scope, _aliases, _size_limit, _time_limit, _types_only, filter, names] = operation.parse_fields()?;
    let (base, root_dse) = (base.to_text().to_lowercase(), build_root_dse());
    if let Some(code) = tree.get(&base).err().filter(|_| !base.is_empty()) {
        return Some(Response::from_code(code));
    }
    let names: Vec<String> = names.parse_children()?.iter().map(|name| name.to_text().to_lowercase()).collect();
    let mut response = Response::default();
    for entry in tree.entries.values().chain([&root_dse]) {
        let dn = entry.dn.to_lowercase();
        let is_in_scope = match scope.to_number() {
            0 => dn == base,
            1 => split_dn(&dn).1 == base,
            _ => dn == base || dn.ends_with(&format!(",{base}")),
        };
        if is_in_scope && entry.matches_filter(&filter)? {
            response.entries.push(encode_entry(entry, &names));
        }
    }
    if let Some(size_limit) = tree.size_limit.filter(|limit| response.entries.len() > *limit) {
        response.entries.truncate(size_limit);
        response.code = SIZE_LIMIT_EXCEEDED;
    }
    if let Some(paging) = paging {
        let [size, cookie] = Element::read(&mut &paging.content[..])?.parse_fields()?;
        let (start, entry_count) = (cookie.to_number(), response.entries.len());
        let end = start + size.to_number();
        response.entries = response.entries.into_iter().take(end).skip(start).collect();
        response.code = if end < entry_count { 0 } else { response.code };
        let cookie = if end < entry_count { end.to_be_bytes().to_vec() } else { Vec::new() };
        let value = ber::encode(SEQUENCE, [ber::encode(INTEGER, [0]), ber::encode(OCTET_STRING, cookie)].concat());
        let control = [ber::encode(OCTET_STRING, PAGED_RESULTS), ber::encode(OCTET_STRING, value)].concat();
        response.controls = ber::encode(CONTROLS, ber::encode(SEQUENCE, control));
    }
    Some(response)
}

fn encode_entry(entry: &Entry, names: &[String]) -> Vec<u8> {
    let is_requested = |name: &String| names.is_empty() || names.iter().any(|other| other == name || other == "*");
    let attributes = entry.attributes.iter().filter(|(name, _)| is_requested(name)).flat_map(|(name, values)| {
        let values: Vec<u8> = values.iter().flat_map(|value| ber::encode(OCTET_STRING, value)).collect();
        ber::encode(SEQUENCE, [ber::encode(OCTET_STRING, name), ber::encode(SET, values)].concat())
    });
    let attributes = ber::encode(SEQUENCE, attributes.collect::<Vec<u8>>());
    ber::encode(SEARCH_ENTRY, [ber::encode(OCTET_STRING, &entry.dn), attributes].concat())
}
