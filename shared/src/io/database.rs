//! A source database configured by a settings section.

use super::sql::{self, Database, DatabaseUrl, Dialect, Login};
use super::tcp::Dialer;
use super::tls::ClientCertificate;
use crate::runtime::login_limiter::{LoginFailure, LoginLimiter};
use crate::runtime::settings::{Protocol, Secret, SettingsReader};
use crate::runtime::{Result, Run, RunError};

/// A database's URL and credentials.
pub struct Source {
    system: &'static str,
    url: DatabaseUrl,
    user: Option<String>,
    password: Option<Secret>,
    extra_ca_pem: Option<String>,
    client_certificate: ClientCertificate,
    login_limiter: LoginLimiter,
}

impl Source {
    /// Creates a source from the settings of `section`.
    pub fn new(
        settings_reader: &SettingsReader,
        (system, section): (&'static str, &str),
        url: DatabaseUrl,
        (user, password): (Option<String>, Option<Secret>),
        ca_file: Option<&str>,
    ) -> Self {
        let extra_ca_pem = ca_file.and_then(|path| settings_reader.file(&format!("{section}.ca_file"), path));
        let login_limiter = LoginLimiter::new(&format!("{url:?}"), user.as_deref().unwrap_or_default());
        let client_certificate = ClientCertificate::read(settings_reader, section);
        if url.dialect() == Dialect::Oracle && client_certificate.is_set() && ca_file.is_some() {
            let message = "Oracle's driver cannot use `client_certificate` together with `ca_file`";
            settings_reader.report_error_at(&format!("{section}.client_certificate"), message);
        }
        Self { system, url, user, password, extra_ca_pem, client_certificate, login_limiter }
    }

    /// Opens a connection. Connections are not pooled, since a frozen Lambda cannot keep one alive.
    pub async fn connect(&self, run: &Run) -> Result<Box<dyn Database>> {
        let login = Login {
            user: self.user.clone(),
            password: None,
            extra_ca_pem: self.extra_ca_pem.clone(),
            identity_pem: self.client_certificate.reveal(run).await?,
            dialer: match self.url.get_postgres_host() {
                Some(host) => Dialer::new(run, Protocol::Postgres, host).await?,
                None => Dialer::default(),
            },
        };
        let connect = |password| sql::connect(&self.url, Login { password, ..login.clone() }, run.site_directory());
        let Some(secret) = &self.password else { return connect(None).await.map_err(|error| self.error(error)) };
        let attempt = |password| async {
            connect(Some(password)).await.map_err(|error| match error {
                sql::Error::LoginRefused(cause) => LoginFailure::Refused(cause),
                error => self.error(error).into(),
            })
        };
        self.login_limiter.log_in(run, self.system, secret, attempt).await
    }

    /// Converts `error` to an unavailability error for this system.
    pub fn error(&self, error: sql::Error) -> RunError {
        RunError::unavailable(self.system, error)
    }
}
