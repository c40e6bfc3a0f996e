//! State that tells whether a file was already handed over, after its reader has removed it from an inbox or outbox.
//!
//! A file write and a state write are not atomic. After a crash, the writer therefore cannot tell a file that it never
//! wrote from one that was written and consumed. The items here resolve that without access to the reader's archive.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use aws_lc_rs::digest::{Context, SHA256};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ledger::stored;
use crate::platform::{self, Condition, FileInfo, Key, Platform, Range, Version};
use crate::runtime::{Result, Run};

/// An upload to an inbox, which the inbox's reader acknowledges before it removes the file.
pub struct Upload<'a> {
    run: &'a Run,
    key: Key,
}

#[derive(Serialize, Deserialize)]
struct StoredUpload {
    sha256: String,
    is_acknowledged: bool,
    expires: Timestamp,
}

impl<'a> Upload<'a> {
    /// Refers to the upload `id` to the inbox key `file_key`.
    pub fn new(run: &'a Run, file_key: &str, id: &str) -> Self {
        Self { run, key: Key::new(get_upload_partition(file_key), id) }
    }

    /// Stores the hex SHA-256 of the content. Call it before the file is written.
    pub async fn register(&self, sha256: &str) -> Result<()> {
        let expires = self.run.now() + self.run.global_settings().history;
        let upload = StoredUpload { sha256: sha256.into(), is_acknowledged: false, expires };
        let (write, _) = stored::put(self.key.clone(), &upload, Condition::Absent, Some(expires));
        Ok(stored::write_one(&*self.run.platform().state, write).await.map(drop)?)
    }

    /// Returns whether the reader has acknowledged the file, or `None` if the upload is not registered.
    pub async fn is_acknowledged(&self) -> Result<Option<bool>> {
        let upload = stored::get::<StoredUpload>(&*self.run.platform().state, &self.key).await?;
        Ok(upload.map(|(upload, _)| upload.is_acknowledged))
    }

    /// Deletes the item. Call it after the upload's result is stored elsewhere.
    pub async fn delete(self) -> Result<()> {
        Ok(stored::write_one(&*self.run.platform().state, stored::delete(self.key, Condition::Always))
            .await
            .map(drop)?)
    }
}

/// Acknowledges each registered [`Upload`] that has the key and content of `file`. A reader must call this before it
/// removes or rewrites an inbox file. The content is read only if an upload is registered, which is rare.
pub async fn acknowledge(platform: &Platform, file: &FileInfo) -> Result<()> {
    for item in platform.state.range(Range::of(get_upload_partition(&file.key))).await? {
        let upload: StoredUpload = stored::decode_item(&item)?;
        let Some(opened) = platform.files.open(&file.key).await? else { break };
        let action = format!("hash the file {:?}", file.key);
        if platform::blocking(action, move || compute_sha256(opened.content)).await? == upload.sha256 {
            let upload = StoredUpload { is_acknowledged: true, ..upload };
            let (write, _) = stored::put(item.key, &upload, Condition::Is(item.version), Some(upload.expires));
            stored::write_one(&*platform.state, write).await?;
        }
    }
    Ok(())
}

fn get_upload_partition(file_key: &str) -> String {
    format!("upload/{file_key}")
}

fn compute_sha256(file: File) -> io::Result<String> {
    let (mut reader, mut hash) = (BufReader::with_capacity(256 << 10, file), Context::new(&SHA256));
    while let length @ 1.. = reader.fill_buf()?.len() {
        hash.update(reader.buffer());
        reader.consume(length);
    }
    Ok(hex::encode(hash.finish()))
}

/// Marks an outbox file that a retry wrote. Its reader must drop it if it has already delivered that name and content.
pub struct RetryMarker(Key, Version);

impl RetryMarker {
    /// Marks `file_key`. Call it after finding the file absent, and before writing it.
    pub(super) async fn store(run: &Run, file_key: &str) -> Result<()> {
        let expires = run.now() + run.global_settings().history;
        let (write, _) = stored::put(Self::build_key(file_key), &run.now(), Condition::Always, Some(expires));
        Ok(stored::write_one(&*run.platform().state, write).await.map(drop)?)
    }

    /// Reads the marker of `file_key`. Call it while the file exists, so that a later retry's marker is not deleted.
    pub async fn read(run: &Run, file_key: &str) -> Result<Option<Self>> {
        let key = Self::build_key(file_key);
        Ok(stored::get::<Timestamp>(&*run.platform().state, &key).await?.map(|(_, version)| Self(key, version)))
    }

    /// Deletes the marker unless it was stored again. Call it after removing the file.
    pub async fn delete(self, run: &Run) -> Result<()> {
        Ok(stored::write_one(&*run.platform().state, stored::delete(self.0, Condition::Is(self.1))).await.map(drop)?)
    }

    fn build_key(file_key: &str) -> Key {
        Key::new("outbox-retry", file_key)
    }
}
