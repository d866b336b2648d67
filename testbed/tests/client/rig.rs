//! A cluster, a client, and a record of what was written and what was delivered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tiderace_common::{
    Blocker, BlockerKind, ChangeConsumer, ChangeFeed, Error, RawChange, Span, Subscription, SubscriptionId, TableId, Ts,
};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, Mutation};
use tiderace_tikv::{Options, TikvCluster, Timeouts};
use tokio::sync::RwLock;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn span(table: u64) -> Span {
    Span::whole(TableId(table as i64))
}

pub(crate) fn key(table: u64, row: u32) -> Bytes {
    [&span(table).range().start[..], &row.to_be_bytes()].concat().into()
}

/// Too long to travel with a commit, so only its prewrite has it.
pub(crate) fn value(text: impl std::fmt::Display) -> Bytes {
    format!("{:>300}", text.to_string()).into()
}

pub(crate) fn puts(table: u64, rows: impl IntoIterator<Item = u32>, text: &str) -> Vec<Mutation> {
    rows.into_iter().map(|row| Mutation::put(key(table, row), value(format_args!("{text} {row}")))).collect()
}

pub(crate) fn cluster_options() -> ClusterOptions {
    ClusterOptions { resolved_ts_interval: Duration::from_millis(20), ..ClusterOptions::default() }
}

/// Quick to resolve locks, and so patient with silence that no test passes by subscribing again unless it asks to.
pub(crate) fn timeouts() -> Timeouts {
    Timeouts::default().with_stuck_lock(Duration::from_millis(100)).with_silence(HOUR).with_initial_scan(HOUR)
}

/// Polls until `probe` gives something.
pub(crate) async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(90), poll).await.unwrap_or_else(|_| panic!("never saw {what}"))
}

/// By commit ts and key, the new and the old value.
type Changes = BTreeMap<(Ts, Bytes), (Bytes, Bytes)>;

#[derive(Default)]
pub(crate) struct Delivered {
    changes: Changes,
    resolved: BTreeMap<SubscriptionId, Ts>,
    /// Changes that first came after a resolved ts that covers them, or under another table's subscription.
    misplaced: Vec<RawChange>,
    /// Resolved timestamps below an earlier one.
    pub(crate) regressions: usize,
    pub(crate) failures: Vec<(SubscriptionId, Error)>,
}

#[derive(Default)]
pub(crate) struct Recorder {
    pub(crate) delivered: Mutex<Delivered>,
    /// Whoever holds it for writing keeps the feed waiting.
    pub(crate) gate: RwLock<()>,
}

#[async_trait]
impl ChangeConsumer for Recorder {
    async fn changes(&self, changes: Vec<(SubscriptionId, RawChange)>) {
        drop(self.gate.read().await);
        let mut delivered = self.delivered.lock();
        for (id, change) in changes {
            let is_covered = delivered.resolved.get(&id).is_some_and(|ts| change.commit_ts <= *ts);
            let values = (change.value.clone(), change.old_value.clone());
            let is_new =
                delivered.changes.insert((change.commit_ts, change.key.clone()), values.clone()) != Some(values);
            if (is_new && is_covered) || !span(id.0).range().contains(&change.key) {
                delivered.misplaced.push(change);
            }
        }
    }

    async fn resolved(&self, progress: Vec<(SubscriptionId, Ts)>) {
        let delivered = &mut *self.delivered.lock();
        for (id, ts) in progress {
            let highest = delivered.resolved.entry(id).or_default();
            *highest = ts.max(*highest);
            delivered.regressions += usize::from(ts < *highest);
        }
    }

    async fn failed(&self, id: SubscriptionId, error: Error) {
        self.delivered.lock().failures.push((id, error));
    }
}

/// A subscription's id is its table's.
pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    pub(crate) client: TikvCluster,
    pub(crate) feed: Box<dyn ChangeFeed>,
    pub(crate) recorder: Arc<Recorder>,
    tables: Vec<u64>,
    written: Changes,
    rows: BTreeMap<Bytes, Bytes>,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::with(cluster_options(), |options| options).await
    }

    pub(crate) async fn with(cluster: ClusterOptions, adjust: impl FnOnce(Options) -> Options) -> Self {
        let cluster = Cluster::start(cluster).await.unwrap();
        let options = adjust(Options::new([cluster.pd_url()]).with_timeouts(timeouts()));
        let client = TikvCluster::connect(options).await.unwrap();
        let recorder = Arc::new(Recorder::default());
        let feed = client.change_source().open(recorder.clone());
        let (tables, written, rows) = Default::default();
        Self { cluster, client, feed, recorder, tables, written, rows }
    }

    /// Subscribes from now on.
    pub(crate) async fn subscribe(&mut self, tables: impl IntoIterator<Item = u64>) {
        self.subscribe_from(self.cluster.now(), tables).await;
    }

    pub(crate) async fn subscribe_from(&mut self, from: Ts, tables: impl IntoIterator<Item = u64>) {
        let tables = Vec::from_iter(tables);
        let subscriptions = tables.iter().map(|table| Subscription::new(SubscriptionId(*table), span(*table), from));
        self.feed.subscribe(subscriptions.collect()).await.unwrap();
        self.tables.extend(tables);
        self.written.retain(|(commit_ts, _), _| *commit_ts > from);
    }

    pub(crate) async fn commit(&mut self, mutations: Vec<Mutation>) -> Ts {
        let commit_ts = self.cluster.commit(mutations.clone()).await.unwrap();
        self.expect(commit_ts, &mutations);
        commit_ts
    }

    pub(crate) fn expect(&mut self, commit_ts: Ts, mutations: &[Mutation]) {
        for Mutation { key, value } in mutations {
            let value = value.clone().unwrap_or_default();
            let old_value = self.rows.insert(key.clone(), value.clone()).unwrap_or_default();
            self.written.insert((commit_ts, key.clone()), (value, old_value));
        }
    }

    /// Waits until every subscription is resolved up to now, and checks that just what was written has arrived.
    pub(crate) async fn verify(&self) {
        let now = self.cluster.now();
        for table in &self.tables {
            let caught_up = async || (self.resolved(*table) >= now).then_some(());
            until(&format!("table {table} catch up"), caught_up).await;
        }
        let delivered = self.recorder.delivered.lock();
        assert_eq!((&delivered.misplaced[..], &delivered.failures[..]), (&[][..], &[][..]));
        for (id, values) in &self.written {
            assert_eq!(delivered.changes.get(id), Some(values), "{id:?}");
        }
        assert_eq!(delivered.changes.keys().find(|id| !self.written.contains_key(id)), None);
    }

    pub(crate) fn has_delivered(&self, commit_ts: Ts, key: Bytes) -> bool {
        self.recorder.delivered.lock().changes.contains_key(&(commit_ts, key))
    }

    pub(crate) fn resolved(&self, table: u64) -> Ts {
        self.recorder.delivered.lock().resolved.get(&SubscriptionId(table)).copied().unwrap_or_default()
    }

    /// Waits until the table's blocker is of `kind` and says `text`.
    pub(crate) async fn blocked_by(&self, table: u64, kind: BlockerKind, text: &str) -> Blocker {
        until(&format!("a blocker of kind {kind:?} that says {text:?}"), async || {
            let blocker = self.feed.blocker(SubscriptionId(table)).await;
            blocker.filter(|blocker| blocker.kind == kind && blocker.what.contains(text))
        })
        .await
    }

    pub(crate) async fn await_registrations(&self, count: usize) {
        let reached = async || (self.cluster.subscriptions() == count).then_some(());
        until(&format!("{count} registrations"), reached).await;
    }
}
