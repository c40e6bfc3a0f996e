//! The outbound message `C1-TMPLNTFRQ`, by which CCB asks for a notice to be sent.

use serde_json::{Value, json};

use super::Contact;
use crate::xml::{element, text_element};

/// A request to notify an account's contacts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutboundMessage {
    /// The account.
    pub account_id: String,
    /// The CIS division.
    pub division: String,
    /// The notification type.
    pub notification_type: String,
    /// The id of the event that is being notified.
    pub instance_id: String,
    /// The id of this request.
    pub sync_request_id: String,
    /// Whom to notify.
    pub contacts: Vec<Contact>,
    /// Names and values for the template. The element that holds them, `templateParameters`, is an invented name.
    pub parameters: Vec<(String, String)>,
}

impl OutboundMessage {
    /// A message in the division `MAIN` with no contacts yet. `id` is both its instance id and its request id.
    pub fn new(id: &str, account_id: &str, notification_type: &str) -> Self {
        Self {
            account_id: account_id.into(),
            division: "MAIN".into(),
            notification_type: notification_type.into(),
            instance_id: id.into(),
            sync_request_id: id.into(),
            contacts: Vec::new(),
            parameters: Vec::new(),
        }
    }

    /// Adds someone to notify.
    pub fn contact(mut self, contact: Contact) -> Self {
        self.contacts.push(contact);
        self
    }

    /// Adds a template parameter.
    pub fn parameter(mut self, name: &str, value: impl ToString) -> Self {
        self.parameters.push((name.into(), value.to_string()));
        self
    }

    /// The message as JSON, under the key `sendDetail`.
    pub fn json(&self) -> String {
        json!({"sendDetail": self.build_detail()}).to_string()
    }

    /// The message as XML with the root `sendDetail`. A list is its element, repeated.
    pub fn xml(&self) -> String {
        to_xml("sendDetail", &self.build_detail())
    }

    fn build_detail(&self) -> Value {
        let parameters = self.parameters.iter().map(|(name, value)| json!({"name": name, "value": value}));
        json!({
            "accountId": self.account_id,
            "cisDivision": self.division,
            "notificationType": self.notification_type,
            "notificationInstanceId": self.instance_id,
            "syncRequestId": self.sync_request_id,
            "deliveryInfo": self.contacts.iter().map(build_delivery_info).collect::<Value>(),
            "templateParameters": parameters.collect::<Value>(),
        })
    }
}

fn build_delivery_info(contact: &Contact) -> Value {
    let (quiet_from, quiet_until) = contact.do_not_disturb.clone().unwrap_or_default();
    json!({
        "deliveryType": contact.delivery_type,
        "contactValue": contact.value,
        "templateName": contact.template,
        "dndStartTime": quiet_from,
        "dndEndTime": quiet_until,
        "overrideDND": contact.override_do_not_disturb,
        "firstName": contact.first_name,
        "lastName": contact.last_name,
        "language": contact.language,
        "personId": contact.person_id,
        "contactId": contact.contact_id,
        "notificationPreferenceId": contact.preference_id,
        "customerContactId": contact.customer_contact_id,
    })
}

fn to_xml(name: &str, value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            element(name, &fields.iter().map(|(name, value)| to_xml(name, value)).collect::<String>())
        }
        Value::Array(items) => items.iter().map(|item| to_xml(name, item)).collect(),
        Value::String(text) => text_element(name, text),
        other => element(name, &other.to_string()),
    }
}
