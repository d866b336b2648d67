//! The sink for MySQL and TiDB.

mod config;
mod ddl;
mod dml;
mod failure;
mod ledger;
mod quote;
mod server;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::{DdlEvent, Position, Result, TableId, Ts};
use tiderace_common::{RowWrite, Sink};

pub(crate) use self::config::MysqlConfig;
use self::ddl::DdlWriter;
use self::dml::RowWriter;
pub use self::dml::mysql_requests;
use self::failure::retry;
use self::ledger::Ledger;
use self::server::Server;
use self::session::Pool;
use crate::SinkContext;
use crate::blackhole::Blackhole;

const CONTROL_SESSIONS: usize = 4;
/// Past this many DDL events between two checkpoints, the ledger keeps the rows of the tables that the oldest dropped.
const REMEMBERED_DROPS: usize = 65_536;

struct MysqlSink {
    rows: RowWriter,
    ddl: DdlWriter,
    ledger: Arc<Ledger>,
    control: Arc<Pool>,
    tidb: bool,
    syncpoint_retention: Duration,
    /// A dropped table's ledger row stays until the checkpoint has passed the drop, since until then it may be asked for.
    dropped: Mutex<BTreeMap<Ts, Vec<TableId>>>,
}

pub(crate) async fn open(config: &MysqlConfig, context: SinkContext) -> Result<Arc<dyn Sink>> {
    let address = config.address();
    let server = Server::probe(config)
        .await
        .map_err(|failure| failure.into_error().context(format_args!("cannot connect to the downstream {address}")))?;
    tracing::info!(address, tidb = server.tidb.is_some(), "connected to the downstream");
    if config.dry_run {
        return Ok(Arc::new(Blackhole));
    }
    let server = Arc::new(server);
    let ledger = Arc::new(Ledger::new(&context, config.ledger));
    let control = Arc::new(Pool::new(server.clone(), CONTROL_SESSIONS));
    let create = async {
        let mut session = control.lease().await?;
        ledger.create(&mut session).await.map(|()| session.release())
    };
    create.await.map_err(|failure| {
        failure.into_error().context(format_args!("cannot create the ledger in tidb_cdc on {address}"))
    })?;
    Ok(Arc::new(MysqlSink {
        rows: RowWriter::new(server.clone(), config),
        ddl: DdlWriter::new(server.clone(), ledger.clone(), control.clone(), config, &context),
        ledger,
        control,
        tidb: server.tidb.is_some(),
        syncpoint_retention: context.syncpoint_retention,
        dropped: Mutex::default(),
    }))
}

#[async_trait]
impl Sink for MysqlSink {
    async fn write_rows(&self, rows: &[RowWrite]) -> Result<()> {
        self.rows.write(rows).await
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        self.ddl.write(ddl).await?;
        if self.ledger.is_enabled() && !ddl.dropped.is_empty() {
            let mut dropped = self.dropped.lock();
            dropped.insert(ddl.commit_ts, ddl.dropped.clone());
            if dropped.len() > REMEMBERED_DROPS {
                dropped.pop_first();
            }
        }
        Ok(())
    }

    async fn write_syncpoint(&self, ts: Ts) -> Result<()> {
        let write = || async {
            let mut session = self.control.lease().await?;
            self.ledger.syncpoint(&mut session, ts, self.tidb).await?;
            match self.ledger.expire_syncpoints(&mut session, self.syncpoint_retention).await {
                Ok(()) => session.release(),
                Err(failure) => tracing::warn!(%failure, "cannot delete old syncpoints"),
            }
            Ok(())
        };
        retry(write).await.map_err(|error| error.context(Position::syncpoint(ts)))
    }

    async fn resume_positions(&self, tables: &[TableId]) -> Result<Vec<Option<Position>>> {
        let read = || async {
            let mut session = self.control.lease().await?;
            self.ledger.positions(&mut session, tables).await.inspect(|_| session.release())
        };
        retry(read).await.map_err(|error| error.context("cannot read tidb_cdc.ddl_ts_v1"))
    }

    async fn write_checkpoint(&self, ts: Ts) -> Result<()> {
        let passed = {
            let mut dropped = self.dropped.lock();
            let later = dropped.split_off(&ts.next());
            std::mem::replace(&mut *dropped, later)
        };
        for (ts, tables) in passed {
            let forget = async {
                let mut session = self.control.lease().await?;
                self.ledger.forget(&mut session, ts, &tables).await.map(|()| session.release())
            };
            if let Err(failure) = forget.await {
                tracing::warn!(%failure, "the ledger keeps the rows of some dropped tables");
                break;
            }
        }
        Ok(())
    }

    async fn close(&self) {
        tokio::join!(self.rows.close(), self.ddl.close(), self.control.close());
    }
}
