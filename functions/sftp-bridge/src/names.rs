//! What a file's name says about it.

/// Oracle's mark for a file that has been dealt with.
const PROCESSED: &str = "PROCESSED";

/// What common file systems allow.
const MAX_NAME_BYTES: usize = 255;

/// What `X.txt.zip` has in common with `X.cnt` and `X.zip.cnt`.
pub fn get_stem(name: &str) -> String {
    name.split('.').next().unwrap_or(name).to_ascii_lowercase()
}

/// Whether the name is a single, plain part of a path. Bytes that are not UTF-8 arrive as the replacement character.
pub fn is_plain(name: &str) -> bool {
    let is_invalid =
        |character: char| character.is_control() || matches!(character, '/' | '\\' | char::REPLACEMENT_CHARACTER);
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with('.') && !name.contains(is_invalid)
}

/// The name of a finished file, and one that only the transfer `id` uses, for when the first is taken.
pub fn get_processed_names(name: &str, id: &str) -> [String; 2] {
    [format!("{PROCESSED}-{name}"), format!("{PROCESSED}-{id}-{name}")].map(|mut name| {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        name
    })
}

pub fn join(directory: &str, name: &str) -> String {
    format!("{}/{name}", directory.trim_end_matches('/'))
}
