//! Fault rules, endpoint moves and login failures of the fake Responsys.

use std::time::Duration;

use jiff::SignedDuration;
use reqwest::RequestBuilder;
use tieline_sandbox::{
    FaultResponse, FaultRule, OutageMode, PASSWORD,
    responsys::{Answer, BadTokenResponse, Channel, DEFAULT_LIST, Endpoint, Fault},
};

use crate::{
    ResponsysClient, answer, build_credentials, build_email_body,
    fault_responses::{FAULT_RESPONSES, assert_fault_response},
    fetch_status_and_code,
    responsys_lists::build_merge_body,
    start_time,
};

const GATEWAY_TIMEOUT: FaultResponse = FaultResponse::GatewayError(504);

fn build_sms(sender: &ResponsysClient, number: &str) -> RequestBuilder {
    let body =
        build_email_body(&[number]).to_string().replace("EMAIL_ADDRESS_", "MOBILE_NUMBER_").replace("\"E\"", "\"M\"");
    sender.build_post("Lights/sms").body(body)
}

fn build_call(sender: &ResponsysClient, endpoint: Endpoint) -> RequestBuilder {
    match endpoint {
        Endpoint::Login => sender.build_login().form(&build_credentials(PASSWORD)),
        Endpoint::RateLimit => sender.build_get("ratelimit"),
        Endpoint::Campaign => sender.build_get("v1.3/campaigns/Lights"),
        Endpoint::EmailTrigger => sender.build_single_email(),
        Endpoint::SmsTrigger => build_sms(sender, "+12005550100"),
        Endpoint::Merge => sender.build_merge(&build_merge_body(&[["control", "control@tieline.invalid"]])),
        Endpoint::Lookup => sender.build_lookup(DEFAULT_LIST, &["id0"]),
    }
}

#[tokio::test]
async fn rule_fails_only_its_endpoints_until_it_is_removed() {
    let sender = ResponsysClient::start().await;
    let rules = sender.responsys.fault_rules();
    for failing_endpoint in Endpoint::ALL {
        let id = rules.add(FaultRule::new([failing_endpoint], GATEWAY_TIMEOUT));
        for endpoint in Endpoint::ALL {
            let expected_status = if endpoint == failing_endpoint { 504 } else { 200 };
            assert_eq!(answer(build_call(&sender, endpoint)).await.0, expected_status, "{endpoint:?}");
        }
        rules.remove(id);
        assert_eq!(rules.match_count(id), 1);
    }
}

#[tokio::test]
async fn maintenance_page_covers_every_endpoint_without_checking_the_token() {
    let mut sender = ResponsysClient::start().await;
    sender.token = "unknown".into();
    sender.responsys.fault_rules().add(FaultRule::new(Endpoint::ALL, FaultResponse::WebPage));
    for endpoint in Endpoint::ALL {
        assert_fault_response(build_call(&sender, endpoint), FaultResponse::WebPage, "/errorCode").await;
    }
    sender.responsys.clear_faults();
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "401 INVALID_TOKEN");
}

#[tokio::test]
async fn every_fault_response_can_come_before_or_after_the_effect() {
    for response in FAULT_RESPONSES {
        let rule = FaultRule::new(Endpoint::TRIGGERS, response);
        for (rule, expected_count) in [(rule.clone(), 0), (rule.after_effect(), 1)] {
            let sender = ResponsysClient::start().await;
            sender.responsys.fault_rules().add(rule);
            assert_fault_response(sender.build_single_email(), response, "/errorCode").await;
            assert_eq!(sender.find_ids(&["id0"]).await.len(), expected_count, "{response:?}");
            let call = &sender.responsys.calls()[0];
            assert_eq!((&call.answer, call.accepted), (&Answer::Injected(response), expected_count));
            assert_eq!(sender.responsys.messages().len(), expected_count);
            assert_eq!(sender.responsys.server().in_flight(), 0);
        }
    }
}

#[tokio::test]
async fn same_seed_fails_the_same_share_of_calls() {
    let collect_failures = async |seed| {
        let sender = ResponsysClient::start().await;
        let rule = FaultRule::new([Channel::Email.into()], GATEWAY_TIMEOUT).with_probability(0.3, seed);
        sender.responsys.fault_rules().add(rule);
        let mut failed_indexes = Vec::new();
        for index in 0..100 {
            if answer(sender.build_single_email()).await.0 == 504 {
                failed_indexes.push(index);
            }
        }
        failed_indexes
    };
    let failed_indexes = collect_failures(1).await;
    assert!((15..=45).contains(&failed_indexes.len()), "{failed_indexes:?}");
    assert_eq!(collect_failures(1).await, failed_indexes);
    assert_ne!(collect_failures(2).await, failed_indexes);
}

#[tokio::test]
async fn poison_recipient_fails_every_call_that_contains_it() {
    let sender = ResponsysClient::start().await;
    for address in ["Lou@example.com", "1 200 555 0199"] {
        let rule = FaultRule::new(Endpoint::ALL, FaultResponse::GatewayError(400)).for_recipient(address);
        sender.responsys.fault_rules().add(rule);
    }
    assert_eq!(
        fetch_status_and_code(sender.build_email(&build_email_body(&["kit@example.com", "lou@example.com"]))).await,
        "400"
    );
    assert_eq!(fetch_status_and_code(build_sms(&sender, "+12005550199")).await, "400");
    assert_eq!(sender.responsys.counts().messages, 0);
    for endpoint in Endpoint::ALL {
        assert_eq!(fetch_status_and_code(build_call(&sender, endpoint)).await, "200", "{endpoint:?}");
    }
}

#[tokio::test]
async fn oldest_rule_wins_and_scripted_faults_stay_queued() {
    let sender = ResponsysClient::start().await;
    let rules = sender.responsys.fault_rules();
    sender.responsys.queue_faults([Fault::AcceptThenStatus(502)]);
    let oldest_id = rules.add(FaultRule::new(Endpoint::TRIGGERS, GATEWAY_TIMEOUT).after_effect());
    rules.add(FaultRule::new(Endpoint::TRIGGERS, FaultResponse::ApiError(503)));
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "504");
    rules.remove(oldest_id);
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "503 SERVICE_UNAVAILABLE");
    rules.clear();
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "502 UNEXPECTED_EXCEPTION");
}

#[tokio::test]
async fn late_effects_happen_in_order_of_due_time() {
    let sender = ResponsysClient::start().await;
    for (address, delay) in [("slow@example.com", 9), ("late@example.com", 5)] {
        let rule = FaultRule::new(Endpoint::TRIGGERS, GATEWAY_TIMEOUT).with_late_effect(Duration::from_secs(delay));
        sender.responsys.fault_rules().add(rule);
        assert_eq!(fetch_status_and_code(sender.build_email(&build_email_body(&[address]))).await, "504");
        sender.responsys.clear_faults();
    }
    sender.advance_clock(4);
    assert!(sender.find_ids(&["id0"]).await.is_empty());
    answer(sender.build_single_email()).await;
    assert_eq!((sender.responsys.pending_effect_count(), sender.responsys.calls()[0].accepted), (2, 0));

    sender.advance_clock(60);
    let messages: Vec<_> = sender.responsys.messages().into_iter().map(|sent| (sent.address, sent.at)).collect();
    let expected = [("kit@example.com", 4), ("late@example.com", 5), ("slow@example.com", 9)]
        .map(|(address, seconds)| (address.to_owned(), start_time() + SignedDuration::from_secs(seconds)));
    assert_eq!(messages, expected);
    assert_eq!((sender.responsys.pending_effect_count(), sender.responsys.calls()[0].accepted), (0, 1));
}

#[tokio::test]
async fn lookup_lag_starts_at_the_late_effect() {
    let sender = ResponsysClient::start().await;
    sender.responsys.set_lookup_lag(Duration::from_secs(10));
    let endpoints = [Endpoint::EmailTrigger, Endpoint::Merge];
    let rule = FaultRule::new(endpoints, GATEWAY_TIMEOUT).with_late_effect(Duration::from_secs(5));
    sender.responsys.fault_rules().add(rule);
    for endpoint in endpoints {
        assert_eq!(fetch_status_and_code(build_call(&sender, endpoint)).await, "504");
    }
    sender.advance_clock(14);
    assert!(sender.find_ids(&["control", "id0"]).await.is_empty());
    sender.advance_clock(1);
    assert_eq!(sender.find_ids(&["control", "id0"]).await, ["control", "id0"]);
}

#[tokio::test]
async fn call_with_a_bad_token_has_no_late_effect() {
    let sender = ResponsysClient::start().await;
    sender.responsys.revoke_tokens();
    let rule = FaultRule::new(Endpoint::TRIGGERS, GATEWAY_TIMEOUT).with_late_effect(Duration::ZERO);
    sender.responsys.fault_rules().add(rule);
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "504");
    assert_eq!(sender.responsys.counts().messages, 0);
}

#[tokio::test]
async fn only_the_endpoint_of_a_new_login_works_after_a_move() {
    let sender = ResponsysClient::start().await;
    let send_to = async |endpoint_url: &str| {
        let request = sender.client.post(format!("{endpoint_url}/rest/api/v1.3/campaigns/Lights%20Out/email"));
        fetch_status_and_code(
            request.header("Authorization", &sender.token).json(&build_email_body(&["kit@example.com"])),
        )
        .await
    };
    let mut current_url = sender.responsys.url();
    for _ in 0..2 {
        let new_url = sender.responsys.move_endpoint();
        assert_eq!(answer(build_call(&sender, Endpoint::Login)).await.1["endPoint"], new_url);
        assert_eq!([send_to(&current_url).await, send_to(&new_url).await], ["503", "200"]);
        current_url = new_url;
    }
    assert_eq!(fetch_status_and_code(sender.build_get("ratelimit")).await, "503");
    assert_eq!(sender.responsys.messages()[1].campaign, "Lights Out");
    sender.responsys.server().start_outage(OutageMode::Unavailable).unwrap();
    assert_eq!(send_to(&current_url).await, "503");
}

#[tokio::test]
async fn bad_token_can_get_status_500() {
    let sender = ResponsysClient::start().await;
    sender.responsys.set_bad_token_response(BadTokenResponse::ServerError);
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "200");
    sender.responsys.revoke_tokens();
    for endpoint in Endpoint::ALL.into_iter().filter(|endpoint| *endpoint != Endpoint::Login) {
        assert_eq!(
            fetch_status_and_code(build_call(&sender, endpoint)).await,
            "500 UNEXPECTED_EXCEPTION",
            "{endpoint:?}"
        );
    }
    assert_eq!(sender.responsys.counts().messages, 1);
}

#[tokio::test]
async fn consecutive_logins_with_the_old_password_lock_the_user_out() {
    const WRONG_PASSWORD: &str = "400 INVALID_USER_NAME_PASSWORD";
    let sender = ResponsysClient::start().await;
    sender.responsys.set_password("rotated");
    sender.responsys.set_lockout_threshold(2);
    for (password, expected, is_locked_out) in [
        (PASSWORD, WRONG_PASSWORD, false),
        ("rotated", "200", false),
        (PASSWORD, WRONG_PASSWORD, false),
        (PASSWORD, WRONG_PASSWORD, true),
        ("rotated", "401 PASSWORD_LOCKOUT", true),
    ] {
        assert_eq!(fetch_status_and_code(sender.build_login().form(&build_credentials(password))).await, expected);
        assert_eq!(sender.responsys.is_locked_out(), is_locked_out);
    }
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "200");
    sender.responsys.clear_lockout();
    assert_eq!(fetch_status_and_code(sender.build_login().form(&build_credentials("rotated"))).await, "200");
    let counts = sender.responsys.counts();
    assert_eq!((counts.logins, counts.bad_password_logins), (7, 3));
}
