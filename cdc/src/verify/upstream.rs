//! The upstream's tables and rows, with its GC held behind what is still to be read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tiderace_common::rows::{Row, RowBatch};
use tiderace_common::schema::{Column, ColumnType, TableName, TableSchema};
use tiderace_common::{ChangeSource, Error, KeyRange, Result, SchemaStore, TableFilter, Ts};
use tiderace_maintainer::GcHold;
use tiderace_maintainer::unstable::definitions;
use tiderace_schemastore::SchemaHistory;
use tiderace_tikv::TikvCluster;
use tokio::time::{sleep, timeout};

const HOLD_TTL: Duration = Duration::from_secs(600);
const HOLD_INTERVAL: Duration = Duration::from_secs(30);
/// How long the schema may take to be known up to a moment.
const SCHEMA_TIMEOUT: Duration = Duration::from_secs(120);
/// TiKV limits a page by rows alone, so that limit follows their size.
const PAGE_BYTES: usize = 4 << 20;
const PAGE_ROWS: (usize, usize) = (16, 1024);
/// The most for a table in which rows of megabytes can follow small ones.
const LARGE_PAGE_ROWS: usize = 128;

pub(super) struct Upstream {
    cluster: TikvCluster,
    schemas: SchemaHistory,
    hold: GcHold,
    /// The oldest ts that is still to be read.
    needed: AtomicU64,
    range_rows: usize,
}

/// How a table's later definition relates to the one that it is compared under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Same,
    /// Its rows can still be read and compared in the old columns, but no longer repaired by them.
    Widened,
    /// It has other columns, another name or other rows, or is gone.
    Changed,
}

impl Upstream {
    pub(super) async fn open(cluster: TikvCluster, range_rows: usize) -> Result<Self> {
        let (pd, id) = (cluster.pd(), format!("verify-{}", uuid::Uuid::new_v4().simple()));
        let (hold, now) = (GcHold::new(pd.clone(), format!("tiderace-{id}"), HOLD_TTL), pd.now().await?);
        hold.keep(now).await?;
        let mut options = tiderace_schemastore::Options::new(id);
        options.gc_interval = HOLD_INTERVAL;
        match SchemaHistory::open(pd, cluster.snapshot_reader(), cluster.change_source(), options).await {
            Ok(schemas) => Ok(Self { cluster, schemas, hold, needed: now.0.into(), range_rows: range_rows.max(1) }),
            Err(error) => {
                release(&hold).await;
                Err(error)
            }
        }
    }

    pub(super) async fn close(&self) {
        if let Err(error) = self.schemas.close().await {
            tracing::warn!(%error, "the schema store's GC keeper stays in PD until it expires");
        }
        release(&self.hold).await;
    }

    /// Nothing below `ts` will be read any more.
    pub(super) fn let_go_below(&self, ts: Ts) {
        self.needed.fetch_max(ts.0, Ordering::Relaxed);
    }

    /// Returns only if GC has overtaken what is needed.
    pub(super) async fn keep_holding(&self) -> Error {
        loop {
            sleep(HOLD_INTERVAL).await;
            match self.confirm_hold().await {
                Ok(()) => {}
                Err(error) if error.is_retryable() => tracing::warn!(%error, "cannot renew the GC safe point"),
                Err(error) => return error,
            }
        }
    }

    /// TiKV answers a read behind GC with wrong rows, and only this shows that none was.
    pub(super) async fn confirm_hold(&self) -> Result<()> {
        self.hold.keep(Ts(self.needed.load(Ordering::Relaxed))).await
    }

    pub(super) fn change_source(&self) -> Arc<dyn ChangeSource> {
        self.cluster.change_source()
    }

    /// The present, once the schema is known that far.
    pub(super) async fn now(&self) -> Result<Ts> {
        let now = self.cluster.pd().now().await?;
        self.known_from(now).await.map(|_| now)
    }

    /// The latest ts whose schema is known. After a first [`now`](Self::now), this takes no wait.
    pub(super) async fn recent(&self) -> Result<Ts> {
        self.known_from(Ts(self.needed.load(Ordering::Relaxed))).await
    }

    async fn known_from(&self, ts: Ts) -> Result<Ts> {
        if let Ok(resolved) = timeout(SCHEMA_TIMEOUT, self.schemas.wait_resolved_above(ts.prev())).await {
            return resolved;
        }
        let blocker = self.schemas.blocker().await.map(|blocker| format!(": {blocker}")).unwrap_or_default();
        Err(Error::unavailable(format_args!("the upstream's schema is not known after {SCHEMA_TIMEOUT:?}{blocker}")))
    }

    /// The replicated tables and those that are left out for lack of a key, routed.
    pub(super) async fn tables(&self, filter: &TableFilter, at: Ts) -> Result<(Vec<Arc<TableSchema>>, Vec<TableName>)> {
        let set = self.schemas.tables(filter, at).await?;
        let mut tables = definitions(&self.schemas, filter, &set, at).await?;
        tables.sort_unstable_by(|one, other| one.name().cmp(other.name()));
        Ok((tables, set.ineligible.iter().map(|name| filter.routes.target(name)).collect()))
    }

    /// The table with its foreign keys' parents under the names that they now have downstream.
    pub(super) async fn creatable(&self, filter: &TableFilter, table: &Arc<TableSchema>) -> Result<Arc<TableSchema>> {
        if table.foreign_key_parents().is_empty() {
            return Ok(table.clone());
        }
        let all = self.schemas.snapshot_targets(filter, self.recent().await?).await?.tables;
        Ok(all.into_iter().find(|other| other.id() == table.id()).unwrap_or_else(|| table.clone()))
    }

    pub(super) async fn fit(&self, table: &TableSchema, at: Ts) -> Result<Fit> {
        let wanted: Vec<_> = table.physical_ids().iter().take(1).map(|id| (*id, at)).collect();
        let current = self.schemas.table_schemas(&wanted).await?.pop().flatten();
        Ok(current.map_or(Fit::Changed, |current| Fit::of(table, &current)))
    }

    /// Passes `take` each row of `range` at `at`, with its record key. Each request reads one page of it.
    pub(super) async fn scan(
        &self,
        table: &Arc<TableSchema>,
        mut range: KeyRange,
        at: Ts,
        mut take: impl AsyncFnMut(&[u8], Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let most =
            self.range_rows.min(if table.columns().iter().any(is_large) { LARGE_PAGE_ROWS } else { PAGE_ROWS.1 });
        let (reader, mut limit) = (self.cluster.snapshot_reader(), most.min(PAGE_ROWS.0));
        let mut rows = RowBatch::new(table.clone(), table.id());
        loop {
            let page = reader.scan(range.clone(), at, limit).await?;
            for (key, value) in &page {
                rows.truncate(0);
                rows.push_encoded(table.version(), at, key, None, Some(value))?;
                if let Some(row) = rows.last().and_then(|change| change.after()) {
                    take(key, row).await?;
                }
            }
            let Some((last, _)) = page.last().filter(|_| page.len() == limit) else { return Ok(()) };
            range.start = successor(last);
            let largest = page.iter().map(|(_, value)| value.len()).fold(1, usize::max);
            limit = (PAGE_BYTES / largest).clamp(1, most.min(limit * 4));
        }
    }
}

impl Fit {
    fn of(held: &TableSchema, current: &TableSchema) -> Self {
        let is_kept = |column: &Column| current.columns().iter().any(|other| holds_the_same(column, other));
        let key = |table: &TableSchema| -> Vec<_> {
            let positions = table.layout().identity_key().into_iter().flat_map(|key| key.positions());
            positions.map(|position| table.columns()[position].id()).collect()
        };
        if (held.source_name(), held.physical_ids()) != (current.source_name(), current.physical_ids())
            || !held.columns().iter().all(is_kept)
        {
            Self::Changed
        } else if held.columns().len() < current.columns().len() || key(held) != key(current) {
            Self::Widened
        } else {
            Self::Same
        }
    }
}

fn is_large(column: &Column) -> bool {
    matches!(column.column_type(), ColumnType::MediumBlob | ColumnType::LongBlob | ColumnType::Json)
}

/// A column that is rewritten gets another id, so one that keeps it holds its values.
fn holds_the_same(one: &Column, other: &Column) -> bool {
    (one.id(), one.name(), one.charset(), one.elements())
        == (other.id(), other.name(), other.charset(), other.elements())
}

/// The range that holds only `key`.
pub(super) fn only(key: &[u8]) -> KeyRange {
    KeyRange::new(key.to_vec(), successor(key))
}

fn successor(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

async fn release(hold: &GcHold) {
    if let Err(error) = hold.release().await {
        tracing::warn!(%error, "the GC safe point stays in PD until it expires");
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::schema::TableBuilder;
    use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, GcSemantics};
    use tiderace_testbed::unstable::tidb::{Tidb, TidbOptions};

    use super::*;

    #[tokio::test]
    async fn gc_is_held_behind_what_is_needed_until_the_end() {
        for gc_semantics in [GcSemantics::Classic, GcSemantics::Barrier] {
            let resolved_ts_interval = Duration::from_millis(20);
            let options = ClusterOptions { gc_semantics, resolved_ts_interval, ..ClusterOptions::default() };
            let tidb = Tidb::bootstrap(Cluster::start(options).await.unwrap(), TidbOptions::default()).await.unwrap();
            let cluster = tidb.cluster();
            let others = || cluster.service_safe_points().into_iter().filter(|it| it.service_id != "gc_worker");
            let hold = || others().find(|it| it.service_id.starts_with("tiderace-verify-")).unwrap().safe_point;
            let clients = TikvCluster::connect(tiderace_tikv::Options::new([cluster.pd_url()])).await.unwrap();
            let upstream = Upstream::open(clients, 1).await.unwrap();

            let first = upstream.recent().await.unwrap();
            assert!(hold() < first && cluster.advance_gc(cluster.now()) < first);
            let later = upstream.now().await.unwrap();
            upstream.let_go_below(later);
            upstream.confirm_hold().await.unwrap();
            assert_eq!(hold(), later.prev());
            upstream.close().await;
            assert_eq!(others().count(), 0);

            cluster.advance_gc(cluster.now());
            assert_eq!(upstream.confirm_hold().await.unwrap_err().kind(), tiderace_common::ErrorKind::Collected);
        }
    }

    #[test]
    fn only_ddl_that_touches_the_compared_rows_starts_a_table_over() {
        let table =
            |id, name, second| TableBuilder::new(id, "d", name).columns(&["id int", second]).primary_key(&["id"]);
        let held = table(1, "t", "a int").build().routed(TableName::new("to", "t"));
        for (current, fit) in [
            (table(1, "t", "a bigint").index("i", &["a"]).version(Ts(9)), Fit::Same),
            (table(1, "t", "a int").column("b int"), Fit::Widened),
            (table(1, "t", "b int"), Fit::Changed),
            (table(1, "u", "a int"), Fit::Changed),
            (table(2, "t", "a int"), Fit::Changed),
            (table(1, "t", "a int").partitions(&[1, 2]), Fit::Changed),
        ] {
            assert_eq!(Fit::of(&held, &current.build()), fit, "{}", current.json());
        }
    }
}
