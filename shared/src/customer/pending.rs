//! `PENDING*.xml`: deliveries that Responsys has accepted, for CCB's customer contacts. The element names are those of
//! the hub's target message, so files written by OIC can also be read.

use std::fmt::Write;
use std::io::BufReader;
use std::sync::Arc;

use jiff::Timestamp;
use quick_xml::escape::partial_escape;
use serde::{Deserialize, Serialize};

use super::Delivery;
use crate::formats::Malformed;
use crate::formats::text::{self, Charset};
use crate::formats::xml::{self, Element};
use crate::io::inbox::Reader;

/// The inbox of pending files.
pub const INBOX: &str = "inbox/pending/";

macro_rules! pending_row {
    ($($field:ident: $element:literal),* $(,)?) => {
        /// One notification in a pending file.
        #[derive(Clone, Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct PendingRow {
            $(#[doc = concat!("`", $element, "`.")] #[serde(rename = $element)] pub $field: String,)*
        }

        impl PendingRow {
            fn read(record: &Element) -> Self {
                Self { $($field: record.text_of($element).to_owned()),* }
            }

            fn elements(&self) -> impl Iterator<Item = (&'static str, &str)> {
                [$(($element, self.$field.as_str())),*].into_iter()
            }
        }
    };
}

pending_row! {
    id: "messageId",
    source_id: "sourceMessageId",
    origin: "origin",
    account_id: "accountId",
    notification_type: "notificationType",
    template: "notificationTemplate",
    person_id: "personId",
    contact_id: "contactId",
    preference_id: "notifPreferenceId",
    event_instance_id: "notifEventInstanceId",
    customer_contact_id: "CCId",
    channel: "deliveryChannel",
    address: "deliveryValue",
    subject: "emailSubject",
    contact_needed: "custContactNeeded",
    accepted_at: "acceptedAt",
}

impl PendingRow {
    /// Creates the row for `delivery`, with `now` as its acceptance time.
    pub fn of(delivery: Delivery, now: Timestamp) -> Self {
        let template = delivery.template().to_owned();
        let Delivery { id, channel, event_instance_id, notice, contact, .. } = delivery;
        Self {
            id,
            source_id: notice.message_id,
            origin: notice.origin,
            account_id: notice.account_id,
            notification_type: notice.notification_type,
            template,
            person_id: contact.person_id,
            contact_id: contact.contact_id,
            preference_id: contact.preference_id,
            event_instance_id,
            customer_contact_id: contact.customer_contact_id,
            channel: channel.name().into(),
            address: contact.value,
            accepted_at: format!("{now:.0}"),
            ..Self::default()
        }
    }
}

/// Serializes `rows` as a complete pending file.
pub fn write(rows: impl Iterator<Item = PendingRow>) -> String {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<notifications>\n");
    for row in rows {
        xml.push_str("<notification>");
        for (element, value) in row.elements().filter(|(_, value)| !value.is_empty()) {
            let _ = write!(xml, "<{element}>{}</{element}>", partial_escape(xml::sanitize_text(value)));
        }
        xml.push_str("</notification>\n");
    }
    xml + "</notifications>\n"
}

/// Reads a pending file. The root and record element names are undocumented, so records are detected by their fields.
pub fn reader<T: From<PendingRow> + 'static>() -> Reader<T> {
    Arc::new(|file, sink| {
        let mut records = xml::Records::new(BufReader::new(text::decoding(file, Charset::default())));
        let is_record = |element: &Element| {
            ["messageId", "accountId", "deliveryValue"].iter().any(|name| element.child(name).is_some())
        };
        let mut has_records = false;
        while let Some(record) = records.next(is_record)? {
            has_records = true;
            if !sink.push(records.line(), &mut || PendingRow::read(&record).into()) {
                return Ok(());
            }
        }
        match records.remainder() {
            Some(root) if !has_records && !root.children.is_empty() => {
                Err(Malformed::new("no element in it has a messageId"))
            }
            _ => Ok(()),
        }
    })
}
