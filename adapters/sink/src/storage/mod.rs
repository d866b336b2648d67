//! The object-storage sink.

mod bucket;
mod layout;
mod schema_file;

use std::sync::Arc;

use tiderace_common::schema::TableSchema;
use tiderace_common::{Error, Result, Sink};
use url::Url;

pub(crate) use self::bucket::{Bucket, BucketConfig};
pub use self::schema_file::{SchemaColumn, SchemaFile};
use crate::uri::Params;
use crate::{SinkContext, SinkSettings};

#[derive(Clone)]
pub(crate) struct StorageConfig;

impl StorageConfig {
    pub(crate) fn parse(_url: &Url, _params: &mut Params, _settings: &SinkSettings) -> Result<Self> {
        Err(Error::invalid("object storage is not supported"))
    }

    pub(crate) fn destination(&self) -> String {
        String::new()
    }

    pub(crate) fn splits_updates(&self) -> bool {
        true
    }

    pub(crate) fn check_table(&self, _table: &Arc<TableSchema>) -> Result<()> {
        Ok(())
    }
}

pub(crate) async fn open(_config: &StorageConfig, _context: SinkContext) -> Result<Arc<dyn Sink>> {
    Err(Error::invalid("object storage is not supported"))
}
