//! One small interface over Oracle, PostgreSQL and SQLite, in which every value is text.

mod interceptor;
mod location;
mod oracle;
mod placeholders;
mod postgres;
mod postgres_values;
mod sqlite;
mod worker;

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use secrecy::SecretString;

use super::tcp::Dialer;
use location::Location;

pub use interceptor::{Interceptor, intercept_connections};
pub use location::DatabaseUrl;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// An open connection, which runs one statement at a time. Reconnect after [`Error::Unavailable`].
///
/// Placeholders are `:1`, `:2` and so on in every dialect. They may repeat and come in any order.
#[async_trait]
pub trait Database: Send + Sync {
    /// Returns the connection's SQL dialect.
    fn dialect(&self) -> Dialect;

    /// Runs a query and buffers the entire result in memory, so `sql` should limit its row count.
    async fn query(&self, sql: &str, params: &[Param]) -> Result<Rows, Error> {
        self.query_page(sql, params, usize::MAX).await
    }

    /// Runs a query whose rows may be large, and stops after the row with which [`count_bytes`] reaches `max_bytes`.
    async fn query_page(&self, sql: &str, params: &[Param], max_bytes: usize) -> Result<Rows, Error>;

    /// Runs a statement, commits, and returns the number of affected rows.
    async fn execute(&self, sql: &str, params: &[Param]) -> Result<u64, Error>;
}

/// A SQL dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Oracle Database.
    Oracle,
    /// PostgreSQL.
    Postgres,
    /// SQLite.
    Sqlite,
}

impl Dialect {
    /// Returns the clause that limits a query to `rows` rows.
    pub fn limit(self, rows: usize) -> String {
        match self {
            Self::Oracle => format!("FETCH FIRST {rows} ROWS ONLY"),
            Self::Postgres | Self::Sqlite => format!("LIMIT {rows}"),
        }
    }
}

/// The value of a placeholder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Param {
    /// Compares against any numeric column.
    Int(i64),
    /// Converted by the database as a quoted literal would be.
    Text(String),
}

/// A query's result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    /// The column names as returned: Oracle folds unquoted names to upper case, PostgreSQL to lower case.
    pub columns: Vec<String>,
    /// `None` is NULL. Numbers are exact, booleans are `1` or `0`, and dates are `YYYY-MM-DD HH:MM:SS`, in UTC if the
    /// column has a time zone. Binary values are decoded as UTF-8, with U+FFFD for invalid bytes.
    pub rows: Vec<Vec<Option<String>>>,
}

/// Returns the total length of the values in `rows`.
pub fn count_bytes(rows: &[Vec<Option<String>>]) -> usize {
    rows.iter().flatten().flatten().map(String::len).sum()
}

/// Collects `rows` until their size reaches `max_bytes`.
fn collect_page<E>(
    mut rows: impl Iterator<Item = Result<Vec<Option<String>>, E>>,
    max_bytes: usize,
) -> Result<Vec<Vec<Option<String>>>, E> {
    let (mut page, mut byte_count) = (Vec::new(), 0);
    while byte_count < max_bytes
        && let Some(row) = rows.next().transpose()?
    {
        byte_count += count_bytes(std::slice::from_ref(&row));
        page.push(row);
    }
    Ok(page)
}

/// Database credentials and transport options.
#[derive(Clone, Default)]
pub struct Login {
    /// Overrides the user name in the URL.
    pub user: Option<String>,
    /// The user's password.
    pub password: Option<SecretString>,
    /// PEM certificates to trust in addition to the default roots.
    pub extra_ca_pem: Option<String>,
    /// The client's certificate chain and private key, in PEM.
    pub identity_pem: Option<SecretString>,
    /// How to reach a PostgreSQL server. Oracle's driver opens its own socket.
    pub dialer: Dialer,
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A database error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL, the credentials or a placeholder is invalid. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// The server refused the credentials.
    #[error("{0}")]
    LoginRefused(String),
    /// The connection failed, broke or timed out. An in-flight statement may have been committed.
    #[error("the database is unavailable")]
    Unavailable(#[source] Cause),
    /// The database rejected the statement, or returned a value that cannot be converted to text.
    #[error("the statement failed")]
    Statement(#[source] Cause),
}

/// Connects and logs in. A SQLite file must exist; a relative path is resolved against `base`.
pub async fn connect(url: &DatabaseUrl, login: Login, base: &Path) -> Result<Box<dyn Database>, Error> {
    let connecting = async {
        Ok::<Box<dyn Database>, _>(match &url.0 {
            Location::Oracle(server) => Box::new(oracle::connect(server, login).await?),
            Location::Postgres(server) => Box::new(postgres::connect(server, login).await?),
            Location::Sqlite(path) => Box::new(sqlite::connect(base.join(path)).await?),
        })
    };
    run_with_timeout(CONNECT_TIMEOUT, connecting).await.map(interceptor::apply_interceptor)
}

async fn run_with_timeout<T>(limit: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = |_| Err(Error::Unavailable(format!("timed out after {} seconds", limit.as_secs()).into()));
    tokio::time::timeout(limit, call).await.unwrap_or_else(late)
}

fn format_date_time(year: i16, [month, day, hour, minute, second]: [u8; 5]) -> String {
    format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
}

fn decode_utf8_lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
