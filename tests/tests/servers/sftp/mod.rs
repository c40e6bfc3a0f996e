//! The SFTP bridge. Each test asserts on the server's own directories.

mod connections;
mod crashes;
mod other_servers;
mod pgp;
mod transfers;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use serde_json::json;
use tieline_shared::io::handover;
use tieline_shared::platform::Overwrite;
use tieline_shared::runtime::Report;
use tieline_shared::runtime::settings::SETTINGS_FILE;
use tieline_tests::chaos::{Call, Chaos, PlatformFault};
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::Sshd;

const BRIDGE: &str = "sftp-bridge";
const DATA: &str = "70001_SMS_SENT_20260105_140309.txt.zip";
const COUNT: &str = "70001_SMS_SENT_20260105_140309.cnt";
const ROUTES: &str = r#"pull = [
    { folder = "out", inbox = "ced" }, { folder = "out/", inbox = "peoplesoft" }, { folder = "out", inbox = "pending" },
    { folder = "out", inbox = "unsubscribe" }, { folder = "out", inbox = "hr" },
]
push = [{ outbox = "hcm", folder = "in" }]"#;

struct SftpHarness {
    harness: TestHarness,
    sshd: Sshd,
    /// The remote directory that is pulled.
    out: PathBuf,
    /// The remote directory that is pushed to.
    drop: PathBuf,
}

impl SftpHarness {
    fn new() -> Self {
        Self::with_server(Sshd::start().unwrap())
    }

    fn with_server(sshd: Sshd) -> Self {
        let mut harness = TestHarness::default();
        harness.write("key", &sshd.authorize(&["-t", "ed25519", "-N", ""]).unwrap());
        let mut harness = Self { out: sshd.folder("out").unwrap(), drop: sshd.folder("in").unwrap(), harness, sshd };
        harness.configure(&harness.section("main", harness.sshd.port(), ROUTES));
        harness
    }

    fn section(&self, name: &str, port: u16, more: &str) -> String {
        let (user, host_key) = (Sshd::USER, self.sshd.host_key("ed25519").unwrap());
        format!(
            "[sftp.{name}]\nhost = '127.0.0.1'\nport = {port}\nuser = '{user}'\nkey = 'file:key'\n\
             host_key = '{host_key}'\nsettle = '1ms'\n{more}\n"
        )
    }

    fn configure(&mut self, settings: &str) {
        self.harness.write(SETTINGS_FILE, settings);
    }

    fn pin(&mut self, host_key: &str) {
        let own = format!("'{}'", self.sshd.host_key("ed25519").unwrap());
        self.configure(&self.section("main", self.sshd.port(), ROUTES).replace(&own, host_key));
    }

    fn write_remote_file(&self, name: &str, content: &str) {
        fs::write(self.out.join(name), content).unwrap();
        chown(self.out.join(name), Some(self.out.metadata().unwrap().uid()), None).unwrap();
    }

    async fn store(&self, key: &str, content: &str) {
        self.harness.platform().files.write(key, content.to_owned().into(), Overwrite::Always).await.unwrap();
    }

    fn get_local_path(&self, directory: &str) -> PathBuf {
        self.harness.folder().join("files").join(directory)
    }

    async fn run(&self) {
        assert_eq!(self.harness.run(BRIDGE).await.error, None);
    }

    async fn run_expecting_error(&self) -> String {
        self.harness.run(BRIDGE).await.error.unwrap()
    }

    async fn run_with_faults(&self, decide: impl Fn(Call) -> PlatformFault + Send + Sync + 'static) -> Report {
        self.harness.invoke_on(&Chaos::new(self.harness.platform(), decide).platform(), BRIDGE, json!({})).await
    }

    async fn probe(&self) -> Option<String> {
        self.harness.invoke(BRIDGE, json!({ "probe": true })).await.probes.remove(0).error
    }

    /// Acknowledges and deletes an inbox's files as a flow does, and returns their contents.
    async fn consume(&self, inbox: &str) -> Vec<String> {
        let found = read_files(&self.get_local_path(&format!("inbox/{inbox}")));
        let platform = self.harness.platform();
        for file in platform.files.list(&format!("inbox/{inbox}/")).await.unwrap() {
            handover::acknowledge(platform, &file).await.unwrap();
            platform.files.delete(&file.key, None).await.unwrap();
        }
        found.into_values().collect()
    }

    /// Takes what has been pushed, as the receiving system does.
    fn collect(&self) -> Vec<String> {
        let found = read_files(&self.drop).into_iter().filter(|(name, _)| !name.starts_with('.'));
        found.map(|(name, content)| fs::remove_file(self.drop.join(name)).map(|()| content).unwrap()).collect()
    }
}

fn list_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn read_files(directory: &Path) -> BTreeMap<String, String> {
    list_names(directory)
        .into_iter()
        .map(|name| (name.clone(), fs::read_to_string(directory.join(name)).unwrap()))
        .collect()
}
