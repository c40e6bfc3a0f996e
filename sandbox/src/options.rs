//! The start options of every fake server.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

/// The user name, or OAuth client id, that a server accepts by default.
pub const USER: &str = "sandbox";

/// The password, or OAuth client secret, that a server accepts by default.
pub const PASSWORD: &str = "sandbox-password";

/// A fake's source of time.
pub type ClockFn = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// The real time.
pub fn system_clock() -> ClockFn {
    Arc::new(Timestamp::now)
}

/// How to start a server. Everything else can be changed while it runs.
#[derive(Clone)]
pub struct Options {
    /// The port on 127.0.0.1, or 0 for a free one.
    pub port: u16,
    /// Real time added to every call.
    pub latency: Duration,
    /// The clock for tokens, rate limits and the call log.
    pub now: ClockFn,
    /// Keep counters but no list of calls or messages, so that a million notices fit in little memory.
    pub count_only: bool,
    /// The user name or OAuth client id to accept.
    pub user: String,
    /// The password or OAuth client secret to accept.
    pub password: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            port: 0,
            latency: Duration::ZERO,
            now: system_clock(),
            count_only: false,
            user: USER.into(),
            password: PASSWORD.into(),
        }
    }
}
