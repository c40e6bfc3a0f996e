//! The export of the table that unsubscribe links write to.

use std::{
    io::{self, Write},
    path::Path,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;

use super::{Format, format_date_time, write_to_string, write_to_zip};
use crate::ccb::Contact;

const COLUMNS: [&str; 9] = [
    "UNSUB_PK",
    "ACCOUNT_ID",
    "CONTACT_ID",
    "NOTIF_PREF_ID",
    "CONTACT_VALUE",
    "CONTACT_TYPE",
    "NOTIF_TYPE",
    "CREATED_DATE_",
    "MODIFIED_DATE_",
];

/// One use of an unsubscribe link, in plain text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnsubscribeRow {
    /// `UNSUB_PK`.
    pub key: u64,
    /// The utility account's id.
    pub account_id: String,
    /// The contact point's id.
    pub contact_id: String,
    /// The preference's id.
    pub preference_id: String,
    /// The email address or phone number.
    pub contact_value: String,
    /// `email` or `sms`, which is never encoded.
    pub contact_type: String,
    /// The type that is to stop.
    pub notification_type: String,
    /// When the row was made.
    pub created: Timestamp,
    /// When it last changed.
    pub modified: Timestamp,
}

impl UnsubscribeRow {
    /// The row that turns off one of CCB's preferences for a type.
    pub fn new(key: u64, account_id: &str, contact: &Contact, notification_type: &str, at: Timestamp) -> Self {
        Self {
            key,
            account_id: account_id.into(),
            contact_id: contact.contact_id.clone(),
            preference_id: contact.preference_id.clone(),
            contact_value: contact.value.clone(),
            contact_type: if contact.delivery_type.trim_end() == "SMS" { "sms" } else { "email" }.into(),
            notification_type: notification_type.into(),
            created: at,
            modified: at,
        }
    }
}

/// How unsubscribes are exported. The default is plain values in the default format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnsubscribeExport {
    /// Whether the five values that came from the link are in base64.
    pub encoded: bool,
    /// How the text is written.
    pub format: Format,
}

impl UnsubscribeExport {
    /// Base64 values in the default format.
    pub fn encoded() -> Self {
        Self { encoded: true, ..Self::default() }
    }

    /// The usual name of an export made at this time, without an extension.
    pub fn name(at: Timestamp) -> String {
        at.strftime("Unsubscribe_%Y%m%d_%H%M%S").to_string()
    }

    /// The header and rows as text.
    pub fn text(&self, rows: impl IntoIterator<Item = UnsubscribeRow>) -> io::Result<String> {
        write_to_string(|out| self.write(out, rows))
    }

    /// Streams the header and rows into a zip, and counts the rows.
    pub fn write_zip(&self, path: &Path, rows: impl IntoIterator<Item = UnsubscribeRow>) -> io::Result<u64> {
        write_to_zip(path, |out| self.write(out, rows))
    }

    /// Streams the header and rows as text, and counts the rows.
    pub fn write(&self, out: impl Write, rows: impl IntoIterator<Item = UnsubscribeRow>) -> io::Result<u64> {
        let from_link = |value: String| if self.encoded { STANDARD.encode(value) } else { value };
        let mut writer = self.format.build_writer(out);
        writer.write_record(COLUMNS)?;
        let mut count = 0;
        for row in rows {
            writer.write_record([
                row.key.to_string(),
                from_link(row.account_id),
                from_link(row.contact_id),
                from_link(row.preference_id),
                from_link(row.contact_value),
                row.contact_type,
                from_link(row.notification_type),
                format_date_time(row.created),
                format_date_time(row.modified),
            ])?;
            count += 1;
        }
        writer.flush()?;
        Ok(count)
    }
}
