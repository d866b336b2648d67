#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

mod broker;
mod expr;
mod inbox;
mod mounter;
mod row_filter;
mod scan_queue;
mod scanner;
mod session;
mod shares;
mod snapshot;
mod status;
mod stream;

pub use broker::{BrokerOptions, EventBroker};
pub use row_filter::check_row_filters;

/// What Tiderace's own crates need. It may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::expr::Expression;
    pub use crate::status::{Front, Load};
}
