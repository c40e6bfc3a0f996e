//! The merge-and-trigger handler: fault rules, token, rate limit, scripted fault, validation, response.

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::{ConnectInfo, Path, State, rejection::PathRejection},
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;

use super::{
    Account, Answer, Call, Channel, ErrorResponse, Fault, Service,
    merge::{RecipientResult, merge_and_send},
    request::Request,
};
use crate::{
    fault_rules::{ErrorDocument, FaultTiming, build_response},
    server::Connection,
};

pub(super) async fn handle_request(
    State(service): State<Arc<Service>>,
    ConnectInfo(connection): ConnectInfo<Connection>,
    path: Result<Path<(String, Channel)>, PathRejection>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let Ok(Path((campaign, channel))) = path else {
        return ErrorResponse::new(404, "RESOURCE_NOT_FOUND", "No such resource").into_response();
    };
    let request = Request::parse_trigger(&headers, &body);
    let size = request.as_ref().map_or(0, |request| request.recipients().len());
    let injected = service.match_write_fault(channel.into(), request.as_ref().ok());
    let (mut call, fault, request) = {
        let (mut account, at) = service.lock_account();
        let admission = account.admit(channel.into(), &headers, injected, at);
        let number = account.log.counts.calls;
        let call = Call { number, at, channel, campaign, size, accepted: 0, answer: Answer::Results };
        let fault = if admission.is_ok() && injected.is_none() { account.faults.next_fault() } else { None };
        (call, fault.unwrap_or(Fault::Pass), admission.and(request))
    };

    match &fault {
        Fault::Delay(delay) => tokio::time::sleep(*delay).await,
        Fault::Hold(gate) => gate.wait_for_release().await,
        _ => {}
    }
    let response = {
        let (mut account, now) = service.lock_account();
        let sent = request.and_then(|request| match injected.map(|injected| injected.timing) {
            Some(FaultTiming::Late(delay)) => {
                let (call, request) = (call.clone(), request.into_owned());
                account.schedule_effect(call.at, delay, move |account, due_at| {
                    let sent = execute_call(account, &call, &request, &Fault::Pass, due_at);
                    account.log.set_accepted(call.number, count_accepted(&sent));
                });
                Ok(Vec::new())
            }
            _ => execute_call(&mut account, &call, &request, &fault, now),
        });
        if injected.is_none() {
            account.profiles.publish_successful_merge(now);
        }
        call.accepted = count_accepted(&sent);
        let response =
            sent.map_or_else(TriggerResponse::Error, |entries| TriggerResponse::from_results(entries, &fault));
        call.answer = injected.map_or_else(|| response.to_answer(size), |injected| Answer::Injected(injected.response));
        account.log.add_call(call);
        response
    };
    if let Fault::AcceptThenHold(gate) = &fault {
        gate.wait_for_release().await;
    }
    let result = match response {
        TriggerResponse::Results(entries) => Ok(Json(entries)),
        TriggerResponse::Error(error) => Err(error),
        TriggerResponse::None => return connection.close(),
    };
    build_response(injected, result)
}

fn execute_call(
    account: &mut Account,
    call: &Call,
    request: &Request,
    fault: &Fault,
    now: Timestamp,
) -> Result<Vec<RecipientResult>, ErrorResponse> {
    let list = account.campaigns.get_list(&call.campaign)?.to_owned();
    request.check()?;
    if let Fault::Refuse { status, code, detail } = fault {
        return Err(ErrorResponse::new(*status, code, detail));
    }
    merge_and_send(account, call, &list, request, now)
}

fn count_accepted(sent: &Result<Vec<RecipientResult>, ErrorResponse>) -> usize {
    sent.iter().flatten().filter(|entry| entry.success).count()
}

enum TriggerResponse {
    Results(Vec<RecipientResult>),
    Error(ErrorResponse),
    None,
}

impl TriggerResponse {
    fn from_results(mut entries: Vec<RecipientResult>, fault: &Fault) -> Self {
        match fault {
            Fault::AcceptThenDrop => Self::None,
            Fault::AcceptThenStatus(status) => {
                Self::Error(ErrorResponse::from_status(*status, Some("UNEXPECTED_EXCEPTION")))
            }
            Fault::AcceptThenShortReply => {
                entries.pop();
                Self::Results(entries)
            }
            _ => Self::Results(entries),
        }
    }

    fn to_answer(&self, recipients: usize) -> Answer {
        match self {
            Self::Results(entries) if entries.len() < recipients => Answer::ShortResults,
            Self::Results(_) => Answer::Results,
            Self::Error(error) => Answer::Error { status: error.status, code: error.code.clone() },
            Self::None => Answer::Dropped,
        }
    }
}
