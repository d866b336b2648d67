//! What the reader has been given and what it has acknowledged, and so what may be saved.
//!
//! The pipeline takes a change as written once the reader has taken it. If it waited for the acknowledgement, a reader
//! that acknowledges only after a later change of the same table would wait for ever. So the maintainer's saves end
//! here, in memory, and [`Acks::safe`] says how much of them the acknowledgements cover.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tiderace_common::{ChangefeedId, MaintainerEpoch, MetadataStore, Result, Term, Ts};
use tokio::time::Instant;

/// Past these, the newest entry stands for later ones too. That can only make a restart repeat more.
const MAX_FLOORS: usize = 1 << 16;
const MAX_SNAPSHOTS: usize = 64;

pub(super) struct Acks(Mutex<State>);

/// What a restart can resume from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Resume {
    pub checkpoint: Ts,
    pub snapshot: Option<Value>,
}

/// Changes are numbered from 1, in the order in which the reader gets them.
struct State {
    sent: u64,
    acknowledged: u64,
    /// When the reader last acknowledged something, or last had nothing to acknowledge.
    moved_at: Instant,
    highest_commit: Ts,
    /// The lowest commit ts among the unacknowledged changes from each number on. Both parts rise.
    floors: VecDeque<(u64, Ts)>,
    last_of_snapshot: u64,
    /// A snapshot's progress that becomes safe once the change with this number is acknowledged.
    snapshots: VecDeque<(u64, Value)>,
    safe_snapshot: Option<Value>,
    /// As the maintainer knows it. A later term of this process resumes there, since the reader has had the rest.
    term: Term,
}

impl Acks {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State {
            sent: 0,
            acknowledged: 0,
            moved_at: Instant::now(),
            highest_commit: Ts::ZERO,
            floors: VecDeque::new(),
            last_of_snapshot: 0,
            snapshots: VecDeque::new(),
            safe_snapshot: None,
            term: Term::new(MaintainerEpoch(0), Ts::ZERO),
        }))
    }

    pub(super) fn resume_from(&self, saved: Resume) {
        let mut state = self.0.lock();
        (state.term.checkpoint, state.safe_snapshot) = (saved.checkpoint, saved.snapshot);
    }

    /// Numbers changes, each given by its commit ts and whether it is part of a snapshot. `send` gets the numbers
    /// under the lock, so that they are in the order of sending.
    pub(super) fn number(&self, changes: impl Iterator<Item = (Ts, bool)>, send: impl FnOnce(std::ops::Range<u64>)) {
        let mut state = self.0.lock();
        if state.floors.is_empty() {
            state.moved_at = Instant::now();
        }
        let first = state.sent + 1;
        changes.for_each(|(commit_ts, is_snapshot)| state.push(commit_ts, is_snapshot));
        send(first..state.sent + 1);
    }

    pub(super) fn acknowledge(&self, number: u64) {
        let mut state = self.0.lock();
        if number > state.acknowledged {
            (state.acknowledged, state.moved_at) = (number, Instant::now());
            while state.floors.pop_front_if(|(last, _)| *last <= number).is_some() {}
        }
    }

    pub(super) fn safe(&self) -> Resume {
        let state = &mut *self.0.lock();
        while let Some((_, snapshot)) = state.snapshots.pop_front_if(|(last, _)| *last <= state.acknowledged) {
            state.safe_snapshot = Some(snapshot);
        }
        // A checkpoint past a snapshot that is not saved as complete could not be resumed.
        let limit = if state.snapshots.is_empty() { state.limit() } else { Ts::ZERO };
        Resume { checkpoint: state.term.checkpoint.min(limit), snapshot: state.safe_snapshot.clone() }
    }

    /// Whether the checkpoint covers all that the acknowledgements allow. Until then, another table lags behind them.
    pub(super) fn is_settled(&self) -> bool {
        let state = self.0.lock();
        state.term.checkpoint >= state.highest_commit.min(state.limit())
    }

    /// The lowest commit ts that is not acknowledged, and for how long the reader has acknowledged nothing.
    pub(super) fn owed(&self) -> Option<(Ts, Duration)> {
        let state = self.0.lock();
        state.floors.front().map(|(_, commit_ts)| (*commit_ts, state.moved_at.elapsed()))
    }
}

impl State {
    fn push(&mut self, commit_ts: Ts, is_snapshot: bool) {
        self.sent += 1;
        self.highest_commit = self.highest_commit.max(commit_ts);
        if is_snapshot {
            self.last_of_snapshot = self.sent;
        }
        while self.floors.pop_back_if(|(_, floor)| *floor >= commit_ts).is_some() {}
        let is_full = self.floors.len() >= MAX_FLOORS;
        match self.floors.back_mut() {
            Some((last, _)) if is_full => *last = self.sent,
            _ => self.floors.push_back((self.sent, commit_ts)),
        }
    }

    /// The highest checkpoint that passes no unacknowledged change.
    fn limit(&self) -> Ts {
        self.floors.front().map_or(Ts::MAX, |(_, commit_ts)| commit_ts.prev())
    }
}

/// For one changefeed, whose terms follow one another in one task. So there is nobody to fence.
#[async_trait]
impl MetadataStore for Acks {
    async fn checkpoint(&self, _: &ChangefeedId) -> Result<Option<Ts>> {
        Ok(Some(self.0.lock().term.checkpoint))
    }

    async fn begin_term(&self, _: &ChangefeedId, _: Ts) -> Result<Term> {
        let term = &mut self.0.lock().term;
        term.epoch = MaintainerEpoch(term.epoch.0 + 1);
        Ok(*term)
    }

    async fn save_checkpoint(&self, _: &ChangefeedId, _: MaintainerEpoch, checkpoint: Ts) -> Result<()> {
        let term = &mut self.0.lock().term;
        term.checkpoint = term.checkpoint.max(checkpoint);
        Ok(())
    }

    async fn snapshot(&self, _: &ChangefeedId) -> Result<Option<Value>> {
        let state = self.0.lock();
        Ok(state.snapshots.back().map(|(_, snapshot)| snapshot).or(state.safe_snapshot.as_ref()).cloned())
    }

    async fn save_snapshot(&self, _: &ChangefeedId, _: MaintainerEpoch, snapshot: Value) -> Result<()> {
        let mut state = self.0.lock();
        let (needs, is_full) = (state.last_of_snapshot, state.snapshots.len() >= MAX_SNAPSHOTS);
        state.snapshots.pop_back_if(|(last, _)| is_full || *last == needs);
        state.snapshots.push_back((needs, snapshot));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reader has taken changes with these commit timestamps, and the maintainer has saved `flushed`.
    async fn taken(commits: impl IntoIterator<Item = u64>, flushed: u64) -> Acks {
        let acks = Acks::new();
        acks.number(commits.into_iter().map(|ts| (Ts(ts), false)), drop);
        acks.save_checkpoint(&"f".parse().unwrap(), MaintainerEpoch(1), Ts(flushed)).await.unwrap();
        acks
    }

    fn after_ack(acks: &Acks, number: u64) -> u64 {
        acks.acknowledge(number);
        acks.safe().checkpoint.0
    }

    #[tokio::test]
    async fn checkpoint_stays_below_every_unacknowledged_change_of_any_table() {
        let acks = taken([20, 30, 30, 10, 40, 40], 45).await;
        assert_eq!([0, 1, 3, 4, 2, 5, 6].map(|number| after_ack(&acks, number)), [9, 9, 9, 39, 39, 39, 45]);
    }

    #[tokio::test]
    async fn acknowledgement_does_not_pass_a_table_that_lags() {
        let acks = taken([20, 30], 15).await;
        assert_eq!((after_ack(&acks, 2), acks.is_settled()), (15, false));
        acks.number([(Ts(16), false)].into_iter(), drop);
        assert_eq!((after_ack(&acks, 2), acks.is_settled()), (15, true));
    }

    #[tokio::test]
    async fn later_term_resumes_after_what_was_taken_while_that_still_holds_the_checkpoint() {
        let (acks, id) = (taken([20, 30], 25).await, "f".parse().unwrap());
        let term = acks.begin_term(&id, Ts(5)).await.unwrap();
        assert_eq!(term.checkpoint, Ts(25));
        acks.number([(Ts(30), false)].into_iter(), drop);
        acks.save_checkpoint(&id, term.epoch, Ts(35)).await.unwrap();
        assert_eq!([0, 1, 2, 3].map(|number| after_ack(&acks, number)), [19, 29, 29, 35]);
    }

    #[tokio::test]
    async fn reader_that_never_acknowledges_takes_bounded_memory_and_loses_nothing() {
        let (most, all) = (MAX_FLOORS as u64, 3 * MAX_FLOORS as u64);
        let acks = taken(1..=all, all).await;
        assert_eq!(acks.0.lock().floors.len(), MAX_FLOORS);
        assert_eq!([7, all - 1, all].map(|number| after_ack(&acks, number)), [7, most - 1, all]);
    }

    #[tokio::test]
    async fn snapshot_progress_waits_for_its_rows_and_the_checkpoint_for_that() {
        let (acks, id, epoch) = (taken([], 50).await, "f".parse().unwrap(), MaintainerEpoch(1));
        for page in 1..=100 {
            acks.number([(Ts(10), true)].into_iter(), drop);
            acks.save_snapshot(&id, epoch, page.into()).await.unwrap();
        }
        acks.number([(Ts(30), false)].into_iter(), drop);
        assert_eq!(acks.snapshot(&id).await.unwrap(), Some(100.into()));
        let safe = [0, 2, 99, 100].map(|number| (after_ack(&acks, number), acks.safe().snapshot));
        assert_eq!(safe, [(0, None), (0, Some(2.into())), (0, Some(63.into())), (29, Some(100.into()))]);
    }
}
