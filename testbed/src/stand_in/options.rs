//! The settings that the crate offers.

use std::net::SocketAddr;
use std::time::Duration;

use crate::cluster::ClusterOptions;

/// The settings of a [`Testbed`](crate::Testbed).
#[derive(Clone, Debug)]
#[must_use]
pub struct Options(pub(super) ClusterOptions);

impl Default for Options {
    /// Three stores on free ports of 127.0.0.1, and no faults.
    fn default() -> Self {
        Self(ClusterOptions::default()).with_resolved_ts_interval(Duration::from_millis(100))
    }
}

impl Options {
    /// Where PD listens. Its other members and the stores take free ports on the same IP address.
    pub fn with_address(self, address: SocketAddr) -> Self {
        Self(ClusterOptions { pd_addr: address, ..self.0 })
    }

    /// The number of TiKV stores, from 1 to 256.
    pub fn with_stores(self, stores: usize) -> Self {
        Self(ClusterOptions { stores, ..self.0 })
    }

    /// How often the stores send resolved timestamps, and so about how long a change takes to reach a sink.
    ///
    /// The default is 100 ms, where TiKV's is a second. It must be above zero, and at most a day.
    pub fn with_resolved_ts_interval(self, interval: Duration) -> Self {
        Self(ClusterOptions { resolved_ts_interval: interval, ..self.0 })
    }

    /// Injects the faults that a client must ride out: regions split, merge and move, streams break, writers crash
    /// and garbage is collected.
    ///
    /// The seed fixes the dice, but where they fall among a client's requests depends on real time.
    pub fn with_chaos(self, seed: u64) -> Self {
        Self(ClusterOptions { chaos: Some(seed), ..self.0 })
    }
}
