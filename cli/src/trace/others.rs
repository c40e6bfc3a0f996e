//! The stories of files and of employees.

use anyhow::Result;
use tieline_shared::hr::change::EmployeeTraceEvent;
use tieline_shared::io::inbox::{self, FileDisposition, Progress};
use tieline_shared::ledger::parked::{self, UNREADABLE_PREFIX};
use tieline_shared::ledger::{Checkpoint, Entry, Outcome};
use tieline_shared::platform::{Platform, Range};

use super::{Event, in_words};
use crate::FUNCTIONS;
use crate::output::{count, counted};
use crate::site::Site;

pub async fn collect_trace_events(site: &Site, id: &str) -> Result<Vec<Event>> {
    let (name, mut events) = (inbox::get_file_name(id).trim_start_matches("PROCESSED-"), Vec::new());
    for platform in site.tables().into_values() {
        let mentions = EmployeeTraceEvent::all(platform, id).await?.into_iter();
        events.extend(mentions.map(|EmployeeTraceEvent { at, flow, what }| {
            Event::plain(at, &flow, format!("employee {id}"), Outcome::Done, what)
        }));
        events.extend(of_file(platform, name).await?);
    }
    // Only a name with a dot in it is worth listing the inboxes for.
    for spec in FUNCTIONS.iter().filter(|_| name.contains('.')) {
        for inbox in spec.inboxes {
            let files = inbox::list_files(&site.platform, inbox)
                .await?
                .into_iter()
                .filter(|file| inbox::get_file_name(&file.key).eq_ignore_ascii_case(name));
            events.extend(files.map(|file| {
                Event::plain(file.modified, spec.name, name.into(), Outcome::Waiting, format!("is in {inbox}"))
            }));
        }
    }
    Ok(events)
}

async fn of_file(platform: &Platform, name: &str) -> Result<Vec<Event>> {
    let (partition, mut events) = (inbox::get_partition(name), Vec::new());
    for item in platform.state.range(Range::of(&partition)).await? {
        let progress = Checkpoint::<Progress>::from_item(item)?.position;
        let mut collect_trace_events =
            |at, outcome, what| events.push(Event::plain(at, &progress.flow, name.into(), outcome, what));
        collect_trace_events(progress.started, Outcome::Waiting, format!("taken up by {}", progress.flow));
        let rows = format!("{} of {}", count(progress.rows_finished()), counted(progress.total.unwrap_or(0), "row"));
        match &progress.ending {
            Some(FileDisposition::Archived(folder)) => {
                collect_trace_events(
                    progress.moved,
                    Outcome::Done,
                    format!("{rows} finished, {} parked; archived in {folder}", count(progress.errors)),
                );
            }
            Some(FileDisposition::Parked(cause, detail)) => collect_trace_events(
                progress.moved,
                Outcome::Parked(cause.clone().into()),
                format!("refused: {detail}"),
            ),
            Some(FileDisposition::Overwritten) => collect_trace_events(
                progress.moved,
                Outcome::Skipped("overwritten".into()),
                format!("overwritten after {rows}"),
            ),
            None => collect_trace_events(progress.moved, Outcome::Waiting, format!("{rows} finished so far")),
        }
    }
    let items = platform.state.range(Range::of(format!("{UNREADABLE_PREFIX}{partition}"))).await?;
    for entry in Entry::<()>::from_items(&*platform.state, items).await? {
        let words = |outcome| in_words(&entry, outcome, || parked::get_id(&entry.key));
        events.extend(
            entry
                .changes
                .iter()
                .map(|step| Event::plain(step.at, "", name.into(), step.outcome.clone(), words(&step.outcome))),
        );
    }
    Ok(events)
}
