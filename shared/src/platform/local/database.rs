//! Async access to SQLite: one thread group-commits all queued writes, and reads use a separate connection.

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use super::schema;
use super::sweep::Sweeper;
use crate::platform::{Cause, Clock, Error, Result, blocking};

/// Bounds both the size of a transaction and the memory of the queued writes.
const MAX_QUEUED_WRITES: usize = 1024;

/// The error of a failed group commit, shared by all callers in the group.
type Failure = Arc<rusqlite::Error>;

/// A write that runs inside the transaction. Its caller receives the result after the commit.
type Work = Box<dyn FnOnce(&Connection) -> rusqlite::Result<()> + Send>;

struct Job {
    work: Work,
    committed: oneshot::Sender<std::result::Result<(), Failure>>,
}

pub struct Database {
    reader: Arc<Mutex<Connection>>,
    jobs: mpsc::Sender<Job>,
    // Must be dropped after `jobs`, because closing that channel ends the thread.
    _writer: JoinOnDrop,
}

impl Database {
    pub fn on_disk(path: &Path, clock: Clock) -> std::result::Result<Self, Cause> {
        let writer = Arc::new(Mutex::new(schema::open_writer(path)?));
        Self::start(writer, Arc::new(Mutex::new(schema::open_reader(path)?)), clock)
    }

    pub fn in_memory(clock: Clock) -> std::result::Result<Self, Cause> {
        let only = Arc::new(Mutex::new(schema::open_in_memory()?));
        Self::start(only.clone(), only, clock)
    }

    fn start(
        writer: Arc<Mutex<Connection>>,
        reader: Arc<Mutex<Connection>>,
        clock: Clock,
    ) -> std::result::Result<Self, Cause> {
        let (jobs, waiting) = mpsc::channel(MAX_QUEUED_WRITES);
        let sweeper = Sweeper::new(&writer.lock(), clock)?;
        let thread = std::thread::Builder::new()
            .name("state-writer".into())
            .spawn(move || run_writer_loop(&writer, waiting, sweeper))?;
        Ok(Self { reader, jobs, _writer: JoinOnDrop(Some(thread)) })
    }

    /// Runs `work` on one snapshot, which includes every write that has returned.
    pub async fn read<T: Send + 'static>(
        &self,
        action: &str,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let reader = self.reader.clone();
        blocking(action.into(), move || work(&*reader.lock().transaction()?)).await
    }

    /// Runs `work` in a transaction shared with other callers, and returns once it is durable. Any error rolls back and
    /// fails the whole group, so `work` must fail only on a database error.
    pub async fn write<T: Send + 'static>(
        &self,
        action: &str,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (deliver, result) = oneshot::channel();
        let (committed, commit) = oneshot::channel();
        let work = Box::new(move |connection: &Connection| work(connection).map(|value| drop(deliver.send(value))));
        let stopped = || Error::failed(action, "the database's writer has stopped");
        self.jobs.send(Job { work, committed }).await.map_err(|_| stopped())?;
        commit.await.map_err(|_| stopped())?.map_err(|failure| Error::failed(action, failure))?;
        result.await.map_err(|_| stopped())
    }
}

fn run_writer_loop(connection: &Mutex<Connection>, mut waiting: mpsc::Receiver<Job>, mut sweeper: Sweeper) {
    let mut group = Vec::new();
    while waiting.blocking_recv_many(&mut group, MAX_QUEUED_WRITES) > 0 {
        let (works, callers): (Vec<_>, Vec<_>) = group.drain(..).map(|job| (job.work, job.committed)).unzip();
        let commit = || {
            let mut connection = connection.lock();
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            works.into_iter().try_for_each(|work| work(&transaction))?;
            sweeper.sweep_expired_items(&transaction)?;
            transaction.commit()
        };
        let outcome = commit().map_err(Arc::new);
        for caller in callers {
            // The send fails only if the caller was cancelled.
            let _ = caller.send(outcome.clone());
        }
    }
}

/// Joins the writer thread on drop. Closing its connection checkpoints the WAL into the database file.
struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
