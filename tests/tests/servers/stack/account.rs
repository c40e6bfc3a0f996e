//! What depends on the AWS account: its concurrency quota, and other stacks in it.

use std::time::Duration;

use serde_json::Value;
use tieline_shared::platform::Depth;

use super::DeployedStack;

pub async fn check_names_a_low_concurrency_quota(stack: &DeployedStack) {
    let lambda = aws_sdk_lambda::Client::new(&stack.aws.sdk_config().await);
    let reservation = lambda.put_function_concurrency().function_name("storm-ccb-upload");
    reservation.reserved_concurrent_executions(990).send().await.unwrap();
    let output = stack.try_command(&["check", "--connect"]);
    lambda.delete_function_concurrency().function_name("storm-ccb-upload").send().await.unwrap();

    let text = String::from_utf8_lossy(&output.stdout);
    assert!(!output.status.success() && text.contains("10 unreserved concurrent executions"), "{output:?}");
}

/// The first stack has the default of `CustomerFlows`, and the second gets the other values.
pub async fn a_second_stack_is_independent_and_can_be_narrowed(first: &DeployedStack) {
    let parameters = |flows| format!("CustomerFlows={flows} DirectoryFlows=false ClairviaFlows=false HrSftp=false");
    let second = first.deploy_sibling("storm-prod", &parameters("results")).await;
    let schedules = first.aws.get_json("scheduler", "schedules").await.unwrap().to_string();
    for name in ["storm-watchdog", "storm-prod-watchdog"] {
        assert!(schedules.contains(&format!("function:{name}\"")), "{name} has no schedule: {schedules}");
    }

    let queues = second.get_platform().await.queues;
    for queue in ["link", "link-dead"] {
        queues.send(queue, vec!["notice".into()], Duration::ZERO).await.remove(0).unwrap();
    }
    run_watchdog(&second);
    assert_eq!(queues.depth("link-dead").await.unwrap(), Depth::default());
    assert_eq!(run_watchdog(&second)["gauges"]["ParkedRecords"], 1);
    run_watchdog(first);

    second.deploy(&parameters("none"), |_| {}).await;
    run_watchdog(&second);
    assert_eq!(second.get_status("watchdog"), None);
    assert_eq!(queues.depth("link").await.unwrap().visible, 1);
}

/// Repeats the run if the schedule holds the lease.
fn run_watchdog(stack: &DeployedStack) -> Value {
    let mut reports = (0..100).map(|_| stack.run_command(&["run", "watchdog"]));
    let report = reports.find(|report| report["ending"] != "busy").expect("the watchdog's lease is never free");
    assert_eq!(report["ending"], "finished", "{report}");
    report
}
