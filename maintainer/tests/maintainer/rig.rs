//! One maintainer, with the test playing its dispatchers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tiderace_common::mock::{MockMetadataStore, MockSchemaStore, MockTransport, Unpinned};
use tiderace_common::*;
use tiderace_maintainer::{Maintainer, MaintainerOptions, Progress, Services};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub(crate) const EPOCH: MaintainerEpoch = MaintainerEpoch(5);
/// The saved checkpoint at the start.
pub(crate) const START: u64 = 10;
pub(crate) const TARGET: u64 = 1000;

pub(crate) struct Rig {
    pub progress: watch::Receiver<Progress>,
    pub saved: Arc<Mutex<Vec<Ts>>>,
    pub stop: CancellationToken,
    pub task: JoinHandle<Result<()>>,
    /// The latest dispatcher that was started for each table.
    pub owners: BTreeMap<i64, DispatcherId>,
    orders: Arc<Mutex<Vec<(DispatcherId, Order)>>>,
    reports: mpsc::Sender<Reports>,
}

/// Takes this long to tell the time.
struct Pd(Duration);

#[async_trait]
impl PdClient for Pd {
    async fn now(&self) -> Result<Ts> {
        tokio::time::sleep(self.0).await;
        Ok(Ts(99))
    }

    async fn update_service_safe_point(&self, _: &str, _: Duration, _: Ts) -> Result<Ts> {
        unreachable!("a maintainer only asks for the time")
    }

    async fn region_ranges(&self, _: KeyRange) -> Result<Vec<KeyRange>> {
        unreachable!("a maintainer only asks for the time")
    }
}

pub(crate) fn at(ts: u64) -> Position {
    Position::ddl(Ts(ts))
}

pub(crate) fn scope(tables: &[i64]) -> Scope {
    Scope::of(tables.iter().copied().map(TableId))
}

pub(crate) fn start(table: i64, from: u64) -> (i64, Order) {
    (table, Order::start(Span::whole(TableId(table)), at(from), Ts(99)))
}

/// A DDL that adds and drops tables.
pub(crate) fn change(ts: u64, added: &[i64], dropped: &[i64]) -> Arc<DdlEvent> {
    let mut ddl = DdlEvent::new(Ts(ts), ActionType::TRUNCATE_TABLE, scope(&[&[0], dropped].concat()));
    [ddl.added, ddl.dropped] = [added, dropped].map(|tables| tables.iter().copied().map(TableId).collect());
    Arc::new(ddl)
}

impl Rig {
    pub(crate) fn new(tables: &[i64], changes: Vec<Arc<DdlEvent>>) -> Self {
        Self::with_slow_pd(Duration::ZERO, tables, changes)
    }

    pub(crate) fn with_slow_pd(delay: Duration, tables: &[i64], changes: Vec<Arc<DdlEvent>>) -> Self {
        let (mut schemas, replicated) = (MockSchemaStore::new(), tables.iter().copied().map(TableId).collect());
        schemas.expect_pin().returning(|_| Ok(Box::new(Unpinned)));
        schemas.expect_wait_resolved_above().returning(|_| Ok(Ts::MAX));
        schemas.expect_tables().return_once(|_, _| Ok(TableSet::new(replicated)));
        schemas.expect_table_changes().returning(move |_, after, until| {
            Ok(changes.iter().filter(|ddl| ddl.commit_ts > after && ddl.commit_ts <= until).cloned().collect())
        });
        let (mut metadata, saved) = (MockMetadataStore::new(), Arc::<Mutex<Vec<_>>>::default());
        let log = saved.clone();
        metadata.expect_snapshot().return_const(Ok(None));
        metadata.expect_save_checkpoint().withf(|_, epoch, _| *epoch == EPOCH).returning(move |_, _, ts| {
            log.lock().unwrap().push(ts);
            Ok(())
        });
        let (mut transport, orders, (reports, mailbox)) =
            (MockTransport::new(), Arc::<Mutex<Vec<_>>>::default(), mpsc::channel(9));
        let log = orders.clone();
        transport.expect_node().returning(|| "node".into());
        transport.expect_listen_for_reports().return_once(|_| mailbox);
        transport.expect_send_orders().returning(move |_, _, batch| {
            log.lock().unwrap().extend(batch.orders);
            Ok(())
        });

        let services = Services::new(Arc::new(Pd(delay)), Arc::new(schemas), Arc::new(metadata), Arc::new(transport));
        let mut changefeed = Changefeed::new("feed".parse().unwrap());
        changefeed.target_ts = Some(Ts(TARGET));
        let ((publisher, progress), stop) = (watch::channel(Progress::default()), CancellationToken::new());
        let term = Term::new(EPOCH, Ts(START));
        let maintainer = Maintainer::new(Arc::new(changefeed), term, services, MaintainerOptions::default(), publisher);
        Self {
            progress,
            saved,
            task: tokio::spawn(maintainer.run(stop.clone().cancelled_owned())),
            stop,
            owners: BTreeMap::new(),
            orders,
            reports,
        }
    }

    /// With the trigger and every table running at the start.
    pub(crate) async fn running(tables: &[i64], changes: Vec<Arc<DdlEvent>>) -> Self {
        let mut rig = Self::new(tables, changes);
        rig.orders().await;
        for table in [&[0], tables].concat() {
            rig.flushed(table, at(START)).await;
        }
        rig
    }

    /// The orders given since the last look, by table. The paused clock moves only once every task waits.
    pub(crate) async fn orders(&mut self) -> Vec<(i64, Order)> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let orders = std::mem::take(&mut *self.orders.lock().unwrap());
        let by_table = |(id, order): (DispatcherId, Order)| {
            let table = self.owners.iter().find(|(_, owner)| **owner == id).map(|(table, _)| *table);
            if let Order::Start { span, .. } = &order {
                self.owners.insert(span.table().0, id);
                return (span.table().0, order);
            }
            (table.unwrap_or(-1), order)
        };
        orders.into_iter().map(by_table).collect()
    }

    pub(crate) async fn orders_after_a_tick(&mut self) -> Vec<(i64, Order)> {
        tokio::time::advance(Duration::from_secs(1)).await;
        self.orders().await
    }

    pub(crate) async fn send(&mut self, edit: impl FnOnce(&mut Reports)) -> Vec<(i64, Order)> {
        let mut reports = Reports::new("node".into(), EPOCH);
        edit(&mut reports);
        self.reports.send(reports).await.unwrap();
        self.orders().await
    }

    pub(crate) async fn report(&mut self, table: i64, flushed: Position, stage: Stage) -> Vec<(i64, Order)> {
        let id = self.owners[&table];
        self.send(|reports| reports.statuses.push(Status::new(id, flushed, stage))).await
    }

    pub(crate) async fn flushed(&mut self, table: i64, flushed: Position) -> Vec<(i64, Order)> {
        self.report(table, flushed, Stage::Running).await
    }

    pub(crate) async fn waits(&mut self, table: i64, position: Position, scope: &Scope) -> Vec<(i64, Order)> {
        self.report(table, position.prev(), Stage::Waiting(Barrier::new(position, scope.clone()))).await
    }

    pub(crate) fn checkpoint(&self) -> u64 {
        self.progress.borrow().flushed.0
    }
}
