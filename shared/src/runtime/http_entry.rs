//! Request and response types and entry checks for HTTP-triggered functions.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::settings::Secret;
use super::{Result, Run};
use crate::ledger::id;

/// The maximum request body size. It fits Lambda's 6 MB payload limit even in base64.
pub const MAX_BODY_BYTES: usize = 4 << 20;

/// A request, from API Gateway or from `tieline up`.
#[derive(Default)]
pub struct Request {
    /// The HTTP method.
    pub method: Method,
    /// The query string, still encoded.
    pub query: String,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
    /// Whether API Gateway's JWT authorizer has already authenticated the caller.
    pub authorized_by_gateway: bool,
}

impl std::fmt::Debug for Request {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} with {} bytes", self.method, self.body.len())
    }
}

impl Request {
    /// Returns the query parameter `name`, matched case-insensitively.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.query.as_bytes());
        pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.into_owned())
    }

    /// Returns the header `name`, if it is present and valid text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns whether the Basic credentials are `user` with one of `passwords`.
    async fn has_credentials(&self, run: &Run, user: &str, passwords: [Option<&Secret>; 2]) -> Result<bool> {
        // Compare hashes, so that timing reveals nothing about a password.
        let Some(given) = self.get_basic_credentials().map(|given| id::digest(64, [given])) else { return Ok(false) };
        for password in passwords {
            let Some(password) = password else { continue };
            if given == id::digest(64, [format!("{user}:{}", password.reveal(run).await?.expose_secret())]) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn get_basic_credentials(&self) -> Option<Vec<u8>> {
        let (scheme, encoded) = self.header("authorization")?.split_once(' ')?;
        BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
    }
}

/// An HTTP response.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The body's media type.
    pub content_type: String,
    /// The body.
    pub body: String,
}

impl Reply {
    /// Builds a JSON response.
    pub fn json(status: StatusCode, body: &serde_json::Value) -> Self {
        Self { status: status.as_u16(), content_type: "application/json".into(), body: body.to_string() }
    }

    /// Builds an XML response.
    pub fn xml(status: StatusCode, body: String) -> Self {
        Self { status: status.as_u16(), content_type: "application/xml".into(), body }
    }

    /// Builds a JSON error response with `cause` as its `error` field.
    pub fn error(status: StatusCode, cause: impl ToString) -> Self {
        Self::json(status, &json!({ "error": cause.to_string() }))
    }

    /// Builds the 413 response for a body larger than [`MAX_BODY_BYTES`].
    pub(super) fn too_large() -> Self {
        Self::error(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", MAX_BODY_BYTES >> 20))
    }

    /// Builds the 503 response for a request that `run` failed to handle.
    pub(super) fn not_stored(run: &Run) -> Self {
        let cause = format!("the request was not stored; send it again (run {})", run.id());
        Self::error(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    /// Returns the response headers.
    pub fn headers(&self) -> Vec<(header::HeaderName, String)> {
        let mut headers = vec![(header::CONTENT_TYPE, self.content_type.clone())];
        if self.status == StatusCode::UNAUTHORIZED {
            headers.push((header::WWW_AUTHENTICATE, "Basic realm=\"tieline\"".into()));
        }
        headers
    }
}

impl Request {
    /// Returns the 401 or 405 response if `request` is rejected. Uses no state, so rejections cause no write or alert.
    pub(super) async fn check_access(&self, run: &Run) -> Result<Option<Reply>> {
        // A ping may lack credentials, and never reaches the flow.
        if self.method == Method::GET && run.0.spec.answers_pings {
            return Ok(Some(Reply::json(StatusCode::OK, &json!({}))));
        }
        let settings = &run.global_settings().http;
        if !self.authorized_by_gateway {
            let (Some(user), Some(password)) = (&settings.user, &settings.password) else {
                let cause = "all requests are rejected until user and password are set under [http]";
                return Ok(Some(Reply::error(StatusCode::UNAUTHORIZED, cause)));
            };
            if !self.has_credentials(run, user, [Some(password), settings.alternate_password.as_ref()]).await? {
                return Ok(Some(Reply::error(StatusCode::UNAUTHORIZED, "the Basic credentials are missing or wrong")));
            }
        }
        let is_post = self.method == Method::POST;
        Ok((!is_post).then(|| Reply::error(StatusCode::METHOD_NOT_ALLOWED, "only POST is accepted")))
    }
}
