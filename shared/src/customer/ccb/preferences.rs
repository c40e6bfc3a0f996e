//! Looks up recipients and their channels with `notificationPreferencesForAccounts`.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;

use super::{Ccb, Request, SYSTEM, response};
use crate::customer::{Contact, Recipients};
use crate::formats::document::find_parent;
use crate::formats::text::parse_boolean;
use crate::formats::xml::Element;
use crate::runtime::retry::{CallFailure, CallOutcome, CallResult, FailureHistory, RecordService};
use crate::runtime::{Result, Run, RunError};

/// An account and a notification type.
pub type PreferenceQuery = (String, String);

/// CCB's result for one preference query.
#[derive(Default)]
struct QueryResult {
    recipients: Recipients,
    /// CCB reported an error for this account, other than that it has no preference.
    is_error: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AccountQuery<'a> {
    sequence: String,
    account_id: &'a str,
    notification_type: &'a str,
}

#[derive(Serialize)]
enum Body<'a> {
    #[serde(rename = "C1AccNtfPref")]
    Wrapped { accounts: Vec<AccountQuery<'a>> },
    #[serde(untagged)]
    Bare { accounts: Vec<AccountQuery<'a>> },
}

/// The default no-preference phrases. A bare "not found" would also match a missing template, table or class.
pub(super) fn list_default_no_preference_errors() -> Vec<String> {
    [
        "no preference",
        "no active preference",
        "no notification preference",
        "no active notification preference",
        "preference not found",
        "preferences not found",
        "account not found",
        "combination not found",
        "notification type not found",
        "not subscribed",
    ]
    .map(Into::into)
    .into()
}

struct PreferenceCalls<'a> {
    ccb: &'a Ccb,
    queries: &'a [PreferenceQuery],
}

impl RecordService for PreferenceCalls<'_> {
    type Output = Recipients;

    const IS_QUERY: bool = true;

    async fn call(&self, run: &Run, indexes: &[usize], timeout: Duration) -> CallResult<Recipients> {
        let queries: Vec<&PreferenceQuery> = indexes.iter().map(|&index| &self.queries[index]).collect();
        self.ccb.fetch_preferences(run, &queries, timeout).await
    }

    async fn probe(&self, run: &Run) -> Result<()> {
        self.ccb.check(run).await
    }
}

impl Ccb {
    /// Gets the recipients for distinct `queries`, each of which has failed `failure_counts` times before.
    pub async fn get_recipients(
        &self,
        run: &Run,
        queries: &[PreferenceQuery],
        failure_counts: &[u32],
    ) -> (Vec<CallOutcome<Recipients>>, Option<RunError>) {
        let calls = PreferenceCalls { ccb: self, queries };
        self.preference_retries.call_records(run, &calls, FailureHistory::Counted(failure_counts)).await
    }

    /// Makes one call for distinct `queries`. Results are matched by account and type, never by position.
    pub async fn fetch_preferences(
        &self,
        run: &Run,
        queries: &[&PreferenceQuery],
        timeout: Duration,
    ) -> CallResult<Recipients> {
        let accounts = queries.iter().zip(1..).map(|((account_id, notification_type), sequence): (_, u32)| {
            AccountQuery { sequence: sequence.to_string(), account_id, notification_type }
        });
        let (accounts, started) = (accounts.collect(), run.now());
        let body = if self.wrap_requests { Body::Wrapped { accounts } } else { Body::Bare { accounts } };
        let text = match self.call(run, true, &Request::query_preferences(&body), timeout).await {
            // A wrong `wrap_requests` also gives a 400.
            Err(CallFailure::Rejected(detail)) => Err(CallFailure::Ambiguous(detail)),
            result => result,
        }?;
        let reply = response::parse_body(&text)?;
        let list = find_parent(&reply, "accounts");
        // The parsed tree has no element for an empty array.
        if list.is_none() && !text.contains("\"accounts\"") && reply.child("C1AccNtfPref").is_none() {
            return Err(CallFailure::Ambiguous("CCB answered without an `accounts` list".into()));
        }
        let mut results: HashMap<PreferenceQuery, QueryResult> = HashMap::new();
        for entry in list.into_iter().flat_map(|list| list.all("accounts")) {
            let query = (entry.text_of("accountId").to_owned(), entry.text_of("notificationType").to_uppercase());
            let QueryResult { recipients, is_error } = results.entry(query).or_default();
            recipients.read = started;
            let preferences = entry.all("notificationPreferences").filter(|preference| !preference.children.is_empty());
            recipients.contacts.extend(preferences.flat_map(parse_contacts));
            *is_error = recipients.contacts.is_empty() && (*is_error || self.is_error_entry(entry));
            for (field, name) in [
                (&mut recipients.division, "cisDivision"),
                (&mut recipients.event_instance_id, "notificationInstanceId"),
            ] {
                if field.is_empty() {
                    entry.text_of(name).clone_into(field);
                }
            }
        }
        let take_result = |query: &&PreferenceQuery| match results.remove(&(query.0.clone(), query.1.to_uppercase())) {
            Some(QueryResult { recipients, is_error: false }) => Ok(recipients),
            Some(_) => Err(CallFailure::Ambiguous("CCB reports an error for the account".into())),
            None => Err(CallFailure::Ambiguous("CCB omits the account from its response".into())),
        };
        Ok(queries.iter().map(take_result).collect())
    }

    /// Succeeds if the preference service answers a query for an account that does not exist with its own document.
    pub async fn check(&self, run: &Run) -> Result<()> {
        match self.fetch_preferences(run, &[&("0000000000".into(), "TIELINE-CHECK".into())], self.timeout).await {
            Ok(_) => Ok(()),
            Err(CallFailure::Outage(error)) => Err(error),
            Err(CallFailure::Ambiguous(detail) | CallFailure::Rejected(detail)) => {
                Err(RunError::unavailable(SYSTEM, detail))
            }
        }
    }

    /// Returns whether `entry` reports an error. The field names are undocumented, so any error-like name counts.
    fn is_error_entry(&self, entry: &Element) -> bool {
        let texts = response::collect_field_texts(entry, &["error", "exception", "message", "problem"]);
        !texts.is_empty() && !means_no_preference(&texts.join(" "), &self.no_preference_errors)
    }
}

fn means_no_preference(error_text: &str, phrases: &[String]) -> bool {
    let error_text = normalize_phrase(error_text);
    error_text == "notfound" || phrases.iter().any(|phrase| error_text.contains(&normalize_phrase(phrase)))
}

/// Normalizes `text` to its lowercase letters and digits, without stop words.
fn normalize_phrase(text: &str) -> String {
    let text = text.to_lowercase();
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !["is", "are", "was", "were", "true"].contains(word)).collect()
}

/// A preference with a channel but no person yields an empty contact, so that it is parked instead of ignored.
fn parse_contacts(preference: &Element) -> impl Iterator<Item = Contact> {
    static EMPTY_PERSON: Element = Element {
        name: String::new(),
        namespace: None,
        attributes: Vec::new(),
        text: String::new(),
        children: Vec::new(),
    };
    let lacks_person = preference.child("personContact").is_none() && !preference.text_of("deliveryType").is_empty();
    preference.all("personContact").chain(lacks_person.then_some(&EMPTY_PERSON)).map(|person| Contact {
        delivery_type: preference.text_of("deliveryType").to_owned(),
        value: person.text_of("contactValue").to_owned(),
        template: person.text_of("template").to_owned(),
        person_id: person.text_of("personId").to_owned(),
        contact_id: person.text_of("contactId").to_owned(),
        preference_id: preference.text_of("notificationPreferenceId").to_owned(),
        customer_contact_id: preference.text_of("customerContactId").to_owned(),
        first_name: person.text_of("firstName").to_owned(),
        last_name: person.text_of("lastName").to_owned(),
        language: person.text_of("language").to_owned(),
        contact_required: parse_boolean(preference.text_of("isCustomerContactRequired")),
        quiet_hours: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::document;

    #[test]
    fn only_errors_about_the_preference_itself_mean_that_nobody_is_to_be_told() {
        let means = |error_text| means_no_preference(error_text, &list_default_no_preference_errors());
        for error_text in ["true NOT_FOUND", "Account and notification type combination is not found", "No preferences"]
        {
            assert!(means(error_text), "{error_text}");
        }
        for error_text in ["Template not found", "ClassNotFoundException", "No active connection", "true"] {
            assert!(!means(error_text), "{error_text}");
        }
    }

    #[test]
    fn a_preference_without_a_person_still_counts() {
        let values =
            |json| parse_contacts(&document::parse(json).unwrap()).map(|contact| contact.value).collect::<Vec<_>>();
        assert_eq!(values(r#"{"deliveryType":"SMS"}"#), [""]);
        assert!(values(r#"{"deliveryType":""}"#).is_empty());
    }
}
