//! The HTTP listener of `up`, with slow and idle clients, and during a password rotation.

use std::time::Duration;

use serde_json::Value;
use tieline_sandbox::{PASSWORD, USER};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::test_directory::{Running, Site, assert_says, storm};

/// Shorter than each of the listener's timeouts.
const PROMPT_REPLY_TIMEOUT: Duration = Duration::from_secs(8);

/// Starts `up`, and returns it with its address.
async fn start(site: &Site) -> (Running, String) {
    let mut up = site.folder.start("up");
    let listening: Value = serde_json::from_str(&up.line_with("listening").await).unwrap();
    (up, listening["address"].as_str().unwrap().into())
}

fn build_post(address: &str, password: &str) -> reqwest::RequestBuilder {
    let client = reqwest::Client::builder().no_proxy().timeout(PROMPT_REPLY_TIMEOUT).build().unwrap();
    let bill = storm(0).with_bills(1).bills().next().unwrap().json();
    client.post(format!("http://{address}/ccb-upload")).basic_auth(USER, Some(password)).body(bill)
}

async fn post_bill(address: &str, password: &str) -> u16 {
    build_post(address, password).send().await.unwrap().status().as_u16()
}

/// Sends the head of a post that announces 1 GB, and one byte of its body.
async fn start_stalled_post(address: &str, password: &str) -> TcpStream {
    let request = build_post(address, password).build().unwrap();
    let authorization = request.headers()["authorization"].to_str().unwrap();
    let head = format!("POST /ccb-upload HTTP/1.1\r\nAuthorization: {authorization}\r\nContent-Length: 1000000000");
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(format!("{head}\r\n\r\n{{").as_bytes()).await.unwrap();
    socket
}

async fn read_until_closed(mut socket: TcpStream, limit: Duration) -> String {
    let mut reply = String::new();
    timeout(limit, socket.read_to_string(&mut reply)).await.expect("the connection is still open").unwrap();
    reply
}

#[tokio::test]
async fn a_post_without_valid_credentials_is_refused_before_its_body() {
    let site = Site::before(storm(0));
    let (_up, address) = start(&site).await;
    let socket = start_stalled_post(&address, "marigold").await;
    assert_says(&read_until_closed(socket, PROMPT_REPLY_TIMEOUT).await, "401 Unauthorized");
    // A client that sends its whole body first must still receive the refusal.
    assert_eq!(build_post(&address, "marigold").body(vec![b' '; 4 << 20]).send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn idle_connections_are_capped_and_stalled_ones_time_out() {
    let site = Site::before(storm(0));
    let (_up, address) = start(&site).await;
    let stalled_post = start_stalled_post(&address, PASSWORD).await;
    assert_eq!(post_bill(&address, PASSWORD).await, 200);
    let mut idle_sockets = Vec::new();
    for _ in 0..400 {
        idle_sockets.push(TcpStream::connect(&address).await.unwrap());
    }
    assert_eq!(post_bill(&address, PASSWORD).await, 200);
    assert_eq!(read_until_closed(idle_sockets.remove(0), Duration::from_secs(1)).await, "");

    assert_eq!(read_until_closed(idle_sockets.pop().unwrap(), PROMPT_REPLY_TIMEOUT * 3).await, "");
    assert_says(&read_until_closed(stalled_post, PROMPT_REPLY_TIMEOUT * 3).await, "503 Service Unavailable");
}

#[tokio::test]
async fn two_passwords_are_valid_during_a_rotation() {
    let site = Site::before(storm(0));
    site.folder.write("next.txt", "marigold");
    site.folder.edit("tieline.toml", "[http]", "[http]\nalternate_password = 'file:next.txt'");
    let (mut up, address) = start(&site).await;
    let post_with_each_password = async || {
        [post_bill(&address, PASSWORD).await, post_bill(&address, "marigold").await, post_bill(&address, "").await]
    };
    assert_eq!(post_with_each_password().await, [200, 200, 401]);

    site.folder.edit("tieline.toml", "password.txt", "next.txt");
    up.line_with("settings reloaded").await;
    assert_eq!(post_with_each_password().await, [401, 200, 401]);
}
