use std::time::Duration;

use futures::future::try_join_all;
use tieline_shared::platform::{
    Depth, Handle, MAX_MESSAGE_BYTES, MAX_MESSAGE_DELAY, MAX_RECEIVES, Message, Queues, get_dead_letter_queue,
};

use super::{QUEUES, is_refused};
use crate::site;

const WORK: &str = QUEUES[0];
const LONG_TIMEOUT: Duration = Duration::from_mins(10);

async fn send_messages(queues: &dyn Queues, count: usize) -> Vec<String> {
    let bodies: Vec<_> = (0..count).map(|number| format!("{number:04}")).collect();
    let outcomes: Result<Vec<()>, _> = queues.send(WORK, bodies.clone(), Duration::ZERO).await.into_iter().collect();
    assert_eq!(outcomes.unwrap().len(), count);
    bodies
}

fn list_bodies(messages: &[Message]) -> Vec<String> {
    let mut bodies: Vec<_> = messages.iter().map(|message| message.body.clone()).collect();
    bodies.sort();
    bodies
}

fn list_handles(messages: &[Message]) -> Vec<Handle> {
    messages.iter().map(|message| message.handle.clone()).collect()
}

#[tokio::test]
async fn messages_are_hidden_once_received_and_gone_once_deleted() {
    let site = site().await;
    let queues = &*site.platform.queues;
    let bodies = send_messages(queues, 235).await;
    let mut messages = queues.receive(WORK, 123, LONG_TIMEOUT).await.unwrap();
    assert_eq!(queues.depth(WORK).await.unwrap(), Depth { visible: 112, held: 123, ..Depth::default() });
    assert_eq!(queues.depth(QUEUES[1]).await.unwrap(), Depth::default());
    messages.extend(queues.receive(WORK, usize::MAX, LONG_TIMEOUT).await.unwrap());
    assert_eq!(list_bodies(&messages), bodies);
    assert!(queues.receive(WORK, 10, LONG_TIMEOUT).await.unwrap().is_empty());
    queues.delete(WORK, &list_handles(&messages)).await.unwrap();
    assert_eq!(queues.depth(WORK).await.unwrap(), Depth::default());
}

#[tokio::test]
async fn racing_receivers_get_each_message_once() {
    let site = site().await;
    let bodies = send_messages(&*site.platform.queues, 120).await;
    let shares = try_join_all((0..4).map(|_| site.platform.queues.receive(WORK, 50, LONG_TIMEOUT))).await.unwrap();
    assert_eq!(list_bodies(&shares.concat()), bodies);
}

#[tokio::test]
async fn a_message_returns_when_its_visibility_timeout_ends_unless_that_was_extended() {
    let site = site().await;
    let queues = &*site.platform.queues;
    send_messages(queues, 2).await;
    let first = queues.receive(WORK, 2, Duration::from_secs(3)).await.unwrap();
    queues.hold(WORK, &list_handles(&first[..1]), LONG_TIMEOUT).await.unwrap();
    site.pass(Duration::from_secs(4)).await;
    let again = queues.receive(WORK, 2, LONG_TIMEOUT).await.unwrap();
    assert_eq!(again.iter().map(|message| &message.id).collect::<Vec<_>>(), [&first[1].id]);
}

#[tokio::test]
async fn a_delayed_message_is_hidden_until_its_delay_has_passed() {
    let site = site().await;
    let queues = &*site.platform.queues;
    for (body, delay) in [("soon", Duration::from_secs(2)), ("late", MAX_MESSAGE_DELAY)] {
        queues.send(WORK, vec![body.into()], delay).await.remove(0).unwrap();
    }
    site.pass(Duration::from_secs(3)).await;
    assert_eq!(list_bodies(&queues.receive(WORK, 10, LONG_TIMEOUT).await.unwrap()), ["soon"]);
    let depth = queues.depth(WORK).await.unwrap();
    assert_eq!((depth.visible, depth.held, depth.delayed), (0, 1, 1));
    let excessive_delay = MAX_MESSAGE_DELAY + Duration::from_secs(1);
    assert!(is_refused(&queues.send(WORK, vec!["body".into()], excessive_delay).await[0]));
}

#[tokio::test]
async fn expired_handles_are_ignored() {
    let site = site().await;
    let queues = &*site.platform.queues;
    send_messages(queues, 1).await;
    let mut expired_handles = list_handles(&queues.receive(WORK, 1, LONG_TIMEOUT).await.unwrap());
    queues.hold(WORK, &expired_handles, Duration::ZERO).await.unwrap();
    queues.receive(WORK, 1, LONG_TIMEOUT).await.unwrap();
    expired_handles.push(Handle("never-issued".into()));
    queues.hold(WORK, &expired_handles, Duration::ZERO).await.unwrap();
    queues.delete(WORK, &expired_handles).await.unwrap();
    assert_eq!(queues.depth(WORK).await.unwrap(), Depth { visible: 0, held: 1, ..Depth::default() });
}

#[tokio::test]
async fn a_peek_returns_every_message_and_hides_none() {
    let site = site().await;
    let queues = &*site.platform.queues;
    let bodies = send_messages(queues, 25).await;
    assert_eq!(list_bodies(&queues.receive(WORK, 100, Duration::ZERO).await.unwrap()), bodies);
    assert_eq!(queues.depth(WORK).await.unwrap(), Depth { visible: 25, held: 0, ..Depth::default() });
}

#[tokio::test]
async fn a_message_received_too_often_becomes_a_dead_letter_and_stays_one() {
    let site = site().await;
    let queues = &*site.platform.queues;
    let bodies = send_messages(queues, 1).await;
    let receive_and_release = async |queue: &str| {
        let messages = queues.receive(queue, 1, LONG_TIMEOUT).await.unwrap();
        queues.hold(queue, &list_handles(&messages), Duration::ZERO).await.unwrap();
        list_bodies(&messages)
    };
    for _ in 0..MAX_RECEIVES {
        assert_eq!(receive_and_release(WORK).await, bodies);
    }
    assert!(receive_and_release(WORK).await.is_empty());
    for _ in 0..=MAX_RECEIVES {
        assert_eq!(receive_and_release(&get_dead_letter_queue(WORK)).await, bodies);
    }
}

#[tokio::test]
async fn a_bad_body_is_refused_alone() {
    let site = site().await;
    let good = ["a\t\r\n<é>\u{1F329}".into(), "b".repeat(MAX_MESSAGE_BYTES), "c".repeat(600_000), "d".repeat(600_000)];
    let bad = [String::new(), "x".repeat(MAX_MESSAGE_BYTES + 1), "bell\u{7}".into(), "\u{FFFF}".into()];
    let mixed = bad.into_iter().zip(good.clone()).flat_map(<[String; 2]>::from).collect();
    let outcomes = site.platform.queues.send(WORK, mixed, Duration::ZERO).await;
    assert!(outcomes.chunks(2).all(|pair| is_refused(&pair[0]) && pair[1].is_ok()), "{outcomes:?}");
    assert!(list_bodies(&site.platform.queues.receive(WORK, 10, LONG_TIMEOUT).await.unwrap()) == good);
}

#[tokio::test]
async fn a_bad_queue_name_or_an_excessive_visibility_timeout_is_refused() {
    let site = site().await;
    assert!(is_refused(&site.platform.queues.send("two words", vec!["body".into()], Duration::ZERO).await[0]));
    assert!(is_refused(&site.platform.queues.receive(WORK, 1, Duration::from_hours(13)).await));
}
