//! The `[proxy]` settings.

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;
use wildmatch::WildMatch;

use super::{Secret, SettingsReader};
use crate::runtime::{Result, Run};

/// A kind of outgoing connection that can go through the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// Web services, other than those of AWS.
    Https,
    /// SFTP servers.
    Sftp,
    /// The directory.
    Ldap,
    /// PostgreSQL databases.
    Postgres,
}

/// An HTTP proxy that supports `CONNECT`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProxySettings {
    url: String,
    user: Option<String>,
    password: Option<Secret>,
    protocols: Option<Vec<Protocol>>,
    except: Option<Vec<String>>,
}

/// The proxy for one protocol, with its credentials.
#[derive(Clone)]
pub struct ProxyRoute {
    /// The proxy's address.
    pub url: Url,
    /// The value of the `Proxy-Authorization` header.
    pub authorization: Option<SecretString>,
    excluded_hosts: Vec<WildMatch>,
}

impl ProxySettings {
    pub(super) fn read(settings_reader: &SettingsReader) -> Option<Self> {
        let proxy: Self = settings_reader.section("proxy")?;
        if proxy.parse_url().is_none() {
            let message = "`url` must be like http://HOST:PORT, with any credentials in `user` and `password`";
            settings_reader.report_error_at("proxy.url", message);
        }
        if proxy.user.is_some() != proxy.password.is_some() {
            settings_reader.report_error_at("proxy", "[proxy] needs both user and password, or neither");
        }
        Some(proxy)
    }

    fn parse_url(&self) -> Option<Url> {
        Url::parse(&self.url).ok().filter(|url| url.scheme() == "http" && !self.url.contains('@'))
    }

    /// Returns `None` if `protocol` does not use the proxy.
    pub async fn get_route(&self, run: &Run, protocol: Protocol) -> Result<Option<ProxyRoute>> {
        let protocols = self.protocols.as_deref().unwrap_or(&[Protocol::Https, Protocol::Sftp]);
        let Some(url) = self.parse_url().filter(|_| protocols.contains(&protocol)) else { return Ok(None) };
        let mut authorization = None;
        if let (Some(user), Some(password)) = (&self.user, &self.password) {
            let credentials = format!("{user}:{}", password.reveal(run).await?.expose_secret());
            authorization = Some(format!("Basic {}", BASE64_STANDARD.encode(credentials)).into());
        }
        let excluded_hosts = match &self.except {
            Some(patterns) => patterns.iter().map(|pattern| WildMatch::new_case_insensitive(pattern)).collect(),
            None => ["localhost", "127.0.0.1", "::1"].map(WildMatch::new_case_insensitive).into(),
        };
        Ok(Some(ProxyRoute { url, authorization, excluded_hosts }))
    }
}

impl ProxyRoute {
    /// Returns whether connections to `host` go through the proxy.
    pub fn applies_to(&self, host: &str) -> bool {
        !self.excluded_hosts.iter().any(|pattern| pattern.matches(host.trim_matches(['[', ']'])))
    }
}
