//! The real `tieline up`, killed again and again, and on a disk that fills up.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tieline_sandbox::Storm;
use tieline_sandbox::responsys::{CedExport, Event, EventType};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::{built, tool};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const ROWS_PER_EXPORT: u64 = 20_000;

/// A site whose processes' clock can be put forward.
struct CrashHarness {
    harness: TestHarness,
    storm: Storm,
    /// The site's folder, as its processes see it and as the test does.
    site: PathBuf,
    outside: PathBuf,
    /// What starts a process where it can see the folder.
    entry: Vec<String>,
    ahead: Duration,
    notices: u64,
    exports: u64,
    rows_applied: u64,
}

impl CrashHarness {
    fn new() -> Self {
        let mut harness = TestHarness::default();
        harness.set("http", "listen = \"127.0.0.1:0\"");
        harness.edit_settings("sqlite:nms.db", &format!("sqlite:{}/nms.db", harness.folder().display()));
        let storm = Storm::new(1_000_000, harness.now());
        harness.ccb.set_generator(storm.preferences());
        let (site, entry) = (harness.folder().to_owned(), vec!["env".into()]);
        Self {
            harness,
            storm,
            outside: site.clone(),
            site,
            entry,
            ahead: Duration::ZERO,
            notices: 0,
            exports: 0,
            rows_applied: 0,
        }
    }

    fn tieline(&self, arguments: &str) -> Command {
        let library = format!("clock/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        let mut command = Command::new(&self.entry[0]);
        command.args(&self.entry[1..]).arg(format!("LD_PRELOAD={}", tool(&library).unwrap().display()));
        command.envs([("FAKETIME", format!("+{}", self.ahead.as_secs())), ("NO_FAKE_STAT", "1".into())]);
        command.envs([("DONT_FAKE_MONOTONIC", "1"), ("FAKETIME_DISABLE_SHM", "1")]);
        command.arg(built("tieline").unwrap()).arg("-C").arg(&self.site).args(arguments.split(' ')).kill_on_drop(true);
        command
    }

    fn up(&self) -> Child {
        self.tieline("up").stderr(Stdio::null()).spawn().unwrap()
    }

    /// Keeps a storm in NMS, and an export in the inbox.
    fn supply(&mut self, backlog: u64) {
        if self.notices - self.harness.responsys.counts().messages < backlog
            || self.harness.nms.count('N').unwrap() == 0
        {
            let rows = self.storm.rows().skip(self.notices as usize).take(backlog as usize);
            self.notices += self.harness.nms.insert_all(rows).unwrap();
        }
        let inbox = self.outside.join("files/inbox/ced");
        if fs::read_dir(&inbox).map_or(0, Iterator::count) == 0 {
            let (first, now) = (self.exports * ROWS_PER_EXPORT, self.harness.now() + Duration::from_secs(self.exports));
            let event = |row| Event::new(format!("earlier-{row}||OUT-START|1"), row as i64, "a@example.com", now);
            fs::create_dir_all(&inbox).unwrap();
            CedExport::new(EventType::Sent, "10000", now)
                .write_pair(&inbox, (first..first + ROWS_PER_EXPORT).map(event))
                .unwrap();
            self.exports += 1;
        }
    }

    /// What has reached Responsys from the storm, and CCB from the exports.
    fn progress(&mut self) -> [u64; 2] {
        while self.harness.ccb.contact(&format!("earlier-{}", self.rows_applied)).is_some() {
            self.rows_applied += 1;
        }
        [self.harness.responsys.counts().messages, self.rows_applied]
    }

    async fn status(&self) -> Value {
        serde_json::from_slice(&self.tieline("--json status").output().await.unwrap().stdout).unwrap()
    }

    /// Lets two processes finish the work side by side, and judges by what the stand-ins got.
    async fn finish_and_judge(&mut self) {
        for _ in 0..3 {
            self.ahead += Duration::from_mins(3);
            let (one, other) =
                tokio::join!(self.tieline("up --until-idle").output(), self.tieline("up --until-idle").output());
            assert!(
                one.as_ref().unwrap().status.success() && other.as_ref().unwrap().status.success(),
                "{one:?} {other:?}"
            );
            // A message whose worker died ten times is parked.
            let parked: u64 =
                self.status().await.as_array().unwrap().iter().map(|row| row["parked"].as_u64().unwrap()).sum();
            self.tieline(&format!("parked replay --cause dead-letter --confirm {parked}")).output().await.unwrap();
        }
        let status = self.status().await;
        let row = |function: &str| status.as_array().unwrap().iter().find(|row| row["function"] == function).unwrap();
        let count = |function: &str, outcome: &str| row(function)[outcome].as_u64().unwrap();
        let (received, (done, unknown)) =
            (self.harness.responsys.counts(), (count("responsys-send", "done"), count("responsys-send", "unknown")));
        println!(
            "{} notices: {done} done, {unknown} unknown, {} sent; {} exports",
            self.notices, received.messages, self.exports
        );
        assert_eq!(received.duplicates, 0);
        assert_eq!(
            [self.harness.nms.count('Y').unwrap(), count("link-channels", "done"), done + unknown],
            [self.notices; 3],
            "{status:#}"
        );
        assert!((done..=done + unknown).contains(&received.messages), "{done} done, {unknown} unknown, {received:?}");
        let contacts: HashSet<String> =
            self.harness.ccb.contacts().into_iter().map(|contact| contact.external_id).collect();
        assert_eq!(contacts.len() as u64, done + self.exports * ROWS_PER_EXPORT);
        assert!(status.as_array().unwrap().iter().all(|row| row["waiting"] == 0 && row["parked"] == 0), "{status:#}");
    }
}

#[tokio::test]
async fn after_200_kills_of_two_processes_on_one_folder_every_record_has_one_outcome() {
    let (mut crash_harness, mut random, mut fruitful) = (CrashHarness::new(), fastrand::Rng::with_seed(1), [0; 2]);
    for round in 0..100 {
        crash_harness.supply(100);
        let (before, processes) = (crash_harness.progress(), [crash_harness.up(), crash_harness.up()]);
        // In turn they die at any moment, once a notice has left, and once a row has, however slow the machine.
        for _ in (0..250).take_while(|_| round % 3 < 2 && crash_harness.progress()[round % 3] == before[round % 3]) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        for mut process in processes {
            tokio::time::sleep(Duration::from_millis(random.u64(..200))).await;
            assert!(process.try_wait().unwrap().is_none(), "it ended by itself");
            process.kill().await.unwrap();
        }
        let after = crash_harness.progress();
        fruitful = [0, 1].map(|kind| fruitful[kind] + u32::from(after[kind] > before[kind]));
        crash_harness.ahead += LEASE_DURATION + Duration::from_secs(1);
    }
    println!("pairs killed at work on the storm, and on an export: {fruitful:?}");
    assert!(fruitful.iter().all(|&pairs| pairs >= 20), "only {fruitful:?} pairs were killed at work");
    crash_harness.finish_and_judge().await;
}

/// Mounts a small file system that only this process, and those that join it, can see.
async fn small_disk(at: &Path) -> Child {
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        "mount -t tmpfs -o size=200m none \"$0\" && echo ready && cat",
    ]);
    let mut holder = command.arg(at).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let said = BufReader::new(holder.stdout.take().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(said.as_deref(), Some("ready"), "this test needs user namespaces");
    holder
}

#[tokio::test]
async fn a_full_disk_is_named_and_once_there_is_room_every_record_has_one_outcome() {
    let (mut crash_harness, place) = (CrashHarness::new(), tempfile::tempdir().unwrap());
    let holder = small_disk(place.path()).await;
    let id = holder.id().unwrap();
    (crash_harness.site, crash_harness.outside) =
        (place.path().into(), format!("/proc/{id}/root{}", place.path().display()).into());
    crash_harness.entry =
        format!("nsenter --target {id} --user --mount --preserve-credentials env").split(' ').map(Into::into).collect();
    for name in ["tieline.toml", "password.txt"] {
        fs::copy(crash_harness.harness.folder().join(name), crash_harness.outside.join(name)).unwrap();
    }
    let ballast = crash_harness.outside.join("ballast");
    // Each time the disk fills up at a later step.
    for room in [0, 100, 400, 1000, 2000, 3000, 4000] {
        crash_harness.supply(1500);
        assert!(
            std::io::copy(&mut fs::File::open("/dev/zero").unwrap(), &mut fs::File::create(&ballast).unwrap()).is_err()
        );
        let file = fs::File::options().write(true).open(&ballast).unwrap();
        file.set_len(file.metadata().unwrap().len() - room * 1024).unwrap();
        let mut up = crash_harness.tieline("up").stderr(Stdio::piped()).spawn().unwrap();
        let (mut log, mut said) = (BufReader::new(up.stderr.take().unwrap()).lines(), String::new());
        let complaint = async {
            while let Some(line) = log.next_line().await.unwrap() {
                said += &line;
                if ["disk is full", "No space left"].iter().any(|words| line.contains(words)) {
                    return true;
                }
            }
            false
        };
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), complaint).await, Ok(true), "with {room} KiB: {said}");
        // It goes on trying for a while.
        tokio::time::sleep(Duration::from_millis(500)).await;
        up.kill().await.unwrap();
        file.set_len(0).unwrap();
        crash_harness.ahead += LEASE_DURATION * 2;
    }
    crash_harness.finish_and_judge().await;
}
