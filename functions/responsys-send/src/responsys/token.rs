//! One token for all workers, because Responsys throttles logins. It is in a file that only this function can read.

use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use reqwest::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tieline_shared::io::http_client;
use tieline_shared::ledger::lease::{LEASE_DURATION, Lease};
use tieline_shared::ledger::{id, stored};
use tieline_shared::platform::{Condition, Key, Overwrite};
use tieline_shared::runtime::login_limiter::{LoginFailure, LoginLimiter};
use tieline_shared::runtime::settings::{Secret, WebUrl};
use tieline_shared::runtime::{Result, Run};
use tokio::sync::Mutex;

use super::Instance;
use super::reply::Problem;

/// Tokens last three hours; older guides say two.
const TOKEN_TTL: Duration = Duration::from_mins(100);
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(100);

const REFUSAL_CODES: [&str; 6] = [
    "INVALID_USER_NAME_PASSWORD",
    "PASSWORD_LOCKOUT",
    "PASSWORD_EXPIRED",
    "LOGIN_BLOCKED",
    "LOGIN_BLOCKED_TEMPORARILY",
    "LOGIN_BLOCKED_INVALID_IPRANGE",
];

pub struct Login {
    url: WebUrl,
    user: String,
    password: Secret,
    /// A hash of `url` and `user`.
    id: String,
    limiter: LoginLimiter,
    cached_token: Mutex<Option<Token>>,
}

#[derive(Clone)]
pub struct Token {
    pub(super) header: HeaderValue,
    pub(super) endpoint: WebUrl,
    expires: Timestamp,
}

/// The response to a login and, with `expires` set, the content of the token file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TokenDocument {
    auth_token: String,
    end_point: String,
    #[serde(default)]
    expires: Timestamp,
}

impl Login {
    pub fn new(url: WebUrl, user: String, password: Secret) -> Self {
        let (id, limiter) = (id::digest(16, [url.url().as_str(), &user]), LoginLimiter::new(url.url().as_str(), &user));
        Self { url, user, password, id, limiter, cached_token: Mutex::default() }
    }

    fn get_file_key(&self) -> String {
        format!("keys/responsys/{}", self.id)
    }
}

impl Instance {
    /// Returns an unexpired token: the cached one, the shared one, or a new one.
    pub async fn token(&self, run: &Run) -> Result<Token> {
        let mut cached_token = self.login.cached_token.lock().await;
        let deadline = run.now() + LEASE_DURATION * 2;
        loop {
            if let Some(token) = cached_token.as_ref().filter(|token| run.now() < token.expires) {
                return Ok(token.clone());
            }
            *cached_token = self.read_shared_token(run).await?;
            if cached_token.is_some() {
                continue;
            }
            match Lease::take(run.platform(), &format!("responsys-login/{}", self.login.id)).await? {
                Some(lease) => *cached_token = Some(lease.during(self.log_in(run).boxed()).await?),
                None if run.now() > deadline => return Err(self.error("timed out waiting for another worker's login")),
                None => run.sleep_until(run.now() + LEASE_POLL_INTERVAL).await,
            }
        }
    }

    /// Discards the `refused` token, unless it has already been replaced.
    pub async fn forget(&self, run: &Run, refused: &Token) -> Result<()> {
        let mut cached_token = self.login.cached_token.lock().await;
        cached_token.take_if(|token| token.header == refused.header);
        let files = &run.platform().files;
        // The ETag is read before the content, so a replacement in between is not deleted.
        for file in files.list(&self.login.get_file_key()).await? {
            if self.read_shared_token(run).await?.is_some_and(|token| token.header == refused.header) {
                files.delete(&file.key, Some(&file.etag)).await?;
            }
        }
        Ok(())
    }

    /// Returns `None` if the token file is missing, invalid or expired.
    async fn read_shared_token(&self, run: &Run) -> Result<Option<Token>> {
        let file_key = self.login.get_file_key();
        let content = run.platform().files.read(&file_key).await?;
        let document = content.and_then(|content| stored::decode_file(&file_key, &content).ok());
        Ok(document.and_then(|document| self.parse_token(&document).ok()).filter(|token| run.now() < token.expires))
    }

    /// Logs in and shares the token, unless another worker did so before the caller took the login lease.
    async fn log_in(&self, run: &Run) -> Result<Token> {
        if let Some(token) = self.read_shared_token(run).await? {
            return Ok(token);
        }
        let Login { password, limiter, id, .. } = &self.login;
        let document = limiter.log_in(run, &self.title, password, |password| self.request_token(run, password)).await?;
        let document = TokenDocument { expires: run.now() + TOKEN_TTL, ..document };
        let (token, platform) = (self.parse_token(&document)?, run.platform());
        platform.files.write(&self.login.get_file_key(), stored::encode(&document).into(), Overwrite::Always).await?;
        // Release 0.1.0 stored its token in the state table.
        stored::write_one(&*platform.state, stored::delete(Key::new("responsys-token", id), Condition::Always)).await?;
        Ok(token)
    }

    async fn request_token(&self, run: &Run, password: SecretString) -> Result<TokenDocument, LoginFailure> {
        let Login { url, user, .. } = &self.login;
        let form = [("user_name", user.as_str()), ("password", password.expose_secret()), ("auth_type", "password")];
        let request = self.http_client.get_client(run).await?.post(url.join(["rest", "api", "v1.3", "auth", "token"]));
        let response = http_client::exchange(request.timeout(LEASE_DURATION / 2).form(&form)).await;
        let response = response.map_err(|transport_error| self.error(transport_error))?;
        serde_json::from_slice(&response.body).map_err(|_| match Problem::of(&response).code {
            code if REFUSAL_CODES.contains(&code.as_str()) => LoginFailure::Refused(code),
            code => self.error(format!("it answered the login with {} {code}", response.status)).into(),
        })
    }

    fn parse_token(&self, document: &TokenDocument) -> Result<Token> {
        let mut header = HeaderValue::try_from(&document.auth_token).map_err(|error| self.error(error))?;
        header.set_sensitive(true);
        let endpoint = WebUrl::try_from(document.end_point.clone());
        let endpoint = endpoint.map_err(|cause| self.error(format!("its endPoint is invalid: {cause}")))?;
        Ok(Token { header, endpoint, expires: document.expires })
    }
}
