//! Profile lists: what merges write, and what lookups can read so far.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    ErrorResponse, address,
    request::{CUSTOMER_ID, EMAIL_ADDRESS, MOBILE_NUMBER, PERMISSION_COLUMNS, RECIPIENT_ID, Recipient, Request},
};
use crate::fingerprint::fingerprint;

/// The profile list of every campaign that was not assigned another.
pub const DEFAULT_LIST: &str = "Utility Customers";

/// Real ids do not fit in 32 bits, so none of these does.
const FIRST_RECIPIENT_ID: i64 = 5_000_000_000;
/// Keeps ids below 2^53, where any JSON reader is still exact.
const RECIPIENT_ID_BITS: u32 = 52;

/// A member of a profile list: its non-empty values, by upper-case column name. `RIID_` is always present.
pub type Profile = BTreeMap<String, String>;

pub(super) struct ProfileLists {
    pub lookup_lag: Duration,
    pub lags_only_failed_calls: bool,
    count_only: bool,
    lists: HashMap<String, ProfileList>,
}

#[derive(Default)]
struct ProfileList {
    /// The profiles that merges match against, by recipient id. Empty in count-only mode.
    current: BTreeMap<i64, Arc<Profile>>,
    /// The profiles that lookups read. Empty in count-only mode.
    visible: BTreeMap<i64, Arc<Profile>>,
    /// Replaces `visible` in count-only mode: the fingerprint of each `CUSTOMER_ID_`.
    visible_fingerprints: HashSet<u64>,
    /// The merges that lookups cannot read yet, oldest first, each with its time.
    pending: VecDeque<(Timestamp, ListUpdate)>,
}

enum ListUpdate {
    Profiles(Vec<(i64, Arc<Profile>)>),
    Fingerprints(Vec<u64>),
}

impl ProfileLists {
    pub fn new(count_only: bool) -> Self {
        let lists = HashMap::from([(DEFAULT_LIST.into(), ProfileList::default())]);
        Self { lookup_lag: Duration::ZERO, lags_only_failed_calls: false, count_only, lists }
    }

    pub fn create_list(&mut self, list: &str) {
        self.lists.entry(list.into()).or_default();
    }

    pub fn get_profile(&self, list: &str, recipient_id: i64) -> Option<&Arc<Profile>> {
        self.lists.get(list)?.current.get(&recipient_id)
    }

    pub fn get_profiles(&self, list: &str) -> Vec<Profile> {
        let profiles = self.lists.get(list).into_iter().flat_map(|list| list.current.values());
        profiles.map(|profile| Profile::clone(profile)).collect()
    }

    /// Inserts or updates a profile for each of `records`, which are keyed by recipient id.
    pub fn store_records(
        &mut self,
        list: &str,
        request: &Request,
        records: &HashMap<i64, &Recipient>,
        now: Timestamp,
    ) -> Result<(), ErrorResponse> {
        let list = self.lists.get_mut(list).ok_or_else(|| ErrorResponse::list_not_found(list))?;
        let update = if self.count_only {
            let customer_ids = records.values().map(|record| request.get_value(record, CUSTOMER_ID));
            ListUpdate::Fingerprints(customer_ids.filter(|id| !id.is_empty()).map(fingerprint).collect())
        } else {
            ListUpdate::Profiles(records.iter().map(|(&id, record)| (id, list.upsert(id, request, record))).collect())
        };
        list.pending.push_back((now, update));
        Ok(())
    }

    /// Makes the merges that are at least `lookup_lag` old visible to lookups, in order.
    pub fn publish_due_merges(&mut self, now: Timestamp) {
        // A merge has a negative age if the clock was set back since.
        let is_due =
            |merged_at| Duration::try_from(now.duration_since(merged_at)).unwrap_or_default() >= self.lookup_lag;
        for list in self.lists.values_mut() {
            while let Some((_, update)) = list.pending.pop_front_if(|(merged_at, _)| is_due(*merged_at)) {
                list.publish(update);
            }
        }
    }

    /// If `lags_only_failed_calls`, publishes the merge that a call with no fault made at `now`, ahead of earlier ones.
    pub fn publish_successful_merge(&mut self, now: Timestamp) {
        for list in self.lists.values_mut().filter(|_| self.lags_only_failed_calls) {
            if let Some((_, update)) = list.pending.pop_back_if(|(merged_at, _)| *merged_at == now) {
                list.publish(update);
            }
        }
    }

    /// Returns the visible profiles whose `column` equals one of `values`, ordered by recipient id.
    ///
    /// In count-only mode only `CUSTOMER_ID_` can match, and a profile has only that column and `RIID_`.
    pub fn find_profiles(
        &self,
        list: &str,
        column: &str,
        values: &[String],
    ) -> Result<Vec<Arc<Profile>>, ErrorResponse> {
        let list = self.lists.get(list).ok_or_else(|| ErrorResponse::list_not_found(list))?;
        if self.count_only {
            let is_visible =
                |id: &&String| column == CUSTOMER_ID && list.visible_fingerprints.contains(&fingerprint(id));
            let matches: BTreeMap<_, _> =
                values.iter().filter(is_visible).map(|id| (derive_recipient_id([(column, id.as_str())]), id)).collect();
            let build_profile = |(recipient_id, customer_id): (i64, &String)| {
                Profile::from([(RECIPIENT_ID.into(), recipient_id.to_string()), (column.into(), customer_id.clone())])
            };
            return Ok(matches.into_iter().map(build_profile).map(Arc::new).collect());
        }
        let keys: HashSet<_> = values.iter().map(|value| hash_value(0, column, value)).collect();
        let is_match = |profile: &&Arc<Profile>| {
            profile.get(column).is_some_and(|value| keys.contains(&hash_value(0, column, value)))
        };
        Ok(list.visible.values().filter(is_match).cloned().collect())
    }
}

impl ProfileList {
    fn publish(&mut self, update: ListUpdate) {
        match update {
            ListUpdate::Profiles(profiles) => self.visible.extend(profiles),
            ListUpdate::Fingerprints(fingerprints) => self.visible_fingerprints.extend(fingerprints),
        }
    }

    fn upsert(&mut self, recipient_id: i64, request: &Request, record: &Recipient) -> Arc<Profile> {
        let rule = &request.merge_rule;
        let mut profile = match self.current.get(&recipient_id) {
            Some(existing) if !rule.replaces_on_match() => return existing.clone(),
            Some(existing) => Profile::clone(existing),
            None => PERMISSION_COLUMNS.map(|column| (column.into(), rule.default_permission().into())).into(),
        };
        profile.extend(request.get_fields(record).map(|(column, value)| (column.to_ascii_uppercase(), value.into())));
        profile.retain(|_, value| !value.is_empty());
        profile.insert(RECIPIENT_ID.into(), recipient_id.to_string());
        let profile = Arc::new(profile);
        self.current.insert(recipient_id, profile.clone());
        profile
    }
}

/// Derives a profile's id from its match columns and their values. A record therefore matches only profiles that were
/// inserted under the same match columns.
pub(super) fn derive_recipient_id<'a>(match_values: impl IntoIterator<Item = (&'a str, &'a str)>) -> i64 {
    let key = match_values.into_iter().fold(0, |key, (column, value)| hash_value(key, column, value));
    FIRST_RECIPIENT_ID + (key >> (u64::BITS - RECIPIENT_ID_BITS)).cast_signed()
}

/// Hashes `value` so that two spellings of one address are equal.
fn hash_value(seed: u64, column: &str, value: &str) -> u64 {
    match column {
        EMAIL_ADDRESS | MOBILE_NUMBER => fingerprint((seed, address::normalise(value))),
        _ => fingerprint((seed, value)),
    }
}
