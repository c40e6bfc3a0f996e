use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rlibphonenumber::Region;
use serde::Deserialize;

use super::{CCB, Channel, Delivery, DialingPlan, Notice, QuietHours};
use crate::formats::time;
use crate::runtime::settings::{Period, SettingsReader};

/// The `[notifications]` settings: per-site and per-type notification rules.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    outages_expire_after: Period,
    bills_expire_after: Period,
    calling_code: u16,
    #[serde(skip)]
    country: Option<Region>,
    allow_only: Option<Vec<String>>,
    types: BTreeMap<String, TypePolicy>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TypePolicy {
    expires_after: Option<Period>,
    resend_unknown: bool,
    customer_contact: Option<bool>,
    min_interval: Option<Period>,
    quiet_hours: Option<DailyRange>,
    supersedes: Vec<String>,
}

/// A range such as `22:00-07:00`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct DailyRange(QuietHours);

impl TryFrom<String> for DailyRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let times = text
            .split_once('-')
            .and_then(|(start, end)| time::time_of_day(start.trim()).zip(time::time_of_day(end.trim())));
        let range = times.map(|(start, end)| Self(QuietHours { start, end, offset_seconds: None }));
        range.ok_or_else(|| format!("`{text}` is not a range of times such as \"22:00-07:00\""))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            outages_expire_after: Period(std::time::Duration::from_hours(12)),
            bills_expire_after: Period::days(14),
            calling_code: 1,
            country: None,
            allow_only: None,
            types: BTreeMap::new(),
        }
    }
}

impl Policy {
    /// Reads the section.
    pub fn read(settings_reader: &SettingsReader) -> Self {
        let parse_country = |text: &str| Region::from_code(&text.to_uppercase()).ok();
        let country = settings_reader.property("resp.mobile.country", "a country code such as US", parse_country);
        Self { country, ..settings_reader.section("notifications").unwrap_or_default() }
    }

    /// Returns the parser for the site's phone numbers.
    pub fn dialing_plan(&self) -> DialingPlan {
        DialingPlan { calling_code: self.calling_code, country: self.country.unwrap_or(Region::US) }
    }

    /// Whether `notice` is too old to send.
    pub fn is_stale(&self, notice: &Notice, now: Timestamp) -> bool {
        let default = if notice.origin == CCB { self.bills_expire_after } else { self.outages_expire_after };
        now > notice.created + self.get_type_policy(notice).and_then(|policy| policy.expires_after).unwrap_or(default).0
    }

    /// The least time between two notices of this type to one contact about one address.
    pub fn get_min_interval(&self, notice: &Notice) -> Option<Duration> {
        Some(self.get_type_policy(notice)?.min_interval?.0)
    }

    /// When the quiet hours of the contact or of the type end, if `now` is within either.
    pub fn find_quiet_end(&self, delivery: &Delivery, now: Timestamp, zone: &jiff::tz::TimeZone) -> Option<Timestamp> {
        let of_type = self.get_type_policy(&delivery.notice).and_then(|policy| Some(policy.quiet_hours.as_ref()?.0));
        delivery.contact.quiet_hours.into_iter().chain(of_type).filter_map(|quiet| quiet.end_after(now, zone)).max()
    }

    /// The types whose earlier notices `notice` supersedes for its account.
    pub fn get_superseded_types(&self, notice: &Notice) -> &[String] {
        self.get_type_policy(notice).map_or(&[], |policy| &policy.supersedes)
    }

    /// Whether some type's `supersedes` names the type of `notice`.
    pub fn can_be_superseded(&self, notice: &Notice) -> bool {
        self.types
            .values()
            .flat_map(|policy| &policy.supersedes)
            .any(|name| name.eq_ignore_ascii_case(&notice.notification_type))
    }

    /// Returns whether `allow_only` permits the contact. An entry such as `@example.com` allows a whole domain.
    pub fn allows(&self, Delivery { channel, contact, .. }: &Delivery) -> bool {
        self.allow_only.as_ref().is_none_or(|allowed| {
            let point = self.normalise(*channel, &contact.value);
            let of_channel = allowed.iter().filter(|entry| entry.contains('@') == (*channel == Channel::Email));
            of_channel
                .map(|entry| self.normalise(*channel, entry))
                .any(|entry| entry == point || (entry.starts_with('@') && point.ends_with(&entry)))
        })
    }

    /// Returns whether `notice` is resent after an unknown outcome, at the risk of a duplicate.
    pub fn resends_unknown(&self, notice: &Notice) -> bool {
        self.get_type_policy(notice).is_some_and(|policy| policy.resend_unknown)
    }

    /// Returns whether `delivery` requires a customer contact in CCB.
    pub fn needs_contact(&self, delivery: &Delivery) -> bool {
        self.get_type_policy(&delivery.notice)
            .and_then(|policy| policy.customer_contact)
            .or(delivery.contact.contact_required)
            .unwrap_or(true)
    }

    fn get_type_policy(&self, notice: &Notice) -> Option<&TypePolicy> {
        let found = self.types.iter().find(|(name, _)| name.eq_ignore_ascii_case(&notice.notification_type));
        found.map(|(_, policy)| policy)
    }
}
