//! What every platform and every SQL driver promises. Both test binaries include these tests, and supply `site()`
//! and `database()` to run them against.

mod files;
mod mail;
mod queues;
mod sql;
mod state;

use tieline_shared::platform::{Error, Result};

pub use mail::build_email;
pub use state::put;

/// The queues that a site must have.
pub const QUEUES: [&str; 2] = ["work", "other"];

fn is_refused<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(Error::Refused(_)))
}
