//! Streaming OpenPGP encryption and decryption.

mod keyring;
mod recipients;

use pgp::composed::Deserializable;

pub use keyring::{DecryptError, Keyring, PgpSettings};
pub use recipients::{Recipients, encrypt};

/// Parses the keys in all armored blocks of `text`. Returns `None` if there is none, or if any is invalid.
fn parse_armored_keys<K: Deserializable>(text: &str) -> Option<Vec<K>> {
    let mut keys = Vec::new();
    for (offset, _) in text.match_indices("-----BEGIN PGP") {
        keys.extend(K::from_string_many(&text[offset..]).ok()?.0.collect::<Result<Vec<_>, _>>().ok()?);
    }
    (!keys.is_empty()).then_some(keys)
}
