//! The functions as they are deployed: Lambda binaries on DynamoDB, S3, SQS and SES.

mod stack;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tieline_sandbox::{OutageMode, Storm};
use tieline_shared::io::sql::Param;
use tieline_shared::ledger::parked::{self, ParkedStore};
use tieline_shared::ledger::stored::FORMAT;

use crate::database;
use stack::Stack;

const SENDER: &str = "responsys-send";

#[tokio::test]
async fn rows_in_postgres_and_a_post_from_ccb_reach_responsys_once_each() {
    let (nms, server) = database().await;
    let stack = Stack::deploy(Some(&server)).await;
    let storm = Storm::new(24, Timestamp::now()).with_bills(1).with_defect_interval(6);
    storm.prepare(&stack.ccb, &stack.responsys);
    let table = "CREATE TABLE MYC_CSS_PARAM_VIO_TEXT (PARAM_VIO_ID serial, VIO_TEXT text,
                 CSS_NOTIFIED char(1) DEFAULT 'N', INSERT_TIME timestamp DEFAULT LOCALTIMESTAMP)";
    nms.execute(table, &[]).await.unwrap();
    for row in storm.rows() {
        nms.execute("INSERT INTO MYC_CSS_PARAM_VIO_TEXT (VIO_TEXT) VALUES (:1)", &[Param::Text(row.text)])
            .await
            .unwrap();
    }

    for _ in 0..2 {
        stack.on_schedule("nms-upload").await;
        stack.post(&storm.bills().next().unwrap().json()).await;
    }
    stack.poll("link-channels", 2).await;
    stack.poll(SENDER, 2).await;
    stack.on_schedule("watchdog").await;

    let (received, sends) = (stack.responsys.counts(), stack.counts(SENDER).await);
    assert_eq!((received.messages, received.duplicates), (storm.expected().delivered, 0));
    assert_eq!((sends.done(), sends.waiting()), (received.messages as i64, 0));
    let flags = "SELECT string_agg(CSS_NOTIFIED, '' ORDER BY PARAM_VIO_ID) FROM MYC_CSS_PARAM_VIO_TEXT";
    assert_eq!(nms.query(flags, &[]).await.unwrap().rows[0][0].as_deref(), Some("YYYYYEYYYYYYYYYYYYYYYYYY"));
    assert_eq!(
        stack.mail_subjects().await,
        ["tieline: nms-upload parked records", "tieline: responsys-send parked records"]
    );
    stack.assert_logs_are_discreet_json();
}

#[tokio::test]
async fn a_bad_sqs_record_fails_alone() {
    let stack = Stack::deploy(None).await;
    for bill in Storm::new(0, Timestamp::now()).with_bills(2).bills() {
        stack.post(&bill.json()).await;
    }
    let (queue, mut batch) = stack.receive(SENDER).await.remove(0);
    let (garbage, newer) = ("<to>ada@example.com", json!({ "v": FORMAT + 1, "body": "ada@example.com" }).to_string());
    assert!(
        stack
            .platform
            .queues
            .send(queue, vec![garbage.into(), newer.clone()], Duration::ZERO)
            .await
            .iter()
            .all(Result::is_ok)
    );
    batch.splice(1..1, stack.receive(SENDER).await.remove(0).1);
    assert_eq!(batch.len(), 4);

    let answer = stack.deliver(SENDER, queue, &batch).await;

    let newer = batch.iter().find(|message| message.body == newer).unwrap();
    assert_eq!(answer, json!({ "batchItemFailures": [{ "itemIdentifier": newer.id }] }));
    assert_eq!(stack.responsys.counts().messages, 2);
    let mut records = Vec::new();
    parked::scan(&stack.platform, SENDER, ParkedStore::Parked, |record| records.push(record)).await.unwrap();
    assert_eq!(records.len(), 1);
    assert_eq!(records[0].input(&stack.platform).await.unwrap().get(), json!(garbage).to_string());
    stack.assert_logs_are_discreet_json();
}

#[tokio::test]
async fn work_waits_out_an_outage_and_the_operators_are_told() {
    let stack = Stack::deploy(None).await;
    stack.responsys.server().start_outage(OutageMode::Unavailable).unwrap();
    stack.post(&Storm::new(0, Timestamp::now()).with_bills(1).bills().next().unwrap().json()).await;
    stack.poll(SENDER, 1).await;
    assert_eq!(stack.mail_subjects().await, ["tieline: responsys-send is failing"]);
    assert_eq!(stack.counts(SENDER).await.waiting(), 1);

    stack.responsys.server().end_outage().unwrap();
    // The functions run on the real clock.
    for _ in 0..30 {
        if stack.responsys.counts().messages > 0 {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        stack.on_schedule("watchdog").await;
        stack.poll(SENDER, 1).await;
    }

    assert_eq!((stack.responsys.counts().messages, stack.counts(SENDER).await.done()), (1, 1));
    stack.assert_logs_are_discreet_json();
}
