//! Deletes expired items incrementally, as part of existing commits.

use jiff::Timestamp;
use rusqlite::Connection;

use crate::platform::Clock;

/// Scanning more rows than are written keeps the sweep ahead of the table's growth.
const ROWS_PER_CHANGE: u64 = 2;
/// A time-based quota, so that a site with few writes still deletes the items from an earlier peak.
const ROWS_PER_SECOND: u64 = 500;
const MIN_ROWS_PER_SWEEP: u64 = 2_000;
/// Bounds the latency added to one commit.
const MAX_ROWS_PER_SWEEP: u64 = 20_000;

pub struct Sweeper {
    clock: Clock,
    last_id: i64,
    last_time: Timestamp,
    last_changes: u64,
}

impl Sweeper {
    /// Starts at a random row, so that short-lived processes together cover the table.
    pub fn new(connection: &Connection, clock: Clock) -> rusqlite::Result<Self> {
        let greatest: i64 = connection.query_row("SELECT coalesce(max(id), 0) FROM entries", [], |row| row.get(0))?;
        let (last_time, last_changes) = (clock.now(), connection.total_changes());
        Ok(Self { clock, last_id: fastrand::i64(0..=greatest), last_time, last_changes })
    }

    /// Sweeps a number of rows proportional to the writes and the time since the last sweep.
    pub fn sweep_expired_items(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        let now = self.clock.now();
        let changes = connection.total_changes() - self.last_changes;
        let owed = changes * ROWS_PER_CHANGE + now.as_second().abs_diff(self.last_time.as_second()) * ROWS_PER_SECOND;
        // Do not add writes to a transaction without changes, which needs no fsync.
        if changes == 0 || owed < MIN_ROWS_PER_SWEEP {
            return Ok(());
        }
        let slice = owed.min(MAX_ROWS_PER_SWEEP) as i64;
        let (rows, end): (i64, i64) = connection
            .prepare_cached(
                "SELECT count(*), coalesce(max(id), 0) FROM (SELECT id FROM entries WHERE id > ?1 ORDER BY id LIMIT ?2)",
            )?
            .query_row((self.last_id, slice), |row| Ok((row.get(0)?, row.get(1)?)))?;
        connection.prepare_cached("DELETE FROM entries WHERE id > ?1 AND id <= ?2 AND expires < ?3")?.execute((
            self.last_id,
            end,
            now.as_second(),
        ))?;
        self.last_id = if rows < slice { 0 } else { end };
        self.last_time = now;
        self.last_changes = connection.total_changes();
        Ok(())
    }
}
