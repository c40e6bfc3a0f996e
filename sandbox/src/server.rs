//! The loopback HTTP server under each fake: latency, downtime and dropped connections.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::to_bytes,
    extract::{ConnectInfo, DefaultBodyLimit, Request, State, connect_info::Connected},
    http::{HeaderMap, HeaderName, StatusCode, header::CONTENT_TYPE},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    serve::{IncomingStream, Listener},
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::oneshot,
};

use crate::Options;

/// Beyond this the Responsys gateway drops the connection without an error document.
const MAX_BODY_BYTES: usize = 10 * 1024 * 1024;
const BACKLOG: u32 = 1024;
const REBIND_TIMEOUT: Duration = Duration::from_secs(5);
const REBIND_INTERVAL: Duration = Duration::from_millis(5);

/// A server's outage mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutageMode {
    /// Open connections are closed and new ones refused.
    ConnectionRefused,
    /// Every call gets 503 and has no effect.
    Unavailable,
}

/// A transport fault for one call to any server.
#[derive(Clone, Copy, Debug)]
pub enum TransportFault {
    /// It has no effect, and gets this status.
    Refuse(u16),
    /// It has no effect, and gets 429 with a `Retry-After` of this many seconds.
    Throttle(u32),
    /// It has no effect, and the connection closes.
    CloseBeforeEffect,
    /// It takes effect, and the connection closes.
    LoseReply,
    /// It takes effect, and no response is ever sent.
    HangAfterEffect,
    /// It takes effect after this much real time, so that later calls can overtake it.
    Delay(Duration),
}

/// A running server, which stops when dropped.
///
/// It has a thread and runtime of its own, so it keeps answering while its owner blocks or pauses tokio's clock.
pub struct Server {
    address: SocketAddr,
    router: Router,
    state: Arc<Mutex<ServerState>>,
    port: Mutex<PortState>,
}

#[derive(Default)]
struct ServerState {
    latency: Duration,
    unavailable: bool,
    choose_fault: Option<Box<dyn Fn() -> Option<TransportFault> + Send>>,
    in_flight: usize,
    peak_in_flight: usize,
}

#[derive(Default)]
struct PortState {
    worker: Option<Worker>,
    /// Bound but not listening: connections are refused, and no other socket gets the port.
    reserved: Option<TcpSocket>,
}

impl Server {
    /// Starts serving the routes, which are given the server's own URL.
    pub(crate) fn start(options: &Options, routes: impl FnOnce(String) -> Router) -> io::Result<Self> {
        let socket = bind((Ipv4Addr::LOCALHOST, options.port).into())?;
        let address = socket.local_addr()?;
        let state = Arc::new(Mutex::new(ServerState { latency: options.latency, ..ServerState::default() }));
        let router = routes(format!("http://{address}"))
            .layer(middleware::from_fn_with_state(state.clone(), apply_faults))
            .layer(DefaultBodyLimit::disable());
        let port = Mutex::new(PortState { worker: Some(Worker::start(socket, router.clone())?), reserved: None });
        Ok(Self { address, router, state, port })
    }

    /// The scheme, host and port, with no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The port, which stays the same across downtime.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Adds this much real time to every later call.
    pub fn set_latency(&self, latency: Duration) {
        self.state.lock().latency = latency;
    }

    /// Calls `choose_fault` for every later request.
    pub fn set_transport_faults(&self, choose_fault: impl Fn() -> Option<TransportFault> + Send + 'static) {
        self.state.lock().choose_fault = Some(Box::new(choose_fault));
    }

    /// The calls that have arrived and have yet to take effect.
    pub fn in_flight(&self) -> usize {
        self.state.lock().in_flight
    }

    /// The most calls that were ever being served at once.
    pub fn peak_in_flight(&self) -> usize {
        self.state.lock().peak_in_flight
    }

    /// Takes the server down until [`Self::end_outage`]. Its tokens, data and call log are kept.
    pub fn start_outage(&self, mode: OutageMode) -> io::Result<()> {
        self.state.lock().unavailable = mode == OutageMode::Unavailable;
        match mode {
            OutageMode::Unavailable => self.listen(),
            OutageMode::ConnectionRefused => self.stop_listening(),
        }
    }

    /// Serves again, on the same port.
    pub fn end_outage(&self) -> io::Result<()> {
        self.state.lock().unavailable = false;
        self.listen()
    }

    fn listen(&self) -> io::Result<()> {
        let mut port = self.port.lock();
        if port.worker.is_none() {
            let socket = port.reserved.take().map_or_else(|| rebind(self.address), Ok)?;
            port.worker = Some(Worker::start(socket, self.router.clone())?);
        }
        Ok(())
    }

    fn stop_listening(&self) -> io::Result<()> {
        let mut port = self.port.lock();
        if let Some(worker) = port.worker.take() {
            drop(worker);
            self.state.lock().in_flight = 0;
            port.reserved = Some(rebind(self.address)?);
        }
        Ok(())
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Binds a port that was just closed. A child that another thread is starting holds the old listener until its `exec`.
fn rebind(address: SocketAddr) -> io::Result<TcpSocket> {
    let deadline = Instant::now() + REBIND_TIMEOUT;
    loop {
        match bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(REBIND_INTERVAL)
            }
            outcome => return outcome,
        }
    }
}

/// The serving thread. Dropping it drops its runtime, and with that the listener and every connection.
struct Worker(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Worker {
    fn start(socket: TcpSocket, router: Router) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listening = {
            let _context = runtime.enter();
            socket.listen(BACKLOG)
        };
        let listener = match listening {
            Ok(listener) => listener,
            Err(error) => {
                // A plain drop panics when the caller is async.
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let service = router.into_make_service_with_connect_info::<Connection>();
        runtime.spawn(axum::serve(Acceptor(listener), service).into_future());
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("sandbox".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// A second handle on a caller's socket, for closing it without a response.
#[derive(Clone, Debug)]
pub(crate) struct Connection(Arc<std::net::TcpStream>);

impl Connection {
    /// Closes the socket. The response is only for the handler to return: it is never sent.
    pub fn close(&self) -> Response {
        // A failure means that the client closed the socket first.
        let _ = self.0.shutdown(Shutdown::Both);
        StatusCode::BAD_GATEWAY.into_response()
    }

    /// Makes the server drop the connection, and makes that send RST instead of FIN.
    fn reset(&self) -> io::Result<()> {
        TcpSocket::from_std_stream(self.0.try_clone()?).set_zero_linger()?;
        self.0.shutdown(Shutdown::Read)
    }
}

/// A response extension by which a handler tells the server not to send the response.
#[derive(Clone, Copy)]
pub(crate) enum ConnectionFault {
    Reset,
    Hang,
}

impl Connected<IncomingStream<'_, Acceptor>> for Connection {
    fn connect_info(stream: IncomingStream<'_, Acceptor>) -> Self {
        stream.remote_addr().clone()
    }
}

struct Acceptor(TcpListener);

impl Listener for Acceptor {
    type Io = TcpStream;
    type Addr = Connection;

    async fn accept(&mut self) -> (TcpStream, Connection) {
        loop {
            let (stream, _) = Listener::accept(&mut self.0).await;
            if let Ok(accepted) = duplicate_socket(stream) {
                return accepted;
            }
        }
    }

    fn local_addr(&self) -> io::Result<Connection> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn duplicate_socket(stream: TcpStream) -> io::Result<(TcpStream, Connection)> {
    stream.set_nodelay(true)?;
    let stream = stream.into_std()?;
    let connection = Connection(Arc::new(stream.try_clone()?));
    Ok((TcpStream::from_std(stream)?, connection))
}

async fn apply_faults(
    State(state): State<Arc<Mutex<ServerState>>>,
    ConnectInfo(connection): ConnectInfo<Connection>,
    request: Request,
    next: Next,
) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, MAX_BODY_BYTES).await else { return connection.close() };
    // A task of its own, because a real server finishes a call whose caller has timed out or died.
    let call = tokio::spawn(async move {
        let (latency, fault) = {
            let mut state = state.lock();
            state.in_flight += 1;
            state.peak_in_flight = state.peak_in_flight.max(state.in_flight);
            let fault =
                state.unavailable.then_some(TransportFault::Refuse(503)).or_else(|| state.choose_fault.as_ref()?());
            (if let Some(TransportFault::Delay(delay)) = fault { delay } else { state.latency }, fault)
        };
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        let response = match fault {
            Some(TransportFault::Refuse(status)) => {
                Some((to_status_code(status), to_status_code(status).to_string()).into_response())
            }
            Some(TransportFault::Throttle(seconds)) => {
                Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response())
            }
            Some(TransportFault::CloseBeforeEffect) => None,
            _ => Some(next.run(Request::from_parts(head, body.into())).await),
        };
        state.lock().in_flight -= 1;
        (response, fault)
    });
    match call.await {
        Ok((_, Some(TransportFault::HangAfterEffect))) => std::future::pending().await,
        Ok((Some(response), fault)) if !matches!(fault, Some(TransportFault::LoseReply)) => {
            match response.extensions().get().copied() {
                None => response,
                Some(ConnectionFault::Reset) if connection.reset().is_err() => connection.close(),
                Some(ConnectionFault::Reset | ConnectionFault::Hang) => std::future::pending().await,
            }
        }
        _ => connection.close(),
    }
}

/// A header's text, or an empty string if it is absent.
pub(crate) fn get_header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Whether the request says that its body is JSON.
pub(crate) fn declares_json(headers: &HeaderMap) -> bool {
    get_header(headers, CONTENT_TYPE).starts_with("application/json")
}

/// The status for a number that a test chose.
pub(crate) fn to_status_code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rebind_retries_until_the_old_listener_is_closed() {
        let old_listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = old_listener.local_addr().unwrap();
        assert_eq!(bind(address).unwrap_err().kind(), io::ErrorKind::AddrInUse);
        thread::spawn(move || {
            thread::sleep(REBIND_INTERVAL * 10);
            drop(old_listener);
        });
        assert_eq!(rebind(address).unwrap().local_addr().unwrap(), address);
    }
}
