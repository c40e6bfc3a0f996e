//! Input that can be misread, or that must not reach operator mail.

use std::time::Duration;

use tieline_sandbox::ccb::{Contact, OutboundMessage};
use tieline_shared::platform::Clock;
use tieline_tests::harness::TestHarness;

use crate::contacts::{CHILD, Pair, mail_with};
use crate::link_channels::{account, address, told};

#[tokio::test]
async fn a_count_one_above_the_row_count_is_reported_unless_the_settings_explain_it() {
    for (setting, expected_counts, expected_mail_count) in [
        ("", "3 in: 3 done", 1),
        ("count_includes_header = true", "3 in: 3 done", 0),
        ("count_includes_header = false", "1 in: 1 parked:count-mismatch", 0),
    ] {
        let mut harness = TestHarness::default();
        harness.set("ced", setting);
        Pair { count: "4".into(), ..Pair::sent(0..3) }.apply(&harness).await;
        for _ in 0..2 {
            harness.advance_clock_and_drain(Duration::from_mins(20)).await;
        }
        assert_eq!(mail_with(&harness, "may be missing").await.len(), expected_mail_count, "{setting}");
        assert_eq!(harness.format_counts(CHILD).await, expected_counts, "{setting}");
    }
}

#[tokio::test]
async fn do_not_disturb_times_use_their_utc_offset() {
    // 08:00 in New York, the site's time zone.
    let harness = TestHarness::with_clock(Clock::simulated("2031-01-11T13:00:00Z".parse().unwrap(), 1));
    let build_contact = |number, start: &str, end: &str| Contact {
        do_not_disturb: Some((start.into(), end.into())),
        ..Contact::email(&address(number), "Bill")
    };
    let contacts = vec![
        build_contact(1, "21:00:00-08:00", "07:00:00-08:00"),
        build_contact(2, "2000-01-01T02:00:00Z", "2000-01-01T12:00:00Z"),
    ];
    let message = OutboundMessage { contacts, ..OutboundMessage::new("41", &account(1), "BILL-READY") };
    assert_eq!(harness.post("ccb-upload", "", &message.json()).await.status, 200);
    harness.settle_within(Duration::from_mins(110)).await;
    assert_eq!(told(&harness), [address(2)]);
    harness.settle_within(Duration::from_mins(20)).await;
    assert_eq!(told(&harness), [1, 2].map(address));
}

#[tokio::test]
async fn operator_mail_quotes_no_input_and_has_no_control_characters() {
    let harness = TestHarness::default();
    let long_value = "x".repeat(2000);
    harness.post("ccb-upload", "", "<sendDetail/><mira@example.com>").await;
    let ids = r#""syncRequestId":"1","accountId":"1","notificationType":"BILL-READY""#;
    let body = format!(r#"{{{ids},"deliveryInfo":{{"mira@example.com":"{long_value}"}}}}"#);
    harness.post("ccb-upload", "", &body).await;
    harness.put("inbox/ced/a\u{9b}b\u{202e}c.txt", "x").await;
    for _ in 0..2 {
        harness.advance_clock_and_drain(Duration::from_mins(20)).await;
    }
    let mail = harness.mail().await.concat();
    assert!(mail.contains("follows the root") && mail.contains("is longer than") && !mail.contains("mira"), "{mail}");
    assert!(mail.contains("a?b?c.txt"), "{mail}");
}
