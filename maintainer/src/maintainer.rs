//! A maintainer's term from beginning to end, and the saving of its checkpoint.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{
    Blocker, BlockerKind, Changefeed, DispatcherId, Error, HistoryPin, MetadataStore, NodeId, Orders, PdClient,
    Reports, Result, SchemaStore, Sink, Term, Transport, Ts,
};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::driver::Driver;
use crate::hosts::Hosts;
use crate::nodes::Outbox;
use crate::requests::Request;
use crate::stop::relaying;
use crate::{MaintainerOptions, Snapshot, SnapshotStage, StopSignal};

const SAVE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a [`Maintainer`] works through.
#[derive(Clone)]
#[non_exhaustive]
pub struct Services {
    /// Tells the time at which the maintainer takes over, and where tables can be split.
    pub pd: Arc<dyn PdClient>,
    /// Gives the table set and its changes.
    pub schemas: Arc<dyn SchemaStore>,
    /// Keeps the checkpoint.
    pub metadata: Arc<dyn MetadataStore>,
    /// Reaches the dispatchers. They run on the transport's own node.
    pub transport: Arc<dyn Transport>,
}

impl Services {
    /// Joins the four.
    pub fn new(
        pd: Arc<dyn PdClient>,
        schemas: Arc<dyn SchemaStore>,
        metadata: Arc<dyn MetadataStore>,
        transport: Arc<dyn Transport>,
    ) -> Self {
        Self { pd, schemas, metadata, transport }
    }
}

impl fmt::Debug for Services {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Services").field("node", &self.transport.node()).finish_non_exhaustive()
    }
}

/// How far a changefeed has got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Every change up to here is durable in the sink.
    pub flushed: Ts,
    /// The saved checkpoint, from which a successor would start. It follows `flushed`.
    pub checkpoint: Ts,
    /// The dispatchers have been given their changes up to here. It leads `flushed`.
    pub resolved: Ts,
    /// The highest commit ts of the rows and DDL that this term has written.
    pub last_commit: Ts,
    /// The physical tables that are replicated.
    pub tables: usize,
    /// What holds `flushed`, while it stands still.
    pub blocker: Option<Blocker>,
    /// The latest snapshot. While that gets further, `flushed` does not count as standing still.
    pub snapshot: Option<Snapshot>,
}

impl Progress {
    /// When a snapshot last got further.
    #[doc(hidden)]
    pub fn copied_at(&self) -> Ts {
        self.snapshot.as_ref().map_or(Ts::ZERO, |snapshot| snapshot.advanced)
    }

    /// A snapshot's rows have the checkpoint as their ts, and a consumer drops what follows a watermark of it. So the
    /// sink is told of no checkpoint meanwhile.
    pub(crate) fn is_copying(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.stage == SnapshotStage::Copying)
    }
}

/// Maintains one changefeed for one [`Term`].
///
/// After a [retryable](Error::is_retryable) failure, [begin another term](MetadataStore::begin_term) with a new
/// maintainer and new dispatchers. They resume from the saved checkpoint.
pub struct Maintainer {
    context: Context,
    inputs: Inputs,
}

pub(crate) struct Context {
    pub changefeed: Arc<Changefeed>,
    pub term: Term,
    pub services: Services,
    pub options: MaintainerOptions,
    pub progress: watch::Sender<Progress>,
    /// The sink that holds the trigger.
    pub sink: Option<Arc<dyn Sink>>,
    pub hosts: Option<Arc<dyn Hosts>>,
}

pub(crate) struct Inputs {
    pub reports: mpsc::Receiver<Reports>,
    pub requests: mpsc::Receiver<Request>,
}

impl Maintainer {
    /// Starts listening for reports. Progress is published through `progress`, which can outlive the term.
    pub fn new(
        changefeed: Arc<Changefeed>,
        term: Term,
        services: Services,
        options: MaintainerOptions,
        progress: watch::Sender<Progress>,
    ) -> Self {
        let (reports, (_, requests)) = (services.transport.listen_for_reports(&changefeed.id), mpsc::channel(1));
        let Term { checkpoint, .. } = term;
        let snapshot = progress.borrow().snapshot.clone();
        progress.send_replace(Progress {
            flushed: checkpoint,
            checkpoint,
            resolved: checkpoint,
            snapshot,
            ..Progress::default()
        });
        let context = Context { changefeed, term, services, options, progress, sink: None, hosts: None };
        Self { context, inputs: Inputs { reports, requests } }
    }

    pub(crate) fn in_cluster(mut self, hosts: Arc<dyn Hosts>, requests: mpsc::Receiver<Request>) -> Self {
        (self.context.hosts, self.inputs.requests) = (Some(hosts), requests);
        self
    }

    /// Runs until `stop` completes, until the target ts is reached or until something fails, and saves the checkpoint
    /// in each case. Stop the dispatchers first, so that their last reports count.
    ///
    /// A [`Snapshot`], and a sink that [wants the tables](Sink::wants_tables), need [`run_beside`](Self::run_beside).
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let token = CancellationToken::new();
        relaying(stop, &token, self.serve(token.clone())).await
    }

    /// Runs as [`run`](Self::run) does, beside this node's dispatchers, and returns when both have ended.
    ///
    /// `dispatchers` returns the future that runs them until the signal, which is spawned. On `stop` they go first, so
    /// their last reports are saved. They write to `sink`, which the caller [closes](Sink::close) afterwards.
    ///
    /// The last checkpoint is saved once they have gone. If the sink's consumers wait for it,
    /// [write it](Sink::write_checkpoint) before closing, unless this has failed or a [`Snapshot`] is not done.
    pub async fn run_beside<F: Future<Output = ()> + Send + 'static>(
        self,
        sink: Arc<dyn Sink>,
        dispatchers: impl FnOnce(StopSignal) -> F,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let token = CancellationToken::new();
        relaying(stop, &token, self.serve_beside(sink, |stop| dispatchers(StopSignal::new(stop)), &token)).await
    }

    async fn serve(self, stop: CancellationToken) -> Result<()> {
        let Self { context, inputs } = self;
        let history = context.services.schemas.pin(context.term.checkpoint).await?;
        let outcome = tokio::select! {
            biased;
            outcome = Driver::run(&context, inputs, &stop) => outcome,
            error = context.keep_saving(history) => return Err(error),
        };
        let saved = context.save().await;
        outcome.and(saved.map(drop))
    }

    pub(crate) async fn serve_beside<F: Future<Output = ()> + Send + 'static>(
        mut self,
        sink: Arc<dyn Sink>,
        dispatchers: impl FnOnce(CancellationToken) -> F,
        stop: &CancellationToken,
    ) -> Result<()> {
        // Rows that gather hold the checkpoint without being stuck.
        let gathering = sink.gathering().map_or(Duration::ZERO, |gathering| gathering.interval);
        self.context.options.stall_after = self.context.options.stall_after.saturating_add(gathering);
        self.context.sink = Some(sink);
        let (stop_dispatchers, stop_maintainer) = (stop.child_token(), CancellationToken::new());
        let (dispatching, ended) = (dispatchers(stop_dispatchers.clone()), stop_maintainer.clone().drop_guard());
        // Dropping the set ends the dispatchers at once.
        let (mut task, hosts) = (JoinSet::new(), self.context.hosts.clone());
        task.spawn(async move {
            let _ended = ended;
            dispatching.await;
            if let Some(hosts) = hosts {
                hosts.wound_down().await;
            }
        });
        let progress = self.context.progress.clone();
        let outcome = self.serve(stop_maintainer).await;
        stop_dispatchers.cancel();
        if let Err(error) = &outcome {
            let blocker = Blocker::new(
                BlockerKind::Sink,
                format_args!("running writes to end after a failure ({error})"),
                Duration::ZERO,
            );
            progress.send_modify(|progress| progress.blocker = Some(blocker));
        }
        let dispatched = task.join_next().await.unwrap_or(Ok(()));
        progress.send_modify(|progress| progress.blocker = None);
        outcome.and(dispatched.map_err(|error| Error::unavailable(format_args!("the dispatchers ended: {error}"))))
    }
}

impl fmt::Debug for Maintainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Maintainer")
            .field("changefeed", &self.context.changefeed.id)
            .field("term", &self.context.term)
            .finish_non_exhaustive()
    }
}

impl Context {
    /// What cannot be sent is given again at the next tick.
    pub(crate) async fn send(&self, to: &NodeId, start_floor: DispatcherId, orders: Outbox) {
        let transport = &self.services.transport;
        let tells_sink = *to == transport.node() && !self.progress.borrow().is_copying();
        let checkpoint = if tells_sink { self.progress.borrow().checkpoint } else { Ts::ZERO };
        let orders = Orders::new(self.term.epoch, start_floor, checkpoint, orders);
        if let Err(error) = transport.send_orders(to, &self.changefeed.id, orders).await {
            tracing::debug!(changefeed = %self.changefeed.id, %error, "orders were not sent");
        }
    }

    async fn keep_saving(&self, mut history: Box<dyn HistoryPin>) -> Error {
        let mut progress = self.progress.subscribe();
        loop {
            // The sender is in `self`, so the wait cannot fail.
            _ = progress.wait_for(|progress| progress.flushed > progress.checkpoint).await.map(drop);
            match self.save().await {
                Ok(checkpoint) => history.advance(checkpoint),
                Err(error) => return error,
            }
            let affordable = self.hosts.as_ref().map_or(Duration::ZERO, |hosts| hosts.save_interval());
            sleep(self.options.save_interval.max(affordable)).await;
        }
    }

    pub(crate) async fn save_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        let id = &self.changefeed.id;
        let save = self.services.metadata.save_snapshot(id, self.term.epoch, snapshot.to_document());
        let too_slow =
            |_| Error::unavailable(format_args!("saving the snapshot's progress took over {SAVE_TIMEOUT:?}"));
        timeout(SAVE_TIMEOUT, save).await.map_err(too_slow)??;
        if snapshot.is_done() {
            let Snapshot { ts, tables_total: tables, rows, .. } = *snapshot;
            tracing::info!(changefeed = %id, %ts, tables, rows, "the snapshot is complete");
            self.progress.send_modify(|progress| progress.snapshot = Some(snapshot.clone()));
        }
        Ok(())
    }

    async fn save(&self) -> Result<Ts> {
        let Progress { flushed, checkpoint, .. } = *self.progress.borrow();
        if flushed > checkpoint {
            let save = self.services.metadata.save_checkpoint(&self.changefeed.id, self.term.epoch, flushed);
            let too_slow = |_| Error::unavailable(format_args!("saving the checkpoint took over {SAVE_TIMEOUT:?}"));
            timeout(SAVE_TIMEOUT, save).await.map_err(too_slow)??;
            self.progress.send_modify(|progress| progress.checkpoint = flushed);
            self.send(&self.services.transport.node(), DispatcherId(0), Vec::new()).await;
        }
        Ok(flushed)
    }
}
