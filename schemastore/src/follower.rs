//! The background work: applying resolved jobs, renewing the keeper and collecting history.

use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tiderace_common::{Blocker, BlockerKind, ChangeFeed, Error, Result, Ts};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::action::reread;
use crate::history::History;
use crate::inbox::{Finished, Inbox, JOBS};
use crate::keeper::GcKeeper;
use crate::pins::Pins;
use crate::reduce::reduce;
use crate::retry::{PAUSE, retry};
use crate::snapshot::MetaReader;
use crate::store::Options;

/// Each announcement wakes the stream of every table, so a backlog of jobs is announced in long steps.
const JOBS_PER_ANNOUNCEMENT: usize = 16_384;

/// What the store and its background task both use. Only the task writes the history.
pub(crate) struct Shared {
    pub(crate) history: RwLock<History>,
    pub(crate) pins: Pins,
    pub(crate) progress: Mutex<Progress>,
    /// A `watch` would wake its waiters in random order, and a simulation could not be replayed.
    pub(crate) progressed: Notify,
    /// What the task waits for, other than the feed, and since when.
    pub(crate) waiting: Mutex<Option<(String, Instant)>>,
    pub(crate) keeper: GcKeeper,
    pub(crate) feed: Box<dyn ChangeFeed>,
    pub(crate) options: Options,
}

pub(crate) struct Progress {
    /// Never ahead of the history's own.
    pub(crate) resolved: Ts,
    pub(crate) stopped: Option<(Error, Instant)>,
}

pub(crate) struct Follower {
    pub(crate) shared: Arc<Shared>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) meta: MetaReader,
}

impl Shared {
    /// Keeps the first cause.
    pub(crate) async fn stop(&self, cause: Error) {
        self.progress.lock().stopped.get_or_insert((cause, Instant::now()));
        self.progressed.notify_waiters();
        self.feed.unsubscribe(vec![JOBS]).await;
    }

    pub(crate) async fn blocker(&self) -> Option<Blocker> {
        if let Some((cause, since)) = &self.progress.lock().stopped {
            let what = format_args!("a restart of the schema store, which has stopped: {cause}");
            return Some(Blocker::new(BlockerKind::Startup, what, since.elapsed()));
        }
        if let Some((what, since)) = &*self.waiting.lock() {
            return Some(Blocker::new(BlockerKind::Region, what, since.elapsed()));
        }
        self.feed.blocker(JOBS).await
    }

    /// Tells readers how far the history has got.
    fn publish(&self) {
        let ts = self.history.read().resolved();
        let mut progress = self.progress.lock();
        if ts > progress.resolved {
            progress.resolved = ts;
            drop(progress);
            self.progressed.notify_waiters();
        }
    }
}

impl Follower {
    pub(crate) async fn run(self) {
        let cause = tokio::select! {
            biased;
            Err(cause) = self.keep_gc() => cause,
            Err(cause) = self.follow() => cause,
        };
        tracing::error!(error = %cause, "the schema store has stopped");
        self.shared.publish();
        self.shared.stop(cause).await;
    }

    async fn follow(&self) -> Result<Infallible> {
        let mut unpublished = 0;
        loop {
            let (ts, job) = self.inbox.take().await?;
            if let Some(job) = job {
                self.shared.history.write().resolve(ts.prev());
                self.apply(&*job?).await?;
            }
            self.shared.history.write().resolve(ts);
            unpublished += 1;
            if unpublished == JOBS_PER_ANNOUNCEMENT || self.inbox.is_drained() {
                self.shared.publish();
                unpublished = 0;
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn apply(&self, finished: &Finished) -> Result<()> {
        let what = || format!("the schema after {finished}");
        let since = Instant::now();
        let mut reloaded = None;
        if let Some(extent) = reread(&finished.job) {
            self.shared.publish();
            *self.shared.waiting.lock() = Some((what(), since));
            // The keeper stands at or below the resolved ts, so this snapshot is safe from GC.
            reloaded = Some(loop {
                match self.meta.read(extent, finished.commit_ts).await {
                    Err(error) if error.is_retryable() => {
                        tracing::warn!(%error, "cannot read {}", what());
                        *self.shared.waiting.lock() = Some((format!("{} ({error})", what()), since));
                    }
                    outcome => break outcome.map_err(|error| error.context(what()))?,
                }
                sleep(PAUSE).await;
            });
            *self.shared.waiting.lock() = None;
        }
        let effect = reduce(self.shared.history.read().catalog(), &mut self.meta.layouts(), finished, reloaded);
        if let Some(effect) = effect.map_err(|error| error.context(finished))? {
            self.shared.history.write().apply(effect);
        }
        Ok(())
    }

    async fn keep_gc(&self) -> Result<Infallible> {
        let Shared { keeper, options, pins, history, progress, .. } = &*self.shared;
        loop {
            sleep(options.gc_interval).await;
            let resolved = progress.lock().resolved;
            match retry(options.upstream_timeout, || keeper.renew(resolved)).await {
                Ok(bound) => history.write().collect(pins.raise_floor(bound)),
                Err(error) if error.is_retryable() => {
                    tracing::warn!(%error, "cannot renew the GC keeper")
                }
                Err(error) => return Err(error),
            }
        }
    }
}
