//! A directory to run the command in, and fakes for it to talk to.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tieline_sandbox::{Ccb, Nms, Options, PASSWORD, Responsys, Storm, USER};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdout};

/// Only a test that has already failed waits this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

pub struct TestDirectory(TempDir);

impl TestDirectory {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// In one step, so that a running `tieline up` never reads half of it.
    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(".draft"), text).unwrap();
        fs::rename(self.path(".draft"), self.path(path)).unwrap();
    }

    /// Replaces the first `old`, and returns the number of its line.
    pub fn edit(&self, path: &str, old: &str, new: &str) -> usize {
        let text = fs::read_to_string(self.path(path)).unwrap();
        self.write(path, &text.replacen(old, new, 1));
        text[..text.find(old).unwrap()].matches('\n').count() + 1
    }

    /// Every file with its bytes, and every directory.
    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn walk(path: &Path) -> Vec<(PathBuf, Vec<u8>)> {
            let inside = fs::read_dir(path).into_iter().flatten().flat_map(|entry| walk(&entry.unwrap().path()));
            inside.chain([(path.to_owned(), fs::read(path).unwrap_or_default())]).collect()
        }
        walk(self.0.path()).into_iter().collect()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tieline"));
        command.env_clear().current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    /// Runs the command, expects `status`, and returns stdout and stderr.
    #[track_caller]
    pub fn exits(&self, status: i32, arguments: &str) -> (String, String) {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "tieline {arguments}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        self.exits(0, arguments).0
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("--json {arguments}"))).unwrap()
    }

    /// Runs the command, and returns stdout whatever the exit status.
    pub fn attempt(&self, arguments: &str) -> String {
        String::from_utf8(self.command(arguments).output().unwrap().stdout).unwrap()
    }

    /// One function's row of `tieline status`.
    pub fn status(&self, function: &str) -> Value {
        let rows: Value = serde_json::from_str(&self.attempt("--json status")).unwrap();
        rows.as_array().unwrap().iter().find(|row| row["function"] == function).unwrap().clone()
    }

    pub fn start(&self, arguments: &str) -> Running {
        let mut command = tokio::process::Command::from(self.command(arguments));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap()).lines();
        Running { stdout, stderr: BufReader::new(child.stderr.take().unwrap()).lines(), child }
    }
}

/// A command that runs until it is stopped or dropped.
pub struct Running {
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
    stderr: Lines<BufReader<ChildStderr>>,
}

impl Running {
    /// Waits for the next line, on either stream, that holds `text`.
    pub async fn line_with(&mut self, text: &str) -> String {
        let found = async {
            loop {
                let line = tokio::select! {
                    Ok(Some(line)) = self.stdout.next_line() => line,
                    Ok(Some(line)) = self.stderr.next_line() => line,
                    else => panic!("it ended without saying {text}"),
                };
                if line.contains(text) {
                    return line;
                }
            }
        };
        tokio::time::timeout(TEST_TIMEOUT, found).await.expect(text)
    }

    /// Presses Ctrl-C.
    pub fn interrupt(&self) {
        let id = self.child.id().unwrap().to_string();
        assert!(Command::new("sh").args(["-c", "kill -s INT $0", &id]).status().unwrap().success());
    }

    pub async fn exit_status(&mut self) -> Option<i32> {
        tokio::time::timeout(TEST_TIMEOUT, self.child.wait()).await.unwrap().unwrap().code()
    }
}

/// A directory whose settings point at fakes.
pub struct Site {
    pub folder: TestDirectory,
    pub ccb: Ccb,
    pub responsys: Responsys,
}

impl Site {
    /// The storm's rows are in the NMS table, and nothing has run.
    pub fn before(storm: Storm) -> Self {
        let directory = TestDirectory::empty();
        let (ccb, responsys) = (Ccb::start(Options::default()).unwrap(), Responsys::start(Options::default()).unwrap());
        storm.prepare(&ccb, &responsys);
        Nms::open(directory.path("nms.db")).unwrap().insert_all(storm.rows()).unwrap();
        let login = format!("user = '{USER}'\npassword = 'file:password.txt'");
        let settings = format!(
            "time_zone = 'America/New_York'\n[http]\nlisten = '127.0.0.1:0'\n{login}\n\
             [nms]\ndatabase = 'sqlite:nms.db'\n[ccb]\nurl = '{}'\n{login}\n\
             [responsys.RESP1]\nlogin_url = '{}'\naccount_id = '10000'\n{login}\n",
            ccb.url(),
            responsys.url()
        );
        directory.write("password.txt", PASSWORD);
        directory.write("tieline.toml", &settings);
        Self { folder: directory, ccb, responsys }
    }

    pub fn messages(&self) -> u64 {
        self.responsys.counts().messages
    }
}

pub fn storm(outages: u64) -> Storm {
    Storm::new(outages, jiff::Timestamp::now())
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
