//! One row of an extract, to the change that it stands for.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tieline_shared::formats::time;
use tieline_shared::hr::change::{Change, Operation};

use crate::attributes::Values;
use crate::objects;
use crate::settings::Selection;

pub(crate) const SOURCE: &str = "object-changes";

const SPANS: [&str; 6] = [
    "oldEffectiveStartDate",
    "newEffectiveStartDate",
    "oldEffectiveEndDate",
    "newEffectiveEndDate",
    "oldEffectiveSequence",
    "newEffectiveSequence",
];

/// A row, read.
#[derive(Serialize, Deserialize)]
pub struct Row {
    /// The change's id.
    pub id: String,
    /// When HCM recorded it, if that can be read.
    pub at: Option<Timestamp>,
    /// What becomes of it.
    pub row_outcome: RowOutcome,
}

/// What becomes of a row.
#[derive(Serialize, Deserialize)]
pub enum RowOutcome {
    /// It leaves as this change, which concerns the person with this number, if the row gives one.
    Change(Box<Change>, Option<String>),
    /// It is left out for this reason.
    Skip(String),
    /// It cannot be understood.
    Park {
        /// Why, without any of its values.
        detail: String,
        /// The row's JSON.
        input: String,
    },
}

/// The `boss.advancedQuery` for everything that [`Row::read`] uses.
pub(crate) fn query(selection: &Selection, after: Timestamp, through: Timestamp) -> Value {
    let plain = ["id", "sourceObjectName", "operationType", "dateEffectiveMode", "effectiveDate", "groupSequence"];
    let keys = (1..=3).flat_map(|n| {
        ["Name", "DataType", "StringValue", "NumberValue", "DateValue"].map(|part| format!("keyAttribute{n}{part}"))
    });
    let fields: Vec<String> = plain.into_iter().chain(["timeCreated"]).map(Into::into).chain(keys).collect();
    let objects = selection.objects.keys().map(|name| format!("'{name}'")).collect::<Vec<_>>().join(", ");
    let filter = format!("timeCreated > '{after}' and timeCreated <= '{through}' and sourceObjectName in ({objects})");
    let of_components = [&["id", "physicalType", "logicalType"][..], &SPANS].concat();
    json!({
        "collection": { "filter": filter },
        "fields": fields,
        "accessors": { "changeComponents": {
            "fields": of_components,
            "accessors": { "changedAttributes": { "fields": ["changedAttributesXml"] } },
        } },
    })
}

impl Row {
    /// Reads a row, and gives with it a text that sorts in transaction order.
    pub fn read(raw: &RawValue, selection: &Selection, today: Date) -> (String, Self) {
        let row: Value = serde_json::from_str(raw.get()).unwrap_or_default();
        let own_id = get_text(&row["id"]);
        let id = Change::id_of([SOURCE, own_id.as_deref().unwrap_or(raw.get())]);
        let at = get_text(&row["timeCreated"]).and_then(|at| time::instant(&at, &TimeZone::UTC).ok());
        let row_outcome = classify_row(&row, &id, at, selection, today)
            .unwrap_or_else(|detail| RowOutcome::Park { detail, input: raw.get().into() });
        let number = |text: Option<String>| text.and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
        let (sequence, serial) = (number(get_text(&row["groupSequence"])), number(own_id));
        let nanoseconds = at.map_or(0, |at| at.as_nanosecond().max(0));
        (format!("{nanoseconds:018x}{sequence:016x}{serial:016x}{id:.16}"), Self { id, at, row_outcome })
    }
}

fn classify_row(
    row: &Value,
    id: &str,
    at: Option<Timestamp>,
    selection: &Selection,
    today: Date,
) -> Result<RowOutcome, String> {
    let object = get_text(&row["sourceObjectName"]).ok_or("it has no sourceObjectName")?;
    let skip = |reason: &str| Ok(RowOutcome::Skip(reason.into()));
    let Some(allowed) = selection.objects.get(&object) else { return skip("not-selected") };
    let change_id = get_text(&row["id"]).ok_or("it has no id")?;
    let recorded_at = at.ok_or("its timeCreated is not a time")?;
    let mode = get_text(&row["dateEffectiveMode"]).or_else(|| get_text(&row["operationType"]));
    let mode = mode.ok_or("it has neither operationType nor dateEffectiveMode")?;
    let (operation, changes_only_values) = (selection.modes.get(&mode).map(|operation| (*operation, false)))
        .or_else(|| parse_mode(&mode))
        .ok_or("its mode is not a known one; say under `modes` what it does, and replay")?;
    if selection.operations.as_ref().is_some_and(|selected| !selected.contains(&operation)) {
        return skip("not-selected");
    }
    let effective_date =
        get_text(&row["effectiveDate"]).map(|text| parse_date(&text).ok_or("its effectiveDate is not a date"));
    let effective_date = effective_date.transpose()?;
    let components = children(&row["changeComponents"]);
    let values = Values::of(components)?;
    let (person_id, person_number) = (values.current("PersonId"), values.current("PersonNumber"));
    let is_value_update = changes_only_values && !values.is_empty();
    let keys = parse_keys(row);
    let is_named = |attribute: &str| allowed.iter().any(|name| name == "*" || name.eq_ignore_ascii_case(attribute));
    let is_listed = |name: &str| name == "PersonId" || keys.as_ref().is_ok_and(|keys| keys.contains_key(name));
    let identifiers = values.list_identifiers().filter(|(name, _)| is_named(name) && !is_listed(name));
    let identifiers: Map<String, Value> = identifiers.map(|(name, value)| (name.clone(), value.clone())).collect();
    let mut attributes = values.into_changed();
    if is_value_update && attributes.is_empty() {
        return skip("unchanged");
    }
    attributes.retain(|attribute| is_named(&attribute.name));
    if is_value_update && attributes.is_empty() && !allowed.is_empty() {
        return skip("not-selected");
    }
    let spans: Vec<Value> = components.iter().filter_map(span).collect();
    let context = [
        ("changeId", Some(change_id.into())),
        ("groupSequence", get_text(&row["groupSequence"]).map(Value::from)),
        ("personId", person_id.map(Value::from)),
        ("identifiers", (!identifiers.is_empty()).then(|| identifiers.into())),
        ("components", (!spans.is_empty()).then(|| spans.into())),
    ];
    let change = Change {
        id: id.into(),
        source: SOURCE.into(),
        object: objects::get_short_name(&object).into(),
        keys: keys?,
        operation,
        mode: Some(mode),
        recorded_at,
        effective_date,
        future: effective_date.is_some_and(|day| day > today),
        attributes,
        context: context.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect(),
        snapshot: None,
        stale: false,
        released_at: None,
    };
    Ok(RowOutcome::Change(Box::new(change), person_number))
}

/// The operation, and whether it is nothing but a change of values. The other updates alter an object's history.
fn parse_mode(mode: &str) -> Option<(Operation, bool)> {
    Some(match mode.to_ascii_uppercase().replace('_', " ").as_str() {
        "INSERT" => (Operation::Create, false),
        "DELETE" | "ZAP" => (Operation::Delete, false),
        "UPDATE" | "CORRECTION" | "UPDATE CHANGE INSERT" => (Operation::Update, true),
        "DELETE THIS CHANGE"
        | "END DATE"
        | "END DATE FUTURE CHANGES REMOVED"
        | "LOGICAL EED CHANGE"
        | "LOGICAL ESD CHANGE"
        | "PHYSICAL ESD CHANGE" => (Operation::Update, false),
        _ => return None,
    })
}

fn parse_keys(row: &Value) -> Result<BTreeMap<String, String>, String> {
    let mut keys = BTreeMap::new();
    for n in 1..=3 {
        let part = |part: &str| get_text(&row[format!("keyAttribute{n}{part}")]);
        let Some(name) = part("Name") else { continue };
        let value = match part("DataType").as_deref() {
            Some("VARCHAR2") => part("StringValue"),
            Some("NUMBER") => part("NumberValue"),
            Some("DATE") => part("DateValue"),
            _ => None,
        };
        keys.insert(name, value.ok_or_else(|| format!("its key {n} has no exact value of its type"))?);
    }
    if keys.is_empty() { Err("it has no key".into()) } else { Ok(keys) }
}

/// What a component of a date-effective change does to the object's rows.
fn span(component: &Value) -> Option<Value> {
    let action = action(component)?;
    let mut span: Value = SPANS.iter().filter_map(|name| Some((*name, get_text(&component[name])?))).collect();
    span["action"] = json!(action);
    span["physical"] = (component["physicalType"] == "Y").into();
    span["logical"] = (component["logicalType"] == "Y").into();
    Some(span)
}

pub(crate) fn action(component: &Value) -> Option<Operation> {
    match (get_text(&component["oldEffectiveStartDate"]), get_text(&component["newEffectiveStartDate"])) {
        (None, None) => None,
        (None, Some(_)) => Some(Operation::Create),
        (Some(_), None) => Some(Operation::Delete),
        (Some(_), Some(_)) => Some(Operation::Update),
    }
}

/// A child comes as `{"items": [...]}`, a list, one object or null.
pub(crate) fn children(value: &Value) -> &[Value] {
    match value.get("items").unwrap_or(value) {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// Text or a whole number. Any other number may already have lost digits.
fn get_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

fn parse_date(text: &str) -> Option<Date> {
    text.get(..10)?.parse().ok()
}
