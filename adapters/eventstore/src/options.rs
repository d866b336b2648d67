//! Settings, and the buffer sizes that follow from them.

use std::path::PathBuf;

use tiderace_common::MemoryBudget;

use crate::disk::Allowance;

const DEFAULT_MEMORY: usize = 256 << 20;
const DEFAULT_KEEP_FREE: u64 = 128 << 20;

/// The settings of a [`SegmentStore`](crate::SegmentStore).
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) dir: PathBuf,
    pub(crate) memory: MemoryBudget,
    pub(crate) allowance: Allowance,
}

impl Options {
    /// Keeps segments in `dir`, which no other store may be using, with 256 MiB of memory.
    ///
    /// It fills the disk until 128 MiB are left.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        let allowance = Allowance { limit: u64::MAX, keep_free: DEFAULT_KEEP_FREE };
        Self { dir: dir.into(), memory: MemoryBudget::new(DEFAULT_MEMORY), allowance }
    }

    /// Counts changes, indexes and I/O buffers against `budget`. Spilling starts at half of it.
    ///
    /// The bookkeeping of readers, which cannot be spilled, is not counted. Nor is a page once it is returned.
    pub fn with_memory(mut self, budget: MemoryBudget) -> Self {
        self.memory = budget;
        self
    }

    /// Treats the disk as full once the segments take `bytes`. The last eighth is kept for reclaiming space.
    pub fn with_disk_limit(mut self, bytes: u64) -> Self {
        self.allowance.limit = bytes;
        self
    }

    /// Treats the disk as full once only `bytes` are available on it, so that a checkpoint can still be saved there.
    /// Reclaiming space may use up to seven eighths of them for a while.
    pub fn with_keep_free(mut self, bytes: u64) -> Self {
        self.allowance.keep_free = bytes;
        self
    }
}

/// Buffer sizes in bytes. They shrink with the budget, so that buffers stay a small part of it.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    /// A full tail, and the most that is taken in between two looks at the budget.
    pub(crate) run: usize,
    /// A block on disk. Small, because reading a few rows of one table costs a block of each segment.
    pub(crate) block: usize,
    /// The longest read of consecutive blocks.
    pub(crate) read: usize,
    /// One write.
    pub(crate) write: usize,
}

impl Sizes {
    pub(crate) fn for_budget(limit: usize) -> Self {
        Self {
            run: (limit / 32).clamp(256, 1 << 20),
            block: (limit / 256).clamp(256, 4 << 10),
            read: (limit / 2048).clamp(1 << 10, 32 << 10),
            write: (limit / 256).clamp(1 << 10, 256 << 10),
        }
    }
}
