//! A sorted file of one shard's changes, and how it is read.
//!
//! ```text
//! segment  group...
//! group    (block | checksum: u32)... | index block | checksum: u32
//! ```
//!
//! An index block maps the last sort key of each block in its group to the block's extent. Memory holds one key
//! per group and nothing per subscription, so the number of tables does not matter.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tiderace_common::{MemoryBudget, Reservation, SubscriptionId, Ts};

use crate::block::Block;
use crate::disk::{DiskError, Extent, SegmentFile};
use crate::record::Commits;

pub(crate) struct Segment {
    pub(crate) file: SegmentFile,
    pub(crate) groups: Vec<Group>,
    pub(crate) subscriptions: RangeInclusive<SubscriptionId>,
    pub(crate) commits: Commits,
    /// Whether its subscriptions have so little each that a scan reads mostly their neighbours' changes.
    pub(crate) sparse: bool,
    /// The records at evenly spaced bytes, from which to estimate how much is released.
    pub(crate) samples: Vec<(SubscriptionId, Ts)>,
    pub(crate) _memory: Reservation,
}

pub(crate) struct Group {
    pub(crate) last_key: Box<[u8]>,
    pub(crate) index: Extent,
}

impl Segment {
    pub(crate) fn may_hold(&self, id: SubscriptionId, wanted: Commits) -> bool {
        self.subscriptions.contains(&id) && self.commits.overlaps(wanted)
    }
}

/// Reads a segment's blocks in order.
pub(crate) struct BlockReader {
    segment: Arc<Segment>,
    next_group: usize,
    index: Block,
    next_entry: usize,
    /// Where the blocks of the current group end.
    group_end: u64,
    /// Bytes that were read ahead, starting with the next block.
    ahead: Bytes,
    /// Doubles with each read, so that what is read in vain stays in proportion to what is used.
    window: usize,
    max_window: usize,
    memory: Reservation,
}

impl BlockReader {
    /// Starts at the first block with a record after `key`.
    pub(crate) fn seek(
        segment: Arc<Segment>,
        key: &[u8],
        max_window: usize,
        budget: &MemoryBudget,
    ) -> Result<Self, DiskError> {
        let mut reader = Self {
            next_group: segment.groups.partition_point(|group| *group.last_key <= *key),
            segment,
            index: Block::default(),
            next_entry: 0,
            group_end: 0,
            ahead: Bytes::new(),
            window: 0,
            max_window,
            memory: budget.force_reserve(0),
        };
        reader.enter_next_group()?;
        reader.next_entry = reader.index.first_after(key);
        Ok(reader)
    }

    pub(crate) fn next_block(&mut self) -> Result<Option<Block>, DiskError> {
        if self.next_entry == self.index.len() && !self.enter_next_group()? {
            return Ok(None);
        }
        let mut entry = self.index.record(self.next_entry).value();
        let (offset, length) = (entry.get_u64(), entry.get_u64() as usize);
        self.next_entry += 1;
        if self.ahead.len() < length {
            let length = self.window.min((self.group_end - offset) as usize).max(length);
            self.memory.resize(self.memory.bytes().max(length + self.index.bytes().len()));
            self.ahead = self.segment.file.read(Extent { offset, length })?;
            self.window = (2 * length).min(self.max_window);
        }
        Ok(Some(Block::new(self.segment.file.verify(offset, self.ahead.split_to(length))?)))
    }

    fn enter_next_group(&mut self) -> Result<bool, DiskError> {
        let Some(group) = self.segment.groups.get(self.next_group) else { return Ok(false) };
        let file = &self.segment.file;
        self.index = Block::new(file.verify(group.index.offset, file.read(group.index)?)?);
        self.group_end = group.index.offset;
        self.next_group += 1;
        self.next_entry = 0;
        Ok(true)
    }
}
