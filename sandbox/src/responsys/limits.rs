//! The rate limit of each endpoint, and the endpoint that lists them.

use std::{collections::VecDeque, sync::Arc};

use axum::{extract::State, http::HeaderMap, response::Response};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::json;

use super::{Endpoint, ErrorResponse, Service};

const WINDOW: SignedDuration = SignedDuration::from_secs(60);

/// Endpoints without an entry have no limit.
pub(super) struct Limits([RateLimit; 5]);

/// A sliding window, which is stricter than a calendar minute: a client that fits it fits either.
#[derive(Serialize)]
struct RateLimit {
    limit: usize,
    api: &'static str,
    resource_path: &'static str,
    verb: &'static str,
    description: &'static str,
    #[serde(skip)]
    endpoint: Endpoint,
    #[serde(skip)]
    admitted: VecDeque<Timestamp>,
}

impl Default for Limits {
    fn default() -> Self {
        use Endpoint::{EmailTrigger, Login, Lookup, Merge, SmsTrigger};
        let defaults = [
            (Login, 10, "Login", "/auth/token", "Log in or refresh a token"),
            (EmailTrigger, 200, "MergeTriggerEmail", "/campaigns/{campaignName}/email", "Merge and trigger email"),
            (SmsTrigger, 200, "MergeTriggerSms", "/campaigns/{campaignName}/sms", "Merge and trigger SMS"),
            (Merge, 1000, "MergeListRecipients", "/lists/{listName}/members", "Merge list members"),
            (Lookup, 100, "RetrieveListRecipients", "/lists/{listName}/members", "Look up list members"),
        ];
        Self(defaults.map(|(endpoint, limit, api, resource_path, description)| RateLimit {
            limit,
            api,
            resource_path,
            verb: "POST",
            description,
            endpoint,
            admitted: VecDeque::new(),
        }))
    }
}

impl Limits {
    pub fn set_limit(&mut self, endpoint: Endpoint, limit: usize) {
        if let Some(entry) = self.find_entry(endpoint) {
            entry.limit = limit;
        }
    }

    pub fn admit(&mut self, endpoint: Endpoint, now: Timestamp) -> Result<(), ErrorResponse> {
        let Some(RateLimit { limit, admitted, .. }) = self.find_entry(endpoint) else { return Ok(()) };
        while admitted.pop_front_if(|at| *at + WINDOW <= now).is_some() {}
        if admitted.len() >= *limit {
            return Err(ErrorResponse::new(400, "API_LIMIT_EXCEEDED", format!("The limit is {limit} calls a minute")));
        }
        admitted.push_back(now);
        Ok(())
    }

    fn find_entry(&mut self, endpoint: Endpoint) -> Option<&mut RateLimit> {
        self.0.iter_mut().find(|entry| entry.endpoint == endpoint)
    }
}

pub(super) async fn handle_request(State(service): State<Arc<Service>>, headers: HeaderMap) -> Response {
    service.serve_read(Endpoint::RateLimit, &headers, |account, _| Ok(json!(account.limits.0)))
}
