//! The dry-run platform: reads from the real platform, keeps state writes in memory and discards other writes.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::reporter::Reporter;
use crate::platform::{
    Change, Condition, Depth, EmailMessage, Etag, FileInfo, Files, Handle, Item, Key, Mail, Message, OpenFile,
    Overwrite, Platform, Queues, Range, Result, State, Write, WriteResult,
};

pub(super) fn wrap(real: &Platform, reporter: Arc<Reporter>) -> Platform {
    let dry_run_platform =
        Arc::new(DryRunPlatform { real: real.clone(), reporter, items: Mutex::default(), seen: Mutex::default() });
    Platform {
        state: dry_run_platform.clone(),
        files: dry_run_platform.clone(),
        queues: dry_run_platform.clone(),
        mail: dry_run_platform,
        clock: real.clock.clone(),
    }
}

struct DryRunPlatform {
    real: Platform,
    reporter: Arc<Reporter>,
    /// `None` is a deletion.
    items: Mutex<BTreeMap<Key, Option<Item>>>,
    /// Queues already read. Each is read once, because a second read would return the same messages.
    seen: Mutex<HashSet<String>>,
}

impl DryRunPlatform {
    /// Reports the write of a file that another flow or system would read.
    fn record_output(&self, key: &str, get_content: impl FnOnce() -> Option<String>) {
        if key.starts_with("outbox/") || key.starts_with("inbox/") {
            self.reporter.record_dry_run_effect(
                || serde_json::json!({ "would": "write", "file": key, "content": get_content() }),
            );
        }
    }
}

#[async_trait]
impl State for DryRunPlatform {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Option<Item>>> {
        let real = self.real.state.get(keys).await?;
        let items = self.items.lock();
        Ok(keys.iter().zip(real).map(|(key, real)| items.get(key).cloned().unwrap_or(real)).collect())
    }

    async fn write(&self, writes: Vec<Write>) -> Result<Vec<WriteResult>> {
        let real = self.real.state.get(&writes.iter().map(|write| write.key.clone()).collect::<Vec<_>>()).await?;
        let mut items = self.items.lock();
        let apply = |(Write { key, condition, change }, real): (Write, Option<Item>)| {
            let current = items.get(&key).cloned().unwrap_or(real);
            let version = current.as_ref().map(|item| item.version);
            if condition != Condition::Always && condition != crate::ledger::stored::require_version(version) {
                return WriteResult::Conflict(current);
            }
            let item = match change {
                Change::Put { value, version, .. } => Some(Item { key: key.clone(), value, version }),
                Change::Delete => None,
            };
            items.insert(key, item);
            WriteResult::Applied
        };
        Ok(writes.into_iter().zip(real).map(apply).collect())
    }

    async fn range(&self, range: Range) -> Result<Vec<Item>> {
        let start = Key::new(&range.partition, &range.prefix);
        let staged: Vec<(Key, Option<Item>)> = (self.items.lock().range(start..))
            .take_while(|(key, _)| key.partition == range.partition && key.sort.starts_with(&range.prefix))
            .filter(|(key, _)| range.after.as_ref().is_none_or(|after| key.sort > *after))
            .map(|(key, item)| (key.clone(), item.clone()))
            .collect();
        let limit = range.limit;
        let real = self.real.state.range(Range { limit: limit.saturating_add(staged.len()), ..range }).await?;
        let merged: BTreeMap<_, _> =
            real.into_iter().map(|item| (item.key.clone(), Some(item))).chain(staged).collect();
        Ok(merged.into_values().flatten().take(limit).collect())
    }
}

#[async_trait]
impl Files for DryRunPlatform {
    async fn list(&self, prefix: &str) -> Result<Vec<FileInfo>> {
        self.real.files.list(prefix).await
    }

    async fn read(&self, key: &str) -> Result<Option<Bytes>> {
        self.real.files.read(key).await
    }

    async fn open(&self, key: &str) -> Result<Option<OpenFile>> {
        self.real.files.open(key).await
    }

    async fn write(&self, key: &str, content: Bytes, _: Overwrite) -> Result<bool> {
        self.record_output(key, || Some(String::from_utf8_lossy(&content).into()));
        Ok(true)
    }

    async fn upload(&self, key: &str, _: &Path, _: Overwrite) -> Result<bool> {
        self.record_output(key, || None);
        Ok(true)
    }

    async fn copy(&self, _: &str, _: &Etag, _: &str) -> Result<bool> {
        Ok(true)
    }

    async fn delete(&self, _: &str, _: Option<&Etag>) -> Result<bool> {
        Ok(true)
    }
}

#[async_trait]
impl Queues for DryRunPlatform {
    async fn send(&self, _: &str, bodies: Vec<String>, _: Duration) -> Vec<Result<()>> {
        bodies.iter().map(|_| Ok(())).collect()
    }

    async fn receive(&self, queue: &str, max: usize, _: Duration) -> Result<Vec<Message>> {
        if !self.seen.lock().insert(queue.to_owned()) {
            return Ok(Vec::new());
        }
        self.real.queues.receive(queue, max, Duration::ZERO).await
    }

    async fn hold(&self, _: &str, _: &[Handle], _: Duration) -> Result<()> {
        Ok(())
    }

    async fn delete(&self, _: &str, _: &[Handle]) -> Result<()> {
        Ok(())
    }

    async fn depth(&self, queue: &str) -> Result<Depth> {
        self.real.queues.depth(queue).await
    }
}

#[async_trait]
impl Mail for DryRunPlatform {
    async fn send(&self, _: &EmailMessage) -> Result<()> {
        Ok(())
    }
}
