use tieline_shared::platform::EmailMessage;

use super::is_refused;
use crate::site;

pub fn build_email(from: &str) -> EmailMessage {
    EmailMessage {
        from: from.into(),
        to: vec!["oncall@example.com".into(), "Desk <desk@example.com>".into()],
        subject: "3 records parked".into(),
        body: "See the parked list.".into(),
    }
}

#[tokio::test]
async fn a_letter_is_handed_over_once_with_its_recipients_subject_and_text() {
    let site = site().await;
    site.platform.mail.send(&build_email(&site.sender().await)).await.unwrap();
    let mail = site.mail().await;
    assert_eq!(mail.len(), 1);
    for part in ["oncall@example.com", "desk@example.com", "3 records parked", "See the parked list."] {
        assert!(mail[0].contains(part), "{part} is not in {}", mail[0]);
    }
}

#[tokio::test]
async fn an_email_with_a_bad_list_of_recipients_is_refused() {
    let site = site().await;
    let email = build_email(&site.sender().await);
    for to in [vec![], vec!["no address".into()], vec!["oncall@example.com".into(); 51]] {
        assert!(is_refused(&site.platform.mail.send(&EmailMessage { to, ..email.clone() }).await));
    }
    assert!(site.mail().await.is_empty());
}
