//! Responsys's REST API, version 1.3.

mod campaigns;
mod profiles;
mod reply;
mod request;
mod token;

use std::collections::HashSet;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use serde::Deserialize;
use tieline_shared::customer::{Channel, Delivery};
use tieline_shared::formats::document;
use tieline_shared::io::http_client::{self, HttpClient};
use tieline_shared::io::single_flight::SingleFlight;
use tieline_shared::ledger::id;
use tieline_shared::runtime::circuit_breaker::CircuitBreaker;
use tieline_shared::runtime::rate_limiter::RateLimiter;
use tieline_shared::runtime::settings::{Lookup, Period, Secret, SettingsReader, WebUrl};
use tieline_shared::runtime::{Result, Run, RunError};

pub use profiles::LookupFailure;
pub use reply::{RecipientResult, Reply};
pub use request::{MAX_CALL_BYTES, MAX_RECIPIENTS, MergeRule, format_customer_id, validate_delivery};
pub use token::Token;

/// An instance that answered this recently is taken to be up.
const TRUSTED_FOR: Duration = Duration::from_secs(2);
/// Responsys throttles logins, so a failing probe forces one at most this often.
const MIN_LOGIN_INTERVAL: Duration = Duration::from_secs(20);

/// One `[responsys.NAME]` section.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstanceSettings {
    login_url: WebUrl,
    #[serde(rename = "account_id")]
    _account_id: Option<String>,
    user: String,
    password: Secret,
    ca_file: Option<String>,
    /// `ClientCertificate` reads it.
    #[serde(rename = "client_certificate")]
    _client_certificate: Option<serde::de::IgnoredAny>,
    calls_per_minute: Option<NonZeroU32>,
    concurrency: Option<NonZeroU16>,
    timeout: Option<Period>,
    lookup_delay: Option<Period>,
    resend_after_lookup: Option<bool>,
}

/// One Responsys account.
pub struct Instance {
    /// Its name in the settings.
    pub name: String,
    /// Its name for operators, with the label from the `DeliveryInstance` lookup.
    pub title: String,
    /// For email and for SMS. Responsys limits each channel separately, and one can fail alone.
    pub circuits: [Circuit; 2],
    pub timeout: Duration,
    /// How long after its failure a call may still take effect.
    pub lookup_delay: Duration,
    pub resends_after_lookup: bool,
    http_client: HttpClient,
    login: token::Login,
    /// When it last gave an answer of its own.
    last_answer: Mutex<Option<Timestamp>>,
    /// The latest time that a call's `Retry-After` has named.
    retry_after: Mutex<Timestamp>,
    last_forced_login: Mutex<Option<Timestamp>>,
    verification: SingleFlight,
    recorded_campaigns: Mutex<HashSet<String>>,
}

/// One channel of an instance.
pub struct Circuit {
    pub rate_limiter: RateLimiter,
    pub breaker: Mutex<CircuitBreaker>,
    /// The holder of the deliveries that are deferred while it is open.
    pub holder: String,
    /// The latest probe time for which deliveries have been queued.
    pub scheduled_probe: Mutex<Timestamp>,
}

impl Instance {
    pub fn new(
        settings_reader: &SettingsReader,
        name: String,
        settings: InstanceSettings,
        labels: &Lookup<String>,
    ) -> Self {
        const USUAL_QUOTA: NonZeroU32 = NonZeroU32::new(200).expect("200 is not zero");
        let timeout = settings.timeout.map_or(Duration::from_secs(30), |period| period.0);
        let resends_after_lookup = settings.resend_after_lookup.unwrap_or(true);
        // Without lookups, each failed probe leaves a customer unknown.
        let max_probe_interval = Duration::from_secs(if resends_after_lookup { 10 } else { 120 });
        Self {
            title: labels.get(&name).map_or(format!("Responsys {name}"), |label| format!("Responsys {name} ({label})")),
            circuits: [Channel::Email, Channel::Sms].map(|channel| Circuit {
                rate_limiter: RateLimiter::new(
                    &format!("responsys/{name}/{channel}"),
                    settings.calls_per_minute.unwrap_or(USUAL_QUOTA),
                    Duration::from_secs(60),
                ),
                breaker: Mutex::new(CircuitBreaker::new(
                    settings.concurrency.map_or(16, |calls| calls.get().into()),
                    max_probe_interval,
                )),
                holder: format!("circuit={}-{channel}", id::digest(8, [&name])),
                scheduled_probe: Mutex::default(),
            }),
            lookup_delay: settings.lookup_delay.map_or(Duration::from_mins(3), |period| period.0),
            resends_after_lookup,
            timeout,
            http_client: HttpClient::new(
                settings_reader,
                &format!("responsys.{name}"),
                &settings.login_url,
                settings.ca_file.as_deref(),
                timeout,
            ),
            login: token::Login::new(settings.login_url, settings.user, settings.password),
            last_answer: Mutex::default(),
            retry_after: Mutex::default(),
            last_forced_login: Mutex::default(),
            verification: SingleFlight::default(),
            recorded_campaigns: Mutex::default(),
            name,
        }
    }

    /// How long after its failure a call is left undecided if lookups keep being inconclusive.
    pub fn get_lookup_timeout(&self) -> Duration {
        self.lookup_delay + Duration::from_mins(30)
    }

    pub fn error(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> RunError {
        RunError::unavailable(&self.title, cause)
    }

    /// Makes one merge-and-trigger call, once. A dry run has no `token`.
    pub async fn trigger(
        &self,
        run: &Run,
        token: Option<&Token>,
        rule: &MergeRule,
        campaign: &str,
        deliveries: &[&Delivery],
    ) -> Reply {
        let describe_effect = || serde_json::json!({ "would": "send", "to": self.title, "channel": deliveries[0].channel, "campaign": campaign, "deliveries": deliveries });
        let call = futures::future::OptionFuture::from(
            token.map(|token| self.post_trigger(run, token, rule, campaign, deliveries)),
        );
        let reply = run.perform_effect(describe_effect, call).await.flatten();
        reply.unwrap_or_else(|| Reply::Results(deliveries.iter().map(|_| RecipientResult::Accepted(None)).collect()))
    }

    async fn post_trigger(
        &self,
        run: &Run,
        token: &Token,
        rule: &MergeRule,
        campaign: &str,
        deliveries: &[&Delivery],
    ) -> Reply {
        /// Left of the invocation for recording the result.
        const TO_RECORD: Duration = Duration::from_secs(5);
        let (Ok(client), Some(channel)) =
            (self.http_client.get_client(run).await, deliveries.first().map(|delivery| delivery.channel))
        else {
            return Reply::Down("there is no HTTP client".into());
        };
        let request = client
            .post(token.endpoint.join(["rest", "api", "v1.3", "campaigns", campaign, channel.name()]))
            .header(AUTHORIZATION, &token.header)
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json")
            .timeout(self.timeout.min(run.time_left().saturating_sub(TO_RECORD).max(TO_RECORD)))
            .body(rule.body(channel, deliveries));
        let exchange = async {
            let response = http_client::send(request).await?;
            if let Some(time) = http_client::get_retry_after(&response, run.now()) {
                *self.retry_after.lock() = time;
            }
            http_client::read(response).await
        };
        let reply = Reply::read(exchange.await, deliveries.len());
        *self.last_answer.lock() = (!matches!(reply, Reply::Lost(_) | Reply::Down(_))).then(|| run.now());
        reply
    }

    /// Returns the time before which Responsys has asked for no further call.
    pub fn get_retry_after(&self) -> Timestamp {
        *self.retry_after.lock()
    }

    /// Returns a token for a call. A call that meets a dead gateway must be looked up, so an instance that has not
    /// answered lately is probed first.
    pub async fn get_verified_token(&self, run: &Run) -> Result<Token> {
        let verify = async {
            if self.last_answer.lock().is_none_or(|at| !(at..=at + TRUSTED_FOR).contains(&run.now())) {
                self.check(run).await?;
                *self.last_answer.lock() = Some(run.now());
            }
            self.token(run).await
        };
        self.verification.take(verify).await
    }

    /// Probes the endpoint. If that fails, logs in again, since the token may be revoked or the endpoint have moved.
    pub async fn check(&self, run: &Run) -> Result<()> {
        let token = self.token(run).await?;
        let Err(error) = self.probe_endpoint(run, &token).await else { return Ok(()) };
        if self.last_forced_login.lock().is_some_and(|at| (at..at + MIN_LOGIN_INTERVAL).contains(&run.now())) {
            return Err(error);
        }
        *self.last_forced_login.lock() = Some(run.now());
        self.forget(run, &token).await?;
        self.probe_endpoint(run, &self.token(run).await?).await
    }

    /// Requests the rate limits, which sends nothing to anybody. Succeeds only on an answer of Responsys's own.
    async fn probe_endpoint(&self, run: &Run, token: &Token) -> Result<()> {
        let request = self.http_client.get_client(run).await?.get(token.endpoint.join(["rest", "api", "ratelimit"]));
        let response = http_client::exchange(request.header(AUTHORIZATION, &token.header))
            .await
            .map_err(|error| self.error(error))?;
        let document = document::parse(&String::from_utf8_lossy(&response.body)).unwrap_or_default();
        let code = reply::Problem::of(&response).code;
        // A user may lack the right to this call, or have used up its limit, and still be able to send.
        let is_own_refusal = response.status.is_client_error() && !code.is_empty() && !code.contains("TOKEN");
        match response.status {
            status
                if is_own_refusal || (status.is_success() && document::find_parent(&document, "limit").is_some()) =>
            {
                Ok(())
            }
            status if status.is_success() => {
                Err(self.error(format!("it answered {status} with something other than its rate limits")))
            }
            status => Err(self.error(format!("it answered {status}"))),
        }
    }
}

impl Token {
    pub fn get_endpoint(&self) -> String {
        self.endpoint.url().to_string()
    }
}
