//! Serializes a slow operation, such as a login, that many concurrent calls need.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Mutex;

use crate::runtime::{Result, RunError};

/// Runs an operation for one caller at a time. Callers that were waiting during a failure receive the same error:
/// repeating a timeout for each would exceed the deadline, and repeating a wrong password could lock the account.
#[derive(Default)]
pub struct SingleFlight(Mutex<Option<(Instant, Arc<RunError>)>>);

impl SingleFlight {
    /// Runs `step` under the lock, unless another caller's attempt failed while this one waited.
    pub async fn take<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let asked = Instant::now();
        let mut failure = self.0.lock().await;
        match &*failure {
            Some((at, cause)) if *at > asked => Err(RunError::Shared(cause.clone())),
            _ => step
                .await
                .map_err(|error| RunError::Shared(failure.insert((Instant::now(), Arc::new(error))).1.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::runtime::describe;

    #[tokio::test]
    async fn those_who_waited_share_a_failure_and_later_callers_try_again() {
        let (turns, tries) = (SingleFlight::default(), Cell::new(0));
        let step = async || {
            tries.set(tries.get() + 1);
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            Err::<(), _>(RunError::unavailable("the login", "no answer"))
        };
        let (first, second) = tokio::join!(turns.take(step()), turns.take(step()));
        assert_eq!((describe(&first.unwrap_err()), tries.get()), (describe(&second.unwrap_err()), 1));
        assert!(turns.take(step()).await.is_err() && tries.get() == 2);
    }
}
