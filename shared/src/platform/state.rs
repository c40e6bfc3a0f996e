use async_trait::async_trait;
use jiff::Timestamp;

use super::Result;

/// The maximum combined size of an item's key and value: DynamoDB's 400 KB, minus the other attributes.
pub const MAX_ITEM_BYTES: usize = 400 * 1024 - 128;

/// A key-value store with conditional writes and strongly consistent reads.
#[async_trait]
pub trait State: Send + Sync {
    /// Returns the item for each of `keys`, in order. Accepts any number of keys, including duplicates.
    async fn get(&self, keys: &[Key]) -> Result<Vec<Option<Item>>>;

    /// Executes each write independently and returns the results in order. Accepts any number of `writes` with distinct
    /// keys. Applied writes are durable on return; after an error, any of them may have been applied.
    async fn write(&self, writes: Vec<Write>) -> Result<Vec<WriteResult>>;

    /// Returns one partition's items in byte order of sort key. Fewer than `range.limit` means that there are no more.
    async fn range(&self, range: Range) -> Result<Vec<Item>>;
}

/// An item's primary key. Neither part may be empty; DynamoDB allows 2,048 and 1,024 bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The partition key. One partition sustains about 1,000 writes per second. A name that ends in 12 hex digits is
    /// treated as the hash of one subject with few items, and any range query reads all of them.
    pub partition: String,
    /// The sort key within the partition.
    pub sort: String,
}

impl Key {
    /// A key from its two parts.
    pub fn new(partition: impl Into<String>, sort: impl Into<String>) -> Self {
        Self { partition: partition.into(), sort: sort.into() }
    }
}

/// Identifies one write. The writer generates it randomly, so that it can detect a write whose response was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(pub i64);

impl Version {
    /// Generates a random version.
    pub fn fresh() -> Self {
        Self(fastrand::i64(0..))
    }
}

/// A stored value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// The item's key.
    pub key: Key,
    /// The text last written.
    pub value: String,
    /// The version set by the last write.
    pub version: Version,
}

/// One conditional change.
#[derive(Clone, Debug)]
pub struct Write {
    /// The item to change.
    pub key: Key,
    /// What must hold for the change to apply.
    pub condition: Condition,
    /// The change.
    pub change: Change,
}

/// What must hold for a write to apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// No condition.
    Always,
    /// No item has the key.
    Absent,
    /// The item exists and has this version.
    Is(Version),
}

/// What a write does.
#[derive(Clone, Debug)]
pub enum Change {
    /// Stores a value.
    Put {
        /// The text to store.
        value: String,
        /// The item's version afterwards.
        version: Version,
        /// When the item expires. Deletion can be days late, so this must not be used as a timer.
        expires: Option<Timestamp>,
    },
    /// Removes the item. It leaves no version, so on AWS a conditional delete whose reply was lost and retried ends
    /// as `Conflict(None)`.
    Delete,
}

/// The result of one write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteResult {
    /// The change is stored.
    Applied,
    /// The condition failed. Contains the current item, if any.
    Conflict(Option<Item>),
}

impl WriteResult {
    /// Returns the result of a `change` whose condition failed against `found`. If `found` has the change's own
    /// version, an earlier attempt was applied.
    pub(super) fn after_failed_condition(change: &Change, found: Option<Item>) -> Self {
        match (change, &found) {
            (Change::Put { version, .. }, Some(item)) if item.version == *version => Self::Applied,
            _ => Self::Conflict(found),
        }
    }
}

/// Which items of a partition to list.
#[derive(Clone, Debug)]
pub struct Range {
    /// The partition to read.
    pub partition: String,
    /// Only sort keys that start with this.
    pub prefix: String,
    /// Only sort keys greater than this one.
    pub after: Option<String>,
    /// The maximum number of items to return.
    pub limit: usize,
}

impl Range {
    /// Every item of a partition.
    pub fn of(partition: impl Into<String>) -> Self {
        Self { partition: partition.into(), prefix: String::new(), after: None, limit: usize::MAX }
    }

    /// Returns the lowest sort key to read. The matching keys follow it contiguously, except for `after` itself.
    pub(super) fn start(&self) -> &str {
        self.prefix.as_str().max(self.after.as_deref().unwrap_or_default())
    }
}
