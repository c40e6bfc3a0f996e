//! Decides which planned changes wait for approval, and describes them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tieline_shared::ledger::stored;
use tieline_shared::platform::Key;
use tieline_shared::runtime::approval::ChangeWindow;
use tieline_shared::runtime::{Result, Run};

use crate::attributes::{ACCOUNT_CONTROL, CREDENTIALS, LOGINS};
use crate::entry::{Change, Entry, contains_value};
use crate::plan::Plan;
use crate::settings::Directory;
use crate::sync_state::{build_write, store_writes};
use crate::target::Target;

pub const EXISTING_ENTRIES: &str = "it would change entries that tieline has not imported before";
pub const LIKELY_DUPLICATES: &str = "it would add people who resemble another person's entry";
pub const UNMATCHED_LEAVERS: &str = "no entry matches these leavers, and some entries have no employee number";
pub const REUSED_NAMES: &str = "it would give people a DN or login that somebody else had";

const MAX_DISPLAYED_BYTES: usize = 256;

/// A kind of change that `max_percent` limits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Risk {
    Termination,
    /// A rename, a move, a replaced login or mail address, or a cleared attribute.
    Rewrite,
}

impl Risk {
    pub fn of(entry: Option<&Entry>, plan: &Plan) -> Option<Self> {
        let entry = entry.filter(|_| !plan.changes.is_empty())?;
        let loses_value = |(name, values): (&String, &Vec<Vec<u8>>)| {
            let is_identifier = name == "mail" || LOGINS.contains(&name.as_str());
            values.is_empty() || is_identifier && entry.values(name).iter().any(|old| !contains_value(values, old))
        };
        let is_rewrite = |change: &Change| match change {
            Change::Modify { replace, .. } => replace.iter().any(loses_value),
            _ => true,
        };
        match plan.is_termination {
            true => Some(Self::Termination),
            false => plan.changes.iter().any(is_rewrite).then_some(Self::Rewrite),
        }
    }
}

/// The people whom a file would affect, gathered before any of its rows is applied.
#[derive(Default)]
pub struct Impact {
    terminated: BTreeSet<String>,
    /// Leavers who have an entry but were never imported.
    terminated_unknown: BTreeSet<String>,
    rewritten: BTreeSet<String>,
    /// Whether a row is about an active person who was never imported.
    has_unknown_people: bool,
}

impl Impact {
    pub fn add(&mut self, person: &str, is_known: bool, entry: Option<&Entry>, plan: &Plan) {
        self.has_unknown_people |= !is_known && plan.sync_state.left.is_none();
        let people = match (Risk::of(entry, plan), is_known) {
            (Some(Risk::Termination), true) => &mut self.terminated,
            (Some(Risk::Termination), false) => &mut self.terminated_unknown,
            (Some(Risk::Rewrite), true) => &mut self.rewritten,
            _ => return,
        };
        people.insert(person.into());
    }

    /// Decides which changes wait, and counts the others towards the limit. `file` is `None` in a replay.
    pub async fn review(
        mut self,
        run: &Run,
        directory: &Directory,
        target: &Target<'_>,
        file: Option<&str>,
    ) -> Result<Holds> {
        let mut holds = Holds::default();
        if let Some(file) = file.filter(|_| self.has_unknown_people) {
            let claim = |first_file: &mut Option<String>| *first_file.get_or_insert_with(|| file.into()) == file;
            holds.is_first_load =
                stored::update(&*run.platform().state, &Key::new("directory", "first-load"), claim).await?;
        }
        if !holds.is_first_load {
            self.terminated.append(&mut self.terminated_unknown);
        }
        holds.terminations = apply_limit(run, directory, target, Risk::Termination, &self.terminated).await?;
        holds.rewrites = apply_limit(run, directory, target, Risk::Rewrite, &self.rewritten).await?;
        Ok(holds)
    }
}

/// Returns why `people` exceed `max_percent`, or else adds them to the window of `risk`.
async fn apply_limit(
    run: &Run,
    directory: &Directory,
    target: &Target<'_>,
    risk: Risk,
    people: &BTreeSet<String>,
) -> Result<Option<String>> {
    let max_percent = directory.leavers.max_percent;
    if people.is_empty() || max_percent.is_unlimited() {
        return Ok(None);
    }
    let (kind, verb) = match risk {
        Risk::Termination => ("terminations", "disable"),
        Risk::Rewrite => ("rewrites", "rename, move or clear values of"),
    };
    let window = ChangeWindow::read(run, kind).await?;
    // A change to one person is never held, however small the directory.
    if people.len() > 1 {
        let changed_count = window.count_with(people);
        let disabled_count = if risk == Risk::Termination { changed_count - people.len() } else { 0 };
        let count_limit = max_percent.get_required_population(changed_count);
        let population = target.count_active(run, count_limit).await? + disabled_count;
        if max_percent.is_exceeded(changed_count, population) {
            return Ok(Some(format!(
                "it would {verb} {} people, which makes {changed_count} of {population} in 24 hours, more than {max_percent}",
                people.len()
            )));
        }
    }
    window.add(run, people).await.map(|()| None)
}

/// Which changes of one file wait for approval. It is stored, so that a resumed file keeps the decision.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Holds {
    /// Why terminations wait.
    terminations: Option<String>,
    /// Why rewrites wait.
    rewrites: Option<String>,
    /// Whether the file is the first with active people. Then even its terminations wait.
    is_first_load: bool,
}

impl Holds {
    fn build_key(file: &str) -> Key {
        Key::new("directory/holds", file)
    }

    pub async fn read(run: &Run, file: &str) -> Result<Self> {
        Ok(stored::get(&*run.platform().state, &Self::build_key(file))
            .await?
            .map(|(holds, _)| holds)
            .unwrap_or_default())
    }

    pub async fn store(&self, run: &Run, file: &str) -> Result<()> {
        if !self.is_first_load && self.terminations.is_none() && self.rewrites.is_none() {
            return Ok(());
        }
        store_writes(run, vec![build_write(Self::build_key(file), self)]).await
    }

    /// Returns why `plan` waits, if it does.
    pub fn get_reason(&self, is_known: bool, entry: Option<&Entry>, plan: &Plan) -> Option<&str> {
        let is_adoption = !is_known && entry.is_some() && !plan.changes.is_empty();
        if is_adoption && (self.is_first_load || !plan.is_termination) {
            return Some(EXISTING_ENTRIES);
        }
        match Risk::of(entry, plan)? {
            Risk::Termination => self.terminations.as_deref(),
            Risk::Rewrite => self.rewrites.as_deref(),
        }
    }
}

/// Describes `changes` to `entry` with old and new values, one per line.
pub fn describe_changes(entry: Option<&Entry>, changes: &[Change]) -> Vec<String> {
    let format_values = |name: &str, values: &[Vec<u8>]| {
        let is_secret = CREDENTIALS.contains(&name) && name != ACCOUNT_CONTROL;
        let format_value = |value: &Vec<u8>| match str::from_utf8(value) {
            _ if is_secret => "(hidden)".into(),
            Ok(text) if text.len() <= MAX_DISPLAYED_BYTES => text.to_owned(),
            _ => format!("({} bytes)", value.len()),
        };
        if values.is_empty() {
            "(none)".into()
        } else {
            values.iter().map(format_value).collect::<Vec<_>>().join(" | ")
        }
    };
    let mut lines = Vec::new();
    for change in changes {
        match change {
            Change::Add(Entry { dn, .. }) => lines.push(format!("add {dn}")),
            Change::Delete { dn } => lines.push(format!("delete {dn}")),
            Change::Rename { dn, to, .. } => lines.push(format!("rename {dn} -> {to}")),
            Change::Modify { dn, replace } => {
                lines.push(format!("modify {dn}"));
                lines.extend(replace.iter().map(|(name, values)| {
                    let old_values = entry.map_or(&[][..], |entry| entry.values(name));
                    format!("  {name}: {} -> {}", format_values(name, old_values), format_values(name, values))
                }));
            }
        }
    }
    lines
}
