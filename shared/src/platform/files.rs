use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;

use super::Result;

/// A file store. Writes are atomic, and durable once they return.
///
/// A key is at most 1,024 bytes of `/`-separated segments, none of them empty, `.` or `..`.
#[async_trait]
pub trait Files: Send + Sync {
    /// Every file whose key starts with `prefix`, at any depth, in byte order of the keys.
    async fn list(&self, prefix: &str) -> Result<Vec<FileInfo>>;

    /// Reads a small file into memory. Returns `None` if `key` does not exist.
    async fn read(&self, key: &str) -> Result<Option<Bytes>>;

    /// Opens a file of any size for streaming. Returns `None` if `key` does not exist.
    async fn open(&self, key: &str) -> Result<Option<OpenFile>>;

    /// Stores a small file. Returns `false` if `key` exists and `overwrite` is [`Overwrite::Never`].
    async fn write(&self, key: &str, content: Bytes, overwrite: Overwrite) -> Result<bool>;

    /// Like [`Files::write`], but from the local file `source`, of up to 5 GiB.
    async fn upload(&self, key: &str, source: &Path, overwrite: Overwrite) -> Result<bool>;

    /// Copies `from` to `to`, overwriting it. Returns `false` if `from` is missing or no longer matches `etag`.
    async fn copy(&self, from: &str, etag: &Etag, to: &str) -> Result<bool>;

    /// Deletes `key`. Returns `false` if `etag` is given and no longer matches; a missing file is not an error.
    async fn delete(&self, key: &str, etag: Option<&Etag>) -> Result<bool>;

    /// Permanently deletes the earlier versions of `key`, which a versioned store retains after a write or a
    /// [`Files::delete`], and the current one if it matches `etag`. The default is for a store without versions.
    async fn delete_versions(&self, key: &str, etag: Option<&Etag>) -> Result<()> {
        if etag.is_some() {
            self.delete(key, etag).await?;
        }
        Ok(())
    }
}

/// A content version that changes whenever a file's content changes.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Etag(pub String);

/// One entry of a listing.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct FileInfo {
    /// The full key.
    pub key: String,
    /// The length in bytes.
    pub size: u64,
    /// When it was last written.
    pub modified: Timestamp,
    /// Identifies the content.
    pub etag: Etag,
}

/// A file opened for reading.
#[derive(Debug)]
pub struct OpenFile {
    /// The content, positioned at its start.
    pub content: std::fs::File,
    /// Identifies the content that was opened.
    pub etag: Etag,
}

/// Whether a write may replace an existing file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overwrite {
    /// Replace it.
    Always,
    /// Keep the existing file. Among concurrent writers, exactly one succeeds.
    Never,
}
