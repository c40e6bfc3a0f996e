//! Entries, and the pages in which they are served.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Parameters, SharedPod};
use crate::xml::{element, text_element};

const ARCHIVED_AFTER: SignedDuration = SignedDuration::from_hours(60 * 24);
const PURGED_AFTER: SignedDuration = SignedDuration::from_hours(90 * 24);

/// The ways in which a pod can differ from the guide.
#[derive(Clone, Copy, Default)]
pub struct Quirks {
    /// Larger pages are silently truncated to this size.
    pub page_cap: Option<usize>,
    /// Every request gets an HTML notice, with status 200.
    pub in_maintenance: bool,
    /// The newest entry comes first, whatever is asked.
    pub ignores_order: bool,
    /// The first page comes, whichever is asked for.
    pub ignores_page: bool,
}

/// One entry of a feed.
#[derive(Clone)]
pub struct Entry {
    /// Makes its id.
    pub number: u64,
    /// When it was entered.
    pub published: Timestamp,
    /// The same, or the time from which a future change holds.
    pub updated: Timestamp,
    /// The JSON document, or whatever a test wants in its place.
    pub content: String,
    /// A text in the entry's XML and its replacement, which is not escaped.
    pub xml_edit: Option<(String, String)>,
}

impl Entry {
    /// A change of one employee's town, which holds at once.
    pub fn new(number: u64, at: Timestamp) -> Self {
        Self::dated(number, at, at)
    }

    /// The same change, entered at one time to hold from another.
    pub fn dated(number: u64, published: Timestamp, effective: Timestamp) -> Self {
        let content = json!({
            "Context": [{
                "PersonId": Self::person_id(number),
                "PersonNumber": format!("{number:07}"),
                "DMLOperation": "UPDATE",
                "EffectiveDate": TimeZone::UTC.to_datetime(effective).date().to_string(),
            }],
            "Changed Attributes": [{ "TownOrCity": { "old": "Ashby", "new": "Elm & Oak" } }],
        });
        Self { number, published, updated: effective.max(published), content: content.to_string(), xml_edit: None }
    }

    /// One of several changes of employee `person`. Its context holds `number` as `EntryNumber`.
    pub fn of_person(person: u64, number: u64, at: Timestamp) -> Self {
        let entry = Self::new(person, at);
        let content =
            entry.content.replace("\"DMLOperation\"", &format!("\"EntryNumber\":\"{number}\",\"DMLOperation\""));
        Self { number, content, ..entry }
    }

    /// The 18-digit id of the person in the entry with this number.
    pub fn person_id(number: u64) -> String {
        (900_000_000_000_000_001 + number).to_string()
    }

    /// The time in milliseconds, as HCM keeps it.
    fn get_millis(&self, is_published: bool) -> i64 {
        if is_published { self.published } else { self.updated }.as_millisecond()
    }

    fn to_xml(&self, path: &str) -> String {
        let key = format!("{:032X}", self.number);
        let parts = [
            format!("<link rel=\"edit\" href=\"https://pod.invalid:443/hcmRestApi/atomservlet/{path}/{key}\"/>"),
            text_element("id", &format!("urn:uuid:{key}")),
            text_element("updated", &format!("{:.3}", self.updated)),
            text_element("summary", "Person Details Updated"),
            text_element("published", &format!("{:.3}", self.published)),
            "<link rel=\"related\" reltype=\"workers\" href=\"https://pod.invalid/workers/1\"/>".into(),
            text_element("content", &self.content),
        ];
        let xml = element("entry", &parts.concat());
        match &self.xml_edit {
            Some((old, new)) => xml.replacen(old, new, 1),
            None => xml,
        }
    }
}

/// The entries, ordered by `updated` and by `published`.
#[derive(Default)]
pub(super) struct Feed([Vec<Arc<Entry>>; 2]);

impl Feed {
    pub fn extend(&mut self, entries: impl IntoIterator<Item = Entry>) {
        let entries: Vec<_> = entries.into_iter().map(Arc::new).collect();
        for (order, is_published) in self.0.iter_mut().zip([false, true]) {
            order.extend(entries.iter().cloned());
            // Ties are in no order that a client could rely on.
            order.sort_by_key(|entry| (entry.get_millis(is_published), entry.number.reverse_bits()));
        }
    }
}

pub(super) async fn serve_feed(
    State(pod): State<SharedPod>,
    Path((workspace, collection)): Path<(String, String)>,
    Query(query): Parameters,
) -> Result<String, StatusCode> {
    let (pod, path) = (pod.lock(), format!("{workspace}/{collection}"));
    let (feed, now) = (pod.feeds.get(&path).ok_or(StatusCode::NOT_FOUND)?, (pod.options.now)());
    let is_published = query.keys().any(|name| name.starts_with("published-"));
    let field = if is_published { "published" } else { "updated" };
    let bound = |end: &str| {
        let time = query.get(&format!("{field}-{end}")).map(|text| text.parse().map(Timestamp::as_millisecond));
        time.transpose().map_err(|_| StatusCode::BAD_REQUEST)
    };
    let number = |name: &str, default: usize| {
        query
            .get(name)
            .map_or(Some(default), |text| text.parse().ok().filter(|n| *n > 0))
            .ok_or(StatusCode::BAD_REQUEST)
    };
    let (archived, purged) = ((now - ARCHIVED_AFTER).as_millisecond(), (now - PURGED_AFTER).as_millisecond());
    let is_archive = query.get("archive").is_some_and(|value| value == "yes");
    let (oldest, newest) = if is_archive { (purged, archived) } else { (archived, i64::MAX) };
    let after = bound("min")?.unwrap_or(oldest).max(oldest);
    let until = bound("max")?.unwrap_or(now.as_millisecond()).min(newest).max(after);
    let order = &feed.0[usize::from(is_published)];
    let [first, end] = [after, until].map(|time| order.partition_point(|entry| entry.get_millis(is_published) <= time));

    let size = number("page-size", 10)?.min(pod.quirks.page_cap.unwrap_or(usize::MAX));
    let skipped = if pod.quirks.ignores_page { 0 } else { (number("page", 1)? - 1).saturating_mul(size) };
    let (matches, xml) = (order[first..end].iter(), |entry: &Arc<Entry>| entry.to_xml(&path));
    let entries: String = match query.get("orderBy") == Some(&format!("{field}:asc")) && !pod.quirks.ignores_order {
        true => matches.skip(skipped).take(size).map(xml).collect(),
        false => matches.rev().skip(skipped).take(size).map(xml).collect(),
    };
    let title = text_element("title", &collection);
    Ok(format!(
        "<?xml version='1.0' encoding='UTF-8'?>\n<feed xmlns=\"http://www.w3.org/2005/Atom\">{title}{entries}</feed>"
    ))
}
