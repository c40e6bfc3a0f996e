//! Which delivery a row is about.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tieline_shared::customer::ced::{Captured, CedRow, Event};
use tieline_shared::customer::pending::PendingRow;
use tieline_shared::customer::{Channel, Policy, keys};
use tieline_shared::formats::text::parse_boolean;
use tieline_shared::formats::time;
use tieline_shared::io::inbox::{Row, RowOutcome};
use tieline_shared::ledger::id;
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Result, Run};

use crate::Record;
use crate::bounces::BounceIndex;

/// CCB's limit on `externalCCId`.
const MAX_ID_BYTES: usize = 120;

/// An event of one delivery, ours or OIC's.
pub struct Update<'a> {
    pub id: String,
    pub key: Key,
    pub event: Event,
    pub at: Timestamp,
    pub record: &'a Record,
}

impl<'a> Update<'a> {
    fn new(id: &str, event: Event, at: Timestamp, record: &'a Record) -> Result<Self, RowOutcome> {
        let is_id = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
        if id.len() > MAX_ID_BYTES || !id.starts_with(|c: char| c.is_ascii_alphanumeric()) || !id.chars().all(is_id) {
            return Err(RowOutcome::Parked("bad-id", "its message id is empty or malformed".into()));
        }
        // An id that cannot be one of ours still needs a place to remember its status.
        let key =
            keys::delivery(id).or_else(|| keys::delivery(&id::digest(32, [id]))).unwrap_or_else(|| Key::new(id, id));
        Ok(Self { id: id.to_owned(), key, event, at: time::truncate_to_second(at), record })
    }
}

/// For each row its update, or else its outcome.
pub async fn identify<'a>(
    run: &Run,
    policy: &Policy,
    bounce_index: &BounceIndex,
    rows: &'a [Row<Record>],
) -> Result<Vec<Result<Update<'a>, RowOutcome>>> {
    let bounces: Vec<&CedRow> = rows.iter().filter_map(|row| get_anonymous_row(&row.record)).collect();
    let mut found = bounce_index
        .find_deliveries(run, policy, rows.first().map_or("", |row| &row.file), &bounces)
        .await?
        .into_iter();
    let update = |Row { record, .. }: &'a Row<Record>| match record {
        Record::Pending(row) => of_pending(run, row, record),
        Record::Ced(_, event, row) => {
            let bounced = get_anonymous_row(record).map(|_| found.next().flatten());
            of_export(*event, row, bounced, record)
        }
    };
    Ok(rows.iter().map(update).collect())
}

fn of_pending<'a>(run: &Run, row: &PendingRow, record: &'a Record) -> Result<Update<'a>, RowOutcome> {
    if parse_boolean(&row.contact_needed) == Some(false) {
        return Err(RowOutcome::Skipped("no-contact-needed"));
    }
    Update::new(&row.id, Event::Pending, time::instant(&row.accepted_at, &TimeZone::UTC).unwrap_or(run.now()), record)
}

fn of_export<'a>(
    event: Event,
    row: &CedRow,
    bounced: Option<Option<String>>,
    record: &'a Record,
) -> Result<Update<'a>, RowOutcome> {
    if !row.misfit.is_empty() {
        return Err(RowOutcome::Parked("bad-row", "it has more values than the header has columns".into()));
    }
    let at = match &row.captured {
        Captured::At(at) => *at,
        Captured::Unreadable { cause, .. } => {
            return Err(RowOutcome::Parked("bad-row", format!("EVENT_CAPTURED_DT {cause}")));
        }
    };
    match (bounced, row.split_customer_id()) {
        (Some(Some(id)), _) => Update::new(&id, event, at, record),
        (Some(None), _) => Err(RowOutcome::Parked("bad-id", "no delivery has its address and RIID".into())),
        (None, Some([id, ..])) => Update::new(id, event, at, record),
        (None, None) => {
            Err(RowOutcome::Parked("bad-id", "CUSTOMER_ID is not messageId|ccId|notificationType|personId".into()))
        }
    }
}

/// Returns a row that must be matched by its address: Responsys leaves `CUSTOMER_ID` out of bounces, and may leave it
/// out of SMS receipts.
fn get_anonymous_row(record: &Record) -> Option<&CedRow> {
    match record {
        Record::Ced(_, Event::Bounce, row) | Record::Ced(Channel::Sms, Event::Delivered | Event::Fail, row) => {
            row.customer_id.is_empty().then_some(row)
        }
        _ => None,
    }
}
