//! The contract suite of `tiderace-common`, on the real server.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiderace_common::contract::{Clause, Contract, Durable, SinkHarness};
use tiderace_common::schema::TableName;
use tiderace_common::{Error, MaintainerEpoch, Result, Sink};
use tokio::sync::Mutex;

use super::rig::{Rig, context, open};

struct Harness<'a, 'b>(Mutex<&'a mut Rig<'b>>);

#[async_trait]
impl SinkHarness for Harness<'_, '_> {
    async fn open(&self, epoch: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
        let url = self.0.lock().await.server.url();
        open(&url, context().map_err(Error::invalid)?.with_epoch(epoch)).await
    }

    async fn durable(&self, table: &TableName) -> Result<Durable> {
        let rows = self.0.lock().await.rows(&format!("SELECT * FROM {table}")).await.map_err(described)?;
        Ok(Durable::Rows(rows.iter().map(|row| row.split('|').map(str::to_owned).collect()).collect()))
    }

    async fn set_outage(&self, is_out: bool) -> Result<()> {
        let sql = format!("ALTER DATABASE contract READ ONLY={}", u8::from(is_out));
        self.0.lock().await.run(&sql).await.map_err(described)
    }
}

fn described(error: anyhow::Error) -> Error {
    Error::invalid(format_args!("{error:#}"))
}

pub(super) async fn every_clause_that_applies_is_kept(rig: &mut Rig<'_>) -> anyhow::Result<()> {
    let contract = Contract::new().with(Clause::Ledger).with(Clause::Fence).with(Clause::Outage);
    contract.with_deadline(Duration::from_secs(60)).check_sink(&Harness(Mutex::new(rig))).await?;
    rig.run("DROP DATABASE contract").await
}
