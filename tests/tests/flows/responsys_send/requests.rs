//! What goes into a call, to which instance, and under which token.

use tieline_sandbox::responsys::Fault;
use tieline_sandbox::{Gate, OutageMode, PASSWORD};

use super::*;

#[tokio::test]
async fn a_mix_of_templates_channels_and_instances_is_sent_once_with_one_contact_each() {
    let mut harness = TestHarness::default();
    let second = second_instance(&mut harness);
    let mut deliveries = outages(&harness, 0..120);
    for (index, delivery) in deliveries.iter_mut().enumerate() {
        delivery.contact.template = format!("Template {}", index % 3);
        delivery.instance = format!("RESP{}", index % 2 + 1);
        if index % 5 == 0 {
            (delivery.channel, delivery.contact.value) = (Channel::Sms, format!("1555010{index:04}"));
        }
    }
    for part in deliveries.chunks(10) {
        feed(&harness, part).await;
    }
    workers(&harness, 3).await;
    harness.settle().await;
    let messages = [harness.responsys.messages(), second.messages()];
    for (index, delivery) in deliveries.iter().enumerate() {
        let theirs = messages[index % 2].iter().filter(|message| message.customer_id.starts_with(&delivery.id));
        let got: Vec<_> = theirs.map(|message| (&message.campaign, &message.address)).collect();
        assert_eq!(got, [(&delivery.contact.template, &delivery.contact.value)]);
    }
    assert_eq!(
        (sent(&harness) + second.counts().messages, harness.responsys.counts().texts + second.counts().texts),
        (120, 24)
    );
    let mut ids: Vec<_> = deliveries.into_iter().map(|delivery| delivery.id).collect();
    ids.sort();
    assert_eq!(contacts(&harness).await, ids);
}

fn for_both_instances(harness: &TestHarness) -> Vec<Delivery> {
    let mut deliveries = outages(harness, 0..20);
    deliveries[10..].iter_mut().for_each(|delivery| delivery.instance = "RESP2".into());
    deliveries
}

#[tokio::test]
async fn an_instance_that_is_down_keeps_its_messages_and_holds_up_no_other() {
    let mut harness = TestHarness::default();
    let second = second_instance(&mut harness);
    harness.responsys.server().start_outage(OutageMode::ConnectionRefused).unwrap();
    feed(&harness, &for_both_instances(&harness)).await;
    harness.run(SENDER).await;
    assert_eq!(
        (second.counts().messages, harness.format_counts(SENDER).await.as_str()),
        (10, "20 in: 10 done, 10 waiting")
    );
    harness.responsys.server().end_outage().unwrap();
    harness.settle().await;
    assert_eq!((sent(&harness), second.counts().messages), (10, 10));
    assert_eq!(harness.format_counts(SENDER).await, "20 in: 20 done");
}

#[tokio::test]
async fn an_instance_that_hangs_holds_up_no_other() {
    let (mut harness, hung, reached) = (TestHarness::default(), Gate::new(), Gate::new());
    let second = second_instance(&mut harness);
    harness.responsys.queue_faults([Fault::Hold(hung.clone())]);
    second.queue_faults([Fault::AcceptThenHold(reached.clone())]);
    let deliveries = for_both_instances(&harness);
    feed(&harness, &deliveries[..10]).await;
    tokio::join!(workers(&harness, 1), async {
        hung.wait_until_reached().await;
        feed(&harness, &deliveries[10..]).await;
        reached.wait_until_reached().await;
        assert_eq!((sent(&harness), second.counts().messages), (0, 10));
        reached.release();
        hung.release();
    });
    assert_eq!(harness.format_counts(SENDER).await, "20 in: 20 done");
}

#[tokio::test]
async fn two_accounts_at_one_address_keep_their_own_data() {
    for (column, calls) in [("CUSTOMER_ID_", 1), ("ADDRESS", 2)] {
        let mut harness = TestHarness::default();
        harness.lookup("ConfigProps", &format!("PropertyName,Value\nresp.match.column,{column}\n"));
        let (barn, mill) = (notice(&harness, 1, "OUT", 1, &["Barn"]), notice(&harness, 2, "OUT", 1, &["Mill"]));
        let mill = Delivery { point: barn.point.clone(), contact: barn.contact.clone(), ..mill };
        feed(&harness, &[barn.clone(), mill.clone()]).await;
        harness.settle().await;
        let messages = harness.responsys.messages();
        let got: Vec<_> = messages.iter().map(|m| (&m.customer_id[..32], &*m.data["CUSTOMERADDRESS1"])).collect();
        assert_eq!(got, [(&*barn.id, "Barn"), (&*mill.id, "Mill")]);
        assert_eq!(harness.responsys.counts().calls, calls);
    }
}

#[tokio::test]
async fn a_bad_or_unknown_template_holds_only_its_own_messages() {
    let harness = TestHarness::default();
    let templates = ["", "..", "a/b", "a\\b", "Missing", "Storm #1? 100%"];
    harness.responsys.set_campaigns([templates[5]]);
    let mut deliveries = outages(&harness, 0..6);
    deliveries.iter_mut().zip(templates).for_each(|(delivery, name)| delivery.contact.template = name.into());
    feed(&harness, &deliveries).await;
    harness.settle().await;
    assert_eq!((campaigns(&harness), harness.responsys.counts().calls), (vec![templates[5].to_owned()], 2));
    assert_eq!(harness.format_counts(SENDER).await, "6 in: 1 done, 4 parked:bad-template, 1 parked:unknown-campaign");
}

/// The stand-in refuses a body that holds such characters unescaped.
#[tokio::test]
async fn text_beyond_ascii_is_escaped_and_arrives_intact() {
    let (harness, text) = (TestHarness::default(), "Zoë \"Ñ\" 東京 🌩 \\u0041 \u{ffff}\n");
    feed(&harness, &[notice(&harness, 1, "OUT", 1, &[text])]).await;
    harness.settle().await;
    assert_eq!(harness.responsys.messages()[0].data["CUSTOMERADDRESS1"], text);
}

async fn send_by_four_workers(harness: &TestHarness, first: usize) {
    let worker = async |customer| {
        feed(harness, &outages(harness, customer..customer + 1)).await;
        workers(harness, 1).await;
    };
    join_all((first..first + 4).map(worker)).await;
}

#[tokio::test]
async fn workers_share_one_token_and_replace_a_refused_one_once() {
    let harness = TestHarness::default();
    send_by_four_workers(&harness, 0).await;
    assert_eq!((sent(&harness), harness.responsys.counts().logins), (4, 1));
    harness.responsys.revoke_tokens();
    send_by_four_workers(&harness, 4).await;
    assert_eq!((sent(&harness), harness.responsys.counts().logins), (8, 2));
}

#[tokio::test]
async fn a_wrong_password_is_tried_twice_in_five_minutes_and_a_corrected_one_at_once() {
    let mut harness = TestHarness::default();
    harness.write("password.txt", "not-the-password");
    send_by_four_workers(&harness, 0).await;
    harness.settle_within(Duration::from_mins(5)).await;
    assert_eq!(
        (harness.responsys.counts().logins, harness.format_counts(SENDER).await.as_str()),
        (2, "4 in: 4 waiting")
    );
    harness.write("password.txt", PASSWORD);
    harness.settle_within(Duration::from_mins(3)).await;
    assert_eq!((sent(&harness), harness.responsys.counts().logins), (4, 3));
}
