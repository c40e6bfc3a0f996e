//! Contact event data: one file for each event type and run of the job.

use std::{
    borrow::Cow,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use super::{Format, format_date_time, write_to_string, write_to_zip};
use crate::{
    Responsys,
    fingerprint::fingerprint,
    responsys::{Channel, Message},
};

const BASE: &[&str] = &[
    "EVENT_TYPE_ID",
    "ACCOUNT_ID",
    "LIST_ID",
    "RIID",
    "CUSTOMER_ID",
    "EVENT_CAPTURED_DT",
    "EVENT_STORED_DT",
    "CAMPAIGN_ID",
    "LAUNCH_ID",
];
const EMAIL: &[&str] = &[
    "EMAIL",
    "EMAIL_ISP",
    "EMAIL_FORMAT",
    "OFFER_SIGNATURE_ID",
    "DYNAMIC_CONTENT_SIGNATURE_ID",
    "MESSAGE_SIZE",
    "SEGMENT_INFO",
    "CONTACT_INFO",
];
const SMS: &[&str] = &["PROGRAM_ID", "AGGREGATOR_ID", "COUNTRY_CODE", "MOBILE_CODE", "MOBILE_NUMBER", "MOBILE_CHANNEL"];
const BOUNCE: &[&str] = &["EMAIL", "EMAIL_FORMAT", "BOUNCE_TYPE", "REASON", "REASON_CODE", "SUBJECT", "CONTACT_INFO"];
const OFFER: &[&str] = &["EMAIL_FORMAT", "OFFER_NAME", "OFFER_NUMBER", "OFFER_CATEGORY", "OFFER_URL"];
const BROWSER: &[&str] = &["USER_AGENT_STRING", "OPERATING_SYSTEM", "BROWSER", "BROWSER_TYPE"];

/// What a file reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    /// An email was sent.
    Sent,
    /// An email could not be sent.
    Fail,
    /// An email was skipped.
    Skipped,
    /// An SMS was sent.
    SmsSent,
    /// An SMS could not be sent.
    SmsFail,
    /// An SMS was skipped.
    SmsSkipped,
    /// An email bounced. Its `CUSTOMER_ID` is always empty.
    Bounce,
    /// A link in an email was followed. It has no address.
    Click,
    /// A carrier reported on an SMS. An event with a reason was not delivered.
    SmsDelivered,
    /// A customer texted an opt-out keyword.
    SmsOptOut,
    /// A customer texted an opt-in keyword.
    SmsOptIn,
    /// A customer unsubscribed from email.
    OptOut,
    /// A customer subscribed to email.
    OptIn,
    /// A customer reported an email as spam.
    Complaint,
}

impl EventType {
    /// The type in a file's name, its `EVENT_TYPE_ID`, and its columns. Only the ids 1, 2 and 5 are the real ones.
    fn get_layout(self) -> (&'static str, &'static str, &'static [&'static [&'static str]]) {
        match self {
            Self::Sent => ("SENT", "1", &[BASE, EMAIL]),
            Self::Fail => ("FAIL", "101", &[BASE, EMAIL, &["REASON"]]),
            Self::Skipped => ("SKIPPED", "102", &[BASE, EMAIL, &["REASON"]]),
            Self::SmsSent => ("SMS_SENT", "103", &[&["EVENT_UUID"], BASE, SMS]),
            Self::SmsFail => ("SMS_FAIL", "104", &[&["EVENT_UUID"], BASE, SMS, &["REASON"]]),
            Self::SmsSkipped => ("SMS_SKIPPED", "105", &[&["EVENT_UUID"], BASE, SMS, &["REASON"]]),
            Self::Bounce => ("BOUNCE", "2", &[BASE, BOUNCE]),
            Self::Click => ("CLICK", "5", &[BASE, OFFER, BROWSER]),
            // The real columns of the remaining types are not documented.
            Self::SmsDelivered => {
                ("SMS_DELIVERED", "106", &[&["EVENT_UUID"], BASE, SMS, &["DELIVERED_FLAG", "REASON"]])
            }
            Self::SmsOptOut => ("SMS_OPT_OUT", "107", &[&["EVENT_UUID"], BASE, SMS]),
            Self::SmsOptIn => ("SMS_OPT_IN", "108", &[&["EVENT_UUID"], BASE, SMS]),
            Self::OptOut => ("OPT_OUT", "109", &[BASE, &["EMAIL", "REASON"]]),
            Self::OptIn => ("OPT_IN", "110", &[BASE, &["EMAIL", "REASON"]]),
            Self::Complaint => ("COMPLAINT", "111", &[BASE, &["EMAIL", "REASON"]]),
        }
    }
}

/// One row. A layout that has no column for a field leaves it out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// `CUSTOMER_ID`.
    pub customer_id: String,
    /// `RIID`, the profile's id.
    pub riid: i64,
    /// `EMAIL` or `MOBILE_NUMBER`.
    pub address: String,
    /// `EVENT_CAPTURED_DT`, to the second.
    pub captured: Timestamp,
    /// `REASON`.
    pub reason: String,
}

impl Event {
    /// An event with no reason.
    pub fn new(customer_id: impl Into<String>, riid: i64, address: impl Into<String>, captured: Timestamp) -> Self {
        Self { customer_id: customer_id.into(), riid, address: address.into(), captured, reason: String::new() }
    }

    /// The same event, with a reason.
    pub fn with_reason(self, reason: &str) -> Self {
        Self { reason: reason.into(), ..self }
    }

    /// The same event, at another time.
    pub fn at(self, captured: Timestamp) -> Self {
        Self { captured, ..self }
    }
}

impl From<&Message> for Event {
    fn from(message: &Message) -> Self {
        Self::new(&message.customer_id, message.recipient_id, &message.address, message.at)
    }
}

impl Responsys {
    /// A row for every message accepted on a channel, for its `SENT` or `SMS_SENT` file. Empty in count-only mode.
    pub fn events(&self, channel: Channel) -> Vec<Event> {
        let account = self.lock_account();
        account.log.messages.iter().filter(|message| message.channel == channel).map(Event::from).collect()
    }
}

/// One run of the event feed, for one type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CedExport {
    /// What it reports.
    pub event_type: EventType,
    /// The Responsys account's id.
    pub account_id: String,
    /// The time in its name, and every row's `EVENT_STORED_DT`.
    pub at: Timestamp,
    /// How its text is written.
    pub format: Format,
}

/// A zip and its count file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CedFiles {
    /// The data.
    pub zip: PathBuf,
    /// The `.cnt`.
    pub count: PathBuf,
    /// The number in it, which leaves out the header.
    pub rows: u64,
}

/// Where a column's value comes from, resolved once per file.
enum ColumnSource {
    Fixed(String),
    Computed(fn(&Event) -> Cow<'_, str>),
}

impl CedExport {
    /// An export in the default format.
    pub fn new(event_type: EventType, account_id: &str, at: Timestamp) -> Self {
        Self { event_type, account_id: account_id.into(), at, format: Format::default() }
    }

    /// The same export in another format.
    pub fn with_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// The files' name, without an extension.
    pub fn name(&self) -> String {
        let (event_type, ..) = self.event_type.get_layout();
        format!("{}_{event_type}_{}", self.account_id, self.at.strftime("%Y%m%d_%H%M%S"))
    }

    /// Streams the rows into `NAME.zip` in `output_directory`, which it creates if needed, and then writes `NAME.cnt`.
    pub fn write_pair(&self, output_directory: &Path, events: impl IntoIterator<Item = Event>) -> io::Result<CedFiles> {
        fs::create_dir_all(output_directory)?;
        let [zip, count] =
            ["zip", "cnt"].map(|extension| output_directory.join(format!("{}.{extension}", self.name())));
        let rows = write_to_zip(&zip, |out| self.write(out, events))?;
        fs::write(&count, format!("{rows}\n"))?;
        Ok(CedFiles { zip, count, rows })
    }

    /// The header and rows as text.
    pub fn text(&self, events: impl IntoIterator<Item = Event>) -> io::Result<String> {
        write_to_string(|out| self.write(out, events))
    }

    /// Streams the header and rows as text, and counts the rows.
    pub fn write(&self, out: impl Write, events: impl IntoIterator<Item = Event>) -> io::Result<u64> {
        let (.., groups) = self.event_type.get_layout();
        let columns = groups.concat();
        let cells: Vec<ColumnSource> = columns.iter().map(|column| self.build_cell(column)).collect();
        let mut writer = self.format.build_writer(out);
        writer.write_record(columns)?;
        let mut rows = 0;
        for event in events {
            for cell in &cells {
                match cell {
                    ColumnSource::Fixed(value) => writer.write_field(value)?,
                    ColumnSource::Computed(value) => writer.write_field(value(&event).as_bytes())?,
                }
            }
            writer.write_record(None::<&str>)?;
            rows += 1;
        }
        writer.flush()?;
        Ok(rows)
    }

    fn build_cell(&self, column: &str) -> ColumnSource {
        let fixed = |value: &str| ColumnSource::Fixed(value.into());
        match column {
            "EVENT_UUID" => ColumnSource::Computed(|event| derive_uuid(event).into()),
            "EVENT_TYPE_ID" => fixed(self.event_type.get_layout().1),
            "ACCOUNT_ID" => fixed(&self.account_id),
            "RIID" => ColumnSource::Computed(|event| event.riid.to_string().into()),
            "CUSTOMER_ID" if self.event_type != EventType::Bounce => {
                ColumnSource::Computed(|event| replace_line_breaks(&event.customer_id))
            }
            "EVENT_CAPTURED_DT" => ColumnSource::Computed(|event| format_date_time(event.captured).into()),
            "EVENT_STORED_DT" => ColumnSource::Fixed(format_date_time(self.at)),
            "EMAIL" | "MOBILE_NUMBER" => ColumnSource::Computed(|event| replace_line_breaks(&event.address)),
            "EMAIL_ISP" => {
                ColumnSource::Computed(|event| replace_line_breaks(event.address.split_once('@').unwrap_or_default().1))
            }
            "REASON" => ColumnSource::Computed(|event| replace_line_breaks(&event.reason)),
            "DELIVERED_FLAG" => ColumnSource::Computed(|event| if event.reason.is_empty() { "Y" } else { "N" }.into()),
            "LIST_ID" => fixed("412"),
            "CAMPAIGN_ID" => fixed("6205"),
            "LAUNCH_ID" => fixed("7318"),
            "EMAIL_FORMAT" | "BOUNCE_TYPE" => fixed("H"),
            "MESSAGE_SIZE" => fixed("9640"),
            "COUNTRY_CODE" => fixed("US"),
            "OFFER_URL" => fixed("https://example.com/outages"),
            _ => fixed(""),
        }
    }
}

/// Responsys turns line breaks into spaces.
fn replace_line_breaks(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| matches!(byte, b'\r' | b'\n')) {
        text.replace(['\r', '\n'], " ").into()
    } else {
        text.into()
    }
}

/// The same for one event in every export that repeats it.
fn derive_uuid(event: &Event) -> String {
    let id = fingerprint((&event.customer_id, event.riid, event.captured));
    format!("{:08x}-0000-4000-8000-0000{:08x}", id >> 32, id as u32)
}
