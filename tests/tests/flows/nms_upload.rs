use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::SignedDuration;
use serde_json::json;
use tieline_sandbox::nms::{Outage, Row};
use tieline_shared::customer::{LINK, Notice};
use tieline_shared::ledger::lease::LEASE_DURATION;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::chaos::{Chaos, PlatformFault};
use tieline_tests::harness::TestHarness;

use crate::link_channels::{account, address, crash_after_every_call, outage, told, town};

const FLOW: &str = "nms-upload";

/// Takes the notices out of the queue.
async fn queued(harness: &TestHarness) -> Vec<Notice> {
    let messages = harness.platform().queues.receive(LINK, 100, LEASE_DURATION).await.unwrap();
    let notices = |body: &str| {
        let envelope: serde_json::Value = tieline_shared::ledger::stored::decode(body).ok().unwrap();
        serde_json::from_value::<Vec<Notice>>(envelope["records"].clone()).unwrap()
    };
    messages.iter().flat_map(|message| notices(&message.body)).collect()
}

fn pairs(notice: &Notice) -> Vec<String> {
    notice.data.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

/// Replaces the table with one that has no key and no `INSERT_TIME`.
fn keyless_table(harness: &TestHarness, rows: &[(i64, String)]) -> rusqlite::Connection {
    let database = rusqlite::Connection::open(harness.folder().join("nms.db")).unwrap();
    let schema = "DROP TABLE MYC_CSS_PARAM_VIO_TEXT;
        CREATE TABLE MYC_CSS_PARAM_VIO_TEXT (PARAM_VIO_ID NUMERIC, VIO_TEXT TEXT, CSS_NOTIFIED TEXT); BEGIN";
    database.execute_batch(schema).unwrap();
    for (id, text) in rows {
        database.execute("INSERT INTO MYC_CSS_PARAM_VIO_TEXT VALUES (?1, ?2, 'N')", (id, text)).unwrap();
    }
    database.execute_batch("COMMIT").unwrap();
    database
}

#[tokio::test]
async fn the_header_and_data_pairs_follow_the_property_list_and_the_lookup() {
    let mut harness = town();
    harness.lookup("ConfigProps", "PropertyName,Value\nnms.datafield.propertylist,\"CAUSE, FEEDER,CREWETA\"\n");
    harness.lookup("NMS_STREAM_TROUBLE_CODE", "TroubleCode,Description\nT4,Fallen tree\n");
    let row = outage(1).customer(&account(1), "2 Ash & Oak").value("FEEDER", "T4").value("CAUSE", "T4");
    harness.nms.insert(Row::with_id(71, row.value("CUSTOMERSOUT", 9).picklist("WEATHER", "Sleet"))).unwrap();
    harness.run(FLOW).await;
    let [notice] = &queued(&harness).await[..] else { panic!("one notice was expected") };
    let Notice { account_id, notification_type, message_id, origin, notification_template, .. } = notice;
    assert_eq!(
        [account_id, notification_type, message_id, origin, notification_template],
        ["0000000001", "OUT-START", "71", "NMS", ""]
    );
    assert_eq!(
        pairs(notice),
        [
            "CUSTOMERADDRESS1=1 Fen Lane",
            "CUSTOMERADDRESS2=2 Ash & Oak",
            "CAUSE=Fallen tree",
            "FEEDER=T4",
            "WEATHER=Sleet"
        ]
    );
}

#[tokio::test]
async fn a_trouble_code_without_a_description_stays_as_it_is() {
    let mut harness = town();
    harness.lookup("NMS_STREAM_TROUBLE_CODE", "TroubleCode,Description\nT4,\n");
    harness.nms.insert_all(["T4", "T5"].map(|code| outage(1).value("CAUSE", code))).unwrap();
    harness.run(FLOW).await;
    assert_eq!(
        queued(&harness).await.iter().map(|notice| pairs(notice).remove(1)).collect::<Vec<_>>(),
        ["CAUSE=T4", "CAUSE=T5"]
    );
}

#[tokio::test]
async fn a_crash_at_any_point_yields_one_message_for_each_customer() {
    let prepare = async || {
        let harness = town();
        harness.nms.insert_all([outage(1).customer(&account(2), "2 Mill Yard").xml(), "<broken>".into()]).unwrap();
        (harness, json!({}))
    };
    crash_after_every_call(FLOW, prepare, async |harness, call| {
        harness.settle().await;
        assert_eq!(told(&harness), [1, 2].map(address), "call {call}");
        assert_eq!([1, 2].map(|id| harness.nms.flag(id).unwrap()), ['Y', 'E'], "call {call}");
        assert_eq!(harness.format_counts(FLOW).await, "2 in: 1 done, 1 parked:malformed", "call {call}");
        for flow in ["link-channels", "responsys-send"] {
            assert_eq!(harness.format_counts(flow).await, "2 in: 2 done", "{flow}, call {call}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_failing_queue_leaves_rows_new_and_flags_only_those_it_accepted() {
    for (accepted_messages, flagged) in [(0, 0), (1, 200)] {
        let harness = town();
        harness.nms.insert_all((1..=300).map(outage)).unwrap();
        let sends = AtomicUsize::new(0);
        let chaos = Chaos::new(harness.platform(), move |call| {
            let fails = call.action == "queues.send" && sends.fetch_add(1, Ordering::SeqCst) >= accepted_messages;
            if fails { PlatformFault::Fail } else { PlatformFault::Pass }
        });
        assert!(harness.invoke_on(&chaos.platform(), FLOW, json!({})).await.error.is_some());
        assert_eq!(['Y', 'N', 'E'].map(|flag| harness.nms.count(flag).unwrap()), [flagged, 300 - flagged, 0]);
        for notice in queued(&harness).await {
            assert_eq!(harness.nms.flag(notice.message_id.parse().unwrap()).unwrap(), 'Y');
        }
        harness.settle().await;
        assert_eq!(told(&harness), (1..=300).map(address).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_malformed_row_is_flagged_and_mailed_and_goes_once_corrected() {
    let harness = town();
    let row = harness.nms.insert(outage(1).customer("", "2 Mill Yard")).unwrap();
    harness.settle().await;
    harness.replay(FLOW).await;
    harness.settle().await;
    assert_eq!((harness.nms.flag(row).unwrap(), told(&harness)), ('E', vec![address(1)]));
    assert_eq!(harness.list_parked(FLOW, ParkedStore::Parked).await[0].detail, "the account is missing");
    assert!(harness.mail().await[0].contains("the account is missing"));

    harness.nms.set_text(row, &outage(1).customer(&account(2), "2 Mill Yard").xml()).unwrap();
    harness.replay(FLOW).await;
    harness.settle().await;
    assert_eq!((harness.nms.flag(row).unwrap(), told(&harness)), ('Y', vec![address(1), address(2)]));
    assert_eq!(harness.format_counts(FLOW).await, "1 in: 1 skipped:replayed");
}

#[tokio::test]
async fn a_low_id_committed_late_is_picked_up_and_carries_its_sequence() {
    let harness = town();
    for id in [900, 5] {
        harness.nms.insert(Row::with_id(id, outage(1))).unwrap();
        harness.run(FLOW).await;
        assert_eq!(queued(&harness).await[0].order.as_ref().unwrap().sequence, id.unsigned_abs());
    }
}

#[tokio::test]
async fn times_reach_responsys_unchanged_and_none_is_no_date() {
    let harness = town();
    for (number, none) in [(1, "0"), (2, "-1")] {
        let row = outage(number).value("OUTAGETIME", 1_900_000_000).value("ESTRESTTIME", none);
        harness.nms.insert(row.value("COMPLETIONTIME", none)).unwrap();
    }
    harness.run(FLOW).await;
    assert!(queued(&harness).await.iter().all(|notice| notice.time("ESTRESTTIME").is_none()));
    harness.settle().await;
    let mut messages = harness.responsys.messages();
    messages.sort_by_key(|message| message.address.clone());
    let times = ["OUTAGETIME", "ESTRESTTIME", "COMPLETIONTIME"];
    let sent: Vec<_> = messages.iter().map(|message| times.map(|key| message.data[key].as_str())).collect();
    assert_eq!(sent, [["1900000000", "0", "0"], ["1900000000", "-1", "-1"]]);
}

#[tokio::test]
async fn a_row_that_waited_too_long_in_nms_expires() {
    let harness = town();
    harness
        .nms
        .insert(Row { inserted_at: Some(harness.now() - SignedDuration::from_hours(13)), ..outage(1).into() })
        .unwrap();
    harness.settle().await;
    assert_eq!(harness.format_counts("link-channels").await, "1 in: 1 skipped:expired");
    assert!(told(&harness).is_empty());
}

#[tokio::test]
async fn each_account_of_a_row_is_told_only_its_own_address() {
    let harness = town();
    harness.nms.insert(outage(1).customer(&account(2), "2 Mill Yard")).unwrap();
    harness.settle().await;
    assert_eq!(told(&harness), [1, 2].map(address));
    for message in harness.responsys.messages() {
        let (number, own) = if message.address == address(1) { (1, "1 Fen Lane") } else { (2, "2 Mill Yard") };
        assert_eq!([&message.data["INT_ACCOUNT_ID"], &message.data["CUSTOMERADDRESS1"]], [&account(number), own]);
        assert!(!message.data.contains_key("CUSTOMERADDRESS2"));
    }
}

#[tokio::test]
async fn rows_that_share_an_id_across_a_page_all_go_from_a_table_without_insert_time() {
    let harness = town();
    let rows: Vec<_> = (1..=2010).map(|number| (number.min(1990) as i64, outage(number).xml())).collect();
    keyless_table(&harness, &rows);
    harness.run(FLOW).await;
    assert_eq!(harness.nms.count('Y').unwrap(), 2010);
    assert_eq!(harness.format_counts(FLOW).await, "2010 in: 2010 done");
    assert_eq!(queued(&harness).await.len(), 2010);
}

#[tokio::test]
async fn malformed_rows_that_share_an_id_are_each_parked_and_leave_nothing_waiting() {
    let harness = town();
    let database = keyless_table(&harness, &[(7, outage(1).xml()), (7, "<two>".into()), (7, "<three>".into())]);
    harness.settle().await;
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 1 done, 2 parked:malformed");
    database
        .execute("UPDATE MYC_CSS_PARAM_VIO_TEXT SET VIO_TEXT = ?1 WHERE VIO_TEXT = '<two>'", [outage(2).xml()])
        .unwrap();
    harness.replay(FLOW).await;
    harness.settle().await;
    assert_eq!(told(&harness), [1, 2].map(address));
    assert_eq!(harness.format_counts(FLOW).await, "4 in: 2 done, 1 skipped:replayed, 1 parked:malformed");
    assert_eq!(harness.list_parked(FLOW, ParkedStore::Parked).await.len(), 1);
}

#[tokio::test]
async fn pushed_xml_goes_once_even_when_its_row_is_polled_too() {
    let harness = town();
    for _ in 0..2 {
        assert_eq!(harness.post(FLOW, "violationId=8", &outage(1).xml()).await.status, 200);
    }
    harness.nms.insert(Row::with_id(8, outage(1))).unwrap();
    assert_eq!(harness.post(FLOW, "violationId=8", &outage(1).value("CAUSE", "Ice").xml()).await.status, 409);
    harness.settle().await;
    assert_eq!((harness.nms.flag(8).unwrap(), told(&harness)), ('Y', vec![address(1)]));
    assert_eq!(harness.format_counts("link-channels").await, "2 in: 1 done, 1 parked:conflict");
}

#[tokio::test]
async fn pushed_source_json_may_repeat_its_id_across_accounts_and_name_its_template() {
    let harness = town();
    let message = |number| {
        json!({ "accountId": account(number), "notificationType": "OUT-START", "messageId": 31, "origin": "NMS",
            "notificationTemplate": "Gale", "data": [{ "key": "CAUSE", "value": "Ice" }] })
    };
    for body in [message(1), json!([message(2), message(3)])] {
        assert_eq!(harness.post(FLOW, "", &body.to_string()).await.status, 200);
    }
    harness.settle().await;
    assert_eq!(told(&harness), [1, 2, 3].map(address));
    assert!(harness.responsys.messages().iter().all(|sent| sent.campaign == "Gale" && sent.data["CAUSE"] == "Ice"));
}

#[tokio::test]
async fn a_malformed_push_is_refused_whole_with_its_cause() {
    let harness = town();
    let with_data =
        |data| json!({ "accountId": "1", "notificationType": "T", "messageId": "1", "data": data }).to_string();
    for (query, body, cause) in [
        ("", outage(1).xml(), "violation id"),
        ("", String::new(), "empty"),
        ("", "{\"accountId\":".into(), "bad JSON"),
        ("", with_data(json!(["Ice"])), "`data`"),
        ("", with_data(json!([{ "key": "CAUSE", "val": "Ice" }])), "`data`"),
        ("", with_data(json!([{ "key": "CAUSE", "value": { "text": "Ice" } }])), "`data`"),
        ("violationId=1", Outage::new("OUT-START").xml(), "no customer"),
        ("violationId=1", outage(1).customer("", "2 Mill Yard").xml(), "account is missing"),
        ("violationId=1", format!("<all>{}{}</all>", outage(1).xml(), outage(2).xml()), "only one DATAAREA"),
    ] {
        let reply = harness.post(FLOW, query, &body).await;
        assert!(reply.status == 400 && reply.body.contains(cause), "{body}: {reply:?}");
    }
    assert!(queued(&harness).await.is_empty());
}
