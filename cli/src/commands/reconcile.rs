//! Compares the directory with HR, and repairs it through the usual import.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use tieline_shared::hr::directory::reconciliation::{Reconciliation, build_report_key, build_snapshot_key};
use tieline_shared::ledger::{id, stored};

use super::resend::{ResendOutcome, invoke_to_completion, resend_to_directory};
use crate::output::{Output, count, counted, table};
use crate::site::Site;
use crate::thread::Thread;

#[derive(Serialize)]
struct ReconcileOutput {
    #[serde(flatten)]
    reconciliation: Reconciliation,
    repair: Option<ResendOutcome>,
}

/// Without `should_repair`, fails if there is any finding. With it, fails if the repair was not applied in full.
pub async fn reconcile(site: &Site, should_repair: bool, out: Output) -> Result<bool> {
    let reconciliation = compare(site).await?;
    let numbers: Vec<&str> = reconciliation.list_repairable_people().into_iter().collect();
    let hint = (!should_repair && !numbers.is_empty())
        .then(|| format!("`tieline reconcile --repair` would resend {}", counted(numbers.len(), "record")));
    let repair = match should_repair && !numbers.is_empty() {
        true => Some(resend_to_directory(site, &numbers).await?),
        false => None,
    };
    let is_success = match should_repair {
        true => repair.as_ref().is_none_or(|repair| matches!(repair, ResendOutcome::Done)),
        false => reconciliation.findings.is_empty(),
    };
    let output = ReconcileOutput { reconciliation, repair };
    out.print(&output, || {
        let last_line = output.repair.as_ref().map(|repair| format!("repair: {repair}")).or(hint);
        format_text(&output.reconciliation) + &last_line.unwrap_or_default()
    })?;
    Ok(is_success)
}

/// Invokes both functions at once. Each has the credentials of only its own system.
async fn compare(site: &Site) -> Result<Reconciliation> {
    let (id, thread) = (id::generate(), Thread::start(hr_extract::SPEC.name)?);
    let event = json!({ "reconcile": id });
    let (hr_site, hr_event) = (site.clone(), event.clone());
    let snapshot =
        thread.handle.spawn(async move { invoke_to_completion(&hr_site, &hr_extract::SPEC, hr_event).await });
    // A failure of `hr-extract` ends both. The snapshot is always awaited, so that it is deleted below.
    let results = tokio::try_join!(async { snapshot.await? }, async {
        anyhow::Ok(invoke_to_completion(site, &directory_import::SPEC, event).await)
    });
    let (files, report_key) = (&site.platform.files, build_report_key(&id));
    files.delete(&build_snapshot_key(&id), None).await?;
    results?.1?;
    let content = files.read(&report_key).await?.with_context(|| format!("{report_key} was not written"))?;
    files.delete(&report_key, None).await?;
    Ok(stored::decode_file(&report_key, &content)?)
}

fn format_text(Reconciliation { people, entries, findings }: &Reconciliation) -> String {
    let (mut rows, mut kind_counts) = (Vec::new(), BTreeMap::new());
    for finding in findings {
        let kind = json!(finding.kind).as_str().unwrap_or_default().to_owned();
        *kind_counts.entry((finding.kind, kind.clone())).or_insert(0_u64) += 1;
        let [employee, dn] = [&finding.employee, &finding.dn].map(|cell| cell.clone().unwrap_or("-".into()));
        rows.push(vec![kind, employee, dn, finding.detail.clone()]);
    }
    let totals = format!("HR records: {}; directory entries: {}", count(*people), count(*entries));
    if rows.is_empty() {
        return format!("{totals}; no differences\n");
    }
    let kind_counts: Vec<_> =
        kind_counts.into_iter().map(|((_, kind), total)| format!("{} {kind}", count(total))).collect();
    format!("{}\n{totals}; {}\n", table(&["FINDING", "EMPLOYEE", "ENTRY", "DETAIL"], rows), kind_counts.join(", "))
}
