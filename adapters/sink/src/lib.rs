#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

#[cfg(any(feature = "stdout", feature = "storage"))]
mod announce;
mod blackhole;
mod codec;
mod config;
mod context;
#[cfg(test)]
mod fixtures;
#[cfg(feature = "storage")]
mod https;
#[cfg(feature = "kafka")]
mod kafka;
mod kind;
#[cfg(feature = "mysql")]
mod mysql;
mod observer;
#[cfg(feature = "storage")]
mod selection;
pub mod settings;
#[cfg(feature = "stdout")]
mod stdout;
#[cfg(feature = "storage")]
mod storage;
#[doc(hidden)]
pub mod unstable;
mod uri;

pub use config::SinkConfig;
pub use context::SinkContext;
pub use observer::SinkObserver;
#[cfg(feature = "storage")]
use selection::Selection;
pub use settings::SinkSettings;
pub use uri::mask_uri;

/// TiCDC's canal-json messages, for a sink of your own. It needs no feature.
pub mod canal {
    pub use crate::codec::canal::{CanalEncoder, CanalOptions, Latin1, TableEncoder};
}
