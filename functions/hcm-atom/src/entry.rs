//! A feed entry, and its conversion to a change.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tieline_shared::formats::Malformed;
use tieline_shared::hr::change::{Attribute, Change, Operation};

const CHANGED: &str = "Changed Attributes";

/// An entry as the feed gives it.
#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    /// HCM's id for it.
    pub id: String,
    /// When it takes effect, if that was in the future; otherwise when it was entered.
    pub updated: String,
    /// When it was entered.
    pub published: String,
    /// The event, in HCM's words.
    pub summary: String,
    /// A JSON document.
    pub content: String,
    /// The `workspace/collection` that its own link names, if any.
    pub path: String,
    /// Why its XML cannot be parsed. `content` then holds that XML.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xml_error: Option<String>,
}

impl Entry {
    /// The id of its change. An entry without an id is known by all that it holds.
    pub fn change_id(&self) -> String {
        match self.id.as_str() {
            "" => Change::id_of(["atom", &self.path, &self.published, &self.updated, &self.content]),
            id => Change::id_of(["atom", &self.path, id]),
        }
    }

    /// The change, as read from the feed named `feed` on the day `today`.
    pub fn change(&self, feed: &str, today: Date) -> Result<Change, Malformed> {
        if let Some(cause) = &self.xml_error {
            return Err(Malformed::new(format!("the entry's XML cannot be read: {cause}")));
        }
        let time = |name, text: &str| text.parse::<Timestamp>().map_err(|_| build_parse_error(name, "a time"));
        let recorded_at = time("published", if self.published.is_empty() { &self.updated } else { &self.published })?;
        let content: Map<String, Value> =
            serde_json::from_str(&self.content).map_err(|_| build_parse_error("content", "a JSON object"))?;
        let contexts = get_objects(&content, "Context")?;
        let named = |(name, value): (&String, &Value)| (name.replace(' ', ""), value.clone());
        let mut context: BTreeMap<String, Value> = contexts.first().into_iter().copied().flatten().map(named).collect();
        if contexts.len() > 1 {
            context.insert("FurtherContexts".into(), contexts[1..].iter().map(|&more| more.clone()).collect());
        }
        let object = self.path.rsplit('/').next().unwrap_or_default();
        let is_cancellation = object == "cancelworkrelship";
        let operation = match (convert_to_text(context.get("DMLOperation")).to_uppercase().as_str(), object) {
            ("INSERT", _) | ("", "newhire") => Operation::Create,
            ("DELETE", _) | ("", "cancelworkrelship") => Operation::Delete,
            _ => Operation::Update,
        };
        let effective_date = match convert_to_text(context.get("EffectiveDate")).as_str() {
            "" => None,
            date => Some(
                date.get(..10).and_then(|day| day.parse().ok()).ok_or(build_parse_error("EffectiveDate", "a date"))?,
            ),
        };
        let mut attributes = parse_attributes(&content, "", is_cancellation)?;
        for flexfield in get_objects(&content, "FlexFields")? {
            let codes = ["FlexFieldCode", "ContextCode"].map(|code| convert_to_text(flexfield.get(code)));
            let prefix: String = codes.iter().filter(|code| !code.is_empty()).map(|code| format!("{code}.")).collect();
            attributes.extend(parse_attributes(flexfield, &prefix, is_cancellation)?);
        }
        let keys = context.extract_if(.., |name, _| name.ends_with("Id") || name == "PersonNumber");
        let keys = keys
            .map(|(name, value)| (name, convert_to_text(Some(&value))))
            .filter(|(_, key)| !key.is_empty())
            .collect();
        if !self.summary.is_empty() {
            context.insert("Summary".into(), self.summary.as_str().into());
        }
        Ok(Change {
            id: self.change_id(),
            source: format!("atom:{feed}"),
            object: object.into(),
            keys,
            operation,
            mode: None,
            recorded_at,
            effective_date,
            future: effective_date.is_some_and(|date| date > today),
            attributes,
            context,
            snapshot: None,
            stale: false,
            released_at: None,
        })
    }
}

/// A bare value is the new one, except in a cancellation, where it is the old.
fn parse_attributes(parent: &Map<String, Value>, prefix: &str, is_bare_old: bool) -> Result<Vec<Attribute>, Malformed> {
    let attribute = |(name, value): (&String, &Value)| {
        let side = |side| Some(value.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(side))?.1);
        let sides = match (side("old"), side("new")) {
            (None, None) if is_bare_old => [Some(value), None],
            (None, None) => [None, Some(value)],
            (old, new) => [old, new],
        };
        let [old, new] = sides.map(|side| side.filter(|value| *value != "").cloned().unwrap_or_default());
        Attribute { name: format!("{prefix}{name}"), old, new }
    };
    Ok(get_objects(parent, CHANGED)?.into_iter().flatten().map(attribute).collect())
}

/// A member that holds a list of objects, one object, or nothing.
fn get_objects<'a>(parent: &'a Map<String, Value>, name: &str) -> Result<Vec<&'a Map<String, Value>>, Malformed> {
    let values = match parent.get(name) {
        None | Some(Value::Null) => &[],
        Some(Value::Array(values)) => values.as_slice(),
        Some(value) => std::slice::from_ref(value),
    };
    values.iter().map(|value| value.as_object().ok_or_else(|| build_parse_error(name, "a list of objects"))).collect()
}

fn convert_to_text(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

fn build_parse_error(part: &str, expected: &str) -> Malformed {
    Malformed::new(format!("the entry's `{part}` is not {expected}"))
}
