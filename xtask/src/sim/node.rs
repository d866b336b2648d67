//! One run: a node that crashes and restarts until the faults end, and then has to catch up.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tiderace_common::{Result, SchemaStore, Transport};
use tiderace_eventservice::EventBroker;
use tiderace_maintainer::{GcHold, Services};
use tiderace_schemastore::{Options, SchemaHistory};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use super::chaos::{Chaos, Fault, INJECTED, Outcome};
use super::fakes::{FlakySchemas, LossyTransport, ModelStore, Upstream};
use super::feed::Feed;
use super::model::Plan;
use super::totals::Seen;

/// How long after the last fault every changefeed must be at its end. The longest fault lasts just over a minute.
const CATCH_UP: Duration = Duration::from_secs(120);
/// How long the event service gets to notice that its connections have gone.
const WIND_DOWN: Duration = Duration::from_secs(1);

struct Node {
    plan: Plan,
    chaos: Arc<Chaos>,
    upstream: Arc<Upstream>,
    feeds: Vec<(Arc<Feed>, Arc<dyn Transport>)>,
    hold: GcHold,
}

/// Needs a current-thread runtime with a paused clock, and leaves tasks behind on it.
pub(super) async fn simulate(seed: u64, traced: bool) -> Result<Outcome> {
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::new(&mut rng)?;
    let stormy_for = Duration::from_millis(plan.history.end().physical_ms() + rng.u64(..15_000));
    let chaos = Arc::new(Chaos::new(rng, stormy_for, traced));
    chaos.trace(format_args!("seed {seed}: {:?}, {:?}, faults for {stormy_for:?}", plan.broker, plan.semantics));
    let upstream = Arc::new(Upstream::new(chaos.clone(), plan.history.clone(), plan.semantics));
    let feeds = plan.feeds.iter().map(|feed| {
        chaos.trace(feed);
        let feed = Arc::new(Feed::new(chaos.clone(), plan.history.clone(), feed.clone()));
        (feed.clone(), Arc::new(LossyTransport::new(feed)) as Arc<dyn Transport>)
    });
    let hold = GcHold::new(Arc::new(upstream.pd.clone()), "changefeeds", Duration::from_secs(24 * 3600));
    let node = Node { feeds: feeds.collect(), plan, chaos: chaos.clone(), upstream: upstream.clone(), hold };
    node.hold_gc().await?;

    tokio::spawn(async move {
        tokio::join!(biased; upstream.commit_history(), upstream.resolve_jobs(), upstream.suffer_outages());
    });
    tokio::select! {
        biased;
        () = chaos.violated.cancelled() => {}
        () = sleep_until(chaos.calm_at + CATCH_UP) => {
            let behind = node.feeds.iter().map(|(feed, _)| feed).filter(|feed| !feed.is_complete());
            let behind: Vec<_> = behind.map(|feed| (&feed.plan.changefeed.id, feed.saved().checkpoint)).collect();
            chaos.violate("progress", format_args!("{CATCH_UP:?} after the last fault, these stand at {behind:?}"));
        }
        outcome = node.run() => outcome.unwrap_or_else(|error| chaos.violate("failure", error)),
    }
    Ok(chaos.finish())
}

impl Node {
    async fn run(&self) -> Result<()> {
        while !self.feeds.iter().all(|(feed, _)| feed.is_complete()) {
            sleep(self.chaos.time_up_to(3000)).await;
            let store = Arc::new(ModelStore::new(self.upstream.clone()));
            match self.live(store.clone()).await {
                Err(error) if !error.to_string().contains(INJECTED) => return Err(error),
                _ => self.chaos.trace("the node is down"),
            }
            sleep(WIND_DOWN).await;
            if store.reader_count() > 0 {
                self.chaos.violate("leak", "readers of the event store outlive their connections");
            }
        }
        Ok(())
    }

    /// One process, with new stores. Returns when it crashes, or when there is no more to do.
    async fn live(&self, store: Arc<ModelStore>) -> Result<()> {
        let Upstream { pd, snapshot, jobs, .. } = &*self.upstream;
        self.hold_gc().await?;
        let mut options = Options::new("node");
        options.gc_interval = self.plan.gc_interval;
        let schemas =
            SchemaHistory::open(Arc::new(pd.clone()), Arc::new(snapshot.clone()), Arc::new(jobs.clone()), options);
        let schemas: Arc<dyn SchemaStore> =
            Arc::new(FlakySchemas { chaos: self.chaos.clone(), store: Arc::new(schemas.await?) });
        self.chaos.trace(format_args!("the node is up, with GC at {}", pd.gc_bound()));
        let broker = Arc::new(EventBroker::new(store.clone(), schemas.clone(), self.plan.broker.clone()));

        let mut running = JoinSet::new();
        for (feed, transport) in self.feeds.iter().cloned() {
            let saved = feed.saved();
            if saved.checkpoint > feed.plan.start && saved.checkpoint.prev() == pd.gc_bound() {
                self.chaos.count(|totals| totals.saw(Seen::RestartAtGcBound));
            }
            let services =
                Services { pd: Arc::new(pd.clone()), schemas: schemas.clone(), metadata: feed.clone(), transport };
            let (upstream, broker) = (self.upstream.clone(), broker.clone());
            running.spawn(async move {
                upstream.reach(feed.plan.start).await;
                feed.run(services, broker).await;
            });
        }
        tokio::select! {
            biased;
            never = store.pull() => match never {},
            outcome = self.supervise() => outcome,
        }
    }

    async fn supervise(&self) -> Result<()> {
        while !self.feeds.iter().all(|(feed, _)| feed.is_complete()) && !self.chaos.strikes(Fault::NodeCrashes) {
            sleep(self.chaos.time_up_to(3000)).await;
            self.hold_gc().await.or_else(|error| if error.is_retryable() { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    /// Moves the hold to the lowest saved checkpoint, and GC right up to it.
    async fn hold_gc(&self) -> Result<()> {
        self.hold.keep(self.feeds.iter().map(|(feed, _)| feed.saved().checkpoint).min().unwrap_or_default()).await?;
        self.upstream.collect_garbage();
        Ok(())
    }
}
