//! The local platform denies what a spec does not grant.

use std::time::Duration;

use async_trait::async_trait;
use tieline_shared::platform::{self, Overwrite};
use tieline_shared::runtime::grants::FileGrant;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::Deployment;
use tieline_shared::runtime::{Family, Flow, Function, Result, Run, RunHandle, RunStatus, Spec, Trigger, Worker};

use super::*;

const SPEC: Spec = Spec::builder::<Accessor>("accessor", "Performs the access that its event names")
    .on_schedule(Duration::from_mins(1), None)
    .publishes_to(&["link"])
    .deploy(&[Deployment {
        files: &[FileGrant::write("outbox/granted/")],
        ..Deployment::new(Family::Customer, "HasCustomer", "Nothing is accessed.")
    }]);

struct Accessor;

impl Flow for Accessor {
    fn build(_: &SettingsReader) -> Option<Self> {
        Some(Self)
    }
}

#[async_trait]
impl Worker for Accessor {
    async fn work(&self, run: &Run) -> Result<()> {
        let [operation, target] = ["operation", "target"].map(|name| run.parameter(name).unwrap().as_str().unwrap());
        let (files, queues) = (&run.platform().files, &run.platform().queues);
        let result: platform::Result<()> = match operation {
            "write" => files.write(target, "content".into(), Overwrite::Always).await.map(drop),
            "read" => files.read(target).await.map(drop),
            "delete" => files.delete(target, None).await.map(drop),
            "list" => files.list(target).await.map(drop),
            "send" => queues.send(target, vec!["body".into()], Duration::ZERO).await.remove(0),
            _ => queues.receive(target, 1, Duration::from_mins(1)).await.map(drop),
        };
        Ok(result?)
    }
}

#[tokio::test]
async fn a_prefix_queue_or_operation_that_the_spec_does_not_grant_is_denied() {
    let harness = TestHarness::default();
    let function = Function::new(&SPEC, &harness.site.config);
    for (operation, target, is_granted) in [
        ("write", "outbox/granted/file", true),
        ("list", "outbox/granted/", true),
        ("send", "link", true),
        ("write", "outbox/other/file", false),
        ("read", "outbox/granted/file", false),
        ("delete", "outbox/granted/file", false),
        ("list", "outbox/", false),
        ("send", "send-urgent", false),
        ("receive", "link", false),
    ] {
        let trigger = Trigger::from_event(json!({ "operation": operation, "target": target })).unwrap();
        let report = function.invoke(harness.platform(), trigger, harness.site.invocation(&RunHandle::default())).await;
        assert_eq!(report.ending == RunStatus::Finished, is_granted, "{operation} {target}: {report:?}");
        assert!(report.error.is_none_or(|error| error.contains("accessor") && error.contains(target)), "{target}");
    }
    assert_eq!(harness.files("outbox/").await, ["outbox/granted/file"]);
    for (queue, message_count) in [("link", 1), ("send-urgent", 0)] {
        assert_eq!(harness.platform().queues.depth(queue).await.unwrap().visible, message_count);
    }
}
