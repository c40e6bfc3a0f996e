use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

use super::process::{Server, TemporaryHome, free_port, listens, run, tool};

/// Run by root, OpenSSH needs an account and a folder of its own on the system, so it gets this id instead.
const UNPRIVILEGED: u32 = 4242;

const PROGRAMS: [&str; 3] = ["bin/sshd", "libexec/sshd-session", "libexec/sshd-auth"];

/// An OpenSSH server that speaks only SFTP, with an Ed25519 and an RSA host key, for an account that exists nowhere
/// else.
pub struct Sshd {
    server: Server,
    port: u16,
    owner: u32,
}

impl Sshd {
    /// The account's name.
    pub const USER: &str = "tester";

    /// Starts one that accepts no key yet.
    pub fn start() -> Result<Self> {
        Self::start_with_options(&[])
    }

    /// Like [`Sshd::start`], with additional `sshd_config` options such as `Ciphers=aes128-ctr`.
    pub fn start_with_options(extra_options: &[&str]) -> Result<Self> {
        let home = TemporaryHome::new(None)?;
        let (folder, us) = (home.path().to_owned(), home.path().metadata()?);
        let (owner, group) = if us.uid() == 0 { (UNPRIVILEGED, UNPRIVILEGED) } else { (us.uid(), us.gid()) };
        let [sshd, session, auth] = install(&home)?;
        fs::create_dir(folder.join("files"))?;
        fs::write(folder.join("authorized"), "")?;
        let account = format!("{}:*:{owner}:{group}::{}:/bin/sh\n", Self::USER, folder.display());
        fs::write(folder.join("passwd"), account + "root:!:0:0::/:/bin/false\n")?;
        fs::write(folder.join("group"), format!("{}:x:{group}:\n", Self::USER))?;
        for kind in ["ed25519", "rsa"] {
            keygen(&home, &format!("host-{kind}"), &["-t", kind, "-b", "2048", "-N", ""])?;
        }
        run(home.command("chown").args(["-R", &format!("{owner}:{group}"), "."]))?;

        let port = free_port()?;
        let path = |name: &str| folder.join(name).display().to_string();
        let options = [
            format!("ListenAddress=127.0.0.1:{port}"),
            format!("HostKey={}", path("host-ed25519")),
            format!("HostKey={}", path("host-rsa")),
            format!("AuthorizedKeysFile={}", path("authorized")),
            format!("Subsystem=sftp internal-sftp -d {}", path("files")),
            format!("ForceCommand=internal-sftp -d {}", path("files")),
            format!("SshdSessionPath={}", session.display()),
            format!("SshdAuthPath={}", auth.display()),
        ];
        let fixed =
            "PidFile=none StrictModes=no AuthenticationMethods=publickey DisableForwarding=yes PerSourcePenalties=no";
        let mut command = home.server_command(&sshd, "TERM");
        command.args(["-D", "-e", "-f", "/dev/null"]).uid(owner).gid(group);
        command.args(options.iter().map(String::as_str).chain(fixed.split(' ')).flat_map(|option| ["-o", option]));
        command.args(extra_options.iter().flat_map(|option| ["-o", option])).envs(accounts(&home));
        let server = Server::start(home, &mut command, |_| listens(port)).context("cannot start OpenSSH")?;
        Ok(Self { server, port, owner })
    }

    /// Where it listens.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Makes a folder that the account reaches by this relative name, and returns its place on this machine.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.server.home.path().join("files").join(name);
        fs::create_dir_all(&path)?;
        chown(&path, Some(self.owner), None)?;
        Ok(path)
    }

    /// The public key line of its `ed25519` or `rsa` host key.
    pub fn host_key(&self, kind: &str) -> Result<String> {
        Ok(fs::read_to_string(self.server.home.path().join(format!("host-{kind}.pub")))?.trim().to_owned())
    }

    /// The fingerprint of that key, as OpenSSH computes it.
    pub fn fingerprint(&self, kind: &str) -> Result<String> {
        let mut command = ssh_keygen(&self.server.home)?;
        let output = String::from_utf8(command.args(["-l", "-f", &format!("host-{kind}.pub")]).output()?.stdout)?;
        Ok(output.split(' ').nth(1).context("ssh-keygen gave no fingerprint")?.to_owned())
    }

    /// Generates a private key with these arguments to `ssh-keygen`, for use with another server.
    pub fn generate_key(arguments: &[&str]) -> Result<String> {
        Self::start()?.authorize(arguments)
    }

    /// Makes a key with these arguments to `ssh-keygen`, accepts it in place of any other, and returns its private half.
    pub fn authorize(&self, arguments: &[&str]) -> Result<String> {
        let (home, name) = (&self.server.home, format!("user-{}", fastrand::u64(..)));
        keygen(home, &name, arguments)?;
        fs::write(home.path().join("authorized"), fs::read(home.path().join(format!("{name}.pub")))?)?;
        Ok(fs::read_to_string(home.path().join(name))?)
    }
}

/// Makes a program see the accounts in `home` in place of the system's.
fn accounts(home: &TemporaryHome) -> [(&'static str, PathBuf); 3] {
    [("LD_PRELOAD", "lib/libnss_wrapper.so"), ("NSS_WRAPPER_PASSWD", "passwd"), ("NSS_WRAPPER_GROUP", "group")]
        .map(|(variable, file)| (variable, home.path().join(file)))
}

/// It refuses to run under an id that has no account, as in many containers.
fn ssh_keygen(home: &TemporaryHome) -> Result<Command> {
    let mut command = home.command(tool("servers/bin/ssh-keygen")?);
    command.envs(accounts(home));
    Ok(command)
}

fn keygen(home: &TemporaryHome, name: &str, arguments: &[&str]) -> Result<()> {
    run(ssh_keygen(home)?.args(["-q", "-C", "test", "-f", name]).args(arguments))
}

/// Copies the programs and their libraries into `home`, because the tools may lie where only root can enter.
fn install(home: &TemporaryHome) -> Result<[PathBuf; 3]> {
    let servers = tool("servers")?.canonicalize()?;
    let wrapper = tool(&format!("accounts/usr/lib/{}-linux-gnu/libnss_wrapper.so", std::env::consts::ARCH))?;
    let needs = home.command("ldd").args(PROGRAMS.map(|program| servers.join(program))).output()?.stdout;
    let needs = String::from_utf8(needs)?;
    let libraries = needs.lines().filter_map(|line| Some(Path::new(line.split_once("=> ")?.1.rsplit_once(" (")?.0)));
    let libraries: BTreeSet<&Path> = libraries.filter(|library| library.starts_with(&servers)).collect();
    let copy = |from: &Path, folder: &str| -> Result<PathBuf> {
        let to = home.path().join(folder).join(from.file_name().context("a tool has no name")?);
        // Were this process to write it, another test's fork could inherit the open file and block its execution.
        run(home.command("install").arg("-D").arg(from).arg(&to))?;
        Ok(to)
    };
    for library in libraries.into_iter().chain([wrapper.as_path()]) {
        copy(library, "lib")?;
    }
    let [sshd, session, auth] = PROGRAMS.map(|program| copy(&servers.join(program), "bin"));
    Ok([sshd?, session?, auth?])
}

/// Passes connections on to a server, and breaks some of them.
pub struct Relay {
    port: u16,
    connections: Arc<AtomicUsize>,
}

impl Relay {
    /// Cuts each of the first `broken` connections once it has carried `bytes` in either direction.
    pub fn cutting(server: &Sshd, broken: usize, bytes: usize) -> Result<Self> {
        let (listener, target) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, server.port);
        let relay = Self { port: listener.local_addr()?.port(), connections: Arc::default() };
        let connections = Arc::downgrade(&relay.connections);
        std::thread::spawn(move || -> std::io::Result<()> {
            loop {
                let (client, _) = listener.accept()?;
                let Some(connections) = connections.upgrade() else { return Ok(()) };
                let limit = if connections.fetch_add(1, Ordering::SeqCst) < broken { bytes } else { usize::MAX };
                let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
                for (from, to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
                    to.set_nodelay(true)?;
                    std::thread::spawn(move || {
                        let _ = std::io::copy(&mut (&from).take(limit as u64), &mut &to);
                        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                    });
                }
            }
        });
        Ok(relay)
    }

    /// Where it listens.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections it has taken.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

impl Drop for Relay {
    /// One last connection lets the listening thread see that the relay is gone.
    fn drop(&mut self) {
        self.connections = Arc::default();
        listens(self.port);
    }
}
