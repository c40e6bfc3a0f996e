//! Keeps "power is out" from ever following "power is restored", and enforces `min_interval`.
//!
//! One item per scope, account, address and contact point names the newest delivery that was admitted. A delivery is
//! claimed before it updates these items, so its claim also makes a newer delivery wait.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::customer::{Delivery, DeliveryRecord, Policy, Position, keys};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::{Batch, Entry, Outcome, Phase, id, stored};
use tieline_shared::platform::{Key, Version, WriteResult};
use tieline_shared::runtime::{Result, Run};

use crate::Sender;
use crate::eligibility::SendableDelivery;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const LOOKUP_POLL_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct SequenceRecord {
    sequence: u64,
    delivery: String,
    /// The origin and the creation millisecond. Format 1 lacks them, so there they come from the delivery's entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    issued: Option<(String, i64)>,
    /// The latest admission of each type that has a `min_interval`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    admissions: Vec<Admission>,
}

#[derive(Serialize, Deserialize)]
struct Admission {
    #[serde(rename = "type")]
    kind: String,
    delivery: String,
    at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OrderingDecision {
    Send,
    /// An older notice may be in flight, or the `min_interval` has not passed.
    WaitUntil(Timestamp),
    Superseded,
}

fn get_key(policy: &Policy, delivery: &Delivery, address: &str) -> Option<Key> {
    let notice = &delivery.notice;
    let get_type_scope = || {
        policy
            .get_min_interval(notice)
            .map(|_| format!("{}/{}", notice.origin, notice.notification_type.to_uppercase()).into())
    };
    let scope = notice.get_ordering_scope().or_else(get_type_scope)?;
    let address: String = address.chars().filter(|c| !c.is_whitespace()).flat_map(char::to_lowercase).collect();
    let digest = id::digest(16, [&*scope, &notice.account_id, &address, &delivery.point]);
    Some(Key::new(delivery.key().partition, ["g/", &digest].concat()))
}

/// Lists the items that order `delivery`: one for each address, or none if no other notice is related to it.
pub fn list_keys(policy: &Policy, delivery: &Delivery) -> Vec<Key> {
    let no_address = delivery.notice.addresses().next().is_none().then_some("");
    let mut keys: Vec<Key> = delivery
        .notice
        .addresses()
        .chain(no_address)
        .filter_map(|address| get_key(policy, delivery, address))
        .collect();
    keys.sort();
    keys.dedup();
    keys
}

/// Decides on `claimed` deliveries, no two of which share a key. One that is superseded at only some of its addresses
/// loses those addresses.
pub async fn admit(run: &Run, sender: &Sender, claimed: &mut [&mut SendableDelivery]) -> Result<Vec<OrderingDecision>> {
    let (state, now) = (&*run.platform().state, run.now());
    let items =
        state.get(&claimed.iter().flat_map(|sendable| sendable.ordering_keys.clone()).collect::<Vec<_>>()).await?;
    let decode = |item| stored::decode_item(&item).map(|record| (record, item.version));
    let records: Vec<Option<(SequenceRecord, Version)>> =
        items.into_iter().map(|item| item.map(decode).transpose()).collect::<Result<_, _>>()?;
    let predecessors = read_predecessors(run, records.iter().flatten().map(|(record, _)| record)).await?;

    let (mut decisions, mut writes, mut writer_indexes) = (Vec::new(), Vec::new(), Vec::new());
    let (mut records, expires) = (records.into_iter(), Some(now + run.global_settings().history));
    for (index, SendableDelivery { delivery, ordering_keys, .. }) in claimed.iter_mut().map(|it| &mut **it).enumerate()
    {
        let (position, kind) = (delivery.notice.get_position(), delivery.notice.notification_type.to_uppercase());
        let is_newer = |record: &SequenceRecord| {
            let newest = record.get_position(predecessors.get(&record.delivery), position.sequence.is_some());
            record.delivery != delivery.id
                && newest.is_some_and(|newest| newest.origin == position.origin && newest.is_after(&position))
        };
        let (superseded, open): (Vec<_>, Vec<_>) = (std::mem::take(ordering_keys).into_iter().zip(records.by_ref()))
            .partition(|(_, record)| record.as_ref().is_some_and(|(record, _)| is_newer(record)));
        if open.is_empty() && !superseded.is_empty() {
            decisions.push(OrderingDecision::Superseded);
            continue;
        }
        let stored_records = || open.iter().filter_map(|(_, record)| record.as_ref()).map(|(record, _)| record);
        let others = stored_records()
            .filter(|record| record.delivery != delivery.id)
            .filter_map(|record| predecessors.get(&record.delivery));
        if let Some(due) = others.filter_map(|predecessor| find_wait_end(sender, predecessor, now)).max() {
            decisions.push(OrderingDecision::WaitUntil(due));
            continue;
        }
        let min_interval = sender.policy.get_min_interval(&delivery.notice);
        let admissions = stored_records()
            .flat_map(|record| &record.admissions)
            .filter(|it| it.kind == kind && it.delivery != delivery.id);
        let due = admissions.filter_map(|admission| Some(admission.at + min_interval?)).max().filter(|due| now < *due);
        // A delivery that waits for its interval is stored as the newest too, so that it supersedes older ones.
        for (key, record) in open {
            let (mut admissions, version) =
                record.map_or((Vec::new(), None), |(record, version)| (record.admissions, Some(version)));
            if min_interval.is_some() && due.is_none() {
                admissions.retain(|admission| admission.kind != kind);
                admissions.push(Admission { kind: kind.clone(), delivery: delivery.id.clone(), at: now });
            }
            let issued = Some((position.origin.clone(), position.created.as_millisecond()));
            let record = SequenceRecord {
                sequence: position.sequence.unwrap_or(0),
                delivery: delivery.id.clone(),
                issued,
                admissions,
            };
            writes.push(stored::put(key, &record, stored::require_version(version), expires).0);
            writer_indexes.push(index);
        }
        if !superseded.is_empty() {
            let whole = delivery.clone();
            delivery.notice.retain_addresses(|address| {
                superseded.iter().all(|(key, _)| get_key(&sender.policy, &whole, address).as_ref() != Some(key))
            });
        }
        decisions.push(due.map_or(OrderingDecision::Send, OrderingDecision::WaitUntil));
    }
    for (index, result) in writer_indexes.into_iter().zip(state.write(writes).await?) {
        if result != WriteResult::Applied {
            decisions[index] = OrderingDecision::WaitUntil(now + POLL_INTERVAL);
        }
    }
    Ok(decisions)
}

impl SequenceRecord {
    fn get_position(&self, entry: Option<&Entry<DeliveryRecord>>, has_sequence: bool) -> Option<Position> {
        let (origin, created) = match &self.issued {
            Some((origin, millisecond)) => (origin, Timestamp::from_millisecond(*millisecond).ok()?),
            None => (&entry?.record.origin, entry?.changes.first()?.at),
        };
        Some(Position { origin: origin.clone(), sequence: has_sequence.then_some(self.sequence), created })
    }
}

/// Reads the deliveries that `records` name, by id. Aborts the batch of any whose worker has stopped while claiming.
async fn read_predecessors(
    run: &Run,
    records: impl Iterator<Item = &SequenceRecord>,
) -> Result<HashMap<String, Entry<DeliveryRecord>>> {
    let keys: Vec<Key> = records.filter_map(|record| keys::delivery(&record.delivery)).collect();
    let entries: Vec<_> = Entry::read(&*run.platform().state, &keys).await?.into_iter().flatten().collect();
    let is_stalled = |entry: &&Entry<_>| {
        entry.batch().is_some_and(|batch| batch.phase == Phase::Claiming && batch.at + LEASE_DURATION <= run.now())
    };
    let stalled: std::collections::BTreeSet<_> =
        entries.iter().filter(is_stalled).filter_map(|entry| Some(entry.slot()?.batch)).collect();
    for id in stalled {
        Batch::at(run.ledger(), id).abort().await?;
    }
    Ok(entries.into_iter().map(|entry| (keys::format_delivery_id(&entry.key), entry)).collect())
}

/// Returns when to look at `predecessor` again, if it could still reach the customer after a newer notice.
fn find_wait_end(sender: &Sender, predecessor: &Entry<DeliveryRecord>, now: Timestamp) -> Option<Timestamp> {
    let Some(batch) = predecessor.batch().filter(|batch| batch.phase == Phase::Sending) else {
        return predecessor.is_claimed().then(|| now + POLL_INTERVAL);
    };
    let instance = sender.instances.iter().find(|instance| instance.name == predecessor.record.instance)?;
    match predecessor.outcome() {
        // Its own job may be parked as a dead letter, in which case no lookup ever comes.
        _ if now >= batch.at + instance.get_lookup_timeout() => None,
        Outcome::Waiting if now < batch.at => Some(now + POLL_INTERVAL),
        Outcome::Waiting | Outcome::Unknown => {
            Some((batch.at + instance.lookup_delay + POLL_INTERVAL).max(now + LOOKUP_POLL_INTERVAL))
        }
        _ => None,
    }
}
