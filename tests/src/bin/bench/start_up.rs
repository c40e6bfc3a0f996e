//! From the start of a function's process to the end of its first invocation, beside a Python function.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use tieline_tests::harness::{http_event, spec};
use tieline_tests::servers::repository;

use crate::cloud::Cloud;
use crate::harness::{Job, build_python_command, get_binary_path};

const STARTS: usize = 11;

/// Functions that several flows share are timed once.
static TIMED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Times a job's functions once its work is done, so each finds its settings and nothing due. Starts alternate with
/// the peer's, so that both run under the same load.
pub async fn measure_cold_starts(cloud: &Cloud, job: &Job<'_>) -> Result<()> {
    for &name in job.functions.iter().filter(|&name| !TIMED.lock().iter().any(|timed| timed == name)) {
        let event =
            job.posts.first().filter(|_| spec(name).has_http_trigger).map_or(json!({}), |body| http_event("", body));
        let (mut ours, mut peer_times) = (Vec::new(), Vec::new());
        for start in 0..STARTS {
            ours.push((cloud.cold_start(Command::new(get_binary_path(name)?), &event).await?, cloud.take_timeline()));
            if start % 4 == 0 {
                peer_times.push(cloud.cold_start(build_peer_command()?, &json!({ "Records": [] })).await?);
                // The peer's calls must not count towards our next start.
                cloud.take_timeline();
            }
        }
        let ((ours, timeline), peer_times) = (get_median(ours, |start| start.0), get_median(peer_times, |&time| time));
        let ratio = peer_times.div_duration_f64(ours);
        println!("start-up  {name:<20} {ours:>7.1?}   Python {peer_times:.0?}: {ratio:.1} times as fast");
        println!("{:<30} {}", "", timeline.describe(ours));
        TIMED.lock().push(name.into());
    }
    Ok(())
}

fn build_peer_command() -> Result<Command> {
    let mut command = build_python_command()?;
    command.arg(repository().join("tests/peers/start_up.py"));
    Ok(command)
}

fn get_median<T>(mut starts: Vec<T>, time: fn(&T) -> Duration) -> T {
    starts.sort_by_key(time);
    starts.swap_remove(starts.len() / 2)
}
