//! An outbound HTTP request, which can be split by the people whose records it holds.

use std::collections::BTreeSet;
use std::ops::Range;

use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};

use crate::ledger::id;

/// One outbound HTTP request. One with neither `lane` nor `parts` is a control message, such as a header or a trailer.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutboundRequest {
    /// The idempotency key.
    pub id: String,
    /// The ordering key: requests with the same value are sent sequentially, and wait while an earlier one is parked.
    pub lane: String,
    /// An optional segment appended to the URL's path.
    pub segment: Option<String>,
    /// `Content-Type`, and any other headers.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: String,
    /// For a request that holds several records: the ordering key of each, and its byte range in `body`, ascending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<(String, Range<usize>)>,
    /// A text and its replacement in the headers and around `parts`, applied if a control message overtakes this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_alias: Option<(String, String)>,
}

impl OutboundRequest {
    /// Creates a request whose only header is `Content-Type`.
    pub fn new(id: String, lane: String, content_type: &str, body: String) -> Self {
        let headers = vec![(CONTENT_TYPE.to_string(), content_type.into())];
        Self { id, lane, segment: None, headers, body, parts: Vec::new(), late_alias: None }
    }

    /// Returns its distinct ordering keys.
    pub(super) fn get_lanes(&self) -> BTreeSet<&str> {
        let lanes = self.parts.iter().map(|(lane, _)| lane).chain([&self.lane]);
        lanes.map(String::as_str).filter(|lane| !lane.is_empty()).collect()
    }

    /// Returns the request with only the parts of `lanes`. Unless that is all of them, it gets an id of its own.
    pub(super) fn select_lanes(&self, lanes: &BTreeSet<&str>) -> Self {
        let mut request = self.clone();
        if self.parts.iter().any(|(lane, _)| !lanes.contains(lane.as_str())) {
            (request.body, request.parts) = self.rebuild_body(|lane| lanes.contains(lane), str::to_owned);
            request.id = format!("{}~{}", self.id.split('~').next().unwrap_or_default(), id::digest(12, lanes));
            for (_, value) in request.headers.iter_mut().filter(|(_, value)| *value == self.id) {
                value.clone_from(&request.id);
            }
        }
        if let (1, Some(lane)) = (lanes.len(), lanes.first()) {
            request.lane = (*lane).into();
        }
        request
    }

    pub(super) fn apply_late_alias(&mut self) {
        let Some((old, new)) = self.late_alias.take() else { return };
        (self.body, self.parts) = self.rebuild_body(|_| true, |text| text.replace(&old, &new));
        for (_, value) in self.headers.iter_mut().filter(|(_, value)| *value != self.id) {
            *value = value.replace(&old, &new);
        }
    }

    /// Returns a body with the parts that `is_kept` accepts, and the text around them as `convert` returns it.
    fn rebuild_body(
        &self,
        is_kept: impl Fn(&str) -> bool,
        convert: impl Fn(&str) -> String,
    ) -> (String, Vec<(String, Range<usize>)>) {
        let (mut body, mut parts, mut offset) = (String::new(), Vec::new(), 0);
        for (lane, range) in &self.parts {
            body += &convert(&self.body[offset..range.start]);
            if is_kept(lane) {
                parts.push((lane.clone(), body.len()..body.len() + range.len()));
                body += &self.body[range.clone()];
            }
            offset = range.end;
        }
        (body + &convert(&self.body[offset..]), parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_request() -> OutboundRequest {
        let mut request =
            OutboundRequest::new("7-FULL".into(), String::new(), "text/xml", "<FULL>a1 FULL;b1;a2;</FULL>".into());
        request.headers = vec![("Id".into(), "7-FULL".into()), ("Operation".into(), "FULL".into())];
        request.parts = vec![("a".into(), 6..14), ("b".into(), 14..17), ("a".into(), 17..20)];
        request.late_alias = Some(("FULL".into(), "CHANGE".into()));
        request
    }

    #[test]
    fn a_selection_keeps_the_envelope_and_gets_a_stable_id() {
        let request = build_request();
        let selected = request.select_lanes(&["a"].into());
        assert_eq!((&*selected.body, &*selected.lane), ("<FULL>a1 FULL;a2;</FULL>", "a"));
        assert!(selected.id.starts_with("7-FULL~") && selected.headers[0].1 == selected.id);
        assert_eq!(selected.select_lanes(&["a"].into()).id, selected.id);
        assert_ne!(request.select_lanes(&["b"].into()).id, selected.id);
        assert_eq!(request.select_lanes(&["a", "b"].into()).id, request.id);
    }

    #[test]
    fn a_late_alias_changes_neither_the_records_nor_the_id() {
        let mut request = build_request();
        request.apply_late_alias();
        assert_eq!(request.body, "<CHANGE>a1 FULL;b1;a2;</CHANGE>");
        assert_eq!((&*request.headers[0].1, &*request.headers[1].1), ("7-FULL", "CHANGE"));
        assert_eq!(request.select_lanes(&["b"].into()).body, "<CHANGE>b1;</CHANGE>");
    }
}
