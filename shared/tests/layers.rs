//! The layers of this crate: each imports only those below it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the lowest layer to the highest.
const LAYERS: [&[&str]; 5] =
    [&["platform", "formats"], &["ledger"], &["runtime"], &["io"], &["customer", "hr", "inboxes"]];

fn list_sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| list_sources(&entry.path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Returns the modules above `layer` that `source` refers to from the crate's root.
fn find_upward_imports(layer: usize, source: &str) -> Vec<&'static str> {
    // A grouped import from the root, such as `crate::{a, b}`, runs to its semicolon.
    let paths = ["crate::", "super::"].into_iter().flat_map(|root| source.split(root).skip(1));
    let names = paths.flat_map(|path| {
        let words = path.split(';').next().unwrap_or_default().split(|c: char| !c.is_alphanumeric() && c != '_');
        words.take(if path.starts_with('{') { usize::MAX } else { 1 })
    });
    names.filter_map(|name| LAYERS[layer + 1..].concat().into_iter().find(|module| *module == name)).collect()
}

#[test]
fn no_layer_imports_one_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in list_sources(&root).into_iter().filter(|path| !path.ends_with("lib.rs")) {
        let module = path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let layer =
            LAYERS.iter().position(|modules| modules.contains(&module)).expect("every module belongs to a layer");
        assert_eq!(find_upward_imports(layer, &fs::read_to_string(&path).unwrap()), [""; 0], "{}", path.display());
    }
}

#[test]
fn upward_imports_are_found_in_every_spelling() {
    let source = "use crate::runtime::Run; use crate::{platform, io::sql}; super::super::hr::f(); use crate::formats;";
    assert_eq!(find_upward_imports(1, source), ["runtime", "io", "hr"]);
}
