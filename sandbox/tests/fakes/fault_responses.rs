//! Checks that a client received the response of a fault rule.

use std::{error::Error, io, iter::successors, time::Duration};

use reqwest::RequestBuilder;
use serde_json::Value;
use tieline_sandbox::FaultResponse;

const HANG_TIMEOUT: Duration = Duration::from_millis(500);

pub const FAULT_RESPONSES: [FaultResponse; 9] = [
    FaultResponse::ApiError(200),
    FaultResponse::ApiError(500),
    FaultResponse::ApiErrorWithCode(400, "API_BLOCKED"),
    FaultResponse::GatewayError(404),
    FaultResponse::GatewayError(504),
    FaultResponse::WebPage,
    FaultResponse::EmptyBody,
    FaultResponse::Reset,
    FaultResponse::Hang,
];

/// Sends `request`. `code_pointer` is the JSON pointer of the code in the system's own error document.
pub async fn assert_fault_response(request: RequestBuilder, expected: FaultResponse, code_pointer: &str) {
    let request = if expected == FaultResponse::Hang { request.timeout(HANG_TIMEOUT) } else { request };
    let response = match request.send().await {
        Ok(response) => response,
        Err(error) if error.is_timeout() => return assert_eq!(expected, FaultResponse::Hang),
        Err(error) => {
            let mut causes = successors(error.source(), |&cause| cause.source());
            let kind = causes.find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
            return assert_eq!((expected, kind), (FaultResponse::Reset, Some(io::ErrorKind::ConnectionReset)));
        }
    };
    let (status, body) = (response.status().as_u16(), response.text().await.unwrap());
    let json: Value = serde_json::from_str(&body).unwrap_or_default();
    let code = json.pointer(code_pointer).and_then(Value::as_str);
    let is_expected = match expected {
        FaultResponse::ApiError(expected_status) => status == expected_status && code.is_some(),
        FaultResponse::ApiErrorWithCode(expected_status, text) => status == expected_status && code == Some(text),
        FaultResponse::GatewayError(expected_status) => status == expected_status && code.is_none(),
        FaultResponse::WebPage => status == 200 && body.contains("<html>"),
        FaultResponse::EmptyBody => status == 200 && body.is_empty(),
        FaultResponse::Reset | FaultResponse::Hang => false,
    };
    assert!(is_expected, "expected {expected:?}, received {status} {body}");
}
