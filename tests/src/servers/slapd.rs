use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use ldap3::{Ldap, LdapConnAsync, Scope, SearchEntry};

use super::postgres::issue_certificate;
use super::process::{Server, TemporaryHome, free_port, listens, run, tool};

const CONTAINERS: &str = "dn: dc=example,dc=com\nobjectClass: domain\n\n\
    dn: ou=people,dc=example,dc=com\nobjectClass: organizationalUnit\n\n\
    dn: ou=former,dc=example,dc=com\nobjectClass: organizationalUnit\n";
const ADMIN: &str = "cn=admin,dc=example,dc=com";

/// OpenLDAP with its stock schemas, and the empty containers `people` and `former` under `dc=example,dc=com`.
pub struct Slapd {
    server: Server,
    root: PathBuf,
    /// Where it speaks plain LDAP and offers StartTLS.
    pub url: String,
    /// Where it speaks LDAPS.
    pub tls_url: String,
    /// The authority of its certificate, which is for `127.0.0.1`.
    pub ca_pem: String,
}

impl Slapd {
    /// Starts one that takes the fakes' password, and syncs every write to disk if `is_durable`.
    pub fn start(is_durable: bool) -> Result<Self> {
        Self::start_with(if is_durable { "" } else { "dbnosync\n" })
    }

    /// Starts one with `database_settings` at the end of its `slapd.conf`.
    pub fn start_with(database_settings: &str) -> Result<Self> {
        let (home, root) = (TemporaryHome::new(None)?, tool("ldap")?);
        fs::create_dir(home.path().join("data"))?;
        let openssl = tool("servers/bin/openssl")?;
        let ca_pem = issue_certificate(|| home.command(&openssl), home.path())?;
        let (tools, password) = (root.display(), tieline_sandbox::PASSWORD);
        let schemas = ["core", "cosine", "inetorgperson", "nis"]
            .map(|name| format!("include {tools}/etc/ldap/schema/{name}.schema\n"));
        let settings = format!(
            "{}modulepath {tools}/usr/lib/ldap\nmoduleload back_mdb\nloglevel 0\n\
             TLSCertificateFile data/server.crt\nTLSCertificateKeyFile data/server.key\n\
             database mdb\nsuffix dc=example,dc=com\nrootdn {ADMIN}\nrootpw {password}\ndirectory data\n\
             maxsize 4000000000\nindex objectClass,employeeNumber eq\n{database_settings}",
            schemas.concat(),
        );
        fs::write(home.path().join("slapd.conf"), settings)?;
        let (port, tls_port) = (free_port()?, free_port()?);
        let (url, tls_url) = (format!("ldap://127.0.0.1:{port}"), format!("ldaps://127.0.0.1:{tls_port}"));
        let mut command = home.server_command(&root.join("usr/sbin/slapd"), "KILL");
        command.envs([libraries(&root)]).args(["-d", "none", "-f", "slapd.conf", "-h", &format!("{url} {tls_url}")]);
        let server = Server::start(home, &mut command, |_| listens(tls_port)).context("cannot start OpenLDAP")?;
        let slapd = Self { server, root, url, tls_url, ca_pem };
        slapd.apply(CONTAINERS).map(|()| slapd)
    }

    /// A `[directory]` section for it, with the mapping `hr.map`.
    pub fn settings(&self) -> String {
        let login = format!("bind_dn = \"{ADMIN}\"\npassword = \"file:password.txt\"");
        format!("[directory]\nurl = \"{}\"\n{login}\nmapping = \"hr.map\"\n", self.url)
    }

    /// OpenLDAP's own `ldapadd`, ready to apply `ldif`.
    pub fn ldapadd(&self, ldif: &str) -> Result<Command> {
        fs::write(self.server.home.path().join("input.ldif"), ldif)?;
        let mut command = self.server.home.command(self.root.join("usr/bin/ldapadd"));
        command.envs([libraries(&self.root)]).env("LDAPNOINIT", "1");
        command.args(["-x", "-H", &self.url, "-D", ADMIN, "-w", tieline_sandbox::PASSWORD, "-f", "input.ldif"]);
        Ok(command)
    }

    /// OpenLDAP's own `ldapsearch`, ready to read every person in pages of 500.
    pub fn build_ldapsearch(&self) -> Command {
        let mut command = self.server.home.command(self.root.join("usr/bin/ldapsearch"));
        command.envs([libraries(&self.root)]).env("LDAPNOINIT", "1");
        command.args(["-x", "-LLL", "-H", &self.url, "-D", ADMIN, "-w", tieline_sandbox::PASSWORD]);
        command.args(["-E", "pr=500/noprompt", "-b", "ou=people,dc=example,dc=com", "(objectClass=person)"]);
        command
    }

    /// Applies LDIF.
    pub fn apply(&self, ldif: &str) -> Result<()> {
        run(&mut self.ldapadd(ldif)?)
    }

    /// Opens a connection as the administrator.
    pub async fn connect(&self) -> Result<Ldap> {
        let (connection, mut ldap) = LdapConnAsync::new(&self.url).await?;
        tokio::spawn(connection.drive());
        ldap.simple_bind(ADMIN, tieline_sandbox::PASSWORD).await?.success()?;
        Ok(ldap)
    }

    /// The entries that match, with `entryUUID`, and `entryCSN`, which changes at every write.
    pub async fn search(&self, filter: &str) -> Result<Vec<SearchEntry>> {
        let mut ldap = self.connect().await?;
        let found = ldap.search("dc=example,dc=com", Scope::Subtree, filter, ["*", "entryUUID", "entryCSN"]).await?;
        Ok(found.success()?.0.into_iter().map(SearchEntry::construct).collect())
    }

    /// The mark of each person's last write.
    pub async fn versions(&self) -> Result<Vec<String>> {
        Ok(self.search("(objectClass=person)").await?.iter().map(|entry| entry.attrs["entryCSN"].concat()).collect())
    }
}

fn libraries(root: &std::path::Path) -> (&'static str, PathBuf) {
    ("LD_LIBRARY_PATH", root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)))
}
