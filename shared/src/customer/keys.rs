//! The ledger's key layout.
//!
//! All entries of an account share a partition, and a delivery id starts with that partition's hash. Entries can
//! therefore be read by account or by delivery id without a secondary index.

use crate::ledger::id;
use crate::platform::Key;

const ACCOUNT_DIGITS: usize = 12;
const DELIVERY_DIGITS: usize = 32;

/// Sort keys of notices start with this.
pub const NOTICE: &str = "n/";
/// Sort keys of deliveries start with this.
pub const DELIVERY: &str = "d/";

/// Returns the partition of `account`. Hashes can collide, so readers compare the account in each record.
pub fn account(account: &str) -> String {
    ["a/", &id::digest(ACCOUNT_DIGITS, [account])].concat()
}

/// Returns the partition of the messages received with `source_id`.
pub fn source(source_id: &str) -> String {
    format!("s/{source_id}")
}

/// The partition that lists the accounts reached at one contact point.
pub fn contact_point(keyed_hash: &str) -> String {
    format!("c/{keyed_hash}")
}

/// Derives a delivery id: 32 hex digits, like OIC's, and stable across replays of the notice.
pub fn delivery_id(account: &str, identity: [&str; 6]) -> String {
    id::digest(ACCOUNT_DIGITS, [account]) + &id::digest(DELIVERY_DIGITS - ACCOUNT_DIGITS, identity)
}

/// Returns the ledger key of the delivery `id`, or `None` if `id` is not a valid delivery id.
pub fn delivery(id: &str) -> Option<Key> {
    let id = id.to_ascii_lowercase();
    let is_ours = id.len() == DELIVERY_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (account, rest) = id.split_at_checked(ACCOUNT_DIGITS).filter(|_| is_ours)?;
    Some(Key::new(["a/", account].concat(), [DELIVERY, rest].concat()))
}

/// The reverse of [`delivery`].
pub fn format_delivery_id(key: &Key) -> String {
    format!("{}{}", key.partition.trim_start_matches("a/"), key.sort.trim_start_matches(DELIVERY))
}
