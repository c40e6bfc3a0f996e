//! CCB fails in part: for one account, for a share of calls, or with a status 200 that proves nothing.

use std::time::{Duration, Instant};

use tieline_sandbox::FaultResponse::{self, ApiError, EmptyBody, GatewayError, Hang, Reset, WebPage};
use tieline_sandbox::FaultRule;
use tieline_sandbox::ccb::{Endpoint, InvalidUnicode, PreferenceField};
use tieline_sandbox::responsys::UnsubscribeExport;
use tieline_tests::harness::TestHarness;

use crate::contacts::{CHILD, Pair, id};
use crate::link_channels::{account, outage, told, town};
use crate::unsubscribe::row;

const LINK: &str = "link-channels";
const UNSUBSCRIBE: &str = "unsubscribe";
const MINUTE: Duration = Duration::from_mins(1);
const POISON_RESPONSES: [FaultResponse; 5] = [GatewayError(502), GatewayError(504), GatewayError(403), Reset, WebPage];

async fn queue_notices(harness: &TestHarness, notice_count: usize) {
    harness.nms.insert_all((1..=notice_count).map(outage)).unwrap();
    harness.run("nms-upload").await;
}

async fn put_unsubscribes(harness: &TestHarness, row_count: usize) {
    let export = UnsubscribeExport::encoded().text((1..=row_count).map(row)).unwrap();
    harness.put("inbox/unsubscribe/Unsubscribe.csv", export).await;
}

fn fail_calls(harness: &TestHarness, endpoints: &[Endpoint], response: FaultResponse) {
    harness.ccb.fault_rules().add(FaultRule::new(endpoints.to_vec(), response));
}

fn fail_calls_for(harness: &TestHarness, record_id: &str, response: FaultResponse) {
    harness.ccb.fault_rules().add(FaultRule::new(Endpoint::ALL, response).for_account(record_id));
}

#[tokio::test]
async fn an_account_that_fails_every_preference_call_is_parked_and_the_others_are_linked_in_the_first_run() {
    for response in POISON_RESPONSES {
        let harness = town();
        queue_notices(&harness, 60).await;
        fail_calls_for(&harness, &account(7), response);
        harness.run(LINK).await;
        assert_eq!(harness.counts(LINK).await.done(), 59, "{response:?}");
        harness.settle().await;
        assert_eq!(harness.format_counts(LINK).await, "60 in: 59 done, 1 parked:ccb-error", "{response:?}");
    }
}

#[tokio::test]
async fn the_others_do_not_wait_for_the_timeout_of_an_account_that_hangs() {
    let harness = town();
    queue_notices(&harness, 200).await;
    fail_calls_for(&harness, &account(7), Hang);
    let started = Instant::now();
    harness.run(LINK).await;
    assert_eq!(harness.counts(LINK).await.done(), 199);
    assert!(started.elapsed() < Duration::from_secs(30), "{:?}", started.elapsed());
}

#[tokio::test]
async fn a_row_that_fails_every_call_is_parked_alone() {
    for response in POISON_RESPONSES.into_iter().chain([Hang]) {
        let mut harness = town();
        harness.set("ccb", if response == Hang { "timeout = \"1s\"" } else { "" });
        fail_calls_for(&harness, &account(3), response);
        fail_calls_for(&harness, &id(3), response);
        put_unsubscribes(&harness, 10).await;
        Pair::sent(0..10).apply(&harness).await;
        for flow in [UNSUBSCRIBE, CHILD] {
            assert_eq!(harness.format_counts(flow).await, "10 in: 9 done, 1 parked:ccb-refused", "{flow} {response:?}");
        }
    }
}

#[tokio::test]
async fn three_random_failures_in_ten_park_nothing() {
    let mut harness = town();
    harness.set("ccb", "accounts_per_call = 10");
    harness.ccb.fault_rules().add(FaultRule::new(Endpoint::ALL, GatewayError(504)).with_probability(0.3, 1));
    queue_notices(&harness, 100).await;
    harness.run(LINK).await;
    put_unsubscribes(&harness, 100).await;
    Pair::sent(0..100).put(&harness).await;
    for _ in 0..10 {
        harness.advance_clock_and_drain(MINUTE).await;
    }
    for flow in [LINK, UNSUBSCRIBE, CHILD] {
        let counts = harness.counts(flow).await;
        assert_eq!((counts.received >= 100, counts.parked(), counts.waiting()), (true, 0, 0), "{flow}");
    }
}

#[tokio::test]
async fn an_unsubscribe_without_evidence_waits_and_its_opt_out_holds() {
    for response in [EmptyBody, ApiError(200), GatewayError(200)] {
        let harness = town();
        fail_calls(&harness, &[Endpoint::Unsubscribes], response);
        put_unsubscribes(&harness, 5).await;
        harness.run(UNSUBSCRIBE).await;
        assert_eq!(harness.format_counts(UNSUBSCRIBE).await, "5 in: 5 waiting", "{response:?}");
        queue_notices(&harness, 5).await;
        harness.drain().await;
        assert!(told(&harness).is_empty());
        harness.ccb.clear_faults();
        harness.run(UNSUBSCRIBE).await;
        assert_eq!((harness.counts(UNSUBSCRIBE).await.done(), harness.ccb.unsubscribe_counts().done), (5, 5));
    }
}

#[tokio::test]
async fn an_empty_response_counts_if_the_preferences_or_the_probe_confirm_it() {
    let harness = town();
    let rule = FaultRule::new([Endpoint::Unsubscribes, Endpoint::Contacts], EmptyBody).after_effect();
    harness.ccb.fault_rules().add(rule);
    put_unsubscribes(&harness, 5).await;
    Pair::sent(0..5).apply(&harness).await;
    for flow in [UNSUBSCRIBE, CHILD] {
        assert_eq!(harness.format_counts(flow).await, "5 in: 5 done", "{flow}");
    }
}

#[tokio::test]
async fn a_contact_without_evidence_waits() {
    let contacts = &[Endpoint::Contacts][..];
    for (endpoints, response) in [
        (&Endpoint::ALL[..], EmptyBody),
        (contacts, ApiError(200)),
        (contacts, GatewayError(200)),
        (contacts, GatewayError(400)),
        (contacts, WebPage),
    ] {
        let harness = town();
        fail_calls(&harness, endpoints, response);
        Pair::sent(0..5).apply(&harness).await;
        assert_eq!(harness.format_counts(CHILD).await, "5 in: 5 waiting", "{response:?}");
        harness.ccb.clear_faults();
        harness.advance_clock_and_drain(MINUTE).await;
        assert_eq!(harness.ccb.contacts().len(), 5);
    }
}

#[tokio::test]
async fn empty_preference_responses_fail_the_probe_and_park_nothing() {
    let harness = town();
    queue_notices(&harness, 3).await;
    fail_calls(&harness, &Endpoint::ALL, EmptyBody);
    harness.settle_within(20 * MINUTE).await;
    assert_eq!(harness.format_counts(LINK).await, "3 in: 3 waiting");
    let report = harness.invoke(LINK, serde_json::json!({ "probe": true })).await;
    assert!(serde_json::to_string(&report.probes).unwrap().contains("unavailable"));
    harness.ccb.clear_faults();
    harness.settle().await;
    assert_eq!(told(&harness).len(), 3);
}

#[tokio::test]
async fn invalid_unicode_in_one_name_stops_no_notice() {
    for kind in [InvalidUnicode::LoneSurrogate, InvalidUnicode::InvalidUtf8] {
        let harness = town();
        harness.ccb.inject_invalid_unicode(&account(2), PreferenceField::LastName, kind);
        queue_notices(&harness, 3).await;
        harness.drain().await;
        assert_eq!(told(&harness).len(), 3, "{kind:?}");
    }
}
