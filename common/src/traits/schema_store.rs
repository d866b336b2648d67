//! The history of the upstream's schema.

use std::sync::Arc;

use async_trait::async_trait;

use crate::schema::{TableName, TableSchema};
use crate::{Blocker, DdlEvent, Error, Result, SnapshotTargets, TableFilter, TableId, Ts};

/// Answers for any retained timestamp up to its resolved ts. The schema *at* a ts includes the DDL at that ts.
///
/// Only [`wait_resolved_above`](Self::wait_resolved_above) waits for the upstream. Asking below the retained
/// history is an error of kind [`Collected`](crate::ErrorKind::Collected), and asking above the resolved ts one of
/// kind [`Unavailable`](crate::ErrorKind::Unavailable).
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait SchemaStore: Send + Sync {
    /// Waits until the resolved ts exceeds `ts`, and returns it. Fails once the store has stopped for good.
    /// Cancel-safe; the caller sets the deadline.
    async fn wait_resolved_above(&self, ts: Ts) -> Result<Ts>;

    /// Keeps the history from `from` on, which may lie above the resolved ts.
    async fn pin(&self, from: Ts) -> Result<Box<dyn HistoryPin>>;

    /// The table set at `at`. It is an error if the filter routes two of its tables or views to one name.
    async fn tables(&self, filter: &TableFilter, at: Ts) -> Result<TableSet>;

    /// The databases, tables and views of the filter at `at`, routed. It may read the upstream, whose GC must be held
    /// at `at`. A store that cannot list them supports no snapshot.
    async fn snapshot_targets(&self, _filter: &TableFilter, _at: Ts) -> Result<SnapshotTargets> {
        Err(Error::invalid("this schema store cannot list the targets of a snapshot"))
    }

    /// For each physical table and ts, the definition that its rows have then, or `None` if it does not exist then.
    ///
    /// Names are the upstream's. [`Routes::apply`](crate::Routes::apply) gives a changefeed's own.
    async fn table_schemas(&self, tables: &[(TableId, Ts)]) -> Result<Vec<Option<Arc<TableSchema>>>>;

    /// For each table and ts, the first DDL above that ts whose scope includes the table.
    ///
    /// The table is [`TableId::TRIGGER`], or a physical table that is in the filter's table set at that ts. Every job
    /// that changes its definition includes it, even if no statement is replicated. The ts may lie above the resolved
    /// ts. A table with no DDL ahead costs next to nothing. Statements come filtered and routed.
    async fn next_ddls(&self, filter: &TableFilter, tables: &[(TableId, Ts)]) -> Result<NextDdls>;

    /// The DDL in `(after, until]` that adds or drops tables, in order.
    async fn table_changes(&self, filter: &TableFilter, after: Ts, until: Ts) -> Result<Vec<Arc<DdlEvent>>>;

    /// What holds the resolved ts.
    async fn blocker(&self) -> Option<Blocker> {
        None
    }
}

/// Holds schema history until it is dropped.
pub trait HistoryPin: Send + Sync {
    /// Lets go of the history below `ts`. A lower value than before is ignored.
    fn advance(&mut self, ts: Ts);
}

/// The result of [`SchemaStore::tables`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TableSet {
    /// The physical ids of the replicated tables, sorted. Views have no rows and are not listed.
    pub replicated: Vec<TableId>,
    /// Tables that the rules select but that are left out for lack of a key.
    pub ineligible: Vec<TableName>,
}

impl TableSet {
    /// These tables, and none that is ineligible.
    pub fn new(replicated: Vec<TableId>) -> Self {
        Self { replicated, ineligible: Vec::new() }
    }
}

/// The result of [`SchemaStore::next_ddls`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NextDdls {
    /// The resolved ts that the answer holds for.
    pub resolved: Ts,
    /// One entry per table asked for. `None` means that there is no such DDL up to `resolved`.
    pub next: Vec<Option<Arc<DdlEvent>>>,
}

impl NextDdls {
    /// An answer that holds up to `resolved`.
    pub fn new(resolved: Ts, next: Vec<Option<Arc<DdlEvent>>>) -> Self {
        Self { resolved, next }
    }
}
