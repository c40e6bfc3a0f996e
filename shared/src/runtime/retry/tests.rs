use super::*;
use crate::platform::{Clock, local};
use crate::runtime::queue::InFlightMessages;
use crate::runtime::settings::{Config, GlobalSettings, SettingsReader};
use crate::runtime::spec::Deployment;
use crate::runtime::{Family, Flow, Invocation, Spec};

struct EmptyFlow;

impl Flow for EmptyFlow {
    fn build(_: &SettingsReader) -> Option<Self> {
        Some(Self)
    }
}

/// Fails the calls that `should_fail` selects, and records each call's size and timeout.
struct FakeService<const IS_QUERY: bool> {
    should_fail: fn(&[usize]) -> bool,
    is_probe_healthy: bool,
    calls: Mutex<Vec<(usize, Duration)>>,
}

impl<const IS_QUERY: bool> RecordService for FakeService<IS_QUERY> {
    type Output = ();

    const IS_QUERY: bool = IS_QUERY;

    async fn call(&self, _: &Run, indexes: &[usize], timeout: Duration) -> CallResult<()> {
        self.calls.lock().push((indexes.len(), timeout));
        if (self.should_fail)(indexes) {
            return Err(CallFailure::Ambiguous("504".into()));
        }
        Ok(indexes.iter().map(|_| Ok(())).collect())
    }

    async fn probe(&self, _: &Run) -> Result<()> {
        self.is_probe_healthy.then_some(()).ok_or(RunError::unavailable("the fake", "504"))
    }
}

const TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the outcomes, whether an outage was reported, and the calls.
async fn apply_policy<const IS_QUERY: bool>(
    history: FailureHistory<'_>,
    is_probe_healthy: bool,
    should_fail: fn(&[usize]) -> bool,
) -> (Vec<CallOutcome<()>>, bool, Vec<(usize, Duration)>) {
    const SPEC: Spec = Spec::builder::<EmptyFlow>("test", "").deploy(&[Deployment::new(Family::Customer, "", "")]);
    let directory = tempfile::tempdir().unwrap();
    let platform = local::open(directory.path(), Clock::simulated(Timestamp::now(), 20)).unwrap();
    let settings = GlobalSettings::read(&SettingsReader::new(&Config::default())).into();
    let invocation = Invocation::until(platform.clock.now() + Duration::from_hours(1));
    let messages = InFlightMessages::from_event(&SPEC, Vec::new());
    let run = Run::new(&SPEC, &platform, settings, Default::default(), messages, invocation);
    let records_per_call = if IS_QUERY { 200 } else { 1 };
    let limits = CallLimits { records_per_call, concurrency: 8, max_unproven: 3, timeout: TIMEOUT };
    let service = FakeService::<IS_QUERY> { should_fail, is_probe_healthy, calls: Mutex::default() };
    let (outcomes, outage) = RetryPolicy::new("the fake", limits).call_records(&run, &service, history).await;
    (outcomes, outage.is_some(), service.calls.into_inner())
}

fn count_successes(outcomes: &[CallOutcome<()>]) -> usize {
    outcomes.iter().filter(|outcome| **outcome == CallOutcome::Succeeded(())).count()
}

#[tokio::test]
async fn bisection_isolates_a_bad_record_in_few_calls() {
    let (outcomes, is_outage, calls) =
        apply_policy::<true>(FailureHistory::Counted(&[0; 200]), true, |indexes| indexes.contains(&77)).await;
    assert_eq!((count_successes(&outcomes), &outcomes[77], is_outage), (199, &CallOutcome::Failed, false));
    assert!(calls.len() <= 17, "{calls:?}");
}

#[tokio::test]
async fn a_query_is_rejected_after_a_last_attempt_alone_with_the_full_timeout() {
    let history = FailureHistory::Counted(&[0, MAX_RECORD_FAILURES - 1, 0]);
    let (outcomes, _, calls) = apply_policy::<true>(history, true, |indexes| indexes.contains(&1)).await;
    assert_eq!((count_successes(&outcomes), &outcomes[1]), (2, &CallOutcome::Rejected("504".into())));
    assert_eq!(calls, [(2, TIMEOUT / 10), (1, TIMEOUT)]);
}

#[tokio::test]
async fn a_failure_of_every_call_is_an_outage_whatever_the_probe_says() {
    for is_probe_healthy in [false, true] {
        let queries = apply_policy::<true>(FailureHistory::Counted(&[0; 1600]), is_probe_healthy, |_| true).await;
        let rows = apply_policy::<false>(FailureHistory::Stalled(1600, Duration::ZERO), is_probe_healthy, |_| true);
        for (outcomes, is_outage, calls) in [queries, rows.await] {
            assert!(is_outage && outcomes.iter().all(|outcome| *outcome == CallOutcome::Waiting));
            assert!(calls.len() < 120, "{}", calls.len());
        }
    }
}

#[tokio::test]
async fn a_service_that_fails_after_some_successes_rejects_no_row() {
    let history = FailureHistory::Stalled(100, Duration::ZERO);
    let (outcomes, is_outage, _) = apply_policy::<false>(history, true, |indexes| indexes[0] >= 90).await;
    assert!(is_outage && outcomes[90..].iter().all(|outcome| *outcome == CallOutcome::Waiting));
}

#[tokio::test]
async fn adjacent_bad_rows_do_not_hide_the_good_rows_after_them() {
    let history = FailureHistory::Stalled(200, Duration::ZERO);
    let (outcomes, _, _) = apply_policy::<false>(history, true, |indexes| indexes[0] < 12).await;
    assert_eq!(count_successes(&outcomes), 188);
}

#[tokio::test]
async fn a_single_failing_row_is_rejected_only_after_the_stall_timeout() {
    for (stalled, expected) in
        [(Duration::ZERO, CallOutcome::Waiting), (STALL_TIMEOUT, CallOutcome::Rejected("504".into()))]
    {
        let (outcomes, _, calls) = apply_policy::<false>(FailureHistory::Stalled(1, stalled), true, |_| true).await;
        assert_eq!((&outcomes[0], &calls[..2]), (&expected, &[(1, TIMEOUT), (1, TIMEOUT / 10)][..]));
    }
}
