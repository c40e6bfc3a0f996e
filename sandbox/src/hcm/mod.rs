//! Oracle HCM's Atom feeds and `workers`, with the real defaults: ten entries a page, newest first, an exclusive
//! lower bound, and future entries hidden.

mod auth;
mod feed;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

pub use auth::{SigningKey, TOKEN_PATH};
use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
pub use feed::{Entry, Quirks};
use parking_lot::Mutex;
use serde_json::Value;

use crate::hcm_extracts::Extracts;
use crate::{Options, Server};

/// One pod.
pub struct Hcm {
    /// The extract services, on the same port.
    pub extracts: Extracts,
    server: Server,
    pod: SharedPod,
}

type SharedPod = Arc<Mutex<Pod>>;
type Parameters = Query<BTreeMap<String, String>>;

struct Pod {
    options: Options,
    feeds: BTreeMap<String, feed::Feed>,
    workers: BTreeMap<String, Value>,
    quirks: Quirks,
    auth: auth::AuthState,
    requests: Vec<String>,
}

impl Hcm {
    /// Starts a pod without feeds.
    pub fn start(options: Options) -> io::Result<Self> {
        let (feeds, workers, quirks, auth, requests) = Default::default();
        let pod = Arc::new(Mutex::new(Pod { options: options.clone(), feeds, workers, quirks, auth, requests }));
        let extracts = Extracts::new(options.clone());
        let server = Server::start(&options, |_| build_router(&pod).merge(extracts.build_routes()))?;
        Ok(Self { extracts, server, pod })
    }

    /// The pod's address.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The server, for downtime and latency.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Adds entries to the feed at `workspace/collection`, which exists from then on.
    pub fn publish(&self, path: &str, entries: impl IntoIterator<Item = Entry>) {
        self.pod.lock().feeds.entry(path.into()).or_default().extend(entries);
    }

    /// Sets what `workers` and `emps` hold for a person.
    pub fn set_worker(&self, person_id: &str, worker: Value) {
        self.pod.lock().workers.insert(person_id.into(), worker);
    }

    /// Sets the pod's deviations from the documented behaviour.
    pub fn set_quirks(&self, quirks: Quirks) {
        self.pod.lock().quirks = quirks;
    }

    /// Makes a key whose tokens the pod accepts. From then on it refuses Basic credentials.
    pub fn trust_new_key(&self, issuer: &str) -> io::Result<SigningKey> {
        self.pod.lock().auth.generate_key(issuer).map_err(|_| io::Error::other("cannot make an RSA key"))
    }

    /// The path and query of each request for a feed or a worker.
    pub fn requests(&self) -> Vec<String> {
        self.pod.lock().requests.clone()
    }
}

fn build_router(pod: &SharedPod) -> Router {
    Router::new()
        .route("/hcmRestApi/atomservlet/{workspace}/{collection}", get(feed::serve_feed))
        .route("/hcmRestApi/resources/11.13.18.05/workers", get(get_workers))
        .route("/hcmRestApi/resources/11.13.18.05/emps", get(get_workers))
        .route_layer(middleware::from_fn_with_state(pod.clone(), authorize_request))
        .route(TOKEN_PATH, post(auth::issue_token))
        .with_state(pod.clone())
}

async fn authorize_request(State(pod): State<SharedPod>, request: Request, next: Next) -> Response {
    {
        let mut pod = pod.lock();
        if !pod.options.count_only {
            pod.requests.push(request.uri().to_string());
        }
        if pod.quirks.in_maintenance {
            return Html("<html><body><h1>Scheduled maintenance</h1></body></html>").into_response();
        }
        if !pod.auth.is_authorized(&pod.options, request.headers()) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
    }
    next.run(request).await
}

async fn get_workers(State(pod): State<SharedPod>, Query(query): Parameters) -> Response {
    let Some(person) = query.get("q").and_then(|q| q.strip_prefix("PersonId=")) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let items = Vec::from_iter(pod.lock().workers.get(person).cloned());
    format!("{:#}", serde_json::json!({ "count": items.len(), "items": items, "hasMore": false })).into_response()
}
