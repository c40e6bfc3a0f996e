//! The demo's storm: outage rows and bills, with injected faults.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tieline_sandbox::responsys::{Answer, Fault};
use tieline_sandbox::{PASSWORD, Storm, USER};
use tieline_shared::ledger::totals;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::{Comparison, DemoEnvironment, print_progress, run_until_idle};
use crate::listener;
use crate::output::count;
use crate::site::Site;

/// Returns the counts to compare, and an account id for the `trace` example.
pub async fn run_scenario(
    site: &Site,
    environment: &DemoEnvironment,
    notices: u32,
) -> Result<(Vec<Comparison>, String)> {
    let DemoEnvironment { nms, ccb, responsys, .. } = environment;
    let storm = Storm::new(notices.into(), site.platform.clock.now())
        .with_bills((notices / 20).min(500).into())
        .with_defect_interval(100);
    let expected = storm.expected();
    storm.prepare(ccb, responsys);
    print_progress(&format!(
        "A storm brings {} NMS rows, {} of them malformed.",
        count(nms.insert_all(storm.rows())?),
        expected.malformed_rows
    ));
    print_progress(&format!("CCB posts {} bills, and the first one twice.", count(expected.bills)));
    let posted = post_bills(site, storm.bills().take(1).chain(storm.bills()).map(|bill| bill.json())).await?;
    print_progress("Responsys will throttle one call, and lose its reply to another.");
    responsys.queue_faults([
        Fault::Pass,
        Fault::refuse(400, "API_LIMIT_EXCEEDED", "Too many calls"),
        Fault::Pass,
        Fault::AcceptThenDrop,
    ]);
    run_until_idle(site, "sending", 5 * expected.outages + 3 * expected.bills).await?;

    let counts = totals::read(&site.platform).await?;
    let (uploads, sends) = (counts.of(nms_upload::SPEC.name), counts.of(responsys_send::SPEC.name));
    let unanswered: usize =
        responsys.calls().iter().filter(|call| call.answer == Answer::Dropped).map(|call| call.size).sum();
    let comparisons = vec![
        Comparison::new("The storm's rows flagged Y", uploads.done(), nms.count('Y')?),
        Comparison::new("The storm's rows flagged E", uploads.parked(), nms.count('E')?),
        Comparison::new("Posts from CCB", counts.of(ccb_upload::SPEC.name).received, posted),
        Comparison::new("Messages whose reply was lost", sends.unknown(), unanswered),
    ];
    Ok((comparisons, storm.account_id(1)))
}

async fn post_bills(site: &Site, bills: impl Iterator<Item = String>) -> Result<usize> {
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/{}", socket.local_addr()?, ccb_upload::SPEC.name);
    let server = tokio::spawn(listener::serve(socket, watch::channel(site.clone()).1));
    let client = reqwest::Client::builder().no_proxy().build()?;
    let post =
        |bill| async { client.post(&url).basic_auth(USER, Some(PASSWORD)).body(bill).send().await?.error_for_status() };
    let mut bills = bills.map(post);
    // Post the first bill alone, so that its duplicate arrives after it, like a CCB retry.
    let first = stream::iter(bills.next()).buffered(1);
    let posted: Vec<_> = first.chain(stream::iter(bills).buffered(8)).try_collect().await?;
    server.abort();
    Ok(posted.len())
}
