use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ced::Event;
use super::consent::Suppression;
use super::{Channel, Contact, Notice, keys};
use crate::ledger::SlotId;
use crate::platform::Key;

/// One notice addressed to one contact point.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// Derived from the notice and the contact point.
    pub id: String,
    /// The Responsys instance, by its name in the settings.
    pub instance: String,
    /// The channel.
    pub channel: Channel,
    /// The keyed hash of the contact point.
    pub point: String,
    /// CCB's id for this occurrence of the notification.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub event_instance_id: String,
    /// When the preference was read from CCB. An opt-out that CCB received later still blocks the delivery.
    pub consent_read: Timestamp,
    /// The notice to send.
    pub notice: Notice,
    /// The recipient.
    pub contact: Contact,
    /// Its slot in the batch that sent it, while it is in the `contact` queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<SlotId>,
}

/// The ledger record of a delivery.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeliveryRecord {
    /// The utility account.
    pub account: String,
    /// The source system.
    pub origin: String,
    /// The notice's id in the source system.
    pub source: String,
    /// The notification type.
    #[serde(rename = "type")]
    pub kind: String,
    /// The channel.
    pub channel: Channel,
    /// The Responsys instance.
    pub instance: String,
    /// The keyed hash of the contact point.
    pub point: String,
    /// The contact point with most of it hidden, such as `***0147` or `a***@example.com`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub masked: String,
    /// The campaign of its latest call.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub campaign: String,
    /// The notice's event, if the source names one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub event: String,
    /// How many of its calls were lost and then shown not to have run.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lost_calls: u32,
    /// Responsys's id for the recipient, once it has accepted the message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipient: Option<i64>,
    /// Whether the single resend that its type allows after an unknown outcome has been used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resent: bool,
    /// Whether no customer contact is to be created for it in CCB.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unrecorded: bool,
    /// The status of its customer contact in CCB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contact: Option<ContactStatus>,
    /// Why it was skipped as suppressed. Only its line in the outcome log has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suppression: Option<Suppression>,
}

/// The latest event of a delivery that was reported to CCB.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContactStatus {
    /// The event.
    pub event: Event,
    /// When it happened.
    #[serde(with = "jiff::fmt::serde::timestamp::second::required")]
    pub at: Timestamp,
    /// The other event types that were already processed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Event>,
}

impl Delivery {
    /// Returns the key of the delivery's ledger entry.
    pub fn key(&self) -> Key {
        keys::delivery(&self.id)
            .unwrap_or_else(|| Key::new(keys::account(&self.notice.account_id), format!("?{}", self.id)))
    }

    /// Creates the delivery's initial ledger record.
    pub fn record(&self) -> DeliveryRecord {
        DeliveryRecord {
            account: self.notice.account_id.clone(),
            origin: self.notice.origin.clone(),
            source: self.notice.message_id.clone(),
            kind: self.notice.notification_type.clone(),
            channel: self.channel,
            instance: self.instance.clone(),
            point: self.point.clone(),
            masked: mask_contact(&self.contact.value),
            campaign: String::new(),
            event: self.notice.event.clone(),
            lost_calls: 0,
            recipient: None,
            resent: false,
            unrecorded: false,
            contact: None,
            suppression: None,
        }
    }

    /// The notice's own template, or else the contact's.
    pub fn template(&self) -> &str {
        if self.notice.notification_template.is_empty() {
            &self.contact.template
        } else {
            &self.notice.notification_template
        }
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// Hides most of an email address or a phone number.
pub fn mask_contact(value: &str) -> String {
    match value.rsplit_once('@') {
        Some((local, domain)) => format!("{local:.1}***@{domain:.40}"),
        None => {
            let digits: String = value.chars().filter(char::is_ascii_digit).collect();
            ["***", &digits[digits.len().saturating_sub(4).max(digits.len() / 2)..]].concat()
        }
    }
}
