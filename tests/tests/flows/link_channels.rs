use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tieline_sandbox::ccb::{Account, AccountFault, Contact, Fault, FaultRepetition, NoPreference};
use tieline_sandbox::nms::Outage;
use tieline_sandbox::{OutageMode, PASSWORD, Responsys, USER};
use tieline_shared::ledger::parked::ParkedStore;
use tieline_tests::chaos::{Chaos, PlatformFault};
use tieline_tests::harness::{TestHarness, login};

const FLOW: &str = "link-channels";

pub fn account(number: usize) -> String {
    format!("{number:010}")
}

pub fn address(number: usize) -> String {
    format!("{}@example.com", account(number))
}

pub fn outage(number: usize) -> Outage {
    Outage::new("OUT-START").customer(&account(number), "1 Fen Lane")
}

/// A site where every account has one email address, named after it.
pub fn town() -> TestHarness {
    let harness = TestHarness::default();
    harness.ccb.set_generator(Arc::new(|account, _| {
        Some(Account::new([Contact::email(&format!("{account}@example.com"), "Outage")]))
    }));
    harness
}

/// The address of every message that reached a customer, sorted.
pub fn told(harness: &TestHarness) -> Vec<String> {
    let mut addresses: Vec<_> = harness.responsys.messages().into_iter().map(|message| message.address).collect();
    addresses.sort();
    addresses
}

/// Kills `flow` after its first platform call, then on a fresh site after its second, and so on until it survives.
pub async fn crash_after_every_call(
    flow: &str,
    prepare: impl AsyncFn() -> (TestHarness, Value),
    judge: impl AsyncFn(TestHarness, usize),
) {
    for call in 0.. {
        let (harness, event) = prepare().await;
        let chaos = Chaos::dying_after(harness.platform(), call);
        harness.invoke_on(&chaos.platform(), flow, event).await;
        judge(harness, call).await;
        if !chaos.is_dead() {
            return assert!(call > 5, "{flow} did no work");
        }
    }
}

async fn town_with_notices(count: usize) -> TestHarness {
    let harness = town();
    harness.nms.insert_all((1..=count).map(outage)).unwrap();
    harness.run("nms-upload").await;
    harness
}

#[tokio::test]
async fn no_preference_is_a_recorded_skip_in_either_form() {
    for form in [NoPreference::ErrorEntry, NoPreference::EmptyEntry] {
        let harness = town_with_notices(2).await;
        harness.ccb.set_no_preference(form);
        harness.customer(&account(2), []);
        harness.settle().await;
        assert_eq!(told(&harness), [address(1)]);
        assert_eq!(harness.format_counts(FLOW).await, "2 in: 1 done, 1 skipped:no-preference");
    }
}

#[tokio::test]
async fn errors_and_missing_answers_are_asked_again_and_hold_nobody_up() {
    let harness = town_with_notices(3).await;
    harness.ccb.fail_account(&account(1), AccountFault::SystemError, FaultRepetition::Next(3));
    harness.ccb.fail_account(&account(2), AccountFault::Omitted, FaultRepetition::Next(3));
    harness.drain().await;
    assert!(told(&harness).contains(&address(3)));
    harness.settle().await;
    assert_eq!(told(&harness), [1, 2, 3].map(address));
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 3 done");
}

#[tokio::test]
async fn an_hour_without_ccb_parks_nothing() {
    for (notices, status) in [(1, Some(500)), (30, Some(500)), (1, Some(400)), (1, Some(401)), (1, None)] {
        let harness = town_with_notices(notices).await;
        match status {
            Some(status) => harness.ccb.set_persistent_fault(Fault::Status(status)),
            None => harness.ccb.server().start_outage(OutageMode::Unavailable).unwrap(),
        }
        harness.settle().await;
        assert_eq!(harness.format_counts(FLOW).await, format!("{notices} in: {notices} waiting"), "{status:?}");
        let call_count = harness.ccb.preference_counts().calls;
        assert!(call_count < 360, "{call_count} calls for {notices} notices are more than one in 10 seconds");
        harness.ccb.clear_faults();
        harness.ccb.server().end_outage().unwrap();
        harness.settle().await;
        assert_eq!(told(&harness), (1..=notices).map(address).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn an_error_for_every_account_is_an_outage() {
    for fault in [AccountFault::SystemError, AccountFault::FailsCall(500)] {
        let harness = town_with_notices(40).await;
        (1..=40).for_each(|number| harness.ccb.fail_account(&account(number), fault, FaultRepetition::Always));
        harness.settle_within(Duration::from_mins(15)).await;
        assert_eq!(harness.format_counts(FLOW).await, "40 in: 40 waiting", "{fault:?}");
    }
}

#[tokio::test]
async fn an_account_that_alone_keeps_failing_is_parked_alone_and_can_be_replayed() {
    use AccountFault::{FailsCall, Omitted, SystemError};
    for fault in [SystemError, Omitted, FailsCall(400), FailsCall(500)] {
        let harness = town_with_notices(9).await;
        harness.ccb.fail_account(&account(4), fault, FaultRepetition::Always);
        harness.settle().await;
        assert_eq!(harness.format_counts(FLOW).await, "9 in: 8 done, 1 parked:ccb-error", "{fault:?}");
        assert_eq!(harness.list_parked(FLOW, ParkedStore::Parked).await[0].subject, "4");
        harness.ccb.clear_faults();
        harness.replay(FLOW).await;
        harness.settle().await;
        assert_eq!(told(&harness), (1..=9).map(address).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn bad_accounts_in_every_call_are_parked_and_the_rest_are_told() {
    let harness = town_with_notices(128).await;
    for number in (4..=128).step_by(4) {
        harness.ccb.fail_account(&account(number), AccountFault::FailsCall(400), FaultRepetition::Always);
    }
    harness.settle().await;
    assert_eq!(harness.format_counts(FLOW).await, "128 in: 96 done, 32 parked:ccb-error");
    assert_eq!(told(&harness).len(), 96);
}

#[tokio::test]
async fn a_storm_drains_in_full_calls_within_the_call_limit() {
    let mut harness = town_with_notices(4000).await;
    // On a busy machine, a call that exceeds a tenth of the default timeout would be split.
    harness.set("ccb", "calls_per_second = 5\ntimeout = \"10m\"");
    let start = harness.now();
    harness.run(FLOW).await;
    assert_eq!(harness.format_counts(FLOW).await, "4000 in: 4000 done");
    let calls = harness.ccb.preference_calls();
    assert_eq!(calls.iter().map(|call| call.size).collect::<Vec<_>>(), [200; 20]);
    // A busy machine can delay a call, but never bring one forward.
    for (call, earlier) in calls.iter().zip(0..) {
        assert!(call.at >= start + Duration::from_millis(200) * earlier, "call {earlier} came too soon");
    }
}

#[tokio::test]
async fn shuffled_short_and_merged_answers_reach_only_their_own_accounts() {
    let harness = town();
    harness.ccb.shuffle_results(7);
    harness.ccb.merge_duplicate_queries();
    harness.ccb.fail_account(&account(3), AccountFault::Omitted, FaultRepetition::Next(1));
    harness.nms.insert_all((1..=20).map(outage)).unwrap();
    harness.nms.insert(Outage::new("OUT-START").customer(&account(5), "2 Mill Yard")).unwrap();
    harness.settle().await;
    let messages = harness.responsys.messages();
    assert!(messages.iter().all(|message| message.address.starts_with(&message.data["INT_ACCOUNT_ID"])));
    assert_eq!(told(&harness), (1..=5).chain(5..=20).map(address).collect::<Vec<_>>());
}

#[tokio::test]
async fn two_types_for_one_account_get_their_own_contacts() {
    let harness = TestHarness::default();
    harness.ccb.shuffle_results(1);
    let contact = |kind| Contact::email(&format!("{kind}@example.com"), kind).only_for(kind);
    harness.customer(&account(1), ["OUT-START", "PLANNED"].map(contact));
    harness
        .nms
        .insert_all([outage(1), Outage::new("PLANNED").root("PLAN").customer(&account(1), "1 Fen Lane")])
        .unwrap();
    harness.settle().await;
    assert_eq!(told(&harness).len(), 2);
    assert!(harness.responsys.messages().iter().all(|message| message.campaign == message.data["INT_NOTIFTYPE"]));
}

#[tokio::test]
async fn a_crash_at_any_point_loses_nothing_and_repeats_no_send() {
    let prepare = async || {
        let harness = town_with_notices(4).await;
        harness.customer(&account(2), []);
        harness
            .customer(&account(3), [Contact { delivery_type: "OWL".into(), ..Contact::email(&address(3), "Outage") }]);
        harness.ccb.fail_account(&account(4), AccountFault::Omitted, FaultRepetition::Next(1));
        (harness, json!({}))
    };
    crash_after_every_call(FLOW, prepare, async |harness, call| {
        harness.settle().await;
        assert_eq!(told(&harness), [1, 4].map(address), "call {call}");
        let expected = "4 in: 2 done, 1 skipped:no-preference, 1 parked:unknown-channel";
        assert_eq!(harness.format_counts(FLOW).await, expected, "call {call}");
        assert_eq!(harness.format_counts("responsys-send").await, "2 in: 2 done", "call {call}");
    })
    .await;
}

#[tokio::test]
async fn a_half_stored_batch_is_completed_without_repeats() {
    let harness = town_with_notices(400).await;
    let is_first = std::sync::atomic::AtomicBool::new(true);
    let chaos = Chaos::new(harness.platform(), move |call| {
        let fails = call.action == "queues.send" && is_first.swap(false, std::sync::atomic::Ordering::SeqCst);
        if fails { PlatformFault::Fail } else { PlatformFault::Pass }
    });
    harness.invoke_on(&chaos.platform(), FLOW, json!({})).await;
    harness.run("responsys-send").await;
    assert!((1..400).contains(&told(&harness).len()));
    harness.settle().await;
    assert_eq!(told(&harness), (1..=400).map(address).collect::<Vec<_>>());
    assert_eq!(harness.format_counts("responsys-send").await, "400 in: 400 done");
}

#[tokio::test]
async fn a_contact_point_gets_one_message_however_it_is_spelled() {
    let harness = town_with_notices(3).await;
    let sms = |number| Contact::sms(number, "Outage");
    harness
        .customer(&account(1), ["Mira@Example.com", "mira@example.com "].map(|value| Contact::email(value, "Outage")));
    harness.customer(&account(2), ["(202) 555-0101", "+1 202 555 0101", "12025550101"].map(sms));
    harness.customer(&account(3), ["+44 7700 900123", "447700900123", "011 44 7700 900123", "00447700900123"].map(sms));
    harness.settle().await;
    assert_eq!(told(&harness), ["12025550101", "447700900123", "Mira@Example.com"]);
}

#[tokio::test]
async fn one_instance_takes_every_division_and_with_several_an_unmapped_one_is_parked() {
    let mut harness = town_with_notices(1).await;
    harness.settle().await;
    assert_eq!(told(&harness), [address(1)]);
    harness.lookup("DeliveryRouting", "cisDivision,DeliveryInstance\nEAST,RESP2\n");

    let second = Responsys::start(harness.options()).unwrap();
    harness.set("responsys.RESP2", &format!("login_url = \"{}\"\naccount_id = \"20000\"\n{}", second.url(), login()));
    harness.nms.insert(outage(2)).unwrap();
    harness.settle().await;
    assert_eq!(harness.format_counts(FLOW).await, "2 in: 1 done, 1 parked:no-route");
    assert_eq!((told(&harness).len(), second.messages().len()), (1, 0));

    harness.lookup("DeliveryRouting", "cisDivision,DeliveryInstance\nMAIN,RESP2\n");
    harness.replay(FLOW).await;
    harness.settle().await;
    assert_eq!((told(&harness).len(), second.messages().len()), (1, 1));
}

#[tokio::test]
async fn a_replay_for_an_unknown_channel_reaches_only_the_contact_that_was_left_out() {
    let mut harness = town_with_notices(1).await;
    let work = Contact { delivery_type: "WORK".into(), ..Contact::email(&address(2), "Outage") };
    harness.customer(&account(1), [Contact::email(&address(1), "Outage"), work]);
    harness.settle().await;
    assert_eq!(told(&harness), [address(1)]);
    harness.lookup("DeliveryChannel", "DeliveryType,DeliveryChannel\nWORK,email\n");
    harness.replay(FLOW).await;
    harness.settle().await;
    assert_eq!(told(&harness), [1, 2].map(address));
    assert_eq!(harness.format_counts("responsys-send").await, "2 in: 2 done");
}

#[tokio::test]
async fn an_oauth_token_is_reused_until_it_is_revoked() {
    let mut harness = town();
    harness.ccb.require_oauth("hub");
    harness.write("secret.txt", PASSWORD);
    let url = format!("url = \"{}\"\n", harness.ccb.url());
    let oauth = format!(
        "[ccb.oauth]\ntoken_url = \"{}\"\nclient_id = \"{USER}\"\nclient_secret = \"file:secret.txt\"\nscope = \"hub\"",
        harness.ccb.token_url()
    );
    harness.edit_settings(&format!("{url}{}", login()), &format!("{url}{oauth}"));
    for (number, tokens) in [(1, 1), (2, 1), (3, 2)] {
        if number == 3 {
            harness.ccb.revoke_tokens();
        }
        harness.nms.insert(outage(number)).unwrap();
        harness.run("nms-upload").await;
        assert_eq!(harness.run(FLOW).await.error, None);
        assert_eq!(harness.ccb.tokens_issued(), tokens);
    }
    assert_eq!(harness.format_counts(FLOW).await, "3 in: 3 done");
}
