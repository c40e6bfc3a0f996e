//! Copies of any length in flat memory.

use std::io;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use tieline_shared::runtime::Run;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::error::{TransferError, TransferResult};

const BUFFER_BYTES: usize = 256 << 10;

/// A copy that is cut off after this long may never fit into a run, so somebody has to hear of it.
const SLOW_TRANSFER_THRESHOLD: Duration = Duration::from_mins(5);

/// What went through a copy.
#[derive(PartialEq, Eq)]
pub struct Content {
    pub size: u64,
    pub digest: String,
}

/// Copies until the source ends or the run does. Each end comes with the meaning of its errors.
pub async fn copy(
    run: &Run,
    subject: &str,
    (mut from, unreadable): (impl AsyncRead + Unpin, impl Fn(io::Error) -> TransferError),
    (mut to, unwritable): (impl AsyncWrite + Unpin, impl Fn(io::Error) -> TransferError),
) -> TransferResult<Content> {
    let (mut buffer, mut hash, mut size) = (vec![0; BUFFER_BYTES], Context::new(&SHA256), 0);
    let slow_after = run.now() + SLOW_TRANSFER_THRESHOLD;
    while !run.should_stop() {
        let length = from.read(&mut buffer).await.map_err(&unreadable)?;
        if length == 0 {
            to.flush().await.map_err(&unwritable)?;
            return Ok(Content { size, digest: hex::encode(hash.finish()) });
        }
        hash.update(&buffer[..length]);
        size += length as u64;
        to.write_all(&buffer[..length]).await.map_err(&unwritable)?;
    }
    Err(match run.now() > slow_after {
        true => {
            TransferError::Remote(format!("the run ended after {size} bytes of {subject:?}; the next starts it again"))
        }
        false => TransferError::Stopped,
    })
}

/// The content of one of our own files.
pub async fn hash_file(run: &Run, key: &str, file: std::fs::File) -> TransferResult<Content> {
    copy(run, key, (tokio::fs::File::from_std(file), TransferError::disk), (tokio::io::sink(), TransferError::disk))
        .await
}
