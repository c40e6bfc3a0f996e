//! The JSON of a customer contact.

use jiff::Timestamp;
use serde::Deserialize;

use crate::ccb::{ProblemDocument, fields};

const ORIGINS: [&str; 3] = ["C1CB", "NMS", "OPW"];

/// The fields of a customer contact, as sent. One that was left out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CustomerContact {
    /// The caller's id for the contact.
    #[serde(rename = "externalCCId")]
    pub external_id: String,
    /// The id of a contact that CCB made itself.
    pub cc_id: String,
    /// The account's id.
    pub account_id: String,
    /// The person's id.
    pub person_id: String,
    /// The contact point's id.
    pub contact_id: String,
    /// CCB's code, such as `EMAI`.
    pub delivery_channel: String,
    /// The email address or phone number.
    pub delivery_value: String,
    /// The subject of an email.
    pub email_subject: String,
    /// When the status came about.
    pub event_captured_date_time: String,
    /// The id that CCB gave the notification.
    pub notification_instance_id: String,
    /// The preference's id.
    pub notification_preference_id: String,
    /// The notification type.
    pub notification_type: String,
    /// The code of the system that raised the notice.
    pub origin: String,
    /// Why the message did not arrive.
    pub reason: String,
    /// What became of the message.
    pub status: String,
    /// Its ids in other systems.
    #[serde(rename = "customerContactIdentifier")]
    pub identifiers: Vec<Identifier>,
}

/// A contact's id in another system.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Identifier {
    /// The kind of id, such as `C1NS`.
    pub identifier_type: String,
    /// The id.
    pub external_ref_id: String,
}

impl CustomerContact {
    /// The id of one kind, such as `C1NS`.
    pub fn identifier(&self, identifier_type: &str) -> Option<&str> {
        let found = self.identifiers.iter().find(|entry| entry.identifier_type == identifier_type);
        found.map(|entry| entry.external_ref_id.as_str())
    }

    pub(super) fn check(&self, id_in_url: &str) -> Result<(), ProblemDocument> {
        ProblemDocument::check_length("externalCCId", &self.external_id, 120)?;
        if self.external_id != id_in_url {
            return Err(ProblemDocument::new(400, "externalCCId differs from the one in the URL"));
        }
        fields::check_lengths(&[
            ("ccId", &self.cc_id, 10),
            ("accountId", &self.account_id, 10),
            ("personId", &self.person_id, 10),
            ("contactId", &self.contact_id, 10),
            ("deliveryValue", &self.delivery_value, 254),
            ("emailSubject", &self.email_subject, 256),
            ("notificationInstanceId", &self.notification_instance_id, 32),
            ("notificationPreferenceId", &self.notification_preference_id, 14),
            ("notificationType", &self.notification_type, 30),
            ("reason", &self.reason, 500),
        ])?;
        fields::check_delivery_type(&self.delivery_channel)?;
        fields::check_code("origin", &self.origin, &ORIGINS)?;
        // The parser alone would also take a space for the `T`, and a zone's name in brackets.
        let time = &self.event_captured_date_time;
        if time.contains([' ', '[']) || time.parse::<Timestamp>().is_err() {
            return Err(ProblemDocument::new(
                400,
                "eventCapturedDateTime must be an ISO 8601 date-time with an offset",
            ));
        }
        if self.identifiers.iter().any(|entry| entry.identifier_type.is_empty() || entry.external_ref_id.is_empty()) {
            return Err(ProblemDocument::new(400, "customerContactIdentifier needs identifierType and externalRefId"));
        }
        Ok(())
    }

    /// Copies every field that was sent. The last call wins even if its event is older, which is the worst
    /// that the real system might do.
    pub(super) fn update(&mut self, sent: Self) {
        for (field, value) in [
            (&mut self.external_id, sent.external_id),
            (&mut self.cc_id, sent.cc_id),
            (&mut self.account_id, sent.account_id),
            (&mut self.person_id, sent.person_id),
            (&mut self.contact_id, sent.contact_id),
            (&mut self.delivery_channel, sent.delivery_channel),
            (&mut self.delivery_value, sent.delivery_value),
            (&mut self.email_subject, sent.email_subject),
            (&mut self.event_captured_date_time, sent.event_captured_date_time),
            (&mut self.notification_instance_id, sent.notification_instance_id),
            (&mut self.notification_preference_id, sent.notification_preference_id),
            (&mut self.notification_type, sent.notification_type),
            (&mut self.origin, sent.origin),
            (&mut self.reason, sent.reason),
            (&mut self.status, sent.status),
        ] {
            if !value.is_empty() {
                *field = value;
            }
        }
        for identifier in sent.identifiers {
            self.identifiers.retain(|kept| kept.identifier_type != identifier.identifier_type);
            self.identifiers.push(identifier);
        }
    }
}
