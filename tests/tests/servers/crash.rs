//! The `tieline` process, killed without warning. Its holds run out in real time, which makes this slow.

use std::process::Stdio;
use std::time::Duration;

use tieline_sandbox::responsys::Fault;
use tieline_sandbox::{Gate, Storm};
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::built;
use tokio::process::Command;
use tokio::time::timeout;

const NOTICES: u64 = 3000;
/// Twice what is promised, for the sake of a loaded machine.
const RECOVERY: Duration = Duration::from_secs(60);

#[tokio::test]
async fn after_kill_9_in_a_storm_the_next_process_finishes_the_work_and_nobody_is_told_twice() {
    let mut harness = TestHarness::default();
    harness.set("http", "listen = \"127.0.0.1:0\"");
    let (storm, gate) = (Storm::new(NOTICES, harness.now()), Gate::new());
    storm.prepare(&harness.ccb, &harness.responsys);
    harness.nms.insert_all(storm.rows()).unwrap();
    harness.responsys.queue_faults([Fault::Pass, Fault::Pass]);
    harness.responsys.set_persistent_fault(Fault::AcceptThenHold(gate.clone()));
    let up = || {
        let mut command = Command::new(built("tieline").unwrap());
        command.env_clear().current_dir(harness.folder()).arg("up").kill_on_drop(true);
        command
    };

    let mut doomed = up().stderr(Stdio::null()).spawn().unwrap();
    timeout(RECOVERY, gate.wait_until_reached()).await.unwrap();
    doomed.kill().await.unwrap();
    harness.responsys.clear_faults();
    gate.release();
    assert!(harness.responsys.counts().messages < NOTICES, "the storm was over before the kill");

    let output = timeout(RECOVERY, up().arg("--until-idle").output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{output:?}");
    let (sends, received) = (harness.counts("responsys-send").await, harness.responsys.counts());
    assert_eq!(harness.nms.count('Y').unwrap(), NOTICES);
    assert_eq!(harness.format_counts("link-channels").await, format!("{NOTICES} in: {NOTICES} done"));
    assert_eq!((sends.received, sends.done() + sends.unknown()), (NOTICES as i64, NOTICES as i64));
    assert_eq!(received.duplicates, 0);
    // The held call went, and nobody heard so. Others may have been claimed and never made.
    assert!(sends.done() < received.messages as i64, "{} done of {received:?}", sends.done());
    assert!(sends.done() > sends.unknown(), "{}", harness.format_counts("responsys-send").await);
}
