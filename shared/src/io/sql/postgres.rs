use async_trait::async_trait;
use futures::TryStreamExt;
use rustls::RootCertStore;
use secrecy::ExposeSecret;
use tokio::net::TcpStream;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::Severity;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::location::Server;
use super::placeholders::{Bound, bind};
use super::postgres_values::{Text, get_param_type};
use super::{CALL_TIMEOUT, Database, Dialect, Error, Login, Param, Rows, count_bytes, run_with_timeout};
use crate::io::tls;

pub struct Postgres(Client);

pub async fn connect(server: &Server, login: Login) -> Result<Postgres, Error> {
    let mut config = Config::new();
    config.dbname(&server.name).user(login.get_user(server.user.as_deref())?);
    config.application_name("tieline").ssl_mode(if server.tls { SslMode::Require } else { SslMode::Disable });
    if let Some(password) = &login.password {
        config.password(password.expose_secret());
    }
    let tls = match server.tls {
        true => tls::build_client_config(login.extra_ca_pem.as_deref(), login.identity_pem.as_ref()),
        false => tls::build_config_with_roots(RootCertStore::empty(), None),
    };
    let mut tls = MakeRustlsConnect::new(tls.map_err(Error::Invalid)?);
    let socket =
        login.dialer.connect(&server.host, server.port).await.map_err(|error| Error::Unavailable(error.into()))?;
    let tls = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut tls, &server.host);
    let connected = config.connect_raw(socket, tls.map_err(|error| Error::Unavailable(error.into()))?).await;
    let (client, connection) = connected.map_err(|error| match error.as_db_error() {
        // SQLSTATE class 28 is "invalid authorization specification".
        Some(refusal) if refusal.code().code().starts_with("28") => Error::LoginRefused(refusal.message().into()),
        _ => Error::Unavailable(error.into()),
    })?;

    // The session keeps the database's time zone, in which its applications write `timestamp` columns.
    let mut session_settings = format!("SET statement_timeout = {};", CALL_TIMEOUT.as_millis());
    // A `SQL_ASCII` database stores arbitrary bytes, and one invalid UTF-8 value would fail the whole query.
    if connection.parameter("server_encoding") == Some("SQL_ASCII") {
        session_settings.push_str("SET client_encoding = 'SQL_ASCII';");
    }
    // The task ends when the client is dropped, and its errors surface in the client's calls.
    tokio::spawn(connection);
    client.batch_execute(&session_settings).await.map_err(classify_error)?;
    Ok(Postgres(client))
}

#[async_trait]
impl Database for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn query_page(&self, sql: &str, params: &[Param], max_bytes: usize) -> Result<Rows, Error> {
        let bound = bind(Dialect::Postgres, sql, params)?;
        run_with_timeout(CALL_TIMEOUT, async {
            let statement = self.prepare(&bound).await?;
            let mut stream = Box::pin(self.0.query_raw(&statement, &bound.params).await.map_err(classify_error)?);
            let (mut rows, mut byte_count) = (Vec::new(), 0);
            while byte_count < max_bytes
                && let Some(row) = stream.try_next().await.map_err(classify_error)?
            {
                rows.push(read_row_texts(&row)?);
                byte_count += count_bytes(&rows[rows.len() - 1..]);
            }
            let columns = statement.columns().iter().map(|column| column.name().into()).collect();
            Ok(Rows { columns, rows })
        })
        .await
    }

    async fn execute(&self, sql: &str, params: &[Param]) -> Result<u64, Error> {
        let bound = bind(Dialect::Postgres, sql, params)?;
        run_with_timeout(CALL_TIMEOUT, async {
            self.0.execute(&self.prepare(&bound).await?, &convert_params(&bound)).await.map_err(classify_error)
        })
        .await
    }
}

impl Postgres {
    async fn prepare(&self, bound: &Bound) -> Result<Statement, Error> {
        let types: Vec<_> = bound.params.iter().map(get_param_type).collect();
        self.0.prepare_typed(&bound.sql, &types).await.map_err(classify_error)
    }
}

fn convert_params(bound: &Bound) -> Vec<&(dyn ToSql + Sync)> {
    bound.params.iter().map(|param| param as _).collect()
}

fn read_row_texts(row: &Row) -> Result<Vec<Option<String>>, Error> {
    let texts = row.columns().iter().enumerate().map(|(index, column)| match row.try_get::<_, Option<Text>>(index) {
        Ok(value) => Ok(value.map(|Text(text)| text)),
        Err(_) => Err(Error::Statement(
            format!("cannot read the {} in column {}: select it as ::text", column.type_(), column.name()).into(),
        )),
    });
    texts.collect()
}

/// Classifies `error`, omitting the server's DETAIL line, which quotes rows.
fn classify_error(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else { return Error::Unavailable(error.into()) };
    // Data exceptions (class 22) and errors raised by a site's functions (class P0) can also quote values.
    let quotes_values = ["22", "P0"].iter().any(|class| refusal.code().code().starts_with(class));
    let words = if quotes_values { "a value was rejected; see the server log for details" } else { refusal.message() };
    let cause = format!("{words} (SQLSTATE {})", refusal.code().code()).into();
    // Class 57 is a timeout, a cancellation or a shutdown.
    if refusal.parsed_severity() == Some(Severity::Error) && !refusal.code().code().starts_with("57") {
        Error::Statement(cause)
    } else {
        Error::Unavailable(cause)
    }
}
