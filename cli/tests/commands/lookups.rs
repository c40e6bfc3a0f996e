//! Lookups whose columns differ from the starter's.

use crate::test_directory::{TestDirectory, assert_says};

fn init_directory() -> TestDirectory {
    let directory = TestDirectory::empty();
    directory.text("init");
    directory
}

fn read_lookup(directory: &TestDirectory, name: &str) -> String {
    std::fs::read_to_string(directory.path(&format!("lookups/{name}.csv"))).unwrap()
}

#[test]
fn import_matches_columns_by_the_words_in_their_names() {
    let directory = init_directory();
    for text in
        ["SubjectLine,TemplateName\nLights out,OUT\n", "Id,SUBJECT_TEXT,EMAIL_TEMPLATE_NAME\n1,Lights out,OUT\n"]
    {
        directory.write("EmailSubject.csv", text);
        assert_says(&directory.text("config import EmailSubject.csv"), "keys from `");
        assert_eq!(read_lookup(&directory, "EmailSubject"), "Template,Subject\nOUT,Lights out\n");
    }
}

#[test]
fn import_asks_for_columns_and_values_that_it_cannot_identify() {
    let directory = init_directory();
    let starter = read_lookup(&directory, "Priority");
    directory.write("Priority.csv", "Rank,Event\n1,WIRE-DOWN\n3,NEWS\n");
    assert_says(&directory.exits(1, "config import Priority.csv").0, "--key-column");
    assert_eq!(read_lookup(&directory, "Priority"), starter);
    let command = "config import Priority.csv --key-column Event --value-column Rank";
    assert_says(&directory.exits(1, command).0, "--map");
    directory.text(&format!("{command} --map 1=H --map 3=L"));
    assert_eq!(read_lookup(&directory, "Priority"), format!("{starter}WIRE-DOWN,H\nNEWS,L\n"));
}

#[test]
fn check_refuses_a_lookup_whose_column_names_look_reversed() {
    let directory = init_directory();
    directory.write("lookups/EmailSubject.csv", "SubjectLine,TemplateName\nLights out,OUT\n");
    assert_says(&directory.exits(1, "check").0, "name them `Template` and `Subject`");
    directory.write("lookups/EmailSubject.csv", "\"From\", \"To\"\n\"OUT\", \"Lights out, sorry\"\n");
    directory.text("check");
}
