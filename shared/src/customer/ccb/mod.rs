//! Customer Care and Billing's REST services.

mod preferences;
mod record_calls;
mod response;

use std::num::{NonZeroU8, NonZeroU16, NonZeroU32};
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::io::authenticator::{Authenticator, OAuth};
use crate::io::http_client::{HttpClient, TransportError};
use crate::runtime::rate_limiter::{Permit, Priority, RateLimiter};
use crate::runtime::retry::{CallFailure, CallLimits, RetryPolicy};
use crate::runtime::settings::{Period, Secret, SettingsReader, WebUrl};
use crate::runtime::{Result, Run, RunError, describe};

pub use preferences::PreferenceQuery;
pub use record_calls::Request;

const SYSTEM: &str = "CCB";
/// The probe calls the preference service, so it is strong evidence against an account and weak evidence against a row.
const MAX_UNPROVEN_ACCOUNTS: usize = 20;
const MAX_UNPROVEN_ROWS: usize = 3;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    url: WebUrl,
    user: Option<String>,
    password: Option<Secret>,
    oauth: Option<OAuth>,
    ca_file: Option<String>,
    /// `ClientCertificate` reads it.
    #[serde(rename = "client_certificate")]
    _client_certificate: Option<serde::de::IgnoredAny>,
    concurrency: Option<NonZeroU16>,
    calls_per_second: Option<NonZeroU32>,
    timeout: Option<Period>,
    accounts_per_call: Option<NonZeroU8>,
    wrap_requests: Option<bool>,
    no_preference_errors: Option<Vec<String>>,
}

/// The CCB client. It enforces the configured concurrency and rate limits.
pub struct Ccb {
    /// The maximum number of in-flight calls per worker.
    pub concurrency: usize,
    /// The maximum number of accounts per preference call.
    pub accounts_per_call: usize,
    url: WebUrl,
    timeout: Duration,
    http_client: HttpClient,
    authenticator: Authenticator,
    in_flight: Semaphore,
    rate_limiter: Option<RateLimiter>,
    record_retries: RetryPolicy,
    preference_retries: RetryPolicy,
    wrap_requests: bool,
    no_preference_errors: Vec<String>,
}

impl Ccb {
    /// Builds the client from the `[ccb]` section. Returns `None` if the section is absent or invalid.
    pub fn read(settings_reader: &SettingsReader) -> Option<Self> {
        let settings: Settings = settings_reader.section("ccb")?;
        let timeout = settings.timeout.map_or(Duration::from_secs(30), |period| period.0);
        let concurrency = settings.concurrency.map_or(32, |calls| calls.get().into());
        let accounts_per_call = settings.accounts_per_call.map_or(200, |accounts| accounts.get().into());
        let row_limits = CallLimits { records_per_call: 1, concurrency, max_unproven: MAX_UNPROVEN_ROWS, timeout };
        let account_limits =
            CallLimits { records_per_call: accounts_per_call, max_unproven: MAX_UNPROVEN_ACCOUNTS, ..row_limits };
        Some(Self {
            concurrency,
            accounts_per_call,
            http_client: HttpClient::new(settings_reader, "ccb", &settings.url, settings.ca_file.as_deref(), timeout),
            url: settings.url,
            timeout,
            authenticator: Authenticator::new(
                settings_reader,
                (SYSTEM, "ccb"),
                (settings.user, settings.password),
                settings.oauth,
            )?,
            in_flight: Semaphore::new(concurrency),
            rate_limiter: settings.calls_per_second.map(|calls| RateLimiter::new("ccb", calls, Duration::from_secs(1))),
            record_retries: RetryPolicy::new(SYSTEM, row_limits),
            preference_retries: RetryPolicy::new(SYSTEM, account_limits),
            wrap_requests: settings.wrap_requests.unwrap_or(true),
            no_preference_errors: settings
                .no_preference_errors
                .unwrap_or_else(preferences::list_default_no_preference_errors),
        })
    }

    /// Sends `request` to its service under `/rest/apis/customer/v-model/`. Returns the body of a 2xx response.
    async fn call(
        &self,
        run: &Run,
        is_query: bool,
        request: &Request,
        timeout: Duration,
    ) -> Result<String, CallFailure> {
        let Request { path, method, body } = request;
        let url = self.url.join(["rest", "apis", "customer", "v-model", &path[0], &path[1]]);
        let client = &self.http_client.get_client(run).await?;
        let build_request = || {
            let request = client.request(method.clone(), url.clone()).body(body.clone()).timeout(timeout);
            request.header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json")
        };
        let _slot = self.in_flight.acquire().await;
        self.wait_for_permit(run, if is_query { Priority::Urgent } else { Priority::Bulk }).await?;
        match self.authenticator.exchange(run, client, build_request).await {
            Ok(response) => response::check_status(&response, is_query),
            Err(RunError::Unavailable { source, .. })
                if matches!(source.downcast_ref(), Some(TransportError::Lost(_) | TransportError::TooLarge)) =>
            {
                Err(CallFailure::Ambiguous(describe(&*source)))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn wait_for_permit(&self, run: &Run, priority: Priority) -> Result<()> {
        while let Some(limiter) = &self.rate_limiter {
            let permit = limiter.take(run.platform(), priority).await?;
            let (Permit::Granted(instant) | Permit::NotBefore(instant)) = permit;
            run.sleep_until(instant).await;
            if matches!(permit, Permit::Granted(_)) {
                break;
            }
        }
        Ok(())
    }
}
