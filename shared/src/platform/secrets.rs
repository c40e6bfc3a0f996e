use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};

use super::aws::SecretsManager;
use super::{Cause, Error, Result};

/// A reference to a secret. Settings contain only references, never secret values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretRef {
    /// `env:NAME`, an environment variable.
    Env(String),
    /// `file:PATH`, a file's contents without the trailing newline.
    File(PathBuf),
    /// `secretsmanager:ID#FIELD`, a secret in AWS Secrets Manager.
    SecretsManager {
        /// The secret's name or ARN.
        id: String,
        /// One member of a secret that is a JSON object; without it, the whole text.
        field: Option<String>,
    },
}

/// A setting is not a valid secret reference. The error omits the value, which may be the secret itself.
#[derive(Debug, thiserror::Error)]
#[error("expected a reference to a secret, not the secret itself: env:NAME, file:PATH or secretsmanager:ID#FIELD")]
pub struct NotASecretRef;

impl FromStr for SecretRef {
    type Err = NotASecretRef;

    fn from_str(text: &str) -> std::result::Result<Self, NotASecretRef> {
        match text.split_once(':').filter(|(_, location)| !location.is_empty()) {
            Some(("env", name)) if !name.contains(['=', '\0']) => Ok(Self::Env(name.into())),
            Some(("file", path)) => Ok(Self::File(path.into())),
            Some(("secretsmanager", location)) => match location.split_once('#') {
                None => Ok(Self::SecretsManager { id: location.into(), field: None }),
                Some(("", _) | (_, "")) => Err(NotASecretRef),
                Some((id, field)) => Ok(Self::SecretsManager { id: id.into(), field: Some(field.into()) }),
            },
            _ => Err(NotASecretRef),
        }
    }
}

impl<'de> Deserialize<'de> for SecretRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        // Serde's own message for a wrong type quotes the value, such as a password written as a number.
        let text = String::deserialize(deserializer).unwrap_or_default();
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for SecretRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(out, "env:{name}"),
            Self::File(path) => write!(out, "file:{}", path.display()),
            Self::SecretsManager { id, field: None } => write!(out, "secretsmanager:{id}"),
            Self::SecretsManager { id, field: Some(field) } => write!(out, "secretsmanager:{id}#{field}"),
        }
    }
}

/// Reads secrets. Nothing contacts AWS until a `secretsmanager:` reference is revealed.
#[derive(Clone, Default)]
pub struct Secrets(Arc<SecretsManager>);

impl Secrets {
    /// Uses `config` for Secrets Manager, instead of loading the configuration from the environment.
    pub fn with_config(config: &aws_config::SdkConfig) -> Self {
        Self(Arc::new(SecretsManager::new(config)))
    }

    /// Reads the secret's current value, and fails if it is empty. A relative `file:` path is resolved against `base`.
    pub async fn reveal(&self, reference: &SecretRef, base: &Path) -> Result<SecretString> {
        let secret = match reference {
            SecretRef::Env(name) => from_environment(name),
            SecretRef::File(path) => from_file(&base.join(path)).await,
            SecretRef::SecretsManager { id, field } => self.0.fetch(id, field.as_deref()).await,
        };
        secret
            .and_then(|secret| if secret.expose_secret().is_empty() { Err("it is empty".into()) } else { Ok(secret) })
            .map_err(|cause| Error::failed(format!("read the secret {reference}"), cause))
    }
}

fn from_environment(name: &str) -> std::result::Result<SecretString, Cause> {
    let value = std::env::var_os(name).ok_or("the variable is not set")?;
    Ok(value.into_string().map_err(|_| "it is not UTF-8")?.into())
}

async fn from_file(path: &Path) -> std::result::Result<SecretString, Cause> {
    let text = SecretString::from(tokio::fs::read_to_string(path).await?);
    let text = text.expose_secret();
    Ok(text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(text).into())
}
