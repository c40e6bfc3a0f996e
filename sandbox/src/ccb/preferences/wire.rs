//! The JSON of a call for preferences and of its answer.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ccb::{Account, Contact, ProblemDocument, fields};

const MAX_ACCOUNTS: usize = 200;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct List<T> {
    accounts: Vec<T>,
}

/// A list of accounts, inside or outside its root wrapper.
#[derive(Deserialize, Serialize)]
enum Body<T> {
    #[serde(rename = "C1AccNtfPref")]
    Wrapped(List<T>),
    #[serde(rename = "accounts")]
    Bare(Vec<T>),
}

pub(super) struct Request {
    pub queries: Vec<PreferenceQuery>,
    wrapped: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct PreferenceQuery {
    sequence: Value,
    pub account_id: String,
    pub notification_type: String,
}

impl Request {
    pub fn parse(body: &[u8]) -> Result<Self, ProblemDocument> {
        Ok(match fields::parse(body)? {
            Body::Wrapped(list) => Self { queries: list.accounts, wrapped: true },
            Body::Bare(queries) => Self { queries, wrapped: false },
        })
    }

    pub fn check(&self) -> Result<(), ProblemDocument> {
        if !(1..=MAX_ACCOUNTS).contains(&self.queries.len()) {
            return Err(ProblemDocument::new(400, format!("accounts must have 1 to {MAX_ACCOUNTS} entries")));
        }
        for PreferenceQuery { sequence, account_id, notification_type } in &self.queries {
            if !sequence.is_u64() && sequence.as_str().is_none_or(|text| text.parse::<u64>().is_err()) {
                return Err(ProblemDocument::new(400, "sequence must be a number"));
            }
            ProblemDocument::check_length("accountId", account_id, 10)?;
            ProblemDocument::check_length("notificationType", notification_type, 30)?;
        }
        Ok(())
    }

    /// Serializes the results, with the root wrapper if the request had one.
    pub fn serialize_response(&self, accounts: Vec<PreferenceResult>) -> Result<String, ProblemDocument> {
        let body = if self.wrapped { Body::Wrapped(List { accounts }) } else { Body::Bare(accounts) };
        serde_json::to_string(&body).map_err(|error| ProblemDocument::new(500, error.to_string()))
    }
}

#[derive(Serialize)]
pub(super) struct PreferenceResult<'a> {
    #[serde(flatten)]
    query: &'a PreferenceQuery,
    #[serde(flatten)]
    outcome: Option<Outcome>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Outcome {
    Found {
        notification_instance_id: String,
        cis_division: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        notification_preferences: Vec<Preference>,
    },
    Error {
        is_error: bool,
        error_code: &'static str,
        error_text: &'static str,
    },
}

impl<'a> PreferenceResult<'a> {
    /// The instance id differs from call to call, so a client cannot rely on it to detect a duplicate.
    pub fn found(query: &'a PreferenceQuery, account: Option<Account>, earlier_calls: u64) -> Self {
        let outcome = account.map(|account| Outcome::Found {
            notification_instance_id: format!("{:011}{}", earlier_calls + 1, query.account_id),
            cis_division: account.division,
            notification_preferences: account.contacts.into_iter().map(Preference::from).collect(),
        });
        Self { query, outcome }
    }

    pub fn error(query: &'a PreferenceQuery, error_code: &'static str, error_text: &'static str) -> Self {
        Self { query, outcome: Some(Outcome::Error { is_error: true, error_code, error_text }) }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Preference {
    notification_preference_id: String,
    customer_contact_id: String,
    subscription_or_push: &'static str,
    is_opt_out_allowed: &'static str,
    is_customer_contact_required: Value,
    delivery_type: String,
    person_contact: PersonContact,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PersonContact {
    person_id: String,
    contact_id: String,
    language: String,
    first_name: String,
    last_name: String,
    contact_value: String,
    template: String,
}

impl From<Contact> for Preference {
    fn from(contact: Contact) -> Self {
        Self {
            notification_preference_id: contact.preference_id,
            customer_contact_id: contact.customer_contact_id,
            subscription_or_push: "",
            is_opt_out_allowed: "",
            is_customer_contact_required: contact.contact_required.map_or_else(|| "".into(), Value::Bool),
            delivery_type: contact.delivery_type,
            person_contact: PersonContact {
                person_id: contact.person_id,
                contact_id: contact.contact_id,
                language: contact.language,
                first_name: contact.first_name,
                last_name: contact.last_name,
                contact_value: contact.value,
                template: contact.template,
            },
        }
    }
}
