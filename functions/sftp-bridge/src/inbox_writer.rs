//! Stores a local file in an inbox exactly once, although the inbox's flow may remove it at any time.

use tempfile::NamedTempFile;
use tieline_shared::io::handover::Upload;
use tieline_shared::io::inbox::{self, Progress};
use tieline_shared::ledger::Checkpoint;
use tieline_shared::platform::{Overwrite, Range};
use tieline_shared::runtime::{Run, RunError};

use crate::error::TransferResult;
use crate::journal::{Journal, Stage, Transfer};
use crate::stream::{self, Content};

/// The maximum size of an inbox file.
pub const MAX_FILE_BYTES: u64 = 5 << 30;

/// A temporary file, and the inbox key that it is for.
pub struct InboxFile {
    pub key: String,
    pub copy: NamedTempFile,
    pub content: Content,
}

/// Returns whether the inbox has an unread file at `key` that cannot come from an unfinished transfer of `name`.
pub async fn is_key_taken(run: &Run, journal: &Journal<'_>, name: &str, key: &str) -> TransferResult<bool> {
    Ok(!journal.has(name).await? && run.platform().files.list(key).await?.iter().any(|file| file.key == key))
}

impl InboxFile {
    /// Uploads the file unless `transfer` already has, and records the delivery. Returns `None` if another file has the
    /// key. Otherwise the caller must remove the original and then close the returned transfer.
    pub async fn store(
        &self,
        run: &Run,
        journal: &Journal<'_>,
        mut transfer: Transfer,
    ) -> TransferResult<Option<Transfer>> {
        let upload = Upload::new(run, &self.key, &transfer.id);
        let is_stored = match transfer.stage {
            Stage::Begun => false,
            Stage::Handing => self.has_arrived(run, &upload, &transfer).await?,
            Stage::Delivered => true,
        };
        if !is_stored {
            upload.register(&self.content.digest).await?;
            journal.advance(&mut transfer, Stage::Handing).await?;
            // An upload that was repeated after a lost reply is refused because of its own first attempt.
            let is_uploaded = run.platform().files.upload(&self.key, self.copy.path(), Overwrite::Never).await?
                || self.has_arrived(run, &upload, &transfer).await?;
            if !is_uploaded {
                journal.close(transfer).await?;
                upload.delete().await?;
                return Ok(None);
            }
        }
        journal.record_delivery(&mut transfer).await?;
        upload.delete().await?;
        Ok(Some(transfer))
    }

    /// Returns whether an upload with an unknown outcome took effect. A reader acknowledges a file before it removes
    /// it, so checking the inbox first cannot miss a concurrent removal.
    async fn has_arrived(&self, run: &Run, upload: &Upload<'_>, transfer: &Transfer) -> TransferResult<bool> {
        if let Some(file) = run.platform().files.open(&self.key).await?
            && stream::hash_file(run, &self.key, file.content).await? == self.content
        {
            return Ok(true);
        }
        if let Some(is_acknowledged) = upload.is_acknowledged().await? {
            return Ok(is_acknowledged);
        }
        // Release 0.1.0 registered no uploads. `key` was free at `began`, so a later checkpoint is for this file.
        let partition = Range::of(inbox::get_partition(inbox::get_file_name(&self.key)));
        for item in run.platform().state.range(partition).await? {
            let progress = Checkpoint::<Progress>::from_item(item).map_err(RunError::from)?.position;
            if progress.key == self.key && progress.started >= transfer.began {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
