//! What the ledger knows of one account, contact point, message or delivery. Every look-up is by key.

mod consent;
mod others;

use std::collections::{BTreeMap, BTreeSet};
use tieline_shared::customer::NMS;
use tieline_shared::customer::source_index;
use tieline_shared::platform::State;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use tieline_shared::customer::{
    CCB, Channel, ContactKey, DeliveryRecord, NoticeRecord, Policy, SourceRecord, ced, keys,
};
use tieline_shared::ledger::{Entry, Outcome, OutcomeChange, parked};
use tieline_shared::platform::{Item, Range};
use tieline_shared::runtime::settings::SettingsReader;

use crate::output::counted;
use crate::site::Site;

pub use consent::describe_cause;

const READS_AT_ONCE: usize = 32;

/// One thing that happened.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    /// When.
    pub at: Timestamp,
    /// The function that did it.
    pub function: String,
    /// The account, where there is one.
    pub account: String,
    /// The message's origin, id and type.
    pub message: String,
    /// The delivery's id, where there is one.
    pub delivery: String,
    /// Where the record then stood.
    pub outcome: Outcome,
    /// The same in words.
    pub what: String,
}

impl Event {
    fn plain(at: Timestamp, function: &str, message: String, outcome: Outcome, what: String) -> Self {
        Self { at, function: function.into(), account: String::new(), message, delivery: String::new(), outcome, what }
    }
}

/// Which of an account's records the id means.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Account(String),
    Source(String),
    Point(String),
    Delivery(String),
}

/// Everything that `id` can mean, oldest first.
pub async fn collect_trace_events(site: &Site, id: &str) -> Result<Vec<Event>> {
    let id = id.trim();
    ensure!(id.len() <= 500, "ID is {} bytes long; the maximum is 500", id.len());
    let (mut events, others) = tokio::try_join!(of_notices(site, id), others::collect_trace_events(site, id))?;
    events.extend(others);
    events.sort_by_key(|event| event.at);
    Ok(events)
}

async fn of_notices(site: &Site, id: &str) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    let mut scopes: BTreeMap<String, BTreeSet<Scope>> = BTreeMap::new();
    let mut look = |partition: String, scope: Scope| scopes.entry(partition).or_default().extend([scope]);
    look(keys::account(id), Scope::Account(id.to_owned()));
    if let Some(key) = keys::delivery(id.split('|').next().unwrap_or(id)) {
        look(key.partition.clone(), Scope::Delivery(keys::format_delivery_id(&key)));
    }
    let state = &*site.platform.state;
    let source_accounts = BTreeSet::from_iter(source_index::find_accounts(state, id).await?);
    for account in &source_accounts {
        look(keys::account(account), Scope::Source(id.to_owned()));
    }
    for source in Entry::<SourceRecord>::from_items(state, items(site, keys::source(id)).await?).await? {
        source.record.accounts.iter().for_each(|account| look(keys::account(account), Scope::Source(id.to_owned())));
        events.extend(source.changes.iter().map(|step| source_event(id, &source, step)));
    }
    let mut consent_events = Vec::new();
    if let Some(key) = ContactKey::read_verified(&site.platform).await? {
        let points = Policy::read(&SettingsReader::new(&site.config)).hash_contact_point(&key, Channel::infer(id), id);
        for point in points.iter() {
            for item in items(site, keys::contact_point(point)).await? {
                look(keys::account(&item.key.sort), Scope::Point(point.into()));
            }
        }
        consent_events = consent::list_events(state, &points.current).await?;
    }
    let accounts = stream::iter(scopes)
        .map(|(partition, scopes)| async move { account_events(state, items(site, partition).await?, &scopes).await });
    let of_accounts = accounts.buffered(READS_AT_ONCE).try_concat().await?;
    // A readable message has no entry of its own, except in format 1.
    let message = format!("{NMS} {id}");
    let has_entry = events.iter().any(|event| event.outcome == Outcome::Done);
    if !has_entry && of_accounts.iter().any(|event| event.message.starts_with(&format!("{message} "))) {
        let what = describe_receipt(source_accounts.len());
        events.push(Event::plain(Timestamp::MAX, "nms-upload", message, Outcome::Done, what));
    }
    // The message precedes its notices.
    if let Some(taken) = events.iter_mut().find(|event| event.outcome == Outcome::Done) {
        let prefix = format!("{} ", taken.message);
        let notices = of_accounts.iter().filter(|event| event.message.starts_with(&prefix));
        taken.at = notices.map(|event| event.at).fold(taken.at, Timestamp::min);
    }
    events.extend(consent_events.into_iter().chain(of_accounts));
    Ok(events)
}

async fn items(site: &Site, partition: String) -> Result<Vec<Item>> {
    Ok(site.platform.state.range(Range::of(partition)).await?)
}

async fn account_events(state: &dyn State, items: Vec<Item>, scopes: &BTreeSet<Scope>) -> Result<Vec<Event>> {
    let select = |prefix| items.iter().filter(|item| item.key.sort.starts_with(prefix)).cloned().collect();
    let notices = Entry::<NoticeRecord>::from_items(state, select(keys::NOTICE)).await?;
    let deliveries = Entry::<DeliveryRecord>::from_items(state, select(keys::DELIVERY)).await?.into_iter();
    let deliveries: BTreeMap<_, _> = deliveries.map(|entry| (keys::format_delivery_id(&entry.key), entry)).collect();
    let is_meant = |notice: &NoticeRecord, delivery: Option<&String>| {
        scopes.iter().any(|scope| match scope {
            Scope::Account(account) => notice.account == *account,
            Scope::Source(source) => notice.source == *source,
            Scope::Delivery(id) => delivery == Some(id),
            // A delivery that is still in its queue may be to any of the account's contacts.
            Scope::Point(point) => {
                delivery.is_some_and(|id| deliveries.get(id).is_none_or(|entry| entry.record.point == *point))
            }
        })
    };
    let mut events = Vec::new();
    // OIC sent these, and only their results came by here.
    for (id, entry) in deliveries
        .iter()
        .filter(|(id, entry)| entry.changes.is_empty() && scopes.contains(&Scope::Delivery(id.to_string())))
    {
        let unknown = Event::plain(Timestamp::MIN, "", "sent by OIC".into(), Outcome::Done, String::new());
        events.extend(delivery_events(entry, &Event { delivery: id.clone(), ..unknown }));
    }
    for notice in &notices {
        let NoticeRecord { account, origin, source, kind, .. } = &notice.record;
        let is_of_notice = |record: &DeliveryRecord| {
            (&record.account, &record.origin, &record.source, &record.kind) == (account, origin, source, kind)
        };
        let stored_ids = deliveries.iter().filter(|(_, entry)| is_of_notice(&entry.record)).map(|(id, _)| id);
        let ids: BTreeSet<&String> = stored_ids.chain(&notice.record.deliveries).collect();
        // A delivery has no entry while it is in its queue.
        let passed_count = notice.changes.last().map_or(0, |change| change.passed as usize);
        let queued_count = passed_count.saturating_sub(ids.len());
        let is_queued_meant = is_meant(&notice.record, Some(&String::new()));
        let queued_ids = vec![String::new(); if is_queued_meant { queued_count } else { 0 }];
        let meant: Vec<&String> =
            ids.into_iter().filter(|id| is_meant(&notice.record, Some(id))).chain(&queued_ids).collect();
        if meant.is_empty() && !is_meant(&notice.record, None) {
            continue;
        }
        let told: Vec<Event> =
            notice.changes.iter().enumerate().map(|(index, step)| notice_event(notice, index, step)).collect();
        let Some(last) = told.last().cloned() else { continue };
        events.extend(told);
        for id in meant {
            let queued = Event {
                function: "responsys-send".into(),
                delivery: id.clone(),
                outcome: Outcome::Waiting,
                ..last.clone()
            };
            let steps = deliveries.get(id).map(|entry| delivery_events(entry, &queued)).unwrap_or_default();
            events.extend(if steps.is_empty() {
                vec![Event { what: "waiting to be sent".into(), ..queued }]
            } else {
                steps
            });
        }
    }
    consent::explain_skips(state, &deliveries, &mut events).await?;
    Ok(events)
}

fn in_words<T>(entry: &Entry<T>, outcome: &Outcome, done: impl FnOnce() -> String) -> String {
    let shelved = parked::get_id(&entry.key);
    match outcome {
        Outcome::Done => done(),
        Outcome::Waiting => "given back to its flow".into(),
        Outcome::Skipped(reason) => format!("skipped: {}", reason.replace('-', " ")),
        Outcome::Parked(cause) => format!("parked as {shelved}: {}", cause.replace('-', " ")),
        Outcome::Unknown => format!("sent without an answer, so it may have arrived; kept as {shelved}"),
    }
}

fn source_event(id: &str, source: &Entry<SourceRecord>, step: &OutcomeChange) -> Event {
    Event {
        at: step.at,
        function: "nms-upload".into(),
        account: String::new(),
        message: format!("NMS {id}"),
        delivery: String::new(),
        outcome: step.outcome.clone(),
        what: in_words(source, &step.outcome, || describe_receipt(source.record.accounts.len())),
    }
}

fn describe_receipt(account_count: usize) -> String {
    format!("taken from NMS, naming {}", counted(account_count, "account"))
}

fn notice_event(notice: &Entry<NoticeRecord>, index: usize, step: &OutcomeChange) -> Event {
    let NoticeRecord { account, origin, source, kind, .. } = &notice.record;
    let is_receipt = index == 0 && step.outcome == Outcome::Waiting;
    let (function, verb) = match origin == CCB {
        true => ("ccb-upload", "received for"),
        false => (if is_receipt { "nms-upload" } else { "link-channels" }, "linked to"),
    };
    Event {
        at: step.at,
        function: function.into(),
        account: account.clone(),
        message: format!("{origin} {source} {kind}"),
        delivery: String::new(),
        outcome: step.outcome.clone(),
        what: if is_receipt {
            "received".into()
        } else {
            in_words(notice, &step.outcome, || format!("{verb} {}", counted(step.passed, "contact")))
        },
    }
}

fn delivery_events(entry: &Entry<DeliveryRecord>, queued: &Event) -> Vec<Event> {
    let DeliveryRecord { channel, instance, recipient, .. } = &entry.record;
    let recipient = entry.external_id.or(*recipient);
    let accepted = || {
        format!(
            "{channel} accepted by {instance}{}",
            recipient.map(|id| format!(", recipient {id}")).unwrap_or_default()
        )
    };
    let event = |(index, step): (usize, &OutcomeChange)| {
        let what = match (index, &step.outcome) {
            (0, Outcome::Waiting) => format!("{channel} taken up for {instance}"),
            (_, outcome) => in_words(entry, outcome, accepted),
        };
        // The sender can be quicker than the bookkeeping of the flow before it.
        Event { at: step.at.max(queued.at), outcome: step.outcome.clone(), what, ..queued.clone() }
    };
    let mut events: Vec<Event> = entry.changes.iter().enumerate().map(event).collect();
    let last = events.last().cloned().unwrap_or(queued.clone());
    let result = match (&entry.record.contact, entry.outcome()) {
        (Some(status), _) if status.event == ced::Event::Pending => {
            Some((status.at, "CCB has a pending contact; Responsys has not reported yet".into()))
        }
        (Some(status), _) => {
            Some((status.at, format!("Responsys reported {}, and CCB's contact says so", status.event.names()[1])))
        }
        (None, Outcome::Done) if entry.record.unrecorded => {
            Some((last.at, "no contact in CCB is wanted for it".into()))
        }
        (None, _) => None,
    };
    events.extend(result.map(|(at, what)| Event {
        at: at.max(last.at),
        function: "customer-contact".into(),
        what,
        ..last
    }));
    events
}
