//! Finds the delivery of a bounce or a receipt that names only an address and a recipient id.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tieline_shared::customer::ced::{Captured, CedRow};
use tieline_shared::customer::{Channel, ContactKey, DeliveryRecord, Policy, keys};
use tieline_shared::ledger::{Entry, Outcome};
use tieline_shared::platform::{Range, State};
use tieline_shared::runtime::{Result, Run};
use tokio::sync::Mutex;

const MAX_CONCURRENT_READS: usize = 16;
/// The deliveries to an address with more recipient ids than this are read once per file.
const MAX_UNCACHED_RECIPIENTS: usize = 16;

/// The time and id of each delivery to one address, by recipient id.
type Deliveries = HashMap<i64, Vec<(Timestamp, String)>>;

/// The id of the current file, and the deliveries to the addresses in it that many accounts share.
#[derive(Default)]
pub struct BounceIndex(Mutex<(String, HashMap<String, Deliveries>)>);

impl BounceIndex {
    /// For each of `bounces` in `file`, returns the last delivery before it to its address and recipient id.
    pub async fn find_deliveries(
        &self,
        run: &Run,
        policy: &Policy,
        file: &str,
        bounces: &[&CedRow],
    ) -> Result<Vec<Option<String>>> {
        let key = if bounces.is_empty() { None } else { ContactKey::read_verified(run.platform()).await? };
        let Some(key) = key else { return Ok(vec![None; bounces.len()]) };
        let get_point = |row: &&CedRow| {
            let channel = Channel::infer(&row.address);
            let number =
                (channel == Channel::Sms).then(|| policy.dialing_plan().parse_exported(&row.address, &row.country));
            key.hash(&number.flatten().unwrap_or_else(|| policy.normalise(channel, &row.address)))
        };
        let points: Vec<String> = bounces.iter().map(get_point).collect();

        let mut guard = self.0.lock().await;
        let (cached_file, cache) = &mut *guard;
        // A replay is a later look at the same file.
        let scope = format!("{}/{file}", run.id());
        cache.retain(|_, deliveries| *cached_file == scope && deliveries.len() > MAX_UNCACHED_RECIPIENTS);
        *cached_file = scope;
        let missing: BTreeSet<&String> = points.iter().filter(|point| !cache.contains_key(*point)).collect();
        let reads: Vec<_> =
            missing.into_iter().map(|point| read_deliveries(&*run.platform().state, point.clone())).collect();
        cache.extend(stream::iter(reads).buffer_unordered(MAX_CONCURRENT_READS).try_collect::<Vec<_>>().await?);

        let find = |(row, point): (&&CedRow, &String)| {
            let Captured::At(bounced) = &row.captured else { return None };
            let candidates = cache.get(point)?.get(&row.recipient()?)?.iter();
            candidates
                .max_by_key(|(sent, id)| (sent.as_second() <= bounced.as_second(), sent, id))
                .map(|(_, id)| id.clone())
        };
        Ok(bounces.iter().zip(&points).map(find).collect())
    }
}

async fn read_deliveries(state: &dyn State, point: String) -> Result<(String, Deliveries)> {
    let accounts = state.range(Range::of(keys::contact_point(&point))).await?;
    let read =
        |account: &str| state.range(Range { prefix: keys::DELIVERY.into(), ..Range::of(keys::account(account)) });
    let reads: Vec<_> = accounts.iter().map(|account| read(&account.key.sort)).collect();
    let items = stream::iter(reads).buffer_unordered(MAX_CONCURRENT_READS).try_concat().await?;
    let mut deliveries: HashMap<i64, Vec<_>> = HashMap::new();
    for entry in Entry::<DeliveryRecord>::from_items(state, items).await? {
        if let (Some(recipient), Outcome::Done, true) =
            (entry.record.recipient.or(entry.external_id), entry.outcome(), entry.record.point == point)
        {
            let sent = entry.changes.first().map_or(Timestamp::MIN, |change| change.at);
            deliveries.entry(recipient).or_default().push((sent, keys::format_delivery_id(&entry.key)));
        }
    }
    Ok((point, deliveries))
}
