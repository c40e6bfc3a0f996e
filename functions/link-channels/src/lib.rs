//! Asks CCB who is to be told of each notice, and makes one delivery per contact.

use std::collections::{BTreeMap, HashMap, HashSet};

use async_trait::async_trait;
use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::value::RawValue;
use tieline_shared::customer::ccb::{Ccb, PreferenceQuery};
use tieline_shared::customer::{ContactKey, LINK, NOTICES, Notice, Router, SEND_BULK, SEND_URGENT};
use tieline_shared::ledger::{Batch, Entry, Outcome, parked, stored};
use tieline_shared::runtime::queue::{Job, RetryReason};
use tieline_shared::runtime::retry::CallOutcome;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::{Deployment, QueueTrigger, Size};
use tieline_shared::runtime::{ConnectionProber, DiscardHandler, Family, Flow, Probe, Result, Run, Spec, Worker};

/// The function.
pub const SPEC: Spec = Spec::builder::<LinkChannels>("link-channels", "Notices to deliveries, by CCB's preferences")
    .on_queues(&[QueueTrigger { max_concurrency: 4, max_age_seconds: Some(600), ..QueueTrigger::new(LINK) }])
    .publishes_to(&[SEND_URGENT, SEND_BULK])
    .with_size(Size { timeout_seconds: 120, memory_megabytes: 1024, ..Size::DEFAULT })
    .with_discard()
    .with_probe()
    .deploy(&[Deployment {
        files: &[ContactKey::GRANT],
        secrets: &["ccb"],
        ..Deployment::new(Family::Customer, "HasNotices", "Customers hear of outages late or not at all.")
    }]);

/// Notices are linked in batches of about this many: several calls to CCB, and one write of each kind.
const NOTICES_PER_BATCH: usize = 1000;

struct LinkChannels {
    ccb: Ccb,
    router: Router,
    /// Batches wait for CCB together, but only one at a time holds its deliveries, which take most of the memory.
    routing_lock: tokio::sync::Mutex<()>,
}

impl LinkChannels {
    /// Deliveries are queued before the notice is marked, so a crash repeats them and loses none.
    async fn link(&self, run: &Run, mut jobs: Vec<Job<Notice>>) -> Result<()> {
        let (mut finished, mut slots, mut seen) = (Vec::new(), Vec::new(), HashSet::with_capacity(jobs.len()));
        let mut entries = Vec::with_capacity(jobs.len());
        jobs.retain_mut(|Job { record: notice, handle }| {
            let key = notice.key();
            let is_first = seen.insert(key.clone());
            match is_first {
                true => {
                    slots.push(notice.slot.take());
                    entries.push(Entry::new(key, notice.record("")));
                }
                false => finished.push(*handle),
            }
            is_first
        });

        let entries = Entry::read_by_slot(&*run.platform().state, entries, &slots).await?;
        let (mut transitions, mut open) = (Vec::new(), Vec::with_capacity(jobs.len()));
        for (job, entry) in jobs.into_iter().zip(entries) {
            if *entry.outcome() != Outcome::Waiting {
                finished.push(job.handle);
            } else if self.router.policy.is_stale(&job.record, run.now()) {
                transitions.push(entry.skip("expired"));
                finished.push(job.handle);
            } else {
                open.push((job, entry));
            }
        }

        let failure_counts: BTreeMap<PreferenceQuery, u32> =
            open.iter().map(|(job, _)| (build_query(&job.record), job.handle.failure_count)).collect();
        let (queries, failure_counts): (Vec<_>, Vec<_>) = failure_counts.into_iter().unzip();
        let (outcomes, outage) = self.ccb.get_recipients(run, &queries, &failure_counts).await;
        let outcomes: HashMap<_, _> = queries.into_iter().zip(outcomes).collect();
        let routing_lock = self.routing_lock.lock().await;
        let (mut routed, mut linked, mut failed) = (Vec::new(), Vec::with_capacity(open.len()), Vec::new());
        transitions.reserve(open.len());

        for (Job { record: notice, handle: job_handle }, entry) in open {
            match &outcomes[&build_query(&notice)] {
                CallOutcome::Succeeded(recipients) => {
                    routed.push(self.router.route(run, &notice, recipients).await?);
                    linked.push((job_handle, notice.message_id, entry));
                }
                CallOutcome::Waiting => {}
                CallOutcome::Failed => failed.push(job_handle),
                CallOutcome::Rejected(detail) => {
                    transitions.push(
                        entry.park("ccb-error", run.queues().get_payload(&job_handle, &notice.message_id, detail)),
                    );
                    finished.push(job_handle);
                }
            }
        }

        drop(outcomes);
        self.router.pass_on(run, &routed).await?;

        for (routed, (job_handle, subject, entry)) in routed.into_iter().zip(linked) {
            transitions
                .push(routed.into_transition(entry, |detail| run.queues().get_payload(&job_handle, subject, detail)));
            finished.push(job_handle);
        }
        drop(routing_lock);
        Batch::record(run.ledger(), &NOTICES, transitions).await?;
        run.queues().defer(failed, RetryReason::RecordFailure).await?;
        run.queues().finish(finished).await?;
        outage.map_or(Ok(()), Err)
    }
}

fn build_query(notice: &Notice) -> PreferenceQuery {
    (notice.account_id.clone(), notice.notification_type.to_uppercase())
}

impl Flow for LinkChannels {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let (ccb, router) = (Ccb::read(settings_reader), Router::read(settings_reader));
        Some(Self { ccb: ccb?, router: router?, routing_lock: Default::default() })
    }
}

#[async_trait]
impl Worker for LinkChannels {
    async fn work(&self, run: &Run) -> Result<()> {
        let batches = (self.ccb.concurrency * self.ccb.accounts_per_call / NOTICES_PER_BATCH).max(2);
        let (mut linking, mut taking) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut result, mut is_queue_empty) = (Ok(()), false);
        loop {
            // While a batch is being routed, CCB is not the bottleneck, and more batches would only take memory.
            let has_room = linking.len() < if self.routing_lock.try_lock().is_ok() { batches } else { 2 };
            if taking.is_empty() && has_room && !is_queue_empty && result.is_ok() && !run.should_stop() {
                taking.push(run.queues().take(LINK, NOTICES_PER_BATCH));
            }
            tokio::select! {
                Some(taken) = taking.next() => match taken {
                    Ok(jobs) if jobs.is_empty() => is_queue_empty = true,
                    Ok(jobs) => linking.push(self.link(run, jobs)),
                    Err(error) => result = result.and(Err(error)),
                },
                Some(linked) = linking.next() => (result, is_queue_empty) = (result.and(linked), false),
                else => return result,
            }
        }
    }
}

#[async_trait]
impl DiscardHandler for LinkChannels {
    async fn discard(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        let notices = inputs.iter().filter_map(|input| stored::from_raw::<Notice>(input).ok());
        Ok(parked::discard_waiting(
            run.ledger(),
            &NOTICES,
            notices.map(|notice| Entry::new(notice.key(), notice.record(""))),
        )
        .await?)
    }
}

#[async_trait]
impl ConnectionProber for LinkChannels {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        vec![Probe::of("CCB", self.ccb.check(run).await)]
    }
}
