//! A bulk storm at Responsys's real quota, sent by several workers, with urgent notices arriving behind it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tieline_sandbox::ccb::Contact;
use tieline_sandbox::nms::Outage;
use tieline_sandbox::responsys::{Call, Endpoint};
use tieline_sandbox::{FaultResponse, FaultRule, Options, Responsys, Storm};
use tieline_shared::platform::Clock;
use tieline_shared::runtime::{Function, Invocation, RunHandle, RunStatus, Trigger};
use tieline_tests::harness::{TestHarness, spec};
use tokio::task::JoinSet;

use crate::Inputs;
use crate::notices::NO_CONTACTS;

/// The ratio of simulated time to real time. It also multiplies tieline's own processing time.
const CLOCK_SPEED: u32 = 5;
const SENDER_COUNT: usize = 4;
/// The sender's timeout in the template.
const INVOCATION_TIMEOUT: Duration = Duration::from_mins(2);
const URGENT_NOTICE_COUNT: u64 = 5;
/// The default of `lookup_delay`.
const LOOKUP_DELAY_MINUTES: f64 = 3.0;
/// The run fails if some customer has no message after this much simulated time.
const STORM_TIMEOUT: Duration = Duration::from_mins(90);

/// Email and SMS each have 200 calls a minute, of 200 recipients, and the storm is half of each.
const MAX_MESSAGES_PER_MINUTE: f64 = 2.0 * 200.0 * 200.0;

/// Runs the storm while a gateway answers 503 to `failure_rate` of the trigger calls, before their effect.
pub fn run_storm(inputs: Inputs, failure_rate: f64) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(measure_storm(inputs, failure_rate))
}

async fn measure_storm(inputs: Inputs<'_>, failure_rate: f64) -> Result<()> {
    let mut harness = TestHarness::with_clock(Clock::simulated(Timestamp::now(), CLOCK_SPEED));
    let notice_count = inputs.scale_count(560_000);
    harness.edit_settings("calls_per_minute = 1000000\n", NO_CONTACTS);
    // In count-only mode a lookup does not scan the list, which would take CPU time from the senders.
    let responsys = Responsys::start(Options { count_only: true, ..harness.options() })?;
    harness.edit_settings(&harness.responsys.url(), &responsys.url());
    harness.responsys = responsys;
    harness.responsys.keep_calls();
    let fault_rule = FaultRule::new(Endpoint::TRIGGERS, FaultResponse::GatewayError(503));
    let rule_id = harness.responsys.fault_rules().add(fault_rule.with_probability(failure_rate, inputs.seed));
    harness.lookup("Priority", "NotificationType,Priority\nOUT-START,L\nOUT-UPDATE,L\nOUT-RESTORED,L\n");
    let storm = Storm::new(notice_count, harness.now()).with_seed(inputs.seed).with_templates(10);
    storm.prepare(&harness.ccb, &harness.responsys);
    harness.nms.insert_all(storm.rows())?;
    while harness.nms.count('N')? > 0 || harness.platform().queues.depth("link").await?.visible > 0 {
        tokio::join!(harness.run("nms-upload"), harness.run("link-channels"));
    }

    let (started, run_handle, mut workers) = (harness.now(), RunHandle::default(), JoinSet::new());
    for (name, count) in [("responsys-send", SENDER_COUNT), ("watchdog", 1)] {
        (0..count).for_each(|_| drop(workers.spawn(run_worker(&harness, name, run_handle.clone()))));
    }
    let (clock, mut urgent_notices) = (&harness.platform().clock, Vec::new());
    for number in 0..URGENT_NOTICE_COUNT {
        clock.sleep(Duration::from_secs(5)).await;
        let (account, campaign) = (format!("URGENT{number}"), format!("Urgent_{number}"));
        harness.customer(&account, [Contact::email(&format!("urgent{number}@example.com"), &campaign)]);
        harness.nms.insert(Outage::new("SHUTOFF").customer(&account, "1 Quay Street"))?;
        harness.run("nms-upload").await;
        urgent_notices.push((
            campaign,
            harness.now(),
            notice_count.saturating_sub(harness.responsys.counts().messages),
        ));
        harness.run("link-channels").await;
    }
    let expected_count = notice_count + URGENT_NOTICE_COUNT;
    while harness.responsys.counts().messages < expected_count && harness.now() < started + STORM_TIMEOUT {
        workers.try_join_next().transpose()?.transpose()?;
        clock.sleep(Duration::from_secs(1)).await;
    }
    run_handle.stop();
    workers.join_all().await.into_iter().collect::<Result<()>>()?;

    let (counts, calls) = (harness.responsys.counts(), harness.responsys.calls());
    let is_complete = (counts.messages, counts.duplicates, counts.throttled_calls) == (expected_count, 0, 0);
    ensure!(is_complete, "Responsys counts {counts:?}, expected {expected_count} messages, none repeated or throttled");
    let floor_minutes = notice_count as f64 / MAX_MESSAGES_PER_MINUTE;
    let (call_count, failed_call_count) = (calls.len(), harness.responsys.fault_rules().match_count(rule_id));
    let call_size = calls.iter().map(|call| call.size).sum::<usize>() as f64 / call_count as f64;
    println!(
        "quota: {notice_count} notices, floor {floor_minutes:.1} minutes; {call_count} calls of {call_size:.1} recipients, \
         {failed_call_count} failed, none throttled; {} lookups",
        counts.lookups
    );
    for percent in [95, 100] {
        let reached_at = find_time_of_message(&calls, expected_count * percent / 100)?;
        let minutes = started.duration_until(reached_at).as_secs_f64() / 60.0;
        print!("quota: {percent}% sent in {minutes:.1} minutes, {:.2} times the floor", minutes / floor_minutes);
        if failure_rate > 0.0 {
            print!(", or {:.2} times plus twice lookup_delay", (minutes - 2.0 * LOOKUP_DELAY_MINUTES) / floor_minutes);
        }
        println!();
    }
    for (campaign, queued_at, backlog) in urgent_notices {
        let call = calls.iter().find(|call| call.campaign == campaign && call.accepted > 0);
        let seconds = queued_at.duration_until(call.context("an urgent notice was not sent")?.at).as_secs_f64();
        println!("quota: an urgent notice behind {backlog} was sent in {seconds:.1} s");
    }
    Ok(())
}

/// Returns the time of the call that brought the number of sent messages to `message_count`.
fn find_time_of_message(calls: &[Call], message_count: u64) -> Result<Timestamp> {
    let mut sent_count = 0;
    let call = calls.iter().find(|call| {
        sent_count += call.accepted as u64;
        sent_count >= message_count
    });
    Ok(call.with_context(|| format!("fewer than {message_count} messages were sent"))?.at)
}

/// Runs one worker, which shares only the platform with the others, and is invoked again whenever it ends.
fn run_worker(harness: &TestHarness, name: &str, run_handle: RunHandle) -> impl Future<Output = Result<()>> + use<> {
    let (function, site) = (Function::new(spec(name), &harness.site.config), harness.site.clone());
    // On AWS the watchdog runs once a minute.
    let interval = Duration::from_secs(if name == "watchdog" { 60 } else { 1 });
    async move {
        while !run_handle.is_stopped() {
            let deadline = site.platform.clock.now() + INVOCATION_TIMEOUT;
            let invocation = Invocation { deadline, ..site.invocation(&run_handle) };
            let report = function.invoke(&site.platform, Trigger::default(), invocation).await;
            if report.ending == RunStatus::Failed {
                eprintln!("quota: an invocation failed: {}", report.error.unwrap_or_default());
            }
            site.platform.clock.sleep(interval).await;
        }
        Ok(())
    }
}
