//! Faults of a source database. Each lasts for a round, and affects every statement in that round.

use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

#[derive(Clone, Copy, Debug)]
pub enum DatabaseFault {
    /// Every statement fails.
    MissingTable,
    /// An update fails without effect.
    FailedUpdate,
    /// An update changes its first row, and is reported as failed.
    PartialUpdate,
}

/// A table that the flows read, and the faults that it can get.
pub struct SourceTable {
    pub file: &'static str,
    pub name: &'static str,
    pub faults: &'static [DatabaseFault],
}

impl SourceTable {
    /// Injects `fault`, and returns a function that removes it.
    pub fn inject_fault(
        &self,
        site_directory: &Path,
        fault: DatabaseFault,
    ) -> Result<impl FnOnce() -> Result<()> + use<>> {
        let name = self.name;
        let build_trigger = |timing, resolution| {
            let create = format!(
                "CREATE TRIGGER fault {timing} UPDATE ON {name} BEGIN SELECT RAISE({resolution}, 'injected'); END"
            );
            (create, "DROP TRIGGER fault".to_owned())
        };
        let (inject_sql, remove_sql) = match fault {
            DatabaseFault::MissingTable => {
                (format!("ALTER TABLE {name} RENAME TO renamed"), format!("ALTER TABLE renamed RENAME TO {name}"))
            }
            DatabaseFault::FailedUpdate => build_trigger("BEFORE", "ABORT"),
            // Unlike ABORT, FAIL keeps what the statement has changed so far.
            DatabaseFault::PartialUpdate => build_trigger("AFTER", "FAIL"),
        };
        let database = Connection::open(site_directory.join(self.file))?;
        database.execute_batch(&inject_sql)?;
        Ok(move || Ok(database.execute_batch(&remove_sql)?))
    }
}
