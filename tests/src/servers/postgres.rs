use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tieline_shared::io::sql::Login;

use super::process::{Server, TemporaryHome, free_port, run, tool};

/// PostgreSQL refuses to run as root.
pub(super) const NOBODY: u32 = 65534;

/// A PostgreSQL server that asks for a password and offers TLS for the name `127.0.0.1`.
pub struct Postgres {
    _server: Server,
    port: u16,
    ca_pem: String,
}

impl Postgres {
    /// The superuser's name.
    pub const USER: &str = "tester";
    /// The superuser's password.
    pub const PASSWORD: &str = "lantern-42";

    /// Starts one with an empty database named `postgres`.
    pub fn start() -> Result<Self> {
        Self::start_with_client_ca(None)
    }

    /// Like [`Postgres::start`]. With `client_ca_pem`, it accepts only clients with a certificate from that CA.
    pub fn start_with_client_ca(client_ca_pem: Option<&str>) -> Result<Self> {
        let home = TemporaryHome::new(None)?;
        let is_root = home.path().metadata()?.uid() == 0;
        let unprivileged = |mut command: Command| {
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let mut bin = tool("servers/bin")?;
        if is_root {
            chown(home.path(), Some(NOBODY), Some(NOBODY))?;
            // The tools may lie under root's own home, which others cannot enter. They cannot be moved, because
            // their paths are written into them.
            if run(unprivileged(home.command(bin.join("postgres"))).arg("--version")).is_err() {
                let fetch = Path::new(env!("CARGO_MANIFEST_DIR")).join("tools");
                run(Command::new(fetch).arg("servers").env("TIELINE_TOOLS", home.path()))?;
                bin = home.path().join("servers/bin");
            }
        }
        let program = |name: &str| unprivileged(home.command(bin.join(name)));
        fs::write(home.path().join("password"), Self::PASSWORD)?;
        run(program("initdb")
            .args(["--pgdata=data", "--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--no-locale"])
            .args(["--no-sync", "--username", Self::USER]))?;
        let ca_pem = issue_certificate(|| program("openssl"), home.path())?;

        let port = free_port()?;
        // SIGQUIT stops it at once but, unlike SIGKILL, frees its shared memory.
        let mut command = unprivileged(home.server_command(&bin.join("postgres"), "QUIT"));
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string(), "-k", "", "--ssl=on", "--fsync=off"]);
        if let Some(client_ca_pem) = client_ca_pem {
            fs::write(home.path().join("data/clients.crt"), client_ca_pem)?;
            fs::write(home.path().join("data/pg_hba.conf"), "hostssl all all all scram-sha-256 clientcert=verify-ca")?;
            command.arg("--ssl_ca_file=clients.crt");
        }
        let ready = |home: &TemporaryHome| {
            run(home.command(bin.join("pg_isready")).args(["-h", "127.0.0.1", "-p", &port.to_string()])).is_ok()
        };
        let server = Server::start(home, &mut command, ready).context("cannot start PostgreSQL")?;
        Ok(Self { _server: server, port, ca_pem })
    }

    /// The URL of its database, without a user.
    pub fn url(&self) -> String {
        format!("postgres://127.0.0.1:{}/postgres", self.port)
    }

    /// The superuser's login, trusting the server's certificate.
    pub fn login(&self) -> Login {
        Login {
            user: Some(Self::USER.into()),
            password: Some(Self::PASSWORD.into()),
            extra_ca_pem: Some(self.ca_pem.clone()),
            ..Login::default()
        }
    }
}

/// Puts a key and a certificate where the server looks for them, and returns the certificate of their new CA.
pub(super) fn issue_certificate(openssl: impl Fn() -> Command, home: &Path) -> Result<String> {
    let request = |arguments: &str| {
        let common = "req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2";
        run(openssl().args(common.split(' ')).args(arguments.split_whitespace()))
    };
    request("-subj /CN=authority -keyout ca.key -out ca.crt -addext basicConstraints=critical,CA:TRUE")?;
    request(
        "-subj /CN=server -keyout data/server.key -out data/server.crt -CA ca.crt -CAkey ca.key
         -addext subjectAltName=IP:127.0.0.1",
    )?;
    Ok(fs::read_to_string(home.join("ca.crt"))?)
}
