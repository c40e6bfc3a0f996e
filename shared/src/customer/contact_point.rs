//! Validates, normalises and hashes email addresses and phone numbers.

use super::{Channel, ContactKey, Policy};
use crate::formats::text::remove_invisible;

/// The keyed hashes of one contact point.
pub struct PointHashes {
    /// The hash of its canonical form.
    pub current: String,
    /// The hash under which format 1 stored this spelling, if that differs.
    pub format_1: Option<String>,
}

impl PointHashes {
    /// Returns the current hash, and then any other.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        [Some(&self.current), self.format_1.as_ref()].into_iter().flatten().map(String::as_str)
    }
}

impl Policy {
    /// Returns the canonical form of a contact point: E.164 for a phone number, and lower case for anything else.
    pub fn normalise(&self, channel: Channel, value: &str) -> String {
        let number = if channel == Channel::Sms { self.dialing_plan().parse(value) } else { None };
        number.unwrap_or_else(|| remove_invisible(value).to_lowercase())
    }

    /// Returns the canonical form of `value`, or `None` if nothing can be sent to it.
    pub fn parse_contact_point(&self, channel: Channel, value: &str) -> Option<String> {
        match channel {
            Channel::Email => Some(self.normalise(channel, value)).filter(|address| is_email_address(address)),
            Channel::Sms => self.dialing_plan().parse(value),
        }
    }

    /// Returns format 1's canonical form of `value`, if it differs from [`Policy::normalise`]'s, as it does for a
    /// number with an extension. Delivery ids are derived from it, so that stored claims match.
    pub fn find_format_1_form(&self, channel: Channel, value: &str) -> Option<String> {
        if channel == Channel::Sms { self.dialing_plan().find_format_1_form(value) } else { None }
    }

    /// Hashes both canonical forms of `value`.
    pub fn hash_contact_point(&self, key: &ContactKey, channel: Channel, value: &str) -> PointHashes {
        let format_1 = self.find_format_1_form(channel, value).map(|form| key.hash(&form));
        PointHashes { current: key.hash(&self.normalise(channel, value)), format_1 }
    }
}

/// Accepts what RFC 5322 does, except for quoted names, address literals and domains without a dot.
pub fn is_email_address(text: &str) -> bool {
    let is_plain = |address: lettre::Address| address.domain().contains('.') && !text.contains(['"', '[']);
    text.len() <= 254 && text.parse().is_ok_and(is_plain)
}
