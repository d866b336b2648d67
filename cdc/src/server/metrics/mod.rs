//! `/metrics`, under TiCDC's names. `docs/monitoring.md` lists them.
//!
//! Only counters are kept. Every gauge is read from its source at each scrape, so none can outlive what it measures.

mod clock;
mod control;
mod data_path;
mod feeds;
mod page;
mod process;
mod rate;
mod sink;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tiderace_common::{ChangefeedId, Ts};
use tiderace_eventservice::EventBroker;
use tiderace_eventstore::SegmentStore;
use tiderace_maintainer::unstable::{Directory, Member, Record};
use tiderace_tikv::TikvCluster;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use self::clock::Clock;
pub(crate) use self::feeds::Metrics;
pub(crate) use self::page::CONTENT_TYPE;
use self::page::Page;

/// How long a scrape waits for PD and etcd.
const PATIENCE: Duration = Duration::from_secs(2);
/// Only the changefeeds of this namespace run, and a classic TiDB has only this keyspace.
const NAMESPACE: (&str, &str) = ("namespace", tiderace_common::KEYSPACE);
const KEYSPACE_ID: (&str, &str) = ("keyspace_id", "0");

/// The parts of a node that a scrape looks at.
pub(crate) struct Sources {
    pub member: Member,
    pub directory: Directory,
    pub upstream: TikvCluster,
    pub store: Arc<SegmentStore>,
    pub broker: Arc<EventBroker>,
}

/// Answers scrapes. Its tasks end when it is dropped.
pub(crate) struct Exporter {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    metrics: Metrics,
    sources: Sources,
    clock: Clock,
    seconds_as_coordinator: AtomicU64,
}

impl Exporter {
    pub(crate) fn start(metrics: Metrics, sources: Sources) -> Self {
        let shared = Arc::new(Shared { metrics, sources, clock: Clock::new(), seconds_as_coordinator: 0.into() });
        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().count_ownership());
        tasks.spawn(shared.clone().keep_sweeping());
        tasks.spawn(shared.clone().keep_sampling());
        tasks.spawn(shared.clone().keep_errors());
        Self { shared, _tasks: tasks }
    }

    /// PD's time, which runs on while PD is away.
    pub(crate) async fn now(&self) -> Ts {
        self.shared.clock.ask(&*self.shared.sources.upstream.pd(), PATIENCE).await;
        self.shared.clock.now()
    }

    /// What needs etcd is left out while that is away.
    pub(crate) async fn render(&self) -> String {
        let (shared, pd) = (self.shared.clone(), self.shared.sources.upstream.pd());
        let (records, ()) = tokio::join!(shared.records(), shared.clock.ask(&*pd, PATIENCE));
        spawn_blocking(move || shared.describe(&records)).await.unwrap_or_default()
    }
}

impl Shared {
    /// Only the coordinator speaks for the cluster, so that each changefeed has one such series.
    async fn records(&self) -> Vec<Record> {
        let Sources { member, directory, .. } = &self.sources;
        if !member.is_coordinator() {
            return Vec::new();
        }
        let records = timeout(PATIENCE, directory.changefeeds()).await.ok().and_then(Result::ok);
        records.unwrap_or_else(|| {
            tracing::warn!("a scrape lacks the changefeeds' states, since etcd did not list them in time");
            Vec::new()
        })
    }

    fn describe(&self, records: &[Record]) -> String {
        let (Sources { member, upstream, store, broker, .. }, now) = (&self.sources, self.clock.now());
        let mut page = Page::default();
        let help = "Seconds for which this node has been the coordinator.";
        page.counter("ticdc_owner_ownership_counter", help, &[], self.seconds_as_coordinator.load(Relaxed));
        records.iter().for_each(|record| control::describe_record(&mut page, record, now));
        if let Some(safe_points) = member.safe_points() {
            control::describe_safe_points(&mut page, safe_points);
        }
        for (id, maintainer) in member.maintainers() {
            control::describe_maintainer(&mut page, &id, &maintainer.progress(), now);
        }
        self.metrics.describe(&mut page, now);
        data_path::describe_puller(&mut page, &upstream.setbacks());
        data_path::describe_store(&mut page, store, now);
        data_path::describe_broker(&mut page, &broker.loads(), now);
        process::describe(&mut page);
        page.finish()
    }

    async fn count_ownership(self: Arc<Self>) {
        let mut seconds = interval(Duration::from_secs(1));
        // A node that was frozen must not claim that time.
        seconds.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            seconds.tick().await;
            self.seconds_as_coordinator.fetch_add(self.sources.member.is_coordinator().into(), Relaxed);
        }
    }

    async fn keep_sampling(self: Arc<Self>) {
        loop {
            sleep(rate::SAMPLE_INTERVAL).await;
            self.metrics.sample_rates();
        }
    }

    async fn keep_errors(self: Arc<Self>) {
        self.sources.directory.follow_infos(|id, info| self.metrics.journal.note_errors(id, info)).await;
    }

    async fn keep_sweeping(self: Arc<Self>) {
        let directory = &self.sources.directory;
        loop {
            self.metrics.sweep(|id| async move { Ok(directory.find(&id).await?.map(|it| it.info.state)) }).await;
        }
    }
}

fn labels_of(id: &ChangefeedId) -> [(&'static str, &str); 2] {
    [NAMESPACE, ("changefeed", id.as_str())]
}
