//! Copying the rows that tables hold at the checkpoint, before their changes are replicated.
//!
//! A table that is to be copied has no dispatcher until it is saved as finished. It so holds the checkpoint at the
//! snapshot's ts, and with that the upstream's GC and every DDL that concerns it.

mod format;
mod plan;
mod start;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use tiderace_common::schema::TableName;
use tiderace_common::{Error, ErrorKind, KeyRange, NodeId, Result, TableId, Ts};

pub(crate) use self::plan::Plan;
pub(crate) use self::start::Start;

/// A key can have kilobytes, and etcd limits a document's size.
const SAVED_KEY_BYTES: usize = 128;

/// A changefeed's latest snapshot, and how far it has got. Its size does not depend on the number of tables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Whether it has begun or ended.
    pub stage: SnapshotStage,
    /// When its rows are read. That is settled once it has begun.
    pub ts: Ts,
    /// The upstream's schema and name of the table, if only one is copied.
    #[doc(hidden)]
    pub table: Option<(String, String)>,
    /// A partitioned table counts once.
    pub tables_done: u64,
    /// Zero until it has begun, as is the number of ranges.
    pub tables_total: u64,
    /// A range is a table's part of a region.
    pub ranges_done: u64,
    /// It follows the regions at each restart.
    pub ranges_total: u64,
    /// Those that are durable in the sink.
    pub rows: u64,
    /// A guess at their share of all rows.
    pub percent: u8,
    /// A guess at how long the rest takes.
    pub seconds_left: Option<u64>,
    /// The latest nodes that have copied rows.
    pub nodes: Vec<NodeId>,
    /// PD's time when it last got further.
    pub advanced: Ts,
    /// Tells it from the changefeed's earlier snapshots.
    pub(crate) round: u32,
    /// Whether the tables may hold rows that it did not write.
    keeps_rows: bool,
    /// Of the tables' ids, and of their names downstream.
    fingerprint: [u32; 2],
    /// The most that an earlier term had saved. Copying those again is no progress.
    most_rows: u64,
    /// Tables are begun in the order of their logical ids. Those below this one are finished, or listed.
    next_table: TableId,
    unfinished: Vec<Unfinished>,
}

/// The life of a [`Snapshot`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SnapshotStage {
    /// No row has been written.
    #[default]
    Requested,
    /// The sink is prepared.
    Copying,
    /// Every row is durable in the sink.
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Unfinished {
    table: TableId,
    /// Its part of the snapshot's counts.
    rows: u64,
    ranges: u64,
    /// Raw keys in hexadecimal. A range can reach over several partitions.
    left: Vec<[String; 2]>,
}

impl Snapshot {
    /// Asks for every table of a changefeed that starts at `ts`. The first term copies them if the changefeed's
    /// [`MetadataStore::snapshot`](tiderace_common::MetadataStore::snapshot) gives this [document](Self::to_document).
    pub fn initial(ts: Ts) -> Self {
        Self { ts, ..Self::default() }
    }

    /// Asks for one table, or for all, in the place of `earlier`.
    pub(crate) fn after(earlier: Option<&Self>, table: Option<(String, String)>, ts: Ts) -> Self {
        let (round, advanced) = earlier.map(|it| (it.round, it.advanced)).unwrap_or_default();
        Self { table, round: round.wrapping_add(1), advanced, ..Self::initial(ts) }
    }

    /// Whether nothing is left to copy.
    pub fn is_done(&self) -> bool {
        self.stage == SnapshotStage::Done
    }

    /// Whether the table with this logical id is not finished.
    fn lacks(&self, table: TableId) -> bool {
        table >= self.next_table || self.unfinished.iter().any(|saved| saved.table == table)
    }

    fn table_name(&self) -> Option<TableName> {
        self.table.as_ref().map(|(schema, table)| TableName::new(&**schema, &**table))
    }
}

impl Unfinished {
    /// A long key is cut so that the range grows, which only repeats rows.
    fn saved(KeyRange { start, end }: &KeyRange) -> [String; 2] {
        let mut end = end.to_vec();
        if end.len() > SAVED_KEY_BYTES
            && let Some(last) = end[..SAVED_KEY_BYTES].iter().rposition(|byte| *byte < u8::MAX)
        {
            end.truncate(last + 1);
            end[last] += 1;
        }
        [hex::encode(&start[..start.len().min(SAVED_KEY_BYTES)]), hex::encode(end)]
    }

    /// In order, and apart.
    fn ranges(&self) -> Result<Vec<KeyRange>> {
        let key = |text: &String| hex::decode(text).map_err(|_| damaged());
        let ranges = self.left.iter().map(|[start, end]| Ok(KeyRange::new(key(start)?, key(end)?)));
        let mut ranges = ranges.collect::<Result<Vec<_>>>()?;
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins && next.end > kept.end {
                kept.end = next.end.clone();
            }
            joins
        });
        Ok(ranges)
    }
}

fn damaged() -> Error {
    Error::new(ErrorKind::Corrupt, "the snapshot's saved progress is damaged")
}
