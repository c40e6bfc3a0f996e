use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::Connection;

use super::database::Database;
use crate::platform::{
    Clock, Depth, Error, Handle, MAX_RECEIVES, Message, Queues, Result, get_dead_letter_queue, limits,
};

/// Queues in the `messages` and `bodies` tables. A message's `held_until` is in milliseconds, and zero until it is
/// first received, so that a clock set back cannot hide it.
pub struct Messages {
    pub database: Arc<Database>,
    pub clock: Clock,
}

#[async_trait]
impl Queues for Messages {
    async fn send(&self, queue: &str, bodies: Vec<String>, delay: Duration) -> Vec<Result<()>> {
        let (mut results, acceptable) = limits::validate_messages(queue, bodies, delay);
        if acceptable.is_empty() {
            return results;
        }
        let name = queue.to_owned();
        let held_until =
            if delay.is_zero() { 0 } else { compute_visibility_deadline(delay, self.clock.now().as_millisecond()) };
        let insert = move |connection: &Connection| {
            let mut message = connection.prepare_cached("INSERT INTO messages (queue, held_until) VALUES (?1, ?2)")?;
            let mut body = connection.prepare_cached("INSERT INTO bodies (id, body) VALUES (?1, ?2)")?;
            acceptable
                .iter()
                .try_for_each(|(_, text)| body.execute((message.insert((&name, held_until))?, text)).map(drop))
        };
        if let Err(error) = self.database.write("write to the state database", insert).await {
            let error = Arc::new(error);
            for result in results.iter_mut().filter(|result| result.is_ok()) {
                *result = Err(Error::failed(format!("send to the queue {queue}"), error.clone()));
            }
        }
        results
    }

    async fn receive(&self, queue: &str, max: usize, hold: Duration) -> Result<Vec<Message>> {
        limits::check_queue(queue)?;
        limits::check_visibility_timeout(hold)?;
        let action = format!("receive from the queue {queue}");
        let (queue, clock) = (queue.to_owned(), self.clock.clone());
        if hold.is_zero() {
            let look = move |connection: &Connection| {
                let visible = visible(connection, &queue, max, clock.now().as_millisecond())?;
                visible.iter().map(|entry| load(connection, entry.id, entry.receipt)).collect()
            };
            return self.database.read(&action, look).await;
        }
        let take = move |connection: &Connection| take(connection, &queue, max, clock.now().as_millisecond(), hold);
        self.database.write(&action, take).await
    }

    async fn hold(&self, queue: &str, handles: &[Handle], hold: Duration) -> Result<()> {
        limits::check_queue(queue)?;
        limits::check_visibility_timeout(hold)?;
        let action = format!("change message visibility in the queue {queue}");
        let (queue, receipts, clock) = (queue.to_owned(), parse_handles(handles), self.clock.clone());
        let extend = move |connection: &Connection| {
            let now = clock.now().as_millisecond();
            let mut update = connection.prepare_cached(
                "UPDATE messages SET held_until = ?5 WHERE id = ?1 AND receipt = ?2 AND queue = ?3 AND held_until > ?4",
            )?;
            let until = compute_visibility_deadline(hold, now);
            receipts.iter().try_for_each(|(id, receipt)| update.execute((id, receipt, &queue, now, until)).map(drop))
        };
        self.database.write(&action, extend).await
    }

    async fn delete(&self, queue: &str, handles: &[Handle]) -> Result<()> {
        limits::check_queue(queue)?;
        let action = format!("delete from the queue {queue}");
        let (queue, receipts) = (queue.to_owned(), parse_handles(handles));
        let delete = move |connection: &Connection| {
            let mut message =
                connection.prepare_cached("DELETE FROM messages WHERE id = ?1 AND receipt = ?2 AND queue = ?3")?;
            let mut body = connection.prepare_cached("DELETE FROM bodies WHERE id = ?1")?;
            for (id, receipt) in receipts {
                if message.execute((id, receipt, &queue))? > 0 {
                    body.execute([id])?;
                }
            }
            Ok(())
        };
        self.database.write(&action, delete).await
    }

    async fn depth(&self, queue: &str) -> Result<Depth> {
        limits::check_queue(queue)?;
        let action = format!("read the depth of the queue {queue}");
        let (queue, now) = (queue.to_owned(), self.clock.now().as_millisecond());
        let count = move |connection: &Connection| {
            let mut select = connection.prepare_cached(
                "SELECT (SELECT count(*) FROM messages WHERE queue = ?1 AND held_until <= ?2), count(*) FILTER (WHERE receives > 0),
                    count(*) FILTER (WHERE receives = 0), min(held_until) FILTER (WHERE receives = 0)
                FROM messages WHERE queue = ?1 AND held_until > ?2",
            )?;
            select.query_row((&queue, now), |row| {
                let get_count = |column| row.get(column).map(i64::unsigned_abs);
                let next_due =
                    row.get::<_, Option<i64>>(3)?.and_then(|due| jiff::Timestamp::from_millisecond(due).ok());
                Ok(Depth { visible: get_count(0)?, held: get_count(1)?, delayed: get_count(2)?, next_due })
            })
        };
        self.database.read(&action, count).await
    }
}

struct Entry {
    id: i64,
    receives: u32,
    receipt: i64,
}

/// Returns up to `max` visible messages, redeliveries first, so that a backlog does not delay a retry.
fn visible(connection: &Connection, queue: &str, max: usize, now: i64) -> rusqlite::Result<Vec<Entry>> {
    connection
        .prepare_cached(
            "SELECT id, receives, receipt FROM messages WHERE queue = ?1 AND held_until BETWEEN 1 AND ?2
             UNION ALL SELECT id, receives, receipt FROM messages WHERE queue = ?1 AND held_until = 0",
        )?
        .query_map((queue, now), |row| Ok(Entry { id: row.get(0)?, receives: row.get(1)?, receipt: row.get(2)? }))?
        .take(max)
        .collect()
}

fn take(connection: &Connection, queue: &str, max: usize, now: i64, hold: Duration) -> rusqlite::Result<Vec<Message>> {
    let mut update = connection
        .prepare_cached("UPDATE messages SET queue = ?2, held_until = ?3, receives = ?4, receipt = ?5 WHERE id = ?1")?;
    let has_dead_letters = !queue.ends_with(&get_dead_letter_queue(""));
    let mut messages = Vec::new();
    loop {
        let entries = visible(connection, queue, max - messages.len(), now)?;
        if entries.is_empty() {
            return Ok(messages);
        }
        for Entry { id, receives, .. } in entries {
            let receipt = fastrand::i64(1..);
            if has_dead_letters && receives >= MAX_RECEIVES {
                update.execute((id, get_dead_letter_queue(queue), 0, 0, receipt))?;
            } else {
                update.execute((id, queue, compute_visibility_deadline(hold, now), receives + 1, receipt))?;
                messages.push(load(connection, id, receipt)?);
            }
        }
    }
}

fn load(connection: &Connection, id: i64, receipt: i64) -> rusqlite::Result<Message> {
    let body = connection.prepare_cached("SELECT body FROM bodies WHERE id = ?1")?.query_row([id], |row| row.get(0))?;
    Ok(Message { id: id.to_string(), handle: Handle(format!("{id}:{receipt}")), body })
}

/// Returns the end of the visibility timeout, rounded up so that any nonzero timeout hides the message.
fn compute_visibility_deadline(hold: Duration, now: i64) -> i64 {
    now + hold.as_nanos().div_ceil(1_000_000) as i64
}

/// Parses `handles`. A handle that this platform did not issue is treated as expired.
fn parse_handles(handles: &[Handle]) -> Vec<(i64, i64)> {
    let parse = |Handle(text): &Handle| {
        let (id, receipt) = text.split_once(':')?;
        Some((id.parse().ok()?, receipt.parse().ok()?))
    };
    handles.iter().filter_map(parse).collect()
}
