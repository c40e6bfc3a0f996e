//! Lets a caller observe or fail the statements of the connections that a task opens.

use std::sync::Arc;

use super::Database;

/// Wraps a new connection.
pub type Interceptor = Arc<dyn Fn(Box<dyn Database>) -> Box<dyn Database> + Send + Sync>;

tokio::task_local! {
    static INTERCEPTOR: Interceptor;
}

/// Runs `work`, passing each connection that it opens through `interceptor`.
pub async fn intercept_connections<T>(interceptor: Interceptor, work: impl Future<Output = T>) -> T {
    INTERCEPTOR.scope(interceptor, work).await
}

pub(super) fn apply_interceptor(database: Box<dyn Database>) -> Box<dyn Database> {
    match INTERCEPTOR.try_with(Arc::clone) {
        Ok(interceptor) => interceptor(database),
        Err(_) => database,
    }
}
