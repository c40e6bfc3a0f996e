//! Logging in with a password, and refreshing a token.

use std::sync::Arc;

use axum::{
    Form, Json,
    extract::{RawQuery, State, rejection::FormRejection},
    http::HeaderMap,
    response::Response,
};
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;

use super::{Account, Endpoint, ErrorResponse, Login, Responsys, Service};
use crate::fault_rules::{build_response, check_before_effect};

const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(3);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Credentials {
    auth_type: String,
    user_name: String,
    password: String,
}

pub(super) struct PasswordState {
    current: String,
    lockout_threshold: Option<u32>,
    consecutive_failures: u32,
    is_locked_out: bool,
}

impl PasswordState {
    pub fn new(password: &str) -> Self {
        Self { current: password.into(), lockout_threshold: None, consecutive_failures: 0, is_locked_out: false }
    }
}

impl Responsys {
    /// Replaces the password. Issued tokens stay valid until [`Self::revoke_tokens`], and a lockout remains.
    pub fn set_password(&self, password: &str) {
        self.lock_account().password.current = password.into();
    }

    /// Locks the user out after `failure_count` consecutive logins with a wrong password. Every later password login
    /// then gets 401 `PASSWORD_LOCKOUT`, until [`Self::clear_lockout`]. By default there is no lockout.
    pub fn set_lockout_threshold(&self, failure_count: u32) {
        self.lock_account().password.lockout_threshold = Some(failure_count);
    }

    /// Whether the user is locked out.
    pub fn is_locked_out(&self) -> bool {
        self.lock_account().password.is_locked_out
    }

    /// Ends a lockout, and resets the count of consecutive failures.
    pub fn clear_lockout(&self) {
        let password = &mut self.lock_account().password;
        password.is_locked_out = false;
        password.consecutive_failures = 0;
    }
}

pub(super) async fn handle_request(
    State(service): State<Arc<Service>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    form: Result<Form<Credentials>, FormRejection>,
) -> Response {
    let form = form.map(|Form(form)| form).unwrap_or_default();
    let fault = service.fault_rules.match_call(Endpoint::Login, |_| false);
    let endpoint_url = service.location.lock().url();
    let (mut account, now) = service.lock_account();
    account.log.count_call(Endpoint::Login);
    let admission = check_before_effect(fault).and_then(|()| account.limits.admit(Endpoint::Login, now));
    let result = admission.and_then(|()| match form.auth_type.as_str() {
        _ if query.is_some() => Err(ErrorResponse::invalid_parameter("Credentials belong in the body, not the URL")),
        "password" => check_password(&mut account, &form, &service.options.user),
        "token" => account.check_token(Endpoint::Login, &headers, now),
        _ => Err(ErrorResponse::invalid_parameter("The body must be a form with auth_type password or token")),
    });
    let error_code = result.as_ref().err().map(|error| error.code.clone());
    account.log.add_login(Login { at: now, refresh: form.auth_type == "token", error_code });
    let body = result.map(|()| {
        let token = account.tokens.issue(now, TOKEN_LIFETIME);
        Json(json!({"authToken": token, "issuedAt": now.as_millisecond(), "endPoint": endpoint_url}))
    });
    build_response(fault, body)
}

fn check_password(account: &mut Account, credentials: &Credentials, expected_user: &str) -> Result<(), ErrorResponse> {
    let password = &mut account.password;
    if credentials.user_name == expected_user {
        if password.is_locked_out {
            return Err(ErrorResponse::new(
                401,
                "PASSWORD_LOCKOUT",
                "The user is locked out after too many failed logins",
            ));
        }
        if credentials.password == password.current {
            password.consecutive_failures = 0;
            return Ok(());
        }
        password.consecutive_failures += 1;
        password.is_locked_out = password.lockout_threshold.is_some_and(|limit| password.consecutive_failures >= limit);
    }
    account.log.counts.bad_password_logins += 1;
    Err(ErrorResponse::new(400, "INVALID_USER_NAME_PASSWORD", "Wrong user name or password"))
}
