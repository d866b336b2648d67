#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

mod collector;
mod copier;
mod dispatcher;
mod gate;
mod gatherer;
mod lane;
mod manager;
mod monitor;
mod writes;

pub use manager::{DispatcherManager, DispatcherOptions};

/// What Tiderace's own crates need. It may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::monitor::{Census, DispatcherMonitor};
}
