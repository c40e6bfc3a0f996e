use std::fmt;

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};

/// A delivery channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    /// Email.
    Email,
    /// SMS.
    Sms,
}

impl Channel {
    /// Returns the channel of a contact point that comes without one.
    pub fn infer(contact_point: &str) -> Self {
        if contact_point.contains('@') { Self::Email } else { Self::Sms }
    }

    /// The name in Responsys's URLs and in the `DeliveryChannel` lookup.
    pub fn name(self) -> &'static str {
        match self {
            Self::Email => "email",
            Self::Sms => "sms",
        }
    }

    /// CCB's code, padded as its services list it.
    pub fn ccb_code(self) -> &'static str {
        match self {
            Self::Email => "EMAI",
            Self::Sms => "SMS ",
        }
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// One contact point of a person, as CCB returns it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Contact {
    /// CCB's code for the channel, such as `EMAI`.
    pub delivery_type: String,
    /// The email address or phone number.
    pub value: String,
    /// The template for this contact.
    pub template: String,
    /// The CCB person id.
    pub person_id: String,
    /// The CCB id of the person's contact point.
    pub contact_id: String,
    /// The id of the preference that subscribes to this notice.
    pub preference_id: String,
    /// The customer contact id, if CCB has already created one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub customer_contact_id: String,
    /// A first name, or a business's name.
    pub first_name: String,
    /// A last name.
    pub last_name: String,
    /// CCB's language code.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub language: String,
    /// Whether CCB requires a customer contact, if specified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contact_required: Option<bool>,
    /// The person's quiet hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet_hours: Option<QuietHours>,
}

/// A daily interval, which may span midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuietHours {
    /// The start time, inclusive.
    pub start: Time,
    /// The end time, exclusive.
    pub end: Time,
    /// The UTC offset of both times. Without one, they are in the site's time zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset_seconds: Option<i32>,
}

impl QuietHours {
    /// Returns the end of the quiet hours if `now` is within them.
    pub fn end_after(&self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let fixed_zone =
            self.offset_seconds.and_then(|seconds| Offset::from_seconds(seconds).ok()).map(TimeZone::fixed);
        let zone = fixed_zone.as_ref().unwrap_or(zone);
        let local = zone.to_datetime(now);
        let (has_begun, is_before_end) = (local.time() >= self.start, local.time() < self.end);
        let is_quiet = if self.start <= self.end { has_begun && is_before_end } else { has_begun || is_before_end };
        let day = if is_before_end { local.date() } else { local.date().tomorrow().ok()? };
        // When DST ends, the end time can occur twice, and only the later one is certain to be in the future.
        is_quiet.then(|| zone.to_ambiguous_timestamp(day.to_datetime(self.end)).later().ok()).flatten()
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::time;

    use super::*;

    #[test]
    fn quiet_hours_end_on_the_right_day_across_midnight_and_clock_changes() {
        let zone = TimeZone::get("America/New_York").unwrap();
        let night = QuietHours { start: time(21, 0, 0, 0), end: time(7, 0, 0, 0), offset_seconds: None };
        let end = |now: &str| night.end_after(now.parse().unwrap(), &zone).map(|end| end.to_string());
        assert_eq!(end("2031-03-09T03:00:00Z").as_deref(), Some("2031-03-09T11:00:00Z"));
        assert_eq!(end("2031-01-10T11:59:00Z").as_deref(), Some("2031-01-10T12:00:00Z"));
        assert_eq!(end("2031-01-10T12:00:00Z"), None);
    }
}
