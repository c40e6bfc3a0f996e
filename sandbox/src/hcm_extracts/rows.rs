//! Object Change rows, as an extract holds them.

use jiff::Timestamp;
use serde_json::{Value, json};

/// The full name of the object that [`phone_change`] changes.
pub const PHONE: &str = "oracle.apps.hcm.people.core.protectedModel.entity.PhoneEO";

/// A component that lists these attributes: name, type, old and new.
pub fn component(attributes: &[(&str, &str, &str, &str)]) -> Value {
    let mut xml = String::from("<ChgAttrs>");
    for (name, kind, old, new) in attributes {
        let value = |text: &str| if *kind == "V" { format!("\n  <![CDATA[{text}]]>\n") } else { text.to_owned() };
        let (old, new) = (value(old), value(new));
        xml += &format!(
            "<{name} type=\"{kind}\"><attrName>{name}</attrName><oldVal>{old}</oldVal><newVal>{new}</newVal></{name}>"
        );
    }
    json!({ "changedAttributes": { "items": [{ "changedAttributesXml": xml + "</ChgAttrs>" }] } })
}

/// An update of phone `number`, whose change id is 18 digits that end in that number.
pub fn phone_change(number: u64, at: Timestamp) -> Value {
    let (person, new) = ((300_000_000_000_000 + number).to_string(), format!("555 {:04}", number % 10_000));
    let attributes = [("PhoneNumber", "V", "555 01000", new.as_str()), ("PersonId", "N", &person, &person)];
    json!({
        "id": (900_000_000_000_000_000 + number).to_string(),
        "sourceObjectName": PHONE,
        "operationType": "UPDATE",
        "keyAttribute1Name": "PhoneId",
        "keyAttribute1DataType": "NUMBER",
        "keyAttribute1NumberValue": number.to_string(),
        "timeCreated": at.to_string(),
        "changeComponents": { "items": [component(&attributes)] },
    })
}
