//! `C1-TMPLNTFRQ`, as JSON or XML, bare or inside any wrapper.

use jiff::civil::Time;
use jiff::fmt::strtime;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tieline_shared::customer::{CCB, Contact, Notice, NoticeRecord, QuietHours, Recipients};
use tieline_shared::formats::document::{self, find_parents};
use tieline_shared::formats::text::parse_boolean;
use tieline_shared::formats::xml::Element;
use tieline_shared::formats::{Malformed, time};
use tieline_shared::ledger::stored;

const MAX_CONTACTS: usize = 100;
const MAX_FIELD_BYTES: usize = 1024;

/// One outbound message.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    /// The notice.
    #[serde(flatten)]
    pub notice: Notice,
    /// Its recipients.
    #[serde(flatten)]
    pub recipients: Recipients,
}

impl Message {
    /// Reads a request's body.
    pub fn parse(text: &str, created: Timestamp) -> Result<Self, Malformed> {
        let document = document::parse(text)?;
        let wrapped: usize =
            find_parents(&document, "sendDetail").iter().map(|holder| holder.all("sendDetail").count()).sum();
        let detail = match find_parents(&document, "deliveryInfo")[..] {
            [] => return Err(Malformed::new("sendDetail has no deliveryInfo")),
            [detail] if wrapped <= 1 => detail,
            _ => return Err(Malformed::new("a request may hold only one sendDetail")),
        };
        let ids = ["notificationInstanceId", "syncRequestId"].map(|name| detail.text_of(name));
        let message_id = ids.into_iter().find(|id| !id.is_empty());
        let message_id =
            message_id.ok_or(Malformed::new("notificationInstanceId and syncRequestId are both missing"))?;
        let mut data = Vec::new();
        collect_parameters(detail, &mut data);
        let notice = Notice {
            account_id: detail.text_of("accountId").to_owned(),
            notification_type: detail.text_of("notificationType").to_owned(),
            message_id: message_id.to_owned(),
            origin: CCB.into(),
            data,
            created,
            ..Notice::default()
        };
        if detail.all("deliveryInfo").count() > MAX_CONTACTS {
            return Err(Malformed::new(format!("there are more than {MAX_CONTACTS} deliveryInfo entries")));
        }
        let numbered = |(info, number): (&Element, usize)| {
            parse_contact(info).map_err(|cause| Malformed::new(format!("deliveryInfo {number}: {cause}")))
        };
        Ok(Self {
            notice: notice.checked()?,
            recipients: Recipients {
                read: created,
                division: detail.text_of("cisDivision").chars().take(64).collect(),
                event_instance_id: ids[0].to_owned(),
                contacts: detail.all("deliveryInfo").zip(1..).map(numbered).collect::<Result<_, _>>()?,
            },
        })
    }

    /// A new ledger record of it.
    pub fn record(&self) -> NoticeRecord {
        let mut contacts: Vec<String> = self.recipients.contacts.iter().map(stored::to_json).collect();
        contacts.sort();
        self.notice.record(&contacts.concat())
    }
}

/// The name of the element that holds the template's parameters is not published, so any name-and-value pair counts.
fn collect_parameters(element: &Element, data: &mut Vec<(String, String)>) {
    for child in element.children.iter().filter(|child| !child.is("deliveryInfo")) {
        let field = |endings: &[&str]| {
            child
                .children
                .iter()
                .find(|field| endings.iter().any(|ending| field.name.to_ascii_lowercase().ends_with(ending)))
        };
        match (field(&["name", "key"]), field(&["value"])) {
            (Some(name), Some(value)) => data.push((name.text.clone(), value.text.clone())),
            _ => collect_parameters(child, data),
        }
    }
}

fn parse_contact(info: &Element) -> Result<Contact, String> {
    if let Some(index) = info.children.iter().position(|field| field.text.len() > MAX_FIELD_BYTES) {
        return Err(format!("field {} is longer than {MAX_FIELD_BYTES} bytes", index + 1));
    }
    if info.text_of("deliveryType").is_empty() {
        return Err("deliveryType is missing".into());
    }
    let text = |name| info.text_of(name).to_owned();
    Ok(Contact {
        delivery_type: text("deliveryType"),
        value: text("contactValue"),
        template: text("templateName"),
        person_id: text("personId"),
        contact_id: text("contactId"),
        preference_id: text("notificationPreferenceId"),
        customer_contact_id: text("customerContactId"),
        first_name: text("firstName"),
        last_name: text("lastName"),
        language: text("language"),
        contact_required: parse_boolean(info.text_of("isCustomerContactRequired")),
        quiet_hours: parse_quiet_hours(info)?,
    })
}

fn parse_quiet_hours(info: &Element) -> Result<Option<QuietHours>, String> {
    let is_overridden = match info.text_of("overrideDND") {
        "" => false,
        flag => parse_boolean(flag).ok_or("overrideDND is neither true nor false")?,
    };
    if is_overridden || (info.text_of("dndStartTime").is_empty() && info.text_of("dndEndTime").is_empty()) {
        return Ok(None);
    }
    let parse = |name| parse_time(info.text_of(name)).ok_or(format!("{name} is not a time such as 21:00:00"));
    let ((start, start_offset), (end, end_offset)) = (parse("dndStartTime")?, parse("dndEndTime")?);
    let shift_seconds = start_offset.zip(end_offset).map_or(0, |(start, end)| start - end);
    let end = end.wrapping_add(SignedDuration::from_secs(shift_seconds.into()));
    Ok(Some(QuietHours { start, end, offset_seconds: start_offset.or(end_offset) }))
}

/// Parses `21:00`, the framework's `21.00.00` or `9:00 PM`, with an optional date, which is ignored, and an optional
/// UTC offset, which is returned in seconds.
fn parse_time(text: &str) -> Option<(Time, Option<i32>)> {
    let has_date = text.get(4..5) == Some("-") && text.len() > 11;
    let text = if has_date { text.get(11..)? } else { text };
    let (text, offset) = text.split_at(text.find(['Z', '+', '-']).unwrap_or(text.len()));
    let offset_seconds = match offset {
        "" => None,
        "Z" => Some(0),
        _ => Some(
            ["%:z", "%z", "%:::z"].iter().find_map(|format| strtime::parse(format, offset).ok())?.offset()?.seconds(),
        ),
    };
    let text = text.trim_end().replacen('.', ":", if text.contains(':') { 0 } else { 2 });
    let time = if text.starts_with("24:00") { Time::midnight() } else { time::time_of_day(&text)? };
    Some((time, offset_seconds))
}
