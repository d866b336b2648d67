//! Taking locks. A command checks all its keys before it changes any.

use bytes::Bytes;
use tiderace_tikv::unstable::proto::cdcpb::event::{LogType, Row};
use tiderace_tikv::unstable::proto::kvrpcpb::prewrite_request::PessimisticAction;
use tiderace_tikv::unstable::proto::kvrpcpb::{
    AlreadyExist, KeyError, Mutation, Op, PrewriteRequest, PrewriteResponse, WriteConflict,
};

use super::{History, KeyResult, Lock, Mvcc, abort, changes_data};

const MAX_KEY_SIZE: usize = 8 << 10;

enum Step {
    Lock {
        op: Op,
        old_value: Bytes,
    },
    /// An earlier attempt got through, and its lock has this `min_commit_ts` or its record this commit ts.
    Repeated(u64),
    CheckOnly,
}

impl Mvcc {
    /// A `generation` above zero makes it a flush of pipelined DML, which replaces the locks of earlier ones.
    pub(in crate::cluster) fn prewrite(&mut self, request: &PrewriteRequest, generation: u64) -> PrewriteResponse {
        let mut response = PrewriteResponse::default();
        let mut steps = Vec::with_capacity(request.mutations.len());
        for (index, mutation) in request.mutations.iter().enumerate() {
            let action = request.pessimistic_actions.get(index).and_then(|&action| action.try_into().ok());
            match self.check_prewrite(request, mutation, action.unwrap_or_default(), generation) {
                Ok(step) => steps.push(step),
                Err(error) if error.locked.is_some() => response.errors.push(*error),
                Err(error) => {
                    return PrewriteResponse { errors: vec![*error], ..Default::default() };
                }
            }
        }
        if !response.errors.is_empty() {
            return response;
        }

        let floor = self.max_ts.max(request.start_version).max(request.for_update_ts);
        let commit_ts = floor.saturating_add(1).max(request.min_commit_ts);
        // Past `max_commit_ts` both fast paths fall back to two phases, which the answer shows by its zeros.
        let in_time = request.max_commit_ts == 0 || commit_ts <= request.max_commit_ts;
        let repeated = steps.iter().any(|step| matches!(step, Step::Repeated(_)));
        let one_phase = request.try_one_pc && in_time && !repeated;
        let async_commit = request.use_async_commit && in_time && !one_phase;
        for (Mutation { key, value, .. }, step) in request.mutations.iter().zip(steps) {
            let (op, old_value) = match step {
                Step::Lock { op, old_value } => (op, old_value),
                Step::Repeated(ts) if request.use_async_commit => {
                    response.min_commit_ts = response.min_commit_ts.max(ts);
                    continue;
                }
                Step::Repeated(_) | Step::CheckOnly => continue,
            };
            let mut lock = Lock {
                op,
                start_ts: request.start_version,
                primary: request.primary_lock.clone(),
                value: if op == Op::Put { value.clone() } else { Bytes::new() },
                old_value,
                ttl: request.lock_ttl,
                txn_size: request.txn_size,
                for_update_ts: request.for_update_ts,
                min_commit_ts: request.min_commit_ts,
                secondaries: None,
                generation,
                source: request.context.as_ref().map_or(0, |context| context.txn_source),
            };
            if one_phase {
                self.commit_at_once(key, lock, commit_ts);
                response.one_pc_commit_ts = commit_ts;
                continue;
            }
            if async_commit {
                lock.min_commit_ts = commit_ts;
                lock.secondaries = Some(if lock.primary == key { request.secondaries.clone() } else { Vec::new() });
                response.min_commit_ts = response.min_commit_ts.max(commit_ts);
            }
            self.put_lock(key, lock);
        }
        response
    }

    fn check_prewrite(
        &self,
        request: &PrewriteRequest,
        mutation: &Mutation,
        action: PessimisticAction,
        generation: u64,
    ) -> KeyResult<Step> {
        let (key, start_ts) = (&mutation.key, request.start_version);
        if key.len() > MAX_KEY_SIZE {
            return Err(abort(format!("KeyTooLarge {{ size: {}, limit: {MAX_KEY_SIZE} }}", key.len())));
        }
        let history = self.histories.get(key);
        let expects_lock = action == PessimisticAction::DoPessimisticCheck;
        match self.locks.get(key) {
            Some(lock) if lock.start_ts != start_ts => {
                return Err(if expects_lock { abort("PessimisticLockNotFound") } else { lock.error(key) });
            }
            Some(lock) if lock.op == Op::PessimisticLock || lock.generation < generation => {}
            Some(lock) => {
                return Ok(Step::Repeated(lock.secondaries.as_ref().map_or(0, |_| lock.min_commit_ts)));
            }
            None => {
                let outcome = history.and_then(|history| history.outcome(start_ts));
                if let Some(commit_ts @ 1..) = outcome {
                    return Ok(Step::Repeated(commit_ts));
                }
                // A pessimistic transaction vouches for the keys that it did not need to lock.
                let vouched = request.for_update_ts > 0 && action == PessimisticAction::SkipPessimisticCheck;
                if outcome.is_some() || !(vouched || request.skip_constraint_check) {
                    let checked = check_conflict(history, key, &request.primary_lock, start_ts, start_ts);
                    checked.map_err(|error| if expects_lock { abort("PessimisticLockNotFound") } else { error })?;
                }
            }
        }
        let current = history.and_then(|history| history.value_at(u64::MAX));
        let lock = |op| Step::Lock { op, old_value: current.cloned().unwrap_or_default() };
        match Op::try_from(mutation.op) {
            Ok(Op::Insert | Op::CheckNotExists) if current.is_some() => {
                Err(Box::new(KeyError { already_exist: Some(AlreadyExist { key: key.clone() }), ..Default::default() }))
            }
            Ok(Op::CheckNotExists) => Ok(Step::CheckOnly),
            Ok(Op::Put | Op::Insert) => Ok(lock(Op::Put)),
            Ok(op @ (Op::Del | Op::Lock)) => Ok(lock(op)),
            _ => Err(abort(format!("mutation of type {} in a prewrite", mutation.op))),
        }
    }

    fn put_lock(&mut self, key: &Bytes, lock: Lock) {
        if changes_data(lock.op) {
            self.observed.push(lock.prewrite_row(key));
        }
        self.histories.entry(key.clone()).or_default();
        self.locks.insert(key.clone(), lock);
    }

    fn commit_at_once(&mut self, key: &Bytes, lock: Lock, commit_ts: u64) {
        if changes_data(lock.op) {
            self.observed.push(Row { r#type: LogType::Committed.into(), commit_ts, ..lock.prewrite_row(key) });
        }
        self.locks.remove(key);
        self.record(key, lock, commit_ts);
    }

    /// Locks the keys of `request` pessimistically, which neither readers nor the change feed notice.
    pub(in crate::cluster) fn lock_pessimistic(&mut self, request: &PrewriteRequest) -> KeyResult<()> {
        let PrewriteRequest { start_version: start_ts, for_update_ts, lock_ttl: ttl, .. } = *request;
        let primary = &request.primary_lock;
        for Mutation { key, .. } in &request.mutations {
            match self.locks.get(key) {
                Some(lock) if lock.start_ts != start_ts => return Err(lock.error(key)),
                Some(_) => {}
                None => check_conflict(self.histories.get(key), key, primary, start_ts, for_update_ts)?,
            }
        }
        let op = Op::PessimisticLock;
        let lock = Lock { op, start_ts, primary: primary.clone(), ttl, for_update_ts, ..Default::default() };
        for Mutation { key, .. } in &request.mutations {
            if !self.locks.contains_key(key) {
                self.put_lock(key, lock.clone());
            }
        }
        Ok(())
    }
}

/// Refuses a key that has a record above `read_ts`, or on which this transaction has finished.
fn check_conflict(
    history: Option<&History>,
    key: &Bytes,
    primary: &Bytes,
    start_ts: u64,
    read_ts: u64,
) -> KeyResult<()> {
    let finished = history.is_some_and(|history| history.outcome(start_ts).is_some());
    let last = history.and_then(|history| history.0.last());
    let Some(last) = last.filter(|last| finished || last.commit_ts > read_ts) else {
        return Ok(());
    };
    let conflict = WriteConflict {
        start_ts,
        conflict_ts: last.start_ts,
        conflict_commit_ts: last.commit_ts,
        key: key.clone(),
        primary: primary.clone(),
    };
    Err(Box::new(KeyError { conflict: Some(conflict), retryable: "WriteConflict".into(), ..Default::default() }))
}
