//! The limit on refused logins, which protects every account from a lockout.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tieline_sandbox::ccb::Fault;
use tieline_sandbox::{PASSWORD, Server};
use tieline_shared::platform::Range;
use tieline_shared::runtime::pause;
use tieline_tests::harness::{TestHarness, login};

use crate::link_channels::{outage, told, town};

const MINUTE: Duration = Duration::from_mins(1);

/// Counts the requests that `server` receives from now on.
fn count_requests(server: &Server) -> Arc<AtomicUsize> {
    let request_count = Arc::new(AtomicUsize::new(0));
    let counter = request_count.clone();
    server.set_transport_faults(move || {
        counter.fetch_add(1, SeqCst);
        None
    });
    request_count
}

async fn queue_notices(harness: &TestHarness, notice_count: usize) {
    harness.nms.insert_all((1..=notice_count).map(outage)).unwrap();
    harness.run("nms-upload").await;
}

#[tokio::test]
async fn a_wrong_ccb_password_is_tried_three_times_in_an_hour_and_a_changed_one_immediately() {
    let mut harness = town();
    harness.set("ccb", "accounts_per_call = 1");
    harness.write("password.txt", "not-the-password");
    let request_count = count_requests(harness.ccb.server());
    queue_notices(&harness, 20).await;
    harness.settle().await;
    assert_eq!(request_count.load(SeqCst), 3);
    // Unlike `harness.write`, this keeps the functions and their cached secrets.
    std::fs::write(harness.folder().join("password.txt"), PASSWORD).unwrap();
    harness.settle_within(5 * MINUTE).await;
    assert_eq!(told(&harness).len(), 20);
}

#[tokio::test]
async fn a_password_changed_a_minute_early_works_within_minutes() {
    let harness = town();
    harness.ccb.set_persistent_fault(Fault::Status(401));
    let request_count = count_requests(harness.ccb.server());
    queue_notices(&harness, 1).await;
    harness.settle_within(MINUTE).await;
    assert_eq!(request_count.load(SeqCst), 1);
    harness.ccb.clear_faults();
    harness.settle_within(4 * MINUTE).await;
    assert_eq!(told(&harness).len(), 1);
}

#[tokio::test]
async fn resume_grants_one_more_responsys_login() {
    let mut harness = town();
    queue_notices(&harness, 1).await;
    harness.run("link-channels").await;
    harness.write("password.txt", "not-the-password");
    harness.settle_within(30 * MINUTE).await;
    assert_eq!(harness.responsys.counts().logins, 3);
    pause::resume(harness.platform(), "responsys-send").await.unwrap();
    harness.settle_within(10 * MINUTE).await;
    assert_eq!(harness.responsys.counts().logins, 4);
}

#[tokio::test]
async fn the_responsys_token_is_in_a_file_and_not_in_the_table() {
    let harness = town();
    queue_notices(&harness, 1).await;
    harness.settle().await;
    assert_eq!((told(&harness).len(), harness.files("keys/responsys/").await.len()), (1, 1));
    assert!(harness.platform().state.range(Range::of("responsys-token")).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_database_that_refuses_the_password_gets_two_attempts_in_ten_minutes() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://{}/nms?sslmode=disable", listener.local_addr().unwrap());
    let login_count = Arc::new(AtomicUsize::new(0));
    let counter = login_count.clone();
    // Answers each PostgreSQL startup message with the error 28P01, `invalid_password`.
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            counter.fetch_add(1, SeqCst);
            assert!(socket.read(&mut [0; 1024]).unwrap() > 0);
            socket.write_all(b"E\0\0\0\x1cSFATAL\0C28P01\0Mrefused\0\0").unwrap();
        }
    });
    let mut harness = town();
    harness.edit_settings("\"sqlite:nms.db\"", &format!("\"{url}\"\n{}", login()));
    for _ in 0..20 {
        assert!(harness.run("nms-upload").await.error.is_some());
        harness.platform().clock.advance(MINUTE / 2);
    }
    assert_eq!(login_count.load(SeqCst), 2);
}
