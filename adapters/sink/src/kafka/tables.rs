//! What the sink keeps for each table that has had rows.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tiderace_common::TableId;
use tiderace_common::schema::TableSchema;

use super::bootstrap::Schedule;
use super::client::Ending;
use super::partition::Partitioner;
use super::topics::Topic;
use crate::codec::RowEncoder;

/// The bytes of encoders that are kept.
const CACHE_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 256;

/// One version of one table.
pub(super) struct Table {
    pub(super) schema: Arc<TableSchema>,
    pub(super) encoder: Arc<dyn RowEncoder>,
    /// The encoder's, unless it is short or values are compressed one by one.
    pub(super) ending: Option<Arc<Ending>>,
    pub(super) topic: Arc<Topic>,
    pub(super) partitioner: Partitioner,
    pub(super) bootstrap: Option<Mutex<Schedule>>,
}

impl Table {
    fn size(&self) -> usize {
        ENTRY_BYTES + self.encoder.memory_size()
    }
}

/// The latest version of each table, by its logical id.
#[derive(Default)]
pub(super) struct Tables {
    entries: FxHashMap<TableId, Arc<Table>>,
    bytes: usize,
}

impl Tables {
    pub(super) fn get(&self, schema: &TableSchema) -> Option<Arc<Table>> {
        self.entries.get(&schema.id()).filter(|table| table.schema.version() == schema.version()).cloned()
    }

    pub(super) fn insert(&mut self, table: Arc<Table>) {
        self.remove(table.schema.id());
        // Tables are visited in turn, so dropping the least recently used would drop each just before its turn.
        while self.bytes > CACHE_BYTES
            && let Some(&evicted) = self.entries.keys().next()
        {
            self.remove(evicted);
        }
        self.bytes += table.size();
        self.entries.insert(table.schema.id(), table);
    }

    pub(super) fn remove(&mut self, id: TableId) {
        self.bytes -= self.entries.remove(&id).map_or(0, |table| table.size().min(self.bytes));
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&TableSchema) -> bool) {
        self.entries.retain(|_, table| is_kept(&table.schema));
        self.bytes = self.iter().map(|table| table.size()).sum();
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.entries.values()
    }
}
