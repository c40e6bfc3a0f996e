//! One call to Responsys: claim, send, record.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tieline_shared::customer::{DELIVERIES, Delivery, DeliveryRecord, supersession};
use tieline_shared::ledger::{Batch, Entry, Outcome, Phase, Transition, TransitionResult, stored};
use tieline_shared::runtime::queue::{Job, JobHandle, RetryReason};
use tieline_shared::runtime::retry::{CALL_BACKOFF, MAX_RECORD_FAILURES};
use tieline_shared::runtime::{Result, Run, RunError};

use crate::Sender;
use crate::buffer::Route;
use crate::consent::{self, ConsentBlock};
use crate::eligibility::{MAX_LOST_CALLS, Pending, SendableDelivery, count_lost_calls};
use crate::lookup::CallRecord;
use crate::ordering::{self, OrderingDecision};
use crate::responsys::{Instance, RecipientResult, Reply, Token};

/// Attempts to store the results. If all fail, a lookup must find them again.
const RECORD_ATTEMPTS: u32 = 4;
/// What must be left of the invocation for a call to be made and recorded.
const MIN_TIME_LEFT: Duration = Duration::from_secs(15);
/// A call leaves within this time of its batch entering `Sending`, or not at all.
const SEND_WINDOW: Duration = Duration::from_secs(10);

/// What a call shows about its instance and channel.
#[derive(Default)]
pub enum CallStatus {
    /// No call was made.
    #[default]
    None,
    Answered,
    /// Responsys refused the call, which had this many recipients.
    Refused(usize),
    Failed(RunError),
    Throttled,
    BadToken,
    Down(RunError),
}

#[derive(Default)]
pub struct CallReport {
    pub status: CallStatus,
    /// Jobs to decide on again.
    pub retries: Vec<Job<Delivery>>,
    /// The halves of a refused call, which must be retried separately.
    pub halves: [Vec<Job<Delivery>>; 2],
}

pub struct CallPlan {
    pub route: Route,
    pub pending: Vec<Pending>,
    /// When the rate limiter allows it.
    pub start: Timestamp,
    /// The campaign refuses every recipient, so a refused call is not bisected.
    pub is_campaign_refusing: bool,
    /// Other calls have succeeded lately, so a lone recipient can be blamed for a gateway's refusal.
    pub is_channel_working: bool,
}

#[derive(Clone)]
enum DeliveryOutcome {
    Accepted(Option<i64>),
    Parked(&'static str, String),
    Unknown,
    /// The call did not run.
    Unsent,
    /// As `Unsent`, but it is retried only after a delay.
    Deferred(RetryReason),
}

struct Call<'a> {
    run: &'a Run,
    sender: &'a Sender,
    instance: &'a Instance,
    plan: CallPlan,
    report: CallReport,
    finished: Vec<JobHandle>,
    deferrals: BTreeMap<RetryReason, Vec<JobHandle>>,
}

type Claimed = Vec<(SendableDelivery, Entry<DeliveryRecord>)>;

/// Makes the call of `plan`. An error means that our own platform failed.
pub async fn make(run: &Run, sender: &Sender, mut plan: CallPlan) -> Result<CallReport> {
    let (instance, pending) = (&sender.instances[plan.route.instance], std::mem::take(&mut plan.pending));
    let into_jobs = |pending: Vec<Pending>| pending.into_iter().map(|pending| pending.0.into_job()).collect();
    let token = match if run.is_dry_run() { Ok(None) } else { instance.get_verified_token(run).await.map(Some) } {
        Ok(token) => token,
        Err(error) => {
            return Ok(CallReport {
                status: CallStatus::Down(error),
                retries: into_jobs(pending),
                ..CallReport::default()
            });
        }
    };
    instance.record_campaign(run, plan.route.channel, &plan.route.campaign).await?;
    run.sleep_until(plan.start).await;
    let (now, has_time) = (run.now(), !run.should_stop() || run.time_left() >= MIN_TIME_LEFT);
    let (pending, ineligible): (Vec<_>, _) =
        pending.into_iter().partition(|pending| has_time && sender.is_still_sendable(run, now, pending));
    let report = CallReport { retries: into_jobs(ineligible), ..CallReport::default() };
    let mut call = Call { run, sender, instance, plan, report, finished: Vec::new(), deferrals: BTreeMap::new() };
    if !pending.is_empty() {
        call.execute(token.as_ref(), pending).await?;
    }
    if let (CallStatus::BadToken, Some(token)) = (&call.report.status, &token) {
        instance.forget(run, token).await?;
    }
    for (reason, handles) in call.deferrals {
        run.queues().defer(handles, reason).await?;
    }
    run.queues().finish(call.finished).await?;
    Ok(call.report)
}

impl Call<'_> {
    async fn execute(&mut self, token: Option<&Token>, pending: Vec<Pending>) -> Result<()> {
        let (mut batch, claimed) = self.claim(pending).await?;
        let (sendables, skipped, mut transitions) = self.admit(claimed).await?;
        let (last_start, campaign) = (self.run.now() + SEND_WINDOW, self.plan.route.campaign.clone());
        let record = CallRecord {
            endpoint: token.map(Token::get_endpoint),
            campaign,
            inserts_profiles: self.sender.merge_rule.inserts_profiles(),
        };
        let results = match sendables.is_empty() {
            true => batch.close(std::mem::take(&mut transitions)).await?.then(Vec::new),
            false => batch.start_call(transitions, stored::to_raw(&record), last_start + self.instance.timeout).await?,
        };
        let Some(results) = results else {
            self.report.retries.extend(sendables.into_iter().chain(skipped).map(SendableDelivery::into_job));
            return Ok(());
        };
        self.finished.extend(skipped.iter().map(|sendable| sendable.job_handle));
        let entries = results.into_iter().take(sendables.len()).filter_map(|result| match result {
            TransitionResult::Applied(entry) => Some(entry),
            TransitionResult::Conflict(_) => None,
        });
        if sendables.is_empty() {
            return Ok(());
        }
        let mut outcomes = vec![DeliveryOutcome::Unsent; sendables.len()];
        let is_split = self.run.now() <= last_start && self.send(token, &sendables, &mut outcomes).await;
        self.record(batch, sendables.into_iter().zip(entries).collect(), outcomes, is_split).await
    }

    async fn claim(&mut self, pending: Vec<Pending>) -> Result<(Batch, Claimed)> {
        let prepare = |pending: Pending| {
            let (sendable, mut entry) = *pending;
            entry.record.resent |= entry.last_phase == Some(Phase::Undecided);
            entry.record.lost_calls = count_lost_calls(&entry) % MAX_LOST_CALLS;
            entry.record.unrecorded = !self.sender.policy.needs_contact(&sendable.delivery);
            entry.record.campaign.clone_from(&sendable.campaign);
            (sendable, entry)
        };
        let (sendables, entries): (Vec<_>, Vec<_>) = pending.into_iter().map(prepare).unzip();
        let (batch, results) = Batch::claim(self.run.ledger(), &DELIVERIES, entries).await?;
        let mut claimed = Vec::with_capacity(sendables.len());
        for (sendable, result) in sendables.into_iter().zip(results) {
            match result {
                TransitionResult::Applied(entry) => claimed.push((sendable, entry)),
                TransitionResult::Conflict(_) => self.report.retries.push(sendable.into_job()),
            }
        }
        Ok((batch, claimed))
    }

    /// Checks consent and order. Returns the deliveries to send, the skipped ones, and the transitions of both in turn.
    async fn admit(
        &mut self,
        mut claimed: Claimed,
    ) -> Result<(Vec<SendableDelivery>, Vec<SendableDelivery>, Vec<Transition<DeliveryRecord>>)> {
        let (state, deliveries): (_, Vec<&Delivery>) =
            (&*self.run.platform().state, claimed.iter().map(|(it, _)| &it.delivery).collect());
        let blocks = consent::find_blocks(self.run, self.sender, &deliveries).await?;
        let notices: Vec<_> = deliveries.iter().map(|delivery| &delivery.notice).collect();
        let is_superseded = supersession::find_superseded(state, &self.sender.policy, &notices).await?;
        let reasons = blocks.iter().zip(is_superseded).map(|(block, superseded)| {
            block.as_ref().map(ConsentBlock::get_skip_reason).or(superseded.then_some("superseded"))
        });
        let reasons: Vec<Option<&'static str>> = reasons.collect();
        for ((_, entry), block) in claimed.iter_mut().zip(blocks) {
            if let Some(ConsentBlock::Suppressed(suppression)) = block {
                entry.record.suppression = Some(suppression);
            }
        }
        let mut candidates: Vec<_> =
            claimed.iter_mut().zip(&reasons).filter(|(_, reason)| reason.is_none()).map(|((it, _), _)| it).collect();
        let mut decisions = ordering::admit(self.run, self.sender, &mut candidates).await?.into_iter();

        let (mut sendables, mut skipped, mut transitions, mut skips) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let now = self.run.now();
        for ((mut sendable, entry), reason) in claimed.into_iter().zip(reasons) {
            match if reason.is_none() { decisions.next() } else { None } {
                Some(OrderingDecision::Send) => {
                    sendable.delivery.notice.clear_past_estimate(now);
                    sendables.push(sendable);
                    transitions.push(entry.transition_to(Outcome::Waiting));
                }
                Some(OrderingDecision::WaitUntil(due)) => {
                    self.deferrals.entry(RetryReason::Until(due)).or_default().push(sendable.job_handle)
                }
                Some(OrderingDecision::Superseded) | None => {
                    skipped.push(sendable);
                    skips.push(entry.skip(reason.unwrap_or("superseded")));
                }
            }
        }
        transitions.append(&mut skips);
        Ok((sendables, skipped, transitions))
    }

    /// Sends the request and sets `outcomes`. Returns whether the unsent deliveries must be retried in halves.
    async fn send(
        &mut self,
        token: Option<&Token>,
        sendables: &[SendableDelivery],
        outcomes: &mut [DeliveryOutcome],
    ) -> bool {
        let deliveries: Vec<&Delivery> = sendables.iter().map(|sendable| &sendable.delivery).collect();
        let (Route { campaign, channel, .. }, instance, mut is_split) = (&self.plan.route, self.instance, false);
        let title = &instance.title;
        self.report.status = match instance
            .trigger(self.run, token, &self.sender.merge_rule, campaign, &deliveries)
            .await
        {
            Reply::Results(results) => {
                for (outcome, result) in outcomes.iter_mut().zip(results) {
                    *outcome = match result {
                        RecipientResult::Accepted(recipient) => DeliveryOutcome::Accepted(recipient),
                        RecipientResult::Rejected(code) => {
                            DeliveryOutcome::Parked("rejected", format!("{title} did not accept the recipient: {code}"))
                        }
                    };
                }
                CallStatus::Answered
            }
            Reply::NoSuchCampaign => {
                outcomes.fill(DeliveryOutcome::Parked(
                    "unknown-campaign",
                    format!("{title} has no {channel} campaign `{campaign}`"),
                ));
                CallStatus::Answered
            }
            Reply::Refused { code, record } => {
                match record.or((outcomes.len() == 1).then_some(0)) {
                    Some(index) => {
                        outcomes[index] =
                            DeliveryOutcome::Parked("refused", format!("{title} refused the record: {code}"))
                    }
                    None if self.plan.is_campaign_refusing => {
                        let detail =
                            format!("{title} refuses every record for the {channel} campaign `{campaign}`: {code}");
                        outcomes.fill(DeliveryOutcome::Parked("refused", detail));
                    }
                    None => is_split = true,
                }
                CallStatus::Refused(outcomes.len())
            }
            Reply::RefusedByGateway(_) if outcomes.len() > 1 => {
                is_split = true;
                CallStatus::None
            }
            Reply::RefusedByGateway(cause) => {
                let failure_count = sendables[0].job_handle.failure_count;
                outcomes[0] = match self.plan.is_channel_working || failure_count > 0 {
                    true if failure_count + 1 >= MAX_RECORD_FAILURES => {
                        DeliveryOutcome::Parked("refused", format!("{title}: {cause} to every call for it"))
                    }
                    true => DeliveryOutcome::Deferred(RetryReason::RecordFailure),
                    false => DeliveryOutcome::Deferred(RetryReason::Outage),
                };
                // A suspect's further failures say nothing about the channel.
                if failure_count > 0 { CallStatus::None } else { CallStatus::Failed(instance.error(cause)) }
            }
            Reply::Lost(cause) => {
                tracing::warn!(target: "tieline", instance = instance.name, %channel, cause, recipients = outcomes.len(), "reply lost");
                outcomes.fill(DeliveryOutcome::Unknown);
                CallStatus::Failed(instance.error(cause))
            }
            Reply::Throttled => CallStatus::Throttled,
            Reply::BadToken => CallStatus::BadToken,
            Reply::Down(cause) => CallStatus::Down(instance.error(cause)),
        };
        is_split
    }

    async fn record(
        &mut self,
        mut batch: Batch,
        sent: Claimed,
        outcomes: Vec<DeliveryOutcome>,
        is_split: bool,
    ) -> Result<()> {
        let (run, is_reply_lost, half_count) =
            (self.run, matches!(outcomes[0], DeliveryOutcome::Unknown), sent.len() / 2);
        let (mut transitions, mut accepted) = (Vec::with_capacity(sent.len()), Vec::new());
        for (index, ((mut sendable, entry), outcome)) in sent.into_iter().zip(outcomes).enumerate() {
            let handle = sendable.job_handle;
            transitions.push(match outcome {
                DeliveryOutcome::Accepted(recipient) => {
                    sendable.delivery.slot = entry.slot();
                    accepted.push(sendable.delivery);
                    self.finished.push(handle);
                    entry.transition_to(Outcome::Done).with_external_id(recipient)
                }
                DeliveryOutcome::Parked(cause, detail) => {
                    self.finished.push(handle);
                    entry.park(cause, run.queues().get_payload(&handle, &sendable.delivery.id, detail))
                }
                DeliveryOutcome::Deferred(reason) => {
                    self.deferrals.entry(reason).or_default().push(handle);
                    entry.transition_to(Outcome::Waiting)
                }
                DeliveryOutcome::Unknown | DeliveryOutcome::Unsent => {
                    let jobs = if is_split {
                        &mut self.report.halves[usize::from(index >= half_count)]
                    } else {
                        &mut self.report.retries
                    };
                    jobs.push(sendable.into_job());
                    entry.transition_to(if is_reply_lost { Outcome::Unknown } else { Outcome::Waiting })
                }
            });
        }
        for attempt in 1.. {
            match batch.finish_call(&mut transitions, is_reply_lost).await {
                Ok(()) => break,
                Err(error) if attempt == RECORD_ATTEMPTS => return Err(error.into()),
                Err(_) => run.sleep_until(run.now() + CALL_BACKOFF.get_delay(attempt)).await,
            }
        }
        self.sender.request_contacts(run, accepted).await
    }
}
