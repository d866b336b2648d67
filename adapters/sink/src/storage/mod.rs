//! The object-storage sink: CSV or canal-json files in TiCDC's directory layout.
//!
//! A schema file comes before its data, and a data file before its index. Only indexes and `metadata` are ever
//! replaced. The sink keeps nothing that it could not find again in the bucket, so it can be killed at any point.

mod bucket;
mod checkpoint;
mod config;
mod ddl;
mod expiry;
mod format;
mod layout;
mod schema_file;
mod series;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tiderace_common::schema::TableSchema;
use tiderace_common::{DdlEvent, Error, Gathering, Position, Result, RowWrite, Sink, SnapshotTargets, TableId, Ts};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

pub(crate) use self::bucket::{Bucket, BucketConfig};
pub(crate) use self::config::StorageConfig;
pub use self::schema_file::{SchemaColumn, SchemaFile};
use self::writer::Writer;
use crate::SinkContext;
use crate::announce::announce_snapshot;
use crate::blackhole::Blackhole;
use crate::kind::SinkKind;

#[async_trait]
impl SinkKind for StorageConfig {
    fn destination(&self) -> String {
        self.bucket.as_ref().map_or("noop://".to_owned(), BucketConfig::name)
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn Sink>> {
        Ok(match &self.bucket {
            Some(bucket) => Arc::new(StorageSink::new(self, bucket.open().await?, &context)),
            None => Arc::new(Blackhole),
        })
    }

    fn check_table(&self, table: &Arc<TableSchema>) -> Result<()> {
        self.selectors.select(table).map(drop)
    }

    fn splits_updates(&self) -> bool {
        self.splits_updates
    }

    fn can_split_tables(&self) -> bool {
        false
    }
}

struct StorageSink {
    writer: Writer,
    checkpoint: watch::Sender<Ts>,
    closing: watch::Sender<bool>,
    /// The task that writes `metadata`. Both tasks end when the sink is dropped.
    publisher: Mutex<JoinSet<Result<()>>>,
    _expiry: JoinSet<()>,
}

impl StorageSink {
    fn new(config: &StorageConfig, bucket: Bucket, context: &SinkContext) -> Self {
        let (bucket, checkpoint, closing) = (Arc::new(bucket), watch::Sender::default(), watch::Sender::default());
        let (mut publisher, mut expiry) = (JoinSet::new(), JoinSet::new());
        publisher.spawn(checkpoint::publish(bucket.clone(), checkpoint.subscribe(), closing.subscribe()));
        if let Some(rule) = config.expiry.clone() {
            let zone = context.time_zone.clone();
            expiry.spawn(rule.run(bucket.clone(), config.has_id_paths, zone, checkpoint.subscribe()));
        }
        let writer = Writer::new(config.clone(), bucket, context);
        Self { writer, checkpoint, closing, publisher: Mutex::new(publisher), _expiry: expiry }
    }
}

#[async_trait]
impl Sink for StorageSink {
    fn gathering(&self) -> Option<Gathering> {
        Some(Gathering::new(self.writer.config.flush_interval, self.writer.config.file_size))
    }

    async fn write_rows(&self, rows: &[RowWrite]) -> Result<()> {
        self.writer.write_rows(rows).await
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        self.writer.write_ddl(ddl).await
    }

    async fn prepare_snapshot(&self, snapshot: &SnapshotTargets) -> Result<()> {
        announce_snapshot(self, snapshot, &self.writer.zone).await
    }

    /// There is no ledger: a DDL that is repeated finds its files in place.
    async fn resume_positions(&self, tables: &[TableId]) -> Result<Vec<Option<Position>>> {
        self.writer.series.forget_tables(tables);
        Ok(vec![None; tables.len()])
    }

    /// `metadata` follows within seconds. A failure to write it is returned by the next call.
    async fn write_checkpoint(&self, ts: Ts) -> Result<()> {
        self.checkpoint.send_modify(|checkpoint| *checkpoint = ts.max(*checkpoint));
        match self.publisher.lock().await.try_join_next() {
            Some(ended) => ended.map_err(Error::unavailable)?,
            None => Ok(()),
        }
    }

    async fn close(&self) {
        self.closing.send_replace(true);
        if let Some(Ok(Err(error))) = self.publisher.lock().await.join_next().await {
            tracing::warn!("the metadata file is behind the checkpoint: {error}");
        }
    }
}
