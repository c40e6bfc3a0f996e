//! HCM's feeds and extracts, and the bridge that pushes their changes on.

use std::fs;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tieline_sandbox::hcm::Entry;
use tieline_sandbox::hcm_extracts::phone_change;
use tieline_sandbox::{Hcm, Options, PASSWORD, USER};
use tieline_tests::servers::Sshd;

use super::DeployedStack;

const FEED: &str = "employee/empupdate";

pub struct Changes {
    hcm: Hcm,
    sshd: Sshd,
    start: Timestamp,
}

impl Changes {
    pub async fn prepare(stack: &mut DeployedStack) -> Self {
        let (hcm, sshd) = (Hcm::start(Options::default()).unwrap(), Sshd::start().unwrap());
        let start = Timestamp::now() - Duration::from_mins(30);
        hcm.publish(FEED, (0..3).map(|number| Entry::new(number, start + Duration::from_mins(1))));
        sshd.folder("changes").unwrap();
        let password = stack.create_secret("hcm", PASSWORD).await;
        let key = stack.create_secret("hr-sftp", &sshd.authorize(&["-t", "ed25519", "-N", ""]).unwrap()).await;
        stack.add_settings(&format!(
            "[hcm]\nurl = '{}'\nuser = '{USER}'\npassword = {password}\n\
             [hcm.feeds.updates]\npath = '{FEED}'\nstart = '{start}'\n\
             [hcm.object_changes]\nobjects = ['Phone']\nstart = '{start}'\n{}\
             [sftp.payroll]\nhost = '127.0.0.1'\nport = {}\nuser = '{}'\nkey = {key}\nhost_key = '{}'\n\
             push = [{{ outbox = 'hcm', folder = 'changes' }}]\n",
            hcm.url(),
            hcm.extracts.oauth_settings(&hcm.url()).replace("\"file:password.txt\"", &password),
            sshd.port(),
            Sshd::USER,
            sshd.host_key("ed25519").unwrap(),
        ));
        Self { hcm, sshd, start }
    }

    pub fn exercise(&self, stack: &DeployedStack) {
        // The schedules may have run already, so the extract is sent back for this change.
        self.hcm.extracts.add(phone_change(1, self.start + Duration::from_mins(1)), SignedDuration::ZERO);
        let done = |function| stack.get_status(function).unwrap()["done"].clone();
        stack.wait_until("cursor", || {
            stack.try_command(&["cursor", "set", "hcm-object-changes", &self.start.to_string()]).status.success()
        });
        stack.wait_until("changes", || {
            stack.run_command(&["run", "hcm-atom"]);
            stack.run_command(&["run", "hcm-object-changes"]);
            done("hcm-atom") == 3 && done("hcm-object-changes") == 1
        });
        let pushed = || {
            let files = fs::read_dir(self.sshd.folder("changes").unwrap()).unwrap().flatten();
            let whole = files.filter(|file| file.path().extension().is_some_and(|ending| ending == "jsonl"));
            whole.map(|file| fs::read_to_string(file.path()).unwrap().lines().count()).sum::<usize>()
        };
        stack.wait_until("pushed files", || {
            stack.run_command(&["run", "sftp-bridge", "--hr"]);
            pushed() == 4
        });
        assert_eq!(stack.get_status("watchdog-hr").unwrap()["errors"], 0);
    }
}
