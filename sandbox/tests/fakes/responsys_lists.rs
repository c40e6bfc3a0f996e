//! Profile lists: merges, lookups and campaign properties.

use std::time::Duration;

use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tieline_sandbox::{
    Options,
    responsys::{DEFAULT_LIST, NoMatchResponse},
};

use crate::{ResponsysClient, answer, build_email_body, fetch_status_and_code};

impl ResponsysClient {
    pub fn build_get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}/rest/api/{path}", self.responsys.url())).header("Authorization", &self.token)
    }

    fn build_members_call(&self, list: &str, query: &str, body: &Value) -> RequestBuilder {
        let url = format!("{}/rest/api/v1.3/lists/{list}/members{query}", self.responsys.url());
        self.client.post(url).header("Authorization", &self.token).json(body)
    }

    pub fn build_merge(&self, body: &Value) -> RequestBuilder {
        self.build_members_call(DEFAULT_LIST, "", body)
    }

    pub fn build_lookup(&self, list: &str, ids: &[&str]) -> RequestBuilder {
        self.build_members_call(list, "?action=get", &build_lookup_body(ids))
    }

    /// Returns those of `ids` that a lookup finds in the default list, sorted.
    pub async fn find_ids(&self, ids: &[&str]) -> Vec<String> {
        let (status, body) = answer(self.build_lookup(DEFAULT_LIST, ids)).await;
        if status != 200 {
            assert_eq!(body["errorCode"], "RECORD_NOT_FOUND");
            return Vec::new();
        }
        let records: Vec<[String; 1]> = serde_json::from_value(body["recordData"]["records"].clone()).unwrap();
        let mut found_ids = records.concat();
        found_ids.sort();
        found_ids
    }
}

fn build_lookup_body(ids: &[&str]) -> Value {
    json!({"queryAttribute": "c", "fieldList": ["CUSTOMER_ID_"], "ids": ids})
}

/// Each of `records` is a customer id and an email address.
pub fn build_merge_body(records: &[[&str; 2]]) -> Value {
    json!({
        "recordData": {"fieldNames": ["CUSTOMER_ID_", "EMAIL_ADDRESS_"], "records": records, "mapTemplateName": null},
        "mergeRule": build_email_body(&[])["mergeRule"],
    })
}

#[tokio::test]
async fn lookup_finds_merged_records_even_if_they_were_not_sent() {
    for count_only in [false, true] {
        let sender = ResponsysClient::with_options(Options { count_only, ..Options::default() }).await;
        sender.responsys.make_undeliverable("gone@example.com");
        let (_, results) =
            answer(sender.build_email(&build_email_body(&["kit@example.com", "gone@example.com", ""]))).await;
        assert_eq!(sender.responsys.counts().messages, 1);
        assert_eq!(sender.find_ids(&["id0", "id0", "id1", "id2", "id3"]).await, ["id0", "id1"]);

        let body = json!({"queryAttribute": "c", "fieldList": ["riid_", "MOBILE_NUMBER_"], "ids": ["id0"]});
        let (_, response) = answer(sender.build_members_call(DEFAULT_LIST, "?action=get", &body)).await;
        assert_eq!(response["recordData"]["fieldNames"], json!(["RIID_", "MOBILE_NUMBER_"]));
        assert_eq!(response["recordData"]["records"], json!([[results[0]["recipientId"].to_string(), null]]));
        assert_eq!(sender.responsys.profiles(DEFAULT_LIST).len(), if count_only { 0 } else { 2 });
    }
}

#[tokio::test]
async fn lookup_by_address_can_return_all_fields() {
    let sender = ResponsysClient::start().await;
    answer(sender.build_email(&build_email_body(&["kit@example.com", "lou@example.com"]))).await;
    let body = json!({"queryAttribute": "e", "fieldList": ["all"], "ids": ["LOU@example.com"]});
    let (_, response) = answer(sender.build_members_call(DEFAULT_LIST, "?action=get", &body)).await;
    let field_names = response["recordData"]["fieldNames"].as_array().unwrap();
    let index = field_names.iter().position(|name| name == "CUSTOMER_ID_").unwrap();
    assert_eq!(response["recordData"]["records"][0][index], "id1");
    let [lookup] = &sender.responsys.lookups()[..] else { panic!("expected one lookup") };
    assert_eq!((&*lookup.list, &*lookup.ids[0], lookup.match_count), (DEFAULT_LIST, "LOU@example.com", 1));
}

#[tokio::test]
async fn campaign_properties_name_the_list_that_triggers_merge_into() {
    let sender = ResponsysClient::start().await;
    sender.responsys.set_campaigns(["Lights Out", "Bill"]);
    sender.responsys.set_campaign_list("Lights Out", "Outage List");
    assert_eq!(answer(sender.build_get("v1.3/campaigns/Lights Out")).await.1["listName"], "Outage List");
    let (_, sms_campaign) = answer(sender.build_get("sms/v1.3/campaigns/Bill")).await;
    let source = sms_campaign["dataSources"].as_array().unwrap().iter().find(|source| source["type"] == "PROFILE_LIST");
    assert_eq!(source.unwrap()["name"], DEFAULT_LIST);
    assert_eq!(fetch_status_and_code(sender.build_get("v1.3/campaigns/Other")).await, "404 CAMPAIGN_NOT_FOUND");

    answer(sender.build_single_email()).await;
    assert_eq!(fetch_status_and_code(sender.build_lookup("Outage List", &["id0"])).await, "200");
    assert_eq!(fetch_status_and_code(sender.build_lookup(DEFAULT_LIST, &["id0"])).await, "404 RECORD_NOT_FOUND");
    assert_eq!(fetch_status_and_code(sender.build_lookup("Other", &["id0"])).await, "404 LIST_NOT_FOUND");
}

#[tokio::test]
async fn lookup_without_a_match_can_return_empty_records() {
    let sender = ResponsysClient::start().await;
    sender.responsys.set_no_match_response(NoMatchResponse::EmptyRecords);
    let (status, body) = answer(sender.build_lookup(DEFAULT_LIST, &["id0"])).await;
    assert_eq!((status, &body["recordData"]["records"]), (200, &json!([])));
}

#[tokio::test]
async fn invalid_lookups_are_rejected() {
    let sender = ResponsysClient::start().await;
    for (field, value, expected_code) in [
        ("ids", json!(vec!["id0"; 201]), "RECIPIENT_LIMIT_EXCEEDED"),
        ("ids", json!([]), "INVALID_PARAMETER"),
        ("ids", json!(["x".repeat(501)]), "INVALID_PARAMETER"),
        ("queryAttribute", json!("CUSTOMER_ID_"), "INVALID_PARAMETER"),
        ("fieldList", json!("CUSTOMER_ID_"), "INVALID_REQUEST_CONTENT"),
        ("fieldList", json!([]), "INVALID_PARAMETER"),
        ("fieldList", json!(["CUSTOMER_"]), "INVALID_FIELD_NAME"),
        ("limit", json!(1), "INVALID_REQUEST_CONTENT"),
    ] {
        let mut body = build_lookup_body(&["id0"]);
        body[field] = value;
        let request = sender.build_members_call(DEFAULT_LIST, "?action=get", &body);
        assert_eq!(fetch_status_and_code(request).await, format!("400 {expected_code}"), "{field}");
    }
    assert_eq!(fetch_status_and_code(sender.build_lookup(DEFAULT_LIST, &["id0"; 200])).await, "404 RECORD_NOT_FOUND");
    let other_action = sender.build_members_call(DEFAULT_LIST, "?action=find", &build_lookup_body(&["id0"]));
    assert_eq!(fetch_status_and_code(other_action).await, "400 INVALID_PARAMETER");
}

#[tokio::test]
async fn lookups_and_merges_have_their_own_rate_limits() {
    let sender = ResponsysClient::start().await;
    sender.responsys.set_lookups_per_minute(1);
    sender.responsys.set_merges_per_minute(1);
    let body = build_merge_body(&[["a", "a@example.com"]]);
    for (seconds, expected) in [(0, "200"), (59, "400 API_LIMIT_EXCEEDED"), (1, "200")] {
        sender.advance_clock(seconds);
        assert_eq!(fetch_status_and_code(sender.build_merge(&body)).await, expected);
        assert_eq!(fetch_status_and_code(sender.build_lookup(DEFAULT_LIST, &["a"])).await, expected);
        assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "200");
    }
    let counts = sender.responsys.counts();
    assert_eq!((counts.lookups, counts.throttled_lookups, counts.merges, counts.throttled_calls), (3, 1, 3, 0));
}

#[tokio::test]
async fn merge_without_a_trigger_stores_profiles_and_sends_nothing() {
    let sender = ResponsysClient::start().await;
    let body = build_merge_body(&[["control", "control@tieline.invalid"], ["bad", "kit@.com"]]);
    let (status, response) = answer(sender.build_merge(&body)).await;
    let [profile] = &sender.responsys.profiles(DEFAULT_LIST)[..] else { panic!("expected one profile") };
    let expected_records = json!([[profile["RIID_"]], ["MERGEFAILED: Record 1 = Bad Email Format"]]);
    assert_eq!((status, &response["recordData"]["records"]), (200, &expected_records));
    assert_eq!(profile["EMAIL_PERMISSION_STATUS_"], "O");
    assert_eq!(sender.find_ids(&["control", "bad"]).await, ["control"]);
    assert_eq!(sender.responsys.counts().messages, 0);
}

#[tokio::test]
async fn invalid_merges_store_nothing() {
    let sender = ResponsysClient::start().await;
    for (object, field, value, expected_code) in [
        ("recordData", "records", json!([["a"]]), "INVALID_PARAMETER"),
        ("recordData", "records", json!([]), "INVALID_PARAMETER"),
        ("recordData", "records", json!(vec![["a", "a@example.com"]; 201]), "RECIPIENT_LIMIT_EXCEEDED"),
        ("recordData", "records", json!([{"fieldValues": ["a", "a@example.com"]}]), "INVALID_REQUEST_CONTENT"),
        ("recordData", "mapTemplateName", json!("Import"), "INVALID_PARAMETER"),
        ("mergeRule", "matchColumnName1", json!(null), "INVALID_PARAMETER"),
        ("mergeRule", "matchColumn", json!("CUSTOMER_ID_"), "INVALID_REQUEST_CONTENT"),
    ] {
        let mut body = build_merge_body(&[["a", "a@example.com"]]);
        body[object][field] = value;
        assert_eq!(fetch_status_and_code(sender.build_merge(&body)).await, format!("400 {expected_code}"), "{field}");
    }
    assert_eq!(
        fetch_status_and_code(sender.build_merge(&build_email_body(&["kit@example.com"]))).await,
        "400 INVALID_REQUEST_CONTENT"
    );
    assert!(sender.responsys.profiles(DEFAULT_LIST).is_empty());
}

#[tokio::test]
async fn merge_rule_decides_which_customer_id_a_profile_keeps() {
    let sender = ResponsysClient::start().await;
    for (customer_id, insert_on_no_match, update_on_match, expected_ids) in [
        ("a", false, "REPLACE_ALL", &[][..]),
        ("b", true, "REPLACE_ALL", &["b"]),
        ("c", true, "NO_UPDATE", &["b"]),
        ("d", false, "REPLACE_ALL", &["d"]),
    ] {
        let mut body = build_email_body(&["kit@example.com"]);
        body["mergeTriggerRecordData"]["mergeTriggerRecords"][0]["fieldValues"][0] = json!(customer_id);
        body["mergeRule"] = json!({"matchColumnName1": "EMAIL_ADDRESS_", "insertOnNoMatch": insert_on_no_match,
            "updateOnMatch": update_on_match});
        answer(sender.build_email(&body)).await;
        assert_eq!(sender.find_ids(&["a", "b", "c", "d"]).await, expected_ids, "{customer_id}");
    }
    let sent_ids: Vec<_> = sender.responsys.messages().into_iter().map(|message| message.customer_id).collect();
    assert_eq!(sent_ids, ["b", "b", "d"]);
}

#[tokio::test]
async fn lagging_lookup_sees_merges_in_order() {
    for count_only in [false, true] {
        let sender = ResponsysClient::with_options(Options { count_only, ..Options::default() }).await;
        sender.responsys.set_lookup_lag(Duration::from_secs(60));
        answer(sender.build_single_email()).await;
        sender.advance_clock(30);
        answer(sender.build_merge(&build_merge_body(&[["control", "control@tieline.invalid"]]))).await;
        for (seconds, expected_ids) in [(29, &[][..]), (1, &["id0"]), (29, &["id0"])] {
            sender.advance_clock(seconds);
            assert_eq!(sender.find_ids(&["control", "id0"]).await, expected_ids);
        }
        sender.responsys.set_lookup_lag(Duration::ZERO);
        assert_eq!(sender.find_ids(&["control", "id0"]).await, ["control", "id0"]);
    }
}

#[tokio::test]
async fn rate_limit_endpoint_lists_limits_and_answers_a_bad_token_with_500() {
    let sender = ResponsysClient::start().await;
    let (_, limits) = answer(sender.build_get("ratelimit")).await;
    let expected = json!({"limit": 200, "api": "MergeTriggerEmail", "resource_path": "/campaigns/{campaignName}/email",
        "verb": "POST", "description": "Merge and trigger email"});
    assert_eq!(limits[1], expected);
    assert_eq!(answer(sender.build_get("v1.3/ratelimit")).await.0, 404);
    sender.responsys.revoke_tokens();
    let (status, error) = answer(sender.build_get("ratelimit")).await;
    assert_eq!((status, &error["detail"]), (500, &json!("Not a valid authentication token")));
    assert_eq!(fetch_status_and_code(sender.build_get("v1.3/campaigns/Bill")).await, "401 INVALID_TOKEN");
    assert_eq!(fetch_status_and_code(sender.build_lookup(DEFAULT_LIST, &["id0"])).await, "401 INVALID_TOKEN");
}
