//! The problem document of a failed request.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use serde_json::json;

use crate::{fault_rules::ErrorDocument, server::to_status_code};

pub(super) struct ProblemDocument {
    pub status: u16,
    title: String,
}

impl ProblemDocument {
    pub fn new(status: u16, title: impl Into<String>) -> Self {
        Self { status, title: title.into() }
    }

    /// The HTTP status of a call that ended this way.
    pub fn get_status<T>(outcome: &Result<T, Self>) -> u16 {
        outcome.as_ref().map_or_else(|problem| problem.status, |_| 200)
    }

    /// Refuses a required field that is empty or longer than its column.
    pub fn check_length(field: &str, value: &str, max: usize) -> Result<(), Self> {
        if (1..=max).contains(&value.chars().count()) {
            return Ok(());
        }
        Err(Self::new(400, format!("{field} must have 1 to {max} characters")))
    }
}

impl ErrorDocument for ProblemDocument {
    fn from_status(status: u16, code: Option<&str>) -> Self {
        Self::new(status, code.unwrap_or("The request could not be completed"))
    }
}

impl IntoResponse for ProblemDocument {
    fn into_response(self) -> Response {
        let Self { status, title } = self;
        let document = json!({"problemType": "about:blank", "title": title, "status": status, "detail": title});
        (to_status_code(status), Json(json!({"problemDetailDocument": document}))).into_response()
    }
}
