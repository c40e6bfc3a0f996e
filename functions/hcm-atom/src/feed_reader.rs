//! Reads one feed, a page at a time, and buffers the entries that have not been delivered.

use std::collections::{HashSet, VecDeque};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tieline_shared::formats::Malformed;
use tieline_shared::hr::change::{Change, EmployeeTraceEvent};
use tieline_shared::hr::hcm::REREAD_PERIOD;
use tieline_shared::ledger::{Batch, id, stored};
use tieline_shared::platform::{Condition, Key};
use tieline_shared::runtime::{Result, Run, RunError};

use crate::entry::Entry;
use crate::pod::{HcmClient, SYSTEM};
use crate::position::{self, Position, StreamCheckpoint, Window, truncate_to_millisecond};
use crate::settings::{Feed, Mode};
use crate::{FeedError, replay, warn_of_purge};

const MAX_CONCURRENT_SNAPSHOTS: usize = 8;

/// Snapshots take a request each, and a page must fit in the time that a run reserves before its deadline.
const SNAPSHOTS_PER_PAGE: usize = 100;

/// Late entries can push a page along once or twice. More often than this, the server ignores `page`.
const MAX_EQUAL_PAGES: u32 = 5;

/// An entry's position in the merged stream: the feed's timestamp, then the time at which it was entered.
pub type SortKey = (Timestamp, Option<Timestamp>);

pub struct BufferedEntry {
    pub sort_key: SortKey,
    pub byte_count: usize,
    id: String,
    /// `None` if the entry was parked.
    pub change: Option<Change>,
}

pub struct FeedReader<'a> {
    pod: &'a HcmClient,
    pub feed: &'a Feed,
    run: &'a Run,
    pub position: Position,
    /// Where the sweeps of this run end. All feeds share it, so that none reads past another.
    horizon: Timestamp,
    /// Whether the sweep began in this run, so that it ends at `horizon`.
    is_current: bool,
    /// How many more entries `max_entries` allows in this run.
    pub remaining_entries: usize,
    /// A digest of the last page, and the number under which it first came.
    last_page: (String, u32),
    pub buffer: VecDeque<BufferedEntry>,
    /// The argument of [`Position::advance_page`] once `buffer` is empty, unless the page must be read again.
    page_end: Option<Option<Timestamp>>,
}

impl<'a> FeedReader<'a> {
    pub async fn resume(
        pod: &'a HcmClient,
        feed: &'a Feed,
        run: &'a Run,
        checkpoint: &StreamCheckpoint,
        horizon: Timestamp,
    ) -> Result<Self> {
        let position = position::read_position(run, checkpoint, feed).await?;
        let position = position.ok_or_else(|| FeedError::MissingStart { name: feed.name.clone() })?;
        warn_of_purge(run, feed, &position);
        if !position.matches_feed(feed) {
            return Err(FeedError::FeedChanged { name: feed.name.clone() }.into());
        }
        let remaining_entries = feed.max_entries.map_or(usize::MAX, Into::into);
        let (is_current, last_page, buffer, page_end) = Default::default();
        Ok(Self { pod, feed, run, position, horizon, is_current, remaining_entries, last_page, buffer, page_end })
    }

    /// Returns whether `buffer` is empty although the feed may have more entries up to the horizon.
    pub fn needs_page(&self) -> bool {
        self.buffer.is_empty() && !(self.is_current && self.position.sweep.is_none())
    }

    /// Removes the first entry of `buffer`, and moves `position` past it.
    pub fn take_entry(&mut self) -> Option<BufferedEntry> {
        let entry = self.buffer.pop_front()?;
        self.remaining_entries -= 1;
        self.position.unmarked.push(entry.id.clone());
        self.advance_if_drained();
        Some(entry)
    }

    fn advance_if_drained(&mut self) {
        if let Some(last) = self.page_end.take_if(|_| self.buffer.is_empty()) {
            self.position.advance_page(last);
        }
    }

    /// Reads the next page into `buffer`. The entries taken so far must have been marked as delivered.
    pub async fn read_page(&mut self) -> Result<()> {
        let Self { pod, feed, run, horizon, .. } = *self;
        self.is_current |= self.position.sweep.is_none();
        let sweep = self.position.sweep(feed, horizon).clone();
        let Window { after, tie, .. } = sweep.window;
        let size = feed.page_size().checked_shr(self.position.halving_count).unwrap_or(0).max(1);
        let Some(mut entries) = pod.get_page(run, feed, &sweep.window, size, sweep.is_in_archive()).await? else {
            // Page numbers depend on the size, so the window starts again.
            self.position.halving_count += 1;
            self.position.sweep(feed, horizon).window = Window::above(after);
            return Ok(());
        };
        if let Some(cause) = self.detect_disorder(&entries, &sweep.window) {
            self.position.sweep(feed, horizon).window = Window::above(after);
            return Err(RunError::unavailable(SYSTEM, cause));
        }

        let time = |entry: &Entry| get_entry_time(feed, entry);
        let tie = tie.or_else(|| entries.iter().filter_map(time).find(|time| *time > after));
        let last = (!entries.is_empty()).then(|| entries.iter().filter_map(time).next_back().unwrap_or(after));
        entries.retain(|entry| time(entry).is_none_or(|time| after < time && time <= sweep.until));
        let newest = entries.iter().filter_map(time).max();
        let mut new_entries = self.filter_undelivered(entries).await?;
        let get_sort_key = |entry: &Entry| (time(entry).unwrap_or(after), entry.published.parse::<Timestamp>().ok());
        new_entries.sort_by_cached_key(get_sort_key);
        // One entry more than `max_entries` allows shows how far the other feeds may go.
        let limit = if feed.business_object.is_some() { SNAPSHOTS_PER_PAGE } else { usize::MAX };
        let limit = limit.min(self.remaining_entries.saturating_add(1));
        let is_whole_page = new_entries.len() <= limit;
        new_entries.truncate(limit);
        let found_new = new_entries.iter().any(|entry| time(entry) == tie);
        self.buffer = self.parse_entries(new_entries, get_sort_key).await?;

        self.position.newest = self.position.newest.max(newest);
        let window = &mut self.position.sweep(feed, horizon).window;
        window.tie = tie;
        window.found_new |= found_new;
        self.page_end = is_whole_page.then(|| last.filter(|last| *last <= sweep.until));
        self.advance_if_drained();
        Ok(())
    }

    /// Why moving on from this page could skip entries.
    fn detect_disorder(&mut self, entries: &[Entry], window: &Window) -> Option<&'static str> {
        let ids = id::digest(32, entries.iter().map(Entry::change_id));
        if window.page == 1 || ids != self.last_page.0 {
            self.last_page = (ids, window.page);
        }
        let times =
            entries.iter().filter_map(|entry| get_entry_time(self.feed, entry)).filter(|time| *time > window.after);
        if !window.tie.filter(|_| window.page > 1).into_iter().chain(times).is_sorted() {
            return Some("its entries are not in ascending order, though that was asked for");
        }
        (window.page >= self.last_page.1 + MAX_EQUAL_PAGES)
            .then_some("it gives the same entries whichever page is asked for")
    }

    /// One small item for each entry, so that no item grows with the number of entries in the overlap.
    fn build_delivery_key(&self, change_id: &str) -> Key {
        let mark = id::digest(32, [&self.feed.name, &self.position.era, change_id]);
        Key::new(id::get_shard("atom-delivered", &mark), mark)
    }

    /// Marks the entries in `position.unmarked`. Call it only after the checkpoint that lists them is stored.
    pub async fn mark_delivered(&mut self) -> Result<()> {
        if !self.position.unmarked.is_empty() {
            let expires = Some(self.run.now() + self.feed.purge_after.0 + self.feed.overlap.0 + REREAD_PERIOD);
            let mark = |id: &String| stored::put(self.build_delivery_key(id), &true, Condition::Always, expires).0;
            self.run.platform().state.write(self.position.unmarked.iter().map(mark).collect()).await?;
            self.position.unmarked.clear();
        }
        Ok(())
    }

    async fn filter_undelivered(&self, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let mut ids = HashSet::new();
        entries.retain(|entry| ids.insert(entry.change_id()));
        let keys: Vec<Key> = entries.iter().map(|entry| self.build_delivery_key(&entry.change_id())).collect();
        let marks = self.run.platform().state.get(&keys).await?;
        Ok(entries.into_iter().zip(marks).filter_map(|(entry, mark)| mark.is_none().then_some(entry)).collect())
    }

    /// Converts `entries` to changes, and parks those that cannot be read.
    async fn parse_entries(
        &self,
        entries: Vec<Entry>,
        get_sort_key: impl Fn(&Entry) -> SortKey,
    ) -> Result<VecDeque<BufferedEntry>> {
        let (mut buffer, mut changes, mut indexes, mut parked) = (VecDeque::new(), Vec::new(), Vec::new(), Vec::new());
        for (index, entry) in entries.into_iter().enumerate() {
            let (sort_key, byte_count, id) = (get_sort_key(&entry), entry.content.len(), entry.change_id());
            buffer.push_back(BufferedEntry { sort_key, byte_count, id, change: None });
            match parse_change(self.run, self.feed, &entry) {
                Ok(change) => {
                    changes.push(change);
                    indexes.push(index);
                }
                Err(cause) => parked.push(replay::park(self.feed, entry, &cause)),
            }
        }
        Batch::record(self.run.ledger(), &replay::COUNTER_SPEC, parked).await?;
        for (index, change) in indexes.into_iter().zip(prepare(self.run, self.pod, self.feed, changes).await?) {
            buffer[index].change = Some(change);
        }
        Ok(buffer)
    }
}

fn get_entry_time(feed: &Feed, entry: &Entry) -> Option<Timestamp> {
    let text = if feed.future_dated == Mode::Immediately { &entry.published } else { &entry.updated };
    text.parse().ok().map(truncate_to_millisecond)
}

pub fn parse_change(run: &Run, feed: &Feed, entry: &Entry) -> Result<Change, Malformed> {
    Ok(Change { released_at: get_entry_time(feed, entry), ..entry.change(&feed.name, run.today())? })
}

/// Adds snapshots, and notes the changes for `tieline trace`. Both are safe to repeat.
pub async fn prepare(run: &Run, pod: &HcmClient, feed: &Feed, changes: Vec<Change>) -> Result<Vec<Change>> {
    let completed = stream::iter(changes).map(|change| pod.with_snapshot(run, feed, change));
    let changes: Vec<Change> = completed.buffered(MAX_CONCURRENT_SNAPSHOTS).try_collect().await?;
    let build_trace_event = |change: &Change| {
        let employee = change.keys.get("PersonNumber").or(change.keys.get("PersonId"))?;
        Some((employee.clone(), change.id.clone(), format!("read change {} from the feed {}", change.id, feed.name)))
    };
    EmployeeTraceEvent::note(run, changes.iter().filter_map(build_trace_event).collect::<Vec<_>>()).await?;
    Ok(changes)
}
