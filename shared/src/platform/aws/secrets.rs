use aws_config::SdkConfig;
use aws_sdk_secretsmanager::Client;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::failure::get_cause;
use super::sdk_config;
use crate::platform::Cause;

/// AWS Secrets Manager, with a client that is built on first use.
#[derive(Default)]
pub struct SecretsManager {
    config: Option<SdkConfig>,
    client: OnceCell<Client>,
}

impl SecretsManager {
    pub fn new(config: &SdkConfig) -> Self {
        Self { config: Some(config.clone()), client: OnceCell::new() }
    }

    /// Fetches the current value of the secret `id`, or its JSON member `field`.
    pub async fn fetch(&self, id: &str, field: Option<&str>) -> Result<SecretString, Cause> {
        let reply =
            self.client().await.get_secret_value().secret_id(id).send().await.map_err(|error| get_cause(&error))?;
        let secret = SecretString::from(reply.secret_string.ok_or("it is binary, not text")?);
        let Some(field) = field else { return Ok(secret) };
        // The parser's own error may quote the secret.
        let mut fields: serde_json::Map<String, Value> =
            serde_json::from_str(secret.expose_secret()).map_err(|_| "it is not a JSON object, so it has no fields")?;
        match fields.remove(field) {
            Some(Value::String(text)) => Ok(text.into()),
            Some(Value::Number(number)) => Ok(number.to_string().into()),
            Some(_) => Err("the field is not a string or a number".into()),
            None => Err("it has no such field".into()),
        }
    }

    async fn client(&self) -> &Client {
        let build = async || match &self.config {
            Some(config) => Client::new(config),
            None => Client::new(&Box::pin(sdk_config()).await),
        };
        self.client.get_or_init(build).await
    }
}
