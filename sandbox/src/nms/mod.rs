//! A fake of the table in which NMS leaves its notices, as a SQLite file.

mod outage;

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, Result, TransactionBehavior, params};

pub use self::outage::Outage;
use crate::{ClockFn, system_clock};

/// Bulk inserts commit this often, so that a poller can flag rows meanwhile.
const ROWS_PER_COMMIT: usize = 10_000;
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS MYC_CSS_PARAM_VIO_TEXT (
        PARAM_VIO_ID INTEGER PRIMARY KEY,
        NOTIFICATION_CHANNEL TEXT NOT NULL DEFAULT 'NHUB',
        VIO_TEXT TEXT,
        CSS_NOTIFIED TEXT NOT NULL DEFAULT 'N' CHECK (length(CSS_NOTIFIED) = 1),
        TEXT_SIZE INTEGER,
        INSERT_TIME TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    );
    CREATE INDEX IF NOT EXISTS MYC_CSS_PARAM_VIO_TEXT_FLAG ON MYC_CSS_PARAM_VIO_TEXT (CSS_NOTIFIED, PARAM_VIO_ID);";

/// A row to insert, flagged `N`. Text and an [`Outage`] both convert to one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// The violation id, or `None` for one above the highest so far.
    pub id: Option<i64>,
    /// The notice.
    pub text: String,
    /// When it was inserted, or `None` for now.
    pub inserted_at: Option<Timestamp>,
}

impl Row {
    /// A row with a chosen violation id.
    pub fn with_id(id: i64, row: impl Into<Self>) -> Self {
        Self { id: Some(id), ..row.into() }
    }
}

impl From<String> for Row {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl From<&str> for Row {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Outage> for Row {
    fn from(outage: Outage) -> Self {
        outage.xml().into()
    }
}

/// The table `MYC_CSS_PARAM_VIO_TEXT`. Naming a row that does not exist is an error.
pub struct Nms {
    database: Mutex<Connection>,
    url: String,
    now: ClockFn,
}

impl Nms {
    /// Opens the file, creating it and the table if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let database = Connection::open(&path)?;
        database.busy_timeout(BUSY_TIMEOUT)?;
        database.execute_batch(SCHEMA)?;
        let url = format!("sqlite:{}", path.as_ref().display());
        Ok(Self { database: Mutex::new(database), url, now: system_clock() })
    }

    /// Takes insert times from this clock.
    pub fn with_clock(self, now: ClockFn) -> Self {
        Self { now, ..self }
    }

    /// The database as settings name it: `sqlite:PATH`.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Inserts a row and returns its violation id.
    pub fn insert(&self, row: impl Into<Row>) -> Result<i64> {
        insert(&self.database.lock(), &row.into(), (self.now)())
    }

    /// Inserts any number of rows, and returns how many.
    pub fn insert_all(&self, rows: impl IntoIterator<Item = impl Into<Row>>) -> Result<u64> {
        let mut rows = rows.into_iter().map(Into::into);
        let mut inserted = 0;
        loop {
            // Built before the write lock is taken, so that other writers can take it meanwhile.
            let batch: Vec<Row> = rows.by_ref().take(ROWS_PER_COMMIT).collect();
            if batch.is_empty() {
                return Ok(inserted);
            }
            let now = (self.now)();
            let mut database = self.database.lock();
            let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for row in &batch {
                insert(&transaction, row, now)?;
                inserted += 1;
            }
            transaction.commit()?;
        }
    }

    /// A row's `CSS_NOTIFIED`: `N`, `Y` or `E`.
    pub fn flag(&self, id: i64) -> Result<char> {
        let sql = "SELECT CSS_NOTIFIED FROM MYC_CSS_PARAM_VIO_TEXT WHERE PARAM_VIO_ID = ?1";
        let flag: String = self.database.lock().query_row(sql, [id], |row| row.get(0))?;
        Ok(flag.chars().next().unwrap_or_default())
    }

    /// Sets a row's `CSS_NOTIFIED`.
    pub fn set_flag(&self, id: i64, flag: char) -> Result<()> {
        self.update("CSS_NOTIFIED = ?2", id, &flag.to_string())
    }

    /// A row's `VIO_TEXT`.
    pub fn text(&self, id: i64) -> Result<String> {
        let sql = "SELECT VIO_TEXT FROM MYC_CSS_PARAM_VIO_TEXT WHERE PARAM_VIO_ID = ?1";
        self.database.lock().query_row(sql, [id], |row| row.get(0))
    }

    /// Sets a row's `VIO_TEXT`, and its size to match.
    pub fn set_text(&self, id: i64, text: &str) -> Result<()> {
        self.update("VIO_TEXT = ?2, TEXT_SIZE = octet_length(?2)", id, text)
    }

    /// How many rows have this flag.
    pub fn count(&self, flag: char) -> Result<u64> {
        let sql = "SELECT count(*) FROM MYC_CSS_PARAM_VIO_TEXT WHERE CSS_NOTIFIED = ?1";
        self.database.lock().query_row(sql, [flag.to_string()], |row| row.get(0)).map(i64::unsigned_abs)
    }

    fn update(&self, assignments: &str, id: i64, value: &str) -> Result<()> {
        let sql = format!("UPDATE MYC_CSS_PARAM_VIO_TEXT SET {assignments} WHERE PARAM_VIO_ID = ?1");
        match self.database.lock().execute(&sql, params![id, value])? {
            0 => Err(rusqlite::Error::QueryReturnedNoRows),
            _ => Ok(()),
        }
    }
}

fn insert(database: &Connection, row: &Row, now: Timestamp) -> Result<i64> {
    let sql = "INSERT INTO MYC_CSS_PARAM_VIO_TEXT (PARAM_VIO_ID, VIO_TEXT, TEXT_SIZE, INSERT_TIME)
               VALUES (?1, ?2, octet_length(?2), datetime(?3, 'unixepoch'))";
    database.prepare_cached(sql)?.insert(params![row.id, row.text, row.inserted_at.unwrap_or(now).as_second()])
}
