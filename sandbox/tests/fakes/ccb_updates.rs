//! Customer contacts and unsubscribes.

use serde_json::{Value, json};
use tieline_sandbox::{
    Ccb, Options, OutageMode, PASSWORD, USER,
    ccb::{Account, Contact, ContactCounts, Endpoint, Fault, UnsubscribeCounts, Unsubscribed},
};

use crate::{RequestBuilder, answer, ask, ccb_with_accounts, client, column, questions};

fn with(mut body: Value, field: &str, value: impl Into<Value>) -> Value {
    body[field] = value.into();
    body
}

fn contact(id: &str, status: &str) -> Value {
    json!({"externalCCId": id, "status": status, "eventCapturedDateTime": "2026-02-03T04:05:06-05:00"})
}

fn put(ccb: &Ccb, id: &str, body: &Value) -> RequestBuilder {
    let url = format!("{}/rest/apis/customer/v-model/customerContact/{id}", ccb.url());
    client().put(url).basic_auth(USER, Some(PASSWORD)).json(body)
}

async fn put_status(ccb: &Ccb, id: &str, status: &str) -> u16 {
    answer(put(ccb, id, &contact(id, status))).await.0
}

fn opt_out() -> Value {
    let kit = Contact::email("kit@example.com", "Lights");
    json!({"accountId": "01", "contactId": kit.contact_id, "notificationPreferenceId": kit.preference_id,
        "deliveryChannel": "EMAI", "deliveryValue": "Kit@example.com", "notificationType": "OUT-START"})
}

fn post(ccb: &Ccb, body: &Value) -> RequestBuilder {
    let url = format!("{}/rest/apis/customer/v-model/C1UnsubscribeNotifications/", ccb.url());
    client().post(url).basic_auth(USER, Some(PASSWORD)).json(body)
}

async fn statuses_of_all_services(ccb: &Ccb) -> [u16; 3] {
    [ask(ccb, &questions(&["01"])).await.0, put_status(ccb, "a", "C1ST").await, answer(post(ccb, &opt_out())).await.0]
}

#[tokio::test]
async fn a_second_put_updates_the_contact_and_keeps_its_other_fields() {
    let ccb = ccb_with_accounts();
    let ids = json!([{"identifierType": "C1NS", "externalRefId": "77"}]);
    let first = with(with(contact("a/b c", "C1PN"), "origin", "NMS "), "customerContactIdentifier", ids);
    for body in [first, contact("a/b c", "C1ST")] {
        assert_eq!(answer(put(&ccb, "a%2Fb%20c", &body)).await.0, 200);
    }
    let [stored] = &ccb.contacts()[..] else { panic!("there should be one contact") };
    assert_eq!((&*stored.status, &*stored.origin, stored.identifier("C1NS")), ("C1ST", "NMS ", Some("77")));
    assert_eq!(ccb.contact_puts().iter().map(|put| &*put.origin).collect::<Vec<_>>(), ["NMS ", ""]);
}

#[tokio::test]
async fn an_invalid_contact_is_refused_and_leaves_nothing() {
    let ccb = ccb_with_accounts();
    for (field, value) in [
        ("externalCCId", "b"),
        ("personId", "01234567890"),
        ("reason", &"x".repeat(501)),
        ("colour", "red"),
        ("origin", "CRM"),
        ("deliveryChannel", "email"),
        ("status", "OPENED"),
        ("status", ""),
        ("eventCapturedDateTime", "2026-02-03T04:05:06"),
        ("eventCapturedDateTime", "2026-02-03 04:05:06Z"),
    ] {
        let (status, reply) = answer(put(&ccb, "a", &with(contact("a", "C1ST"), field, value))).await;
        assert_eq!(status, 400, "{field}");
        assert!(reply["problemDetailDocument"]["title"].as_str().unwrap().contains(field), "{reply}");
    }
    assert_eq!(ccb.contacts(), []);
    assert_eq!(ccb.contact_calls().iter().map(|call| call.status).collect::<Vec<_>>(), [400; 10]);
    ccb.set_contact_statuses(["OPENED"]);
    assert_eq!((put_status(&ccb, "a", "OPENED").await, put_status(&ccb, "a", "C1ST").await), (200, 400));
}

#[tokio::test]
async fn a_held_put_is_overtaken_and_then_overwrites_the_newer_status() {
    let ccb = ccb_with_accounts();
    let gate = ccb.block_contact_call("a", "C1PN");
    let held = tokio::spawn(answer(put(&ccb, "a", &contact("a", "C1PN"))));
    gate.wait_until_reached().await;
    assert_eq!(put_status(&ccb, "a", "C1ST").await, 200);
    gate.release();
    assert_eq!(held.await.unwrap().0, 200);
    assert_eq!(ccb.contact_puts().iter().map(|put| &*put.status).collect::<Vec<_>>(), ["C1ST", "C1PN"]);
    assert_eq!(ccb.contact("a").unwrap().status, "C1PN");
}

#[tokio::test]
async fn only_counting_still_notices_a_repeated_status() {
    let ccb = Ccb::start(Options { count_only: true, ..Options::default() }).unwrap();
    for (id, status) in [("a", "C1PN"), ("a", "C1ST"), ("b", "C1ST"), ("a", "C1ST"), ("a", "LOST")] {
        put_status(&ccb, id, status).await;
    }
    assert_eq!(ccb.contact_counts(), ContactCounts { calls: 5, puts: 4, repeats: 1 });
    assert!(ccb.contacts().is_empty() && ccb.contact_puts().is_empty() && ccb.contact_calls().is_empty());
}

#[tokio::test]
async fn unsubscribing_stops_one_preference_for_one_type_until_resubscribed() {
    let ccb = ccb_with_accounts();
    let [kit, ash] = ["kit@example.com", "ash@example.com"].map(|address| Contact::email(address, "Lights"));
    ccb.set_account("01", Account::new([kit.clone(), ash.clone()]));
    let number = async |body| answer(post(&ccb, &body)).await.1["messageNumber"].clone();
    let offered = async || {
        let reply = ask(&ccb, &questions(&["01"])).await.1;
        column(&reply["accounts"][0]["notificationPreferences"], "notificationPreferenceId")
    };
    assert_eq!(number(with(opt_out(), "deliveryValue", "ash@example.com")).await, 11076);
    assert_eq!(number(with(opt_out(), "accountId", "09")).await, 11076);
    assert_eq!(answer(post(&ccb, &json!({"accountId": "01", "notificationType": "OUT-START"}))).await.0, 400);
    assert_eq!([number(opt_out()).await, number(opt_out()).await], [11072, 11071]);
    assert_eq!(offered().await, json!([ash.preference_id]));
    assert!(!ccb.is_subscribed("01", &kit, "OUT-START") && ccb.is_subscribed("01", &kit, "BILL-READY"));
    ccb.resubscribe("01", "OUT-START");
    assert_eq!(offered().await, json!([kit.preference_id, ash.preference_id]));
    assert_eq!(ccb.unsubscribe_counts(), UnsubscribeCounts { calls: 5, done: 1, before: 1, no_match: 2 });
}

#[tokio::test]
async fn faults_strike_one_service_or_all_three() {
    let ccb = ccb_with_accounts();
    ccb.queue_faults_for(Endpoint::Unsubscribes, [Fault::Status(404)]);
    ccb.set_persistent_fault_for(Endpoint::Contacts, Fault::Status(500));
    assert_eq!(statuses_of_all_services(&ccb).await, [200, 500, 404]);
    assert_eq!(statuses_of_all_services(&ccb).await, [200, 500, 200]);
    ccb.clear_faults();
    ccb.set_persistent_fault(Fault::Status(502));
    assert_eq!(statuses_of_all_services(&ccb).await, [502; 3]);
    ccb.clear_faults();
    ccb.fail_calls_with_id(Endpoint::Contacts, "a", 400);
    ccb.fail_calls_with_id(Endpoint::Unsubscribes, "01", 404);
    assert_eq!(statuses_of_all_services(&ccb).await, [200, 400, 404]);
    ccb.fail_calls_with_id(Endpoint::Contacts, "01", 500);
    assert_eq!(answer(put(&ccb, "b", &with(contact("b", "C1ST"), "accountId", "01"))).await.0, 500);
    assert_eq!(put_status(&ccb, "b", "C1ST").await, 200);
    ccb.server().start_outage(OutageMode::Unavailable).unwrap();
    assert_eq!(statuses_of_all_services(&ccb).await, [503; 3]);
}

#[tokio::test]
async fn a_call_whose_reply_is_dropped_has_taken_effect() {
    let ccb = ccb_with_accounts();
    ccb.queue_faults([Fault::ApplyThenDrop; 2]);
    assert!(put(&ccb, "a", &contact("a", "C1ST")).send().await.is_err());
    assert!(post(&ccb, &opt_out()).send().await.is_err());
    assert_eq!(statuses_of_all_services(&ccb).await, [200; 3]);
    assert_eq!(ccb.contact_counts(), ContactCounts { calls: 2, puts: 2, repeats: 1 });
    let outcomes: Vec<_> = ccb.unsubscribe_calls().iter().map(|call| call.outcome).collect();
    assert_eq!(outcomes, [Ok(Unsubscribed::Done), Ok(Unsubscribed::Before)]);
}
