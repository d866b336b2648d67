//! Mock stores over fixed data, and a dispatcher's end of a connection.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::codec::{mock::encode_row, record_key};
use tiderace_common::mock::MockEventStore;
use tiderace_common::schema::{TableBuilder, TableSchema};
use tiderace_common::value::Value;
use tiderace_common::*;
use tiderace_eventservice::{BrokerOptions, EventBroker};
use tokio::sync::{Semaphore, watch};

pub(crate) const TABLE: TableId = TableId(100);
pub(crate) const ID: DispatcherId = DispatcherId(1);

/// A table `(id primary key, code unique, note)`. The stores never notify unless a test does.
pub(crate) struct World {
    pub changes: Vec<RawChange>,
    pub ddls: Vec<Ts>,
    pub stored: Ts,
    pub schema_resolved: watch::Sender<Ts>,
    /// Each page of a scan takes a permit.
    pub scans: Semaphore,
    pub log: Mutex<Log>,
}

#[derive(Default)]
pub(crate) struct Log {
    pub listeners: Vec<(ReaderId, Arc<dyn StoreListener>)>,
    pub released: Vec<Ts>,
    pub unregistered: usize,
    pub scans_begun: usize,
    pub failing_registrations: usize,
    pub failing_pins: usize,
    pub pins: Vec<Weak<Mutex<Ts>>>,
}

/// A change to the row `id`, whose images are `(code, note)`.
pub(crate) fn change(ts: (u64, u64), id: i64, before: Option<(i64, i64)>, after: Option<(i64, i64)>) -> RawChange {
    let image = |(code, note)| encode_row(&[(2, Value::Int(code)), (3, Value::Int(note))]);
    let [old_value, value] = [before, after].map(|row| row.map(image).unwrap_or_default());
    RawChange::new(Ts(ts.1), Ts(ts.0), record_key(TABLE, codec::Handle::Int(id)), value, old_value)
}

pub(crate) fn changefeed(name: &str) -> Changefeed {
    Changefeed::new(name.parse().unwrap())
}

impl World {
    pub(crate) fn new(mut changes: Vec<RawChange>, resolved: u64) -> Self {
        changes.sort_by_key(RawChange::sort_key);
        let (stored, scans) = (Ts(resolved), Semaphore::new(Semaphore::MAX_PERMITS / 2));
        Self {
            changes,
            ddls: vec![],
            stored,
            schema_resolved: watch::Sender::new(stored),
            scans,
            log: Mutex::default(),
        }
    }

    pub(crate) fn broker(self, scan_workers: usize, scan_bytes: usize) -> (Arc<Self>, EventBroker) {
        let world = Arc::new(self);
        let options = BrokerOptions::default().with_scan_workers(scan_workers).with_scan_bytes(scan_bytes);
        (world.clone(), EventBroker::new(Arc::new(Gated(world.store(), world.clone())), world, options))
    }

    fn store(self: &Arc<Self>) -> MockEventStore {
        let mut store = MockEventStore::new();
        let world = self.clone();
        store.expect_register().returning(move |readers, listener| {
            let mut log = world.log.lock();
            if let Some(left) = log.failing_registrations.checked_sub(1) {
                log.failing_registrations = left;
                return Err(Error::unavailable("not now"));
            }
            log.listeners.extend(readers.iter().map(|reader| (reader.id, listener.clone())));
            let last_commit = world.changes.last().map_or(Ts::ZERO, |change| change.commit_ts);
            Ok(readers.iter().map(|reader| ReadProgress::new(reader.id, world.stored, last_commit)).collect())
        });
        let world = self.clone();
        store.expect_scan().returning(move |_, after, until, max_bytes| {
            let (mut page, mut bytes) = (ChangePage::default(), 0);
            for change in world.changes.iter().filter(|change| change.sort_key() > after && change.commit_ts <= until) {
                page.more = bytes >= max_bytes;
                if page.more {
                    break;
                }
                bytes += change.payload_size();
                page.changes.push(change.clone());
            }
            Ok(page)
        });
        let world = self.clone();
        store.expect_release().returning(move |all| world.log.lock().released.extend(all.iter().map(|(_, ts)| ts)));
        let world = self.clone();
        store.expect_unregister().returning(move |readers| world.log.lock().unregistered += readers.len());
        store.expect_blocker().returning(|_| Some(Blocker::new(BlockerKind::Lock, "a lock", Duration::ZERO)));
        store
    }
}

/// A mock cannot wait, so this holds its scans back.
struct Gated(MockEventStore, Arc<World>);

#[async_trait]
impl EventStore for Gated {
    async fn register(&self, readers: Vec<Reader>, listener: Arc<dyn StoreListener>) -> Result<Vec<ReadProgress>> {
        self.0.register(readers, listener).await
    }
    async fn unregister(&self, readers: Vec<ReaderId>) {
        self.0.unregister(readers).await;
    }
    async fn release(&self, readers: Vec<(ReaderId, Ts)>) {
        self.0.release(readers).await;
    }
    async fn scan(&self, reader: ReaderId, after: ChangeKey, until: Ts, max_bytes: usize) -> Result<ChangePage> {
        self.1.log.lock().scans_begun += 1;
        self.1.scans.acquire().await.unwrap().forget();
        self.0.scan(reader, after, until, max_bytes).await
    }
    async fn blocker(&self, reader: ReaderId) -> Option<Blocker> {
        self.0.blocker(reader).await
    }
}

struct Pin(Arc<Mutex<Ts>>);

impl HistoryPin for Pin {
    fn advance(&mut self, ts: Ts) {
        *self.0.lock() = ts;
    }
}

#[async_trait]
impl SchemaStore for World {
    async fn wait_resolved_above(&self, ts: Ts) -> Result<Ts> {
        Ok(*self.schema_resolved.subscribe().wait_for(|resolved| *resolved > ts).await.unwrap())
    }
    async fn pin(&self, from: Ts) -> Result<Box<dyn HistoryPin>> {
        let (mut log, pin) = (self.log.lock(), Arc::new(Mutex::new(from)));
        if from == Ts::ZERO {
            return Err(Error::new(ErrorKind::Collected, "collected"));
        }
        if log.failing_pins > 0 {
            log.failing_pins -= 1;
            return Err(Error::unavailable("not now"));
        }
        log.pins.push(Arc::downgrade(&pin));
        Ok(Box::new(Pin(pin)))
    }
    async fn tables(&self, _: &TableFilter, _: Ts) -> Result<TableSet> {
        Err(Error::invalid("the broker has no use for the table set"))
    }
    async fn table_schemas(&self, tables: &[(TableId, Ts)]) -> Result<Vec<Option<Arc<TableSchema>>>> {
        let table = TableBuilder::new(TABLE.0, "shop", "item").columns(&["id int", "code int", "note int"]);
        let table = table.primary_key(&["id"]).unique("code", &["code"]);
        let mut built = std::collections::BTreeMap::new();
        let schema = |(_, at): &(TableId, Ts)| {
            let version = self.ddls.iter().copied().rfind(|ddl| ddl <= at).unwrap_or_default();
            Some(built.entry(version).or_insert_with(|| table.clone().version(version).build()).clone())
        };
        Ok(tables.iter().map(schema).collect())
    }
    async fn next_ddls(&self, _: &TableFilter, tables: &[(TableId, Ts)]) -> Result<NextDdls> {
        let resolved = *self.schema_resolved.borrow();
        let next = |(table, after): &(TableId, Ts)| {
            let ts = self.ddls.iter().find(|ddl| *ddl > after && **ddl <= resolved)?;
            Some(Arc::new(DdlEvent::new(*ts, ActionType::ADD_COLUMN, Scope::of([*table]))))
        };
        Ok(NextDdls::new(resolved, tables.iter().map(next).collect()))
    }
    async fn table_changes(&self, _: &TableFilter, _: Ts, _: Ts) -> Result<Vec<Arc<DdlEvent>>> {
        Err(Error::invalid("the broker has no use for table changes"))
    }
}

pub(crate) struct Client {
    pub connection: EventConnection,
    pub registration: Registration,
    received: VecDeque<StreamEvent>,
}

impl Client {
    pub(crate) async fn connect(broker: &EventBroker, changefeed: Changefeed) -> Self {
        let connection = broker.connect(Arc::new(changefeed)).await.unwrap();
        Self { connection, registration: Registration(0), received: VecDeque::new() }
    }

    /// Connects, and takes one dispatcher as far as the handshake of epoch 1, from ts 1.
    pub(crate) async fn open(broker: &EventBroker, changefeed: Changefeed) -> Self {
        let mut client = Self::connect(broker, changefeed).await;
        client.register().await;
        client.reset(1, Position::ddl(Ts(1)).into()).await;
        client
    }

    pub(crate) async fn register(&mut self) {
        self.send(Request::register(Span::whole(TABLE), Position::ddl(Ts(1)))).await;
        let Event::Ready(registration) = self.next().await.event else { panic!("expected Ready") };
        self.registration = registration;
    }

    /// Resets, and reads up to the handshake.
    pub(crate) async fn reset(&mut self, epoch: u64, from: Cursor) {
        self.send(Request::reset(self.registration, StreamEpoch(epoch), from)).await;
        let mut first = self.next().await;
        while first.epoch.0 < epoch {
            first = self.next().await;
        }
        assert!(matches!(first, StreamEvent { sequence: 1, event: Event::Handshake(Some(_)), .. }), "{first:?}");
    }

    pub(crate) async fn send(&self, request: Request) {
        self.connection.requests.send(vec![(ID, request)]).await.unwrap();
    }

    /// The next event, if it needs no timer: the paused clock moves only once every task waits.
    pub(crate) async fn try_next(&mut self) -> Option<StreamEvent> {
        if self.received.is_empty() {
            let batch = tokio::time::timeout(Duration::from_millis(1), self.connection.events.recv());
            self.received.extend(batch.await.ok()?.unwrap());
        }
        self.received.pop_front()
    }

    pub(crate) async fn next(&mut self) -> StreamEvent {
        self.try_next().await.expect("an event, at once")
    }
}
