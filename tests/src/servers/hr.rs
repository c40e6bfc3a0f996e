use std::path::Path;

use anyhow::Result;
use tieline_sandbox::Hr;
use tieline_shared::io::sql::{self, Database};

use super::Postgres;

/// The HR stand-in's tables in a real PostgreSQL.
pub struct HrServer {
    model: Hr,
    database: Box<dyn Database>,
    postgres: Postgres,
}

impl HrServer {
    /// Starts the server. The tables appear with the first change.
    pub async fn start() -> Result<Self> {
        let postgres = Postgres::start()?;
        let url = postgres.url().parse()?;
        let database = sql::connect(&url, postgres.login(), Path::new(".")).await?;
        Ok(Self { model: Hr::open(":memory:")?, database, postgres })
    }

    /// Makes a change in the stand-in, and the same in the server.
    pub async fn apply<E: Into<anyhow::Error>>(&self, change: impl FnOnce(&Hr) -> Result<(), E>) -> Result<()> {
        change(&self.model).map_err(Into::into)?;
        for statement in self.model.take_statements() {
            self.database.execute(&statement, &[]).await?;
        }
        Ok(())
    }

    /// What `hr-ca.pem` must hold.
    pub fn ca_pem(&self) -> String {
        self.postgres.login().extra_ca_pem.unwrap_or_default()
    }

    /// The `[hr]` section, with this TOML value as its password.
    pub fn settings(&self, password: &str) -> String {
        let (url, user) = (self.postgres.url(), Postgres::USER);
        format!(
            "[hr]\ndatabase = '{url}'\nuser = '{user}'\npassword = {password}\nca_file = 'hr-ca.pem'\nconfig = 'hr.cfg'\n"
        )
    }
}
