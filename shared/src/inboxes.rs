//! The inboxes, and the classification of files into them by name.

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::customer::{ced, pending};
use crate::hr::{directory, peoplesoft};
use crate::io::inbox;
use crate::runtime::Family;
use crate::runtime::settings::SettingsReader;

/// The default glob pattern for the names of unsubscribe exports.
pub const UNSUBSCRIBE_PATTERN: &str = "Unsubscribe*";

/// Where one kind of file arrives.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Inbox {
    /// Responsys's results.
    Ced,
    /// Deliveries that await their results.
    Pending,
    /// Responsys's unsubscribe exports.
    Unsubscribe,
    /// Tagged files for the directory.
    Hr,
    /// PeopleSoft's messages, and enrolments.
    Peoplesoft,
}

impl Inbox {
    /// The inboxes whose files `sftp-bridge` decrypts when the settings have `[pgp]`.
    pub const ENCRYPTABLE: [Self; 2] = [Self::Ced, Self::Unsubscribe];

    /// Returns the inbox's key prefix.
    pub const fn prefix(self) -> &'static str {
        match self {
            Self::Ced => ced::INBOX,
            Self::Pending => pending::INBOX,
            Self::Unsubscribe => "inbox/unsubscribe/",
            Self::Hr => directory::INBOX,
            Self::Peoplesoft => peoplesoft::INBOX,
        }
    }

    /// The family whose flows read it.
    pub fn family(self) -> Family {
        if matches!(self, Self::Hr | Self::Peoplesoft) { Family::Hr } else { Family::Customer }
    }

    /// Returns whether its files contain changes, and so must be processed in order.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Hr | Self::Peoplesoft)
    }
}

/// Classifies a file into an inbox by name, using the same patterns as the flows.
pub struct InboxClassifier {
    unsubscribes: WildMatch,
    pending: WildMatch,
}

impl InboxClassifier {
    /// Reads the patterns.
    pub fn read(settings_reader: &SettingsReader) -> Self {
        let unsubscribes: Option<String> = settings_reader.section("unsubscribe.pattern");
        Self {
            unsubscribes: WildMatch::new_case_insensitive(unsubscribes.as_deref().unwrap_or(UNSUBSCRIBE_PATTERN)),
            pending: WildMatch::new_case_insensitive(&ced::CedSettings::read(settings_reader).pending_pattern),
        }
    }

    /// Returns the inbox for `name`. Tests the unsubscribe pattern late, as Oracle's guide also gives it as `*`.
    pub fn classify(&self, name: &str) -> Option<Inbox> {
        let plaintext_inbox = inbox::strip_encryption_suffix(name).and_then(|name| self.classify(name));
        if let Some(inbox) = plaintext_inbox.filter(|inbox| Inbox::ENCRYPTABLE.contains(inbox)) {
            return Some(inbox);
        }
        let name = name.to_ascii_lowercase();
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let export = ced::parse_name(&name).filter(|_| matches!(extension, "zip" | "txt" | "csv" | "gpg" | "cnt"));
        match extension {
            _ if name.starts_with("unsubscribe") => Some(Inbox::Unsubscribe),
            _ if export.as_ref().is_some_and(|(_, kind)| ced::is_known_kind(kind)) => Some(Inbox::Ced),
            _ if peoplesoft::is_enrolment(&name) => Some(Inbox::Peoplesoft),
            "dat" => Some(Inbox::Hr),
            _ if self.pending.matches(&name) => Some(Inbox::Pending),
            "xml" if name.starts_with("pending") => Some(Inbox::Pending),
            "xml" => Some(Inbox::Peoplesoft),
            _ if self.unsubscribes.matches(&name) => Some(Inbox::Unsubscribe),
            _ => export.map(|_| Inbox::Ced),
        }
    }
}
