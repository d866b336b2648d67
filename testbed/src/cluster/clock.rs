//! PD's timestamp oracle.

use std::time::{Duration, SystemTime};

pub(super) const LOGICAL_BITS: u32 = 18;
pub(super) const LOGICAL_LIMIT: u64 = 1 << LOGICAL_BITS;

/// The Unix milliseconds of a timestamp.
pub(super) fn physical(ts: u64) -> u64 {
    ts >> LOGICAL_BITS
}

#[derive(Default)]
pub(super) struct Clock {
    last: u64,
    skew: Duration,
}

impl Clock {
    pub(super) fn next(&mut self) -> u64 {
        self.allocate(1)
    }

    /// Takes `count` timestamps of one millisecond and returns the last. `count` is below [`LOGICAL_LIMIT`].
    pub(super) fn allocate(&mut self, count: u64) -> u64 {
        let mut before = self.last.max((self.unix_time().as_millis() as u64) << LOGICAL_BITS);
        if physical(before + count) != physical(before) {
            before = (physical(before) + 1) << LOGICAL_BITS;
        }
        self.last = before + count;
        self.last
    }

    /// The latest timestamp handed out.
    pub(super) fn last(&self) -> u64 {
        self.last
    }

    pub(super) fn unix_time(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(self.skew)
    }

    pub(super) fn jump(&mut self, ahead: Duration) {
        self.skew = self.skew.saturating_add(ahead);
    }
}
