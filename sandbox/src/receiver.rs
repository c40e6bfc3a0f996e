//! A downstream system that takes any HTTP request and records it.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use parking_lot::Mutex;

use crate::server::{get_header, to_status_code};
use crate::{Options, Server};

/// The receiver.
pub struct Receiver {
    server: Server,
    state: Arc<Mutex<ReceiverState>>,
}

/// One request that was accepted.
#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    /// Such as `POST`.
    pub method: String,
    /// The URL's path.
    pub path: String,
    /// The `Idempotency-Key`.
    pub key: String,
    /// The body.
    pub body: String,
}

#[derive(Default)]
struct ReceiverState {
    accepted: Vec<ReceivedRequest>,
    rejection: Option<(String, u16, String)>,
}

impl Receiver {
    /// Starts a receiver that accepts everything.
    pub fn start(options: Options) -> io::Result<Self> {
        let state = Arc::<Mutex<ReceiverState>>::default();
        let server = Server::start(&options, |_| Router::new().fallback(handle_request).with_state(state.clone()))?;
        Ok(Self { server, state })
    }

    /// The server, for its address and for downtime.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Answers with `status` to every body that holds `text`.
    pub fn refuse(&self, text: &str, status: u16) {
        self.refuse_with_body(text, status, "");
    }

    /// Like [`Receiver::refuse`], with `reply` as the body of the response.
    pub fn refuse_with_body(&self, text: &str, status: u16, reply: &str) {
        self.state.lock().rejection = Some((text.into(), status, reply.into()));
    }

    /// Stops rejecting requests.
    pub fn accept_all(&self) {
        self.state.lock().rejection = None;
    }

    /// What it has accepted, in order, with any repeats.
    pub fn accepted(&self) -> Vec<ReceivedRequest> {
        self.state.lock().accepted.clone()
    }
}

async fn handle_request(
    State(state): State<Arc<Mutex<ReceiverState>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let mut state = state.lock();
    if let Some((_, status, reply)) = state.rejection.as_ref().filter(|(text, ..)| body.contains(text)) {
        return (to_status_code(*status), reply.clone());
    }
    let key = get_header(&headers, HeaderName::from_static("idempotency-key")).into();
    state.accepted.push(ReceivedRequest { method: method.to_string(), path: uri.path().into(), key, body });
    (StatusCode::NO_CONTENT, String::new())
}
