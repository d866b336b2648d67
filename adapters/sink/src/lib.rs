//! Sinks: MySQL and TiDB, Kafka, object storage, standard output and blackhole.
//!
//! [`SinkConfig::parse`] checks a URI without touching the network, and [`SinkConfig::open`] connects.
//! [`codec`] has the message formats on their own.

mod blackhole;
pub mod codec;
mod config;
#[cfg(test)]
mod fixtures;
#[cfg(feature = "storage")]
mod https;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "mysql")]
mod mysql;
mod selection;
pub mod settings;
#[cfg(feature = "stdout")]
mod stdout;
#[cfg(feature = "storage")]
pub mod storage;
mod uri;

pub use config::{SinkConfig, SinkContext};
#[cfg(feature = "mysql")]
pub use mysql::mysql_requests;
pub use selection::Selection;
pub use settings::SinkSettings;
