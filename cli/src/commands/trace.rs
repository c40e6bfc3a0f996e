use anyhow::Result;

use crate::output::{Output, table, time};
use crate::site::Site;
use crate::trace;

pub async fn trace(site: &Site, id: &str, out: Output) -> Result<bool> {
    let events = trace::collect_trace_events(site, id).await?;
    out.print(&events, || {
        if events.is_empty() {
            return "Nothing is known under that id.".into();
        }
        let rows = events.iter().cloned().map(|event| {
            vec![
                time(event.at, &site.global_settings.time_zone),
                event.account,
                event.message,
                event.delivery,
                event.what,
            ]
        });
        table(&["TIME", "ACCOUNT", "MESSAGE", "DELIVERY", "WHAT HAPPENED"], rows)
    })?;
    Ok(!events.is_empty())
}
