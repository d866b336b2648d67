//! An event store over the model's history, and a schema store that is slow at times or fails.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::schema::TableSchema;
use tiderace_common::{
    Blocker, ChangeKey, ChangePage, DdlEvent, Error, ErrorKind, EventStore, HistoryPin, NextDdls, RawChange,
    ReadProgress, Reader, ReaderId, Result, SchemaStore, Span, StoreListener, TableFilter, TableId, TableSet, Ts,
};
use tokio::time::{Instant, sleep};

use super::Upstream;
use crate::sim::chaos::{Chaos, Fault};

/// Each reader is resolved at its own pace, and is never told anything that it has been told before.
pub(crate) struct ModelStore {
    upstream: Arc<Upstream>,
    readers: Mutex<BTreeMap<ReaderId, Subscribed>>,
}

struct Subscribed {
    span: Span,
    released: Ts,
    resolved: Ts,
    lags_until: Instant,
    listener: Arc<dyn StoreListener>,
}

impl ModelStore {
    pub(crate) fn new(upstream: Arc<Upstream>) -> Self {
        Self { upstream, readers: Mutex::default() }
    }

    pub(crate) fn reader_count(&self) -> usize {
        self.readers.lock().len()
    }

    /// Follows the upstream for ever.
    pub(crate) async fn pull(&self) -> Infallible {
        let chaos = &self.upstream.chaos;
        loop {
            sleep(chaos.time_up_to(600)).await;
            let (committed, now) = (self.upstream.committed(), Instant::now());
            for (id, reader) in self.readers.lock().iter_mut() {
                if reader.resolved >= committed || now < reader.lags_until {
                    continue;
                }
                if chaos.strikes(Fault::SpanLags) {
                    reader.lags_until = now + chaos.time_up_to(12_000);
                }
                let stale = self.progress(*id, reader);
                reader.resolved = self.upstream.resolved_after(reader.resolved);
                reader.listener.advanced(&[self.progress(*id, reader)]);
                if chaos.strikes(Fault::StaleProgress) {
                    reader.listener.advanced(&[stale]);
                }
            }
        }
    }

    fn changes(&self, span: &Span) -> impl DoubleEndedIterator<Item = &RawChange> {
        let range = span.range();
        self.upstream.history.stored.get(&span.table()).into_iter().flatten().filter(move |it| range.contains(&it.key))
    }

    fn progress(&self, id: ReaderId, reader: &Subscribed) -> ReadProgress {
        let mut commits = self.changes(&reader.span).map(|change| change.commit_ts);
        let last_commit = commits.rfind(|ts| *ts <= reader.resolved).unwrap_or_default();
        ReadProgress::new(id, reader.resolved, last_commit)
    }
}

#[async_trait]
impl EventStore for ModelStore {
    async fn register(&self, readers: Vec<Reader>, listener: Arc<dyn StoreListener>) -> Result<Vec<ReadProgress>> {
        let chaos = &self.upstream.chaos;
        chaos.pause().await;
        chaos.may_fail(Fault::RegistrationFails)?;
        let register = |Reader { id, span, from, .. }| {
            let mut reader = Subscribed {
                span,
                released: from,
                resolved: from,
                lags_until: Instant::now(),
                listener: listener.clone(),
            };
            if from < self.upstream.pd.gc_bound() {
                listener.failed(id, Error::new(ErrorKind::Collected, format_args!("GC has passed {from}")));
            } else if chaos.draw(fastrand::Rng::bool) {
                // It shares a subscription that is ahead.
                reader.resolved = self.upstream.resolved_after(from);
            }
            let progress = self.progress(id, &reader);
            self.readers.lock().insert(id, reader);
            progress
        };
        Ok(readers.into_iter().map(register).collect())
    }

    async fn unregister(&self, readers: Vec<ReaderId>) {
        self.readers.lock().retain(|id, _| !readers.contains(id));
        self.upstream.chaos.pause().await;
    }

    async fn release(&self, readers: Vec<(ReaderId, Ts)>) {
        for (id, ts) in readers {
            self.readers.lock().entry(id).and_modify(|reader| reader.released = reader.released.max(ts));
        }
    }

    async fn scan(&self, id: ReaderId, after: ChangeKey, until: Ts, max_bytes: usize) -> Result<ChangePage> {
        let chaos = &self.upstream.chaos;
        chaos.pause().await;
        if chaos.strikes(Fault::ScanSlow) {
            sleep(chaos.time_up_to(4000)).await;
        }
        chaos.may_fail(Fault::ScanFails)?;
        let readers = self.readers.lock();
        let reader = readers.get(&id).ok_or_else(|| Error::invalid(format_args!("there is no reader {id}")))?;
        if until > reader.resolved {
            chaos.violate("scan bounds", format_args!("a scan up to {until} passes {}", reader.resolved));
        }
        if after.commit_ts <= reader.released {
            return Err(Error::new(ErrorKind::Collected, format_args!("{} was released", reader.released)));
        }
        let mut page = ChangePage::default();
        let mut bytes = 0;
        for change in self.changes(&reader.span).filter(|it| it.commit_ts <= until && it.sort_key() > after) {
            page.changes.push(change.clone());
            bytes += change.payload_size();
            page.more = bytes >= max_bytes;
            if page.more {
                break;
            }
        }
        Ok(page)
    }

    async fn blocker(&self, _: ReaderId) -> Option<Blocker> {
        None
    }
}

pub(crate) struct FlakySchemas {
    pub chaos: Arc<Chaos>,
    pub store: Arc<dyn SchemaStore>,
}

impl FlakySchemas {
    /// The store can move on between giving an answer and its being read.
    async fn answer<T>(&self, answer: Result<T>) -> Result<T> {
        self.chaos.pause().await;
        self.chaos.may_fail(Fault::SchemaReadFails).and(answer)
    }
}

#[async_trait]
impl SchemaStore for FlakySchemas {
    async fn wait_resolved_above(&self, ts: Ts) -> Result<Ts> {
        self.store.wait_resolved_above(ts).await
    }

    async fn pin(&self, from: Ts) -> Result<Box<dyn HistoryPin>> {
        self.chaos.pause().await;
        self.chaos.may_fail(Fault::PinFails)?;
        self.store.pin(from).await
    }

    async fn tables(&self, filter: &TableFilter, at: Ts) -> Result<TableSet> {
        self.answer(self.store.tables(filter, at).await).await
    }

    async fn snapshot_targets(&self, filter: &TableFilter, at: Ts) -> Result<tiderace_common::SnapshotTargets> {
        self.answer(self.store.snapshot_targets(filter, at).await).await
    }

    async fn table_schemas(&self, tables: &[(TableId, Ts)]) -> Result<Vec<Option<Arc<TableSchema>>>> {
        self.answer(self.store.table_schemas(tables).await).await
    }

    async fn next_ddls(&self, filter: &TableFilter, tables: &[(TableId, Ts)]) -> Result<NextDdls> {
        self.answer(self.store.next_ddls(filter, tables).await).await
    }

    async fn table_changes(&self, filter: &TableFilter, after: Ts, until: Ts) -> Result<Vec<Arc<DdlEvent>>> {
        self.answer(self.store.table_changes(filter, after, until).await).await
    }

    async fn blocker(&self) -> Option<Blocker> {
        self.store.blocker().await
    }
}
