//! Shutting out the writers of a changefeed's earlier terms.
//!
//! `term_v1` holds the highest epoch that has opened the sink. `fence_v1` has a row for each session, which every
//! transaction of that session locks first. No two sessions share a row, and revoking one waits for its transaction.
//!
//! A new session adds its row and then reads the term. A new term raises the epoch and then reads the rows. So either
//! the session finds that it is too late, or the term finds the session, and [`eviction`] deals with it.

mod eviction;
mod janitor;
mod processes;

use std::sync::Arc;

use tiderace_common::{Error, ErrorKind, MaintainerEpoch};

use self::janitor::Janitor;
use self::processes::Holder;
use super::failure::Attempt;
use super::format::{SESSIONS, TERMS, create_table};
use super::ledger::Ledger;
use super::quote;
use super::server::Server;
use super::session::Session;

/// One sink's part in a term.
pub(super) struct Fence {
    epoch: MaintainerEpoch,
    /// The three values that name the changefeed. Epochs of different upstreams cannot be compared.
    owner: String,
    is_ours: String,
    tidb: bool,
    janitor: Janitor,
}

/// A session's row.
pub(super) struct Pass {
    fence: Arc<Fence>,
    holder: Holder,
    /// Locks the row and returns it, if it stands.
    pub(super) check: String,
}

impl Fence {
    /// Records that the term has begun. From then on no session of an earlier one is admitted.
    pub(super) async fn raise(
        server: &Server,
        ledger: &Ledger,
        upstream: u64,
        epoch: MaintainerEpoch,
    ) -> Attempt<Self> {
        let fence = Self {
            epoch,
            owner: format!("{},{upstream}", ledger.owner()),
            is_ours: format!("{} AND upstream_id={upstream}", ledger.is_ours()),
            tidb: server.tidb.is_some(),
            janitor: Janitor::start(server.clone()),
        };
        let mut session = server.connect().await?;
        create_table(&mut session, TERMS).await?;
        create_table(&mut session, SESSIONS).await?;
        if fence.term(&mut session).await? < Some(epoch) {
            let sql = format!(
                "INSERT INTO tidb_cdc.term_v1 VALUES ({},{epoch}) \
                 ON DUPLICATE KEY UPDATE epoch=GREATEST(epoch,{epoch})",
                fence.owner
            );
            session.run(sql).await?;
        }
        session.close().await;
        Ok(fence)
    }

    /// Gives a new session its row, unless the term is over.
    pub(super) async fn admit(self: &Arc<Self>, session: &mut Session) -> Attempt<Pass> {
        let (holder, epoch) = (Holder::new(session, self.tidb).await?, self.epoch);
        let Holder { pass: id, connection } = &holder;
        let check = format!("SELECT 1 FROM tidb_cdc.fence_v1 WHERE id='{id}' AND revoked=0 FOR UPDATE");
        let place = format!("{},{}", connection.id, quote::string(&connection.host));
        let insert = format!("INSERT INTO tidb_cdc.fence_v1 VALUES ('{id}',{},{epoch},{place},0)", self.owner);
        // Before the row, which may be written although no answer comes.
        let pass = Pass { fence: self.clone(), holder, check };
        session.run(insert).await?;
        let refusal = match self.term(session).await? {
            Some(term) if term == epoch => {
                self.janitor.wake();
                return Ok(pass);
            }
            Some(term) if term > epoch => {
                Error::new(ErrorKind::Fenced, format_args!("the term of epoch {epoch} is over: epoch {term} has begun"))
            }
            _ => Error::unavailable(format_args!("tidb_cdc.term_v1 has lost the record of epoch {epoch}")),
        };
        // If this fails, the next term deletes the row.
        _ = session.run(pass.removal()).await;
        Err(refusal.into())
    }

    async fn term(&self, session: &mut Session) -> Attempt<Option<MaintainerEpoch>> {
        let epoch = session.value(format!("SELECT epoch FROM tidb_cdc.term_v1 WHERE {}", self.is_ours)).await?;
        Ok(epoch.and_then(|epoch| epoch.parse().ok()).map(MaintainerEpoch))
    }
}

impl Pass {
    /// The statement that gives it up.
    pub(super) fn removal(&self) -> String {
        removal(&self.holder.pass)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.fence.janitor.remember(std::mem::take(&mut self.holder));
    }
}

/// Rows are changed one by one, since a scan could wait for the lock on another session's row.
fn removal(id: &str) -> String {
    format!("DELETE FROM tidb_cdc.fence_v1 WHERE id={}", quote::string(id))
}
