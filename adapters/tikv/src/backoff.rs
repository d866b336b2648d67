//! Pauses between attempts, and deadlines on them.

use std::time::Duration;

use tiderace_common::{Error, Result};
use tokio::time::{sleep, timeout};

const FIRST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(2);

/// The pause after `failures` earlier failures in a row. Jitter keeps the regions of a lost store out of step.
pub(crate) fn pause(failures: u8) -> Duration {
    let full = (FIRST * (1 << failures.min(10))).min(LONGEST);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Fails `call` if it takes longer than `limit`.
pub(crate) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, call).await.unwrap_or_else(|_| Err(no_answer(limit)))
}

/// Repeats `attempt` while it fails with a retryable error. After `limit`, the last such error is the result.
pub(crate) async fn retry<T, F>(limit: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut last = None;
    let attempts = async {
        let mut failures = 0;
        loop {
            match attempt().await {
                Err(error) if error.is_retryable() => last = Some(error),
                outcome => return outcome,
            }
            sleep(pause(failures)).await;
            failures = (failures + 1).min(6);
        }
    };
    let outcome = timeout(limit, attempts).await;
    outcome.unwrap_or_else(|_| Err(last.unwrap_or_else(|| no_answer(limit))))
}

fn no_answer(limit: Duration) -> Error {
    Error::unavailable(format_args!("no answer within {limit:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn deadline_reports_the_last_cause_and_a_lasting_error_ends_at_once() {
        for (error, repeats) in [(Error::unavailable("busy"), true), (Error::invalid("no"), false)] {
            let mut attempts = 0;
            let outcome: Result<()> = retry(Duration::from_secs(600), || {
                attempts += 1;
                std::future::ready(Err(error.clone()))
            })
            .await;
            assert_eq!((outcome, attempts > 1), (Err(error), repeats));
        }
    }
}
