use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_sdk_sesv2::Client;
use aws_sdk_sesv2::types::{Destination, EmailContent, RawMessage};

use super::Lazy;
use super::failure::failed;
use crate::platform::{Clock, EmailMessage, Error, Mail, Result};

const SEND: &str = "send a mail through SES";

pub struct Ses {
    pub client: Lazy<Client>,
    pub clock: Clock,
}

/// Builds the SES client with retries disabled: SES has no idempotency token, so a retry could send twice.
pub fn build_client(config: &SdkConfig) -> Client {
    Client::from_conf(aws_sdk_sesv2::config::Builder::from(config).retry_config(RetryConfig::disabled()).build())
}

#[async_trait]
impl Mail for Ses {
    async fn send(&self, letter: &EmailMessage) -> Result<()> {
        let message = letter.encode(self.clock.now())?;
        let recipients = message.envelope().to().iter().map(ToString::to_string).collect();
        let raw = RawMessage::builder().data(message.formatted().into()).build();
        self.client
            .send_email()
            .set_from_email_address(message.envelope().from().map(ToString::to_string))
            .destination(Destination::builder().set_to_addresses(Some(recipients)).build())
            .content(EmailContent::builder().raw(raw.map_err(|error| Error::failed(SEND, error))?).build())
            .send()
            .await
            .map_err(|error| failed(SEND, &error))?;
        Ok(())
    }
}
