//! The file flows on MiniStack's S3.

use serde_json::json;
use tieline::FUNCTIONS;
use tieline::site::Site;
use tieline_sandbox::ccb::Contact;
use tieline_sandbox::nms::Outage;
use tieline_sandbox::responsys::{CedExport, Channel, EventType, UnsubscribeExport, UnsubscribeRow};
use tieline_shared::platform::{Clock, Overwrite};
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::MiniStack;

/// Each of these characters means something else in a URL.
const AWKWARD: &str = "a b+c%20d%";

async fn keys(harness: &TestHarness, prefix: &str) -> Vec<String> {
    harness.platform().files.list(prefix).await.unwrap().into_iter().map(|file| file.key).collect()
}

#[tokio::test]
async fn files_with_awkward_names_are_read_archived_parked_and_replayed() {
    let (stack, mut harness) = (MiniStack::shared().unwrap(), TestHarness::with_clock(Clock::default()));
    let queues: Vec<&str> = FUNCTIONS.iter().flat_map(|spec| spec.queue_names()).collect();
    harness.lookup("Email_ID", "Recipient,Email_ID\n");
    harness.site = Site::new(stack.deploy(&queues).await.unwrap().platform, &harness.site.config);
    let (account, contact) = ("0000000001", Contact::email("ada@example.com", "Outage"));
    harness.customer(account, [Contact { contact_required: Some(true), ..contact.clone() }]);
    harness.nms.insert(Outage::new("OUT-START").customer(account, "1 Fen Lane").xml()).unwrap();
    let run = async |functions: &[&str]| {
        for function in functions {
            assert_eq!(harness.invoke(function, json!({})).await.error, None, "{function}");
        }
    };
    run(&["nms-upload", "link-channels", "responsys-send", "pending-file", "ced-dispatch", "customer-contact"]).await;
    assert_eq!(harness.ccb.contact_puts().len(), 1);

    let (files, export) = (&harness.platform().files, CedExport::new(EventType::Sent, "10000", harness.now()));
    let pair = export.write_pair(harness.folder(), harness.responsys.events(Channel::Email)).unwrap();
    let name = format!("{} {AWKWARD}", export.name());
    for (ending, path) in [("zip", pair.zip), ("cnt", pair.count)] {
        files.upload(&format!("inbox/ced/{name}.{ending}"), &path, Overwrite::Never).await.unwrap();
    }
    let row = UnsubscribeRow::new(1, account, &contact, "OUT-START", harness.now());
    let (good, bad) = (format!("Unsubscribe {AWKWARD}.csv"), format!("Unsubscribe {AWKWARD}.zip"));
    for name in [&good, &bad] {
        let text = UnsubscribeExport::encoded().text([row.clone()]).unwrap();
        files.write(&format!("inbox/unsubscribe/{name}"), text.into(), Overwrite::Never).await.unwrap();
    }
    run(&["ced-dispatch", "customer-contact", "unsubscribe"]).await;

    assert_eq!((harness.ccb.contact_puts().len(), harness.ccb.contacts().len()), (2, 1));
    assert!(!harness.ccb.is_subscribed(account, &contact, "OUT-START"));
    assert!(keys(&harness, "inbox/").await.is_empty());
    let archived = ["cnt", "zip"].map(|ending| format!("archive/customer-contact/PROCESSED-{name}.{ending}"));
    assert_eq!(keys(&harness, "archive/customer-contact/PROCESSED-1").await, archived);
    assert_eq!(keys(&harness, "archive/customer-contact/PROCESSED-PENDING").await.len(), 1);
    assert_eq!(keys(&harness, "archive/unsubscribe/").await, [format!("archive/unsubscribe/PROCESSED-{good}")]);
    assert!(matches!(&keys(&harness, "parked/").await[..], [key] if key.ends_with(&bad)));
    harness.replay("unsubscribe").await;
    assert_eq!(keys(&harness, "inbox/").await, [format!("inbox/unsubscribe/{bad}")]);
}
