//! Decides whether a call whose reply was lost has run, and releases its deliveries if it has not.
//!
//! Responsys merges a recipient's profile before it triggers the message, so a delivery without a profile was not sent.
//! A lookup can lag or answer wrongly, though. So it counts only if it also returns a control profile that was merged
//! after `lookup_delay` had passed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tieline_shared::customer::{DELIVERIES, Delivery, DeliveryRecord};
use tieline_shared::ledger::{Batch, BatchId, Entry, Outcome, Phase, stored};
use tieline_shared::runtime::queue::{Job, RetryReason};
use tieline_shared::runtime::{Result, Run};

use crate::Sender;
use crate::responsys::{LookupFailure, format_customer_id};

const RETRY_DELAY: Duration = Duration::from_secs(10);

/// What a batch stores of its call, in case the reply is lost.
#[derive(Serialize, Deserialize)]
pub struct CallRecord {
    /// `None` in a dry run.
    pub endpoint: Option<String>,
    pub campaign: String,
    /// Whether the merge rule inserted a profile under each `CUSTOMER_ID_`.
    pub inserts_profiles: bool,
}

/// The deliveries in hand of one lost call.
pub struct LostCall {
    pub instance: usize,
    pub batch: BatchId,
    pub deliveries: Vec<(Job<Delivery>, Entry<DeliveryRecord>)>,
}

/// Looks `call` up. Returns its jobs if they are to be decided again, and otherwise finishes or defers them.
pub async fn resolve(run: &Run, sender: &Sender, call: LostCall) -> Result<Vec<Job<Delivery>>> {
    let (instance, (jobs, entries)): (_, (Vec<_>, Vec<_>)) =
        (&sender.instances[call.instance], call.deliveries.into_iter().unzip());
    let Some(batch) = entries[0].batch() else { return Ok(jobs) };
    let record = match &batch.call {
        Some(record) => stored::from_raw(record)?,
        None => CallRecord {
            endpoint: None,
            campaign: sender.get_campaign(&jobs[0].record).into(),
            inserts_profiles: sender.merge_rule.inserts_profiles(),
        },
    };
    let ids: Vec<String> = jobs.iter().map(|job| format_customer_id(&job.record)).collect();
    let has_run = match record.inserts_profiles && instance.resends_after_lookup {
        true => {
            instance
                .has_any_profile(run, &record, jobs[0].record.channel, &ids, &format!("tieline-control-{}", call.batch))
                .await
        }
        false => Err(LookupFailure::Unsupported),
    };
    let is_overdue = run.now() >= batch.at + instance.get_lookup_timeout();
    let phase = match has_run {
        Ok(false) => {
            let released = entries.into_iter().map(|entry| entry.transition_to(Outcome::Waiting));
            Batch::record(run.ledger(), &DELIVERIES, released.collect()).await?;
            return Ok(jobs);
        }
        Ok(true) => Phase::Ran,
        Err(LookupFailure::Unsupported) => Phase::Undecided,
        Err(LookupFailure::Inconclusive(_)) if is_overdue => Phase::Undecided,
        // While Responsys is down nothing could be sent anyway, so the lookup waits for as long as the notices are valid.
        Err(LookupFailure::Outage(_))
            if jobs.iter().all(|job| sender.policy.is_stale(&job.record.notice, run.now())) =>
        {
            Phase::Undecided
        }
        Err(LookupFailure::Inconclusive(cause) | LookupFailure::Outage(cause)) => {
            tracing::warn!(target: "tieline", instance = instance.name, batch = %call.batch, cause, "lookup inconclusive");
            let handles = jobs.into_iter().map(|job| job.handle).collect();
            return run
                .queues()
                .defer(handles, RetryReason::OutageUntil(run.now() + RETRY_DELAY))
                .await
                .map(|()| Vec::new());
        }
    };
    Batch::at(run.ledger(), call.batch).resolve_call(phase).await?;
    Ok(jobs)
}
