//! Opening the Kafka sink, with or without transactions.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use tiderace_common::schema::TableSchema;
use tiderace_common::{Result, Sink};

use super::KafkaConfig;
use super::client::Cluster;
use super::large::Overflow;
use super::once::OnceSink;
use super::sink::KafkaSink;
use crate::SinkContext;
use crate::kind::SinkKind;

const ROW_BYTES_PER_CORE: usize = 4 << 20;
/// With transactions, rows are under way for several round trips rather than one.
const TRANSACTION_FACTOR: usize = 4;

#[async_trait]
impl SinkKind for KafkaConfig {
    fn destination(&self) -> String {
        let brokers: Vec<_> = self.connection.brokers.iter().map(ToString::to_string).collect();
        format!("kafka://{}/{}", brokers.join(","), self.dispatch.default_topic())
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn Sink>> {
        if let Some(timeout) = self.producing.transaction_timeout {
            let sink: Arc<dyn Sink> = Arc::new(Box::pin(OnceSink::open(self, context, timeout)).await?);
            return Ok(sink);
        }
        let cluster = Cluster::new(&self.connection, &context.changefeed)?;
        Ok(KafkaSink::open(self, context, cluster, None).await?)
    }

    /// Opens all that `open` does, and fences nobody.
    async fn check(&self, context: SinkContext) -> Result<()> {
        match self.producing.transaction_timeout {
            Some(timeout) => Box::pin(OnceSink::check(self, context, timeout)).await?,
            None => self.open(context).await?.close().await,
        }
        Ok(())
    }

    fn check_table(&self, table: &Arc<TableSchema>) -> Result<()> {
        self.dispatch.partitioner(table, &TimeZone::UTC)?;
        self.select(table).map(drop)
    }

    fn splits_updates(&self) -> bool {
        self.splits_updates
    }

    /// It sends rows as they come, so those that wait would only leave the cache and take fresh pages.
    fn useful_memory(&self) -> usize {
        // A few large rows can take long to be stored, and should not hold up the rest.
        if matches!(self.overflow, Overflow::ClaimCheck { .. }) {
            return usize::MAX;
        }
        let per_core = ROW_BYTES_PER_CORE * if self.is_exactly_once() { TRANSACTION_FACTOR } else { 1 };
        std::thread::available_parallelism().map_or(1, usize::from).max(2) * per_core
    }
}
