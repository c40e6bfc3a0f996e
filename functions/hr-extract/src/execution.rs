//! Oracle's Last Execution Time, and the range of update times that the next extract reads.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tieline_shared::ledger::Checkpoint;
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Result, Run};

/// Before any HR record.
pub const BEGINNING: DateTime = DateTime::constant(1900, 1, 1, 0, 0, 0, 0);
const REREAD_INTERVAL: SignedDuration = SignedDuration::from_hours(24);
const REREAD_RANGE: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Execution {
    pub at: Option<Timestamp>,
    /// The UTC offset of the database's clock at `at`.
    #[serde(rename = "lead")]
    offset: SignedDuration,
    /// The same, at the last successful execution.
    #[serde(rename = "lead_when_successful")]
    successful_offset: Option<SignedDuration>,
    /// The latest update time read so far, on the database's clock.
    newest_update: Option<DateTime>,
    /// When `REREAD_RANGE` was last read.
    reread_at: Option<Timestamp>,
    /// The value that an operator gave the cursor. No extract starts before it, except by `overlap`.
    lower_bound: Option<Timestamp>,
    /// The staged file with the digests of the records extracted up to `at`.
    pub digests_key: Option<String>,
}

impl Execution {
    pub async fn read(run: &Run) -> Result<Checkpoint<Self>> {
        Ok(Checkpoint::read(&*run.platform().state, Key::new("cursor/hr-extract", "executed")).await?)
    }

    /// Records an extract that starts `at`, when the database's clock shows `database_time`. Returns the time on that
    /// clock from which it must read, before `overlap` is subtracted.
    pub fn start(&mut self, at: Timestamp, database_time: DateTime, successful: Option<Timestamp>) -> DateTime {
        if self.at.is_some() && self.at == successful {
            self.successful_offset = Some(self.offset);
        } else {
            // The previous extract was not imported, or was not recorded, so the digests may not match the directory.
            self.digests_key = None;
            self.reread_at.take_if(|reread_at| Some(*reread_at) > successful);
        }
        (self.at, self.offset) = (Some(at), database_time.duration_since(Offset::UTC.to_datetime(at)));
        let is_reread_due = self.reread_at.is_none_or(|last| at.duration_since(last) >= REREAD_INTERVAL);
        if is_reread_due {
            self.reread_at = Some(at);
        }
        let Some(successful) = successful else { return BEGINNING };

        // If the offset has changed since `successful`, the smaller one gives the earlier reading.
        let offset = self.successful_offset.map_or(self.offset, |earlier| earlier.min(self.offset));
        let convert = |instant| Offset::UTC.to_datetime(instant).saturating_add(offset);
        let reread_start = database_time.saturating_sub(REREAD_RANGE);
        let start = if is_reread_due { Some(reread_start) } else { self.newest_update };
        let start = start.map_or(DateTime::MAX, |start| start.max(reread_start));
        start.max(self.lower_bound.map_or(BEGINNING, convert)).min(convert(successful))
    }

    /// Records that a row was updated at `update_time`. A time after `database_time` counts as `database_time`.
    pub fn record_update(&mut self, update_time: Option<DateTime>, database_time: DateTime) {
        self.newest_update = self.newest_update.max(update_time).min(Some(database_time));
    }

    /// Makes the next extract hold every change since `cursor`, even those that were extracted before.
    pub fn restart_from(&mut self, cursor: Option<Timestamp>) {
        (self.lower_bound, self.digests_key) = (cursor, None);
    }
}
