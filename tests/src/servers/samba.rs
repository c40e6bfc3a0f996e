use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use ldap3::{Ldap, LdapConnAsync};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::process::{Server, TemporaryHome, tool};

const ADMINISTRATOR: &str = "administrator@example.com";
const SOCKET: &str = "private/ldapi";

/// Samba as the Active Directory domain controller of `dc=example,dc=com`, with the empty containers `people` and
/// `former`. It has no network of its own, so a relay connects a loopback port to its Unix socket.
pub struct Samba {
    _server: Server,
    relay: JoinHandle<io::Result<()>>,
    /// The URL of the relay.
    pub url: String,
}

impl Samba {
    /// The administrator's password. It meets the domain's complexity rules.
    pub const PASSWORD: &str = "Test-Passw0rd";

    /// Provisions a domain and starts its controller.
    pub async fn start() -> Result<Self> {
        let home = TemporaryHome::new(None)?;
        let mut command = home.server_command(Path::new("unshare"), "KILL");
        command.args(["--map-root-user", "--mount", "--net", concat!(env!("CARGO_MANIFEST_DIR"), "/start-samba")]);
        command.arg(tool("samba")?.canonicalize()?).arg(Self::PASSWORD);
        let is_ready = |home: &TemporaryHome| UnixStream::connect(home.path().join(SOCKET)).is_ok();
        let server = Server::start(home, &mut command, is_ready).context("cannot start Samba")?;

        let (listener, socket) = (TcpListener::bind("127.0.0.1:0").await?, server.home.path().join(SOCKET));
        let url = format!("ldap://{}", listener.local_addr()?);
        let relay = tokio::spawn(async move {
            loop {
                let (mut client, _) = listener.accept().await?;
                let mut upstream = tokio::net::UnixStream::connect(&socket).await?;
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut upstream).await });
            }
        });
        let samba = Self { _server: server, relay, url };
        let mut ldap = samba.connect().await?;
        for container in ["people", "former"] {
            let attributes = vec![("objectClass", ["organizationalUnit"].into())];
            ldap.add(&format!("ou={container},dc=example,dc=com"), attributes).await?.success()?;
        }
        Ok(samba)
    }

    /// Returns a `[directory]` section with the mapping `hr.map` and the password in `samba-password.txt`.
    pub fn format_settings(&self) -> String {
        let login = format!("bind_dn = \"{ADMINISTRATOR}\"\npassword = \"file:samba-password.txt\"");
        format!("[directory]\nurl = \"{}\"\n{login}\nmapping = \"hr.map\"\n", self.url)
    }

    /// Opens a connection as the administrator.
    pub async fn connect(&self) -> Result<Ldap> {
        let (connection, mut ldap) = LdapConnAsync::new(&self.url).await?;
        tokio::spawn(connection.drive());
        ldap.simple_bind(ADMINISTRATOR, Self::PASSWORD).await?.success()?;
        Ok(ldap)
    }
}

impl Drop for Samba {
    fn drop(&mut self) {
        self.relay.abort();
    }
}
