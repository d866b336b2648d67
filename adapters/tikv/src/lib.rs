#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

mod backoff;
mod cluster;
mod dial;
mod feed;
mod locks;
mod options;
mod pd;
#[doc(hidden)]
mod proto;
mod region;
mod region_cache;
mod snapshot;
mod stores;

pub use cluster::TikvCluster;
#[doc(hidden)]
pub use feed::Setback;
pub use options::{Options, Timeouts};
pub use tiderace_common::Tls;

/// For Tiderace's own crates. It can change in any release.
#[doc(hidden)]
pub mod unstable {
    pub mod proto {
        pub use crate::proto::*;
    }
}
