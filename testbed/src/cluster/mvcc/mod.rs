//! Percolator's multi-version store: versions, locks, and what the change feed observes of them.

mod prewrite;
mod read;
mod resolve;

use std::collections::BTreeMap;

use bytes::Bytes;
use tiderace_common::KeyRange;
use tiderace_tikv::unstable::proto::cdcpb::event::row::OpType;
use tiderace_tikv::unstable::proto::cdcpb::event::{LogType, Row};
use tiderace_tikv::unstable::proto::kvrpcpb::{KeyError, LockInfo, Op};

pub(super) use read::Reader;

use super::{clock, keys};

/// TiKV keeps values up to this size inside lock and commit records.
const SHORT_VALUE: usize = 255;

pub(super) type KeyResult<T> = Result<T, Box<KeyError>>;

#[derive(Default)]
pub(super) struct Mvcc {
    /// A locked key always has an entry here, so that scans walk one map.
    histories: BTreeMap<Bytes, History>,
    locks: BTreeMap<Bytes, Lock>,
    /// The highest ts read at or resolved. A computed commit ts lies above it.
    max_ts: u64,
    /// The number of records written so far.
    sequence: u64,
    observed: Vec<Row>,
}

/// One key's records, oldest first.
#[derive(Default)]
struct History(Vec<Record>);

/// A commit, or a rollback, which is filed under its start ts.
struct Record {
    op: Op,
    start_ts: u64,
    commit_ts: u64,
    value: Bytes,
    source: u64,
    sequence: u64,
}

#[derive(Clone, Default)]
struct Lock {
    op: Op,
    start_ts: u64,
    primary: Bytes,
    value: Bytes,
    old_value: Bytes,
    ttl: u64,
    txn_size: u64,
    for_update_ts: u64,
    min_commit_ts: u64,
    /// Set for async commit; only the primary's list has keys.
    secondaries: Option<Vec<Bytes>>,
    generation: u64,
    source: u64,
}

/// The store at one moment, for an incremental scan.
pub(super) struct Snapshot {
    sequence: u64,
    locks: BTreeMap<Bytes, Row>,
}

fn changes_data(op: Op) -> bool {
    matches!(op, Op::Put | Op::Del)
}

fn op_type(op: Op) -> i32 {
    (if op == Op::Del { OpType::Delete } else { OpType::Put }).into()
}

pub(super) fn abort(message: impl Into<String>) -> Box<KeyError> {
    Box::new(KeyError { abort: message.into(), ..Default::default() })
}

impl History {
    /// The value in the last of `records` that changed it.
    fn value_after(records: &[Record]) -> Option<&Bytes> {
        let last = records.iter().rfind(|record| changes_data(record.op))?;
        (last.op == Op::Put).then_some(&last.value)
    }

    fn up_to(&self, ts: u64) -> &[Record] {
        &self.0[..self.0.partition_point(|record| record.commit_ts <= ts)]
    }

    fn value_at(&self, ts: u64) -> Option<&Bytes> {
        Self::value_after(self.up_to(ts))
    }

    /// The commit ts of a finished transaction, with 0 for a rollback.
    fn outcome(&self, start_ts: u64) -> Option<u64> {
        let mut since = self.0.iter().rev().take_while(|record| record.commit_ts >= start_ts);
        let own = since.find(|record| record.start_ts == start_ts)?;
        Some(if own.op == Op::Rollback { 0 } else { own.commit_ts })
    }

    fn insert(&mut self, record: Record) {
        if self.0.is_empty() {
            // Most keys never get a second version.
            self.0.reserve_exact(1);
        }
        self.0.insert(self.up_to(record.commit_ts).len(), record);
    }
}

impl Lock {
    fn expired(&self, current_ts: u64) -> bool {
        clock::physical(self.start_ts).saturating_add(self.ttl) < clock::physical(current_ts)
    }

    fn info(&self, key: &Bytes) -> LockInfo {
        LockInfo {
            primary_lock: self.primary.clone(),
            lock_version: self.start_ts,
            key: key.clone(),
            lock_ttl: self.ttl,
            txn_size: self.txn_size,
            lock_type: self.op.into(),
            lock_for_update_ts: self.for_update_ts,
            use_async_commit: self.secondaries.is_some(),
            min_commit_ts: self.min_commit_ts,
            secondaries: self.secondaries.clone().unwrap_or_default(),
            ..Default::default()
        }
    }

    fn error(&self, key: &Bytes) -> Box<KeyError> {
        Box::new(KeyError { locked: Some(self.info(key)), ..Default::default() })
    }

    fn prewrite_row(&self, key: &Bytes) -> Row {
        Row {
            r#type: LogType::Prewrite.into(),
            start_ts: self.start_ts,
            commit_ts: 0,
            generation: self.generation,
            op_type: op_type(self.op),
            key: key.clone(),
            value: self.value.clone(),
            old_value: self.old_value.clone(),
            txn_source: self.source,
        }
    }
}

impl Mvcc {
    /// Takes the rows that the change feed sees of the last command.
    pub(super) fn observed(&mut self) -> std::vec::Drain<'_, Row> {
        self.observed.drain(..)
    }

    pub(super) fn note_read(&mut self, ts: u64) {
        if ts != u64::MAX {
            self.max_ts = self.max_ts.max(ts);
        }
    }

    pub(super) fn max_ts(&self) -> u64 {
        self.max_ts
    }

    fn outcome(&self, key: &[u8], start_ts: u64) -> Option<u64> {
        self.histories.get(key)?.outcome(start_ts)
    }

    fn own_lock(&self, key: &[u8], start_ts: u64) -> Option<&Lock> {
        self.locks.get(key).filter(|lock| lock.start_ts == start_ts)
    }

    fn record(&mut self, key: &Bytes, lock: Lock, commit_ts: u64) {
        self.sequence += 1;
        let Lock { op, start_ts, value, source, .. } = lock;
        let record = Record { op, start_ts, commit_ts, value, source, sequence: self.sequence };
        self.histories.entry(key.clone()).or_default().insert(record);
    }

    /// The keys whose locks hold back resolved timestamps, with their start ts.
    pub(super) fn data_locks(&self) -> impl Iterator<Item = (&Bytes, u64)> {
        self.locks.iter().filter(|(_, lock)| changes_data(lock.op)).map(|(key, lock)| (key, lock.start_ts))
    }

    pub(super) fn snapshot(&self, range: &KeyRange) -> Snapshot {
        let locks = keys::within(&self.locks, range).filter(|(_, lock)| changes_data(lock.op));
        let locks = locks.map(|(key, lock)| (key.clone(), lock.prewrite_row(key))).collect();
        Snapshot { sequence: self.sequence, locks }
    }

    /// Each key in `range` with what an incremental scan sends of it: the lock, then the versions above
    /// `checkpoint`, newest first.
    pub(super) fn changes<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        range: &KeyRange,
        checkpoint: u64,
    ) -> impl Iterator<Item = (&'a Bytes, impl Iterator<Item = Row> + use<'a>)> + use<'a> {
        keys::within(&self.histories, range).map(move |(key, History(records))| {
            let newer = records.iter().enumerate().rev().take_while(move |(_, record)| record.commit_ts > checkpoint);
            let versions = newer
                .filter(|(_, record)| changes_data(record.op) && record.sequence <= snapshot.sequence)
                .map(|(index, record)| Row {
                    r#type: LogType::Committed.into(),
                    start_ts: record.start_ts,
                    commit_ts: record.commit_ts,
                    generation: 0,
                    op_type: op_type(record.op),
                    key: key.clone(),
                    value: record.value.clone(),
                    old_value: History::value_after(&records[..index]).cloned().unwrap_or_default(),
                    txn_source: record.source,
                });
            (key, snapshot.locks.get(key).cloned().into_iter().chain(versions))
        })
    }

    /// Keeps only what a read at or above `safe_point` can see. Returns the number of versions discarded.
    pub(super) fn discard_up_to(&mut self, safe_point: u64) -> usize {
        let mut discarded = 0;
        self.histories.retain(|key, history| {
            let old = history.up_to(safe_point);
            let visible = old.iter().rfind(|record| changes_data(record.op));
            let kept = visible.filter(|record| record.op == Op::Put).map(|record| record.sequence);
            history.0.retain(|record| {
                let keep = record.commit_ts > safe_point || Some(record.sequence) == kept;
                discarded += usize::from(!keep && changes_data(record.op));
                keep
            });
            !history.0.is_empty() || self.locks.contains_key(key)
        });
        discarded
    }
}
