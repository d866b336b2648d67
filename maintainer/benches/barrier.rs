//! Takes every dispatcher through a barrier: Waiting, one Write, Done, and a Pass for the others.
//!
//! No row reaches a maintainer, so an element is one dispatcher's passage.

use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tiderace_common::mock::{MockMetadataStore, MockPdClient, MockSchemaStore, MockTransport, Unpinned};
use tiderace_common::*;
use tiderace_maintainer::{Maintainer, MaintainerOptions, Progress, Services};
use tokio::sync::{mpsc, watch};

/// The trigger is one of them.
const DISPATCHERS: usize = 10_000;
const TERM: Term = Term::new(MaintainerEpoch(1), Ts(1));

/// Plays the dispatchers of a running maintainer.
struct Dispatchers {
    /// By table id.
    ids: Vec<DispatcherId>,
    orders: mpsc::UnboundedReceiver<Orders>,
    reports: mpsc::Sender<Reports>,
    progress: watch::Receiver<Progress>,
    now: Ts,
}

impl Dispatchers {
    async fn start() -> Self {
        let ((ordered, orders), (reports, mailbox)) = (mpsc::unbounded_channel(), mpsc::channel(16));
        let (mut pd, mut metadata) = (MockPdClient::new(), MockMetadataStore::new());
        pd.expect_now().return_const(Ok(TERM.checkpoint));
        metadata.expect_snapshot().return_const(Ok(None));
        metadata.expect_save_checkpoint().return_const(Ok(()));
        let mut schemas = MockSchemaStore::new();
        let replicated = (1..DISPATCHERS as i64).map(TableId).collect();
        schemas.expect_tables().return_const(Ok(TableSet::new(replicated)));
        schemas.expect_table_changes().return_const(Ok(Vec::new()));
        schemas.expect_wait_resolved_above().return_const(Ok(Ts::MAX));
        schemas.expect_pin().returning(|_| Ok(Box::new(Unpinned)));
        let mut transport = MockTransport::new();
        transport.expect_send_orders().returning(move |_, _, batch| ordered.send(batch).map_err(Error::unavailable));
        transport.expect_listen_for_reports().return_once(|_| mailbox);
        transport.expect_node().return_const(NodeId::from("node"));

        let (pd, schemas, metadata, transport) =
            (Arc::new(pd), Arc::new(schemas), Arc::new(metadata), Arc::new(transport));
        let services = Services::new(pd, schemas, metadata, transport);
        let changefeed = Arc::new(Changefeed::new("bench".parse().expect("a valid id")));
        let (publisher, progress) = watch::channel(Progress::default());
        let maintainer = Maintainer::new(changefeed, TERM, services, MaintainerOptions::default(), publisher);
        tokio::spawn(maintainer.run(std::future::pending()));

        let mut this =
            Self { ids: vec![DispatcherId(0); DISPATCHERS], orders, reports, progress, now: TERM.checkpoint };
        for (id, order) in this.obey(Position::ddl(TERM.checkpoint)).await {
            let Order::Start { span, .. } = order else { panic!("{order:?}") };
            this.ids[span.table().0 as usize] = id;
        }
        this
    }

    async fn report(&self, statuses: impl Iterator<Item = Status>) {
        let reports = Reports::new("node".into(), TERM.epoch).with_statuses(statuses.collect());
        self.reports.send(reports).await.expect("a maintainer");
    }

    /// Takes an order for each dispatcher, and answers that it stands at `flushed`.
    async fn obey(&mut self, flushed: Position) -> Vec<(DispatcherId, Order)> {
        let mut all = Vec::new();
        while all.len() < DISPATCHERS {
            let batch = self.orders.recv().await.expect("a maintainer").orders;
            self.report(batch.iter().map(|(id, _)| Status::new(*id, flushed, Stage::Running))).await;
            all.extend(batch);
        }
        all
    }

    /// One barrier after another, each among the next `width` tables. Returns the orders that they took.
    async fn pass(&mut self, width: usize) -> Vec<(DispatcherId, Order)> {
        let mut waiting = Vec::with_capacity(DISPATCHERS);
        for (first, ids) in (0..).step_by(width).zip(self.ids.chunks(width)) {
            self.now = self.now.next();
            let scope = if width == DISPATCHERS { Scope::All } else { Scope::of((first..).take(width).map(TableId)) };
            let barrier = Barrier::new(Position::ddl(self.now), scope);
            let flushed = barrier.position.prev();
            waiting.extend(ids.iter().map(|&id| Status::new(id, flushed, Stage::Waiting(barrier.clone()))));
        }
        self.report(waiting.into_iter()).await;
        let orders = self.obey(Position::ddl(self.now)).await;
        self.progress.wait_for(|progress| progress.flushed == self.now).await.expect("a maintainer");
        orders
    }
}

fn barrier(criterion: &mut Criterion) {
    // The clock stands still while there is work, so no order is resent.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime");
    let mut dispatchers = runtime.block_on(Dispatchers::start());
    let mut group = criterion.benchmark_group("barrier");
    group.throughput(Throughput::Elements(DISPATCHERS as u64));
    for (name, width) in [("all_tables", DISPATCHERS), ("pairs_of_tables", 2)] {
        let before = dispatchers.now;
        let orders: std::collections::BTreeMap<_, _> = runtime.block_on(dispatchers.pass(width)).into_iter().collect();
        for (ts, ids) in (before.0 + 1..).zip(dispatchers.ids.chunks(width)) {
            let given = |order: fn(Position) -> Order| {
                ids.iter().filter(|id| orders.get(id) == Some(&order(Position::ddl(Ts(ts))))).count()
            };
            assert_eq!((given(Order::Write), given(Order::Pass)), (1, width - 1));
        }
        group.bench_function(name, |bencher| bencher.iter(|| runtime.block_on(dispatchers.pass(width))));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3)).sample_size(20).nresamples(10_000);
    targets = barrier
}
criterion_main!(benches);
