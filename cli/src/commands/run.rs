use anyhow::Result;
use serde_json::{Map, Value};
use tieline_shared::runtime::{Report, RunStatus, Spec};

use crate::output::{self, Output, count};
use crate::site::{Access, Site};
use crate::value_parsers::function;

#[derive(clap::Args)]
pub struct Arguments {
    /// The function to invoke
    #[arg(value_parser = function())]
    function: &'static Spec,
    /// The event, as Lambda would pass it
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    event: Map<String, Value>,
    /// Show what would happen, and change nothing anywhere
    #[arg(long)]
    dry_run: bool,
    /// On a stack, the watchdog or the bridge of the HR flows instead of the customers'
    #[arg(long)]
    hr: bool,
}

impl Arguments {
    pub fn access(&self) -> Access {
        if self.is_dry_run() { Access::Look } else { Access::Work }
    }

    fn is_dry_run(&self) -> bool {
        self.dry_run || self.event.get("dry_run") == Some(&Value::Bool(true))
    }
}

pub async fn run(site: &Site, arguments: Arguments, out: Output) -> Result<bool> {
    let dry_run = arguments.is_dry_run();
    let Arguments { function, mut event, hr, .. } = arguments;
    if dry_run {
        event.insert("dry_run".into(), true.into());
    }
    let run_handle = super::up::handle_stop_signals()?;
    let deployed_functions = site.get_deployed_functions(function)?;
    let invoked = site.invoke_at(
        deployed_functions[if hr { deployed_functions.len() - 1 } else { 0 }],
        event.into(),
        &run_handle,
    );
    let report =
        output::run_with_progress(output::progress(function.name, None), || run_handle.progress(), invoked).await?;
    out.print(&report, || format_text(&report, dry_run))?;
    let is_refused = report.reply.as_ref().is_some_and(|reply| reply.status >= 400);
    Ok(!matches!(report.ending, RunStatus::Failed | RunStatus::Off) && !is_refused && report.failed_messages.is_empty())
}

fn format_text(report: &Report, dry_run: bool) -> String {
    let mut lines: Vec<String> =
        report.rehearsal.iter().map(|effect| effect.as_str().map_or(effect.to_string(), Into::into)).collect();
    lines.extend(report.reply.iter().map(|reply| format!("{} {}", reply.status, reply.body)));
    let outcomes = report.counts.of(&report.function).outcomes.into_iter().filter(|(_, records)| *records > 0);
    let mut counts_text: Vec<String> =
        outcomes.map(|(outcome, records)| format!("{} {outcome}", count(records))).collect();
    counts_text.extend((report.deferred > 0).then(|| format!("{} deferred", count(report.deferred))));
    let ending = match report.ending {
        RunStatus::Finished if counts_text.is_empty() => "finished with no records".into(),
        RunStatus::Finished => "finished".into(),
        RunStatus::Paused => "is paused".into(),
        RunStatus::Busy => "is running elsewhere".into(),
        RunStatus::Off => "is off: a system that it needs has no section in the settings".into(),
        RunStatus::Failed => format!("failed: {}", report.error.as_deref().unwrap_or_default()),
    };
    let counts_text = if counts_text.is_empty() { String::new() } else { format!(" ({})", counts_text.join(", ")) };
    lines.push(format!("{}{} {ending}{counts_text}", if dry_run { "dry run: " } else { "" }, report.function));
    lines.join("\n")
}
