//! Keeps one changefeed running: a maintainer and its dispatchers, restarted after a failure that can pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tiderace_common::{Blocker, Changefeed, ChangefeedId, Error, Result, Sink, Ts};
use tiderace_dispatcher::{DispatcherManager, DispatcherOptions};
use tiderace_maintainer::unstable::close_sink;
use tiderace_maintainer::{Maintainer, MaintainerOptions, Progress, Services, Snapshot};
use tiderace_sink::{SinkConfig, SinkContext};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::config::Resolved;
use crate::destination::Opener;
use crate::plan::Planned;
use crate::stores::Stores;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// One changefeed at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FeedStatus {
    /// Its name.
    pub id: ChangefeedId,
    /// Whether it runs.
    pub state: FeedState,
    /// Every change up to here is durable in the sink, and a restart resumes here.
    pub checkpoint: Ts,
    /// How far the sink is behind PD's clock.
    pub lag: Duration,
    /// The physical tables that it replicates.
    pub tables: usize,
    /// The row changes written since the process started.
    pub rows_written: u64,
    /// The same for DDL statements.
    pub ddls_written: u64,
    /// What holds the checkpoint, while it stands still.
    pub blocker: Option<Blocker>,
    /// Its initial snapshot, if it has one.
    pub snapshot: Option<Snapshot>,
}

/// The life of a changefeed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FeedState {
    /// It replicates.
    Running,
    /// It failed, and its checkpoint has not moved since. It is tried again.
    Retrying(Error),
    /// It has been given up. Its checkpoint is kept.
    Failed(Error),
    /// It has reached its target ts.
    Finished,
    /// It was asked to stop.
    Stopped,
}

/// What a changefeed runs on, in a process that is in no cluster.
pub(crate) struct Node {
    pub services: Services,
    pub stores: Arc<Stores>,
}

pub(crate) struct Feed {
    pub changefeed: Arc<Changefeed>,
    pub start: Ts,
    sink: (SinkConfig, SinkContext),
    /// Takes the place of `sink`.
    own: Option<Opener>,
    options: MaintainerOptions,
    /// How long it is retried while its checkpoint stands still.
    patience: Duration,
    progress: watch::Sender<Progress>,
    /// With how far it had got when the state was entered.
    state: watch::Sender<(FeedState, Reached)>,
    rows_written: Arc<AtomicU64>,
    ddls_written: Arc<AtomicU64>,
}

/// How far a changefeed has got. It rises with the checkpoint, and as a snapshot gets further.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Reached {
    checkpoint: Ts,
    copied_at: Ts,
}

impl Reached {
    fn of(start: Ts, progress: &Progress) -> Self {
        Self { checkpoint: progress.checkpoint.max(start), copied_at: progress.copied_at() }
    }
}

impl Feed {
    pub(crate) fn new(Planned { resolved, own }: Planned, start: Ts, run_id: &str, patience: Duration) -> Self {
        let mut context = resolved.sink_context("default");
        context.ledger_id = run_id.to_owned();
        let Resolved { changefeed, sink, options, notices, .. } = resolved;
        notices.iter().for_each(|notice| tracing::warn!(changefeed = %changefeed.id, "{notice}"));
        let (progress, state) = (
            watch::Sender::default(),
            watch::Sender::new((FeedState::Running, Reached::of(start, &Progress::default()))),
        );
        Self {
            changefeed: Arc::new(changefeed),
            start,
            sink: (sink, context),
            own,
            options,
            patience,
            progress,
            state,
            rows_written: Arc::default(),
            ddls_written: Arc::default(),
        }
    }

    fn checkpoint(&self) -> Ts {
        self.reached().checkpoint
    }

    fn reached(&self) -> Reached {
        Reached::of(self.start, &self.progress.borrow())
    }

    pub(crate) fn ends_at(&self, checkpoint: Ts) -> bool {
        self.changefeed.target_ts.is_some_and(|target| checkpoint >= target)
    }

    fn is_finished(&self) -> bool {
        self.ends_at(self.checkpoint())
    }

    pub(crate) fn status(&self, now: Ts) -> FeedStatus {
        let progress = self.progress.borrow().clone();
        let reached @ Reached { checkpoint, .. } = Reached::of(self.start, &progress);
        let state = match self.state.borrow().clone() {
            (FeedState::Retrying(_), since) if reached > since => FeedState::Running,
            (state, _) => state,
        };
        FeedStatus {
            id: self.changefeed.id.clone(),
            state,
            checkpoint,
            lag: now.since(progress.flushed.max(checkpoint)),
            tables: progress.tables,
            rows_written: self.rows_written.load(Ordering::Relaxed),
            ddls_written: self.ddls_written.load(Ordering::Relaxed),
            blocker: progress.blocker,
            snapshot: progress.snapshot,
        }
    }

    pub(crate) fn sink_config(&self) -> &SinkConfig {
        &self.sink.0
    }

    pub(crate) async fn open_sink(&self) -> Result<Arc<dyn Sink>> {
        let (config, context) = &self.sink;
        match &self.own {
            Some(open) => open().await.map_err(|error| error.context(format_args!("sink {}", self.changefeed.id))),
            None => config.open(context.clone()).await.map_err(|error| error.context(format_args!("sink {config}"))),
        }
    }

    /// For a new changefeed. A built-in sink's ledger goes by the run's id, and so cannot know an earlier one.
    pub(crate) async fn forget_namesakes(&self, sink: &dyn Sink) -> Result<()> {
        if self.own.is_some() { sink.clear_ledger().await } else { Ok(()) }
    }

    /// Runs until `stop`, the target ts or a failure that is given up on, and says which.
    pub(crate) async fn run(&self, node: &Node, sink: Result<Arc<dyn Sink>>, stop: &CancellationToken) -> FeedState {
        let id = &self.changefeed.id;
        let state = match self.retry(node, sink, stop).await {
            Ok(()) if self.is_finished() => FeedState::Finished,
            Ok(()) => FeedState::Stopped,
            Err(error) => {
                tracing::error!(changefeed = %id, checkpoint = %self.checkpoint(), "failed: {error}");
                FeedState::Failed(error)
            }
        };
        self.state.send_replace((state.clone(), self.reached()));
        state
    }

    async fn retry(&self, node: &Node, sink: Result<Arc<dyn Sink>>, stop: &CancellationToken) -> Result<()> {
        let mut outcome = async { self.serve_term(node, sink?, stop).await }.await;
        let (mut stuck_at, mut stuck_since, mut pause) = (self.reached(), Instant::now(), FIRST_RETRY);
        while let Err(error) = outcome {
            if self.reached() > stuck_at {
                (stuck_at, stuck_since, pause) = (self.reached(), Instant::now(), FIRST_RETRY);
            }
            if !error.is_retryable() {
                return Err(error);
            }
            if stuck_since.elapsed() >= self.patience {
                return Err(error.context(format_args!("no progress for {}s", stuck_since.elapsed().as_secs())));
            }
            tracing::warn!(changefeed = %self.changefeed.id, "restarting from {} in {pause:?}: {error}", stuck_at.checkpoint);
            // What held the last term is no longer being waited for, and would hide the error.
            self.progress.send_modify(|progress| progress.blocker = None);
            self.state.send_replace((FeedState::Retrying(error), stuck_at));
            let reopen = async {
                sleep(pause).await;
                self.open_sink().await
            };
            outcome = match stop.run_until_cancelled(reopen).await {
                Some(Ok(sink)) => self.serve_term(node, sink, stop).await,
                Some(Err(error)) => Err(error),
                None => Ok(()),
            };
            pause = LONGEST_RETRY.min(pause * 2);
        }
        Ok(())
    }

    async fn serve_term(&self, node: &Node, sink: Arc<dyn Sink>, stop: &CancellationToken) -> Result<()> {
        let outcome = self.replicate(node, sink.clone(), stop).await;
        let has_news = outcome.is_ok() && (self.is_finished() || self.checkpoint() > self.start);
        outcome.and(close_sink(&self.changefeed.id, &*sink, has_news.then(|| self.checkpoint()), stop).await)
    }

    async fn replicate(&self, node: &Node, sink: Arc<dyn Sink>, stop: &CancellationToken) -> Result<()> {
        if self.is_finished() {
            return Ok(());
        }
        let (services, changefeed) = (&node.services, &self.changefeed);
        let term = services.metadata.begin_term(&changefeed.id, self.start).await?;
        let mut options = DispatcherOptions::default();
        options.lanes = node.stores.cores;
        (options.rows_written, options.ddls_written) = (self.rows_written.clone(), self.ddls_written.clone());
        let (transport, events) = (services.transport.clone(), node.stores.events.clone());
        let owner = (transport.node(), term.epoch);
        let dispatchers = DispatcherManager::new(changefeed.clone(), owner, events, sink.clone(), transport, options);
        let maintainer =
            Maintainer::new(changefeed.clone(), term, services.clone(), self.options.clone(), self.progress.clone());
        maintainer.run_beside(sink, |stop| dispatchers.run(stop), stop.cancelled()).await
    }
}
