//! A site whose contact key or database is missing, empty or replaced.

use std::fs;

use tieline_sandbox::ccb::{Contact, OutboundMessage};
use tieline_sandbox::peoplesoft::{Kind, Row, enrolment};

use crate::test_directory::{Site, TestDirectory, assert_says, storm};

const KEY_FILE: &str = "files/keys/contact-points";

/// Posts the bill `id` and runs the sender. Returns what the post printed.
fn post_bill(site: &Site, id: &str) -> String {
    let bill = OutboundMessage::new(id, "0000000001", "BILL").contact(Contact::email("ash@example.com", "Bill"));
    let event = serde_json::json!({
        "version": "2.0",
        "requestContext": { "http": { "method": "POST" }, "timeEpoch": 0, "authorizer": { "jwt": { "claims": {} } } },
        "body": bill.json(),
        "isBase64Encoded": false,
    });
    let output = site.folder.command("run ccb-upload --event").arg(event.to_string()).output().unwrap();
    site.folder.attempt("run responsys-send");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn create_used_site() -> Site {
    let site = Site::before(storm(0));
    site.responsys.set_campaigns(["Bill"]);
    assert_says(&post_bill(&site, "1"), "200");
    assert_eq!(site.messages(), 1);
    site
}

#[test]
fn a_missing_empty_or_replaced_contact_key_stops_the_flows_until_it_is_restored() {
    for (has_fingerprint, replacement) in
        [(true, None), (true, Some("")), (true, Some("other")), (false, None), (false, Some(""))]
    {
        let site = create_used_site();
        let (path, key) = (site.folder.path(KEY_FILE), fs::read(site.folder.path(KEY_FILE)).unwrap());
        if !has_fingerprint {
            let database = rusqlite::Connection::open(site.folder.path("state.db")).unwrap();
            database.execute("DELETE FROM entries WHERE pk = 'keys'", []).unwrap();
        }
        replacement.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        assert_says(&post_bill(&site, "2"), "keys/contact-points");
        assert_says(&site.folder.exits(1, "check").0, "keys/contact-points");
        assert_eq!((site.messages(), fs::read_to_string(&path).ok().as_deref()), (1, replacement));

        fs::write(&path, key).unwrap();
        post_bill(&site, "2");
        assert_eq!(site.messages(), 2);
    }
}

#[test]
fn a_contact_key_is_reset_only_when_it_is_lost() {
    let site = create_used_site();
    assert_says(&site.folder.exits(1, "reset contact-key").1, "intact");
    fs::remove_file(site.folder.path(KEY_FILE)).unwrap();
    site.folder.text("reset contact-key");
    post_bill(&site, "2");
    assert_eq!(site.messages(), 2);
    assert_says(&site.folder.text("audit"), "reset contact-key");
}

#[test]
fn a_missing_or_empty_database_beside_used_files_is_refused_until_it_is_reset() {
    for is_deleted in [true, false] {
        let site = create_used_site();
        assert_says(&site.folder.exits(1, "reset state").1, "intact");
        let path = site.folder.path("state.db");
        if is_deleted { fs::remove_file(&path) } else { fs::write(&path, "") }.unwrap();
        assert_says(&post_bill(&site, "1"), "tieline reset state");
        assert_says(&site.folder.exits(1, "status").1, "tieline reset state");
        assert_eq!(site.messages(), 1);

        site.folder.text("reset state");
        post_bill(&site, "2");
        assert_eq!(site.messages(), 2);
    }
}

#[test]
fn an_uncollected_outbox_file_is_not_overwritten_after_a_reset() {
    let directory = TestDirectory::empty();
    directory.write("tieline.toml", "[clairvia]\n");
    let publish = |last_name| {
        directory.write("files/inbox/peoplesoft/enrolment.csv", &enrolment(["E1"]));
        directory.attempt("run clairvia-sync");
        let person = Row::person("E1", &[("A", "2001-01-01", last_name)]).with_action("A");
        directory.write("files/inbox/peoplesoft/name.xml", &Kind::Person.change(person));
        directory.attempt("run clairvia-sync")
    };
    let path = directory.path("files/outbox/clairvia/000000000001-PERSON_BASIC_CV_SYNC_EFF.xml");
    publish("Ash");
    fs::remove_file(directory.path("state.db")).unwrap();
    directory.attempt("reset state");
    let output = publish("Elm");
    directory.attempt("run clairvia-sync");
    assert_says(&fs::read_to_string(&path).unwrap(), "Ash");
    assert_says(&output, "already exists with other content");

    fs::remove_file(&path).unwrap();
    directory.text("run clairvia-sync");
    assert_says(&fs::read_to_string(&path).unwrap(), "Elm");
}
