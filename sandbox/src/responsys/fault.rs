//! The faults that a test can inject into the fake Responsys.

use std::time::Duration;

use super::{Channel, address};
use crate::{FaultRule, Gate, fault_rules::FaultTiming};

/// An endpoint that a [`FaultRule`] can select.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// A login or a token refresh.
    Login,
    /// The list of rate limits.
    RateLimit,
    /// The properties of an email or SMS campaign.
    Campaign,
    /// Merge and trigger, for email.
    EmailTrigger,
    /// Merge and trigger, for SMS.
    SmsTrigger,
    /// A merge without a trigger.
    Merge,
    /// A lookup of list members.
    Lookup,
}

impl Endpoint {
    /// The trigger endpoints of both channels.
    pub const TRIGGERS: [Self; 2] = [Self::EmailTrigger, Self::SmsTrigger];

    /// Every endpoint.
    pub const ALL: [Self; 7] =
        [Self::Login, Self::RateLimit, Self::Campaign, Self::EmailTrigger, Self::SmsTrigger, Self::Merge, Self::Lookup];
}

impl From<Channel> for Endpoint {
    fn from(channel: Channel) -> Self {
        match channel {
            Channel::Email => Self::EmailTrigger,
            Channel::Sms => Self::SmsTrigger,
        }
    }
}

impl FaultRule<Endpoint> {
    /// Selects only trigger and merge calls that contain `address`, in any letter case or phone number punctuation.
    pub fn for_recipient(self, address: &str) -> Self {
        self.with_record_key(address::normalise(address))
    }

    /// Fails the response at once, and applies a trigger or merge `delay` later on
    /// [`Options::now`](crate::Options::now). The token and the rate limit are checked on arrival.
    /// On other endpoints it is the same as [`Self::after_effect`].
    pub fn with_late_effect(self, delay: Duration) -> Self {
        self.with_timing(FaultTiming::Late(delay))
    }
}

/// The response to an unknown or expired token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BadTokenResponse {
    /// 401 `INVALID_TOKEN` or `TOKEN_EXPIRED`, except from [`Endpoint::RateLimit`], which always answers 500.
    #[default]
    Unauthorized,
    /// 500 `UNEXPECTED_EXCEPTION` from every endpoint.
    ServerError,
}

/// A fault for one trigger call. An invalid request consumes its fault and is still rejected.
#[derive(Clone, Debug)]
pub enum Fault {
    /// No fault, so that a script can target a later call.
    Pass,
    /// The messages are sent, and the connection closes with no reply.
    AcceptThenDrop,
    /// The messages are sent, and the reply has this status.
    AcceptThenStatus(u16),
    /// The messages are sent, and the reply lacks its last entry.
    AcceptThenShortReply,
    /// The messages are sent, and the reply waits for the gate.
    AcceptThenHold(Gate),
    /// Nothing is sent, and the reply is this error.
    Refuse {
        /// The HTTP status.
        status: u16,
        /// The body's `errorCode`.
        code: String,
        /// The body's `detail`.
        detail: String,
    },
    /// The messages are sent after this much real time, even if the client has timed out.
    Delay(Duration),
    /// The messages are sent once the gate is released, even if the client has timed out.
    Hold(Gate),
}

impl Fault {
    /// Shorthand for [`Fault::Refuse`].
    pub fn refuse(status: u16, code: &str, detail: &str) -> Self {
        Self::Refuse { status, code: code.into(), detail: detail.into() }
    }
}
