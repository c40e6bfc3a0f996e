//! Faults of single SQL statements.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tieline_shared::io::sql::{Database, Dialect, Error, Interceptor, Param, Rows};

use super::fault_injector::FaultInjector;
use crate::chaos::Chaos;

#[derive(Clone, Copy, Debug)]
pub enum SqlFault {
    /// The statement is refused, and the connection stays usable.
    Refuse,
    /// The connection breaks before the statement runs.
    DisconnectBefore,
    /// The statement runs and commits, and the connection breaks before the reply.
    LoseReply,
    /// The statement runs and commits, and the worker dies.
    DieAfter,
}

struct FaultyDatabase {
    database: Box<dyn Database>,
    fault_injector: Arc<FaultInjector>,
    worker: Arc<Chaos>,
    is_broken: AtomicBool,
}

/// Returns an interceptor that draws a fault for each statement of `worker`.
pub fn build_interceptor(fault_injector: Arc<FaultInjector>, worker: Arc<Chaos>) -> Interceptor {
    Arc::new(move |database| {
        let (fault_injector, worker) = (fault_injector.clone(), worker.clone());
        Box::new(FaultyDatabase { database, fault_injector, worker, is_broken: AtomicBool::new(false) })
    })
}

impl FaultyDatabase {
    async fn run_statement<T>(&self, statement: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        if !self.is_broken.load(Ordering::Relaxed) {
            match self.fault_injector.draw_sql_fault() {
                None => return statement.await,
                Some(SqlFault::Refuse) => return Err(Error::Statement("injected refusal".into())),
                Some(SqlFault::DisconnectBefore) => {}
                Some(SqlFault::LoseReply) => drop(statement.await),
                Some(SqlFault::DieAfter) => {
                    drop(statement.await);
                    self.worker.kill();
                }
            }
        }
        self.is_broken.store(true, Ordering::Relaxed);
        Err(Error::Unavailable("injected disconnection".into()))
    }
}

#[async_trait]
impl Database for FaultyDatabase {
    fn dialect(&self) -> Dialect {
        self.database.dialect()
    }

    async fn query_page(&self, sql: &str, params: &[Param], max_bytes: usize) -> Result<Rows, Error> {
        self.run_statement(self.database.query_page(sql, params, max_bytes)).await
    }

    async fn execute(&self, sql: &str, params: &[Param]) -> Result<u64, Error> {
        self.run_statement(self.database.execute(sql, params)).await
    }
}
