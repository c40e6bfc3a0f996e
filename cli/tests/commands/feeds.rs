//! `inspect atom` and `cursor`.

use serde_json::{Value, json};

use crate::test_directory::{TestDirectory, assert_says};

#[test]
fn a_saved_feed_is_printed_as_changes_and_a_maintenance_page_is_refused() {
    let directory = TestDirectory::empty();
    let feed = r#"<a:feed xmlns:a="http://www.w3.org/2005/Atom"><a:entry><a:id>1</a:id>
        <a:published>2031-03-25T14:03:00.000Z</a:published><a:content>
          <![CDATA[{"Context": [{"PersonNumber": "007"}], "Changed Attributes": [{"Town": "Ash]]> &amp; <![CDATA[Elm"}]}]]>
        </a:content></a:entry></a:feed>"#;
    directory.write("feed.xml", feed);
    let change: Value = directory.text("inspect atom feed.xml").parse().unwrap();
    assert_eq!(change["keys"], json!({ "PersonNumber": "007" }));
    assert_eq!(change["attributes"][0]["new"], "Ash & Elm");
    directory.write("feed.xml", "<!DOCTYPE html><html><p>Back soon</html>");
    assert_says(&directory.exits(1, "inspect atom feed.xml").1, "not an Atom feed");
}

#[test]
fn cursor_set_takes_oics_value_and_what_get_prints() {
    let directory = TestDirectory::empty();
    let pod = "[hcm]\nurl = \"http://127.0.0.1\"\nuser = \"u\"\npassword = \"env:UNUSED\"\n";
    directory.write("tieline.toml", &format!("{pod}[hcm.feeds.hires]\npath = \"employee/newhire\"\n"));
    assert_eq!(directory.text("cursor get hcm-atom").trim(), "unset");
    directory.text("cursor set hcm-atom 2024-06-03T02:34:06:250Z");
    let printed = directory.text("cursor get hcm-atom hires");
    assert_eq!(printed.trim(), "updated:2024-06-03T02:34:06.250Z");
    assert_eq!(directory.text(&format!("cursor set hcm-atom hires {printed}")), printed);
    assert_says(&directory.exits(1, "cursor get hcm-atom other").1, "cursors are: hires");
}
