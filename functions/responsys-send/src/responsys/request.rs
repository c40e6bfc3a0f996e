//! The body of a merge-and-trigger call, and the deliveries that must not be put in one.

use std::fmt::Write;

use serde::Serialize;
use tieline_shared::customer::{Channel, Delivery, DialingPlan, Policy, is_email_address};
use tieline_shared::formats::text::{parse_boolean, remove_invisible};
use tieline_shared::ledger::stored;
use tieline_shared::runtime::settings::SettingsReader;

pub const MAX_RECIPIENTS: usize = 200;

/// Deliveries whose own JSON adds up to this stay under Responsys's 10 MB even if all of it needs escaping.
pub const MAX_CALL_BYTES: usize = 3_000_000;

pub(super) const CUSTOMER_ID: &str = "CUSTOMER_ID_";

/// The `resp.*` rows of `ConfigProps`.
pub struct MergeRule {
    /// Profiles are matched by address or number, so two recipients at one address would overwrite each other.
    pub matches_on_address: bool,
    insert_on_no_match: bool,
    update_on_match: String,
    permission: String,
    reject_if_empty: String,
    optin: String,
    optout: String,
    dialing_plan: DialingPlan,
}

#[derive(Serialize)]
struct Pair<'a> {
    name: &'a str,
    value: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Recipient<'a> {
    field_values: Vec<String>,
    optional_data: Vec<Pair<'a>>,
}

impl MergeRule {
    pub fn read(settings_reader: &SettingsReader) -> Self {
        let text = |name, usual: &str| {
            settings_reader.property(name, "text", |text| Some(text.to_owned())).unwrap_or(usual.into())
        };
        let one_of = |name, choices: [&str; 2]| {
            let choice = |text: &str| choices.into_iter().find(|choice| choice.eq_ignore_ascii_case(text));
            settings_reader.property(name, &choices.join(" or "), choice).unwrap_or(choices[0]).to_owned()
        };
        Self {
            matches_on_address: one_of("resp.match.column", [CUSTOMER_ID, "ADDRESS"]) != CUSTOMER_ID,
            insert_on_no_match: settings_reader
                .property("resp.insert.on.no.match", "true or false", parse_boolean)
                .unwrap_or(true),
            update_on_match: one_of("resp.update.on.match", ["REPLACE_ALL", "NO_UPDATE"]),
            permission: one_of("resp.email.permission", ["OPTOUT", "OPTIN"]),
            reject_if_empty: text("resp.reject.channel.empty", "E,M").to_uppercase(),
            optin: text("resp.optin.value", "I"),
            optout: text("resp.optout.value", "O"),
            dialing_plan: Policy::read(settings_reader).dialing_plan(),
        }
    }

    /// Whether each delivery inserts a profile under its own `CUSTOMER_ID_`, which a lookup can then find.
    pub fn inserts_profiles(&self) -> bool {
        self.insert_on_no_match && !self.matches_on_address
    }

    /// Whether the profiles that a merge inserts are opted in.
    pub fn opts_in(&self) -> bool {
        self.permission == "OPTIN"
    }

    pub fn body(&self, channel: Channel, deliveries: &[&Delivery]) -> String {
        let (fields, letter): (&[&str], _) = match channel {
            Channel::Email => (&[CUSTOMER_ID, "EMAIL_ADDRESS_"], "E"),
            Channel::Sms => (&[CUSTOMER_ID, "MOBILE_NUMBER_", "MOBILE_COUNTRY_"], "M"),
        };
        let rule = serde_json::json!({
            "matchColumnName1": fields[usize::from(self.matches_on_address)],
            "matchColumnName2": null,
            "matchOperator": "NONE",
            "insertOnNoMatch": self.insert_on_no_match,
            "updateOnMatch": self.update_on_match,
            "defaultPermissionStatus": self.permission,
            // A record has one channel, so only that one may be required of it.
            "rejectRecordIfChannelEmpty": self.reject_if_empty.contains(letter).then_some(letter),
            "optinValue": self.optin,
            "optoutValue": self.optout,
            "htmlValue": "H",
            "textValue": "T",
        });
        let recipients: Vec<Recipient> = deliveries.iter().map(|delivery| self.recipient(delivery)).collect();
        let (fields, recipients) = (stored::to_json(&fields), stored::to_json(&recipients));
        escape_non_ascii(format!(
            r#"{{"mergeTriggerRecordData":{{"fieldNames":{fields},"mergeTriggerRecords":{recipients}}},"mergeRule":{rule}}}"#
        ))
    }

    fn recipient<'a>(&self, delivery: &'a Delivery) -> Recipient<'a> {
        let Delivery { notice, contact, .. } = delivery;
        let mut field_values = vec![format_customer_id(delivery)];
        match delivery.channel {
            Channel::Email => field_values.push(remove_invisible(&contact.value).into()),
            Channel::Sms => {
                // `validate_delivery` has parked a number that cannot be parsed.
                let e164 = self.dialing_plan.parse(&contact.value).unwrap_or_default();
                field_values.extend([e164.trim_start_matches('+').into(), self.dialing_plan.find_country(&e164)]);
            }
        }
        let ours = [
            ("INT_ACCOUNT_ID", &notice.account_id),
            ("INT_NOTIFTYPE", &notice.notification_type),
            ("INT_CONTACT_ID", &contact.contact_id),
            ("INT_PERSON_ID", &contact.person_id),
            ("INT_FIRST_NAME", &contact.first_name),
            ("INT_LAST_NAME", &contact.last_name),
            ("INT_CC_ID", &contact.customer_contact_id),
            ("INT_NOTIF_PREF_ID", &contact.preference_id),
        ];
        let theirs = notice
            .data
            .iter()
            .map(|(name, value)| (name.as_str(), value))
            .filter(|(name, _)| ours.iter().all(|(our, _)| our != name));
        Recipient {
            field_values,
            optional_data: ours.into_iter().chain(theirs).map(|(name, value)| Pair { name, value }).collect(),
        }
    }
}

/// Formats the `CUSTOMER_ID_` of the profile that `delivery` inserts.
pub fn format_customer_id(delivery: &Delivery) -> String {
    packed_parts(delivery).join("|")
}

/// `CUSTOMER_ID_` carries these to Responsys, and its event files bring them back.
fn packed_parts(delivery: &Delivery) -> [&str; 4] {
    [
        &delivery.id,
        &delivery.contact.customer_contact_id,
        &delivery.notice.notification_type,
        &delivery.contact.person_id,
    ]
}

/// Responsys refuses raw characters beyond ASCII. In JSON they occur only inside strings, where an escape may stand.
pub(super) fn escape_non_ascii(json: String) -> String {
    if json.is_ascii() {
        return json;
    }
    let mut ascii = String::with_capacity(json.len() + json.len() / 16);
    let mut rest = json.as_str();
    while let Some(index) = rest.bytes().position(|byte| !byte.is_ascii()) {
        let mut characters = rest[index..].chars();
        ascii.push_str(&rest[..index]);
        for unit in characters.next().unwrap_or_default().encode_utf16(&mut [0; 2]) {
            let _ = write!(ascii, "\\u{unit:04X}");
        }
        rest = characters.as_str();
    }
    ascii + rest
}

/// The cause and the detail, if Responsys would refuse or misread the delivery and perhaps its whole call.
pub fn validate_delivery(
    delivery: &Delivery,
    campaign: &str,
    dialing_plan: DialingPlan,
) -> Option<(&'static str, String)> {
    let value = delivery.contact.value.as_str();
    let is_address = match delivery.channel {
        Channel::Email => is_email_address(&remove_invisible(value)),
        Channel::Sms => dialing_plan.parse(value).is_some(),
    };
    let is_path =
        campaign.contains(['/', '\\']) || campaign.contains(char::is_control) || campaign.trim_matches('.').is_empty();
    if is_path || campaign.len() > 200 {
        Some(("bad-template", "the template's name is empty, too long, or holds a slash".into()))
    } else if !is_address {
        Some(("bad-address", format!("the {} contact is malformed", delivery.channel)))
    } else if packed_parts(delivery).iter().any(|part| part.contains('|')) {
        Some(("bad-data", "an id or the notification type holds a |".into()))
    } else {
        // Names that end so are Responsys's own columns, and it may drop the record without a word.
        delivery.notice.data.iter().find(|(name, _)| name.is_empty() || name.ends_with('_'))?;
        Some(("bad-data", "the name of a template variable is empty or ends with _".into()))
    }
}
