//! SFTP directories to inboxes, and outboxes to SFTP directories, with PGP in both directions.

mod connection;
mod decrypt;
mod error;
mod host_key;
mod inbox_writer;
mod journal;
mod names;
mod openpgp;
mod private_key;
mod pull;
mod push;
mod remote;
mod settings;
mod ssh;
mod stream;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use serde_json::value::RawValue;
use tieline_shared::inboxes::InboxClassifier;
use tieline_shared::io::inbox::{self, ParkedInput};
use tieline_shared::ledger::stored;
use tieline_shared::runtime::alerts::Kind;
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::{Deployment, Size};
use tieline_shared::runtime::{
    ConnectionProber, Family, Flow, Probe, ReplayHandler, Result, Run, RunError, Spec, Worker, describe,
};

use connection::ServerConnection;
use error::TransferResult;
use openpgp::{Keyring, PgpSettings};
use settings::Server;

/// The function.
pub const SPEC: Spec =
    Spec::builder::<Bridge>(NAME, "SFTP directories to the inboxes, and outboxes to SFTP directories")
        .on_schedule(Duration::from_mins(1), Some("SftpSchedule"))
        .with_size(Size::FOR_FILES)
        .with_replay()
        .with_probe()
        .deploy(&[
            Deployment {
                files: &[
                    FileGrant::manage("inbox/ced/"),
                    FileGrant::read_write("inbox/pending/"),
                    FileGrant::manage("inbox/unsubscribe/"),
                ],
                secrets: &["sftp", "pgp"],
                ..Deployment::new(Family::Customer, "HasCustomerSftp", "Results and opt-outs stay on the SFTP server.")
            },
            Deployment {
                files: &[
                    FileGrant::read_write("inbox/hr/"),
                    FileGrant::read_write("inbox/peoplesoft/"),
                    FileGrant::manage("outbox/"),
                    FileGrant::read_write("archive/sftp-bridge/"),
                    FileGrant::manage("parked/sftp-bridge-hr/"),
                ],
                secrets: &["hr-sftp"],
                ..Deployment::new(Family::Hr, "HasHrSftp", "HR files neither arrive nor leave.")
            },
        ]);

const NAME: &str = "sftp-bridge";

struct Bridge {
    servers: BTreeMap<String, Server>,
    pgp: Option<PgpSettings>,
    classifier: InboxClassifier,
}

impl Bridge {
    fn create_connections<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = ServerConnection<'a>> {
        let has_work = |server: &Server| server.pulls(run).next().is_some() || server.pushes(run).next().is_some();
        self.servers
            .iter()
            .filter(move |(_, server)| has_work(server))
            .map(move |(name, server)| ServerConnection::new(run, name, server))
    }

    async fn decrypt_inboxes(&self, run: &Run) -> Vec<RunError> {
        let Some(pgp) = &self.pgp else { return Vec::new() };
        decrypt::decrypt_inboxes(run, pgp).await
    }
}

impl Flow for Bridge {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let (servers, pgp) = (settings::read_servers(settings_reader), settings_reader.section("pgp"));
        let is_on = !servers.is_empty() || pgp.is_some();
        is_on.then(|| Self { servers, pgp, classifier: InboxClassifier::read(settings_reader) })
    }
}

#[async_trait]
impl Worker for Bridge {
    /// Serves the servers concurrently, so that one that hangs delays no other.
    async fn work(&self, run: &Run) -> Result<()> {
        // Decrypt before the transfers too, because they can take the whole run.
        let mut errors = self.decrypt_inboxes(run).await;
        let transfers = self.create_connections(run).map(|connection| serve(connection, &self.classifier));
        let transfer_errors = join_all(transfers).await;
        if errors.is_empty() && !transfer_errors.is_empty() && !run.is_dry_run() {
            errors = self.decrypt_inboxes(run).await;
        }
        let mut errors = errors.into_iter().chain(transfer_errors.into_iter().flatten());
        let first = errors.next();
        errors.for_each(|error| {
            let error = describe(&error);
            tracing::error!(target: "tieline", error, "transfer failed");
            run.alert(Kind::Error, &error, &run.id());
        });
        first.map_or(Ok(()), Err)
    }
}

#[async_trait]
impl ConnectionProber for Bridge {
    async fn probe(&self, run: &Run) -> Vec<Probe> {
        let mut probes = join_all(self.create_connections(run).map(probe)).await;
        if let Some(pgp) = self.pgp.as_ref().filter(|_| run.serves(Family::Customer)) {
            probes.push(Probe::of("PGP key", Keyring::load(run, pgp).await));
        }
        probes
    }
}

#[async_trait]
impl ReplayHandler for Bridge {
    /// Returns parked files to their inbox.
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        for input in inputs {
            if let ParkedInput::<()>::Files(files) = stored::from_raw(&input)? {
                inbox::restore(run, files).await?;
            }
        }
        Ok(())
    }
}

async fn serve(mut connection: ServerConnection<'_>, classifier: &InboxClassifier) -> Vec<RunError> {
    // `connection` has recorded the error that ends the exchange early.
    let _ = exchange(&mut connection, classifier).await;
    connection.close().await
}

/// Pushes go first, since they need not wait for anything to settle.
async fn exchange(connection: &mut ServerConnection<'_>, classifier: &InboxClassifier) -> TransferResult<()> {
    for route in connection.server.pushes(connection.run) {
        push::push_files(connection, route).await?;
    }
    pull::pull_files(connection, classifier).await
}

async fn probe(mut connection: ServerConnection<'_>) -> Probe {
    let (system, server) = (connection.system(), connection.server);
    for route in server.pulls(connection.run) {
        let _ = connection.attempt(|remote| async move { remote.list(&route.directory, |_| false).await }).await;
    }
    // A drop directory often cannot be listed.
    for route in server.pushes(connection.run) {
        let _ = connection.attempt(|remote| async move { remote.require_directory(&route.directory).await }).await;
        let keys = route.recipients.as_ref().map(|recipients| recipients.select_keys(connection.run.now()));
        let _ = connection.record_result(keys.transpose().map_err(|error| RunError::from(error).into()));
    }
    Probe::of(system, connection.close().await.into_iter().next().map_or(Ok(()), Err))
}
