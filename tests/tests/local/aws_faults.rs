//! Replies that AWS gives under load and MiniStack never does, from a scripted server.

use std::collections::HashSet;
use std::sync::Arc;

use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tieline_shared::ledger::stored;
use tieline_shared::platform::aws::{self, Resources};
use tieline_shared::platform::{Condition, Etag, Key, Overwrite, Platform, Range, WriteResult};
use tieline_tests::servers::loopback_sdk_config;

use crate::contract::{build_email, put};

async fn start_server(server: axum::Router) -> Platform {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, server).into_future());
    let resources =
        Resources { table: "table".into(), bucket: "bucket".into(), queue_url_prefix: format!("{endpoint}/") };
    aws::open(&loopback_sdk_config(&endpoint).await, resources)
}

/// A platform whose calls get these replies in turn, and the bodies of those calls.
async fn start_scripted_server(replies: Vec<(StatusCode, Value)>) -> (Platform, Arc<Mutex<Vec<Value>>>) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let answer = async move |body: String| {
        let mut seen = seen.lock();
        seen.push(serde_json::from_str(&body).unwrap());
        let (status, reply) = &replies[seen.len() - 1];
        (*status, reply.to_string())
    };
    (start_server(axum::Router::new().fallback(answer)).await, calls)
}

fn build_item(sort: &str) -> Value {
    json!({"pk": {"S": "p"}, "sk": {"S": sort}, "v": {"S": "private"}, "ver": {"N": "1"}})
}

#[tokio::test]
async fn keys_that_dynamodb_left_unread_are_requested_again() {
    let unread = json!([{"pk": {"S": "p"}, "sk": {"S": "b"}}]);
    let (platform, calls) = start_scripted_server(vec![
        (
            StatusCode::OK,
            json!({"Responses": {"table": [build_item("a")]}, "UnprocessedKeys": {"table": {"Keys": unread}}}),
        ),
        (StatusCode::OK, json!({"Responses": {"table": [build_item("b")]}})),
    ])
    .await;
    let items = platform.state.get(&[Key::new("p", "a"), Key::new("p", "b")]).await.unwrap();
    assert!(items.iter().all(Option::is_some));
    assert_eq!(calls.lock()[1]["RequestItems"]["table"], json!({"Keys": unread, "ConsistentRead": true}));
}

#[tokio::test]
async fn items_that_dynamodb_left_unwritten_are_sent_again() {
    let left = json!([{"DeleteRequest": {"Key": {"pk": {"S": "p"}, "sk": {"S": "b"}}}}]);
    let replies = vec![(StatusCode::OK, json!({"UnprocessedItems": {"table": left}})), (StatusCode::OK, json!({}))];
    let (platform, calls) = start_scripted_server(replies).await;
    let writes = ["a", "b"].map(|sort| stored::delete(Key::new("p", sort), Condition::Always));
    assert_eq!(platform.state.write(writes.into()).await.unwrap(), [WriteResult::Applied, WriteResult::Applied]);
    assert_eq!(calls.lock()[1]["RequestItems"]["table"], left);
}

#[tokio::test]
async fn each_statement_of_a_batch_has_its_own_result_and_an_undecided_one_is_written_alone() {
    let build_error = |code| json!({"Error": {"Code": code}});
    let responses = json!({"Responses": [{}, build_error("DuplicateItem"), build_error("ThrottlingError")]});
    let replies = [responses, json!({"Responses": {"table": [build_item("b")]}}), json!({})];
    let (platform, calls) = start_scripted_server(replies.map(|reply| (StatusCode::OK, reply)).into()).await;
    let writes = ["a", "b", "c"].map(|sort| put(&Key::new("p", sort), "value", Condition::Absent));
    let results = platform.state.write(writes.into()).await.unwrap();
    assert!(matches!(results[..], [WriteResult::Applied, WriteResult::Conflict(Some(_)), WriteResult::Applied]));
    assert_eq!(calls.lock()[2]["Item"]["sk"]["S"], "c");
}

#[tokio::test]
async fn a_batch_of_statements_that_is_denied_or_answered_in_part_is_written_item_by_item() {
    let denied = build_error_reply(StatusCode::BAD_REQUEST, "AccessDeniedException");
    for first_reply in [denied, (StatusCode::OK, json!({"Responses": [{}]}))] {
        let applied = (StatusCode::OK, json!({}));
        let (platform, calls) = start_scripted_server(vec![first_reply, applied.clone(), applied]).await;
        let writes = ["a", "b"].map(|sort| put(&Key::new("p", sort), "value", Condition::Absent));
        assert_eq!(platform.state.write(writes.into()).await.unwrap(), vec![WriteResult::Applied; 2]);
        assert_eq!(calls.lock().iter().filter(|call| call["Item"].is_object()).count(), 2);
    }
}

#[tokio::test]
async fn a_large_write_that_its_caller_stops_polling_blocks_no_other() {
    let platform = start_server(axum::Router::new().fallback(async || "{}")).await;
    let write = |sort: usize| stored::delete(Key::new("p", sort.to_string()), Condition::Absent);
    let mut large = platform.state.write((1..500).map(write).collect());
    assert!(futures::poll!(&mut large).is_pending());
    let small = tokio::time::timeout(std::time::Duration::from_secs(60), platform.state.write(vec![write(0)]));
    assert_eq!(small.await.unwrap().unwrap(), [WriteResult::Applied]);
}

#[tokio::test]
async fn an_error_does_not_carry_the_reply() {
    let (platform, _) =
        start_scripted_server(vec![(StatusCode::OK, json!({"Responses": {"table": [build_item("a"), 5]}}))]).await;
    let error = platform.state.get(&[Key::new("p", "a")]).await.unwrap_err();
    assert!(!format!("{error:?}").contains("private"), "{error:?}");
}

#[tokio::test]
async fn only_a_long_poll_proves_a_queue_empty() {
    let (platform, calls) = start_scripted_server(vec![(StatusCode::OK, json!({}))]).await;
    assert!(platform.queues.receive("work", 500, std::time::Duration::from_secs(30)).await.unwrap().is_empty());
    assert_eq!(calls.lock()[0]["WaitTimeSeconds"], 1);
}

#[tokio::test]
async fn a_mail_is_not_sent_again_after_a_server_error() {
    let (platform, calls) = start_scripted_server(vec![(StatusCode::SERVICE_UNAVAILABLE, json!({})); 5]).await;
    assert!(platform.mail.send(&build_email("hub@example.com")).await.is_err());
    assert_eq!(calls.lock().len(), 1);
}

#[tokio::test]
async fn a_file_write_whose_reply_was_lost_still_counts_as_the_winner() {
    let stored = Arc::new(Mutex::new(HeaderMap::new()));
    let answer = async move |method: Method, mut headers: HeaderMap, _body: String| {
        let mut stored = stored.lock();
        if method == Method::HEAD {
            stored.clone().into_response()
        } else if stored.is_empty() {
            stored.insert("x-amz-meta-write-id", headers.remove("x-amz-meta-write-id").unwrap());
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        } else {
            (StatusCode::PRECONDITION_FAILED, "<Error><Code>PreconditionFailed</Code></Error>").into_response()
        }
    };
    let platform = start_server(axum::Router::new().fallback(answer)).await;
    assert!(platform.files.write("key", "first".into(), Overwrite::Never).await.unwrap());
    assert!(!platform.files.write("key", "second".into(), Overwrite::Never).await.unwrap());
}

/// A reply of DynamoDB with the error `code`.
fn build_error_reply(status: StatusCode, code: &str) -> (StatusCode, Value) {
    (status, json!({ "__type": format!("com.amazonaws.dynamodb.v20120810#{code}"), "message": "try again" }))
}

#[tokio::test]
async fn every_table_operation_outlasts_throttling_that_exhausts_the_sdks_attempts() {
    let key = || Key::new("p", "a");
    let start_throttling = async |code| {
        let mut replies = vec![build_error_reply(StatusCode::BAD_REQUEST, code); 6];
        replies.push((StatusCode::OK, json!({})));
        start_scripted_server(replies).await.0.state
    };
    let write = async |code, write| start_throttling(code).await.write(vec![write]).await.map(drop);
    let results = tokio::join!(
        write("ProvisionedThroughputExceededException", put(&key(), "value", Condition::Absent)),
        write("ThrottlingException", stored::delete(key(), Condition::Absent)),
        write("RequestLimitExceeded", stored::delete(key(), Condition::Always)),
        async { start_throttling("ThrottlingException").await.get(&[key()]).await.map(drop) },
        async {
            let range = Range { partition: "p".into(), prefix: String::new(), after: None, limit: 1 };
            start_throttling("ThrottlingException").await.range(range).await.map(drop)
        },
    );
    let results = <[_; 5]>::from(results);
    assert!(results.iter().all(Result::is_ok), "{results:?}");
}

#[tokio::test]
async fn items_that_dynamodb_repeatedly_leaves_unwritten_are_written_in_the_end() {
    let unprocessed = json!([{"DeleteRequest": {"Key": {"pk": {"S": "p"}, "sk": {"S": "a"}}}}]);
    let mut replies = vec![(StatusCode::OK, json!({"UnprocessedItems": {"table": unprocessed}})); 8];
    replies.push((StatusCode::OK, json!({})));
    let (platform, calls) = start_scripted_server(replies).await;
    platform.state.write(vec![stored::delete(Key::new("p", "a"), Condition::Always)]).await.unwrap();
    assert_eq!(calls.lock().len(), 9);
}

#[tokio::test]
async fn a_burst_of_errors_does_not_use_up_the_retries_of_other_writes() {
    let bodies = Arc::new(Mutex::new(HashSet::new()));
    let fail_first_attempt = async move |body: String| {
        if !bodies.lock().insert(body) {
            return (StatusCode::OK, "{}".to_owned());
        }
        let (status, reply) = build_error_reply(StatusCode::INTERNAL_SERVER_ERROR, "InternalServerError");
        (status, reply.to_string())
    };
    let platform = start_server(axum::Router::new().fallback(fail_first_attempt)).await;
    let writes = (0..256).map(|index: usize| stored::delete(Key::new("p", index.to_string()), Condition::Absent));
    assert_eq!(platform.state.write(writes.collect()).await.unwrap(), vec![WriteResult::Applied; 256]);
}

#[tokio::test]
async fn a_file_with_tags_or_annotations_is_copied_without_permissions_for_them() {
    let answer = async |headers: HeaderMap| {
        let has_header = |name, value| headers.get(name).is_some_and(|actual| actual == value);
        if has_header("x-amz-tagging-directive", "REPLACE")
            && has_header("x-amz-object-annotation-directive", "EXCLUDE")
        {
            (StatusCode::OK, "<CopyObjectResult></CopyObjectResult>")
        } else {
            (StatusCode::FORBIDDEN, "<Error><Code>AccessDenied</Code></Error>")
        }
    };
    let platform = start_server(axum::Router::new().fallback(answer)).await;
    assert!(platform.files.copy("inbox/scanned", &Etag("1".into()), "archive/scanned").await.unwrap());
}
