//! HCM's feed: a mass change whose entries share one timestamp, on a pod that caps its pages.

use std::collections::BTreeSet;

use anyhow::Result;
use tieline_sandbox::hcm::{Entry, Quirks};
use tieline_shared::hr::change::Change;

use super::environment::FEED;
use super::{Comparison, DemoEnvironment, print_progress, run_until_idle};
use crate::site::Site;

const ENTRIES: u64 = 250;

pub async fn run_scenario(site: &Site, environment: &DemoEnvironment) -> Result<Vec<Comparison>> {
    print_progress(&format!(
        "HCM publishes {ENTRIES} changes with one timestamp, and cuts its pages short without saying so."
    ));
    let now = site.platform.clock.now();
    environment.hcm.set_quirks(Quirks { page_cap: Some(100), ..Quirks::default() });
    environment.hcm.publish(FEED, (0..ENTRIES).map(|number| Entry::new(number, now)));
    run_until_idle(site, "following the feed", ENTRIES).await?;

    let (distinct, repeated) = count_written_changes(site, "atom").await?;
    Ok(vec![
        Comparison::new("Feed entries written as changes", distinct, ENTRIES),
        Comparison::new("Feed entries written twice (none may be)", repeated, 0),
    ])
}

/// How many distinct changes from `source` the outbox holds, and how many repeats.
pub async fn count_written_changes(site: &Site, source: &str) -> Result<(i64, i64)> {
    let files = &site.platform.files;
    let mut ids = Vec::new();
    for file in files.list(&format!("outbox/hcm/{source}-")).await? {
        let lines = files.read(&file.key).await?.unwrap_or_default();
        for change in serde_json::Deserializer::from_slice(&lines).into_iter::<Change>() {
            ids.push(change?.id);
        }
    }
    let distinct = ids.iter().collect::<BTreeSet<_>>().len();
    Ok((distinct.try_into()?, (ids.len() - distinct).try_into()?))
}
