//! Phone numbers and email addresses as people write them.

use tieline_sandbox::ccb::{Contact, OutboundMessage};
use tieline_sandbox::responsys::DEFAULT_LIST;
use tieline_shared::customer::{ContactKey, OptOut, keys};
use tieline_shared::ledger::stored;
use tieline_shared::platform::Condition;
use tieline_tests::harness::TestHarness;

use crate::link_channels::{account, told};
use crate::responsys_send::SENDER;

const TYPE: &str = "BILL-READY";

async fn send_bill(harness: &TestHarness, customer: usize, values: &[&str]) {
    let build_contact = |value: &&str| match value.contains('@') {
        true => Contact::email(value, "Mail"),
        false => Contact::sms(value, "Text"),
    };
    let contacts = values.iter().map(build_contact).collect();
    let message = OutboundMessage { contacts, ..OutboundMessage::new(&customer.to_string(), &account(customer), TYPE) };
    assert_eq!(harness.post("ccb-upload", "", &message.json()).await.status, 200);
    harness.drain().await;
}

/// Returns the number and country of each profile in Responsys, sorted.
fn list_numbers(harness: &TestHarness) -> Vec<String> {
    let profiles = harness.responsys.profiles(DEFAULT_LIST).into_iter();
    let mut numbers: Vec<_> =
        profiles.map(|profile| format!("{} {}", profile["MOBILE_NUMBER_"], profile["MOBILE_COUNTRY_"])).collect();
    numbers.sort();
    numbers
}

#[tokio::test]
async fn each_phone_gets_one_text_in_e164_with_its_own_country() {
    let harness = TestHarness::default();
    send_bill(
        &harness,
        1,
        &["202-555-0147 #12", "(202) 555-0147", "202\u{2013}555\u{2013}0147", "tel:+1-202-555-0147"],
    )
    .await;
    send_bill(&harness, 2, &["+44 (0)7700 900123", "011 44 7700 900123", "447700900123"]).await;
    send_bill(&harness, 3, &["+65 8123 4567", "416-555-0147", "(787) 555-0147"]).await;
    let expected = ["12025550147 US", "14165550147 CA", "17875550147 PR", "447700900123 GB", "6581234567 SG"];
    assert_eq!(list_numbers(&harness), expected);
}

#[tokio::test]
async fn text_that_is_not_one_whole_number_is_parked_and_texts_nobody() {
    let harness = TestHarness::default();
    send_bill(&harness, 1, &["555-0147", "cell: 555-0148 mom", "202-555-01479", "+1 202 555 014", "2.02555E+09"]).await;
    assert_eq!((told(&harness), harness.format_counts(SENDER).await.as_str()), (vec![], "5 in: 5 parked:bad-address"));
}

#[tokio::test]
async fn a_national_number_belongs_to_the_country_that_either_setting_names() {
    for (setting, country) in [("calling_code = 44", "US"), ("", "GB")] {
        let mut harness = TestHarness::default();
        harness.set("notifications", setting);
        harness.lookup("ConfigProps", &format!("PropertyName,Value\nresp.mobile.country,{country}\n"));
        send_bill(&harness, 1, &["07700 900123", "7700900123", "00 1 202 555 0147"]).await;
        assert_eq!(list_numbers(&harness), ["12025550147 US", "447700900123 GB"], "{setting}");
    }
}

#[tokio::test]
async fn invisible_characters_are_removed_from_an_address() {
    let harness = TestHarness::default();
    send_bill(&harness, 1, &["\u{200b}noor@example.com", "noor@exam\u{ad}ple.com\u{feff}"]).await;
    send_bill(&harness, 2, &["\u{202a}202 555 0147\u{202c}"]).await;
    assert_eq!(told(&harness), ["12025550147", "noor@example.com"]);
}

/// Format 1 kept the `0` and the extension in the text that it hashed.
#[tokio::test]
async fn format_1_delivery_ids_and_opt_outs_still_match() {
    let harness = TestHarness::default();
    let point = ContactKey::load(harness.platform()).await.unwrap().hash("+202555014712");
    let (write, _) = stored::put(OptOut::key(&account(1), &point, TYPE), &OptOut::default(), Condition::Always, None);
    harness.platform().state.write(vec![write]).await.unwrap();
    send_bill(&harness, 1, &["202-555-0147 #12", "202-555-0147"]).await;
    assert_eq!(harness.format_counts(SENDER).await, "1 in: 1 skipped:opted-out");

    send_bill(&harness, 2, &["+44 (0)7700 900123"]).await;
    let id = keys::delivery_id(&account(2), ["CCB", "2", "", TYPE, "sms", "+4407700900123"]);
    assert_eq!(harness.responsys.messages()[0].customer_id[..32], id);
}
