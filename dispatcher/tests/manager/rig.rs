//! One manager, with the test playing maintainer, event service and downstream.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tiderace_common::mock::{MockEventService, MockTransport};
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableBuilder;
use tiderace_common::value::Value;
use tiderace_common::*;
use tiderace_dispatcher::unstable::DispatcherMonitor;
use tiderace_dispatcher::{DispatcherManager, DispatcherOptions};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(crate) const ID: DispatcherId = DispatcherId(1);
pub(crate) const TABLE: TableId = TableId(100);
pub(crate) const EPOCH: MaintainerEpoch = MaintainerEpoch(5);
/// Of any span's snapshot. Each has one row.
pub(crate) const PAGES: u8 = 10;

pub(crate) struct Rig {
    pub orders: mpsc::Sender<Orders>,
    pub stop: CancellationToken,
    pub epoch: u64,
    pub sequence: u64,
    pub sink: Arc<ScriptedSink>,
    pub monitor: DispatcherMonitor,
    reports: Arc<Mutex<Vec<Reports>>>,
    requests: mpsc::Receiver<Vec<(DispatcherId, Request)>>,
    events: mpsc::Sender<Vec<StreamEvent>>,
}

/// Each write waits until the test ends it.
#[derive(Default)]
pub(crate) struct ScriptedSink {
    pub ledger: Mutex<Option<Position>>,
    /// The span of each batch, and whether it followed a handover.
    pub origins: Mutex<Vec<(Option<Span>, bool)>>,
    gathering: Option<Gathering>,
    written: Mutex<Vec<String>>,
    running: Mutex<Vec<oneshot::Sender<Result<()>>>>,
}

impl ScriptedSink {
    async fn write(&self, what: String) -> Result<()> {
        let (end, ended) = oneshot::channel();
        self.written.lock().unwrap().push(what);
        self.running.lock().unwrap().push(end);
        ended.await.unwrap()
    }

    /// Every write that has begun.
    pub(crate) fn writes(&self) -> Vec<String> {
        self.written.lock().unwrap().clone()
    }
}

#[async_trait]
impl Sink for ScriptedSink {
    fn gathering(&self) -> Option<Gathering> {
        self.gathering
    }
    async fn write_rows(&self, rows: &[RowWrite]) -> Result<()> {
        self.origins.lock().unwrap().extend(rows.iter().map(|write| (write.span.clone(), write.follows_handover)));
        let each = |write: &RowWrite| {
            format!("{}{}", write.rows.last().unwrap().commit_ts(), if write.may_repeat { "?" } else { "" })
        };
        self.write(format!("rows {}", rows.iter().map(each).collect::<Vec<_>>().join(" "))).await
    }
    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        self.write(format!("ddl {}", ddl.commit_ts)).await
    }
    async fn write_syncpoint(&self, ts: Ts) -> Result<()> {
        self.write(format!("syncpoint {ts}")).await
    }
    async fn resume_positions(&self, tables: &[TableId]) -> Result<Vec<Option<Position>>> {
        Ok(vec![*self.ledger.lock().unwrap(); tables.len()])
    }
}

/// With its ts, and the pages that it has given.
struct Scan(Ts, u8);

#[async_trait]
impl SnapshotScan for Scan {
    async fn next(&mut self, _: usize) -> Result<SnapshotPage> {
        let Event::Rows(event) = rows(self.0.0) else { unreachable!() };
        let RowsEvent { rows, memory, .. } = Arc::into_inner(event).unwrap();
        self.1 += 1;
        Ok(SnapshotPage::new(rows, 1, (self.1 < PAGES).then(|| vec![self.1].into()), memory))
    }
}

pub(crate) fn rows(ts: u64) -> Event {
    rows_within(&MemoryBudget::new(usize::MAX), ts)
}

pub(crate) fn rows_within(share: &MemoryBudget, ts: u64) -> Event {
    let mut rows = RowBatch::new(TableBuilder::new(TABLE.0, "shop", "item").column("id int").build(), TABLE);
    rows.push_values(Ts(ts), Ts(ts - 1), b"key", None, Some(&[Value::Int(1)])).unwrap();
    let memory = share.force_reserve(1);
    Event::Rows(Arc::new(RowsEvent::new(Arc::new(rows), Position::dml(Ts(ts)).into(), memory)))
}

pub(crate) fn ddl(ts: u64, scope: Scope) -> Event {
    Event::Ddl(Arc::new(DdlEvent::new(Ts(ts), ActionType::ADD_COLUMN, scope)))
}

pub(crate) fn status(flushed: Position, stage: Stage) -> Status {
    Status::new(ID, flushed, stage)
}

/// From ts 1; a predecessor may have written up to ts 10.
pub(crate) fn start() -> Order {
    Order::start(Span::whole(TABLE), Position::ddl(Ts(1)), Ts(10))
}

/// The paused clock moves only once every task waits.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::configured(None, |_| {})
    }

    pub(crate) fn configured(gathering: Option<Gathering>, configure: impl FnOnce(&mut Changefeed)) -> Self {
        let ((orders, mailbox), (events, event_queue), (request_queue, requests)) =
            (mpsc::channel(9), mpsc::channel(9), mpsc::channel(99));
        let mut service = MockEventService::new();
        service.expect_connect().return_once(|_| Ok(EventConnection::new(request_queue, event_queue)));
        service.expect_read_snapshot().returning(|_, _, ts| Ok(Box::new(Scan(ts, 0))));
        let (mut transport, reports) = (MockTransport::new(), Arc::<Mutex<Vec<_>>>::default());
        transport.expect_node().return_const(NodeId::from("node"));
        transport.expect_listen_for_orders().return_once(|_| mailbox);
        let sent = reports.clone();
        transport.expect_send_reports().returning(move |_, _, batch| {
            sent.lock().unwrap().push(batch);
            Ok(())
        });
        let sink = Arc::new(ScriptedSink { gathering, ..ScriptedSink::default() });
        let (stop, options) = (CancellationToken::new(), DispatcherOptions::default().with_lanes(1));
        let mut changefeed = Changefeed::new("feed".parse().unwrap());
        configure(&mut changefeed);
        let manager = DispatcherManager::new(
            Arc::new(changefeed),
            ("node".into(), EPOCH),
            Arc::new(service),
            sink.clone(),
            Arc::new(transport),
            options,
        );
        let monitor = manager.monitor();
        tokio::spawn(manager.run(stop.clone().cancelled_owned()));
        Self { orders, stop, epoch: 0, sequence: 0, sink, monitor, reports, requests, events }
    }

    /// With one dispatcher whose stream is open at epoch 1.
    pub(crate) async fn running() -> Self {
        Self::new().open().await
    }

    pub(crate) async fn open(mut self) -> Self {
        self.order(start()).await;
        self.emit(Event::Ready(Registration(7))).await;
        self.epoch = 1;
        self.emit(Event::Handshake(None)).await;
        self.requests();
        self
    }

    /// Returns the statuses that the order draws.
    pub(crate) async fn order(&mut self, order: Order) -> Vec<Status> {
        self.order_as(EPOCH, DispatcherId(0), order).await
    }

    pub(crate) async fn order_as(
        &mut self,
        epoch: MaintainerEpoch,
        start_floor: DispatcherId,
        order: Order,
    ) -> Vec<Status> {
        self.orders.send(Orders::new(epoch, start_floor, Ts::ZERO, vec![(ID, order)])).await.unwrap();
        self.statuses().await
    }

    /// Sends an event under the next sequence number, if it takes one, and returns the statuses that it draws.
    pub(crate) async fn emit(&mut self, event: Event) -> Vec<Status> {
        self.sequence +=
            u64::from(matches!(event, Event::Handshake(_) | Event::Rows(_) | Event::Ddl(_) | Event::Syncpoint(_)));
        let event = StreamEvent::new(ID, StreamEpoch(self.epoch), self.sequence, event);
        self.events.send(vec![event]).await.unwrap();
        self.statuses().await
    }

    /// Ends the one running write, and returns the statuses that follow.
    pub(crate) async fn end_write(&mut self, outcome: Result<()>) -> Vec<Status> {
        let [write] = <[_; 1]>::try_from(std::mem::take(&mut *self.sink.running.lock().unwrap())).unwrap();
        write.send(outcome).unwrap();
        self.statuses().await
    }

    pub(crate) async fn statuses(&mut self) -> Vec<Status> {
        settle().await;
        self.reports.lock().unwrap().iter_mut().flat_map(|reports| std::mem::take(&mut reports.statuses)).collect()
    }

    pub(crate) fn last_copy(&self) -> CopyStatus {
        self.reports.lock().unwrap().iter().flat_map(|reports| &reports.copies).next_back().unwrap().clone()
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.reports.lock().unwrap().iter().find_map(|reports| reports.failure.clone())
    }

    pub(crate) async fn explanation(&mut self) -> String {
        self.order(Order::Explain).await;
        self.reports.lock().unwrap().iter().flat_map(|reports| &reports.blockers).next_back().unwrap().1.what.clone()
    }

    pub(crate) fn requests(&mut self) -> Vec<Request> {
        std::iter::from_fn(|| self.requests.try_recv().ok()).flatten().map(|(_, request)| request).collect()
    }
}
