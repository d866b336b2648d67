//! Drives the controller: messages, timers, the schema store and the saved checkpoint.

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{
    Blocker, BlockerKind, Changefeed, DispatcherId, Error, HistoryPin, MetadataStore, Order, Orders, PdClient, Reports,
    Result, SchemaStore, Term, Transport, Ts, idle_pace,
};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::controller::{Controller, Holder};

/// The pace of every resend.
const TICK: Duration = Duration::from_secs(1);
/// The orders in one message.
const BATCH: usize = 4096;
const SAVE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a [`Maintainer`] works through.
#[derive(Clone)]
pub struct Services {
    /// Tells the time at which the maintainer takes over.
    pub pd: Arc<dyn PdClient>,
    /// Gives the table set and its changes.
    pub schemas: Arc<dyn SchemaStore>,
    /// Keeps the checkpoint.
    pub metadata: Arc<dyn MetadataStore>,
    /// Reaches the dispatchers, which run on the transport's own node.
    pub transport: Arc<dyn Transport>,
}

/// Tuning for a [`Maintainer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MaintainerOptions {
    /// The least time between two saves of the checkpoint.
    pub save_interval: Duration,
    /// How long the checkpoint may stand still before [`Progress::blocker`] says why, on top of the
    /// [`idle_pace`] of its tables.
    pub stall_after: Duration,
}

impl Default for MaintainerOptions {
    fn default() -> Self {
        Self { save_interval: Duration::from_secs(1), stall_after: Duration::from_secs(5) }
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
    /// The physical tables that are replicated.
    pub tables: usize,
    /// What holds `flushed`, while it stands still.
    pub blocker: Option<Blocker>,
}

/// Maintains one changefeed for one [`Term`].
pub struct Maintainer {
    context: Context,
    reports: mpsc::Receiver<Reports>,
}

struct Context {
    changefeed: Arc<Changefeed>,
    term: Term,
    services: Services,
    options: MaintainerOptions,
    progress: watch::Sender<Progress>,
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
        let reports = services.transport.listen_for_reports(&changefeed.id);
        progress.send_replace(Progress {
            flushed: term.checkpoint,
            checkpoint: term.checkpoint,
            ..Progress::default()
        });
        Self { context: Context { changefeed, term, services, options, progress }, reports }
    }

    /// Runs until `stop`, until the target ts is reached or until something fails, and saves the checkpoint in each
    /// case. Stop the dispatchers first, so that their last reports count.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let Self { context, reports } = self;
        let history = context.services.schemas.pin(context.term.checkpoint).await?;
        let outcome = tokio::select! {
            biased;
            outcome = context.control(reports, &stop) => outcome,
            error = context.keep_saving(history) => return Err(error),
        };
        let saved = context.save().await;
        outcome.and(saved.map(drop))
    }
}

impl Context {
    async fn control(&self, mut reports: mpsc::Receiver<Reports>, stop: &CancellationToken) -> Result<()> {
        // The checkpoint stands still during the takeover too, so one clock times both.
        let mut moved_at = Instant::now();
        let Some(started) = stop.run_until_cancelled(self.take_over(moved_at)).await else { return Ok(()) };
        let (mut controller, mut schema_resolved) = started?;
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if let Some((after, until)) = controller.wanted_changes() {
                let until = until.min(schema_resolved);
                if until > after {
                    let changes = self.services.schemas.table_changes(&self.changefeed.filter, after, until).await?;
                    controller.handle_changes(&changes, until);
                }
            }
            if self.publish(&controller) {
                moved_at = Instant::now();
            }
            if self.changefeed.target_ts.is_some_and(|target| controller.checkpoint() >= target) {
                return Ok(());
            }
            let orders = controller.poll_orders();
            for orders in orders.chunks(BATCH) {
                self.send(controller.start_floor(), orders.to_vec()).await;
            }
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    controller.handle_tick();
                    if moved_at.elapsed() >= self.options.stall_after + idle_pace(controller.table_count()) {
                        self.explain(&controller, moved_at).await;
                    }
                }
                resolved = self.services.schemas.wait_resolved_above(schema_resolved),
                    if controller.wanted_changes().is_some() => schema_resolved = resolved?,
                batch = reports.recv() => {
                    let batch = batch.ok_or_else(|| Error::unavailable("the mailbox for reports was closed"))?;
                    self.handle_reports(&mut controller, batch, moved_at)?;
                }
                () = stop.cancelled() => return Ok(()),
            }
        }
    }

    /// Loads the table set at the checkpoint, once the schema store has got that far.
    async fn take_over(&self, began: Instant) -> Result<(Controller, Ts)> {
        let Services { pd, schemas, .. } = &self.services;
        // Whatever a predecessor wrote was committed before now.
        let pd_blocker = || async { Blocker::new(BlockerKind::Pd, "PD to tell the time", Duration::ZERO) };
        let replay_until = self.explaining(pd.now(), pd_blocker, began).await?;
        let resolved = schemas.wait_resolved_above(self.term.checkpoint.prev());
        let resolved = self.explaining(resolved, || self.schema_blocker(), began).await?;
        let tables = schemas.tables(&self.changefeed.filter, self.term.checkpoint).await?;
        Ok((Controller::new(self.term.checkpoint, &tables.replicated, replay_until), resolved))
    }

    /// Waits for `work`, and blames `blocker` at each tick once the checkpoint has stood still for too long.
    async fn explaining<T, B: Future<Output = Blocker>>(
        &self,
        work: impl Future<Output = T>,
        blocker: impl Fn() -> B,
        since: Instant,
    ) -> T {
        let explain = async {
            sleep(self.options.stall_after.saturating_sub(since.elapsed())).await;
            loop {
                self.blame(blocker().await, since);
                sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = explain => never,
        }
    }

    fn handle_reports(&self, controller: &mut Controller, reports: Reports, moved_at: Instant) -> Result<()> {
        if reports.epoch != self.term.epoch {
            return Ok(());
        }
        reports.statuses.into_iter().for_each(|status| controller.handle_status(status));
        if moved_at.elapsed() >= self.options.stall_after {
            reports.blockers.into_iter().for_each(|(_, blocker)| self.blame(blocker, moved_at));
        }
        reports.failure.map_or(Ok(()), Err)
    }

    /// Returns whether the flushed ts has moved.
    fn publish(&self, controller: &Controller) -> bool {
        let (flushed, tables) = (controller.checkpoint(), controller.table_count());
        let mut moved = false;
        self.progress.send_if_modified(|progress| {
            moved = flushed > progress.flushed;
            if moved {
                (progress.flushed, progress.blocker) = (flushed, None);
            }
            std::mem::replace(&mut progress.tables, tables) != tables || moved
        });
        moved
    }

    async fn explain(&self, controller: &Controller, since: Instant) {
        let blocker = match controller.holder() {
            Holder::TableChanges => self.schema_blocker().await,
            Holder::Unstarted(table) => {
                Blocker::new(BlockerKind::Startup, format_args!("a dispatcher for table {table}"), Duration::ZERO)
            }
            Holder::Dispatcher(id) => {
                self.send(controller.start_floor(), vec![(id, Order::Explain)]).await;
                let known = self.progress.borrow().blocker.clone();
                let silent =
                    || Blocker::new(BlockerKind::Startup, format_args!("dispatcher {id} to answer"), Duration::ZERO);
                known.unwrap_or_else(silent)
            }
        };
        self.blame(blocker, since);
    }

    async fn schema_blocker(&self) -> Blocker {
        let blocker = self.services.schemas.blocker().await;
        blocker
            .unwrap_or_else(|| Blocker::new(BlockerKind::Region, "a resolved ts", Duration::ZERO))
            .on_behalf_of("the DDL stream")
    }

    /// A blocker that does not know its own age is as old as the stall.
    fn blame(&self, mut blocker: Blocker, since: Instant) {
        if blocker.waited.is_zero() {
            blocker.waited = since.elapsed();
        }
        self.progress.send_modify(|progress| progress.blocker = Some(blocker));
    }

    /// What cannot be sent is given again at the next tick.
    async fn send(&self, start_floor: DispatcherId, orders: Vec<(DispatcherId, Order)>) {
        let (transport, checkpoint) = (&self.services.transport, self.progress.borrow().checkpoint);
        let orders = Orders { epoch: self.term.epoch, start_floor, checkpoint, orders };
        if let Err(error) = transport.send_orders(&transport.node(), &self.changefeed.id, orders).await {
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
            sleep(self.options.save_interval).await;
        }
    }

    async fn save(&self) -> Result<Ts> {
        let Progress { flushed, checkpoint, .. } = *self.progress.borrow();
        if flushed > checkpoint {
            let save = self.services.metadata.save_checkpoint(&self.changefeed.id, self.term.epoch, flushed);
            let too_slow = |_| Error::unavailable(format_args!("saving the checkpoint took over {SAVE_TIMEOUT:?}"));
            timeout(SAVE_TIMEOUT, save).await.map_err(too_slow)??;
            self.progress.send_modify(|progress| progress.checkpoint = flushed);
            self.send(DispatcherId(0), Vec::new()).await;
        }
        Ok(flushed)
    }
}
