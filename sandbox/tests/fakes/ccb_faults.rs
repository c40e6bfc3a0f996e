//! Fault rules, invalid Unicode and unsubscribe results of the fake CCB.

use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tieline_sandbox::{
    Ccb, FaultResponse, FaultRule, PASSWORD, USER,
    ccb::{Account, Contact, Endpoint, InvalidUnicode, PreferenceField},
};

use crate::{
    answer, ask, build_preference_call, ccb_with_accounts, client,
    fault_responses::{FAULT_RESPONSES, assert_fault_response},
    questions,
};

const TITLE_POINTER: &str = "/problemDetailDocument/title";

fn start_ccb() -> Ccb {
    let ccb = ccb_with_accounts();
    ccb.set_contact_statuses(["C1ST"]);
    ccb
}

fn build_call(ccb: &Ccb, endpoint: Endpoint, account_id: &str) -> RequestBuilder {
    let services_url = format!("{}/rest/apis/customer/v-model", ccb.url());
    let request = match endpoint {
        Endpoint::Preferences => build_preference_call(ccb, &questions(&["09", account_id])),
        Endpoint::Contacts => client().put(format!("{services_url}/customerContact/c1")).json(&json!({
            "externalCCId": "c1", "accountId": account_id, "status": "C1ST",
            "eventCapturedDateTime": "2026-02-03T04:05:06Z",
        })),
        Endpoint::Unsubscribes => client().post(format!("{services_url}/C1UnsubscribeNotifications/")).json(&json!({
            "accountId": account_id, "deliveryValue": "kit@example.com", "notificationType": "OUT-START",
        })),
    };
    request.basic_auth(USER, Some(PASSWORD))
}

async fn has_preference(ccb: &Ccb) -> bool {
    ask(ccb, &questions(&["01"])).await.1["accounts"][0]["notificationPreferences"].is_array()
}

#[tokio::test]
async fn every_fault_response_can_come_before_or_after_the_effect() {
    for response in FAULT_RESPONSES {
        let rule = FaultRule::new(Endpoint::ALL, response);
        for (rule, has_effect) in [(rule.clone(), false), (rule.after_effect(), true)] {
            let ccb = start_ccb();
            ccb.fault_rules().add(rule);
            for endpoint in Endpoint::ALL {
                assert_fault_response(build_call(&ccb, endpoint, "01"), response, TITLE_POINTER).await;
            }
            ccb.clear_faults();
            assert_eq!(has_preference(&ccb).await, !has_effect, "{response:?}");
            assert_eq!(ccb.contact("c1").is_some(), has_effect, "{response:?}");
            assert_eq!(ccb.unsubscribe_calls()[0].outcome.is_ok(), has_effect, "{response:?}");
        }
    }
}

#[tokio::test]
async fn rule_for_an_account_fails_only_its_endpoint_and_that_account() {
    for failing_endpoint in Endpoint::ALL {
        let ccb = start_ccb();
        ccb.fault_rules().add(FaultRule::new([failing_endpoint], FaultResponse::GatewayError(502)).for_account("01"));
        for endpoint in Endpoint::ALL {
            let expected_status = if endpoint == failing_endpoint { 502 } else { 200 };
            assert_eq!(answer(build_call(&ccb, endpoint, "01")).await.0, expected_status, "{endpoint:?}");
            assert_eq!(answer(build_call(&ccb, endpoint, "02")).await.0, 200, "{endpoint:?}");
        }
    }
}

#[tokio::test]
async fn rule_with_a_probability_fails_a_share_of_calls() {
    let ccb = start_ccb();
    let rule = FaultRule::new([Endpoint::Preferences], FaultResponse::ApiError(500)).with_probability(0.5, 3);
    let id = ccb.fault_rules().add(rule);
    for _ in 0..40 {
        ask(&ccb, &questions(&["01"])).await;
    }
    let failure_count = ccb.preference_calls().iter().filter(|call| call.status == 500).count() as u64;
    assert!((10..=30).contains(&failure_count), "{failure_count}");
    assert_eq!(ccb.fault_rules().match_count(id), failure_count);
}

#[tokio::test]
async fn invalid_unicode_changes_one_field_of_one_account() {
    let ccb = start_ccb();
    ccb.set_account("02", Account::new([Contact::email("lou@example.com", "Lights")]));
    let fetch_body = async || {
        let request = build_preference_call(&ccb, &questions(&["01", "02"])).basic_auth(USER, Some(PASSWORD));
        request.send().await.unwrap().bytes().await.unwrap()
    };
    for (field, kind, expected_bytes) in [
        (PreferenceField::FirstName, InvalidUnicode::LoneSurrogate, &br#""firstName":"Mira\uD83D""#[..]),
        (PreferenceField::LastName, InvalidUnicode::InvalidUtf8, b"\"lastName\":\"Okafor\xE9\""),
        (PreferenceField::ContactValue, InvalidUnicode::InvalidUtf8, b"\"contactValue\":\"lou@example.com\xE9\""),
        (PreferenceField::Template, InvalidUnicode::LoneSurrogate, br#""template":"Lights\uD83D""#),
    ] {
        ccb.inject_invalid_unicode("02", field, kind);
        let body = fetch_body().await;
        assert_eq!(body.windows(expected_bytes.len()).filter(|bytes| *bytes == expected_bytes).count(), 1, "{field:?}");
        assert!(serde_json::from_slice::<Value>(&body).is_err());
        assert!(has_preference(&ccb).await);
    }
    ccb.clear_faults();
    assert!(serde_json::from_slice::<Value>(&fetch_body().await).is_ok());
}

#[tokio::test]
async fn done_unsubscribe_has_its_message_number_and_removes_the_preference() {
    let ccb = start_ccb();
    let unsubscribe = async || answer(build_call(&ccb, Endpoint::Unsubscribes, "01")).await.1;
    assert!(has_preference(&ccb).await);
    assert_eq!(unsubscribe().await, json!({"messageCategory": 11120, "messageNumber": 11072}));
    assert!(!has_preference(&ccb).await);

    ccb.resubscribe("01", "OUT-START");
    ccb.set_unsubscribe_done_number(11075);
    assert_eq!(unsubscribe().await["messageNumber"], 11075);
    assert_eq!(unsubscribe().await["messageNumber"], 11071);
}
