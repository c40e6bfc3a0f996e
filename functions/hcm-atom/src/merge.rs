//! Merges the feeds into one stream, in order of time.
//!
//! An entry leaves only when every other feed has buffered a later one or has been read to the end. A feed that fails
//! leaves the merge, so that it delays no other; its entries are then marked as stale if they were overtaken.

use tieline_shared::hr::change::Change;
use tieline_shared::ledger::Counts;
use tieline_shared::runtime::{Result, Run, RunError};

use crate::HcmAtom;
use crate::feed_reader::FeedReader;
use crate::position::StreamCheckpoint;
use crate::settings::Feed;

/// The prefix of the output files' names.
pub const STREAM: &str = "atom";

/// The checkpoint holds the ids of one batch, so this bounds its size.
const MAX_BATCH_ENTRIES: usize = 1000;
const MAX_BATCH_BYTES: usize = 4 << 20;

/// Delivers the new entries of all feeds. Adds each feed that fails to `failures`.
pub async fn merge_feeds<'a>(
    flow: &'a HcmAtom,
    run: &'a Run,
    checkpoint: &mut StreamCheckpoint,
    failures: &mut Vec<(&'a Feed, RunError)>,
) -> Result<()> {
    let (mut readers, horizon) = (Vec::new(), run.now());
    for feed in &flow.feeds {
        match FeedReader::resume(&flow.pod, feed, run, checkpoint, horizon).await {
            Ok(reader) => readers.push(reader),
            Err(error) => failures.push((feed, error)),
        }
    }
    let (destination, mut is_finished) = (&flow.destination, false);
    while !is_finished && !run.should_stop() && destination.output_writer.flush(run, checkpoint).await? {
        for reader in &mut readers {
            reader.mark_delivered().await?;
        }
        for mut reader in std::mem::take(&mut readers) {
            let result = if reader.needs_page() { reader.read_page().await } else { Ok(()) };
            match result {
                Ok(()) => readers.push(reader),
                Err(error) => {
                    failures.push((reader.feed, error));
                    checkpoint.position.source.feeds.insert(reader.feed.name.clone(), reader.position);
                }
            }
        }
        let changes;
        (changes, is_finished) = take_changes(&mut readers, checkpoint);
        let positions = readers.iter().map(|reader| (reader.feed.name.clone(), reader.position.clone()));
        checkpoint.position.source.feeds.extend(positions);
        let batch = destination.build_batch(run, STREAM, checkpoint.position.batches, changes).await?;
        is_finished |= !destination.output_writer.send(run, checkpoint, batch, Counts::default()).await?;
    }
    Ok(())
}

/// Takes buffered entries in order, until a feed needs its next page. Also returns whether the run is finished.
fn take_changes(readers: &mut [FeedReader], checkpoint: &mut StreamCheckpoint) -> (Vec<Change>, bool) {
    let (mut changes, mut entry_count, mut byte_count) = (Vec::new(), 0, 0);
    let newest_sent = &mut checkpoint.position.source.newest_sent;
    while entry_count < MAX_BATCH_ENTRIES && byte_count < MAX_BATCH_BYTES && !readers.iter().any(FeedReader::needs_page)
    {
        // A feed that has reached `max_entries` stops the others, unless it was already behind them.
        let candidates = readers.iter_mut().filter_map(|reader| {
            let sort_key = reader.buffer.front()?.sort_key;
            (reader.remaining_entries > 0 || Some(sort_key.0) >= *newest_sent).then_some((sort_key, reader))
        });
        let earliest = candidates.min_by_key(|(sort_key, _)| *sort_key).map(|(_, reader)| reader);
        let Some(entry) = earliest.filter(|reader| reader.remaining_entries > 0).and_then(FeedReader::take_entry)
        else {
            return (changes, true);
        };
        *newest_sent = Some(entry.sort_key.0).max(*newest_sent);
        (entry_count, byte_count) = (entry_count + 1, byte_count + entry.byte_count);
        changes.extend(entry.change);
    }
    (changes, false)
}
