//! The routes of an account, and the `endPoint` under which they are served.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};

use super::{ErrorResponse, Service, campaigns, limits, login, members, trigger};
use crate::fault_rules::build_gateway_error;

const LOGIN_PATH: &str = "/rest/api/v1.3/auth/token";
/// The start of the path prefix of a moved `endPoint`. The number of moves follows it.
const POD_PREFIX: &str = "/pod";

/// The current `endPoint`. A move changes its path prefix and not its port, so that the controls of the
/// [`Server`](crate::Server) still apply.
#[derive(Default)]
pub(super) struct EndpointLocation {
    pub server_url: String,
    pub move_count: u32,
}

impl EndpointLocation {
    pub fn url(&self) -> String {
        format!("{}{}", self.server_url, self.path_prefix())
    }

    fn path_prefix(&self) -> String {
        if self.move_count == 0 { String::new() } else { format!("{POD_PREFIX}{}", self.move_count) }
    }
}

pub(super) fn build_router(service: &Arc<Service>) -> Router {
    let api = Router::new()
        .route(LOGIN_PATH, post(login::handle_request))
        .route("/rest/api/v1.3/campaigns/{campaign}", get(campaigns::get_email_campaign))
        .route("/rest/api/sms/v1.3/campaigns/{campaign}", get(campaigns::get_sms_campaign))
        .route("/rest/api/v1.3/campaigns/{campaign}/{channel}", post(trigger::handle_request))
        .route("/rest/api/v1.3/lists/{list}/members", post(members::handle_request))
        .route("/rest/api/ratelimit", get(limits::handle_request))
        .fallback(async || ErrorResponse::new(404, "RESOURCE_NOT_FOUND", "No such resource"))
        .with_state(service.clone());
    // The outer router lets the middleware rewrite the path before `api` routes it.
    Router::new().fallback_service(api).layer(middleware::from_fn_with_state(service.clone(), strip_path_prefix))
}

/// Forwards requests for the login URL or the current `endPoint`, and answers all others with 503.
async fn strip_path_prefix(State(service): State<Arc<Service>>, mut request: Request, next: Next) -> Response {
    let prefix = service.location.lock().path_prefix();
    if !prefix.is_empty() && request.uri().path() != LOGIN_PATH {
        let target = request.uri().path_and_query().and_then(|target| target.as_str().strip_prefix(&prefix));
        match target.filter(|target| target.starts_with('/')).and_then(|target| target.parse().ok()) {
            Some(uri) => *request.uri_mut() = uri,
            None => return build_gateway_error(503),
        }
    }
    next.run(request).await
}
