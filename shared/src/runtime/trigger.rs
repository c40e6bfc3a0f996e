//! Parses Lambda events. The CLI accepts the same events, so flows behave identically under both.

use aws_lambda_events::apigw::ApiGatewayV2httpRequest;
use aws_lambda_events::sqs::SqsEvent;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::http_entry::Request;
use super::{Result, RunError};
use crate::platform::{Handle, Message};

/// The trigger of an invocation.
#[derive(Debug)]
pub enum Trigger {
    /// A schedule, a bucket event or an operator.
    Task(Task),
    /// Messages that Lambda took from a queue, each with the name of that queue.
    Queue(Vec<(String, Message)>),
    /// An HTTP request.
    Http(Box<Request>),
}

/// The operation requested of a function. The default task runs its pending work.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    /// Report what would happen, and change nothing.
    pub dry_run: bool,
    /// Only test the connections.
    pub probe: bool,
    /// Only replay the parked records with these ids.
    pub replay: Vec<String>,
    /// Only discard the parked records with these ids.
    pub discard: Vec<String>,
    /// Only report the checkpoints.
    pub cursors: bool,
    /// Only set the named checkpoint to this value.
    pub set_cursor: Option<(String, String)>,
    /// Only do the flow's part of the reconciliation with this id.
    pub reconcile: Option<String>,
    /// The event's remaining fields, as flow-specific parameters.
    #[serde(flatten)]
    pub parameters: serde_json::Map<String, Value>,
}

impl Task {
    /// Returns whether this is the flow's regular work. Operator tasks do not affect the flow's health state.
    pub(super) fn is_work(&self) -> bool {
        !self.probe
            && !self.cursors
            && self.set_cursor.is_none()
            && self.replay.is_empty()
            && self.discard.is_empty()
            && self.reconcile.is_none()
    }
}

impl Default for Trigger {
    fn default() -> Self {
        Self::Task(Task::default())
    }
}

impl Trigger {
    /// Parses `event`, detecting its type from its structure.
    pub fn from_event(event: Value) -> Result<Self> {
        if event["Records"][0]["eventSource"] == "aws:sqs" {
            Ok(from_queue(read(event)?))
        } else if event["requestContext"]["http"].is_object() {
            from_http(read(event)?)
        } else if event.is_null() {
            Ok(Self::default())
        } else {
            read(event).map(Self::Task)
        }
    }
}

fn read<T: DeserializeOwned>(event: Value) -> Result<T> {
    serde_path_to_error::deserialize(event).map_err(|error| RunError::InvalidEvent {
        field: error.path().to_string(),
        expected: "of the type that Lambda sends",
    })
}

/// Leaves bodies unparsed, so that an unreadable message fails individually.
fn from_queue(event: SqsEvent) -> Trigger {
    let messages = event.records.into_iter().map(|record| {
        let message = Message {
            id: record.message_id.unwrap_or_default(),
            handle: Handle(record.receipt_handle.unwrap_or_default()),
            body: record.body.unwrap_or_default(),
        };
        (record.event_source_arn.unwrap_or_default(), message)
    });
    Trigger::Queue(messages.collect())
}

fn from_http(event: ApiGatewayV2httpRequest) -> Result<Trigger> {
    let body = event.body.unwrap_or_default();
    let body = if event.is_base64_encoded {
        BASE64_STANDARD.decode(body).map_err(|_| RunError::InvalidEvent { field: "body".into(), expected: "base64" })?
    } else {
        body.into_bytes()
    };
    Ok(Trigger::Http(Box::new(Request {
        method: event.request_context.http.method,
        query: event.raw_query_string.unwrap_or_default(),
        headers: event.headers,
        body: body.into(),
        authorized_by_gateway: event.request_context.authorizer.is_some_and(|authorizer| authorizer.jwt.is_some()),
    })))
}
