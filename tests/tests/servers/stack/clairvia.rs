//! PeopleSoft's messages, by file and by post, to Clairvia.

use tieline_sandbox::peoplesoft::{Clairvia, Kind, Row, enrolment};
use tieline_sandbox::{Options, PASSWORD, Receiver, USER};

use super::DeployedStack;

pub struct People(Receiver);

impl People {
    pub async fn prepare(stack: &mut DeployedStack) -> Self {
        let (receiver, password) =
            (Receiver::start(Options::default()).unwrap(), stack.create_secret("clairvia", PASSWORD).await);
        stack.add_settings(&format!(
            "[clairvia]\ncontent_types = ['LIC']\n[clairvia.http]\nurl = '{}'\nuser = '{USER}'\npassword = {password}\n",
            receiver.server().url()
        ));
        Self(receiver)
    }

    pub async fn exercise(&self, stack: &DeployedStack) {
        let ping = stack.build_request(reqwest::Method::GET, "clairvia-sync").await;
        assert_eq!(ping.send().await.unwrap().status(), 200);
        stack.write("enrolment.csv", &enrolment(["E1"]));
        stack.run_command(&["drop", "--inbox", "peoplesoft", "enrolment.csv"]);
        let message = Kind::Person.change(Row::person("E1", &[("A", "2020-01-01", "Old"), ("A", "2999-01-01", "New")]));
        assert_eq!(stack.post("clairvia-sync", (USER, "wrong"), message.clone()).await, 401);
        assert_eq!(stack.post("clairvia-sync", (USER, PASSWORD), message).await, 200);
        self.wait_for_name(stack, "Old", &["run", "clairvia-sync"]);
        self.wait_for_name(stack, "New", &["run", "clairvia-release", "--event", r#"{"as_of":"2999-01-01"}"#]);

        // A file with a national id needs the role's permissions on versions, and blocks the inbox without them.
        let national_id = Row::new("PERS_NID", &[("NATIONAL_ID", "000-12-3456")]);
        let person = Row::person("E1", &[("", "2020-01-01", "Synced"), ("", "2021-01-01", "Synced")]);
        stack.write("people.xml", &Kind::Person.full([person.with_children([national_id])]).collect::<String>());
        stack.run_command(&["drop", "--inbox", "peoplesoft", "people.xml"]);
        self.wait_for_name(stack, "Synced", &["run", "clairvia-sync"]);
        let message = Kind::Person.change(Row::person("E1", &[("C", "2021-01-01", "Last")]));
        assert_eq!(stack.post("clairvia-sync", (USER, PASSWORD), message).await, 200);
        self.wait_for_name(stack, "Last", &["run", "clairvia-sync"]);
    }

    fn wait_for_name(&self, stack: &DeployedStack, name: &str, command: &[&str]) {
        stack.wait_until(name, || {
            stack.run_command(command);
            let mut clairvia = Clairvia::default();
            self.0.accepted().iter().for_each(|request| clairvia.take(&request.body).unwrap());
            clairvia.rows("NAMES").map(|row| row.get("LAST_NAME")).eq([name])
        });
    }
}
