//! The stored state of one person for one subject.

use std::collections::BTreeSet;
use std::io::{Cursor, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use zip::result::ZipResult;

use super::row_set::RowSet;
use super::timeline::find_next_effective_date;
use super::{Action, Row, Rules, Subject, Transaction};
use crate::ledger::stored;
use crate::platform::Item;
use crate::runtime::Result;

/// The size in bytes from which values are compressed. Long job histories are highly repetitive.
const COMPRESSION_THRESHOLD_BYTES: usize = 16 << 10;
/// The size limit of the source rows and recent changes. Twice this fits a state item, which also holds `sent`.
const MAX_PACKED_BYTES: usize = 180 << 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PersonState {
    /// The person's enrolled job records.
    pub enrolled: BTreeSet<u32>,
    /// The source's rows, of all dates.
    rows: Vec<Row>,
    /// The level 0 rows sent to Clairvia, each with the number of the last full sync that Clairvia had loaded.
    sent: Vec<(u64, Row)>,
    /// When the next release must publish this person.
    pub due: Option<Date>,
    /// The changes that win over a full sync, each with its arrival time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    recent_changes: Vec<(Timestamp, Vec<Row>)>,
    /// The number of a full sync and its rows, which have no effect until that sync is committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    staged: Option<(u64, Vec<Row>)>,
    /// The number of the last full sync that `rows` include.
    #[serde(default)]
    sync_number: u64,
    /// Whether the enrolment index agrees with `enrolled`. Release 0.1.0 had no such index.
    #[serde(default)]
    pub is_indexed: bool,
    /// Whether Clairvia may lack some of `sent`, so that the next message must carry every row.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unconfirmed: bool,
}

/// A full sync that replaces every person's rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub number: u64,
    /// Changes that arrived at or after this time win over it.
    pub cutoff: Timestamp,
}

/// Which rows are published.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PublishScope {
    /// Those that differ from what was sent.
    Changed,
    /// All of them.
    Whole,
    /// All of this job record, which was just enrolled.
    Enrolment(u32),
}

/// The context of a publication.
#[derive(Clone, Copy)]
pub(super) struct PublishContext {
    pub today: Date,
    /// The date whose rows are current. It is later than `today` only in an early release.
    pub as_of: Date,
    /// The number of the last full sync that Clairvia has loaded.
    pub reload_number: u64,
}

impl PersonState {
    /// Returns whether PeopleSoft has sent anything about this person.
    pub fn is_known(&self) -> bool {
        !self.rows.is_empty() || !self.recent_changes.is_empty() || self.staged.is_some()
    }

    /// Returns whether Clairvia holds rows of an enrolled job record of this person.
    pub fn is_in_clairvia(&self, subject: Subject) -> bool {
        self.sent.iter().any(|(_, row)| self.is_publishable(subject, row))
    }

    pub fn has_publishable_rows(&self, subject: Subject) -> bool {
        self.rows.iter().any(|row| self.is_publishable(subject, row))
    }

    /// Returns whether the level 0 `row` may be sent, given the person's enrolments.
    pub fn is_publishable(&self, subject: Subject, row: &Row) -> bool {
        match subject {
            Subject::Workforce => self.enrolled.contains(&row.number("EMPL_RCD")),
            _ => !self.enrolled.is_empty(),
        }
    }

    /// Applies `transactions`, which arrived at `now`, and records them as recent changes.
    pub fn apply_changes(&mut self, rules: &Rules, transactions: &[Transaction], now: Timestamp) {
        let mut rows = RowSet::new(rules, std::mem::take(&mut self.rows));
        for transaction in transactions {
            rows.apply(&transaction.rows);
            self.recent_changes.push((now, transaction.rows.clone()));
        }
        self.rows = rows.into_rows();
    }

    /// Stages `transactions` of the full sync `number`. Staging a level 0 row again replaces it.
    pub fn stage(&mut self, rules: &Rules, transactions: &[Transaction], number: u64) {
        let earlier_rows = self.staged.take().filter(|(staged_number, _)| *staged_number == number);
        let mut rows = RowSet::new(rules, earlier_rows.map(|(_, rows)| rows).unwrap_or_default());
        for transaction in transactions {
            transaction.rows.iter().for_each(|row| drop(rows.remove(row)));
            rows.apply(&transaction.rows);
        }
        self.staged = Some((number, rows.into_rows()));
    }

    /// Replaces the rows with those of `snapshot`, unless that is done, and reapplies the changes that win over it.
    /// A person whom it omits is left without rows.
    pub fn apply_snapshot(&mut self, rules: &Rules, snapshot: Snapshot) {
        if self.sync_number >= snapshot.number {
            return;
        }
        let staged_rows = self.staged.take_if(|(number, _)| *number == snapshot.number).map(|(_, rows)| rows);
        let mut rows = RowSet::new(rules, staged_rows.unwrap_or_default());
        self.recent_changes.retain(|(arrived, _)| *arrived >= snapshot.cutoff);
        if !self.recent_changes.is_empty() {
            let mut old_rows = RowSet::new(rules, std::mem::take(&mut self.rows));
            // A change holds only the changed rows, so an omitted level 0 row that it names keeps all its children.
            let changed_rows = self.recent_changes.iter().flat_map(|(_, changes)| changes);
            let omitted_rows = changed_rows.filter(|row| !rows.contains(row)).filter_map(|row| old_rows.remove(row));
            omitted_rows.collect::<Vec<_>>().into_iter().for_each(|row| rows.insert(row));
            self.recent_changes.iter().for_each(|(_, changes)| rows.apply(changes));
        }
        (self.rows, self.sync_number) = (rows.into_rows(), snapshot.number);
    }

    /// Drops what no longer counts: changes before `cutoff`, staged rows of any sync but `pending_number`, rows sent
    /// before Clairvia loaded the sync `reload_number`, and fields that the settings now omit.
    pub fn prune(&mut self, rules: &Rules, cutoff: Timestamp, pending_number: Option<u64>, reload_number: u64) {
        self.recent_changes.retain(|(arrived, _)| *arrived >= cutoff);
        self.staged.take_if(|(number, _)| Some(*number) != pending_number);
        self.sent.retain(|(number, _)| *number >= reload_number);
        self.rows.iter_mut().chain(self.sent.iter_mut().map(|(_, row)| row)).for_each(|row| rules.remove_omitted(row));
    }

    /// Records that Clairvia did not apply `refused_rows`. Returns whether later changes have replaced any of them.
    pub fn record_refusal(&mut self, rules: &Rules, mut refused_rows: Vec<Row>, reload_number: u64) -> bool {
        fn clear_actions(row: &mut Row) {
            row.action = Action::Blank;
            row.children.iter_mut().for_each(clear_actions);
        }
        let sent: Vec<Row> = self.sent.drain(..).map(|(_, row)| row).collect();
        let mut reverted = RowSet::new(rules, sent.clone());
        reverted.apply(&refused_rows);
        let is_replaced = !rules.compute_difference(&sent, &reverted.into_rows(), false).is_empty();
        // Clairvia still holds the rows whose deletion it refused, so they count as sent.
        refused_rows.iter_mut().for_each(clear_actions);
        let mut held_rows = RowSet::new(rules, refused_rows);
        held_rows.apply(&sent);
        self.sent = held_rows.into_rows().into_iter().map(|row| (reload_number, row)).collect();
        self.is_unconfirmed = true;
        is_replaced
    }

    /// Returns the level 0 rows that bring Clairvia up to date, and marks them as sent.
    pub fn publish(
        &mut self,
        rules: &Rules,
        subject: Subject,
        context: PublishContext,
        scope: PublishScope,
    ) -> Vec<Row> {
        let (PublishContext { today, as_of, reload_number }, is_dated) = (context, subject != Subject::Workforce);
        if self.enrolled.is_empty() {
            self.due = None;
            return Vec::new();
        }
        let sent = std::mem::take(&mut self.sent);
        let is_selected = |row: &Row| match scope {
            PublishScope::Enrolment(job) if !is_dated => row.number("EMPL_RCD") == job,
            _ => self.is_publishable(subject, row),
        };
        let mut target_rows = rules.select_current(&self.rows, is_dated.then_some(as_of));
        target_rows.retain(is_selected);
        let (previous, others): (Vec<_>, Vec<_>) = sent.into_iter().partition(|(_, row)| is_selected(row));
        let previous: Vec<Row> = previous.into_iter().map(|(_, row)| row).collect();
        let is_whole = scope != PublishScope::Changed || self.is_unconfirmed;
        let rows = rules.compute_difference(&previous, &target_rows, is_whole);
        self.sent = others.into_iter().chain(target_rows.into_iter().map(|row| (reload_number, row))).collect();
        self.is_unconfirmed &= matches!(scope, PublishScope::Enrolment(_));
        // After an early release the person is due today, so that the next ordinary release undoes it.
        let next_date = is_dated.then(|| find_next_effective_date(&self.rows, today)).flatten();
        self.due = next_date.map(|date| if date <= as_of { today } else { date });
        rows
    }

    pub fn is_within_size_limit(&self) -> Result<bool> {
        let live_bytes = pack(&(&self.rows, &self.recent_changes))?.len();
        let Some(staged) = &self.staged else { return Ok(live_bytes <= MAX_PACKED_BYTES) };
        let staged_bytes = pack(&(staged, &self.recent_changes))?.len();
        Ok(staged_bytes <= MAX_PACKED_BYTES && 2 * live_bytes + staged_bytes <= 2 * MAX_PACKED_BYTES)
    }

    pub fn unpack(item: &Item) -> Result<Self> {
        if item.value.starts_with('{') {
            return Ok(stored::decode_item(item)?);
        }
        let unzip = || -> Option<String> {
            let mut zip = zip::ZipArchive::new(Cursor::new(BASE64_STANDARD.decode(&item.value).ok()?)).ok()?;
            std::io::read_to_string(zip.by_index(0).ok()?).ok()
        };
        Ok(stored::decode_item(&Item { value: unzip().unwrap_or_default(), ..item.clone() })?)
    }
}

pub(super) fn pack(value: &impl Serialize) -> Result<String> {
    let text = stored::encode(value);
    if text.len() < COMPRESSION_THRESHOLD_BYTES {
        return Ok(text);
    }
    let zip = || -> ZipResult<String> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        zip.start_file("rows", zip::write::SimpleFileOptions::default())?;
        zip.write_all(text.as_bytes())?;
        Ok(BASE64_STANDARD.encode(zip.finish()?.into_inner()))
    };
    zip().map_err(|error| crate::platform::Error::failed("compress a person's rows", error).into())
}
