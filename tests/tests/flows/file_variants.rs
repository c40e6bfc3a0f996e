//! Files as exports and spreadsheets write them, and files that cannot be read.

use tieline_sandbox::ccb::Contact;
use tieline_sandbox::responsys::{CedExport, Event, EventType, UnsubscribeExport};
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::harness::TestHarness;

use crate::link_channels::{account, address, town};
use crate::unsubscribe::{keys, put, row};

type Rows = Vec<Vec<String>>;

const CED: &str = "inbox/ced/10000_FAIL_20310325_140309";
const UNSUBSCRIBE: &str = "inbox/unsubscribe/Unsubscribe";

fn join(rows: &Rows, separator: &str, quote: &str) -> String {
    let line = |row: &Vec<String>| format!("{quote}{}{quote}\n", row.join(&[quote, separator, quote].concat()));
    rows.iter().map(line).collect()
}

/// One table, saved in every way.
fn spellings(table: &str) -> Vec<Vec<u8>> {
    let rows: Rows = table.lines().map(|line| line.split(',').map(String::from).collect()).collect();
    let changed = |change: fn(usize, &mut Vec<String>)| {
        let mut rows = rows.clone();
        rows.iter_mut().enumerate().for_each(|(index, row)| change(index, row));
        join(&rows, ",", "\"")
    };
    let mut texts = vec![
        format!("\u{feff}{}", join(&rows, ";", "\"")),
        table.replace('\n', "\r\n"),
        table.replace('\n', "\r"),
        table.trim_end().into(),
        format!("\n{}", table.replace('\n', "\n\n,,\n")),
        changed(|index, row| row.iter_mut().filter(|_| index == 0).for_each(|name| *name = name.to_lowercase())),
        changed(|_, row| row.reverse()),
        changed(|index, row| row.insert(1, if index == 0 { "NOTE" } else { "two\r\nlines, \"\"quoted\"\"" }.into())),
    ];
    for separator in [",", ";", "\t", "|"] {
        texts.extend(["", "\"", "'"].map(|quote| join(&rows, separator, quote)));
    }
    let utf16 = format!("\u{feff}{table}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(String::into_bytes).chain([utf16]).collect()
}

fn failures() -> String {
    let row = |id| format!("7,{id}||OUT-START|0000000042,25-Mar-2031 14:03:09,ada@example.com,Boîte pleine\n");
    format!("RIID,CUSTOMER_ID,EVENT_CAPTURED_DT,EMAIL,REASON\n{}{}", row("first"), row("second"))
}

fn unsubscribes() -> String {
    let row = |customer| format!("{},{},email,OUT-START,Zoë\n", account(customer), address(customer));
    format!("ACCOUNT_ID,CONTACT_VALUE,CONTACT_TYPE,NOTIF_TYPE,NAME\n{}{}", row(1), row(2))
}

fn plain_town() -> TestHarness {
    let mut harness = town();
    harness.set("unsubscribe", "encoded = false");
    harness
}

/// Delivers a CED export, with its count, and an unsubscribe export.
async fn deliver(harness: &TestHarness, ending: &str, ced: &[u8], count: usize, unsubscribes: &[u8]) {
    put(harness, &format!("{CED}.{ending}"), ced).await;
    put(harness, &format!("{CED}.cnt"), count.to_string()).await;
    put(harness, &format!("{UNSUBSCRIBE}.{ending}"), unsubscribes).await;
    harness.drain().await;
}

/// The contacts that CCB holds, and the accounts that it has unsubscribed.
fn effects(harness: &TestHarness) -> (String, u64) {
    let contacts = ["first", "second"].map(|id| harness.ccb.contact(id));
    (format!("{contacts:?}"), harness.ccb.unsubscribe_counts().done)
}

async fn clean_effects() -> (String, u64) {
    let harness = plain_town();
    deliver(&harness, "txt", failures().as_bytes(), 2, unsubscribes().as_bytes()).await;
    assert_eq!((harness.ccb.contacts().len(), harness.ccb.unsubscribe_counts().done), (2, 2));
    effects(&harness)
}

async fn assert_parked_whole(harness: &TestHarness, flow: &str, name: &str, content: &[u8], cause: &str) {
    let parked = harness.list_parked(flow, ParkedStore::Parked).await;
    let details: Vec<_> = parked.iter().map(|record| &record.detail).collect();
    assert!(
        matches!(details[..], [detail] if detail.starts_with(name) && detail.contains(cause)),
        "{cause}: {details:?}"
    );
    let kept = keys(harness, "parked/").await.into_iter().find(|key| key.ends_with(name)).unwrap();
    assert_eq!(harness.platform().files.read(&kept).await.unwrap().unwrap(), content);
    assert!(keys(harness, "inbox/").await.is_empty());
    assert_eq!((harness.ccb.contact_counts().calls, harness.ccb.unsubscribe_counts().calls), (0, 0));
}

async fn assert_both_are_parked(harness: &TestHarness, ending: &str, [ced, unsubscribes]: &[Vec<u8>; 2], cause: &str) {
    deliver(harness, ending, ced, 2, unsubscribes).await;
    for (flow, key, content) in [("customer-contact", CED, ced), ("unsubscribe", UNSUBSCRIBE, unsubscribes)] {
        let name = format!("{}.{ending}", key.rsplit('/').next().unwrap());
        assert_parked_whole(harness, flow, &name, content, cause).await;
    }
}

fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}

#[tokio::test]
async fn every_way_of_saving_has_the_same_effect() {
    let clean = clean_effects().await;
    for (ced, unsubscribes) in spellings(&failures()).iter().zip(spellings(&unsubscribes())) {
        let harness = plain_town();
        deliver(&harness, "txt", ced, 2, &unsubscribes).await;
        assert_eq!(effects(&harness), clean, "{}", String::from_utf8_lossy(ced));
        assert_eq!(
            [harness.format_counts("customer-contact").await, harness.format_counts("unsubscribe").await],
            ["2 in: 2 done"; 2]
        );
    }
}

#[tokio::test]
async fn empty_and_header_only_files_are_archived() {
    for (ending, lines) in [("txt", 0), ("zip", 0), ("txt", 1)] {
        let (harness, [ced, unsubscribes]) =
            (town(), [failures(), unsubscribes()].map(|text| text.lines().take(lines).collect::<String>()));
        deliver(&harness, ending, ced.as_bytes(), 0, unsubscribes.as_bytes()).await;
        assert_eq!((keys(&harness, "archive/").await.len(), keys(&harness, "inbox/").await.len()), (3, 0));
    }
}

#[tokio::test]
async fn another_charset_is_parked_until_the_setting_names_it() {
    let mut harness = plain_town();
    let files = [failures(), unsubscribes()].map(|text| latin1(&text.replace('\n', "\r\n\r\n")));
    assert_both_are_parked(&harness, "txt", &files, "line 3: the text is not UTF-8").await;
    for (section, flow) in [("ced", "customer-contact"), ("unsubscribe", "unsubscribe")] {
        harness.set(section, "charset = 'windows-1252'");
        harness.replay(flow).await;
    }
    harness.drain().await;
    assert_eq!(effects(&harness), clean_effects().await);
}

#[tokio::test]
async fn a_parked_row_is_named_by_its_own_line_whatever_ends_the_lines() {
    for end in ["\n", "\r\n", "\r"] {
        let harness = plain_town();
        let text = format!("{}\n,a@example.com,email,OUT-START,\"two\nlines\"\n", unsubscribes());
        put(&harness, &format!("{UNSUBSCRIBE}.csv"), text.replace('\n', end)).await;
        harness.drain().await;
        assert_eq!(
            harness.list_parked("unsubscribe", ParkedStore::Parked).await[0].subject,
            "Unsubscribe.csv:5",
            "{end:?}"
        );
    }
}

#[tokio::test]
async fn unreadable_text_is_parked_whole_before_any_row_has_effect() {
    type Corruption = fn(String) -> String;
    let cases: [(&str, Corruption, &str); 5] = [
        ("txt", |text| (text + "\n7,\"cut sh").replace('\n', "\r\n"), "line 5: a quote is left open"),
        ("txt", |text| text + "7,\"" + &"x".repeat(2 << 20), "line 4: a row is longer than 1 MiB"),
        ("txt", |text| text.split_once('\n').unwrap().1.into(), "no header row"),
        ("txt", |_| "-----BEGIN PGP MESSAGE-----\n".into(), "encrypted"),
        ("gpg", |_| "\u{85}\u{1}".into(), "encrypted"),
    ];
    for (ending, spoil, cause) in cases {
        let files = [failures(), unsubscribes()].map(|text| spoil(text).into_bytes());
        assert_both_are_parked(&plain_town(), ending, &files, cause).await;
    }
}

/// Overwrites bytes of the zip's entry in its central directory.
fn patch(zip: &mut [u8], offset: usize, bytes: &[u8]) {
    let entry = zip.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
    zip[entry + offset..][..bytes.len()].copy_from_slice(bytes);
}

#[tokio::test]
async fn unsound_zips_are_parked_whole() {
    let [flags, checksum, size, name] = [8, 16, 24, 46];
    let cases: [(usize, &[u8], usize, &str); 7] = [
        (size, &(1u32 << 30).to_le_bytes(), 0, "expands more than 500 times"),
        (size, &40u32.to_le_bytes(), 0, "the zip"),
        (name, b"../", 0, "leads out of its folder"),
        (name, b"/", 0, "leads out of its folder"),
        (flags, &[1], 0, "encrypted"),
        (checksum, &[0; 4], 0, "the zip is cut short or damaged"),
        (0, &[], 90, "the zip is cut short or damaged"),
    ];
    for (offset, bytes, cut, cause) in cases {
        let harness = town();
        let events =
            ["first", "second"].map(|id| Event::new(format!("{id}||OUT-START|1"), 7, address(1), harness.now()));
        let ced =
            CedExport::new(EventType::Fail, "10000", harness.now()).write_pair(harness.folder(), events).unwrap().zip;
        let unsubscribes = harness.folder().join("made.zip");
        UnsubscribeExport::encoded().write_zip(&unsubscribes, [row(1)]).unwrap();
        let files = [ced, unsubscribes].map(|path| {
            let mut zip = std::fs::read(path).unwrap();
            patch(&mut zip, offset, bytes);
            zip[..zip.len() - cut].to_vec()
        });
        assert_both_are_parked(&harness, "zip", &files, cause).await;
    }
}

#[tokio::test]
async fn a_pending_file_with_entities_or_without_its_end_is_parked_whole() {
    let record = "<n><messageId>first</messageId><deliveryValue>ada@example.com</deliveryValue></n>";
    for (text, cause) in [
        (format!("\n<!DOCTYPE a [<!ENTITY e SYSTEM 'password.txt'>]><a>{record}&e;</a>"), "line 2: XML with a DOCTYPE"),
        (format!("<a>{record}\n<n>&e;</n></a>"), "line 2: an & starts no known XML entity"),
        (format!("<a>\n{record}\n<n>"), "line 3: the XML ends before"),
    ] {
        let harness = town();
        put(&harness, "inbox/pending/PENDING_1.xml", text.clone()).await;
        harness.drain().await;
        assert_parked_whole(&harness, "customer-contact", "PENDING_1.xml", text.as_bytes(), cause).await;
    }
}

#[tokio::test]
async fn numbers_that_a_spreadsheet_has_respelt_mean_the_same_and_a_rounded_one_is_left_out() {
    let harness = plain_town();
    let rows = ["7001", "7001.0", "7,001", "7.00E+03"].into_iter().enumerate();
    let rows: String = rows.map(|(id, riid)| format!("{riid};sent-{id}||OUT-START|1;25-Mar-2031 14:03:09\n")).collect();
    put(&harness, &format!("{CED}.txt"), format!("RIID;CUSTOMER_ID;EVENT_CAPTURED_DT\n{rows}")).await;
    put(&harness, &format!("{CED}.cnt"), "4.00").await;
    let rows = ["1200", "1200.0", "1,200"].map(|key| format!("{};{};OUT-START;{key}\n", account(1), address(1)));
    put(
        &harness,
        &format!("{UNSUBSCRIBE}.csv"),
        format!("ACCOUNT_ID;CONTACT_VALUE;NOTIF_TYPE;UNSUB_PK\n{}", rows.concat()),
    )
    .await;
    put(&harness, &format!("{UNSUBSCRIBE}.cnt"), "3").await;
    harness.drain().await;
    let recipients: Vec<_> =
        harness.ccb.contacts().iter().map(|contact| contact.identifier("C1NS").map(String::from)).collect();
    assert_eq!(recipients, [Some("7001".into()), Some("7001".into()), Some("7001".into()), None]);
    assert_eq!(harness.format_counts("unsubscribe").await, "3 in: 1 done, 2 skipped:duplicate");
    assert_eq!(keys(&harness, "inbox/").await, [""; 0]);
}

#[tokio::test]
async fn spaces_around_quotes_and_concatenated_files_have_the_same_effect() {
    let clean = clean_effects().await;
    let changes: [fn(String) -> String; 3] = [
        |text| text.lines().map(|line| format!("\"{}\" \n", line.replace(',', "\", \""))).collect(),
        |text| text + "Total,2\n",
        |text| {
            let lines: Vec<&str> = text.lines().collect();
            let reverse = |line: &str| format!("\"{}\"", line.rsplit(',').collect::<Vec<_>>().join("\",\""));
            format!(
                "{}\n{}\n\u{feff}{}\n{}\n",
                lines[0],
                lines[1],
                reverse(&lines[0].to_lowercase()),
                reverse(lines[2])
            )
        },
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let harness = plain_town();
        deliver(&harness, "txt", change(failures()).as_bytes(), 2, change(unsubscribes()).as_bytes()).await;
        assert_eq!(effects(&harness), clean, "change {index}");
        assert_eq!(harness.format_counts("unsubscribe").await, "2 in: 2 done", "change {index}");
    }
}

#[tokio::test]
async fn a_file_that_would_lose_or_misread_rows_is_parked_with_its_cause() {
    type Corruption = fn(String) -> String;
    /// Opens a quote in the last cell of the first row, and appends `suffix` to the second row.
    fn add_stray_quotes(text: &str, suffix: &str) -> String {
        let lines: Vec<&str> = text.lines().collect();
        format!("{}\n{},\"too many\n{}{suffix}\n", lines[0], lines[1].rsplit_once(',').unwrap().0, lines[2])
    }
    let cases: [(Corruption, &str); 5] = [
        (|text| add_stray_quotes(&text, " said \"stop\""), "line 2: a quote"),
        (|text| add_stray_quotes(&text, " 5\""), "line 2: a quote"),
        (|text| text.replacen("REASON", "EMAIL", 1).replacen("NAME", "account id", 1), "appears twice"),
        (|text| format!("{text}EXTRA,{text}"), "line 4: a second header"),
        (|text| text.chars().filter(char::is_ascii).flat_map(|c| [c, '\0']).collect(), "set `charset`"),
    ];
    for (corrupt, cause) in cases {
        let files = [failures(), unsubscribes()].map(|text| corrupt(text).into_bytes());
        assert_both_are_parked(&plain_town(), "txt", &files, cause).await;
    }
}

#[tokio::test]
async fn unsubscribes_that_a_spreadsheet_changed_are_restored_or_parked() {
    let (harness, phone) = (plain_town(), Contact::sms("2025550147", "Outage"));
    harness.customer(&account(2), [phone.clone()]);
    let rows = [
        format!("1,{}", address(1)),
        format!("{},2025550147.0", account(2)),
        format!("=\"{}\",{}\u{200b}", account(3), address(3)),
        format!("4.0,\u{feff}{}", address(4)),
        format!("1.23E+09,{}", address(5)),
        format!("{},di x@example.com", account(6)),
        format!("{},2.02555E+09", account(7)),
    ];
    let text = format!("ACCOUNT_ID,CONTACT_VALUE,NOTIF_TYPE\n{},OUT-START\n", rows.join(",OUT-START\n"));
    put(&harness, &format!("{UNSUBSCRIBE}.csv"), text).await;
    harness.drain().await;
    assert_eq!(harness.format_counts("unsubscribe").await, "7 in: 4 done, 3 parked:bad-row");
    assert_eq!(
        (harness.ccb.unsubscribe_counts().done, harness.ccb.is_subscribed(&account(2), &phone, "OUT-START")),
        (4, false)
    );
}

/// Deflate data without a match of 258 bytes is also valid Deflate64, which Windows uses for large files.
#[tokio::test]
async fn a_deflate64_zip_is_read_and_another_method_is_named() {
    for (method, expected) in [(9, "1 in: 1 done"), (14, "1 in: 1 parked:unreadable-file")] {
        let harness = town();
        let path = harness.folder().join("made.zip");
        UnsubscribeExport::encoded().write_zip(&path, [row(1)]).unwrap();
        let mut zip = std::fs::read(path).unwrap();
        zip[8] = method;
        patch(&mut zip, 10, &[method]);
        put(&harness, &format!("{UNSUBSCRIBE}.zip"), zip).await;
        harness.drain().await;
        assert_eq!(harness.format_counts("unsubscribe").await, expected);
        for record in harness.list_parked("unsubscribe", ParkedStore::Parked).await {
            assert!(record.detail.contains("use Deflate"), "{}", record.detail);
        }
    }
}
