//! Sends one request per record, under the retry policy.

use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;
use serde_json::json;
use tokio::sync::OnceCell;

use super::{Ccb, response};
use crate::formats::document::find_parent;
use crate::formats::xml::Element;
use crate::ledger::stored;
use crate::runtime::retry::{CallFailure, CallOutcome, CallResult, FailureHistory, RecordService, retry_operation};
use crate::runtime::{Result, Run, RunError};

/// A request to one of CCB's services.
pub struct Request {
    /// The path below `v-model`.
    pub(super) path: [String; 2],
    pub(super) method: Method,
    pub(super) body: Bytes,
}

impl Request {
    /// `PUT customerContact/{externalCCId}`, which adds or updates.
    pub fn customer_contact(id: &str, body: &impl serde::Serialize) -> Self {
        Self::new(Method::PUT, ["customerContact", id], body)
    }

    /// `POST C1UnsubscribeNotifications/`.
    pub fn unsubscribe(body: &impl serde::Serialize) -> Self {
        Self::new(Method::POST, ["C1UnsubscribeNotifications", ""], body)
    }

    pub(super) fn query_preferences(body: &impl serde::Serialize) -> Self {
        Self::new(Method::POST, ["notificationPreferencesForAccounts", ""], body)
    }

    fn new(method: Method, path: [&str; 2], body: &impl serde::Serialize) -> Self {
        Self { path: path.map(Into::into), method, body: stored::to_json(body).into() }
    }
}

/// The contact service's response is undocumented. One that names the contact is a success. Any other that is not an
/// error, such as an empty body, is a success only between two successful probes.
struct ContactCalls<'a> {
    ccb: &'a Ccb,
    requests: &'a [Request],
    first_probe: OnceCell<()>,
}

impl RecordService for ContactCalls<'_> {
    type Output = ();

    async fn call(&self, run: &Run, indexes: &[usize], timeout: Duration) -> CallResult<()> {
        loop {
            let is_after_probe = self.first_probe.initialized();
            let Some(reply) = self.ccb.send(run, &self.requests[indexes[0]], timeout).await? else { break };
            let contact = ["externalCCId", "ccId"].iter().find_map(|name| find_parent(&reply, name));
            let has_error =
                |parent| !response::collect_field_texts(parent, &["error", "exception", "problem"]).is_empty();
            let is_gateway_error =
                contact.is_none() && (reply.child("message").is_some() || find_parent(&reply, "fault").is_some());
            if is_gateway_error || has_error(&reply) || reply.children.iter().any(has_error) {
                return Err(CallFailure::Ambiguous(
                    "CCB answered with an error document and a status of success".into(),
                ));
            }
            if contact.is_some() || is_after_probe {
                break;
            }
            self.first_probe.get_or_try_init(|| self.probe(run)).await?;
        }
        Ok(vec![Ok(())])
    }

    async fn probe(&self, run: &Run) -> Result<()> {
        self.ccb.check(run).await
    }
}

impl Ccb {
    /// Sends `request` once, and returns the parsed 2xx response. A dry run sends nothing, and returns `None`.
    pub async fn send(&self, run: &Run, request: &Request, timeout: Duration) -> Result<Option<Element>, CallFailure> {
        let describe_effect = || {
            let body = serde_json::from_slice::<serde_json::Value>(&request.body).ok();
            json!({ "would": "call CCB", "service": request.path[0], "body": body })
        };
        let result = run.perform_effect(describe_effect, self.call(run, false, request, timeout)).await;
        result.map(|text| response::parse_body(&text?)).transpose()
    }

    /// Calls `service` once for each of `row_count` rows, whose file has been `stalled` for this long.
    pub async fn call_rows<S: RecordService>(
        &self,
        run: &Run,
        service: &S,
        row_count: usize,
        stalled: Duration,
    ) -> (Vec<CallOutcome<S::Output>>, Option<RunError>) {
        self.record_retries.call_records(run, service, FailureHistory::Stalled(row_count, stalled)).await
    }

    /// Sends customer contact `requests`, whose file has been `stalled` for this long.
    pub async fn call_each(
        &self,
        run: &Run,
        requests: &[Request],
        stalled: Duration,
    ) -> (Vec<CallOutcome<()>>, Option<RunError>) {
        let service = ContactCalls { ccb: self, requests, first_probe: OnceCell::new() };
        let (outcomes, outage) = self.call_rows(run, &service, requests.len(), stalled).await;
        if service.first_probe.initialized()
            && let Err(error) = retry_operation(run, || self.check(run)).await
        {
            return (requests.iter().map(|_| CallOutcome::Waiting).collect(), Some(error));
        }
        (outcomes, outage)
    }
}
