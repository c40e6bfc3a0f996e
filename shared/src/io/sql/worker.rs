//! Runs a blocking driver on a dedicated thread. On Tokio's blocking pool, a hung call would block process exit.
//!
//! A panic in the driver closes its connection, and reaches the caller as [`Error::Unavailable`].

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::placeholders::{Bound, bind};
use super::{CALL_TIMEOUT, Database, Dialect, Error, Param, Rows, run_with_timeout};

/// How long a drop waits for the connection to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// The shorter wait used while a call is running, since that call may never return.
const BUSY_CLOSE_TIMEOUT: Duration = Duration::from_millis(50);

/// A connection whose calls block.
pub trait Driver: 'static {
    const DIALECT: Dialect;

    /// Returns the error message for a panic while connecting.
    fn describe_connect_panic() -> String {
        "the driver panicked while connecting".into()
    }

    fn query(&self, statement: &Bound, max_bytes: usize) -> Result<Rows, Error>;

    fn execute(&self, statement: &Bound) -> Result<u64, Error>;
}

/// A call to run on the driver. Returns whether the connection is still usable.
type Job<D> = Box<dyn FnOnce(&D) -> bool + Send>;

pub struct Worker<D> {
    /// Dropped before `thread`, which tells the thread to close the connection.
    jobs: mpsc::Sender<Job<D>>,
    thread: Thread,
}

/// Waits briefly for the thread on drop. If the process exits before SQLite closes, the `-shm` file remains.
struct Thread {
    busy: Arc<AtomicBool>,
    /// Disconnects once the connection is closed. The mutex only makes it `Sync`.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Drop for Thread {
    fn drop(&mut self) {
        let wait = if self.busy.load(Ordering::SeqCst) { BUSY_CLOSE_TIMEOUT } else { CLOSE_TIMEOUT };
        let _ = self.ended.get_mut().recv_timeout(wait);
    }
}

impl<D: Driver> Worker<D> {
    /// Connects on a new thread, which later closes the connection too.
    pub async fn start(connect: impl FnOnce() -> Result<D, Error> + Send + 'static) -> Result<Self, Error> {
        let (jobs, waiting) = mpsc::channel::<Job<D>>();
        let (report, connected) = oneshot::channel();
        let serve = move || match catch_panic(connect, D::describe_connect_panic) {
            Err(error) => drop(report.send(Err(error))),
            Ok(driver) => {
                let _ = report.send(Ok(()));
                while waiting.recv().is_ok_and(|job| job(&driver)) {}
            }
        };
        let (running, ended) = mpsc::channel();
        std::thread::Builder::new()
            .name("sql".into())
            .spawn(move || {
                run_without_poisoning(serve);
                drop(running);
            })
            .map_err(|error| Error::Unavailable(error.into()))?;
        connected.await.map_err(|_| build_closed_error())??;
        Ok(Self { jobs, thread: Thread { busy: Arc::default(), ended: Mutex::new(ended) } })
    }

    async fn call<T: Send + 'static>(
        &self,
        method: impl FnOnce(&D) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (report, answer) = oneshot::channel();
        let busy = self.thread.busy.clone();
        let job = move |driver: &D| {
            // Skip a queued statement whose caller has timed out or been cancelled.
            if report.is_closed() {
                return true;
            }
            busy.store(true, Ordering::SeqCst);
            let outcome = catch_panic(|| method(driver), || "the driver panicked during a statement".into());
            busy.store(false, Ordering::SeqCst);
            let is_usable = !matches!(outcome, Err(Error::Unavailable(_)));
            let _ = report.send(outcome);
            is_usable
        };
        self.jobs.send(Box::new(job)).map_err(|_| build_closed_error())?;
        run_with_timeout(CALL_TIMEOUT, async { answer.await.map_err(|_| build_closed_error())? }).await
    }
}

#[async_trait]
impl<D: Driver> Database for Worker<D> {
    fn dialect(&self) -> Dialect {
        D::DIALECT
    }

    async fn query_page(&self, sql: &str, params: &[Param], max_bytes: usize) -> Result<Rows, Error> {
        let statement = bind(D::DIALECT, sql, params)?;
        self.call(move |driver| driver.query(&statement, max_bytes)).await
    }

    async fn execute(&self, sql: &str, params: &[Param]) -> Result<u64, Error> {
        let statement = bind(D::DIALECT, sql, params)?;
        self.call(move |driver| driver.execute(&statement)).await
    }
}

fn catch_panic<T>(call: impl FnOnce() -> Result<T, Error>, describe: fn() -> String) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err(Error::Unavailable(describe().into())))
}

/// Runs `work` from a destructor during unwinding, where a panic does not poison a `std::sync::Mutex`.
///
/// Oracle's driver holds a mutex during each call, and its statements unwrap that mutex when they are dropped. After a
/// panic in a call, the poisoned mutex would cause a second panic during unwinding, which aborts the process.
fn run_without_poisoning(work: impl FnOnce()) {
    struct RunOnDrop<F: FnOnce()>(Option<F>);

    impl<F: FnOnce()> Drop for RunOnDrop<F> {
        fn drop(&mut self) {
            let _ = self.0.take().map(|work| panic::catch_unwind(AssertUnwindSafe(work)));
        }
    }

    let _ = panic::catch_unwind(AssertUnwindSafe(|| {
        let _guard = RunOnDrop(Some(work));
        if cfg!(panic = "unwind") {
            // Unlike `panic!`, this prints nothing.
            panic::resume_unwind(Box::new(()));
        }
    }));
}

fn build_closed_error() -> Error {
    Error::Unavailable("the connection is closed".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Slow to close, and hangs in a statement until `hang` is disconnected.
    struct Slow {
        closed: Arc<AtomicBool>,
        entered: Arc<tokio::sync::Notify>,
        hang: mpsc::Receiver<()>,
    }

    impl Driver for Slow {
        const DIALECT: Dialect = Dialect::Sqlite;

        /// Panics as Oracle's driver does: while it holds a mutex that a destructor unwraps.
        fn query(&self, _: &Bound, _: usize) -> Result<Rows, Error> {
            struct Statement(std::sync::Mutex<()>);

            impl Drop for Statement {
                fn drop(&mut self) {
                    drop(self.0.lock().unwrap());
                }
            }

            let statement = Statement(std::sync::Mutex::default());
            let _guard = statement.0.lock();
            panic!("unexpected packet");
        }

        fn execute(&self, _: &Bound) -> Result<u64, Error> {
            self.entered.notify_one();
            let _ = self.hang.recv();
            Ok(0)
        }
    }

    impl Drop for Slow {
        fn drop(&mut self) {
            std::thread::sleep(Duration::from_millis(20));
            self.closed.store(true, Ordering::SeqCst);
        }
    }

    #[tokio::test]
    async fn a_panic_in_a_statement_closes_only_its_connection() {
        let driver = Slow { closed: Arc::default(), entered: Arc::default(), hang: mpsc::channel().1 };
        let closed = driver.closed.clone();
        let worker = Worker::start(|| Ok(driver)).await.unwrap();
        let error = worker.query("SELECT 1", &[]).await.unwrap_err();
        assert!(matches!(&error, Error::Unavailable(cause) if cause.to_string().contains("panicked")), "{error:?}");
        assert!(worker.execute("DELETE FROM notices", &[]).await.is_err() && closed.load(Ordering::SeqCst));
    }

    #[tokio::test]
    async fn dropping_waits_for_the_close_but_not_for_a_hung_call() {
        for hung in [false, true] {
            let (_hold, hang) = mpsc::channel();
            let driver = Slow { closed: Arc::default(), entered: Arc::default(), hang };
            let (closed, entered) = (driver.closed.clone(), driver.entered.clone());
            let worker = Worker::start(|| Ok(driver)).await.unwrap();
            if hung {
                tokio::select! {
                    _ = worker.execute("DELETE FROM notices", &[]) => panic!("the call should hang"),
                    () = entered.notified() => {}
                }
            }
            drop(worker);
            assert_eq!(closed.load(Ordering::SeqCst), !hung);
        }
    }
}
