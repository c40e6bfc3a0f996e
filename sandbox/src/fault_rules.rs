//! Fault rules that stay active until they are removed. The fake Responsys and the fake CCB share them.

use std::time::Duration;

use axum::{
    Extension, Json,
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::json;

use crate::server::{ConnectionFault, to_status_code};

const MAINTENANCE_PAGE: &str =
    "<!DOCTYPE html><html><head><title>Maintenance</title></head><body><h1>Back soon</h1></body></html>";

/// What the client receives in place of the endpoint's own response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultResponse {
    /// This HTTP status with the system's own error document. Status 200 is allowed.
    ApiError(u16),
    /// [`Self::ApiError`] with a chosen `errorCode` (Responsys) or `title` (CCB).
    ApiErrorWithCode(u16, &'static str),
    /// This HTTP status with a gateway's JSON body, which is not the system's error document.
    GatewayError(u16),
    /// Status 200 with an HTML maintenance page.
    WebPage,
    /// Status 200 with an empty body.
    EmptyBody,
    /// A TCP reset.
    Reset,
    /// No response. The connection stays open until the client closes it.
    Hang,
}

/// Whether and when a call that a rule fails takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultTiming {
    BeforeEffect,
    AfterEffect,
    /// The call takes effect this long after its response.
    Late(Duration),
}

/// Selects calls to endpoints of type `E`, and says how they fail.
#[derive(Clone, Debug)]
pub struct FaultRule<E> {
    endpoints: Vec<E>,
    record_key: Option<String>,
    probability: Option<(f64, fastrand::Rng)>,
    fault: InjectedFault,
}

impl<E> FaultRule<E> {
    /// Fails every call to `endpoints` with `response`, before authentication, rate limiting and any effect.
    pub fn new(endpoints: impl IntoIterator<Item = E>, response: FaultResponse) -> Self {
        let fault = InjectedFault { response, timing: FaultTiming::BeforeEffect };
        Self { endpoints: endpoints.into_iter().collect(), record_key: None, probability: None, fault }
    }

    /// Fails each selected call with `probability`. The same `seed` gives the same sequence of decisions.
    ///
    /// # Panics
    /// If `probability` is outside `0.0..=1.0`.
    pub fn with_probability(self, probability: f64, seed: u64) -> Self {
        assert!((0.0..=1.0).contains(&probability), "probability is {probability}; it must be from 0 to 1");
        Self { probability: Some((probability, fastrand::Rng::with_seed(seed))), ..self }
    }

    /// Processes the call as usual, and replaces only its response.
    pub fn after_effect(self) -> Self {
        self.with_timing(FaultTiming::AfterEffect)
    }

    pub(crate) fn with_timing(mut self, timing: FaultTiming) -> Self {
        self.fault.timing = timing;
        self
    }

    pub(crate) fn with_record_key(self, record_key: String) -> Self {
        Self { record_key: Some(record_key), ..self }
    }
}

/// Identifies a rule that was added to a [`FaultRules`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaultRuleId(usize);

/// The fault rules of one fake. The oldest active rule that matches a call decides how it fails, and that call
/// consumes no scripted fault.
pub struct FaultRules<E>(Mutex<Vec<RuleEntry<E>>>);

struct RuleEntry<E> {
    /// `None` after removal. The entry remains, so that its id and `match_count` stay valid.
    rule: Option<FaultRule<E>>,
    match_count: u64,
}

impl<E> Default for FaultRules<E> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<E: PartialEq> FaultRules<E> {
    /// Activates `rule` for all later calls.
    pub fn add(&self, rule: FaultRule<E>) -> FaultRuleId {
        let mut entries = self.0.lock();
        entries.push(RuleEntry { rule: Some(rule), match_count: 0 });
        FaultRuleId(entries.len() - 1)
    }

    /// Deactivates one rule. `id` must come from [`Self::add`] on the same fake.
    pub fn remove(&self, id: FaultRuleId) {
        self.0.lock()[id.0].rule = None;
    }

    /// Deactivates every rule.
    pub fn clear(&self) {
        self.0.lock().iter_mut().for_each(|entry| entry.rule = None);
    }

    /// The number of calls that a rule has failed, also after its removal.
    pub fn match_count(&self, id: FaultRuleId) -> u64 {
        self.0.lock()[id.0].match_count
    }

    /// Returns the fault for one call. `contains_record` says whether the request has a record with the given key.
    pub(crate) fn match_call(&self, endpoint: E, contains_record: impl Fn(&str) -> bool) -> Option<InjectedFault> {
        self.0.lock().iter_mut().find_map(|entry| {
            let rule = entry.rule.as_mut()?;
            // The draw comes last, so that calls outside the rule's selection do not advance its RNG.
            let is_match = rule.endpoints.contains(&endpoint)
                && rule.record_key.as_deref().is_none_or(&contains_record)
                && rule.probability.as_mut().is_none_or(|(probability, rng)| rng.f64() < *probability);
            entry.match_count += u64::from(is_match);
            is_match.then_some(rule.fault)
        })
    }
}

/// The fault that a rule assigned to one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InjectedFault {
    pub response: FaultResponse,
    pub timing: FaultTiming,
}

/// A system's error document, which is also the error type of its request handlers.
pub(crate) trait ErrorDocument: IntoResponse {
    /// The document for an injected error. Without a `code`, the system picks one for `status`.
    fn from_status(status: u16, code: Option<&str>) -> Self;
}

/// Returns an error if `fault` prevents the call from being processed. The error is for the call log: its status is
/// that of the fault's response, or 0 if there is none.
pub(crate) fn check_before_effect<D: ErrorDocument>(fault: Option<InjectedFault>) -> Result<(), D> {
    let Some(InjectedFault { response, timing: FaultTiming::BeforeEffect }) = fault else { return Ok(()) };
    Err(match response {
        FaultResponse::ApiError(status) | FaultResponse::GatewayError(status) => D::from_status(status, None),
        FaultResponse::ApiErrorWithCode(status, code) => D::from_status(status, Some(code)),
        FaultResponse::WebPage | FaultResponse::EmptyBody => D::from_status(200, None),
        FaultResponse::Reset | FaultResponse::Hang => D::from_status(0, None),
    })
}

/// Builds the response of `fault` if there is one, and otherwise that of `result`.
pub(crate) fn build_response<D: ErrorDocument>(
    fault: Option<InjectedFault>,
    result: Result<impl IntoResponse, D>,
) -> Response {
    let Some(fault) = fault else { return result.into_response() };
    match fault.response {
        FaultResponse::ApiError(status) => D::from_status(status, None).into_response(),
        FaultResponse::ApiErrorWithCode(status, code) => D::from_status(status, Some(code)).into_response(),
        FaultResponse::GatewayError(status) => build_gateway_error(status),
        FaultResponse::WebPage => Html(MAINTENANCE_PAGE).into_response(),
        FaultResponse::EmptyBody => StatusCode::OK.into_response(),
        FaultResponse::Reset => Extension(ConnectionFault::Reset).into_response(),
        FaultResponse::Hang => Extension(ConnectionFault::Hang).into_response(),
    }
}

pub(crate) fn build_gateway_error(status: u16) -> Response {
    let status = to_status_code(status);
    (status, Json(json!({"code": status.as_u16(), "message": status.canonical_reason()}))).into_response()
}
