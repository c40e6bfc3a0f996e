//! Finds the accounts that a source message names, for `tieline trace`. One item covers a range of message ids.

use std::collections::BTreeMap;

use super::Notice;
use crate::ledger::{Ledger, Result, id, stored};
use crate::platform::{Condition, Key, Range, State};

/// Keeps an item under the size limit even with the longest ids.
const MAX_PAIRS_PER_ITEM: usize = 1000;

/// Ids that differ only in their last three characters share a partition.
fn get_partition(message_id: &str) -> String {
    format!("r/{}", &message_id[..message_id.char_indices().nth_back(2).map_or(0, |(index, _)| index)])
}

/// Indexes `notices`. Indexing the same ones again overwrites the same items.
pub async fn store<'a>(ledger: &Ledger, notices: impl Iterator<Item = &'a Notice>) -> Result<()> {
    let mut by_partition: BTreeMap<String, Vec<[&str; 2]>> = BTreeMap::new();
    for notice in notices {
        by_partition
            .entry(get_partition(&notice.message_id))
            .or_default()
            .push([&notice.message_id, &notice.account_id]);
    }
    let mut writes = BTreeMap::new();
    for (partition, pairs) in &by_partition {
        for pairs in pairs.chunks(MAX_PAIRS_PER_ITEM) {
            let key = Key::new(partition, id::digest(16, pairs.iter().flatten()));
            writes.insert(
                key.clone(),
                stored::put(key, &pairs, Condition::Always, Some(ledger.now() + ledger.retention)).0,
            );
        }
    }
    Ok(ledger.platform.state.write(writes.into_values().collect()).await.map(drop)?)
}

/// Returns the accounts that the messages with `message_id` name.
pub async fn find_accounts(state: &dyn State, message_id: &str) -> Result<Vec<String>> {
    let mut accounts = Vec::new();
    for item in state.range(Range::of(get_partition(message_id))).await? {
        let pairs: Vec<[String; 2]> = stored::decode_item(&item)?;
        accounts.extend(pairs.into_iter().filter(|[id, _]| id == message_id).map(|[_, account]| account));
    }
    Ok(accounts)
}
