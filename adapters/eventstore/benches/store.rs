//! Takes in changes that arrive out of order, and reads each table's back sorted.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use tempfile::TempDir;
use tiderace_common::codec::{Handle, RowFormat, record_key};
use tiderace_common::mock::{MockChangeFeed, MockChangeSource, Sample};
use tiderace_common::*;
use tiderace_eventstore::{Options, SegmentStore};

const ROWS: usize = 20_000;
/// The changes in one delivery. They are shuffled within it.
const DELIVERY: usize = 500;
const RESOLVED: Ts = Ts(ROWS as u64);

struct Unheard;

impl StoreListener for Unheard {
    fn advanced(&self, _: &[ReadProgress]) {}

    fn failed(&self, _: ReaderId, error: Error) {
        panic!("{error}");
    }
}

/// An empty store in which reader `n` reads table `n`, and what its feed is about to deliver.
struct Round {
    store: SegmentStore,
    consumer: Arc<dyn ChangeConsumer>,
    subscriptions: Vec<SubscriptionId>,
    deliveries: Vec<Vec<(SubscriptionId, RawChange)>>,
    _dir: TempDir,
}

impl Round {
    async fn new(tables: usize, memory: usize, changes: &[RawChange]) -> Self {
        let ((opened, consumers), (subscribed, subscriptions)) = (mpsc::channel(), mpsc::channel());
        let (mut source, mut feed) = (MockChangeSource::new(), MockChangeFeed::new());
        feed.expect_subscribe().returning(move |new| subscribed.send(new).map_err(Error::invalid));
        feed.expect_unsubscribe().return_const(());
        source.expect_open().return_once(move |consumer| {
            opened.send(consumer).expect("a receiver");
            Box::new(feed)
        });
        let dir = TempDir::new().expect("a directory");
        let options = Options::new(dir.path()).with_memory(MemoryBudget::new(memory));
        let store = SegmentStore::open(Arc::new(source), options).expect("a store");
        let readers = (0..tables).map(|n| Reader::new(ReaderId(n as u64), Span::whole(TableId(n as i64)), Ts::ZERO));
        store.register(readers.collect(), Arc::new(Unheard)).await.expect("new readers");

        let mut subscriptions: Vec<_> = subscriptions.try_iter().flatten().collect();
        subscriptions.sort_by_key(|subscription| subscription.span.table());
        let subscriptions: Vec<_> = subscriptions.iter().map(|subscription| subscription.id).collect();
        let tagged: Vec<_> = subscriptions.iter().copied().cycle().zip(changes.iter().cloned()).collect();
        let mut deliveries: Vec<_> = tagged.chunks(DELIVERY).map(<[_]>::to_vec).collect();
        let mut random = fastrand::Rng::with_seed(1);
        deliveries.iter_mut().for_each(|delivery| random.shuffle(delivery));
        Self { store, consumer: consumers.try_recv().expect("an open feed"), subscriptions, deliveries, _dir: dir }
    }

    async fn run(&mut self, mut take: impl FnMut(Vec<RawChange>)) {
        for delivery in self.deliveries.drain(..) {
            self.consumer.changes(delivery).await;
        }
        self.consumer.resolved(self.subscriptions.iter().map(|id| (*id, RESOLVED)).collect()).await;
        for reader in (0..self.subscriptions.len() as u64).map(ReaderId) {
            let mut next = Some(ChangeKey::after_commit(Ts::ZERO));
            while let Some(after) = next {
                let page = self.store.scan(reader, after, RESOLVED, 512 << 10).await.expect("a page");
                next = page.changes.last().filter(|_| page.more).map(RawChange::sort_key);
                take(page.changes);
            }
        }
    }
}

fn sort_and_store(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    let _context = runtime.enter();
    let mut group = criterion.benchmark_group("store");
    group.throughput(Throughput::Elements(ROWS as u64));
    let mut changes = Sample::sysbench().changes(ROWS, RowFormat::V2);
    for (tables, spills) in [(1, false), (1000, false), (1, true), (1000, true)] {
        let (place, memory) = if spills { ("disk", 4 << 20) } else { ("memory", 256 << 20) };
        for (row, change) in (0..).zip(&mut changes) {
            change.key = record_key(TableId(row % tables as i64), Handle::Int(row)).into();
        }
        let new_round = || runtime.block_on(Round::new(tables, memory, &changes));

        let (mut round, mut read) = (new_round(), Vec::new());
        runtime.block_on(round.run(|page| read.extend(page)));
        assert!(read.iter().eq((0..tables).flat_map(|table| changes[table..].iter().step_by(tables))));
        assert_eq!(round.store.disk_usage().read > 0, spills);
        drop(round);

        group.bench_function(format!("{place}/{tables}_tables"), |bencher| {
            bencher.iter_batched_ref(new_round, |round| runtime.block_on(round.run(drop)), BatchSize::PerIteration);
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3)).sample_size(20).nresamples(10_000);
    targets = sort_and_store
}
criterion_main!(benches);
