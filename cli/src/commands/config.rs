use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use tieline_shared::runtime::settings::SETTINGS_FILE;

use crate::output::{Output, counted};
use crate::site::{Site, read_config};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the directory's settings, and make them the stack's
    Push,
    /// Read OIC's lookup exports, as CSV or JSON, into the directory's lookups
    Import(super::import::Arguments),
    /// Write the stack's settings into the directory
    Pull {
        /// Replace files that differ
        #[arg(long)]
        force: bool,
    },
}

pub async fn push(directory: &Path, stack: &Site, out: Output) -> Result<bool> {
    let local = Site::new(stack.platform.clone(), &read_config(directory)?);
    local.validate_settings()?;
    for line in local.config.files[SETTINGS_FILE].lines().filter(|line| !line.trim_start().starts_with('#')) {
        let names = |kind: &str| {
            ['"', '\'']
                .iter()
                .any(|quote| line.split('#').next().is_some_and(|line| line.contains(&format!("{quote}{kind}"))))
        };
        let key = line.split('=').next().unwrap_or_default().trim();
        ensure!(
            !names("file:") || names("file:/"),
            "`{key}` names a file that stays on this machine; use secretsmanager:ID#FIELD"
        );
        if names("env:") || names("file:") {
            tracing::warn!(target: "tieline", key, "the template gives the functions no such secret; see `tieline check --connect`");
        }
    }
    local.config.push(&*stack.platform.files).await?;
    let paths: Vec<&String> = local.config.files.keys().collect();
    out.print(&paths, || format!("Pushed {}. They are in force within a minute.", counted(paths.len(), "file")))?;
    Ok(true)
}

pub fn pull(directory: &Path, stack: &Site, force: bool, out: Output) -> Result<bool> {
    let files = &stack.config.files;
    ensure!(!files.is_empty(), "no settings have been pushed to this stack");
    let is_inside =
        |path: &str| Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let (paths, outside): (Vec<&String>, Vec<_>) = files.keys().partition(|path| is_inside(path));
    for path in outside {
        tracing::warn!(target: "tieline", path, "a pushed file that lies outside the folder is not written");
    }
    let differs =
        |path: &&&String| std::fs::read(directory.join(path)).is_ok_and(|content| content != files[**path].as_bytes());
    let differing: Vec<&str> = paths.iter().filter(differs).map(|path| path.as_str()).collect();
    ensure!(
        force || differing.is_empty(),
        "these differ from the stack's; add --force to replace them: {}",
        differing.join(", ")
    );
    for path in &paths {
        let target = directory.join(path);
        let written = target
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(&target, &files[*path]));
        written.with_context(|| format!("cannot write {}", target.display()))?;
    }
    out.print(&paths, || format!("Wrote {} to {}.", counted(paths.len(), "file"), directory.display()))?;
    Ok(true)
}
