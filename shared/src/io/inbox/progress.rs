use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Source;
use crate::ledger::Checkpoint;
use crate::platform::{Key, Platform};
use crate::runtime::Result;

/// A file's checkpoint. It is retained after the file is finished, for `tieline trace`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// The flow that processes the file.
    pub flow: String,
    /// The file's key in the inbox.
    #[serde(default)]
    pub key: String,
    /// When processing started.
    pub started: Timestamp,
    /// When a row last reached an outcome, or the file was finished.
    pub moved: Timestamp,
    /// The row count, once the file has been parsed in full.
    pub total: Option<u64>,
    /// The number of parked rows.
    pub errors: u64,
    /// The file's final status; `None` while it is in progress.
    pub ending: Option<FileDisposition>,
    pub(super) finished: Ranges,
}

/// The final status of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileDisposition {
    /// Every row has an outcome, and the file moves to this directory.
    Archived(String),
    /// The entire file was rejected, with this cause and detail.
    Parked(String, String),
    /// Another file overwrote it before every row was processed.
    Overwritten,
}

impl Progress {
    /// Returns the number of rows that have an outcome.
    pub fn rows_finished(&self) -> u64 {
        self.finished.0.iter().map(|(start, end)| end - start).sum()
    }

    /// Marks parked `rows` as finished, so that a row parked just before a crash gets no second outcome.
    pub(super) fn note_parked(&mut self, rows: Vec<u64>) {
        for number in rows {
            self.errors += u64::from(self.finished.insert(number));
        }
    }
}

/// Returns the partition that holds the checkpoints of all files called `name`.
pub fn get_partition(name: &str) -> String {
    format!("file/{}", name.to_lowercase())
}

/// A file's checkpoint.
pub async fn read_progress(platform: &Platform, source: &Source) -> Result<Checkpoint<Progress>> {
    Ok(Checkpoint::read(&*platform.state, Key::new(get_partition(source.name()), source.id())).await?)
}

/// A set of row numbers, as sorted, non-adjacent half-open ranges.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    pub fn contains(&self, number: u64) -> bool {
        self.0.get(self.0.partition_point(|&(_, end)| end <= number)).is_some_and(|&(start, _)| start <= number)
    }

    /// Inserts `number`. Returns `false` if it was already present.
    pub fn insert(&mut self, number: u64) -> bool {
        if self.contains(number) {
            return false;
        }
        let next = self.0.partition_point(|&(_, end)| end <= number);
        let joins_before = next > 0 && self.0[next - 1].1 == number;
        let joins_after = self.0.get(next).is_some_and(|&(start, _)| start == number + 1);
        match (joins_before, joins_after) {
            (true, true) => self.0[next - 1].1 = self.0.remove(next).1,
            (true, false) => self.0[next - 1].1 += 1,
            (false, true) => self.0[next].0 = number,
            (false, false) => self.0.insert(next, (number, number + 1)),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_finished_in_any_order_close_up_into_one_range() {
        let mut numbers: Vec<u64> = (0..200).collect();
        fastrand::Rng::with_seed(7).shuffle(&mut numbers);
        let mut ranges = Ranges::default();
        for number in numbers {
            assert!(!ranges.contains(number) && ranges.insert(number) && !ranges.insert(number));
        }
        assert_eq!(ranges.0, [(0, 200)]);
    }
}
