//! Basic authentication, and OAuth client credentials.

use std::sync::Arc;

use axum::{
    Form, Json,
    extract::{State, rejection::FormRejection},
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Ccb, ProblemDocument, Service};
use crate::{Options, server::get_header, tokens::Tokens};

const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
pub(super) struct Auth {
    /// Set when the services take tokens instead of a password.
    oauth_scope: Option<String>,
    tokens: Tokens,
    tokens_issued: u64,
}

impl Ccb {
    /// Makes the services take only Bearer tokens for this scope. The user and password become the client's id and
    /// secret.
    pub fn require_oauth(&self, scope: &str) {
        self.service.auth.lock().oauth_scope = Some(scope.into());
    }

    /// Makes every token issued so far invalid.
    pub fn revoke_tokens(&self) {
        self.service.auth.lock().tokens.revoke_all();
    }

    /// How many tokens have been issued.
    pub fn tokens_issued(&self) -> u64 {
        self.service.auth.lock().tokens_issued
    }
}

impl Auth {
    pub(super) fn check(&self, headers: &HeaderMap, options: &Options) -> Result<(), ProblemDocument> {
        let authenticated = if self.oauth_scope.is_some() {
            let token = get_header(headers, AUTHORIZATION).strip_prefix("Bearer ");
            token.is_some_and(|token| self.tokens.check(token, (options.now)()).is_ok())
        } else {
            has_basic_credentials(headers, options)
        };
        if authenticated { Ok(()) } else { Err(ProblemDocument::new(401, "Authentication failed")) }
    }
}

fn has_basic_credentials(headers: &HeaderMap, options: &Options) -> bool {
    let expected = STANDARD.encode(format!("{}:{}", options.user, options.password));
    get_header(headers, AUTHORIZATION).strip_prefix("Basic ") == Some(&expected)
}

#[derive(Deserialize)]
pub(super) struct TokenRequest {
    grant_type: String,
    scope: Option<String>,
}

pub(super) async fn issue_token(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    form: Result<Form<TokenRequest>, FormRejection>,
) -> (StatusCode, Json<Value>) {
    let reject = |status, error: &str| (status, Json(json!({"error": error})));
    let mut auth = service.auth.lock();
    if auth.oauth_scope.is_none() || !has_basic_credentials(&headers, &service.options) {
        return reject(StatusCode::UNAUTHORIZED, "invalid_client");
    }
    let Ok(Form(grant)) = form else { return reject(StatusCode::BAD_REQUEST, "invalid_request") };
    if grant.grant_type != "client_credentials" {
        return reject(StatusCode::BAD_REQUEST, "unsupported_grant_type");
    }
    if grant.scope != auth.oauth_scope {
        return reject(StatusCode::BAD_REQUEST, "invalid_scope");
    }
    auth.tokens_issued += 1;
    let token = auth.tokens.issue((service.options.now)(), TOKEN_LIFETIME);
    let reply = json!({"access_token": token, "token_type": "Bearer", "expires_in": TOKEN_LIFETIME.as_secs()});
    (StatusCode::OK, Json(reply))
}
