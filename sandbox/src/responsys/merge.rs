//! Merging a call's recipients into profiles, and sending each its message.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Account, Call, Channel, ErrorResponse, MalformedAddress, Message, Profile, address,
    profiles::{ProfileLists, derive_recipient_id},
    request::{CUSTOMER_ID, EMAIL_ADDRESS, MOBILE_NUMBER, Recipient, Request},
};

/// One recipient's result inside a 200.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RecipientResult {
    error_message: Option<&'static str>,
    pub success: bool,
    recipient_id: i64,
}

/// A record after its merge.
pub(super) struct MergedRecord<'a> {
    pub recipient_id: i64,
    /// Of the call's records that match this profile, the one that the merge rule keeps.
    record: &'a Recipient<'a>,
    /// The stored profile, or `None` in count-only mode.
    profile: Option<Arc<Profile>>,
}

/// Merges the records into `list` and sends their messages, or rejects the call and sends nothing.
pub(super) fn merge_and_send(
    account: &mut Account,
    call: &Call,
    list: &str,
    request: &Request,
    now: Timestamp,
) -> Result<Vec<RecipientResult>, ErrorResponse> {
    let recipients = request.recipients();
    if account.malformed_address != MalformedAddress::FailsEntry
        && let Some(index) = recipients.iter().position(|recipient| has_malformed_email(request, recipient))
    {
        return Err(ErrorResponse::invalid_parameter(match account.malformed_address {
            MalformedAddress::FailsCall => format!("Record {index} = Bad Email Format"),
            _ => "Bad Email Format".into(),
        }));
    }

    let results = merge_records(&mut account.profiles, list, request, now)?;
    let entries = results.into_iter().map(|result| {
        match result.and_then(|merged| send_message(account, call, request, &merged, now).map(|()| merged.recipient_id))
        {
            Ok(recipient_id) => RecipientResult { error_message: None, success: true, recipient_id },
            Err(error) => {
                account.log.counts.failed_recipients += 1;
                RecipientResult { error_message: Some(error), success: false, recipient_id: -1 }
            }
        }
    });
    Ok(entries.collect())
}

/// Merges the request's records into `list`. Returns each record's result, in which an error is `CODE: detail`.
///
/// All are merged before any is sent, so records that match one profile all get one record's data.
pub(super) fn merge_records<'a>(
    profiles: &mut ProfileLists,
    list: &str,
    request: &'a Request<'a>,
    now: Timestamp,
) -> Result<Vec<Result<MergedRecord<'a>, &'static str>>, ErrorResponse> {
    let recipients = request.recipients();
    let ids: Vec<_> = recipients.iter().map(|recipient| match_profile(profiles, list, request, recipient)).collect();
    let mut records = HashMap::with_capacity(recipients.len());
    for (id, recipient) in ids.iter().zip(recipients) {
        if let Ok(id) = id
            && (request.merge_rule.replaces_on_match() || !records.contains_key(id))
        {
            records.insert(*id, recipient);
        }
    }
    profiles.store_records(list, request, &records, now)?;
    let build_result =
        |id| MergedRecord { recipient_id: id, record: records[&id], profile: profiles.get_profile(list, id).cloned() };
    Ok(ids.into_iter().map(|id| id.map(build_result)).collect())
}

fn has_malformed_email(request: &Request, recipient: &Recipient) -> bool {
    let email = request.get_value(recipient, EMAIL_ADDRESS);
    !email.is_empty() && !address::is_valid_email(email)
}

/// The id of the profile that a record merges into.
fn match_profile(
    profiles: &ProfileLists,
    list: &str,
    request: &Request,
    recipient: &Recipient,
) -> Result<i64, &'static str> {
    let rule = &request.merge_rule;
    let is_empty = |column| request.get_value(recipient, column).is_empty();
    if has_malformed_email(request, recipient) {
        return Err("MERGEFAILED: Bad Email Format");
    }
    if !address::is_valid_mobile(request.get_value(recipient, MOBILE_NUMBER)) {
        return Err("MERGEFAILED: Bad Mobile Number Format");
    }
    if rule.required_columns().flatten().any(is_empty) {
        return Err("MERGEFAILED: A channel that the merge rule requires is empty");
    }
    if rule.match_columns().any(|column| request.get_value(recipient, column).is_empty()) {
        return Err("MERGEFAILED: A match column is empty");
    }
    let id = derive_recipient_id(rule.match_columns().map(|column| (column, request.get_value(recipient, column))));
    if !rule.insert_on_no_match && profiles.get_profile(list, id).is_none() {
        return Err("NO_RECIPIENT_FOUND: No profile matches");
    }
    Ok(id)
}

fn send_message(
    account: &mut Account,
    call: &Call,
    request: &Request,
    merged: &MergedRecord,
    now: Timestamp,
) -> Result<(), &'static str> {
    let get_value = |column: &str| match &merged.profile {
        Some(profile) => profile.get(column).map_or("", String::as_str),
        None => request.get_value(merged.record, column),
    };
    let column = match call.channel {
        Channel::Email => EMAIL_ADDRESS,
        Channel::Sms => MOBILE_NUMBER,
    };
    let destination = get_value(column);
    if destination.is_empty() {
        return Err("FAILURE: The profile has no address for this channel");
    }
    if !account.undeliverable.is_empty() && account.undeliverable.contains(&address::normalise(destination)) {
        return Err("RECIPIENT_STATUS_UNDELIVERABLE: The address is marked undeliverable");
    }
    let customer_id = get_value(CUSTOMER_ID);
    account.log.add_message(call.channel, customer_id, || Message {
        campaign: call.campaign.clone(),
        channel: call.channel,
        address: destination.into(),
        customer_id: customer_id.into(),
        data: merged.record.optional_data.iter().map(|pair| (pair.name.to_string(), pair.value.to_string())).collect(),
        recipient_id: merged.recipient_id,
        at: now,
        call: call.number,
    });
    Ok(())
}
