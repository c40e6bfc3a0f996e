//! Input past a limit is refused with its cause, by a process that may not use much memory.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use crate::test_directory::{TestDirectory, assert_says};

const MEMORY_CAP: &str = "--data=201326592";

/// Runs the command under the cap, and returns what it says as it fails.
#[track_caller]
fn run_expecting_rejection(directory: &TestDirectory, arguments: &str) -> String {
    let mut command = Command::new("prlimit");
    command.args([MEMORY_CAP, env!("CARGO_BIN_EXE_tieline")]).args(arguments.split(' '));
    let output = command.current_dir(directory.path("")).output().unwrap();
    let output_text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(1), "{arguments}: {output_text:.500}");
    output_text
}

#[test]
fn a_file_whose_first_record_never_ends_is_refused_without_being_read_whole() {
    let directory = TestDirectory::empty();
    for (arguments, start, cause) in [
        ("inspect ced a.csv", "CUSTOMER_ID,EVENT_CAPTURED_DT\n", "longer than 1 MiB"),
        ("inspect unsubscribe a.csv", "ACCOUNT_ID,CONTACT_VALUE,NOTIF_TYPE\n", "longer than 1 MiB"),
        ("inspect peoplesoft enrolment.csv", "EMPLID,EMPL_RCD\n", "longer than 1 MiB"),
        ("inspect dat a.dat", "Name: ", "larger than 1 MiB"),
        ("inspect pending a.xml", "<a><b>", "larger than 8 MiB"),
        ("inspect peoplesoft a.xml", "<PERSON_BASIC_SYNC><MsgData><Transaction><a>", "larger than 8 MiB"),
        ("inspect lookup a.csv", "", "larger than 16 MiB"),
        ("inspect map a.map", "", "larger than 16 MiB"),
        ("inspect cfg a.cfg", "", "larger than 16 MiB"),
        ("inspect nms a.xml", "", "larger than 16 MiB"),
        ("inspect ccb a.xml", "", "larger than 16 MiB"),
        ("inspect atom a.xml", "", "larger than 16 MiB"),
        ("check", "", "larger than 16 MiB"),
    ] {
        let name = arguments.split(' ').nth(2).unwrap_or("tieline.toml");
        directory.write(name, start);
        // The rest of the file is sparse, and reads as zeros.
        File::options().append(true).open(directory.path(name)).unwrap().set_len(4 << 30).unwrap();
        assert_says(&run_expecting_rejection(&directory, arguments), cause);
    }
}

#[test]
fn input_that_is_small_and_would_grow_in_memory_is_refused() {
    let (directory, many) = (TestDirectory::empty(), |part: &str| part.repeat(1_000_000));
    let junk_between_records = "<n><messageId>1</messageId></n>".to_owned() + &"<j/>".repeat(1000);
    for (kind, content, cause) in [
        ("nms", many("<a>"), "nested more than 64 deep"),
        ("ccb", many("["), "nested more than 64 deep"),
        ("nms", format!("<a>{}</a>", many("<b/>")), "more than 250000 elements"),
        ("atom", format!("<feed><entry>{}</entry></feed>", many("<b/>")), "more than 250000 elements"),
        ("nms", format!("<a {}/>", many("b='' ")), "more than 250000 elements and attributes"),
        ("pending", format!("<a>{}</a>", junk_between_records.repeat(1000)), "more than 250000 elements"),
        ("ccb", format!("[{}0]", many("0,")), "more than 250000 values"),
        ("ccb", format!("{{\"{}\":[{}0]}}", many("a"), many("0,")), "a name is longer than 200 bytes"),
        ("nms", "<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>".into(), "DOCTYPE"),
        ("object-changes", format!("{{\"items\":[{}", many("[[[")), "larger than 2 MiB"),
        ("map", format!("AttributeRules\nA: : : :a: :person:{}", many("(")), "nest more than 32 deep"),
    ] {
        directory.write("input", &content);
        assert_says(&run_expecting_rejection(&directory, &format!("inspect {kind} input")), cause);
    }
    directory.write("tieline.toml", &format!("a = {}", many("[")));
    assert_says(&run_expecting_rejection(&directory, "check"), "tieline.toml:1");
}

#[test]
fn a_zip_bomb_is_refused_unopened_even_if_no_one_file_in_it_is_large() {
    let directory = TestDirectory::empty();
    let mut zip = zip::ZipWriter::new(File::create(directory.path("a.zip")).unwrap());
    for name in ["a.json", "b.json"] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&vec![b' '; 9 << 20]).unwrap();
    }
    zip.finish().unwrap();
    for kind in ["ced", "unsubscribe", "object-changes"] {
        assert_says(
            &run_expecting_rejection(&directory, &format!("inspect {kind} a.zip")),
            "expands more than 500 times",
        );
    }
}
