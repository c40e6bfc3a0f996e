//! JWT and OAuth.

use tieline_sandbox::USER;
use tieline_sandbox::hcm::TOKEN_PATH;

use super::*;

#[tokio::test]
async fn every_sign_in_is_accepted_and_renewed() {
    for (has_oauth, signer) in [(true, None), (false, Some("hcm.jwt")), (true, Some("hcm.oauth.assertion"))] {
        let (mut harness, hcm) = create_site("");
        let url = format!("url = \"{}\"\n", hcm.url());
        harness.edit_settings(&format!("{url}{}", login()), &url);
        if has_oauth {
            let client = format!("client_id = \"{USER}\"\nclient_secret = \"file:password.txt\"");
            harness.set("hcm.oauth", &format!("token_url = \"{}{TOKEN_PATH}\"\n{client}", hcm.url()));
        }
        if let Some(section) = signer {
            let signing = hcm.trust_new_key(if has_oauth { USER } else { "hub" }).unwrap();
            harness.write("jwt.key", &signing.key);
            harness.write("jwt.crt", &signing.certificate);
            harness.set(section, &format!("user = \"{USER}\"\nkey = \"file:jwt.key\"\ncertificate = \"file:jwt.crt\""));
            harness.set(section, if has_oauth { "" } else { "issuer = \"hub\"" });
        }
        for number in 0..2 {
            hcm.publish(PATH, [Entry::new(number, harness.now())]);
            poll(&harness).await;
            harness.platform().clock.advance(DAY);
        }
        assert_eq!(list_delivered(&harness).await, [0, 1]);
        if signer.is_some() {
            harness.write("jwt.key", &hcm.trust_new_key("another issuer").unwrap().key);
            assert!(poll_expecting_error(&harness).await.contains("401"));
        }
    }
}
