//! Logs of rows on disk.
//!
//! The logs of one stream share nameless segment files, each of which vanishes with the last log that has a block in
//! it. A log's blocks are chained on disk, so it takes no memory per row or block. A block is
//!
//! | Bytes | Holds |
//! |---|---|
//! | 8 | where the next block is: the index of its segment within the log, and its offset |
//! | 4 | the length of the rows |
//! | 4 | a CRC-32 of the log's id, the block's number and the rows, which exposes a damaged link too |
//! | the rest | the rows, as an `Event.Entries` message |

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use super::arena::payload_size;
use crate::proto::cdcpb::event::{Entries, Row};

const SEGMENT: u32 = 64 << 20;
const HEADER: usize = 16;
/// About what a waiting row takes in memory besides its bytes.
pub(super) const ROW_OVERHEAD: usize = 256;

/// Hands out room in segment files.
pub(super) struct Spill {
    dir: PathBuf,
    segment: Weak<File>,
    filled: u32,
    logs: u64,
}

/// Rows in the order in which they were appended. After an error it can only be dropped.
pub(super) struct Log {
    id: u64,
    segments: Vec<Arc<File>>,
    /// The next block to read.
    head: Place,
    tail: Option<Place>,
    written: u64,
    read: u64,
    longest: u32,
    /// The rows that have yet to fill a block, and their footprint.
    unwritten: (Vec<Row>, usize),
    /// What all the rows would take in memory.
    pub(super) footprint: usize,
}

#[derive(Clone, Copy, Default)]
struct Place {
    segment: u32,
    offset: u32,
}

impl Spill {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self { dir, segment: Weak::new(), filled: 0, logs: 0 }
    }

    pub(super) fn new_log(&mut self) -> Log {
        self.logs += 1;
        let (segments, head, tail, unwritten) = Default::default();
        Log { id: self.logs, segments, head, tail, written: 0, read: 0, longest: 0, unwritten, footprint: 0 }
    }

    async fn allocate(&mut self, size: u32) -> io::Result<(Arc<File>, u32)> {
        let file = match self.segment.upgrade().filter(|_| self.filled < SEGMENT) {
            Some(file) => file,
            None => {
                let dir = self.dir.clone();
                let file = Arc::new(blocking(move || tempfile::tempfile_in(dir)).await?);
                (self.segment, self.filled) = (Arc::downgrade(&file), 0);
                file
            }
        };
        let offset = self.filled;
        self.filled = offset.saturating_add(size);
        Ok((file, offset))
    }
}

impl Log {
    /// Appends `row`, and writes a block once the unwritten rows take `block` bytes.
    pub(super) async fn append(&mut self, spill: &mut Spill, row: Row, block: usize) -> io::Result<()> {
        let size = payload_size(&row) + ROW_OVERHEAD;
        self.footprint = self.footprint.saturating_add(size);
        self.unwritten.0.push(row);
        self.unwritten.1 += size;
        if self.unwritten.1 >= block { self.flush(spill).await } else { Ok(()) }
    }

    pub(super) async fn flush(&mut self, spill: &mut Spill) -> io::Result<()> {
        let (entries, _) = std::mem::take(&mut self.unwritten);
        if entries.is_empty() {
            return Ok(());
        }
        let rows = Entries { entries }.encode_to_vec();
        let size = u32::try_from(HEADER + rows.len()).map_err(io::Error::other)?;
        let length = size - HEADER as u32;
        let mut header = vec![0; 8];
        header.put_u32(length);
        header.put_u32(self.checksum(self.written, &rows));

        let (file, offset) = spill.allocate(size).await?;
        if !self.segments.last().is_some_and(|last| Arc::ptr_eq(last, &file)) {
            self.segments.push(file.clone());
        }
        let place = Place { segment: self.segments.len() as u32 - 1, offset };
        let previous = match self.tail.replace(place) {
            Some(tail) => Some((self.segment(tail)?, tail.offset)),
            None => {
                self.head = place;
                None
            }
        };
        (self.written, self.longest) = (self.written + 1, self.longest.max(length));
        blocking(move || {
            file.write_all_at(&header, offset.into())?;
            file.write_all_at(&rows, u64::from(offset) + HEADER as u64)?;
            let link = [place.segment.to_be_bytes(), offset.to_be_bytes()];
            previous.map_or(Ok(()), |(file, at)| file.write_all_at(link.as_flattened(), at.into()))
        })
        .await
    }

    /// The rows of the next block that has been flushed.
    pub(super) async fn next_block(&mut self) -> io::Result<Option<Vec<Row>>> {
        if self.read == self.written {
            return Ok(None);
        }
        let (file, offset, longest) = (self.segment(self.head)?, u64::from(self.head.offset), self.longest);
        let (next, checksum, rows) = blocking(move || {
            let mut header = [0; HEADER];
            file.read_exact_at(&mut header, offset)?;
            let mut header = &header[..];
            let next = Place { segment: header.get_u32(), offset: header.get_u32() };
            let mut rows = vec![0; header.get_u32().min(longest) as usize];
            file.read_exact_at(&mut rows, offset + HEADER as u64)?;
            Ok((next, header.get_u32(), rows))
        })
        .await?;
        if checksum != self.checksum(self.read, &rows) {
            return Err(damaged());
        }
        (self.head, self.read) = (next, self.read + 1);
        Ok(Some(Entries::decode(Bytes::from(rows)).map_err(|_| damaged())?.entries))
    }

    fn segment(&self, place: Place) -> io::Result<Arc<File>> {
        self.segments.get(place.segment as usize).cloned().ok_or_else(damaged)
    }

    fn checksum(&self, block: u64, rows: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update([self.id.to_be_bytes(), block.to_be_bytes()].as_flattened());
        hasher.update(rows);
        hasher.finalize()
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a spill file is damaged")
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows() -> Vec<Row> {
        (1..4).map(|start_ts| Row { start_ts, key: "key".into(), ..Row::default() }).collect()
    }

    async fn read(mut log: Log) -> io::Result<Vec<Row>> {
        let mut rows = Vec::new();
        while let Some(block) = log.next_block().await? {
            rows.extend(block);
        }
        Ok(rows)
    }

    #[tokio::test]
    async fn interleaved_logs_cross_segments_and_free_them() {
        let dir = tempfile::tempdir().unwrap();
        let mut spill = Spill::new(dir.path().into());
        let mut logs = [spill.new_log(), spill.new_log()];
        for row in rows() {
            for log in &mut logs {
                log.append(&mut spill, row.clone(), 0).await.unwrap();
            }
            spill.filled = SEGMENT;
        }
        assert_eq!(std::fs::read_dir(&dir).unwrap().count(), 0);
        for log in logs {
            assert_eq!(log.segments.len(), 3);
            assert_eq!(read(log).await.unwrap(), rows());
        }
        assert!(spill.segment.upgrade().is_none());
    }

    #[tokio::test]
    async fn no_damaged_byte_changes_what_is_read() {
        let dir = tempfile::tempdir().unwrap();
        let mut spill = Spill::new(dir.path().into());
        let mut refused = 0;
        for at in 0.. {
            let mut log = spill.new_log();
            for row in rows() {
                log.append(&mut spill, row, 0).await.unwrap();
            }
            let mut byte = [0];
            if log.segments[0].read_exact_at(&mut byte, at).is_err() {
                break;
            }
            log.segments[0].write_all_at(&[!byte[0]], at).unwrap();
            match read(log).await {
                Ok(read) => assert_eq!(read, rows(), "byte {at}"),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 50, "{refused}");
    }
}
