//! A platform that denies what the function's spec does not grant, so that every local run checks the specs.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::grants::FileOperation::{self, Delete, DeleteVersions, Read, Write};
use super::grants::Grants;
use crate::platform::{
    Depth, Error, Etag, FileInfo, Files, Handle, Message, OpenFile, Overwrite, Platform, Queues, Result,
};

pub(super) fn restrict(inner: Platform, function: &'static str, grants: Grants) -> Platform {
    let restricted = Arc::new(RestrictedPlatform { inner: inner.clone(), function, grants });
    Platform { files: restricted.clone(), queues: restricted, ..inner }
}

struct RestrictedPlatform {
    inner: Platform,
    function: &'static str,
    grants: Grants,
}

impl RestrictedPlatform {
    fn require(&self, is_granted: bool, describe_access: impl FnOnce() -> String) -> Result<()> {
        is_granted.then_some(()).ok_or_else(|| Error::Denied { function: self.function, access: describe_access() })
    }

    fn require_file(&self, key: &str, operations: &[FileOperation]) -> Result<()> {
        let grants = self.grants.files.iter().filter(|grant| key.starts_with(&*grant.prefix));
        let is_allowed = |operation| grants.clone().any(|grant| grant.operations.contains(operation));
        let is_granted = grants.clone().next().is_some() && operations.iter().all(is_allowed);
        self.require(is_granted, || format!("{operations:?} on the file {key}"))
    }

    fn require_consume(&self, queue: &str) -> Result<()> {
        self.require(self.grants.consume_queues.iter().any(|name| name == queue), || {
            format!("consuming the queue {queue}")
        })
    }
}

/// On S3, a create-only write reads the metadata of an existing object.
fn get_write_operations(overwrite: Overwrite) -> &'static [FileOperation] {
    if overwrite == Overwrite::Never { &[Read, Write] } else { &[Write] }
}

#[async_trait]
impl Files for RestrictedPlatform {
    async fn list(&self, prefix: &str) -> Result<Vec<FileInfo>> {
        self.require_file(prefix, &[])?;
        self.inner.files.list(prefix).await
    }

    async fn read(&self, key: &str) -> Result<Option<Bytes>> {
        self.require_file(key, &[Read])?;
        self.inner.files.read(key).await
    }

    async fn open(&self, key: &str) -> Result<Option<OpenFile>> {
        self.require_file(key, &[Read])?;
        self.inner.files.open(key).await
    }

    async fn write(&self, key: &str, content: Bytes, overwrite: Overwrite) -> Result<bool> {
        self.require_file(key, get_write_operations(overwrite))?;
        self.inner.files.write(key, content, overwrite).await
    }

    async fn upload(&self, key: &str, source: &Path, overwrite: Overwrite) -> Result<bool> {
        self.require_file(key, get_write_operations(overwrite))?;
        self.inner.files.upload(key, source, overwrite).await
    }

    async fn copy(&self, from: &str, etag: &Etag, to: &str) -> Result<bool> {
        self.require_file(from, &[Read]).and(self.require_file(to, &[Write]))?;
        self.inner.files.copy(from, etag, to).await
    }

    async fn delete(&self, key: &str, etag: Option<&Etag>) -> Result<bool> {
        self.require_file(key, if etag.is_some() { &[Read, Delete] } else { &[Delete] })?;
        self.inner.files.delete(key, etag).await
    }

    async fn delete_versions(&self, key: &str, etag: Option<&Etag>) -> Result<()> {
        self.require_file(key, &[DeleteVersions])?;
        self.inner.files.delete_versions(key, etag).await
    }
}

#[async_trait]
impl Queues for RestrictedPlatform {
    async fn send(&self, queue: &str, bodies: Vec<String>, delay: Duration) -> Vec<Result<()>> {
        if self.grants.send_queues.iter().any(|name| name == queue) {
            return self.inner.queues.send(queue, bodies, delay).await;
        }
        bodies.iter().map(|_| self.require(false, || format!("sending to the queue {queue}"))).collect()
    }

    async fn receive(&self, queue: &str, max: usize, hold: Duration) -> Result<Vec<Message>> {
        self.require_consume(queue)?;
        self.inner.queues.receive(queue, max, hold).await
    }

    async fn hold(&self, queue: &str, handles: &[Handle], hold: Duration) -> Result<()> {
        self.require_consume(queue)?;
        self.inner.queues.hold(queue, handles, hold).await
    }

    async fn delete(&self, queue: &str, handles: &[Handle]) -> Result<()> {
        self.require_consume(queue)?;
        self.inner.queues.delete(queue, handles).await
    }

    async fn depth(&self, queue: &str) -> Result<Depth> {
        self.require_consume(queue)?;
        self.inner.queues.depth(queue).await
    }
}
