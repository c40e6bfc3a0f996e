use std::path::PathBuf;

use rusqlite::types::{ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, params_from_iter};

use super::placeholders::Bound;
use super::worker::{Driver, Worker};
use super::{CALL_TIMEOUT, Dialect, Error, Param, Rows, collect_page, decode_utf8_lossy};

pub struct Sqlite(Connection);

pub async fn connect(path: PathBuf) -> Result<Worker<Sqlite>, Error> {
    let open = move || {
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(CALL_TIMEOUT / 2)?;
        // Opening reads nothing, so read the schema version to reject a file that is not a database.
        connection.pragma_query_value(None, "schema_version", |_| Ok(()))?;
        Ok(Sqlite(connection))
    };
    Worker::start(move || open().map_err(|error: rusqlite::Error| Error::Unavailable(error.into()))).await
}

impl Driver for Sqlite {
    const DIALECT: Dialect = Dialect::Sqlite;

    fn query(&self, statement: &Bound, max_bytes: usize) -> Result<Rows, Error> {
        let mut prepared = self.0.prepare(&statement.sql).map_err(classify_error)?;
        let columns: Vec<String> = prepared.column_names().map(Into::into).collect();
        let texts = |row: &rusqlite::Row<'_>| {
            (0..columns.len()).map(|column| row.get_ref(column).map(convert_to_text)).collect()
        };
        let rows = prepared.query_map(convert_params(statement), texts);
        let rows = rows.and_then(|rows| collect_page(rows, max_bytes)).map_err(classify_error)?;
        Ok(Rows { columns, rows })
    }

    fn execute(&self, statement: &Bound) -> Result<u64, Error> {
        let before = self.0.total_changes();
        let changed = self.0.execute(&statement.sql, convert_params(statement)).map_err(classify_error)?;
        // After a statement such as CREATE, SQLite returns the previous statement's row count.
        Ok(if self.0.total_changes() == before { 0 } else { changed as u64 })
    }
}

fn convert_params(statement: &Bound) -> impl Params {
    params_from_iter(statement.params.iter().map(|param| match param {
        Param::Int(number) => number as &dyn ToSql,
        Param::Text(text) => text,
    }))
}

fn convert_to_text(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(decode_utf8_lossy(bytes)),
    }
}

fn classify_error(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::SystemIoFailure | ErrorCode::DiskFull) => {
            Error::Unavailable(error.into())
        }
        _ => Error::Statement(error.into()),
    }
}
