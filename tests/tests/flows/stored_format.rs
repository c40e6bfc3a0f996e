//! What a release stored must open in every later one. `tests/fixtures/format-N` is a folder that was left in the
//! middle of every kind of work. Never change one: for a new format, keep another with `KEEP_FIXTURE=FOLDER`.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tieline_sandbox::ccb::{Contact, OutboundMessage};
use tieline_sandbox::hcm::Entry;
use tieline_sandbox::hcm_extracts::phone_change;
use tieline_sandbox::nms::{Outage, Row as NmsRow};
use tieline_sandbox::peoplesoft::{Clairvia, Kind, Row, enrolment};
use tieline_sandbox::responsys::{Fault, UnsubscribeExport, UnsubscribeRow};
use tieline_sandbox::{Hcm, OutageMode, Receiver};
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::platform::Clock;
use tieline_shared::runtime::pause;
use tieline_tests::harness::{TestHarness, copy_stored, login};

const NOON: Timestamp = Timestamp::constant(1_932_206_400, 0);
const HOUR: Duration = Duration::from_hours(1);

struct Site {
    harness: TestHarness,
    _hcm: Hcm,
    receiver: Receiver,
}

fn account(customer: i64) -> String {
    format!("{customer:010}")
}

fn contact(customer: i64) -> Contact {
    Contact::email(&format!("customer{customer}@example.com"), "Outage")
}

impl Site {
    /// The outside systems as they are both before and after.
    fn around(mut harness: TestHarness) -> Self {
        let (hcm, receiver) = (Hcm::start(harness.options()).unwrap(), Receiver::start(harness.options()).unwrap());
        hcm.publish("employee/empupdate", [Entry::new(1, NOON - HOUR / 10)]);
        hcm.extracts.add(phone_change(2, NOON - HOUR / 2), Default::default());
        (1..=7).for_each(|customer| harness.customer(&account(customer), [contact(customer)]));
        let (start, oauth) = (NOON - HOUR, hcm.extracts.oauth_settings(&hcm.url()));
        harness.set("hcm", &format!("url = '{}'\n{}", hcm.url(), login()));
        harness.set("hcm.feeds.updates", &format!("path = 'employee/empupdate'\nstart = '{start}'"));
        harness.set(
            "hcm.object_changes",
            &format!("start = '{start}'\nobjects = 'Phone'\nattributes.Phone = '*'\n{oauth}"),
        );
        harness.set("hcm.output.http", &format!("url = '{}'", receiver.server().url()));
        harness.set("clairvia", "");
        harness.write("hr.map", include_str!("../../../cli/starter/hr.map"));
        harness.set("directory", "url = 'ldif:'\nmapping = 'hr.map'");
        Self { harness, _hcm: hcm, receiver }
    }

    async fn notify(&self, customer: i64, functions: &[&str]) {
        let outage = Outage::new("OUT-START").customer(&account(customer), "1 Quay Street");
        self.harness.nms.insert(NmsRow::with_id(customer, outage)).unwrap();
        for function in functions {
            self.harness.run(function).await;
        }
    }

    async fn leave_work_everywhere(&self) {
        let (harness, through) = (&self.harness, ["nms-upload", "link-channels", "responsys-send"]);
        let names = [("A", "2001-01-01", "Ash"), ("A", "2031-03-26", "Elm")];
        harness.put("inbox/peoplesoft/enrolment.csv", enrolment(["E1"])).await;
        harness.put("inbox/peoplesoft/name.xml", Kind::Person.change(Row::person("E1", &names).with_action("A"))).await;
        harness.put("inbox/hr/a.dat", "EmployeeNumber: 1\nLastName: Ash\n\nLastName: Nobody").await;
        let row = UnsubscribeRow::new(1, &account(7), &contact(7), "OUT-START", NOON);
        harness.put("inbox/unsubscribe/Unsubscribe.csv", UnsubscribeExport::encoded().text([row]).unwrap()).await;
        harness.run("hcm-object-changes").await;
        self.receiver.server().start_outage(OutageMode::Unavailable).unwrap();
        self.notify(1, &[]).await;
        harness.drain().await;
        harness.responsys.queue_faults([Fault::AcceptThenDrop, Fault::refuse(404, "CAMPAIGN_NOT_FOUND", "")]);
        for customer in [2, 3, 4] {
            self.notify(customer, &through).await;
        }
        self.notify(5, &through[..2]).await;
        self.notify(6, &through[..1]).await;
        pause::pause(harness.platform(), "ccb-upload").await.unwrap();
        let bill = OutboundMessage::new("700", &account(1), "BILL-READY").contact(contact(1));
        assert_eq!(harness.post("ccb-upload", "", &bill.json()).await.status, 200);
    }

    /// Takes the work up with stand-ins that have seen nothing yet.
    /// A send that awaits its lookup is counted as unknown, but is not among the `listed_unknown_count`.
    async fn finish(folder: &Path, listed_unknown_count: usize) {
        let site = Self::around(TestHarness::restored(folder, Clock::simulated(NOON + HOUR, 1)));
        let harness = &site.harness;
        assert_eq!(
            harness.format_counts("responsys-send").await,
            "6 in: 2 done, 1 parked:unknown-campaign, 1 unknown, 2 waiting"
        );
        assert_eq!(harness.list_parked("responsys-send", ParkedStore::Unknown).await.len(), listed_unknown_count);
        assert_eq!(harness.list_parked("directory-import", ParkedStore::Parked).await[0].subject, "a.dat:4");
        pause::resume(harness.platform(), "ccb-upload").await.unwrap();
        harness.replay("responsys-send").await;
        // Whatever was sent, or may have been, is offered again.
        for customer in [1, 2, 4] {
            site.notify(customer, &[]).await;
        }
        let row = UnsubscribeRow::new(1, &account(7), &contact(7), "OUT-START", NOON);
        harness.put("inbox/unsubscribe/Unsubscribe_2.csv", UnsubscribeExport::encoded().text([row]).unwrap()).await;
        harness.put("inbox/hr/b.dat", "EmployeeNumber: 1\nLastName: Ash").await;
        harness.settle().await;

        let mut told: Vec<String> = harness.responsys.messages().into_iter().map(|message| message.address).collect();
        told.sort();
        assert_eq!(told, [1, 3, 5, 6].map(|customer| contact(customer).value));
        assert_eq!(harness.format_counts("responsys-send").await, "7 in: 6 done, 1 unknown");
        assert_eq!((harness.ccb.contacts().len(), harness.ccb.unsubscribe_counts().calls), (5, 0));
        assert_eq!(
            (site.receiver.accepted().len(), harness.format_counts("hcm-atom").await),
            (1, "1 in: 1 done".into())
        );
        assert_eq!(harness.format_counts("hcm-object-changes").await, "1 in: 1 done");
        assert_eq!(harness.files("outbox/ldif/").await.len(), 1);
        harness.invoke("clairvia-release", json!({ "as_of": "2031-03-26" })).await;
        let mut clairvia = Clairvia::default();
        for key in harness.files("outbox/clairvia/").await {
            clairvia.take(&std::fs::read_to_string(harness.folder().join("files").join(key)).unwrap()).unwrap();
        }
        assert!(clairvia.rows("NAMES").map(|row| row.get("LAST_NAME")).eq(["Elm"]));
    }
}

#[tokio::test]
async fn a_folder_of_the_first_format_opens_and_its_work_is_finished() {
    Site::finish(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1"), 1).await;
}

#[tokio::test]
async fn a_folder_that_is_left_today_does_the_same() {
    let (site, scratch) =
        (Site::around(TestHarness::with_clock(Clock::simulated(NOON, 1))), tempfile::tempdir().unwrap());
    site.leave_work_everywhere().await;
    let kept = std::env::var_os("KEEP_FIXTURE").map_or(scratch.path().to_owned(), Into::into);
    let database = rusqlite::Connection::open(site.harness.folder().join("state.db")).unwrap();
    database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    copy_stored(site.harness.folder(), &kept);
    Site::finish(&kept, 0).await;
}
