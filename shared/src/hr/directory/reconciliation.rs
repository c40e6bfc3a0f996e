//! What `tieline reconcile` and `tieline resend` exchange with `hr-extract` and `directory-import`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The prefix of a reconciliation's temporary files.
pub const STAGED_PREFIX: &str = "staged/reconcile/";

/// Returns the key of the `.dat` file with everybody's current HR record.
pub fn build_snapshot_key(id: &str) -> String {
    format!("{STAGED_PREFIX}{id}.dat")
}

/// Returns the key of the [`Reconciliation`], which can exceed the size of a Lambda response.
pub fn build_report_key(id: &str) -> String {
    format!("{STAGED_PREFIX}{id}.json")
}

/// The result of comparing the directory with HR.
#[derive(Default, Serialize, Deserialize)]
pub struct Reconciliation {
    /// The number of HR records.
    pub people: u64,
    /// The number of directory entries.
    pub entries: u64,
    /// The differences, most serious first.
    pub findings: Vec<Finding>,
}

/// One difference between the directory and HR.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    /// Its kind.
    pub kind: FindingKind,
    /// The employee number, if there is one.
    pub employee: Option<String>,
    /// The entry's DN, if there is one.
    pub dn: Option<String>,
    /// The attribute names or the cause, without values.
    pub detail: String,
}

/// A kind of [`Finding`], most serious first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    /// The leaver rule is not fully applied to a leaver's entry.
    EnabledLeaver,
    /// An enabled entry has a number that HR does not.
    Orphan,
    /// A person seems to have more than one entry, or one under another number.
    Duplicate,
    /// An active person has no entry.
    Missing,
    /// An entry differs from the mapping.
    Drift,
    /// An active person's entry is disabled, and not because they left.
    Disabled,
    /// The import would park the person's record.
    Blocked,
}

impl Reconciliation {
    /// Returns the people whose findings an import of their current record resolves.
    pub fn list_repairable_people(&self) -> BTreeSet<&str> {
        let list_people = |kinds: &[FindingKind]| -> BTreeSet<&str> {
            let findings = self.findings.iter().filter(|finding| kinds.contains(&finding.kind));
            findings.filter_map(|finding| finding.employee.as_deref()).collect()
        };
        // Adding an entry beside a likely duplicate would give the person two accounts.
        let new_people = &list_people(&[FindingKind::Missing]) - &list_people(&[FindingKind::Duplicate]);
        &new_people | &list_people(&[FindingKind::EnabledLeaver, FindingKind::Drift])
    }
}

/// The result of invoking `hr-extract` with `{"resend": [NUMBER, ...]}`.
#[derive(Serialize, Deserialize)]
pub struct ResendResult {
    /// The name of the extract, unless it would have been empty.
    pub file: Option<String>,
    /// The requested numbers that HR does not have.
    pub not_found: BTreeSet<String>,
}
