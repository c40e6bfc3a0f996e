//! The `supersedes` setting: a notice of one type makes an account's earlier notices of other types obsolete.

use std::collections::BTreeMap;

use super::{Notice, Policy, Position, keys};
use crate::ledger::{Ledger, Result, id, stored};
use crate::platform::{Key, State, WriteResult};

/// The item with the position of the newest notice that supersedes `notification_type` for `account`.
fn get_key(account: &str, notification_type: &str) -> Key {
    Key::new(keys::account(account), format!("g/type/{}", id::digest(16, [account, &notification_type.to_uppercase()])))
}

/// Lists the items that `notice` must update, with its position.
pub(super) fn list_markers(policy: &Policy, notice: &Notice) -> Vec<(Key, Position)> {
    policy
        .get_superseded_types(notice)
        .iter()
        .map(|name| (get_key(&notice.account_id, name), notice.get_position()))
        .collect()
}

/// Stores each of `markers` unless a later position is stored.
pub(super) async fn store_markers(ledger: &Ledger, markers: impl Iterator<Item = &(Key, Position)>) -> Result<()> {
    let mut open: BTreeMap<Key, &Position> = BTreeMap::new();
    for (key, position) in markers {
        if open.get(key).is_none_or(|other| position.is_after(other)) {
            open.insert(key.clone(), position);
        }
    }
    while !open.is_empty() {
        let (state, mut writes) = (&ledger.platform.state, Vec::new());
        let items = state.get(&open.keys().cloned().collect::<Vec<_>>()).await?;
        for ((key, position), item) in open.iter().zip(items) {
            if item
                .as_ref()
                .map(stored::decode_item)
                .transpose()?
                .is_none_or(|stored: Position| position.is_after(&stored))
            {
                let condition = stored::require_version(item.map(|item| item.version));
                writes.push(stored::put(key.clone(), position, condition, Some(ledger.now() + ledger.retention)).0);
            }
        }
        let keys: Vec<Key> = writes.iter().map(|write| write.key.clone()).collect();
        let conflicts =
            keys.into_iter().zip(state.write(writes).await?).filter(|(_, result)| *result != WriteResult::Applied);
        open = conflicts.filter_map(|(key, _)| open.remove_entry(&key)).collect();
    }
    Ok(())
}

/// Returns whether each of `notices` has been superseded by a later notice of another type.
pub async fn find_superseded(state: &dyn State, policy: &Policy, notices: &[&Notice]) -> Result<Vec<bool>> {
    let candidates = notices.iter().enumerate().filter(|(_, notice)| policy.can_be_superseded(notice));
    let (indexes, keys): (Vec<usize>, Vec<Key>) =
        candidates.map(|(index, notice)| (index, get_key(&notice.account_id, &notice.notification_type))).unzip();
    let mut is_superseded = vec![false; notices.len()];
    for (index, item) in indexes.into_iter().zip(state.get(&keys).await?) {
        let newest: Option<Position> = item.as_ref().map(stored::decode_item).transpose()?;
        is_superseded[index] = newest.is_some_and(|newest| newest.is_after(&notices[index].get_position()));
    }
    Ok(is_superseded)
}
