//! PeopleSoft's full sync of people, some of whom change their names next month.

use anyhow::Result;
use jiff::ToSpan;
use serde_json::json;
use tieline_sandbox::peoplesoft::{Clairvia, Kind, Row, enrolment};
use tieline_shared::platform::Overwrite;
use tieline_shared::runtime::RunHandle;

use super::{Comparison, print_progress, run_until_idle};
use crate::site::Site;

const PEOPLE: u16 = 300;
const ENROLLED: u16 = 200;

pub async fn run_scenario(site: &Site) -> Result<Vec<Comparison>> {
    print_progress(&format!(
        "PeopleSoft publishes {PEOPLE} people. {ENROLLED} are in Clairvia, and get new names next month."
    ));
    let day = (site.platform.clock.now() + 720.hours()).strftime("%F").to_string();
    let people = (0..PEOPLE).map(|id| Row::person(&id.to_string(), &[("", "2020-01-01", "Old"), ("", &day, "New")]));
    for (name, text) in [("enrolment.csv", enrolment(0..ENROLLED)), ("people.xml", Kind::Person.full(people).collect())]
    {
        site.platform.files.write(&format!("inbox/peoplesoft/{name}"), text.into(), Overwrite::Always).await?;
    }
    run_until_idle(site, "publishing to Clairvia", (PEOPLE + ENROLLED).into()).await?;
    let early = count_people_named(site, "New").await?;
    site.invoke(&clairvia_release::SPEC, json!({ "as_of": day }), &RunHandle::default()).await?;
    Ok(vec![
        Comparison::new("Names in Clairvia before their day (none may be)", early, 0),
        Comparison::new("Names in Clairvia on their day", count_people_named(site, "New").await?, ENROLLED),
    ])
}

/// Applies the outbox to a fake Clairvia, and counts the people whose last name is `name`.
async fn count_people_named(site: &Site, name: &str) -> Result<i64> {
    let (files, mut clairvia) = (&site.platform.files, Clairvia::default());
    for file in files.list("outbox/clairvia/").await? {
        clairvia.take(str::from_utf8(&files.read(&file.key).await?.unwrap_or_default())?)?;
    }
    Ok(clairvia.rows("NAMES").filter(|row| row.get("LAST_NAME") == name).count().try_into()?)
}
