//! A strictly ordered output whose messages each hold several people.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use serde_json::value::RawValue;
use tieline_sandbox::Receiver;
use tieline_shared::io::output::{Endpoint, OutboundRequest, OutputBatch, OutputCheckpoint, OutputWriter};
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::ledger::{Checkpoint, Counts, id};
use tieline_shared::platform::Key;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::Deployment;
use tieline_shared::runtime::{
    Family, Flow, Function, ReplayHandler, Result, Run, RunHandle, Spec, Task, Trigger, Worker,
};
use tieline_tests::harness::TestHarness;

const SPEC: Spec = Spec::builder::<Publisher>("publisher", "")
    .on_schedule(Duration::from_mins(1), None)
    .with_replay()
    .deploy(&[Deployment::new(Family::Hr, "", "")]);

/// Posts the parameter `messages`. Each is `H`, `T`, or records such as `a1b1`: a person's letter and a digit.
struct Publisher(OutputWriter);

impl Flow for Publisher {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        let settings = settings_reader.section("hcm.output.http")?;
        let endpoint = Some(Endpoint::new(settings_reader, "hcm.output.http", settings));
        Some(Self(OutputWriter { outbox: "hcm", endpoint, is_strict: true }))
    }
}

fn build_request(message: &str) -> OutboundRequest {
    let mut request = OutboundRequest::new(id::generate(), String::new(), "text/plain", format!("FULL {message}"));
    request.parts =
        (0..message.len() / 2).map(|index| (message[index * 2..][..1].into(), 5 + index * 2..7 + index * 2)).collect();
    request.late_alias = Some(("FULL".into(), "LATE".into()));
    request
}

#[async_trait]
impl Worker for Publisher {
    async fn work(&self, run: &Run) -> Result<()> {
        let key = Key::new("publisher", "position");
        let mut checkpoint = Checkpoint::<OutputCheckpoint<u8>>::read(&*run.platform().state, key).await?;
        assert!(self.0.flush(run, &mut checkpoint).await?);
        let requests =
            run.parameter("messages").unwrap().as_str().unwrap().split_whitespace().map(build_request).collect();
        self.0
            .send(run, &mut checkpoint, OutputBatch { requests, ..OutputBatch::default() }, Counts::default())
            .await?;
        checkpoint.position.take_failure()
    }
}

#[async_trait]
impl ReplayHandler for Publisher {
    /// The next flush resends whatever the runner has reopened.
    async fn replay(&self, _: &Run, _: Vec<Box<RawValue>>) -> Result<()> {
        Ok(())
    }
}

fn create_site() -> (TestHarness, Receiver) {
    let mut harness = TestHarness::default();
    let receiver = Receiver::start(harness.options()).unwrap();
    harness.set("hcm.output.http", &format!("url = '{}'", receiver.server().url()));
    (harness, receiver)
}

/// Runs `task`, and returns its error.
async fn run_task(harness: &TestHarness, task: Task) -> Option<String> {
    let (function, invocation) =
        (Function::new(&SPEC, &harness.site.config), harness.site.invocation(&RunHandle::default()));
    function.invoke(harness.platform(), Trigger::Task(task), invocation).await.error
}

async fn publish(harness: &TestHarness, messages: &str) -> Option<String> {
    let parameters = [("messages".to_owned(), json!(messages))].into_iter().collect();
    run_task(harness, Task { parameters, ..Task::default() }).await
}

fn list_bodies(receiver: &Receiver) -> Vec<String> {
    receiver.accepted().into_iter().map(|request| request.body).collect()
}

#[tokio::test]
async fn a_refused_person_is_cut_out_of_each_message_and_follows_in_order_after_a_replay() {
    for status in [400, 500] {
        let (harness, receiver) = create_site();
        receiver.refuse("b1", status);
        assert_eq!(publish(&harness, "H a1b1 a2b2c2 T").await, None);
        assert_eq!(list_bodies(&receiver), ["FULL H", "FULL a1", "FULL a2c2", "FULL T"]);
        let parked = harness.list_parked(SPEC.name, ParkedStore::Parked).await;
        assert_eq!((parked.len(), &*parked[0].subject), (1, "b"));
        receiver.accept_all();
        run_task(&harness, Task { replay: vec![parked[0].id.clone()], ..Task::default() }).await;
        assert_eq!(publish(&harness, "").await, None);
        assert_eq!(list_bodies(&receiver)[4..], ["LATE b1", "LATE b2"]);
        assert_eq!(
            (harness.format_counts(SPEC.name).await, harness.files("staged/").await),
            ("1 in: 1 done".into(), vec![])
        );
    }
}

#[tokio::test]
async fn a_trailer_waits_for_a_message_that_has_just_failed_and_an_outage_parks_nobody() {
    let (harness, receiver) = create_site();
    receiver.refuse("1", 500);
    assert!(publish(&harness, "H a1b1 T").await.unwrap().contains("500"));
    assert_eq!(list_bodies(&receiver), ["FULL H"]);
    receiver.accept_all();
    assert_eq!(publish(&harness, "").await, None);
    assert_eq!(list_bodies(&receiver), ["FULL H", "FULL a1b1", "FULL T"]);
}

#[tokio::test]
async fn a_lone_record_that_always_gets_500_holds_a_trailer_for_only_one_run() {
    let (harness, receiver) = create_site();
    receiver.refuse("a1", 500);
    assert!(publish(&harness, "a1 T b1").await.is_some());
    assert_eq!(publish(&harness, "").await, None);
    assert_eq!(list_bodies(&receiver), ["FULL T", "FULL b1"]);
    assert_eq!(harness.format_counts(SPEC.name).await, "1 in: 1 parked:refused");
}
