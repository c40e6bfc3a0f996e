//! Staged files that a checkpoint references, so that their content commits atomically with the checkpoint.

use serde::Serialize;

use crate::ledger::{id, stored};
use crate::platform::Overwrite;
use crate::runtime::{Result, Run};

/// The files that earlier workers staged under the same name, for the same checkpoint.
#[must_use]
pub struct StaleStagedFiles(Vec<String>);

/// Stages `content` under `name`. Returns its key, for the checkpoint to reference, and the stale files.
pub async fn stage(run: &Run, name: &str, content: &impl Serialize) -> Result<(String, StaleStagedFiles)> {
    let (files, prefix) = (&run.platform().files, format!("staged/{}/{name}-", run.flow()));
    let key = format!("{prefix}{}.json", id::generate());
    let written = files.write(&key, stored::encode(content).into(), Overwrite::Always);
    let (stale_files, _) = tokio::try_join!(files.list(&prefix), written)?;
    let stale_files = stale_files.into_iter().map(|file| file.key).filter(|other| *other != key).collect();
    Ok((key, StaleStagedFiles(stale_files)))
}

impl StaleStagedFiles {
    /// Deletes the stale files. Call only after storing the checkpoint with the new key, so that none is referenced.
    pub async fn delete(self, run: &Run) -> Result<()> {
        for key in self.0 {
            run.platform().files.delete(&key, None).await?;
        }
        Ok(())
    }
}
