//! The sink that discards everything.

use async_trait::async_trait;
use tiderace_common::{DdlEvent, Result};
use tiderace_common::{RowWrite, Sink};

pub(crate) struct Blackhole;

#[async_trait]
impl Sink for Blackhole {
    async fn write_rows(&self, _rows: &[RowWrite]) -> Result<()> {
        Ok(())
    }

    async fn write_ddl(&self, _ddl: &DdlEvent) -> Result<()> {
        Ok(())
    }
}
