//! The account's log of messages, calls and logins, for test assertions.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde::Deserialize;

use super::Endpoint;
use crate::{FaultResponse, fingerprint::fingerprint};

/// A message's delivery channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    /// An email.
    Email,
    /// A text message.
    Sms,
}

/// A message that reached a customer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The campaign's name, decoded.
    pub campaign: String,
    /// Email or SMS.
    pub channel: Channel,
    /// The email address or mobile number, as sent.
    pub address: String,
    /// The value of `CUSTOMER_ID_`, or empty if there was none.
    pub customer_id: String,
    /// The record's `optionalData`.
    pub data: BTreeMap<String, String>,
    /// The profile's id, which depends only on the values that the merge rule matches on.
    pub recipient_id: i64,
    /// When it was accepted.
    pub at: Timestamp,
    /// The [`Call::number`] that carried it.
    pub call: u64,
}

/// A merge-and-trigger call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its index in the order of arrival, from 1.
    pub number: u64,
    /// When it arrived.
    pub at: Timestamp,
    /// Email or SMS.
    pub channel: Channel,
    /// The campaign's name, decoded.
    pub campaign: String,
    /// How many recipients it named, or 0 if it could not be read.
    pub size: usize,
    /// How many of them were sent a message. For a call with a late effect, 0 until that is due.
    pub accepted: usize,
    /// The response that the client received.
    pub answer: Answer,
}

/// The response to a trigger call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// 200, with an entry for each recipient.
    Results,
    /// 200, with an entry missing.
    ShortResults,
    /// An error document.
    Error {
        /// The HTTP status.
        status: u16,
        /// The body's `errorCode`.
        code: String,
    },
    /// Nothing: the connection was closed.
    Dropped,
    /// The response of a fault rule.
    Injected(FaultResponse),
}

/// A lookup that searched a profile list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// When it was served.
    pub at: Timestamp,
    /// The list's name, decoded.
    pub list: String,
    /// The request's `ids`.
    pub ids: Vec<String>,
    /// The number of profiles that matched.
    pub match_count: usize,
}

/// An attempt to get a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    /// When it was made.
    pub at: Timestamp,
    /// Whether it offered a token rather than a password.
    pub refresh: bool,
    /// Why it was refused, if it was.
    pub error_code: Option<String>,
}

/// Totals, kept in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Messages that reached a customer, duplicates included.
    pub messages: u64,
    /// Messages that were emails.
    pub emails: u64,
    /// Messages that were texts.
    pub texts: u64,
    /// Messages whose `CUSTOMER_ID_` had been accepted before.
    pub duplicates: u64,
    /// Recipients that failed inside an accepted call.
    pub failed_recipients: u64,
    /// Trigger calls that arrived, whatever their result.
    pub calls: u64,
    /// Trigger calls rejected by the rate limit.
    pub throttled_calls: u64,
    /// Attempts to log in or refresh.
    pub logins: u64,
    /// Logins that were rejected for a wrong user name or password.
    pub bad_password_logins: u64,
    /// Lookup calls, whatever their result.
    pub lookups: u64,
    /// Lookup calls that were rejected by the rate limit.
    pub throttled_lookups: u64,
    /// Calls to merge without a trigger, whatever their result.
    pub merges: u64,
}

#[derive(Default)]
pub(super) struct AccountLog {
    pub counts: Counts,
    pub messages: Vec<Message>,
    pub calls: Vec<Call>,
    pub logins: Vec<Login>,
    pub lookups: Vec<Lookup>,
    pub keeps_calls: bool,
    count_only: bool,
    /// Fingerprints of customer ids. Among a million, the odds of a false duplicate are about 1 in 37 million.
    seen: HashSet<u64>,
}

impl AccountLog {
    pub fn new(count_only: bool) -> Self {
        Self { keeps_calls: !count_only, count_only, ..Self::default() }
    }

    pub fn count_call(&mut self, endpoint: Endpoint) {
        match endpoint {
            Endpoint::EmailTrigger | Endpoint::SmsTrigger => self.counts.calls += 1,
            Endpoint::Login => self.counts.logins += 1,
            Endpoint::Lookup => self.counts.lookups += 1,
            Endpoint::Merge => self.counts.merges += 1,
            Endpoint::RateLimit | Endpoint::Campaign => {}
        }
    }

    pub fn count_throttled_call(&mut self, endpoint: Endpoint) {
        match endpoint {
            Endpoint::EmailTrigger | Endpoint::SmsTrigger => self.counts.throttled_calls += 1,
            Endpoint::Lookup => self.counts.throttled_lookups += 1,
            _ => {}
        }
    }

    /// Counts a message, and builds it only if it is to be kept.
    pub fn add_message(&mut self, channel: Channel, customer_id: &str, message: impl FnOnce() -> Message) {
        self.counts.messages += 1;
        match channel {
            Channel::Email => self.counts.emails += 1,
            Channel::Sms => self.counts.texts += 1,
        }
        if !customer_id.is_empty() && !self.seen.insert(fingerprint(customer_id)) {
            self.counts.duplicates += 1;
        }
        if !self.count_only {
            self.messages.push(message());
        }
    }

    pub fn add_call(&mut self, call: Call) {
        if self.keeps_calls {
            self.calls.push(call);
        }
    }

    /// Updates the recorded call with the result of its late effect.
    pub fn set_accepted(&mut self, call_number: u64, accepted: usize) {
        if let Some(call) = self.calls.iter_mut().rfind(|call| call.number == call_number) {
            call.accepted = accepted;
        }
    }

    pub fn add_lookup(&mut self, lookup: Lookup) {
        if !self.count_only {
            self.lookups.push(lookup);
        }
    }

    pub fn add_login(&mut self, login: Login) {
        if !self.count_only {
            self.logins.push(login);
        }
    }
}
