//! An HTTP output endpoint. The receiver deduplicates requests by their `Idempotency-Key` header.

use std::num::NonZeroU16;
use std::time::Duration;

use reqwest::Method;
use serde::Deserialize;

use super::OutboundRequest;
use crate::io::authenticator::{Authenticator, OAuth};
use crate::io::http_client::{HttpClient, TransportError};
use crate::runtime::retry::CallFailure;
use crate::runtime::settings::{Period, Secret, SettingsReader, WebUrl};
use crate::runtime::{Run, RunError, describe};

pub(super) const SYSTEM: &str = "the receiver";

/// An `http` table in the settings.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndpointSettings {
    url: WebUrl,
    #[serde(default)]
    method: HttpMethod,
    user: Option<String>,
    password: Option<Secret>,
    oauth: Option<OAuth>,
    ca_file: Option<String>,
    /// `ClientCertificate` reads it.
    #[serde(rename = "client_certificate")]
    _client_certificate: Option<serde::de::IgnoredAny>,
    concurrency: Option<NonZeroU16>,
    timeout: Option<Period>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum HttpMethod {
    #[default]
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "patch")]
    Patch,
}

/// The client for an output endpoint.
pub struct Endpoint {
    url: WebUrl,
    method: Method,
    http_client: HttpClient,
    authenticator: Authenticator,
    pub(super) concurrency: usize,
    pub(super) timeout: Duration,
    /// Extracts a rejection from the body of a 2xx response, for receivers that report errors that way.
    pub parse_rejection: fn(&[u8]) -> Option<String>,
}

impl Endpoint {
    /// Builds the client from the settings table at `section`.
    pub fn new(settings_reader: &SettingsReader, section: &str, settings: EndpointSettings) -> Self {
        let EndpointSettings { url, method, user, password, oauth, ca_file, concurrency, timeout, .. } = settings;
        let is_anonymous = user.is_none() && password.is_none() && oauth.is_none();
        let timeout = timeout.map_or(Duration::from_secs(30), |period| period.0);
        Self {
            http_client: HttpClient::new(settings_reader, section, &url, ca_file.as_deref(), timeout),
            timeout,
            url,
            method: if matches!(method, HttpMethod::Post) { Method::POST } else { Method::PATCH },
            authenticator: (!is_anonymous)
                .then(|| Authenticator::new(settings_reader, (SYSTEM, section), (user, password), oauth))
                .flatten()
                .unwrap_or_else(|| Authenticator::anonymous(SYSTEM)),
            concurrency: concurrency.map_or(16, |calls| calls.get().into()),
            parse_rejection: |_| None,
        }
    }

    /// Sends `request` once, and classifies its failure.
    pub(super) async fn post(
        &self,
        run: &Run,
        request: &OutboundRequest,
        timeout: Duration,
    ) -> Result<(), CallFailure> {
        // With such a segment, the request would address the collection instead of one member.
        if matches!(request.segment.as_deref(), Some("" | "." | "..")) {
            return Err(CallFailure::Rejected("the record has no valid value for the URL path segment".into()));
        }
        let OutboundRequest { id, body, .. } = request;
        let describe_effect = || serde_json::json!({ "would": self.method.as_str(), "id": id, "body": body });
        run.perform_effect(describe_effect, self.exchange(run, request, timeout)).await.unwrap_or(Ok(()))
    }

    async fn exchange(&self, run: &Run, request: &OutboundRequest, timeout: Duration) -> Result<(), CallFailure> {
        let client = &self.http_client.get_client(run).await?;
        let url = request.segment.as_deref().map_or_else(|| self.url.url().clone(), |segment| self.url.join([segment]));
        let build_request = || {
            let builder = client.request(self.method.clone(), url.clone()).header("Idempotency-Key", &request.id);
            let builder = request.headers.iter().fold(builder, |builder, (name, value)| builder.header(name, value));
            builder.body(request.body.clone()).timeout(timeout)
        };
        // A request for several people that may have taken effect is not split, since its parts would get new ids.
        let classify_lost_reply = |detail: String| match request.get_lanes().len() {
            0 | 1 => CallFailure::Ambiguous(detail),
            _ => RunError::unavailable(SYSTEM, detail).into(),
        };
        let response = self.authenticator.exchange(run, client, build_request).await.map_err(|error| match &error {
            RunError::Unavailable { system, source }
                if system == SYSTEM && matches!(source.downcast_ref(), Some(TransportError::Lost(_))) =>
            {
                classify_lost_reply(describe(&**source))
            }
            _ => error.into(),
        })?;
        let detail = format!("the receiver answered {}", response.status);
        Err(match response.status.as_u16() {
            200..300 => match (self.parse_rejection)(&response.body) {
                Some(rejection) => CallFailure::Rejected(rejection),
                None if response.is_web_page() => CallFailure::Ambiguous(detail + " with a web page"),
                None => return Ok(()),
            },
            400 | 409 | 413 | 422 => CallFailure::Rejected(detail),
            // Without a `segment`, a 404 may mean that the endpoint's URL is wrong.
            404 if request.segment.is_some() => CallFailure::Rejected(detail),
            300..400 | 401 | 407 | 429 | 503 => RunError::unavailable(SYSTEM, detail).into(),
            502 | 504 => classify_lost_reply(detail),
            _ => CallFailure::Ambiguous(detail),
        })
    }
}
