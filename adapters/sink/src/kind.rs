//! What [`SinkConfig`](crate::SinkConfig) asks of each kind of sink.

use std::sync::Arc;

use async_trait::async_trait;
use tiderace_common::schema::TableSchema;
use tiderace_common::{Result, Sink};

use crate::SinkContext;

/// One sink's checked parameters. `SinkConfig` documents each method under the same name.
#[async_trait]
pub(crate) trait SinkKind: Send + Sync {
    /// `cdc run` names its checkpoints after this, so it must not change.
    fn destination(&self) -> String;

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn Sink>>;

    async fn check(&self, context: SinkContext) -> Result<()> {
        self.open(SinkContext { epoch: None, ..context }).await?.close().await;
        Ok(())
    }

    fn check_table(&self, _table: &Arc<TableSchema>) -> Result<()> {
        Ok(())
    }

    fn splits_updates(&self) -> bool {
        true
    }

    fn can_split_tables(&self) -> bool {
        true
    }

    fn useful_memory(&self) -> usize {
        usize::MAX
    }

    #[cfg(feature = "mysql")]
    fn as_mysql(&self) -> Option<&crate::mysql::MysqlConfig> {
        None
    }
}
