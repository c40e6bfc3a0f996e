//! Opt-outs that CCB may not have received yet, or had not received when a notice's contacts were looked up.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Delivery, keys};
use crate::ledger::id;
use crate::platform::Key;

/// One customer's opt-out from one notification type at one contact point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OptOut {
    /// When CCB accepted it. From then on CCB's preferences apply, so resubscribing in CCB works.
    pub handed_over: Option<Timestamp>,
    /// The id of the last row that requested it.
    pub row: String,
}

impl OptOut {
    /// Returns the opt-out's state key. `point` is the keyed hash of the contact point.
    pub fn key(account: &str, point: &str, notification_type: &str) -> Key {
        Key::new(
            keys::account(account),
            format!("o/{}", id::digest(16, [account, point, &notification_type.to_uppercase()])),
        )
    }

    /// Whether it blocks `delivery`.
    pub fn blocks(&self, delivery: &Delivery) -> bool {
        self.handed_over.is_none_or(|at| delivery.consent_read <= at)
    }
}
