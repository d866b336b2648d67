//! Calls to the upstream that are repeated until a deadline.

use std::time::Duration;

use tiderace_common::{Error, Result};
use tokio::time::{sleep, timeout};

pub(crate) const PAUSE: Duration = Duration::from_secs(1);

/// Repeats `attempt` while it fails in a way that may pass. After `limit`, fails with the latest cause.
pub(crate) async fn retry<T, F>(limit: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut cause = Error::unavailable("no answer");
    let attempts = async {
        loop {
            match attempt().await {
                Err(error) if error.is_retryable() => cause = error,
                outcome => return outcome,
            }
            sleep(PAUSE).await;
        }
    };
    let outcome = timeout(limit, attempts).await;
    outcome.unwrap_or_else(|_| Err(cause.context(format_args!("gave up after {limit:?}"))))
}
