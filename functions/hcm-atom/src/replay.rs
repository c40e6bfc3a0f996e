//! Entries that cannot be read are parked whole, and can be tried again.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tieline_shared::formats::Malformed;
use tieline_shared::io::output;
use tieline_shared::ledger::parked::ParkedPayload;
use tieline_shared::ledger::{self, Batch, CounterSpec, Outcome, Transition, stored};
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Result, Run};

use crate::entry::Entry;
use crate::position;
use crate::settings::Feed;
use crate::{HcmAtom, SPEC, feed_reader, merge};

pub const COUNTER_SPEC: CounterSpec = CounterSpec::of(SPEC.name);

#[derive(Serialize, Deserialize)]
struct UnreadableEntry {
    feed: String,
    entry: Entry,
}

impl UnreadableEntry {
    fn key(&self) -> Key {
        Key::new(format!("atom-entry/{}", self.entry.change_id()), &self.feed)
    }

    fn park(&self, record: ledger::Entry<()>, cause: &Malformed) -> Transition<()> {
        record.park(
            "unreadable",
            ParkedPayload::new(self.entry.change_id(), format!("feed {}: {cause}", self.feed), self),
        )
    }
}

pub fn park(feed: &Feed, entry: Entry, cause: &Malformed) -> Transition<()> {
    let unreadable = UnreadableEntry { feed: feed.name.clone(), entry };
    unreadable.park(ledger::Entry::new(unreadable.key(), ()), cause)
}

/// Resends parked requests, and reads parked entries again. The caller must hold the flow's lease.
pub async fn replay(flow: &HcmAtom, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
    let (mut requests, mut changes, mut transitions) = (Vec::new(), Vec::new(), Vec::new());
    for input in inputs {
        if let Some(request) = output::parse_parked_request(&input) {
            requests.push(request);
            continue;
        }
        let parked: UnreadableEntry = stored::from_raw(&input)?;
        let feed = flow.feed(&parked.feed)?;
        let Some(record) = ledger::Entry::read(&*run.platform().state, &[parked.key()]).await?.remove(0) else {
            continue;
        };
        transitions.push(match feed_reader::parse_change(run, feed, &parked.entry) {
            Err(cause) => parked.park(record, &cause),
            Ok(change) => {
                changes.extend(feed_reader::prepare(run, &flow.pod, feed, vec![change]).await?);
                record.transition_to(Outcome::Done)
            }
        });
    }
    changes.sort_by_key(|change| (change.released_at, change.recorded_at));
    let mut checkpoint = position::read_checkpoint(run).await?;
    flow.destination.output_writer.replay(run, &mut checkpoint, requests).await?;
    flow.destination.send_replayed(run, &mut checkpoint, merge::STREAM, changes).await?;
    Batch::record(run.ledger(), &COUNTER_SPEC, transitions).await?;
    checkpoint.position.take_failure()
}
