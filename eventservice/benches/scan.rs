//! From a reset to the last row: scheduling, scanning and mounting, over stores that answer at once.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tiderace_common::codec::RowFormat;
use tiderace_common::mock::{MockEventStore, Sample, Unpinned};
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableSchema;
use tiderace_common::*;
use tiderace_eventservice::{BrokerOptions, EventBroker};

const ROWS: usize = 20_000;
const START: Position = Position::ddl(Ts(1));
const RESOLVED: Ts = Ts(ROWS as u64);

/// One definition for every table, and no DDL. Unlike the fake, it takes no time to find a table.
struct Unchanging(Arc<TableSchema>);

#[async_trait]
impl SchemaStore for Unchanging {
    async fn wait_resolved_above(&self, ts: Ts) -> Result<Ts> {
        if ts < RESOLVED { Ok(RESOLVED) } else { std::future::pending().await }
    }
    async fn pin(&self, _: Ts) -> Result<Box<dyn HistoryPin>> {
        Ok(Box::new(Unpinned))
    }
    async fn table_schemas(&self, tables: &[(TableId, Ts)]) -> Result<Vec<Option<Arc<TableSchema>>>> {
        Ok(vec![Some(self.0.clone()); tables.len()])
    }
    async fn next_ddls(&self, _: &TableFilter, tables: &[(TableId, Ts)]) -> Result<NextDdls> {
        Ok(NextDdls::new(RESOLVED, vec![None; tables.len()]))
    }
    async fn table_changes(&self, _: &TableFilter, _: Ts, _: Ts) -> Result<Vec<Arc<DdlEvent>>> {
        Ok(Vec::new())
    }
    async fn tables(&self, _: &TableFilter, _: Ts) -> Result<TableSet> {
        Ok(TableSet::default())
    }
}

/// Gives every reader the same sorted `changes`.
fn store(changes: Vec<RawChange>) -> MockEventStore {
    let mut store = MockEventStore::new();
    let progress = |reader: &Reader| ReadProgress::new(reader.id, RESOLVED, RESOLVED);
    store.expect_register().returning(move |readers, _| Ok(readers.iter().map(progress).collect()));
    store.expect_unregister().return_const(());
    store.expect_release().return_const(());
    store.expect_scan().returning(move |_, after, _, max_bytes| {
        let rest = &changes[changes.partition_point(|change| change.sort_key() <= after)..];
        let mut bytes = 0;
        let has_room = |change: &&RawChange| {
            bytes += change.payload_size();
            bytes - change.payload_size() < max_bytes
        };
        let page: Vec<_> = rest.iter().take_while(has_room).cloned().collect();
        let more = page.len() < rest.len();
        Ok(ChangePage::new(page, more))
    });
    store
}

/// A dispatcher for each table, which reads its stream again in each epoch.
struct Dispatchers {
    connection: EventConnection,
    registrations: Vec<(DispatcherId, Registration)>,
    epoch: StreamEpoch,
}

impl Dispatchers {
    async fn register(broker: &EventBroker, tables: usize) -> Self {
        let changefeed = Changefeed::new("bench".parse().expect("a valid id"));
        let mut connection = broker.connect(Arc::new(changefeed)).await.expect("a connection");
        let register = |n| (DispatcherId(n), Request::register(Span::whole(TableId(n as i64)), START));
        connection.requests.send((1..=tables as u64).map(register).collect()).await.expect("a session");
        let mut registrations = Vec::new();
        while registrations.len() < tables {
            for StreamEvent { dispatcher, event, .. } in connection.events.recv().await.expect("a session") {
                let Event::Ready(registration) = event else { panic!("{event:?}") };
                registrations.push((dispatcher, registration));
            }
        }
        Self { connection, registrations, epoch: StreamEpoch(0) }
    }

    async fn read(&mut self, mut take: impl FnMut(DispatcherId, &Arc<RowBatch>)) {
        self.epoch.0 += 1;
        let epoch = self.epoch;
        let reset = |&(id, registration): &_| (id, Request::reset(registration, epoch, START.into()));
        self.connection.requests.send(self.registrations.iter().map(reset).collect()).await.expect("a session");
        let mut rows = 0;
        while rows < ROWS {
            for StreamEvent { dispatcher, event, .. } in self.connection.events.recv().await.expect("a session") {
                match event {
                    Event::Rows(scanned) => {
                        rows += scanned.rows.len();
                        take(dispatcher, &scanned.rows);
                    }
                    Event::Handshake(_) | Event::Resolved(_) => {}
                    other => panic!("{other:?}"),
                }
            }
        }
    }
}

fn scan(criterion: &mut Criterion) {
    // The clock stands still while there is work, so no dispatcher expires for lack of heartbeats.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime");
    let mut group = criterion.benchmark_group("scan");
    group.throughput(Throughput::Elements(ROWS as u64));
    let sample = Sample::sysbench();
    for tables in [1, 1000] {
        let (store, schemas) = (store(sample.changes(ROWS / tables, RowFormat::V2)), Unchanging(sample.schema.clone()));
        let broker = EventBroker::new(Arc::new(store), Arc::new(schemas), BrokerOptions::default());
        let mut dispatchers = runtime.block_on(Dispatchers::register(&broker, tables));

        let mut streams = vec![Vec::new(); tables];
        runtime.block_on(dispatchers.read(|id, rows| streams[id.0 as usize - 1].push(rows.clone())));
        streams.iter().for_each(|batches| sample.assert_decoded(batches.iter().map(Arc::as_ref), ROWS / tables));

        group.bench_function(format!("{tables}_tables"), |bencher| {
            bencher.iter(|| runtime.block_on(dispatchers.read(|_, _| ())));
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3)).sample_size(20).nresamples(10_000);
    targets = scan
}
criterion_main!(benches);
