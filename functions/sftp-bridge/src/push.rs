//! Outboxes to remote directories. A file appears there whole, once, and after those whose names come before its own.

use std::fs::File;

use serde_json::json;
use tieline_shared::io::handover::RetryMarker;
use tieline_shared::io::inbox;
use tieline_shared::platform::FileInfo;
use tieline_shared::runtime::{Run, RunError};

use crate::connection::ServerConnection;
use crate::error::{BridgeError, TransferError, TransferResult};
use crate::journal::{Journal, Stage, Transfer};
use crate::remote::Remote;
use crate::settings::Push;
use crate::{NAME, names, openpgp, stream};

/// Pushes in name order, and stops at the first file that does not go.
pub async fn push_files(connection: &mut ServerConnection<'_>, route: &Push) -> TransferResult<()> {
    let prefix = format!("outbox/{}/", route.outbox.name());
    let outbox = &Outbox {
        run: connection.run,
        server: connection.name,
        route,
        journal: Journal::of(connection.run, &prefix),
        prefix,
    };
    for file in &connection.record_result(outbox.list().await)?.unwrap_or_default() {
        if connection.attempt(|remote| async move { outbox.push(&remote, file).await }).await? != Some(true) {
            break;
        }
    }
    Ok(())
}

struct Outbox<'a> {
    run: &'a Run,
    server: &'a str,
    route: &'a Push,
    prefix: String,
    journal: Journal<'a>,
}

impl Outbox<'_> {
    fn get_file_name<'f>(&self, file: &'f FileInfo) -> &'f str {
        &file.key[self.prefix.len()..]
    }

    async fn list(&self) -> TransferResult<Vec<FileInfo>> {
        let mut files = self.run.platform().files.list(&self.prefix).await?;
        // S3's console makes a directory out of an empty object.
        files.retain(|file| !file.key.ends_with('/') && !inbox::is_ignored(self.get_file_name(file)));
        self.journal.delete_orphans(|name| files.iter().any(|file| self.get_file_name(file) == name)).await?;
        Ok(files)
    }

    /// False when the file has changed since it was listed.
    async fn push(&self, remote: &Remote, file: &FileInfo) -> TransferResult<bool> {
        let name = self.get_file_name(file);
        if !names::is_plain(name) {
            return Err(RunError::from(BridgeError::InvalidOutboxKey { key: file.key.clone() }).into());
        }
        let suffix = if self.route.recipients.is_some() { ".gpg" } else { "" };
        let path = names::join(&self.route.directory, name) + suffix;
        let describe_effect = || json!({ "server": self.server, "push": file.key, "to": path, "bytes": file.size });
        self.run.perform_effect(describe_effect, self.transfer(remote, file, &path)).await.unwrap_or(Ok(true))
    }

    async fn transfer(&self, remote: &Remote, file: &FileInfo, path: &str) -> TransferResult<bool> {
        let name = self.get_file_name(file);
        let mut transfer = self.journal.transfer(name, format!("{} {}", file.modified, file.etag.0)).await?;

        let temporary_path = names::join(&self.route.directory, &format!(".tieline-{}.tmp", transfer.id));
        let retry_marker = RetryMarker::read(self.run, &file.key).await?;
        if transfer.stage == Stage::Begun
            && retry_marker.is_some()
            && self.compare_with_archive(file).await? == Some(true)
        {
            tracing::info!(target: "tieline", server = self.server, file = name, "file was already pushed");
            return self.remove(file, retry_marker).await;
        }
        let is_delivered = match transfer.stage {
            Stage::Begun => false,
            // Only the rename removes the temporary file, so this holds even if the file has been collected since.
            Stage::Handing => remote.get_version(&temporary_path).await?.is_none(),
            Stage::Delivered => true,
        };
        if !is_delivered && !self.deliver(remote, file, (&temporary_path, path), &mut transfer).await? {
            return Ok(false);
        }
        self.journal.record_delivery(&mut transfer).await?;
        let is_archived = self.archive(file, &transfer).await? && self.remove(file, retry_marker).await?;
        self.journal.close(transfer).await?;
        tracing::info!(target: "tieline", server = self.server, file = name, bytes = file.size, "file pushed");
        Ok(is_archived)
    }

    async fn deliver(
        &self,
        remote: &Remote,
        file: &FileInfo,
        (temporary_path, path): (&str, &str),
        transfer: &mut Transfer,
    ) -> TransferResult<bool> {
        // Stored first, so that every attempt writes to the same temporary file.
        self.journal.advance(transfer, Stage::Begun).await?;
        let opened = self.run.platform().files.open(&file.key).await?;
        let Some(opened) = opened.filter(|opened| opened.etag == file.etag) else { return Ok(false) };
        if let Some(existing) = remote.get_visible_version(path).await? {
            // Ciphertext is randomized, so it cannot be compared.
            let is_same = self.route.recipients.is_none()
                && existing.size.is_none_or(|size| size == file.size)
                && remote.download(self.run, path, file.size + 1, tokio::io::sink()).await?
                    == stream::hash_file(self.run, &file.key, opened.content).await?;
            let cause = format!("{path:?} exists with other content, so {:?} and the files after it wait", file.key);
            return if is_same { Ok(true) } else { Err(TransferError::Remote(cause)) };
        }
        let content = self.encrypt_if_required(file, opened.content).await?;
        remote.upload(self.run, tokio::fs::File::from_std(content), temporary_path).await?;
        self.journal.advance(transfer, Stage::Handing).await?;
        let renamed = remote.rename(temporary_path, path).await;
        // A refusal can last for days, and a temporary file that is deleted meanwhile must not count as delivered.
        if renamed.is_err() && remote.get_version(temporary_path).await?.is_some() {
            self.journal.advance(transfer, Stage::Begun).await?;
        }
        renamed.map(|()| true)
    }

    async fn encrypt_if_required(&self, file: &FileInfo, content: File) -> Result<File, RunError> {
        let Some(recipients) = &self.route.recipients else { return Ok(content) };
        let keys = recipients.select_keys(self.run.now())?;
        let encrypt = move || openpgp::encrypt(&keys, content).map_err(|error| error.to_string());
        let encrypted = tokio::task::spawn_blocking(encrypt).await.unwrap_or_else(|error| Err(error.to_string()));
        Ok(encrypted.map_err(|cause| BridgeError::Encryption { key: file.key.clone(), cause })?)
    }

    /// Copies `file` to the archive, without replacing an archived file that has the same name but other content.
    async fn archive(&self, file: &FileInfo, transfer: &Transfer) -> TransferResult<bool> {
        let [default_name, unique_name] = self.get_archive_keys(file, &transfer.id);
        let key = if self.compare_with_archive(file).await? == Some(false) { unique_name } else { default_name };
        Ok(self.run.platform().files.copy(&file.key, &file.etag, &key).await?)
    }

    /// Deletes `file` from the outbox, and then its `retry_marker`. Returns `false` if the file has changed.
    async fn remove(&self, file: &FileInfo, retry_marker: Option<RetryMarker>) -> TransferResult<bool> {
        let is_deleted = self.run.platform().files.delete(&file.key, Some(&file.etag)).await?;
        if let Some(retry_marker) = retry_marker.filter(|_| is_deleted) {
            retry_marker.delete(self.run).await?;
        }
        Ok(is_deleted)
    }

    /// Returns whether `file` equals the archived file of the same name, or `None` if either is missing.
    async fn compare_with_archive(&self, file: &FileInfo) -> TransferResult<Option<bool>> {
        let (files, [key, _]) = (&self.run.platform().files, self.get_archive_keys(file, ""));
        let Some(archived) = files.open(&key).await? else { return Ok(None) };
        let Some(current) = files.open(&file.key).await? else { return Ok(None) };
        let archived = stream::hash_file(self.run, &key, archived.content).await?;
        Ok(Some(archived == stream::hash_file(self.run, &file.key, current.content).await?))
    }

    fn get_archive_keys(&self, file: &FileInfo, transfer_id: &str) -> [String; 2] {
        names::get_processed_names(self.get_file_name(file), transfer_id)
            .map(|name| format!("archive/{NAME}/{}/{name}", self.route.outbox.name()))
    }
}
