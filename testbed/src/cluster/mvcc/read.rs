//! Reads at a timestamp.

use bytes::Bytes;
use tiderace_common::KeyRange;
use tiderace_tikv::unstable::proto::kvrpcpb::{KvPair, LockInfo, Op};

use super::{History, KeyResult, Lock, Mvcc, changes_data};
use crate::cluster::keys;

/// A reader's timestamp, and what it has found out about the locks in its way.
#[derive(Clone, Copy)]
pub(in crate::cluster) struct Reader<'a> {
    pub(in crate::cluster) ts: u64,
    /// Transactions that will not commit at or below `ts`.
    pub(in crate::cluster) resolved: &'a [u64],
    /// Transactions that have committed at or below `ts`.
    pub(in crate::cluster) committed: &'a [u64],
}

impl Lock {
    fn written_value(&self) -> Option<Bytes> {
        (self.op == Op::Put).then(|| self.value.clone())
    }
}

impl Mvcc {
    fn read(&self, key: &Bytes, history: &History, reader: Reader<'_>) -> KeyResult<Option<Bytes>> {
        let in_the_way = self.locks.get(key).filter(|lock| {
            // A read of the latest version may pass a primary, as that transaction has not committed.
            let passable = reader.ts == u64::MAX && lock.primary == key && lock.secondaries.is_none();
            changes_data(lock.op)
                && lock.start_ts.max(lock.min_commit_ts) <= reader.ts
                && !reader.resolved.contains(&lock.start_ts)
                && !passable
        });
        match in_the_way {
            Some(lock) if reader.committed.contains(&lock.start_ts) => Ok(lock.written_value()),
            Some(lock) => Err(lock.error(key)),
            None => Ok(history.value_at(reader.ts).cloned()),
        }
    }

    pub(in crate::cluster) fn get(&mut self, key: &Bytes, reader: Reader<'_>) -> KeyResult<Option<Bytes>> {
        self.note_read(reader.ts);
        self.histories.get(key).map_or(Ok(None), |history| self.read(key, history, reader))
    }

    pub(in crate::cluster) fn batch_get(&mut self, keys: &[Bytes], reader: Reader<'_>) -> Vec<KvPair> {
        keys.iter().filter_map(|key| pair(key, self.get(key, reader))).collect()
    }

    /// A locked key takes the place of a pair, and counts towards `limit`.
    pub(in crate::cluster) fn scan(
        &mut self,
        range: &KeyRange,
        reader: Reader<'_>,
        limit: usize,
        reverse: bool,
    ) -> Vec<KvPair> {
        self.note_read(reader.ts);
        let pairs = keys::within(&self.histories, range)
            .filter_map(|(key, history)| pair(key, self.read(key, history, reader)));
        if reverse { pairs.rev().take(limit).collect() } else { pairs.take(limit).collect() }
    }

    pub(in crate::cluster) fn scan_locks(&self, range: &KeyRange, max_ts: u64, limit: usize) -> Vec<LockInfo> {
        let old = keys::within(&self.locks, range).filter(|(_, lock)| lock.start_ts <= max_ts);
        old.take(limit).map(|(key, lock)| lock.info(key)).collect()
    }

    pub(in crate::cluster) fn lock_info(&self, key: &[u8]) -> Option<LockInfo> {
        self.locks.get_key_value(key).map(|(key, lock)| lock.info(key))
    }

    /// Whether `key` is unlocked and has no record above `ts`.
    pub(in crate::cluster) fn untouched_since(&self, key: &[u8], ts: u64) -> bool {
        let last = self.histories.get(key).and_then(|history| history.0.last());
        !self.locks.contains_key(key) && last.is_none_or(|record| record.commit_ts <= ts)
    }

    /// Whether the transaction is past its commit point: the primary is committed, or all async locks are written.
    fn is_committed(&self, lock: &Lock) -> bool {
        let committed = |key: &Bytes| self.outcome(key, lock.start_ts).is_some_and(|commit_ts| commit_ts > 0);
        let secondaries = |key: &Bytes| self.own_lock(key, lock.start_ts).and_then(|own| own.secondaries.as_ref());
        committed(&lock.primary)
            || secondaries(&lock.primary)
                .is_some_and(|keys| keys.iter().all(|key| secondaries(key).is_some() || committed(key)))
    }

    fn latest_of(&self, key: &[u8], history: &History) -> Option<Bytes> {
        match self.locks.get(key) {
            Some(lock) if changes_data(lock.op) && self.is_committed(lock) => lock.written_value(),
            _ => history.value_at(u64::MAX).cloned(),
        }
    }

    pub(in crate::cluster) fn latest(&self, key: &[u8]) -> Option<Bytes> {
        self.latest_of(key, self.histories.get(key)?)
    }

    pub(in crate::cluster) fn latest_in(&self, range: &KeyRange) -> Vec<(Bytes, Bytes)> {
        let histories = keys::within(&self.histories, range);
        histories.filter_map(|(key, history)| Some((key.clone(), self.latest_of(key, history)?))).collect()
    }

    /// The keys that have any version or a lock, in order.
    pub(in crate::cluster) fn keys_in(&self, range: &KeyRange) -> impl Iterator<Item = &Bytes> {
        keys::within(&self.histories, range).map(|(key, _)| key)
    }
}

fn pair(key: &Bytes, read: KeyResult<Option<Bytes>>) -> Option<KvPair> {
    Some(match read.transpose()? {
        Ok(value) => KvPair { key: key.clone(), value, ..Default::default() },
        // TiKV names the key only inside the error.
        Err(error) => KvPair { error: Some(*error), ..Default::default() },
    })
}
