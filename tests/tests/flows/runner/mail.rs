//! Mail to operators.

use tieline_sandbox::OutageMode;
use tieline_shared::runtime::alerts::QUIET_PERIOD;

use super::*;

async fn fail_once(harness: &TestHarness) -> Vec<String> {
    harness.responsys.server().start_outage(OutageMode::ConnectionRefused).unwrap();
    feed(harness, &outages(harness, 0..1)).await;
    harness.run(SENDER).await;
    harness.mail().await
}

#[tokio::test]
async fn an_error_is_mailed_to_the_listed_operators_with_the_instances_label() {
    let mut harness = TestHarness::default();
    harness.lookup("Email_ID", "Recipient,Email_ID\nfrom,hub@example.com\nto,\"one@example.com,two@example.com\"\n");
    harness.lookup("DeliveryInstance", "Intg_DeliveryInstanceId,ResponsysId\nRESP1,Northern\n");
    let [letter] = &fail_once(&harness).await[..] else { panic!("there should be one mail") };
    for part in ["From: hub@example.com", "To: one@example.com, two@example.com", "Responsys RESP1 (Northern)"] {
        assert!(letter.contains(part), "{letter}");
    }
}

#[tokio::test]
async fn the_flag_turns_mail_off() {
    let mut harness = TestHarness::default();
    harness.lookup("ConfigProps", "PropertyName,Value\nemail.flag,false\n");
    assert_eq!(fail_once(&harness).await, [""; 0]);
}

#[tokio::test]
async fn thousands_of_errors_make_one_mail_and_then_one_digest_without_contact_details() {
    let harness = TestHarness::default();
    for customers in [0..1, 1..501, 501..1001, 1001..2001] {
        let mut deliveries = outages(&harness, customers);
        deliveries.iter_mut().for_each(|delivery| delivery.contact.value += "..");
        feed(&harness, &deliveries).await;
        harness.drain().await;
    }
    assert_eq!(harness.mail().await.len(), 1);
    harness.advance_clock_and_drain(QUIET_PERIOD).await;
    harness.advance_clock_and_drain(QUIET_PERIOD).await;
    let [_, digest] = &harness.mail().await[..] else { panic!("there should be two mails") };
    assert!(digest.contains("2000 x parked:bad-address") && digest.len() < 2000, "{digest}");
    assert!(!digest.contains("customer"), "{digest}");
}

#[tokio::test]
async fn a_digest_is_mailed_whichever_call_its_sender_dies_after() {
    for call in 0.. {
        let harness = TestHarness::default();
        for customers in [0..1, 1..8] {
            let mut deliveries = outages(&harness, customers);
            deliveries.iter_mut().for_each(|delivery| delivery.contact.value += "..");
            feed(&harness, &deliveries).await;
            harness.run(SENDER).await;
        }
        harness.platform().clock.advance(QUIET_PERIOD);
        let chaos = Chaos::dying_after(harness.platform(), call);
        harness.invoke_on(&chaos.platform(), "watchdog", json!({})).await;
        let is_mailed = async || harness.mail().await.concat().contains("7 x parked:bad-address");
        if is_mailed().await {
            return assert!(call > 0);
        }
        harness.platform().clock.advance(QUIET_PERIOD);
        harness.run("watchdog").await;
        assert!(chaos.is_dead() && is_mailed().await, "call {call}");
    }
}
