//! HCM's Object Change extract: several files, with the newest change first.

use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use serde_json::json;
use tieline_sandbox::hcm_extracts::phone_change;
use tieline_shared::runtime::RunHandle;

use super::{Comparison, DemoEnvironment, hcm, print_progress, run_until_idle};
use crate::site::Site;

const CHANGES: u64 = 120;

pub async fn run_scenario(site: &Site, environment: &DemoEnvironment) -> Result<Vec<Comparison>> {
    print_progress(&format!("HCM's extract holds {CHANGES} changed phone numbers, in three files and out of order."));
    let (extracts, start) = (&environment.hcm.extracts, site.platform.clock.now() - Duration::from_mins(30));
    extracts.set_rows_per_file(50);
    for number in 0..CHANGES {
        extracts.add(phone_change(number, start + Duration::from_secs(1 + number)), SignedDuration::ZERO);
    }
    site.invoke(&hcm_object_changes::SPEC, json!({ "set_cursor": ["extract", start] }), &RunHandle::default()).await?;
    run_until_idle(site, "following the extract", CHANGES).await?;

    let (distinct, repeated) = hcm::count_written_changes(site, "object-changes").await?;
    Ok(vec![
        Comparison::new("Extract rows written as changes", distinct, CHANGES),
        Comparison::new("Extract rows written twice (none may be)", repeated, 0),
    ])
}
