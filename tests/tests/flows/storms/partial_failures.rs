//! Responsys fails for one channel, a share of calls, one recipient or one endpoint.

use clap::Parser;
use tieline_sandbox::responsys::BadTokenResponse;

use super::*;

/// Returns a site that has logged in and sent to customer 0, and has then been idle for `idle_time`.
async fn build_logged_in_harness(idle_time: Duration) -> TestHarness {
    let harness = build_harness();
    insert_and_drain(&harness, build_outage(0, START)).await;
    harness.advance_clock_and_drain(idle_time).await;
    harness
}

/// Returns a site whose trigger calls for 40 customers have failed for the last 5 minutes of the system clock.
async fn build_harness_after_outage() -> TestHarness {
    let harness = build_harness_at(jiff::Timestamp::now() - 5 * MINUTE);
    use_one_call_per_customer(&harness);
    harness.responsys.fault_rules().add(fail_triggers(FaultResponse::GatewayError(503)));
    insert_outages(&harness, 0..40, START);
    harness.drain().await;
    advance_in_steps(&harness, 20, 15 * SECOND).await;
    harness.responsys.clear_faults();
    harness
}

#[tokio::test]
async fn an_sms_outage_delays_no_email_and_loses_no_text() {
    let harness = build_harness();
    set_contacts(&harness, |customer, _| match customer % 2 {
        0 => Contact::email(&format_email(customer), &format!("Outage_{customer}")),
        _ => Contact::sms(&format!("+1202555{customer:04}"), &format!("Outage_{customer}")),
    });
    let fault_rules = harness.responsys.fault_rules();
    let rule_id = fault_rules.add(FaultRule::new([Endpoint::SmsTrigger], FaultResponse::GatewayError(503)));
    insert_outages(&harness, 0..160, START);
    harness.drain().await;
    let email_count = harness.responsys.counts().emails;
    advance_in_steps(&harness, 3, 10 * SECOND).await;
    fault_rules.clear();
    harness.settle().await;
    assert_all_sent_once(&harness, 160).await;
    assert_eq!(email_count, 80, "emails waited for the SMS outage");
    let failed_call_count = fault_rules.match_count(rule_id);
    assert!(failed_call_count <= 40, "the circuit breaker let {failed_call_count} of 80 SMS calls fail");
}

#[tokio::test]
async fn three_failed_calls_in_ten_neither_open_the_circuit_nor_lose_a_message() {
    let harness = build_harness();
    use_one_call_per_customer(&harness);
    harness.responsys.fault_rules().add(fail_triggers(FaultResponse::GatewayError(503)).with_probability(0.3, 7));
    insert_outages(&harness, 0..80, START);
    harness.drain().await;
    let first_pass_call_count = harness.responsys.counts().calls;
    harness.settle_within(2 * HOUR).await;
    assert_all_sent_once(&harness, 80).await;
    assert_eq!(first_pass_call_count, 80, "the circuit opened");
}

#[tokio::test]
async fn a_maintenance_page_fails_the_probe_so_nothing_becomes_unknown() {
    let harness = build_logged_in_harness(10 * MINUTE).await;
    send_with_fault(&harness, 1..100, FaultRule::new(Endpoint::ALL, FaultResponse::WebPage)).await;
    assert_eq!(harness.format_counts(SENDER).await, "100 in: 1 done, 99 waiting");
    harness.settle().await;
    assert_all_sent_once(&harness, 100).await;
}

#[tokio::test]
async fn a_500_for_a_revoked_token_leads_to_a_new_login() {
    for idle_time in [Duration::ZERO, 10 * MINUTE] {
        let harness = build_logged_in_harness(idle_time).await;
        harness.responsys.set_bad_token_response(BadTokenResponse::ServerError);
        harness.responsys.revoke_tokens();
        insert_outages(&harness, 1..10, START);
        harness.settle_within(10 * MINUTE).await;
        assert_all_sent_once(&harness, 10).await;
    }
}

#[tokio::test]
async fn a_moved_endpoint_leads_to_a_new_login() {
    let harness = build_logged_in_harness(10 * MINUTE).await;
    harness.responsys.move_endpoint();
    insert_outages(&harness, 1..10, START);
    harness.settle_within(MINUTE).await;
    assert_all_sent_once(&harness, 10).await;
}

#[tokio::test]
async fn an_endpoint_that_moves_in_mid_storm_leaves_only_its_failed_call_unknown() {
    let harness = build_logged_in_harness(Duration::ZERO).await;
    harness.responsys.move_endpoint();
    insert_and_drain(&harness, build_outage(9, START)).await;
    insert_outages(&harness, 1..9, START);
    harness.settle_within(MINUTE).await;
    assert!(get_recipients(&harness).starts_with(&Vec::from_iter(0..9)), "{}", harness.format_counts(SENDER).await);
    // Only the old endpoint could show that the call never ran.
    advance_in_steps(&harness, 3, 20 * MINUTE).await;
    assert_eq!(harness.format_counts(SENDER).await, "10 in: 9 done, 1 unknown");
    assert_eq!(harness.list_parked(SENDER, ParkedStore::Unknown).await.len(), 1);
}

#[tokio::test]
async fn sending_is_at_full_speed_within_30_seconds_of_an_outage() {
    let harness = build_harness_after_outage().await;
    insert_outages(&harness, 40..60, START);
    harness.drain().await;
    advance_in_steps(&harness, 6, 5 * SECOND).await;
    // Deliveries of the last failed calls still await their lookup, and count as `unknown`.
    assert_eq!(harness.counts(SENDER).await.waiting(), 0, "{}", harness.format_counts(SENDER).await);
    harness.settle().await;
    assert_all_sent_once(&harness, 60).await;
}

#[tokio::test]
async fn the_resume_command_retries_without_waiting_for_the_circuit_breaker() {
    let harness = build_harness_after_outage().await;
    let arguments = ["tieline", "-C", harness.folder().to_str().unwrap(), "resume", SENDER];
    tieline::Cli::parse_from(arguments).execute().await.unwrap();
    harness.drain().await;
    // The deliveries for the next probe are in a delayed queue message, which cannot be recalled.
    let counts = harness.counts(SENDER).await;
    assert!(counts.done() > 0 && counts.waiting() <= 10, "{counts:?}");
}

/// Asserts that, of 200 recipients in one call, only the one that causes `response` is unsent after `timeout`.
async fn assert_poison_recipient_is_isolated(response: FaultResponse, timeout: Duration) {
    let harness = build_harness();
    harness.responsys.fault_rules().add(fail_triggers(response).for_recipient(&format_email(120)));
    insert_outages(&harness, 0..200, START);
    harness.settle_within(timeout).await;
    let recipients = get_recipients(&harness);
    assert!(recipients.into_iter().eq((0..120).chain(121..200)), "{}", harness.format_counts(SENDER).await);
    harness.settle_within(3 * HOUR).await;
    let counts = harness.counts(SENDER).await;
    assert_eq!((counts.done(), counts.parked()), (199, 1), "{counts:?}");
}

#[tokio::test]
async fn a_recipient_that_a_gateway_refuses_is_parked_and_the_others_go_at_once() {
    assert_poison_recipient_is_isolated(FaultResponse::GatewayError(400), MINUTE).await;
}

#[tokio::test]
async fn a_recipient_that_causes_a_502_is_parked_and_the_others_go() {
    assert_poison_recipient_is_isolated(FaultResponse::GatewayError(502), HOUR).await;
}
