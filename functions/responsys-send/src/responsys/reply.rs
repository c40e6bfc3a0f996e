//! What an answer from Responsys means. The `errorCode` decides first and the status second.

use reqwest::StatusCode;
use serde::Deserialize;
use tieline_shared::io::http_client::{HttpResponse, TransportError};
use tieline_shared::runtime::describe;

/// What became of a call. Only [`Reply::Results`] and [`Reply::Lost`] can mean that a message went.
pub enum Reply {
    /// One result for each recipient, in order.
    Results(Vec<RecipientResult>),
    /// Any of the messages may have gone.
    Lost(String),
    Throttled,
    BadToken,
    NoSuchCampaign,
    /// Something in the call is unacceptable: the record with this index, if Responsys says.
    Refused {
        code: String,
        record: Option<usize>,
    },
    /// Something in front of Responsys refused the request, because of a record or of its own settings.
    RefusedByGateway(String),
    /// No call would succeed now.
    Down(String),
}

/// One recipient's result.
pub enum RecipientResult {
    Accepted(Option<i64>),
    /// The code in front of Responsys's message. The rest can quote the address, so it is dropped.
    Rejected(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    success: bool,
    error_message: Option<String>,
    recipient_id: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Problem {
    #[serde(rename = "errorCode")]
    pub code: String,
    detail: Option<String>,
}

impl Problem {
    pub fn of(answer: &HttpResponse) -> Self {
        let problem: Self = serde_json::from_slice(&answer.body).unwrap_or_default();
        Self { code: code_in(&problem.code).to_owned(), ..problem }
    }

    /// A detail such as `Record 3 = Bad Email Format` counts from zero.
    fn record(&self) -> Option<usize> {
        let (_, after) = self.detail.as_ref()?.split_once("Record ")?;
        after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }
}

fn code_in(message: &str) -> &str {
    let word = message.split([':', ' ']).next().unwrap_or_default();
    if word.len() <= 60 && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_') { word } else { "" }
}

impl Reply {
    pub fn read(answer: Result<HttpResponse, TransportError>, recipients: usize) -> Self {
        let answer = match answer {
            Ok(answer) => answer,
            Err(transport_error @ TransportError::NotSent(_)) => return Self::Down(describe(&transport_error)),
            Err(transport_error) => return Self::Lost(describe(&transport_error)),
        };
        if let (true, Ok(entries)) = (answer.status.is_success(), serde_json::from_slice::<Vec<Entry>>(&answer.body)) {
            if entries.len() != recipients {
                return Self::Lost("the number of results differs from the number of recipients".into());
            }
            return Self::Results(entries.into_iter().map(RecipientResult::of).collect());
        }
        let problem = Problem::of(&answer);
        let said = format!("it answered {} {}", answer.status, problem.code).trim_end().to_owned();
        match (problem.code.as_str(), answer.status) {
            ("API_LIMIT_EXCEEDED" | "INTERNAL_CAPACITY_LIMIT_EXCEEDED", _) | (_, StatusCode::TOO_MANY_REQUESTS) => {
                Self::Throttled
            }
            ("INVALID_TOKEN" | "TOKEN_EXPIRED", _) | ("", StatusCode::UNAUTHORIZED) => Self::BadToken,
            ("CAMPAIGN_NOT_FOUND", _) | ("RESOURCE_NOT_FOUND", StatusCode::NOT_FOUND) => Self::NoSuchCampaign,
            ("DUPLICATE_API_REQUEST", _) => Self::Lost(said),
            ("API_BLOCKED" | "INVALID_FIELD_NAME", _) => Self::Down(said),
            (_, StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY)
                if !problem.code.is_empty() =>
            {
                Self::Refused { record: problem.record().filter(|&record| record < recipients), code: problem.code }
            }
            (
                "",
                StatusCode::BAD_REQUEST
                | StatusCode::FORBIDDEN
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNPROCESSABLE_ENTITY,
            ) => Self::RefusedByGateway(said),
            // A proxy's timeout can follow a request that it has forwarded.
            ("", status) if matches!(status.as_u16(), 408 | 460 | 499) => Self::Lost(said),
            (_, status) if status.is_client_error() || status.is_redirection() => Self::Down(said),
            // Even a 503: a gateway gives that also when it loses its connection after passing the call on.
            _ => Self::Lost(said),
        }
    }
}

impl RecipientResult {
    fn of(entry: Entry) -> Self {
        match entry.success {
            true => Self::Accepted(entry.recipient_id.filter(|&id| id >= 0)),
            false => Self::Rejected(code_in(&entry.error_message.unwrap_or_default()).to_owned()),
        }
    }
}
