//! The on-call engineer's tools.

use serde_json::{Value, json};
use tieline_sandbox::{Nms, OutageMode};

use crate::test_directory::{Site, TestDirectory, assert_says, storm};

fn mail(folder: &TestDirectory) -> String {
    let letters = folder
        .path("files/mail")
        .read_dir()
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    letters.collect::<String>().replace("=\r\n", "")
}

/// Runs until the sender has nothing waiting, which may take until deferred work is due.
fn finish(site: &Site) {
    for _ in 0..60 {
        site.folder.attempt("up --until-idle");
        if site.folder.status("responsys-send")["waiting"] == 0 {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    panic!("{}", site.folder.status("responsys-send"));
}

fn trace(folder: &TestDirectory, id: &str) -> Vec<String> {
    folder
        .json(&format!("trace {id}"))
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["what"].as_str().unwrap().into())
        .collect()
}

#[test]
fn after_a_bad_night_every_customer_has_one_message() {
    let storm = storm(40).with_templates(2);
    let site = Site::before(storm);
    let (folder, template) = (&site.folder, storm.campaigns().next().unwrap());
    site.responsys.set_campaigns(storm.campaigns());
    folder.write("lookups/Email_ID.csv", "Recipient,Email_ID\nto,on-call@example.com\n");
    folder.write("lookups/DeliveryInstance.csv", "Intg_DeliveryInstanceId,ResponsysId\nRESP1,Coastal\n");
    folder.write("lookups/Campaign.csv", &format!("Template,Campaign\n{template},Mistyped\n"));

    site.responsys.server().start_outage(OutageMode::Unavailable).unwrap();
    folder.text("run nms-upload");
    folder.text("run link-channels");
    folder.exits(1, "run responsys-send");
    assert_says(&mail(folder), "Responsys RESP1 (Coastal) is unavailable");
    assert_says(&folder.exits(1, "status").0, "responsys-send: Responsys RESP1 (Coastal) is unavailable");

    folder.text("pause --instance resp1");
    site.responsys.server().end_outage().unwrap();
    folder.text("up --until-idle");
    assert_eq!((site.messages(), &folder.status("responsys-send")["waiting"]), (0, &json!(40)));
    folder.text("resume --instance RESP1");
    finish(&site);
    assert_says(&folder.text("parked list"), "responsys-send, unknown-campaign: 20 records");
    let parked = folder.json("parked list --cause unknown-campaign --since 1h");
    assert_eq!(folder.json("parked list --until 1h"), json!([]));

    folder.write("lookups/Campaign.csv", "Template,Campaign\n");
    assert_says(&folder.exits(1, "parked replay --cause unknown-campaign").1, "add --confirm 20");
    assert_says(&folder.exits(1, "parked replay --cause unknown-campaign --confirm 2").1, "nothing was done");
    folder.text("parked replay --cause unknown-campaign --confirm 20");
    finish(&site);

    let addresses: std::collections::BTreeSet<String> =
        site.responsys.messages().into_iter().map(|message| message.address).collect();
    assert_eq!((site.messages(), addresses.len()), (40, 40));
    folder.text("status");
    let told = trace(folder, parked[0]["subject"].as_str().unwrap()).join("; ");
    let mut rest = told.as_str();
    for step in [
        "received",
        "linked to 1 contact",
        "unknown campaign",
        "given back",
        "accepted by RESP1",
        "CCB has a pending contact",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no `{step}` in its place: {told}")).1;
    }
    let records = folder.json("audit");
    assert!(
        records
            .as_array()
            .unwrap()
            .iter()
            .any(|record| record["what"] == "pause --instance resp1" && record["who"].is_string())
    );
}

#[test]
fn a_false_outage_is_held_and_cancelled_while_later_notices_go() {
    let storm = storm(6).with_templates(1);
    let site = Site::before(storm);
    let folder = &site.folder;
    folder.text("run nms-upload");
    let kind =
        folder.json("trace 1").as_array().unwrap().last().unwrap()["message"].as_str().unwrap().replace("NMS 1 ", "");
    folder.text(&format!("pause --type {kind}"));
    folder.text("up --until-idle");
    assert_says(&folder.exits(1, "status").0, &format!("type {kind} is paused"));
    assert_eq!(trace(folder, "1").last().unwrap(), "waiting to be sent");

    folder.text(&format!("cancel --type {kind} --messages 1-1 --confirm 1"));
    Nms::open(folder.path("nms.db")).unwrap().insert_all(storm.rows().take(1)).unwrap();
    folder.text(&format!("resume --type {kind}"));
    finish(&site);
    assert_eq!(trace(folder, "1").last().unwrap(), "skipped: cancelled");
    assert_eq!(site.messages(), 6);
}

#[test]
fn cancel_counts_queued_notices_and_needs_the_count_confirmed() {
    let site = Site::before(storm(6).with_templates(1));
    let folder = &site.folder;
    folder.text("run nms-upload");
    assert_says(&folder.exits(1, "cancel --since 20m").1, "would cancel 6 notices; add --confirm 6");
    assert_says(&folder.exits(1, "cancel --since 20m --confirm 2").1, "nothing was done");
    let cancelled = folder.json("cancel --messages 1,3-9 --confirm 5");
    assert_eq!((&cancelled["matched"], &cancelled["ranges"]), (&json!(5), &json!([[1, 1], [3, 9]])));
    finish(&site);
    assert_eq!(site.messages(), 1);
}

#[test]
fn pause_warns_about_a_type_that_was_never_seen() {
    let site = Site::before(storm(1).with_templates(1));
    site.folder.text("up --until-idle");
    let warning = site.folder.exits(0, "pause --type OUT_START").1;
    assert_says(&warning, "no notice of type OUT_START");
    let known_type = warning.trim().rsplit(' ').next().unwrap();
    assert_eq!(site.folder.exits(0, &format!("pause --type {known_type}")).1, "");
}

#[tokio::test]
async fn a_replay_under_up_uses_the_settings_just_saved_and_reports_the_outcomes() {
    let storm = storm(4).with_templates(1);
    let site = Site::before(storm);
    let (folder, template) = (&site.folder, storm.campaigns().next().unwrap());
    site.responsys.set_campaigns(storm.campaigns());
    folder.write("lookups/Campaign.csv", &format!("Template,Campaign\n{template},Mistyped\n"));
    folder.text("up --until-idle");
    let mut up = folder.start("up");
    up.line_with("listening").await;
    let first_report = folder.json("parked replay --all --confirm 4");
    folder.write("lookups/Campaign.csv", "Template,Campaign\n");
    let second_report = folder.json("parked replay --all --confirm 4");
    finish(&site);
    assert_eq!(site.messages(), 4);
    assert_eq!(
        first_report,
        json!({ "replayed": 4, "finished": 0, "parked": { "unknown-campaign": 4 }, "waiting": 0 })
    );
    assert_eq!(second_report, json!({ "replayed": 4, "finished": 4, "parked": {}, "waiting": 0 }));
}

#[test]
fn a_file_is_traced_by_its_name() {
    let site = Site::before(storm(0));
    site.folder.write(
        "10000_SENT_20310325_140309.txt",
        "RIID,CUSTOMER_ID,EVENT_CAPTURED_DT\n7,old-1||OUT-START|1,25-Mar-2031 14:03:09\n",
    );
    site.folder.write("10000_SENT_20310325_140309.cnt", "1");
    site.folder.text("drop 10000_SENT_20310325_140309.txt 10000_SENT_20310325_140309.cnt");
    assert_eq!(trace(&site.folder, "10000_sent_20310325_140309.txt"), ["is in inbox/ced/"]);
    site.folder.text("up --until-idle");
    assert_says(
        trace(&site.folder, "10000_SENT_20310325_140309.txt").last().unwrap(),
        "1 of 1 row finished, 0 parked; archived",
    );
}

#[test]
fn oics_exports_are_imported_and_what_has_no_place_is_reported() {
    let folder = TestDirectory::empty();
    folder.text("init");
    folder.write(
        "a.csv",
        "DVM,OUTL-BRT-NOTIFHUB_ConfigProps\r\nPropertyName,Value\r\nemail.flag,False\r\nsite.colour,\"red,blue\"\r\n",
    );
    folder.write("OUTL-BRT-NOTIFHUB_Priority.csv", "Type;Level\nWIRE-DOWN;H\n");
    let rows = json!([{ "rowData": ["West, coastal", "RESP1"] }]);
    folder.write("b.json", &json!({ "name": "OUTL-BRT-NOTIFHUB_DeliveryInstance", "columns": ["ResponsysId", "Intg_DeliveryInstanceId"], "rows": rows }).to_string());
    folder.write("c.csv", "DVM,OUTL-BRT-NOTIFHUB_Timezones\nA,B\n1,2\n");
    let (report, _) = folder.exits(1, "--json config import a.csv OUTL-BRT-NOTIFHUB_Priority.csv b.json c.csv");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        report["unplaced"],
        json!([
            "a.csv: no flow reads the property site.colour",
            "c.csv: no flow reads the lookup OUTL-BRT-NOTIFHUB_Timezones"
        ])
    );
    let lookup = |name: &str| std::fs::read_to_string(folder.path(&format!("lookups/{name}.csv"))).unwrap();
    assert!(lookup("ConfigProps").contains("email.flag,False") && !lookup("ConfigProps").contains("email.flag,true"));
    assert_eq!(lookup("Priority"), "NotificationType,Priority\nOUT-START,H\nBILL-READY,L\nWIRE-DOWN,H\n");
    assert_says(&lookup("DeliveryInstance"), "RESP1,\"West, coastal\"");
    folder.text("check");
}
