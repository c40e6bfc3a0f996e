//! Converts an export row to a request to CCB.

use serde::Serialize;
use tieline_shared::customer::{Channel, ContactKey, OptOut, is_email_address};
use tieline_shared::formats::text::{parse_integer, remove_invisible, restore_id};
use tieline_shared::formats::time;
use tieline_shared::io::inbox::RowOutcome;
use tieline_shared::ledger::id;
use tieline_shared::platform::Key;

use crate::Unsubscribe;
use crate::export::{ExportRow, decode};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Body {
    pub account_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    contact_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    notification_preference_id: String,
    delivery_channel: &'static str,
    pub delivery_value: String,
    pub notification_type: String,
}

/// A valid row.
pub struct OptOutRequest {
    pub body: Body,
    pub channel: Channel,
    /// The opt-out's state key, and its format 1 key if that differs.
    pub opt_out_keys: Vec<Key>,
    /// The row's id, which is the same in every export that repeats the row.
    pub row: String,
}

impl Unsubscribe {
    /// Whether the values are encoded is never guessed: plain text can be valid base64 too.
    pub(crate) fn parse_row(&self, key: &ContactKey, row: &ExportRow) -> Result<OptOutRequest, RowOutcome> {
        let is_encoded = row.encoded.unwrap_or(self.encoded);
        let build_rejection =
            |cause: String| RowOutcome::Parked("bad-row", format!("{cause}; `encoded` is {is_encoded}"));
        if !row.misfit.is_empty() {
            return Err(RowOutcome::Parked("bad-row", "it has more values than the header has columns".into()));
        }
        let field = |name: &str, value: &str, max_length: usize, is_required: bool| {
            let value: String = if is_encoded {
                remove_invisible(
                    &decode(value).ok_or_else(|| build_rejection(format!("{name} is not text in base64")))?,
                )
                .into()
            } else {
                // CCB's ids have a fixed length, so missing digits are leading zeros.
                let digit_count = if name.ends_with("_ID") && self.pad_ids { max_length } else { 0 };
                let detail = || format!("a spreadsheet has reformatted {name} beyond repair; use the original export");
                restore_id(value, digit_count).ok_or_else(|| RowOutcome::Parked("bad-row", detail()))?
            };
            match value.len() {
                0 if is_required => Err(RowOutcome::Parked("bad-row", format!("{name} is empty"))),
                length if length > max_length => {
                    Err(build_rejection(format!("{name} is longer than CCB's {max_length} characters")))
                }
                _ => Ok(value),
            }
        };
        let (account_id, address) =
            (field("ACCOUNT_ID", &row.account_id, 10, true)?, field("CONTACT_VALUE", &row.contact_value, 254, true)?);
        let inferred_channel = match address.contains('@') {
            true if is_email_address(&address) => Channel::Email,
            false if self.policy.dialing_plan().parse(&address).is_some() => Channel::Sms,
            _ => return Err(build_rejection("CONTACT_VALUE is neither an address nor a number".into())),
        };
        let listed = self.channels.get(&row.contact_type).or_else(|| self.channels.get(&decode(&row.contact_type)?));
        let channel = match listed {
            Some(Some(channel)) => *channel,
            _ if row.contact_type.is_empty() => inferred_channel,
            _ => {
                return Err(RowOutcome::Parked(
                    "unknown-channel",
                    "CONTACT_TYPE is not email or sms in the DeliveryChannel lookup".into(),
                ));
            }
        };
        let body = Body {
            contact_id: field("CONTACT_ID", &row.contact_id, 10, false)?,
            notification_preference_id: field("NOTIF_PREF_ID", &row.notif_pref_id, 14, false)?,
            delivery_channel: channel.ccb_code(),
            notification_type: field("NOTIF_TYPE", &row.notif_type, 30, true)?.to_uppercase(),
            account_id,
            delivery_value: address,
        };
        let points = self.policy.hash_contact_point(key, channel, &body.delivery_value);
        // A spreadsheet reformats numbers and dates, and may drop a date's seconds.
        let number = parse_integer(&row.unsub_pk).map_or(row.unsub_pk.clone(), |number| number.to_string());
        let date = |text: &String| time::date_time(text).map_or(text.clone(), |at| at.strftime("%F %R").to_string());
        // The format 1 hash identifies the row, so that the rows stored in format 1 are still recognised as repeats.
        let point = points.format_1.as_ref().unwrap_or(&points.current);
        let parts = [&body.account_id, point, &body.notification_type, &body.notification_preference_id, &number];
        let identity = parts.into_iter().cloned().chain([&row.created_date, &row.modified_date].map(date));
        let row = id::digest(32, identity);
        Ok(OptOutRequest {
            opt_out_keys: points
                .iter()
                .map(|point| OptOut::key(&body.account_id, point, &body.notification_type))
                .collect(),
            row,
            body,
            channel,
        })
    }
}
