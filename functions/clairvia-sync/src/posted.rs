//! Integration Broker's requests, and the answers to them.

use std::io::Cursor;
use std::sync::Arc;

use http::StatusCode;
use quick_xml::escape::escape;
use tieline_shared::formats::xml::sanitize_text;
use tieline_shared::formats::{Malformed, text};
use tieline_shared::hr::peoplesoft::read::Reader;
use tieline_shared::hr::peoplesoft::{Operation, Rules};
use tieline_shared::runtime::http_entry::{Reply, Request};

use crate::scrub::scrub;

pub fn parameter(request: &Request, name: &str) -> Option<String> {
    request.header(name).map(Into::into).or_else(|| request.parameter(name)).filter(|value| !value.is_empty())
}

pub fn operation_name(request: &Request) -> Option<String> {
    ["ExternalOperationName", "OperationName", "MessageName"].iter().find_map(|name| parameter(request, name))
}

/// Parses `body` in full, and returns it as it may be stored. `name` is the operation that the request names.
pub fn validate(name: Option<String>, body: &[u8], rules: &Arc<Rules>) -> Result<(Operation, Vec<u8>), Malformed> {
    let named = name.map(|name| Operation::named(&name)).transpose().map_err(Malformed::new)?;
    let text = text::decode(body)?;
    let message = strip_cdata(text.trim()).as_bytes();
    if !message.starts_with(b"<") {
        return Err(Malformed::new("the body is not XML; set sendUncompressed to Y on the node"));
    }
    let mut reader = Reader::open("", Cursor::new(message.to_vec()), rules.clone())?;
    reader.count()?;
    let operation = reader.operation.filter(|operation| named.is_none_or(|named| named == *operation));
    let operation = operation.ok_or_else(|| Malformed::new("the operation's name and the root element differ"))?;
    let mut scrubbed = Vec::new();
    match rules.national_ids {
        true => scrubbed.extend(message),
        false => drop(scrub(message, &mut scrubbed).map_err(|error| Malformed::new(error.to_string()))?),
    }
    Ok((operation, scrubbed))
}

/// Integration Broker may put the whole message in a CDATA section after a declaration.
fn strip_cdata(text: &str) -> &str {
    let body = text.strip_prefix("<?xml").and_then(|rest| rest.split_once("?>")).map_or(text, |(_, body)| body);
    body.trim().strip_prefix("<![CDATA[").and_then(|body| body.strip_suffix("]]>")).map_or(text, str::trim)
}

pub fn success(id: &str) -> Reply {
    response(StatusCode::OK, "success", &format!("<StatusCode>0</StatusCode><TransactionID>{id}</TransactionID>"))
}

pub fn failure(status: StatusCode, cause: &str) -> Reply {
    let cause = escape(sanitize_text(cause));
    response(status, "error", &format!("<StatusCode>20</StatusCode><DefaultMessage>{cause}</DefaultMessage>"))
}

fn response(status: StatusCode, kind: &str, content: &str) -> Reply {
    let title = "<DefaultTitle>Integration Broker Response</DefaultTitle>";
    Reply::xml(status, format!("<?xml version=\"1.0\"?>\n<IBResponse type=\"{kind}\">{title}{content}</IBResponse>"))
}
