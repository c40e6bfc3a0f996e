//! Opens TCP connections for non-HTTP clients, directly or through the proxy.

use std::io;

use secrecy::ExposeSecret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::runtime::settings::{Protocol, ProxyRoute};
use crate::runtime::{Result, Run};

const MAX_RESPONSE_HEAD_BYTES: usize = 16 << 10;

/// The route to one host. The default connects directly.
#[derive(Clone, Default)]
pub struct Dialer(Option<ProxyRoute>);

impl Dialer {
    /// Selects the route that `[proxy]` gives for `protocol` and `host`.
    pub async fn new(run: &Run, protocol: Protocol, host: &str) -> Result<Self> {
        let Some(proxy) = &run.global_settings().proxy else { return Ok(Self(None)) };
        Ok(Self(proxy.get_route(run, protocol).await?.filter(|route| route.applies_to(host))))
    }

    /// Connects with `TCP_NODELAY`. The caller sets the timeout.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let Some(route) = &self.0 else { return connect_directly(host, port).await };
        let add_context = |error: io::Error| io::Error::new(error.kind(), format!("the proxy failed: {error}"));
        open_tunnel(route, host, port).await.map_err(add_context)
    }
}

async fn connect_directly(host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
    socket.set_nodelay(true).map(|()| socket)
}

async fn open_tunnel(route: &ProxyRoute, host: &str, port: u16) -> io::Result<TcpStream> {
    let mut socket = connect_directly(route.url.host_str().unwrap_or_default(), route.url.port().unwrap_or(80)).await?;
    let host = host.trim_matches(['[', ']']);
    let target = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let authorization =
        route.authorization.as_ref().map(|it| format!("Proxy-Authorization: {}\r\n", it.expose_secret()));
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", authorization.unwrap_or_default());
    socket.write_all(request.as_bytes()).await?;
    // Read single bytes, because an SSH server's banner can follow in the same segment.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if head.len() == MAX_RESPONSE_HEAD_BYTES {
            return Err(io::Error::other(format!("its response head exceeds {MAX_RESPONSE_HEAD_BYTES} bytes")));
        }
        head.push(socket.read_u8().await?);
    }
    match String::from_utf8_lossy(&head).split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200..300) => Ok(socket),
        Some(status) => Err(io::Error::other(format!("it answered CONNECT {target} with status {status}"))),
        None => Err(io::Error::other("its response is not HTTP")),
    }
}
