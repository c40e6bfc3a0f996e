//! A site left in mid-storm in release 0.1.0's format. Never change `tests/fixtures/format-1-storm`: release
//! 0.1.0 wrote it, and was killed with two calls in flight. `responsys.json` has what Responsys had sent.
//!
//! | Customers | Violation ids | State |
//! |---|---|---|
//! | 1, 2 | 21, 22 | `OUT-RESTORED` is sent. |
//! | 3 | 23 | Parked. |
//! | 4, 5, 6 | 24 to 26 | `OUT-ERT` is deferred by a pause. Customer 4 has since unsubscribed. |
//! | 7, 9 | 27, 29 | Claimed, in a call that ran. |
//! | 8, 10 | 28, 30 | Claimed, in a call that did not run. |
//! | 11, 12 | 31, 32 | Queued for `responsys-send` and for `link-channels`. |

use std::path::Path;

use tieline_sandbox::{PASSWORD, USER};

use super::*;

fn build_contact(customer: usize, _: &str) -> Contact {
    match customer % 2 {
        0 => Contact::sms(&format!("(202) 555-01{customer:02}"), "Outage_Sms"),
        _ => Contact::email(&format!("Customer{customer}@example.com"), "Outage_Email"),
    }
}

/// Repeats the fixture's trigger calls, so that the fake has the profiles and messages that it had then.
async fn restore_responsys(harness: &TestHarness, messages: &[Value]) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let post = async |path: &str, content_type: &str, token: &str, body: String| {
        let request = client.post(format!("{}/rest/api/v1.3/{path}", harness.responsys.url())).body(body);
        let response = request.header("content-type", content_type).header("authorization", token).send().await;
        serde_json::from_str::<Value>(&response.unwrap().error_for_status().unwrap().text().await.unwrap()).unwrap()
    };
    let credentials = format!("auth_type=password&user_name={USER}&password={PASSWORD}");
    let login = post("auth/token", "application/x-www-form-urlencoded", "", credentials).await;
    for message in messages {
        let (campaign, id, address) =
            (message["campaign"].as_str().unwrap(), &message["customer_id"], &message["address"]);
        let (channel, names, values) = match campaign {
            "Outage_Sms" => {
                ("sms", json!(["CUSTOMER_ID_", "MOBILE_NUMBER_", "MOBILE_COUNTRY_"]), json!([id, address, "US"]))
            }
            _ => ("email", json!(["CUSTOMER_ID_", "EMAIL_ADDRESS_"]), json!([id, address])),
        };
        let data =
            message["data"].as_object().unwrap().iter().map(|(name, value)| json!({ "name": name, "value": value }));
        let record = json!({ "fieldValues": values, "optionalData": data.collect::<Value>() });
        let body = json!({
            "mergeTriggerRecordData": { "fieldNames": names, "mergeTriggerRecords": [record] },
            "mergeRule": { "matchColumnName1": "CUSTOMER_ID_", "insertOnNoMatch": true, "updateOnMatch": "REPLACE_ALL" },
        });
        let path = format!("campaigns/{campaign}/{channel}");
        post(&path, "application/json", login["authToken"].as_str().unwrap(), body.to_string()).await;
    }
}

#[tokio::test]
async fn a_storm_that_the_first_release_left_finishes_with_nothing_lost_or_repeated() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1-storm");
    let log: Value = serde_json::from_slice(&std::fs::read(fixture.join("responsys.json")).unwrap()).unwrap();
    let harness =
        TestHarness::restored(&fixture, Clock::simulated(log["stopped_at"].as_str().unwrap().parse().unwrap(), 1));
    set_contacts(&harness, build_contact);
    restore_responsys(&harness, log["messages"].as_array().unwrap()).await;
    assert_eq!(get_recipients(&harness), [1, 2, 7, 9]);

    // NMS repeats rows that were sent or claimed, and has a late row that is older than what customer 2 received.
    for (id, customer, notification_type) in [(21, 1, RESTORED), (27, 7, START), (28, 8, START), (20, 2, START)] {
        harness.nms.insert(Row::with_id(id, build_outage(customer, notification_type))).unwrap();
    }
    harness.replay(SENDER).await;
    resume_type_and_settle(&harness, ESTIMATE).await;
    assert_eq!(get_recipients(&harness), [1, 2, 3, 5, 6, 7, 8, 9, 10, 11, 12]);
    assert_eq!(harness.list_parked(SENDER, ParkedStore::Unknown).await.len(), 2, "the call that ran awaits its export");

    put_export(&harness, EventType::Sent, harness.responsys.events(Channel::Email)).await;
    put_export(&harness, EventType::SmsSent, harness.responsys.events(Channel::Sms)).await;
    harness.settle().await;
    assert_eq!(harness.format_counts(SENDER).await, "13 in: 11 done, 1 skipped:opted-out, 1 skipped:superseded");
    assert_eq!(harness.responsys.counts().messages, 11);
    assert_eq!(Vec::from_iter(harness.ccb.contacts().into_iter().map(|contact| contact.status)), ["C1ST"; 11]);
}
