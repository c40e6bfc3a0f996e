use std::path::Path;

use anyhow::{Context, Result, ensure};
use tieline_shared::runtime::settings::SETTINGS_FILE;

use crate::output::{self, Output};

macro_rules! starter {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../starter/", $path)))),*] };
}

const STARTER: &[(&str, &str)] = starter![
    "tieline.toml",
    "hr.cfg",
    "hr.map",
    "hr-active-directory.map",
    "lookups/Campaign.csv",
    "lookups/ConfigProps.csv",
    "lookups/CustContactStatus.csv",
    "lookups/DeliveryChannel.csv",
    "lookups/DeliveryInstance.csv",
    "lookups/DeliveryRouting.csv",
    "lookups/EmailSubject.csv",
    "lookups/Email_ID.csv",
    "lookups/NMS_STREAM_TROUBLE_CODE.csv",
    "lookups/OriginSystem.csv",
    "lookups/Priority.csv",
];

pub fn init(directory: &Path, out: Output) -> Result<bool> {
    ensure!(
        !directory.join(SETTINGS_FILE).exists(),
        "{} has a {SETTINGS_FILE} already",
        output::format_directory(directory)
    );
    let written = write_starter(directory)?;
    let directory = output::format_directory(directory);
    out.print(&written, || {
        format!(
            "Wrote {} files to {directory}\nEdit {SETTINGS_FILE}, then run `tieline -C {directory} check`.",
            written.len()
        )
    })?;
    Ok(true)
}

/// Writes those of the starter files that the directory lacks.
pub fn write_starter(directory: &Path) -> Result<Vec<&'static str>> {
    std::fs::create_dir_all(directory.join("lookups"))
        .with_context(|| format!("cannot create {}", directory.display()))?;
    let missing = STARTER.iter().filter(|(path, _)| !directory.join(path).exists());
    missing
        .map(|(path, text)| {
            std::fs::write(directory.join(path), text).with_context(|| format!("cannot write {path}")).map(|()| *path)
        })
        .collect()
}
