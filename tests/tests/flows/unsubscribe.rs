//! Unsubscribes, from the export to CCB and to the notices that they stop.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tieline_sandbox::ccb::{Contact, Endpoint, Fault};
use tieline_sandbox::nms::Outage;
use tieline_sandbox::responsys::{UnsubscribeExport, UnsubscribeRow};
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::platform::Overwrite;
use tieline_tests::harness::TestHarness;

use crate::link_channels::{account, address, crash_after_every_call, outage, told, town};
use crate::responsys_send::SENDER;

const FLOW: &str = "unsubscribe";
const TYPE: &str = "OUT-START";
const MINUTE: Duration = Duration::from_mins(1);

fn contact(customer: usize) -> Contact {
    Contact::email(&address(customer), "Outage")
}

pub fn row(customer: usize) -> UnsubscribeRow {
    let at = Timestamp::constant(1_900_000_000, 0);
    UnsubscribeRow::new(customer as u64, &account(customer), &contact(customer), TYPE, at)
}

/// A row from the link in an old mail, whose preference CCB no longer has.
fn outdated(customer: usize) -> UnsubscribeRow {
    UnsubscribeRow { preference_id: "1".into(), ..row(customer) }
}

pub async fn put(harness: &TestHarness, key: &str, content: impl Into<Vec<u8>>) {
    assert!(harness.platform().files.write(key, content.into().into(), Overwrite::Never).await.unwrap());
}

pub async fn keys(harness: &TestHarness, prefix: &str) -> Vec<String> {
    harness.platform().files.list(prefix).await.unwrap().into_iter().map(|file| file.key).collect()
}

async fn export_as(harness: &TestHarness, how: UnsubscribeExport, rows: impl IntoIterator<Item = UnsubscribeRow>) {
    let number = keys(harness, "").await.len();
    put(harness, &format!("inbox/unsubscribe/Unsubscribe_{number}.csv"), how.text(rows).unwrap()).await;
}

async fn export(harness: &TestHarness, rows: impl IntoIterator<Item = UnsubscribeRow>) {
    export_as(harness, UnsubscribeExport::encoded(), rows).await;
}

async fn import(harness: &TestHarness, rows: impl IntoIterator<Item = UnsubscribeRow>) {
    export(harness, rows).await;
    harness.run(FLOW).await;
}

fn is_subscribed(harness: &TestHarness, customer: usize) -> bool {
    harness.ccb.is_subscribed(&account(customer), &contact(customer), TYPE)
}

fn calls(harness: &TestHarness) -> u64 {
    harness.ccb.unsubscribe_counts().calls
}

/// Takes new notices as far as the sender's queue.
async fn queue(harness: &TestHarness, notices: impl IntoIterator<Item = Outage>) {
    harness.platform().clock.advance(MINUTE);
    for notice in notices {
        harness.nms.insert(notice.xml()).unwrap();
    }
    harness.run("nms-upload").await;
    harness.run("link-channels").await;
}

async fn notify(harness: &TestHarness, customer: usize) {
    queue(harness, [outage(customer)]).await;
    harness.run(SENDER).await;
}

async fn discard(harness: &TestHarness) {
    let ids: Vec<_> =
        harness.list_parked(FLOW, ParkedStore::Parked).await.into_iter().map(|record| record.id).collect();
    assert_eq!(harness.invoke(FLOW, json!({ "discard": ids })).await.unparked, 1);
}

#[tokio::test]
async fn a_file_with_an_error_is_archived_and_only_its_failed_row_is_retried() {
    let harness = town();
    harness.ccb.fail_calls_with_id(Endpoint::Unsubscribes, &account(2), 400);
    import(&harness, [row(1), row(2)]).await;
    assert_eq!(harness.format_counts(FLOW).await, "2 in: 1 done, 1 parked:ccb-refused");
    assert_eq!(keys(&harness, "archive/").await, ["archive/unsubscribe/PROCESSED-Unsubscribe_0.csv"]);
    harness.ccb.resubscribe(&account(1), TYPE);
    harness.ccb.clear_faults();
    harness.advance_clock_and_drain(MINUTE).await;
    harness.replay(FLOW).await;
    assert_eq!((is_subscribed(&harness, 1), is_subscribed(&harness, 2), calls(&harness)), (true, false, 3));
    assert_eq!(harness.format_counts(FLOW).await, "2 in: 2 done");
}

#[tokio::test]
async fn a_cumulative_export_repeats_nothing_even_years_later_but_a_second_click_counts() {
    let harness = town();
    let broken = || UnsubscribeRow { account_id: String::new(), ..row(9) };
    import(&harness, [row(1), row(1), outdated(2), broken()]).await;
    harness.ccb.resubscribe(&account(1), TYPE);
    import(&harness, [row(3), broken(), outdated(2), row(1)]).await;
    assert_eq!(
        harness.format_counts(FLOW).await,
        "8 in: 2 done, 4 skipped:duplicate, 1 parked:bad-row, 1 parked:not-done"
    );
    notify(&harness, 1).await;
    assert_eq!(told(&harness), [address(1)]);
    harness.advance_clock_and_drain(Duration::from_hours(24 * 800)).await;
    import(&harness, [row(1)]).await;
    assert_eq!((is_subscribed(&harness, 1), calls(&harness)), (true, 3));
    for again in [UnsubscribeRow { key: 77, ..row(1) }, UnsubscribeRow { modified: harness.now(), ..row(1) }] {
        harness.ccb.resubscribe(&account(1), TYPE);
        import(&harness, [row(1), again]).await;
        assert!(!is_subscribed(&harness, 1));
    }
}

#[tokio::test]
async fn an_empty_inbox_does_nothing_and_other_files_are_left_alone() {
    let harness = town();
    let others = ["inbox/ced/10000_SENT_20310325_140309.zip", "inbox/unsubscribe/PROCESSED-Unsubscribe_1.csv"];
    for key in others {
        put(&harness, key, UnsubscribeExport::encoded().text([row(1)]).unwrap()).await;
    }
    assert_eq!(harness.run(FLOW).await.error, None);
    assert_eq!((keys(&harness, "").await, calls(&harness)), (others.map(String::from).into(), 0));
}

#[tokio::test]
async fn csv_txt_and_zip_are_all_read() {
    let (harness, how) = (town(), UnsubscribeExport::encoded());
    put(&harness, "inbox/unsubscribe/Unsubscribe.csv", how.text([row(1)]).unwrap()).await;
    put(&harness, "inbox/unsubscribe/UNSUBSCRIBE.TXT", how.text([row(2)]).unwrap()).await;
    how.write_zip(&harness.folder().join("made.zip"), [row(3)]).unwrap();
    put(&harness, "inbox/unsubscribe/Unsubscribe.zip", std::fs::read(harness.folder().join("made.zip")).unwrap()).await;
    harness.run(FLOW).await;
    assert_eq!((harness.ccb.unsubscribe_counts().done, keys(&harness, "archive/").await.len()), (3, 3));
}

#[tokio::test]
async fn opt_outs_hold_while_ccb_is_down_and_subscribing_again_works_afterwards() {
    let harness = town();
    harness.ccb.set_persistent_fault_for(Endpoint::Unsubscribes, Fault::Status(503));
    for customer in [1, 2] {
        import(&harness, [row(customer)]).await;
        notify(&harness, customer).await;
    }
    assert_eq!(harness.format_counts(SENDER).await, "2 in: 2 skipped:opted-out");
    assert_eq!(harness.counts(FLOW).await.waiting(), 2);
    queue(&harness, [outage(1)]).await;
    harness.ccb.clear_faults();
    harness.run(FLOW).await;
    assert_eq!(harness.format_counts(FLOW).await, "2 in: 2 done");
    harness.ccb.resubscribe(&account(2), TYPE);
    notify(&harness, 2).await;
    assert_eq!(told(&harness), [address(2)]);
    assert_eq!(harness.format_counts(SENDER).await, "4 in: 1 done, 3 skipped:opted-out");
}

#[tokio::test]
async fn the_wrong_encoded_setting_unsubscribes_nobody_and_a_replay_mends_it() {
    for encoded in [true, false] {
        let mut harness = town();
        harness.set("unsubscribe", &format!("encoded = {}", !encoded));
        export_as(&harness, UnsubscribeExport { encoded, ..Default::default() }, [row(1)]).await;
        harness.run(FLOW).await;
        assert_eq!((harness.format_counts(FLOW).await.as_str(), calls(&harness)), ("1 in: 1 parked:bad-row", 0));
        assert!(harness.list_parked(FLOW, ParkedStore::Parked).await[0].detail.contains("`encoded`"));
        harness.advance_clock_and_drain(20 * MINUTE).await;
        let mail = harness.mail().await.concat();
        assert!(mail.contains("1 in error") && !mail.contains(&address(1)), "{mail}");
        harness.edit_settings(&format!("encoded = {}", !encoded), &format!("encoded = {encoded}"));
        harness.replay(FLOW).await;
        assert_eq!((harness.format_counts(FLOW).await.as_str(), is_subscribed(&harness, 1)), ("1 in: 1 done", false));
    }
}

#[tokio::test]
async fn a_value_that_a_link_has_escaped_is_read_and_a_garbled_one_is_parked_alone() {
    let harness = town();
    let text = |customer| UnsubscribeExport::encoded().text([row(customer)]).unwrap();
    let rows = [text(1).replace('=', "%3d"), text(2).replace("==", "!!"), text(3).replace('=', "")];
    put(&harness, "inbox/unsubscribe/Unsubscribe.csv", rows.concat()).await;
    harness.run(FLOW).await;
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 2 done, 1 parked:bad-row");
    assert_eq!([1, 2, 3].map(|customer| is_subscribed(&harness, customer)), [false, true, false]);
}

#[tokio::test]
async fn only_the_named_account_address_and_type_stop_whatever_their_case() {
    let harness = town();
    let (mail, text) = (Contact::email("Ada@example.com", "Outage"), Contact::sms("(202) 555-0143", "Outage"));
    harness.customer(&account(1), [mail.clone(), text.clone(), contact(1)]);
    harness.customer(&account(2), [mail.clone()]);
    harness.customer(&account(3), [contact(3)]);
    queue(&harness, [outage(1), outage(2), outage(3)]).await;
    let of = |contact| UnsubscribeRow::new(1, &account(1), contact, "out-start", harness.now());
    let other_type = UnsubscribeRow { notification_type: "BILL-READY".into(), ..row(3) };
    import(&harness, [UnsubscribeRow { contact_value: "aDA@EXAMPLE.com".into(), ..of(&mail) }, of(&text), other_type])
        .await;
    harness.run(SENDER).await;
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 3 done");
    assert_eq!(told(&harness).join(" ").to_lowercase(), format!("{} {} ada@example.com", address(1), address(3)));
    assert_eq!(harness.format_counts(SENDER).await, "5 in: 3 done, 2 skipped:opted-out");
}

#[tokio::test]
async fn a_lost_answer_is_asked_again_and_already_unsubscribed_is_success() {
    let harness = town();
    harness.ccb.queue_faults_for(Endpoint::Unsubscribes, [Fault::ApplyThenDrop]);
    import(&harness, [row(1)]).await;
    assert_eq!(
        (harness.format_counts(FLOW).await.as_str(), harness.ccb.unsubscribe_counts().before),
        ("1 in: 1 done", 1)
    );
}

#[tokio::test]
async fn a_row_that_always_gets_404_blocks_no_later_row_or_file() {
    let harness = town();
    harness.ccb.fail_calls_with_id(Endpoint::Unsubscribes, &account(1), 404);
    import(&harness, [row(1)]).await;
    import(&harness, [row(1), row(2)]).await;
    import(&harness, [row(3)]).await;
    assert!(!is_subscribed(&harness, 2) && !is_subscribed(&harness, 3));
    harness.advance_clock_and_drain(Duration::from_hours(7)).await;
    assert_eq!(harness.format_counts(FLOW).await, "4 in: 2 done, 1 skipped:duplicate, 1 parked:ccb-refused");
    assert!(keys(&harness, "inbox/").await.is_empty());
}

#[tokio::test]
async fn not_done_inside_a_200_is_parked_and_stops_notices_until_it_is_discarded() {
    let harness = town();
    import(&harness, [outdated(1)]).await;
    harness.replay(FLOW).await;
    assert_eq!((harness.format_counts(FLOW).await.as_str(), calls(&harness)), ("1 in: 1 parked:not-done", 2));
    assert!(harness.list_parked(FLOW, ParkedStore::Parked).await[0].detail.contains("11076"));
    notify(&harness, 1).await;
    assert_eq!(harness.format_counts(SENDER).await, "1 in: 1 skipped:opted-out");
    discard(&harness).await;
    import(&harness, [outdated(1)]).await;
    notify(&harness, 1).await;
    assert_eq!(told(&harness), [address(1)]);
}

#[tokio::test]
async fn discarding_an_old_row_leaves_a_later_opt_out_in_force() {
    let harness = town();
    import(&harness, [outdated(1)]).await;
    harness.ccb.set_persistent_fault_for(Endpoint::Unsubscribes, Fault::Status(503));
    import(&harness, [row(1)]).await;
    discard(&harness).await;
    notify(&harness, 1).await;
    assert_eq!(harness.format_counts(SENDER).await, "1 in: 1 skipped:opted-out");
}

#[tokio::test]
async fn an_opt_out_stops_a_delivery_that_is_deferred() {
    let harness = town();
    queue(&harness, [outage(1), outage(2)]).await;
    harness.responsys.server().start_outage(tieline_sandbox::OutageMode::ConnectionRefused).unwrap();
    harness.run(SENDER).await;
    assert_eq!(harness.format_counts(SENDER).await, "2 in: 2 waiting");
    import(&harness, [row(1)]).await;
    harness.responsys.server().end_outage().unwrap();
    harness.settle().await;
    assert_eq!(
        (told(&harness), harness.format_counts(SENDER).await.as_str()),
        (vec![address(2)], "2 in: 1 done, 1 skipped:opted-out")
    );
}

#[tokio::test]
async fn an_opt_out_stops_a_delivery_that_is_parked_and_then_replayed() {
    let harness = town();
    harness.responsys.set_campaigns(["Other"]);
    queue(&harness, [outage(1), outage(2)]).await;
    harness.settle().await;
    assert_eq!(harness.counts(SENDER).await.parked(), 2);
    import(&harness, [row(1)]).await;
    harness.responsys.set_campaigns(["Outage"]);
    harness.replay(SENDER).await;
    harness.settle().await;
    assert_eq!(
        (told(&harness), harness.format_counts(SENDER).await.as_str()),
        (vec![address(2)], "2 in: 1 done, 1 skipped:opted-out")
    );
}

#[tokio::test]
async fn a_crash_after_any_call_loses_no_opt_out_and_leaves_none_in_force_for_ever() {
    let prepare = async || {
        let harness = town();
        export(&harness, [row(1), outdated(2), row(1), UnsubscribeRow { account_id: String::new(), ..row(3) }]).await;
        (harness, json!({}))
    };
    let judge = async |harness: TestHarness, call| {
        harness.settle().await;
        let expected = "4 in: 1 done, 1 skipped:duplicate, 1 parked:bad-row, 1 parked:not-done";
        assert_eq!(
            (harness.format_counts(FLOW).await.as_str(), is_subscribed(&harness, 1)),
            (expected, false),
            "call {call}"
        );
        assert_eq!(
            (keys(&harness, "inbox/").await.len(), keys(&harness, "archive/").await.len()),
            (0, 1),
            "call {call}"
        );
        harness.ccb.resubscribe(&account(1), TYPE);
        queue(&harness, [outage(1), outage(2)]).await;
        harness.run(SENDER).await;
        assert_eq!(told(&harness), [address(1)], "call {call}");
    };
    crash_after_every_call(FLOW, prepare, judge).await;
}

#[tokio::test]
async fn a_row_without_a_key_or_date_takes_effect_in_each_export() {
    let mut harness = town();
    harness.set("unsubscribe", "encoded = false");
    let line = format!("{},{},{TYPE}\n", account(1), address(1));
    for name in ["Unsubscribe_1.csv", "Unsubscribe_2.csv"] {
        harness.ccb.resubscribe(&account(1), TYPE);
        let export = format!("ACCOUNT_ID,CONTACT_VALUE,NOTIF_TYPE\n{line}{line}");
        put(&harness, &format!("inbox/unsubscribe/{name}"), export).await;
        harness.run(FLOW).await;
        assert!(!is_subscribed(&harness, 1), "{name}");
    }
    assert_eq!(harness.format_counts(FLOW).await, "4 in: 2 done, 2 skipped:duplicate");
}
