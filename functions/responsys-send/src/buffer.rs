//! Received deliveries, grouped into the calls that they can share.

use crate::eligibility::count_lost_calls;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;
use tieline_shared::customer::{Channel, SEND_URGENT};
use tieline_shared::runtime::rate_limiter::Priority;

use crate::eligibility::Pending;
use crate::responsys::{MAX_CALL_BYTES, MAX_RECIPIENTS};

/// The longest that a delivery waits for others to fill its call.
const LINGER: Duration = Duration::from_secs(5);

/// Deliveries with the same route can share a call.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub priority: Priority,
    pub instance: usize,
    pub channel: Channel,
    pub campaign: String,
    /// Identifies a part of a refused call while it is bisected. Otherwise zero.
    pub suspect: u64,
    /// The most recipients in one call. It is lower for deliveries whose calls keep being lost.
    pub max_recipients: usize,
}

impl Route {
    /// The index of its instance and channel, each pair of which has its own circuit breaker.
    pub fn circuit(&self) -> usize {
        get_circuit(self.instance, self.channel)
    }
}

pub fn get_circuit(instance: usize, channel: Channel) -> usize {
    instance * 2 + usize::from(channel == Channel::Sms)
}

/// A delivery's third lost call halves the size of its calls, as does each further one, which isolates a bad record.
fn get_max_recipients(lost_call_count: u32) -> usize {
    (MAX_RECIPIENTS >> lost_call_count.saturating_sub(2).min(8)).max(1)
}

/// The keys that a delivery locks from when it joins a group until its call is recorded.
#[derive(Default)]
pub struct Locks(Vec<u64>);

struct BufferedDelivery {
    pending: Pending,
    locks: Locks,
    route: Route,
    since: Timestamp,
}

#[derive(Default)]
pub struct Buffer {
    /// Recipients at one address must not share a call.
    separates_addresses: bool,
    groups: BTreeMap<Route, VecDeque<BufferedDelivery>>,
    /// Deliveries that wait for a lock, so that an older notice goes first.
    blocked: Vec<BufferedDelivery>,
    locked: HashSet<u64>,
    hasher: RandomState,
}

impl Buffer {
    pub fn new(separates_addresses: bool) -> Self {
        Self { separates_addresses, ..Self::default() }
    }

    /// Adds `deliveries`. They join groups at the next [`Buffer::advance`].
    pub fn add(&mut self, deliveries: Vec<Pending>, suspect: u64, since: Timestamp) {
        for mut pending in deliveries {
            let (sendable, entry) = &mut *pending;
            let delivery = &sendable.delivery;
            let mut locks: Vec<u64> = sendable.ordering_keys.iter().map(|key| self.hasher.hash_one(key)).collect();
            locks.push(self.hasher.hash_one(if self.separates_addresses { &delivery.point } else { &delivery.id }));
            let route = Route {
                priority: if sendable.job_handle.queue == SEND_URGENT { Priority::Urgent } else { Priority::Bulk },
                instance: sendable.instance,
                channel: delivery.channel,
                campaign: sendable.campaign.clone(),
                suspect,
                // A delivery that has failed alone stays alone.
                max_recipients: if sendable.job_handle.failure_count > 0 {
                    1
                } else {
                    get_max_recipients(count_lost_calls(entry))
                },
            };
            self.blocked.push(BufferedDelivery { pending, locks: Locks(locks), route, since });
        }
    }

    pub fn unlock(&mut self, locks: Locks) {
        for lock in locks.0 {
            self.locked.remove(&lock);
        }
    }

    /// Moves every delivery whose locks are free into its group, the oldest notice first. Removes and returns the
    /// newest blocked deliveries beyond `max_blocked`.
    pub fn advance(&mut self, max_blocked: usize) -> Vec<Pending> {
        self.blocked
            .sort_by_key(|buffered| buffered.pending.0.delivery.notice.order.as_ref().map(|order| order.sequence));
        for buffered in std::mem::take(&mut self.blocked) {
            if buffered.locks.0.iter().any(|lock| self.locked.contains(lock)) {
                self.blocked.push(buffered);
                continue;
            }
            self.locked.extend(&buffered.locks.0);
            match self.groups.get_mut(&buffered.route) {
                Some(group) => group.push_back(buffered),
                None => drop(self.groups.insert(buffered.route.clone(), [buffered].into())),
            }
        }
        self.blocked.drain(max_blocked.min(self.blocked.len())..).map(|buffered| buffered.pending).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.blocked.is_empty()
    }

    /// Counts the grouped deliveries of `priority` on the circuits that `is_counted` accepts.
    pub fn count(&self, priority: Priority, is_counted: impl Fn(usize) -> bool) -> usize {
        let groups = self.groups.iter().filter(|(route, _)| route.priority == priority && is_counted(route.circuit()));
        groups.map(|(_, group)| group.len()).sum()
    }

    /// Lists the routes that are worth a call now: urgent first, and then the one that has waited longest.
    pub fn list_ready(&self, now: Timestamp, expects_more: impl Fn(Priority) -> bool) -> Vec<Route> {
        let mut ready: Vec<_> = (self.groups.iter())
            .filter_map(|(route, group)| Some((route, group.len() >= route.max_recipients, group.front()?.since)))
            .filter(|&(route, is_full, since)| {
                is_full || route.suspect != 0 || !expects_more(route.priority) || since + LINGER <= now
            })
            .collect();
        // The smallest halves go first, so that a campaign which refuses everybody is found soon. At the quota every
        // group grows old, so a partial call must be older still to go before a full one.
        ready.sort_by_key(|&(route, is_full, since)| {
            (
                route.priority,
                Reverse(route.suspect),
                Reverse(route.max_recipients),
                if is_full { since } else { since + LINGER * 2 },
            )
        });
        ready.into_iter().map(|(route, ..)| route.clone()).collect()
    }

    /// Finds the route of `priority` with the most deliveries.
    pub fn find_fullest(&self, priority: Priority) -> Option<Route> {
        let groups = self.groups.iter().filter(|(route, _)| route.priority == priority);
        groups.max_by_key(|(_, group)| group.len()).map(|(route, _)| route.clone())
    }

    pub fn contains(&self, route: &Route) -> bool {
        self.groups.contains_key(route)
    }

    /// Removes up to `max_count` deliveries for one call.
    pub fn take(&mut self, route: &Route, max_count: usize) -> (Vec<Pending>, Locks) {
        let (mut call, mut locks, mut bytes) = (Vec::new(), Locks::default(), 0);
        let Some(group) = self.groups.get_mut(route) else { return (call, locks) };
        while let Some(buffered) =
            group.pop_front_if(|_| call.len() < max_count.min(route.max_recipients) && bytes < MAX_CALL_BYTES)
        {
            bytes += buffered.pending.0.job_handle.bytes;
            locks.0.extend(buffered.locks.0);
            call.push(buffered.pending);
        }
        if group.is_empty() {
            self.groups.remove(route);
        }
        (call, locks)
    }

    /// Removes every delivery of `circuit`.
    pub fn evict(&mut self, circuit: usize) -> Vec<Pending> {
        let groups: Vec<_> = self.groups.extract_if(.., |route, _| route.circuit() == circuit).collect();
        let mut evicted = Vec::new();
        for buffered in groups.into_iter().flat_map(|(_, group)| group) {
            self.unlock(buffered.locks);
            evicted.push(buffered.pending);
        }
        evicted.extend(
            self.blocked
                .extract_if(.., |buffered| buffered.route.circuit() == circuit)
                .map(|buffered| buffered.pending),
        );
        evicted
    }
}
