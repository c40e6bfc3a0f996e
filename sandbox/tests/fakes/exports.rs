//! The files that Responsys exports.

use std::{collections::HashMap, fs, io, path::Path};

use tieline_sandbox::{
    ccb::Contact,
    responsys::{CedExport, Channel, Event, EventType, Format, UnsubscribeExport, UnsubscribeRow},
};

use crate::{ResponsysClient, fetch_status_and_code, start_time};

fn unzip(path: &Path, entry: &str) -> String {
    let mut zip = zip::ZipArchive::new(fs::File::open(path).unwrap()).unwrap();
    io::read_to_string(zip.by_name(entry).unwrap()).unwrap()
}

fn parse_first_row(text: &str) -> HashMap<String, String> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().next().unwrap().unwrap()
}

fn build_event() -> Event {
    Event::new("d1||OUT-START|07", 55, "kit@example.com", start_time()).with_reason("Box \"full\",\nsorry")
}

#[tokio::test]
async fn accepted_messages_become_a_zip_and_its_count() {
    let sender = ResponsysClient::start().await;
    assert_eq!(fetch_status_and_code(sender.build_single_email()).await, "200");
    assert_eq!(sender.responsys.events(Channel::Sms), []);
    let directory = tempfile::tempdir().unwrap();
    let export = CedExport::new(EventType::Sent, "606", start_time());
    let files = export.write_pair(directory.path(), sender.responsys.events(Channel::Email)).unwrap();
    assert_eq!(files.zip, directory.path().join("606_SENT_20260203_040506.zip"));
    assert_eq!(fs::read_to_string(files.zip.with_extension("cnt")).unwrap(), "1\n");
    let row = parse_first_row(&unzip(&files.zip, "606_SENT_20260203_040506.txt"));
    let riid = sender.responsys.messages()[0].recipient_id.to_string();
    assert_eq!(
        ["ACCOUNT_ID", "CUSTOMER_ID", "RIID", "EMAIL", "EVENT_CAPTURED_DT"].map(|column| &row[column]),
        ["606", "id0", &riid, "kit@example.com", "03-Feb-2026 04:05:06"]
    );
}

#[test]
fn each_event_type_has_its_own_columns() {
    let reason = Some("Box \"full\", sorry");
    for (event_type, name, columns, expected_reason) in [
        (EventType::Sent, "SENT", 17, None),
        (EventType::Fail, "FAIL", 18, reason),
        (EventType::Skipped, "SKIPPED", 18, reason),
        (EventType::SmsSent, "SMS_SENT", 16, None),
        (EventType::SmsFail, "SMS_FAIL", 17, reason),
        (EventType::SmsSkipped, "SMS_SKIPPED", 17, reason),
        (EventType::Bounce, "BOUNCE", 16, reason),
        (EventType::Click, "CLICK", 18, None),
    ] {
        let export = CedExport::new(event_type, "606", start_time());
        let row = parse_first_row(&export.text([build_event()]).unwrap());
        assert_eq!(export.name(), format!("606_{name}_20260203_040506"));
        assert_eq!((row.len(), row.get("REASON").map(String::as_str)), (columns, expected_reason), "{name}");
        assert_eq!(row["CUSTOMER_ID"].is_empty(), event_type == EventType::Bounce, "{name}");
        assert_eq!(row.contains_key("MOBILE_NUMBER"), name.starts_with("SMS_"), "{name}");
    }
}

#[test]
fn text_follows_the_format_of_the_job() {
    let text = |format| {
        CedExport::new(EventType::Sent, "606", start_time()).with_format(format).text([build_event()]).unwrap()
    };
    assert!(text(Format { separator: b'\t', quote: None, crlf: true }).contains("CONTACT_INFO\r\n1\t606\t"));
    assert!(text(Format { separator: b'|', quote: Some(b'\''), crlf: false }).contains("|'55'|'d1||OUT-START|07'|"));
}

#[test]
fn unsubscribes_encode_only_what_came_from_the_link() {
    let rows = || [UnsubscribeRow::new(8, "01", &Contact::email("kit@example.com", "Lights"), "OUT", start_time())];
    let values = |text: &str| {
        let row = parse_first_row(text);
        ["UNSUB_PK", "ACCOUNT_ID", "CONTACT_TYPE", "NOTIF_TYPE", "CREATED_DATE_"].map(|column| row[column].clone())
    };
    let plain = UnsubscribeExport::default().text(rows()).unwrap();
    assert_eq!(values(&plain), ["8", "01", "email", "OUT", "03-Feb-2026 04:05:06"]);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(UnsubscribeExport::name(start_time()) + ".zip");
    assert_eq!(UnsubscribeExport::encoded().write_zip(&path, rows()).unwrap(), 1);
    let encoded = unzip(&path, "Unsubscribe_20260203_040506.txt");
    assert_eq!(values(&encoded), ["8", "MDE=", "email", "T1VU", "03-Feb-2026 04:05:06"]);
}
