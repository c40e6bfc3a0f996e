//! Applies opt-out, opt-in and complaint exports to the do-not-contact list.
//!
//! They are read here and not queued for `customer-contact`, so that neither a CCB outage nor a large export delays them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tieline_shared::customer::ced::{self, Captured, CedRow, CedSettings};
use tieline_shared::customer::consent::{self, Cause, ConsentChange, ConsentEvent};
use tieline_shared::customer::{Channel, ContactKey, DeliveryRecord, Policy, keys, mask_contact};
use tieline_shared::formats::Malformed;
use tieline_shared::io::inbox::{self, Applied, FileRejection, Handler, Reader, Row, RowOutcome, Sink, Source};
use tieline_shared::ledger::Entry;
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Result, Run};
use tokio::sync::OnceCell;

/// How far an event time may be ahead of the clock, as it is in an export in another time zone.
const MAX_CLOCK_SKEW: Duration = Duration::from_hours(24);
const MAX_TYPE_BYTES: usize = 64;
/// The end of the address of a control profile, which `responsys-send` merges as opted out.
const CONTROL_ADDRESS_SUFFIX: &str = "@tieline.invalid";

/// A row, with the kind that its file's name states.
#[derive(Serialize, Deserialize)]
pub struct ConsentRow {
    channel: Channel,
    cause: Cause,
    row: CedRow,
}

pub struct ConsentHandler {
    settings: Arc<CedSettings>,
    policy: Policy,
    key: OnceCell<ContactKey>,
    /// The ids of the exports without a `.cnt` that this process has read.
    previewed_ids: Mutex<HashSet<String>>,
}

/// Returns the channel and cause of the export `file_name`, if it changes consent.
pub fn parse_kind(file_name: &str) -> Option<(Channel, Cause)> {
    ced::parse_consent_kind(&ced::parse_name(file_name)?.1)
}

impl ConsentHandler {
    pub fn new(settings: Arc<CedSettings>, policy: Policy) -> Self {
        Self { settings, policy, key: OnceCell::new(), previewed_ids: Mutex::default() }
    }

    /// Stores the opt-outs of an export that still waits for its `.cnt`.
    pub async fn preview_once(&self, run: &Run, source: &Source) -> Result<()> {
        if !self.previewed_ids.lock().contains(&source.id()) {
            inbox::preview_file(run, self, source).await?;
            self.previewed_ids.lock().extend((!run.is_dry_run()).then(|| source.id()));
        }
        Ok(())
    }

    async fn parse_rows(&self, run: &Run, rows: &[Row<ConsentRow>]) -> Result<Vec<Result<ConsentChange, RowOutcome>>> {
        let key = self.key.get_or_try_init(|| ContactKey::load(run.platform())).await?;
        // A row without an address is matched by the delivery in its `CUSTOMER_ID`.
        let get_delivery_key = |row: &Row<ConsentRow>| {
            keys::delivery(row.record.row.split_customer_id().filter(|_| row.record.row.address.is_empty())?[0])
        };
        let delivery_keys: Vec<Key> = rows.iter().filter_map(get_delivery_key).collect();
        let mut entries = Entry::<DeliveryRecord>::read(&*run.platform().state, &delivery_keys).await?.into_iter();
        let parse = |row: &Row<ConsentRow>| {
            let delivery = get_delivery_key(row).and_then(|_| entries.next().flatten()).map(|entry| entry.record);
            self.parse_row(run, key, &row.record, delivery)
        };
        Ok(rows.iter().map(parse).collect())
    }

    fn parse_row(
        &self,
        run: &Run,
        key: &ContactKey,
        &ConsentRow { channel, cause, ref row }: &ConsentRow,
        delivery: Option<DeliveryRecord>,
    ) -> Result<ConsentChange, RowOutcome> {
        let reject = |detail: &str| RowOutcome::Parked("bad-row", detail.into());
        if !row.misfit.is_empty() {
            return Err(reject("it has more values than the header has columns"));
        } else if row.address.ends_with(CONTROL_ADDRESS_SUFFIX) {
            return Err(RowOutcome::Skipped("control-profile"));
        }
        let notification_type = row.split_customer_id().map(|[_, _, name, _]| name.to_uppercase());
        let notification_type = match (channel, notification_type) {
            (Channel::Sms, _) => None,
            (_, Some(name)) if (1..=MAX_TYPE_BYTES).contains(&name.len()) => Some(name),
            _ if cause == Cause::OptIn => return Err(RowOutcome::Skipped("no-type")),
            _ => {
                let detail = "CUSTOMER_ID names no notification type; to stop all mail to the address, run `tieline suppress add`";
                return Err(RowOutcome::Parked("no-type", detail.into()));
            }
        };
        let address = match channel {
            Channel::Email => self.policy.parse_contact_point(channel, &row.address),
            Channel::Sms => self.policy.dialing_plan().parse_exported(&row.address, &row.country),
        };
        let (point, masked) = match (address, delivery) {
            (Some(address), _) => (key.hash(&address), mask_contact(&address)),
            (None, Some(delivery)) if delivery.channel == channel && !delivery.point.is_empty() => {
                (delivery.point, delivery.masked)
            }
            _ => return Err(reject(&format!("its {channel} contact is missing or malformed"))),
        };
        let now = run.now();
        let at = match &row.captured {
            Captured::At(at) if *at <= now + MAX_CLOCK_SKEW => *at,
            // An opt-out holds even if its time is unusable.
            _ if cause.suppresses() => now,
            Captured::At(_) => return Err(reject("EVENT_CAPTURED_DT is more than a day in the future")),
            Captured::Unreadable { cause, .. } => return Err(reject(&format!("EVENT_CAPTURED_DT {cause}"))),
        };
        Ok(ConsentChange {
            point,
            masked,
            event: ConsentEvent { cause, at, recorded_at: now, notification_type, reason: None },
        })
    }
}

struct ConsentSink<'a>(Channel, Cause, &'a mut dyn Sink<ConsentRow>);

impl Sink<CedRow> for ConsentSink<'_> {
    fn push(&mut self, line: u64, row: &mut dyn FnMut() -> CedRow) -> bool {
        self.2.push(line, &mut || ConsentRow { channel: self.0, cause: self.1, row: row() })
    }
}

#[async_trait]
impl Handler for ConsentHandler {
    type Record = ConsentRow;

    const PREVIEWS: bool = true;

    fn reader(&self, name: &str) -> Reader<ConsentRow> {
        let (kind, read) = (parse_kind(name), ced::reader(name, &self.settings));
        Arc::new(move |file, sink| {
            let (channel, cause) = kind.ok_or_else(|| Malformed::new("its name is not that of a consent export"))?;
            read(file, &mut ConsentSink(channel, cause, sink))
        })
    }

    /// Opt-outs apply before the row count is validated. Opt-ins do not.
    async fn preview(&self, run: &Run, rows: &[Row<ConsentRow>]) -> Result<()> {
        let changes = self.parse_rows(run, rows).await?;
        let opt_outs: Vec<_> = changes.iter().flatten().filter(|change| change.event.cause.suppresses()).collect();
        Ok(consent::store_changes(&*run.platform().state, &opt_outs).await.map(drop)?)
    }

    async fn validate_file(&self, run: &Run, source: &Source, row_count: u64) -> Result<Option<FileRejection>> {
        ced::check_count(run, source, row_count, self.settings.count_includes_header).await
    }

    async fn apply(&self, run: &Run, rows: &[Row<ConsentRow>], _: Duration) -> Result<Applied> {
        let changes = self.parse_rows(run, rows).await?;
        let valid_changes: Vec<_> = changes.iter().flatten().collect();
        let records = consent::store_changes(&*run.platform().state, &valid_changes).await?;
        let get_outcome = |change: Result<ConsentChange, RowOutcome>| match change {
            Ok(change) if records[&change.point].is_superseded(&change.event) => RowOutcome::Skipped("superseded"),
            Ok(_) => RowOutcome::Done,
            Err(outcome) => outcome,
        };
        Ok(Applied { row_outcomes: changes.into_iter().map(get_outcome).collect(), error: None })
    }
}
