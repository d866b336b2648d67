//! What all changefeeds of a process share: the upstream's clients and the stores.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{MemoryBudget, Result, SchemaStore, TableFilter, TableSet, Tls, Ts};
use tiderace_eventservice::{BrokerOptions, EventBroker};
use tiderace_eventstore::SegmentStore;
use tiderace_schemastore::SchemaHistory;
use tiderace_tikv::TikvCluster;
use tokio::time::timeout;

pub(crate) const LEAST_MEMORY_BUDGET: usize = 16 << 20;
/// How often a slow start says what it is waiting for.
const NOTICE_INTERVAL: Duration = Duration::from_secs(5);

/// How the process's memory budget is cut. What is left over is for the sinks' statements and network buffers.
#[derive(Clone, Copy)]
pub(crate) struct MemoryShares {
    /// Uncommitted rows.
    pub puller: usize,
    /// Committed rows that are not on disk.
    pub event_store: usize,
    /// Decoded rows on their way to the sinks, of all changefeeds together.
    pub changefeeds: usize,
}

impl MemoryShares {
    pub(crate) fn of(total: usize) -> Self {
        Self { puller: total / 4, event_store: total / 8 * 3, changefeeds: total / 4 }
    }

    /// For a client whose uncommitted rows spill into the data directory.
    pub(crate) fn upstream_options(
        self,
        pd_urls: &[String],
        tls: Option<Tls>,
        data_dir: &Path,
    ) -> tiderace_tikv::Options {
        let options = tiderace_tikv::Options::new(pd_urls).with_tls(tls);
        options.with_memory(MemoryBudget::new(self.puller)).with_spill_dir(data_dir.join("spill"))
    }
}

/// The way from the upstream to the dispatchers.
pub(crate) struct Stores {
    #[cfg(feature = "cli")]
    pub changes: Arc<SegmentStore>,
    pub schemas: Arc<SchemaHistory>,
    pub events: Arc<EventBroker>,
    pub cores: usize,
}

impl Stores {
    /// `name` is that of the GC keeper: a server's advertise address.
    pub(crate) async fn start(
        name: &str,
        cluster: &TikvCluster,
        directory: &Path,
        memory: MemoryShares,
        gc_interval: Duration,
    ) -> Result<Self> {
        let store_options = tiderace_eventstore::Options::new(directory.join("events"))
            .with_memory(MemoryBudget::new(memory.event_store));
        let changes = Arc::new(SegmentStore::open(cluster.change_source(), store_options)?);
        let mut schema_options = tiderace_schemastore::Options::new(name);
        schema_options.gc_interval = gc_interval;
        let schemas =
            SchemaHistory::open(cluster.pd(), cluster.snapshot_reader(), cluster.change_source(), schema_options);
        let schemas = Arc::new(schemas.await?);

        let cores = tokio::runtime::Handle::current().metrics().num_workers();
        let mut broker_options = BrokerOptions::default();
        // A scan that reads the disk leaves its core to another.
        broker_options.scan_workers = 2 * cores;
        broker_options.memory_bytes = memory.changefeeds;
        let events = EventBroker::new(changes.clone(), schemas.clone(), broker_options);
        let events = Arc::new(events.with_snapshots(cluster.snapshot_reader()));
        Ok(Self {
            #[cfg(feature = "cli")]
            changes,
            schemas,
            events,
            cores,
        })
    }

    /// The table set at `at`, once the schema is known that far.
    pub(crate) async fn tables(&self, filter: &TableFilter, at: Ts) -> Result<TableSet> {
        let schemas = &self.schemas;
        loop {
            match timeout(NOTICE_INTERVAL, schemas.wait_resolved_above(at.prev())).await {
                Ok(resolved) => return resolved.and(schemas.tables(filter, at).await),
                Err(_) => match schemas.blocker().await {
                    Some(blocker) => tracing::warn!("the schema at the start ts is not known yet: {blocker}"),
                    None => tracing::info!("still reading the DDL history"),
                },
            }
        }
    }

    pub(crate) async fn close(&self) {
        if let Err(error) = self.schemas.close().await {
            tracing::warn!(%error, "the schema store's GC keeper stays in PD until it expires");
        }
    }
}
