//! The five binaries under the runtime emulator, with this test in the part of Lambda's queue pollers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tieline::FUNCTIONS;
use tieline_sandbox::{Ccb, Options, PASSWORD, Responsys, USER};
use tieline_shared::customer::CONTACT;
use tieline_shared::ledger::{FlowCounts, totals};
use tieline_shared::platform::{Message, Platform};
use tieline_shared::runtime::settings::{Config, SETTINGS_FILE};
use tieline_tests::harness::{http_event, spec};
use tieline_tests::servers::{Deployment, Lambda, MiniStack, Postgres, built};

pub struct Stack {
    pub ccb: Ccb,
    pub responsys: Responsys,
    pub platform: Platform,
    name: String,
    functions: BTreeMap<&'static str, Lambda>,
    aws: Arc<MiniStack>,
}

impl Stack {
    pub async fn deploy(nms: Option<&Postgres>) -> Self {
        let aws = MiniStack::shared().unwrap();
        let queues: Vec<&str> = FUNCTIONS.iter().flat_map(|spec| spec.queue_names()).chain([CONTACT]).collect();
        let Deployment { platform, resources, mut environment } = aws.deploy(&queues).await.unwrap();
        let variables = [("PASSWORD", PASSWORD), ("NMS_PASSWORD", Postgres::PASSWORD), ("TIELINE_LOG", "trace")];
        environment.extend(variables.map(|(name, value)| (name.into(), value.into())));
        let start = |name| (name, Lambda::start(&built(name).unwrap(), &environment).unwrap());
        let stack = Self {
            ccb: Ccb::start(Options::default()).unwrap(),
            responsys: Responsys::start(Options::default()).unwrap(),
            platform,
            name: resources.table,
            functions: FUNCTIONS.iter().map(|spec| start(spec.name)).collect(),
            aws,
        };
        stack.aws.verify_sender(&stack.operator()).await.unwrap();
        stack.config(nms).push(&*stack.platform.files).await.unwrap();
        stack
    }

    fn operator(&self) -> String {
        format!("{}@example.org", self.name)
    }

    fn config(&self, nms: Option<&Postgres>) -> Config {
        let login = format!("user = '{USER}'\npassword = 'env:PASSWORD'");
        let (ccb, responsys) = (self.ccb.url(), self.responsys.url());
        let mut settings = format!(
            "time_zone = 'America/New_York'\n[http]\n{login}\n[ccb]\nurl = '{ccb}'\n{login}\n\
             [responsys.RESP1]\nlogin_url = '{responsys}'\naccount_id = '10000'\n{login}\n"
        );
        let mut config = Config::default();
        if let Some(nms) = nms {
            let (url, user) = (nms.url(), Postgres::USER);
            settings += &format!(
                "[nms]\ndatabase = '{url}?sslmode=require'\nuser = '{user}'\npassword = 'env:NMS_PASSWORD'\n\
                 ca_file = 'nms.pem'\n"
            );
            config.files.insert("nms.pem".into(), nms.login().extra_ca_pem.unwrap());
        }
        config.files.insert(SETTINGS_FILE.into(), settings);
        config.files.insert("lookups/Email_ID.csv".into(), format!("Recipient,Email_ID\nto,{}\n", self.operator()));
        config
    }

    pub async fn invoke(&self, function: &str, event: Value) -> Value {
        self.functions[function].invoke(&event).await.unwrap()
    }

    /// Invokes a function as EventBridge does.
    pub async fn on_schedule(&self, function: &str) {
        let event = json!({
            "version": "0", "id": "6d1f0c52-0000-4000-8000-000000000001", "detail-type": "Scheduled Event",
            "source": "aws.events", "account": "000000000000", "time": self.platform.clock.now(),
            "region": "us-east-1", "resources": [], "detail": {},
        });
        let report = self.invoke(function, event).await;
        assert_eq!(report["ending"], "finished", "{report}");
    }

    /// Posts to `ccb-upload` as API Gateway does.
    pub async fn post(&self, body: &str) {
        let reply = self.invoke("ccb-upload", http_event("", body)).await;
        assert_eq!(reply["statusCode"], 200, "{reply}");
    }

    /// A batch from each of the function's queues that has one.
    pub async fn receive(&self, function: &str) -> Vec<(&'static str, Vec<Message>)> {
        let mut batches = Vec::new();
        for queue in spec(function).queue_names() {
            if self.platform.queues.depth(queue).await.unwrap().visible > 0 {
                batches.push((queue, self.platform.queues.receive(queue, 10, Duration::from_mins(5)).await.unwrap()));
            }
        }
        batches
    }

    /// Invokes the function with a batch, deletes the messages that it does not report as failed, and returns its answer.
    pub async fn deliver(&self, function: &str, queue: &str, messages: &[Message]) -> Value {
        let record = |message: &Message| {
            json!({
                "messageId": message.id, "receiptHandle": message.handle.0, "body": message.body,
                "attributes": {
                    "ApproximateReceiveCount": "1", "SentTimestamp": "1900000000000", "SenderId": "TESTS",
                    "ApproximateFirstReceiveTimestamp": "1900000000001",
                },
                "messageAttributes": {}, "md5OfBody": "0".repeat(32), "eventSource": "aws:sqs",
                "eventSourceARN": format!("arn:aws:sqs:us-east-1:000000000000:{}-{queue}", self.name),
                "awsRegion": "us-east-1",
            })
        };
        let answer = self.invoke(function, json!({ "Records": messages.iter().map(record).collect::<Value>() })).await;
        let failures = answer["batchItemFailures"].as_array().unwrap();
        let done =
            messages.iter().filter(|message| failures.iter().all(|failed| failed["itemIdentifier"] != message.id));
        let handles: Vec<_> = done.map(|message| message.handle.clone()).collect();
        self.platform.queues.delete(queue, &handles).await.unwrap();
        answer
    }

    /// Delivers the function's messages until none is left, each batch `times` over, as SQS may.
    pub async fn poll(&self, function: &str, times: usize) {
        while let batches @ [_, ..] = &self.receive(function).await[..] {
            for (queue, messages) in batches.iter().flat_map(|batch| std::iter::repeat_n(batch, times)) {
                assert_eq!(self.deliver(function, queue, messages).await, json!({ "batchItemFailures": [] }));
            }
        }
    }

    pub async fn counts(&self, flow: &str) -> FlowCounts {
        totals::read(&self.platform).await.unwrap().of(flow)
    }

    /// The subjects of the mail that SES took from this stack, sorted.
    pub async fn mail_subjects(&self) -> Vec<String> {
        let mail = self.aws.mail().await.unwrap();
        let ours = mail.iter().filter(|letter| letter["To"].to_string().contains(&self.operator()));
        let checked = ours.inspect(|letter| self.assert_is_discreet(&letter["BodyText"].to_string()));
        let mut subjects: Vec<String> = checked.map(|letter| letter["Subject"].as_str().unwrap().into()).collect();
        subjects.sort();
        subjects
    }

    /// Checks every line that any function has printed, at the most talkative level.
    pub fn assert_logs_are_discreet_json(&self) {
        let log: String = self.functions.values().map(Lambda::log).collect();
        assert!(log.contains("invocation ended"), "{log}");
        for line in log.lines() {
            let is_event_or_metrics = |line: Value| line["level"].is_string() || line["_aws"].is_object();
            assert!(serde_json::from_str(line).is_ok_and(is_event_or_metrics), "{line}");
            self.assert_is_discreet(line);
        }
    }

    fn assert_is_discreet(&self, text: &str) {
        let contacts = self.responsys.messages().into_iter().map(|message| message.address.replace("+1", ""));
        for private in contacts.chain(["@", PASSWORD, Postgres::PASSWORD].map(String::from)) {
            assert!(!text.contains(&private), "{private} is in {text}");
        }
    }
}
