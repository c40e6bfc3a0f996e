use std::collections::BTreeMap;
use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde_json::json;
use tieline_shared::ledger::parked::{self, ParkedRecord, ParkedStore};
use tieline_shared::runtime::approval::{ApprovalRequest, ProposedChange};
use tieline_shared::runtime::{RunHandle, RunStatus, Spec};

use super::replay_tracker::{self, ReplayTracker};
use crate::output::{self, Output, counted, table, time};
use crate::site::{Access, Site};
use crate::value_parsers::{When, function};

const IDS_PER_INVOCATION: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List parked records by cause
    List {
        #[command(flatten)]
        selection: Selection,
        /// How many of each cause to show
        #[arg(long, default_value_t = 5)]
        limit: usize,
    },
    /// Show one record with its whole input, or the changes that it holds for approval
    Show {
        /// Its id, from the list
        id: String,
    },
    /// Give records back to their flows
    Replay {
        #[command(flatten)]
        choice: Choice,
        /// Make the changes that these records hold for approval
        #[arg(long, conflicts_with_all = ["all", "flow"])]
        approve: bool,
    },
    /// Give records up for good
    Discard(Choice),
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("chosen").multiple(true)))]
pub struct Selection {
    /// Only this function's records
    #[arg(long, value_name = "FUNCTION", value_parser = function(), group = "chosen")]
    flow: Option<&'static Spec>,
    /// Only records with this cause
    #[arg(long, group = "chosen")]
    cause: Option<String>,
    /// Only records parked since then: a time, or an age such as 2h
    #[arg(long, group = "chosen")]
    since: Option<When>,
    /// Only records parked before then
    #[arg(long, group = "chosen")]
    until: Option<When>,
    /// Sends that had no answer, instead of parked records. Replaying one may reach the customer twice
    #[arg(long)]
    unknown: bool,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).multiple(true).args(["ids", "all", "flow", "cause", "since", "until"])))]
pub struct Choice {
    /// The records' ids
    #[arg(conflicts_with_all = ["all", "chosen"])]
    ids: Vec<String>,
    /// Every record
    #[arg(long)]
    all: bool,
    /// How many records you expect; without it, a terminal asks
    #[arg(long, value_name = "COUNT")]
    confirm: Option<usize>,
    #[command(flatten)]
    selection: Selection,
}

impl Command {
    pub fn access(&self) -> Access {
        if matches!(self, Self::List { .. } | Self::Show { .. }) { Access::Look } else { Access::Work }
    }
}

impl Selection {
    fn get_store(&self) -> ParkedStore {
        if self.unknown { ParkedStore::Unknown } else { ParkedStore::Parked }
    }

    async fn visit(&self, site: &Site, mut visit: impl FnMut(ParkedRecord)) -> Result<()> {
        let bound = |when: &Option<When>, otherwise| when.as_ref().map_or(Ok(otherwise), |when| when.at(site));
        let times = bound(&self.since, Timestamp::MIN)?..bound(&self.until, Timestamp::MAX)?;
        let mut visit = |record: ParkedRecord| {
            if times.contains(&record.at) && self.cause.as_ref().is_none_or(|cause| *cause == get_cause(&record)) {
                visit(record);
            }
        };
        for deployed_function in site
            .deployed_functions
            .iter()
            .filter(|deployed_function| self.flow.is_none_or(|flow| flow.name == deployed_function.spec().name))
        {
            parked::scan(&deployed_function.platform, deployed_function.spec().name, self.get_store(), &mut visit)
                .await?;
        }
        Ok(())
    }
}

pub async fn parked(site: &Site, command: Command, out: Output) -> Result<bool> {
    match command {
        Command::List { selection, limit } => list(site, &selection, limit, out).await?,
        Command::Show { id } => show(site, id, out).await?,
        Command::Replay { choice, approve } => {
            invoke_flows(site, &choice, ("replay", "replayed"), approve, out).await?
        }
        Command::Discard(choice) => invoke_flows(site, &choice, ("discard", "discarded"), false, out).await?,
    }
    Ok(true)
}

fn summarize_record(record: &ParkedRecord) -> serde_json::Value {
    let ParkedRecord { id, outcome, subject, detail, at, .. } = record;
    json!({ "id": id, "flow": record.flow(), "outcome": outcome, "subject": subject, "detail": detail, "at": at })
}

pub fn get_cause(record: &ParkedRecord) -> String {
    record.outcome.to_string().trim_start_matches("parked:").into()
}

/// Prints the newest `limit` records of each cause or, as JSON, every record.
async fn list(site: &Site, selection: &Selection, limit: usize, out: Output) -> Result<()> {
    let (mut all, mut groups) = (Vec::new(), BTreeMap::<_, (usize, Vec<ParkedRecord>)>::new());
    let gather = |record: ParkedRecord| {
        all.extend(out.json.then(|| summarize_record(&record)));
        let (records, newest) = groups.entry((record.flow().to_owned(), get_cause(&record))).or_default();
        *records += 1;
        newest.insert(newest.partition_point(|newer| newer.at > record.at), record);
        newest.truncate(limit);
    };
    selection.visit(site, gather).await?;
    all.sort_by_cached_key(|record| record["at"].as_str().and_then(|at| at.parse::<Timestamp>().ok()));
    out.print(&all, || {
        if groups.is_empty() {
            return if selection.unknown { "No send is without an answer." } else { "Nothing is parked." }.into();
        }
        let group = |((flow, cause), (records, newest)): (&(String, String), &(usize, Vec<ParkedRecord>))| {
            let row = |record: &ParkedRecord| {
                vec![
                    record.id.clone(),
                    time(record.at, &site.global_settings.time_zone),
                    record.subject.clone(),
                    record.detail.clone(),
                ]
            };
            format!(
                "{flow}, {cause}: {}\n{}\n",
                counted(*records, "record"),
                table(&["ID", "TIME", "RECORD", "DETAIL"], newest.iter().map(row))
            )
        };
        groups.iter().map(group).collect()
    })
}

/// Asks on the terminal for `count` as the confirmation of `action`. Fails if there is no terminal.
pub fn prompt_for_count(action: &str, count: usize) -> Result<()> {
    ensure!(std::io::stdin().is_terminal(), "this would {action}; add --confirm {count}");
    eprint!("Type {count} to {action}: ");
    let input = std::io::stdin().lines().next().transpose()?;
    ensure!(input.is_some_and(|input| input.trim() == count.to_string()), "nothing was done");
    Ok(())
}

/// A filter can match more records than intended, so the operator must confirm `record_count`.
fn confirm_count(verb: &str, record_count: usize, expected: Option<usize>) -> Result<()> {
    let action = format!("{verb} {}", counted(record_count, "record"));
    match expected {
        Some(expected) => ensure!(expected == record_count, "this would {action}, not {expected}; nothing was done"),
        None if record_count == 0 => {}
        None => prompt_for_count(&action, record_count)?,
    }
    Ok(())
}

async fn find(site: &Site, ids: &[String]) -> Result<Vec<ParkedRecord>> {
    let mut records = Vec::new();
    for deployed_function in &site.deployed_functions {
        records.extend(parked::find(&deployed_function.platform, deployed_function.spec().name, ids).await?);
    }
    match ids.iter().find(|id| records.iter().all(|record| record.id != **id)) {
        Some(id) => bail!("no parked record has the id {id}"),
        None => Ok(records),
    }
}

async fn show(site: &Site, id: String, out: Output) -> Result<()> {
    let record = find(site, &[id]).await?.remove(0);
    let mut shown = summarize_record(&record);
    let input = record.input(&site.platform).await?;
    shown["input"] = serde_json::from_str(input.get())?;
    out.print(&shown, || match ApprovalRequest::<serde_json::Value>::parse(&input) {
        Some(request) => format_request(&record, &request.summary, &request.changes),
        None => format!("{shown:#}"),
    })
}

fn format_request(record: &ParkedRecord, summary: &str, changes: &[ProposedChange]) -> String {
    let mut text = format!("{}, {}: {summary}\n", record.flow(), record.subject);
    for ProposedChange { person, change } in changes {
        text += &format!("\nEmployee {person}\n");
        text.extend(change.lines().map(|line| format!("  {line}\n")));
    }
    // HR's values must not control the terminal.
    let text = text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}");
    format!(
        "{text}\nApprove: tieline parked replay {id} --approve\nReject:  tieline parked discard {id}",
        id = record.id
    )
}

/// The flow's own function does the work, since only it is sure to reach the flow's systems.
async fn invoke_flows(
    site: &Site,
    choice: &Choice,
    (verb, past): (&str, &str),
    approve: bool,
    out: Output,
) -> Result<()> {
    let mut ids: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let (mut has_queued_records, mut file_count) = (false, 0);
    let mut choose = |record: ParkedRecord| {
        has_queued_records |= record.queue.is_some();
        file_count += usize::from(record.queue.is_none() && record.is_container());
        ids.entry(record.flow().to_owned()).or_default().push(record.id);
    };
    if choice.ids.is_empty() {
        choice.selection.visit(site, choose).await?;
        confirm_count(verb, ids.values().map(Vec::len).sum(), choice.confirm)?;
    } else {
        for record in find(site, &choice.ids).await? {
            let is_confirmed =
                choice.selection.unknown || ParkedStore::of(&record.outcome) == Some(ParkedStore::Parked);
            ensure!(
                is_confirmed,
                "{} may have reached its customer; add --unknown to {verb} it all the same",
                record.id
            );
            choose(record);
        }
    }
    let mut tracker = None;
    if verb == "replay" {
        if has_queued_records {
            replay_tracker::wait_for_settings(site).await?;
        }
        tracker = Some(ReplayTracker::start(site, &ids).await?);
    }
    let (bar, mut handled) = (output::progress(verb, Some(ids.values().map(|ids| ids.len() as u64).sum())), 0);
    for deployed_function in &site.deployed_functions {
        let spec = deployed_function.spec();
        for ids in ids.get(spec.name).into_iter().flat_map(|ids| ids.chunks(IDS_PER_INVOCATION)) {
            let report = site
                .invoke_at(deployed_function, json!({ verb: ids, "approve": approve }), &RunHandle::default())
                .await?;
            let cause = report.error.unwrap_or("it is off".into());
            ensure!(
                report.ending == RunStatus::Finished,
                "{} cannot {verb} its records ({handled} were {past} before): {cause}",
                spec.name
            );
            handled += report.unparked;
            bar.inc(ids.len() as u64);
        }
    }
    let summary = format!("{} {past}", counted(handled, "record"));
    let Some(tracker) = tracker else { return out.print(&json!({ past: handled }), || format!("{summary}.")) };
    let report = tracker.finish(handled, file_count).await?;
    out.print(&report, || format!("{summary}: {report}."))
}
