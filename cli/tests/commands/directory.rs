//! `drop`, `inspect dat` and `parked replay --approve`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::test_directory::{TestDirectory, assert_says};

#[test]
fn a_file_that_disables_everybody_waits_until_it_is_approved() {
    let directory = TestDirectory::empty();
    directory.write("hr.map", include_str!("../../starter/hr.map"));
    directory.write("tieline.toml", "[directory]\nurl = 'ldif:'\nmapping = 'hr.map'\nleavers = { delete = true }\n");
    for status in ["EMP", "EX_EMP"] {
        let people =
            [1, 2].map(|number| format!("EmployeeNumber: {number}\nLastName: Tan\nPersonTypeName: {status}\n"));
        directory.write("people.dat", &people.join("\n"));
        assert_eq!(directory.text("inspect dat people.dat").lines().count(), 2);
        directory.text("drop people.dat");
        directory.attempt("run directory-import");
    }
    let deleted = || {
        let files =
            directory.contents().into_iter().filter(|(path, _)| path.extension().is_some_and(|it| it == "ldif"));
        files.map(|(_, ldif)| String::from_utf8_lossy(&ldif).matches("changetype: delete").count()).sum::<usize>()
    };
    assert_says(&directory.text("parked list"), "needs-approval");
    assert_eq!(deleted(), 0);

    let id = directory.json("parked list")[0]["id"].as_str().unwrap().to_owned();
    assert_says(&directory.text(&format!("parked show {id}")), "delete uid=2,ou=people");
    directory.text(&format!("parked replay {id} --approve"));
    directory.text("run directory-import");
    assert_eq!(deleted(), 2);
}

/// Imports one row for employee 1 with each of `person_types` in turn, and returns the site and its LDIF change types.
fn import_person_types(person_types: &[&str]) -> (TestDirectory, Vec<String>) {
    let directory = TestDirectory::empty();
    directory.write("hr.map", include_str!("../../starter/hr.map"));
    let leaver_rule = "leavers = { set = { description = 'locked' } }";
    directory.write("tieline.toml", &format!("[directory]\nurl = 'ldif:'\nmapping = 'hr.map'\n{leaver_rule}\n"));
    for (index, person_type) in person_types.iter().enumerate() {
        let tag = if person_type.is_empty() { String::new() } else { format!("PersonTypeName: {person_type}\n") };
        directory.write(&format!("{index}.dat"), &format!("EmployeeNumber: 1\nLastName: Tan\n{tag}"));
        directory.text(&format!("drop {index}.dat"));
        directory.text("run directory-import");
    }
    let files = directory.contents().into_iter().filter(|(path, _)| path.extension().is_some_and(|it| it == "ldif"));
    let changes = files.map(|(_, ldif)| match String::from_utf8(ldif).unwrap() {
        ldif if ldif.contains("changetype: add") => "add".into(),
        ldif if ldif.contains("description: locked") => "lock".into(),
        _ => "unlock".into(),
    });
    let changes = changes.collect();
    (directory, changes)
}

#[test]
fn only_an_active_person_type_creates_or_unlocks_an_account() {
    for (person_types, expected) in [
        (&["EMP", "EX_EMP", "EX_EMP_APL", "", "APL"][..], &["add", "lock"][..]),
        (&["EMP", "EX_EMP_APL", "emp_apl"], &["add", "lock", "unlock"]),
        (&["EX_EMP_APL", "APL_EX_APL", "CWK"], &["add"]),
        (&["EX_APL"], &[]),
    ] {
        assert_eq!(import_person_types(person_types).1, expected, "{person_types:?}");
    }
}

#[test]
fn an_unknown_person_type_is_parked_and_enables_nobody() {
    for (person_types, expected) in [(&["EMP", "EX_EMP", "RETIRED"][..], &["add", "lock"][..]), (&["RETIRED"], &[])] {
        let (directory, changes) = import_person_types(person_types);
        assert_eq!(changes, expected);
        assert_says(&directory.text("parked list"), "unknown-person-type");
    }
}

#[test]
fn a_file_without_read_permission_is_reported_and_blocks_no_later_file() {
    let directory = TestDirectory::empty();
    directory.write("hr.map", include_str!("../../starter/hr.map"));
    directory.write("tieline.toml", "[directory]\nurl = 'ldif:'\nmapping = 'hr.map'\n");
    for number in [1, 2] {
        directory.write(&format!("{number}.dat"), &format!("EmployeeNumber: {number}\nLastName: Tan\n"));
        directory.text(&format!("drop {number}.dat"));
    }
    let inbox = directory.path("files/inbox/hr");
    let import_with_mode = |mode| {
        fs::set_permissions(inbox.join("1.dat"), Permissions::from_mode(mode)).unwrap();
        // In a user namespace, file permissions also apply to root.
        let mut command = Command::new("unshare");
        command.args(["--user", env!("CARGO_BIN_EXE_tieline"), "run", "directory-import"]);
        command.env_clear().current_dir(directory.path("")).output().unwrap();
        ["1.dat", "2.dat"].map(|name| inbox.join(name).exists())
    };
    assert_eq!(import_with_mode(0o000), [true, false]);
    assert_says(&directory.text("parked list"), "1.dat");
    assert_eq!(import_with_mode(0o600), [false, false]);
    assert_says(&directory.text("parked list"), "Nothing is parked");
}
