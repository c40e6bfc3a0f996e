//! `run`, `status`, `trace`, `parked`, `pause` and `resume`.

use std::path::PathBuf;

use serde_json::{Value, json};
use tieline_sandbox::Nms;
use tieline_sandbox::responsys::Fault;

use crate::test_directory::{Site, assert_says, storm};

fn column(rows: &Value, name: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[name].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_dry_run_tells_what_a_run_then_does_and_changes_no_byte() {
    let site = Site::before(storm(3));
    // NMS is judged by its rows: even a reader may leave SQLite's side files next to its database.
    let new_rows = || Nms::open(site.folder.path("nms.db")).unwrap().count('N').unwrap();
    let is_ours = |path: &&PathBuf| !path.to_string_lossy().contains("nms.db");
    for function in ["nms-upload", "link-channels", "responsys-send"] {
        let (rows, before) = (new_rows(), site.folder.contents());
        let rehearsed = site.folder.text(&format!("run {function} --dry-run"));
        site.folder.text(&format!(r#"run {function} --event {{"dry_run":true}}"#));
        let after = site.folder.contents();
        let changed =
            before.keys().chain(after.keys()).filter(is_ours).find(|path| before.get(*path) != after.get(*path));
        assert_eq!((changed, new_rows(), site.messages()), (None, rows, 0), "{function}");

        let done = site.folder.text(&format!("run {function}"));
        assert_eq!(done, format!("{function} finished (3 done)\n"));
        assert_says(&rehearsed, r#""would":"#);
        assert_says(&rehearsed, &format!("dry run: {done}"));
    }
    assert_eq!(site.messages(), 3);
}

#[test]
fn trace_finds_a_delivery_by_each_of_its_names() {
    let site = Site::before(storm(2));
    site.folder.text("up --until-idle");
    for (index, contact, accepted) in [
        (0, format!("Customer{}@example.com", storm(2).account_id(0)), "email accepted by RESP1"),
        (1, "(200)555-0001".into(), "sms accepted by RESP1"),
    ] {
        let account = storm(2).account_id(index);
        let trace = site.folder.json(&format!("trace {account}"));
        assert_says(column(&trace, "what").iter().nth_back(1).unwrap(), accepted);
        assert_says(column(&trace, "what").last().unwrap(), "CCB has a pending contact");
        let delivery = column(&trace, "delivery").pop().unwrap();
        assert!(site.responsys.messages().iter().any(|message| message.customer_id.starts_with(&delivery)));
        for id in [contact, delivery] {
            assert_eq!(site.folder.json(&format!("trace {id}")), trace, "{id}");
        }
        let of_message = column(&site.folder.json(&format!("trace {}", index + 1)), "what");
        assert_eq!(of_message[0], "taken from NMS, naming 1 account");
        assert_eq!(of_message[1..], column(&trace, "what"));
    }
    assert_says(&site.folder.exits(1, "trace 404").0, "Nothing is known");
}

#[test]
fn parked_records_can_be_read_and_then_replayed_or_discarded() {
    let site = Site::before(storm(2));
    let (folder, nms) = (&site.folder, Nms::open(site.folder.path("nms.db")).unwrap());
    let sound = nms.text(1).unwrap();
    nms.set_text(1, "<first").unwrap();
    nms.set_text(2, "<second").unwrap();
    folder.text("up --until-idle");
    let listed = folder.json("parked list");
    let id =
        |row: &str| column(&listed, "id").remove(column(&listed, "subject").iter().position(|s| s == row).unwrap());
    assert_says(&folder.text("parked list"), &id("1"));
    assert_eq!(folder.json("parked list --flow link-channels"), json!([]));
    assert_eq!(folder.json(&format!("parked show {}", id("1")))["input"]["text"], "<first");

    nms.set_text(1, &sound).unwrap();
    assert_says(&folder.exits(1, &format!("parked discard {} 404", id("1"))).1, "no parked record has the id 404");
    assert_says(&folder.text(&format!("parked replay {}", id("1"))), "1 record replayed: 1 finished, 0 waiting");
    assert_eq!(folder.json("parked discard --all --confirm 1"), json!({ "discarded": 1 }));
    folder.text("up --until-idle");
    assert_eq!(folder.text("parked list"), "Nothing is parked.\n");
    assert_eq!((site.messages(), nms.flag(1).unwrap(), nms.flag(2).unwrap()), (1, 'Y', 'E'));
}

#[test]
fn a_send_without_an_answer_is_replayed_only_when_asked_for_as_such() {
    let site = Site::before(storm(1));
    let path = site.folder.path("tieline.toml");
    let settings = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, settings.replace("[responsys.RESP1]", "[responsys.RESP1]\nlookup_delay = '1s'")).unwrap();
    site.responsys.queue_faults([Fault::AcceptThenDrop]);
    site.folder.text("up --until-idle");
    let id = column(&site.folder.json("parked list --unknown"), "id").remove(0);
    assert_says(&site.folder.exits(1, &format!("parked replay {id}")).1, "add --unknown");
    assert_eq!(site.folder.json("parked replay --all")["replayed"], 0);
    site.folder.text("up --until-idle");
    assert_eq!(site.messages(), 1);

    site.folder.text(&format!("parked replay {id} --unknown"));
    site.folder.text("up --until-idle");
    assert_eq!(site.messages(), 2);
}

#[test]
fn a_paused_functions_work_waits_until_it_is_resumed() {
    let site = Site::before(storm(4));
    site.folder.text("pause responsys-send");
    site.folder.text("up --until-idle");
    assert_eq!(site.folder.text("run responsys-send"), "responsys-send is paused\n");
    let status = site.folder.status("responsys-send");
    assert_eq!((&status["state"], &status["waiting"], site.messages()), (&json!("paused"), &json!(4), 0));

    site.folder.text("resume responsys-send");
    site.folder.text("up --until-idle");
    let status = site.folder.status("responsys-send");
    assert_eq!((&status["state"], &status["done"], site.messages()), (&json!("ok"), &json!(4), 4));
}
