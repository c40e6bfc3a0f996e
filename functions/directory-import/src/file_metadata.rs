//! A file's age and approval, which stay with it when it is parked and replayed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tieline_shared::hr::directory::{INBOX, dat};
use tieline_shared::io::inbox::{ParkedInput, Source, get_file_name};
use tieline_shared::ledger::stored;
use tieline_shared::platform::{Condition, Key};
use tieline_shared::runtime::{Result, Run, approval};

/// A replayed file returns to a subdirectory of the inbox that is named for its earlier id.
const REPLAYED: &str = "replayed-";

#[derive(Serialize, Deserialize)]
pub struct FileMetadata {
    pub as_of: Timestamp,
    pub name: String,
    pub is_approved: bool,
}

fn build_key(file: &str) -> Key {
    Key::new("directory/files", file)
}

impl FileMetadata {
    pub async fn of(run: &Run, source: &Source) -> Result<Self> {
        let directory =
            source.data.key.strip_prefix(INBOX).and_then(|path| path.strip_prefix(REPLAYED)?.split_once('/'));
        if let Some((earlier, _)) = directory
            && let Some((file_metadata, _)) = stored::get(&*run.platform().state, &build_key(earlier)).await?
        {
            return Ok(file_metadata);
        }
        let as_of = dat::parse_watermark(source.name()).unwrap_or(source.data.modified);
        Ok(Self { as_of, name: source.name().into(), is_approved: false })
    }

    pub async fn read(run: &Run, file: &str) -> Result<Self> {
        let found = stored::get(&*run.platform().state, &build_key(file)).await?;
        Ok(found
            .ok_or_else(|| tieline_shared::ledger::Error::Missing {
                location: format!("the state item with the as_of timestamp of the file {file}"),
            })?
            .0)
    }

    /// It never expires, since a row may stay parked for any time.
    pub async fn store(&self, run: &Run, file: &str) -> Result<()> {
        let (write, _) = stored::put(build_key(file), self, Condition::Always, None);
        Ok(stored::write_one(&*run.platform().state, write).await.map(drop)?)
    }

    pub fn age(&self) -> (Timestamp, &str) {
        (self.as_of, &self.name)
    }
}

/// Notes whether the operator approves the whole files among `inputs`, and says where each returns to.
pub async fn prepare_replay(run: &Run, mut inputs: Vec<Box<RawValue>>) -> Result<Vec<Box<RawValue>>> {
    let is_approved = approval::is_granted(run);
    for input in &mut inputs {
        let Ok(ParkedInput::<Box<RawValue>>::Files(mut files)) = stored::from_raw(input) else { continue };
        for (parked_key, origin) in &mut files {
            let file = parked_key.rsplit('/').nth(1).unwrap_or_default();
            FileMetadata { is_approved, ..FileMetadata::read(run, file).await? }.store(run, file).await?;
            *origin = format!("{INBOX}{REPLAYED}{file}/{}", get_file_name(parked_key));
        }
        *input = stored::to_raw(&ParkedInput::<()>::Files(files));
    }
    Ok(inputs)
}
