//! Trigger calls whose response does not show whether they ran.

use tieline_sandbox::responsys::NoMatchResponse;

use super::*;

const GATEWAY_TIMEOUT: FaultResponse = FaultResponse::GatewayError(504);

const INCONCLUSIVE_RESPONSES: [FaultResponse; 7] = [
    FaultResponse::GatewayError(500),
    FaultResponse::GatewayError(502),
    GATEWAY_TIMEOUT,
    FaultResponse::ApiErrorWithCode(500, "UNEXPECTED_EXCEPTION"),
    FaultResponse::Reset,
    FaultResponse::WebPage,
    FaultResponse::EmptyBody,
];

fn fail_lookups(harness: &TestHarness, response: FaultResponse) {
    harness.responsys.fault_rules().add(FaultRule::new([Endpoint::Lookup], response));
}

/// Asserts that `0..5` are counted and listed as `unknown`, and that Responsys sent `message_count` messages.
async fn assert_five_are_unknown(harness: &TestHarness, message_count: u64) {
    assert_eq!(harness.responsys.counts().messages, message_count);
    assert_eq!(harness.format_counts(SENDER).await, "5 in: 5 unknown");
    assert_eq!(harness.list_parked(SENDER, ParkedStore::Unknown).await.len(), 5);
}

#[tokio::test]
async fn a_call_that_never_ran_is_resent_after_lookup_delay() {
    for response in INCONCLUSIVE_RESPONSES {
        let harness = build_harness();
        send_with_fault(&harness, 0..5, fail_triggers(response)).await;
        harness.advance_clock_and_drain(2 * MINUTE).await;
        assert_eq!(harness.format_counts(SENDER).await, "5 in: 5 unknown", "{response:?}");
        harness.settle_within(3 * MINUTE).await;
        assert_all_sent_once(&harness, 5).await;
    }
}

#[tokio::test]
async fn a_call_that_timed_out_and_never_ran_is_resent() {
    let mut harness = build_harness();
    harness.set("responsys.RESP1", "timeout = '2s'");
    send_with_fault(&harness, 0..5, fail_triggers(FaultResponse::Hang)).await;
    harness.settle().await;
    assert_all_sent_once(&harness, 5).await;
}

#[tokio::test]
async fn a_call_that_ran_is_not_resent_and_stays_unknown_until_its_export() {
    for response in INCONCLUSIVE_RESPONSES {
        let harness = build_harness();
        send_with_fault(&harness, 0..5, fail_triggers(response).after_effect()).await;
        harness.settle().await;
        assert_five_are_unknown(&harness, 5).await;
        put_export(&harness, EventType::Sent, harness.responsys.events(Channel::Email)).await;
        harness.settle().await;
        assert_all_sent_once(&harness, 5).await;
        assert!(harness.list_parked(SENDER, ParkedStore::Unknown).await.is_empty());
    }
}

#[tokio::test]
async fn the_lookup_reads_the_list_of_the_campaign() {
    let harness = build_harness();
    harness.responsys.set_campaign_list(START, "Storm List");
    send_with_fault(&harness, 0..5, fail_triggers(GATEWAY_TIMEOUT).after_effect()).await;
    send_with_fault(&harness, 5..8, fail_triggers(GATEWAY_TIMEOUT)).await;
    insert_and_drain(&harness, build_outage(8, ESTIMATE)).await;
    harness.settle().await;
    assert_eq!(get_recipients(&harness), Vec::from_iter(0..9));
}

#[tokio::test]
async fn a_newer_notice_waits_for_a_call_that_takes_effect_late() {
    let harness = build_harness();
    send_with_fault(&harness, 0..100, fail_triggers(GATEWAY_TIMEOUT).with_late_effect(MINUTE)).await;
    insert_outages(&harness, 0..101, RESTORED);
    harness.drain().await;
    assert_eq!(get_received_types(&harness, 100), [RESTORED], "a customer outside the failed call waited");
    harness.advance_clock_and_drain(MINUTE).await;
    harness.settle().await;
    for customer in 0..100 {
        assert_eq!(get_received_types(&harness, customer), [START, RESTORED], "customer {customer}");
    }
}

#[tokio::test]
async fn a_resend_never_follows_a_newer_notice() {
    let harness = build_harness();
    send_with_fault(&harness, 0..1, fail_triggers(GATEWAY_TIMEOUT)).await;
    insert_and_drain(&harness, build_outage(0, RESTORED)).await;
    harness.settle().await;
    let received = get_received_types(&harness, 0);
    assert!(received == [START, RESTORED] || received == [RESTORED], "{received:?}");
    let counts = harness.counts(SENDER).await;
    assert_eq!(counts.done() + counts.skipped(), 2, "{counts:?}");
}

#[tokio::test]
async fn a_notice_that_expires_before_its_lookup_is_not_resent() {
    let mut harness = build_harness();
    harness.set("notifications.types.OUT-START", "expires_after = '2m'");
    send_with_fault(&harness, 0..5, fail_triggers(GATEWAY_TIMEOUT)).await;
    harness.settle().await;
    assert_eq!(harness.format_counts(SENDER).await, "5 in: 5 skipped:expired");
    assert_eq!(harness.responsys.counts().messages, 0);
}

#[tokio::test]
async fn a_longer_lookup_delay_covers_a_later_effect() {
    let mut harness = build_harness();
    harness.set("responsys.RESP1", "lookup_delay = '10m'");
    send_with_fault(&harness, 0..5, fail_triggers(GATEWAY_TIMEOUT).with_late_effect(9 * MINUTE)).await;
    advance_in_steps(&harness, 12, MINUTE).await;
    assert_five_are_unknown(&harness, 5).await;
}

#[tokio::test]
async fn a_lagging_lookup_neither_repeats_nor_loses_a_message() {
    for no_match_response in [NoMatchResponse::NotFound, NoMatchResponse::EmptyRecords] {
        let harness = build_harness();
        harness.responsys.set_no_match_response(no_match_response);
        harness.responsys.set_lookup_lag(20 * MINUTE);
        // Lookups can read this profile, but it is older than the failed calls, so it is not a valid control.
        insert_and_drain(&harness, build_outage(0, START)).await;
        harness.advance_clock_and_drain(30 * MINUTE).await;
        send_with_fault(&harness, 1..5, fail_triggers(GATEWAY_TIMEOUT).after_effect()).await;
        send_with_fault(&harness, 5..8, fail_triggers(GATEWAY_TIMEOUT)).await;
        advance_in_steps(&harness, 6, 5 * MINUTE).await;
        assert_eq!(get_recipients(&harness), Vec::from_iter(0..8), "{no_match_response:?}");
        assert_eq!(harness.format_counts(SENDER).await, "8 in: 4 done, 4 unknown");
    }
}

#[tokio::test]
async fn a_control_from_before_a_late_effect_proves_nothing() {
    let harness = build_harness();
    harness.responsys.set_lookup_lag(2 * MINUTE);
    send_with_fault(&harness, 0..5, fail_triggers(GATEWAY_TIMEOUT).with_late_effect(2 * MINUTE)).await;
    harness.advance_clock_and_drain(10 * SECOND).await;
    // At `lookup_delay`, lookups can read this profile but not yet those of the earlier call.
    insert_and_drain(&harness, build_outage(5, START)).await;
    harness.settle().await;
    assert_eq!(get_recipients(&harness), Vec::from_iter(0..6));
}

#[tokio::test]
async fn no_call_is_resent_if_profiles_match_on_their_address() {
    let mut harness = build_harness();
    let properties = "PropertyName,Value\nresp.match.column,ADDRESS\nresp.update.on.match,NO_UPDATE\n";
    harness.lookup("ConfigProps", properties);
    insert_and_drain(&harness, build_outage(0, ESTIMATE)).await;
    // The profile keeps its first `CUSTOMER_ID_`, so a lookup cannot find this call although it ran.
    send_with_fault(&harness, 0..1, fail_triggers(GATEWAY_TIMEOUT).after_effect()).await;
    harness.settle().await;
    assert_eq!(get_received_types(&harness, 0), [ESTIMATE, START]);
}

#[tokio::test]
async fn a_failing_lookup_resends_nothing_until_it_recovers() {
    for response in [FaultResponse::GatewayError(503), FaultResponse::ApiError(404), FaultResponse::WebPage] {
        let harness = build_harness();
        fail_lookups(&harness, response);
        send_with_fault(&harness, 0..5, fail_triggers(GATEWAY_TIMEOUT)).await;
        advance_in_steps(&harness, 3, 3 * MINUTE).await;
        assert_eq!(harness.format_counts(SENDER).await, "5 in: 5 unknown", "{response:?}");
        assert_eq!(harness.responsys.counts().calls, 1);
        harness.responsys.clear_faults();
        harness.settle().await;
        assert_all_sent_once(&harness, 5).await;
    }
}

#[tokio::test]
async fn a_delivery_is_parked_after_18_lost_calls() {
    let harness = build_harness();
    harness.responsys.fault_rules().add(fail_triggers(GATEWAY_TIMEOUT));
    insert_outages(&harness, 0..1, START);
    harness.settle_within(6 * HOUR).await;
    assert_eq!(harness.format_counts(SENDER).await, "1 in: 1 parked:unsent");
    assert!((18..=19).contains(&harness.responsys.counts().calls), "{:?}", harness.responsys.counts());
    harness.responsys.clear_faults();
    harness.replay(SENDER).await;
    harness.settle().await;
    assert_all_sent_once(&harness, 1).await;
}

#[tokio::test]
async fn with_resend_after_lookup_off_only_a_replay_resends() {
    let mut harness = build_harness();
    harness.set("responsys.RESP1", "resend_after_lookup = false");
    send_with_fault(&harness, 0..5, fail_triggers(GATEWAY_TIMEOUT)).await;
    harness.settle().await;
    assert_five_are_unknown(&harness, 0).await;
    let records = harness.list_parked(SENDER, ParkedStore::Unknown).await;
    harness.invoke(SENDER, json!({ "replay": Vec::from_iter(records.iter().map(|record| &record.id)) })).await;
    harness.settle().await;
    assert_all_sent_once(&harness, 5).await;
}

#[tokio::test]
async fn resend_unknown_does_not_repeat_a_call_that_the_lookup_finds() {
    let mut harness = build_harness();
    harness.set("notifications.types.OUT-START", "resend_unknown = true");
    send_with_fault(&harness, 0..5, fail_triggers(GATEWAY_TIMEOUT).after_effect()).await;
    advance_in_steps(&harness, 6, HOUR).await;
    assert_five_are_unknown(&harness, 5).await;
}

#[tokio::test]
async fn resend_unknown_resends_only_after_the_lookup_fails_to_decide() {
    let mut harness = build_harness();
    harness.set("notifications.types.OUT-START", "resend_unknown = true");
    fail_lookups(&harness, FaultResponse::GatewayError(503));
    send_with_fault(&harness, 0..5, fail_triggers(GATEWAY_TIMEOUT)).await;
    harness.advance_clock_and_drain(2 * MINUTE).await;
    assert_eq!(harness.responsys.counts().calls, 1, "resent before lookup_delay");
    advance_in_steps(&harness, 4, 10 * MINUTE).await;
    assert!(harness.responsys.counts().lookups > 0);
    assert_all_sent_once(&harness, 5).await;
}
