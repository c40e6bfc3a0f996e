//! Each row on its effective date.

use std::collections::BTreeMap;

use jiff::ToSpan;

use super::*;

#[tokio::test]
async fn only_the_surviving_version_of_a_future_row_is_released_on_its_own_date() {
    let harness = create_site("").await;
    rename(&harness, "E1", &[("A", OLD, "Old"), ("A", "2031-03-02", "Cancelled"), ("A", "2031-03-03", "Typo")]).await;
    rename(&harness, "E1", &[("A", "2031-03-04", "Moved"), ("D", "2031-03-02", "Cancelled")]).await;
    rename(&harness, "E1", &[("C", "2031-03-03", "Right"), ("O", "2031-03-03", "Typo")]).await;
    rename(&harness, "E1", &[("K", "2031-03-04", "Moved"), ("N", "2031-03-05", "Moved")]).await;
    for name in ["Old", "Right", "Right", "Moved"] {
        release_after(&harness, DAY).await;
        assert_eq!(names(&harness).await, [name]);
    }
    assert_eq!(names_sent(&harness).await, ["Old", "Right", "Moved"]);
    assert_eq!(clairvia(&harness).await.shape, "dHdTHdT");
}

#[tokio::test]
async fn after_missed_days_the_rows_now_current_go_once_in_date_order() {
    let harness = create_site("").await;
    rename(&harness, "E1", &[("A", "2031-03-04", "Later"), ("A", "2031-03-09", "Waits")]).await;
    rename(&harness, "E2", &[("A", "2031-03-02", "Overtaken"), ("A", "2031-03-03", "Sooner")]).await;
    release_after(&harness, 4 * DAY).await;
    release_after(&harness, DAY).await;
    assert_eq!(names_sent(&harness).await, ["Sooner", "Later"]);
    harness.invoke(RELEASE, json!({ "as_of": "2031-03-09" })).await;
    assert_eq!(names(&harness).await, ["Waits", "Sooner"]);
    release_after(&harness, 4 * DAY).await;
    assert_eq!(names_sent(&harness).await, ["Sooner", "Later", "Waits"]);
}

#[tokio::test]
async fn the_next_ordinary_release_undoes_an_early_one() {
    let harness = create_site("").await;
    for id in ["E1", "E2"] {
        rename(&harness, id, &[("A", OLD, "Old"), ("A", "2031-04-01", "April")]).await;
    }
    harness.invoke(RELEASE, json!({ "as_of": "2031-04-01" })).await;
    assert_eq!(names(&harness).await, ["April", "April"]);
    rename(&harness, "E1", &[("A", "2031-03-01", "Today")]).await;
    run_successfully(&harness, RELEASE).await;
    assert_eq!(names(&harness).await, ["Today", "Old"]);
    release_after(&harness, 31 * DAY).await;
    assert_eq!(names(&harness).await, ["April", "April"]);
}

#[tokio::test]
async fn the_day_begins_at_the_businesss_midnight_across_clock_changes() {
    let harness = create_site("").await;
    for (date, hour) in [("2031-03-09", 5), ("2031-03-10", 4), ("2031-11-02", 4), ("2031-11-03", 5)] {
        rename(&harness, "E1", &[("A", date, date)]).await;
        let just_before = format!("{date}T0{}:50:00Z", hour - 1).parse().unwrap();
        release_after(&harness, harness.platform().clock.until(just_before)).await;
        assert_ne!(names(&harness).await, [date]);
        release_after(&harness, Duration::from_mins(11)).await;
        assert_eq!(names(&harness).await, [date]);
    }
}

#[tokio::test]
async fn deleting_the_current_row_publishes_the_one_before_but_correcting_history_does_not() {
    let harness = create_site("").await;
    drop_full_sync(&harness, Person, [Row::person("E1", &[("", OLD, "Typo"), ("", "2031-01-01", "Current")])]).await;
    rename(&harness, "E1", &[("C", OLD, "Former")]).await;
    assert_eq!(names_sent(&harness).await, ["Current"]);
    rename(&harness, "E1", &[("D", "2031-01-01", "Current")]).await;
    assert_eq!(names(&harness).await, ["Former"]);
    rename(&harness, "E1", &[("D", OLD, "Former")]).await;
    assert_eq!(names(&harness).await, [""; 0]);
}

#[tokio::test]
async fn a_row_delayed_by_both_kinds_of_sync_is_released_once() {
    let harness = create_site("").await;
    rename(&harness, "E1", &[("A", "2031-03-02", "Next")]).await;
    drop_full_sync(&harness, Person, [Row::person("E1", &[("", OLD, "Old"), ("", "2031-03-02", "Next")])]).await;
    release_after(&harness, DAY).await;
    release_after(&harness, DAY).await;
    assert_eq!(names_sent(&harness).await, ["Old", "Next"]);
}

#[tokio::test]
async fn a_slow_full_sync_never_overwrites_a_newer_change() {
    let harness = create_site("").await;
    post(&harness, &Person.marker("H")).await;
    harness.platform().clock.advance(Duration::from_mins(1));
    rename(&harness, "E1", &[("C", OLD, "Newer"), ("D", "2031-03-02", "Cancelled")]).await;
    let stale = Row::person("E1", &[("", OLD, "Stale"), ("", "2031-03-02", "Cancelled")]);
    post(&harness, &Person.full([stale, Row::person("E2", &[("", OLD, "Other")])]).collect::<String>()).await;
    post(&harness, &Person.marker("T")).await;
    release_after(&harness, DAY).await;
    assert_eq!(names(&harness).await, ["Newer", "Other"]);
}

#[tokio::test]
async fn jobs_of_every_date_go_at_once_even_before_their_person() {
    let harness = create_site("").await;
    let jobs = [("A", OLD, "0", "Past"), ("A", "2031-06-01", "0", "Hire"), ("A", "2031-06-01", "1", "Move")];
    post(&harness, &Workforce.change(Row::assignment("E1", "0", &jobs).with_action("A"))).await;
    assert_eq!(get_field_values(&harness, "JOB", "DEPTID").await, ["Past", "Hire", "Move"]);
    let moved = [("K", "2031-06-01", "1", "Move"), ("N", "2031-05-01", "0", "Move"), ("D", OLD, "0", "Past")];
    post(&harness, &Workforce.change(Row::assignment("E1", "0", &moved))).await;
    assert_eq!(get_field_values(&harness, "JOB", "DEPTID").await, ["Move", "Hire"]);
    rename(&harness, "E1", &[("A", "2031-06-01", "Hired")]).await;
    assert_eq!(names(&harness).await, [""; 0]);
    release_after(&harness, 92 * DAY).await;
    assert_eq!(names(&harness).await, ["Hired"]);
    drop_full_sync(&harness, Workforce, [Row::assignment("E1", "0", &[jobs[0], ("", "2032-01-01", "0", "Far")])]).await;
    assert_eq!(get_field_values(&harness, "JOB", "DEPTID").await, ["Past", "Far"]);
}

#[tokio::test]
async fn clairvia_holds_the_sources_current_rows_on_every_day_of_random_edits() {
    for seed in 0..2 {
        let (harness, mut random) = (create_site("").await, fastrand::Rng::with_seed(seed));
        let mut source = ["E1", "E2", "Unenrolled"].map(|id| (id, BTreeMap::<String, String>::new()));
        for today in jiff::civil::date(2031, 3, 1).series(1.day()).take(25) {
            // On some days the edits overtake a full sync that was read before them.
            let snapshot = (random.u8(..4) == 0).then(|| {
                let people = source.iter().map(|(id, rows)| {
                    Row::person(id, &rows.iter().map(|(date, name)| ("", &**date, &**name)).collect::<Vec<_>>())
                });
                Person.full(people).collect::<String>()
            });
            if snapshot.is_some() {
                post(&harness, &Person.marker("H")).await;
            }
            for _ in 0..random.usize(..5) {
                let (id, rows) = &mut source[random.usize(..3)];
                let (date, name) = ((today + random.i32(-4..6).days()).to_string(), format!("N{}", random.u32(..)));
                match (random.u8(..4), random.choice(rows.clone())) {
                    (0, Some((from, old))) => {
                        rows.remove(&from);
                        rename(&harness, id, &[("D", &from, &old)]).await;
                    }
                    (1, Some((from, old))) if !rows.contains_key(&date) => {
                        rows.remove(&from);
                        rows.insert(date.clone(), name.clone());
                        rename(&harness, id, &[("K", &from, &old), ("N", &date, &name)]).await;
                    }
                    _ => match rows.insert(date.clone(), name.clone()) {
                        Some(old) => rename(&harness, id, &[("O", &date, &old), ("C", &date, &name)]).await,
                        None => rename(&harness, id, &[("A", &date, &name)]).await,
                    },
                }
            }
            if let Some(snapshot) = snapshot {
                post(&harness, &snapshot).await;
                post(&harness, &Person.marker("T")).await;
            }
            run_successfully(&harness, RELEASE).await;
            let current = source[..2].iter().filter_map(|(_, rows)| rows.range(..=today.to_string()).next_back());
            let current: Vec<_> = current.map(|(_, name)| name.clone()).collect();
            assert_eq!(names(&harness).await, current, "seed {seed}, {today}");
            harness.platform().clock.advance(DAY);
        }
    }
}
