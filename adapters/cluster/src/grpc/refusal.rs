//! Why a node does not take a message, and how both ends say so.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// No part of a refused message is obeyed. Its sender repeats it, so it gets through once this node is upgraded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("a message is malformed")]
    Malformed,
    #[error(
        "a message holds {0} that release {release} does not know; upgrade the node that runs that release",
        release = env!("CARGO_PKG_VERSION")
    )]
    Unknown(&'static str),
}

/// Keeps a refusal in the log for as long as it lasts, without a line for each repeat.
#[derive(Default)]
pub(super) struct LogPace(Mutex<Option<Instant>>);

impl LogPace {
    pub(super) fn is_due(&self) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|at| at.elapsed() >= LOG_INTERVAL);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
