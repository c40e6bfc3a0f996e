//! The fakes reject what the real systems reject, and their fault injection and call logs are accurate.
#![cfg(test)]

mod ccb_faults;
mod ccb_updates;
mod exports;
mod fault_responses;
mod responsys_faults;
mod responsys_lists;

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tieline_sandbox::{
    Ccb, Gate, Nms, Options, OutageMode, PASSWORD, Responsys, Storm, USER,
    ccb::{self, Account, AccountFault, Contact, FaultRepetition, NoPreference, OutboundMessage},
    nms::{Outage, Row},
    responsys::{Answer, Fault, MalformedAddress},
};

fn start_time() -> Timestamp {
    "2026-02-03T04:05:06Z".parse().unwrap()
}

fn client() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}

/// The status and `errorCode`, as in `400 INVALID_PARAMETER`.
async fn fetch_status_and_code(request: RequestBuilder) -> String {
    let (status, body) = answer(request).await;
    format!("{status} {}", body["errorCode"].as_str().unwrap_or_default()).trim().into()
}

struct ResponsysClient {
    responsys: Responsys,
    client: Client,
    token: String,
    time: Arc<Mutex<Timestamp>>,
}

impl ResponsysClient {
    async fn start() -> Self {
        Self::with_options(Options::default()).await
    }

    async fn with_options(options: Options) -> Self {
        let time = Arc::new(Mutex::new(start_time()));
        let clock = time.clone();
        let responsys = Responsys::start(Options { now: Arc::new(move || *clock.lock()), ..options }).unwrap();
        let mut sender = Self { responsys, client: client(), token: String::new(), time };
        let (_, reply) = answer(sender.build_login().form(&build_credentials(PASSWORD))).await;
        assert_eq!(reply["endPoint"], sender.responsys.url());
        sender.token = reply["authToken"].as_str().unwrap().into();
        sender
    }

    fn advance_clock(&self, seconds: i64) {
        *self.time.lock() += SignedDuration::from_secs(seconds);
    }

    fn build_login(&self) -> RequestBuilder {
        self.client.post(format!("{}/rest/api/v1.3/auth/token", self.responsys.url()))
    }

    fn build_post(&self, path: &str) -> RequestBuilder {
        let url = format!("{}/rest/api/v1.3/campaigns/{path}", self.responsys.url());
        self.client.post(url).header("Authorization", &self.token).header("Content-Type", "application/json")
    }

    fn build_email(&self, body: &Value) -> RequestBuilder {
        self.build_post("Lights%20Out/email").body(body.to_string())
    }

    fn build_single_email(&self) -> RequestBuilder {
        self.build_email(&build_email_body(&["kit@example.com"]))
    }
}

fn build_credentials(password: &str) -> [(&str, &str); 3] {
    [("user_name", USER), ("password", password), ("auth_type", "password")]
}

fn build_email_body(addresses: &[&str]) -> Value {
    let records = addresses.iter().enumerate().map(|(n, address)| {
        let (id, name) = (format!("id{n}"), format!("Kit{n}"));
        json!({"fieldValues": [id, address], "optionalData": [{"name": "NAME", "value": name}]})
    });
    json!({
        "mergeTriggerRecordData":
            {"fieldNames": ["CUSTOMER_ID_", "EMAIL_ADDRESS_"], "mergeTriggerRecords": records.collect::<Value>()},
        "mergeRule": {"matchColumnName1": "CUSTOMER_ID_", "matchOperator": "NONE", "insertOnNoMatch": true,
            "updateOnMatch": "REPLACE_ALL", "defaultPermissionStatus": "OPTOUT", "rejectRecordIfChannelEmpty": "E"},
    })
}

fn column(entries: &Value, field: &str) -> Value {
    entries.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

#[tokio::test]
async fn login_accepts_only_the_correct_password_in_a_form_ten_times_a_minute() {
    let sender = ResponsysClient::start().await;
    let good = build_credentials(PASSWORD);
    assert_eq!(
        fetch_status_and_code(sender.build_login().form(&build_credentials("guess"))).await,
        "400 INVALID_USER_NAME_PASSWORD"
    );
    assert_eq!(fetch_status_and_code(sender.build_login().query(&good).form(&good)).await, "400 INVALID_PARAMETER");
    assert_eq!(fetch_status_and_code(sender.build_login().json(&good)).await, "400 INVALID_PARAMETER");
    for _ in 5..=10 {
        assert_eq!(fetch_status_and_code(sender.build_login().form(&good)).await, "200");
    }
    assert_eq!(fetch_status_and_code(sender.build_login().form(&good)).await, "400 API_LIMIT_EXCEEDED");
    assert_eq!(sender.responsys.logins().len(), 11);
}

#[tokio::test]
async fn tokens_expire_refresh_and_can_be_revoked() {
    let mut sender = ResponsysClient::start().await;
    sender.advance_clock(3 * 3600 - 1);
    let (_, fresh) =
        answer(sender.build_login().header("Authorization", &sender.token).form(&[("auth_type", "token")])).await;
    sender.advance_clock(1);
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "401 TOKEN_EXPIRED");
    sender.token = fresh["authToken"].as_str().unwrap().into();
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "200");
    sender.responsys.revoke_tokens();
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "401 INVALID_TOKEN");
}

#[tokio::test]
async fn invalid_trigger_calls_send_nothing() {
    let sender = ResponsysClient::start().await;
    let record = "/mergeTriggerRecordData/mergeTriggerRecords/0";
    for (pointer, value, code) in [
        (format!("{record}/optionalData/0/value"), json!(7), "INVALID_REQUEST_CONTENT"),
        (format!("{record}/optionalData/0/value"), json!("Renée"), "INVALID_REQUEST_CONTENT"),
        (format!("{record}/optionalData/0/name"), json!("EMAIL_ADDRESS_"), "INVALID_PARAMETER"),
        (format!("{record}/fieldValues"), json!(["id0"]), "INVALID_PARAMETER"),
        ("/mergeTriggerRecordData/fieldNames/1".into(), json!("EMAIL_"), "INVALID_FIELD_NAME"),
        ("/mergeRule".into(), json!(null), "INVALID_REQUEST_CONTENT"),
        ("/mergeRule/matchColumnName1".into(), json!("MOBILE_NUMBER_"), "INVALID_PARAMETER"),
        ("/mergeRule/matchOperator".into(), json!("AND"), "INVALID_PARAMETER"),
        ("/mergeRule/updateOnMatch".into(), json!("SOME"), "INVALID_PARAMETER"),
        ("/mergeRule/rejectRecordIfChannelEmpty".into(), json!("X"), "INVALID_PARAMETER"),
    ] {
        let mut body = build_email_body(&["kit@example.com"]);
        *body.pointer_mut(&pointer).unwrap() = value;
        assert_eq!(fetch_status_and_code(sender.build_email(&body)).await, format!("400 {code}"), "{pointer}");
    }
    assert_eq!(
        fetch_status_and_code(sender.build_email(&build_email_body(&["kit@example.com"; 201]))).await,
        "400 RECIPIENT_LIMIT_EXCEEDED"
    );
    sender.responsys.set_campaigns(["Another"]);
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "404 CAMPAIGN_NOT_FOUND");
    assert_eq!(sender.responsys.counts().messages, 0);
}

#[tokio::test]
async fn accepted_message_is_recorded_decoded() {
    let sender = ResponsysClient::start().await;
    let body = build_email_body(&["kit@example.com"]).to_string().replace("Kit0", "Ren\\u00E9e");
    let (_, reply) = answer(sender.build_post("Lights%20Out/email").body(body)).await;
    let message = &sender.responsys.messages()[0];
    assert_eq!((message.campaign.as_str(), message.data["NAME"].as_str()), ("Lights Out", "Renée"));
    assert_eq!(reply[0]["recipientId"], message.recipient_id);
    assert!(message.recipient_id > u32::MAX.into());
}

#[tokio::test]
async fn bad_addresses_fail_the_call_or_their_own_entries() {
    let sender = ResponsysClient::start().await;
    sender.responsys.make_undeliverable("Gone@example.com");
    let mut body = build_email_body(&["kit@example.com", "kit@.com", "gone@example.com", ""]);
    let (status, error) = answer(sender.build_email(&body)).await;
    assert_eq!((status, &error["detail"]), (400, &json!("Record 1 = Bad Email Format")));

    sender.responsys.set_malformed_address(MalformedAddress::FailsEntry);
    assert_eq!(column(&answer(sender.build_email(&body)).await.1, "success"), json!([true, false, false, false]));
    body["mergeRule"]["rejectRecordIfChannelEmpty"] = json!("E,M");
    assert_eq!(answer(sender.build_email(&body)).await.1[0]["success"], false);
    assert_eq!(sender.responsys.counts().messages, 1);
}

#[tokio::test]
async fn matching_on_the_address_gives_both_records_the_last_data() {
    let sender = ResponsysClient::start().await;
    let mut body = build_email_body(&["kit@example.com", "KIT@example.com"]);
    answer(sender.build_email(&body)).await;
    body["mergeRule"]["matchColumnName1"] = json!("EMAIL_ADDRESS_");
    answer(sender.build_email(&body)).await;
    let names: Vec<_> = sender.responsys.messages().iter().map(|message| message.data["NAME"].clone()).collect();
    assert_eq!(names, ["Kit0", "Kit1", "Kit1", "Kit1"]);
}

#[tokio::test]
async fn each_channel_has_its_own_rate_limit_window() {
    let sender = ResponsysClient::start().await;
    sender.responsys.set_calls_per_minute(2);
    for (wait, expected) in [(0, "200"), (30, "200"), (29, "400 API_LIMIT_EXCEEDED"), (1, "200")] {
        sender.advance_clock(wait);
        assert_eq!(fetch_status_and_code(sender.build_single_email()).await, expected);
    }
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "400 API_LIMIT_EXCEEDED");
    let text = build_email_body(&["+12005550100"]).to_string().replace("EMAIL_ADDRESS_", "MOBILE_NUMBER_");
    answer(sender.build_post("Lights/sms").body(text.replace("\"E\"", "\"M\""))).await;
    let counts = sender.responsys.counts();
    assert_eq!((counts.emails, counts.texts, counts.throttled_calls), (3, 1, 2));

    let limits = || sender.client.get(format!("{}/rest/api/ratelimit", sender.responsys.url()));
    assert_eq!(
        column(&answer(limits().header("Authorization", &sender.token)).await.1, "limit"),
        json!([10, 2, 2, 1000, 100])
    );
    assert_eq!(fetch_status_and_code(limits()).await, "500 UNEXPECTED_EXCEPTION");
}

#[tokio::test]
async fn scripted_faults_apply_in_order_before_the_persistent_one() {
    let sender = ResponsysClient::start().await;
    sender.responsys.set_persistent_fault(Fault::refuse(401, "ACCOUNT_SUSPENDED", "Suspended"));
    sender.responsys.queue_faults([
        Fault::Pass,
        Fault::AcceptThenDrop,
        Fault::AcceptThenStatus(502),
        Fault::AcceptThenShortReply,
    ]);
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "200");
    assert!(!sender.build_single_email().send().await.unwrap_err().is_connect());
    assert_eq!(answer(sender.build_single_email()).await.0, 502);
    assert_eq!(answer(sender.build_single_email()).await, (200, json!([])));
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "401 ACCOUNT_SUSPENDED");
    sender.responsys.clear_faults();
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "200");

    let calls = sender.responsys.calls();
    assert_eq!(calls.iter().map(|call| call.accepted).collect::<Vec<_>>(), [1, 1, 1, 1, 0, 1]);
    assert_eq!((&calls[1].answer, &calls[3].answer), (&Answer::Dropped, &Answer::ShortResults));
}

#[tokio::test]
async fn blocked_call_is_accepted_after_its_client_disconnects() {
    let sender = ResponsysClient::start().await;
    let gate = Gate::new();
    sender.responsys.queue_faults([Fault::Hold(gate.clone())]);
    let caller = tokio::spawn(sender.build_single_email().send());
    gate.wait_until_reached().await;
    caller.abort();
    answer(sender.build_single_email()).await;
    assert_eq!(sender.responsys.counts().messages, 1);
    gate.release();
    let accepted = async {
        while sender.responsys.counts().messages < 2 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(10), accepted).await.unwrap();
    assert_eq!(sender.responsys.messages()[1].call, 1);
    assert_eq!(sender.responsys.server().peak_in_flight(), 2);
}

#[tokio::test]
async fn count_only_mode_detects_duplicates() {
    let sender = ResponsysClient::with_options(Options {
        count_only: true,
        latency: Duration::from_millis(1),
        ..Options::default()
    })
    .await;
    answer(sender.build_email(&build_email_body(&["kit@example.com", "lou@example.com"]))).await;
    answer(sender.build_single_email()).await;
    let counts = sender.responsys.counts();
    assert_eq!((counts.messages, counts.duplicates, counts.calls), (3, 1, 2));
    assert!(sender.responsys.messages().is_empty());
}

#[tokio::test]
async fn server_restarts_on_the_same_port_after_an_outage() {
    let mut sender = ResponsysClient::start().await;
    sender.responsys.server().start_outage(OutageMode::ConnectionRefused).unwrap();
    assert!(sender.build_single_email().send().await.is_err(), "the open connection is closed too");
    sender.client = client();
    assert!(sender.build_single_email().send().await.unwrap_err().is_connect());
    sender.responsys.server().start_outage(OutageMode::Unavailable).unwrap();
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "503");
    sender.responsys.server().end_outage().unwrap();
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "200");
    assert_eq!(sender.responsys.counts().calls, 1);

    let same_port = Options { port: sender.responsys.server().port(), ..Options::default() };
    assert!(Responsys::start(same_port.clone()).is_err());
    drop(sender);
    assert!(Responsys::start(same_port).is_ok());
}

fn build_preference_call(ccb: &Ccb, body: &Value) -> RequestBuilder {
    client().post(format!("{}/rest/apis/customer/v-model/notificationPreferencesForAccounts/", ccb.url())).json(body)
}

fn questions(accounts: &[&str]) -> Value {
    let question = |(n, account)| json!({"sequence": n, "accountId": account, "notificationType": "OUT-START"});
    json!({"accounts": accounts.iter().enumerate().map(question).collect::<Value>()})
}

async fn ask(ccb: &Ccb, body: &Value) -> (u16, Value) {
    answer(build_preference_call(ccb, body).basic_auth(USER, Some(PASSWORD))).await
}

fn ccb_with_accounts() -> Ccb {
    let ccb = Ccb::start(Options::default()).unwrap();
    ccb.set_account("01", Account::new([Contact::email("kit@example.com", "Lights")]));
    ccb.set_account("02", Account::new([Contact::sms("+12005550100", "Bill").only_for("BILL-READY")]));
    ccb
}

#[tokio::test]
async fn ccb_response_uses_the_root_wrapper_of_the_request() {
    let ccb = ccb_with_accounts();
    let (_, reply) = ask(&ccb, &json!({"C1AccNtfPref": questions(&["01", "02", "03"])})).await;
    let accounts = &reply["C1AccNtfPref"]["accounts"];
    assert_eq!(accounts[0]["notificationPreferences"][0]["personContact"]["contactValue"], "kit@example.com");
    assert_eq!(column(accounts, "errorCode"), json!([null, "NOT_FOUND", "NOT_FOUND"]));
    ccb.set_no_preference(NoPreference::EmptyEntry);
    assert_eq!(ask(&ccb, &questions(&["03"])).await, (200, questions(&["03"])));
}

#[tokio::test]
async fn ccb_rejects_invalid_requests_with_a_problem_document() {
    let ccb = ccb_with_accounts();
    for body in [questions(&["01"; 201]), questions(&["01234567890"]), questions(&[]), json!({"account": []})] {
        let (status, reply) = ask(&ccb, &body).await;
        assert_eq!(status, 400);
        assert!(reply["problemDetailDocument"]["title"].is_string());
    }
    assert_eq!(answer(build_preference_call(&ccb, &questions(&["01"])).basic_auth(USER, Some("guess"))).await.0, 401);
    assert_eq!(ccb.preference_calls().iter().map(|call| call.size).collect::<Vec<_>>(), [201, 1, 0, 0, 1]);
}

#[tokio::test]
async fn ccb_with_oauth_accepts_only_valid_tokens() {
    let ccb = ccb_with_accounts();
    ccb.require_oauth("notices");
    let grant = |scope| {
        let form = [("grant_type", "client_credentials"), ("scope", scope)];
        answer(client().post(ccb.token_url()).basic_auth(USER, Some(PASSWORD)).form(&form))
    };
    assert_eq!(grant("other").await.0, 400);
    let (_, reply) = grant("notices").await;
    let with_token =
        || build_preference_call(&ccb, &questions(&["01"])).bearer_auth(reply["access_token"].as_str().unwrap());
    assert_eq!(ask(&ccb, &questions(&["01"])).await.0, 401);
    assert_eq!(answer(with_token()).await.0, 200);
    ccb.revoke_tokens();
    assert_eq!(answer(with_token()).await.0, 401);
}

#[tokio::test]
async fn ccb_account_faults_apply_to_the_configured_number_of_calls() {
    let ccb = ccb_with_accounts();
    let body = questions(&["01", "01", "02", "03"]);
    ccb.queue_faults([ccb::Fault::Status(503)]);
    ccb.fail_account("01", AccountFault::SystemError, FaultRepetition::Next(1));
    ccb.fail_account("02", AccountFault::Omitted, FaultRepetition::Always);
    ccb.fail_account("03", AccountFault::FailsCall(500), FaultRepetition::Next(1));
    assert_eq!((ask(&ccb, &body).await.0, ask(&ccb, &body).await.0), (503, 500));
    let codes = async || column(&ask(&ccb, &body).await.1["accounts"], "errorCode");
    assert_eq!(codes().await, json!(["SYSTEM_ERROR", "SYSTEM_ERROR", "NOT_FOUND"]));
    assert_eq!(codes().await, json!([null, null, "NOT_FOUND"]));
    ccb.clear_faults();
    ccb.merge_duplicate_queries();
    assert_eq!(codes().await, json!([null, "NOT_FOUND", "NOT_FOUND"]));
}

#[tokio::test]
async fn ccb_can_shuffle_its_results() {
    let ccb = ccb_with_accounts();
    ccb.shuffle_results(3);
    let reply = ask(&ccb, &questions(&["01"; 20])).await.1;
    let mut order: Vec<u64> = serde_json::from_value(column(&reply["accounts"], "sequence")).unwrap();
    assert!(!order.is_sorted());
    order.sort_unstable();
    assert_eq!(order, Vec::from_iter(0..20));
}

#[test]
fn outbound_message_has_the_same_fields_as_json_and_xml() {
    let message = OutboundMessage::new("77", "01", "BILL-READY")
        .contact(Contact::email("kit@example.com", "Bill"))
        .parameter("PAYEE", "Gas & Light");
    let json: Value = serde_json::from_str(&message.json()).unwrap();
    assert_eq!(json["sendDetail"]["templateParameters"], json!([{"name": "PAYEE", "value": "Gas & Light"}]));
    assert_eq!(json["sendDetail"]["deliveryInfo"][0]["templateName"], "Bill");
    let xml = message.xml();
    assert!(xml.starts_with("<sendDetail><accountId>01</accountId>"), "{xml}");
    assert!(xml.contains("<templateParameters><name>PAYEE</name><value>Gas &amp; Light</value></templateParameters>"));
}

#[test]
fn nms_keeps_rows_as_a_poller_expects_them() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("nms.db");
    let nms = Nms::open(&path).unwrap().with_clock(Arc::new(start_time));
    let id = nms.insert(Row::with_id(40, Outage::new("OUT-START").customer("01", "2 Oak & Ash"))).unwrap();
    assert!(nms.text(id).unwrap().contains("<CUSTOMERADDRESS>2 Oak &amp; Ash</CUSTOMERADDRESS>"));
    assert_eq!(nms.insert_all(["a", "b"]).unwrap(), 2);
    nms.set_flag(41, 'E').unwrap();
    nms.set_text(41, "é").unwrap();
    assert_eq!((nms.flag(41).unwrap(), nms.count('N').unwrap()), ('E', 2));
    assert!(nms.insert(Row::with_id(40, "again")).is_err());
    assert!(nms.set_flag(39, 'Y').is_err());

    let sql = "SELECT TEXT_SIZE, INSERT_TIME FROM MYC_CSS_PARAM_VIO_TEXT WHERE PARAM_VIO_ID = 41";
    let poller = rusqlite::Connection::open(path).unwrap();
    let stored: (i64, String) = poller.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(stored, (2, "2026-02-03 04:05:06".into()));
}

#[test]
fn storm_has_distinct_customers_and_the_expected_defect_counts() {
    let storm = Storm::new(2000, start_time()).with_bills(100).with_templates(10).with_defect_interval(90).with_seed(7);
    let preferences = storm.preferences();
    let accounts: HashSet<_> = (0..2000).map(|index| storm.account_id(index)).collect();
    assert_eq!(accounts.len(), 2000);
    assert!(accounts.iter().any(|account| account.starts_with('0')));
    assert_eq!(preferences(&storm.account_id(2000), "OUT-START"), None);

    let contacts: Vec<_> = (accounts.iter().flat_map(|account| preferences(account, "OUT-START").unwrap().contacts))
        .chain(storm.bills().flat_map(|bill| bill.contacts))
        .collect();
    let addresses: HashSet<_> = contacts.iter().map(|contact| &contact.value).collect();
    let templates: HashSet<_> = contacts.iter().map(|contact| contact.template.clone()).collect();
    assert_eq!(templates, storm.campaigns().collect());

    let expected = storm.expected();
    let found = [
        storm.rows().filter(|row| !row.text.ends_with("OUTAGE>")).count(),
        2100 - addresses.len(),
        addresses.iter().filter(|address| address.ends_with("@.com")).count(),
        storm.undeliverable_addresses().filter(|address| addresses.contains(address)).count(),
    ];
    assert_eq!(found, [6, 6, 5, 5]);
    assert_eq!(
        [expected.malformed_rows, expected.no_preference, expected.malformed_addresses, expected.undeliverable],
        [6, 6, 5, 5]
    );
    assert_eq!(expected.delivered, 2100 - 22);
    assert!(storm.rows().eq(storm.rows()) && !storm.rows().eq(storm.with_seed(8).rows()));
}
