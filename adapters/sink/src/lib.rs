//! Sinks: MySQL and TiDB, standard output and blackhole.
//!
//! [`SinkConfig::parse`] checks a URI without touching the network, and [`SinkConfig::open`] connects.

mod blackhole;
pub mod canal;
mod config;
#[cfg(test)]
mod fixtures;
#[cfg(feature = "mysql")]
mod mysql;
mod settings;
#[cfg(feature = "stdout")]
mod stdout;
mod uri;

pub use config::{SinkConfig, SinkContext};
#[cfg(feature = "mysql")]
pub use mysql::mysql_requests;
pub use settings::{MysqlSettings, SinkSettings};
