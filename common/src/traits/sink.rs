//! Where a changefeed's output goes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::rows::RowBatch;
use crate::schema::TableSchema;
use crate::{DdlEvent, Position, Result, SnapshotTargets, Span, TableId, Ts};

/// The destination of one changefeed on one node.
///
/// **Durability.** A write returns `Ok` only once it is durable, since that moves the checkpoint.
///
/// **Order.** Calls run concurrently, but never two for the same span. A DDL or syncpoint is written after every
/// earlier row of the tables in its scope, and before every later one. Tables are not ordered otherwise.
///
/// **Repeats.** After a failure or a crash the changefeed resumes from its saved checkpoint, so rows, DDL and
/// syncpoints can arrive again. A sink that keeps a ledger prevents that for DDL through
/// [`resume_positions`](Self::resume_positions).
///
/// **Failure.** A sink retries what is brief, and gives every wait a deadline. Any error ends its use; if it is
/// [retryable](crate::Error::is_retryable), the changefeed restarts with a new sink. A call can be dropped part-way,
/// which counts as a crash.
///
/// **Fencing.** A sink that is opened under a [`MaintainerEpoch`](crate::MaintainerEpoch) may shut out the sinks of
/// lower epochs. Their writes then fail as [`Fenced`](crate::ErrorKind::Fenced) and change nothing.
///
/// With the `mock` feature, the `contract` module checks an implementation.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait Sink: Send + Sync {
    /// Whether [`write_tables`](Self::write_tables) is to be called. Listing many tables takes time.
    fn wants_tables(&self) -> bool {
        false
    }

    /// Tells the sink that holds the trigger dispatcher, before any write, which tables the changefeed has at its
    /// checkpoint. The DDL that follows shows how they change.
    async fn write_tables(&self, _tables: &[Arc<TableSchema>]) -> Result<()> {
        Ok(())
    }

    /// Makes the downstream ready for a snapshot. The sink that holds the trigger is called before any of the rows, and
    /// again after a restart until its success has been saved.
    ///
    /// The rows then come through [`write_rows`](Self::write_rows), in calls that hold no changes. Calls for different
    /// key ranges of one table run concurrently, on several nodes too. The table's changes follow them all.
    async fn prepare_snapshot(&self, _snapshot: &SnapshotTargets) -> Result<()> {
        Ok(())
    }

    /// Set by a sink that wants few, large writes. Without it, rows are written as soon as they arrive.
    fn gathering(&self) -> Option<Gathering> {
        None
    }

    /// Writes rows of any number of spans. The batches of one span come in order and under one table definition.
    ///
    /// Within a transaction, an update that changes a unique key has become a delete and an insert, and all deletes
    /// precede all inserts, unless [`split_updates`](crate::Changefeed::split_updates) is off. Rows
    /// gather while a call runs, so a slower sink gets larger calls.
    async fn write_rows(&self, rows: &[RowWrite]) -> Result<()>;

    /// Executes a DDL's statements, of which there may be none.
    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()>;

    /// Records that every table stands exactly at `ts`.
    async fn write_syncpoint(&self, _ts: Ts) -> Result<()> {
        Ok(())
    }

    /// For each table, the lowest position that its dispatcher may start from, if the ledger knows one.
    ///
    /// That is the position of the last DDL or syncpoint that had the table in its scope or added it, if it is known
    /// to be complete, and the position just before it if it was only begun. The dispatchers then arrive at it again,
    /// and the sink finds out whether it still has to be executed.
    async fn resume_positions(&self, tables: &[TableId]) -> Result<Vec<Option<Position>>> {
        Ok(vec![None; tables.len()])
    }

    /// Empties the ledger, before any other call. The changefeed is new or was given another checkpoint, so what the
    /// ledger knows under its name would make it skip changes.
    async fn clear_ledger(&self) -> Result<()> {
        Ok(())
    }

    /// Tells the sink that holds the trigger dispatcher that the changefeed's checkpoint has been saved at `ts`.
    async fn write_checkpoint(&self, _ts: Ts) -> Result<()> {
        Ok(())
    }

    /// Releases the sink's connections. No call is running, and none follows.
    async fn close(&self) {}
}

/// How long rows wait for more before they are given to a [`Sink`]. They count against the memory quota meanwhile.
///
/// The wait ends early at a DDL, a syncpoint, the target ts or a stop, and when half of the quota is waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gathering {
    /// The longest wait. The checkpoint can stand still for that long.
    pub interval: Duration,
    /// The memory of one span's rows at which they stop waiting.
    pub bytes: usize,
}

impl Gathering {
    /// Rows wait for `interval`, or until their span has `bytes`.
    pub fn new(interval: Duration, bytes: usize) -> Self {
        Self { interval, bytes }
    }
}

/// Rows on their way to a [`Sink`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RowWrite {
    /// The rows.
    pub rows: Arc<RowBatch>,
    /// Whether an earlier run may have written some of them, or later ones. If so, write them idempotently.
    pub may_repeat: bool,
    /// The span that they belong to, if it is known. All of its earlier rows have been written, or precede them in
    /// this call.
    pub span: Option<Span>,
    /// Whether they are their dispatcher's first since it took the span over from others of the same term. If they
    /// also `may_repeat`, another node may have written them since this sink was opened.
    pub follows_handover: bool,
}

impl RowWrite {
    /// A write of `rows`.
    pub fn new(rows: Arc<RowBatch>, may_repeat: bool) -> Self {
        Self { rows, may_repeat, span: None, follows_handover: false }
    }
}
