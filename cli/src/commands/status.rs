use anyhow::Result;

use crate::output::{Output, counted, table, time};
use crate::overview::{FlowCountsView, Overview};
use crate::site::Site;

/// Succeeds only if every flow is healthy, so that a monitor can use the exit status.
pub async fn status(site: &Site, out: Output) -> Result<bool> {
    let overview = Overview::of(site).await?;
    out.print(&overview.flows, || {
        let (shown, off): (Vec<_>, Vec<_>) =
            overview.flows.iter().partition(|flow| flow.state != "off" || flow.counts.received > 0);
        let rows = shown.iter().map(|flow| {
            let last = flow.last_success.map_or("never".into(), |at| time(at, &site.global_settings.time_zone));
            [flow.function.clone(), flow.state.into(), last]
                .into_iter()
                .chain(flow.counts.cells())
                .chain(flow.format_durations())
                .collect()
        });
        let header =
            [&["FUNCTION", "STATE", "LAST SUCCESS"][..], &FlowCountsView::HEADER, &["LAG", "OLDEST", "DRAINS IN"]]
                .concat();
        let mut text = table(&header, rows);
        if !off.is_empty() {
            text += &format!("\nOff: {}", off.iter().map(|flow| flow.function.as_str()).collect::<Vec<_>>().join(", "));
        }
        for flow in &overview.flows {
            text.extend(flow.problems.iter().map(|problem| format!("\n{}: {problem}", flow.function)));
        }
        if !site.mistakes.is_empty() {
            text += &format!("\nThe settings have {}; run `tieline check`.", counted(site.mistakes.len(), "mistake"));
        }
        text
    })?;
    Ok(overview.is_healthy() && site.mistakes.is_empty())
}
