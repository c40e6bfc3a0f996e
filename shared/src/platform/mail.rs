use async_trait::async_trait;
use jiff::Timestamp;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;

use super::{Error, Result, limits};

/// Sends email to operators.
#[async_trait]
pub trait Mail: Send + Sync {
    /// Sends the message without retries, since a retry could send it twice.
    async fn send(&self, letter: &EmailMessage) -> Result<()>;
}

/// A plain-text email.
#[derive(Clone, Debug)]
pub struct EmailMessage {
    /// The sender's address.
    pub from: String,
    /// The recipients' addresses.
    pub to: Vec<String>,
    /// The subject. It is encoded, so it cannot inject a header.
    pub subject: String,
    /// The plain-text body.
    pub body: String,
}

impl EmailMessage {
    /// Encodes the email as an Internet message with headers, dated `date`.
    pub(super) fn encode(&self, date: Timestamp) -> Result<lettre::Message> {
        limits::check_recipients(&self.to)?;
        let mut message = lettre::Message::builder()
            .date(date.try_into().map_err(|error| Error::failed("set the email's Date header", error))?)
            .from(parse_mailbox(&self.from)?)
            .subject(&self.subject)
            .header(ContentType::TEXT_PLAIN);
        for recipient in &self.to {
            message = message.to(parse_mailbox(recipient)?);
        }
        message.body(self.body.clone()).map_err(|error| Error::Refused(format!("invalid email: {error}")))
    }
}

fn parse_mailbox(address: &str) -> Result<Mailbox> {
    address.parse().map_err(|_| Error::Refused(format!("{address:?} is not a mail address")))
}
