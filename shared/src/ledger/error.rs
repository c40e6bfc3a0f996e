use super::stored::Unreadable;
use crate::platform;

/// Why a ledger operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The state store or the file store failed.
    #[error(transparent)]
    Platform(#[from] platform::Error),
    /// A stored value cannot be decoded.
    #[error("cannot read {location}")]
    Unreadable {
        /// The item, file or record.
        location: String,
        /// Why it cannot be decoded.
        source: Unreadable,
    },
    /// An item or file that another one refers to does not exist.
    #[error("{location} is missing")]
    Missing {
        /// The item or file.
        location: String,
    },
    /// Another worker has taken over.
    #[error("the lease on {name} has passed to another worker")]
    LeaseLost {
        /// The lease or checkpoint.
        name: String,
    },
}

/// The result of a ledger operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;
