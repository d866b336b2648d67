//! Sorted records that can be searched.
//!
//! ```text
//! block  records | offset of each: u32 | count: u32
//! ```

use bytes::{BufMut, Bytes};

use crate::record::{Record, length_at};

/// Records in the order of their sort keys, with no key twice.
#[derive(Clone, Default)]
pub(crate) struct Block {
    bytes: Bytes,
    count: usize,
}

impl Block {
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { count: length_at(&bytes, bytes.len() - 4), bytes }
    }

    /// Copies sorted `records` into an allocation of exactly their size.
    pub(crate) fn of(records: &[Record<'_>]) -> Self {
        let size: usize = records.iter().map(|record| record.bytes().len() + 4).sum();
        let mut bytes = Vec::with_capacity(size + 4);
        for record in records {
            bytes.extend_from_slice(record.bytes());
        }
        finish(&mut bytes, 0);
        Self::new(bytes.into())
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn len(&self) -> usize {
        self.count
    }

    /// The record at an `index` below [`len`](Self::len).
    pub(crate) fn record(&self, index: usize) -> Record<'_> {
        let offset = length_at(&self.bytes, self.bytes.len() - 4 * (self.count - index + 1));
        Record::first(&self.bytes[offset..])
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        Record::all(&self.bytes[..self.bytes.len() - 4 * (self.count + 1)])
    }

    /// The index of the first record that sorts after `key`.
    pub(crate) fn first_after(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if self.record(middle).sort_key() <= key {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}

/// Makes a block of the sorted records in `buffer[start..]`.
pub(crate) fn finish(buffer: &mut Vec<u8>, start: usize) {
    let (end, mut at, mut count) = (buffer.len(), start, 0);
    while at < end {
        buffer.put_u32((at - start) as u32);
        at += Record::first(&buffer[at..]).bytes().len();
        count += 1;
    }
    buffer.put_u32(count);
}
