//! Once a day: the records that came in, against their outcomes.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tieline_shared::ledger::count_snapshots::{self, CountSnapshots};
use tieline_shared::ledger::{Checkpoint, Counts};
use tieline_shared::platform::Key;
use tieline_shared::runtime::{Result, Run, alerts};

/// A site that started in the evening gets its first report a day later, not at midnight.
const SHORTEST_DAY: Duration = Duration::from_hours(12);

#[derive(Default, Serialize, Deserialize)]
struct Last {
    at: Option<Timestamp>,
    levels: CountSnapshots,
}

pub async fn mail_if_due(run: &Run, counts: &Counts) -> Result<()> {
    let mut last = Checkpoint::<Last>::read(&*run.platform().state, Key::new("watchdog", "reconciled")).await?;
    let (now, day) = (run.now(), |instant| run.global_settings().time_zone.to_datetime(instant).date());
    let levels = count_snapshots::take_snapshots(counts);
    match last.position.at {
        Some(at) if day(at) == day(now) || now < at + SHORTEST_DAY => return Ok(()),
        Some(at) => {
            if let Some(table) = table(&last.position.levels, &levels) {
                let intro = format!("Since {at:.0}. Waiting before, plus in, equals the outcomes plus waiting now.");
                alerts::mail(run, &format!("tieline: reconciliation for {}", day(at)), &format!("{intro}\n\n{table}"))
                    .await?;
            }
            last.position.levels = levels;
        }
        None => {}
    }
    last.position.at = Some(now);
    Ok(last.store(run.ledger(), Counts::default()).await?)
}

/// `None` when nothing has moved and nothing waits.
fn table(before: &CountSnapshots, after: &CountSnapshots) -> Option<String> {
    let mut lines = String::new();
    for (flow, now) in after {
        let then = before.get(flow).copied().unwrap_or_default();
        let (waited, waits) = (then.received - then.settled(), now.received - now.settled());
        if then != *now || waits != 0 {
            let [done, skipped, parked, unknown] = [0, 1, 2, 3].map(|index| now.outcomes[index] - then.outcomes[index]);
            let _ = writeln!(lines, "{flow}: {waited} waiting before, {} in", now.received - then.received);
            let _ = writeln!(
                lines,
                "    {done} done, {skipped} skipped, {parked} parked, {unknown} unknown, {waits} waiting now"
            );
        }
    }
    (!lines.is_empty()).then_some(lines)
}
