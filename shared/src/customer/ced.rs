//! Responsys's Contact Event Data (CED) exports, which report delivery results and changes of consent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Channel;
use super::consent::Cause;
use crate::formats::table::{Row, Table, is_same_name};
use crate::formats::text::{self, Charset};
use crate::formats::{Malformed, archive};
use crate::io::inbox::{FileRejection, Reader, Source, get_file_name};
use crate::platform::Platform;
use crate::runtime::alerts::Kind;
use crate::runtime::settings::{Names, Period, SettingsReader};
use crate::runtime::{Result, Run};

/// The inbox of the exports.
pub const INBOX: &str = "inbox/ced/";

/// A delivery event. If two events have the same timestamp, the later variant takes precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Event {
    /// Responsys accepted the message.
    Pending,
    /// The message was sent.
    Sent,
    /// The carrier's receipt for an SMS arrived.
    Delivered,
    /// Responsys skipped the message.
    Skipped,
    /// The send failed.
    Fail,
    /// The message bounced.
    Bounce,
    /// The customer clicked a link in the message.
    Click,
}

impl Event {
    /// Returns the event's name in files, and the alternative spelling in Oracle's guide.
    pub fn names(self) -> [&'static str; 2] {
        match self {
            Self::Pending => ["PENDING", "PENDING"],
            Self::Sent => ["SENT", "SENT"],
            Self::Delivered => ["DELIVERED", "DELIVERED"],
            Self::Skipped => ["SKIPPED", "SKIPPED"],
            Self::Fail => ["FAIL", "FAILED"],
            Self::Bounce => ["BOUNCE", "BOUNCED"],
            Self::Click => ["CLICK", "CLICKED"],
        }
    }
}

/// Parses an export kind such as `SMS_SENT`. Matches all of `name`, because `SENT` is a substring of `SMS_SENT`.
pub fn parse_export_kind(name: &str) -> Option<(Channel, Event)> {
    let name = name.trim().to_ascii_uppercase();
    let (channel, event) =
        name.strip_prefix("SMS_").map_or((Channel::Email, name.as_str()), |event| (Channel::Sms, event));
    let events = [Event::Sent, Event::Skipped, Event::Fail, Event::Bounce, Event::Click];
    let mut events = events.into_iter().chain((channel == Channel::Sms).then_some(Event::Delivered));
    events.find(|known| known.names().contains(&event)).map(|event| (channel, event))
}

/// Parses the kind of an export that changes consent, such as `SMS_OPT_OUT`.
pub fn parse_consent_kind(name: &str) -> Option<(Channel, Cause)> {
    match name.trim().to_ascii_uppercase().as_str() {
        "SMS_OPT_OUT" => Some((Channel::Sms, Cause::Stop)),
        "SMS_OPT_IN" => Some((Channel::Sms, Cause::OptIn)),
        "OPT_OUT" => Some((Channel::Email, Cause::OptOut)),
        "OPT_IN" => Some((Channel::Email, Cause::OptIn)),
        "COMPLAINT" => Some((Channel::Email, Cause::Complaint)),
        _ => None,
    }
}

/// Whether `name` is a kind of export that some flow can read.
pub fn is_known_kind(name: &str) -> bool {
    parse_export_kind(name).is_some() || parse_consent_kind(name).is_some()
}

/// Parses the Responsys account and export kind from a name such as `10000_SMS_SENT_20310325_140309.txt.zip`.
pub fn parse_name(name: &str) -> Option<(&str, String)> {
    let mut words = name.split('.').next()?.split('_');
    let account =
        words.next().filter(|account| !account.is_empty() && account.bytes().all(|byte| byte.is_ascii_digit()))?;
    let kind: Vec<&str> = words.take_while(|word| !word.starts_with(|c: char| c.is_ascii_digit())).collect();
    (!kind.is_empty()).then(|| (account, kind.join("_").to_ascii_uppercase()))
}

/// The `[ced]` settings.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CedSettings {
    /// The email exports that are read.
    pub email_patterns: Names,
    /// The SMS exports that are read.
    pub sms_patterns: Names,
    /// The glob pattern for the names of pending files.
    pub pending_pattern: String,
    /// How long an export or its `.cnt` may wait for the other file before an alert is sent.
    pub lone_after: Period,
    /// How long after a send its result row is expected.
    pub results_within: Period,
    /// Whether a `.cnt` counts the header row. If unset, both are accepted, and operators are told when it seems to.
    pub count_includes_header: Option<bool>,
    /// The exports' character set.
    pub charset: Charset,
    /// The column that holds the phone number in SMS exports.
    pub phone_column: String,
    /// CCB's identifier type for the originating system's id; empty omits that id.
    pub originating_identifier_type: String,
}

impl Default for CedSettings {
    fn default() -> Self {
        Self {
            email_patterns: Names::of("SENT,FAIL,SKIPPED"),
            sms_patterns: Names::of("SMS_SENT,SMS_FAIL,SMS_SKIPPED,SMS_DELIVERED"),
            pending_pattern: "PENDING*.xml".into(),
            lone_after: Period(std::time::Duration::from_hours(1)),
            results_within: Period::days(2),
            count_includes_header: None,
            charset: Charset::default(),
            phone_column: "MOBILE_NUMBER".into(),
            originating_identifier_type: "C1OS".into(),
        }
    }
}

impl CedSettings {
    /// Reads the section.
    pub fn read(settings_reader: &SettingsReader) -> Self {
        let settings: Self = settings_reader.section("ced").unwrap_or_default();
        for (key, patterns) in
            [("ced.email_patterns", &settings.email_patterns), ("ced.sms_patterns", &settings.sms_patterns)]
        {
            for pattern in patterns.0.iter().filter(|pattern| !is_known_kind(pattern)) {
                settings_reader.report_error_at(
                    key,
                    format!("`{pattern}` is not SENT, FAIL, SKIPPED, BOUNCE or CLICK, with or without SMS_, or SMS_DELIVERED"),
                );
            }
        }
        settings
    }

    /// Returns whether the configured patterns include the export `kind`.
    pub fn includes_kind(&self, kind: (Channel, Event)) -> bool {
        self.email_patterns.0.iter().chain(&self.sms_patterns.0).any(|pattern| parse_export_kind(pattern) == Some(kind))
    }
}

/// One row of an export.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CedRow {
    /// The packed value that was sent as `CUSTOMER_ID_`.
    pub customer_id: String,
    /// Responsys's id for the recipient.
    pub riid: String,
    /// The event time in UTC: ISO 8601 if it parsed, otherwise the raw text.
    pub captured: Captured,
    /// The email address or phone number.
    pub address: String,
    /// The failure reason, if any.
    pub reason: String,
    /// The ISO 3166 code of the phone number's country, if the export has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub country: String,
    /// Whether the message arrived, if the export is a receipt that states it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_delivered: Option<bool>,
    /// All cells of the row, if they do not match the header's columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub misfit: Vec<String>,
}

/// The time of an event.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Captured {
    /// The parsed timestamp.
    At(jiff::Timestamp),
    /// The timestamp could not be parsed.
    Unreadable {
        /// The raw text.
        text: String,
        /// The parse error.
        cause: String,
    },
}

impl CedRow {
    /// Parses the RIID. Returns `None` if it is missing or a spreadsheet has rounded it.
    pub fn recipient(&self) -> Option<i64> {
        text::parse_integer(&self.riid)
    }

    /// Splits `CUSTOMER_ID` into the delivery id, customer contact id, notification type and person id.
    pub fn split_customer_id(&self) -> Option<[&str; 4]> {
        let mut parts = self.customer_id.split('|').map(str::trim);
        let packed = [parts.next()?, parts.next()?, parts.next()?, parts.next()?];
        parts.next().is_none().then_some(packed)
    }
}

/// Reads an export, zipped or not.
pub fn reader(name: &str, settings: &CedSettings) -> Reader<CedRow> {
    const CUSTOMER_ID: &str = "CUSTOMER_ID";
    const EVENT_TIME: &str = "EVENT_CAPTURED_DT";
    let kind = parse_name(get_file_name(name)).map(|(_, kind)| kind).unwrap_or_default();
    let (name, charset, phone_column) = (name.to_owned(), settings.charset, settings.phone_column.clone());
    Arc::new(move |file, sink| {
        let address_columns = ["EMAIL", "EMAIL_ADDRESS", phone_column.as_str()];
        let address_columns = &address_columns[if kind.starts_with("SMS_") { 2 } else { 0 }..];
        // A receipt or a change of consent can be matched by its address alone.
        let is_address_enough = kind == "SMS_DELIVERED" || parse_consent_kind(&kind).is_some();
        let id_columns = [&[CUSTOMER_ID][..], if is_address_enough { address_columns } else { &[] }].concat();
        archive::with_content(file, &name, |content| {
            let is_header = |names: &[&str]| {
                let has_column = |expected: &&str| names.iter().any(|name| is_same_name(name, expected));
                has_column(&EVENT_TIME) && id_columns.iter().any(has_column)
            };
            let expected_columns = format!("{} and {EVENT_TIME}", id_columns.join(" or "));
            let Some(mut table) = Table::open(text::decoding(content, charset), &expected_columns, is_header)? else {
                return Ok(());
            };
            let [customer_id, captured, riid, country, delivered_flag] =
                table.find_columns([CUSTOMER_ID, EVENT_TIME, "RIID", "COUNTRY_CODE", "DELIVERED_FLAG"])?;
            let address = table.find_column(address_columns)?;
            let reason = table
                .find_column(&["REASON"])?
                .or(table.header().iter().position(|name| name.to_uppercase().contains("REASON")));
            let mut row = Row::default();
            while table.read(&mut row)? {
                let line = row.line;
                let mut record = || {
                    table.rejoin(&mut row, customer_id, b'|', 4);
                    let text = row.get(captured);
                    CedRow {
                        customer_id: row.get(customer_id).to_owned(),
                        riid: row.get(riid).to_owned(),
                        captured: crate::formats::time::instant(text, &jiff::tz::TimeZone::UTC).map_or_else(
                            |cause| Captured::Unreadable { text: text.to_owned(), cause: cause.to_string() },
                            Captured::At,
                        ),
                        address: row.get(address).to_owned(),
                        reason: row.get(reason).to_owned(),
                        country: row.get(country).to_uppercase(),
                        is_delivered: delivered_flag.and_then(|column| text::parse_boolean(row.get(column))),
                        misfit: table.misfit(&row).map(|_| row.cells().map(Into::into).collect()).unwrap_or_default(),
                    }
                };
                if !sink.push(line, &mut record) {
                    break;
                }
            }
            Ok(())
        })
    })
}

/// Returns whether `key` is a `.cnt` file, which holds an export's row count.
pub fn is_count_file(key: &str) -> bool {
    key.to_ascii_lowercase().ends_with(".cnt")
}

/// Reads the row count from the `.cnt` of `source`. Returns `None` if that file does not exist.
pub async fn read_declared_count(platform: &Platform, source: &Source) -> Result<Option<Result<u64, Malformed>>> {
    let Some(file) = source.companions.iter().find(|file| is_count_file(&file.key)) else { return Ok(None) };
    let not_a_count = || Malformed::new(format!("{} must contain only the number of rows", get_file_name(&file.key)));
    if file.size > 1024 {
        return Ok(Some(Err(not_a_count())));
    }
    Ok(platform.files.read(&file.key).await?.map(|content| parse_row_count(&content).ok_or_else(not_a_count)))
}

/// Parses the number in a `.cnt`, which may be quoted and have thousands separators.
pub fn parse_row_count(content: &[u8]) -> Option<u64> {
    let text = text::decode(content).ok()?;
    let text = text.trim_matches(|c: char| c.is_whitespace() || "\"',;".contains(c));
    let mut groups = text.split([',', '.', ' ', '\u{a0}']);
    let is_grouped = groups.next().is_some() && groups.all(|group| group.len() == 3);
    let digits: String = text.chars().filter(|c| !", .\u{a0}".contains(*c)).collect();
    if is_grouped { digits.parse().ok() } else { text::parse_integer(text)?.try_into().ok() }
}

/// Rejects an export if `row_count` differs from the count in its `.cnt`. See [`CedSettings::count_includes_header`].
pub async fn check_count(
    run: &Run,
    source: &Source,
    row_count: u64,
    includes_header: Option<bool>,
) -> Result<Option<FileRejection>> {
    let declared_count = match read_declared_count(run.platform(), source).await? {
        None => return Ok(None),
        Some(Err(malformed)) => return Ok(Some(FileRejection { cause: "bad-count", detail: malformed.cause })),
        Some(Ok(declared_count)) => declared_count,
    };
    // A zero-byte file has no header: its upload has only just started.
    let matches_with_header = source.data.size > 0 && declared_count == row_count + 1;
    if matches_with_header && includes_header.is_none() {
        let cause = "a row may be missing: the .cnt is one above the row count; set ced.count_includes_header";
        run.alert(Kind::Summary, cause, source.name());
    }
    let is_match = match includes_header {
        Some(true) => matches_with_header || (declared_count, row_count) == (0, 0),
        Some(false) => declared_count == row_count,
        None => matches_with_header || declared_count == row_count,
    };
    let detail = format!("it has {row_count} rows, and its .cnt says {declared_count}");
    Ok((!is_match).then_some(FileRejection { cause: "count-mismatch", detail }))
}
