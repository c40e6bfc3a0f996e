//! Many rows for one person.

use jiff::ToSpan;

use super::*;

/// Returns the CPU time of the test's thread, which also runs the flow, in nanoseconds.
fn read_thread_cpu_time() -> u64 {
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    statistics.split(' ').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn ten_times_the_transactions_for_one_person_cost_under_fifteen_times_the_cpu() {
    let mut cpu_times = Vec::new();
    for row_count in [30, 300] {
        let harness = create_site("").await;
        let dates = jiff::civil::date(2001, 1, 1).series(1.day()).take(row_count);
        let rows = dates.map(|date| Row::assignment("E1", "0", &[("A", &date.to_string(), "0", "Ward")]));
        harness.put("inbox/peoplesoft/jobs.xml", Workforce.changes(rows)).await;
        let start = read_thread_cpu_time();
        run_successfully(&harness, SYNC).await;
        cpu_times.push(read_thread_cpu_time() - start);
        assert_eq!(clairvia(&harness).await.rows("JOB").count(), row_count);
    }
    assert!(cpu_times[1] < 15 * cpu_times[0], "{cpu_times:?}");
}

#[tokio::test]
async fn only_the_transaction_that_exceeds_the_size_limit_is_parked() {
    let harness = create_site("").await;
    let mut random = fastrand::Rng::with_seed(1);
    let incompressible: String = std::iter::repeat_with(|| random.alphanumeric()).take(250_000).collect();
    let jobs = [("0", "First"), ("1", &*incompressible), ("2", "Last")];
    let rows = jobs.map(|(sequence, department)| Row::assignment("E1", "0", &[("A", OLD, sequence, department)]));
    post(&harness, &Workforce.changes(rows)).await;
    assert_eq!(get_field_values(&harness, "JOB", "DEPTID").await, ["First", "Last"]);
    assert_eq!(list_parked_outcomes(&harness).await, ["parked:too-large"]);
}
