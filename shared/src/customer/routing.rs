use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use tokio::sync::OnceCell;

use super::{CCB, Channel, Contact, ContactKey, Delivery, Notice, NoticeRecord, Policy, SEND_BULK, SEND_URGENT, keys};
use crate::customer::{Position, supersession};
use crate::ledger::parked::ParkedPayload;
use crate::ledger::{Entry, Ledger, Outcome, Transition, stored};
use crate::platform::{Condition, Key};
use crate::runtime::rate_limiter::Priority;
use crate::runtime::settings::{Lookup, SettingsReader};
use crate::runtime::{Result, Run};

/// Converts a notice and its contacts to deliveries, using the routing, channel and priority lookups.
pub struct Router {
    /// The site's rules.
    pub policy: Policy,
    instances: Vec<String>,
    routes: Lookup<String>,
    channels: Lookup<Option<Channel>>,
    priorities: Lookup<Priority>,
    key: OnceCell<ContactKey>,
    seen_types: super::send_controls::SeenTypes,
}

/// The recipients of a notice, according to CCB's preferences.
#[derive(Default, serde::Serialize)]
pub struct Recipients {
    /// The account's CIS division.
    #[serde(rename = "cisDivision")]
    pub division: String,
    /// CCB's id for this occurrence of the notification.
    #[serde(rename = "notifEventInstanceId")]
    pub event_instance_id: String,
    /// Empty if the account has no preference for the type.
    pub contacts: Vec<Contact>,
    /// A lower bound on the time at which CCB returned these preferences.
    #[serde(skip)]
    pub read: jiff::Timestamp,
}

/// The result of routing one notice.
pub struct Routed {
    deliveries: Vec<Delivery>,
    markers: Vec<(Key, Position)>,
    /// The cause and detail, if a contact could not be routed. The other deliveries are still sent.
    problem: Option<(&'static str, String)>,
}

/// Reads the `DeliveryChannel` lookup, with CCB's codes as defaults. `None` is a type that Responsys cannot send.
pub fn read_channel_lookup(settings_reader: &SettingsReader) -> Lookup<Option<Channel>> {
    let channel = |value: &str| match value.to_ascii_lowercase().as_str() {
        "email" => Some(Some(Channel::Email)),
        "sms" => Some(Some(Channel::Sms)),
        "none" => Some(None),
        _ => None,
    };
    let (email, sms) = (Some(Channel::Email), Some(Channel::Sms));
    let lookup =
        settings_reader.lookup("DeliveryChannel", ["DeliveryType", "DeliveryChannel"], "email, sms or none", channel);
    lookup.over([("EMAI", email), ("EMAIL", email), ("SMS", sms), ("FAX", None), ("IVR", None)])
}

impl Router {
    /// Reads the routing settings. Returns `None` if no Responsys instance is configured.
    pub fn read(settings_reader: &SettingsReader) -> Option<Self> {
        let instances: Vec<String> =
            settings_reader.section::<BTreeMap<_, IgnoredAny>>("responsys").unwrap_or_default().into_keys().collect();
        let instance = |value: &str| match instances.is_empty() {
            true => Some(value.to_owned()),
            false => instances.iter().find(|name| name.eq_ignore_ascii_case(value)).cloned(),
        };
        let lane = |value: &str| match value.to_ascii_lowercase().as_str() {
            "h" | "high" | "urgent" => Some(Priority::Urgent),
            "" | "l" | "low" | "m" | "medium" | "n" | "normal" | "bulk" => Some(Priority::Bulk),
            _ => None,
        };
        let one_of = format!("one of {}", instances.join(", "));
        let router = Self {
            policy: Policy::read(settings_reader),
            routes: settings_reader.lookup("DeliveryRouting", ["cisDivision", "DeliveryInstance"], &one_of, instance),
            channels: read_channel_lookup(settings_reader),
            priorities: settings_reader.lookup("Priority", ["NotificationType", "Priority"], "H or L", lane),
            key: OnceCell::new(),
            seen_types: Default::default(),
            instances,
        };
        if router.instances.len() > 1 && router.routes.is_empty() {
            settings_reader.report_error(
                "lookups/DeliveryRouting.csv",
                None,
                format!("it has no rows; give each division, or `*`, {one_of}"),
            );
        }
        (!router.instances.is_empty()).then_some(router)
    }

    /// Creates one delivery for each distinct contact point.
    pub async fn route(&self, run: &Run, notice: &Notice, recipients: &Recipients) -> Result<Routed> {
        let Recipients { division, event_instance_id, contacts, read } = recipients;
        let key = self.key.get_or_try_init(|| ContactKey::load(run.platform())).await?;
        self.seen_types.record(run.platform(), &notice.notification_type).await?;
        let instance = match &self.instances[..] {
            [only] => Some(only),
            _ => self.routes.get(division).or(self.routes.get("*")),
        };
        let mut routed =
            Routed { deliveries: Vec::new(), markers: supersession::list_markers(&self.policy, notice), problem: None };
        for contact in contacts {
            match (self.channels.get(&contact.delivery_type), instance) {
                (Some(None), _) => {}
                (None, _) => {
                    let detail = "a contact's deliveryType is not in the DeliveryChannel lookup".into();
                    routed.problem = Some(("unknown-channel", detail));
                }
                (_, None) => {
                    routed.problem =
                        Some(("no-route", "the account's cisDivision is not in the DeliveryRouting lookup".into()))
                }
                (Some(&Some(channel)), Some(instance)) => {
                    let point = self.policy.normalise(channel, &contact.value);
                    let format_1_form = self.policy.find_format_1_form(channel, &contact.value);
                    let Notice { origin, message_id, revision, account_id, notification_type, .. } = notice;
                    let id = keys::delivery_id(
                        account_id,
                        [
                            origin,
                            message_id,
                            revision,
                            notification_type,
                            channel.name(),
                            format_1_form.as_ref().unwrap_or(&point),
                        ],
                    );
                    let point = key.hash(&point);
                    let is_same =
                        |other: &Delivery| other.id == id || (other.channel == channel && other.point == point);
                    if !routed.deliveries.iter().any(is_same) {
                        routed.deliveries.reserve_exact(1);
                        routed.deliveries.push(Delivery {
                            id,
                            instance: instance.clone(),
                            channel,
                            point,
                            event_instance_id: event_instance_id.clone(),
                            consent_read: *read,
                            notice: notice.clone(),
                            contact: contact.clone(),
                            slot: None,
                        });
                    }
                }
            }
        }
        Ok(routed)
    }

    /// Queues the deliveries for sending, and indexes their contact points for `tieline trace`.
    pub async fn pass_on(&self, run: &Run, routed: &[Routed]) -> Result<()> {
        let mut deliveries: Vec<&Delivery> = routed.iter().flat_map(|routed| &routed.deliveries).collect();
        let markers = supersession::store_markers(run.ledger(), routed.iter().flat_map(|routed| &routed.markers));
        tokio::try_join!(markers, index_contact_points(run.ledger(), &deliveries))?;
        // Sort by template, so that a queue message's deliveries can be sent in a single Responsys call.
        deliveries.sort_by_key(|delivery| (delivery.template(), &delivery.instance));
        let (urgent, bulk): (Vec<&Delivery>, _) =
            deliveries.into_iter().partition(|delivery| self.lane(&delivery.notice) == Priority::Urgent);
        let (urgent, bulk) =
            tokio::join!(run.queues().publish(SEND_URGENT, &urgent), run.queues().publish(SEND_BULK, &bulk));
        urgent.require_all().and(bulk.require_all())
    }

    fn lane(&self, notice: &Notice) -> Priority {
        let usual = if notice.origin == CCB { Priority::Bulk } else { Priority::Urgent };
        self.priorities.get(&notice.notification_type).copied().unwrap_or(usual)
    }
}

/// Stores the account of each contact point, unless it was stored within half the retention.
async fn index_contact_points(ledger: &Ledger, deliveries: &[&Delivery]) -> crate::ledger::Result<()> {
    let mut keys: Vec<Key> =
        deliveries.iter().map(|it| Key::new(keys::contact_point(&it.point), &it.notice.account_id)).collect();
    keys.sort_unstable();
    keys.dedup();
    let (now, mut writes) = (ledger.now(), Vec::new());
    for (item, key) in ledger.platform.state.get(&keys).await?.iter().zip(keys) {
        let written_second: Option<i64> = item.as_ref().map(stored::decode_item).transpose()?.flatten();
        if written_second.is_none_or(|second| second < (now - ledger.retention / 2).as_second()) {
            // The extra half keeps it for as long as a delivery that found it fresh.
            writes.push(stored::put(key, &now.as_second(), Condition::Always, Some(now + ledger.retention * 3 / 2)).0);
        }
    }
    Ok(ledger.platform.state.write(writes).await.map(drop)?)
}

impl Routed {
    /// Builds the notice's transition after its deliveries are queued. `keep` builds the parked payload from a detail.
    pub fn into_transition(
        self,
        mut entry: Entry<NoticeRecord>,
        keep: impl FnOnce(String) -> ParkedPayload,
    ) -> Transition<NoticeRecord> {
        for delivery in self.deliveries {
            if !entry.record.deliveries.contains(&delivery.id) {
                entry.record.deliveries.push(delivery.id);
            }
        }
        let passed = entry.record.deliveries.len();
        match self.problem {
            Some((cause, detail)) => entry.park(cause, keep(detail)),
            None if passed == 0 => entry.skip("no-preference"),
            None => entry.transition_to(Outcome::Done),
        }
        .passing(passed)
    }
}
