//! The store's start, its end and its answers.

use std::cell::LazyCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};
use tiderace_common::schema::TableSchema;
use tiderace_common::{
    Blocker, ChangeSource, DdlEvent, Error, HistoryPin, NextDdls, PdClient, Result, SchemaStore, SnapshotReader,
    SnapshotTargets, TableFilter, TableId, TableSet, Ts,
};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::catalog::Catalog;
use crate::filters::{Filters, replicates, selects};
use crate::follower::{Follower, Progress, Shared};
use crate::history::History;
use crate::inbox::Inbox;
use crate::keeper::GcKeeper;
use crate::pins::Pins;
use crate::reduce::rewind_renames;
use crate::retry::retry;
use crate::routing::check_targets;
use crate::snapshot::{Extent, MetaReader};
use crate::targets;

/// The settings of a [`SchemaHistory`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Names this process's service safe point in PD, its *GC keeper*. It should stay the same across restarts, and
    /// must differ between processes. Every character but ASCII letters, digits and `-` counts as `_`.
    pub name: String,
    /// How long one step against the upstream is retried. At start-up, the store then fails to open.
    pub upstream_timeout: Duration,
    /// How often the keeper is renewed and history is collected. The keeper lapses two hours after its last renewal.
    pub gc_interval: Duration,
}

impl Options {
    /// The defaults: 30 seconds for a step, and renewal every 2 minutes.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), upstream_timeout: Duration::from_secs(30), gc_interval: Duration::from_secs(120) }
    }

    /// Sets [`upstream_timeout`](Self::upstream_timeout).
    #[must_use]
    pub fn with_upstream_timeout(self, upstream_timeout: Duration) -> Self {
        Self { upstream_timeout, ..self }
    }

    /// Sets [`gc_interval`](Self::gc_interval).
    #[must_use]
    pub fn with_gc_interval(self, gc_interval: Duration) -> Self {
        Self { gc_interval, ..self }
    }
}

/// A [`SchemaStore`] in memory that follows a TiDB cluster.
///
/// Dropping it ends its background work, and leaves the GC keeper to expire. [`close`](Self::close) removes it.
pub struct SchemaHistory {
    shared: Arc<Shared>,
    filters: Filters,
    snapshots: Arc<dyn SnapshotReader>,
    task: Mutex<JoinSet<()>>,
}

impl SchemaHistory {
    /// Holds GC where it stands, loads the schema there, and starts following DDL jobs on a task of the caller's
    /// Tokio runtime. It fails if the upstream gives no usable answer within [`Options::upstream_timeout`].
    pub async fn open(
        pd: Arc<dyn PdClient>,
        snapshots: Arc<dyn SnapshotReader>,
        source: Arc<dyn ChangeSource>,
        options: Options,
    ) -> Result<Self> {
        let limit = options.upstream_timeout;
        let keeper = GcKeeper::new(pd, &options.name);
        let meta = MetaReader::new(snapshots.clone(), limit);
        let started = async {
            let start = retry(limit, || keeper.install()).await?;
            let mut catalog = Catalog::new(meta.read(Extent::Cluster, start).await?);
            rewind_renames(&mut catalog, meta.running_jobs(start).await?, start);
            let (inbox, feed) = Inbox::subscribe(&*source, start, limit).await?;
            Ok::<_, Error>((start, catalog, inbox, feed))
        };
        let (start, catalog, inbox, feed) = match started.await {
            Ok(started) => started,
            Err(error) => {
                // PD may be the cause, so this is not worth a second long wait.
                if let Err(error) = retry(limit / 10, || keeper.remove()).await {
                    tracing::warn!(%error, "the GC keeper is left to expire");
                }
                return Err(error.context("the schema store cannot start"));
            }
        };
        tracing::info!(%start, "loaded the schema");

        let shared = Arc::new(Shared {
            history: RwLock::new(History::new(catalog, start)),
            pins: Pins::new(start),
            progress: Mutex::new(Progress { resolved: start, stopped: None }),
            progressed: Notify::new(),
            waiting: Mutex::default(),
            keeper,
            feed,
            options,
        });
        let mut task = JoinSet::new();
        task.spawn(Follower { shared: shared.clone(), inbox, meta }.run());
        Ok(Self { shared, filters: Filters::default(), snapshots, task: Mutex::new(task) })
    }

    /// Stops following the upstream and removes the GC keeper. What is resolved can still be read.
    pub async fn close(&self) -> Result<()> {
        let mut task = std::mem::take(&mut *self.task.lock());
        // A renewal after the removal would bring the keeper back.
        task.shutdown().await;
        self.shared.stop(Error::unavailable("the schema store is closed")).await;
        // The keeper expires by itself, so a PD that is away must not hold up the end for long.
        retry(self.shared.options.upstream_timeout / 10, || self.shared.keeper.remove()).await
    }
}

impl fmt::Debug for SchemaHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchemaHistory").field("options", &self.shared.options).finish_non_exhaustive()
    }
}

#[async_trait]
impl SchemaStore for SchemaHistory {
    async fn wait_resolved_above(&self, ts: Ts) -> Result<Ts> {
        loop {
            let progressed = self.shared.progressed.notified();
            match &*self.shared.progress.lock() {
                Progress { resolved, .. } if *resolved > ts => return Ok(*resolved),
                Progress { stopped: Some((error, _)), .. } => return Err(error.clone()),
                Progress { .. } => {}
            }
            progressed.await;
        }
    }

    async fn pin(&self, from: Ts) -> Result<Box<dyn HistoryPin>> {
        self.shared.pins.pin(from)
    }

    async fn tables(&self, filter: &TableFilter, at: Ts) -> Result<TableSet> {
        let tables = {
            let history = self.shared.history.read();
            let tables = history.tables(at)?;
            check_targets(filter, &history, at)?;
            tables
        };
        let mut set = TableSet::default();
        for (id, table) in tables {
            if replicates(filter, &table) {
                set.replicated.push(id);
            } else if selects(filter, &table) {
                set.ineligible.push(table.name().clone());
            }
        }
        set.replicated.sort_unstable();
        set.ineligible.sort_unstable();
        set.ineligible.dedup();
        Ok(set)
    }

    async fn snapshot_targets(&self, filter: &TableFilter, at: Ts) -> Result<SnapshotTargets> {
        let all = {
            let history = self.shared.history.read();
            history.check_known(at)?;
            check_targets(filter, &history, at)?;
            history.logical_tables(at).cloned().collect()
        };
        let meta = MetaReader::new(self.snapshots.clone(), self.shared.options.upstream_timeout);
        targets::list(&meta, filter, all, at).await
    }

    async fn table_schemas(&self, tables: &[(TableId, Ts)]) -> Result<Vec<Option<Arc<TableSchema>>>> {
        let history = self.shared.history.read();
        tables.iter().map(|&(id, at)| history.table(id, at)).collect()
    }

    async fn next_ddls(&self, filter: &TableFilter, tables: &[(TableId, Ts)]) -> Result<NextDdls> {
        let filter = LazyCell::new(|| self.filters.intern(filter));
        let history = self.shared.history.read();
        let next = tables.iter().map(|&(id, after)| {
            history.next(id, after, |effect| effect.event(&filter, &history).filter(|event| event.scope.includes(id)))
        });
        Ok(NextDdls::new(history.resolved(), next.collect::<Result<_>>()?))
    }

    async fn table_changes(&self, filter: &TableFilter, after: Ts, until: Ts) -> Result<Vec<Arc<DdlEvent>>> {
        let filter = LazyCell::new(|| self.filters.intern(filter));
        let history = self.shared.history.read();
        let events = history.between(after, until)?.filter_map(|effect| effect.event(&filter, &history));
        Ok(events.filter(|event| !event.added.is_empty() || !event.dropped.is_empty()).collect())
    }

    async fn blocker(&self) -> Option<Blocker> {
        self.shared.blocker().await
    }
}
