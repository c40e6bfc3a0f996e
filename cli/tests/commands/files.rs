//! Putting files in their inboxes, and looking into them.

use serde_json::{Value, json};

use crate::test_directory::{Site, TestDirectory, assert_says, storm};

const CED: &str = "CUSTOMER_ID;EVENT_CAPTURED_DT;REASON\r\nfirst||OUT|1;25-Mar-2031 14:03:09;Full\r\n";
const PENDING: &str = "<all><one><messageId>first</messageId></one></all>";
const UNSUBSCRIBE: &str = "account_id,contact_value,notif_type\n0000000001,ada@example.com,OUT\n";

#[test]
fn drop_finds_each_files_inbox_by_its_name() {
    let directory = Site::before(storm(0)).folder;
    let keys = [
        "inbox/ced/10000_SENT_20310325_140309.zip",
        "inbox/ced/10000_SENT_20310325_140309.cnt",
        "inbox/pending/PENDING_1.xml",
        "inbox/unsubscribe/unsubscribe.csv",
    ];
    let names = keys.map(|key| key.rsplit('/').next().unwrap());
    for name in names {
        directory.write(name, name);
    }
    assert_eq!(directory.json(&format!("drop {}", names.join(" "))), json!(keys));
    for (key, name) in keys.iter().zip(names) {
        assert_eq!(std::fs::read_to_string(directory.path(&format!("files/{key}"))).unwrap(), name);
    }
}

#[test]
fn drop_stores_nothing_unless_every_file_has_an_inbox() {
    let directory = Site::before(storm(0)).folder;
    for name in ["PENDING_1.xml", "copy/PENDING_1.xml", "PENDING_2.xml", "notes.txt"] {
        directory.write(name, PENDING);
    }
    directory.text("drop PENDING_2.xml");
    for (other, cause) in [
        ("notes.txt", "--inbox"),
        ("absent.xml", "not a file"),
        ("copy/PENDING_1.xml", "two of the files"),
        ("PENDING_2.xml", "still waiting"),
    ] {
        assert_says(&directory.exits(1, &format!("drop PENDING_1.xml {other}")).1, cause);
        assert!(!directory.path("files/inbox/pending/PENDING_1.xml").exists(), "{other}");
    }
    assert_eq!(directory.json("drop --inbox ced notes.txt"), json!(["inbox/ced/notes.txt"]));
    directory.exits(2, "drop --inbox ../config notes.txt");
}

#[test]
fn inspect_reads_responsys_files_without_settings_and_names_the_line_of_an_error() {
    let directory = TestDirectory::empty();
    for (kind, text, field, value, fault) in [
        ("ced", CED, "captured", "2031-03-25T14:03:09Z", "line 3: a quote is left open"),
        ("pending", PENDING, "messageId", "first", "line 1: there is text outside"),
        ("unsubscribe", UNSUBSCRIBE, "ACCOUNT_ID", "0000000001", "line 3: a quote is left open"),
    ] {
        directory.write("sample", text);
        let record: Value = serde_json::from_str(&directory.text(&format!("inspect {kind} sample"))).unwrap();
        assert_eq!(record[field], value);
        directory.write("sample", &format!("{text}\"cut"));
        assert_says(&directory.exits(1, &format!("inspect {kind} sample")).1, &format!("sample: {fault}"));
    }
}
