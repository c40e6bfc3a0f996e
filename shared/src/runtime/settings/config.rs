use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::SettingsError;
use crate::formats::text;
use crate::ledger::stored;
use crate::platform::{Files, Overwrite};
use crate::runtime::Result;

/// The name of the settings file.
pub const SETTINGS_FILE: &str = "tieline.toml";

/// The key of a stack's settings. They are one object, so that all files are replaced atomically.
const PUSHED: &str = "config/current.json";

const MAX_FILE_BYTES: u64 = 16 << 20;

/// The contents of a site's settings files, by path relative to the site directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// The contents by path. Referenced files, such as a CA file, are added when [`super::SettingsReader`] reads them.
    pub files: BTreeMap<String, String>,
    /// The base directory for relative paths; `None` in a deployed function.
    #[serde(skip)]
    pub directory: Option<PathBuf>,
}

impl Config {
    /// Reads `tieline.toml` and `lookups/*.csv`.
    pub fn from_directory(directory: &Path) -> Result<Self, SettingsError> {
        let lookups = std::fs::read_dir(directory.join("lookups")).into_iter().flatten().flatten();
        let lookups = lookups.map(|entry| format!("lookups/{}", entry.file_name().to_string_lossy()));
        let paths =
            lookups.filter(|path| path.to_ascii_lowercase().ends_with(".csv") && !path.starts_with("lookups/."));
        let read = |path: String| Ok((path.clone(), read_text(directory, &path)?));
        let files =
            [SETTINGS_FILE.to_owned()].into_iter().chain(paths).map(read).collect::<Result<_, SettingsError>>()?;
        Ok(Self { files, directory: Some(directory.to_owned()) })
    }

    /// Downloads the settings that were pushed to a stack, if any.
    pub async fn pulled(files: &dyn Files) -> Result<Option<Self>> {
        Ok(files.read(PUSHED).await?.map(|content| stored::decode_file(PUSHED, &content)).transpose()?)
    }

    /// Returns when the settings were last saved in their directory or, without one, pushed to `files`.
    pub async fn get_modified_time(&self, files: &dyn Files) -> Result<Option<jiff::Timestamp>> {
        let Some(directory) = &self.directory else {
            return Ok(files.list(PUSHED).await?.pop().map(|file| file.modified));
        };
        // Deleting a lookup changes only its directory's time.
        let paths = self.files.keys().map(String::as_str).chain(["lookups"]);
        Ok(paths.filter_map(|path| directory.join(path).metadata().ok()?.modified().ok()?.try_into().ok()).max())
    }

    /// Uploads these settings as the stack's current settings.
    pub async fn push(&self, files: &dyn Files) -> Result<()> {
        files.write(PUSHED, stored::encode(self).into(), Overwrite::Always).await?;
        Ok(())
    }
}

pub(super) fn read_text(directory: &Path, path: &str) -> Result<String, SettingsError> {
    let build_error = |line, message| SettingsError { file: path.to_owned(), line, message };
    if directory.join(path).metadata().is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
        return Err(build_error(None, format!("is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let bytes =
        std::fs::read(directory.join(path)).map_err(|error| build_error(None, format!("cannot be read: {error}")))?;
    text::decode(&bytes).map(Into::into).map_err(|error| build_error(error.line, error.cause))
}
