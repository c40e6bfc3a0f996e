use std::cell::Cell;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tieline_shared::io::sql::{self, Database, Login};

use super::Certificates;
use super::postgres::NOBODY;
use super::process::{Server, TemporaryHome, free_port, listens, run, tool};

/// How an [`OracleServer`] presents itself.
#[derive(Clone, Copy, Debug)]
pub struct OracleOptions {
    /// The protocol version: `23ai`, or `12.1`, which has no end-of-response marker.
    pub version: &'static str,
    /// Whether it speaks TCPS.
    pub uses_tls: bool,
}

/// seerdb, which speaks Oracle's wire protocol and runs the SQL on PostgreSQL. It does not enforce Oracle's SQL rules.
pub struct OracleServer {
    _server: Server,
    _backend: Server,
    /// The port that it listens on.
    pub port: u16,
    /// The CA of its certificate, if it uses TLS.
    pub ca_pem: Option<String>,
}

impl OracleServer {
    /// The only account's name.
    pub const USER: &str = "HUB";
    /// That account's password.
    pub const PASSWORD: &str = "lantern-42";

    /// Starts one with an empty schema.
    pub fn start(OracleOptions { version, uses_tls }: OracleOptions) -> Result<Self> {
        let (backend_port, port, home) = (free_port()?, free_port()?, TemporaryHome::new(None)?);
        let backend = start_backend(backend_port)?;
        let certificates = uses_tls.then(Certificates::generate).transpose()?;
        let tls = certificates.as_ref().map(Certificates::get_paths).map_or_else(String::new, |[certificate, key]| {
            format!("tls_cert = {}\ntls_key = {}\n", certificate.display(), key.display())
        });
        let (user, password) = (Self::USER, Self::PASSWORD);
        let config = format!(
            "[server]\nhost = 127.0.0.1\nport = {port}\nencryption = accepted\n{tls}[clients]\n{user} = {password}\n\
             [backend]\ntype = postgres\npresents = {version}\n\
             conninfo = host=127.0.0.1 port={backend_port} dbname=postgres user=tester\n"
        );
        fs::write(home.path().join("server.ini"), config)?;
        let mut command = home.server_command(&tool("oracle/bin/seerdb-mirror")?, "KILL");
        // The first session installs seerdb's SQL functions, and must end before a second one starts.
        let is_probed = Cell::new(false);
        let is_ready = |home: &TemporaryHome| {
            is_probed.set(is_probed.get() || listens(port));
            let probe_error = if uses_tls { "TLS handshake with" } else { "closed during login" };
            fs::read_to_string(home.path().join("server.log")).is_ok_and(|log| log.contains(probe_error))
        };
        let server = Server::start(home, command.args(["-c", "server.ini"]), is_ready);
        let ca_pem = certificates.map(|certificates| certificates.ca_pem);
        Ok(Self { _server: server.context("cannot start seerdb")?, _backend: backend, port, ca_pem })
    }

    /// Returns the URL of its service.
    pub fn get_url(&self) -> String {
        format!("oracle{}://127.0.0.1:{}/GRID", if self.ca_pem.is_some() { "s" } else { "" }, self.port)
    }

    /// Connects as [`OracleServer::USER`].
    pub async fn connect(&self) -> Result<Box<dyn Database>> {
        let (user, password) = (Some(Self::USER.into()), Some(Self::PASSWORD.into()));
        let login = Login { user, password, extra_ca_pem: self.ca_pem.clone(), ..Login::default() };
        Ok(sql::connect(&self.get_url().parse()?, login, Path::new(".")).await?)
    }
}

/// Starts Debian's PostgreSQL from a copy, because the tools may be in a directory that only root can enter.
fn start_backend(port: u16) -> Result<Server> {
    let home = TemporaryHome::new(None)?;
    let is_root = home.path().metadata()?.uid() == 0;
    run(home.command("cp").arg("-R").arg(tool("orafce/usr")?).arg("."))?;
    if is_root {
        chown(home.path(), Some(NOBODY), Some(NOBODY))?;
    }
    let version = fs::read_dir(home.path().join("usr/lib/postgresql"))?.next().context("PostgreSQL is missing")??;
    let libraries = home.path().join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let prepare = |mut command: Command| {
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.env("LD_LIBRARY_PATH", &libraries);
        command
    };
    let arguments = "--pgdata=data --auth=trust --encoding=UTF8 --no-locale --no-sync --username=tester";
    run(prepare(home.command(version.path().join("bin/initdb"))).args(arguments.split(' ')))?;
    let mut command = prepare(home.server_command(&version.path().join("bin/postgres"), "QUIT"));
    command.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string(), "-k", "", "--fsync=off", "--jit=off"]);
    let is_ready = |home: &TemporaryHome| {
        fs::read_to_string(home.path().join("data/postmaster.pid")).is_ok_and(|status| status.contains("\nready"))
    };
    Server::start(home, &mut command, is_ready).context("cannot start PostgreSQL with orafce")
}
