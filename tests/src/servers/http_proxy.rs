use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use tieline_sandbox::{PASSWORD, USER};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// An HTTP proxy that requires the sandbox's credentials, and tunnels only to ports of 127.0.0.1.
pub struct HttpProxy {
    /// Its URL.
    pub url: String,
    tunneled_ports: Arc<Mutex<Vec<u16>>>,
    _tasks: JoinSet<()>,
}

impl HttpProxy {
    /// Starts it on the current runtime.
    pub async fn start() -> Result<Self> {
        let (listener, mut tasks) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, JoinSet::new());
        let (url, tunneled_ports) = (format!("http://{}", listener.local_addr()?), Arc::<Mutex<Vec<u16>>>::default());
        let ports = tunneled_ports.clone();
        tasks.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve_tunnel(client, ports.clone()));
            }
        });
        Ok(Self { url, tunneled_ports, _tasks: tasks })
    }

    /// Returns the target port of each tunnel that was opened since the last call.
    pub fn take_tunneled_ports(&self) -> Vec<u16> {
        std::mem::take(&mut self.tunneled_ports.lock())
    }
}

async fn serve_tunnel(client: TcpStream, tunneled_ports: Arc<Mutex<Vec<u16>>>) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}
    let target = head.strip_prefix("CONNECT 127.0.0.1:").and_then(|rest| rest.split_once(' '));
    let port: u16 = target.context("expected CONNECT to 127.0.0.1")?.0.parse()?;
    if !head.contains(&format!(": Basic {}\r\n", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")))) {
        return Ok(client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await?);
    }
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    tunneled_ports.lock().push(port);
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
}
