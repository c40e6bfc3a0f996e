//! HTTP clients with uniform defaults: timeouts, no redirects and no automatic retries.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Client, Identity, Proxy, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};

use super::tls::ClientCertificate;
use crate::runtime::settings::{Protocol, ProxyRoute, SettingsReader, WebUrl};
use crate::runtime::{Result, Run, RunError};

const MAX_REPLY_BYTES: usize = 32 << 20;
/// A longer `Retry-After` is shortened to this, so that one wrong header cannot stop a flow for days.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The server may close a connection that is idle for longer, which would look like a lost response.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// The client for one system. It is built on first use, since loading the trusted roots slows a cold start.
pub struct HttpClient {
    extra_roots: Vec<Certificate>,
    is_loopback: bool,
    timeout: Duration,
    streams: bool,
    client_certificate: ClientCertificate,
    client: Mutex<Option<(Client, ClientSecrets)>>,
}

/// The client certificate and the proxy's `Proxy-Authorization` value that a client was built with.
type ClientSecrets = [Option<SecretString>; 2];

/// A fully buffered HTTP response.
pub struct HttpResponse {
    /// Its status.
    pub status: StatusCode,
    /// Its body.
    pub body: Bytes,
}

impl HttpResponse {
    /// Returns whether the body is an HTML page, as a sign-in or maintenance gateway sends with any status.
    pub fn is_web_page(&self) -> bool {
        let head = String::from_utf8_lossy(&self.body[..self.body.len().min(1024)]).to_ascii_lowercase();
        let head = head.trim_start_matches('\u{feff}').trim_start();
        let mut names = head.split('<').skip(1).filter_map(|tag| tag.split(['>', ' ', '\t', '\r', '\n']).next());
        // A page may omit `<html>`. Other tags count only at the start, since an XML reply may use their names.
        let first_name = names.find(|name| !name.starts_with(['?', '!'])).unwrap_or_default();
        let is_html = ["html", "head", "body", "title", "meta", "script", "form", "div", "h1"].contains(&first_name);
        !head.starts_with(['{', '[', '"']) && (is_html || head.contains("<!doctype html"))
    }
}

/// The reason why no response was received.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    /// The request was not sent.
    #[error("no connection")]
    NotSent(#[source] reqwest::Error),
    /// The request may have arrived.
    #[error("no answer")]
    Lost(#[source] reqwest::Error),
    /// The response body exceeds `MAX_REPLY_BYTES`.
    #[error("the response is larger than {} MiB", MAX_REPLY_BYTES >> 20)]
    TooLarge,
}

impl HttpClient {
    /// Creates a client for the system at `url`, configured under `section`, from which it reads `client_certificate`.
    pub fn new(
        settings_reader: &SettingsReader,
        section: &str,
        url: &WebUrl,
        ca_file: Option<&str>,
        timeout: Duration,
    ) -> Self {
        let setting = format!("{section}.ca_file");
        let extra_roots = ca_file.and_then(|path| settings_reader.file(&setting, path)).map_or_else(Vec::new, |pem| {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            if roots.is_empty() {
                settings_reader.report_error_at(&setting, "the CA file contains no certificate in PEM format");
            }
            roots
        });
        let client_certificate = ClientCertificate::read(settings_reader, section);
        Self {
            extra_roots,
            is_loopback: url.is_loopback(),
            timeout,
            streams: false,
            client_certificate,
            client: Mutex::default(),
        }
    }

    /// For downloads, which set a longer total timeout. The client's `timeout` then applies to each read.
    pub fn streaming(self) -> Self {
        Self { streams: true, ..self }
    }

    /// Returns the underlying client. It is built on first use, and again after one of its secrets is rotated.
    pub async fn get_client(&self, run: &Run) -> Result<Client> {
        let proxy = match &run.global_settings().proxy {
            Some(proxy) => proxy.get_route(run, Protocol::Https).await?,
            None => None,
        };
        let secrets =
            [self.client_certificate.reveal(run).await?, proxy.as_ref().and_then(|it| it.authorization.clone())];
        let is_current = |used: &ClientSecrets| {
            let expose: fn(&Option<SecretString>) -> Option<&str> = |it| it.as_ref().map(ExposeSecret::expose_secret);
            used.iter().map(expose).eq(secrets.iter().map(expose))
        };
        let mut cached = self.client.lock();
        if let Some((client, _)) = cached.as_ref().filter(|(_, used)| is_current(used)) {
            return Ok(client.clone());
        }
        let client = self.build_client(secrets[0].as_ref(), proxy);
        let client = client.map_err(|error| RunError::unavailable("the HTTP client", error))?;
        Ok(cached.insert((client, secrets)).0.clone())
    }

    fn build_client(&self, identity_pem: Option<&SecretString>, proxy: Option<ProxyRoute>) -> reqwest::Result<Client> {
        let builder = Client::builder()
            .user_agent(concat!("tieline/", env!("CARGO_PKG_VERSION")))
            .tls_certs_merge(self.extra_roots.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT.min(self.timeout / 2))
            .pool_idle_timeout(IDLE_TIMEOUT)
            .timeout(self.timeout);
        let builder = if self.streams { builder.read_timeout(self.timeout) } else { builder };
        let builder = match identity_pem {
            Some(pem) => builder.identity(Identity::from_pem(pem.expose_secret().as_bytes())?),
            None => builder,
        };
        match proxy {
            Some(route) => builder.proxy(build_proxy(route)),
            None if self.is_loopback => builder.no_proxy(),
            // reqwest then follows `HTTPS_PROXY` and `NO_PROXY`.
            None => builder,
        }
        .build()
    }
}

/// Plain HTTP, which goes only to loopback hosts, bypasses the proxy, since it would reveal credentials there.
fn build_proxy(route: ProxyRoute) -> Proxy {
    let authorization = route.authorization.as_ref().and_then(|it| HeaderValue::from_str(it.expose_secret()).ok());
    let proxy = Proxy::custom(move |url| {
        (url.scheme() == "https" && route.applies_to(url.host_str()?)).then(|| route.url.clone())
    });
    authorization.into_iter().fold(proxy, Proxy::custom_http_auth)
}

/// Sends `request` once and reads the response body.
pub async fn exchange(request: RequestBuilder) -> Result<HttpResponse, TransportError> {
    read(send(request).await?).await
}

/// Sends `request` once, and returns the response with its body unread.
pub async fn send(request: RequestBuilder) -> Result<Response, TransportError> {
    request.send().await.map_err(|error| match error.is_connect() || error.is_builder() {
        true => TransportError::NotSent(error.without_url()),
        false => TransportError::Lost(error.without_url()),
    })
}

/// Reads the entire response body, up to `MAX_REPLY_BYTES`.
pub async fn read(response: Response) -> Result<HttpResponse, TransportError> {
    match read_prefix(response).await? {
        (response, true) => Ok(response),
        (_, false) => Err(TransportError::TooLarge),
    }
}

/// Reads at most `MAX_REPLY_BYTES` of the response body. Also returns whether that was all of it.
pub async fn read_prefix(mut response: Response) -> Result<(HttpResponse, bool), TransportError> {
    let (mut body, mut is_complete) = (Vec::new(), true);
    while let Some(chunk) = response.chunk().await.map_err(|error| TransportError::Lost(error.without_url()))? {
        is_complete = body.len() + chunk.len() <= MAX_REPLY_BYTES;
        if !is_complete {
            break;
        }
        body.extend_from_slice(&chunk);
    }
    Ok((HttpResponse { status: response.status(), body: body.into() }, is_complete))
}

/// Returns the time before which a 429 or 503 `response`, received at `now`, asks for no further request.
pub fn get_retry_after(response: &Response, now: Timestamp) -> Option<Timestamp> {
    let is_throttled = matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    let value = response.headers().get(RETRY_AFTER).filter(|_| is_throttled)?.to_str().ok()?.trim();
    let time = match value.parse() {
        Ok(seconds) => now + Duration::from_secs(seconds).min(MAX_RETRY_AFTER),
        Err(_) => DateTimeParser::new().parse_timestamp(value).ok()?.min(now + MAX_RETRY_AFTER),
    };
    (time > now).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        let now: Timestamp = "2031-03-25T14:00:00Z".parse().unwrap();
        for (status, value, expected_seconds) in [
            (429, "120", Some(120)),
            (503, "Tue, 25 Mar 2031 14:05:00 GMT", Some(300)),
            (429, "18446744073709551615", Some(3600)),
            (429, "soon", None),
            (200, "120", None),
        ] {
            let response = http::Response::builder().status(status).header(RETRY_AFTER, value).body("").unwrap();
            let seconds =
                get_retry_after(&Response::from(response), now).map(|time| time.duration_since(now).as_secs());
            assert_eq!(seconds, expected_seconds, "{value}");
        }
    }

    #[test]
    fn html_is_a_web_page_and_an_api_reply_is_not() {
        let is_web_page = |body: &'static str| HttpResponse { status: StatusCode::OK, body: body.into() }.is_web_page();
        assert_eq!(["<!DOCTYPE html>", "<!-- SSO --><HTML lang='en'>", "<h1>Sign in</h1>"].map(is_web_page), [true; 3]);
        assert_eq!(["", "OK", r#"{"note":"<html>"}"#, "<result><head>7</head></result>"].map(is_web_page), [false; 4]);
    }
}
