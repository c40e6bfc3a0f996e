//! The real flows on the local platform, against the stand-ins, under a clock that a test can move.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;
use tieline::FUNCTIONS;
use tieline::site::Site;
use tieline_sandbox::ccb::{Account, Contact};
use tieline_sandbox::{Ccb, Nms, Options, PASSWORD, Responsys, USER};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::parked::{self, ParkedRecord, ParkedStore};
use tieline_shared::ledger::{FlowCounts, totals};
use tieline_shared::platform::{Clock, Overwrite, Platform, local};
use tieline_shared::runtime::http_entry::Reply;
use tieline_shared::runtime::queue::deferred;
use tieline_shared::runtime::settings::{Config, SETTINGS_FILE};
use tieline_shared::runtime::{Function, Report, RunHandle, Spec, Trigger, pause};

/// One site and its stand-ins.
pub struct TestHarness {
    /// The NMS table.
    pub nms: Nms,
    /// CCB.
    pub ccb: Ccb,
    /// The instance `RESP1`.
    pub responsys: Responsys,
    /// The flows and their platform.
    pub site: Site,
    folder: TempDir,
}

/// The function with this name.
pub fn spec(name: &str) -> &'static Spec {
    FUNCTIONS.iter().find(|spec| spec.name == name).unwrap()
}

/// The `user` and `password` lines that every stand-in accepts.
pub fn login() -> String {
    format!("user = \"{USER}\"\npassword = \"file:password.txt\"")
}

/// Settings that point at the stand-ins and at `nms.db`, with the quota lifted.
pub fn settings(ccb: &Ccb, responsys: &Responsys) -> String {
    let (login, ccb, responsys) = (login(), ccb.url(), responsys.url());
    format!(
        r#"time_zone = "America/New_York"
[http]
{login}
[nms]
database = "sqlite:nms.db"
[ccb]
url = "{ccb}"
{login}
[unsubscribe]
[responsys.RESP1]
login_url = "{responsys}"
account_id = "10000"
{login}
calls_per_minute = 1000000
"#
    )
}

/// An API Gateway event for a POST with the right credentials.
pub fn http_event(query: &str, body: &str) -> Value {
    json!({
        "version": "2.0",
        "rawQueryString": query,
        "headers": { "authorization": format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))) },
        "requestContext": { "http": { "method": "POST" }, "timeEpoch": 0 },
        "body": body,
        "isBase64Encoded": false,
    })
}

/// An SQS event with these bodies. Each message's id is its index.
pub fn queue_event(queue: &str, bodies: &[&str]) -> Value {
    let record = |(index, body): (usize, &&str)| {
        let arn = format!("arn:aws:sqs:us-east-1:000000000000:tieline-{queue}");
        json!({ "eventSource": "aws:sqs", "eventSourceARN": arn, "messageId": index.to_string(), "body": body })
    };
    json!({ "Records": bodies.iter().enumerate().map(record).collect::<Value>() })
}

/// Copies a site's state and files. In a process of its own, as closing `state.db` here would drop SQLite's locks.
pub fn copy_stored(from: &Path, to: &Path) {
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg("-R").args([from.join("state.db"), from.join("files")]).arg(to).status().unwrap().success());
}

impl Default for TestHarness {
    fn default() -> Self {
        Self::with_clock(Clock::simulated(Timestamp::now(), 1))
    }
}

impl TestHarness {
    /// A site whose quota is lifted. The database measures a row's age by the real clock, whatever this one says.
    pub fn with_clock(clock: Clock) -> Self {
        Self::in_folder(tempfile::tempdir().unwrap(), clock)
    }

    /// A site that starts with a copy of another's state and files.
    pub fn restored(stored: &Path, clock: Clock) -> Self {
        let folder = tempfile::tempdir().unwrap();
        copy_stored(stored, folder.path());
        Self::in_folder(folder, clock)
    }

    fn in_folder(folder: TempDir, clock: Clock) -> Self {
        let platform = local::open(folder.path(), clock.clone()).unwrap();
        let mut harness = Self {
            nms: Nms::open(folder.path().join("nms.db")).unwrap(),
            ccb: Ccb::start(options(&clock)).unwrap(),
            responsys: Responsys::start(options(&clock)).unwrap(),
            site: Site::new(platform, &Config::default()),
            folder,
        };
        harness.responsys.set_calls_per_minute(1_000_000);
        harness.write("password.txt", PASSWORD);
        harness.write(SETTINGS_FILE, &settings(&harness.ccb, &harness.responsys));
        harness.lookup("Email_ID", "Recipient,Email_ID\nto,on-call@example.com\n");
        harness
    }

    /// The site's folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The platform, without any faults.
    pub fn platform(&self) -> &Platform {
        &self.site.platform
    }

    /// The site's time.
    pub fn now(&self) -> Timestamp {
        self.platform().clock.now()
    }

    /// Options for a further stand-in on the site's clock.
    pub fn options(&self) -> Options {
        options(&self.platform().clock)
    }

    /// Writes a file in the site's folder, and builds the flows afresh.
    pub fn write(&mut self, path: &str, text: &str) {
        let path = self.folder().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        if let Ok(config) = Config::from_directory(self.folder()) {
            self.site = Site::new(self.platform().clone(), &config);
        }
    }

    /// Writes `lookups/<name>.csv`.
    pub fn lookup(&mut self, name: &str, csv: &str) {
        self.write(&format!("lookups/{name}.csv"), csv);
    }

    /// Replaces the first `old` in the settings.
    pub fn edit_settings(&mut self, old: &str, new: &str) {
        let settings = &self.site.config.files[SETTINGS_FILE];
        assert!(settings.contains(old), "the settings have no {old}");
        self.write(SETTINGS_FILE, &settings.replacen(old, new, 1));
    }

    /// Adds lines to a section of the settings, and the section too if need be.
    pub fn set(&mut self, section: &str, lines: &str) {
        let (header, settings) = (format!("[{section}]\n"), self.site.config.files[SETTINGS_FILE].clone());
        match settings.contains(&header) {
            true => self.edit_settings(&header, &format!("{header}{lines}\n")),
            false => self.write(SETTINGS_FILE, &format!("{settings}{header}{lines}\n")),
        }
    }

    /// Gives an account these contacts in CCB.
    pub fn customer(&self, account: &str, contacts: impl IntoIterator<Item = Contact>) {
        self.ccb.set_account(account, Account::new(contacts.into_iter().collect::<Vec<_>>()));
    }

    /// Invokes a function with the empty event.
    pub async fn run(&self, function: &str) -> Report {
        self.invoke(function, json!({})).await
    }

    /// Invokes a function.
    pub async fn invoke(&self, function: &str, event: Value) -> Report {
        self.site.invoke(spec(function), event, &RunHandle::default()).await.unwrap()
    }

    /// Invokes a function as another process would: built afresh, on a platform that may have faults.
    pub async fn invoke_on(&self, platform: &Platform, function: &str, event: Value) -> Report {
        self.site.validate_settings().unwrap();
        let (wake, invocation) = (Trigger::from_event(event).unwrap(), self.site.invocation(&RunHandle::default()));
        Function::new(spec(function), &self.site.config).invoke(platform, wake, invocation).await
    }

    /// Posts to a function's HTTP entry.
    pub async fn post(&self, function: &str, query: &str, body: &str) -> Reply {
        self.invoke(function, http_event(query, body)).await.reply.unwrap()
    }

    /// Runs every function in turn until the queues have nothing ready. The clock does not jump.
    pub async fn drain(&self) {
        loop {
            for function in self.site.functions.iter().filter(|function| function.is_on()) {
                self.run(function.spec().name).await;
            }
            if !self.has_messages(|depth| depth.visible).await {
                return;
            }
        }
    }

    /// Moves the clock on and drains.
    pub async fn advance_clock_and_drain(&self, time: Duration) {
        self.platform().clock.advance(time);
        self.drain().await;
    }

    /// Drains, and jumps the clock until nothing that can go on waits any more, or `limit` has passed.
    pub async fn settle_within(&self, limit: Duration) {
        let (platform, end) = (self.platform(), self.now() + limit);
        self.drain().await;
        while self.now() < end {
            let pauses = pause::read_all(platform).await.unwrap();
            let batches = deferred::list(platform).await.unwrap();
            let due = batches.iter().filter(|batch| !pauses.contains_key(&batch.holder)).map(|batch| batch.due).min();
            let mut delayed_until = None;
            for queue in FUNCTIONS.iter().flat_map(|spec| spec.queue_names()) {
                delayed_until =
                    platform.queues.depth(queue).await.unwrap().next_due.into_iter().chain(delayed_until).min();
            }
            let is_held = totals::count_pending_commits(platform).await.unwrap() > 0
                || self.has_messages(|depth| depth.held).await;
            let Some(next) =
                due.into_iter().chain(delayed_until).chain(is_held.then(|| self.now() + LEASE_DURATION)).min()
            else {
                return;
            };
            self.advance_clock_and_drain(platform.clock.until(next.min(end))).await;
        }
    }

    /// Settles for up to an hour. A dead worker's lease runs out first.
    pub async fn settle(&self) {
        self.platform().clock.advance(LEASE_DURATION);
        self.settle_within(Duration::from_hours(1)).await;
    }

    async fn has_messages(&self, count: fn(tieline_shared::platform::Depth) -> u64) -> bool {
        let pauses = pause::read_all(self.platform()).await.unwrap();
        let working = self
            .site
            .functions
            .iter()
            .filter(|function| function.is_on() && !pauses.contains_key(function.spec().name));
        for queue in working.flat_map(|function| function.spec().queue_names()) {
            if count(self.platform().queues.depth(queue).await.unwrap()) > 0 {
                return true;
            }
        }
        false
    }

    /// A flow's counts.
    pub async fn counts(&self, flow: &str) -> FlowCounts {
        totals::read(self.platform()).await.unwrap().of(flow)
    }

    /// A flow's counts in one line, such as `3 in: 2 done, 1 parked:bad-address`. Whatever waits comes last.
    pub async fn format_counts(&self, flow: &str) -> String {
        let counts = self.counts(flow).await;
        let mut parts: Vec<String> =
            counts.outcomes.iter().map(|(outcome, records)| format!("{records} {outcome}")).collect();
        parts.extend((counts.waiting() > 0).then(|| format!("{} waiting", counts.waiting())));
        format!("{} in: {}", counts.received, parts.join(", "))
    }

    /// The records on one of a flow's shelves.
    pub async fn list_parked(&self, flow: &str, shelf: ParkedStore) -> Vec<ParkedRecord> {
        let mut records = Vec::new();
        parked::scan(self.platform(), flow, shelf, |record| records.push(record)).await.unwrap();
        records
    }

    /// Replays everything that a flow has parked.
    pub async fn replay(&self, flow: &str) -> Report {
        let ids: Vec<String> =
            self.list_parked(flow, ParkedStore::Parked).await.into_iter().map(|record| record.id).collect();
        assert!(!ids.is_empty(), "{flow} has parked nothing");
        self.invoke(flow, json!({ "replay": ids })).await
    }

    /// Stores a file, as the bridge would.
    pub async fn put(&self, key: &str, content: impl Into<Vec<u8>>) {
        self.platform().files.write(key, content.into().into(), Overwrite::Always).await.unwrap();
    }

    /// The keys of the files under a prefix, sorted.
    pub async fn files(&self, prefix: &str) -> Vec<String> {
        self.platform().files.list(prefix).await.unwrap().into_iter().map(|file| file.key).collect()
    }

    /// The operators' mail so far, oldest first, with long lines joined again.
    pub async fn mail(&self) -> Vec<String> {
        let mut letters = Vec::new();
        for file in self.platform().files.list("mail/").await.unwrap() {
            let content = self.platform().files.read(&file.key).await.unwrap().unwrap();
            letters.push(String::from_utf8_lossy(&content).replace("=\r\n", ""));
        }
        letters
    }
}

fn options(clock: &Clock) -> Options {
    let clock = clock.clone();
    Options { now: Arc::new(move || clock.now()), ..Options::default() }
}
