//! Seeded property tests of the parsers. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.
#![cfg(test)]

use std::path::{Path, PathBuf};

use clap::Parser;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use quick_xml::escape::escape;
use serde_json::{Value, json};
use tieline::FUNCTIONS;
use tieline::inspect::{self, Arguments};
use tieline_shared::customer::{Policy, ced};
use tieline_shared::formats::{document, text, time};
use tieline_shared::hr::directory::{TaggedRecord, dat};
use tieline_shared::io::sql::DatabaseUrl;
use tieline_shared::runtime::settings::{Config, GlobalSettings, SettingsReader};

const SAMPLES: [(&str, &str); 14] = [
    ("nms", "tests/samples/nms.xml"),
    ("nms", "tests/samples/nms.json"),
    ("ccb", "tests/samples/ccb.json"),
    ("ced", "tests/samples/ced.csv"),
    ("pending", "tests/samples/pending.xml"),
    ("unsubscribe", "tests/samples/unsubscribe.csv"),
    ("lookup", "tests/samples/lookup.csv"),
    ("atom", "tests/samples/atom.xml"),
    ("object-changes", "tests/samples/object-changes.json"),
    ("peoplesoft", "tests/samples/peoplesoft.xml"),
    ("peoplesoft", "tests/samples/enrolment.csv"),
    ("dat", "tests/samples/dat.dat"),
    ("map", "starter/hr.map"),
    ("cfg", "starter/hr.cfg"),
];

/// Tokens that are significant to at least one parser.
const TOKENS: [&str; 30] = [
    "\"",
    "'",
    ",",
    ";",
    ":",
    "|",
    "\t",
    "\n",
    "\r",
    "\0",
    "<",
    ">",
    "</",
    "&",
    "&#0;",
    "<![CDATA[",
    "{",
    "[",
    "(",
    ")",
    "\\",
    "%",
    "-",
    "é",
    "\u{feff}",
    "\u{10ffff}",
    "null",
    "-9999",
    "9999-12-31",
    "99999999999999999999",
];

fn build_seeded_config() -> ProptestConfig {
    let usual = ProptestConfig::default();
    let rng_seed = if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..usual }
}

fn get_sample_path(sample: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(sample)
}

/// The records that `tieline inspect` prints.
fn read(kind: &str, name: &str, content: &[u8]) -> anyhow::Result<Vec<Value>> {
    let (directory, mut printed) = (tempfile::tempdir()?, Vec::new());
    let file = directory.path().join(name.rsplit('/').next().unwrap());
    std::fs::write(&file, content)?;
    inspect::inspect(&Config::default(), &Arguments::parse_from(["", kind, file.to_str().unwrap()]), &mut printed)?;
    Ok(serde_json::Deserializer::from_slice(&printed).into_iter().map(Result::unwrap).collect())
}

/// The start index, the byte count, and the replacement; `None` copies bytes from elsewhere in the input.
type Mutation = (Index, usize, Result<Vec<u8>, Index>);

fn mutations() -> impl Strategy<Value = Vec<Mutation>> {
    let token = select(&TOKENS[..]).prop_map(|token| Ok(token.into()));
    let bytes = prop::collection::vec(any::<u8>(), 0..2).prop_map(Ok);
    let length = prop_oneof![8 => 0..3usize, 3 => 0..40usize, 1 => Just(usize::MAX)];
    prop::collection::vec((any::<Index>(), length, prop_oneof![token, bytes, any::<Index>().prop_map(Err)]), 1..4)
}

fn apply_mutations(mut content: Vec<u8>, mutations: &[Mutation]) -> Vec<u8> {
    for (position, length, with) in mutations {
        let copy = |from: Index| content.iter().skip(from.index(content.len() + 1)).take(40).copied().collect();
        let (start, with) = (position.index(content.len() + 1), with.clone().unwrap_or_else(copy));
        content.splice(start..start.saturating_add(*length).min(content.len()), with);
    }
    content
}

#[test]
fn every_sample_has_records_whatever_ends_its_lines() {
    for (kind, sample) in SAMPLES {
        let text = std::fs::read_to_string(get_sample_path(sample)).unwrap();
        let clean = read(kind, sample, text.as_bytes()).unwrap();
        assert!(!clean.is_empty(), "{sample}");
        for ending in ["\r\n", "\r"] {
            match read(kind, sample, format!("\u{feff}{}", text.replace('\n', ending)).as_bytes()) {
                Ok(records) => assert_eq!(records, clean, "{sample}"),
                Err(error) => assert!(kind == "dat" && format!("{error:#}").contains("CR alone"), "{error:#}"),
            }
        }
    }
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn a_mutated_file_gives_records_or_a_cause_and_never_a_crash(mutations in mutations()) {
        for (kind, sample) in SAMPLES {
            let content = apply_mutations(std::fs::read(get_sample_path(sample))?, &mutations);
            if let Err(error) = read(kind, sample, &content) {
                prop_assert!(error.root_cause().to_string().len() > 5, "{sample}: {error:#}");
            }
        }
    }

    #[test]
    fn mutated_settings_give_errors_that_name_their_file(mutations in mutations()) {
        // Uncomment the optional sections and drop the comments, which would otherwise absorb most mutations.
        let starter = std::fs::read_to_string(get_sample_path("starter/tieline.toml"))?;
        let lines = starter.lines().map(|line| line.trim_start_matches("# ").split(" #").next().unwrap());
        let text = lines.filter(|line| line.starts_with('[') || line.contains(" = ")).collect::<Vec<_>>().join("\n");
        let text = String::from_utf8_lossy(&apply_mutations(text.into(), &mutations)).into();
        let directory = Some(get_sample_path("starter"));
        let config = Config { files: [("tieline.toml".into(), text)].into(), directory };
        let settings_reader = SettingsReader::new(&config);
        GlobalSettings::read(&settings_reader);
        FUNCTIONS.iter().for_each(|spec| drop((spec.build)(&settings_reader)));
        for error in settings_reader.get_errors() {
            prop_assert!(!error.file.is_empty() && !error.message.is_empty(), "{error}");
        }
    }

    #[test]
    fn a_mutated_database_address_never_shows_a_password(mutations in mutations()) {
        for address in ["oracles://db.example.com:1522/GRID", "postgres://hub:hunter22@[::1]/hr?sslmode=disable"] {
            let parsed = String::from_utf8_lossy(&apply_mutations(address.into(), &mutations)).parse::<DatabaseUrl>();
            prop_assert!(parsed.err().is_none_or(|error| !error.to_string().contains("hunter22")));
        }
    }

    #[test]
    fn any_cells_come_back_under_any_separator_and_line_ending(
        rows in prop::collection::vec(("[a-z]([ -~é\n]{0,12}[a-z])?", "[0-9]{1,6}"), 1..6),
        separator in select(&b",;\t|"[..]),
        terminator in select(vec![csv::Terminator::CRLF, csv::Terminator::Any(b'\n')]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).terminator(terminator).from_writer(Vec::new());
        writer.write_record(["ACCOUNT_ID", "NOTIF_TYPE", "CONTACT_VALUE"])?;
        rows.iter().try_for_each(|(text, number)| writer.write_record([number, "T", text]))?;
        let records = read("unsubscribe", "a.csv", &writer.into_inner()?).unwrap();
        prop_assert_eq!(records.len(), rows.len());
        for (record, (text, number)) in records.iter().zip(&rows) {
            let values: Vec<_> = record.as_object().unwrap().values().collect();
            prop_assert!(values.contains(&&json!(text)) && values.contains(&&json!(number)), "{record}");
        }
    }

    #[test]
    fn a_quote_inserted_anywhere_in_the_rows_loses_none_silently(
        positions in prop::collection::vec(any::<Index>(), 1..4),
        quote in "\"?",
    ) {
        let mut rows: String = (0..4).map(|index| format!("{quote}{index}{quote},a b,{quote}T{quote},c\n")).collect();
        positions.iter().for_each(|position| rows.insert(position.index(rows.len()), '"'));
        match read("unsubscribe", "a.csv", format!("ACCOUNT_ID,CONTACT_VALUE,NOTIF_TYPE,NOTE\n{rows}").as_bytes()) {
            Ok(records) => prop_assert_eq!(records.len(), 4, "{}", rows),
            Err(error) => prop_assert!(format!("{error:#}").contains(": line "), "{error:#}"),
        }
    }

    #[test]
    fn concatenated_files_give_the_rows_of_every_part(
        parts in prop::collection::vec((Just(vec![0, 1, 2]).prop_shuffle(), "\u{feff}?", "\"?", " ?", "[0-9]{1,6}"), 1..5),
    ) {
        let mut text = String::new();
        for (order, mark, quote, space, account) in &parts {
            text += mark;
            for cells in [["ACCOUNT_ID", "CONTACT_VALUE", "NOTIF_TYPE"], [account, "a@example.com", "T"]] {
                let cells: Vec<_> = order.iter().map(|&index: &usize| format!("{quote}{}{quote}", cells[index])).collect();
                text += &(cells.join(&format!(",{space}")) + "\r\n");
            }
        }
        let accounts: Vec<_> = read("unsubscribe", "a.csv", text.as_bytes()).unwrap().iter().map(|record| record["ACCOUNT_ID"].clone()).collect();
        prop_assert_eq!(accounts, parts.iter().map(|part| json!(part.4)).collect::<Vec<_>>());
    }

    #[test]
    fn an_id_that_a_spreadsheet_changed_is_restored_or_refused(number in 0..10_000_000_000u64) {
        let id = format!("{number:010}");
        for changed in [number.to_string(), format!("{number}.00"), format!("'{id}"), format!("=\"{id}\"\u{200b}")] {
            prop_assert_eq!(text::restore_id(&changed, 10), Some(id.clone()));
        }
        prop_assert_eq!(text::restore_id(&format!("{:.5E}", number as f64).replace('E', "E+"), 10), None);
    }

    #[test]
    fn a_mutated_zip_gives_its_own_rows_or_a_cause(mutations in mutations(), method in select(vec![8u8, 9])) {
        let text = std::fs::read(get_sample_path("tests/samples/unsubscribe.csv"))?;
        let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        writer.start_file("a.csv", zip::write::SimpleFileOptions::default().last_modified_time(Default::default()))?;
        std::io::Write::write_all(&mut writer, &text)?;
        // This Deflate stream is also valid as method 9, Deflate64.
        let mut zip = writer.finish()?.into_inner();
        let directory_offset = zip.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
        (zip[8], zip[directory_offset + 10]) = (method, method);
        let expected = read("unsubscribe", "a.csv", &text).unwrap();
        prop_assert_eq!(&read("unsubscribe", "a.zip", &zip).unwrap(), &expected);
        let zip = apply_mutations(zip, &mutations);
        match read("unsubscribe", "a.zip", &zip) {
            Ok(records) => prop_assert!(records == expected || zip.is_empty(), "{records:?}"),
            Err(error) => prop_assert!(error.root_cause().to_string().len() > 5, "{error:#}"),
        }
    }

    #[test]
    fn a_mutated_phone_number_gives_e164_or_nothing(mutations in mutations()) {
        let plan = Policy::default().dialing_plan();
        for number in ["(202) 555-0147 x12", "+44 (0)7700 900123", "tel:5550147;phone-context=+1202"] {
            let text = String::from_utf8_lossy(&apply_mutations(number.into(), &mutations)).into_owned();
            if let Some(e164) = plan.parse(&text) {
                prop_assert!(e164.starts_with('+') && e164[1..].bytes().all(|byte| byte.is_ascii_digit()), "{e164}");
                prop_assert_eq!(plan.find_country(&e164).len(), 2);
            }
        }
    }

    #[test]
    fn any_text_reads_alike_from_json_and_from_xml(texts in prop::collection::vec("\\PC{0,20}", 1..4)) {
        let xml: String = texts.iter().map(|text| format!("<v>{}</v>", escape(text))).collect();
        let from_json = document::parse(&json!({ "m": { "v": texts } }).to_string())?;
        prop_assert_eq!(&from_json, &document::parse(&format!("<m>{xml}</m>"))?);
        prop_assert!(from_json.children[0].all("v").map(|v| v.text.as_str()).eq(texts.iter().map(|text| text.trim())));
    }

    #[test]
    fn any_value_comes_back_from_a_tagged_file(values in prop::collection::vec("(?s).{0,12}", 1..4)) {
        let (record, mut file) = (["A", "B", "C"].into_iter().zip(values).collect::<TaggedRecord>(), Vec::new());
        dat::write(&mut file, &record)?;
        prop_assert_eq!(read("dat", "a.dat", &file).unwrap(), [json!(record)]);
    }

    #[test]
    fn a_time_in_any_spelling_is_read_rightly_or_called_ambiguous(
        second in 0..4_000_000_000i64,
        form in select(vec!["%FT%TZ", "%d-%b-%Y %T", "%m/%d/%Y %I:%M:%S %p", "%d/%m/%Y %T", "%d.%m.%Y %T", "%B %-d, %Y %T"]),
    ) {
        let instant = Timestamp::from_second(second)?;
        match time::instant(&instant.strftime(form).to_string(), &TimeZone::UTC) {
            Ok(read) => prop_assert_eq!(read, instant),
            Err(cause) => prop_assert!(cause == time::TimeParseError::Ambiguous && form.contains('/')),
        }
    }

    #[test]
    fn a_count_is_read_however_it_is_grouped_and_quoted(count in 0..10_000_000u64, mark in "[,. ]?", quote in "\"?", end in "(\r?\n)*") {
        let digits = count.to_string();
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        prop_assert_eq!(ced::parse_row_count(format!("{quote}{}{quote}{end}", groups.join(&mark)).as_bytes()), Some(count));
    }
}
