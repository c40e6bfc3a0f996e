//! The settings that apply to every flow.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Deserialize;

use super::{Period, ProxySettings, Secret, SettingsReader};
use crate::formats::text::parse_boolean;

/// The settings shared by all flows.
#[derive(Debug)]
pub struct GlobalSettings {
    /// The business's time zone.
    pub time_zone: TimeZone,
    /// The retention period of ledger entries.
    pub history: Duration,
    /// The retention period of the outcome log.
    pub outcome_log_retention: Duration,
    /// How long a scheduled flow may go without running before an alert is sent.
    pub silent_after: Duration,
    /// The listen address and credentials of the HTTP endpoints.
    pub http: HttpSettings,
    pub(crate) proxy: Option<ProxySettings>,
    pub(crate) has_pgp_key: bool,
    pub(crate) errors_per_mail: u64,
    pub(crate) operators: Option<Operators>,
    pub(crate) site_directory: PathBuf,
}

impl GlobalSettings {
    /// Returns the date of `instant` in `time_zone`.
    pub fn day_at(&self, instant: jiff::Timestamp) -> jiff::civil::Date {
        self.time_zone.to_datetime(instant).date()
    }

    /// Reads the global settings. An invalid value is recorded as an error and replaced by its default.
    pub fn read(settings_reader: &SettingsReader) -> Self {
        let time_zone = settings_reader.section::<String>("time_zone").and_then(|name| {
            let hint = format!("`{name}` is not a time zone; write one such as \"America/New_York\"");
            TimeZone::get(&name).map_err(|_| settings_reader.report_error_at("time_zone", hint)).ok()
        });
        let http: HttpSettings = settings_reader.section("http").unwrap_or_default();
        if http.user.is_some() != http.password.is_some() {
            settings_reader.report_error_at("http", "[http] needs both user and password");
        }
        let history = settings_reader.section("history").unwrap_or(Period::days(90));
        Self {
            time_zone: time_zone.unwrap_or(TimeZone::UTC),
            history: history.0,
            outcome_log_retention: settings_reader.section("outcome_log_retention").unwrap_or(history).0,
            silent_after: settings_reader
                .section("silent_after")
                .map_or(Duration::from_mins(30), |period: Period| period.0),
            http,
            proxy: ProxySettings::read(settings_reader),
            has_pgp_key: settings_reader.has("pgp"),
            site_directory: settings_reader.config.directory.clone().unwrap_or_default(),
            errors_per_mail: ["max.error.count", "maxerrorcount.per.emailnotification"]
                .map(|name| settings_reader.property(name, "a number", |count| count.parse().ok()))
                .into_iter()
                .find_map(|count| count)
                .unwrap_or(100),
            operators: Operators::read(settings_reader),
        }
    }
}

/// The `[http]` settings.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    /// Where `tieline up` listens.
    pub listen: SocketAddr,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<Secret>,
    pub(crate) alternate_password: Option<Secret>,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 8470).into(), user: None, password: None, alternate_password: None }
    }
}

/// Alert sender and recipients, from the `Email_ID` lookup. `email.flag` can disable alerts.
#[derive(Debug)]
pub(crate) struct Operators {
    pub from: String,
    pub to: Vec<String>,
}

impl Operators {
    fn read(settings_reader: &SettingsReader) -> Option<Self> {
        let is_on = settings_reader.property("email.flag", "true or false", parse_boolean).unwrap_or(true);
        let addresses = |text: &str| {
            let addresses: Vec<String> =
                text.split([',', ';', ' ']).filter(|a| !a.is_empty()).map(Into::into).collect();
            addresses.iter().all(|address| address.parse::<lettre::Address>().is_ok()).then_some(addresses)
        };
        let lookup = settings_reader.lookup("Email_ID", ["Recipient", "Email_ID"], "mail addresses", addresses);
        let to = lookup.get("to").filter(|_| is_on)?.clone();
        let from = lookup.get("from").unwrap_or(&to).first()?.clone();
        (!to.is_empty()).then_some(Self { from, to })
    }
}
