//! HR's hires and a leaver, written as LDIF.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tieline_shared::runtime::RunHandle;

use super::{Comparison, DemoEnvironment, print_progress};
use crate::site::Site;

const HIRES: u32 = 120;

pub async fn run_scenario(site: &Site, environment: &DemoEnvironment) -> Result<Vec<Comparison>> {
    print_progress(&format!(
        "HR hires {HIRES} people, and one of them leaves. The directory's changes are written as LDIF."
    ));
    (1..=HIRES)
        .try_for_each(|number| environment.hr.hire(number, "Ana", "Ruiz", &format!("ruiz{number}@example.com")))?;
    synchronize(site).await?;
    environment.hr.terminate(1)?;
    // Extract watermarks have a resolution of 1 s.
    tokio::time::sleep(Duration::from_secs(1)).await;
    synchronize(site).await?;

    let mut ldif = String::new();
    for file in site.platform.files.list("outbox/ldif/").await? {
        ldif += str::from_utf8(&site.platform.files.read(&file.key).await?.unwrap_or_default())?;
    }
    let count = |text| i64::try_from(ldif.matches(text).count());
    Ok(vec![
        Comparison::new("Directory entries added", count("changetype: add\n")?, HIRES),
        Comparison::new("Leavers moved out of ou=people", count("newsuperior: ou=former")?, 1),
    ])
}

async fn synchronize(site: &Site) -> Result<()> {
    for spec in [&hr_extract::SPEC, &directory_import::SPEC] {
        site.invoke(spec, json!({}), &RunHandle::default()).await?;
    }
    Ok(())
}
