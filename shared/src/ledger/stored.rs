//! Versioned JSON encoding of values in the state store, files and queues.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Error, Result};
use crate::platform::{Change, Condition, Item, Key, Range, State, Version, Write, WriteResult};

/// The format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    body: T,
}

/// Why stored text cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// A later release wrote it.
    #[error("it has format {0}, and this release reads up to {FORMAT}")]
    Newer(u32),
    /// It is not in tieline's format. Holds only the column, because the parser's message quotes values.
    #[error("it is not in tieline's format (column {0})")]
    Foreign(usize),
}

/// Serializes an internal type to JSON.
pub fn to_json(value: &impl Serialize) -> String {
    // Most items fit, so the buffer is seldom grown.
    let mut buffer = Vec::with_capacity(512);
    write_json(&mut buffer, value);
    String::from_utf8(buffer).expect("JSON is UTF-8")
}

/// Appends the JSON of an internal type to `buffer`.
pub fn write_json(buffer: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(buffer, value).expect("internal types have only string keys, so serialization cannot fail");
}

/// Like [`to_json`], for embedding in other JSON.
pub fn to_raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("internal types have only string keys, so serialization cannot fail")
}

/// Deserializes an internal type from embedded JSON.
pub fn from_raw<T: DeserializeOwned>(raw: &RawValue) -> Result<T> {
    serde_json::from_str(raw.get())
        .map_err(|error| Error::Unreadable { location: "a record".into(), source: Unreadable::Foreign(error.column()) })
}

/// Serializes `value` as versioned JSON.
pub fn encode(value: &impl Serialize) -> String {
    to_json(&Versioned { v: FORMAT, body: value })
}

/// The reverse of [`encode`].
pub fn decode<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        v: u32,
    }
    match serde_json::from_str::<Versioned<T>>(text) {
        Ok(Versioned { v: ..=FORMAT, body }) => Ok(body),
        Ok(Versioned { v, .. }) => Err(Unreadable::Newer(v)),
        Err(error) => match serde_json::from_str(text) {
            Ok(Header { v }) if v > FORMAT => Err(Unreadable::Newer(v)),
            _ => Err(Unreadable::Foreign(error.column())),
        },
    }
}

/// Decodes the value of `item`.
pub fn decode_item<T: DeserializeOwned>(item: &Item) -> Result<T> {
    let Key { partition, sort } = &item.key;
    decode(&item.value)
        .map_err(|source| Error::Unreadable { location: format!("the state item {partition} {sort}"), source })
}

/// Decodes the `content` of the internal file `key`.
pub fn decode_file<T: DeserializeOwned>(key: &str, content: &[u8]) -> Result<T> {
    decode(&String::from_utf8_lossy(content))
        .map_err(|source| Error::Unreadable { location: format!("the file {key}"), source })
}

/// A write that stores `value`, and the version that the item then has.
pub fn put(key: Key, value: &impl Serialize, condition: Condition, expires: Option<Timestamp>) -> (Write, Version) {
    let version = Version::fresh();
    (Write { key, condition, change: Change::Put { value: encode(value), version, expires } }, version)
}

/// A write that removes an item.
pub fn delete(key: Key, condition: Condition) -> Write {
    Write { key, condition, change: Change::Delete }
}

/// Returns the condition that an item still has `version`, or is still absent if `version` is `None`.
pub fn require_version(version: Option<Version>) -> Condition {
    version.map_or(Condition::Absent, Condition::Is)
}

/// Executes a single conditional write.
pub async fn write_one(state: &dyn State, write: Write) -> Result<WriteResult> {
    Ok(state.write(vec![write]).await?.remove(0))
}

/// Reads the value and version stored under `key`.
pub async fn get<T: DeserializeOwned>(state: &dyn State, key: &Key) -> Result<Option<(T, Version)>> {
    let item = state.get(std::slice::from_ref(key)).await?.remove(0);
    item.map(|item| Ok((decode_item(&item)?, item.version))).transpose()
}

/// Reads every value in a small `partition`, ordered by sort key.
pub async fn list<T: DeserializeOwned>(state: &dyn State, partition: &str) -> Result<Vec<(String, T)>> {
    let items = state.range(Range::of(partition)).await?;
    items.into_iter().map(|item| Ok((item.key.sort.clone(), decode_item(&item)?))).collect()
}

/// Atomically updates the value under `key`. `change` is called again after each write conflict. An unchanged value is
/// not written.
pub async fn update<T, R>(state: &dyn State, key: &Key, mut change: impl FnMut(&mut T) -> R) -> Result<R>
where
    T: Serialize + DeserializeOwned + Default + Clone + PartialEq,
{
    let mut item = state.get(std::slice::from_ref(key)).await?.remove(0);
    loop {
        let before: T = item.as_ref().map(decode_item).transpose()?.unwrap_or_default();
        let mut after = before.clone();
        let result = change(&mut after);
        if after == before {
            return Ok(result);
        }
        let (write, _) = put(key.clone(), &after, require_version(item.map(|item| item.version)), None);
        match write_one(state, write).await? {
            WriteResult::Applied => return Ok(result),
            WriteResult::Conflict(current) => item = current,
        }
    }
}

/// Atomically increments the counter under `key` and returns the new value, starting at 1.
pub async fn increment(state: &dyn State, key: &Key) -> Result<u64> {
    let next = |number: &mut u64| {
        *number += 1;
        *number
    };
    update(state, key, next).await
}
