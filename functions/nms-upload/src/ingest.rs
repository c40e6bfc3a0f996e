//! Enters the notices of NMS messages in the ledger, and queues them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use tieline_shared::customer::{LINK, NMS, NOTICES, Notice, SourceRecord, keys, source_index};
use tieline_shared::formats::Malformed;
use tieline_shared::ledger::parked::ParkedPayload;
use tieline_shared::ledger::{Batch, CounterSpec, Entry, Outcome, TransitionResult, id};
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Result, Run, RunError};

use crate::NAME;
use crate::message::{MessageParser, Read};
use crate::table::Row;

/// One message from NMS.
pub struct Upload {
    pub notices: Vec<Notice>,
    /// The content hash and the payload of a row that cannot be read whole.
    malformed: Option<(String, ParkedPayload)>,
}

/// The result of ingesting one message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IngestResult {
    Stored,
    Repeat,
    /// It reuses the ids of other content; that notice is parked.
    Conflict,
    Malformed,
    NotStored,
}

impl Upload {
    /// Parses `row`. Its readable customers are notified even if others are malformed.
    pub fn of_row(parser: &MessageParser, row: Row) -> Self {
        let id = row.id.to_string();
        let Read { notices, error } = parser.message(&row.text, Some(&id), row.inserted);
        Self {
            notices,
            malformed: error.map(|error| (hash_text(&row), ParkedPayload::new(&id, error.to_string(), &row))),
        }
    }

    /// A push is taken whole or not at all, because its sender can correct it.
    pub fn of_push(
        parser: &MessageParser,
        text: &str,
        violation_id: Option<String>,
        now: Timestamp,
    ) -> Result<Vec<Self>, Malformed> {
        let mut by_id: BTreeMap<String, Vec<Notice>> = BTreeMap::new();
        for notice in parser.message(text, violation_id.as_deref().map(str::trim), now).whole()? {
            by_id.entry(notice.message_id.clone()).or_default().push(notice);
        }
        Ok(by_id.into_values().map(|notices| Self { notices, malformed: None }).collect())
    }
}

pub fn hash_text(row: &Row) -> String {
    id::digest(16, [&row.text])
}

/// The key of a malformed row. Rows that share an id differ by their content.
pub fn get_malformed_key(id: &str, content: &str) -> Key {
    Key::new(keys::source(id), format!("{NMS}/{content}"))
}

/// Ends the entries of replayed `rows`, which are counted again when they are read again.
pub async fn finish_replayed(run: &Run, rows: &[(String, String)]) -> Result<()> {
    let get_keys = |(id, content): &(String, String)| [Key::new(keys::source(id), NMS), get_malformed_key(id, content)];
    let keys: Vec<Key> = rows.iter().flat_map(get_keys).collect::<BTreeSet<_>>().into_iter().collect();
    let entries = Entry::<SourceRecord>::read(&*run.platform().state, &keys).await?.into_iter().flatten();
    let replayed = entries
        .filter(|entry| *entry.outcome() == Outcome::Waiting)
        .map(|entry| entry.transition_to(Outcome::REPLAYED));
    Ok(Batch::record(run.ledger(), &CounterSpec::of(NAME), replayed.collect()).await.map(drop)?)
}

/// A notice, and the index of its message.
struct IncomingNotice {
    notice: Notice,
    upload_index: usize,
    /// Whether its message counts as done when this notice is first entered.
    counts_message: bool,
}

/// Returns the result of each upload, and why any was not stored.
pub async fn ingest(run: &Run, uploads: Vec<Upload>) -> Result<(Vec<IngestResult>, Option<RunError>)> {
    let (mut results, mut notices, mut malformed) = (Vec::with_capacity(uploads.len()), Vec::new(), BTreeMap::new());
    for (upload_index, upload) in uploads.into_iter().enumerate() {
        let is_readable = upload.malformed.is_none();
        results.push(if is_readable { IngestResult::Repeat } else { IngestResult::Malformed });
        if let Some((content, payload)) = upload.malformed {
            let record = SourceRecord { accounts: Vec::new(), content };
            malformed.insert(get_malformed_key(&payload.subject, &record.content), (record, payload));
        }
        let wrap = |(index, notice)| IncomingNotice { notice, upload_index, counts_message: is_readable && index == 0 };
        notices.extend(upload.notices.into_iter().enumerate().map(wrap));
    }
    source_index::store(run.ledger(), notices.iter().map(|incoming| &incoming.notice)).await?;
    let (upload_indexes, notices) = enter_notices(run, notices, &mut results).await?;
    let published = run.queues().publish(LINK, &notices).await;
    for (upload_index, _) in upload_indexes.into_iter().zip(published.accepted).filter(|(_, is_accepted)| !is_accepted)
    {
        results[upload_index] = IngestResult::NotStored;
    }
    // A row that is flagged `E` is always parked too, even if it was discarded before.
    let (entries, payloads): (Vec<_>, Vec<_>) =
        malformed.into_iter().map(|(key, (record, payload))| (Entry::new(key, record), payload)).unzip();
    let entries = Entry::read_or(&*run.platform().state, entries).await?;
    let parked = entries.into_iter().zip(payloads).map(|(entry, payload)| entry.park("malformed", payload));
    Batch::record(run.ledger(), &CounterSpec::of(NAME), parked.collect()).await?;
    Ok((results, published.error))
}

/// Gives each notice its entry. Returns those that still wait to be linked, with their upload indexes.
async fn enter_notices(
    run: &Run,
    mut notices: Vec<IncomingNotice>,
    results: &mut [IngestResult],
) -> Result<(Vec<usize>, Vec<Notice>)> {
    let mut waiting = (Vec::with_capacity(notices.len()), Vec::with_capacity(notices.len()));
    // A notice whose key has other content is entered in a second round, as a revision.
    while !notices.is_empty() {
        let (mut transitions, mut round, mut first_indexes) =
            (Vec::new(), Vec::new(), HashMap::with_capacity(notices.len()));
        for incoming in std::mem::take(&mut notices) {
            let (notice, record) = (&incoming.notice, incoming.notice.record(""));
            let (content, entry) = (record.content.clone(), Entry::new(notice.key(), record));
            let index = *first_indexes.entry(entry.key.clone()).or_insert(transitions.len());
            let is_first = index == transitions.len();
            if is_first {
                let transition = if notice.revision.is_empty() {
                    entry.transition_to(Outcome::Waiting)
                } else {
                    let payload =
                        ParkedPayload::new(&notice.message_id, "its message id came before with other content", notice);
                    entry.park("conflict", ParkedPayload { queue: Some(LINK.into()), ..payload })
                };
                transitions.push(transition.completing(incoming.counts_message.then_some(NAME)));
            }
            round.push((incoming, content, index, is_first));
        }
        let entered = Batch::record(run.ledger(), &NOTICES, transitions).await?;
        for (mut incoming, content, index, is_first) in round {
            let result = &mut results[incoming.upload_index];
            let (entry, is_new) = match &entered[index] {
                TransitionResult::Applied(entry) => (Some(entry), is_first),
                TransitionResult::Conflict(entry) => (entry.as_ref(), false),
            };
            if is_new && *result == IngestResult::Repeat {
                *result = IngestResult::Stored;
            }
            if !incoming.notice.revision.is_empty() {
                if is_new && *result == IngestResult::Stored {
                    *result = IngestResult::Conflict;
                }
            } else if entry.is_some_and(|entry| entry.record.content != content) {
                incoming.notice.revision = content;
                notices.push(incoming);
            } else if is_first && entry.is_none_or(|entry| *entry.outcome() == Outcome::Waiting) {
                incoming.notice.slot = entry.and_then(Entry::slot);
                waiting.0.push(incoming.upload_index);
                waiting.1.push(incoming.notice);
            }
        }
    }
    Ok(waiting)
}
