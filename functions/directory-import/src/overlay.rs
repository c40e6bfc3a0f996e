//! Entries as they would be once our LDIF is applied. They stand in for a server that we do not write to.

use std::collections::BTreeMap;

use tieline_shared::hr::directory::dn;
use tieline_shared::ledger::{id, stored};
use tieline_shared::platform::{Key, MAX_ITEM_BYTES, Overwrite, Range, Write, WriteResult};
use tieline_shared::runtime::{Result, Run};

use crate::entry::{Change, Entry, apply_changes};
use crate::ldif;
use crate::leavers::Leavers;
use crate::server::{ChangeRejection, result_code};
use crate::sync_state::{build_sharded_key, build_write, read_all};

const OUTBOX: &str = "outbox/ldif/";

/// One person's changes, and the entry that they start from.
pub struct Job<'a> {
    pub person: &'a str,
    pub entry: Option<&'a Entry>,
    pub changes: &'a [Change],
}

/// Holds the prefix of its keys.
pub struct EntryOverlay(pub &'static str);

impl EntryOverlay {
    fn entry_key(&self, person: &str) -> Key {
        build_sharded_key(&format!("{}/entries", self.0), person)
    }

    fn name_key(&self, name: &str) -> Key {
        build_sharded_key(&format!("{}/names", self.0), &dn::normalize(name))
    }

    /// For each person that it knows, the entry, or `None` once that is deleted.
    pub async fn find(&self, run: &Run, people: &[&str]) -> Result<Vec<Option<Option<Entry>>>> {
        read_all(run, people.iter().map(|person| self.entry_key(person)).collect()).await
    }

    pub async fn count_active(&self, run: &Run, leavers: &Leavers, count_limit: usize) -> Result<usize> {
        let mut count = 0;
        for shard in id::list_shards(&format!("{}/entries", self.0)).collect::<Vec<_>>() {
            for item in run.platform().state.range(Range::of(shard)).await? {
                let entry: Option<Entry> = stored::decode_item(&item)?;
                count += usize::from(entry.is_some_and(|entry| !leavers.is_disabled(&entry)));
            }
            if count >= count_limit {
                break;
            }
        }
        Ok(count)
    }

    pub async fn change(&self, run: &Run, jobs: &[Job<'_>]) -> Result<Vec<Option<ChangeRejection>>> {
        let outcomes: Vec<Option<Entry>> = jobs.iter().map(|job| apply_changes(job.entry, job.changes)).collect();
        let names: Vec<Key> = outcomes.iter().flatten().map(|entry| self.name_key(&entry.dn)).collect();
        let read = read_all::<Option<String>>(run, names.clone()).await?;
        let mut owners: BTreeMap<Key, Option<String>> =
            names.into_iter().zip(read.into_iter().map(Option::flatten)).collect();
        let (mut text, mut writes, mut rejections) = (String::new(), Vec::new(), Vec::new());
        for (job, outcome) in jobs.iter().zip(outcomes) {
            let (owner, name) = (id::digest(32, [job.person]), outcome.as_ref().map(|entry| self.name_key(&entry.dn)));
            if name.as_ref().and_then(|name| owners.get(name)?.as_ref()).is_some_and(|other| *other != owner) {
                rejections.push(Some(ChangeRejection::new(result_code::NAME_TAKEN, String::new())));
                continue;
            }
            let (write, size) = (build_write(self.entry_key(job.person), &outcome), stored::encode(&outcome).len());
            if size + write.key.partition.len() + write.key.sort.len() > MAX_ITEM_BYTES {
                rejections.push(Some(ChangeRejection::new(result_code::TOO_LARGE, String::new())));
                continue;
            }
            owners.extend(job.entry.map(|entry| (self.name_key(&entry.dn), None)));
            owners.extend(name.map(|name| (name, Some(owner))));
            for record in job.changes.iter().map(ldif::record) {
                text += &(record + "\n");
            }
            writes.push(write);
            rejections.push(None);
        }
        if !text.is_empty() {
            self.publish(
                run,
                &text,
                [owners.into_iter().map(|(name, owner)| build_write(name, &owner)).collect(), writes],
            )
            .await?;
        }
        Ok(rejections)
    }

    /// A batch of writes can half succeed. In this order a crash can repeat changes, but neither lose nor reorder them.
    async fn publish(&self, run: &Run, text: &str, mut batches: [Vec<Write>; 2]) -> Result<()> {
        let (state, files) = (&*run.platform().state, &run.platform().files);
        let keys: Vec<Key> = batches.iter().flatten().map(|write| write.key.clone()).collect();
        for (write, item) in batches.iter_mut().flatten().zip(state.get(&keys).await?) {
            write.condition = stored::require_version(item.map(|item| item.version));
        }
        let number = stored::increment(state, &Key::new(self.0, "files")).await?;
        // So the number and the versions are older than any successor's, however late they are used.
        run.confirm_leases()?;
        let key = format!("{OUTBOX}{number:010}-{}.ldif", id::digest(8, [text]));
        let write = files.write(&key, format!("version: 1\n\n{text}").into(), Overwrite::Always);
        run.perform_effect(|| text.split_terminator("\n\n").map(|record| format!("{record}\n")).collect(), write)
            .await
            .transpose()?;
        for batch in batches {
            if state.write(batch).await?.iter().any(|written| *written != WriteResult::Applied) {
                return Err(tieline_shared::ledger::Error::LeaseLost { name: run.flow().into() }.into());
            }
        }
        Ok(())
    }
}
