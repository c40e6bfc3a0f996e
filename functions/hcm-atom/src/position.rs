//! Where a feed has been read to, and which page comes next.
//!
//! A feed is read in *sweeps*, each from an overlap behind the newest entry seen up to its own start. The lower bound
//! follows the entries, a millisecond behind, so page numbers matter only inside a run of equal timestamps. Only an
//! empty page ends a sweep, since a short one may be the server's cap.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::hr::hcm::choose_lower_bound;
use tieline_shared::io::output::OutputCheckpoint;
use tieline_shared::ledger::{Checkpoint, id};
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Result, Run};

use crate::settings::{Feed, Instant, Mode};

/// One checkpoint for all feeds, since their entries leave in one stream.
pub type StreamCheckpoint = Checkpoint<OutputCheckpoint<Positions>>;

/// Release 0.1.0 kept one of these for each feed, and one for replays.
pub type Format1Checkpoint = Checkpoint<OutputCheckpoint<Option<Position>>>;

#[derive(Default, Serialize, Deserialize)]
pub struct Positions {
    pub feeds: BTreeMap<String, Position>,
    /// The time of the newest entry that has left, from any feed.
    pub newest_sent: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Position {
    path: String,
    mode: Mode,
    /// Where an operator started the feed. No overlap reaches behind it.
    floor: Timestamp,
    /// Names the marks of what has been delivered since then.
    pub era: String,
    /// Everything that HCM showed up to this time has been read.
    pub reached: Timestamp,
    pub sweep: Option<Sweep>,
    /// The last batch's ids, which move with the cursor and get their marks before the next page is judged.
    pub unmarked: Vec<String>,
    /// The time of the newest entry seen, from which the overlap counts back.
    #[serde(default)]
    pub newest: Option<Timestamp>,
    /// When the last daily pass started.
    #[serde(default)]
    reread_at: Option<Timestamp>,
    /// How many times `page_size` is halved, because a page exceeded the limit of a response.
    #[serde(default)]
    pub halving_count: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sweep {
    from: Timestamp,
    pub until: Timestamp,
    /// For each pass that is left, whether it reads the archive. The current one is last.
    passes: Vec<bool>,
    pub window: Window,
}

/// The pages above one lower bound.
#[derive(Clone, Serialize, Deserialize)]
pub struct Window {
    pub after: Timestamp,
    pub page: u32,
    /// The timestamp with which the first page began.
    pub tie: Option<Timestamp>,
    /// Whether this reading found anything new at that timestamp.
    pub found_new: bool,
}

pub async fn read_checkpoint(run: &Run) -> Result<StreamCheckpoint> {
    Ok(Checkpoint::read(&*run.platform().state, Key::new("cursor/hcm-atom", "feeds")).await?)
}

pub async fn read_format_1_checkpoint(run: &Run, name: &str) -> Result<Format1Checkpoint> {
    Ok(Checkpoint::read(&*run.platform().state, Key::new("atom-cursor", name)).await?)
}

/// Returns the position of `feed`: from `checkpoint`, or as release 0.1.0 stored it, or from the settings.
pub async fn read_position(run: &Run, checkpoint: &StreamCheckpoint, feed: &Feed) -> Result<Option<Position>> {
    if let Some(position) = checkpoint.position.source.feeds.get(&feed.name) {
        return Ok(Some(position.clone()));
    }
    Ok(read_format_1_checkpoint(run, &feed.name).await?.position.source.or_else(|| Position::first(feed)))
}

/// HCM's bounds have no finer unit.
pub fn truncate_to_millisecond(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

impl Window {
    pub fn above(after: Timestamp) -> Self {
        Self { after, page: 1, tie: None, found_new: false }
    }
}

impl Sweep {
    pub fn is_in_archive(&self) -> bool {
        self.passes.last() == Some(&true)
    }
}

impl Position {
    /// Where the settings start a feed that has no cursor yet.
    pub fn first(feed: &Feed) -> Option<Self> {
        feed.start.map(|start| Self::at(feed, start.0, String::new()))
    }

    /// From what [`fmt::Display`] gives, or a bare time.
    pub fn parse(feed: &Feed, text: &str, now: Timestamp) -> Result<Self, String> {
        let (text, field) = (text.trim(), feed.future_dated.field());
        let time = match text.split_once(':') {
            Some((named, time)) if named == field => time,
            Some((named @ ("updated" | "published"), _)) => {
                return Err(format!("this is a `{named}` time, and the feed's future_dated makes it go by `{field}`"));
            }
            _ => text,
        };
        match Instant::try_from(time.to_owned())? {
            Instant(time) if time > now => Err("a cursor in the future would skip every entry until then".into()),
            Instant(time) => Ok(Self::at(feed, time, id::generate())),
        }
    }

    fn at(feed: &Feed, time: Timestamp, era: String) -> Self {
        let (path, mode, floor) = (feed.path.clone(), feed.future_dated, truncate_to_millisecond(time));
        let (sweep, unmarked, newest, reread_at, halving_count) = Default::default();
        Self { path, mode, floor, era, reached: floor, sweep, unmarked, newest, reread_at, halving_count }
    }

    pub fn matches_feed(&self, feed: &Feed) -> bool {
        self.mode == feed.future_dated && self.path == feed.path
    }

    /// The sweep under way, or else a new one.
    pub fn sweep(&mut self, feed: &Feed, now: Timestamp) -> &mut Sweep {
        self.sweep.get_or_insert_with(|| {
            let from = choose_lower_bound(self.reached, self.newest, feed.overlap.0, &mut self.reread_at, now);
            let from = self.floor.max(truncate_to_millisecond(from));
            // The archive is read again at the end, for entries that moved there while the feed itself was being read.
            let passes = if from + feed.archive_after.0 / 2 < now { vec![true, false, true] } else { vec![false] };
            Sweep { from, until: truncate_to_millisecond(now), passes, window: Window::above(from) }
        })
    }

    /// Moves past a page whose last entry has this time; `None` is the end of what there is to read.
    pub fn advance_page(&mut self, last: Option<Timestamp>) {
        let Some(sweep) = &mut self.sweep else { return };
        let window = &mut sweep.window;
        match last {
            Some(last) if window.tie.is_none_or(|tie| last <= tie) => window.page += 1,
            // Entries can change pages between two requests, so a tie is read until a whole reading finds nothing new.
            _ if window.page > 1 && window.found_new => *window = Window::above(window.after),
            Some(last) => {
                *window = Window::above(last - Duration::from_millis(1));
                self.reached = self.reached.max(window.after);
                self.halving_count = self.halving_count.saturating_sub(1);
            }
            None => {
                sweep.passes.pop();
                self.halving_count = self.halving_count.saturating_sub(1);
                *window = Window::above(sweep.from);
                if sweep.passes.is_empty() {
                    (self.reached, self.sweep) = (self.reached.max(sweep.until), None);
                }
            }
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{:.3}", self.mode.field(), self.reached)
    }
}
