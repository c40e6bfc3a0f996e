//! What `hr-extract` and `directory-import` share: tagged records, the mapping rules, and the watermark.

pub mod attribute;
pub mod dat;
pub mod dn;
mod mapping;
pub mod reconciliation;
mod record;
mod rules;
mod watermark;

pub use mapping::{Mapped, Mapping};
pub use record::TaggedRecord;
pub use rules::{EmploymentStatus, Rules, SOURCE_ID_TAGS};
pub use watermark::Watermark;

/// The inbox of `.dat` files.
pub const INBOX: &str = "inbox/hr/";

/// Deduplicates `names` case-insensitively, keeping the first spelling.
fn deduplicate_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::BTreeSet::new();
    names.into_iter().filter(|name| seen.insert(name.to_ascii_lowercase())).collect()
}
