//! A stand-in for etcd within one process, for the playground and for tests.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::{
    Condition, Entry, Error, ErrorKind, KeyChange, KeyValueStore, LeaseId, MAX_COMMIT_SIZE, Result, Revision, Write,
};

/// The commits that a new watch can go back over, and that a watch can fall behind by.
const HISTORY: usize = 1024;
/// etcd's limit.
const MAX_TTL: Duration = Duration::from_secs(9_000_000_000);

/// A [`KeyValueStore`] in memory. Its leases follow tokio's clock.
#[derive(Clone, Default)]
pub struct MemoryKeyValue(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    revision: Revision,
    entries: BTreeMap<String, Entry>,
    leases: BTreeMap<LeaseId, Lease>,
    last_lease: LeaseId,
    history: VecDeque<Vec<KeyChange>>,
    watches: Vec<Watch>,
}

struct Lease {
    ttl: Duration,
    ends: Instant,
}

struct Watch {
    prefix: String,
    after: Revision,
    receiver: mpsc::Sender<Vec<KeyChange>>,
}

impl Watch {
    /// Returns whether the watch goes on.
    fn deliver(&self, commit: &[KeyChange]) -> bool {
        let is_watched = |change: &&KeyChange| change.revision() > self.after && change.key().starts_with(&self.prefix);
        let changes: Vec<_> = commit.iter().filter(is_watched).cloned().collect();
        if changes.is_empty() { !self.receiver.is_closed() } else { self.receiver.try_send(changes).is_ok() }
    }
}

impl State {
    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        self.entries.range(prefix.to_owned()..).map(|(_, entry)| entry).take_while(move |it| it.key.starts_with(prefix))
    }

    fn holds(&self, condition: &Condition) -> bool {
        let read = |key, field: fn(&Entry) -> Revision| self.entries.get(key).map(field).unwrap_or_default();
        match condition {
            Condition::Created(key, revision) => read(key, |entry| entry.created) == *revision,
            Condition::Modified(key, revision) => read(key, |entry| entry.modified) == *revision,
            Condition::Empty(prefix) => self.under(prefix).next().is_none(),
        }
    }

    fn apply(&mut self, writes: Vec<Write>) {
        let (modified, mut changes) = (Revision(self.revision.0 + 1), Vec::new());
        for write in writes {
            let doomed = match write {
                Write::Put(key, value, lease) => {
                    let created = self.entries.get(&key).map_or(modified, |entry| entry.created);
                    let entry = Entry { key: key.clone(), value, created, modified, lease };
                    self.entries.insert(key, entry.clone());
                    changes.push(KeyChange::Put(entry));
                    continue;
                }
                Write::Delete(key) => vec![key],
                Write::Clear(prefix) => self.under(&prefix).map(|entry| entry.key.clone()).collect(),
            };
            let deleted = doomed.into_iter().filter(|key| self.entries.remove(key).is_some());
            changes.extend(deleted.map(|key| KeyChange::Deleted(key, modified)));
        }
        if !changes.is_empty() {
            self.revision = modified;
            self.watches.retain(|watch| watch.deliver(&changes));
            self.history.push_back(changes);
            self.history.drain(..self.history.len().saturating_sub(HISTORY));
        }
    }

    fn end(&mut self, lease: LeaseId) {
        self.leases.remove(&lease);
        let doomed = self.entries.values().filter(|entry| entry.lease == Some(lease));
        self.apply(doomed.map(|entry| Write::Delete(entry.key.clone())).collect());
    }
}

fn writes_a_key_twice(writes: &[Write]) -> bool {
    let is_cleared = |key: &str| writes.iter().any(|it| matches!(it, Write::Clear(prefix) if key.starts_with(prefix)));
    writes.iter().map(Write::key).collect::<BTreeSet<_>>().len() < writes.len()
        || writes.iter().any(|write| matches!(write, Write::Put(key, ..) if is_cleared(key)))
}

#[async_trait]
impl KeyValueStore for MemoryKeyValue {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.0.lock().entries.get(key).cloned())
    }

    async fn list(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)> {
        let state = self.0.lock();
        Ok((state.revision, state.under(prefix).cloned().collect()))
    }

    async fn commit(&self, conditions: Vec<Condition>, writes: Vec<Write>) -> Result<Option<Revision>> {
        if conditions.len().max(writes.len()) > MAX_COMMIT_SIZE || writes_a_key_twice(&writes) {
            return Err(Error::invalid("the commit is too large, or writes a key twice"));
        }
        let mut state = self.0.lock();
        if !conditions.iter().all(|condition| state.holds(condition)) {
            return Ok(None);
        }
        if writes.iter().any(|write| matches!(write, Write::Put(.., Some(id)) if !state.leases.contains_key(id))) {
            return Err(Error::new(ErrorKind::Fenced, "the lease has ended"));
        }
        state.apply(writes);
        Ok(Some(state.revision))
    }

    async fn watch(&self, prefix: &str, after: Revision) -> Result<mpsc::Receiver<Vec<KeyChange>>> {
        let (mut state, (receiver, changes)) = (self.0.lock(), mpsc::channel(HISTORY));
        let watch = Watch { prefix: prefix.to_owned(), after, receiver };
        let missed = usize::try_from(state.revision.0.saturating_sub(after.0)).unwrap_or(0);
        let first = state.history.len().checked_sub(missed);
        if first.is_some_and(|first| state.history.range(first..).all(|commit| watch.deliver(commit))) {
            state.watches.push(watch);
        }
        Ok(changes)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        if ttl > MAX_TTL {
            return Err(Error::invalid(format_args!("a lease lasts for at most {MAX_TTL:?}")));
        }
        let (mut state, store) = (self.0.lock(), Arc::downgrade(&self.0));
        state.last_lease.0 += 1;
        let (id, mut ends) = (state.last_lease, Instant::now() + ttl);
        state.leases.insert(id, Lease { ttl, ends });
        tokio::spawn(async move {
            loop {
                sleep_until(ends).await;
                let store = store.upgrade()?;
                let mut state = store.lock();
                ends = state.leases.get(&id)?.ends;
                if ends <= Instant::now() {
                    state.end(id);
                    return Some(());
                }
            }
        });
        Ok(id)
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        Ok(self.0.lock().leases.get_mut(&lease).map(|lease| lease.ends = Instant::now() + lease.ttl).is_some())
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.0.lock().end(lease);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(key: &str) -> Write {
        Write::Put(key.into(), "value".into(), None)
    }

    #[tokio::test]
    async fn put_under_a_cleared_prefix_is_refused_and_changes_nothing() {
        let (store, clear) = (MemoryKeyValue::default(), || Write::Clear("a/".into()));
        store.commit(Vec::new(), vec![put("a/old")]).await.unwrap();
        for writes in [vec![clear(), put("a/new")], vec![put("a/new"), clear()]] {
            assert_eq!(store.commit(Vec::new(), writes).await.unwrap_err().kind(), ErrorKind::Invalid);
        }
        let allowed = vec![clear(), Write::Delete("a/old".into()), put("b/new")];
        assert_eq!(store.commit(Vec::new(), allowed).await, Ok(Some(Revision(2))));
    }

    #[tokio::test]
    async fn watch_from_a_future_revision_begins_above_it() {
        let store = MemoryKeyValue::default();
        let mut watch = store.watch("", Revision(1)).await.unwrap();
        for key in ["first", "second"] {
            store.commit(Vec::new(), vec![put(key)]).await.unwrap();
        }
        assert_eq!(watch.recv().await.unwrap()[0].key(), "second");
    }

    #[tokio::test]
    async fn extreme_arguments_cause_no_panic() {
        let store = MemoryKeyValue::default();
        assert_eq!(store.grant(Duration::MAX).await.unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(store.watch("", Revision(i64::MIN)).await.unwrap().recv().await, None);
    }
}
