//! Why a step with a server did not get done.

use std::fmt::Display;

use tieline_shared::platform;
use tieline_shared::runtime::{FlowError, RunError};

pub enum TransferError {
    /// The server refused, or the connection broke.
    Remote(String),
    /// The fault is on our side.
    Local(RunError),
    /// The run is over, or this server's part in it.
    Stopped,
}

pub type TransferResult<T> = Result<T, TransferError>;

impl TransferError {
    /// For `map_err`: the server failed to `verb` this path.
    pub fn cannot<E: Display>(verb: &str, path: &str) -> impl Fn(E) -> Self {
        move |error| Self::Remote(format!("cannot {verb} {path:?}: {error}"))
    }

    /// For `map_err`: this machine's disk failed.
    pub fn disk(error: std::io::Error) -> Self {
        RunError::from_temporary_file(error).into()
    }
}

impl From<RunError> for TransferError {
    fn from(error: RunError) -> Self {
        Self::Local(error)
    }
}

impl From<platform::Error> for TransferError {
    fn from(error: platform::Error) -> Self {
        Self::Local(error.into())
    }
}

/// An error of this flow.
#[derive(Debug, thiserror::Error)]
pub enum BridgeError {
    #[error(
        "the key of [sftp.{server}] has an unsupported format, or its passphrase is missing or wrong; \
         `ssh-keygen -p -f FILE` converts a key to OpenSSH's format"
    )]
    InvalidKey { server: String },
    #[error("`pgp.key` is not a list of armored secret keys; export it with `gpg --armor --export-secret-keys`")]
    InvalidPgpKey,
    #[error("cannot unlock the key {key_id} of `pgp.key`: `passphrase` is missing or wrong")]
    LockedPgpKey { key_id: String },
    #[error("the key {key_id} in `encrypt_for` {reason}; ask the recipient for a current key")]
    UnusableRecipient { key_id: String, reason: &'static str },
    #[error("cannot encrypt {key:?}: {cause}")]
    Encryption { key: String, cause: String },
    #[error("{key:?} blocks its outbox: it is in a subdirectory, or its name is not plain text")]
    InvalidOutboxKey { key: String },
}

impl FlowError for BridgeError {}
