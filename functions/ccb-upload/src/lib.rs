//! CCB's outbound message `C1-TMPLNTFRQ`, to one delivery per contact.

pub mod message;

use async_trait::async_trait;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tieline_shared::customer::{ContactKey, Router, SEND_BULK, SEND_URGENT, source_index};
use tieline_shared::formats::{document, text};
use tieline_shared::ledger::parked::ParkedPayload;
use tieline_shared::ledger::{Batch, CounterSpec, Counts, Entry, Outcome, TransitionResult, stored};
use tieline_shared::runtime::http_entry::{Reply, Request};
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::spec::{Deployment, Size};
use tieline_shared::runtime::{Family, Flow, HttpHandler, ReplayHandler, Result, Run, Spec};

use message::Message;

/// The function.
pub const SPEC: Spec = Spec::builder::<CcbUpload>(NAME, "CCB's outbound messages to the send queues")
    .on_http()
    .publishes_to(&[SEND_URGENT, SEND_BULK])
    .with_size(Size { timeout_seconds: 29, memory_megabytes: 512, ..Size::DEFAULT })
    .with_replay()
    .deploy(&[Deployment {
        files: &[ContactKey::GRANT],
        ..Deployment::new(Family::Customer, "HasNotices", "Bills and reminders depend on CCB sending them again.")
    }]);

const NAME: &str = "ccb-upload";
const MESSAGES: CounterSpec = CounterSpec::passing(NAME, "responsys-send");
const CONFLICT: &str = "conflict";

struct CcbUpload {
    router: Router,
}

/// A request as it is parked.
#[derive(Serialize, Deserialize)]
struct Received<T> {
    at: jiff::Timestamp,
    body: T,
}

enum IngestResult {
    Stored,
    Repeat,
    Conflict,
}

impl CcbUpload {
    /// Claims the notice, queues its deliveries, and then commits its outcome. Until that commit a retry queues every
    /// delivery again, and the sender sends each id once. The claim already ties the id to this content.
    async fn store(&self, run: &Run, mut message: Message, body: &str) -> Result<IngestResult> {
        let (received, subject) = (Received { at: message.notice.created, body }, message.notice.message_id.clone());
        let build_payload = |detail: String| ParkedPayload::new(&subject, detail, &received);
        let content = message.record().content;
        let mut entry = Entry::new(message.notice.key(), message.record());
        loop {
            let (mut batch, mut claims) = Batch::claim(run.ledger(), &MESSAGES, vec![entry]).await?;
            let stored = match claims.remove(0) {
                TransitionResult::Applied(claimed) => {
                    let is_conflict = !message.notice.revision.is_empty() && claimed.changes.is_empty();
                    let transition = if is_conflict {
                        claimed
                            .park(CONFLICT, build_payload("its notification id came before with other content".into()))
                    } else {
                        let routed = self.router.route(run, &message.notice, &message.recipients).await?;
                        let indexed =
                            async { Ok(source_index::store(run.ledger(), [&message.notice].into_iter()).await?) };
                        futures::try_join!(indexed, self.router.pass_on(run, std::slice::from_ref(&routed)))?;
                        routed.into_transition(claimed, build_payload)
                    };
                    if batch.close(vec![transition]).await? {
                        return Ok(if is_conflict { IngestResult::Conflict } else { IngestResult::Stored });
                    }
                    None
                }
                TransitionResult::Conflict(stored) => stored,
            };
            entry = match stored {
                Some(stored) if stored.record.content != content => {
                    message.notice.revision.clone_from(&content);
                    Entry::new(message.notice.key(), message.record())
                }
                Some(stored) => match stored.outcome() {
                    outcome if outcome.is_final() => return Ok(IngestResult::Repeat),
                    Outcome::Parked(cause) if cause == CONFLICT => return Ok(IngestResult::Conflict),
                    // Its routable contacts are queued already, and a replay handles the rest.
                    Outcome::Parked(_) => return Ok(IngestResult::Stored),
                    _ if stored.slot().is_some() => {
                        Batch::record(run.ledger(), &MESSAGES, vec![stored.transition_to(Outcome::Waiting)]).await?;
                        Entry::new(message.notice.key(), message.record())
                    }
                    _ => stored,
                },
                None => Entry::new(message.notice.key(), message.record()),
            };
        }
    }
}

impl Flow for CcbUpload {
    fn build(settings_reader: &SettingsReader) -> Option<Self> {
        Some(Self { router: Router::read(settings_reader)? })
    }
}

#[async_trait]
impl HttpHandler for CcbUpload {
    async fn answer(&self, run: &Run, request: &Request) -> Result<Reply> {
        let read = text::decode(&request.body).and_then(|body| Ok((Message::parse(&body, run.now())?, body)));
        let (message, body) = match read {
            Ok(read) => read,
            Err(malformed) => return Ok(Reply::error(StatusCode::BAD_REQUEST, malformed)),
        };
        match self.store(run, message, &body).await? {
            IngestResult::Stored => {}
            IngestResult::Repeat => {
                let mut counts = Counts::default();
                counts.add_settled(NAME, &Outcome::DUPLICATE, 1);
                run.ledger().add_counts(counts).await?;
            }
            IngestResult::Conflict => {
                let cause =
                    "this notification id came before with other content; the new content is parked for an operator";
                return Ok(Reply::error(StatusCode::CONFLICT, cause));
            }
        }
        Ok(match document::is_xml(&body) {
            true => Reply::xml(
                StatusCode::OK,
                format!("<responseDetail><externalId>{}</externalId></responseDetail>", run.id()),
            ),
            false => Reply::json(StatusCode::OK, &json!({ "externalId": run.id() })),
        })
    }
}

#[async_trait]
impl ReplayHandler for CcbUpload {
    async fn replay(&self, run: &Run, inputs: Vec<Box<RawValue>>) -> Result<()> {
        for input in inputs {
            let Received::<String> { at, body } = stored::from_raw(&input)?;
            let message = Message::parse(&body, at)?;
            self.store(run, message, &body).await?;
        }
        Ok(())
    }
}
