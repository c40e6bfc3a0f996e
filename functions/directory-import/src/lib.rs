//! Keeps an LDAP directory in step with the tagged files in `inbox/hr/`.
#![recursion_limit = "256"]

mod apply;
mod attributes;
mod entry;
mod file_metadata;
mod groups;
mod import;
mod ldif;
mod leavers;
mod matching;
mod names;
mod overlay;
mod plan;
mod prepare;
mod reconcile;
mod review;
mod server;
mod settings;
mod sync_state;
mod target;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::value::RawValue;
use tieline_shared::hr::directory::{INBOX, Rules, reconciliation};
use tieline_shared::io::inbox::{self, Source};
use tieline_shared::runtime::approval::{self, ApprovalRequest};
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::Deployment;
use tieline_shared::runtime::{
    ConnectionProber, DiscardHandler, Family, Flow, FlowError, Probe, ReplayHandler, Result, Run, Spec, Worker,
};

use crate::file_metadata::FileMetadata;
use crate::import::{Import, Origin};
use crate::settings::Directory;
use crate::target::Target;

/// The function.
pub const SPEC: Spec = Spec::builder::<Directory>("directory-import", "Tagged files to the LDAP directory")
    .on_schedule(Duration::from_secs(15), Some("InboxSchedule"))
    .on_files(&[INBOX])
    .with_replay()
    .with_discard()
    .with_probe()
    .with_reconcile()
    .deploy(&[Deployment {
        files: &[FileGrant::read_write("outbox/ldif/"), FileGrant::manage(reconciliation::STAGED_PREFIX)],
        secrets: &["ldap"],
        ..Deployment::new(Family::Hr, "HasDirectory", "Leavers' accounts stay open.")
    }]);

/// How many seconds a replay waits for a running import.
const REPLAY_TIMEOUT_SECONDS: u32 = 20;

impl Flow for Directory {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        Directory::read(settings_reader, Rules::read(settings_reader))
    }
}

#[async_trait]
impl Worker for Directory {
    async fn work(&self, run: &Run) -> Result<()> {
        let mut files = Vec::new();
        for source in inbox::list_files(run.platform(), INBOX).await?.into_iter().map(Source::of) {
            files.push((FileMetadata::of(run, &source).await?, source));
        }
        files.sort_by(|(one, _), (other, _)| one.age().cmp(&other.age()));
        let target = Target::new(self);
        for (file_metadata, source) in files {
            file_metadata.store(run, &source.id()).await?;
            let origin = if file_metadata.is_approved { Origin::Approved } else { Origin::File };
            if run.should_stop() || !inbox::process_file(run, &Import::new(self, &target, origin), &source).await? {
                break;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl ReplayHandler for Directory {
    /// Takes the flow's lease, since an import must not change the same person meanwhile.
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        for _ in 0..REPLAY_TIMEOUT_SECONDS {
            if let Some(lease) = run.lease(run.flow()).await? {
                let work = async {
                    let inputs = file_metadata::prepare_replay(run, inputs).await?;
                    let (target, is_approved) = (Target::new(self), approval::is_granted(run));
                    let mut import =
                        Import::new(self, &target, if is_approved { Origin::Approved } else { Origin::Replay });
                    // A request's diff does not show that two of its rows are different people.
                    import.accepts_new_source_ids = is_approved
                        && inputs.iter().all(|input| ApprovalRequest::<Box<RawValue>>::parse(input).is_none());
                    inbox::replay(run, &import, inputs).await
                };
                return lease.during(Box::pin(work)).await;
            }
            run.sleep_until(run.now() + Duration::from_secs(1)).await;
        }
        Err(ImportError::ImportInProgress.into())
    }
}

#[async_trait]
impl DiscardHandler for Directory {
    async fn discard(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        inbox::discard(run, inputs).await
    }
}

#[async_trait]
impl ConnectionProber for Directory {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        let Some(address) = &self.server else { return Vec::new() };
        let check = async {
            let server = server::Server::connect(run, address).await?;
            server.find(self, &["0"]).await?;
            if self.rules.leaver_tag().is_some() {
                self.leavers
                    .validate_for_server(server.read_root_dse().await?)
                    .map_err(ImportError::IneffectiveRule)?;
            }
            Result::<()>::Ok(())
        };
        vec![Probe::of(server::SYSTEM, check.await)]
    }
}

/// An error of this flow.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ImportError {
    #[error("an import is running; replay when it has ended")]
    ImportInProgress,
    #[error("[directory.leavers] cannot disable an account on this server; {0}")]
    IneffectiveRule(&'static str),
}

impl FlowError for ImportError {}
