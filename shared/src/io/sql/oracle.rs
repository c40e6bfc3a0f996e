use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use oracledb::{Config, Connection, ErrorKind, OracleIntervalDS, OracleIntervalYM, OracleTimestamp, Row, ToDbValue};
use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::location::OracleServer;
use super::placeholders::Bound;
use super::worker::{Driver, Worker};
use super::{CALL_TIMEOUT, Dialect, Error, Login, Param, Rows, collect_page, decode_utf8_lossy, format_date_time};

const ROWS_PER_ROUND_TRIP: u32 = 500;
/// For queries whose rows may be large. Before 23ai the driver parses a response again after each packet, so its cost
/// grows with the square of the response's size.
const LARGE_ROWS_PER_ROUND_TRIP: u32 = 16;
/// For each address, so that a descriptor's next address is tried within `CONNECT_TIMEOUT`.
const TCP_CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const VERIFIER_ADVICE: &str = "the driver needs a 12C password verifier, so if DBA_USERS.PASSWORD_VERSIONS lacks 12C, \
                               have the password set again";
/// Sets the session's date formats to the format of results, so that a text parameter can be compared to a date.
const DATE_FORMATS: &str = "ALTER SESSION SET NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' \
                            NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS'";

pub struct Oracle(Connection);

pub async fn connect(server: &OracleServer, login: Login) -> Result<Worker<Oracle>, Error> {
    let password = login.password.as_ref();
    let password = password.ok_or_else(|| Error::Invalid("Oracle needs the `password` setting".into()))?;
    let mut config = Config::default()
        .set_connect_string(&server.descriptor)
        .map_err(|_| Error::Invalid("the Oracle driver does not accept this host or service name".into()))?
        .set_credentials(login.get_user(server.user.as_deref())?, password.expose_secret())
        .set_transport_connect_timeout(Some(TCP_CONNECT_TIMEOUT));
    let identity_pem = login.identity_pem.as_ref().map(ExposeSecret::expose_secret);
    if identity_pem.is_some_and(|pem| !pem.contains("-----BEGIN PRIVATE KEY-----")) {
        let message = "Oracle's driver needs a PKCS #8 key in `client_certificate`; convert it with `openssl pkey`";
        return Err(Error::Invalid(message.into()));
    }
    let wallet = identity_pem.or(login.extra_ca_pem.as_deref()).map(create_wallet).transpose();
    let wallet = wallet.map_err(|error| Error::Unavailable(error.into()))?;
    Worker::start(move || {
        if let Some(wallet) = &wallet {
            config = config.set_wallet_location(wallet.path().to_string_lossy());
        }
        let connection = oracledb::connect(config).map_err(|error| classify_connect_error(error.to_string()))?;
        connection.set_call_timeout(Some(CALL_TIMEOUT)).map_err(unavailable)?;
        connection.execute(DATE_FORMATS, &[]).map_err(unavailable)?;
        Ok(Oracle(connection))
    })
    .await
}

/// The codes are for a wrong password, a locked account and an expired password.
fn classify_connect_error(message: String) -> Error {
    if message.contains("ORA-01017") {
        Error::LoginRefused(format!("{}; {VERIFIER_ADVICE}", message.lines().next().unwrap_or_default()))
    } else if ["ORA-28000", "ORA-28001"].iter().any(|code| message.contains(code)) {
        Error::LoginRefused(message)
    } else {
        Error::Unavailable(message.into())
    }
}

/// Writes `pem` to a temporary wallet. The driver reads a wallet with a key as the client's identity, and one without
/// a key as trusted roots. Only the current user can read the directory.
fn create_wallet(pem: &str) -> std::io::Result<TempDir> {
    let wallet = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    std::fs::write(wallet.path().join("ewallet.pem"), pem)?;
    Ok(wallet)
}

impl Driver for Oracle {
    const DIALECT: Dialect = Dialect::Oracle;

    fn describe_connect_panic() -> String {
        format!(
            "the Oracle driver panicked while connecting. It does not support native encryption, so if the server \
             requires that, use TLS with an oracles:// URL. Otherwise, {VERIFIER_ADVICE}"
        )
    }

    /// By default, the driver fetches each LOB in full with its row.
    fn query(&self, statement: &Bound, max_bytes: usize) -> Result<Rows, Error> {
        let row_count = if max_bytes == usize::MAX { ROWS_PER_ROUND_TRIP } else { LARGE_ROWS_PER_ROUND_TRIP };
        let prepared = self.0.statement(&statement.sql).and_then(|new| new.fetch_array_size(row_count).build());
        let cursor =
            prepared.and_then(|prepared| prepared.query(&convert_params(statement))).map_err(classify_error)?;
        let columns: Vec<String> = cursor.columns().iter().map(|column| column.name().into()).collect();
        let rows = cursor.map(|row| {
            let mut row = row.map_err(classify_error)?;
            let texts = columns.iter().enumerate().map(|(column, name)| {
                read_column_text(&mut row, column)
                    .map_err(|error| Error::Statement(format!("column {name}: {error}").into()))
            });
            texts.collect()
        });
        Ok(Rows { rows: collect_page(rows, max_bytes)?, columns })
    }

    fn execute(&self, statement: &Bound) -> Result<u64, Error> {
        let changed =
            self.0.execute(&statement.sql, &convert_params(statement)).map_err(classify_error)?.rows_affected();
        self.0.commit().map_err(unavailable)?;
        Ok(changed)
    }
}

fn convert_params(statement: &Bound) -> Vec<&dyn ToDbValue> {
    let values = statement.params.iter().map(|param| match param {
        Param::Int(number) => number as &dyn ToDbValue,
        Param::Text(text) => text,
    });
    values.collect()
}

fn read_column_text(row: &mut Row, column: usize) -> Result<Option<String>, oracledb::Error> {
    use oracledb::{
        DB_TYPE_BINARY_DOUBLE, DB_TYPE_BINARY_FLOAT, DB_TYPE_BOOLEAN, DB_TYPE_DATE, DB_TYPE_INTERVAL_DS,
        DB_TYPE_INTERVAL_YM, DB_TYPE_LONG_RAW, DB_TYPE_RAW, DB_TYPE_TIMESTAMP, DB_TYPE_TIMESTAMP_LTZ,
        DB_TYPE_TIMESTAMP_TZ,
    };
    Ok(match row.columns()[column].db_type() {
        DB_TYPE_DATE | DB_TYPE_TIMESTAMP | DB_TYPE_TIMESTAMP_LTZ | DB_TYPE_TIMESTAMP_TZ => {
            let time: Option<OracleTimestamp> = row.get(column)?;
            time.map(|at| format_date_time(at.year(), [at.month(), at.day(), at.hour(), at.minute(), at.second()]))
        }
        DB_TYPE_RAW | DB_TYPE_LONG_RAW => row.get::<Option<&[u8]>>(column)?.map(decode_utf8_lossy),
        DB_TYPE_BOOLEAN => row.get::<Option<bool>>(column)?.map(|flag| u8::from(flag).to_string()),
        DB_TYPE_BINARY_FLOAT => row.get::<Option<f32>>(column)?.map(|number| number.to_string()),
        DB_TYPE_BINARY_DOUBLE => row.get::<Option<f64>>(column)?.map(|number| number.to_string()),
        DB_TYPE_INTERVAL_DS => row.get::<Option<OracleIntervalDS>>(column)?.map(|span| span.to_string()),
        DB_TYPE_INTERVAL_YM => row.get::<Option<OracleIntervalYM>>(column)?.map(|span| span.to_string()),
        // Text, CLOBs, row ids, and numbers with all their digits.
        _ => row.take(column)?,
    })
}

/// Classifies `error`. Unless it came from the server, a response may be partly unread, so the connection is dropped.
fn classify_error(error: oracledb::Error) -> Error {
    match error.kind() {
        ErrorKind::DbError(_) => Error::Statement(redact_values(&error.to_string()).into()),
        // The driver decodes text strictly while it reads the response.
        ErrorKind::InvalidEncodedString => Error::Unavailable(
            "a text value is not valid in its character set: correct it, or select its column as a RAW or BLOB".into(),
        ),
        _ => unavailable(error),
    }
}

/// Reduces `message` to its error code. Only ORA-009xx (syntax and names) is kept in full, as it quotes no value.
fn redact_values(message: &str) -> String {
    match message.find("ORA-").and_then(|start| message.get(start..start + "ORA-00000".len())) {
        Some(code) if code.starts_with("ORA-009") => message.to_owned(),
        code => format!("the server refused it ({})", code.unwrap_or("with no code")),
    }
}

fn unavailable(error: oracledb::Error) -> Error {
    Error::Unavailable(error.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::super::{DatabaseUrl, Location};
    use super::*;

    #[test]
    fn a_refusal_keeps_its_code_and_no_value() {
        assert_eq!(redact_values("ORA-01722: cannot convert '555-0100'"), "the server refused it (ORA-01722)");
        assert_eq!(redact_values("ORA-00904: \"MAIL\": no such name"), "ORA-00904: \"MAIL\": no such name");
    }

    #[test]
    fn the_driver_reads_the_address_that_the_url_gave() {
        for (url, address) in [
            ("oracle://db.example.com/GRID", "(PROTOCOL=tcp)(HOST=db.example.com)(PORT=1521)"),
            ("oracles://[::1]:1522/GRID", "(PROTOCOL=tcps)(HOST=[::1])(PORT=1522)"),
        ] {
            let Ok(DatabaseUrl(Location::Oracle(server))) = url.parse() else { panic!("{url}") };
            let read = Config::default().set_connect_string(&server.descriptor).unwrap().get_connect_descriptor();
            assert!(read.contains(address) && read.contains("(SERVICE_NAME=GRID)"), "{read}");
        }
    }
}
