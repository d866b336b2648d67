//! The sink for MySQL and TiDB.

mod config;
mod ddl;
mod dml;
mod failure;
mod fence;
mod format;
mod identity;
mod ledger;
mod quote;
pub mod readback;
mod server;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::{DdlEvent, Error, ErrorKind, Position, Result, RowWrite, Sink, SnapshotTargets, TableId, Ts};

pub(crate) use self::config::MysqlConfig;
use self::ddl::DdlWriter;
use self::dml::RowWriter;
pub use self::dml::mysql_requests;
use self::failure::{Failure, coded, retry};
use self::fence::Fence;
use self::ledger::Ledger;
use self::server::{Access, Server};
use self::session::Pool;
use crate::SinkContext;
use crate::blackhole::Blackhole;
use crate::kind::SinkKind;

const CONTROL_SESSIONS: usize = 4;
/// Past this many DDL events between two checkpoints, the ledger keeps the rows of the tables that the oldest dropped.
const REMEMBERED_DROPS: usize = 65_536;

struct MysqlSink {
    rows: RowWriter,
    ddl: DdlWriter,
    ledger: Arc<Ledger>,
    control: Arc<Pool>,
    server: Arc<Server>,
    syncpoint_retention: Duration,
    /// A dropped table's ledger row stays until the checkpoint has passed the drop, since until then it may be asked for.
    dropped: Mutex<BTreeMap<Ts, Vec<TableId>>>,
}

#[async_trait]
impl SinkKind for MysqlConfig {
    fn destination(&self) -> String {
        format!("{}://{}", if self.dry_run { "dry-run" } else { "mysql" }, self.address())
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn Sink>> {
        open(self, context).await
    }

    fn as_mysql(&self) -> Option<&Self> {
        Some(self)
    }
}

async fn open(config: &MysqlConfig, context: SinkContext) -> Result<Arc<dyn Sink>> {
    let address = config.address();
    let refused = |what: &str, error: Error| {
        coded("ErrMySQLConnectionError", error.context(format_args!("cannot {what} {address}")))
    };
    let server = Server::probe(config, &context, Access::Write).await;
    let mut server = server.map_err(|failure| refused("connect to the downstream", failure.into_error()))?;
    tracing::info!(address, tidb = server.tidb.is_some(), "connected to the downstream");
    if server.is_upstream {
        return Err(Error::invalid(format_args!(
            "[CDC:ErrSameUpstreamDownstream] the downstream {address} is the upstream cluster itself"
        )));
    }
    if config.dry_run {
        return Ok(Arc::new(Blackhole));
    }
    let ledger = Arc::new(Ledger::new(&context, config.ledger));
    if ledger.is_enabled() {
        let read = format::refuse_newer(&server, &ledger).await;
        read.map_err(|failure| refused("use the ledger in tidb_cdc on", failure.into_error()))?;
    }
    match context.epoch {
        Some(epoch) if ledger.is_enabled() => {
            let fence = Fence::raise(&server, &ledger, context.upstream_id.unwrap_or(0), epoch).await;
            let fence = fence.map_err(|failure| refused("record the term in tidb_cdc on", failure.into_error()))?;
            server.fence = Some(Arc::new(fence));
        }
        Some(_) => tracing::warn!(
            changefeed = %context.changefeed,
            "with enable-ddl-ts=false, nothing stops a node that was frozen from writing late"
        ),
        None => {}
    }
    let server = Arc::new(server);
    let control = Arc::new(Pool::new(server.clone(), CONTROL_SESSIONS));
    if let Some(fence) = &server.fence {
        let evict = || async {
            let mut session = control.lease().await?;
            fence.evict(&mut session).await.map(|()| session.release())
        };
        retry(evict).await.map_err(|error| refused("shut earlier terms out of", error))?;
    }
    let create = async {
        let mut session = control.lease().await?;
        ledger.create(&mut session).await.map(|()| session.release())
    };
    create.await.map_err(|failure| refused("create the ledger in tidb_cdc on", failure.into_error()))?;
    Ok(Arc::new(MysqlSink {
        rows: RowWriter::new(server.clone(), config, context.observer.clone()),
        ddl: DdlWriter::new(server.clone(), ledger.clone(), control.clone(), config, &context),
        ledger,
        control,
        server,
        syncpoint_retention: context.syncpoint_retention,
        dropped: Mutex::default(),
    }))
}

impl MysqlSink {
    /// A writer whose term is over can meet tables that its successor has changed. That must not stop the changefeed.
    async fn unless_fenced(&self, outcome: Result<()>) -> Result<()> {
        let is_fatal = |error: &Error| !error.is_retryable() && error.kind() != ErrorKind::Fenced;
        if self.server.fence.is_some() && outcome.as_ref().is_err_and(is_fatal) {
            match Box::pin(self.server.connect()).await {
                Ok(session) => session.close().await,
                Err(Failure::Final(error)) if error.kind() == ErrorKind::Fenced => return Err(error),
                Err(_) => {}
            }
        }
        outcome
    }
}

#[async_trait]
impl Sink for MysqlSink {
    async fn prepare_snapshot(&self, snapshot: &SnapshotTargets) -> Result<()> {
        self.unless_fenced(self.ddl.prepare_snapshot(snapshot).await).await
    }

    async fn write_rows(&self, rows: &[RowWrite]) -> Result<()> {
        self.unless_fenced(self.rows.write(rows).await).await
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        self.unless_fenced(self.ddl.write(ddl).await).await?;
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
            self.ledger.syncpoint(&mut session, ts, self.server.tidb.is_some()).await?;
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

    async fn clear_ledger(&self) -> Result<()> {
        let clear = || async {
            let mut session = self.control.lease().await?;
            self.ledger.clear(&mut session).await.map(|()| session.release())
        };
        retry(clear).await.map_err(|error| error.context("cannot clear the ledger in tidb_cdc"))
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
