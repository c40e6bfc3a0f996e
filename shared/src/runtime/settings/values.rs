//! Value types shared by many settings.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};
use secrecy::SecretString;
use serde::Deserialize;
use tokio::sync::Mutex;
use url::{Host, Url};

use crate::platform::{SecretRef, Secrets};
use crate::runtime::{Result, Run};

/// The TTL of a cached secret: a rotated secret takes effect within this time.
const SECRET_LIFE: Duration = Duration::from_secs(5 * 60);

/// A secret that is fetched when first needed.
#[derive(Debug, Deserialize)]
#[serde(from = "SecretRef")]
pub struct Secret {
    reference: SecretRef,
    fetched: Mutex<Option<(SecretString, Timestamp)>>,
}

impl From<SecretRef> for Secret {
    fn from(reference: SecretRef) -> Self {
        Self { reference, fetched: Mutex::default() }
    }
}

impl Secret {
    /// The secret's value.
    pub async fn reveal(&self, run: &Run) -> Result<SecretString> {
        static SECRETS: std::sync::LazyLock<Secrets> = std::sync::LazyLock::new(Secrets::default);
        let mut fetched = self.fetched.lock().await;
        if let Some((value, _)) = fetched.as_ref().filter(|(_, at)| run.now() < *at + SECRET_LIFE) {
            return Ok(value.clone());
        }
        // Boxed, so that the AWS SDK's large future is not part of every caller's.
        let value = Box::pin(SECRETS.reveal(&self.reference, run.site_directory())).await?;
        *fetched = Some((value.clone(), run.now()));
        Ok(value)
    }

    /// Makes the next [`Secret::reveal`] fetch the current value.
    pub async fn clear_cache(&self) {
        *self.fetched.lock().await = None;
    }
}

/// A duration, written like `90s`, `12h` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Period(pub Duration);

impl Period {
    /// Creates a period of `days` 24-hour days.
    pub const fn days(days: u64) -> Self {
        Self(Duration::from_hours(24 * days))
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let signed = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let length = signed.ok().and_then(|signed| Duration::try_from(signed).ok());
        let length = length.filter(|length| !length.is_zero() && *length <= Self::days(36_500).0);
        length.map(Self).ok_or_else(|| format!("`{text}` is not a duration such as \"30s\", \"12h\" or \"7d\""))
    }
}

/// A URL that may receive credentials: `https`, or `http` to a loopback host.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct WebUrl(Url);

impl WebUrl {
    /// Returns this URL with `segments` appended, each percent-encoded as a single path segment.
    pub fn join<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// Returns the parsed URL.
    pub fn url(&self) -> &Url {
        &self.0
    }

    /// Returns whether the host is a loopback address or `localhost`.
    pub fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }
}

impl TryFrom<String> for WebUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url =
            Self(Url::parse(&text).map_err(|error| format!("this is not a URL such as https://host/path: {error}"))?);
        match url.0.scheme() {
            _ if url.0.password().is_some() => Err("a password belongs in its own setting, not in the URL".into()),
            "https" => Ok(url),
            "http" if url.is_loopback() => Ok(url),
            _ => Err("the URL must start with https:// (http:// is allowed only for loopback hosts)".into()),
        }
    }
}

/// A list of names, written as an array or as a comma-separated string.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawNames")]
pub struct Names(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of names, or a comma-separated string")]
enum RawNames {
    Text(String),
    List(Vec<String>),
}

impl Names {
    /// Parses the comma-separated names in `text`.
    pub fn of(text: &str) -> Self {
        Self(text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect())
    }
}

impl From<RawNames> for Names {
    fn from(written: RawNames) -> Self {
        match written {
            RawNames::Text(text) => Self::of(&text),
            RawNames::List(list) => Self::of(&list.join(",")),
        }
    }
}
