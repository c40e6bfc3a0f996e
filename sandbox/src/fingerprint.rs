//! Hashes for detecting duplicates without storing the values.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A hash that is the same in every run.
pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
