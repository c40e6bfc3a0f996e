//! The data of the stacked bar chart of outcomes.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::output::format_duration;
use crate::overview::Overview;

const BARS: i64 = 24;
const SERIES: [&str; 4] = ["done", "skipped", "parked", "unknown"];
const MINUTES_PER_BAR: [i64; 6] = [1, 2, 5, 10, 30, 60];

/// Returns the context of `plot.html`, or `None` if no count changed within the overview's window.
pub fn build_plot(overview: &Overview, zone: &TimeZone) -> Option<Value> {
    let (minutes, now) = (&overview.minutes, overview.at.as_second() / 60);
    let first = minutes.iter().map(|minute| minute.at.as_second() / 60).min()?;
    let width = MINUTES_PER_BAR.into_iter().find(|width| now / width - first / width < BARS).unwrap_or(60);
    let first_bar = now / width - (BARS - 1);
    let mut bars = [[0; SERIES.len()]; BARS as usize];
    for minute in minutes {
        let Some(bar) =
            usize::try_from(minute.at.as_second() / 60 / width - first_bar).ok().and_then(|bar| bars.get_mut(bar))
        else {
            continue;
        };
        for (flow, after) in &minute.after {
            let before = minute.before.get(flow).copied().unwrap_or_default();
            // A replay lowers a total; ignore negative differences.
            (0..SERIES.len())
                .for_each(|series| bar[series] += (after.outcomes[series] - before.outcomes[series]).max(0));
        }
    }
    let tallest: i64 = bars.iter().map(|bar| bar.iter().sum()).max().unwrap_or(0).max(2);
    let unit = 10_i64.pow(tallest.ilog10()) * 2;
    let axis_maximum = (tallest + unit - 1) / unit * unit;
    let bars = bars.iter().zip(first_bar..).map(|(counts, index)| {
        let start = Timestamp::from_second(index * width * 60).unwrap_or_default().to_zoned_datetime(zone.clone());
        json!({ "start": start.strftime("%R").to_string(), "counts": counts })
    });
    let (bars, bar_duration): (Value, _) = (bars.collect(), format_duration(width * 60));
    Some(json!({ "series": SERIES, "bars": bars, "axis_maximum": axis_maximum, "bar_duration": bar_duration }))
}
