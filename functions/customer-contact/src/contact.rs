//! The body of CCB's customer contact service.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;
use tieline_shared::customer::ccb::Request;
use tieline_shared::customer::ced::{self, Event};
use tieline_shared::customer::{ContactStatus, DeliveryRecord};
use tieline_shared::runtime::settings::{Lookup, SettingsReader};

use crate::Record;
use crate::identify::Update;

const MAX_REASON_CHARS: usize = 500;
const MAX_SUBJECT_CHARS: usize = 256;
const EXPECTED_STATUS: &str = "a CCB status code of up to 4 characters, not an event name: write C1PN for PENDING, \
    C1ST for SENT, C1FL for FAILED, C1SK for SKIPPED, C1BN for BOUNCED and C1CK for CLICKED";

/// The site's codes and subjects.
pub struct ContactRequestBuilder {
    statuses: Lookup<String>,
    origins: Lookup<String>,
    subjects: Lookup<String>,
    originating_identifier_type: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    #[serde(rename = "externalCCId")]
    external_id: &'a str,
    #[serde(flatten)]
    details: Details<'a>,
    status: &'a str,
    event_captured_date_time: Timestamp,
    customer_contact_identifier: Vec<Identifier<'a>>,
}

/// Fields that are left out when empty, so that an update does not clear what CCB has.
#[derive(Default)]
struct Details<'a>(Vec<(&'static str, &'a str)>);

impl Serialize for Details<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied().filter(|(_, value)| !value.is_empty()))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Identifier<'a> {
    identifier_type: &'a str,
    external_ref_id: Cow<'a, str>,
}

fn truncate_chars(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

fn get_default_status_code(event: Event) -> &'static str {
    match event {
        Event::Pending => "C1PN",
        Event::Sent => "C1ST",
        Event::Delivered => "C1DV",
        Event::Skipped => "C1SK",
        Event::Fail => "C1FL",
        Event::Bounce => "C1BN",
        Event::Click => "C1CK",
    }
}

/// Accepts any value that fits a CCB lookup, since a site can add its own codes, unless it is an event name.
fn parse_status_code(text: &str) -> Option<String> {
    ((1..=4).contains(&text.len()) && ced::parse_export_kind(text).is_none()).then(|| text.to_owned())
}

impl ContactRequestBuilder {
    pub fn read(settings_reader: &SettingsReader, originating_identifier_type: String) -> Self {
        let code = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        // CCB lists its origins padded to four characters.
        let origins = settings_reader.lookup("OriginSystem", ["Origin", "OriginSystem"], "CCB's code", |text| {
            code(text).map(|code| format!("{code:4}"))
        });
        Self {
            statuses: settings_reader.lookup(
                "CustContactStatus",
                ["Event", "Status"],
                EXPECTED_STATUS,
                parse_status_code,
            ),
            origins: origins.over([("NMS", "NMS ".into()), ("CCB", "C1CB".into()), ("C1CB", "C1CB".into())]),
            subjects: settings_reader
                .lookup("EmailSubject", ["Template", "Subject"], "text", |text| Some(text.to_owned())),
            originating_identifier_type,
        }
    }

    /// The call that gives CCB `status`, with all that the row and the ledger know.
    pub fn request(&self, update: &Update, known: &DeliveryRecord, status: &ContactStatus) -> Request {
        let mut identifiers = vec![("C1EX", Cow::Borrowed(update.id.as_str()))];
        let (mut details, origin, source, recipient);
        match update.record {
            Record::Ced(_, _, row) => {
                let [_, cc_id, kind, person] = row.split_customer_id().unwrap_or(["", "", &known.kind, ""]);
                let reason =
                    if status.event == update.event { truncate_chars(&row.reason, MAX_REASON_CHARS) } else { "" };
                details = vec![
                    ("ccId", cc_id),
                    ("accountId", &known.account),
                    ("personId", person),
                    ("notificationType", kind),
                    ("reason", reason),
                ];
                details.push(("deliveryValue", &row.address));
                (origin, source) = (&known.origin, &known.source);
                recipient = row.recipient().or(known.recipient);
            }
            Record::Pending(row) => {
                let listed = || self.subjects.get(&row.template).or(self.subjects.get(&row.notification_type));
                let subject = if row.subject.is_empty() && row.address.contains('@') {
                    listed().unwrap_or(&row.subject)
                } else {
                    &row.subject
                };
                details = vec![
                    ("ccId", row.customer_contact_id.as_str()),
                    ("accountId", &row.account_id),
                    ("personId", &row.person_id),
                    ("contactId", &row.contact_id),
                    ("notificationType", &row.notification_type),
                    ("notificationInstanceId", &row.event_instance_id),
                    ("notificationPreferenceId", &row.preference_id),
                    ("deliveryValue", &row.address),
                    ("emailSubject", truncate_chars(subject, MAX_SUBJECT_CHARS)),
                ];
                (origin, source) = (&row.origin, &row.source_id);
                recipient = known.recipient.filter(|_| status.event != Event::Pending);
            }
        }
        if let Some(recipient) = recipient {
            identifiers.insert(0, ("C1NS", recipient.to_string().into()));
        }
        details.extend([
            ("deliveryChannel", known.channel.ccb_code()),
            ("origin", self.origins.get(origin).map_or("", String::as_str)),
        ]);
        identifiers.push((&self.originating_identifier_type, source.as_str().into()));
        let identifiers = identifiers.into_iter().filter(|(kind, id)| !kind.is_empty() && !id.is_empty());
        let body = Body {
            external_id: &update.id,
            details: Details(details),
            status: self.status(known, status.event),
            event_captured_date_time: status.at,
            customer_contact_identifier: identifiers
                .map(|(identifier_type, external_ref_id)| Identifier { identifier_type, external_ref_id })
                .collect(),
        };
        Request::customer_contact(&update.id, &body)
    }

    /// The lookup may have a row for the SMS form of an event, and may spell it either way.
    fn status(&self, known: &DeliveryRecord, event: Event) -> &str {
        let names = event.names();
        let for_sms = names
            .iter()
            .filter(|_| known.channel == tieline_shared::customer::Channel::Sms && !self.statuses.is_empty());
        let listed = for_sms
            .filter_map(|name| self.statuses.get(&format!("SMS_{name}")))
            .chain(names.iter().filter_map(|name| self.statuses.get(name)))
            .next();
        listed.map_or(get_default_status_code(event), String::as_str)
    }
}
