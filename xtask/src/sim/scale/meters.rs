//! What lies between the nodes: an etcd, a PD and a network that never fail, and count what passes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Deserialize;
use tiderace_cluster::LocalTransport;
use tiderace_cluster::unstable::{orders_size, reports_size};
use tiderace_common::{
    ChangefeedId, Condition, Entry, Error, KeyChange, KeyRange, KeyValueStore, LeaseId, MemoryKeyValue, NodeId, Orders,
    PdClient, Reports, Result, Revision, Transport, Ts, Write,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

/// What each call to etcd takes.
const ROUND_TRIP: Duration = Duration::from_millis(5);

pub(super) struct Site {
    pub store: MemoryKeyValue,
    /// Of each changefeed.
    pub tables: usize,
    pub meters: Arc<Meters>,
    /// By key.
    pub checkpoints: Mutex<BTreeMap<String, Ts>>,
    /// Counts the times that a changefeed's info is written, which the start of a term does.
    pub terms: AtomicU64,
    ends: Mutex<BTreeMap<NodeId, Arc<LocalTransport>>>,
    began: Instant,
}

#[derive(Default)]
pub(super) struct Meters {
    commits: AtomicU64,
    written: AtomicU64,
    watched: AtomicU64,
    messages: AtomicU64,
    message_bytes: AtomicU64,
}

/// One node's end of the network.
pub(super) struct Wire {
    site: Arc<Site>,
    own: Arc<LocalTransport>,
}

#[derive(Deserialize)]
struct Status {
    #[serde(rename = "checkpoint-ts")]
    checkpoint: Ts,
}

impl Meters {
    pub(super) fn read(&self) -> [u64; 5] {
        [&self.commits, &self.written, &self.watched, &self.messages, &self.message_bytes].map(|it| it.load(Relaxed))
    }
}

impl Site {
    pub(super) fn new(tables: usize) -> Self {
        let (store, meters, checkpoints, terms, ends) = Default::default();
        Self { store, tables, meters, checkpoints, terms, ends, began: Instant::now() }
    }

    pub(super) fn time(&self) -> Ts {
        Ts::from_parts(1 + self.began.elapsed().as_millis() as u64, 0)
    }

    pub(super) fn connect(self: &Arc<Self>, node: NodeId) -> Wire {
        let own = Arc::new(LocalTransport::new(node.clone()));
        self.ends.lock().insert(node, own.clone());
        Wire { site: self.clone(), own }
    }

    fn see(&self, write: &Write) {
        let Write::Put(key, value, _) = write else { return };
        self.meters.written.fetch_add((key.len() + value.len()) as u64, Relaxed);
        self.terms.fetch_add(key.contains("/changefeed/info/").into(), Relaxed);
        if let Ok(Status { checkpoint }) = serde_json::from_slice(value) {
            self.checkpoints.lock().insert(key.clone(), checkpoint);
        }
    }
}

#[async_trait]
impl PdClient for Site {
    async fn now(&self) -> Result<Ts> {
        Ok(self.time())
    }

    async fn update_service_safe_point(&self, _: &str, _: Duration, _: Ts) -> Result<Ts> {
        Ok(Ts::ZERO)
    }

    async fn region_ranges(&self, range: KeyRange) -> Result<Vec<KeyRange>> {
        Ok(vec![range])
    }
}

#[async_trait]
impl KeyValueStore for Site {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        sleep(ROUND_TRIP).await;
        self.store.get(key).await
    }

    async fn list(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)> {
        sleep(ROUND_TRIP).await;
        self.store.list(prefix).await
    }

    async fn commit(&self, conditions: Vec<Condition>, writes: Vec<Write>) -> Result<Option<Revision>> {
        sleep(ROUND_TRIP).await;
        self.meters.commits.fetch_add(1, Relaxed);
        let revision = self.store.commit(conditions, writes.clone()).await?;
        Ok(revision.inspect(|_| writes.iter().for_each(|write| self.see(write))))
    }

    async fn watch(&self, prefix: &str, after: Revision) -> Result<mpsc::Receiver<Vec<KeyChange>>> {
        let (mut far, (sender, near)) = (self.store.watch(prefix, after).await?, mpsc::channel(16));
        let meters = self.meters.clone();
        tokio::spawn(async move {
            while let Some(changes) = far.recv().await {
                let value = |change: &KeyChange| if let KeyChange::Put(entry) = change { entry.value.len() } else { 0 };
                meters.watched.fetch_add(changes.iter().map(|it| (it.key().len() + value(it)) as u64).sum(), Relaxed);
                sender.send(changes).await.ok()?;
            }
            Some(())
        });
        Ok(near)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        sleep(ROUND_TRIP).await;
        self.store.grant(ttl).await
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        sleep(ROUND_TRIP).await;
        self.store.renew(lease).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.store.revoke(lease).await
    }
}

impl Wire {
    fn reach(&self, to: &NodeId, size: impl FnOnce() -> usize) -> Result<Arc<LocalTransport>> {
        if *to != self.node() {
            self.site.meters.messages.fetch_add(1, Relaxed);
            self.site.meters.message_bytes.fetch_add(size() as u64, Relaxed);
        }
        self.site.ends.lock().get(to).cloned().ok_or_else(|| Error::unavailable("no such node"))
    }
}

#[async_trait]
impl Transport for Wire {
    fn node(&self) -> NodeId {
        self.own.node()
    }

    fn listen_for_orders(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Orders> {
        self.own.listen_for_orders(changefeed)
    }

    fn listen_for_reports(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Reports> {
        self.own.listen_for_reports(changefeed)
    }

    async fn send_orders(&self, to: &NodeId, changefeed: &ChangefeedId, orders: Orders) -> Result<()> {
        self.reach(to, || orders_size(&orders))?.send_orders(to, changefeed, orders).await
    }

    async fn send_reports(&self, to: &NodeId, changefeed: &ChangefeedId, reports: Reports) -> Result<()> {
        self.reach(to, || reports_size(&reports))?.send_reports(to, changefeed, reports).await
    }
}
