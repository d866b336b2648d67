//! The changes that one subscription has in memory.

use tiderace_common::{RawChange, SubscriptionId, Ts};

use crate::block::Block;
use crate::record::{self, Commits, Record};

/// What the allocator and the reference count add to a buffer.
const BUFFER_OVERHEAD: usize = 48;
/// A smaller run is folded into the next, or a reader that scans often would leave a run per row.
const SMALL_RUN: usize = 4 << 10;

/// An unsorted tail and sorted runs. The same change can be in several of them.
#[derive(Default)]
pub(crate) struct Held {
    tail: Vec<u8>,
    /// Covers the tail, and maybe more.
    tail_commits: Commits,
    /// How much of the tail the spill under way has a copy of.
    tail_spilling: usize,
    runs: Vec<Run>,
    run_bytes: usize,
}

#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) block: Block,
    pub(crate) commits: Commits,
    /// Whether the spill under way has a copy.
    spilling: bool,
}

impl Run {
    fn memory(&self) -> usize {
        self.block.bytes().len() + BUFFER_OVERHEAD
    }
}

impl Held {
    pub(crate) fn memory(&self) -> usize {
        let buffers = self.tail.capacity() + self.runs.capacity() * size_of::<Run>();
        size_of::<Self>() + BUFFER_OVERHEAD + buffers + self.run_bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.runs.is_empty()
    }

    pub(crate) fn tail_size(&self) -> usize {
        self.tail.len()
    }

    pub(crate) fn push(&mut self, id: SubscriptionId, change: &RawChange) {
        let size = record::packed_size(change);
        if self.tail.capacity() - self.tail.len() < size {
            // Spare capacity counts against the budget, so grow by less than `Vec` would.
            self.tail.reserve_exact(size.max(self.tail.len() / 2));
        }
        record::pack(&mut self.tail, id, change);
        self.tail_commits.include(change.commit_ts);
    }

    /// Sorts the tail into a run, leaving out repeats and what lies at or below `floor`.
    pub(crate) fn seal(&mut self, floor: Ts) {
        if self.tail.is_empty() {
            return;
        }
        let tail = self.take_tail();
        let small = self.runs.pop_if(|run| run.block.bytes().len() < SMALL_RUN);
        self.run_bytes -= small.as_ref().map_or(0, Run::memory);
        let earlier = small.iter().flat_map(|run| run.block.records());
        let records = record::sorted_above(earlier.chain(Record::all(&tail)), floor);
        if let (Some(first), Some(last)) = (records.first(), records.last()) {
            let commits = Commits { min: first.commit_ts(), max: last.commit_ts() };
            let run = Run { block: Block::of(&records), commits, spilling: false };
            self.run_bytes += run.memory();
            if self.runs.is_empty() {
                self.runs.reserve_exact(1);
            }
            self.runs.push(run);
        }
    }

    /// The runs that hold every change committed within `wanted`.
    pub(crate) fn read(&mut self, wanted: Commits, floor: Ts) -> Vec<Run> {
        if self.tail_commits.overlaps(wanted) {
            self.seal(floor);
        }
        self.runs.iter().filter(|run| run.commits.overlaps(wanted)).cloned().collect()
    }

    /// Adds everything to either `unsorted` or `runs`. It stays readable here until
    /// [`finish_spill`](Self::finish_spill).
    pub(crate) fn start_spill(&mut self, floor: Ts, unsorted: &mut Vec<u8>, runs: &mut Vec<Run>) {
        // With many tables, each has only a few rows. Making runs of them would cost several allocations per row.
        if self.runs.is_empty() {
            unsorted.extend_from_slice(&self.tail);
            self.tail_spilling = self.tail.len();
            return;
        }
        self.seal(floor);
        self.runs.iter_mut().for_each(|run| run.spilling = true);
        runs.extend_from_slice(&self.runs);
    }

    pub(crate) fn finish_spill(&mut self) {
        self.tail.drain(..std::mem::take(&mut self.tail_spilling));
        self.tail.shrink_to_fit();
        self.retain(|run| !run.spilling);
    }

    pub(crate) fn release(&mut self, floor: Ts) {
        if self.tail_commits.max <= floor {
            self.take_tail();
        }
        self.retain(|run| run.commits.max > floor);
    }

    fn take_tail(&mut self) -> Vec<u8> {
        self.tail_commits = Commits::default();
        self.tail_spilling = 0;
        std::mem::take(&mut self.tail)
    }

    fn retain(&mut self, keep: impl Fn(&Run) -> bool) {
        self.runs.retain(keep);
        self.run_bytes = self.runs.iter().map(Run::memory).sum();
    }
}
