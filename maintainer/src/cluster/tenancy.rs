//! What a node does with a seat, from taking it to giving it up.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tiderace_common::{
    Blocker, BlockerKind, ChangefeedId, Condition, Error, ErrorKind, KeyValueStore, MaintainerEpoch, NodeId, Result,
    Revision, Term,
};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::checkpoints::{Checkpoints, Save};
use super::guests::Guests;
use super::keys::Keys;
use super::lease::{Lease, LeasedSink};
use super::member::Shared;
use super::roster::{Ending, Roster, Seat};
use super::store::{RETRY_PAUSE, Step, Stored};
use super::{Record, Setup};
use crate::requests::{MaintainerHandle, Request};
use crate::sink::close_sink;
use crate::{Maintainer, Progress, Services, Snapshot};

const STALL_CHECK: Duration = Duration::from_secs(2);
/// The cause of a stall is stored anew each time that it has lasted twice as long, and at least this often.
const STALL_REFRESH: Duration = Duration::from_secs(600);

pub(super) struct Tenancy {
    pub shared: Arc<Shared>,
    pub lease: Arc<Lease>,
    pub saves: mpsc::Sender<Save>,
    pub changefeed: ChangefeedId,
    pub epoch: MaintainerEpoch,
    /// When the seat was created.
    pub revision: Revision,
    pub leave: CancellationToken,
}

impl Tenancy {
    pub(super) fn keys(&self) -> &Keys {
        &self.shared.directory.keys
    }

    pub(super) fn store(&self) -> &dyn KeyValueStore {
        &*self.shared.directory.store
    }

    pub(super) fn node(&self) -> &NodeId {
        &self.shared.node.id
    }

    pub(super) fn seat<'a>(&self, roster: &'a Roster) -> Option<&'a Stored<Seat>> {
        roster.seat(&self.changefeed, self.node()).filter(|seat| seat.created == self.revision)
    }

    pub(super) fn while_seated(&self) -> Step {
        Step::default().when(Condition::Created(self.key(), self.revision))
    }

    /// The changefeed as it is stored, if this seat still stands.
    pub(super) async fn record(&self) -> Result<Record> {
        let record = Record::read(self.store(), self.keys(), &(&self.changefeed).into()).await?;
        let seat = self.store().get(&self.key()).await?.filter(|seat| seat.created == self.revision);
        let record = seat.and(record).filter(|record| record.is_readable);
        record.ok_or_else(|| Error::new(ErrorKind::Fenced, "this node's seat has been taken from it"))
    }

    /// Runs the maintainer and this node's dispatchers, and tells the coordinator how that ended.
    pub(super) async fn serve_as_home(self: &Arc<Self>) {
        let progress = watch::Sender::<Progress>::default();
        let (handle, requests) = MaintainerHandle::new(self.shared.directory.pd.clone(), progress.subscribe());
        self.shared.maintainers.lock().insert(self.changefeed.clone(), handle);
        let ending = tokio::select! {
            biased;
            ending = contained(self.maintain(&progress, requests)) => ending.unwrap_or_else(Ending::from),
            never = self.report_stalls(&progress) => match never {},
        };
        self.shared.maintainers.lock().remove(&self.changefeed);
        tracing::info!(changefeed = %self.changefeed, checkpoint = %progress.borrow().checkpoint, ?ending, "a term has ended");
        self.end_with(ending, true).await;
    }

    /// Runs dispatchers for the maintainer on `home`, until told to leave.
    pub(super) async fn serve_as_guest(&self, home: Option<NodeId>) {
        let dispatch = async {
            let Some((opened, home)) = self.leave.run_until_cancelled(self.open()).await.zip(home) else {
                return Ok(());
            };
            let (_, Setup { changefeed, sink, .. }) = opened?;
            self.shared.host.dispatch(changefeed, (home, self.epoch), sink.clone(), self.leave.clone()).await;
            close_sink(&self.changefeed, &*sink, None, &self.leave).await
        };
        if let Err(error) = contained(dispatch).await {
            self.end_with(error.into(), false).await;
            self.leave.cancelled().await;
        }
        self.insist(self.while_seated().delete(self.key())).await;
    }

    async fn maintain(
        self: &Arc<Self>,
        progress: &watch::Sender<Progress>,
        requests: mpsc::Receiver<Request>,
    ) -> Result<Ending> {
        let opening = Blocker::new(BlockerKind::Sink, "the sink to open", Duration::ZERO);
        progress.send_modify(|progress| progress.blocker = Some(opening));
        let Some(opened) = self.leave.run_until_cancelled(self.open()).await else { return Ok(Ending::Left) };
        let (record, Setup { changefeed, sink, options }) = opened?;
        let (term, is_fresh) = (Term::new(self.epoch, record.checkpoint), record.is_fresh);
        tracing::info!(changefeed = %self.changefeed, epoch = %term.epoch, from = %term.checkpoint, "a term begins");
        let has_rows_to_copy = record.snapshot()?.is_some_and(|snapshot| !snapshot.is_done());
        let metadata = Arc::new(Checkpoints::new(self.clone(), record, progress.subscribe()));
        let Shared { directory, schemas, transport, host, .. } = &*self.shared;
        let services = Services::new(directory.pd.clone(), schemas.clone(), metadata, transport.clone());
        let outcome = async {
            if is_fresh {
                sink.clear_ledger().await?;
                services.metadata.save_checkpoint(&self.changefeed, term.epoch, term.checkpoint).await?;
            }
            let maintainer = Maintainer::new(changefeed.clone(), term, services, options, progress.clone());
            let dispatchers =
                |stop| host.dispatch(changefeed.clone(), (self.node().clone(), term.epoch), sink.clone(), stop);
            let maintainer = maintainer.in_cluster(Arc::new(Guests::new(self.clone())), requests);
            maintainer.serve_beside(sink.clone(), dispatchers, &self.leave).await
        };
        let outcome = outcome.await;
        let checkpoint = progress.borrow().checkpoint;
        let is_copying = progress.borrow().is_copying();
        let tells_sink = outcome.is_ok() && !is_copying && (checkpoint > term.checkpoint || !has_rows_to_copy);
        let closed = close_sink(&self.changefeed, &*sink, tells_sink.then_some(checkpoint), &self.leave).await;
        outcome.and(closed)?;
        // One that was told to leave may not have told its sink of the last checkpoint. Another term does that.
        let is_finished = changefeed.target_ts.is_some_and(|target| checkpoint >= target) && !self.leave.is_cancelled();
        let is_finished = is_finished && progress.borrow().snapshot.as_ref().is_none_or(Snapshot::is_done);
        Ok(if is_finished { Ending::Finished } else { Ending::Left })
    }

    async fn open(&self) -> Result<(Record, Setup)> {
        let record = loop {
            match self.record().await {
                Err(error) if error.is_retryable() => sleep(RETRY_PAUSE).await,
                record => break record?,
            }
        };
        let setup = self.shared.host.open(&record, self.epoch).await?;
        Ok((record, Setup { sink: Arc::new(LeasedSink { sink: setup.sink, lease: self.lease.clone() }), ..setup }))
    }

    /// Lets the coordinator know of a checkpoint that has stood still for too long.
    async fn report_stalls(&self, progress: &watch::Sender<Progress>) -> Infallible {
        let place = |progress: &Progress| (progress.flushed, progress.copied_at());
        let (mut reached, mut moved_at, mut due) = (place(&progress.borrow()), Instant::now(), Duration::ZERO);
        loop {
            sleep(STALL_CHECK).await;
            let now = progress.borrow().clone();
            if place(&now) != reached {
                (reached, moved_at, due) = (place(&now), Instant::now(), Duration::ZERO);
            }
            let waited = moved_at.elapsed();
            let Some(blocker) = now.blocker.filter(|_| waited >= due.max(self.shared.options.stuck_after)) else {
                continue;
            };
            let cause =
                format!("the checkpoint has stood still for {}s, waiting for {}", waited.as_secs(), blocker.what);
            let Some(seat) = self.seat(&self.shared.roster.lock()).cloned() else { continue };
            let Ok(record) = self.record().await else { continue };
            let stall = Some((record.checkpoint, cause.clone()));
            let stalled = Seat { stall, stalled_copy: record.copied_at(), ..seat.value };
            let step = Step::default().when(Condition::Modified(self.key(), seat.modified));
            if place(&progress.borrow()) == reached
                && let Ok(Some(_)) = step.put(self.key(), &stalled, seat.lease).commit(self.store()).await
            {
                tracing::warn!(changefeed = %self.changefeed, "{cause}");
                due = waited + waited.min(STALL_REFRESH);
            }
        }
    }

    async fn end_with(&self, ending: Ending, is_home: bool) {
        let seat = Seat { epoch: self.epoch, is_home, ending: Some(ending), ..Seat::default() };
        self.insist(self.while_seated().put(self.key(), &seat, Some(self.lease.id))).await;
    }

    /// If the store stays away, the lease ends, and the seat and this call with it.
    async fn insist(&self, step: Step) {
        while step.clone().commit(self.store()).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }

    fn key(&self) -> String {
        self.keys().seat(&self.changefeed, self.node())
    }
}

/// A panic counts against its changefeed. Otherwise that would be seated again at once, and take down node after node.
async fn contained<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome
        .unwrap_or_else(|_| Err(Error::unavailable("the changefeed's task has panicked; the node's stderr says where")))
}
