//! The `[hcm.feeds.NAME]` sections.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::runtime::settings::{Period, SettingsReader};

/// The cursor holds the ids of one page, so this bounds its size.
const MAX_PAGE_SIZE: u16 = 1000;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Feed {
    #[serde(skip)]
    pub name: String,
    pub path: String,
    pub start: Option<Instant>,
    pub future_dated: Mode,
    pub max_entries: Option<NonZeroUsize>,
    pub business_object: Option<Resource>,
    pub expand: Option<String>,
    page_size: Option<NonZeroU16>,
    pub overlap: Period,
    pub archive_after: Period,
    pub purge_after: Period,
}

impl Default for Feed {
    fn default() -> Self {
        Self {
            name: String::new(),
            path: String::new(),
            start: None,
            future_dated: Mode::OnEffectiveDate,
            max_entries: None,
            business_object: None,
            expand: None,
            page_size: None,
            overlap: Period(Duration::from_mins(15)),
            archive_after: Period::days(60),
            purge_after: Period::days(90),
        }
    }
}

/// When a future-dated change is delivered.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    OnEffectiveDate,
    Immediately,
}

impl Mode {
    /// The timestamp by which a feed is filtered and ordered.
    pub fn field(self) -> &'static str {
        if self == Self::Immediately { "published" } else { "updated" }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Workers,
    Emps,
}

/// A time with its offset. OIC's guide also writes one with a colon before the milliseconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Instant(pub Timestamp);

impl TryFrom<String> for Instant {
    type Error = String;

    fn try_from(mut text: String) -> Result<Self, String> {
        if text.get(19..20) == Some(":") {
            text.replace_range(19..20, ".");
        }
        let time = text.parse().ok().filter(|time| *time >= Timestamp::UNIX_EPOCH && text.get(4..5) == Some("-"));
        let time = time.filter(|time| *time < Timestamp::MAX - Period::days(73_000).0);
        time.map(Self).ok_or_else(|| format!("`{text}` is not a time such as 2031-03-25T14:03:00.000Z"))
    }
}

impl Feed {
    /// Work structures come first, because employee entries refer to them.
    pub fn read_all(settings_reader: &SettingsReader) -> Option<Vec<Self>> {
        let named = settings_reader.section::<BTreeMap<String, Self>>("hcm.feeds")?;
        let mut feeds: Vec<Self> = named.into_iter().map(|(name, feed)| Self { name, ..feed }).collect();
        feeds.iter().for_each(|feed| feed.check(settings_reader));
        feeds.sort_by_key(|feed| !feed.path.starts_with("workstructures"));
        (!feeds.is_empty()).then_some(feeds)
    }

    pub fn page_size(&self) -> u16 {
        self.page_size.map_or(500, NonZeroU16::get)
    }

    fn check(&self, settings_reader: &SettingsReader) {
        let is_word = |word: &str| {
            (1..=64).contains(&word.len()) && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let report_error = |key: &str, message: &str| {
            settings_reader.report_error_at(&format!("hcm.feeds.{}.{key}", self.name), message)
        };
        if !is_word(&self.name) {
            report_error("", "a feed's name takes up to 64 letters, digits, - and _");
        }
        if self.path.split('/').count() != 2 || !self.path.split('/').all(is_word) {
            report_error("path", "a feed needs a path of workspace and collection, such as \"employee/empupdate\"");
        }
        if self.page_size() > MAX_PAGE_SIZE {
            report_error("page_size", &format!("a page takes at most {MAX_PAGE_SIZE} entries"));
        }
        if self.business_object.is_some() && self.path.starts_with("workstructures/") {
            report_error("business_object", "business_object fetches a worker, and a workstructures entry names none");
        }
        if self.expand.is_some() && self.business_object.is_none() {
            report_error("expand", "expand needs a business_object");
        }
    }
}
