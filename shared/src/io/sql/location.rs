use std::path::PathBuf;
use std::str::FromStr;

use rustls::pki_types::ServerName;
use serde::{Deserialize, Deserializer};
use url::{Host, Url};

use super::{Dialect, Error, Login};

/// Where a database is. It never holds a password.
///
/// | Form | Transport |
/// |---|---|
/// | `oracle://[USER@]HOST[:PORT]/SERVICE` | plain |
/// | `oracles://[USER@]HOST[:PORT]/SERVICE` | verified TLS |
/// | Either with `?sid=SID` instead of `/SERVICE` | as above |
/// | `(DESCRIPTION=...)`, an Oracle connect descriptor | by each address's `PROTOCOL` |
/// | `postgres://[USER@]HOST[:PORT]/DATABASE` | verified TLS; plain to loopback or with `?sslmode=disable` |
/// | `sqlite:PATH` | a file |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatabaseUrl(pub(super) Location);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Oracle(OracleServer),
    Postgres(Server),
    Sqlite(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct OracleServer {
    pub descriptor: String,
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Server {
    /// A host name or IP address, without brackets.
    pub host: String,
    pub port: u16,
    /// The service, SID or database.
    pub name: String,
    pub tls: bool,
    pub user: Option<String>,
}

impl DatabaseUrl {
    /// Returns the database's SQL dialect.
    pub fn dialect(&self) -> Dialect {
        match self.0 {
            Location::Oracle(_) => Dialect::Oracle,
            Location::Postgres(_) => Dialect::Postgres,
            Location::Sqlite(_) => Dialect::Sqlite,
        }
    }

    /// Returns the host if the database is PostgreSQL.
    pub(crate) fn get_postgres_host(&self) -> Option<&str> {
        if let Location::Postgres(server) = &self.0 { Some(&server.host) } else { None }
    }
}

impl Login {
    /// Returns the configured user, or else `url_user`.
    pub(super) fn get_user<'a>(&'a self, url_user: Option<&'a str>) -> Result<&'a str, Error> {
        let user = self.user.as_deref().or(url_user);
        user.ok_or_else(|| build_invalid_error("no database user is configured: set the `user` setting"))
    }
}

/// Accepts only a static `reason`, since a malformed URL may contain a password anywhere.
fn build_invalid_error(reason: &'static str) -> Error {
    Error::Invalid(reason.into())
}

fn malformed_url_error() -> Error {
    build_invalid_error(
        "expected oracle://HOST:PORT/SERVICE, oracles:// for TLS, an Oracle (DESCRIPTION=...), \
         postgres://HOST:PORT/DATABASE or sqlite:PATH, with any password in the `password` setting",
    )
}

impl FromStr for DatabaseUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if let Some(path) = text.strip_prefix("sqlite:") {
            return if path.is_empty() { Err(malformed_url_error()) } else { Ok(Self(Location::Sqlite(path.into()))) };
        }
        if text.trim_start().starts_with('(') {
            return Ok(Self(Location::Oracle(parse_descriptor(text)?)));
        }
        let url = Url::parse(text).map_err(|_| malformed_url_error())?;
        // Oracle's own tools write `user/password@host`.
        if url.password().is_some() || url.path().contains('@') || url.query_pairs().any(|(key, _)| key == "password") {
            return Err(build_invalid_error("a database URL must not contain a password: use the `password` setting"));
        }
        Ok(Self(match url.scheme() {
            "oracle" => Location::Oracle(parse_oracle_url(&url, 1521, false)?),
            "oracles" => Location::Oracle(parse_oracle_url(&url, 2484, true)?),
            "postgres" | "postgresql" => Location::Postgres(parse_postgres_url(&url)?),
            _ => return Err(malformed_url_error()),
        }))
    }
}

impl<'de> Deserialize<'de> for DatabaseUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

fn parse_oracle_url(url: &Url, default_port: u16, tls: bool) -> Result<OracleServer, Error> {
    let sid = url.query().and_then(|query| query.strip_prefix("sid=")).filter(|_| url.path().len() <= 1).map(decode);
    let (keyword, has_other_query) =
        if sid.is_some() { ("SID", false) } else { ("SERVICE_NAME", url.query().is_some()) };
    let Server { host, port, name, user, .. } = parse_server_url(url, default_port, tls, sid)?;
    // The name is embedded in a connect descriptor, where other characters are syntax.
    if has_other_query || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-$#".contains(letter)) {
        return Err(build_invalid_error("an Oracle URL must end with a valid /SERVICE or ?sid=SID"));
    }
    let address = format!("(ADDRESS=(PROTOCOL={})(HOST={host})(PORT={port}))", if tls { "tcps" } else { "tcp" });
    Ok(OracleServer { descriptor: format!("(DESCRIPTION={address}(CONNECT_DATA=({keyword}={name})))"), user })
}

fn parse_descriptor(text: &str) -> Result<OracleServer, Error> {
    if text.to_ascii_lowercase().contains("password") {
        return Err(build_invalid_error(
            "a connect descriptor must not contain a password: use the `password` setting",
        ));
    }
    match oracledb::Config::default().set_connect_string(text) {
        Ok(_) => Ok(OracleServer { descriptor: text.trim().into(), user: None }),
        Err(_) => Err(build_invalid_error("the Oracle driver does not accept this connect descriptor")),
    }
}

fn parse_postgres_url(url: &Url) -> Result<Server, Error> {
    let mut server = parse_server_url(url, 5432, true, None)?;
    let loopback = server.host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
    server.tls = !(loopback || server.host.eq_ignore_ascii_case("localhost"));
    for (key, value) in url.query_pairs() {
        server.tls = match (&*key, &*value) {
            ("sslmode", "disable") => false,
            ("sslmode", "require" | "verify-ca" | "verify-full") => true,
            _ => {
                return Err(build_invalid_error(
                    "a PostgreSQL URL's only option is sslmode=disable or sslmode=verify-full",
                ));
            }
        };
    }
    Ok(server)
}

fn parse_server_url(url: &Url, default_port: u16, tls: bool, sid: Option<String>) -> Result<Server, Error> {
    let host = match url.host().ok_or_else(malformed_url_error)? {
        Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    };
    let name = sid.unwrap_or_else(|| decode(url.path().strip_prefix('/').unwrap_or_default()));
    if ServerName::try_from(host.as_str()).is_err() || name.is_empty() || url.fragment().is_some() {
        return Err(malformed_url_error());
    }
    let user = Some(decode(url.username())).filter(|user| !user.is_empty());
    Ok(Server { host, port: url.port().unwrap_or(default_port), name, tls, user })
}

/// Percent-decodes `part` with the form decoder, after escaping the form-specific `+`, `&` and `=`.
fn decode(part: &str) -> String {
    let escaped = part.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    url::form_urlencoded::parse(escaped.as_bytes()).map(|(text, _)| text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_server(url: &str) -> Server {
        match url.parse::<DatabaseUrl>().unwrap().0 {
            Location::Postgres(server) => server,
            _ => panic!("not a PostgreSQL server"),
        }
    }

    #[test]
    fn postgres_needs_tls_except_to_loopback_or_when_disabled() {
        for (url, tls) in [
            ("postgres://db.example.com/grid", true),
            ("postgres://localhost.example.com/grid", true),
            ("postgresql://db.example.com/grid?sslmode=disable", false),
            ("postgres://localhost/grid", false),
            ("postgres://[::1]/grid", false),
            ("postgres://127.0.0.1/grid?sslmode=require", true),
        ] {
            assert_eq!(parse_server(url).tls, tls, "{url}");
        }
    }

    #[test]
    fn a_url_gives_user_port_and_name() {
        let server = parse_server("postgres://ops%40east+1@db.example.com/GRID.prod");
        assert_eq!(server.user.unwrap(), "ops@east+1");
        assert_eq!((server.port, server.name.as_str(), server.tls), (5432, "GRID.prod", true));
    }

    #[test]
    fn a_password_is_refused_and_never_repeated() {
        for url in [
            "oracle://hub:tulip@db.example.com:1521/GRID",
            "oracle://hub/tulip@db.example.com:1521/GRID",
            "postgres://db.example.com/grid?password=tulip",
            "postgres://hub:tulip#1@db.example.com/grid",
            "(DESCRIPTION=(SECURITY=(WALLET_PASSWORD=tulip)))",
            "hub/tulip@db.example.com",
        ] {
            let message = url.parse::<DatabaseUrl>().unwrap_err().to_string();
            assert!(message.contains("`password` setting") && !message.contains("tulip"), "{message}");
        }
    }

    #[test]
    fn incomplete_urls_and_unknown_options_are_refused() {
        for url in [
            "sqlite:",
            "oracle://db",
            "oracle://db/A)(B=C",
            "oracle://db?sid=A)(B=C",
            "oracle://db/A?sid=B",
            "(DESCRIPTION=(ADDRESS=",
            "postgres://db/grid?sslmode=prefer",
            "mysql://db/grid",
        ] {
            assert!(url.parse::<DatabaseUrl>().is_err(), "{url}");
        }
    }
}
