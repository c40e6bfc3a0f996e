//! Replays and discards parked records. A record leaves the parked store last, so a crash loses none.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::value::RawValue;

use super::{DiscardHandler, ReplayHandler, Result, Run, RunError, queue};
use crate::ledger::{parked, stored};

/// Returns the records with `ids` to their queue or to `handler`. Returns how many were replayed.
pub(super) async fn replay(run: &Run, handler: Option<&dyn ReplayHandler>, ids: &[String]) -> Result<usize> {
    let records = parked::find(run.platform(), run.flow(), ids).await?;
    let reopened = parked::reopen(run.ledger(), records.clone()).await?;
    let mut by_queue: BTreeMap<Option<&str>, Vec<Box<RawValue>>> = BTreeMap::new();
    for record in &reopened {
        by_queue.entry(record.queue.as_deref()).or_default().push(record.input(run.platform()).await?);
    }
    for (queue, inputs) in by_queue {
        match (queue, handler) {
            (Some(queue), _) => {
                // A JSON string is a whole message body, which is sent unchanged.
                let (messages, records): (Vec<_>, Vec<_>) =
                    inputs.into_iter().partition(|input| input.get().starts_with('"'));
                let bodies = messages.iter().map(|message| stored::from_raw(message)).collect::<Result<_, _>>()?;
                run.platform()
                    .queues
                    .send(queue, bodies, Duration::ZERO)
                    .await
                    .into_iter()
                    .collect::<Result<(), _>>()?;
                run.queues().publish_with(queue, Default::default(), &records).await.require_all()?;
            }
            (None, Some(handler)) => handler.replay(run, inputs).await?,
            (None, None) => return Err(RunError::Unsupported { function: run.flow(), operation: "replay" }),
        }
    }
    parked::remove(run.platform(), &records).await?;
    Ok(reopened.len())
}

/// Skips the records with `ids` permanently. Returns how many were discarded.
pub(super) async fn discard(run: &Run, handler: Option<&dyn DiscardHandler>, ids: &[String]) -> Result<usize> {
    let records = parked::find(run.platform(), run.flow(), ids).await?;
    let discarded_count = parked::skip(run.ledger(), records.clone(), parked::DISCARDED).await?;
    if let Some(handler) = handler {
        let mut inputs = Vec::new();
        for record in &records {
            match record.queue {
                None => inputs.push(record.input(run.platform()).await?),
                Some(_) if record.is_container() => {
                    inputs.extend(queue::unpack_records(&record.input(run.platform()).await?))
                }
                Some(_) => {}
            }
        }
        handler.discard(run, inputs).await?;
    }
    parked::remove(run.platform(), &records).await?;
    Ok(discarded_count)
}
