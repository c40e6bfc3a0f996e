//! Notices, their results and unsubscribes.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tieline_sandbox::ccb::{Account, Contact, OutboundMessage};
use tieline_sandbox::nms::Outage;
use tieline_sandbox::responsys::{CedExport, Channel, EventType, UnsubscribeExport, UnsubscribeRow};
use tieline_sandbox::{Ccb, Options, PASSWORD, Responsys, USER};
use tieline_shared::io::sql::{Database, Param};
use tieline_tests::servers::{Postgres, Sshd};

use super::DeployedStack;

const ACCOUNTS: [&str; 3] = ["7700000001", "7700000002", "7700000003"];
const TYPE: &str = "OUT-START";

pub struct Customer {
    nms: Box<dyn Database>,
    ccb: Ccb,
    responsys: Responsys,
    sshd: Sshd,
    _postgres: Postgres,
}

fn build_contact(account: &str) -> Contact {
    Contact { contact_required: Some(true), ..Contact::sms(&format!("202555010{}", &account[9..]), "Outage") }
}

impl Customer {
    pub async fn prepare(stack: &mut DeployedStack) -> Self {
        let ((nms, postgres), sshd) = (crate::database().await, Sshd::start().unwrap());
        let table = "CREATE TABLE MYC_CSS_PARAM_VIO_TEXT (PARAM_VIO_ID serial, VIO_TEXT text,
                     CSS_NOTIFIED char(1) DEFAULT 'N', INSERT_TIME timestamp DEFAULT LOCALTIMESTAMP)";
        nms.execute(table, &[]).await.unwrap();
        sshd.folder("out").unwrap();
        let (ccb, responsys) = (Ccb::start(Options::default()).unwrap(), Responsys::start(Options::default()).unwrap());
        for account in ACCOUNTS {
            ccb.set_account(account, Account::new(vec![build_contact(account)]));
        }
        let login =
            async |secret| format!("user = '{USER}'\npassword = {}", stack.create_secret(secret, PASSWORD).await);
        let settings = [
            format!("[http]\n{}\n", login("http").await),
            format!("[ccb]\nurl = '{}'\n{}\n", ccb.url(), login("ccb").await),
            format!(
                "[responsys.RESP1]\nlogin_url = '{}'\naccount_id = '10000'\n{}\n",
                responsys.url(),
                login("responsys/west").await
            ),
            format!(
                "[nms]\ndatabase = '{}?sslmode=require'\nuser = '{}'\npassword = {}\nca_file = 'nms.pem'\n",
                postgres.url(),
                Postgres::USER,
                stack.create_secret("nms", Postgres::PASSWORD).await
            ),
            format!(
                "[sftp.responsys]\nhost = '127.0.0.1'\nport = {}\nuser = '{}'\nkey = {}\nhost_key = '{}'\n\
                 settle = '1ms'\npull = [{{ folder = 'out', inbox = 'unsubscribe' }}]\n[unsubscribe]\n",
                sshd.port(),
                Sshd::USER,
                stack.create_secret("sftp/responsys", &sshd.authorize(&["-t", "ed25519", "-N", ""]).unwrap()).await,
                sshd.host_key("ed25519").unwrap()
            ),
        ];
        stack.add_settings(&settings.concat());
        stack.write("nms.pem", &postgres.login().extra_ca_pem.unwrap());
        Self { nms, ccb, responsys, sshd, _postgres: postgres }
    }

    pub async fn exercise(&self, stack: &DeployedStack) {
        self.rows_become_texts_and_contacts(stack).await;
        self.a_dropped_export_updates_the_contacts_after_a_pause(stack);
        self.an_export_on_the_sftp_server_unsubscribes(stack);
        self.every_kind_of_pause_holds_and_releases_its_work(stack).await;
        Self::a_damaged_file_is_parked_and_can_be_replayed(stack);

        stack.run_command(&["up", "--until-idle"]);
        for flow in stack.list_statuses().as_array().unwrap() {
            assert!(flow["failures"] == 0 && flow["waiting"] == 0 && flow["dead_letters"] == 0, "{flow}");
        }
        assert_eq!(self.responsys.counts().duplicates, 0);
        let subjects: Vec<_> = stack.aws.mail().await.unwrap().iter().map(|mail| mail["Subject"].clone()).collect();
        assert!(subjects.contains(&"tieline: unsubscribe parked records".into()), "{subjects:?}");
    }

    async fn insert_outage(&self, account: &str) {
        let row = Outage::new(TYPE).customer(account, "1 Fen Lane").xml();
        self.nms
            .execute("INSERT INTO MYC_CSS_PARAM_VIO_TEXT (VIO_TEXT) VALUES (:1)", &[Param::Text(row)])
            .await
            .unwrap();
    }

    /// Past the first function, only the stack's queue mappings and bucket events move the work.
    async fn rows_become_texts_and_contacts(&self, stack: &DeployedStack) {
        self.insert_outage(ACCOUNTS[0]).await;
        self.insert_outage(ACCOUNTS[1]).await;
        stack.run_command(&["run", "nms-upload"]);
        stack.wait_until("contact", || !self.ccb.contacts().is_empty());
        // An event that finds its function busy leaves the file to the schedule.
        stack.run_command(&["up", "--until-idle"]);

        let mut numbers: Vec<_> = self.responsys.messages().into_iter().map(|message| message.address).collect();
        numbers.sort();
        assert_eq!(numbers, ["12025550101", "12025550102"]);
        assert_eq!((self.ccb.contacts().len(), self.ccb.contact_puts().len()), (2, 2));
        assert!(stack.run_command(&["trace", ACCOUNTS[0]]).to_string().contains(TYPE));
    }

    fn a_dropped_export_updates_the_contacts_after_a_pause(&self, stack: &DeployedStack) {
        let export = CedExport::new(EventType::SmsSent, "10000", Timestamp::now());
        let pair = export.write_pair(stack.get_directory(), self.responsys.events(Channel::Sms)).unwrap();
        stack.run_command(&["pause", "ced-dispatch"]);
        stack.run_command(&["drop", pair.zip.to_str().unwrap(), pair.count.to_str().unwrap()]);
        assert_eq!(stack.run_command(&["run", "ced-dispatch"])["ending"], "paused");
        stack.run_command(&["up", "--until-idle"]);
        assert_eq!(self.ccb.contact_puts().len(), 2);
        stack.run_command(&["resume", "ced-dispatch"]);
        stack.run_command(&["up", "--until-idle"]);
        assert_eq!((self.ccb.contacts().len(), self.ccb.contact_puts().len()), (2, 4));
    }

    fn an_export_on_the_sftp_server_unsubscribes(&self, stack: &DeployedStack) {
        let (contact, remote) = (build_contact(ACCOUNTS[0]), self.sshd.folder("out").unwrap());
        let row = UnsubscribeRow::new(1, ACCOUNTS[0], &contact, TYPE, Timestamp::now());
        let file = remote.join("Unsubscribe.csv");
        fs::write(&file, UnsubscribeExport::encoded().text([row]).unwrap()).unwrap();
        chown(file, Some(remote.metadata().unwrap().uid()), None).unwrap();
        assert!(self.ccb.is_subscribed(ACCOUNTS[0], &contact, TYPE));
        stack.run_command(&["up", "--until-idle"]);
        assert!(!self.ccb.is_subscribed(ACCOUNTS[0], &contact, TYPE));
    }

    async fn every_kind_of_pause_holds_and_releases_its_work(&self, stack: &DeployedStack) {
        assert_eq!(stack.post("ccb-upload", (USER, "wrong"), "{}".into()).await, 401);
        let pauses: [&[&str]; 6] = [
            &["--type", TYPE],
            &["--instance", "RESP1"],
            &["responsys-send"],
            &["link-channels"],
            &["nms-upload"],
            &["ccb-upload"],
        ];
        for (pause, id) in pauses.into_iter().zip(9000..) {
            let sent_count = self.count_sent();
            let prefix = match pause {
                [flag, _] => format!("deferred/{}=", flag.trim_start_matches('-')),
                _ => format!("deferred/{}/", pause[0]),
            };
            stack.run_command(&[&["pause"], pause].concat());
            let (function, body) = match pause {
                ["ccb-upload"] => {
                    let bill = OutboundMessage::new(&id.to_string(), ACCOUNTS[1], "BILL-READY");
                    ("ccb-upload".into(), bill.contact(build_contact(ACCOUNTS[1])).json())
                }
                _ => (
                    format!("nms-upload?violationId={id}"),
                    Outage::new(TYPE).customer(ACCOUNTS[1], "1 Fen Lane").xml(),
                ),
            };
            assert_eq!(stack.post(&function, (USER, PASSWORD), body).await, 200, "{pause:?}");
            let platform = stack.get_platform().await;
            let deadline = Instant::now() + Duration::from_mins(1);
            while platform.files.list(&prefix).await.unwrap().is_empty() {
                assert!(
                    Instant::now() < deadline,
                    "{pause:?} wrote nothing under {prefix}: {:#}",
                    stack.list_statuses()
                );
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            stack.run_command(&["run", "watchdog"]);
            assert_eq!(self.count_sent(), sent_count, "{pause:?}");
            stack.run_command(&[&["resume"], pause].concat());
            stack.wait_until("message after the resume", || {
                stack.run_command(&["run", "watchdog"]);
                self.count_sent() == sent_count + 1
            });
            assert_eq!(platform.files.list(&prefix).await.unwrap(), [], "{pause:?}");
        }
        for function in ["nms-upload", "ccb-upload", "link-channels", "responsys-send", "ced-dispatch", "watchdog"] {
            let status = stack.get_status(function).unwrap();
            assert_eq!(status["errors"], 0, "{status}");
        }
    }

    fn a_damaged_file_is_parked_and_can_be_replayed(stack: &DeployedStack) {
        stack.write("Unsubscribe.zip", "not a zip");
        stack.run_command(&["drop", "Unsubscribe.zip"]);
        let parked = || {
            stack.run_command(&["up", "--until-idle"]);
            let records = stack.run_command(&["parked", "list"]);
            assert_eq!(records.as_array().unwrap().len(), 1, "{records}");
            records[0]["id"].as_str().unwrap().to_owned()
        };
        let first = parked();
        stack.run_command(&["parked", "replay", &first]);
        assert_ne!(parked(), first);
    }

    /// Also switches the bridge off, to spare another deploy.
    pub async fn is_not_texted_without_a_permission(&self, stack: &DeployedStack) {
        stack
            .deploy("CustomerSftp=false", |template| {
                let policy = &mut template["Resources"]["NmsUploadRole"]["Properties"]["Policies"][0]["PolicyDocument"];
                policy["Statement"].as_array_mut().unwrap().retain(|grant| grant["Action"][0] != "sqs:SendMessage*");
            })
            .await;
        let before = self.count_sent();
        self.insert_outage(ACCOUNTS[2]).await;

        assert!(!stack.try_command(&["up", "--until-idle"]).status.success());

        let upload = stack.get_status("nms-upload").unwrap();
        assert!(upload["state"] == "failing" && upload.to_string().contains("AccessDenied"), "{upload}");
        assert_eq!(self.count_sent(), before);
        assert_eq!(stack.get_status("sftp-bridge"), None);
    }

    fn count_sent(&self) -> usize {
        self.responsys.messages().len()
    }
}
