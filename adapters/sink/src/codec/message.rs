//! What the Kafka sink asks of a protocol.
//!
//! A [`Codec`] renders what the rows of one table version share into a [`RowEncoder`], which then writes each row
//! into a reused [`Message`]. Compression, size limits and the open protocol's batches are left to the sink.

use std::sync::Arc;

use async_trait::async_trait;
use tiderace_common::rows::RowChange;
use tiderace_common::{DdlEvent, DdlStatement, Result, Ts};

use super::Form;
use crate::Selection;

/// A Kafka record. An empty key or value is sent as null.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Message {
    /// Its key.
    pub key: Vec<u8>,
    /// Its value.
    pub value: Vec<u8>,
    /// For an encoder's own use, so that it allocates nothing per row.
    pub(crate) scratch: Vec<u8>,
}

impl Message {
    /// Empties it, and keeps its capacity.
    pub fn clear(&mut self) {
        self.key.clear();
        self.value.clear();
    }
}

/// One protocol under one changefeed's options.
///
/// Every method that writes expects `out` to be empty. `now_ms` is the wall clock that the message shows. A method
/// that returns false has no message to send.
#[async_trait]
pub trait Codec: Send + Sync {
    /// Checks that the schema registry answers, if there is one.
    async fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Prepares for the rows of `table` that go to `topic`, and registers their schemas.
    async fn table(&self, table: &Selection, topic: &str) -> Result<Arc<dyn RowEncoder>>;

    /// Writes the message of one of `ddl`'s statements.
    async fn ddl(&self, ddl: &DdlEvent, statement: &DdlStatement, now_ms: i64, out: &mut Message) -> Result<bool>;

    /// Writes the message that says that everything up to `ts` has been sent.
    async fn watermark(&self, ts: Ts, now_ms: i64, out: &mut Message) -> Result<bool>;

    /// Whether [`watermark`](Self::watermark) writes any.
    fn has_watermarks(&self) -> bool;
}

/// Writes the rows of one table version, in any of its partitions.
pub trait RowEncoder: Send + Sync {
    /// Writes the message of `change`. Only canal-json, open-protocol and simple have a form other than the whole.
    /// The caller adds the table, key and ts to an error.
    fn row(&self, change: RowChange<'_>, form: Form<'_>, now_ms: i64, out: &mut Message) -> Result<()>;

    /// What the value of every row ends with, which a sink can then send from one place.
    fn ending(&self) -> Option<Arc<[u8]>> {
        None
    }

    /// Like [`row`](Self::row), but stops before the [`ending`](Self::ending).
    fn row_until_ending(&self, change: RowChange<'_>, form: Form<'_>, now_ms: i64, out: &mut Message) -> Result<()> {
        self.row(change, form, now_ms, out)
    }

    /// Writes the message that announces the table's schema, if the protocol has one.
    fn bootstrap(&self, _now_ms: i64, _out: &mut Message) -> bool {
        false
    }

    /// Roughly the bytes that it holds.
    fn memory_size(&self) -> usize;
}
