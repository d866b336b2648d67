//! Stopping. Callers give and get futures, and within the crate those are tokens.

use std::future::pending;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// Completes when the dispatchers of [`Maintainer::run_beside`](crate::Maintainer::run_beside) are to stop.
#[derive(Debug)]
#[must_use = "it does nothing unless it is awaited"]
pub struct StopSignal(Pin<Box<WaitForCancellationFutureOwned>>);

impl StopSignal {
    pub(crate) fn new(token: CancellationToken) -> Self {
        Self(Box::pin(token.cancelled_owned()))
    }
}

impl Future for StopSignal {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(context)
    }
}

/// Runs `work` to its end, and cancels `token` once `stop` has completed.
pub(crate) async fn relaying<T>(
    stop: impl Future<Output = ()>,
    token: &CancellationToken,
    work: impl Future<Output = T>,
) -> T {
    let relay = async {
        stop.await;
        token.cancel();
        pending().await
    };
    tokio::select! {
        biased;
        never = relay => never,
        outcome = work => outcome,
    }
}
