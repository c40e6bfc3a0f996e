//! A state store that disables the sender's claims.

use std::sync::Arc;

use async_trait::async_trait;
use tieline_shared::customer::keys;
use tieline_shared::platform::{Item, Key, Range, Result, State, Write, WriteResult};

/// Reports every write to a delivery item as applied, without storing it.
pub struct LostClaims(pub Arc<dyn State>);

#[async_trait]
impl State for LostClaims {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Option<Item>>> {
        self.0.get(keys).await
    }

    async fn write(&self, writes: Vec<Write>) -> Result<Vec<WriteResult>> {
        let is_stored = |write: &&Write| !write.key.sort.starts_with(keys::DELIVERY);
        let mut results = self.0.write(writes.iter().filter(is_stored).cloned().collect()).await?.into_iter();
        let get_result = |write| is_stored(&write).then(|| results.next()).flatten().unwrap_or(WriteResult::Applied);
        Ok(writes.iter().map(get_result).collect())
    }

    async fn range(&self, range: Range) -> Result<Vec<Item>> {
        self.0.range(range).await
    }
}
