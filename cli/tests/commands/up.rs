//! `up`, with and without `--until-idle`.

use serde_json::Value;
use tieline_sandbox::responsys::Fault;
use tieline_sandbox::{Gate, OutageMode, PASSWORD, USER};
use tieline_shared::runtime::http_entry::MAX_BODY_BYTES;

use crate::test_directory::{Site, TEST_TIMEOUT, assert_says, storm};

#[tokio::test]
async fn up_answers_http_and_reloads_only_valid_settings() {
    let site = Site::before(storm(0));
    let mut up = site.folder.start("up");
    let listening: Value = serde_json::from_str(&up.line_with("listening").await).unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let post = async |path: &str, user: &str| {
        let request = client.post(format!("http://{}/{path}", listening["address"].as_str().unwrap()));
        let bill = storm(0).with_bills(1).bills().next().unwrap().json();
        request.basic_auth(user, Some(PASSWORD)).body(bill).send().await.unwrap().status().as_u16()
    };
    assert_eq!([post("bills", USER).await, post("ccb-upload", "billing").await], [404, 401]);
    assert_eq!(post("ccb-upload", USER).await, 200);
    up.line_with(r#""flow":"responsys-send""#).await;

    let line = site.folder.edit("tieline.toml", &format!("user = '{USER}'"), "usr = 'billing'");
    assert_says(&up.line_with("the old settings stay in force").await, &format!("tieline.toml:{line}"));
    assert_eq!(post("ccb-upload", USER).await, 200);
    site.folder.edit("tieline.toml", "usr", "user");
    up.line_with("settings reloaded").await;
    assert_eq!([post("ccb-upload", USER).await, post("ccb-upload", "billing").await], [401, 200]);

    up.interrupt();
    assert_eq!((up.exit_status().await, site.messages()), (Some(0), 1));
}

#[tokio::test]
async fn a_full_sync_learns_of_a_post_that_is_far_too_large() {
    let site = Site::before(storm(0));
    site.folder.edit("tieline.toml", "[nms]", "[clairvia]\ncontent_types = ['DEG']\n[nms]");
    site.folder.text("pause clairvia-sync");
    let mut up = site.folder.start("up");
    let listening: Value = serde_json::from_str(&up.line_with("listening").await).unwrap();
    let url = format!("http://{}/clairvia-sync", listening["address"].as_str().unwrap());
    let request = reqwest::Client::builder().no_proxy().build().unwrap().post(url).basic_auth(USER, Some(PASSWORD));
    let body = String::from("<PERSON_BASIC_FULLSYNC>") + &" ".repeat(MAX_BODY_BYTES * 4);
    assert_eq!(request.body(body).send().await.unwrap().status(), 413);
    let gap = site.folder.path("files/inbox/peoplesoft/posted-000000000001-PERSON_BASIC_FULLSYNC.refused");
    assert!(gap.exists(), "{:?}", site.folder.contents().keys());
}

#[tokio::test]
async fn ctrl_c_lets_a_call_in_flight_end_and_is_not_taken_for_idleness() {
    let (site, gate) = (Site::before(storm(1)), Gate::new());
    site.responsys.queue_faults([Fault::AcceptThenHold(gate.clone())]);
    let mut up = site.folder.start("up --until-idle");
    tokio::time::timeout(TEST_TIMEOUT, gate.wait_until_reached()).await.unwrap();
    up.interrupt();
    up.line_with("stopping").await;
    gate.release();
    assert_eq!(up.exit_status().await, Some(1));
    assert_eq!(site.folder.status("responsys-send")["done"], 1);
}

#[tokio::test]
async fn until_idle_retries_through_a_short_outage() {
    let site = Site::before(storm(2));
    site.ccb.server().start_outage(OutageMode::Unavailable).unwrap();
    let mut up = site.folder.start("up --until-idle");
    up.line_with("invocation failed").await;
    site.ccb.server().end_outage().unwrap();
    assert_eq!((up.exit_status().await, site.messages()), (Some(0), 2));
}

#[test]
fn until_idle_ends_with_1_and_the_cause_when_a_function_keeps_failing() {
    let site = Site::before(storm(2));
    site.folder.edit("tieline.toml", "nms.db", "absent.db");
    assert_says(&site.folder.exits(1, "up --until-idle").0, "\nnms-upload: the NMS database");
    assert_eq!(site.folder.status("nms-upload")["state"], "failing");
    assert_says(&site.folder.exits(1, "run nms-upload").0, "nms-upload failed: the NMS database");
}

#[tokio::test]
async fn a_schedule_in_the_settings_is_applied_and_an_invalid_one_is_an_error() {
    let site = Site::before(storm(0));
    site.folder.edit("tieline.toml", "[nms]", "[schedules]\nwatchdgo = '1s'\n\n[nms]");
    assert_says(&site.folder.exits(1, "check").0, "`watchdgo` is not a function that has a schedule");
    site.folder.edit("tieline.toml", "watchdgo", "watchdog");
    let mut up = site.folder.start("up");
    let mut runs = Vec::new();
    // Its own schedule would need minutes for these.
    let three_runs = async {
        while runs.len() < 3 {
            tokio::time::sleep(TEST_TIMEOUT / 300).await;
            runs.extend(site.folder.status("watchdog")["last_success"].as_str().map(String::from));
            runs.dedup();
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, three_runs).await.unwrap();
    up.interrupt();
    assert_eq!(up.exit_status().await, Some(0));
}

/// A symlink loop fails the listing for root too, unlike a directory without read permission.
#[test]
fn an_inbox_that_cannot_be_listed_fails_only_its_own_flow() {
    let site = Site::before(storm(20));
    std::fs::create_dir_all(site.folder.path("files/inbox/ced")).unwrap();
    std::os::unix::fs::symlink("loop", site.folder.path("files/inbox/ced/loop")).unwrap();
    site.folder.exits(1, "up --until-idle");

    let rows: Vec<Value> = serde_json::from_str(&site.folder.exits(1, "--json status").0).unwrap();
    let failing: Vec<&Value> = rows.iter().filter(|row| row["state"] == "failing").collect();
    assert_eq!(failing.iter().map(|row| &row["function"]).collect::<Vec<_>>(), ["ced-dispatch"]);
    assert_says(&failing[0]["problems"].to_string(), "inbox/ced/loop");
    assert_eq!(site.folder.status("watchdog")["state"], "ok");
    let sender = site.folder.status("responsys-send");
    assert!(site.messages() > 0 && sender["done"] == site.messages() && sender["waiting"] == 0, "{sender}");
}
