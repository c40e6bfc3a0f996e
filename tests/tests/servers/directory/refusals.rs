//! Values, entries and files that cannot be processed affect nothing else.

use base64::prelude::{BASE64_STANDARD, Engine};
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::servers::Slapd;

use super::{FLOW, LOCK_AND_MOVE, MAPPING, Site, person};

#[tokio::test]
async fn telephone_numbers_are_normalized_and_deduplicated() {
    let mut site = Site::new("");
    for (number, tags) in [
        (1, "TelephoneNumber: 303\u{2013}555\u{2013}0112"),
        (2, "TelephoneNumber1: 303-555-0112\nTelephoneNumber2: 303 555 0112"),
    ] {
        site.import(&format!("EmployeeNumber: {number}\nLastName: Tan\n{tags}\n")).await;
        assert_eq!(site.entry(number).await.attrs["telephoneNumber"], ["303-555-0112"]);
    }
    assert_eq!(site.harness.format_counts(FLOW).await, "2 in: 2 done");
}

#[tokio::test]
async fn a_refused_value_is_reported_by_attribute_and_the_rest_is_applied() {
    let mut site = Site::new(LOCK_AND_MOVE);
    for (last_name, person_type, container) in
        [("ruiz", "EMP", "people"), ("tan", "EMP", "people"), ("tan", "EX_EMP", "former"), ("tan", "EMP", "people")]
    {
        site.import(&format!("TelephoneNumber: 555 #12\n{}", person(1, last_name, person_type))).await;
        assert_eq!(site.entry(1).await.dn, format!("uid={last_name},ou={container},dc=example,dc=com"));
    }
    assert_eq!(site.count("(description=left)").await, 0);
    let records = site.harness.list_parked(FLOW, ParkedStore::Parked).await;
    assert!(records.len() == 3 && records.iter().all(|record| record.detail.contains("telephonenumber")));
}

#[tokio::test]
async fn an_operations_error_for_one_entry_parks_only_its_row() {
    // The overlay answers result 1 to a change of an entry that it finds under its parent.
    let overlay = "moduleload retcode\noverlay retcode\nretcode-parent ou=faulty,ou=people,dc=example,dc=com\n\
        retcode-item uid=ruiz 0x01\n";
    let mut site = Site::with_server(Slapd::start_with(overlay).unwrap(), LOCK_AND_MOVE);
    site.import(&person(2, "Tan", "EMP")).await;
    site.harness.write("hr.map", &MAPPING.replace("uid=%,", "uid=%,ou=faulty,"));
    site.import(&(person(1, "Ruiz", "EMP") + &person(2, "Tan", "EX_EMP"))).await;
    assert_eq!(site.harness.format_counts(FLOW).await, "3 in: 2 done, 1 parked:directory-refused");
}

#[tokio::test]
async fn an_oversized_entry_or_a_long_file_name_blocks_no_later_file() {
    let mut site = Site::new("");
    site.harness.edit_settings(&site.slapd.url, "ldif:");
    let rule = "AttributeRules\nPhoto: : : :jpegPhoto: :inetOrgPerson:b642bin(Photo)\n";
    site.harness.write("hr.map", &MAPPING.replace("AttributeRules\n", rule));
    site.drop(&format!("Photo: {}\n{}", BASE64_STANDARD.encode(vec![200; 120_000]), person(1, "Ruiz", "EMP"))).await;
    site.harness.put(&format!("inbox/hr/{}.dat", "é".repeat(123)), person(2, "Tan", "EMP")).await;
    site.import(&person(3, "Okafor", "EMP")).await;
    assert_eq!(site.harness.format_counts(FLOW).await, "3 in: 2 done, 1 parked:too-large");
    assert_eq!(site.harness.files("inbox/hr/").await.len(), 0);
}
