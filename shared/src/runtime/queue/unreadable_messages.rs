//! Parks whole queue messages: those that no flow can parse, and dead letters.

use std::collections::BTreeMap;

use super::QueueClient;
use crate::ledger::lease::LEASE_DURATION;
use crate::ledger::parked::{ParkedPayload, UNREADABLE_PREFIX};
use crate::ledger::{Batch, CounterSpec, Entry, id};
use crate::platform::{Handle, Key, get_dead_letter_queue};
use crate::runtime::Result;

impl QueueClient<'_> {
    pub(super) async fn park_messages(
        self,
        flow: &str,
        cause: &'static str,
        payloads: Vec<ParkedPayload>,
    ) -> Result<()> {
        let get_key = |payload: &ParkedPayload| {
            Key::new(format!("{UNREADABLE_PREFIX}{}", id::digest(32, [payload.input.get()])), flow)
        };
        let by_key: BTreeMap<Key, ParkedPayload> =
            payloads.into_iter().map(|payload| (get_key(&payload), payload)).collect();
        let new_entries = by_key.keys().map(|key| Entry::new(key.clone(), ())).collect();
        let entries = Entry::read_or(&*self.run.platform().state, new_entries).await?;
        let transitions =
            entries.into_iter().zip(by_key.into_values()).map(|(entry, payload)| entry.park(cause, payload));
        let counter = CounterSpec { flow: flow.to_owned().into(), ..CounterSpec::default() };
        Batch::record(self.run.ledger(), &counter, transitions.collect()).await?;
        Ok(())
    }

    /// Parks the dead letters of `queue` under the name of its consumer, `flow`.
    pub async fn park_dead_letters(self, queue: &str, flow: &str) -> Result<()> {
        let (queues, dead_letter_queue) = (&self.run.platform().queues, get_dead_letter_queue(queue));
        while !self.run.should_stop() && queues.depth(&dead_letter_queue).await?.visible > 0 {
            let messages = queues.receive(&dead_letter_queue, 50, LEASE_DURATION).await?;
            if messages.is_empty() {
                break;
            }
            let build_payload = |body| ParkedPayload {
                queue: Some(queue.into()),
                ..ParkedPayload::new(queue, "its worker crashed on every delivery; see the log", body)
            };
            self.park_messages(
                flow,
                "dead-letter",
                messages.iter().map(|message| build_payload(&message.body)).collect(),
            )
            .await?;
            queues
                .delete(
                    &dead_letter_queue,
                    &messages.into_iter().map(|message| message.handle).collect::<Vec<Handle>>(),
                )
                .await?;
        }
        Ok(())
    }
}
