//! Writes a [`Segment`].

use tiderace_common::{Reservation, SubscriptionId, Ts};

use crate::block;
use crate::disk::{Allowance, DiskError, Extent, SegmentFile};
use crate::record::{self, Commits, Record};
use crate::segment::{Group, Segment};
use crate::shared::Shared;

const MAX_SAMPLES: usize = 32;
/// About the size of an index entry. A group has as many blocks as make its index one block long.
const ENTRY_SIZE: usize = 64;
/// A segment with fewer blocks than this per subscription is sparse.
const DENSE_BLOCKS: u64 = 8;

pub(crate) struct SegmentWriter<'a> {
    shared: &'a Shared,
    file: SegmentFile,
    allowance: Allowance,
    /// Finished blocks that are not written yet, then the records of the open block.
    buffer: Vec<u8>,
    block_start: usize,
    last_record: usize,
    index: Vec<u8>,
    index_entries: usize,
    groups: Vec<Group>,
    key_bytes: usize,
    subscriptions: Option<(SubscriptionId, SubscriptionId)>,
    subscription_count: u64,
    commits: Commits,
    sampler: Sampler,
    memory: Reservation,
}

impl<'a> SegmentWriter<'a> {
    pub(crate) fn new(shared: &'a Shared, allowance: Allowance) -> Self {
        let buffer = Vec::with_capacity(shared.sizes.write + 2 * shared.sizes.block);
        Self {
            shared,
            file: SegmentFile::new(shared.disk.clone()),
            allowance,
            memory: shared.budget.force_reserve(buffer.capacity()),
            buffer,
            block_start: 0,
            last_record: 0,
            index: Vec::new(),
            index_entries: 0,
            groups: Vec::new(),
            key_bytes: 0,
            subscriptions: None,
            subscription_count: 0,
            commits: Commits::default(),
            sampler: Sampler { samples: Vec::new(), seen: 0, stride: 1 },
        }
    }

    /// Adds a record that sorts after all before it.
    pub(crate) fn push(&mut self, record: Record<'_>) -> Result<(), DiskError> {
        let id = record.subscription();
        if self.subscriptions.is_none_or(|(_, last)| last != id) {
            self.subscriptions = Some((self.subscriptions.map_or(id, |(first, _)| first), id));
            self.subscription_count += 1;
        }
        self.commits.include(record.commit_ts());
        self.sampler.observe(record);
        self.last_record = self.buffer.len();
        self.buffer.extend_from_slice(record.bytes());
        if self.buffer.len() - self.block_start >= self.shared.sizes.block {
            self.end_block();
            if self.index_entries * ENTRY_SIZE >= self.shared.sizes.block {
                self.end_group();
            }
            if self.buffer.len() >= self.shared.sizes.write {
                self.write()?;
            }
        }
        Ok(())
    }

    /// The segment, unless it has no record. Then the disk was not touched.
    pub(crate) fn finish(mut self) -> Result<Option<Segment>, DiskError> {
        let Some((first, last)) = self.subscriptions else { return Ok(None) };
        if self.buffer.len() > self.block_start {
            self.end_block();
        }
        self.end_group();
        self.write()?;
        self.groups.shrink_to_fit();
        self.memory.resize(self.segment_memory());
        let dense_size = self.subscription_count * DENSE_BLOCKS * self.shared.sizes.block as u64;
        Ok(Some(Segment {
            sparse: self.file.size < dense_size,
            file: self.file,
            groups: self.groups,
            subscriptions: first..=last,
            commits: self.commits,
            samples: self.sampler.samples,
            _memory: self.memory,
        }))
    }

    fn end_block(&mut self) {
        let extent = self.seal();
        let place = [extent.offset, extent.length as u64].map(u64::to_be_bytes);
        let last_key = Record::first(&self.buffer[self.last_record..]).sort_key();
        record::pack_entry(&mut self.index, last_key, place.as_flattened());
        self.index_entries += 1;
    }

    fn end_group(&mut self) {
        let Some(last) = Record::all(&self.index).last() else { return };
        let last_key: Box<[u8]> = last.sort_key().into();
        self.key_bytes += last_key.len();
        self.buffer.append(&mut self.index);
        self.index_entries = 0;
        let index = self.seal();
        self.groups.push(Group { last_key, index });
    }

    /// Turns the open records into a block with a checksum.
    fn seal(&mut self) -> Extent {
        let start = self.block_start;
        let offset = self.file.size + start as u64;
        block::finish(&mut self.buffer, start);
        let checksum = self.file.checksum(offset, &self.buffer[start..]);
        self.buffer.extend_from_slice(&checksum);
        self.block_start = self.buffer.len();
        Extent { offset, length: self.block_start - start }
    }

    fn write(&mut self) -> Result<(), DiskError> {
        if self.shared.closed.is_cancelled() {
            return Err(DiskError::Closed);
        }
        self.memory.resize(self.buffer.capacity() + self.index.capacity() + self.segment_memory());
        self.file.append(&self.buffer, self.allowance)?;
        self.buffer.clear();
        self.block_start = 0;
        Ok(())
    }

    fn segment_memory(&self) -> usize {
        let groups = self.groups.capacity() * size_of::<Group>() + self.key_bytes;
        size_of::<Segment>() + groups + MAX_SAMPLES * size_of::<(SubscriptionId, Ts)>()
    }
}

/// Keeps the record at every `stride`th byte of a stream whose length is not known beforehand.
struct Sampler {
    samples: Vec<(SubscriptionId, Ts)>,
    seen: u64,
    stride: u64,
}

impl Sampler {
    fn observe(&mut self, record: Record<'_>) {
        self.seen += record.bytes().len() as u64;
        while (self.samples.len() as u64 + 1) * self.stride <= self.seen {
            self.samples.push((record.subscription(), record.commit_ts()));
            if self.samples.len() == MAX_SAMPLES {
                let mut keep = true;
                self.samples.retain(|_| {
                    keep = !keep;
                    keep
                });
                self.stride *= 2;
            }
        }
    }
}
