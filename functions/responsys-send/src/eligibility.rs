//! Decides, by the ledger and the settings, which deliveries to send now, and what to do with the rest.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use tieline_shared::customer::ced::Event;
use tieline_shared::customer::{CONTACT, DELIVERIES, Delivery, DeliveryRecord, send_controls};
use tieline_shared::ledger::{Batch, BatchId, Entry, Outcome, Phase};
use tieline_shared::platform::Key;
use tieline_shared::runtime::queue::{Job, JobHandle, RetryReason};
use tieline_shared::runtime::{Result, Run};

use crate::lookup::LostCall;
use crate::responsys::validate_delivery;
use crate::{Sender, ordering};

/// If 3 calls in 10 fail at random, one storm of a million in 2,500 has a good delivery that loses this many in a row.
pub const MAX_LOST_CALLS: u32 = 18;
/// How long a delivery waits before it looks again at another worker's call.
const CLAIM_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A delivery that may be sent now, and its entry as last read. Boxed, because it is moved many times.
pub type Pending = Box<(SendableDelivery, Entry<DeliveryRecord>)>;

pub struct SendableDelivery {
    pub delivery: Delivery,
    pub job_handle: JobHandle,
    pub ordering_keys: Vec<Key>,
    pub instance: usize,
    pub campaign: String,
}

impl SendableDelivery {
    pub fn into_job(self) -> Job<Delivery> {
        Job { record: self.delivery, handle: self.job_handle }
    }
}

/// The jobs that need a call to Responsys.
#[derive(Default)]
pub struct Eligible {
    pub pending: Vec<Pending>,
    pub lost_calls: Vec<LostCall>,
}

enum SendDecision {
    Send {
        instance: usize,
        campaign: String,
    },
    /// It has its outcome already.
    Finish,
    /// It was sent, but the worker may have died before it queued the customer contact.
    RequestContact,
    Skip(&'static str),
    Park(&'static str, String),
    ParkAsUnknown(&'static str),
    /// Change its outcome, and then decide again.
    Transition(Outcome),
    LookUp {
        instance: usize,
        batch: BatchId,
    },
    DeferUntil(Timestamp),
    /// An operator has paused this subject.
    Hold(String),
}

impl Sender {
    /// Finishes or defers every job that needs no call now, and returns the others.
    pub async fn select_eligible(&self, run: &Run, mut jobs: Vec<Job<Delivery>>) -> Result<Eligible> {
        let mut eligible = Eligible::default();
        while !jobs.is_empty() {
            jobs = self.apply_decisions(run, jobs, &mut eligible).await?;
        }
        Ok(eligible)
    }

    /// Returns the jobs that must be decided again.
    async fn apply_decisions(
        &self,
        run: &Run,
        jobs: Vec<Job<Delivery>>,
        eligible: &mut Eligible,
    ) -> Result<Vec<Job<Delivery>>> {
        let keys: Vec<Key> = jobs.iter().map(|job| job.record.key()).collect();
        // A new delivery has no entry, unless its message is a repeat, and then its claim fails. So it needs no read.
        let assume_new = |Job { record: delivery, handle }: &Job<Delivery>| {
            let decision = handle.is_first_attempt.then(|| self.decide_waiting(run, run.now(), delivery, None));
            decision.filter(|decision| matches!(decision, SendDecision::Send { .. }))
        };
        let assumed: Vec<Option<SendDecision>> = jobs.iter().map(assume_new).collect();
        let unknown_keys = keys.iter().zip(&assumed).filter(|(_, it)| it.is_none()).map(|(key, _)| key.clone());
        let entries = Entry::read(&*run.platform().state, &unknown_keys.collect::<Vec<_>>()).await?;
        let (mut entries, now) = (entries.into_iter(), run.now());

        let (mut transitions, mut accepted, mut finished, mut changed) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut deferrals, mut lost_calls) = (BTreeMap::<(String, Timestamp), Vec<JobHandle>>::new(), BTreeMap::new());
        let mut seen = HashSet::with_capacity(keys.len());
        for ((Job { record: mut delivery, mut handle }, assumed), key) in jobs.into_iter().zip(assumed).zip(&keys) {
            handle.is_first_attempt = false;
            let stored = if assumed.is_some() { None } else { entries.next().flatten() };
            let entry = stored.unwrap_or_else(|| Entry::new(key.clone(), delivery.record()));
            let get_payload = |detail: &str| run.queues().get_payload(&handle, &delivery.id, detail);
            let decide = || assumed.unwrap_or_else(|| self.decide(run, now, &delivery, &entry));
            match if seen.insert(key) { decide() } else { SendDecision::Finish } {
                SendDecision::Send { instance, campaign } => {
                    let ordering_keys = ordering::list_keys(&self.policy, &delivery);
                    eligible.pending.push(Box::new((
                        SendableDelivery { delivery, job_handle: handle, ordering_keys, instance, campaign },
                        entry,
                    )));
                    continue;
                }
                SendDecision::LookUp { instance, batch } => {
                    let call =
                        lost_calls.entry(batch).or_insert_with(|| LostCall { instance, batch, deliveries: Vec::new() });
                    call.deliveries.push((Job { record: delivery, handle }, entry));
                    continue;
                }
                SendDecision::Transition(outcome) => {
                    transitions.push(entry.transition_to(outcome));
                    changed.push(Job { record: delivery, handle });
                    continue;
                }
                SendDecision::DeferUntil(due) => {
                    deferrals.entry((run.flow().into(), due)).or_default().push(handle);
                    continue;
                }
                SendDecision::Hold(subject) => {
                    deferrals.entry((subject, now)).or_default().push(handle);
                    continue;
                }
                SendDecision::Finish => {}
                SendDecision::RequestContact => {
                    delivery.slot = entry.slot();
                    accepted.push(delivery);
                }
                SendDecision::Skip(reason) => transitions.push(entry.skip(reason)),
                SendDecision::Park(cause, detail) => transitions.push(entry.park(cause, get_payload(&detail))),
                SendDecision::ParkAsUnknown(detail) => transitions.push(entry.park_as_unknown(get_payload(detail))),
            }
            finished.push(handle);
        }
        eligible.lost_calls.extend(lost_calls.into_values());
        Batch::record(run.ledger(), &DELIVERIES, transitions).await?;
        self.request_contacts(run, accepted).await?;
        for ((holder, due), handles) in deferrals {
            run.queues().defer_for(&holder, handles, RetryReason::Until(due)).await?;
        }
        run.queues().finish(finished).await?;
        Ok(changed)
    }

    /// Queues those of the `accepted` deliveries that need a customer contact.
    pub async fn request_contacts(&self, run: &Run, mut accepted: Vec<Delivery>) -> Result<()> {
        accepted.retain(|delivery| self.policy.needs_contact(delivery));
        run.queues().publish(CONTACT, &accepted).await.require_all()
    }

    /// Whether `pending` may still be sent, now that it has waited for its call.
    pub fn is_still_sendable(&self, run: &Run, now: Timestamp, pending: &Pending) -> bool {
        let (sendable, _) = &**pending;
        self.find_skip_reason(run, now, &sendable.delivery).is_none()
            && self.find_delay(run, now, &sendable.delivery).is_none()
    }

    fn decide(&self, run: &Run, now: Timestamp, delivery: &Delivery, entry: &Entry<DeliveryRecord>) -> SendDecision {
        let batch = entry.batch().map(|batch| (batch.phase, batch.at));
        match (entry.outcome(), batch) {
            (Outcome::Done, _) => {
                let has_contact = entry
                    .record
                    .contact
                    .as_ref()
                    .is_some_and(|it| it.event == Event::Pending || it.earlier.contains(&Event::Pending));
                if has_contact { SendDecision::Finish } else { SendDecision::RequestContact }
            }
            (Outcome::Skipped(_) | Outcome::Parked(_), _) => SendDecision::Finish,
            (Outcome::Unknown, _) => self.decide_unknown(run, now, delivery, entry),
            (Outcome::Waiting, Some((Phase::Sending, deadline))) if now < deadline => {
                SendDecision::DeferUntil(now + CLAIM_POLL_INTERVAL)
            }
            // Its worker has died during the call.
            (Outcome::Waiting, Some((Phase::Sending | Phase::Ran | Phase::Undecided, _))) => {
                SendDecision::Transition(Outcome::Unknown)
            }
            (Outcome::Waiting, Some((Phase::Closed, _))) => SendDecision::Transition(Outcome::Waiting),
            (Outcome::Waiting, _) if entry.has_format_1_claim() => SendDecision::DeferUntil(now + CLAIM_POLL_INTERVAL),
            (Outcome::Waiting, _) => self.decide_waiting(run, now, delivery, Some(entry)),
        }
    }

    /// Decides on a delivery that no call holds.
    fn decide_waiting(
        &self,
        run: &Run,
        now: Timestamp,
        delivery: &Delivery,
        entry: Option<&Entry<DeliveryRecord>>,
    ) -> SendDecision {
        if let Some(reason) = self.find_skip_reason(run, now, delivery) {
            return SendDecision::Skip(reason);
        }
        let campaign = self.get_campaign(delivery);
        if let Some((cause, detail)) = validate_delivery(delivery, campaign, self.policy.dialing_plan()) {
            return SendDecision::Park(cause, detail);
        }
        let Some(instance) = self.find_instance(delivery) else {
            return SendDecision::Park(
                "no-route",
                format!("the settings no longer have [responsys.{}]", delivery.instance),
            );
        };
        if entry.is_some_and(|entry| count_lost_calls(entry) >= MAX_LOST_CALLS && was_last_call_lost(entry)) {
            return SendDecision::Park("unsent", format!("{MAX_LOST_CALLS} calls for it failed without running"));
        }
        self.find_delay(run, now, delivery)
            .unwrap_or_else(|| SendDecision::Send { instance, campaign: campaign.to_owned() })
    }

    fn decide_unknown(
        &self,
        run: &Run,
        now: Timestamp,
        delivery: &Delivery,
        entry: &Entry<DeliveryRecord>,
    ) -> SendDecision {
        const UNDECIDED: &str = "its reply was lost, and no lookup could tell whether the call ran";
        let (Some(instance), Some(slot), Some(batch)) = (self.find_instance(delivery), entry.slot(), entry.batch())
        else {
            return SendDecision::ParkAsUnknown(UNDECIDED);
        };
        let due = batch.at + self.instances[instance].lookup_delay;
        let may_resend = self.policy.resends_unknown(&delivery.notice) && !entry.record.resent;
        match batch.phase {
            // A closed batch holds the claims of a format 1 worker that died.
            Phase::Sending | Phase::Closed if now < due => SendDecision::DeferUntil(due),
            Phase::Sending | Phase::Closed => SendDecision::LookUp { instance, batch: slot.batch },
            Phase::Ran => SendDecision::ParkAsUnknown(
                "its reply was lost, but the call ran; the next export shows whether it was sent",
            ),
            Phase::Undecided if may_resend && self.find_skip_reason(run, now, delivery).is_none() => {
                SendDecision::Transition(Outcome::Waiting)
            }
            _ => SendDecision::ParkAsUnknown(UNDECIDED),
        }
    }

    pub fn get_campaign<'a>(&'a self, delivery: &'a Delivery) -> &'a str {
        self.campaigns.get(delivery.template()).map_or(delivery.template(), String::as_str)
    }

    fn find_instance(&self, delivery: &Delivery) -> Option<usize> {
        self.instances.iter().position(|instance| instance.name == delivery.instance)
    }

    fn find_skip_reason(&self, run: &Run, now: Timestamp, delivery: &Delivery) -> Option<&'static str> {
        // Beyond `history`, the ledger cannot tell a repeat from a first send.
        if self.policy.is_stale(&delivery.notice, now) || now > delivery.notice.created + run.global_settings().history
        {
            Some("expired")
        } else if self.cancellations.read().iter().any(|cancellation| cancellation.covers(&delivery.notice)) {
            Some("cancelled")
        } else {
            (!self.policy.allows(delivery)).then_some("not-allowed")
        }
    }

    /// Returns the pause or the quiet hours that `delivery` must wait for.
    fn find_delay(&self, run: &Run, now: Timestamp, delivery: &Delivery) -> Option<SendDecision> {
        if run.has_pauses() {
            let subjects = [
                send_controls::of_type(&delivery.notice.notification_type),
                send_controls::of_instance(&delivery.instance),
            ];
            if let Some(subject) = subjects.into_iter().find(|subject| run.is_paused(subject)) {
                return Some(SendDecision::Hold(subject));
            }
        }
        self.policy.find_quiet_end(delivery, now, &run.global_settings().time_zone).map(SendDecision::DeferUntil)
    }
}

/// Whether `entry` waits because it was released after a lost reply.
pub fn was_last_call_lost(entry: &Entry<DeliveryRecord>) -> bool {
    matches!(&entry.changes[..], [.., lost, _] if lost.outcome == Outcome::Unknown)
}

/// How many calls for `entry` have been lost so far.
pub fn count_lost_calls(entry: &Entry<DeliveryRecord>) -> u32 {
    entry.record.lost_calls + u32::from(was_last_call_lost(entry))
}
