//! HTTP authentication: Basic, a locally signed JWT, or OAuth with client credentials or a user assertion.

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::http_client::{self, HttpResponse};
use super::jwt::{self, Jwt};
use super::single_flight::SingleFlight;
use super::throttle::Throttle;
use crate::formats::document;
use crate::runtime::login_limiter::{LoginFailure, LoginLimiter};
use crate::runtime::settings::{Secret, SettingsReader, WebUrl};
use crate::runtime::{Result, Run, RunError};

/// Concurrent Basic requests are sent only this long after the password was last accepted.
const ACCEPTANCE_TTL: Duration = Duration::from_secs(5);
/// How long requests wait for the one that tests the password. A refusal is fast, so a slower request is not refused.
const FIRST_REQUEST_WAIT: Duration = Duration::from_secs(2);
const ASSERTION_AUDIENCE: &str = "https://identity.oraclecloud.com/";

/// An `oauth` table in the settings.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    token_url: WebUrl,
    client_id: String,
    client_secret: Secret,
    scope: Option<String>,
    assertion: Option<Jwt>,
}

enum Method {
    Anonymous,
    Basic(String, Secret),
    OAuth(Box<OAuth>),
    Jwt(Box<Jwt>),
}

/// Authenticates requests to one system, and honours its `Retry-After`.
pub struct Authenticator {
    system: &'static str,
    method: Method,
    /// The bearer token and its expiry time.
    token: Mutex<Option<(HeaderValue, Timestamp)>>,
    renewals: SingleFlight,
    /// When the Basic password was last accepted.
    accepted_at: Mutex<Option<Timestamp>>,
    first_request: tokio::sync::Mutex<()>,
    throttle: Throttle,
    token_throttle: Throttle,
}

impl Authenticator {
    /// Uses `basic` or `oauth`, and records a settings error for `section` unless exactly one is set.
    pub fn new(
        settings_reader: &SettingsReader,
        (system, section): (&'static str, &str),
        basic: (Option<String>, Option<Secret>),
        oauth: Option<OAuth>,
    ) -> Option<Self> {
        let method = match (basic, oauth) {
            ((Some(user), Some(password)), None) => Method::Basic(user, password),
            ((None, None), Some(oauth)) => return Some(Self::oauth(system, oauth)),
            _ => {
                settings_reader.report_error_at(
                    section,
                    format!("[{section}] needs either user and password, or [{section}.oauth]"),
                );
                return None;
            }
        };
        Some(Self::with_method(system, method))
    }

    /// Creates an authenticator that fetches tokens from an OAuth service.
    pub fn oauth(system: &'static str, oauth: OAuth) -> Self {
        Self::with_method(system, Method::OAuth(Box::new(oauth)))
    }

    /// Creates an authenticator that adds no credentials.
    pub fn anonymous(system: &'static str) -> Self {
        Self::with_method(system, Method::Anonymous)
    }

    fn with_method(system: &'static str, method: Method) -> Self {
        let (token, renewals, accepted_at, first_request, throttle, token_throttle) = Default::default();
        Self { system, method, token, renewals, accepted_at, first_request, throttle, token_throttle }
    }

    /// Creates an authenticator that signs its own JWTs. `section` is the path of the `jwt` table.
    pub fn jwt(settings_reader: &SettingsReader, (system, section): (&'static str, &str), jwt: Jwt) -> Self {
        if jwt.issuer.is_none() {
            settings_reader.report_error_at(section, "missing key `issuer`");
        }
        Self::with_method(system, Method::Jwt(Box::new(jwt)))
    }

    /// Like [`Authenticator::send`], but also reads the response body.
    pub async fn exchange(
        &self,
        run: &Run,
        client: &Client,
        request: impl Fn() -> RequestBuilder + Sync,
    ) -> Result<HttpResponse> {
        http_client::read(self.send(run, client, request).await?)
            .await
            .map_err(|transport_error| RunError::unavailable(self.system, transport_error))
    }

    /// Sends an idempotent request. If an OAuth token gets a 401, renews it and retries once. Signing in can stall, so
    /// the run's leases are confirmed last: another worker may have taken over and sent something newer.
    pub async fn send(
        &self,
        run: &Run,
        client: &Client,
        request: impl Fn() -> RequestBuilder + Sync,
    ) -> Result<Response> {
        self.throttle.wait(run, self.system, &request).await?;
        let response = match &self.method {
            Method::Anonymous => {
                run.confirm_leases()?;
                http_client::send(request()).await.map_err(|error| RunError::unavailable(self.system, error))?
            }
            Method::Basic(user, secret) => Box::pin(self.send_basic(run, request(), user, secret)).await?,
            Method::OAuth(_) | Method::Jwt(_) => self.send_with_token(run, client, request).await?,
        };
        self.throttle.record(run, http_client::get_retry_after(&response, run.now())).await?;
        Ok(response)
    }

    async fn send_with_token(
        &self,
        run: &Run,
        client: &Client,
        request: impl Fn() -> RequestBuilder + Sync,
    ) -> Result<Response> {
        let mut refused = None;
        loop {
            let token = match self.get_valid_token(run, refused.as_ref()) {
                Some(token) => token,
                None => Box::pin(self.renewals.take(self.renew_token(run, client, refused.as_ref()))).await?,
            };
            run.confirm_leases()?;
            let response = http_client::send(request().header(AUTHORIZATION, &token)).await;
            let response = response.map_err(|transport_error| RunError::unavailable(self.system, transport_error))?;
            let is_revoked = response.status() == StatusCode::UNAUTHORIZED && matches!(self.method, Method::OAuth(_));
            if !is_revoked || refused.is_some() {
                return Ok(response);
            }
            refused = Some(token);
        }
    }

    /// Every Basic request is a login. Unless the password was accepted recently, one request tests it first.
    async fn send_basic(&self, run: &Run, request: RequestBuilder, user: &str, secret: &Secret) -> Result<Response> {
        let (client, request) = request.build_split();
        let request = request.map_err(|error| RunError::unavailable(self.system, error.without_url()))?;
        let login_limiter = LoginLimiter::new(&request.url().origin().ascii_serialization(), user);
        let send = |password: SecretString| async move {
            run.confirm_leases()?;

            let request = RequestBuilder::from_parts(client, request).basic_auth(user, Some(password.expose_secret()));
            let response =
                http_client::send(request).await.map_err(|error| RunError::unavailable(self.system, error))?;
            if response.status() == StatusCode::UNAUTHORIZED {
                *self.accepted_at.lock() = None;
                return Err(LoginFailure::Refused(response.status().to_string()));
            }
            if !response.status().is_server_error() {
                *self.accepted_at.lock() = Some(run.now());
            }
            Ok(response)
        };
        let is_accepted =
            || self.accepted_at.lock().is_some_and(|at| run.now().duration_since(at).unsigned_abs() < ACCEPTANCE_TTL);
        if !is_accepted() {
            let _guard = tokio::time::timeout(FIRST_REQUEST_WAIT, self.first_request.lock()).await;
            if !is_accepted() {
                // A gateway can answer 5xx without checking the password, so it must not reset the refusal count.
                let mut server_error = None;
                let attempt = |password| async {
                    let response = send(password).await?;
                    if !response.status().is_server_error() {
                        return Ok(response);
                    }
                    let error = RunError::unavailable(self.system, server_error.insert(response).status().to_string());
                    Err(error.into())
                };
                let result = login_limiter.log_in(run, self.system, secret, attempt).await;
                return server_error.map_or(result, Ok);
            }
        }
        let password = secret.reveal(run).await?;
        match send(password.clone()).await {
            Ok(response) => Ok(response),
            Err(LoginFailure::Other(error)) => Err(error),
            Err(LoginFailure::Refused(cause)) => {
                Err(login_limiter.record_refusal(run, self.system, &password, &cause).await?)
            }
        }
    }

    fn get_valid_token(&self, run: &Run, refused: Option<&HeaderValue>) -> Option<HeaderValue> {
        let (token, expires) = self.token.lock().clone()?;
        (run.now() < expires && Some(&token) != refused).then_some(token)
    }

    async fn renew_token(&self, run: &Run, client: &Client, refused: Option<&HeaderValue>) -> Result<HeaderValue> {
        if let Some(renewed) = self.get_valid_token(run, refused) {
            return Ok(renewed);
        }
        let (token, ttl) = match &self.method {
            Method::Jwt(jwt) => (jwt.sign(run, None, None).await?, jwt::TOKEN_LIFETIME / 2),
            Method::OAuth(oauth) => self.fetch_token(run, client, oauth).await?,
            Method::Anonymous | Method::Basic(..) => unreachable!("this method uses no token"),
        };
        let header = HeaderValue::try_from(format!("Bearer {token}"));
        let mut header = header.map_err(|error| RunError::unavailable(self.system, error))?;
        header.set_sensitive(true);
        *self.token.lock() = Some((header.clone(), run.now() + ttl));
        Ok(header)
    }

    async fn fetch_token(&self, run: &Run, client: &Client, oauth: &OAuth) -> Result<(String, Duration)> {
        let service = &format!("{}'s token service", self.system);
        let mut form = match &oauth.assertion {
            None => vec![("grant_type", "client_credentials".to_owned())],
            Some(assertion) => vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer".to_owned()),
                ("assertion", assertion.sign(run, Some(&oauth.client_id), Some(ASSERTION_AUDIENCE)).await?),
            ],
        };
        form.extend(oauth.scope.clone().map(|scope| ("scope", scope)));
        self.token_throttle.wait(run, service, || client.post(oauth.token_url.url().clone())).await?;
        let attempt = |secret: SecretString| async move {
            let request =
                client.post(oauth.token_url.url().clone()).basic_auth(&oauth.client_id, Some(secret.expose_secret()));
            let response = http_client::send(request.form(&form)).await;
            let response = response.map_err(|error| RunError::unavailable(service, error))?;
            self.token_throttle.record(run, http_client::get_retry_after(&response, run.now())).await?;
            let response = http_client::read(response).await;
            let HttpResponse { status, body } = response.map_err(|error| RunError::unavailable(service, error))?;
            let reply = document::parse(&String::from_utf8_lossy(&body)).unwrap_or_default();
            let ttl_seconds: u32 = reply.text_of("expires_in").parse().unwrap_or(300);
            match reply.text_of("access_token") {
                token if status.is_success() && !token.is_empty() => {
                    Ok((token.to_owned(), Duration::from_secs(ttl_seconds.into()).mul_f64(0.8)))
                }
                _ if status == StatusCode::UNAUTHORIZED || reply.text_of("error") == "invalid_client" => {
                    Err(LoginFailure::Refused(status.to_string()))
                }
                _ => {
                    Err(RunError::unavailable(service, format!("it returned {status} without an access token")).into())
                }
            }
        };
        let login_limiter = LoginLimiter::new(oauth.token_url.url().as_str(), &oauth.client_id);
        login_limiter.log_in(run, service, &oauth.client_secret, attempt).await
    }
}
