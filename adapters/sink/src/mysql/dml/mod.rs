//! Writing rows: [`plan`] orders them into transactions, [`render`] spells those, and this module runs them.

mod blame;
mod literal;
mod plan;
mod preview;
mod render;
mod script;

use std::sync::{Arc, Once};
use std::time::Duration;

use futures::stream::{self, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tiderace_common::{Atomicity, Result, RowWrite};
use tokio::time::Instant;

use self::blame::describe;
use self::literal::Vectors;
pub(super) use self::literal::{LATIN1_EXTRAS, is_characters};
use self::plan::{Chain, Txn};
pub use self::preview::mysql_requests;
use self::render::{Renderer, Style};
use self::script::Script;
use super::config::MysqlConfig;
use super::failure::{Attempt, Failure, Retry, code, coded};
use super::server::{Server, within};
use super::session::{Pool, Session, revoked};
use crate::SinkObserver;

/// One duplicate key means that more are likely, so every transaction is safe for this long after it.
const SAFE_AFTER_DUPLICATE: Duration = Duration::from_secs(5);
/// After so many deadlocks a transaction runs alone, so that our own writers cannot starve it.
const DEADLOCKS_BEFORE_ALONE: u32 = 2;

pub(super) struct RowWriter {
    sessions: Pool,
    workers: usize,
    style: Style,
    atomicity: Atomicity,
    max_txn_rows: usize,
    request_timeout: Duration,
    safe_mode: bool,
    last_duplicate: Mutex<Option<Instant>>,
    /// Invalid text tends to be in many rows.
    text_warning: Once,
    observer: Arc<dyn SinkObserver>,
}

impl RowWriter {
    pub(super) fn new(server: Arc<Server>, config: &MysqlConfig, observer: Arc<dyn SinkObserver>) -> Self {
        let tidb = server.tidb.is_some();
        let workers = config.workers.unwrap_or(if tidb { 64 } else { 16 });
        let style = Style {
            max_packet: server.max_packet,
            multi_statement: config.multi_statement,
            multi_row: config.multi_row,
            row_constructors: config.row_constructors,
            vectors: if tidb || config.has_vector_type { Vectors::AsText } else { Vectors::Converted },
        };
        Self {
            sessions: Pool::new(server, workers),
            workers,
            style,
            atomicity: config.atomicity,
            max_txn_rows: config.max_txn_rows,
            request_timeout: config.timeouts.write + config.timeouts.read,
            safe_mode: config.safe_mode,
            last_duplicate: Mutex::default(),
            text_warning: Once::new(),
            observer,
        }
    }

    pub(super) async fn write(&self, rows: &[RowWrite]) -> Result<()> {
        let began = Instant::now();
        let chains = plan::plan(rows, self.atomicity, self.max_txn_rows);
        self.observer.planned(began.elapsed());
        stream::iter(chains).map(Ok).try_for_each_concurrent(self.workers, |chain| self.run(chain)).await
    }

    pub(super) async fn close(&self) {
        self.sessions.close().await;
    }

    async fn run(&self, chain: Chain<'_>) -> Result<()> {
        for stage in chain {
            stream::iter(stage).map(Ok).try_for_each_concurrent(self.workers, |txn| self.commit(txn)).await?;
        }
        Ok(())
    }

    async fn commit(&self, txn: Txn<'_>) -> Result<()> {
        let since_duplicate = self.last_duplicate.lock().map(|at| at.elapsed());
        let mut safe = self.safe_mode || since_duplicate.is_some_and(|time| time < SAFE_AFTER_DUPLICATE);
        let mut deadlocks = 0;
        let mut retry = Retry::new();
        while let Err(failure) = self.attempt(&txn, &mut safe, deadlocks >= DEADLOCKS_BEFORE_ALONE).await {
            match failure.code() {
                Some(code::DUPLICATE_ENTRY) if !safe => {
                    // The server's message quotes the user's data.
                    tracing::warn!(rows = describe(&txn), "met a duplicate key; switching to safe mode");
                    *self.last_duplicate.lock() = Some(Instant::now());
                    safe = true;
                }
                Some(code::DEADLOCK | code::WRITE_CONFLICT) if deadlocks < DEADLOCKS_BEFORE_ALONE => {
                    deadlocks += 1;
                }
                _ => {
                    if matches!(failure, Failure::Lost(_)) {
                        self.sessions.discard_idle();
                    }
                    if let Err(failure) = retry.after(failure).await {
                        let (rows, failure) = Box::pin(self.blame(&txn, failure)).await;
                        let error = failure.into_error().context(format_args!("cannot write {rows}"));
                        return Err(coded("ErrMySQLTxnError", error));
                    }
                    self.observer.retried();
                }
            }
        }
        Ok(())
    }

    /// Sets `safe` if it fails and the transaction may have committed nevertheless.
    async fn attempt(&self, txn: &Txn<'_>, safe: &mut bool, alone: bool) -> Attempt<()> {
        let mut session = if alone { self.sessions.lease_alone().await? } else { self.sessions.lease().await? };
        let began = Instant::now();
        if let Err(failure) = self.send_statements(&mut session, txn, *safe).await {
            if failure.code().is_some() && session.run("ROLLBACK").await.is_ok() {
                session.release();
            }
            return Err(failure);
        }
        // On its own, so that an attempt that we gave up on cannot commit later, over newer rows. Once this is sent,
        // the transaction holds its locks, and the next attempt queues behind it.
        if let Err(failure) = session.run("COMMIT").await {
            // TiDB finds these only now, and has then rolled back.
            if !matches!(failure.code(), Some(code::DUPLICATE_ENTRY | code::WRITE_CONFLICT | code::DEADLOCK)) {
                *safe = true;
                if let Some(piece) = txn.pieces.iter().find(|piece| piece.table.key.is_none()) {
                    let table = piece.table.schema.name();
                    tracing::warn!(%table, "a commit's outcome is unknown; a table without a key may get rows twice");
                }
            }
            return Err(failure);
        }
        session.release();
        self.observer.committed(began.elapsed());
        Ok(())
    }

    async fn send_statements(&self, session: &mut Session, txn: &Txn<'_>, safe: bool) -> Attempt<()> {
        let mut renderer = Renderer::new(self.style, safe);
        renderer.script.push(&[b"BEGIN"]);
        session.pass.iter().for_each(|pass| renderer.script.push(&[pass.check.as_bytes()]));
        let mut may_commit = session.pass.is_none();
        for piece in &txn.pieces {
            renderer.piece(piece)?;
            if let Some(column) = &renderer.invalid_text {
                self.text_warning.call_once(|| {
                    tracing::warn!(column, "a UTF-8 column holds other bytes; the downstream may cut the value there");
                });
            }
            if renderer.script.is_full() {
                self.flush(session, &mut renderer.script, &mut may_commit).await?;
            }
        }
        self.flush(session, &mut renderer.script, &mut may_commit).await
    }

    /// The fence's check is in the first script, and is the only statement that returns a row.
    async fn flush(&self, session: &mut Session, script: &mut Script, may_commit: &mut bool) -> Attempt<()> {
        for request in script.requests() {
            *may_commit |= within(self.request_timeout, session.finds_row(request)).await?;
            self.observer.wrote(request.len());
        }
        script.clear();
        if *may_commit { Ok(()) } else { Err(revoked()) }
    }
}
