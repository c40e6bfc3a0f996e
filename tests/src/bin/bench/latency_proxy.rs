//! Latency for real servers, which cannot add any themselves.

use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

/// Returns a port that forwards to `port` on loopback, with a round trip of `latency` and no limit on bandwidth.
pub async fn start_proxy(port: u16, latency: Duration) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let proxy_port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await
            && let Ok(server) = TcpStream::connect(("127.0.0.1", port)).await
            && client.set_nodelay(true).and(server.set_nodelay(true)).is_ok()
        {
            let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
            tokio::spawn(forward_with_delay(from_client, to_server, latency / 2));
            tokio::spawn(forward_with_delay(from_server, to_client, latency / 2));
        }
    });
    Ok(proxy_port)
}

async fn forward_with_delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (send, mut in_transit) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer).await
            && send.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    while let Some((due, bytes)) = in_transit.recv().await {
        tokio::time::sleep_until(due).await;
        if to.write_all(&bytes).await.is_err() {
            return;
        }
    }
}
