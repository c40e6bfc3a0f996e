//! `suppress`, and suppressions in `trace` and `audit`.

use serde_json::json;
use tieline_sandbox::Nms;
use tieline_sandbox::ccb::{Account, Contact};
use tieline_sandbox::nms::Outage;

use crate::test_directory::{Site, assert_says, storm};

const ACCOUNT: &str = "0000004102";

/// Sends a notice to the number (202) 555-0147, and returns how many messages Responsys has sent so far.
fn send_notice(site: &Site) -> u64 {
    site.ccb.set_account(ACCOUNT, Account::new([Contact::sms("(202) 555-0147", "Text")]));
    site.responsys.set_campaigns(["Text"]);
    let nms = Nms::open(site.folder.path("nms.db")).unwrap();
    nms.insert(Outage::new("OUT-START").customer(ACCOUNT, "1 Fen Lane")).unwrap();
    site.folder.text("up --until-idle");
    site.messages()
}

fn import_event(site: &Site, kind: &str, at: jiff::Timestamp) {
    let name = format!("files/inbox/ced/10000_{kind}_{}", at.as_second());
    site.folder.write(&format!("{name}.txt"), &format!("MOBILE_NUMBER,EVENT_CAPTURED_DT\n12025550147,{at}\n"));
    site.folder.write(&format!("{name}.cnt"), "1");
    site.folder.text("up --until-idle");
}

#[test]
fn an_operators_suppression_holds_until_it_is_removed_and_is_audited_without_the_contact() {
    let site = Site::before(storm(0));
    site.folder.text("suppress add 202-555-0147 Noor@Example.com --reason ticket-88");
    import_event(&site, "SMS_OPT_IN", jiff::Timestamp::now() + std::time::Duration::from_mins(1));
    assert_eq!(send_notice(&site), 0);
    let listed = site.folder.json("suppress list +12025550147");
    assert_eq!(
        [&listed[0]["contact"], &listed[0]["cause"], &listed[0]["reason"]],
        ["***0147", "operator", "ticket-88"]
    );
    assert_eq!(site.folder.json("suppress list").as_array().unwrap().len(), 2);
    assert_says(&site.folder.text("trace 2025550147"), "suppressed by an operator: ticket-88");
    assert_says(&site.folder.text(&format!("trace {ACCOUNT}")), "skipped: suppressed by an operator");

    site.folder.text("suppress remove 12025550147");
    assert_eq!((send_notice(&site), site.folder.json("suppress list 2025550147")), (1, json!([])));
    let audit = site.folder.text("audit");
    assert_says(&audit, "suppress add ***0147 N***@Example.com --reason ticket-88");
    assert_says(&audit, "suppress remove ***0147");
    assert_says(&site.folder.exits(1, "suppress add 555-0147").1, "not a phone number");
}

#[test]
fn a_customers_stop_is_removed_only_on_request() {
    let site = Site::before(storm(0));
    import_event(&site, "SMS_OPT_OUT", jiff::Timestamp::constant(1_700_000_000, 0));
    assert_says(&site.folder.exits(1, "suppress remove 2025550147").0, "--include-opt-outs");
    assert_eq!(send_notice(&site), 0);
    assert_says(&site.folder.text(&format!("trace {ACCOUNT}")), "suppressed by the customer's STOP at 2023-11-14");
    site.folder.text("suppress remove 2025550147 --include-opt-outs");
    import_event(&site, "SMS_OPT_OUT", jiff::Timestamp::constant(1_700_000_001, 0));
    assert_eq!(send_notice(&site), 1);
}
