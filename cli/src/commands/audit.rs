//! Who changed what, and when.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::customer::mask_contact;
use tieline_shared::ledger::{id, stored};
use tieline_shared::platform::{Condition, Key};

use crate::output::{Output, table, time};
use crate::site::Site;

const PARTITION: &str = "audit";

#[derive(Serialize, Deserialize)]
struct AuditRecord {
    at: Timestamp,
    who: String,
    what: String,
}

/// Records the running command before it acts, so that a command that crashes is also audited.
pub async fn record(site: &Site) -> Result<()> {
    record_masked(site, &[]).await
}

/// Like [`record`], and masks each argument that is one of `contacts`.
pub async fn record_masked(site: &Site, contacts: &[String]) -> Result<()> {
    let who = match &site.stack {
        Some(stack) => stack.get_caller_arn().await?,
        None => ["SUDO_USER", "USER", "LOGNAME"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok())
            .unwrap_or("unknown".into()),
    };
    let mut words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    // An event can hold a customer's details.
    for index in 0..words.len() {
        if words[index].starts_with("--event=") || (index > 0 && words[index - 1] == "--event") {
            words[index] = "...".into();
        } else if contacts.contains(&words[index]) {
            words[index] = mask_contact(&words[index]);
        }
    }
    let record = AuditRecord { at: site.platform.clock.now(), who, what: words.join(" ").chars().take(2000).collect() };
    let key = Key::new(PARTITION, format!("{:.6}/{}", record.at, id::generate()));
    stored::write_one(&*site.platform.state, stored::put(key, &record, Condition::Always, None).0).await?;
    Ok(())
}

pub async fn audit(site: &Site, out: Output) -> Result<bool> {
    let mut records: Vec<AuditRecord> = Vec::new();
    for platform in site.tables().values() {
        records.extend(stored::list(&*platform.state, PARTITION).await?.into_iter().map(|(_, record)| record));
    }
    records.sort_by_key(|record| record.at);
    let rows = records
        .iter()
        .map(|record| vec![time(record.at, &site.global_settings.time_zone), record.who.clone(), record.what.clone()]);
    out.print(&records, || table(&["TIME", "WHO", "COMMAND"], rows))?;
    Ok(true)
}
