//! The service `C1UnsubscribeNotifications`. The real names of its reply's fields are not known.

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::{ConnectInfo, State},
    http::HeaderMap,
    response::Response,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{Ccb, Contact, Endpoint, ProblemDocument, Service, fields, preferences::Preferences};
use crate::{fault_rules::build_response, server::Connection};

const MESSAGE_CATEGORY: u32 = 11120;

/// The fields of a request to unsubscribe, as sent. One that was left out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Unsubscribe {
    /// The account's id.
    pub account_id: String,
    /// The contact point's id.
    pub contact_id: String,
    /// The preference's id.
    pub notification_preference_id: String,
    /// CCB's code, such as `EMAI`.
    pub delivery_channel: String,
    /// The email address or phone number.
    pub delivery_value: String,
    /// The type that is to stop.
    pub notification_type: String,
}

/// The informational message inside a 200, with its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsubscribed {
    /// The customer had unsubscribed before.
    Before = 11071,
    /// The preference is now off for the type.
    Done = 11072,
    /// Not done: the request matches no preference, or the account is unknown.
    NoMatch = 11076,
}

/// A call to unsubscribe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnsubscribeCall {
    /// When it was served.
    pub at: Timestamp,
    /// What it asked, all empty if it could not be read.
    pub request: Unsubscribe,
    /// Its message, even if the reply was dropped, or else the HTTP status that refused it.
    pub outcome: Result<Unsubscribed, u16>,
}

/// Totals of the calls to unsubscribe, kept in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnsubscribeCounts {
    /// Calls, whatever their result.
    pub calls: u64,
    /// Calls that turned a preference off.
    pub done: u64,
    /// Calls about a preference that was off already.
    pub before: u64,
    /// Calls that matched no preference.
    pub no_match: u64,
}

#[derive(Default)]
pub(super) struct Unsubscribes {
    calls: Vec<UnsubscribeCall>,
    counts: UnsubscribeCounts,
    /// Replaces the number of [`Unsubscribed::Done`] in responses.
    done_number: Option<u32>,
}

impl Ccb {
    /// Sets the `messageNumber` of a call that turns a preference off. The default is 11072. CCB also reports success
    /// as 11073, 11075, 11077 or 11079, depending on the notification type and the remaining preferences.
    pub fn set_unsubscribe_done_number(&self, message_number: u32) {
        self.service.unsubscribes.lock().done_number = Some(message_number);
    }

    /// Every call to unsubscribe, in order. Empty in count-only mode.
    pub fn unsubscribe_calls(&self) -> Vec<UnsubscribeCall> {
        self.service.unsubscribes.lock().calls.clone()
    }

    /// The totals of the calls to unsubscribe.
    pub fn unsubscribe_counts(&self) -> UnsubscribeCounts {
        self.service.unsubscribes.lock().counts
    }
}

pub(super) async fn handle_request(
    State(service): State<Arc<Service>>,
    ConnectInfo(connection): ConnectInfo<Connection>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let parsed = fields::parse::<Unsubscribe>(&body);
    let request = parsed.as_ref().cloned().unwrap_or_default();
    let injected = service.fault_rules.match_call(Endpoint::Unsubscribes, |id| request.account_id == id);
    let served = service.admit(Endpoint::Unsubscribes, &headers, injected).and_then(|fault| {
        parsed?.check()?;
        service.faults.lock().check_ids(Endpoint::Unsubscribes, [&request.account_id])?;
        Ok((fault, request.apply(&mut service.preferences.lock())))
    });
    let outcome = served.as_ref().map(|&(_, message)| message).map_err(|problem| problem.status);
    let call = UnsubscribeCall { at: (service.options.now)(), request, outcome };
    let mut unsubscribes = service.unsubscribes.lock();
    unsubscribes.record_call(call, service.options.count_only);
    let result = served.map(|(fault, message)| {
        let number = unsubscribes.done_number.filter(|_| message == Unsubscribed::Done).unwrap_or(message as u32);
        fault.finish_response(Json(json!({"messageCategory": MESSAGE_CATEGORY, "messageNumber": number})), &connection)
    });
    build_response(injected, result)
}

impl Unsubscribes {
    fn record_call(&mut self, call: UnsubscribeCall, count_only: bool) {
        self.counts.calls += 1;
        match call.outcome {
            Ok(Unsubscribed::Done) => self.counts.done += 1,
            Ok(Unsubscribed::Before) => self.counts.before += 1,
            Ok(Unsubscribed::NoMatch) => self.counts.no_match += 1,
            Err(_) => {}
        }
        if !count_only {
            self.calls.push(call);
        }
    }
}

impl Unsubscribe {
    fn check(&self) -> Result<(), ProblemDocument> {
        ProblemDocument::check_length("accountId", &self.account_id, 10)?;
        ProblemDocument::check_length("notificationType", &self.notification_type, 30)?;
        let contact_point = [
            ("contactId", self.contact_id.as_str(), 10),
            ("notificationPreferenceId", &self.notification_preference_id, 14),
            ("deliveryValue", &self.delivery_value, 254),
        ];
        if contact_point.iter().all(|(_, value, _)| value.is_empty()) {
            return Err(ProblemDocument::new(400, "contactId, notificationPreferenceId or deliveryValue is required"));
        }
        fields::check_lengths(&contact_point)?;
        fields::check_delivery_type(&self.delivery_channel)
    }

    fn apply(&self, preferences: &mut Preferences) -> Unsubscribed {
        let account = preferences.get_account(&self.account_id, &self.notification_type);
        match account.and_then(|account| account.contacts.into_iter().find(|contact| self.matches_contact(contact))) {
            None => Unsubscribed::NoMatch,
            Some(contact) if preferences.add_opt_out(&self.account_id, &self.notification_type, &contact) => {
                Unsubscribed::Done
            }
            Some(_) => Unsubscribed::Before,
        }
    }

    /// Whether every field that was sent agrees with the preference.
    fn matches_contact(&self, contact: &Contact) -> bool {
        let pairs = [
            (self.contact_id.as_str(), contact.contact_id.as_str()),
            (&self.notification_preference_id, &contact.preference_id),
            (&self.delivery_value, &contact.value),
            (
                fields::normalise_delivery_type(&self.delivery_channel),
                fields::normalise_delivery_type(&contact.delivery_type),
            ),
        ];
        pairs.iter().all(|(sent, stored)| sent.is_empty() || sent.eq_ignore_ascii_case(stored))
    }
}
