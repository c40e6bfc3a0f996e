//! Deliveries to Responsys: full calls, urgent first, within the quota, and each at most once.
//!
//! Responsys takes no idempotency key. So a batch claims each delivery just before its call, and a claim is released
//! only on proof that the call did not run: a refusal, or a lookup after a lost reply.

mod buffer;
mod call;
mod consent;
mod dispatch;
mod eligibility;
mod lookup;
mod ordering;
mod responsys;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::value::RawValue;
use tieline_shared::customer::send_controls::Cancellation;
use tieline_shared::customer::{CONTACT, ContactKey, DELIVERIES, Delivery, Policy, SEND_BULK, SEND_URGENT};
use tieline_shared::ledger::{Entry, parked, stored};
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::settings::{Lookup, SettingsReader};
use tieline_shared::runtime::spec::{Deployment, QueueTrigger, Size};
use tieline_shared::runtime::{ConnectionProber, DiscardHandler, Family, Flow, Probe, Result, Run, Spec, Worker};

use responsys::{Instance, InstanceSettings, MergeRule};

/// The function.
pub const SPEC: Spec = Spec::builder::<ResponsysSend>("responsys-send", "Deliveries to Responsys")
    .on_queues(&[
        QueueTrigger { max_concurrency: 4, max_age_seconds: Some(600), ..QueueTrigger::new(SEND_URGENT) },
        QueueTrigger::new(SEND_BULK),
    ])
    .publishes_to(&[CONTACT])
    .with_pause_kinds(&["type", "instance"])
    .with_size(Size { timeout_seconds: 120, memory_megabytes: 1024, ..Size::DEFAULT })
    .with_discard()
    .with_probe()
    .deploy(&[Deployment {
        files: &[ContactKey::GRANT, FileGrant::manage("deferred/circuit="), FileGrant::manage("keys/responsys/")],
        secrets: &["responsys"],
        ..Deployment::new(Family::Customer, "HasNotices", "Notices reach customers late or not at all.")
    }]);

struct ResponsysSend(Arc<Sender>);

/// Everything that the settings say about sending.
struct Sender {
    instances: Vec<Instance>,
    merge_rule: MergeRule,
    campaigns: Lookup<String>,
    policy: Policy,
    contact_key: tokio::sync::OnceCell<ContactKey>,
    /// The dispatcher rereads them every few seconds.
    cancellations: parking_lot::RwLock<Vec<Cancellation>>,
}

impl Flow for ResponsysSend {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let text = |value: &str| Some(value.to_owned());
        let labels =
            settings_reader.lookup("DeliveryInstance", ["Intg_DeliveryInstanceId", "ResponsysId"], "a label", text);
        let settings: BTreeMap<String, InstanceSettings> = settings_reader.section("responsys").unwrap_or_default();
        let sender = Sender {
            instances: settings
                .into_iter()
                .map(|(name, settings)| Instance::new(settings_reader, name, settings, &labels))
                .collect(),
            merge_rule: MergeRule::read(settings_reader),
            campaigns: settings_reader.lookup("Campaign", ["Template", "Campaign"], "a campaign's name", text),
            policy: Policy::read(settings_reader),
            contact_key: Default::default(),
            cancellations: Default::default(),
        };
        (!sender.instances.is_empty()).then(|| Self(Arc::new(sender)))
    }
}

#[async_trait]
impl Worker for ResponsysSend {
    async fn work(&self, run: &Run) -> Result<()> {
        dispatch::run(run, &self.0).await
    }
}

#[async_trait]
impl DiscardHandler for ResponsysSend {
    async fn discard(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        let deliveries = inputs.iter().filter_map(|input| stored::from_raw::<Delivery>(input).ok());
        Ok(parked::discard_waiting(run.ledger(), &DELIVERIES, deliveries.map(|it| Entry::new(it.key(), it.record())))
            .await?)
    }
}

#[async_trait]
impl ConnectionProber for ResponsysSend {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        let mut probes = Vec::new();
        for instance in &self.0.instances {
            let result = instance.check(run).await;
            let is_reachable = result.is_ok();
            probes.push(Probe::of(&instance.title, result));
            if is_reachable {
                let campaign_probes = instance.probe_campaigns(run, &self.0.merge_rule, &self.0.campaigns).await;
                probes.extend(campaign_probes.unwrap_or_else(|error| {
                    vec![Probe::of::<()>(format!("{} campaigns", instance.title), Err(error))]
                }));
            }
        }
        probes
    }
}
