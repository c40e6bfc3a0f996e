//! Invocation metrics in CloudWatch's embedded metric format. They can be counted twice, so they serve only alarms and
//! graphs; the ledger is authoritative.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Report, RunStatus};

/// Builds the metrics log line for `report`.
pub fn build_log_line(stack: &str, function: &str, now: Timestamp, report: &Report) -> Value {
    let (counts, has_failed) = (report.counts.of(&report.function), report.ending == RunStatus::Failed);
    let events = [
        ("Failed", i64::from(has_failed)),
        ("Done", counts.done()),
        ("Skipped", counts.skipped()),
        ("Parked", counts.parked()),
        ("Unknown", counts.unknown()),
        ("Deferred", report.deferred as i64),
    ];
    // Omit zeros, as CloudWatch bills each hour in which a metric has a value, and negative counts from replays.
    let events = events.into_iter().filter(|(_, count)| *count > 0);
    // A post, an operator's command or a run that found the lease taken must not keep the silence alarm green.
    let has_result = report.is_health_signal && report.ending != RunStatus::Busy;
    let events = events.chain(has_result.then_some(("Succeeded", i64::from(!has_failed))));
    let (mut line, mut metrics) = (json!({ "Stack": stack, "Function": function }), Vec::new());
    for (name, value) in events.chain(report.gauges.iter().map(|(name, &value)| (name.as_str(), value))) {
        line[name] = value.max(0).into();
        metrics.push(json!({ "Name": name, "Unit": if name.ends_with("Seconds") { "Seconds" } else { "Count" } }));
    }
    let directive = json!({ "Namespace": "tieline", "Dimensions": [["Stack", "Function"]], "Metrics": metrics });
    line["_aws"] = json!({ "Timestamp": now.as_millisecond(), "CloudWatchMetrics": [directive] });
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_declared_metric_has_its_value() {
        let gauges = [("OldestWaitingSeconds".to_owned(), 90)].into();
        let line = build_log_line(
            "prod",
            "watchdog",
            Timestamp::UNIX_EPOCH,
            &Report { ending: RunStatus::Failed, gauges, is_health_signal: true, ..Report::default() },
        );
        let declared = line["_aws"]["CloudWatchMetrics"][0]["Metrics"].as_array().unwrap();
        assert!(declared.iter().all(|metric| line[metric["Name"].as_str().unwrap()].is_i64()));
        assert_eq!([&line["Succeeded"], &line["Failed"], &line["OldestWaitingSeconds"]], [0, 1, 90]);
        assert_eq!(declared.len(), 3, "a count of zero is no metric");
    }
}
