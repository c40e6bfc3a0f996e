//! `POST /lists/{listName}/members`: a merge without a trigger or, with `action=get`, a lookup.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, RawQuery, State},
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Account, Endpoint, ErrorResponse, Lookup, Service,
    merge::merge_records,
    request::{self, CUSTOMER_ID, EMAIL_ADDRESS, MOBILE_NUMBER, MergeRule, RECIPIENT_ID, Request, require},
};
use crate::fault_rules::{FaultTiming, build_response};

const MAX_ID_LENGTH: usize = 500;

/// The response to a lookup that matches no profile. Which one the real system gives is not confirmed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NoMatchResponse {
    /// 404 `RECORD_NOT_FOUND`.
    #[default]
    NotFound,
    /// 200 with an empty `records` array.
    EmptyRecords,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct LookupRequest {
    query_attribute: String,
    field_list: Vec<String>,
    ids: Vec<String>,
}

pub(super) async fn handle_request(
    State(service): State<Arc<Service>>,
    Path(list): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    match query.as_deref() {
        None | Some("") => serve_merge(&service, list, &headers, &body),
        Some("action=get") => service.serve_read(Endpoint::Lookup, &headers, |account, now| {
            look_up_members(account, list, request::parse_json(&headers, &body)?, now)
        }),
        Some(_) => ErrorResponse::invalid_parameter("The query must be empty or action=get").into_response(),
    }
}

fn serve_merge(service: &Service, list: String, headers: &HeaderMap, body: &[u8]) -> Response {
    let request = Request::parse_merge(headers, body);
    let fault = service.match_write_fault(Endpoint::Merge, request.as_ref().ok());
    let (mut account, now) = service.lock_account();
    let result = account.admit(Endpoint::Merge, headers, fault, now).and(request).and_then(|request| {
        if let Some(FaultTiming::Late(delay)) = fault.map(|fault| fault.timing) {
            account.schedule_effect(now, delay, move |account, due_at| {
                // The client already has the fault's response, so nobody receives this result.
                let _ = merge_members(account, &list, &request, due_at);
            });
            return Ok(Value::Null);
        }
        merge_members(&mut account, &list, &request, now)
    });
    if fault.is_none() {
        account.profiles.publish_successful_merge(now);
    }
    build_response(fault, result.map(Json))
}

fn merge_members(account: &mut Account, list: &str, request: &Request, now: Timestamp) -> Result<Value, ErrorResponse> {
    request.check()?;
    let results = merge_records(&mut account.profiles, list, request, now)?;
    let records = results.iter().enumerate().map(|(index, result)| match result {
        Ok(merged) => json!([merged.recipient_id.to_string()]),
        Err(error) => {
            let (_, detail) = error.split_once(": ").unwrap_or_default();
            json!([format!("MERGEFAILED: Record {index} = {detail}")])
        }
    });
    Ok(build_body(&[RECIPIENT_ID.into()], records.collect(), &request.merge_rule))
}

fn look_up_members(
    account: &mut Account,
    list: String,
    request: LookupRequest,
    now: Timestamp,
) -> Result<Value, ErrorResponse> {
    let column = request.check()?;
    let profiles = account.profiles.find_profiles(&list, column, &request.ids)?;
    let field_names: Vec<String> = if request.selects_all_fields() {
        let columns = profiles.iter().flat_map(|profile| profile.keys().map(String::as_str));
        let columns: BTreeSet<_> = columns.chain([RECIPIENT_ID, CUSTOMER_ID, EMAIL_ADDRESS, MOBILE_NUMBER]).collect();
        columns.into_iter().map(Into::into).collect()
    } else {
        request.field_list.iter().map(|name| name.to_ascii_uppercase()).collect()
    };
    account.log.add_lookup(Lookup { at: now, list, ids: request.ids, match_count: profiles.len() });
    if profiles.is_empty() && account.no_match_response == NoMatchResponse::NotFound {
        return Err(ErrorResponse::new(404, "RECORD_NOT_FOUND", "No list member matches the ids"));
    }
    let records =
        profiles.iter().map(|profile| json!(Vec::from_iter(field_names.iter().map(|name| profile.get(name)))));
    Ok(build_body(&field_names, records.collect(), &MergeRule::default()))
}

fn build_body(field_names: &[String], records: Vec<Value>, merge_rule: &MergeRule) -> Value {
    json!({
        "recordData": {"fieldNames": field_names, "records": records, "mapTemplateName": null},
        "mergeRule": merge_rule,
        "links": [],
    })
}

impl LookupRequest {
    fn selects_all_fields(&self) -> bool {
        self.field_list == ["all"]
    }

    /// Validates the request, and returns the column that `queryAttribute` names.
    fn check(&self) -> Result<&'static str, ErrorResponse> {
        request::check_record_count("ids", self.ids.len())?;
        require(
            self.ids.iter().all(|id| (1..=MAX_ID_LENGTH).contains(&id.chars().count())),
            &format!("Each entry of ids must have 1 to {MAX_ID_LENGTH} characters"),
        )?;
        require(!self.field_list.is_empty(), "fieldList is empty")?;
        request::check_field_names(&self.field_list)?;
        match self.query_attribute.as_str() {
            "r" => Ok(RECIPIENT_ID),
            "e" => Ok(EMAIL_ADDRESS),
            "c" => Ok(CUSTOMER_ID),
            "m" => Ok(MOBILE_NUMBER),
            _ => Err(ErrorResponse::invalid_parameter("queryAttribute must be r, e, c or m")),
        }
    }
}
