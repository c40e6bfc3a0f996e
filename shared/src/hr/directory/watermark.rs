use jiff::Timestamp;

use crate::ledger::stored;
use crate::platform::{Key, Platform};
use crate::runtime::{Result, Run};

/// Oracle's Last Successful Execution Time: HR's changes up to this instant have been imported.
pub struct Watermark;

impl Watermark {
    /// `None` until an extract has been imported.
    pub async fn read(platform: &Platform) -> Result<Option<Timestamp>> {
        Ok(stored::get(&*platform.state, &build_key()).await?.and_then(|(instant, _)| instant))
    }

    /// Advances the watermark to `instant` after its extract is imported. Never moves it backward.
    pub async fn advance(run: &Run, instant: Timestamp) -> Result<()> {
        Ok(stored::update(&*run.platform().state, &build_key(), |watermark: &mut Option<_>| {
            *watermark = Some(instant).max(*watermark)
        })
        .await?)
    }

    /// Sets the watermark to `instant` unconditionally; `None` resets it.
    pub async fn set(run: &Run, instant: Option<Timestamp>) -> Result<()> {
        Ok(stored::update(&*run.platform().state, &build_key(), |watermark| *watermark = instant).await?)
    }
}

fn build_key() -> Key {
    Key::new("cursor/hr-extract", "imported")
}
