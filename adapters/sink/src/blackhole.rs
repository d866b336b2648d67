//! The sink that discards everything.

use std::sync::Arc;

use async_trait::async_trait;
use tiderace_common::{DdlEvent, Result, RowWrite, Sink};

use crate::SinkContext;
use crate::kind::SinkKind;

pub(crate) struct Blackhole;

#[async_trait]
impl SinkKind for Blackhole {
    fn destination(&self) -> String {
        "blackhole://".to_owned()
    }

    async fn open(&self, _context: SinkContext) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(Self))
    }
}

#[async_trait]
impl Sink for Blackhole {
    async fn write_rows(&self, _rows: &[RowWrite]) -> Result<()> {
        Ok(())
    }

    async fn write_ddl(&self, _ddl: &DdlEvent) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::MaintainerEpoch;
    use tiderace_common::contract::{Contract, Durable, SinkHarness};
    use tiderace_common::schema::TableName;

    use super::*;

    #[async_trait]
    impl SinkHarness for Blackhole {
        async fn open(&self, epoch: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
            crate::fixtures::open("blackhole://", &Default::default(), epoch).await
        }

        async fn durable(&self, _: &TableName) -> Result<Durable> {
            Ok(Durable::Discarded)
        }
    }

    #[tokio::test]
    async fn keeps_what_applies_of_the_contract() {
        Contract::new().check_sink(&Blackhole).await.unwrap();
    }
}
