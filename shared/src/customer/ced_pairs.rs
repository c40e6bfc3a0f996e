//! Matches exports with their `.cnt`, which may be `X.cnt`, `X.txt.cnt`, `X.zip.cnt` or `X.txt.zip.cnt`.

use std::collections::BTreeMap;

use super::ced::is_count_file;
use crate::io::inbox::{Source, get_file_name};
use crate::platform::FileInfo;

/// The suffixes of marker files, which only signal that an export is complete.
const READY_SUFFIXES: [&str; 3] = [".rdy", ".ready", ".done"];

/// The files that share a directory and a name up to its first dot.
pub struct Group {
    /// The group's files. Unless `has_data` is set, `data` is one of the companion files.
    pub source: Source,
    /// Whether the export file is present.
    pub has_data: bool,
    /// Whether its `.cnt` file is present.
    pub has_count: bool,
}

/// Groups `files` by stem, sorted by name. Names contain a timestamp, so each kind is in chronological order.
pub fn group(files: Vec<FileInfo>) -> Vec<Group> {
    let mut by_stem: BTreeMap<String, Vec<FileInfo>> = BTreeMap::new();
    for file in files {
        let name = get_file_name(&file.key);
        let stem = &file.key[..file.key.len() - name.len() + name.find('.').unwrap_or(name.len())];
        by_stem.entry(stem.to_lowercase()).or_default().push(file);
    }
    by_stem.into_values().flat_map(split).collect()
}

/// Creates one group per data file. The zipped and unzipped copies of an export share its `.cnt`.
fn split(files: Vec<FileInfo>) -> Vec<Group> {
    let is_companion = |file: &FileInfo| {
        is_count_file(&file.key) || READY_SUFFIXES.iter().any(|end| file.key.to_lowercase().ends_with(end))
    };
    let (mut companions, data): (Vec<_>, Vec<_>) = files.into_iter().partition(is_companion);
    let has_count = companions.iter().any(|file| is_count_file(&file.key));
    if data.is_empty() {
        let lone = companions.pop().map(|data| Source { data, companions });
        return lone.map(|source| Group { source, has_data: false, has_count }).into_iter().collect();
    }
    data.into_iter()
        .map(|data| Group { source: Source { data, companions: companions.clone() }, has_data: true, has_count })
        .collect()
}
