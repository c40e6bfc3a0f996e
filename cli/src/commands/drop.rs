use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tieline_shared::hr::peoplesoft;
use tieline_shared::inboxes::{Inbox, InboxClassifier};
use tieline_shared::io::inbox;
use tieline_shared::platform::Overwrite;
use tieline_shared::runtime::settings::SettingsReader;

use crate::FUNCTIONS;
use crate::output::{self, Output};
use crate::site::Site;

#[derive(clap::Args)]
pub struct Arguments {
    /// The files
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The inbox, for files whose names do not identify one
    #[arg(long, value_parser = clap::builder::PossibleValuesParser::new(list_inboxes()))]
    inbox: Option<String>,
}

fn list_inboxes() -> Vec<&'static str> {
    FUNCTIONS
        .iter()
        .flat_map(|spec| spec.inboxes)
        .map(|inbox| inbox.trim_start_matches("inbox/").trim_end_matches('/'))
        .collect()
}

fn classify(settings_reader: &SettingsReader, name: &str, path: &Path) -> Result<&'static str> {
    // Any `.xml` name is classified as PeopleSoft, so check the root element too.
    let is_readable = |file| peoplesoft::read::Reader::open(name, file, Default::default()).is_ok();
    let is_valid_inbox = |inbox: &Inbox| {
        *inbox != Inbox::Peoplesoft
            || peoplesoft::is_enrolment(name)
            || std::fs::File::open(path).is_ok_and(is_readable)
    };
    let inbox = InboxClassifier::read(settings_reader).classify(name).filter(is_valid_inbox).map(Inbox::prefix);
    inbox.with_context(|| {
        format!("the name {name} fits no inbox; choose one with --inbox ({})", list_inboxes().join(", "))
    })
}

fn describe_key_conflict(key: &str) -> String {
    format!("{key} is still waiting to be read; drop this one again when that is done")
}

/// Stores nothing unless every file has an inbox and an unused key.
pub async fn drop(site: &Site, Arguments { files, inbox }: Arguments, out: Output) -> Result<bool> {
    let mut uploads = Vec::new();
    for path in files {
        ensure!(path.is_file(), "{} is not a file", path.display());
        let name = path
            .file_name()
            .and_then(|name| name.to_str())
            .with_context(|| format!("the name of {} is not text", path.display()))?;
        ensure!(!inbox::is_ignored(name), "the inboxes ignore {name} as processed, hidden or temporary; rename it");
        let directory = match &inbox {
            Some(inbox) => format!("inbox/{inbox}/"),
            None => classify(&SettingsReader::new(&site.config), name, &path)?.to_owned(),
        };
        let key = directory + name;
        ensure!(uploads.iter().all(|(other, _)| *other != key), "two of the files are named {name}");
        ensure!(site.platform.files.list(&key).await?.iter().all(|file| file.key != key), describe_key_conflict(&key));
        uploads.push((key, path));
    }
    let bar = output::progress("storing", Some(uploads.len() as u64));
    for (key, path) in &uploads {
        let is_stored = site.platform.files.upload(key, path, Overwrite::Never).await?;
        ensure!(is_stored, describe_key_conflict(key));
        bar.inc(1);
    }
    let keys: Vec<&str> = uploads.iter().map(|(key, _)| key.as_str()).collect();
    out.print(&keys, || keys.join("\n"))?;
    Ok(true)
}
