//! Unsubscribes from Responsys to CCB. Each also stops queued notices from the moment its file is read.

pub mod export;
mod request;
mod service;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tieline_shared::customer::ccb::Ccb;
use tieline_shared::customer::{Channel, ContactKey, OptOut, Policy, read_channel_lookup};
use tieline_shared::formats::text::Charset;
use tieline_shared::inboxes::{Inbox, UNSUBSCRIBE_PATTERN};
use tieline_shared::io::inbox::{self, Applied, FileRejection, Handler, ParkedInput, Reader, Row, RowOutcome, Source};
use tieline_shared::ledger::stored;
use tieline_shared::platform::{Condition, Key, Write};
use tieline_shared::runtime::retry::CallOutcome;
use tieline_shared::runtime::settings::{Lookup, SettingsReader};
use tieline_shared::runtime::spec::{Deployment, Size};
use tieline_shared::runtime::{
    ConnectionProber, DiscardHandler, Family, Flow, Probe, ReplayHandler, Result, Run, Spec, Worker,
};
use tokio::sync::OnceCell;
use wildmatch::WildMatch;

use export::ExportRow;
use request::OptOutRequest;
use service::UnsubscribeCalls;

/// The function.
pub const SPEC: Spec = Spec::builder::<Unsubscribe>("unsubscribe", "Unsubscribe exports to CCB")
    .on_schedule(Duration::from_secs(15), Some("InboxSchedule"))
    .on_files(&[INBOX])
    .with_size(Size::FOR_FILES)
    .with_replay()
    .with_discard()
    .with_probe()
    .deploy(&[Deployment {
        files: &[ContactKey::GRANT],
        secrets: &["ccb"],
        ..Deployment::new(Family::Customer, "HasCustomer", "Customers who opted out may still get messages.")
    }]);

/// The inbox of the exports.
pub const INBOX: &str = Inbox::Unsubscribe.prefix();

/// The `[unsubscribe]` settings.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    encoded: bool,
    pad_ids: bool,
    pattern: String,
    /// The exports' character set.
    pub charset: Charset,
}

impl Default for Settings {
    fn default() -> Self {
        Self { encoded: true, pad_ids: true, pattern: UNSUBSCRIBE_PATTERN.into(), charset: Charset::default() }
    }
}

struct Unsubscribe {
    ccb: Ccb,
    encoded: bool,
    pad_ids: bool,
    pattern: String,
    charset: Charset,
    channels: Lookup<Option<Channel>>,
    policy: Policy,
    key: OnceCell<ContactKey>,
}

/// Records that a row has an outcome. It never expires: an export may repeat the row years later, after the customer
/// has subscribed again.
#[derive(Serialize, Deserialize)]
struct DeduplicationRecord {
    file: String,
    number: u64,
    is_done: bool,
}

impl Unsubscribe {
    async fn classify_rows(&self, run: &Run, rows: &[Row<ExportRow>]) -> Result<Vec<ClassifiedRow>> {
        let key = self.key.get_or_try_init(|| ContactKey::load(run.platform())).await?;
        let opt_out_requests: Vec<_> = rows.iter().map(|row| self.parse_row(key, &row.record)).collect();
        // An invalid row is identified by its text, so that a cumulative export parks it only once.
        let record_key = |(opt_out_request, row): (&Result<OptOutRequest, RowOutcome>, &Row<ExportRow>)| {
            let id = opt_out_request.as_ref().map_or_else(
                |_| key.hash(&stored::to_json(&row.record)),
                |opt_out_request| opt_out_request.row.clone(),
            );
            Key::new(format!("unsubscribe/{id}"), "row")
        };
        let record_keys: Vec<Key> = opt_out_requests.iter().zip(rows).map(record_key).collect();
        let (markers, mut seen, mut classified) =
            (run.platform().state.get(&record_keys).await?, HashSet::new(), Vec::new());
        for (((opt_out_request, row), marker), record_key) in
            opt_out_requests.into_iter().zip(rows).zip(markers).zip(record_keys)
        {
            let marker: Option<DeduplicationRecord> = marker.as_ref().map(stored::decode_item).transpose()?;
            // Without a key or a date, a second unsubscribe looks like a repeat, so only repeats within a file count.
            let is_repeatable = opt_out_request.is_ok() && !row.record.has_key_or_date();
            let marker = marker.filter(|marker| !is_repeatable || *marker.file == *row.file);
            let is_own = |marker: &DeduplicationRecord| (&*marker.file, marker.number) == (&*row.file, row.number);
            classified.push(match marker {
                Some(marker) if is_own(&marker) && marker.is_done => {
                    ClassifiedRow { opt_out_request: Err(RowOutcome::Done), marker: None }
                }
                Some(marker) if is_own(&marker) => ClassifiedRow { opt_out_request, marker: Some(record_key) },
                None if seen.insert(record_key.clone()) => ClassifiedRow { opt_out_request, marker: Some(record_key) },
                _ => ClassifiedRow { opt_out_request: Err(RowOutcome::Skipped("duplicate")), marker: None },
            });
        }
        Ok(classified)
    }
}

/// A row after deduplication.
struct ClassifiedRow {
    /// The request to send to CCB, or else the row's final outcome.
    opt_out_request: Result<OptOutRequest, RowOutcome>,
    /// The key of its `DeduplicationRecord`, unless it is a duplicate.
    marker: Option<Key>,
}

fn list_requests(rows: &[ClassifiedRow]) -> impl Iterator<Item = &OptOutRequest> {
    rows.iter().filter_map(|row| row.opt_out_request.as_ref().ok())
}

/// Builds the writes that activate opt-outs or, if `is_handed_over`, let CCB's preferences apply from now on.
fn build_opt_out_writes<'a>(
    run: &Run,
    opt_out_requests: impl Iterator<Item = &'a OptOutRequest>,
    is_handed_over: bool,
) -> Vec<Write> {
    let handed_over = is_handed_over.then(|| run.now());
    let expires = handed_over.map(|at| at + run.global_settings().history);
    let last: BTreeMap<_, _> = opt_out_requests
        .flat_map(|OptOutRequest { opt_out_keys, row, .. }| {
            opt_out_keys.iter().map(move |key| (key.clone(), OptOut { handed_over, row: row.clone() }))
        })
        .collect();
    last.into_iter().map(|(key, opt_out)| stored::put(key, &opt_out, Condition::Always, expires).0).collect()
}

impl Flow for Unsubscribe {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let (ccb, channels, policy) =
            (Ccb::read(settings_reader), read_channel_lookup(settings_reader), Policy::read(settings_reader));
        let Settings { encoded, pad_ids, pattern, charset } = settings_reader.section("unsubscribe")?;
        Some(Self { ccb: ccb?, encoded, pad_ids, pattern, charset, channels, policy, key: OnceCell::new() })
    }
}

#[async_trait]
impl Worker for Unsubscribe {
    /// Reads every file even if CCB has just failed for another, so that its opt-outs apply in the meantime.
    async fn work(&self, run: &Run) -> Result<()> {
        let (pattern, mut result) = (WildMatch::new_case_insensitive(&self.pattern), Ok(()));
        for source in inbox::list_plaintext_files(run, INBOX)
            .await?
            .into_iter()
            .map(Source::of)
            .take_while(|_| !run.should_stop())
        {
            result = result.and(match pattern.matches(source.name()) {
                true => inbox::process_file(run, self, &source).await.map(drop),
                false => {
                    let detail = format!("its name is not like {}", self.pattern);
                    inbox::park_file(run, &source, FileRejection { cause: "unknown-file", detail }).await
                }
            });
        }
        result
    }
}

#[async_trait]
impl ReplayHandler for Unsubscribe {
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        inbox::replay(run, self, inputs).await
    }
}

#[async_trait]
impl DiscardHandler for Unsubscribe {
    /// A discarded row no longer blocks new notices, unless a later row requests the same opt-out.
    async fn discard(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        let mut rows = Vec::new();
        for input in inputs {
            if let ParkedInput::Row(_, row) = stored::from_raw(&input)? {
                rows.push(row);
            }
        }
        let (classified, mut discarded) = (self.classify_rows(run, &rows).await?, Vec::new());
        let keys: Vec<Key> =
            list_requests(&classified).map(|opt_out_request| opt_out_request.opt_out_keys[0].clone()).collect();
        for (item, opt_out_request) in run.platform().state.get(&keys).await?.iter().zip(list_requests(&classified)) {
            let opt_out: Option<OptOut> = item.as_ref().map(stored::decode_item).transpose()?;
            discarded.extend(opt_out.filter(|opt_out| opt_out.row == opt_out_request.row).map(|_| opt_out_request));
        }
        run.platform().state.write(build_opt_out_writes(run, discarded.into_iter(), true)).await?;
        Ok(())
    }
}

#[async_trait]
impl ConnectionProber for Unsubscribe {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        vec![Probe::of("CCB", self.ccb.check(run).await)]
    }
}

#[async_trait]
impl Handler for Unsubscribe {
    type Record = ExportRow;

    const PREVIEWS: bool = true;

    fn reader(&self, name: &str) -> Reader<ExportRow> {
        export::reader(name, self.charset)
    }

    async fn preview(&self, run: &Run, rows: &[Row<ExportRow>]) -> Result<()> {
        let classified = self.classify_rows(run, rows).await?;
        run.platform().state.write(build_opt_out_writes(run, list_requests(&classified), false)).await?;
        Ok(())
    }

    async fn apply(&self, run: &Run, rows: &[Row<ExportRow>], stalled: Duration) -> Result<Applied> {
        let classified = self.classify_rows(run, rows).await?;
        let service = UnsubscribeCalls { flow: self, requests: list_requests(&classified).collect() };
        let (call_outcomes, error) = self.ccb.call_rows(run, &service, service.requests.len(), stalled).await;
        let (mut call_outcomes, mut row_outcomes, mut done, mut markers) =
            (call_outcomes.into_iter(), Vec::new(), Vec::new(), Vec::new());
        for (ClassifiedRow { opt_out_request, marker }, row) in classified.iter().zip(rows) {
            let row_outcome = match opt_out_request.as_ref().map(|_| call_outcomes.next()) {
                Err(row_outcome) => row_outcome.clone(),
                Ok(Some(CallOutcome::Succeeded(row_outcome))) => row_outcome,
                Ok(Some(CallOutcome::Rejected(detail))) => RowOutcome::Parked("ccb-refused", detail),
                Ok(_) => RowOutcome::Waits,
            };
            if let Some(record_key) = marker.clone().filter(|_| row_outcome != RowOutcome::Waits) {
                let marker = DeduplicationRecord {
                    file: row.file.to_string(),
                    number: row.number,
                    is_done: row_outcome == RowOutcome::Done,
                };
                done.extend(opt_out_request.as_ref().ok().filter(|_| marker.is_done));
                markers.push(stored::put(record_key, &marker, Condition::Always, None).0);
            }
            row_outcomes.push(row_outcome);
        }
        // In this order, a crash cannot leave an opt-out in force that no row will ever hand over.
        run.platform().state.write(build_opt_out_writes(run, done.into_iter(), true)).await?;
        run.platform().state.write(markers).await?;
        Ok(Applied { row_outcomes, error })
    }
}
