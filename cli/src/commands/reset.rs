//! Continues after state was lost and no backup exists.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tieline_shared::customer::{ContactKey, ContactKeyError};
use tieline_shared::platform::{Clock, local};
use tieline_shared::runtime::{Family, RunError};

use super::audit;
use crate::output::Output;
use crate::site::{Site, read_config};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Replace a lost keys/contact-points. Suppressions, and opt-outs that CCB does not have yet, stop matching
    ContactKey,
    /// Replace a lost state.db with an empty one. Notices that are received again are sent again
    State,
}

pub async fn reset_state(directory: &Path, out: Output) -> Result<bool> {
    let config = read_config(directory)?;
    ensure!(local::is_database_lost(directory), "state.db is intact, so it was not replaced");
    audit::record(&Site::new(local::open_or_reset(directory, Clock::default())?, &config)).await?;
    out.print(&json!({ "reset": "state" }), || {
        "Created an empty state.db. Set the cursors before you run `tieline up`.".into()
    })?;
    Ok(true)
}

pub async fn reset_contact_key(site: &Site, out: Output) -> Result<bool> {
    let tables = site.tables();
    let platform = tables.get(&Family::Customer).context("the stack has no customer flows")?;
    match ContactKey::read_verified(platform).await {
        Err(RunError::Flow(error)) if error.is::<ContactKeyError>() => ContactKey::reset(platform).await?,
        Err(error) => return Err(error.into()),
        Ok(_) => bail!("{} is intact, so it was not replaced", ContactKey::FILE),
    }
    out.print(&json!({ "reset": "contact-key" }), || {
        "Created a new key. Restart the functions, drop every opt-out, opt-in and complaint export again, and the unsubscribe exports that \
         CCB has not applied, and repeat each `suppress add`."
            .into()
    })?;
    Ok(true)
}
