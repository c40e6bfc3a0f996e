//! A site in a temporary directory, its count-only fakes, and the host that runs its functions.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tempfile::TempDir;
use tieline_sandbox::{Ccb, Nms, Options, PASSWORD, Responsys, USER};
use tieline_tests::harness::settings;
use tieline_tests::servers::{free_port, listens, repository, tool};
use tokio::runtime::Runtime;

use crate::cloud::Cloud;
use crate::measure::{self, Usage};
use crate::{latency_proxy, start_up};

/// How many requests a caller of an HTTP entry keeps in flight.
pub const CALLERS: usize = 8;

/// The latency that `Host::LambdaWithLatency` adds to each call to an Oracle system, and to the state table.
pub const ORACLE_LATENCY: Duration = Duration::from_millis(50);
pub const STATE_LATENCY: Duration = Duration::from_millis(5);

/// The program that processes the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Cli,
    Lambda,
    /// Lambda, with latency.
    LambdaWithLatency,
    /// Lambda, followed by timed cold starts of its functions.
    ColdStart,
    /// A peer, by the name of its program in `tests/peers`.
    Node(&'static str),
    Python(&'static str),
}

impl Host {
    pub fn label(self) -> &'static str {
        match self {
            Self::Cli => "command",
            Self::Lambda | Self::ColdStart => "Lambda",
            Self::LambdaWithLatency => "latency",
            Self::Node(_) => "Node",
            Self::Python(_) => "Python",
        }
    }
}

/// The functions to run, and their events.
pub struct Job<'a> {
    pub functions: &'a [&'a str],
    /// For those that have a schedule.
    pub event: Value,
    /// For `ccb-upload`.
    pub posts: Vec<String>,
}

impl<'a> Job<'a> {
    pub fn new(functions: &'a [&'a str]) -> Self {
        Self { functions, event: json!({}), posts: Vec::new() }
    }
}

pub struct BenchmarkHarness {
    pub host: Host,
    pub seed: u64,
    pub nms: Nms,
    pub ccb: Ccb,
    pub responsys: Responsys,
    pub cloud: Option<Cloud>,
    pub runtime: Runtime,
    binary_directory: PathBuf,
    directory: TempDir,
}

/// A binary from the same build as this one.
pub fn get_binary_path(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

/// The Python of the peers.
pub fn build_python_command() -> Result<Command> {
    Ok(Command::new(tool("python/bin/python")?))
}

impl BenchmarkHarness {
    pub fn new(host: Host, seed: u64) -> Result<Self> {
        // Beside the binaries, because the usual temporary directory may be in memory, where syncing costs nothing.
        let (directory, runtime) = (tempfile::tempdir_in(get_binary_path("")?)?, Runtime::new()?);
        let (ccb, responsys) = (Ccb::start(build_options(host))?, Responsys::start(build_options(host))?);
        let cloud = match host {
            Host::Lambda | Host::ColdStart => Some(runtime.block_on(Cloud::start(directory.path(), Duration::ZERO))?),
            Host::LambdaWithLatency => Some(runtime.block_on(Cloud::start(directory.path(), STATE_LATENCY))?),
            _ => None,
        };
        responsys.set_calls_per_minute(1_000_000);
        let (nms, binary_directory) = (Nms::open(directory.path().join("nms.db"))?, get_binary_path("")?);
        let harness = Self { host, seed, nms, ccb, responsys, cloud, runtime, binary_directory, directory };
        harness.write("password.txt", PASSWORD)?;
        harness.write("tieline.toml", settings(&harness.ccb, &harness.responsys))?;
        Ok(harness)
    }

    /// Runs the binaries in `directory`, if it is given, instead of this build's.
    pub fn with_baseline(self, directory: Option<&Path>) -> Self {
        Self { binary_directory: directory.map_or(self.binary_directory, Into::into), ..self }
    }

    /// The options for an additional fake.
    pub fn options(&self) -> Options {
        build_options(self.host)
    }

    /// The port at which the flows reach a real server.
    pub fn get_client_port(&self, port: u16) -> Result<u16> {
        if self.host == Host::LambdaWithLatency {
            self.runtime.block_on(latency_proxy::start_proxy(port, ORACLE_LATENCY))
        } else {
            Ok(port)
        }
    }

    pub fn create_rng(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.seed)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.directory.path().join(relative)
    }

    /// A directory of the site, which is created if it is missing.
    pub fn create_directory(&self, relative: &str) -> Result<PathBuf> {
        fs::create_dir_all(self.path(relative))?;
        Ok(self.path(relative))
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> Result<()> {
        fs::create_dir_all(self.path(relative).parent().unwrap_or(Path::new("")))?;
        Ok(fs::write(self.path(relative), content)?)
    }

    pub fn edit_settings(&self, edit: impl FnOnce(String) -> String) -> Result<()> {
        self.write("tieline.toml", edit(fs::read_to_string(self.path("tieline.toml"))?))
    }

    /// The files in a directory of the site, in the order of their names.
    pub fn list_files(&self, relative: &str) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.create_directory(relative)?)?;
        let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.sort();
        Ok(files)
    }

    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.binary_directory.join("tieline"));
        command.arg("-C").arg(self.directory.path()).args(arguments).env("TIELINE_LOG", "warn");
        command
    }

    /// Runs functions until nothing is due.
    pub fn run(&self, functions: &[&str]) -> Result<Usage> {
        self.run_job(&Job::new(functions))
    }

    pub fn run_job(&self, job: &Job) -> Result<Usage> {
        let run_peer = |mut command: Command, program: String| {
            command.arg(repository().join("tests/peers").join(program)).arg(self.directory.path());
            measure::run(command.args([self.ccb.url(), self.responsys.url(), format!("{USER}:{PASSWORD}")]))
        };
        match (self.host, &self.cloud, job.functions) {
            (_, Some(cloud), _) => self.runtime.block_on(async {
                cloud.push_settings().await?;
                let usage = cloud.run(job, &self.binary_directory).await?;
                let timeline = cloud.take_timeline();
                if self.host == Host::ColdStart {
                    start_up::measure_cold_starts(cloud, job).await?;
                }
                Ok(Usage { busiest_key: cloud.busiest_key(), timeline, ..usage })
            }),
            (Host::Node(name), ..) => run_peer(Command::new("node"), format!("built/{name}.js")),
            (Host::Python(name), ..) => run_peer(build_python_command()?, format!("{name}.py")),
            _ if !job.posts.is_empty() => self.post_to_command(&job.posts),
            (.., [function]) => {
                measure::run(&mut self.build_command(&["run", function, "--event", &job.event.to_string()]))
            }
            _ => measure::run(&mut self.build_command(&["up", "--until-idle"])),
        }
    }

    /// Posts to `tieline up`, and stops it once Responsys has a message for each post.
    fn post_to_command(&self, posts: &[String]) -> Result<Usage> {
        let port = free_port()?;
        self.edit_settings(|settings| settings.replace("[http]", &format!("[http]\nlisten = '127.0.0.1:{port}'")))?;
        let (client, posts, count) = (reqwest::Client::builder().no_proxy().build()?, posts.to_vec(), posts.len());
        let (error_sender, post_error) = tokio::sync::watch::channel(None);
        self.runtime.spawn(async move {
            while !listens(port) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            let post = |body| client.post(format!("http://127.0.0.1:{port}/ccb-upload")).body(body);
            let replies = stream::iter(posts).map(|body| post(body).basic_auth(USER, Some(PASSWORD)).send());
            let replies = replies.buffer_unordered(CALLERS).map(|reply| reply?.error_for_status().map(drop));
            error_sender.send_replace(replies.try_collect::<()>().await.err());
        });
        let is_finished = || post_error.borrow().is_some() || self.responsys.counts().messages >= count as u64;
        let usage = measure::run_until(&mut self.build_command(&["up"]), is_finished)?;
        ensure!(post_error.borrow().is_none(), "a post failed: {:?}", *post_error.borrow());
        Ok(usage)
    }
}

fn build_options(host: Host) -> Options {
    let latency = if host == Host::LambdaWithLatency { ORACLE_LATENCY } else { Duration::ZERO };
    Options { count_only: true, latency, ..Options::default() }
}
