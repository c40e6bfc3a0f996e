use std::sync::Arc;

use async_trait::async_trait;

use crate::platform::{Clock, EmailMessage, Files, Mail, Overwrite, Result};

/// Stores each email as an `.eml` file, named so that a listing is chronological.
pub struct MailDirectory {
    pub files: Arc<dyn Files>,
    pub clock: Clock,
}

#[async_trait]
impl Mail for MailDirectory {
    async fn send(&self, message: &EmailMessage) -> Result<()> {
        let now = self.clock.now();
        let key = format!("mail/{}-{:08x}.eml", now.strftime("%Y%m%dT%H%M%S%.6fZ"), fastrand::u32(..));
        self.files.write(&key, message.encode(now)?.formatted().into(), Overwrite::Always).await.map(drop)
    }
}
