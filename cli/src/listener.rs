//! The local HTTP server, in the role that API Gateway has on AWS.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{Method, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use futures::TryStreamExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tieline_shared::runtime::http_entry::{MAX_BODY_BYTES, Reply, Request};
use tieline_shared::runtime::{RunHandle, Trigger};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::site::Site;
use crate::thread::Thread;

/// Well below the usual limit of 1,024 file descriptors, which the flows share.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long a connection may take to send a request's head, including idle time.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a body may stall, and how long it may take in total.
const BODY_READ_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_mins(2);
/// How long input is discarded after the last response. Closing with unread input would reset the connection.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

struct Router {
    sites: watch::Receiver<Site>,
    /// A thread for each HTTP function, so that none delays the listener or another function.
    threads: BTreeMap<&'static str, Thread>,
}

struct Connection {
    task: JoinHandle<()>,
    /// Whether an authorized request is in progress.
    is_busy: Arc<AtomicBool>,
}

/// Serves `/<function>` until dropped. At `MAX_CONNECTIONS`, a new connection evicts the oldest that is not busy.
pub async fn serve(listener: TcpListener, sites: watch::Receiver<Site>) -> std::io::Result<()> {
    let names = crate::FUNCTIONS.iter().filter(|spec| spec.has_http_trigger).map(|spec| spec.name);
    let threads = names.map(|name| Ok((name, Thread::start(name)?))).collect::<std::io::Result<_>>()?;
    let (router, mut connections) = (Arc::new(Router { sites, threads }), VecDeque::<Connection>::new());
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                tracing::warn!(target: "tieline", %error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            let index = connections.iter().position(|connection| !connection.is_busy.load(Ordering::SeqCst));
            let Some(evicted) = index.and_then(|index| connections.remove(index)) else { continue };
            evicted.task.abort();
            let _ = evicted.task.await;
        }
        let is_busy = Arc::<AtomicBool>::default();
        let task = tokio::spawn(serve_connection(socket, router.clone(), is_busy.clone()));
        connections.push_back(Connection { task, is_busy });
    }
}

async fn serve_connection(mut socket: TcpStream, router: Arc<Router>, is_busy: Arc<AtomicBool>) {
    let _ = socket.set_nodelay(true);
    let service = service_fn(move |request| {
        let (router, is_busy) = (router.clone(), is_busy.clone());
        async move {
            let reply = router.answer(request, &is_busy).await;
            is_busy.store(false, Ordering::SeqCst);
            let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            Ok::<_, Infallible>((status, AppendHeaders(reply.headers()), Body::from(reply.body)).into_response())
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    if builder.serve_connection(TokioIo::new(&mut socket), service).await.is_ok() {
        let _ = timeout(LINGER_TIMEOUT, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
    }
}

impl Router {
    /// Reads the body only of a POST that passes the entry checks, and sets `is_busy` for it.
    async fn answer(&self, request: hyper::Request<Incoming>, is_busy: &AtomicBool) -> Reply {
        let (head, body) = request.into_parts();
        let name = head.uri.path().trim_matches('/');
        let entry = self.threads.get(name).and_then(|thread| {
            let site = self.sites.borrow();
            let function = site.functions.iter().find(|function| function.spec().name == name)?.clone();
            let invocations = [(); 2].map(|()| site.invocation(&RunHandle::default()));
            Some((thread, function, site.platform.clone(), invocations))
        });
        let Some((thread, function, platform, [check, invocation])) = entry else {
            let paths: Vec<String> = self.threads.keys().map(|name| format!("/{name}")).collect();
            return Reply::error(StatusCode::NOT_FOUND, format!("the paths are {}", paths.join(", ")));
        };
        let query = head.uri.query().unwrap_or_default().to_owned();
        let mut request = Request { method: head.method, query, headers: head.headers, ..Request::default() };
        if request.method == Method::POST {
            if let Some(refusal) = function.check_request_head(&platform, &request, check).await {
                return refusal;
            }
            is_busy.store(true, Ordering::SeqCst);
            match timeout(BODY_TIMEOUT, read_body(Body::new(body))).await {
                Ok(Some(body)) => request.body = body,
                _ => return build_unavailable_reply("its body did not arrive in time"),
            }
        }
        // A client's disconnect does not cancel this task.
        let trigger = Trigger::Http(Box::new(request));
        let invoked = thread.handle.spawn(async move { function.invoke(&platform, trigger, invocation).await });
        invoked
            .await
            .ok()
            .and_then(|report| report.reply)
            .unwrap_or_else(|| build_unavailable_reply("the function failed"))
    }
}

/// Returns `None` if `body` breaks or stalls. An oversized body is truncated but still over the limit, so the function
/// records its rejection. Up to 4 times `MAX_BODY_BYTES` is read, so that the client receives that response.
async fn read_body(body: Body) -> Option<Bytes> {
    let (mut chunks, mut bytes, mut byte_count) = (body.into_data_stream(), Vec::new(), 0);
    while byte_count <= MAX_BODY_BYTES * 4
        && let Some(chunk) = timeout(BODY_READ_TIMEOUT, chunks.try_next()).await.ok()?.ok()?
    {
        byte_count += chunk.len();
        if bytes.len() <= MAX_BODY_BYTES {
            bytes.extend_from_slice(&chunk);
        }
    }
    Some(bytes.into())
}

/// Uses 503, because Integration Broker retries no other status that fits.
fn build_unavailable_reply(cause: &str) -> Reply {
    Reply::error(StatusCode::SERVICE_UNAVAILABLE, format!("the request was not stored, because {cause}; send it again"))
}
