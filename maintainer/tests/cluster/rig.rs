//! Members on a store in memory, with dispatchers that do as they are told and follow PD's clock.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::mock::{FakePd, MockSchemaStore, MockSink, Unpinned};
use tiderace_common::schema::TableBuilder;
use tiderace_common::*;
use tiderace_maintainer::unstable::*;
use tiderace_maintainer::{MaintainerOptions, Splitting};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, interval, sleep};
use tokio_util::sync::CancellationToken;

pub(crate) const TABLES: i64 = 6;
pub(crate) const GC_SERVICE: &str = "ticdc-default-7";

pub(crate) struct Rig {
    pub store: MemoryKeyValue,
    pub pd: FakePd,
    pub directory: Directory,
    pub options: MemberOptions,
    pub world: Arc<Mutex<World>>,
    pub nodes: BTreeMap<&'static str, Node>,
}

pub(crate) struct Node {
    pub member: Member,
    pub stop: CancellationToken,
    pub task: JoinHandle<Result<()>>,
}

#[derive(Default)]
pub(crate) struct World {
    /// What opening a sink fails with.
    pub failure: Option<Error>,
    /// Dispatchers stand where they are.
    pub is_stuck: bool,
    /// These nodes take no orders, and do not stop when they are asked to.
    pub deaf: BTreeSet<NodeId>,
    /// When table 1 is replaced by a new one.
    pub truncation: Option<Ts>,
    /// Dispatchers run on, and hear no order.
    pub loses_orders: bool,
    /// When a sink was opened, and for which epoch.
    pub openings: Vec<(Instant, MaintainerEpoch)>,
    pub cleared_ledgers: usize,
    /// What the ledger says of every table.
    pub ledger: Option<Position>,
    pub prepared: Vec<SnapshotTargets>,
    /// Those that terms have left their sinks with.
    pub watermarks: Vec<Ts>,
    /// The ranges that copiers have begun. Each has `range_rows`, and takes a second for a row.
    pub copied: Vec<CopyTask>,
    pub range_rows: u64,
    /// The dispatchers that may write.
    pub writers: BTreeMap<(ChangefeedId, MaintainerEpoch, DispatcherId), (NodeId, Span)>,
    orders: BTreeMap<(NodeId, ChangefeedId), mpsc::Sender<Orders>>,
    reports: BTreeMap<(NodeId, ChangefeedId), mpsc::Sender<Reports>>,
}

#[derive(Clone)]
struct End {
    node: NodeId,
    pd: FakePd,
    world: Arc<Mutex<World>>,
}

/// One node's dispatchers of one term.
struct Dispatchers {
    end: End,
    changefeed: Arc<Changefeed>,
    maintainer: (NodeId, MaintainerEpoch),
    statuses: BTreeMap<DispatcherId, Status>,
    copies: BTreeMap<DispatcherId, CopyStatus>,
}

/// With the time that each call about GC takes.
struct TwoRegions(FakePd, Duration);

impl TwoRegions {
    async fn delay(&self) {
        if !self.1.is_zero() {
            sleep(self.1).await;
        }
    }
}

#[async_trait]
impl PdClient for TwoRegions {
    async fn now(&self) -> Result<Ts> {
        self.delay().await;
        self.0.now().await
    }

    async fn update_service_safe_point(&self, service: &str, ttl: Duration, safe_point: Ts) -> Result<Ts> {
        self.delay().await;
        self.0.update_service_safe_point(service, ttl, safe_point).await
    }

    async fn region_ranges(&self, KeyRange { start, end }: KeyRange) -> Result<Vec<KeyRange>> {
        let middle = [&start[..], b"m"].concat();
        Ok(vec![KeyRange::new(start, middle.clone()), KeyRange::new(middle, end)])
    }
}

pub(crate) fn id(name: &str) -> ChangefeedId {
    name.parse().unwrap()
}

pub(crate) async fn pass() -> Result<()> {
    Ok(())
}

/// Returns how long it took.
pub(crate) async fn until(what: &str, holds: impl AsyncFn() -> bool) -> Duration {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(3000), "waited in vain until {what}");
        sleep(Duration::from_millis(100)).await;
    }
    began.elapsed()
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with_slow_pd(Duration::ZERO)
    }

    pub(crate) fn with_slow_pd(delay: Duration) -> Self {
        let (store, pd) = (MemoryKeyValue::default(), FakePd::default());
        let directory = Directory::new(Arc::new(store.clone()), Arc::new(TwoRegions(pd.clone(), delay)), "default", 7);
        Self { store, pd, directory, options: MemberOptions::default(), world: Arc::default(), nodes: BTreeMap::new() }
    }

    /// The first is the coordinator.
    pub(crate) async fn with(nodes: &[&'static str]) -> Self {
        let mut rig = Self::new();
        for name in nodes {
            rig.join(name).await;
        }
        rig
    }

    pub(crate) fn start(&mut self, name: &'static str) {
        let mut schemas = MockSchemaStore::new();
        let [world, same_world] = [0; 2].map(|_| self.world.clone());
        schemas.expect_tables().returning(move |_, at| {
            let is_truncated = world.lock().truncation.is_some_and(|ts| ts <= at);
            let first = 1 + i64::from(is_truncated);
            Ok(TableSet::new((first..first + TABLES).map(TableId).collect()))
        });
        schemas.expect_table_changes().returning(move |_, after, until| {
            let truncation = same_world.lock().truncation.filter(|ts| after < *ts && *ts <= until).map(|ts| {
                let mut ddl = DdlEvent::new(ts, ActionType::TRUNCATE_TABLE, Scope::of([0, 1].map(TableId)));
                (ddl.dropped, ddl.added) = (vec![TableId(1)], vec![TableId(TABLES + 1)]);
                Arc::new(ddl)
            });
            Ok(Vec::from_iter(truncation))
        });
        schemas.expect_snapshot_targets().returning(|_, at| {
            let table =
                |id| TableBuilder::new(id, "d", &format!("t{id}")).column("id int").primary_key(&["id"]).build();
            let mut targets = SnapshotTargets::new(at);
            targets.tables = (1..=TABLES).map(table).collect();
            Ok(targets)
        });
        schemas.expect_next_ddls().return_const(Ok(NextDdls::new(Ts::MAX, vec![None])));
        schemas.expect_table_schemas().return_const(Ok(vec![None]));
        schemas.expect_wait_resolved_above().return_const(Ok(Ts::MAX));
        schemas.expect_pin().returning(|_| Ok(Box::new(Unpinned)));
        let end = Arc::new(End { node: name.into(), pd: self.pd.clone(), world: self.world.clone() });
        let (node, directory) = (NodeInfo::new(name.into(), format!("{name}:8300")), self.directory.clone());
        let member = Member::new(node, directory, Arc::new(schemas), end.clone(), end, self.options.clone());
        let (stop, running) = (CancellationToken::new(), member.clone());
        let task = tokio::spawn({
            let stop = stop.clone();
            async move { running.run(stop).await }
        });
        self.nodes.insert(name, Node { member, stop, task });
    }

    pub(crate) async fn join(&mut self, name: &'static str) {
        self.start(name);
        until("it has joined", async || self.nodes[name].member.coordinator().is_some()).await;
    }

    pub(crate) fn kill(&mut self, name: &str) {
        self.nodes.remove(name).unwrap().task.abort();
    }

    pub(crate) async fn create(&self, name: &str, edit: impl FnOnce(&mut ChangefeedInfo)) -> Result<()> {
        let mut info = ChangefeedInfo::default();
        info.start_ts = self.pd.now().await?;
        edit(&mut info);
        self.directory.create(&id(name), info, pass()).await
    }

    /// Stores a value as another program would.
    pub(crate) async fn put(&self, key: &str, value: impl ToString) {
        self.store.commit(vec![], vec![Write::Put(key.into(), value.to_string().into(), None)]).await.unwrap();
    }

    pub(crate) async fn read(&self, key: &str) -> serde_json::Value {
        serde_json::from_slice(&self.store.get(key).await.unwrap().unwrap().value).unwrap()
    }

    pub(crate) async fn record(&self, name: &str) -> Record {
        self.directory.changefeed(&id(name)).await.unwrap()
    }

    pub(crate) async fn reaches(&self, name: &str, state: State) -> Duration {
        until(&format!("{name} is {state}"), async || self.record(name).await.info.state == state).await
    }

    /// Waits until its checkpoint has passed the present.
    pub(crate) async fn moves(&self, name: &str) -> Duration {
        let now = self.pd.now().await.unwrap();
        until(&format!("{name} moves"), async || self.record(name).await.checkpoint > now).await
    }

    /// The tables that are written on a node, the trigger aside.
    pub(crate) fn tables_on(&self, name: &str) -> usize {
        let world = self.world.lock();
        world.writers.values().filter(|(node, span)| node.as_str() == name && span.table() != TableId::TRIGGER).count()
    }
}

#[async_trait]
impl Transport for End {
    fn node(&self) -> NodeId {
        self.node.clone()
    }

    fn listen_for_orders(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Orders> {
        let (sender, receiver) = mpsc::channel(64);
        self.world.lock().orders.insert((self.node(), changefeed.clone()), sender);
        receiver
    }

    fn listen_for_reports(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Reports> {
        let (sender, receiver) = mpsc::channel(64);
        self.world.lock().reports.insert((self.node(), changefeed.clone()), sender);
        receiver
    }

    async fn send_orders(&self, to: &NodeId, changefeed: &ChangefeedId, orders: Orders) -> Result<()> {
        self.world.lock().orders.get(&(to.clone(), changefeed.clone())).map(|to| to.try_send(orders).is_ok());
        Ok(())
    }

    async fn send_reports(&self, to: &NodeId, changefeed: &ChangefeedId, reports: Reports) -> Result<()> {
        self.world.lock().reports.get(&(to.clone(), changefeed.clone())).map(|to| to.try_send(reports).is_ok());
        Ok(())
    }
}

#[async_trait]
impl Host for End {
    async fn open(&self, record: &Record, epoch: MaintainerEpoch) -> Result<Setup> {
        assert_ne!(record.info.sink_uri, "panic://");
        let (mut world, mut sink, counter) = (self.world.lock(), MockSink::new(), self.world.clone());
        let is_alone = world.writers.keys().all(|(changefeed, other, _)| *changefeed != record.id || *other == epoch);
        assert!(is_alone, "a term opens its sink while another may write");
        world.openings.push((Instant::now(), epoch));
        world.failure.clone().map_or(Ok(()), Err)?;
        sink.expect_wants_tables().return_const(false);
        sink.expect_gathering().return_const(None);
        let log = self.world.clone();
        sink.expect_write_checkpoint().returning(move |ts| {
            log.lock().watermarks.push(ts);
            Ok(())
        });
        sink.expect_resume_positions().return_const(Ok(vec![world.ledger]));
        let log = self.world.clone();
        sink.expect_prepare_snapshot().returning(move |targets| {
            log.lock().prepared.push(targets.clone());
            Ok(())
        });
        sink.expect_close().return_const(());
        sink.expect_clear_ledger().returning(move || {
            counter.lock().cleared_ledgers += 1;
            Ok(())
        });
        let (mut changefeed, mut options) = (Changefeed::new(record.id.clone()), MaintainerOptions::default());
        changefeed.target_ts = Some(record.info.target_ts).filter(|ts| *ts > Ts::ZERO);
        options.splitting = Some(Splitting::default());
        Ok(Setup::new(Arc::new(changefeed), Arc::new(sink), options))
    }

    fn dispatch(
        &self,
        changefeed: Arc<Changefeed>,
        maintainer: (NodeId, MaintainerEpoch),
        _: Arc<dyn Sink>,
        stop: CancellationToken,
    ) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let (mut orders, mut ticks) = (self.listen_for_orders(&changefeed.id), interval(Duration::from_secs(1)));
        let (statuses, copies) = Default::default();
        let mut dispatchers = Dispatchers { end: self.clone(), changefeed, maintainer, statuses, copies };
        Box::pin(async move {
            while dispatchers.is_deaf() || !stop.is_cancelled() {
                tokio::select! {
                    Some(batch) = orders.recv(), if !dispatchers.is_deaf() => dispatchers.obey(batch),
                    _ = ticks.tick() => dispatchers.advance().await,
                    () = stop.cancelled(), if !dispatchers.is_deaf() => {}
                }
                let (home, epoch) = &dispatchers.maintainer;
                let statuses = dispatchers.statuses.values().cloned().collect();
                let copies = dispatchers.copies.values().cloned().collect();
                let reports = Reports::new(dispatchers.end.node(), *epoch).with_statuses(statuses).with_copies(copies);
                _ = dispatchers.end.send_reports(home, &dispatchers.changefeed.id, reports).await;
            }
        })
    }
}

impl Dispatchers {
    fn is_deaf(&self) -> bool {
        self.end.world.lock().deaf.contains(&self.end.node)
    }

    fn obey(&mut self, batch: Orders) {
        let mut world = self.end.world.lock();
        let is_heard = batch.epoch == self.maintainer.1 && !world.loses_orders;
        for (id, order) in batch.orders.into_iter().filter(|_| is_heard) {
            let key = (self.changefeed.id.clone(), batch.epoch, id);
            match order {
                Order::Start { span, from: flushed, .. }
                | Order::Resume { span, from: Cursor { position: flushed, .. }, .. } => {
                    self.statuses.entry(id).or_insert(Status::new(id, flushed, Stage::Running));
                    world.writers.insert(key, (self.end.node(), span));
                }
                Order::Stop => {
                    self.statuses.entry(id).and_modify(|status| status.stage = Stage::Stopped(None));
                    world.writers.remove(&key);
                }
                Order::Forget => _ = self.statuses.remove(&id),
                Order::Copy(task) if self.copies.get(&id).is_none_or(|known| known.serial < task.serial) => {
                    let (serial, rest) = (task.serial, Some(task.span.range().start));
                    let mut status = CopyStatus::new(id, serial, rest, 0);
                    status.is_writing = true;
                    self.copies.insert(id, status);
                    world.copied.push(*task);
                }
                _ => {}
            }
        }
    }

    async fn advance(&mut self) {
        let now = self.end.pd.now().await.unwrap().min(self.changefeed.target_ts.unwrap_or(Ts::MAX));
        let running = self.statuses.values_mut().filter(|it| !it.stage.is_stopped() && !self.end.world.lock().is_stuck);
        running.for_each(|status| status.flushed = Position::ddl(now));
        let world = self.end.world.lock();
        for copy in self.copies.values_mut().filter(|copy| copy.rest.is_some() && !world.is_stuck) {
            copy.rows += 1;
            let rest = copy.rest.take().filter(|_| copy.rows < world.range_rows);
            copy.rest = rest.map(|rest| [&rest[..], &[0]].concat().into());
        }
    }
}

impl Drop for Dispatchers {
    fn drop(&mut self) {
        let (id, epoch, node) = (&self.changefeed.id, self.maintainer.1, &self.end.node);
        self.end.world.lock().writers.retain(|key, (on, _)| (&key.0, key.1, &*on) != (id, epoch, node));
    }
}
