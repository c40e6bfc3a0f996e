//! The body of a merge, with or without a trigger, and the checks that fail it as a whole.

use std::borrow::Cow;

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::{ErrorResponse, address};
use crate::server::declares_json;

pub(super) const RECIPIENT_ID: &str = "RIID_";
pub(super) const CUSTOMER_ID: &str = "CUSTOMER_ID_";
pub(super) const EMAIL_ADDRESS: &str = "EMAIL_ADDRESS_";
pub(super) const MOBILE_NUMBER: &str = "MOBILE_NUMBER_";
pub(super) const PERMISSION_COLUMNS: [&str; 2] = ["EMAIL_PERMISSION_STATUS_", "MOBILE_PERMISSION_STATUS_"];
const POSTAL_STREET: &str = "POSTAL_STREET_1_";

const MAX_RECIPIENTS: usize = 200;
const MATCH_COLUMNS: [&str; 6] =
    [RECIPIENT_ID, CUSTOMER_ID, EMAIL_ADDRESS, MOBILE_NUMBER, "EMAIL_MD5_HASH_", "EMAIL_SHA256_HASH_"];
const OTHER_SYSTEM_COLUMNS: [&str; 10] = [
    "MOBILE_COUNTRY_",
    "EMAIL_FORMAT_",
    PERMISSION_COLUMNS[0],
    PERMISSION_COLUMNS[1],
    POSTAL_STREET,
    "POSTAL_STREET_2_",
    "CITY_",
    "STATE_",
    "POSTAL_CODE_",
    "COUNTRY_",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Request<'a> {
    #[serde(borrow, rename = "mergeTriggerRecordData")]
    table: TriggerRecordData<'a>,
    pub merge_rule: MergeRule,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TriggerRecordData<'a> {
    field_names: Vec<String>,
    #[serde(borrow, rename = "mergeTriggerRecords")]
    recipients: Vec<Recipient<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Recipient<'a> {
    field_values: Vec<String>,
    #[serde(borrow, default)]
    pub optional_data: Vec<Variable<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Variable<'a> {
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    #[serde(borrow)]
    pub value: Cow<'a, str>,
}

/// The body of a merge without a trigger.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct MergeBody {
    record_data: RecordData,
    merge_rule: MergeRule,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RecordData {
    field_names: Vec<String>,
    records: Vec<Vec<String>>,
    map_template_name: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct MergeRule {
    match_column_name1: Option<String>,
    match_column_name2: Option<String>,
    match_operator: Option<String>,
    pub insert_on_no_match: bool,
    update_on_match: Option<String>,
    default_permission_status: Option<String>,
    reject_record_if_channel_empty: Option<String>,
    optin_value: Option<String>,
    optout_value: Option<String>,
    html_value: Option<String>,
    text_value: Option<String>,
}

impl<'a> Request<'a> {
    pub fn parse_trigger(headers: &HeaderMap, body: &'a [u8]) -> Result<Self, ErrorResponse> {
        if !body.is_ascii() {
            return Err(ErrorResponse::invalid_content("Characters beyond ASCII must be \\uXXXX escapes"));
        }
        parse_json(headers, body)
    }

    pub fn parse_merge(headers: &HeaderMap, body: &[u8]) -> Result<Request<'static>, ErrorResponse> {
        let MergeBody { record_data, merge_rule } = parse_json(headers, body)?;
        let RecordData { field_names, records, map_template_name } = record_data;
        require(map_template_name.is_none(), "mapTemplateName must be null: the account has no map template")?;
        let recipients = records.into_iter().map(|field_values| Recipient { field_values, optional_data: Vec::new() });
        Ok(Request { table: TriggerRecordData { field_names, recipients: recipients.collect() }, merge_rule })
    }

    /// Copies the values that borrow from the request body.
    pub fn into_owned(self) -> Request<'static> {
        let TriggerRecordData { field_names, recipients } = self.table;
        let recipients = recipients.into_iter().map(|Recipient { field_values, optional_data }| {
            let variables = optional_data.into_iter().map(|Variable { name, value }| Variable {
                name: name.into_owned().into(),
                value: value.into_owned().into(),
            });
            Recipient { field_values, optional_data: variables.collect() }
        });
        Request {
            table: TriggerRecordData { field_names, recipients: recipients.collect() },
            merge_rule: self.merge_rule,
        }
    }

    pub fn recipients(&self) -> &[Recipient<'a>] {
        &self.table.recipients
    }

    /// A recipient's column names and values.
    pub fn get_fields<'r>(&self, recipient: &'r Recipient) -> impl Iterator<Item = (&str, &'r str)> {
        self.table.field_names.iter().map(String::as_str).zip(recipient.field_values.iter().map(String::as_str))
    }

    /// A recipient's value in `column`, or an empty string if the request lacks that column.
    pub fn get_value<'r>(&self, recipient: &'r Recipient, column: &str) -> &'r str {
        self.get_fields(recipient).find(|(name, _)| *name == column).map_or("", |(_, value)| value)
    }

    /// Whether a recipient has this email address or mobile number.
    pub fn has_address(&self, normalised_address: &str) -> bool {
        let recipients = self.recipients().iter();
        recipients
            .flat_map(|recipient| [EMAIL_ADDRESS, MOBILE_NUMBER].map(|column| self.get_value(recipient, column)))
            .any(|value| !value.is_empty() && address::normalise(value) == normalised_address)
    }

    pub fn check(&self) -> Result<(), ErrorResponse> {
        let TriggerRecordData { field_names, recipients } = &self.table;
        check_record_count("records", recipients.len())?;
        check_field_names(field_names)?;
        for recipient in recipients {
            require(recipient.field_values.len() == field_names.len(), "A record must match fieldNames in length")?;
            for Variable { name, .. } in &recipient.optional_data {
                require(!name.is_empty(), "An optionalData name is empty")?;
                require(!is_system_column(name), "optionalData must not name a system column")?;
            }
        }
        self.merge_rule.check(field_names)
    }
}

impl MergeRule {
    pub fn match_columns(&self) -> impl Iterator<Item = &str> {
        [self.match_column_name1.as_deref(), self.match_column_name2.as_deref()].into_iter().flatten()
    }

    /// The value of the permission columns of an inserted profile.
    pub fn default_permission(&self) -> &'static str {
        if self.default_permission_status.as_deref() == Some("OPTIN") { "I" } else { "O" }
    }

    pub fn replaces_on_match(&self) -> bool {
        self.update_on_match.as_deref() == Some("REPLACE_ALL")
    }

    /// The column for each letter of `rejectRecordIfChannelEmpty`, or `None` for a letter that means nothing.
    pub fn required_columns(&self) -> impl Iterator<Item = Option<&'static str>> {
        let letters = self.reject_record_if_channel_empty.as_deref().unwrap_or_default();
        letters.split_terminator(',').map(|letter| match letter {
            "E" => Some(EMAIL_ADDRESS),
            "M" => Some(MOBILE_NUMBER),
            "P" => Some(POSTAL_STREET),
            _ => None,
        })
    }

    fn check(&self, field_names: &[String]) -> Result<(), ErrorResponse> {
        require(self.match_column_name1.is_some(), "matchColumnName1 is required")?;
        for column in self.match_columns() {
            require(MATCH_COLUMNS.contains(&column), "That column cannot be matched on")?;
            require(field_names.iter().any(|name| name == column), "A match column is missing from fieldNames")?;
        }
        let operator = if self.match_column_name2.is_some() { "AND" } else { "NONE" };
        require(
            self.match_operator.as_deref().unwrap_or("NONE") == operator,
            "matchOperator must be NONE for one match column and AND for two",
        )?;
        require(
            self.replaces_on_match() || self.update_on_match.as_deref() == Some("NO_UPDATE"),
            "updateOnMatch must be REPLACE_ALL or NO_UPDATE",
        )?;
        require(
            matches!(self.default_permission_status.as_deref(), None | Some("OPTIN" | "OPTOUT")),
            "defaultPermissionStatus must be OPTIN or OPTOUT",
        )?;
        require(
            self.required_columns().all(|column| column.is_some()),
            "rejectRecordIfChannelEmpty must be a comma list of E, M and P",
        )
    }
}

pub(super) fn parse_json<'a, T: Deserialize<'a>>(headers: &HeaderMap, body: &'a [u8]) -> Result<T, ErrorResponse> {
    if !declares_json(headers) {
        return Err(ErrorResponse::invalid_content("Content-Type must be application/json"));
    }
    let text = str::from_utf8(body).map_err(|error| ErrorResponse::invalid_content(error.to_string()))?;
    serde_json::from_str(text).map_err(|error| ErrorResponse::invalid_content(error.to_string()))
}

pub(super) fn check_record_count(noun: &str, count: usize) -> Result<(), ErrorResponse> {
    if count > MAX_RECIPIENTS {
        let detail = format!("The request has {count} {noun}; the maximum is {MAX_RECIPIENTS}");
        return Err(ErrorResponse::new(400, "RECIPIENT_LIMIT_EXCEEDED", detail));
    }
    require(count > 0, &format!("The request has no {noun}"))
}

pub(super) fn check_field_names(field_names: &[String]) -> Result<(), ErrorResponse> {
    for (index, name) in field_names.iter().enumerate() {
        let is_unknown = name.is_empty() || (name.ends_with('_') && !is_system_column(name));
        if is_unknown || field_names[..index].contains(name) {
            return Err(ErrorResponse::new(
                400,
                "INVALID_FIELD_NAME",
                format!("Field {name:?} is unknown or repeated"),
            ));
        }
    }
    Ok(())
}

fn is_system_column(name: &str) -> bool {
    name.ends_with('_')
        && MATCH_COLUMNS.iter().chain(&OTHER_SYSTEM_COLUMNS).any(|column| column.eq_ignore_ascii_case(name))
}

pub(super) fn require(condition: bool, detail: &str) -> Result<(), ErrorResponse> {
    if condition { Ok(()) } else { Err(ErrorResponse::invalid_parameter(detail)) }
}
