//! The `[sftp.NAME]` sections.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;
use std::time::Duration;

use serde::Deserialize;
use tieline_shared::inboxes::{Inbox, InboxClassifier};
use tieline_shared::runtime::settings::{Period, Secret, SettingsReader};
use tieline_shared::runtime::{Family, Run};
use wildmatch::WildMatch;

use crate::host_key::Pins;
use crate::openpgp::Recipients;

/// The wait has to fit into one invocation, with time left for the files.
const MAX_WAIT: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub host: String,
    port: Option<NonZeroU16>,
    pub user: String,
    pub key: Option<Secret>,
    pub passphrase: Option<Secret>,
    pub password: Option<Secret>,
    pub host_key: Pins,
    #[serde(default)]
    pub pull: Vec<Pull>,
    #[serde(default)]
    pub push: Vec<Push>,
    settle: Option<Period>,
    timeout: Option<Period>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pull {
    #[serde(rename = "folder")]
    pub directory: String,
    pub inbox: Inbox,
    pattern: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Push {
    pub outbox: Outbox,
    #[serde(rename = "folder")]
    pub directory: String,
    encrypt_for: Option<String>,
    /// The keys in the file `encrypt_for`.
    #[serde(skip)]
    pub recipients: Option<Recipients>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outbox {
    Hcm,
    Clairvia,
}

impl Outbox {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hcm => "hcm",
            Self::Clairvia => "clairvia",
        }
    }
}

impl Server {
    /// The pulls of the family that this invocation serves.
    pub fn pulls<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Pull> {
        self.pull.iter().filter(|pull| run.serves(pull.inbox.family()))
    }

    /// Every outbox holds HR data.
    pub fn pushes<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Push> {
        self.push.iter().filter(|_| run.serves(Family::Hr))
    }

    pub fn port(&self) -> u16 {
        self.port.map_or(22, NonZeroU16::get)
    }

    /// How long a remote file must stay unchanged.
    pub fn settle(&self) -> Duration {
        self.settle.map_or(Duration::from_secs(30), |period| period.0)
    }

    /// For signing in, and for each request after that.
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(30), |period| period.0)
    }
}

impl Pull {
    pub fn matches(&self, name: &str, classifier: &InboxClassifier) -> bool {
        match &self.pattern {
            Some(pattern) => WildMatch::new_case_insensitive(pattern).matches(name),
            None => classifier.classify(name) == Some(self.inbox),
        }
    }
}

/// Returns the servers by name, or none if a section cannot be read.
pub fn read_servers(settings_reader: &SettingsReader) -> BTreeMap<String, Server> {
    let mut servers: BTreeMap<String, Server> = settings_reader.section("sftp").unwrap_or_default();
    let mut outboxes = BTreeSet::new();
    for (name, server) in &mut servers {
        let require = |is_valid: bool, key: &str, message: &str| {
            if !is_valid {
                settings_reader.report_error_at(&format!("sftp.{name}.{key}"), format!("`{key}` {message}"));
            }
        };
        let is_bare = |host: &str| !host.contains(['/', '@', ' ']) && host.matches(':').count() != 1;
        require(!server.host.is_empty() && is_bare(&server.host), "host", "must be a bare name or address");
        require(!server.user.is_empty(), "user", "is empty");
        require(server.key.is_some() || server.password.is_some(), "key", "or `password` is required");
        require(server.settle() <= MAX_WAIT, "settle", "may be at most 5m");
        require(server.timeout() <= MAX_WAIT, "timeout", "may be at most 5m");
        require(server.pull.len() + server.push.len() > 0, "pull", "or `push` must name a folder");
        let empty_directory_message = "has an empty folder; the account's own is \".\"";
        for route in &server.pull {
            require(!route.directory.is_empty(), "pull", empty_directory_message);
            let is_name = route.pattern.as_ref().is_none_or(|pattern| !pattern.is_empty() && !pattern.contains('/'));
            require(is_name, "pull", "needs a pattern for file names, such as \"*.csv\"");
        }
        for route in &mut server.push {
            if let Some(path) = &route.encrypt_for
                && let Some(text) = settings_reader.file(&format!("sftp.{name}.push"), path)
            {
                route.recipients = Recipients::parse(&text);
                let message = format!("needs PGP public keys in {path}; export them with `gpg --armor --export`");
                require(route.recipients.is_some(), "push", &message);
            }
            require(!route.directory.is_empty(), "push", empty_directory_message);
            let twice = format!("names the outbox {} again, but a file goes to one folder only", route.outbox.name());
            require(outboxes.insert(route.outbox), "push", &twice);
        }
    }
    servers
}
