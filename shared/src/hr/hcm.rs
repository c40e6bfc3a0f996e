//! What both HCM flows share: the `[hcm]` section, and how far back they read.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::io::authenticator::{Authenticator, OAuth};
use crate::io::http_client::HttpClient;
use crate::io::jwt::Jwt;
use crate::runtime::settings::{Period, Secret, SettingsReader, WebUrl};

/// How far back the daily pass reads.
pub const REREAD_PERIOD: Duration = Duration::from_hours(7 * 24);
const REREAD_INTERVAL: Duration = Duration::from_hours(24);

/// Returns where to start reading a source that has been read through `reached`, and whose newest record is `newest`.
///
/// The overlap counts back from `newest`, since a source that lags shows nothing for a time that it has not reached.
/// Once a day the bound is [`REREAD_PERIOD`] back, and `reread_at` is set to `now`.
pub fn choose_lower_bound(
    reached: Timestamp,
    newest: Option<Timestamp>,
    overlap: Duration,
    reread_at: &mut Option<Timestamp>,
    now: Timestamp,
) -> Timestamp {
    let earliest = reached - REREAD_PERIOD.max(overlap);
    if reread_at.is_none_or(|at| !(at..at + REREAD_INTERVAL).contains(&now)) {
        *reread_at = Some(now);
        return earliest;
    }
    newest.map_or(earliest, |newest| earliest.max(newest.min(reached) - overlap))
}

/// The HCM pod's URL and the feeds' credentials. Each flow reads its own subtable.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HcmSettings {
    /// The pod's URL. Credentials are sent to no other host.
    pub url: WebUrl,
    /// The user name for Basic authentication.
    pub user: Option<String>,
    /// The password for Basic authentication.
    pub password: Option<Secret>,
    /// The OAuth settings.
    pub oauth: Option<OAuth>,
    jwt: Option<Jwt>,
    ca_file: Option<String>,
    /// `ClientCertificate` reads it.
    #[serde(rename = "client_certificate")]
    _client_certificate: Option<IgnoredAny>,
    timeout: Option<Period>,
    #[serde(rename = "feeds")]
    _feeds: Option<IgnoredAny>,
    #[serde(rename = "object_changes")]
    _object_changes: Option<IgnoredAny>,
    #[serde(rename = "output")]
    _output: Option<IgnoredAny>,
}

impl HcmSettings {
    /// Builds the authenticator for feeds and workers. Records a settings error unless exactly one method is set.
    pub fn authenticator(self, settings_reader: &SettingsReader) -> Option<Authenticator> {
        match (self.jwt, self.user.is_some() || self.password.is_some(), self.oauth) {
            (Some(jwt), false, None) => Some(Authenticator::jwt(settings_reader, ("HCM", "hcm.jwt"), jwt)),
            (None, has_basic, oauth) if has_basic != oauth.is_some() => {
                Authenticator::new(settings_reader, ("HCM", "hcm"), (self.user, self.password), oauth)
            }
            _ => {
                settings_reader.report_error_at(
                    "hcm",
                    "feeds need exactly one authentication method: user and password, [hcm.jwt] or [hcm.oauth]",
                );
                None
            }
        }
    }

    /// Builds an HTTP client for the pod.
    pub fn http_client(&self, settings_reader: &SettingsReader) -> HttpClient {
        HttpClient::new(
            settings_reader,
            "hcm",
            &self.url,
            self.ca_file.as_deref(),
            self.timeout.map_or(Duration::from_secs(30), |period| period.0),
        )
    }
}
