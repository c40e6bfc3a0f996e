//! Operator controls for queued notices: pausing by type or instance, and cancellation.

use std::collections::BTreeSet;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{CCB, Notice};
use crate::ledger::{id, stored};
use crate::platform::{Condition, Key, Platform};
use crate::runtime::Result;

const PARTITION: &str = "cancellation";
const TYPE_PARTITION: &str = "notification-type";

/// The notification types that have been routed, so that commands can warn about a mistyped one.
#[derive(Default)]
pub struct SeenTypes(Mutex<BTreeSet<String>>);

impl SeenTypes {
    /// Stores `notification_type`, once per process.
    pub async fn record(&self, platform: &Platform, notification_type: &str) -> Result<()> {
        if !self.0.lock().contains(notification_type) {
            let key = Key::new(TYPE_PARTITION, notification_type.to_uppercase());
            stored::write_one(&*platform.state, stored::put(key, &(), Condition::Always, None).0).await?;
            self.0.lock().insert(notification_type.into());
        }
        Ok(())
    }

    /// Returns every stored type, in upper case.
    pub async fn list(platform: &Platform) -> Result<Vec<String>> {
        Ok(stored::list::<()>(&*platform.state, TYPE_PARTITION).await?.into_iter().map(|(name, ())| name).collect())
    }
}

/// The subject of a pause on one notification type.
pub fn of_type(name: &str) -> String {
    build_subject("type", name)
}

/// The subject of a pause on one Responsys instance.
pub fn of_instance(name: &str) -> String {
    build_subject("instance", name)
}

/// Builds a pause subject. `name` is URL-encoded, because the subject becomes part of deferred file keys.
fn build_subject(kind: &str, name: &str) -> String {
    format!(
        "{kind}={}",
        url::form_urlencoded::byte_serialize(name.trim().to_uppercase().as_bytes()).collect::<String>()
    )
}

/// A filter for notices that must not be sent. It never matches a notice created after the cancellation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cancellation {
    /// Only this type; otherwise every notice from NMS.
    pub notification_type: Option<String>,
    /// Only this inclusive range of violation ids.
    pub messages: Option<(u64, u64)>,
    /// The earliest creation time, inclusive.
    pub from: Timestamp,
    /// The latest creation time, inclusive.
    pub until: Timestamp,
}

impl Cancellation {
    /// Stores the cancellation until `expires`, which must outlast any matching notice that is still waiting.
    pub async fn store(&self, platform: &Platform, expires: Timestamp) -> Result<()> {
        let (write, _) = stored::put(Key::new(PARTITION, id::generate()), self, Condition::Always, Some(expires));
        Ok(stored::write_one(&*platform.state, write).await.map(drop)?)
    }

    /// Returns all stored cancellations.
    pub async fn all(platform: &Platform) -> crate::ledger::Result<Vec<Self>> {
        Ok(stored::list(&*platform.state, PARTITION).await?.into_iter().map(|(_, cancellation)| cancellation).collect())
    }

    /// Returns whether the cancellation matches `notice`.
    pub fn covers(&self, notice: &Notice) -> bool {
        let is_of_type = |name: &String| name.eq_ignore_ascii_case(&notice.notification_type);
        let is_among = |(first, last)| notice.message_id.parse::<u64>().is_ok_and(|id| (first..=last).contains(&id));
        self.notification_type.as_ref().map_or(notice.origin != CCB, is_of_type)
            && self.messages.is_none_or(is_among)
            && (self.from..=self.until).contains(&notice.created)
    }
}
