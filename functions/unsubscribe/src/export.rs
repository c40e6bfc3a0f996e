//! Responsys's export of the unsubscribe table.

use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::{Deserialize, Serialize};
use tieline_shared::customer::ced;
use tieline_shared::formats::archive;
use tieline_shared::formats::table::{Row, Table, is_same_name};
use tieline_shared::formats::text::{self, Charset};
use tieline_shared::io::inbox::Reader;

const REQUIRED_COLUMNS: [&str; 3] = ["ACCOUNT_ID", "CONTACT_VALUE", "NOTIF_TYPE"];

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// One row, as written.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
pub struct ExportRow {
    pub(crate) account_id: String,
    pub(crate) contact_id: String,
    pub(crate) notif_pref_id: String,
    pub(crate) contact_value: String,
    pub(crate) contact_type: String,
    pub(crate) notif_type: String,
    pub(crate) unsub_pk: String,
    pub(crate) created_date: String,
    pub(crate) modified_date: String,
    /// Where a site's export has such a column, it wins over the setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) encoded: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) misfit: Vec<String>,
}

impl ExportRow {
    /// Whether the row can be told apart from a later unsubscribe for the same preference.
    pub(crate) fn has_key_or_date(&self) -> bool {
        [&self.unsub_pk, &self.created_date, &self.modified_date].iter().any(|value| !value.is_empty())
    }
}

/// Reads an export, zipped or not.
pub fn reader(name: &str, charset: Charset) -> Reader<ExportRow> {
    let name = name.to_owned();
    Arc::new(move |file, sink| {
        // An export job may write one beside its export. It has no rows, and is archived like any file.
        if ced::is_count_file(&name) {
            return Ok(());
        }
        archive::with_content(file, &name, |content| {
            let is_header = |names: &[&str]| {
                REQUIRED_COLUMNS.iter().all(|required| names.iter().any(|name| is_same_name(name, required)))
            };
            let Some(mut table) =
                Table::open(text::decoding(content, charset), &REQUIRED_COLUMNS.join(", "), is_header)?
            else {
                return Ok(());
            };
            let others =
                ["CONTACT_ID", "NOTIF_PREF_ID", "CONTACT_TYPE", "UNSUB_PK", "CREATED_DATE", "MODIFIED_DATE", "ENCODED"];
            let [account, value, kind] = table.find_columns(REQUIRED_COLUMNS)?;
            let [contact, preference, channel, key, created, modified, encoded] = table.find_columns(others)?;
            let mut row = Row::default();
            while table.read(&mut row)? {
                let cell = |column: Option<usize>| row.get(column).to_owned();
                let mut record = || ExportRow {
                    account_id: cell(account),
                    contact_id: cell(contact),
                    notif_pref_id: cell(preference),
                    contact_value: cell(value),
                    contact_type: cell(channel),
                    notif_type: cell(kind),
                    unsub_pk: cell(key),
                    created_date: cell(created),
                    modified_date: cell(modified),
                    encoded: text::parse_boolean(row.get(encoded)),
                    misfit: table.misfit(&row).map(|_| row.cells().map(Into::into).collect()).unwrap_or_default(),
                };
                if !sink.push(row.line, &mut record) {
                    break;
                }
            }
            Ok(())
        })
    })
}

/// A value from the link in a mail, where `+` may have become a space and the padding may be gone.
pub(crate) fn decode(value: &str) -> Option<String> {
    let spellings = [(" ", "+"), ("-", "+"), ("_", "/"), ("%2B", "+"), ("%2F", "/"), ("%3D", "=")];
    let value = spellings.iter().fold(value.to_owned(), |value, (written, meant)| {
        value.replace(written, meant).replace(&written.to_lowercase(), meant)
    });
    let bytes = BASE64.decode(value).ok()?;
    String::from_utf8(bytes).ok().map(|text| text.trim().to_owned()).filter(|text| !text.contains(char::is_control))
}
