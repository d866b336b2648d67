//! The Kafka sink. [`Dispatch`] says where it sends a table's rows.

mod bootstrap;
mod client;
mod config;
mod connection;
mod dispatch;
mod kind;
mod large;
mod live;
mod once;
mod outbox;
mod partition;
mod rows;
mod sink;
mod tables;
#[cfg(test)]
mod tests;
mod topics;

use tiderace_common::Error;

pub(crate) use self::config::KafkaConfig;
pub use self::dispatch::Dispatch;
pub use self::partition::Partitioner;

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::invalid(cause).with_code("ErrKafkaInvalidConfig")
}
