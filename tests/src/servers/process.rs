use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const START_TIMEOUT: Duration = Duration::from_secs(90);

/// Signals the server's process group once standard input closes, which happens however the test process ends.
const SUPERVISE: &str = r#"exec 3<&0; { read -r _ <&3; kill -s "$0" 0; } & exec "$@" </dev/null 3<&-"#;

/// Environment variables by name.
pub type Environment = BTreeMap<String, String>;

/// What leads AWS's clients to `endpoint`, and to no real account.
pub fn aws_environment(endpoint: &str) -> Environment {
    let variables = [
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_DEFAULT_REGION", "us-east-1"),
        ("AWS_ENDPOINT_URL", endpoint),
    ];
    variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// The path of something that `tests/tools` fetched, such as `servers/bin/sshd`.
pub fn tool(relative: &str) -> Result<PathBuf> {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools");
    let path = std::env::var_os("TIELINE_TOOLS").map_or_else(default, PathBuf::from).join(relative);
    ensure!(path.exists(), "{} is missing: run tests/tools, or use tests/run", path.display());
    Ok(path)
}

/// The path of one of the workspace's executables, built with the same profile as this test.
pub fn built(name: &str) -> Result<PathBuf> {
    let test = std::env::current_exe()?;
    let path = test.ancestors().nth(2).context("the test is not in a target directory")?.join(name);
    ensure!(path.exists(), "{name} is not built: run `cargo build --workspace --bins`, or use tests/run");
    Ok(path)
}

/// Stays below the kernel's range for outgoing connections, which could take a port before its server binds it.
pub fn free_port() -> Result<u16> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(20_000..30_000)));
    let mut candidates = (0..1000).map(|_| NEXT.fetch_add(1, Ordering::Relaxed));
    candidates.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).context("no port is free")
}

/// Whether something takes connections at this port.
pub fn listens(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// A temporary home for programs, which keeps them from real accounts, instance metadata, Docker and telemetry.
pub struct TemporaryHome {
    directory: TempDir,
    aws_endpoint: String,
}

impl TemporaryHome {
    /// AWS calls go to `aws_port`, or else to a port where nothing listens.
    pub fn new(aws_port: Option<u16>) -> Result<Self> {
        let directory = TempDir::with_prefix("tieline-")?;
        // SAM's weekly update check ignores the telemetry switch, but not a fresh timestamp.
        let checked =
            serde_json::json!({"telemetryEnabled": false, "lastVersionCheck": jiff::Timestamp::now().as_second()});
        fs::create_dir(directory.path().join("sam"))?;
        fs::write(directory.path().join("sam/metadata.json"), checked.to_string())?;
        Ok(Self { directory, aws_endpoint: format!("http://127.0.0.1:{}", aws_port.map_or_else(free_port, Ok)?) })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn aws_endpoint(&self) -> &str {
        &self.aws_endpoint
    }

    pub fn aws_environment(&self) -> Environment {
        aws_environment(&self.aws_endpoint)
    }

    /// A command that inherits only `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs(self.aws_environment())
            .envs([("HOME", self.path()), ("TMPDIR", self.path())])
            .envs([
                ("SAM_CLI_TELEMETRY", "0"),
                ("CDK_DISABLE_CLI_TELEMETRY", "true"),
                ("CDK_DISABLE_VERSION_CHECK", "true"),
            ])
            .env("DOCKER_HOST", format!("unix://{}/no-docker.sock", self.path().display()))
            .env("__SAM_CLI_APP_DIR", self.path().join("sam"));
        command
    }

    /// A command for [`Server::start`]; `stop_signal` ends it and everything it started.
    pub fn server_command(&self, program: &Path, stop_signal: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", SUPERVISE, stop_signal]).arg(program);
        command
    }
}

/// Runs a command to its end, and fails with its output unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let printed = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&printed));
    Ok(())
}

/// A running server and its home.
pub struct Server {
    child: Child,
    pub home: TemporaryHome,
}

impl Server {
    /// Starts a [`TemporaryHome::server_command`], and waits until it is `ready`.
    pub fn start(home: TemporaryHome, command: &mut Command, ready: impl Fn(&TemporaryHome) -> bool) -> Result<Self> {
        let log = File::create(home.path().join("server.log"))?;
        let child = command.process_group(0).stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn()?;
        let mut server = Self { child, home };
        let deadline = Instant::now() + START_TIMEOUT;
        while !ready(&server.home) {
            ensure!(server.child.try_wait()?.is_none(), "the server ended as it started:\n{}", server.log());
            ensure!(Instant::now() < deadline, "the server did not become ready:\n{}", server.log());
            std::thread::sleep(Duration::from_millis(25));
        }
        Ok(server)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join("server.log")).unwrap_or_default()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
    }
}
