//! Classifies CCB's responses. CCB's message texts can quote an address, so no detail includes them.

use std::borrow::Cow;

use reqwest::StatusCode;

use super::SYSTEM;
use crate::formats::document::{self, find_parent};
use crate::formats::text::parse_boolean;
use crate::formats::xml::Element;
use crate::io::http_client::HttpResponse;
use crate::runtime::RunError;
use crate::runtime::retry::CallFailure;

/// Returns the body of a 2xx `response`. A 400 is a rejection only with CCB's own problem document.
pub(super) fn check_status(
    HttpResponse { status, body }: &HttpResponse,
    is_query: bool,
) -> Result<String, CallFailure> {
    let text = String::from_utf8_lossy(body);
    if status.is_success() {
        return Ok(text.into_owned());
    }
    let problem = document::parse(&replace_lone_surrogates(&text)).unwrap_or_default();
    let message_id = find_parent(&problem, "messageNumber").and_then(|message| {
        let parse_number = |name| message.text_of(name).parse::<u32>().ok();
        Some(format!(" (message {},{})", parse_number("messageCategory")?, parse_number("messageNumber")?))
    });
    let is_from_ccb = message_id.is_some()
        || ["problemDetailDocument", "problemType"].iter().any(|name| find_parent(&problem, name).is_some());
    let detail = format!("CCB answered {status}{}", message_id.unwrap_or_default());
    Err(match *status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::UNAUTHORIZED => RunError::unavailable(SYSTEM, detail).into(),
        // The probe is a query, so it cannot show that another service is available.
        StatusCode::SERVICE_UNAVAILABLE if !is_query => RunError::unavailable(SYSTEM, detail).into(),
        StatusCode::BAD_REQUEST if is_from_ccb => CallFailure::Rejected(detail),
        _ => CallFailure::Ambiguous(detail),
    })
}

/// Parses the body of a 2xx response. An empty `text` gives an element without children.
pub(super) fn parse_body(text: &str) -> Result<Element, CallFailure> {
    match document::parse(&replace_lone_surrogates(text)) {
        _ if text.trim().is_empty() => Ok(Element::default()),
        Ok(reply) if reply.child("html").is_none() => Ok(reply),
        _ => Err(CallFailure::Ambiguous("CCB answered with a body that is not JSON".into())),
    }
}

/// Returns the true or non-empty values in the fields of `parent` whose names contain one of `name_parts`.
pub(super) fn collect_field_texts<'a>(parent: &'a Element, name_parts: &[&str]) -> Vec<&'a str> {
    let mut texts = Vec::new();
    for field in &parent.children {
        if name_parts.iter().any(|part| field.name.to_ascii_lowercase().contains(part)) {
            texts.extend((!field.text.is_empty() && parse_boolean(&field.text) != Some(false)).then_some(&*field.text));
            texts.extend(collect_field_texts(field, &[""]));
        }
    }
    texts
}

/// Replaces each JSON escape of an unpaired UTF-16 surrogate with U+FFFD, so that one value cannot fail a document.
fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    let read_escape = |index: usize| u16::from_str_radix(json.get(index..index + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut output, mut index) = (Cow::Borrowed(json), 0);
    while let Some(offset) = json.as_bytes().iter().skip(index).position(|&byte| byte == b'\\') {
        index += offset;
        index += match (read_escape(index), read_escape(index + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                output.to_mut().replace_range(index..index + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unpaired_surrogates_are_replaced() {
        let reply = parse_body(r#"{"name":"\ud83d\ude00 \ud83d \ude00 \\ud83d \ud83d\u00e9"}"#).unwrap();
        assert_eq!(reply.text_of("name"), "\u{1f600} \u{fffd} \u{fffd} \\ud83d \u{fffd}é");
    }
}
