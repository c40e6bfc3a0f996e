//! The error document of a failed request.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use serde_json::json;

use crate::{fault_rules::ErrorDocument, server::to_status_code, tokens::TokenError};

pub(super) struct ErrorResponse {
    pub status: u16,
    pub code: String,
    detail: String,
}

impl ErrorResponse {
    pub fn new(status: u16, code: &str, detail: impl Into<String>) -> Self {
        Self { status, code: code.into(), detail: detail.into() }
    }

    pub fn invalid_parameter(detail: impl Into<String>) -> Self {
        Self::new(400, "INVALID_PARAMETER", detail)
    }

    pub fn invalid_content(detail: impl Into<String>) -> Self {
        Self::new(400, "INVALID_REQUEST_CONTENT", detail)
    }

    pub fn list_not_found(list: &str) -> Self {
        Self::new(404, "LIST_NOT_FOUND", format!("No profile list is named {list:?}"))
    }
}

impl ErrorDocument for ErrorResponse {
    fn from_status(status: u16, code: Option<&str>) -> Self {
        let default_code = match status {
            400 => "INVALID_PARAMETER",
            401 => "INVALID_TOKEN",
            404 => "RESOURCE_NOT_FOUND",
            429 => "API_LIMIT_EXCEEDED",
            503 => "SERVICE_UNAVAILABLE",
            _ => "UNEXPECTED_EXCEPTION",
        };
        Self::new(status, code.unwrap_or(default_code), "The request could not be completed")
    }
}

impl From<TokenError> for ErrorResponse {
    fn from(token: TokenError) -> Self {
        match token {
            TokenError::Unknown => Self::new(401, "INVALID_TOKEN", "The token is not valid"),
            TokenError::Expired => Self::new(401, "TOKEN_EXPIRED", "The token has expired"),
        }
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        let title = self.code.replace('_', " ").to_lowercase();
        let body =
            json!({"type": "", "title": title, "errorCode": self.code, "detail": self.detail, "errorDetails": []});
        (to_status_code(self.status), Json(body)).into_response()
    }
}
