//! Sends for which no CED row has come. The outcome log lists the sends by the hour, so no scan is needed.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::customer::ced::Event;
use tieline_shared::customer::{DELIVERIES, DeliveryRecord, keys};
use tieline_shared::ledger::{self, Counts, Entry, Outcome, outcome_log};
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Family, Result, Run};

const HOUR: Duration = Duration::from_hours(1);

const EXAMPLES: usize = 5;

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// An instant in the hour that is to be checked next.
    hour: Option<Timestamp>,
    /// The last file of that hour that has been checked, and what was missing up to it.
    after: String,
    missing: u64,
    #[serde(default)]
    has_sends: bool,
    examples: Vec<String>,
    /// What was wrong with the last hour that had any sends.
    finding: Option<String>,
}

/// Checks each hour's sends once they are `timeout` old, and says what was wrong with the latest.
pub async fn check(run: &Run, timeout: Duration) -> Result<Option<String>> {
    let mut cursor =
        ledger::Checkpoint::<Position>::read(&*run.platform().state, Key::new("watchdog", "unreported")).await?;
    if cursor.position.hour.is_none() {
        cursor.position.hour = Some(run.now() - HOUR);
        cursor.store(run.ledger(), Counts::default()).await?;
    }
    while let Some(hour) = cursor.position.hour.filter(|&hour| hour + HOUR + timeout <= run.now() && !run.should_stop())
    {
        let prefix = format!("{}{}", outcome_log::get_day_prefix(Family::Customer.name(), hour), hour.strftime("%H"));
        let files = run.platform().files.list(&prefix).await?;
        for file in &files {
            if file.key > cursor.position.after {
                let (send_count, missing) = find_unreported(run, &file.key).await?;
                let position = &mut cursor.position;
                position.has_sends |= send_count > 0;
                (position.after, position.missing) = (file.key.clone(), position.missing + missing.len() as u64);
                position.examples.extend(missing.into_iter().take(EXAMPLES - position.examples.len()));
                cursor.store(run.ledger(), Counts::default()).await?;
            }
            if run.should_stop() {
                return Ok(cursor.position.finding);
            }
        }
        let Position { missing, examples, has_sends, finding, .. } = std::mem::take(&mut cursor.position);
        let (start, examples) = (hour.strftime("%F %H:00 UTC"), examples.join(", "));
        let found = (missing > 0)
            .then(|| format!("{missing} of the sends in the hour from {start} have no CED row, such as {examples}"));
        cursor.position = Position {
            hour: Some(hour + HOUR),
            finding: if has_sends { found } else { finding },
            ..Position::default()
        };
        cursor.store(run.ledger(), Counts::default()).await?;
    }
    Ok(cursor.position.finding)
}

/// Returns the number of sends in the log file `file`, and the ids of those without a result.
async fn find_unreported(run: &Run, file: &str) -> Result<(usize, Vec<String>)> {
    let lines = outcome_log::read_lines::<DeliveryRecord>(run.platform(), file, &DELIVERIES.flow).await?.into_iter();
    let sends = lines.filter(|line| line.outcome == Outcome::Done && !line.record.unrecorded);
    let keys: BTreeSet<Key> = sends.map(|line| Key::new(&line.key[0], &line.key[1])).collect();
    let keys: Vec<Key> = keys.into_iter().collect();
    let entries = Entry::<DeliveryRecord>::read(&*run.platform().state, &keys).await?.into_iter().flatten();
    let is_unreported = |entry: &Entry<DeliveryRecord>| {
        entry.record.contact.as_ref().is_none_or(|status| status.event == Event::Pending)
    };
    Ok((keys.len(), entries.filter(is_unreported).map(|entry| keys::format_delivery_id(&entry.key)).collect()))
}
