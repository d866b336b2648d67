//! The client's side of one transaction, a step at a time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tiderace_common::Ts;
use tiderace_tikv::unstable::proto::kvrpcpb::prewrite_request::PessimisticAction;
use tiderace_tikv::unstable::proto::kvrpcpb::{self, KeyError, Op, PrewriteRequest};

use super::mvcc::Mvcc;
use super::{Error, Result, Shared, clock};

/// The keys that one command commits or rolls back.
const KEYS_PER_COMMAND: usize = 512;

/// A change of one raw key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mutation {
    /// The key.
    pub key: Bytes,
    /// The new value, or nothing to delete the key.
    pub value: Option<Bytes>,
}

impl Mutation {
    /// Sets `key` to `value`.
    pub fn put(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self { key: key.into(), value: Some(value.into()) }
    }

    /// Deletes `key`.
    pub fn delete(key: impl Into<Bytes>) -> Self {
        Self { key: key.into(), value: None }
    }

    pub(super) fn size(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }

    pub(super) fn to_wire(&self) -> kvrpcpb::Mutation {
        let op = if self.value.is_some() { Op::Put } else { Op::Del };
        kvrpcpb::Mutation { op: op.into(), key: self.key.clone(), value: self.value.clone().unwrap_or_default() }
    }
}

/// A transaction under way. The first key that it locks is its primary.
///
/// Each step is one command, so it should name a key only once. A step clears the locks of dead transactions from
/// its way and fails on those of live ones. Dropping the transaction is a crash of its client: the locks stay.
pub struct Transaction {
    shared: Arc<Shared>,
    start_ts: u64,
    ttl: Duration,
    source: u64,
    for_update_ts: u64,
    generation: u64,
    primary: Option<Bytes>,
    /// The locks still to be committed or rolled back.
    keys: Vec<Bytes>,
    /// Known once the primary is committed or an async commit is prewritten.
    commit_ts: Option<u64>,
}

impl Transaction {
    pub(super) fn begin(shared: &Arc<Shared>, start_ts: Option<u64>) -> Self {
        let mut state = shared.state.lock();
        let start_ts = start_ts.unwrap_or_else(|| state.clock.next());
        state.open_transactions.insert(start_ts);
        Self {
            shared: Arc::clone(shared),
            start_ts,
            ttl: Duration::from_secs(3),
            source: 0,
            for_update_ts: 0,
            generation: 0,
            primary: None,
            keys: Vec::new(),
            commit_ts: None,
        }
    }

    /// Sets how long after the start ts others may roll the locks back. The default is TiDB's 3 s.
    #[must_use]
    pub fn with_ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Sets `txn_source`, by which the change feed filters.
    #[must_use]
    pub fn with_source(mut self, source: u64) -> Self {
        self.source = source;
        self
    }

    /// The start ts.
    pub fn start_ts(&self) -> Ts {
        Ts(self.start_ts)
    }

    /// Takes pessimistic locks, which block writers only.
    pub fn lock_pessimistic(&mut self, keys: &[Bytes]) -> Result<()> {
        self.for_update_ts = self.fresh_ts();
        let request = self.request(keys.iter().map(|key| lock_only(key, Op::PessimisticLock)));
        self.lock(&request, |mvcc| mvcc.lock_pessimistic(&request).map_err(|error| vec![*error]))
    }

    /// Prewrites `mutations`.
    pub fn prewrite(&mut self, mutations: &[Mutation]) -> Result<()> {
        let request = self.request(mutations.iter().map(Mutation::to_wire));
        self.send(&request).map(drop)
    }

    /// Prewrites keys without changing them, as `SELECT FOR UPDATE` does.
    pub fn prewrite_lock_only(&mut self, keys: &[Bytes]) -> Result<()> {
        let request = self.request(keys.iter().map(|key| lock_only(key, Op::Lock)));
        self.send(&request).map(drop)
    }

    /// Prewrites the next generation of pipelined DML, which may change keys of earlier flushes.
    pub fn flush(&mut self, mutations: &[Mutation]) -> Result<()> {
        self.generation += 1;
        self.prewrite(mutations)
    }

    /// Prewrites the whole transaction for async commit, after which it counts as committed at the returned ts.
    /// That is the lowest ts from `min_commit_ts` on that is above every read, so transactions can share it.
    pub fn prewrite_async(&mut self, mutations: &[Mutation], min_commit_ts: Ts) -> Result<Ts> {
        let mut request = self.request(mutations.iter().map(Mutation::to_wire));
        let keys = mutations.iter().map(|mutation| &mutation.key);
        request.secondaries = keys.filter(|&key| *key != request.primary_lock).cloned().collect();
        request.use_async_commit = true;
        request.min_commit_ts = min_commit_ts.0;
        let commit_ts = self.send(&request)?.min_commit_ts;
        self.commit_ts = Some(commit_ts);
        Ok(Ts(commit_ts))
    }

    /// Commits the whole transaction in one phase. TiDB does so only for keys of one region.
    pub fn commit_one_phase(mut self, mutations: &[Mutation]) -> Result<Ts> {
        let mut request = self.request(mutations.iter().map(Mutation::to_wire));
        request.try_one_pc = true;
        request.min_commit_ts = self.fresh_ts();
        Ok(Ts(self.send(&request)?.one_pc_commit_ts))
    }

    /// Keeps the primary lock alive for `ttl` from now. The feed repeats its prewrite, unless the value is long.
    pub fn heartbeat(&mut self, ttl: Duration) -> Result<()> {
        let Some(primary) = &self.primary else { return Ok(()) };
        let age = clock::physical(self.fresh_ts()) - clock::physical(self.start_ts);
        let ttl = age.saturating_add(millis(ttl));
        self.shared.state.lock().apply(|mvcc| mvcc.heartbeat(primary, self.start_ts, ttl)).map_err(|error| *error)?;
        Ok(())
    }

    /// Commits the primary, and with it the transaction. The secondaries stay locked.
    pub fn commit_primary(&mut self) -> Result<Ts> {
        let mut state = self.shared.state.lock();
        let commit_ts = self.commit_ts.unwrap_or_else(|| state.clock.next());
        state.apply(|mvcc| mvcc.commit(self.primary.as_slice(), self.start_ts, commit_ts)).map_err(|error| *error)?;
        self.commit_ts = Some(commit_ts);
        Ok(Ts(commit_ts))
    }

    /// Commits the primary if that is still to do, and then the secondaries.
    pub fn commit(mut self) -> Result<Ts> {
        let commit_ts = self.commit_primary()?;
        while self.resolve_some(commit_ts)? {}
        Ok(commit_ts)
    }

    /// Rolls back every lock.
    pub fn rollback(mut self) -> Result<()> {
        if self.commit_ts.is_some() {
            return Err(Error::Refused("the transaction is committed".into()));
        }
        while self.resolve_some(Ts::ZERO)? {}
        Ok(())
    }

    /// Leaves the locks for others to resolve.
    pub fn abandon(self) {}

    /// The commit ts, once the transaction is past its commit point.
    pub(super) fn decided(&self) -> Option<Ts> {
        self.commit_ts.map(Ts)
    }

    /// Commits one batch of locks, or rolls it back if `commit_ts` is zero. Returns whether more remain.
    pub(super) fn resolve_some(&mut self, commit_ts: Ts) -> Result<bool> {
        let keys = self.keys.split_off(self.keys.len().saturating_sub(KEYS_PER_COMMAND));
        let resolve = |mvcc: &mut Mvcc| match commit_ts {
            Ts::ZERO => mvcc.rollback(&keys, self.start_ts),
            Ts(commit_ts) => mvcc.commit(&keys, self.start_ts, commit_ts),
        };
        self.shared.state.lock().apply(resolve).map_err(|error| *error)?;
        Ok(!self.keys.is_empty())
    }

    fn fresh_ts(&self) -> u64 {
        self.shared.state.lock().clock.next()
    }

    fn request(&self, mutations: impl Iterator<Item = kvrpcpb::Mutation>) -> PrewriteRequest {
        let mutations: Vec<_> = mutations.collect();
        let primary = self.primary.as_ref().or(mutations.first().map(|first| &first.key));
        let checks = if self.for_update_ts > 0 { mutations.len() } else { 0 };
        PrewriteRequest {
            context: Some(kvrpcpb::Context { txn_source: self.source, ..Default::default() }),
            primary_lock: primary.cloned().unwrap_or_default(),
            start_version: self.start_ts,
            lock_ttl: millis(self.ttl),
            txn_size: mutations.len() as u64,
            for_update_ts: self.for_update_ts,
            min_commit_ts: self.start_ts.max(self.for_update_ts) + 1,
            pessimistic_actions: vec![PessimisticAction::DoConstraintCheck.into(); checks],
            mutations,
            ..Default::default()
        }
    }

    fn send(&mut self, request: &PrewriteRequest) -> Result<kvrpcpb::PrewriteResponse> {
        let generation = self.generation;
        self.lock(request, |mvcc| {
            let response = mvcc.prewrite(request, generation);
            if response.errors.is_empty() { Ok(response) } else { Err(response.errors) }
        })
    }

    /// Runs a command that takes the locks of `request`, again if only dead locks were in its way.
    fn lock<T>(
        &mut self,
        request: &PrewriteRequest,
        command: impl Fn(&mut Mvcc) -> Result<T, Vec<KeyError>>,
    ) -> Result<T> {
        let mut state = self.shared.state.lock();
        loop {
            match state.apply(&command) {
                Ok(outcome) => {
                    self.primary = self.primary.take().or_else(|| Some(request.mutations.first()?.key.clone()));
                    self.keys.extend(request.mutations.iter().map(|mutation| mutation.key.clone()));
                    return Ok(outcome);
                }
                Err(errors) => {
                    let now = state.clock.next();
                    let mut cleared =
                        |error: &KeyError| error.locked.as_ref().is_some_and(|lock| state.settle(&lock.key, now));
                    if let Some(error) = errors.into_iter().find(|error| !cleared(error)) {
                        return Err(error.into());
                    }
                }
            }
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.shared.state.lock().open_transactions.remove(&self.start_ts);
    }
}

fn lock_only(key: &Bytes, op: Op) -> kvrpcpb::Mutation {
    kvrpcpb::Mutation { op: op.into(), key: key.clone(), value: Bytes::new() }
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
