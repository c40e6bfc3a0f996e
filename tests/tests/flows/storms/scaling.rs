//! Many records that share one address or id.

use tieline_sandbox::Gate;
use tieline_sandbox::responsys::Fault;
use tieline_shared::runtime::RunHandle;
use tieline_tests::chaos::{Chaos, PlatformFault};
use tieline_tests::harness::{http_event, spec};

use super::*;

/// Invokes `function` once, and returns the number of platform calls that it made.
async fn count_platform_calls(harness: &TestHarness, function: &str, event: Value) -> usize {
    let chaos = Chaos::new(harness.platform(), |_| PlatformFault::Pass);
    assert_eq!(harness.invoke_on(&chaos.platform(), function, event).await.error, None);
    chaos.calls()
}

#[tokio::test]
async fn a_backlog_for_one_address_does_not_delay_other_customers() {
    let (mut harness, gate, run_handle) = (build_harness(), Gate::new(), RunHandle::default());
    harness.set("responsys.RESP1", "timeout = '2m'");
    // More deliveries than a sender buffers, each of which must wait for the one before it.
    harness.nms.insert_all((0..5200).map(|index| build_outage(0, [START, RESTORED][index % 2]))).unwrap();
    for customers in [0..0, 1..11] {
        insert_outages(&harness, customers, START);
        harness.run("nms-upload").await;
        harness.run("link-channels").await;
    }
    harness.responsys.queue_faults([Fault::Hold(gate.clone())]);
    let (_, were_sent) = tokio::join!(harness.site.invoke(spec(SENDER), json!({}), &run_handle), async {
        let were_sent = wait_until(|| get_recipients(&harness).ends_with(&Vec::from_iter(1..11))).await;
        run_handle.stop();
        gate.release();
        were_sent
    });
    assert!(were_sent, "customers 1 to 10 waited for the call to customer 0");
}

#[tokio::test]
async fn bounces_from_a_shared_address_take_a_linear_number_of_platform_calls() {
    const BOUNCE_COUNT: usize = 100;
    let mut harness = build_harness();
    harness.set("ced", "email_patterns = 'BOUNCE'");
    set_contacts(&harness, |_, notification_type| Contact::email("landlord@example.com", notification_type));
    insert_outages(&harness, 0..BOUNCE_COUNT, START);
    harness.settle().await;
    let events = harness.responsys.events(Channel::Email).into_iter().map(|event| event.at(harness.now()));
    put_export(&harness, EventType::Bounce, events.collect()).await;
    harness.run("ced-dispatch").await;
    let call_count = count_platform_calls(&harness, "customer-contact", json!({})).await;
    assert_eq!(harness.ccb.contacts().iter().filter(|contact| contact.status == "C1BN").count(), BOUNCE_COUNT);
    assert!(call_count < 5 * BOUNCE_COUNT, "{call_count} platform calls");
}

#[tokio::test]
async fn a_push_of_messages_with_one_id_is_stored_in_a_few_batches() {
    let harness = build_harness();
    let messages = Value::from_iter((0..300).map(|_| build_source_json(0, START, "NMS", 31, &[])));
    let call_count = count_platform_calls(&harness, "nms-upload", http_event("", &messages.to_string())).await;
    harness.settle().await;
    assert_all_sent_once(&harness, 1).await;
    assert!(call_count < 100, "{call_count} platform calls");
}

#[tokio::test]
async fn a_push_of_conflicting_messages_with_one_id_is_stored_in_a_few_batches() {
    let harness = build_harness();
    let build_message = |index: usize| build_source_json(0, START, "NMS", 31, &[("CAUSE", &index.to_string())]);
    let event = http_event("", &Value::from_iter((0..300).map(build_message)).to_string());
    let call_count = count_platform_calls(&harness, "nms-upload", event).await;
    harness.settle().await;
    assert_all_sent_once(&harness, 1).await;
    assert_eq!(harness.format_counts("link-channels").await, "300 in: 1 done, 299 parked:conflict");
    assert!(call_count < 100, "{call_count} platform calls");
}
