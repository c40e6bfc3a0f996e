//! One file per attribute, and HTTP.

use tieline_sandbox::{OutageMode, TransportFault};

use super::*;

pub(super) fn start_receiver(harness: &mut TestHarness, lines: &str) -> Receiver {
    let receiver = Receiver::start(harness.options()).unwrap();
    harness.set("hcm.output.http", &format!("url = \"{}/people\"\n{lines}", receiver.server().url()));
    receiver
}

#[tokio::test]
async fn each_attribute_gets_one_file_whenever_the_run_dies() {
    for call in 5..20 {
        let (mut harness, hcm) = create_site("");
        harness.set("hcm.output", "files = \"per-attribute\"");
        let content = json!({ "Changed Attributes": [{ "A/b": "1" }, { "A.b": "2" }] }).to_string();
        hcm.publish(
            PATH,
            build_tied_entries(0..2, harness.now() - MINUTE).map(|entry| Entry { content: content.clone(), ..entry }),
        );
        crash_after_call(&harness, call).await;
        poll(&harness).await;
        let changes = changes(&harness).await;
        let values: Vec<&Value> = changes.iter().map(|change| &change["attributes"][0]["new"]).collect();
        assert_eq!(values, ["1", "2", "1", "2"], "call {call}");
    }
}

#[tokio::test]
async fn posts_wait_out_an_outage_and_carry_their_ids() {
    let (mut harness, hcm) = create_site("");
    let receiver = start_receiver(&mut harness, "");
    hcm.publish(PATH, build_tied_entries(0..3, harness.now() - MINUTE));
    receiver.server().start_outage(OutageMode::Unavailable).unwrap();
    assert!(poll_expecting_error(&harness).await.contains("the receiver is unavailable"));
    receiver.server().end_outage().unwrap();
    poll(&harness).await;
    assert_eq!((receiver.accepted().len(), harness.format_counts(FLOW).await), (3, "3 in: 3 done".into()));
    for request in receiver.accepted() {
        assert_eq!((&*request.method, &*request.path), ("POST", "/people"));
        assert_eq!(request.body.parse::<Value>().unwrap()["id"], request.key);
    }
    assert_eq!((harness.files("outbox/").await, harness.files("staged/").await), (vec![], vec![]));
}

#[tokio::test]
async fn a_patch_that_is_refused_or_has_no_address_is_parked() {
    let (mut harness, hcm) = create_site("");
    harness.set("hcm.output", "path_key = \"PersonNumber\"");
    let (receiver, at) = (start_receiver(&mut harness, "method = \"PATCH\""), harness.now() - MINUTE);
    hcm.publish(PATH, build_tied_entries(0..2, at).chain([Entry { content: "{}".into(), ..Entry::new(2, at) }]));
    receiver.refuse("\"0000001\"", 422);
    poll(&harness).await;
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 1 done, 2 parked:refused");
    receiver.accept_all();
    harness.replay(FLOW).await;
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 2 done, 1 parked:refused");
    let requests: Vec<String> = receiver.accepted().iter().map(|it| format!("{} {}", it.method, it.path)).collect();
    assert_eq!(requests, ["PATCH /people/0000000", "PATCH /people/0000001"]);
}

#[tokio::test]
async fn a_dry_run_delivers_nothing_and_moves_no_cursor() {
    let (mut harness, hcm) = create_site("");
    let receiver = start_receiver(&mut harness, "");
    hcm.publish(PATH, build_tied_entries(0..2, harness.now() - MINUTE));
    let report = harness.invoke(FLOW, json!({ "dry_run": true })).await;
    assert_eq!(report.rehearsal.iter().filter(|effect| effect["would"] == "POST").count(), 2);
    assert!(receiver.accepted().is_empty());
    poll(&harness).await;
    assert_eq!(receiver.accepted().len(), 2);
}

#[tokio::test]
async fn a_web_page_with_status_200_is_not_success() {
    let (mut harness, hcm) = create_site("");
    let receiver = start_receiver(&mut harness, "");
    hcm.publish(PATH, build_tied_entries(0..2, harness.now() - MINUTE));
    receiver.refuse_with_body("", 200, "\n<!DOCTYPE html>\n<html><body><form>Sign in</form></body></html>");
    assert!(poll_expecting_error(&harness).await.contains("web page"));
    assert_eq!(harness.format_counts(FLOW).await, "2 in: 2 waiting");
    receiver.accept_all();
    poll(&harness).await;
    assert_eq!((receiver.accepted().len(), harness.format_counts(FLOW).await), (2, "2 in: 2 done".into()));
}

#[tokio::test]
async fn no_request_is_sent_before_retry_after_has_elapsed() {
    for is_receiver in [false, true] {
        let (mut harness, hcm) = create_site("");
        let receiver = start_receiver(&mut harness, "");
        let server = if is_receiver { receiver.server() } else { hcm.server() };
        hcm.publish(PATH, build_tied_entries(0..1, harness.now() - MINUTE));
        server.set_transport_faults(|| Some(TransportFault::Throttle(300)));
        poll_expecting_error(&harness).await;
        server.set_transport_faults(|| None);
        harness.platform().clock.advance(MINUTE * 4);
        let report = harness.invoke_on(harness.platform(), FLOW, json!({})).await;
        assert!(receiver.accepted().is_empty() && report.error.unwrap().contains("Retry-After"));
        harness.platform().clock.advance(MINUTE * 2);
        poll(&harness).await;
        assert_eq!(receiver.accepted().len(), 1);
    }
}
