//! Ties, caps, late entries and crashes.

use tieline_tests::chaos::PlatformFault;

use super::*;

#[tokio::test]
async fn entries_that_share_an_instant_survive_a_crash_after_any_call() {
    for call in 0.. {
        let (harness, hcm) = create_site("page_size = 2");
        hcm.publish(PATH, build_tied_entries(0..3, harness.now() - MINUTE));
        let has_died = crash_after_call(&harness, call).await;
        poll(&harness).await;
        harness.run("watchdog").await;
        assert_eq!(
            (list_delivered(&harness).await, harness.format_counts(FLOW).await),
            (vec![0, 1, 2], "3 in: 3 done".into()),
            "{call}"
        );
        hcm.publish(PATH, build_tied_entries(3..4, harness.now() - MINUTE));
        poll(&harness).await;
        assert_eq!(harness.files("staged/").await.len(), 0, "{call}");
        if !has_died {
            return assert!(call > 20);
        }
    }
}

#[tokio::test]
async fn a_tie_longer_than_a_capped_page_is_delivered_once_across_a_crash() {
    let (harness, hcm) = create_site("");
    hcm.set_quirks(Quirks { page_cap: Some(100), ..Quirks::default() });
    hcm.publish(PATH, build_tied_entries(0..250, harness.now() - MINUTE));
    assert!(crash_after_call(&harness, 32).await);
    assert!((1..250).contains(&list_delivered(&harness).await.len()));
    poll(&harness).await;
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, Vec::from_iter(0..250));
}

#[tokio::test]
async fn no_stored_item_grows_with_a_tie() {
    let (harness, hcm) = create_site("page_size = 100");
    hcm.publish(PATH, build_tied_entries(0..1500, harness.now() - MINUTE));
    let recorder = Chaos::new(harness.platform(), |_| PlatformFault::Pass);
    harness.invoke_on(&recorder.platform(), FLOW, json!({})).await;
    assert_eq!(list_delivered(&harness).await.len(), 1500);
    assert!(recorder.written().iter().all(|(_, bytes)| *bytes < 5000));
}

#[tokio::test]
async fn any_mix_of_ties_late_entries_caps_and_crashes_delivers_every_entry_once() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mode = ["immediately", "on-effective-date"][random.usize(..2)];
        let (size, most) = (random.u32(2..20), random.u32(5..60));
        let (harness, hcm) =
            create_site(&format!("page_size = {size}\nmax_entries = {most}\nfuture_dated = \"{mode}\""));
        let mut published = 0;
        for _ in 0..6 {
            let now = harness.now();
            for _ in 0..random.u32(..4) {
                let (count, at) = (random.u64(1..12), now - MINUTE * random.u32(..10));
                let effective = if random.bool() { at } else { now + MINUTE * 7 };
                hcm.publish(PATH, (published..published + count).map(|number| Entry::dated(number, at, effective)));
                published += count;
            }
            hcm.set_quirks(Quirks { page_cap: Some(random.usize(1..15)), ..Quirks::default() });
            crash_after_call(&harness, random.usize(..90)).await;
            harness.platform().clock.advance(MINUTE * random.u32(..20));
        }
        harness.platform().clock.advance(MINUTE * 10);
        while harness.run(FLOW).await.gauges["CursorLagSeconds"] > 120 {}
        while poll(&harness).await.counts.of(FLOW).received > 0 {}
        assert_eq!(list_delivered(&harness).await, Vec::from_iter(0..published), "seed {seed}");
    }
}

#[tokio::test]
async fn an_entry_that_surfaces_behind_the_cursor_is_delivered() {
    let (harness, hcm) = create_site("");
    hcm.publish(PATH, build_tied_entries(0..1, harness.now() - MINUTE));
    poll(&harness).await;
    hcm.publish(PATH, build_tied_entries(1..2, harness.now() - MINUTE * 10));
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, [0, 1]);
}

#[tokio::test]
async fn a_pod_that_misbehaves_is_an_error_and_nothing_is_skipped() {
    let plain = Quirks { page_cap: Some(3), ..Quirks::default() };
    for (quirks, cause) in [
        (Quirks { in_maintenance: true, ..plain }, "not an Atom feed"),
        (Quirks { ignores_order: true, ..plain }, "not in ascending order"),
        (Quirks { ignores_page: true, ..plain }, "whichever page"),
    ] {
        let (harness, hcm) = create_site("");
        hcm.publish(
            PATH,
            build_tied_entries(0..6, harness.now() - DAY / 2).chain(build_tied_entries(6..12, harness.now() - DAY / 4)),
        );
        hcm.set_quirks(quirks);
        let error = poll_expecting_error(&harness).await;
        assert!(error.contains(cause), "{error}");
        hcm.set_quirks(plain);
        poll(&harness).await;
        assert_eq!(list_delivered(&harness).await, Vec::from_iter(0..12), "{cause}");
    }
}

#[tokio::test]
async fn a_run_takes_at_most_max_entries() {
    let (harness, hcm) = create_site("max_entries = 4");
    hcm.publish(PATH, build_tied_entries(0..10, harness.now() - MINUTE));
    for expected in [4, 8, 10, 10] {
        poll(&harness).await;
        assert_eq!(list_delivered(&harness).await.len(), expected);
    }
}

#[tokio::test]
async fn a_failing_feed_counts_its_own_errors_and_stops_no_other() {
    let (mut harness, hcm) = create_site("");
    harness.set("hcm.feeds.hires", &format!("path = \"employee/newhire\"\nstart = \"{}\"", harness.now() - DAY));
    hcm.publish(PATH, build_tied_entries(0..2, harness.now() - MINUTE));
    poll_expecting_error(&harness).await;
    let report = harness.run(FLOW).await;
    let error = report.error.unwrap();
    assert!(error.contains("hires (failure 2 in a row)") && !error.contains("updates"), "{error}");
    assert!(report.gauges["CursorLagSeconds"] >= 86_400);
    assert_eq!(list_delivered(&harness).await, [0, 1]);
    hcm.publish("employee/newhire", []);
    assert!(poll(&harness).await.gauges["CursorLagSeconds"] < 120, "a quiet feed is not lagging");
}

#[tokio::test]
async fn the_overlap_counts_back_from_the_newest_entry_seen() {
    let (harness, hcm) = create_site("");
    hcm.publish(PATH, build_tied_entries(0..1, harness.now() - MINUTE * 60));
    poll(&harness).await;
    hcm.publish(PATH, build_tied_entries(1..2, harness.now() - MINUTE * 70));
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, [0, 1]);
}

#[tokio::test]
async fn a_daily_pass_rereads_a_week_without_repeats() {
    let (harness, hcm) = create_site("");
    for number in 0..6 {
        harness.platform().clock.advance(DAY);
        hcm.publish(PATH, [Entry::new(number, harness.now())]);
        poll(&harness).await;
    }
    hcm.publish(PATH, [Entry::new(6, harness.now() - DAY * 6)]);
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, Vec::from_iter(0..6), "an ordinary run reads only the overlap");
    harness.platform().clock.advance(DAY);
    poll(&harness).await;
    assert_eq!(list_delivered(&harness).await, Vec::from_iter(0..7));
}

#[tokio::test]
async fn a_page_over_the_reply_limit_is_halved_and_an_oversized_entry_is_parked() {
    for (sizes_in_mib, expected) in [(&[0_usize, 9, 0][..], vec![0, 2]), (&[0, 7, 33, 0], vec![0, 1, 3])] {
        let (harness, hcm) = create_site("page_size = 4");
        for (number, size) in (0_u32..).zip(sizes_in_mib.iter().copied()) {
            let xml_edit = Some(("</content>".into(), " ".repeat(size << 20) + "</content>"));
            hcm.publish(
                PATH,
                [Entry { xml_edit, ..Entry::new(number.into(), harness.now() - DAY / 2 + MINUTE * 60 * number) }],
            );
        }
        poll(&harness).await;
        assert_eq!(list_delivered(&harness).await, expected);
        assert_eq!(harness.counts(FLOW).await.parked(), 1);
    }
}
