use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{
    ChangeKey, ChangePage, Error, ErrorKind, EventStore, KeyRange, RawChange, ReadProgress, Reader, ReaderId, Result,
    StoreListener, Ts,
};

/// An [`EventStore`] that is handed its changes, before or after readers register, and keeps them all in memory.
#[derive(Clone, Default)]
pub struct FakeEventStore(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    changes: BTreeMap<ChangeKey, RawChange>,
    resolved: Ts,
    readers: BTreeMap<ReaderId, Registered>,
}

struct Registered {
    range: KeyRange,
    released: Ts,
    listener: Arc<dyn StoreListener>,
}

impl FakeEventStore {
    /// Adds changes, in any order. They can be read once they are [resolved](Self::resolve).
    pub fn commit(&self, changes: Vec<RawChange>) {
        self.0.lock().changes.extend(changes.into_iter().map(|change| (change.sort_key(), change)));
    }

    /// Lets every reader read up to `ts`.
    pub fn resolve(&self, ts: Ts) {
        let mut state = self.0.lock();
        state.resolved = state.resolved.max(ts);
        let news = state.readers.iter().map(|(id, reader)| (reader.listener.clone(), state.progress(*id, reader)));
        let news: Vec<_> = news.collect();
        drop(state);
        for (listener, progress) in news {
            listener.advanced(&[progress]);
        }
    }
}

impl State {
    fn progress(&self, id: ReaderId, reader: &Registered) -> ReadProgress {
        let is_readable = |change: &&ChangeKey| change.commit_ts <= self.resolved && reader.range.contains(&change.key);
        let last_commit = self.changes.keys().rfind(is_readable).map_or(Ts::ZERO, |change| change.commit_ts);
        ReadProgress::new(id, self.resolved.max(reader.released), last_commit)
    }
}

#[async_trait]
impl EventStore for FakeEventStore {
    async fn register(&self, readers: Vec<Reader>, listener: Arc<dyn StoreListener>) -> Result<Vec<ReadProgress>> {
        let mut state = self.0.lock();
        let register = |Reader { id, span, from, .. }| {
            let reader = Registered { range: span.range(), released: from, listener: listener.clone() };
            let progress = state.progress(id, &reader);
            state.readers.insert(id, reader);
            progress
        };
        Ok(readers.into_iter().map(register).collect())
    }

    async fn unregister(&self, readers: Vec<ReaderId>) {
        self.0.lock().readers.retain(|id, _| !readers.contains(id));
    }

    async fn release(&self, readers: Vec<(ReaderId, Ts)>) {
        let mut state = self.0.lock();
        for (id, ts) in readers {
            state.readers.entry(id).and_modify(|reader| reader.released = reader.released.max(ts));
        }
    }

    async fn scan(&self, id: ReaderId, after: ChangeKey, until: Ts, max_bytes: usize) -> Result<ChangePage> {
        let state = self.0.lock();
        let reader = state.readers.get(&id).ok_or_else(|| Error::invalid(format_args!("there is no reader {id}")))?;
        if after < ChangeKey::after_commit(reader.released) {
            return Err(Error::new(ErrorKind::Collected, format_args!("reader {id} has released {}", reader.released)));
        }
        let later = state.changes.range((Bound::Excluded(after), Bound::Unbounded)).map(|(_, change)| change);
        let (mut changes, mut bytes) = (Vec::new(), 0);
        for change in later.take_while(|it| it.commit_ts <= until).filter(|it| reader.range.contains(&it.key)) {
            if bytes >= max_bytes && !changes.is_empty() {
                return Ok(ChangePage::new(changes, true));
            }
            bytes += change.payload_size();
            changes.push(change.clone());
        }
        Ok(ChangePage::new(changes, false))
    }
}
