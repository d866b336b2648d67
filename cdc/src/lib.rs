#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

mod config;
mod create;
mod destination;
mod feed;
mod options;
mod plan;
mod row;
mod run;
#[cfg(feature = "cli")]
mod server;
mod stores;
mod stream;
#[cfg(test)]
mod tests;
#[cfg(feature = "verify")]
mod verify;

pub use config::ChangefeedConfig;
pub use destination::Destination;
pub use feed::{FeedState, FeedStatus};
pub use options::Options;
pub use row::Row;
pub use run::Run;
pub use stream::{Change, Changes, Operation};
/// The workspace's types that this crate's signatures name, and the rest of what a [`Sink`] is given.
pub use tiderace_common as common;
pub use tiderace_common::{DdlEvent, Error, ErrorKind, Result, RowWrite, Sink, Tls, Ts, async_trait};
pub use tiderace_maintainer::{Snapshot, SnapshotStage};
#[cfg(feature = "verify")]
pub use verify::{Finding, FindingKind, Summary, Verdict, VerifyOptions, verify};

/// What only the `cdc` program and this workspace's tests need. Any release can change it.
#[doc(hidden)]
pub mod unstable {
    pub use tiderace_common::ExistingRows;

    pub use crate::config::parse_duration;
    #[cfg(feature = "cli")]
    pub use crate::server::{
        LogControl, LogOptions, Redaction, Sandbox, Security, Server, ServerOptions, parse_time_zone, version,
    };
}
