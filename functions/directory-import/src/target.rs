//! Where entries are read and changed: a server, LDIF files, or in a dry run a server that is only read.

use std::collections::HashMap;
use std::ops::ControlFlow;

use futures::future::join_all;
use tieline_shared::hr::directory::attribute::fold_value;
use tieline_shared::runtime::{Result, Run};
use tokio::sync::OnceCell;

use crate::attributes::PASSWORD;
use crate::entry::Entry;
use crate::overlay::{EntryOverlay, Job};
use crate::server::{ChangeRejection, Server};
use crate::settings::Directory;
use crate::sync_state::PersonSyncState;

pub struct Target<'a> {
    directory: &'a Directory,
    server: OnceCell<Server>,
    has_unnumbered_entries: OnceCell<bool>,
    overlay: EntryOverlay,
}

impl<'a> Target<'a> {
    pub fn new(directory: &'a Directory) -> Self {
        let overlay = EntryOverlay(if directory.server.is_some() { "directory/rehearsed" } else { "directory/ldif" });
        Self { directory, server: OnceCell::new(), has_unnumbered_entries: OnceCell::new(), overlay }
    }

    pub async fn server(&self, run: &Run) -> Result<Option<&Server>> {
        let Some(address) = &self.directory.server else { return Ok(None) };
        self.server.get_or_try_init(|| Server::connect(run, address)).await.map(Some)
    }

    pub fn writes_to_server(&self, run: &Run) -> bool {
        self.directory.server.is_some() && !run.is_dry_run()
    }

    /// The entries that match each person.
    pub async fn find(&self, run: &Run, people: &[&str]) -> Result<Vec<Vec<Entry>>> {
        let mut by_person: HashMap<String, Vec<Entry>> = HashMap::new();
        if let Some(server) = self.server(run).await? {
            for entry in server.find(self.directory, people).await? {
                for number in entry.values(&self.directory.match_attribute) {
                    by_person.entry(fold_value(number)).or_default().push(entry.clone());
                }
            }
        }
        if !self.writes_to_server(run) {
            for (person, known) in people.iter().zip(self.overlay.find(run, people).await?) {
                by_person.extend(known.map(|entry| (person.to_string(), Vec::from_iter(entry))));
            }
        }
        Ok(people.iter().map(|person| by_person.remove(*person).unwrap_or_default()).collect())
    }

    /// Returns whether the server has people's entries that no employee number can match.
    pub async fn has_unnumbered_entries(&self, run: &Run) -> Result<bool> {
        let Some(server) = self.server(run).await? else { return Ok(false) };
        self.has_unnumbered_entries.get_or_try_init(|| server.has_unnumbered_entries(self.directory)).await.copied()
    }

    /// Counts the people who are not disabled. The count may stop at `count_limit`.
    pub async fn count_active(&self, run: &Run, count_limit: usize) -> Result<usize> {
        let (rule, mut count) = (&self.directory.leavers, 0);
        let is_complete = match self.server(run).await? {
            Some(server) => {
                let visit = |entry: Entry| {
                    count += usize::from(!rule.is_disabled(&entry));
                    if count >= count_limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                };
                server.scan(self.directory, visit).await?
            }
            None => {
                count = self.overlay.count_active(run, rule, count_limit).await?;
                true
            }
        };
        // A hidden or absent password looks like one that the rule has cleared.
        let is_ambiguous = rule.move_to.is_none() && rule.set.keys().eq([PASSWORD]);
        if count < count_limit && (is_ambiguous || !is_complete) {
            count = count.max(PersonSyncState::count_active(run, count_limit).await?);
        }
        Ok(count)
    }

    /// What became of each job. Some may be done although others met an outage.
    pub async fn change(&self, run: &Run, jobs: &[Job<'_>]) -> Result<Vec<Result<Option<ChangeRejection>>>> {
        match self.server(run).await?.filter(|_| self.writes_to_server(run)) {
            Some(server) => {
                Ok(join_all(jobs.iter().map(|job| server.change(run, self.directory, job.changes)).collect::<Vec<_>>())
                    .await)
            }
            None => Ok(self.overlay.change(run, jobs).await?.into_iter().map(Ok).collect()),
        }
    }
}
