//! Runs a file's reader on a thread, a few batches ahead of the consumer.

use std::fs::File;
use std::io::Seek;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::Row;
use super::progress::Ranges;
use crate::formats::Malformed;
use crate::platform;
use crate::runtime::Result;

/// Receives a reader's records.
pub trait Sink<T> {
    /// Accepts the next record, calling `record` only if it is needed. Returns `false` to stop the reader.
    fn push(&mut self, line: u64, record: &mut dyn FnMut() -> T) -> bool;
}

/// Reads a file's records into a sink.
pub type Reader<T> = Arc<dyn Fn(File, &mut dyn Sink<T>) -> Result<(), Malformed> + Send + Sync>;

/// One streaming read of a file.
pub(super) struct BatchReader<T> {
    batches: mpsc::Receiver<Vec<Row<T>>>,
    result: oneshot::Receiver<Result<u64, Malformed>>,
}

struct Batcher<T> {
    file: Arc<str>,
    /// The row numbers to skip. With `None`, rows are only counted.
    unwanted: Option<Ranges>,
    size: usize,
    seen: u64,
    batch: Vec<Row<T>>,
    batches: mpsc::Sender<Vec<Row<T>>>,
}

impl<T> Batcher<T> {
    fn flush(&mut self) -> bool {
        self.batch.is_empty() || self.batches.blocking_send(std::mem::take(&mut self.batch)).is_ok()
    }
}

impl<T> Sink<T> for Batcher<T> {
    fn push(&mut self, line: u64, record: &mut dyn FnMut() -> T) -> bool {
        if self.unwanted.as_ref().is_some_and(|unwanted| !unwanted.contains(self.seen)) {
            self.batch.push(Row { file: self.file.clone(), number: self.seen, line, record: record() });
        }
        self.seen += 1;
        if self.batch.len() < self.size { !self.batches.is_closed() } else { self.flush() }
    }
}

impl<T: Send + 'static> BatchReader<T> {
    /// Reads `file` from the start, skipping the `unwanted` rows. With `None`, rows are only counted.
    pub fn start(file: &File, id: &str, reader: Reader<T>, size: usize, unwanted: Option<Ranges>) -> Result<Self> {
        let file = file.try_clone().and_then(|mut file| file.rewind().map(|()| file));
        let file = file.map_err(|error| platform::Error::failed("rewind the input file", error))?;
        let (sender, batches) = mpsc::channel(1);
        let mut batcher = Batcher { file: id.into(), unwanted, size, seen: 0, batch: Vec::new(), batches: sender };
        let (report, result) = oneshot::channel();
        // Use a dedicated thread: a large file would starve the platform of the runtime's few blocking threads.
        std::thread::spawn(move || {
            let read = reader(file, &mut batcher).map(|()| batcher.flush());
            let _ = report.send(read.map(|_| batcher.seen));
        });
        Ok(Self { batches, result })
    }

    pub async fn next(&mut self) -> Option<Vec<Row<T>>> {
        self.batches.recv().await
    }

    /// Stops the reader and returns the number of rows read.
    pub async fn end(self) -> Result<u64, Malformed> {
        drop(self.batches);
        self.result.await.unwrap_or_else(|_| Err(Malformed::new("the file reader thread panicked")))
    }
}
