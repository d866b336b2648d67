//! Ending locks: by their owner's commit or rollback, or by whoever finds them.

use bytes::Bytes;
use tiderace_tikv::unstable::proto::cdcpb::event::{LogType, Row};
use tiderace_tikv::unstable::proto::kvrpcpb::{
    Action, CheckSecondaryLocksResponse, CheckTxnStatusRequest, CheckTxnStatusResponse, CommitTsExpired, KeyError,
    LockInfo, Op, PrimaryMismatch, TxnLockNotFound, TxnNotFound,
};

use super::{KeyResult, Lock, Mvcc, SHORT_VALUE, abort, changes_data};

fn txn_not_found(primary: &Bytes, start_ts: u64) -> Box<KeyError> {
    let missing = TxnNotFound { start_ts, primary_key: primary.clone() };
    Box::new(KeyError { txn_not_found: Some(missing), ..Default::default() })
}

fn finished(action: Action, commit_version: u64) -> CheckTxnStatusResponse {
    CheckTxnStatusResponse { action: action.into(), commit_version, ..Default::default() }
}

impl Mvcc {
    pub(in crate::cluster) fn commit(&mut self, keys: &[Bytes], start_ts: u64, commit_ts: u64) -> KeyResult<()> {
        if commit_ts <= start_ts {
            return Err(abort(format!("InvalidTxnTso {{ start_ts: {start_ts}, commit_ts: {commit_ts} }}")));
        }
        for key in keys {
            let mut error = KeyError::default();
            match self.own_lock(key, start_ts) {
                Some(lock) if commit_ts >= lock.min_commit_ts => continue,
                Some(&Lock { min_commit_ts, .. }) => {
                    let expired =
                        CommitTsExpired { start_ts, attempted_commit_ts: commit_ts, key: key.clone(), min_commit_ts };
                    error.commit_ts_expired = Some(expired);
                }
                None if self.outcome(key, start_ts).is_some_and(|ts| ts > 0) => continue,
                None => {
                    error.retryable = "TxnLockNotFound".into();
                    error.txn_lock_not_found = Some(TxnLockNotFound { key: key.clone() });
                }
            }
            return Err(Box::new(error));
        }
        for key in keys {
            let Some(lock) = self.take_lock(key, start_ts).filter(|lock| lock.op != Op::PessimisticLock) else {
                continue;
            };
            self.observed.push(if changes_data(lock.op) {
                let value = if lock.value.len() <= SHORT_VALUE { lock.value.clone() } else { Bytes::new() };
                Row {
                    r#type: LogType::Commit.into(),
                    start_ts,
                    commit_ts,
                    op_type: super::op_type(lock.op),
                    key: key.clone(),
                    value,
                    txn_source: lock.source,
                    ..Default::default()
                }
            } else {
                Row { key: key.clone(), ..Default::default() }
            });
            self.record(key, lock, commit_ts);
        }
        Ok(())
    }

    fn take_lock(&mut self, key: &Bytes, start_ts: u64) -> Option<Lock> {
        match self.locks.entry(key.clone()) {
            std::collections::btree_map::Entry::Occupied(held) if held.get().start_ts == start_ts => {
                Some(held.remove())
            }
            _ => None,
        }
    }

    pub(in crate::cluster) fn rollback(&mut self, keys: &[Bytes], start_ts: u64) -> KeyResult<()> {
        if let Some(commit_ts) = keys.iter().find_map(|key| self.outcome(key, start_ts).filter(|&ts| ts > 0)) {
            return Err(abort(format!("Committed {{ start_ts: {start_ts}, commit_ts: {commit_ts} }}")));
        }
        keys.iter().for_each(|key| self.roll_back_key(key, start_ts));
        Ok(())
    }

    /// Leaves a record even where there was no lock, so that a prewrite still on its way fails.
    fn roll_back_key(&mut self, key: &Bytes, start_ts: u64) {
        self.take_lock(key, start_ts);
        if self.outcome(key, start_ts).is_none() {
            self.record(key, Lock { op: Op::Rollback, start_ts, ..Default::default() }, start_ts);
            self.observed.push(Row {
                r#type: LogType::Rollback.into(),
                start_ts,
                key: key.clone(),
                ..Default::default()
            });
        }
    }

    /// Commits the key, or rolls it back if `commit_ts` is 0.
    pub(in crate::cluster) fn resolve(&mut self, key: &Bytes, start_ts: u64, commit_ts: u64) -> KeyResult<()> {
        let keys = std::slice::from_ref(key);
        if self.own_lock(key, start_ts).is_some_and(|lock| lock.op == Op::PessimisticLock) {
            self.locks.remove(key);
            Ok(())
        } else if commit_ts == 0 {
            self.rollback(keys, start_ts)
        } else {
            self.commit(keys, start_ts, commit_ts)
        }
    }

    pub(in crate::cluster) fn unlock_pessimistic(&mut self, key: &Bytes, start_ts: u64, for_update_ts: u64) {
        let lock = self.own_lock(key, start_ts);
        if lock.is_some_and(|lock| lock.op == Op::PessimisticLock && lock.for_update_ts <= for_update_ts) {
            self.locks.remove(key);
        }
    }

    /// Raises a lock's TTL and `min_commit_ts`. The feed sees the prewrite again if its value is in the lock.
    fn raise(&mut self, key: &Bytes, ttl: u64, min_commit_ts: u64) {
        let Some(lock) = self.locks.get_mut(key) else { return };
        let raised = (lock.ttl.max(ttl), lock.min_commit_ts.max(min_commit_ts));
        if raised != (lock.ttl, lock.min_commit_ts) && changes_data(lock.op) && lock.value.len() <= SHORT_VALUE {
            self.observed.push(lock.prewrite_row(key));
        }
        (lock.ttl, lock.min_commit_ts) = raised;
    }

    /// Returns the TTL in force.
    pub(in crate::cluster) fn heartbeat(&mut self, primary: &Bytes, start_ts: u64, ttl: u64) -> KeyResult<u64> {
        let held = self.own_lock(primary, start_ts).ok_or_else(|| txn_not_found(primary, start_ts))?.ttl;
        self.raise(primary, ttl, 0);
        Ok(held.max(ttl))
    }

    pub(in crate::cluster) fn check_txn_status(
        &mut self,
        request: &CheckTxnStatusRequest,
    ) -> KeyResult<CheckTxnStatusResponse> {
        let CheckTxnStatusRequest { lock_ts: start_ts, caller_start_ts, current_ts, .. } = *request;
        let key = &request.primary_key;
        [start_ts, caller_start_ts, current_ts].into_iter().for_each(|ts| self.note_read(ts));
        let Some(lock) = self.own_lock(key, start_ts) else {
            return self.status_without_lock(request);
        };
        let pessimistic = lock.op == Op::PessimisticLock;
        if request.verify_is_primary && lock.primary != key {
            if pessimistic && !request.resolving_pessimistic_lock {
                let status = self.status_without_lock(request)?;
                self.take_lock(key, start_ts);
                return Ok(status);
            }
            let mismatch = PrimaryMismatch { lock_info: Some(lock.info(key)) };
            return Err(Box::new(KeyError { primary_mismatch: Some(mismatch), ..Default::default() }));
        }

        let mut action = Action::NoAction;
        // Only the secondaries can tell whether an async commit went through.
        if lock.secondaries.is_none() || request.force_sync_commit {
            if lock.expired(current_ts) && pessimistic && request.resolving_pessimistic_lock {
                self.locks.remove(key);
                return Ok(finished(Action::TtlExpirePessimisticRollback, 0));
            }
            if lock.expired(current_ts) {
                self.roll_back_key(key, start_ts);
                return Ok(finished(Action::TtlExpireRollback, 0));
            }
            if caller_start_ts == u64::MAX || (caller_start_ts > 0 && lock.min_commit_ts > 0) {
                action = Action::MinCommitTsPushed;
            }
            if caller_start_ts != u64::MAX && (1..=caller_start_ts).contains(&lock.min_commit_ts) {
                self.raise(key, 0, current_ts.max(caller_start_ts + 1));
            }
        }
        let lock_info = self.lock_info(key);
        let lock_ttl = lock_info.as_ref().map_or(0, |lock| lock.lock_ttl);
        Ok(CheckTxnStatusResponse { action: action.into(), lock_ttl, lock_info, ..Default::default() })
    }

    fn status_without_lock(&mut self, request: &CheckTxnStatusRequest) -> KeyResult<CheckTxnStatusResponse> {
        let (key, start_ts) = (&request.primary_key, request.lock_ts);
        match self.outcome(key, start_ts) {
            Some(commit_ts) => Ok(finished(Action::NoAction, commit_ts)),
            None if !request.rollback_if_not_exist => Err(txn_not_found(key, start_ts)),
            None if request.resolving_pessimistic_lock => Ok(finished(Action::LockNotExistDoNothing, 0)),
            None => {
                self.roll_back_key(key, start_ts);
                Ok(finished(Action::LockNotExistRollback, 0))
            }
        }
    }

    /// Lists the locks if all are there. Otherwise gives the outcome, and a key that was never prewritten makes that a rollback.
    pub(in crate::cluster) fn check_secondaries(
        &mut self,
        keys: &[Bytes],
        start_ts: u64,
    ) -> CheckSecondaryLocksResponse {
        self.note_read(start_ts);
        let mut locks = Vec::with_capacity(keys.len());
        for key in keys {
            let Some(lock) = self.own_lock(key, start_ts).filter(|lock| lock.op != Op::PessimisticLock) else {
                self.roll_back_key(key, start_ts);
                let commit_ts = self.outcome(key, start_ts).unwrap_or_default();
                return CheckSecondaryLocksResponse { commit_ts, ..Default::default() };
            };
            locks.push(lock.info(key));
        }
        CheckSecondaryLocksResponse { locks, ..Default::default() }
    }

    /// What a client concludes about a lock in its way: the commit ts, 0 for a rollback, or nothing while the owner lives.
    pub(in crate::cluster) fn decide(&mut self, lock: &LockInfo, current_ts: u64) -> Option<u64> {
        let start_ts = lock.lock_version;
        let expired = self.own_lock(&lock.key, start_ts)?.expired(current_ts);
        let mut request = CheckTxnStatusRequest {
            primary_key: lock.primary_lock.clone(),
            lock_ts: start_ts,
            current_ts,
            rollback_if_not_exist: expired,
            resolving_pessimistic_lock: lock.lock_type() == Op::PessimisticLock,
            ..Default::default()
        };
        let status = self.check_txn_status(&request).ok()?;
        let Some(primary) = status.lock_info else { return Some(status.commit_version) };
        if !primary.use_async_commit || !self.own_lock(&primary.key, start_ts)?.expired(current_ts) {
            return None;
        }
        let found = self.check_secondaries(&primary.secondaries, start_ts);
        if found.locks.len() < primary.secondaries.len() {
            Some(found.commit_ts)
        } else if found.locks.iter().all(|lock| lock.use_async_commit) {
            Some(found.locks.iter().map(|lock| lock.min_commit_ts).fold(primary.min_commit_ts, u64::max))
        } else {
            request.force_sync_commit = true;
            self.check_txn_status(&request).ok().map(|status| status.commit_version)
        }
    }
}
