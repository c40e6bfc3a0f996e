//! Wakes deferred work, folds counts, writes the outcome log, finds stuck work and silence, and sends digests.

mod incidents;
mod reconciliation;
mod retention;
mod unreported;

use std::collections::BTreeMap;
use std::time::Duration;
use tieline_shared::runtime::pause;

use async_trait::async_trait;
use tieline_shared::customer::SEND_BULK;
use tieline_shared::customer::ced::CedSettings;
use tieline_shared::io::inbox;
use tieline_shared::ledger::{Counts, totals};
use tieline_shared::runtime::queue::deferred::{self, DeferredFile};
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::{Deployment, Size};
use tieline_shared::runtime::{Family, Flow, Result, Run, Spec, Worker, alerts};

use incidents::IncidentMap;

/// The function.
pub const SPEC: Spec =
    Spec::builder::<Watchdog>("watchdog", "Requeues deferred work, folds counts, and measures what waits")
        .on_schedule(Duration::from_secs(1), None)
        .supervises()
        .with_size(Size { timeout_seconds: 120, memory_megabytes: 512, ..Size::DEFAULT })
        .deploy(&[
            Deployment::new(
                Family::Customer,
                "HasCustomer",
                "Deferred notices are not sent, and the alarms on waiting and parked work get no data.",
            ),
            Deployment::new(Family::Hr, "HasHr", "The alarms on waiting and parked HR work get no data."),
        ]);

struct Watchdog {
    ced: CedSettings,
}

impl Flow for Watchdog {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        Some(Watchdog { ced: CedSettings::read(settings_reader) })
    }
}

#[async_trait]
impl Worker for Watchdog {
    /// Requeues first, because customers wait for it. Each step runs even if another fails.
    async fn work(&self, run: &Run) -> Result<()> {
        let files = list_unpaused_files(run).await;
        let requeued = requeue_due_files(run, files.as_deref().unwrap_or_default()).await;
        let counted = async { report(run, &totals::settle(run.ledger(), &|| run.should_stop()).await?).await }.await;
        let checked = async {
            let files = files?;
            measure_backlog(run, &files).await;
            Box::pin(self.find_incidents(run, &files)).await
        };
        requeued.and(counted).and(checked.await).and(alerts::send_digests(run).await)
    }
}

impl Watchdog {
    async fn find_incidents(&self, run: &Run, files: &[DeferredFile]) -> Result<()> {
        for (queue, consumer) in &run.topology().queues {
            run.queues().park_dead_letters(queue, consumer).await?;
        }
        let mut found = IncidentMap::new();
        if run.serves(Family::Customer) {
            found.extend(unreported::check(run, self.ced.results_within.0).await?.map(|what| ("CED".into(), what)));
        }
        incidents::review(run, found, files, self.ced.lone_after.0).await
    }
}

async fn list_unpaused_files(run: &Run) -> Result<Vec<DeferredFile>> {
    let mut files = if run.topology().queues.is_empty() { Vec::new() } else { deferred::list(run.platform()).await? };
    files.retain(|file| !run.is_paused(&file.holder));
    Ok(files)
}

async fn requeue_due_files(run: &Run, files: &[DeferredFile]) -> Result<()> {
    let resume_times = match files.iter().any(|file| file.failing_since.is_some()) {
        true => pause::read_resume_times(run.platform()).await?,
        false => BTreeMap::new(),
    };
    let is_due = |file: &&DeferredFile| {
        // On a stack, the other family's files are under the same prefix.
        let Some((_, consumer)) = run.topology().queues.iter().find(|(queue, _)| *queue == file.queue) else {
            return false;
        };
        let is_resumed =
            resume_times.get(consumer).is_some_and(|&resumed_at| (file.deferred_at..=run.now()).contains(&resumed_at));
        file.due <= run.now() || (file.failing_since.is_some() && is_resumed)
    };
    let mut files: Vec<_> = files.iter().filter(is_due).cloned().collect();
    files.sort_by_key(|file| (file.queue == SEND_BULK, file.due));
    deferred::requeue_files(run, files).await
}

async fn measure_backlog(run: &Run, files: &[DeferredFile]) {
    let mut oldest = files.iter().filter_map(|file| file.failing_since).fold(run.now(), Ord::min);
    for prefix in &run.topology().inboxes {
        // An inbox that cannot be listed fails the flow that reads it.
        let files = inbox::list_files(run.platform(), prefix).await.unwrap_or_default();
        oldest = files.first().map_or(oldest, |file| file.modified.min(oldest));
    }
    run.set_gauge("OldestWaitingSeconds", oldest.duration_until(run.now()).as_secs());
}

async fn report(run: &Run, counts: &Counts) -> Result<()> {
    run.set_gauge("ParkedRecords", counts.0.values().map(|flow| flow.parked()).sum());
    run.set_gauge("UnknownRecords", counts.0.values().map(|flow| flow.unknown()).sum());
    reconciliation::mail_if_due(run, counts).await.and(retention::expire_if_due(run, counts).await)
}
