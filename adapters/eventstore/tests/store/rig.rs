//! A store over a fake source, and what the tests do with it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::TempDir;
use tiderace_common::mock::FakeChangeSource;
use tiderace_common::{
    ChangeConsumer, ChangeFeed, ChangeKey, ChangeSource, Error, EventStore, MemoryBudget, RawChange, ReadProgress,
    Reader, ReaderId, Result, Span, StoreListener, SubscriptionId, TableId, Ts,
};
use tiderace_eventstore::{Options, SegmentStore};

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

pub(crate) struct Rig {
    pub(crate) store: SegmentStore,
    pub(crate) source: FakeChangeSource,
    /// The store's end of the feed, for deliveries that the fake would not make.
    pub(crate) consumer: Arc<dyn ChangeConsumer>,
    pub(crate) heard: Arc<Heard>,
    pub(crate) budget: MemoryBudget,
    pub(crate) dir: TempDir,
}

#[derive(Default)]
struct Tap {
    source: FakeChangeSource,
    consumer: OnceLock<Arc<dyn ChangeConsumer>>,
}

impl ChangeSource for Tap {
    fn open(&self, consumer: Arc<dyn ChangeConsumer>) -> Box<dyn ChangeFeed> {
        self.source.open(self.consumer.get_or_init(|| consumer).clone())
    }
}

#[derive(Default)]
pub(crate) struct Heard {
    pub(crate) calls: Mutex<Vec<Vec<ReadProgress>>>,
    pub(crate) failures: Mutex<BTreeMap<u64, Error>>,
}

impl StoreListener for Heard {
    fn advanced(&self, progress: &[ReadProgress]) {
        self.calls.lock().push(progress.to_vec());
    }

    fn failed(&self, reader: ReaderId, error: Error) {
        assert_eq!(self.failures.lock().insert(reader.0, error), None);
    }
}

impl Rig {
    pub(crate) fn new(memory: usize) -> Self {
        Self::with_disk(memory, u64::MAX)
    }

    pub(crate) fn with_disk(memory: usize, disk: u64) -> Self {
        Self::with(memory, |options| options.with_disk_limit(disk))
    }

    pub(crate) fn with(memory: usize, change: impl FnOnce(Options) -> Options) -> Self {
        let (dir, budget) = (TempDir::new().unwrap(), MemoryBudget::new(memory));
        let options = change(Options::new(dir.path()).with_memory(budget.clone()));
        let tap = Arc::new(Tap::default());
        let store = SegmentStore::open(tap.clone(), options).unwrap();
        let (source, consumer) = (tap.source.clone(), tap.consumer.get().unwrap().clone());
        Self { store, source, consumer, heard: Arc::default(), budget, dir }
    }

    pub(crate) async fn register(&self, id: u64, table: i64, from: u64) -> ReadProgress {
        self.store.register(vec![reader(id, table, from)], self.heard.clone()).await.unwrap()[0]
    }

    /// Registers reader `n` for table `n`, and returns the subscriptions by table.
    pub(crate) async fn register_tables(&self, count: u64) -> Vec<SubscriptionId> {
        let readers = (0..count).map(|n| reader(n, n as i64, 0)).collect();
        self.store.register(readers, self.heard.clone()).await.unwrap();
        let mut subscriptions = self.source.subscriptions();
        subscriptions.sort_by_key(|subscription| subscription.span.table());
        subscriptions.iter().map(|subscription| subscription.id).collect()
    }

    pub(crate) async fn release(&self, id: u64, ts: u64) {
        self.store.release(vec![(ReaderId(id), Ts(ts))]).await;
    }

    /// All changes above `from` and up to `until`, in pages of `page_size`.
    pub(crate) async fn read(&self, id: u64, from: u64, until: u64, page_size: usize) -> Result<Vec<RawChange>> {
        let mut changes: Vec<RawChange> = Vec::new();
        loop {
            let after = changes.last().map_or(ChangeKey::after_commit(Ts(from)), |it| it.sort_key());
            let page = self.store.scan(ReaderId(id), after, Ts(until), page_size).await?;
            assert!(!page.more || !page.changes.is_empty());
            changes.extend(page.changes);
            if !page.more {
                return Ok(changes);
            }
        }
    }

    pub(crate) fn files(&self) -> Vec<PathBuf> {
        self.dir.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

pub(crate) fn reader(id: u64, table: i64, from: u64) -> Reader {
    Reader::new(ReaderId(id), Span::whole(TableId(table)), Ts(from))
}

/// An insert with a payload of 219 bytes.
pub(crate) fn row(table: i64, commit_ts: u64, handle: u64) -> RawChange {
    let key = [&Span::whole(TableId(table)).range().start[..], &handle.to_be_bytes()].concat();
    let value = (commit_ts ^ handle).to_le_bytes().repeat(25);
    RawChange::new(Ts(commit_ts), Ts(commit_ts - 1), key, value, Bytes::new())
}

/// One row for each commit ts.
pub(crate) fn rows(table: i64, commits: impl IntoIterator<Item = u64>) -> Vec<RawChange> {
    commits.into_iter().map(|ts| row(table, ts, ts)).collect()
}

/// Lets the paused clock run until `condition` holds.
pub(crate) async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

/// Returns once no spill or merge is running, since the paused clock stands still while one does.
pub(crate) async fn idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
