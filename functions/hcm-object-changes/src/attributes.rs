//! The `ChgAttrs` documents of a change's components, to one old and one new value for each attribute.

use std::collections::BTreeMap;

use serde_json::{Number, Value};
use tieline_shared::formats::xml::{Element, Reader};
use tieline_shared::hr::change::{Attribute, Operation};

use crate::row::{action, children};

/// Any JSON reader keeps this many digits.
const EXACT_DIGITS: usize = 15;

/// An attribute whose name has one of these suffixes says which of a person's rows changed, as `EmailType` does.
const IDENTIFIER_SUFFIXES: [&str; 5] = ["Type", "Id", "LegislationCode", "PersonNumber", "AssignmentNumber"];

pub struct Values(BTreeMap<String, (Value, Value)>);

impl Values {
    /// Logical components describe the change as a user made it, so they come first. Without them, the old values are
    /// on the row that was ended, and the new ones on the row that was added.
    pub fn of(components: &[Value]) -> Result<Self, String> {
        let logical = Self::merge(components.iter().filter(|it| it["logicalType"] == "Y").collect())?;
        if logical.is_empty() { Self::merge(components.iter().collect()) } else { Ok(logical) }
    }

    fn merge(mut components: Vec<&Value>) -> Result<Self, String> {
        let is_added = |component: &Value| action(component) == Some(Operation::Create);
        components.sort_by_key(|component| is_added(component));
        let mut values = BTreeMap::<String, (Value, Value)>::new();
        for component in components {
            if !component.is_object() {
                return Err("one of its changeComponents is not an object".into());
            }
            for parent in children(&component["changedAttributes"]) {
                for (name, old, new) in parse_attributes(parent.get("changedAttributesXml").unwrap_or(&Value::Null))? {
                    match values.get_mut(&name) {
                        Some(known) if is_added(component) && old.is_null() => known.1 = new,
                        Some(known) if known.0 != known.1 && !is_added(component) => {}
                        _ => drop(values.insert(name, (old, new))),
                    }
                }
            }
        }
        Ok(Self(values))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The text of an attribute, changed or not.
    pub fn current(&self, name: &str) -> Option<String> {
        let (old, new) = self.0.get(name)?;
        new.as_str().or(old.as_str()).map(|text| text.trim().into())
    }

    /// Returns the unchanged attributes that identify the row.
    pub fn list_identifiers(&self) -> impl Iterator<Item = (&String, &Value)> {
        let is_identifier = |name: &str| IDENTIFIER_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        let identifiers =
            self.0.iter().filter(move |(name, (old, new))| old == new && !new.is_null() && is_identifier(name));
        identifiers.map(|(name, (_, value))| (name, value))
    }

    pub fn into_changed(self) -> Vec<Attribute> {
        let changed = self.0.into_iter().filter(|(_, (old, new))| old != new);
        changed.map(|(name, (old, new))| Attribute { name, old, new }).collect()
    }
}

fn parse_attributes(xml: &Value) -> Result<Vec<(String, Value, Value)>, String> {
    if xml.is_null() || xml.as_str().is_some_and(|xml| xml.trim().is_empty()) {
        return Ok(Vec::new());
    }
    // The parser's own message could quote a value.
    let root = xml.as_str().and_then(|xml| Reader::new(xml.as_bytes()).with_exact_cdata().read_document().ok());
    let root = root
        .filter(|root| root.is("ChgAttrs"))
        .ok_or("its changedAttributesXml is not a well-formed ChgAttrs document")?;
    let read = |element: &Element| {
        let name = Some(element.text_of("attrName").trim()).filter(|name| !name.is_empty()).unwrap_or(&element.name);
        let is_quantity = element.attribute("type") == Some("N") && !name.ends_with("Id") && name != "PersonNumber";
        let is_text = !matches!(element.attribute("type"), Some("N" | "D"));
        let value = |side| match if is_text { element.text_of(side) } else { element.text_of(side).trim() } {
            "" => Value::Null,
            text => is_quantity.then(|| number(text)).flatten().map_or_else(|| text.into(), Value::Number),
        };
        (name.to_owned(), value("oldVal"), value("newVal"))
    };
    Ok(root.children.iter().map(read).collect())
}

/// A number that loses nothing as one: `40.50` does not, while `007` and an 18-digit id would.
fn number(text: &str) -> Option<Number> {
    if text.contains(['e', 'E']) || text.bytes().filter(u8::is_ascii_digit).count() > EXACT_DIGITS {
        return None;
    }
    // Oracle writes a half as `.5`.
    let text = if text.starts_with('.') || text.starts_with("-.") { text.replacen('.', "0.", 1) } else { text.into() };
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text }.parse().ok()
}
