//! TiCDC's message formats. Several sinks write canal-json, object storage writes CSV, and the others are Kafka's.

#[cfg(feature = "kafka")]
pub(crate) mod avro;
pub(crate) mod canal;
#[cfg(feature = "kafka")]
mod config;
#[cfg(feature = "storage")]
pub(crate) mod csv;
#[cfg(feature = "kafka")]
mod debezium;
mod json;
#[cfg(feature = "kafka")]
mod message;
#[cfg(feature = "kafka")]
pub(crate) mod open;
#[cfg(feature = "kafka")]
mod simple;

use tiderace_common::schema::TableName;
use tiderace_common::{ActionType, DdlEvent, DdlStatement};

#[cfg(feature = "kafka")]
pub(crate) use self::config::Opener;
#[cfg(feature = "kafka")]
pub use self::config::{CodecConfig, Protocol};
#[cfg(feature = "kafka")]
pub use self::message::{Codec, Message, RowEncoder};

/// How much of a row its message holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form<'a> {
    /// Every column that is shown.
    Whole,
    /// The columns that identify it.
    HandleOnly,
    /// Those, and the location at which the whole message is stored.
    ClaimCheck(&'a str),
}

/// The action and the table under which TiCDC sends a statement. It splits a job on several tables into jobs on
/// one, and files a partition exchange under the plain table.
pub(crate) fn announced<'a>(ddl: &DdlEvent, statement: &'a DdlStatement) -> (ActionType, &'a TableName) {
    match (ddl.action, &statement.other) {
        (ActionType::CREATE_TABLES, _) => (ActionType::CREATE_TABLE, &statement.name),
        (ActionType::RENAME_TABLES, _) => (ActionType::RENAME_TABLE, &statement.name),
        (ActionType::EXCHANGE_PARTITION, Some(plain)) => (ddl.action, plain),
        _ => (ddl.action, &statement.name),
    }
}
