//! Joins the prewrites of one registration with their commits, in memory.

use std::collections::hash_map::Entry;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tiderace_common::{RawChange, Ts};

use super::arena::{Arena, Charge};
use crate::proto::cdcpb::event::row::OpType;
use crate::proto::cdcpb::event::{LogType, Row};

/// A commit whose value never arrived. The initial scan of a new registration will bring the whole change.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("transaction {start_ts} committed a row that it was not seen to prewrite")]
pub(super) struct Unmatched {
    start_ts: u64,
}

struct Prewrite {
    value: Bytes,
    old_value: Bytes,
    generation: u64,
    _charge: Charge,
}

pub(super) struct Matcher {
    /// Commits at or below this belong to an earlier registration.
    from: Ts,
    initialized: bool,
    prewrites: FxHashMap<(u64, Bytes), Prewrite>,
    /// Commits and rollbacks from before the end of the scan, which may yet bring their prewrites.
    held: Vec<(Row, Charge)>,
}

impl Matcher {
    pub(super) fn new(from: Ts, initialized: bool) -> Self {
        Self { from, initialized, prewrites: FxHashMap::default(), held: Vec::new() }
    }

    /// An empty matcher at the same stage.
    pub(super) fn emptied(&self) -> Self {
        Self::new(self.from, self.initialized)
    }

    /// Turns an empty matcher into a new one that keeps its tables.
    pub(super) fn restart(&mut self, from: Ts, initialized: bool) {
        (self.from, self.initialized) = (from, initialized);
    }

    pub(super) fn len(&self) -> usize {
        self.prewrites.len() + self.held.len()
    }

    /// The bytes of its tables. The rows' own bytes are counted by the arena.
    pub(super) fn overhead(&self) -> usize {
        self.prewrites.capacity() * size_of::<((u64, Bytes), Prewrite)>() * 8 / 7
            + self.held.capacity() * size_of::<(Row, Charge)>()
    }

    pub(super) fn push(
        &mut self,
        mut row: Row,
        arena: &mut Arena,
        emit: &mut impl FnMut(RawChange),
    ) -> Result<(), Unmatched> {
        match row.r#type() {
            LogType::Prewrite => self.prewrite(row, arena),
            LogType::Commit | LogType::Rollback if !self.initialized => {
                let charge = arena.keep(&mut row);
                self.held.push((row, charge));
            }
            LogType::Commit => self.commit(row, emit)?,
            LogType::Rollback => drop(self.prewrites.remove(&(row.start_ts, row.key))),
            LogType::Committed => self.emit(row, emit),
            LogType::Initialized => self.initialize(emit),
            LogType::Unknown => {}
        }
        Ok(())
    }

    /// Rows that bring an emptied matcher back to this state.
    pub(super) fn into_rows(self) -> impl Iterator<Item = Row> {
        let prewrites = self.prewrites.into_iter().map(|((start_ts, key), prewrite)| {
            let Prewrite { value, old_value, generation, .. } = prewrite;
            let r#type = LogType::Prewrite.into();
            Row { r#type, start_ts, key, value, old_value, generation, ..Row::default() }
        });
        prewrites.chain(self.held.into_iter().map(|(row, _)| row))
    }

    fn prewrite(&mut self, mut row: Row, arena: &mut Arena) {
        let _charge = arena.keep(&mut row);
        let new = Prewrite { value: row.value, old_value: row.old_value, generation: row.generation, _charge };
        let id = (row.start_ts, row.key);
        let earlier = match self.prewrites.entry(id.clone()) {
            Entry::Vacant(vacant) => {
                vacant.insert(new);
                return;
            }
            Entry::Occupied(earlier) => earlier,
        };
        // A lock that is only rewritten can come without its value. So does a delete, but the commit tells that.
        let old = earlier.get();
        if !new.value.is_empty() && (new.generation >= old.generation || old.value.is_empty()) {
            // Replacing the value would keep the old key, and with it a chunk that is no longer counted.
            earlier.remove();
            self.prewrites.insert(id, new);
        }
    }

    fn commit(&mut self, mut row: Row, emit: &mut impl FnMut(RawChange)) -> Result<(), Unmatched> {
        let id = (row.start_ts, std::mem::take(&mut row.key));
        let prewrite = self.prewrites.remove(&id);
        if Ts(row.commit_ts) <= self.from {
            return Ok(());
        }
        let unmatched = Unmatched { start_ts: row.start_ts };
        let Some(prewrite) = prewrite else { return Err(unmatched) };
        // A short value comes with the commit, and is right even where generations are not sent.
        if row.value.is_empty() {
            row.value = prewrite.value;
        }
        if row.value.is_empty() && row.op_type() == OpType::Put {
            return Err(unmatched);
        }
        (row.key, row.old_value) = (id.1, prewrite.old_value);
        self.emit(row, emit);
        Ok(())
    }

    fn emit(&self, row: Row, emit: &mut impl FnMut(RawChange)) {
        if Ts(row.commit_ts) > self.from {
            let value = if row.op_type() == OpType::Delete { Bytes::new() } else { row.value };
            let (commit_ts, start_ts) = (Ts(row.commit_ts), Ts(row.start_ts));
            emit(RawChange::new(commit_ts, start_ts, row.key, value, row.old_value));
        }
    }

    fn initialize(&mut self, emit: &mut impl FnMut(RawChange)) {
        self.initialized = true;
        let mut held = std::mem::take(&mut self.held);
        held.sort_by_key(|(row, _)| row.r#type() == LogType::Rollback);
        for (row, _) in held {
            if row.r#type() == LogType::Rollback {
                self.prewrites.remove(&(row.start_ts, row.key));
            } else {
                // Without a prewrite, the scan saw the key after its commit and has sent the whole change.
                self.commit(row, emit).ok();
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use LogType::{Commit, Committed, Initialized, Prewrite, Rollback, Unknown};
    use tiderace_common::MemoryBudget;

    use super::*;

    /// A put of key `k` by transaction 10, which commits at 20.
    pub(in crate::feed) fn row(kind: LogType, value: &'static str) -> Row {
        Row {
            r#type: kind.into(),
            op_type: OpType::Put.into(),
            start_ts: 10,
            commit_ts: if matches!(kind, Commit | Committed) { 20 } else { 0 },
            key: "k".into(),
            value: value.into(),
            old_value: if matches!(kind, Prewrite | Committed) { "old" } else { "" }.into(),
            ..Row::default()
        }
    }

    /// Checks the values that come out, and that nothing is left waiting.
    #[track_caller]
    fn check<const N: usize>(from: u64, rows: [Row; N], expected: Result<&[&str], Unmatched>) {
        let (mut matcher, mut arena) = (Matcher::new(Ts(from), false), Arena::new(MemoryBudget::new(0)));
        let mut values = Vec::new();
        let mut emit = |change: RawChange| {
            assert_eq!((change.commit_ts, &change.key[..], &change.old_value[..]), (Ts(20), &b"k"[..], &b"old"[..]));
            values.push(String::from_utf8(change.value.to_vec()).unwrap());
        };
        let outcome = rows.into_iter().try_for_each(|row| matcher.push(row, &mut arena, &mut emit));
        let values: Vec<_> = values.iter().map(String::as_str).collect();
        assert_eq!((outcome.map(|()| &values[..]), matcher.len()), (expected, 0));
    }

    fn init() -> Row {
        row(Initialized, "")
    }

    #[test]
    fn commit_and_rollback_wait_for_the_prewrite_that_the_scan_brings() {
        check(0, [row(Commit, ""), row(Prewrite, "v"), init()], Ok(&["v"]));
        check(0, [row(Rollback, ""), row(Prewrite, "v"), init()], Ok(&[]));
        check(0, [row(Rollback, ""), row(Prewrite, "v"), row(Commit, ""), init()], Ok(&["v"]));
        check(0, [row(Commit, ""), row(Committed, "v"), init()], Ok(&["v"]));
    }

    #[test]
    fn after_the_scan_only_a_commit_needs_a_match() {
        check(0, [init(), row(Rollback, ""), row(Unknown, "")], Ok(&[]));
        check(0, [init(), row(Commit, "v")], Err(Unmatched { start_ts: 10 }));
        check(0, [init(), row(Prewrite, ""), row(Commit, "")], Err(Unmatched { start_ts: 10 }));
    }

    #[test]
    fn commit_at_the_start_ts_consumes_its_prewrite_and_is_dropped() {
        check(20, [row(Prewrite, "v"), row(Commit, ""), init()], Ok(&[]));
        check(20, [row(Prewrite, "v"), init(), row(Commit, ""), row(Commit, "")], Ok(&[]));
        check(19, [row(Prewrite, "v"), init(), row(Commit, "")], Ok(&["v"]));
    }

    #[test]
    fn heartbeat_without_a_value_replaces_nothing() {
        check(0, [row(Prewrite, "v"), init(), row(Prewrite, ""), row(Commit, "")], Ok(&["v"]));
        check(0, [row(Prewrite, ""), row(Commit, ""), row(Prewrite, "v"), init()], Ok(&["v"]));
    }

    #[test]
    fn pipelined_flushes_end_in_the_highest_generation_and_the_commits_operation() {
        let flush = |generation, value| Row { generation, ..row(Prewrite, value) };
        let delete = |row| Row { op_type: OpType::Delete.into(), ..row };
        check(0, [flush(2, "new"), row(Commit, ""), flush(1, "stale"), init()], Ok(&["new"]));
        check(0, [init(), flush(0, "first"), flush(0, "last"), row(Commit, "")], Ok(&["last"]));
        check(0, [flush(0, "new"), flush(0, "stale"), init(), row(Commit, "new")], Ok(&["new"]));
        check(0, [init(), flush(1, "v"), delete(flush(2, "")), delete(row(Commit, ""))], Ok(&[""]));
        check(0, [init(), delete(flush(1, "")), flush(2, "v"), row(Commit, "")], Ok(&["v"]));
    }
}
