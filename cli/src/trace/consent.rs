//! Describes suppressions in a trace.

use std::collections::BTreeMap;

use anyhow::Result;
use tieline_shared::customer::DeliveryRecord;
use tieline_shared::customer::consent::{Cause, ConsentEvent, ConsentRecord};
use tieline_shared::ledger::{Entry, Outcome};
use tieline_shared::platform::State;

use super::Event;

/// Names who or what caused a consent event.
pub fn describe_cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Stop => "the customer's STOP",
        Cause::OptOut => "the customer's opt-out",
        Cause::Complaint => "the customer's complaint",
        Cause::OptIn => "the customer's opt-in",
        Cause::Operator | Cause::Removal | Cause::OptOutRemoval => "an operator",
    }
}

fn describe_event(event: &ConsentEvent) -> String {
    let action = match event.cause {
        Cause::OptIn => "consent given",
        Cause::Removal => "`suppress add` lifted",
        Cause::OptOutRemoval => "opt-outs lifted",
        _ => "suppressed",
    };
    let reason = event.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{action} by {}{reason}", describe_cause(event.cause))
}

/// Returns the consent history of the contact point whose keyed hash is `point`.
pub async fn list_events(state: &dyn State, point: &str) -> Result<Vec<Event>> {
    let ConsentRecord { masked, events } = ConsentRecord::read(state, point).await?;
    let convert = |event: &ConsentEvent| {
        let is_operators = matches!(event.cause, Cause::Operator | Cause::Removal | Cause::OptOutRemoval);
        let function = if is_operators { "suppress" } else { ced_dispatch::SPEC.name };
        let subject = format!("{masked} {}", event.notification_type.as_deref().unwrap_or("all types"));
        Event::plain(event.at, function, subject, Outcome::Done, describe_event(event))
    };
    Ok(events.iter().map(convert).collect())
}

/// Adds the suppression that was then in force to each of `events` that skipped one of `deliveries` as suppressed.
pub async fn explain_skips(
    state: &dyn State,
    deliveries: &BTreeMap<String, Entry<DeliveryRecord>>,
    events: &mut [Event],
) -> Result<()> {
    for event in events.iter_mut().filter(|event| event.outcome == Outcome::Skipped("suppressed".into())) {
        let Some(Entry { record: delivery, .. }) = deliveries.get(&event.delivery) else { continue };
        let mut record = ConsentRecord::read(state, &delivery.point).await?;
        record.events.retain(|consent_event| consent_event.recorded_at.as_millisecond() <= event.at.as_millisecond());
        if let Some(suppression) = record.find_suppression(&delivery.kind) {
            event.what =
                format!("skipped: {} at {}", describe_event(suppression), suppression.at.strftime("%F %T UTC"));
        }
    }
    Ok(())
}
