//! Replication from one process, with no server and no etcd.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tiderace_cluster::{DataDir, LocalTransport};
use tiderace_common::{ChangefeedId, Error, MetadataStore, Result, Sink, Ts};
use tiderace_maintainer::{GcHold, Services, Snapshot};
use tiderace_tikv::TikvCluster;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::create::create;
use crate::feed::{Feed, Node};
use crate::plan::{self, Planned};
use crate::stores::{MemoryShares, Stores};
use crate::{Destination, FeedState, FeedStatus, Options};

/// Replicates one cluster to one or more sinks from this process. It is what `cdc run` does.
///
/// Each [`Destination`] is a changefeed with a checkpoint of its own. They share one subscription to the upstream.
///
/// ```no_run
/// use tiderace::{Destination, Options, Run};
///
/// # async fn example() -> tiderace::Result<()> {
/// let options = Options::new(["http://127.0.0.1:2379"], "cdc-data");
/// let run = Run::start(options, [Destination::uri("mysql://root@127.0.0.1:3306/")]).await?;
/// run.replicate(std::future::pending()).await
/// # }
/// ```
pub struct Run {
    stores: Arc<Stores>,
    /// The maintainers save their progress in `directory`, unless a stream stands in between.
    pub(crate) services: Services,
    directory: Arc<DataDir>,
    feeds: Vec<Arc<Feed>>,
    sinks: Vec<Result<Arc<dyn Sink>>>,
    hold: GcHold,
    hold_interval: Duration,
    /// PD's time when it was last read, so that lag does not depend on this machine's clock.
    clock: watch::Sender<(Ts, Instant)>,
}

impl Run {
    /// Checks the settings, opens the sinks, holds the upstream's GC and saves the start ts of each new changefeed.
    ///
    /// Dropping the call, or the run, can leave entries in PD until they expire.
    pub async fn start(options: Options, destinations: impl IntoIterator<Item = Destination>) -> Result<Self> {
        Self::start_unless(options, destinations, std::future::pending()).await?.ok_or_else(never_stopped)
    }

    /// The same, unless `stop` completes. Once the schema is loaded it then cleans up, and returns `None`.
    #[doc(hidden)]
    pub async fn start_unless(
        options: Options,
        destinations: impl IntoIterator<Item = Destination>,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<Self>> {
        let options = options.settled()?;
        let planned = plan::changefeeds(&options, destinations.into_iter().collect())?;
        Self::open(&options, planned, Arc::new(DataDir::open(&options.data_dir)?), stop).await
    }

    pub(crate) async fn open(
        options: &Options,
        planned: Vec<Planned>,
        directory: Arc<DataDir>,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<Self>> {
        let (id, saved, copies) = (directory.id(), directory.checkpoints(), options.config.has_initial_snapshot());
        let names: Vec<_> = planned.iter().map(|planned| planned.resolved.changefeed.id.clone()).collect();
        check_snapshots(&directory, &names, copies).await?;
        let memory = MemoryShares::of(options.memory_budget);
        let upstream = memory.upstream_options(&options.pd_urls, options.tls.clone(), &options.data_dir);
        let cluster = TikvCluster::connect(upstream).await?;
        let now = cluster.pd().now().await?;
        let clock = watch::Sender::new((now, Instant::now()));

        let starts = plan::starts(&names, &saved, options.start_ts, now)?;
        for (name, checkpoint) in saved.iter().filter(|(name, _)| !names.contains(name)) {
            tracing::warn!(changefeed = %name, %checkpoint, "no sink URI names this changefeed, so it no longer holds GC");
        }
        let (mut feeds, mut sinks) = (Vec::new(), Vec::new());
        for (planned, start) in planned.into_iter().zip(starts) {
            let is_new = !saved.contains_key(&planned.resolved.changefeed.id);
            if let Some(target) = options.target_ts.filter(|target| is_new && *target <= start) {
                return Err(Error::invalid(format_args!("target ts {target} is not above the start ts {start}")));
            }
            let feed = Feed::new(planned, start, &id, options.config.error_stuck_duration());
            sinks.push(match feed.open_sink().await {
                Ok(sink) if is_new => Ok(feed.forget_namesakes(&*sink).await.map(|()| sink)?),
                // A sink that has worked before is waited for, as it would be had the process lived on.
                Err(error) if error.is_retryable() && !is_new => Err(error),
                opened => Ok(opened?),
            });
            feeds.push(Arc::new(feed));
        }

        let hold_interval = options.hold_interval();
        let hold = GcHold::new(cluster.pd(), format!("tiderace-run-{id}"), options.gc_ttl);
        keep(&hold, &directory, &feeds).await.map_err(|error| error.context("cannot start"))?;
        let started = async {
            let stores = Stores::start(&id, &cluster, &options.data_dir, memory, hold_interval).await?;
            let new = feeds.iter().filter(|feed| !saved.contains_key(&feed.changefeed.id));
            let is_ready = tokio::select! {
                biased;
                () = stop => Ok(false),
                created = create(&stores, &directory, new, copies) => created.map(|()| true),
            };
            if is_ready != Ok(true) {
                stores.close().await;
            }
            is_ready.map(|is_ready| is_ready.then(|| Arc::new(stores)))
        };
        let stores = started.await;
        if directory.checkpoints().is_empty() {
            release(&hold).await;
        }
        let Some(stores) = stores? else { return Ok(None) };
        let transport = Arc::new(LocalTransport::new(id.as_str().into()));
        let services = Services::new(cluster.pd(), stores.schemas.clone(), directory.clone(), transport);
        Ok(Some(Self { stores, services, directory, feeds, sinks, hold, hold_interval, clock }))
    }

    /// Returns a function that gives the changefeeds' current status, in the order of their destinations. It also
    /// works while they replicate, and afterwards.
    pub fn monitor(&self) -> impl Fn() -> Vec<FeedStatus> + Send + Sync + use<> {
        let watches: Vec<_> = (0..self.feeds.len()).map(|nth| self.watch(nth)).collect();
        move || watches.iter().map(|watch| watch()).collect()
    }

    /// The same for one changefeed.
    pub(crate) fn watch(&self, nth: usize) -> impl Fn() -> FeedStatus + Send + Sync + use<> {
        let (feed, clock) = (self.feeds[nth].clone(), self.clock.subscribe());
        move || {
            let (read, read_at) = *clock.borrow();
            feed.status(Ts::from_parts(read.physical_ms() + read_at.elapsed().as_millis() as u64, 0))
        }
    }

    /// Replicates until `stop` completes, or until every changefeed has finished or failed.
    ///
    /// A changefeed that fails leaves the others running, and its error is returned at the end. GC stays held
    /// unless all have finished.
    pub async fn replicate(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let outcome = self.run_feeds(stop).await;
        self.close(outcome.is_ok()).await;
        outcome
    }

    pub(crate) async fn run_feeds(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let stopping = CancellationToken::new();
        let mut running = JoinSet::new();
        for (feed, sink) in self.feeds.iter().cloned().zip(std::mem::take(&mut self.sinks)) {
            tracing::info!(changefeed = %feed.changefeed.id, from = %feed.start, "replicating");
            let (node, stopping) =
                (Node { services: self.services.clone(), stores: self.stores.clone() }, stopping.clone());
            running.spawn(async move { (feed.changefeed.id.clone(), feed.run(&node, sink, &stopping).await) });
        }
        let mut ended = std::pin::pin!(running.join_all());
        let (states, mut outcome) = tokio::select! {
            states = &mut ended => (Some(states), Ok(())),
            () = stop => (None, Ok(())),
            error = self.keep_holding() => (None, Err(error)),
        };
        stopping.cancel();
        let states = match states {
            Some(states) => states,
            None => ended.await,
        };
        for (id, state) in states {
            if let FeedState::Failed(error) = state {
                outcome = outcome.and(Err(error.context(format_args!("changefeed {id}"))));
            }
        }
        outcome
    }

    /// Returns only if GC has overtaken a checkpoint, which takes an outage of PD's longer than the hold's TTL.
    pub(crate) async fn keep_holding(&self) -> Error {
        loop {
            sleep(self.hold_interval).await;
            match keep(&self.hold, &self.directory, &self.feeds).await {
                Ok(()) => {}
                Err(error) if error.is_retryable() => {
                    tracing::warn!(%error, "cannot renew the GC safe point")
                }
                Err(error) => return error,
            }
            if let Ok(now) = self.services.pd.now().await {
                self.clock.send_replace((now, Instant::now()));
            }
        }
    }

    pub(crate) async fn close(self, went_well: bool) {
        if went_well && lowest_checkpoint(&self.directory, &self.feeds).is_none() {
            release(&self.hold).await;
        }
        self.stores.close().await;
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.monitor()()).finish()
    }
}

pub(crate) fn never_stopped() -> Error {
    Error::unavailable("the start was stopped")
}

/// Refuses saved progress that cannot be resumed as asked, before anything is written.
async fn check_snapshots(directory: &DataDir, names: &[ChangefeedId], copies: bool) -> Result<()> {
    for name in directory.checkpoints().keys() {
        match directory.snapshot(name).await? {
            Some(document) => {
                Snapshot::from_document(&document).map_err(|error| error.context(format_args!("changefeed {name}")))?;
            }
            None if copies && names.contains(name) => {
                return Err(Error::invalid(format_args!(
                    "changefeed {name} has begun without an initial snapshot; leave --initial-snapshot out to resume \
                     it, or start anew with another data directory"
                )));
            }
            None => {}
        }
    }
    Ok(())
}

/// Where the next process would resume, among the changefeeds that have more to read.
fn lowest_checkpoint(directory: &DataDir, feeds: &[Arc<Feed>]) -> Option<Ts> {
    let saved = directory.checkpoints();
    let unfinished = |feed: &Arc<Feed>| {
        let checkpoint = saved.get(&feed.changefeed.id).copied().unwrap_or(feed.start);
        (!feed.ends_at(checkpoint)).then_some(checkpoint)
    };
    feeds.iter().filter_map(unfinished).min()
}

async fn keep(hold: &GcHold, directory: &DataDir, feeds: &[Arc<Feed>]) -> Result<()> {
    match lowest_checkpoint(directory, feeds) {
        Some(lowest) => hold.keep(lowest).await,
        None => Ok(()),
    }
}

async fn release(hold: &GcHold) {
    if let Err(error) = hold.release().await {
        tracing::warn!(%error, "the GC safe point stays in PD until it expires");
    }
}
