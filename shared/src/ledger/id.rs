//! Deterministic ids for records and random ids for units of work.

use sha2::{Digest, Sha256};

/// Returns the first `digits` hex digits of a hash of `parts`. Stored keys depend on it, so it must never change.
pub fn digest<P: AsRef<[u8]>>(digits: usize, parts: impl IntoIterator<Item = P>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_be_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..digits / 2])
}

/// Generates a random id of 16 hex digits.
pub fn generate() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Returns the 16 partitions under `prefix`. Sharding by hex id avoids a hot partition under peak load.
pub fn list_shards(prefix: &str) -> impl Iterator<Item = String> {
    (0..16).map(move |digit| format!("{prefix}/{digit:x}"))
}

/// Returns the partition among [`shards`] that contains `id`.
pub fn get_shard(prefix: &str, id: &str) -> String {
    format!("{prefix}/{}", id.chars().next().unwrap_or('0'))
}
