//! Remote directories to inboxes. A remote file is renamed only once it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tieline_shared::customer::ced;
use tieline_shared::inboxes::{Inbox, InboxClassifier};
use tieline_shared::io::inbox::{self, FileRejection};
use tieline_shared::platform::{Overwrite, create_temporary_file};
use tieline_shared::runtime::{Run, describe};

use crate::connection::ServerConnection;
use crate::error::{TransferError, TransferResult};
use crate::inbox_writer::{self, InboxFile, MAX_FILE_BYTES};
use crate::journal::{Journal, Stage, Transfer};
use crate::remote::{FileState, FileVersion, Listing, Remote};
use crate::settings::Pull;
use crate::{SPEC, names};

/// The delays between attempts to store a file that the server may no longer have.
const STORE_RETRY_DELAYS: [Duration; 4] =
    [Duration::from_millis(200), Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(30)];

/// Lists every directory, waits once for all of them, and takes the files that have not changed meanwhile.
pub async fn pull_files(connection: &mut ServerConnection<'_>, classifier: &InboxClassifier) -> TransferResult<()> {
    let mut routes: BTreeMap<&str, Vec<&Pull>> = BTreeMap::new();
    for route in connection.server.pulls(connection.run) {
        let trimmed = route.directory.trim_end_matches('/');
        routes.entry(if trimmed.is_empty() { "/" } else { trimmed }).or_default().push(route);
    }
    let mut waiting = Vec::new();
    for (path, routes) in routes {
        let journal = Journal::of(connection.run, &format!("{}:{path}", connection.name));
        let downloads = Journal::of(connection.run, &format!("downloads/{}:{path}", connection.name));
        let (run, server) = (connection.run, connection.name);
        let directory = RemoteDirectory { run, server, path, routes, classifier, journal, downloads };
        if let Some(files) = directory.list(connection).await?.filter(|files| !files.is_empty()) {
            waiting.push((directory, files));
        }
    }
    if !waiting.is_empty() {
        connection.wait_until(connection.run.now() + connection.server.settle()).await?;
    }
    for (directory, before) in &waiting {
        directory.pull_settled_files(connection, before).await?;
    }
    Ok(())
}

struct RemoteDirectory<'a> {
    run: &'a Run,
    server: &'a str,
    path: &'a str,
    routes: Vec<&'a Pull>,
    classifier: &'a InboxClassifier,
    journal: Journal<'a>,
    /// The files that were opened and are not yet stored. If one disappears, its download may have deleted it.
    downloads: Journal<'a>,
}

impl RemoteDirectory<'_> {
    /// Returns the inbox of the first route that matches `name`.
    fn find_inbox(&self, name: &str) -> Option<Inbox> {
        let route =
            self.routes.iter().find(|route| !inbox::is_ignored(name) && route.matches(name, self.classifier))?;
        Some(route.inbox)
    }

    /// Lists the files that match a route.
    async fn list(&self, connection: &mut ServerConnection<'_>) -> TransferResult<Option<Listing>> {
        connection
            .attempt(|remote| async move {
                let files = remote.list(self.path, |name| self.find_inbox(name).is_some()).await?;
                for download in self.downloads.list().await?.into_iter().filter(|it| !files.contains_key(&it.name)) {
                    let detail = "its download was interrupted and the server no longer has it; unless it is in the \
                                  inbox or the archive, have it sent again";
                    let rejection = FileRejection { cause: "interrupted-download", detail: detail.into() };
                    self.downloads.park(download, rejection, Vec::new()).await?;
                }
                self.journal.delete_orphans(|name| files.contains_key(name)).await?;
                Ok(files)
            })
            .await
    }

    async fn pull_settled_files(&self, connection: &mut ServerConnection<'_>, before: &Listing) -> TransferResult<()> {
        let mut files = Vec::from_iter(self.list(connection).await?.unwrap_or_default());
        // Each count file comes right after its data, so that a run which is cut short leaves whole pairs.
        files.sort_by_cached_key(|(name, _)| (names::get_stem(name), ced::is_count_file(name)));
        let (mut blocked_stems, mut blocked_inboxes) = (BTreeSet::new(), Vec::new());
        for (name, file_version) in &files {
            let Some(inbox) = self.find_inbox(name) else { continue };
            let is_blocked = blocked_inboxes.contains(&inbox)
                || (ced::is_count_file(name) && blocked_stems.contains(&names::get_stem(name)));
            let is_due = !is_blocked && before.get(name) == Some(file_version);
            let take = |remote: Arc<Remote>| async move { self.take(&remote, name, *file_version, inbox).await };
            if !is_due || connection.attempt(take).await? != Some(true) {
                blocked_stems.insert(names::get_stem(name));
                blocked_inboxes.extend((inbox.is_ordered() && !is_blocked).then_some(inbox));
            }
        }
        Ok(())
    }

    /// Returns `false` if the file must wait for a later run.
    async fn take(&self, remote: &Remote, name: &str, file_version: FileVersion, inbox: Inbox) -> TransferResult<bool> {
        let (path, key) = (names::join(self.path, name), names::join(inbox.prefix(), name));
        if !names::is_plain(name) {
            return Err(TransferError::Remote(format!("{path:?} is left alone, because its name is not plain text")));
        }
        if file_version.size > Some(MAX_FILE_BYTES) {
            return Err(TransferError::Remote(format!("{path:?} is left alone, because it is larger than 5 GiB")));
        }
        if inbox_writer::is_key_taken(self.run, &self.journal, name, &key).await? {
            tracing::info!(target: "tieline", server = self.server, file = name, "file waits for an unread file of the same name");
            return Ok(false);
        }
        let describe_effect = || json!({ "server": self.server, "pull": path, "to": key, "bytes": file_version.size });
        self.run
            .perform_effect(describe_effect, self.transfer(remote, name, file_version, inbox))
            .await
            .unwrap_or(Ok(true))
    }

    async fn transfer(&self, remote: &Remote, name: &str, listed: FileVersion, inbox: Inbox) -> TransferResult<bool> {
        let (path, copy) = (names::join(self.path, name), create_temporary_file().map_err(TransferError::disk)?);
        let writer = tokio::fs::File::from_std(copy.as_file().try_clone().map_err(TransferError::disk)?);
        if remote.get_state(&path, listed).await? != FileState::Unchanged {
            return Ok(false);
        }
        let mut download = self.downloads.transfer(name, String::new()).await?;
        self.downloads.advance(&mut download, Stage::Begun).await?;
        let downloaded = remote.download(self.run, &path, MAX_FILE_BYTES, writer).await;
        let state = remote.get_state(&path, listed).await.ok();
        // Unless the server is known to still have the file, `copy` may be the only one.
        let is_on_server = matches!(state, Some(FileState::Unchanged | FileState::Changed));
        let file = match downloaded {
            Ok(content) => InboxFile { key: names::join(inbox.prefix(), name), copy, content },
            Err(error) => {
                if is_on_server {
                    self.downloads.close(download).await?;
                }
                return Err(error);
            }
        };
        let size_mismatch = listed.size.filter(|&size| size != file.content.size);
        let size_mismatch =
            size_mismatch.map(|size| format!("is listed with {size} bytes, but gave {}", file.content.size));
        match size_mismatch {
            Some(mismatch) if state == Some(FileState::Missing) => {
                let detail = format!("it {mismatch}, and the server has deleted it; replay it only if it is complete");
                return self.park_copy(&file, inbox, download, FileRejection { cause: "size-mismatch", detail }).await;
            }
            _ if state == Some(FileState::Changed) => {
                return Ok(self.downloads.close(download).await.map(|()| false)?);
            }
            Some(mismatch) => return Err(TransferError::Remote(format!("{path:?} {mismatch}"))),
            None => {}
        }
        let transfer = self.store(&file, name, listed, if is_on_server { &[] } else { &STORE_RETRY_DELAYS }).await?;
        if transfer.is_none() && state == Some(FileState::Missing) {
            let detail = "the inbox has another file of that name, and the server has deleted this one".into();
            return self.park_copy(&file, inbox, download, FileRejection { cause: "conflict", detail }).await;
        }
        self.downloads.close(download).await?;
        let Some(transfer) = transfer else { return Ok(false) };
        let is_finished = self.mark_processed(remote, name, listed, &transfer).await?;
        self.journal.close(transfer).await?;
        tracing::info!(target: "tieline", server = self.server, file = name, bytes = file.content.size, "file pulled");
        Ok(is_finished)
    }

    /// Calls [`InboxFile::store`], and after a failure again after each of `retry_delays`.
    async fn store(
        &self,
        file: &InboxFile,
        name: &str,
        listed: FileVersion,
        retry_delays: &[Duration],
    ) -> TransferResult<Option<Transfer>> {
        let attempt = || async {
            let transfer = self.journal.transfer(name, listed.identify(&file.content)).await?;
            file.store(self.run, &self.journal, transfer).await
        };
        for &delay in retry_delays {
            match attempt().await {
                Err(TransferError::Local(error)) if !self.run.should_stop() => {
                    tracing::warn!(target: "tieline", file = name, error = describe(&error), "cannot store the file");
                    self.run.sleep_until(self.run.now() + delay).await;
                }
                result => return result,
            }
        }
        attempt().await
    }

    /// Renames the remote file, if it still exists. Returns `false` if a new file has replaced it.
    async fn mark_processed(
        &self,
        remote: &Remote,
        name: &str,
        listed: FileVersion,
        transfer: &Transfer,
    ) -> TransferResult<bool> {
        let [default_path, unique_path] =
            names::get_processed_names(name, &transfer.id).map(|name| names::join(self.path, &name));
        let free_path = if remote.get_version(&default_path).await?.is_none() { default_path } else { unique_path };
        let path = names::join(self.path, name);
        let state = remote.get_state(&path, listed).await?;
        if state == FileState::Unchanged {
            remote.rename(&path, &free_path).await?;
        }
        Ok(state != FileState::Changed)
    }

    /// Parks the only copy of a file that cannot go to `inbox`, under a prefix that only its family can read.
    async fn park_copy(
        &self,
        file: &InboxFile,
        inbox: Inbox,
        download: Transfer,
        rejection: FileRejection,
    ) -> TransferResult<bool> {
        let parked_key = format!("parked/{}/{}/{}", SPEC.get_deployed_name(inbox.family()), download.id, download.name);
        self.run.platform().files.upload(&parked_key, file.copy.path(), Overwrite::Always).await?;
        self.downloads.park(download, rejection, vec![(parked_key, file.key.clone())]).await?;
        Ok(true)
    }
}
