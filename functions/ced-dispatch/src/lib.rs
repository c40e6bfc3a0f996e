//! Applies consent exports, and queues a job for each pending file and other CED pair that no worker holds.

mod consent;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::value::RawValue;
use tieline_shared::customer::ced::{self, CedRow, CedSettings};
use tieline_shared::customer::ced_pairs::{self, Group};
use tieline_shared::customer::{CONTACT_JOBS, ContactKey, Policy, pending};
use tieline_shared::io::inbox::{self, Applied, FileRejection, Handler, Reader, Row, RowOutcome, Source};
use tieline_shared::platform::FileInfo;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::{Deployment, Size};
use tieline_shared::runtime::{Family, Flow, ReplayHandler, Result, Run, Spec, Worker};
use wildmatch::WildMatch;

use consent::ConsentHandler;

/// The function.
pub const SPEC: Spec = Spec::builder::<CedDispatch>("ced-dispatch", "Complete exports and pending files to jobs")
    .on_schedule(Duration::from_secs(15), Some("InboxSchedule"))
    .on_files(&[ced::INBOX, pending::INBOX])
    .publishes_to(&[CONTACT_JOBS])
    .with_size(Size { timeout_seconds: 300, ..Size::FOR_FILES })
    .with_replay()
    .deploy(&[Deployment {
        files: &[ContactKey::GRANT],
        ..Deployment::new(
            Family::Customer,
            "HasCustomer",
            "Customers who opted out may still get messages, and CCB does not learn what was sent.",
        )
    }]);

const CONSUMER: &str = "customer-contact";

struct CedDispatch {
    settings: Arc<CedSettings>,
    consent_handler: ConsentHandler,
    /// Without `[ccb]`, `CONSUMER` is off and only consent exports are read.
    has_consumer: bool,
    /// The Responsys accounts whose exports are ours. `None` when an instance does not say which it is.
    accounts: Option<Vec<String>>,
}

impl CedDispatch {
    fn validate_name(&self, name: &str) -> Option<FileRejection> {
        let (cause, detail) = match ced::parse_name(name) {
            None => ("unknown-file", "its name is not like ACCOUNT_EVENT_YYYYMMDD_HHMMSS.zip".into()),
            Some((account, _))
                if self.accounts.as_ref().is_some_and(|ours| ours.iter().all(|ours| ours != account)) =>
            {
                ("foreign-account", format!("no [responsys] section has the account_id {account}"))
            }
            Some((_, kind)) if ced::parse_consent_kind(&kind).is_some() => return None,
            Some((_, kind)) if !ced::parse_export_kind(&kind).is_some_and(|kind| self.settings.includes_kind(kind)) => {
                ("unknown-event", format!("the patterns under [ced] do not name {kind}"))
            }
            Some(_) => return None,
        };
        Some(FileRejection { cause, detail })
    }

    async fn apply_consent_export(&self, run: &Run, Group { source, has_data, has_count }: Group) -> Result<()> {
        if let Some(rejection) = self.validate_name(source.name()) {
            return inbox::park_file(run, &source, rejection).await;
        } else if !has_data {
            return Ok(());
        }
        // The .cnt of a finished pair is archived first, so a crash can leave the export alone.
        if has_count || inbox::read_progress(run.platform(), &source).await?.position.flow == run.flow() {
            inbox::process_file(run, &self.consent_handler, &source).await.map(drop)
        } else {
            self.consent_handler.preview_once(run, &source).await
        }
    }

    /// Returns the export if it is ready for `CONSUMER`.
    async fn select_export(&self, run: &Run, group: Group) -> Result<Option<Source>> {
        let (has_data, has_count) = (group.has_data, group.has_count);
        let source = group.source;
        if let Some(rejection) = self.validate_name(source.name()) {
            return inbox::park_file(run, &source, rejection).await.map(|()| None);
        }
        if !has_data || !has_count {
            // The .cnt of a finished pair is archived first, so a crash can leave the export alone.
            let progress = inbox::read_progress(run.platform(), &source).await?.position;
            if progress.flow == run.flow() {
                // Only this function may write to its own archive.
                return inbox::process_file(run, self, &source).await.map(|_| None);
            }
            if progress.total.is_some() || progress.ending.is_some() {
                return Ok(Some(source));
            }
            return Ok(None);
        }
        if ced::read_declared_count(run.platform(), &source).await? == Some(Ok(0)) {
            return inbox::process_file(run, self, &source).await.map(|_| None);
        }
        Ok(Some(source))
    }

    async fn select_pending_file(&self, run: &Run, file: FileInfo) -> Result<Option<Source>> {
        let (source, pattern) = (Source::of(file), &self.settings.pending_pattern);
        if [pattern, "PENDING*.xml"]
            .iter()
            .any(|pattern| WildMatch::new_case_insensitive(pattern).matches(source.name()))
        {
            return Ok(Some(source));
        }
        let rejection = FileRejection { cause: "unknown-file", detail: format!("its name is not like {pattern}") };
        inbox::park_file(run, &source, rejection).await.map(|()| None)
    }
}

impl Flow for CedDispatch {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        #[derive(Deserialize)]
        struct Instance {
            account_id: Option<String>,
        }
        let (settings, instances) = (
            Arc::new(CedSettings::read(settings_reader)),
            settings_reader.section::<BTreeMap<String, Instance>>("responsys"),
        );
        let accounts = instances?.into_values().map(|instance| instance.account_id).collect();
        let consent_handler = ConsentHandler::new(settings.clone(), Policy::read(settings_reader));
        Some(Self { settings, consent_handler, has_consumer: settings_reader.has("ccb"), accounts })
    }
}

#[async_trait]
impl Worker for CedDispatch {
    async fn work(&self, run: &Run) -> Result<()> {
        let groups = ced_pairs::group(inbox::list_plaintext_files(run, ced::INBOX).await?).into_iter();
        let (mut consent_groups, groups): (Vec<_>, _) =
            groups.partition(|group| consent::parse_kind(group.source.name()).is_some());
        // Opt-outs go first, so that an opt-in never briefly lifts a suppression that a later opt-out renews.
        consent_groups
            .sort_by_key(|group| consent::parse_kind(group.source.name()).map(|(_, cause)| !cause.suppresses()));
        let mut result = Ok(());
        for group in consent_groups.into_iter().take_while(|_| !run.should_stop()) {
            result = result.and(self.apply_consent_export(run, group).await);
        }
        if self.has_consumer { result.and(self.queue_jobs(run, groups).await) } else { result }
    }
}

impl CedDispatch {
    async fn queue_jobs(&self, run: &Run, groups: Vec<Group>) -> Result<()> {
        let mut ready = Vec::new();
        for file in inbox::list_files(run.platform(), pending::INBOX).await? {
            ready.extend(self.select_pending_file(run, file).await?);
        }
        for group in groups {
            if !run.should_stop() {
                ready.extend(self.select_export(run, group).await?);
            }
        }
        // Queue nothing during a pause: every run creates the jobs again from the files.
        if run.is_paused(CONSUMER) {
            return Ok(());
        }
        for sources in ready.chunks(25) {
            let leases =
                futures::future::try_join_all(sources.iter().map(|source| source.is_leased(run.platform()))).await?;
            // One job to a message, so that the files spread over the workers.
            let unleased = sources.iter().zip(leases).filter(|(_, is_leased)| !is_leased);
            let jobs: Vec<_> =
                unleased.map(|(source, _)| run.queues().publish(CONTACT_JOBS, std::slice::from_ref(source))).collect();
            futures::future::join_all(jobs).await.into_iter().try_for_each(|published| published.require_all())?;
        }
        Ok(())
    }
}

#[async_trait]
impl ReplayHandler for CedDispatch {
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        inbox::replay(run, &self.consent_handler, inputs).await
    }
}

/// For pairs whose count is zero. They are read all the same, in case the count is wrong.
#[async_trait]
impl Handler for CedDispatch {
    type Record = CedRow;

    fn reader(&self, name: &str) -> Reader<CedRow> {
        ced::reader(name, &self.settings)
    }

    async fn validate_file(&self, run: &Run, source: &Source, rows: u64) -> Result<Option<FileRejection>> {
        ced::check_count(run, source, rows, self.settings.count_includes_header).await
    }

    async fn apply(&self, _: &Run, rows: &[Row<CedRow>], _: Duration) -> Result<Applied> {
        Ok(Applied { row_outcomes: vec![RowOutcome::Waits; rows.len()], error: None })
    }
}
